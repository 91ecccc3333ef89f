//! Puts the machine's ending into words, with what to do next.

use crate::decide::machine::Ending;
use crate::domain::{Outcome, count};
use crate::engine::guards::LastGood;
use crate::engine::job::{Job, Purpose};
use crate::report::{StepReport, advice};

pub(super) struct Context<'a> {
    pub job: &'a Job<'a>,
    pub last_good: Option<&'a LastGood>,
    pub is_marked: bool,
    pub was_serving: bool,
}

pub(super) fn describe(report: &mut StepReport, ending: &Ending, context: &Context<'_>) {
    let Context { job, last_good, .. } = *context;
    let Ending {
        outcome,
        failure,
        rollback_failure,
    } = ending;
    report.outcome = *outcome;
    report.message = match failure {
        Some(failure) => failure.message.clone(),
        None if job.step.waits => format!(
            "{} is serving on {}",
            job.desired,
            count(
                report
                    .targets
                    .iter()
                    .map(|target| target.workloads.len())
                    .sum::<usize>(),
                "workload"
            )
        ),
        None => format!(
            "{} is {}, and was not waited for",
            job.desired,
            if context.is_marked || !job.step.applies() {
                "marked"
            } else {
                "applied"
            }
        ),
    };
    report.cause = failure.as_ref().and_then(|failure| failure.cause);
    report.help = rollback_failure
        .iter()
        .chain(failure)
        .find_map(|failure| failure.help.clone());
    report.aftermath = aftermath(ending, context);

    let again = job.again();
    let has_written = job.order.purpose != Purpose::Wait
        && (context.is_marked || (job.store.is_none() && job.step.applies()));
    if !matches!(
        outcome,
        Outcome::Deployed | Outcome::Superseded | Outcome::RolledBack
    ) {
        report.next = advice::inspect(&report.targets);
    }
    if matches!(
        outcome,
        Outcome::TimedOut | Outcome::Unknown | Outcome::Cancelled
    ) && !report.targets.is_empty()
    {
        report.next.push(again.wait_longer(
            job.order.desired_for(job.step),
            failure.as_ref().and_then(|failure| failure.limit),
        ));
    }
    report.next.extend(match outcome {
        Outcome::Superseded => None,
        Outcome::RolledBack => again.redo(job.order.desired_for(job.step)),
        _ => last_good
            .filter(|_| has_written)
            .and_then(|good| again.undo(&good.desired, good.is_marked)),
    });
}

fn aftermath(
    ending: &Ending,
    &Context {
        job,
        last_good,
        was_serving,
        ..
    }: &Context<'_>,
) -> Option<String> {
    let good = last_good
        .map(|good| good.desired.to_string())
        .unwrap_or_default();
    let would_roll_back = job.step.recovery.auto_rollback;
    Some(match (ending.outcome, &ending.rollback_failure) {
        (Outcome::RolledBack, _) => format!("Rolled back to {good}, which was seen serving."),
        (Outcome::RollbackFailed, Some(rollback_failure)) => format!(
            "The rollback to {good} did not complete: {}",
            rollback_failure.message
        ),
        (Outcome::Superseded, Some(rollback_failure)) => {
            format!("Not rolled back: {}", rollback_failure.message)
        }
        (Outcome::Unknown, _) if would_roll_back => {
            "Not rolled back: a cluster that cannot be seen is no evidence of a bad version."
                .to_owned()
        }
        (Outcome::Cancelled, _) if was_serving => {
            format!("{} was serving, and stays.", job.desired)
        }
        (Outcome::Failed | Outcome::TimedOut | Outcome::Cancelled, _)
            if would_roll_back && last_good.is_none() =>
        {
            "Not rolled back: there is no earlier good version.".to_owned()
        }
        _ => return None,
    })
}
