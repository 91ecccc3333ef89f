//! How the git program creates refs, those of several steps in one push where it can.

use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use futures::future::join_all;

use super::{AtomicRemote, Entry, Fault, GitProgram, NewRef};

/// GitHub and GitLab start no workflow and send no webhook for a push of more tags, and something
/// may be following the marks.
const MAX_TAGS_TO_A_HOST: usize = 3;
/// A remote holds a lock on each ref of an atomic push until it has written the last.
const MAX_REFS: usize = 200;
/// How git says that it has written none of the refs, or that the remote takes no atomic push.
const ATOMIC_REJECTIONS: [&str; 2] = ["atomic push", "atomic transaction failed"];
/// How versions of git say that they may not download an object that they need.
const LACKS_OBJECTS: [&str; 2] = ["bad tree object", "from promisor remote"];

/// Refs that are created together or not at all.
pub(super) type Transaction = Vec<NewRef>;

/// Fills one push after another, and splits no transaction.
fn into_pushes(transactions: &[Rc<Transaction>], max_tags: usize) -> Vec<Vec<Transaction>> {
    let mut pushes: Vec<Vec<Transaction>> = Vec::new();
    for transaction in transactions {
        let has_room = |push: &[Transaction]| {
            let refs = || push.iter().flatten().chain(transaction.iter());
            let tags = refs().filter(|new| new.name.starts_with("refs/tags/"));
            tags.count() <= max_tags && refs().count() <= MAX_REFS
        };
        match pushes.last_mut() {
            Some(push) if has_room(push) => push.push(transaction.to_vec()),
            _ => pushes.push(vec![transaction.to_vec()]),
        }
    }
    pushes
}

impl GitProgram {
    /// One ref that the remote refuses must not fail the steps that only share its push.
    async fn push_each(&self, push: Vec<Transaction>) -> Vec<(Transaction, Result<(), Fault>)> {
        if push.len() > 1 && self.push_new(&push.concat()).await.is_ok() {
            return push.into_iter().map(|refs| (refs, Ok(()))).collect();
        }
        let results = join_all(push.iter().map(|refs| self.push_new(refs))).await;
        push.into_iter().zip(results).collect()
    }

    /// git compares each ref that is named on its command line with each of the remote's, and
    /// reads every local ref and tag object that the remote has too. So the push is by a pattern,
    /// from a repository that holds only the new refs.
    async fn push_new(&self, refs: &[NewRef]) -> Result<(), Fault> {
        for new in refs {
            self.require(&new.entry.commit).await?;
        }
        let scratch = self.scratch().await?;
        let outbox = scratch.outbox().await?;
        let in_outbox = format!("--git-dir={}", outbox.path().display());
        let mut updates = String::new();
        for NewRef { name, entry } in refs {
            let object = self.write_object(&in_outbox, entry).await?;
            updates += &format!("create refs/new/{name}\0{object}\0");
        }
        self.git(&[&in_outbox, "update-ref", "-z", "--stdin"], &updates)
            .await?;
        // No remote-tracking ref is here, so the lease is that none of the refs exists.
        let mut args = vec![
            &in_outbox,
            "push",
            "--porcelain",
            "--no-verify",
            "--force-with-lease",
        ];
        // A remote may lack the capability, and needs none for one ref.
        if refs.len() > 1 {
            args.push("--atomic");
        }
        args.extend(["origin", "refs/new/refs/*:refs/*"]);
        match self.push_sparingly(&args).await {
            Err(Fault::Unclear(message))
                if ATOMIC_REJECTIONS.iter().any(|said| message.contains(said)) =>
            {
                Err(Fault::Refused {
                    message,
                    help: "push the refs one by one".to_owned(),
                })
            }
            Err(fault) => Err(fault),
            Ok(_) => {
                if let Some(folder) = &scratch.folder_remote {
                    folder.has_taken_a_push.set(true);
                }
                Ok(())
            }
        }
    }

    /// If a branch has moved since it was fetched, git cannot tell that the remote has the commit. It
    /// would download the files of each commit before it, one connection apiece, only to send them back.
    async fn push_sparingly(&self, args: &[&str]) -> Result<String, Fault> {
        match self.git_with(&[("GIT_NO_LAZY_FETCH", "1")], args, "").await {
            Err(Fault::Unclear(message))
                if LACKS_OBJECTS.iter().any(|said| message.contains(said)) =>
            {
                self.fetch_branches().await?;
                // A commit that is on no branch needs the download all the same.
                self.git(args, "").await
            }
            pushed => pushed,
        }
    }

    /// What a ref must point at to hold the entry.
    async fn write_object(&self, in_outbox: &str, entry: &Entry) -> Result<String, Fault> {
        let Some(note) = &entry.note else {
            return Ok(entry.commit.to_string());
        };
        let now = jiff::Timestamp::now().as_second();
        let tag = format!(
            "object {}\ntype commit\ntag mfd\ntagger mfd <mfd@localhost> {now} +0000\n\n{note}\n",
            entry.commit
        );
        Ok(self
            .git(&[in_outbox, "mktag"], &tag)
            .await?
            .trim()
            .to_owned())
    }
}

#[async_trait(?Send)]
impl AtomicRemote for GitProgram {
    async fn max_tags(&self) -> usize {
        match self.scratch().await {
            // Each mark comes with its claim.
            Ok(scratch) if scratch.folder_remote.is_some() => MAX_REFS / 2,
            _ => MAX_TAGS_TO_A_HOST,
        }
    }

    async fn create_all(&self, refs: &[NewRef]) -> Result<(), Fault> {
        let push = async |transactions: &[Rc<Transaction>]| {
            let pushes = into_pushes(transactions, self.max_tags().await);
            let results = join_all(pushes.into_iter().map(|push| self.push_each(push))).await;
            BTreeMap::from_iter(results.into_iter().flatten())
        };
        self.creations.ask(refs.to_vec(), push).await[refs].clone()
    }
}
