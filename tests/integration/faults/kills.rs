//! SIGKILL at every write, to the remote or to the cluster, and then a re-run.

use std::sync::{Arc, Condvar, Mutex};

use serde_json::json;

use super::{Shop, idle_web, put, settings, task};
use crate::support::lab::with;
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

/// One word for what a write was.
fn kind_of(write: &str) -> &'static str {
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
        .unwrap_or_else(|| panic!("an unexpected write: {write}"))
        .1
}

/// For N from `first` on: starts a run, kills it at its Nth write, and calls `recover`. Ends with
/// the run that has fewer writes. Returns the kinds of the writes, in order.
fn kill_at_each_write(
    shop: &Shop,
    first: usize,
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
        "read -r _ _ name; [ $name = refs/heads/main ] || curl -sS --noproxy '*' {}/$name",
        hook.url
    );
    shop.project
        .write_program("../shop.git/hooks/post-receive", &tell);

    let mut kinds = Vec::new();
    for nth in first.. {
        let (mfd, commit) = start();
        let marked = shop.marks().len();
        trap.set(Some(nth));
        // A killed run leaves its scratch repository behind.
        let mut run = mfd.env("TMPDIR", &shop.project.folder).spawn();
        until("the write or the end", || {
            trap.caught().is_some() || run.has_ended()
        });
        let Some(write) = trap.caught() else { break };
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

fn next_commit(shop: &Shop, line: &str) -> (Mfd, String) {
    let commit = shop.project.commit();
    (shop.mfd(line).input("commit", &commit), commit)
}

#[test]
#[ignore = "needs the lab"]
fn a_deploy_is_finished_by_a_rerun() {
    let shop = Shop::with_image(0, "follow_ref: refs/heads/live");
    let rerun = |_: &Run, commit: &str, _: &str| {
        shop.mfd("deploy")
            .env("GITHUB_RUN_ATTEMPT", "2")
            .run()
            .ends(0, "deployed");
        assert_eq!(
            [shop.applied(), shop.project.on_remote("rev-parse live")],
            [commit, commit]
        );
        assert_eq!(
            shop.marks()
                .iter()
                .filter(|marked| *marked == commit)
                .count(),
            2,
            "one mark for each run"
        );
    };
    assert_eq!(
        kill_at_each_write(&shop, 1, || next_commit(&shop, "deploy"), rerun),
        "claim mark follow workload verified"
    );
    assert!(shop.rolled_back().is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn the_post_step_undoes_a_deploy_unless_it_was_serving() {
    let shop = Shop::with_image(0, "follow_ref: refs/heads/live");
    let post = |main: &Run, commit: &str, kind: &str| {
        let (verdict, live) = if kind == "verified" {
            ("cancelled/cancelled", commit)
        } else {
            ("rolled-back/cancelled", &*shop.first)
        };
        shop.mfd("action post")
            .input("commit", commit)
            .after(main)
            .run()
            .ends(1, verdict);
        assert_eq!(
            [shop.applied(), shop.project.on_remote("rev-parse live")],
            [live, live]
        );
        assert_eq!(
            shop.marks()
                .iter()
                .filter(|marked| *marked == commit)
                .count(),
            1
        );
    };
    assert_eq!(
        kill_at_each_write(&shop, 1, || next_commit(&shop, "action"), post),
        "claim mark follow workload verified"
    );
}

/// A re-run tries the bad commit again, or is refused once the rollback is applied. It never leaves
/// that commit in place.
fn rerun_of_bad(shop: &Shop, bad: &str, cause: &str) {
    let is_tagged = shop.rolled_back().iter().any(|tagged| tagged == bad);
    shop.mfd("deploy").run().ends(
        1,
        &if is_tagged {
            "refused/rolled-back-before".to_owned()
        } else {
            format!("rolled-back/{cause}")
        },
    );
    assert_eq!(
        (&shop.applied(), shop.rolled_back().pop().as_deref()),
        (&shop.first, Some(bad))
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_rerun_restores_the_good_image_wherever_a_rollback_was_cut_off() {
    let shop = Shop::with_image(1, "");
    let kinds = kill_at_each_write(
        &shop,
        4,
        || next_commit(&shop, "deploy"),
        |_, bad, _| rerun_of_bad(&shop, bad, "image-pull"),
    );
    assert_eq!(
        (kinds.as_str(), shop.space.serving()),
        ("claim mark workload tag verified", vec![shop.first])
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_rerun_of_rollback_previous_goes_no_further_back_and_not_to_the_bad_version() {
    let shop = Shop::with_image(0, "");
    let start = || {
        let bad = shop.project.commit();
        shop.mfd("deploy").run().ends(0, "deployed");
        (shop.mfd("rollback -l prod --previous"), bad)
    };
    let rerun = |_: &Run, bad: &str, kind: &str| {
        // With its last write the rollback is complete, and another would rightly go further.
        if kind != "verified" {
            shop.mfd("rollback -l prod --previous")
                .run()
                .ends(0, "deployed");
        }
        assert_eq!(
            (
                &shop.applied(),
                shop.rolled_back()
                    .iter()
                    .filter(|tagged| *tagged == bad)
                    .count()
            ),
            (&shop.first, 1)
        );
    };
    assert_eq!(
        kill_at_each_write(&shop, 1, start, rerun),
        "claim mark tag workload verified"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_release_is_finished_and_pruned_by_a_rerun() {
    let shop = Shop::with_manifests();
    // Each release drops the ConfigMap of the one before.
    put(
        &shop.project,
        "settings",
        &settings("settings-{{ short_sha }}"),
    );
    let rerun = |_: &Run, commit: &str, _: &str| {
        shop.mfd("deploy").run().ends(0, "deployed");
        let configs = shop
            .space
            .kubectl("get configmaps -o jsonpath={.items[*].data.commit}");
        assert_eq!([shop.applied(), configs], [commit, commit]);
    };
    let kinds = kill_at_each_write(&shop, 3, || next_commit(&shop, "deploy"), rerun);
    assert_eq!(
        kinds,
        "record config task task workload label config verified"
    );
    assert!(shop.rolled_back().is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_rerun_restores_the_good_release_wherever_a_rollback_was_cut_off() {
    let shop = Shop::with_manifests();
    std::fs::remove_file(shop.project.folder.join("k8s/migrate.yaml.j2")).unwrap();
    put(
        &shop.project,
        "web",
        &with(
            idle_web(&shop.space),
            &[
                ("/spec/replicas", json!(1)),
                ("POD/serviceAccountName", json!("absent")),
            ],
        ),
    );
    let rerun = |_: &Run, bad: &str, _: &str| {
        rerun_of_bad(&shop, bad, "pods-rejected");
        assert_eq!(
            shop.space.get("configmap/settings")["data"]["commit"],
            shop.first
        );
    };
    let kinds = kill_at_each_write(&shop, 6, || next_commit(&shop, "deploy"), rerun);
    assert_eq!(
        kinds,
        "claim mark record config workload tag label verified"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_reruns_task_starts_only_when_that_of_the_killed_run_has_stopped() {
    let shop = Shop::with_manifests();
    let commit = shop.space.release_of(&shop.project, "healthy");
    put(
        &shop.project,
        "migrate",
        &task(1, "until test -f /tmp/ready; do sleep 1; done"),
    );
    let run = shop.mfd("deploy").spawn();
    shop.space.in_pod(&commit, "true");
    run.signal("KILL").finish();
    let earlier = shop.space.kubectl("get pods -o name");

    put(&shop.project, "migrate", &task(0, "true"));
    shop.mfd("deploy --timeout 2 --auto-rollback=false")
        .run()
        .ends(1, "timed-out/needs-pod-deletion")
        .says("job/migrate is still running");
    let rerun = shop.mfd("deploy").spawn().until_it_says("still running");
    shop.space.release(&commit);
    rerun.finish().ends(0, "deployed");
    assert!(!shop.space.has(&earlier));
}
