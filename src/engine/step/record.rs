//! A step's entry in the journal.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use crate::adapters::runner::Journal;
use crate::decide::machine::Failure;
use crate::domain::{Desired, Mark, Outcome, Problem, Stamp};
use crate::engine::guards::LastGood;
use crate::engine::job::Job;

const TOPIC: &str = "step";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub run: String,
    pub desired: Desired,
    pub last_good: Option<LastGood>,
    /// The fence time of a step that makes no mark.
    pub stamp: Stamp,
    /// Each claim's ref and its mark, noted before the claim is made.
    pub claims: Vec<(String, Mark)>,
    pub is_serving: bool,
    /// Why a rollback has begun.
    pub failure: Option<Failure>,
    pub outcome: Option<Outcome>,
}

impl Record {
    pub(super) fn new(job: &Job<'_>, last_good: Option<LastGood>, stamp: Stamp) -> Self {
        Self {
            run: job.session.run.clone(),
            desired: job.desired.clone(),
            last_good,
            stamp,
            claims: Vec::new(),
            is_serving: false,
            failure: None,
            outcome: None,
        }
    }

    pub fn read(journal: Journal, step: &str) -> Option<Self> {
        journal.read(TOPIC, step)
    }
}

pub struct Recorder<'a> {
    job: &'a Job<'a>,
    record: RefCell<Record>,
}

impl<'a> Recorder<'a> {
    pub(super) fn new(job: &'a Job<'a>, record: Record) -> Self {
        Self {
            job,
            record: RefCell::new(record),
        }
    }

    pub(super) fn last_good(&self) -> Option<LastGood> {
        self.record.borrow().last_good.clone()
    }

    pub(super) fn run(&self) -> String {
        self.record.borrow().run.clone()
    }

    pub(super) fn is_rolling_back(&self) -> bool {
        self.record.borrow().failure.is_some()
    }

    pub(super) fn is_serving(&self) -> bool {
        self.record.borrow().is_serving
    }

    /// For what must be on disk before the next write.
    pub(super) fn try_update(&self, change: impl FnOnce(&mut Record)) -> Result<(), Problem> {
        change(&mut self.record.borrow_mut());
        self.job.session.journal.write(TOPIC, self.job.step.name(), &*self.record.borrow()).map_err(|error| {
            Problem::new(
                Outcome::MarkFailed,
                format!("cannot write to GITHUB_STATE, which a rollback after a cancel needs: {error}"),
                "free some space on the runner",
            )
        })
    }

    pub(super) fn update(&self, change: impl FnOnce(&mut Record)) {
        self.job.or_warn(self.try_update(change));
    }
}
