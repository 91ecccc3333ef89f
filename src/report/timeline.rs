//! The machine's decisions, as lines of a step's timeline.

use crate::config::Step;
use crate::decide::machine::Notification;
use crate::domain::Cause;
use crate::domain::count;
use crate::domain::time::format_duration;
use crate::domain::{Control, Desired, TargetView, some_of};
use std::time::Duration;

pub fn countdown_name(control: Control) -> &'static str {
    match control {
        Control::Complete => "certifying",
        Control::Abandon => "ending",
        _ => "rolling back",
    }
}

pub fn waiting(step: &Step, desired: &Desired, views: &[TargetView]) -> String {
    let mut places: Vec<String> = views.iter().map(TargetView::place).collect();
    places.dedup();
    format!(
        "waiting up to {} for {desired} in {}",
        format_duration(step.timeout),
        some_of(places, 5)
    )
}

/// When a fault that has just been seen will decide the step. `left` is until the timeout.
pub fn outlook(step: &Step, cause: Cause, left: Duration) -> String {
    let (criteria, left) = (&step.criteria, format_duration(left));
    let lasted = format_duration(criteria.fail_after);
    match cause {
        Cause::CrashLoop | Cause::OutOfMemory => format!(
            "mfd decides once the new pods have crashed {} and that has lasted \
             {lasted}, or else at the timeout, in {left}",
            count(criteria.fatal_crashes, "time")
        ),
        Cause::ImagePull | Cause::ConfigError | Cause::PodsRejected => format!(
            "if this cannot heal by itself, mfd decides once it has lasted {lasted}, or \
             else at the timeout, in {left}"
        ),
        _ => format!("this may pass, so mfd decides at the timeout, in {left}"),
    }
}

pub fn stuck(step: &Step, views: &[TargetView]) -> String {
    format!(
        "{}% of the {} timeout has passed, and mfd still waits for {}",
        step.warn_percent,
        format_duration(step.timeout),
        super::progress::awaited(views)
    )
}

/// `None` for what has no line of this kind.
pub fn line(
    notification: &Notification,
    step: &Step,
    desired: &Desired,
    last_good: Option<&Desired>,
    arrival: &str,
) -> Option<String> {
    let can_roll_back = last_good.is_some() && step.recovery.may_roll_back();
    let good = last_good.map(ToString::to_string).unwrap_or_default();
    Some(match notification {
        Notification::Stuck | Notification::Ignored(_) => return None,
        Notification::Serving => format!("{desired} is {arrival}"),
        Notification::Countdown(Control::Rollback, delay) if !can_roll_back => {
            format!(
                "failing in {}, unless the alarm clears",
                format_duration(*delay)
            )
        }
        Notification::Countdown(Control::Abandon, delay) => format!(
            "nothing more happens by itself: mfd takes controls for {}, and `abandon` ends it now",
            format_duration(*delay)
        ),
        Notification::Countdown(control, delay) => format!(
            "{} in {}",
            countdown_name(*control),
            format_duration(*delay)
        ),
        Notification::CountdownCancelled => "the rollback is called off".to_owned(),
        Notification::RollingBack(failure) | Notification::ResumingRollback(failure) => {
            format!("rolling back to {good}: {}", failure.message)
        }
        Notification::RolledBack => format!("{good} is {arrival} again"),
        Notification::Obeyed(control) => format!("{control}, as asked"),
    })
}
