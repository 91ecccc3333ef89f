//! How the git program fetches into the scratch repository.

use backon::Retryable;

use super::program::RETRIES;
use super::{Fault, GitProgram};
use crate::adapters::http::retries;

impl GitProgram {
    /// With the branches at hand, a push knows that the remote has the commit, and sends no objects.
    pub(super) async fn fetch_branches(&self) -> Result<(), Fault> {
        self.fetch("+refs/heads/*:refs/heads/*").await?;
        self.has_branches.set(true);
        Ok(())
    }

    /// `false` if the remote has no such thing.
    pub(super) async fn fetch(&self, refspec: &str) -> Result<bool, Fault> {
        self.fetch_all(&[refspec.to_owned()]).await
    }

    pub(super) async fn fetch_all(&self, refspecs: &[String]) -> Result<bool, Fault> {
        let refspecs = refspecs.join("\n") + "\n";
        let _alone = self.fetching.lock().await;
        let attempt = || async {
            // Its progress tells a long fetch from one that hangs.
            match self
                .git(
                    &[
                        "fetch",
                        "--progress",
                        "--no-tags",
                        "--no-write-fetch-head",
                        "--update-shallow",
                        "--filter=tree:0",
                        "--stdin",
                        "origin",
                    ],
                    &refspecs,
                )
                .await
            {
                Err(Fault::Unclear(message))
                    if [
                        "couldn't find remote ref",
                        "not our ref",
                        "unadvertised object",
                    ]
                    .iter()
                    .any(|phrase| message.contains(phrase)) =>
                {
                    Ok(false)
                }
                // The next try then fits the remote.
                Err(Fault::Unclear(message)) if message.contains("mismatched algorithms") => {
                    self.scratch().await?.switch_to_sha256().await?;
                    Err(Fault::Unclear(message))
                }
                other => other.map(|_| true),
            }
        };
        let is_found = attempt
            .retry(retries(RETRIES))
            .when(Fault::is_unclear)
            .await?;
        // The guards need the history to tell which of two commits is the older.
        if self.scratch().await?.is_shallow() {
            return Err(Fault::Refused {
                message: "it is a shallow clone".to_owned(),
                help: "run `git fetch --unshallow` in it, or give --git-url its origin".to_owned(),
            });
        }
        Ok(is_found)
    }

    /// Whether a fetch of these refspecs, a line each, succeeds and finds no ref.
    pub(super) async fn matches_nothing(&self, refspecs: &str) -> bool {
        let _alone = self.fetching.lock().await;
        let fetch = [
            "fetch",
            "--no-tags",
            "--write-fetch-head",
            "--update-shallow",
            "--filter=tree:0",
            "--stdin",
            "origin",
        ];
        let (Ok(scratch), Ok(_)) = (self.scratch().await, self.git(&fetch, refspecs).await) else {
            return false;
        };
        std::fs::read(scratch.fetch_head()).is_ok_and(|matched| matched.is_empty())
    }
}
