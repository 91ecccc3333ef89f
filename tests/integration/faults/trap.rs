//! Kills a run at a chosen write, to a remote or to the cluster.

use std::sync::{Arc, Condvar, Mutex};

use super::Shop;
use crate::support::server::{Response, Server};
use crate::support::{Mfd, Run, until};

/// Holds back the reply to the Nth write, and to any after it, once they are carried out.
#[derive(Default)]
struct Trap {
    /// N, and the writes so far.
    state: Mutex<(Option<usize>, Vec<String>)>,
    opened: Condvar,
}

impl Trap {
    fn pass(&self, write: &str) {
        let mut state = self.state.lock().unwrap();
        state.1.push(write.to_owned());
        drop(self.opened.wait_while(state, |(nth, writes)| {
            nth.is_some_and(|nth| writes.len() >= nth)
        }));
    }

    fn set(&self, nth: Option<usize>) {
        *self.state.lock().unwrap() = (nth, Vec::new());
        self.opened.notify_all();
    }

    fn caught(&self) -> Option<String> {
        let (nth, writes) = &*self.state.lock().unwrap();
        writes.get((*nth)? - 1).cloned()
    }
}

/// One word for what a write was. A push has the names of its refs, with commas between them.
fn kind_of(write: &str) -> &'static str {
    if write.contains("/after/") && write.contains("-deploy") {
        return "claim+mark";
    }
    let kinds = [
        ("/after/", "claim"),
        ("/verified/", "verified"),
        // Its stand-in for a workload that runs no pod.
        ("/applied/", "verified"),
        ("refs/heads/live", "follow"),
        ("POST /api/v1", "record"),
        ("/secrets/", "label"),
        ("/configmaps/", "config"),
        ("/jobs/", "task"),
        ("/deployments/", "workload"),
        ("-rollback", "tag"),
        ("-deploy", "mark"),
    ];
    kinds
        .into_iter()
        .find(|(part, _)| write.contains(part))
        .map_or("other", |(_, kind)| kind)
}

/// For each N of `points`: starts a run, kills it at its Nth write, and calls `recover`. Ends with
/// the run that has fewer writes. Returns the kinds of the writes, in order.
pub fn kill_at_writes(
    shop: &Shop,
    points: impl IntoIterator<Item = usize>,
    start: impl Fn() -> (Mfd, String),
    recover: impl Fn(&Run, &str, &str),
) -> String {
    let trap = Arc::new(Trap::default());
    let (of_cluster, of_remote) = (trap.clone(), trap.clone());
    // Old release records are deleted only once the runs add up, which would shift the count.
    shop.proxy.after_each_write(move |write| {
        if !(write.starts_with("DELETE") && write.contains("/secrets/")) {
            of_cluster.pass(write);
        }
    });
    let hook = Server::start(move |request| {
        of_remote.pass(&request.path);
        Response::text(200, "")
    });
    let tell = format!(
        "names=$(cut -d ' ' -f 3 | paste -s -d ,)
        [ $names = refs/heads/main ] || curl -sS --noproxy '*' {}/$names",
        hook.url
    );
    shop.project
        .write_program("../shop.git/hooks/post-receive", &tell);
    if let Some(fleet) = &shop.fleet {
        let tell = format!("curl -sS --noproxy '*' {}/fleet", hook.url);
        fleet
            .repo
            .write_program("../shop.git/hooks/post-receive", &tell);
    }

    let mut kinds = Vec::new();
    for nth in points {
        let (mfd, commit) = start();
        let marked = shop.marks().len();
        trap.set(Some(nth));
        // A killed run leaves its scratch repository behind.
        let mut run = mfd.env("TMPDIR", &shop.project.folder).spawn();
        until("the write or the end", || {
            trap.caught().is_some() || run.has_ended()
        });
        let Some(write) = trap.caught() else {
            trap.set(None);
            break;
        };
        let killed = run.signal("KILL").finish();
        trap.set(None);
        println!("killed at write {nth}: {write}");
        kinds.push(kind_of(&write));
        recover(&killed, &commit, kind_of(&write));
        let (marks, claims) = (
            shop.marks(),
            shop.project.refs("refs/mfd/deploy/shop/prod/after/"),
        );
        assert_eq!(
            (marks.len(), marks.last()),
            (claims.len(), Some(&shop.applied())),
            "one mark to a claim, and the newest is live"
        );
        assert!(
            marks.len() - marked <= 4,
            "each of the two runs marks at most once each way"
        );
    }
    kinds.join(" ")
}
