//! One step's life, as a function from a state, an event and the time to effects.
//!
//! ```text
//! (canary)
//!  ▼
//! mark ─▶ apply ─▶ wait ─▶ certify ─▶ finalize ─▶ end
//!                   └────────┴─ failure, timeout, alarm, operator, cancel
//!                            ▼
//!       evidence ─▶ (countdown) ─▶ mark ─▶ apply ─▶ wait ─▶ (hold) ─▶ end
//! ```
//!
//! The driver carries out each [`Effect`] and answers with [`Event`]s. It calls [`Machine::handle`]
//! with [`Event::Tick`] at [`Machine::next_deadline`], until it is given [`Effect::Finish`].

mod attendance;
mod canary;
mod checkpoint;
mod protocol;
mod steering;
mod timers;
mod watching;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use checkpoint::Checkpoint;
pub use protocol::{Direction, Effect, Ending, Event, Failure, Notification, Observation, Rules};
use timers::{Timer, Timers};

use crate::decide::deadline::Deadline;
use crate::domain::{Cause, Control, Moment, Outcome, Verdict};

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Phase {
    Canary,
    RemovingCanary,
    Marking,
    Applying,
    Waiting,
    /// The rollout is complete, and is still watched.
    Certifying,
    /// It has passed, and the other steps of its block may yet fail.
    AwaitingBlock,
    Finalizing,
    /// Evidence is gathered before a rollback removes the pods that hold it.
    Gathering(Next),
    /// The rollout has failed, and an operator can still decide what happens.
    Deciding,
    /// The rollback is verified, and an operator can still go forward.
    Holding,
    Done,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
enum Next {
    RollBack,
    Decide,
    End(Ending),
}

#[derive(Debug, Clone, Copy, PartialEq)]
enum PostHooks {
    Pending,
    Running,
    Done,
}

#[derive(Debug)]
pub struct Machine {
    rules: Rules,
    direction: Direction,
    phase: Phase,
    timers: Timers,
    post_hooks: PostHooks,
    /// The end of the present wait.
    deadline: Deadline,
    /// The latest observation of each target in this direction.
    observations: Vec<Option<Observation>>,
    /// A timer has run out at this time, and a read that began no earlier decides what that means.
    confirming: Option<Moment>,
    /// Why the step stopped going forward.
    failure: Option<Failure>,
    failing_alarms: BTreeSet<String>,
    checked_at: Moment,
    /// The end of the certify delay. Only checks that were made since then can certify.
    certify_at: Moment,
    /// A mark is never cut off halfway, so what arrives meanwhile waits.
    deferred: Vec<Event>,
    is_cancelled: bool,
    /// An operator has said no, so a failing alarm starts no countdown.
    rollback_is_declined: bool,
    /// The most crashes that have restarted the certify delay.
    crashes: u32,
    now: Moment,
    effects: Vec<Effect>,
}

impl Machine {
    pub fn start(rules: Rules, now: Moment) -> (Self, Vec<Effect>) {
        let mut machine = Self::new(rules, now);
        if machine.rules.has_canary {
            machine.enter(Phase::Canary, Some(Effect::RunCanary));
        } else {
            machine.begin(Direction::Forward);
        }
        machine.with_effects()
    }

    fn new(rules: Rules, now: Moment) -> Self {
        Self {
            rules,
            direction: Direction::Forward,
            phase: Phase::Marking,
            timers: Timers::default(),
            post_hooks: PostHooks::Done,
            deadline: Deadline::default(),
            observations: Vec::new(),
            confirming: None,
            failure: None,
            failing_alarms: BTreeSet::new(),
            checked_at: Moment::default(),
            certify_at: Moment::default(),
            deferred: Vec::new(),
            is_cancelled: false,
            rollback_is_declined: false,
            crashes: 0,
            now,
            effects: Vec::new(),
        }
    }

    fn with_effects(mut self) -> (Self, Vec<Effect>) {
        let effects = std::mem::take(&mut self.effects);
        (self, effects)
    }

    pub fn next_deadline(&self) -> Option<Moment> {
        self.timers.earliest()
    }

    /// When the running countdown ends, and the control that it stands for.
    pub fn countdown(&self) -> Option<(Control, Moment)> {
        let of = |timer, control| Some((control, self.timers.get(timer)?));
        of(Timer::Rollback, Control::Rollback)
            .or(of(Timer::Certify, Control::Complete))
            .or(of(Timer::Abandon, Control::Abandon))
    }

    /// How long the verdict on the present mark may take, unless somebody snoozes. `None` while
    /// no wait is under way.
    pub fn time_left(&self, now: Moment) -> Option<Duration> {
        let mut end = match self.phase {
            Phase::Waiting if self.post_hooks == PostHooks::Running => return None,
            Phase::Waiting if self.direction == Direction::Forward => {
                self.deadline.at + self.rules.recovery.certify_delay
            }
            Phase::Waiting | Phase::Certifying => self.deadline.at,
            Phase::Deciding | Phase::AwaitingBlock => now,
            _ => return None,
        };
        if let Some((_, countdown_end)) = self.countdown() {
            end = end.max(countdown_end);
        }
        Some(end.since(now))
    }

    pub fn handle(&mut self, event: Event, now: Moment) -> Vec<Effect> {
        self.now = now;
        self.dispatch(event);
        while let Some(timer) = self.timers.pop_due(now) {
            self.on_timer(timer);
        }
        std::mem::take(&mut self.effects)
    }

    fn dispatch(&mut self, event: Event) {
        if self.has_canary_pods() {
            return self.dispatch_in_canary(event);
        }
        match (&self.phase, event) {
            (Phase::Done, _) => {}
            (Phase::Marking, Event::Marked) => {
                self.after_marking();
                for event in std::mem::take(&mut self.deferred) {
                    self.dispatch(event);
                }
            }
            (
                Phase::Marking,
                event @ (Event::Cancelled | Event::Control(_) | Event::BlockFailed(_)),
            ) => self.deferred.push(event),
            (Phase::Applying, Event::Applied) => self.after_applying(),
            (Phase::Waiting, Event::Applied) if self.post_hooks == PostHooks::Running => {
                self.after_post_hooks()
            }
            (Phase::Waiting, Event::Stopped(failure)) if self.post_hooks == PostHooks::Running => {
                self.fail(failure)
            }
            (Phase::Marking | Phase::Applying | Phase::Finalizing, Event::Stopped(failure)) => {
                self.on_stopped(failure)
            }
            (
                Phase::Waiting | Phase::Certifying | Phase::AwaitingBlock | Phase::Deciding,
                Event::Seen(target, observation),
            ) => self.on_observation(target, observation),
            (Phase::Gathering(Next::RollBack | Next::Decide), Event::Seen(target, observation))
                if observation.verdict == Verdict::Superseded =>
            {
                self.on_observation(target, observation);
            }
            (Phase::Gathering(next), Event::EvidenceGathered) => self.after_gathering(next.clone()),
            (Phase::Finalizing, Event::Finalized) => self.after_finalizing(),
            (Phase::AwaitingBlock, Event::BlockPassed) => self.enter(
                Phase::Finalizing,
                Some(Effect::Finalize(Direction::Forward)),
            ),
            (_, Event::BlockFailed(step)) => self.on_block_failed(&step),
            (Phase::Marking, Event::Superseded(_)) => {}
            (Phase::Holding, Event::Superseded(_)) => self.abandon(),
            (_, Event::Superseded(message)) => self.end(Failure::superseded(message).into()),
            (_, Event::Alarm(alarm)) => self.on_alarm(alarm),
            (_, Event::Checked(since)) => {
                self.checked_at = since;
                self.review();
            }
            (_, Event::Control(control)) => self.on_control(control),
            (_, Event::OperatorPresent(has_operator)) => self.on_attendance(has_operator),
            (_, Event::Cancelled) => self.on_cancel(),
            _ => {}
        }
    }

    fn enter(&mut self, phase: Phase, effect: Option<Effect>) {
        self.phase = phase;
        self.confirming = None;
        self.timers = Timers::default();
        self.effects.extend(effect);
    }

    fn notify(&mut self, notification: Notification) {
        self.effects.push(Effect::Notify(notification));
    }

    fn begin(&mut self, direction: Direction) {
        self.direction = direction;
        self.crashes = 0;
        self.post_hooks = if direction == Direction::Forward && self.rules.has_post_hooks {
            PostHooks::Pending
        } else {
            PostHooks::Done
        };
        self.observations = vec![None; self.rules.targets];
        match (direction, self.failure.clone()) {
            (Direction::Back, Some(failure)) => self.notify(Notification::RollingBack(failure)),
            _ => self.failure = None,
        }
        self.enter(Phase::Marking, Some(Effect::Mark(direction)));
    }

    fn after_marking(&mut self) {
        if self.rules.applies {
            self.enter(Phase::Applying, Some(Effect::Apply(self.direction)));
        } else {
            self.after_applying();
        }
    }

    fn after_applying(&mut self) {
        if self.rules.waits {
            self.start_waiting();
        } else {
            self.finalize();
        }
    }

    fn on_stopped(&mut self, failure: Failure) {
        match (&self.phase, self.direction, failure.outcome) {
            (.., Outcome::Superseded)
            | (Phase::Marking, Direction::Forward, _)
            | (Phase::Finalizing, ..) => self.end(failure.into()),
            (Phase::Marking, Direction::Back, _) => {
                self.end(self.ending_of_failed_rollback(failure))
            }
            _ => self.fail(failure),
        }
    }

    fn would_roll_back(&self) -> bool {
        self.rules.has_last_good
            && self
                .rules
                .recovery
                .rolls_back_after(self.failure.as_ref().and_then(|failure| failure.cause))
    }

    /// The rollout that is under way will not complete.
    fn fail(&mut self, failure: Failure) {
        if self.phase == Phase::AwaitingBlock {
            self.effects.push(Effect::TellBlock(false));
        }
        let next = match failure.outcome {
            Outcome::Superseded => return self.end(failure.into()),
            _ if self.direction == Direction::Back => {
                Next::End(self.ending_of_failed_rollback(failure))
            }
            // Blindness is not evidence, and there is none to gather.
            Outcome::Unknown => return self.end(failure.into()),
            _ => {
                let can_be_averted = self.rules.has_operator
                    && !self.is_cancelled
                    && !matches!(
                        failure.cause,
                        Some(Cause::Alarm | Cause::Operator | Cause::BlockFailed)
                    );
                let is_ordered = failure.cause == Some(Cause::Operator);
                self.failure = Some(failure);
                let rolls_back = is_ordered || (self.would_roll_back() && !self.is_blind());
                if !rolls_back {
                    Next::End(self.ending_of_failure())
                } else if can_be_averted {
                    Next::Decide
                } else {
                    Next::RollBack
                }
            }
        };
        self.enter(Phase::Gathering(next), Some(Effect::GatherEvidence));
    }

    fn after_gathering(&mut self, next: Next) {
        match next {
            Next::Decide if !self.is_cancelled => {
                self.enter(Phase::Deciding, None);
                self.start_rollback_countdown();
            }
            Next::RollBack | Next::Decide => self.begin(Direction::Back),
            Next::End(ending) => self.end(ending),
        }
    }

    fn on_block_failed(&mut self, step: &str) {
        let is_under_way = matches!(
            self.phase,
            Phase::Applying | Phase::Waiting | Phase::Certifying | Phase::AwaitingBlock
        );
        if is_under_way && self.direction == Direction::Forward && self.rules.is_all_or_none {
            self.fail(Failure::of_block(step));
        }
    }

    fn finalize(&mut self) {
        if self.direction == Direction::Forward && self.rules.is_all_or_none {
            return self.enter(Phase::AwaitingBlock, Some(Effect::TellBlock(true)));
        }
        self.enter(Phase::Finalizing, Some(Effect::Finalize(self.direction)));
    }

    fn after_finalizing(&mut self) {
        match self.direction {
            Direction::Forward => self.end(Ending {
                outcome: if self.rules.waits {
                    Outcome::Deployed
                } else {
                    Outcome::Marked
                },
                failure: None,
                rollback_failure: None,
            }),
            Direction::Back if self.rules.has_operator && !self.is_cancelled => {
                self.enter(Phase::Holding, None);
                self.notify(Notification::RolledBack);
                self.start_countdown(Timer::Abandon);
            }
            Direction::Back => self.end(self.ending_of_rollback()),
        }
    }

    fn ending_of_failure(&self) -> Ending {
        self.failure
            .clone()
            .unwrap_or_else(Failure::cancelled)
            .into()
    }

    fn ending_of_rollback(&self) -> Ending {
        Ending {
            outcome: Outcome::RolledBack,
            ..self.ending_of_failure()
        }
    }

    fn ending_of_failed_rollback(&self, rollback_failure: Failure) -> Ending {
        Ending {
            outcome: Outcome::RollbackFailed,
            rollback_failure: Some(rollback_failure),
            ..self.ending_of_failure()
        }
    }

    fn end(&mut self, ending: Ending) {
        // A run that was overtaken on its way back still says why it had turned round.
        let ending = match (&self.failure, ending.outcome) {
            (Some(first), Outcome::Superseded) => Ending {
                failure: Some(first.clone()),
                rollback_failure: ending.failure,
                ..ending
            },
            _ => ending,
        };
        self.enter(Phase::Done, Some(Effect::Finish(ending)));
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Warn => self.notify(Notification::Stuck),
            Timer::Certify => self.confirm(),
            Timer::Deadline if self.phase == Phase::Canary => self.end_canary(None),
            Timer::Deadline => self.on_deadline(),
            Timer::Rollback => self.on_rollback_countdown(),
            Timer::Abandon => self.abandon(),
        }
    }
}
