//! From sightings and timers to the end of a wait.

use std::time::Duration;

use super::timers::Timer;
use super::{Direction, Effect, Failure, Machine, Notification, Observation, Phase};
use crate::domain::{Cause, Limit, Outcome, Verdict};

/// How long a fresh read may take before the cluster counts as out of sight.
pub(super) const CONFIRM_BOUND: Duration = Duration::from_secs(15);
/// How long a rollout that is unwell when its certify delay ends has to recover, at the least.
pub(super) const RECOVERY_BOUND: Duration = Duration::from_secs(60);
/// Further crashes fail the rollout, so they need not prolong its certification.
pub(super) const MAX_CERTIFY_RESTARTS: u32 = 2;

impl Machine {
    pub(super) fn start_waiting(&mut self) {
        self.enter(Phase::Waiting, Some(Effect::Watch(self.direction)));
        self.timers
            .set(Timer::Timeout, self.now + self.rules.timeout);
        if self.rules.warn_percent > 0.0 && self.rules.warn_percent < 100.0 {
            self.timers.set(
                Timer::Warn,
                self.now + self.rules.timeout.mul_f64(self.rules.warn_percent / 100.0),
            );
        }
        self.react_to_alarms();
    }

    pub(super) fn on_observation(&mut self, target: usize, observation: Observation) {
        let Some(slot) = self.observations.get_mut(target) else {
            return;
        };
        *slot = Some(observation.clone());
        let failure = |outcome| Failure::new(outcome, observation.cause, &observation.message);
        match observation.verdict {
            Verdict::Superseded => self.leave_course(failure(Outcome::Superseded)),
            _ if self.phase == Phase::Deciding => {}
            Verdict::Failed => self.leave_course(failure(Outcome::Failed)),
            Verdict::Unknown => self.leave_course(failure(Outcome::Unknown)),
            Verdict::TimedOut(limit) => self.time_out(limit, &observation),
            Verdict::Ready | Verdict::Waiting | Verdict::Blind => {
                if self.phase == Phase::Certifying
                    && observation.crashes.min(MAX_CERTIFY_RESTARTS) > self.crashes
                {
                    self.crashes = observation.crashes.min(MAX_CERTIFY_RESTARTS);
                    self.start_certify_delay();
                }
                self.review();
            }
        }
    }

    pub(super) fn all_ready(&self) -> bool {
        self.observations.iter().all(|observation| {
            observation
                .as_ref()
                .is_some_and(|observation| observation.verdict == Verdict::Ready)
        })
    }

    fn is_fresh(&self, observation: &Option<Observation>) -> bool {
        observation.as_ref().is_some_and(|observation| {
            observation.verdict != Verdict::Blind
                && self
                    .confirming
                    .is_none_or(|since| observation.confirmed >= since)
        })
    }

    pub(super) fn review(&mut self) {
        let all_fresh = self
            .observations
            .iter()
            .all(|observation| self.is_fresh(observation));
        let is_well = self.all_ready()
            && self.failing_alarms.is_empty()
            && (!self.rules.has_alarms || self.alarms_read >= self.certify_at);
        match self.phase {
            Phase::Waiting if self.all_ready() => self.on_serving(),
            Phase::Certifying
                if is_well && all_fresh && self.timers.get(Timer::Certify).is_none() =>
            {
                self.finalize()
            }
            Phase::Waiting | Phase::Certifying
                if all_fresh && self.timers.get(Timer::Timeout).is_none() =>
            {
                self.on_unconfirmed()
            }
            _ => {}
        }
    }

    fn on_serving(&mut self) {
        if self.direction == Direction::Back {
            return self.finalize();
        }
        self.tell(Notification::Serving);
        if self.rules.recovery.certify_delay.is_zero()
            && self.failing_alarms.is_empty()
            && !self.rules.has_alarms
        {
            return self.finalize();
        }
        self.phase = Phase::Certifying;
        self.timers.cancel(Timer::Warn);
        self.start_certify_delay();
    }

    pub(super) fn start_certify_delay(&mut self) {
        self.confirming = None;
        self.timers.cancel(Timer::Confirm);
        self.start_countdown(Timer::Certify);
        self.certify_at = self.now + self.rules.recovery.certify_delay;
        let bound = self.now + self.rules.recovery.certify_delay + RECOVERY_BOUND;
        self.timers.set(
            Timer::Timeout,
            self.timers
                .get(Timer::Timeout)
                .map_or(bound, |timeout| timeout.max(bound)),
        );
    }

    pub(super) fn confirm(&mut self, timer: Timer) {
        self.confirming = Some(self.now);
        self.effects.push(Effect::Confirm);
        if timer == Timer::Timeout {
            self.timers.set(Timer::Confirm, self.now + CONFIRM_BOUND);
        }
    }

    /// Time is up, and every fresh read that was going to come has come.
    pub(super) fn on_unconfirmed(&mut self) {
        let fresh = self
            .observations
            .iter()
            .filter(|observation| self.is_fresh(observation))
            .flatten();
        let late = fresh
            .filter(|observation| observation.verdict == Verdict::Waiting)
            .min_by_key(|observation| observation.cause)
            .cloned();
        let unseen = self
            .observations
            .iter()
            .find(|observation| !self.is_fresh(observation));
        match (late, unseen) {
            (Some(late), _) => self.time_out(Limit::Step(self.rules.timeout), &late),
            (None, Some(last)) => {
                let blind = last
                    .clone()
                    .filter(|observation| observation.verdict == Verdict::Blind);
                let (cause, message) = blind.map_or(
                    (
                        Some(Cause::ClusterUnreachable),
                        "a cluster does not answer".to_owned(),
                    ),
                    |blind| (blind.cause, blind.message),
                );
                self.leave_course(Failure::new(Outcome::Unknown, cause, message));
            }
            (None, None) => self.leave_course(self.alarm_failure()),
        }
    }

    fn time_out(&mut self, limit: Limit, observation: &Observation) {
        let outcome = if observation.cause == Some(Cause::CannotJudge) {
            Outcome::Unknown
        } else {
            Outcome::TimedOut
        };
        let message = format!("{}; {} ran out", observation.message, limit.describe());
        self.leave_course(Failure {
            limit: Some(limit),
            ..Failure::new(outcome, observation.cause, message)
        });
    }
}
