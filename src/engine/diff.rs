//! `mfd diff`: what a deploy would change in one step's clusters, whatever its guards say.

use super::appliers::Preview;
use super::preflight::PreparedStep;
use super::promotion::promote;
use super::request::RunRequest;
use super::session::Session;
use crate::config::Step;
use crate::domain::Problem;
use crate::report::diff::remark;

/// `None` for a step that leaves the cluster to something else.
pub async fn of_step(
    session: &Session,
    request: &RunRequest,
    step: &Step,
) -> Result<Option<Preview>, Problem> {
    if !step.applies() {
        return Ok(None);
    }
    let desired = promote(session, request, step, |_| false).await?.desired;
    let prepared = PreparedStep::new(session, request, step, desired).await?;
    let mut preview = prepared.applier.preview(&prepared.desired).await?;
    if let Some(canary) = &prepared.canary {
        preview
            .diff
            .extend(canary.plan().await?.into_iter().map(remark));
    }
    Ok(Some(preview))
}
