//! Puts the machine's ending into words, with what to do next.

use crate::guard::LastGood;
use crate::job::{Job, Purpose};
use crate::machine::Ending;
use crate::model::{Outcome, count};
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
        trouble,
        setback,
    } = ending;
    report.outcome = *outcome;
    report.message = match trouble {
        Some(trouble) => trouble.message.clone(),
        None if job.step.waits => format!(
            "{} is serving on {}",
            job.want,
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
            job.want,
            if context.is_marked || !job.step.applies() {
                "marked"
            } else {
                "applied"
            }
        ),
    };
    report.cause = trouble.as_ref().and_then(|trouble| trouble.cause);
    report.help = setback
        .iter()
        .chain(trouble)
        .find_map(|trouble| trouble.help.clone());
    report.aftermath = aftermath(ending, context);

    let again = job.again();
    let has_written = job.order.purpose != Purpose::Wait
        && (context.is_marked || (job.ledger.is_none() && job.step.applies()));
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
            job.order.want_of(job.step),
            trouble.as_ref().and_then(|trouble| trouble.limit),
        ));
    }
    report.next.extend(match outcome {
        Outcome::Superseded => None,
        Outcome::RolledBack => again.redo(job.order.want_of(job.step)),
        _ => last_good
            .filter(|_| has_written)
            .and_then(|good| again.undo(&good.want, good.is_marked)),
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
        .map(|good| good.want.to_string())
        .unwrap_or_default();
    let would_roll_back = job.step.recovery.auto_rollback;
    Some(match (ending.outcome, &ending.setback) {
        (Outcome::RolledBack, _) => format!("Rolled back to {good}, which was seen serving."),
        (Outcome::RollbackFailed, Some(setback)) => format!(
            "The rollback to {good} did not complete: {}",
            setback.message
        ),
        (Outcome::Superseded, Some(setback)) => format!("Not rolled back: {}", setback.message),
        (Outcome::Unknown, _) if would_roll_back => {
            "Not rolled back: a cluster that cannot be seen is no evidence of a bad version."
                .to_owned()
        }
        (Outcome::Cancelled, _) if was_serving => format!("{} was serving, and stays.", job.want),
        (Outcome::Failed | Outcome::TimedOut | Outcome::Cancelled, _)
            if would_roll_back && last_good.is_none() =>
        {
            "Not rolled back: there is no earlier good version.".to_owned()
        }
        _ => return None,
    })
}
