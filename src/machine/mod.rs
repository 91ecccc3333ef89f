//! One step's life, as a function from a state, an event and the time to effects.
//!
//! ```text
//! mark ─▶ apply ─▶ wait ─▶ certify ─▶ finalize ─▶ end
//!                   └────────┴─ failure, timeout, alarm, operator, cancel
//!                            ▼
//!       evidence ─▶ (countdown) ─▶ mark ─▶ apply ─▶ wait ─▶ (hold) ─▶ end
//! ```
//!
//! The driver carries out each [`Effect`] and answers with [`Event`]s. It calls [`Machine::handle`] with
//! [`Event::Tick`] at [`Machine::next_deadline`], until it is given [`Effect::Finish`].

mod attendance;
mod protocol;
mod steering;
mod timers;
mod watching;

#[cfg(test)]
mod tests;

use std::collections::BTreeSet;

pub use protocol::{Effect, Ending, Event, Leg, News, Rules, Sighting, Trouble};
use timers::{Timer, Timers};

use crate::model::{Cause, Control, Moment, Outcome, Verdict};

#[derive(Debug, Clone, PartialEq)]
enum Phase {
    Marking,
    Applying,
    Waiting,
    /// The rollout is complete, and is still watched.
    Certifying,
    Finalizing,
    /// Evidence is gathered before a rollback removes the pods that hold it.
    Gathering(Next),
    /// The rollout has failed, and an operator can still decide what happens.
    Deciding,
    /// The rollback is verified, and an operator can still go forward.
    Holding,
    Done,
}

#[derive(Debug, Clone, PartialEq)]
enum Next {
    RollBack,
    Decide,
    End(Ending),
}

