//! What the post step needs to take a step up. It lives for one job, so its format is free.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::adapters::runner::Journal;
use crate::decide::last_good::LastGood;
use crate::decide::machine::{self, Direction};
use crate::domain::{Desired, Mark, Outcome, Problem, Stamp};

const TOPIC: &str = "step";

/// How far the step's writes have come.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Position {
    /// The newest mark that is the step's own, or that it waits for.
    pub mark: Option<Mark>,
    /// For the fence: that mark's time, or one that stands in for it.
    pub time: Stamp,
    /// That of the write that went forward, which a rollback undoes.
    pub forward_time: Stamp,
}

impl Position {
    pub fn advance(&mut self, mark: Mark, direction: Direction) {
        self.time = mark.stamp.clone();
        if direction == Direction::Forward {
            self.forward_time = mark.stamp.clone();
        }
        self.mark = Some(mark);
    }

    /// No mark has been made since the step went forward.
    pub fn is_at_forward_mark(&self) -> bool {
        self.time == self.forward_time
    }
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Checkpoint {
    /// Tells the step's claims from all others.
    pub run: String,
    pub desired: Desired,
    pub last_good: Option<LastGood>,
    /// Each claim's ref and its mark, noted before the claim is made.
    pub claims: Vec<(String, Mark)>,
    pub position: Position,
    pub machine: machine::Checkpoint,
    pub applier: Value,
    pub checks: Vec<Value>,
}

impl Checkpoint {
    /// That of a step which the main step has left without an outcome.
    pub fn unfinished(journal: Journal, step: &str) -> Option<Self> {
        let checkpoint: Self = journal.read(TOPIC, step)?;
        (!checkpoint.machine.is_done()).then_some(checkpoint)
    }
}

pub struct CheckpointWriter {
    pub journal: Journal,
    pub step: String,
    pub latest: RefCell<Checkpoint>,
}

impl CheckpointWriter {
    /// The change is on disk when this returns.
    pub fn update(&self, change: impl FnOnce(&mut Checkpoint)) -> Result<(), Problem> {
        change(&mut self.latest.borrow_mut());
        self.journal.write(TOPIC, &self.step, &*self.latest.borrow()).map_err(|error| {
            Problem::new(
                Outcome::MarkFailed,
                format!(
                    "cannot write to GITHUB_STATE, which a rollback after a cancel needs: {error}"
                ),
                "free some space on the runner",
            )
        })
    }
}
