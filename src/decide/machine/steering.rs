//! Alarms, controls, cancellation, and the countdowns that they start and stop.

use super::timers::Timer;
use super::{Direction, Failure, Machine, Notification, Observation, Phase};
use crate::domain::{Alarm, Cause, Control, Outcome, some_of};

impl Machine {
    pub(super) fn start_countdown(&mut self, timer: Timer) {
        let recovery = self.rules.recovery;
        let (control, delay) = match timer {
            Timer::Certify => (Control::Complete, recovery.certify_delay),
            Timer::Abandon => (Control::Abandon, recovery.abandon_delay),
            _ => (Control::Rollback, recovery.rollback_delay),
        };
        self.timers.set(timer, self.now + delay);
        self.notify(Notification::Countdown(control, delay));
    }

    pub(super) fn start_rollback_countdown(&mut self) {
        self.timers.cancel(Timer::Abandon);
        self.start_countdown(Timer::Rollback);
    }

    fn stop_rollback_countdown(&mut self) {
        if self.timers.cancel(Timer::Rollback) {
            self.notify(Notification::CountdownCancelled);
        }
    }

    fn is_watching_forward(&self) -> bool {
        self.direction == Direction::Forward
            && matches!(self.phase, Phase::Waiting | Phase::Certifying)
    }

    pub(super) fn on_alarm(&mut self, alarm: Alarm) {
        if alarm.failing {
            self.failing_alarms.insert(alarm.name);
        } else {
            self.failing_alarms.remove(&alarm.name);
        }
        self.react_to_alarms();
        self.review();
    }

    pub(super) fn react_to_alarms(&mut self) {
        if !self.is_watching_forward() {
            return;
        }
        if self.failing_alarms.is_empty() {
            self.stop_rollback_countdown();
        } else if self.timers.get(Timer::Rollback).is_none() && !self.rollback_is_declined {
            self.start_rollback_countdown();
        }
    }

    pub(super) fn alarm_failure(&self) -> Failure {
        Failure::new(
            Outcome::Failed,
            Some(Cause::Alarm),
            format!("alarm {} is failing", some_of(&self.failing_alarms, 5)),
        )
    }

    pub(super) fn is_blind(&self) -> bool {
        !self.observations.is_empty()
            && self
                .observations
                .iter()
                .all(|observation| observation.as_ref().is_some_and(Observation::is_blind))
    }

    pub(super) fn on_rollback_countdown(&mut self) {
        match self.phase {
            Phase::Deciding if self.is_blind() => self.end(self.ending_of_failure()),
            Phase::Deciding => self.begin(Direction::Back),
            _ => self.fail(self.alarm_failure()),
        }
    }

    pub(super) fn on_cancel(&mut self) {
        self.is_cancelled = true;
        // A failing alarm's countdown ends now: nobody is left to see it recover.
        if self.is_watching_forward()
            && !self.failing_alarms.is_empty()
            && !self.rollback_is_declined
        {
            return self.fail(self.alarm_failure());
        }
        match (&self.phase, self.direction) {
            (Phase::Applying | Phase::Waiting, Direction::Forward) => {
                self.fail(Failure::cancelled())
            }
            // The block's other steps may not have got so far.
            (Phase::Certifying | Phase::AwaitingBlock, _) if self.rules.is_all_or_none => {
                self.fail(Failure::cancelled())
            }
            // The version is serving, and nothing speaks against it.
            (Phase::Certifying, _) => self.end(
                Failure {
                    message: "the run was cancelled during the certify delay".to_owned(),
                    ..Failure::cancelled()
                }
                .into(),
            ),
            (Phase::Deciding, _) if self.would_roll_back() => self.on_rollback_countdown(),
            (Phase::Deciding, _) => self.end(self.ending_of_failure()),
            (Phase::Holding, _) => self.end(self.ending_of_rollback()),
            _ => {}
        }
    }

