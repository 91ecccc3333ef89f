//! The way to the fleet's branch that a person must approve.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::values::Writer;
use crate::adapters::github::{GitHub, PullRequest};
use crate::domain::{Cause, Commit, Fence, Outcome, Problem};
use crate::engine::appliers::Write;

const MERGE_POLL: Duration = Duration::from_secs(3);

impl Writer<'_> {
    /// Closes the step's other pull requests, opens one for the commit unless it is open, and waits
    /// for its merge.
    pub async fn merge(
        &self,
        github: &GitHub,
        repository: &str,
        commit: Option<Commit>,
        write: &Write,
    ) -> Result<Option<Commit>, Problem> {
        let (branch, failed) = (&self.fleet.branch, |fault| {
            self.problem("open a pull request for", fault)
        });
        let start = format!("{}/", Fence::slug(&self.step.owner));
        let name = start.clone() + &Fence::slug(&self.values(&write.desired)?.join(" "));
        let open = github
            .open_pull_requests(repository, &branch.name)
            .await
            .map_err(failed)?;
        let mut own = None;
        for found in open
            .into_iter()
            .filter(|found| found.head.branch.starts_with(&start))
        {
            if commit.is_some() && found.head.branch == name {
                own = Some(found);
            } else if let Some(superseded) = (write.look_for_newer_mark)().await {
                return Err(superseded);
            } else {
                self.step
                    .log
                    .say(format!("closing {}, which is out of date", found.html_url));
                github
                    .close_pull_request(repository, found.number)
                    .await
                    .map_err(failed)?;
                drop(branch.withdraw(&found.head.branch).await);
            }
        }
        let Some(commit) = commit else {
            return Ok(None);
        };
        // To push to one that is open would dismiss its reviews.
        let pull_request = match own {
            Some(own) => own,
            None => {
                branch.propose(&commit, &name).await.map_err(failed)?;
                github
                    .create_pull_request(repository, &branch.name, &name, &self.message(write))
                    .await
                    .map_err(failed)?
            }
        };
        self.step.log.say(format!(
            "waiting for the merge of {}",
            pull_request.html_url
        ));
        let merged = self
            .wait_for_merge(github, repository, pull_request, write)
            .await?;
        self.head().await?;
        Ok(Some(merged))
    }

    async fn wait_for_merge(
        &self,
        github: &GitHub,
        repository: &str,
        mut found: PullRequest,
        write: &Write,
    ) -> Result<Commit, Problem> {
        let (give_up, url) = (
            Instant::now() + self.step.step.timeout,
            found.html_url.clone(),
        );
        let ending = |outcome, message: String, help: &str| Problem {
            help: help.to_owned(),
            ..Problem::caused(outcome, Cause::NeverArrived, message)
        };
        let mut next_look = Instant::now();
        loop {
            // A newer run may have listed the pull requests before this one was there.
            if found.state == "open" && Instant::now() >= next_look {
                next_look += 10 * MERGE_POLL;
                if let Some(superseded) = (write.look_for_newer_mark)().await {
                    drop(github.close_pull_request(repository, found.number).await);
                    return Err(superseded);
                }
            }
            if found.merged_at.is_some()
                && let Some(commit) = found.merge_commit_sha.as_deref().and_then(Commit::parse)
            {
                return Ok(commit);
            } else if found.state == "closed" {
                let closed = ending(
                    Outcome::Failed,
                    format!("{url} was closed without a merge"),
                    "run again to open a new one",
                );
                return Err((write.look_for_newer_mark)().await.unwrap_or(closed));
            } else if Instant::now() > give_up {
                return Err(ending(
                    Outcome::TimedOut,
                    format!("{url} was not merged within the step's timeout"),
                    "merge it and run again, or raise `timeout`",
                ));
            }
            tokio::select! {
                () = sleep(MERGE_POLL) => {}
                aborted = self.step.abort.wait() => return Err(aborted),
            }
            // GitHub may be down for a while. An answer that has not changed costs no quota.
            found = github
                .pull_request(repository, found.number)
                .await
                .unwrap_or(found);
        }
    }
}
