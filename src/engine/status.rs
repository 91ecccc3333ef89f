//! What a step's targets run now.

use super::preflight::PreparedStep;
use super::request::RunRequest;
use super::session::Session;
use crate::config::Step;
use crate::domain::{Desired, Problem, TargetView};

pub struct Running {
    pub views: Vec<TargetView>,
    /// They have the marked version, ready or not.
    pub is_in_sync: bool,
    /// How the objects of a release differ from it.
    pub drift: Option<String>,
}

pub async fn look(
    session: &Session,
    request: &RunRequest,
    step: &Step,
    marked: &Desired,
) -> Result<Running, Problem> {
    let prepared = PreparedStep::new(session, request, step, marked.clone()).await?;
    let awaited = prepared.applier.recorded(marked).await?;
    let views = prepared
        .targets
        .look(&awaited, step.recovery.may_roll_back())
        .await?;
    let drift = prepared.applier.drift(marked).await?;
    let is_in_sync = drift.is_none()
        && prepared
            .applier
            .is_in_sync(&views, marked, step.criteria.version_labels);
    Ok(Running {
        views,
        is_in_sync,
        drift,
    })
}
