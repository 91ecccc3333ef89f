//! Lets another process take up a step that was cancelled or killed.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::{Direction, Effect, Failure, Machine, Notification, Phase, Rules};
use crate::domain::{Moment, Recovery};

/// What the machine has been told, less its timers and what it saw: those go stale.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    pub direction: Direction,
    phase: Phase,
    /// As operators have left it.
    recovery: Recovery,
    rollback_is_declined: bool,
    failing_alarms: BTreeSet<String>,
    failure: Option<Failure>,
}

impl Checkpoint {
    pub fn is_done(&self) -> bool {
        self.phase == Phase::Done
    }

    /// The new version had been seen on every target.
    pub fn is_serving(&self) -> bool {
        self.direction == Direction::Forward
            && matches!(self.phase, Phase::Certifying | Phase::Finalizing)
    }
}

impl Machine {
    pub fn checkpoint(&self) -> Checkpoint {
        Checkpoint {
            direction: self.direction,
            phase: self.phase.clone(),
            recovery: self.rules.recovery,
            rollback_is_declined: self.rollback_is_declined,
            failing_alarms: self.failing_alarms.clone(),
            failure: self.failure.clone(),
        }
    }

    /// Goes on as a cancel at the checkpoint would have. `has_marked` says whether a mark that
    /// was under way then has arrived.
    pub fn resume(
        rules: Rules,
        checkpoint: Checkpoint,
        has_marked: bool,
        now: Moment,
    ) -> (Self, Vec<Effect>) {
        let rules = Rules {
            recovery: checkpoint.recovery,
            ..rules
        };
        let mut machine = Self {
            direction: checkpoint.direction,
            phase: checkpoint.phase,
            rollback_is_declined: checkpoint.rollback_is_declined,
            failing_alarms: checkpoint.failing_alarms,
            failure: checkpoint.failure,
            observations: vec![None; rules.targets],
            is_cancelled: true,
            ..Self::new(rules, now)
        };
        machine.pick_up(has_marked);
        machine.with_effects()
    }

    /// The effect that was under way has died with its process, so no answer to it will come.
    fn pick_up(&mut self, has_marked: bool) {
        match (self.phase.clone(), self.direction) {
            (Phase::Canary | Phase::RemovingCanary, _) => {
                self.phase = Phase::Canary;
                self.end_canary(Some(Failure::cancelled()));
            }
            (Phase::Gathering(next), _) => self.after_gathering(next),
            (Phase::Marking, Direction::Forward) if has_marked => self.fail(Failure::cancelled()),
            (Phase::Marking | Phase::Finalizing, Direction::Forward) => {
                self.end(Failure::cancelled().into())
            }
            // Each write of a rollback can be repeated.
            (
                Phase::Marking | Phase::Applying | Phase::Waiting | Phase::Finalizing,
                Direction::Back,
            ) => {
                let failure = self.failure.clone().unwrap_or_else(Failure::cancelled);
                self.notify(Notification::ResumingRollback(failure));
                self.enter(Phase::Marking, Some(Effect::Mark(Direction::Back)));
            }
            _ => self.on_cancel(),
        }
    }
}
