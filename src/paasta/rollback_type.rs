//! Why a version was rolled back, in the words of PaaSTA's audit log and metrics.

use crate::config::{SourceKind, Step};
use crate::decide::machine::Failure;
use crate::domain::{AlarmView, Cause, Health, Outcome};

pub const BY_A_PERSON: &str = "user_initiated_rollback";
pub const ON_TIMEOUT: &str = "automatic_timeout_rollback";

pub fn rollback_type(failure: &Failure, step: &Step, alarms: &[AlarmView]) -> &'static str {
    match (failure.cause, failure.outcome) {
        (Some(Cause::Operator | Cause::Cancelled), _) => BY_A_PERSON,
        (Some(Cause::Alarm), _) => of_alarm(step, alarms),
        (_, Outcome::TimedOut) => ON_TIMEOUT,
        (Some(Cause::CrashLoop | Cause::OutOfMemory), _) => "automatic_crashloop_rollback",
        _ => "automatic_failure_rollback",
    }
}

fn of_alarm(step: &Step, alarms: &[AlarmView]) -> &'static str {
    let failing = alarms.iter().find(|view| {
        view.ignored.is_none()
            && view
                .after
                .as_ref()
                .is_some_and(|now| now.health == Health::Failing)
    });
    match failing.and_then(|view| step.alarms.iter().find(|spec| spec.name == view.name)) {
        Some(spec) if spec.kind == SourceKind::Alertmanager => "automatic_alertmanager_rollback",
        Some(spec) if spec.allowed_bad_percent.is_some() => "automatic_slo_rollback",
        _ => "automatic_metric_rollback",
    }
}
