//! What must be done before the next phase: definitions established, and pre-deploy tasks run to success.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use tokio::time::{Instant, sleep, sleep_until};

use super::release::Item;
use super::together;
use super::writer::Writer;
use crate::adapters::kubernetes::Watches;
use crate::domain::{
    Cause, Criteria, Desired, Limit, Outcome, Problem, TargetView, Verdict, some_of,
};
use crate::engine::appliers::{Applied, ApplyFailure};

const CONFIRM_BOUND: Duration = Duration::from_secs(15);

pub(super) async fn run(writer: &Writer<'_>, tasks: &[&Item]) -> Result<(), ApplyFailure> {
    if !tasks.is_empty() {
        writer.job.say(format!(
            "running {}",
            some_of(tasks.iter().map(|task| task.manifest.label()), 5)
        ));
    }
    together(join_all(tasks.iter().map(|task| recreate(writer, task))).await)?;
    wait_for(writer, tasks).await
}

/// A task's spec cannot change, and its last result says nothing about this release.
async fn recreate(writer: &Writer<'_>, task: &Item) -> Result<(), Problem> {
    let (path, label, give_up) = (
        task.path(&writer.site.namespace),
        task.manifest.label(),
        Instant::now() + writer.job.step.timeout,
    );
    while let Some(earlier) = writer.get(&path, &label).await? {
        writer.fence.check(&earlier, &label)?;
        if Instant::now() > give_up {
            return Err(Problem::caused(
                Outcome::TimedOut,
                Cause::NeedsPodDeletion,
                format!("the earlier {label} does not go away"),
            ));
        } else if !earlier["metadata"]["deletionTimestamp"].is_null()
            || !writer.delete(&path, &earlier, &label).await?
        {
            sleep(Duration::from_millis(300)).await;
        }
    }
    writer.write(task).await.map(drop)
}

pub(super) async fn wait_for(writer: &Writer<'_>, items: &[&Item]) -> Result<(), ApplyFailure> {
    let (job, site, mut awaited) = (writer.job, writer.site, Applied::default());
    items
        .iter()
        .for_each(|item| awaited.note_unwritten(site, item));
    if awaited.awaited.is_empty() {
        return Ok(());
    }
    let criteria = Criteria {
        arrival_timeout: None,
        ..job.step.criteria.clone()
    };
    let watch_spec =
        awaited
            .site(site)
            .watch_spec(&Desired::default(), false, &criteria, BTreeSet::new());
    let mut watches = Watches::start([(site.cluster.clone(), watch_spec)], job.patience());
    let (deadline, mut confirming) = (Instant::now() + job.step.timeout, None);
    loop {
        let view = tokio::select! {
            (_, view) = watches.next() => view,
            () = sleep_until(deadline), if confirming.is_none() => {
                confirming = Some(crate::adapters::runner::clock::now());
                watches.confirm();
                continue;
            }
            () = sleep_until(deadline + CONFIRM_BOUND) => return Err(Problem::caused(Outcome::Unknown, Cause::ClusterUnreachable, "the cluster does not answer").into()),
        };
        let (outcome, limit) = match view.verdict {
            Verdict::Ready => return Ok(()),
            Verdict::Waiting if confirming.is_some_and(|since| view.confirmed >= since) => {
                (Outcome::TimedOut, Some(Limit::Step(job.step.timeout)))
            }
            Verdict::Waiting | Verdict::Blind => continue,
            Verdict::TimedOut(limit) => (Outcome::TimedOut, Some(limit)),
            Verdict::Unknown => (Outcome::Unknown, None),
            Verdict::Failed => (Outcome::Failed, None),
            Verdict::Superseded => (Outcome::Superseded, None),
        };
        return Err(failure(outcome, limit, view));
    }
}

fn failure(outcome: Outcome, limit: Option<Limit>, view: TargetView) -> ApplyFailure {
    let ran_out = limit
        .map(|limit| format!("; {} ran out", limit.describe()))
        .unwrap_or_default();
    ApplyFailure {
        problem: Problem::caused(
            outcome,
            view.cause.unwrap_or(Cause::NotReady),
            format!("{}{ran_out}", view.message),
        ),
        view: Some(Box::new(view)),
    }
}