    /// The controls that would do something now.
    pub fn controls(&self) -> Vec<Control> {
        use Control::{
            Abandon, Complete, DisableAutoRollback, EnableAutoRollback, Forward, Rollback, Snooze,
        };
        if self.phase == Phase::Canary {
            // Whoever says `rollback` to a canary wants it gone.
            return vec![Control::Promote, Control::Abort, Rollback];
        }
        let is_under_way = matches!(
            self.phase,
            Phase::Marking
                | Phase::Applying
                | Phase::Waiting
                | Phase::Certifying
                | Phase::AwaitingBlock
                | Phase::Deciding
                | Phase::Holding
        );
        let can_go_back = is_under_way
            && self.direction == Direction::Forward
            && self.rules.has_last_good
            && self.rules.waits;
        let is_going_back = is_under_way && self.direction == Direction::Back;
        let offers = [
            (Rollback, can_go_back),
            (Forward, is_going_back && !self.is_cancelled),
            (
                Complete,
                self.phase == Phase::Certifying && self.all_ready(),
            ),
            (Abandon, is_going_back || self.phase == Phase::Deciding),
            (Snooze, self.countdown().is_some()),
            (
                EnableAutoRollback,
                can_go_back && !self.rules.recovery.auto_rollback,
            ),
            (
                DisableAutoRollback,
                can_go_back && self.rules.recovery.may_roll_back(),
            ),
        ];
        offers
            .into_iter()
            .filter_map(|(control, is_offered)| is_offered.then_some(control))
            .collect()
    }

    pub(super) fn on_control(&mut self, control: Control) {
        if !self.controls().contains(&control) {
            return self.notify(Notification::Ignored(control));
        }
        self.notify(Notification::Obeyed(control));
        let by_hand = |message| Failure::new(Outcome::Failed, Some(Cause::Operator), message);
        match control {
            Control::Promote | Control::Abort => self.steer_canary(control),
            Control::Rollback if self.phase == Phase::Canary => self.steer_canary(control),
            Control::Rollback if self.phase == Phase::Deciding => self.begin(Direction::Back),
            Control::Rollback => self.fail(by_hand("an operator asked for a rollback")),
            Control::Forward => {
                // The operator has overruled whatever caused the rollback.
                self.rules.recovery.turn_off();
                self.rollback_is_declined = true;
                self.rules.is_all_or_none = false;
                self.begin(Direction::Forward);
            }
            Control::Complete => {
                self.failing_alarms.clear();
                self.finalize();
            }
            Control::Abandon => self.abandon(),
            Control::Snooze => self.snooze(),
            Control::EnableAutoRollback | Control::DisableAutoRollback => {
                self.set_auto_rollback(control == Control::EnableAutoRollback)
            }
        }
    }

    pub(super) fn abandon(&mut self) {
        match self.phase {
            Phase::Holding => self.end(self.ending_of_rollback()),
            Phase::Deciding => self.end(self.ending_of_failure()),
            _ => {
                let rollback_failure = Failure::new(
                    Outcome::Failed,
                    Some(Cause::Operator),
                    "an operator ended the wait before the rollback was verified",
                );
                self.end(self.ending_of_failed_rollback(rollback_failure));
            }
        }
    }

    fn snooze(&mut self) {
        match self.countdown() {
            Some((Control::Complete, _)) => self.start_certify_delay(),
            Some((Control::Abandon, _)) => self.start_countdown(Timer::Abandon),
            _ => self.start_rollback_countdown(),
        }
    }

    fn set_auto_rollback(&mut self, is_on: bool) {
        self.rules.recovery.auto_rollback = is_on;
        self.rollback_is_declined = !is_on;
        if !is_on {
            self.rules.recovery.turn_off();
            self.stop_rollback_countdown();
        }
        match (&self.phase, is_on) {
            (Phase::Deciding, true) => self.start_rollback_countdown(),
            (Phase::Deciding, false) => self.start_countdown(Timer::Abandon),
            _ => self.react_to_alarms(),
        }
    }
}
