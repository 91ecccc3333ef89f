//! The part of a step that comes before its mark.

use std::time::Duration;

use super::timers::Timer;
use super::{Direction, Effect, Event, Failure, Machine, Phase};
use crate::domain::{Cause, Control, Outcome};

/// An alarm that has no data by then is left to the step's certification.
const ALARMS_BOUND: Duration = Duration::from_secs(25);

impl Machine {
    pub(super) fn has_canary_pods(&self) -> bool {
        matches!(self.phase, Phase::Canary | Phase::RemovingCanary)
    }

    pub(super) fn dispatch_in_canary(&mut self, event: Event) {
        match event {
            // A short canary may have ended before its alarms were first read.
            Event::CanaryPassed if self.phase == Phase::Canary && self.rules.has_checks => {
                self.confirm();
                self.timers.set(Timer::Deadline, self.now + ALARMS_BOUND);
            }
            Event::Checked(since) if self.confirming.is_some_and(|asked| since >= asked) => {
                self.end_canary(None)
            }
            Event::CanaryPassed if self.phase == Phase::Canary => self.end_canary(None),
            Event::CanaryRemoved if self.phase == Phase::RemovingCanary => {
                match self.failure.take() {
                    Some(failure) => self.end(failure.into()),
                    None => self.begin(Direction::Forward),
                }
            }
            Event::Stopped(failure) => self.end_canary(Some(failure)),
            // To stop a canary costs little, so an alarm gets no countdown.
            Event::Alarm(alarm) if alarm.failing => {
                self.failing_alarms.insert(alarm.name);
                self.end_canary(Some(self.alarm_failure()));
            }
            Event::BlockFailed(step) if self.rules.is_all_or_none => {
                self.end_canary(Some(Failure::of_block(&step)))
            }
            Event::Cancelled => self.end_canary(Some(Failure::cancelled())),
            Event::Control(control) => self.on_control(control),
            Event::OperatorPresent(has_operator) => self.on_attendance(has_operator),
            _ => {}
        }
    }

    pub(super) fn steer_canary(&mut self, control: Control) {
        let aborted = Failure::new(
            Outcome::Failed,
            Some(Cause::Operator),
            "an operator aborted the canary",
        );
        self.end_canary((control != Control::Promote).then_some(aborted));
    }

    /// Whatever the verdict, the canary is removed first. A failure that comes meanwhile still
    /// counts.
    pub(super) fn end_canary(&mut self, failure: Option<Failure>) {
        self.failure = self.failure.take().or(failure);
        if self.phase != Phase::RemovingCanary {
            self.enter(Phase::RemovingCanary, Some(Effect::RemoveCanary));
        }
    }
}
