//! What a version must pass beside its rollout. A new check is a file here, and a line in
//! [`Checks::for_step`].

mod alarms;
mod check;

pub use check::CheckStage;
use check::{Check, CheckResult};
use futures::future::{join_all, select_all, try_join_all};
use serde_json::Value;

use super::step_log::StepLog;
use crate::adapters::http::Http;
use crate::config::Step;
use crate::domain::{AlarmView, Moment, Problem};

/// All checks of one step, as one.
pub struct Checks {
    all: Vec<Box<dyn Check>>,
    /// Of each check's latest result.
    as_of: Vec<Moment>,
}

impl Checks {
    pub fn for_step(step: &Step, http: &Http, log: &StepLog) -> Self {
        let mut all: Vec<Box<dyn Check>> = Vec::new();
        all.extend(alarms::Alarms::for_step(step, http, log));
        Self {
            as_of: vec![Moment::default(); all.len()],
            all,
        }
    }

    /// Whether certification has no result to wait for.
    pub fn are_idle(&self) -> bool {
        self.all.iter().all(|check| check.is_idle())
    }

    pub async fn prepare(&mut self) -> Result<(), Problem> {
        try_join_all(self.all.iter_mut().map(|check| check.prepare())).await?;
        for (check, as_of) in self.all.iter().zip(&mut self.as_of) {
            if check.is_idle() {
                *as_of = Moment::MAX;
            }
        }
        Ok(())
    }

    pub fn start(&mut self, stage: CheckStage) {
        for check in &mut self.all {
            check.start(stage);
        }
    }

    /// The next result of any check, as of the oldest of their latest results.
    pub async fn next(&mut self) -> CheckResult {
        if self.all.is_empty() {
            return std::future::pending().await;
        }
        let (result, index, _) = select_all(self.all.iter_mut().map(|check| check.next())).await;
        self.as_of[index] = result.as_of;
        CheckResult {
            as_of: self.as_of.iter().min().copied().unwrap_or_default(),
            ..result
        }
    }

    pub async fn abort(&mut self) {
        join_all(self.all.iter_mut().map(|check| check.abort())).await;
    }

    pub fn readings(&self) -> Vec<AlarmView> {
        self.all.iter().flat_map(|check| check.readings()).collect()
    }

    pub fn checkpoint(&self) -> Vec<Value> {
        self.all.iter().map(|check| check.checkpoint()).collect()
    }

    pub async fn recover(&mut self, checkpoints: Vec<Value>) {
        for (check, checkpoint) in self.all.iter_mut().zip(checkpoints) {
            check.recover(checkpoint).await;
        }
    }
}
