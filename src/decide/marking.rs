//! What a step records on the remote, beside its mark.

use std::time::Duration;

use jiff::Timestamp;

use super::history::History;
use super::machine::Ending;
use super::verdict::runs;
use crate::domain::{
    Cause, Desired, Outcome, Record, Snapshot, TargetView, Version, VersionLabels,
};

/// What a run may take beyond the waits that it knows of.
const CLAIM_SLACK: Duration = Duration::from_secs(120);
/// A claim is extended once less than this is left of its slack.
const MIN_SLACK: Duration = Duration::from_secs(30);

/// The time until which other runs take a mark to be on trial.
pub fn claim_deadline(now: Timestamp, time_left: Duration) -> Option<Timestamp> {
    now.checked_add(time_left + CLAIM_SLACK).ok()
}

/// A later deadline, if a snooze, a countdown or a slow apply has used up the claim's.
pub fn extended_deadline(
    claimed: Timestamp,
    now: Timestamp,
    time_left: Duration,
) -> Option<Timestamp> {
    if now.checked_add(time_left + MIN_SLACK).ok()? <= claimed {
        return None;
    }
    claim_deadline(now, time_left)
}

/// The version that `mfd rollback` goes back from. A run that was killed may have marked the way
/// back already.
pub fn replaced_version<'a>(history: &'a History, restored: &Desired) -> Option<&'a Version> {
    let wanted = restored.version.as_ref();
    let has_begun = history
        .unfinished_rollback()
        .is_some_and(|mark| Some(&mark.version) == wanted);
    let mut versions = history.marks.iter().map(|mark| &mark.version);
    if has_begun {
        let before = versions.find(|version| Some(*version) != wanted)?;
        return (!history.is_rolled_back(before)).then_some(before);
    }
    versions.next().filter(|marked| Some(*marked) != wanted)
}

/// Whether the step's latest mark is to be recorded as ended, with no verdict in its favour.
/// `is_rollback`: that mark was meant to be a way back. `is_first_mark`: the step has made no
/// other since it went forward.
pub fn has_given_up(ending: &Ending, is_rollback: bool, is_first_mark: bool) -> bool {
    let outcome = ending
        .rollback_failure
        .as_ref()
        .map_or(ending.outcome, |failure| failure.outcome);
    match outcome {
        Outcome::Superseded => false,
        // The way back had no mark of its own, so the mark is still that of the attempt.
        Outcome::RolledBack => is_first_mark,
        // A rollback with no verdict stays open, for `mfd rollback --previous` to finish.
        Outcome::Unknown | Outcome::Cancelled | Outcome::MarkFailed => !is_rollback,
        outcome => outcome.is_failure(),
    }
}

/// Whether the step leaves a version in place whose pods are ready, and that does not work. A later
/// run would otherwise take it for good, since it is serving.
pub fn leaves_a_failed_version(ending: &Ending, is_first_mark: bool) -> bool {
    let cause = ending.failure.as_ref().and_then(|failure| failure.cause);
    is_first_mark && matches!(cause, Some(Cause::CheckFailed | Cause::Alarm))
}

/// What a mark that has passed is recorded as. A version that ran no pod has proved nothing.
pub fn record_of_success(views: &[TargetView], desired: &Desired, labels: VersionLabels) -> Record {
    let workloads = || {
        views
            .iter()
            .flat_map(|view| &view.workloads)
            .filter(|workload| workload.template.is_some())
    };
    let runs_it = |template: &Snapshot| runs(template, desired, labels) == Some(true);
    let mut own: Vec<_> = workloads()
        .filter(|workload| workload.template.as_ref().is_some_and(runs_it))
        .collect();
    if own.is_empty() {
        own = workloads().collect();
    }
    // A Job that has passed has run.
    let has_run = own
        .iter()
        .any(|workload| workload.ready > 0 || workload.name.starts_with("job/"));
    if own.is_empty() || has_run {
        Record::Verified
    } else {
        Record::Applied
    }
}
