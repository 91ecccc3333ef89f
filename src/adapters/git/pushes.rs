//! How the git program creates refs, several in one push where it can.

use std::collections::BTreeMap;
use std::rc::Rc;

use async_trait::async_trait;
use futures::future::join_all;

use super::{AtomicRemote, Entry, Fault, GitProgram, NewRef};

/// GitHub and GitLab start no workflow and send no webhook for a push of more tags, and something
/// may be following the marks.
const MAX_TAGS_TO_A_HOST: usize = 3;
/// git matches each ref of a push against all of the others.
const MAX_REFS: usize = 100;
/// How git says that it has written none of the refs, or that the remote takes no atomic push.
const ATOMIC_REJECTIONS: [&str; 2] = ["atomic push", "atomic transaction failed"];

impl GitProgram {
    pub(super) async fn create_with_others(&self, new: NewRef) -> Result<(), Fault> {
        let push = async |requests: &[Rc<NewRef>]| {
            let (tags, others): (Vec<NewRef>, Vec<NewRef>) = requests
                .iter()
                .map(|new| NewRef::clone(new))
                .partition(|new| new.name.starts_with("refs/tags/"));
            let pushes = tags
                .chunks(self.max_tags().await)
                .chain(others.chunks(MAX_REFS));
            let results = join_all(pushes.map(|refs| self.create_each(refs))).await;
            BTreeMap::from_iter(results.into_iter().flatten())
        };
        self.creations.ask(new.clone(), push).await[&new].clone()
    }

    /// One ref that the remote refuses must not fail the steps that only share its push.
    async fn create_each(&self, refs: &[NewRef]) -> Vec<(NewRef, Result<(), Fault>)> {
        if refs.len() > 1 && self.create_all(refs).await.is_ok() {
            return refs.iter().map(|new| (new.clone(), Ok(()))).collect();
        }
        let results = join_all(refs.chunks(1).map(|alone| self.create_all(alone))).await;
        refs.iter().cloned().zip(results).collect()
    }

    /// What a ref must point at to hold the entry.
    async fn write_object(&self, entry: &Entry) -> Result<String, Fault> {
        let Some(note) = &entry.note else {
            return Ok(entry.commit.to_string());
        };
        let now = jiff::Timestamp::now().as_second();
        let tag = format!(
            "object {}\ntype commit\ntag mfd\ntagger mfd <mfd@localhost> {now} +0000\n\n{note}\n",
            entry.commit
        );
        Ok(self.git(&["mktag"], &tag).await?.trim().to_owned())
    }
}

#[async_trait(?Send)]
impl AtomicRemote for GitProgram {
    async fn max_tags(&self) -> usize {
        match self.scratch().await {
            Ok(scratch) if scratch.pushes_to_a_folder => MAX_REFS,
            _ => MAX_TAGS_TO_A_HOST,
        }
    }

    async fn create_all(&self, refs: &[NewRef]) -> Result<(), Fault> {
        let mut args = Vec::new();
        // A remote may lack the capability, and needs none for one ref.
        if refs.len() > 1 {
            args.push("--atomic".to_owned());
        }
        for NewRef { name, entry } in refs {
            self.require(&entry.commit).await?;
            let object = self.write_object(entry).await?;
            // An empty lease means that the ref must not exist.
            args.extend([
                format!("--force-with-lease={name}:"),
                format!("{object}:{name}"),
            ]);
        }
        match self
            .push(&Vec::from_iter(args.iter().map(String::as_str)))
            .await
        {
            Err(Fault::Unclear(message))
                if ATOMIC_REJECTIONS.iter().any(|said| message.contains(said)) =>
            {
                Err(Fault::Refused {
                    message,
                    help: "push the refs one by one".to_owned(),
                })
            }
            pushed => pushed,
        }
    }
}
