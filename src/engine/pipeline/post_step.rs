//! The action's post step: ends the steps that the main step left without an outcome.

use std::time::Duration;

use futures::future::join_all;

use super::{gate, reports};
use crate::config::Step;
use crate::domain::{Cause, Outcome, Problem};
use crate::engine::preflight::PreparedStep;
use crate::engine::request::RunRequest;
use crate::engine::session::Session;
use crate::engine::step::{self, Checkpoint};
use crate::report::{Report, StepReport};

/// GitHub ends a cancelled job after about 4 min 45 s, and the report must be out by then.
const POST_STEP_TIMEOUT: Duration = Duration::from_secs(215);
/// What is left of that time after a mark and an apply.
const MAX_WAIT: Duration = Duration::from_secs(180);

pub async fn resume(session: &Session, request: &RunRequest) -> Report {
    gate::close_left_open(session, request).await;
    let resuming = request.plan.steps().filter_map(|step| {
        let checkpoint = Checkpoint::unfinished(session.journal, step.name())?;
        Some(resume_step(session, request, step, checkpoint))
    });
    request.report(session, join_all(resuming).await)
}

async fn resume_step(
    session: &Session,
    request: &RunRequest,
    step: &Step,
    checkpoint: Checkpoint,
) -> StepReport {
    let last_good = checkpoint.last_good.clone();
    let resuming = async {
        let step = Step {
            timeout: step.timeout.min(MAX_WAIT),
            ..step.clone()
        };
        let prepared =
            PreparedStep::to_resume(session, request, &step, checkpoint.desired.clone()).await;
        step::resume(session, request, prepared, checkpoint).await
    };
    if let Ok(report) = tokio::time::timeout(POST_STEP_TIMEOUT, resuming).await {
        return report;
    }
    let late = Problem {
        cause: Some(Cause::Cancelled),
        ..Problem::new(
            Outcome::RollbackFailed,
            "the post step ran out of time",
            "see what is live with mfd status",
        )
    };
    let mut report = reports::refused(session, request, step, late);
    if let Some(good) = last_good {
        report.next.extend(
            request
                .commands(session, step)
                .undo(&good.desired, good.is_marked),
        );
    }
    report
}