#[derive(Debug)]
pub struct Machine {
    rules: Rules,
    leg: Leg,
    phase: Phase,
    timers: Timers,
    /// The latest sighting of each target on this leg.
    sightings: Vec<Option<Sighting>>,
    /// A timer has run out at this time, and a read that began no earlier decides what that means.
    confirming: Option<Moment>,
    /// Why the step left its forward course.
    trouble: Option<Trouble>,
    failing_alarms: BTreeSet<String>,
    alarms_read: Moment,
    /// The end of the certify delay. Only alarms that were read since then can certify.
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
        machine.begin(Leg::Forward);
        machine.with_effects()
    }

    /// Takes up a step that was cancelled in another process, after its mark and before its verdict.
    pub fn resume_cancelled(
        rules: Rules,
        trouble: Option<Trouble>,
        now: Moment,
    ) -> (Self, Vec<Effect>) {
        let mut machine = Self {
            is_cancelled: true,
            ..Self::new(rules, now)
        };
        machine.trouble = Some(trouble.unwrap_or_else(Trouble::cancelled));
        // Time is short, so the mark comes first and there is no evidence.
        if machine.would_roll_back() {
            machine.begin(Leg::Back);
        } else {
            machine.end(machine.ending_of_trouble());
        }
        machine.with_effects()
    }

    fn new(rules: Rules, now: Moment) -> Self {
        Self {
            rules,
            leg: Leg::Forward,
            phase: Phase::Marking,
            timers: Timers::default(),
            sightings: Vec::new(),
            confirming: None,
            trouble: None,
            failing_alarms: BTreeSet::new(),
            alarms_read: Moment::default(),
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

    pub fn handle(&mut self, event: Event, now: Moment) -> Vec<Effect> {
        self.now = now;
        self.dispatch(event);
        while let Some(timer) = self.timers.pop_due(now) {
            self.on_timer(timer);
        }
        std::mem::take(&mut self.effects)
    }

    fn dispatch(&mut self, event: Event) {
        match (&self.phase, event) {
            (Phase::Done, _) => {}
            (Phase::Marking, Event::Marked) => {
                self.after_marking();
                std::mem::take(&mut self.deferred)
                    .into_iter()
                    .for_each(|event| self.dispatch(event));
            }
            (Phase::Marking, event @ (Event::Cancelled | Event::Control(_))) => {
                self.deferred.push(event)
            }
            (Phase::Applying, Event::Applied) => self.after_applying(),
            (Phase::Marking | Phase::Applying | Phase::Finalizing, Event::Stopped(trouble)) => {
                self.on_stopped(trouble)
            }
            (
                Phase::Waiting | Phase::Certifying | Phase::Deciding,
                Event::Seen(target, sighting),
            ) => self.on_sighting(target, sighting),
            (Phase::Gathering(Next::RollBack | Next::Decide), Event::Seen(target, sighting))
                if sighting.verdict == Verdict::Superseded =>
            {
                self.on_sighting(target, sighting);
            }
            (Phase::Gathering(next), Event::Gathered) => self.after_gathering(next.clone()),
            (Phase::Finalizing, Event::Finalized) => self.after_finalizing(),
            (Phase::Marking, Event::Overtaken(_)) => {}
            (Phase::Holding, Event::Overtaken(_)) => self.abandon(),
            (_, Event::Overtaken(message)) => self.end(Trouble::superseded(message).into()),
            (_, Event::Alarm(alarm)) => self.on_alarm(alarm),
            (_, Event::AlarmsRead(since)) => {
                self.alarms_read = since;
                self.review();
            }
            (_, Event::Control(control)) => self.on_control(control),
            (_, Event::Attended(has_operator)) => self.on_attendance(has_operator),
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

    fn tell(&mut self, news: News) {
        self.effects.push(Effect::Tell(news));
    }

    fn begin(&mut self, leg: Leg) {
        self.leg = leg;
        self.crashes = 0;
        self.sightings = vec![None; self.rules.targets];
        match (leg, self.trouble.clone()) {
            (Leg::Back, Some(trouble)) => self.tell(News::RollingBack(trouble)),
            _ => self.trouble = None,
        }
        self.enter(Phase::Marking, Some(Effect::Mark(leg)));
    }

    fn after_marking(&mut self) {
        if self.rules.applies {
            self.enter(Phase::Applying, Some(Effect::Apply(self.leg)));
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

    fn on_stopped(&mut self, trouble: Trouble) {
        match (&self.phase, self.leg, trouble.outcome) {
            (.., Outcome::Superseded)
            | (Phase::Marking, Leg::Forward, _)
            | (Phase::Finalizing, ..) => self.end(trouble.into()),
            (Phase::Marking, Leg::Back, _) => self.end(self.ending_of_failed_rollback(trouble)),
            _ => self.leave_course(trouble),
        }
    }

    fn would_roll_back(&self) -> bool {
        self.rules.has_last_good
            && self
                .rules
                .recovery
                .rolls_back_after(self.trouble.as_ref().and_then(|trouble| trouble.cause))
    }

    /// The rollout that is under way will not complete.
    fn leave_course(&mut self, trouble: Trouble) {
        let next = match trouble.outcome {
            Outcome::Superseded => return self.end(trouble.into()),
            _ if self.leg == Leg::Back => Next::End(self.ending_of_failed_rollback(trouble)),
            // Blindness is not evidence, and there is none to gather.
            Outcome::Unknown => return self.end(trouble.into()),
            _ => {
                let can_be_averted = self.rules.has_operator
                    && !self.is_cancelled
                    && !matches!(trouble.cause, Some(Cause::Alarm | Cause::Operator));
                let is_ordered = trouble.cause == Some(Cause::Operator);
                self.trouble = Some(trouble);
                match (self.would_roll_back() && !self.is_blind()) || is_ordered {
                    true if can_be_averted => Next::Decide,
                    true => Next::RollBack,
                    false => Next::End(self.ending_of_trouble()),
                }
            }
        };
        self.enter(Phase::Gathering(next), Some(Effect::Gather));
    }

    fn after_gathering(&mut self, next: Next) {
        match next {
            Next::Decide if !self.is_cancelled => {
                self.enter(Phase::Deciding, None);
                self.start_rollback_countdown();
            }
            Next::RollBack | Next::Decide => self.begin(Leg::Back),
            Next::End(ending) => self.end(ending),
        }
    }

    fn finalize(&mut self) {
        self.enter(Phase::Finalizing, Some(Effect::Finalize(self.leg)));
    }

    fn after_finalizing(&mut self) {
        match self.leg {
            Leg::Forward => self.end(Ending {
                outcome: if self.rules.waits {
                    Outcome::Deployed
                } else {
                    Outcome::Marked
                },
                trouble: None,
                setback: None,
            }),
            Leg::Back if self.rules.has_operator && !self.is_cancelled => {
                self.enter(Phase::Holding, None);
                self.tell(News::RolledBack);
                self.start_countdown(Timer::Abandon);
            }
            Leg::Back => self.end(self.ending_of_rollback()),
        }
    }

    fn ending_of_trouble(&self) -> Ending {
        self.trouble
            .clone()
            .unwrap_or_else(Trouble::cancelled)
            .into()
    }

    fn ending_of_rollback(&self) -> Ending {
        Ending {
            outcome: Outcome::RolledBack,
            ..self.ending_of_trouble()
        }
    }

    fn ending_of_failed_rollback(&self, setback: Trouble) -> Ending {
        Ending {
            outcome: Outcome::RollbackFailed,
            setback: Some(setback),
            ..self.ending_of_trouble()
        }
    }

    fn end(&mut self, ending: Ending) {
        // A run that was overtaken on its way back still says why it had turned round.
        let ending = match (&self.trouble, ending.outcome) {
            (Some(first), Outcome::Superseded) => Ending {
                trouble: Some(first.clone()),
                setback: ending.trouble,
                ..ending
            },
            _ => ending,
        };
        self.enter(Phase::Done, Some(Effect::Finish(ending)));
    }

    fn on_timer(&mut self, timer: Timer) {
        match timer {
            Timer::Warn => self.tell(News::Stuck),
            Timer::Timeout | Timer::Certify => self.confirm(timer),
            Timer::Confirm => self.on_unconfirmed(),
            Timer::Rollback => self.on_rollback_countdown(),
            Timer::Abandon => self.abandon(),
        }
    }
}
