//! The remote that holds the marks: what it must be able to do, and the protocol on top of that.

mod branch;
mod checkout;
mod child;
mod coalescer;
mod discovery;
mod draft;
mod fetches;
mod group_refs;
mod housekeeping;
mod interventions;
pub mod listing;
mod mark_store;
mod program;
mod pushes;
mod reads;
mod relisting;
mod scratch;
pub mod workspace;

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;

use async_trait::async_trait;

pub use branch::Branch;
pub use checkout::{OtherCheckout, author_of, head_of_checkout, url_of_remote};
pub use discovery::MarkedGroup;
pub use draft::Draft;
use futures::{StreamExt, TryStreamExt, stream};
pub use mark_store::{MarkRequest, MarkStore};
pub use program::GitProgram;

use crate::domain::{Changes, Commit, Outcome, Problem, Relation};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Fault {
    /// The remote said no, and would again.
    Refused { message: String, help: String },
    /// A write may or may not have happened.
    Unclear(String),
}

impl Fault {
    pub fn is_unclear(&self) -> bool {
        matches!(self, Self::Unclear(_))
    }

    pub fn problem(self, doing: impl std::fmt::Display) -> Problem {
        let (message, help) = match self {
            Self::Refused { message, help } => (message, help),
            Self::Unclear(message) => (
                message,
                "check the way to the remote, then run again".to_owned(),
            ),
        };
        Problem::new(
            Outcome::MarkFailed,
            format!("cannot {doing}: {message}"),
            help,
        )
    }
}

/// What a ref points at, with the message of the tag object in between.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct Entry {
    pub commit: Commit,
    pub note: Option<String>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct NewRef {
    pub name: String,
    pub entry: Entry,
}

/// By path: a text that differs whenever the file's content or its mode does.
pub type Files = BTreeMap<String, String>;

/// Reads are retried by the implementation. Writes are tried once: only the caller knows how to
/// read them back.
#[async_trait(?Send)]
pub trait Remote {
    /// For messages. It holds no credential.
    fn name(&self) -> String;

    /// The refs that start with one of the prefixes. Those under `refs/tags/` are peeled to their
    /// commits.
    async fn list(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault>;

    /// As `list`, for a caller that looks for new refs. One that this run has listed before may be
    /// given as it was then.
    async fn relist(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        self.list(prefixes).await
    }

    async fn read(&self, name: &str) -> Result<Option<Entry>, Fault>;

    /// For refs that a listing has shown.
    async fn read_many(&self, names: &[String]) -> Result<Vec<Option<Entry>>, Fault> {
        stream::iter(names)
            .map(|name| self.read(name))
            .buffered(4)
            .try_collect()
            .await
    }

    /// Fails if the ref exists.
    async fn create(&self, name: &str, entry: &Entry) -> Result<(), Fault>;

    async fn force(&self, name: &str, commit: &Commit) -> Result<(), Fault>;

    /// Succeeds if the ref does not exist.
    async fn delete(&self, name: &str) -> Result<(), Fault>;

    /// The whole id, if the remote has exactly one such commit.
    async fn resolve(&self, commit: &Commit) -> Result<Option<Commit>, Fault>;

    /// With the commits that `head` has and `base` has not.
    async fn compare(&self, base: &Commit, head: &Commit) -> Result<(Relation, Changes), Fault>;

    /// A commit's files: at least those whose paths start with one of the stems.
    async fn files(&self, commit: &Commit, stems: &[&str]) -> Result<Files, Fault>;

    async fn read_file(&self, commit: &Commit, path: &str) -> Result<Option<String>, Fault>;

    /// The first line of a commit's message.
    async fn subject(&self, commit: &Commit) -> Result<String, Fault>;

    /// Fails if it can be told, without a write, that these credentials may not push.
    async fn check_may_push(&self) -> Result<(), Fault> {
        Ok(())
    }

    /// Why these credentials would not be allowed to tag the commit, if that can be foreseen.
    async fn foresee_refusal(&self, _commit: &Commit) -> Option<String> {
        None
    }

    /// Keeps later reads and pushes fast. It may take seconds, and a failure costs only speed.
    async fn do_housekeeping(&self) {}

    /// Whether requests count against a quota.
    fn is_metered(&self) -> bool {
        false
    }

    /// `None` if it takes one ref at a time, or is not yet known to take a claim with its mark.
    fn as_atomic(&self) -> Option<&dyn AtomicRemote> {
        None
    }
}

/// A remote on which one write can create several refs: all of them, or none.
#[async_trait(?Send)]
pub trait AtomicRemote {
    /// How many of those refs may be tags.
    async fn max_tags(&self) -> usize;

    /// Of several refs, it refuses all if any exists.
    async fn create_all(&self, refs: &[NewRef]) -> Result<(), Fault>;
}
