//! What mfd itself changes in a cluster. Every write goes through the fence.

mod fence;
mod image;
mod image_patch;

use std::collections::BTreeMap;

pub use fence::Fence;

use crate::job::Job;
use crate::mark::Stamp;
use crate::model::{Problem, Snapshot, Want};

/// What a dry run on the server showed.
#[derive(Debug, Default)]
pub struct Rehearsal {
    pub newest_fence: Option<Stamp>,
    pub diff: Vec<String>,
}

pub struct Write<'a> {
    pub want: &'a Want,
    pub fence: Fence,
    /// For a rollback: this run's earlier write, which is all that it may undo.
    pub undoes: Option<(Fence, &'a Want)>,
}

pub async fn rehearse(job: &Job<'_>) -> Result<Rehearsal, Problem> {
    image::rehearse(job).await
}

/// Returns the templates as they were stored, which are what is then waited for.
pub async fn apply(job: &Job<'_>, write: &Write<'_>) -> Result<BTreeMap<String, Snapshot>, Problem> {
    image::apply(job, write).await
}
