//! A step's entry in the journal.

use std::cell::RefCell;

use serde::{Deserialize, Serialize};

use crate::guard::LastGood;
use crate::host::Journal;
use crate::job::Job;
use crate::machine::Trouble;
use crate::mark::{Mark, Stamp};
use crate::model::{Outcome, Problem, Want};

const TOPIC: &str = "step";

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Record {
    pub run: String,
    pub want: Want,
    pub last_good: Option<LastGood>,
    /// The fence time of a step that makes no mark.
    pub stamp: Stamp,
    /// Each claim's ref and its mark, noted before the claim is made.
    pub claims: Vec<(String, Mark)>,
    pub is_serving: bool,
    /// Why a rollback has begun.
    pub trouble: Option<Trouble>,
    pub outcome: Option<Outcome>,
}

impl Record {
    pub(super) fn new(job: &Job<'_>, last_good: Option<LastGood>, stamp: Stamp) -> Self {
        Self {
            run: job.session.run.clone(),
            want: job.want.clone(),
            last_good,
            stamp,
            claims: Vec::new(),
            is_serving: false,
            trouble: None,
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
        self.record.borrow().trouble.is_some()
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
