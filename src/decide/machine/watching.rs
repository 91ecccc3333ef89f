//! From observations and timers to the end of a wait.

use std::time::Duration;

use super::timers::Timer;
use super::{Direction, Effect, Failure, Machine, Notification, Observation, Phase, PostHooks};
use crate::decide::deadline::{Deadline, Due};
use crate::domain::{Limit, Moment, Outcome, Verdict};

/// How long a rollout that is unwell when its certify delay ends has to recover, at the least.
pub(super) const RECOVERY_BOUND: Duration = Duration::from_secs(60);
/// Further crashes fail the rollout, so they need not prolong its certification.
pub(super) const MAX_CERTIFY_RESTARTS: u32 = 2;

impl Machine {
    pub(super) fn start_waiting(&mut self) {
        self.enter(Phase::Waiting, Some(Effect::Watch(self.direction)));
        self.set_deadline(self.now + self.rules.timeout);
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
        if self.phase == Phase::Deciding && observation.verdict != Verdict::Superseded {
            return;
        }
        // A target that is out of sight must not leave a bad version unwatched on the others.
        if let Some(failure) = observation.failure()
            && observation.verdict != Verdict::Unknown
        {
            return self.fail(failure);
        }
        let crashes = observation.crashes.min(MAX_CERTIFY_RESTARTS);
        if self.phase == Phase::Certifying && crashes > self.crashes {
            self.crashes = crashes;
            self.start_certify_delay();
        }
        self.review();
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
            !observation.is_blind()
                && self
                    .confirming
                    .is_none_or(|since| observation.confirmed >= since)
        })
    }

    /// The failure of a target that has been given up on, once the others have nothing to add.
    fn only_unknown_left(&self) -> Option<Failure> {
        let mut unknown = None;
        for observation in &self.observations {
            match observation.as_ref()? {
                seen if seen.verdict == Verdict::Unknown => unknown = unknown.or(seen.failure()),
                seen if seen.verdict == Verdict::Ready && self.failing_alarms.is_empty() => {}
                _ => return None,
            }
        }
        unknown
    }

    pub(super) fn after_post_hooks(&mut self) {
        self.post_hooks = PostHooks::Done;
        self.set_deadline(self.deadline.at.max(self.now + RECOVERY_BOUND));
        self.review();
    }

    pub(super) fn review(&mut self) {
        if self.phase == Phase::AwaitingBlock
            && !(self.all_ready() && self.failing_alarms.is_empty())
        {
            self.enter(Phase::Certifying, Some(Effect::TellBlock(false)));
            self.start_certify_delay();
            return self.react_to_alarms();
        }
        if matches!(self.phase, Phase::Waiting | Phase::Certifying)
            && let Some(unknown) = self.only_unknown_left()
        {
            return self.fail(unknown);
        }
        let all_fresh = self
            .observations
            .iter()
            .all(|observation| self.is_fresh(observation));
        let is_well = self.all_ready()
            && self.failing_alarms.is_empty()
            && (!self.rules.has_checks || self.checked_at >= self.certify_at);
        match self.phase {
            Phase::Waiting if self.all_ready() => self.on_serving(),
            Phase::Certifying
                if is_well && all_fresh && self.timers.get(Timer::Certify).is_none() =>
            {
                self.finalize()
            }
            Phase::Waiting | Phase::Certifying if all_fresh && self.is_past_deadline() => {
                self.on_unconfirmed()
            }
            _ => {}
        }
    }

    fn on_serving(&mut self) {
        if self.direction == Direction::Back {
            return self.finalize();
        }
        match self.post_hooks {
            PostHooks::Pending => {
                // Each hook has a timeout of its own.
                self.post_hooks = PostHooks::Running;
                self.confirming = None;
                self.deadline = Deadline::new(self.deadline.at);
                self.timers.cancel(Timer::Deadline);
                self.timers.cancel(Timer::Warn);
                return self.effects.push(Effect::RunPostHooks);
            }
            PostHooks::Running => return,
            PostHooks::Done => {}
        }
        self.notify(Notification::Serving);
        if self.rules.recovery.certify_delay.is_zero()
            && self.failing_alarms.is_empty()
            && !self.rules.has_checks
        {
            return self.finalize();
        }
        self.phase = Phase::Certifying;
        self.timers.cancel(Timer::Warn);
        self.start_certify_delay();
    }

    pub(super) fn start_certify_delay(&mut self) {
        self.confirming = None;

        self.start_countdown(Timer::Certify);
        self.certify_at = self.now + self.rules.recovery.certify_delay;
        let bound = self.now + self.rules.recovery.certify_delay + RECOVERY_BOUND;
        self.set_deadline(self.deadline.at.max(bound));
    }

    pub(super) fn confirm(&mut self) {
        self.confirming = Some(self.now);
        self.effects.push(Effect::Confirm);
    }

    fn set_deadline(&mut self, at: Moment) {
        self.deadline = Deadline::new(at);
        self.timers.set(Timer::Deadline, at);
    }

    fn is_past_deadline(&self) -> bool {
        self.deadline.is_confirmed_by(self.now)
    }

    pub(super) fn on_deadline(&mut self) {
        match self.deadline.wake(self.now) {
            Due::ReadAfresh => {
                self.confirm();
                self.timers.set(Timer::Deadline, self.deadline.next_wake());
            }
            Due::Unconfirmed => self.on_unconfirmed(),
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
            (Some(late), _) => self.fail(late.timed_out(Limit::Step(self.rules.timeout))),
            (None, Some(Some(last))) if last.is_blind() => {
                self.fail(Failure::new(Outcome::Unknown, last.cause, &last.message))
            }
            (None, Some(_)) => self.fail(Failure::unconfirmed()),
            (None, None) if self.failing_alarms.is_empty() => self.fail(Failure::unreadable()),
            (None, None) => self.fail(self.alarm_failure()),
        }
    }
}
