//! Reads a step's alarms once before its mark, then each on its own interval while the new version
//! is watched.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use backon::Retryable;
use futures::future::{LocalBoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use serde_json::{Value, json};

use super::check::{Check, CheckResult, CheckStage};
use crate::adapters::alarms::{Server, Source, source};
use crate::adapters::http::{DEADLINE, Http, pauses};
use crate::adapters::runner::{clock, env};
use crate::config::{AlarmSpec, Step};
use crate::decide::alarms::{AlarmState, Answer, Fault, FaultKind};
use crate::domain::{AlarmView, Moment, Problem};
use crate::engine::step_log::StepLog;

/// How often a failing alarm is read during its countdown, at the least. Else no recovery could
/// come in time.
const READINGS_PER_COUNTDOWN: u32 = 4;

/// The longest pause while certification waits for an alarm's data.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);

/// An alarm's index, when it was asked, and the answer.
type Polled = (usize, Moment, Result<Answer, Fault>);

pub struct Alarms {
    specs: Vec<AlarmSpec>,
    countdown: Duration,
    http: Http,
    log: StepLog,
    state: AlarmState,
    sources: Vec<Rc<dyn Source>>,
    /// When each alarm's latest reading that was evidence began.
    read: Vec<Moment>,
    is_confirming: bool,
    polls: FuturesUnordered<LocalBoxFuture<'static, Polled>>,
    /// What an earlier process had read.
    recovered: Option<Vec<AlarmView>>,
}

#[async_trait(?Send)]
impl Check for Alarms {
    async fn prepare(&mut self) -> Result<(), Problem> {
        let mut warnings = Vec::new();
        let mut reachable = Vec::new();
        for spec in &self.specs {
            match Server::resolve(spec, env, &self.http, &self.log.console) {
                Ok(server) => reachable.push((spec, source(spec.kind, server))),
                Err(problem) if spec.dry_run => warnings.push(problem.message),
                Err(problem) => return Err(problem),
            }
        }
        let answers = join_all(
            reachable
                .iter()
                .map(|(spec, source)| ask(source.as_ref(), spec)),
        )
        .await;
        for ((spec, source), answer) in reachable.into_iter().zip(answers) {
            self.state.admit(spec.clone(), answer, &mut warnings)?;
            self.sources.push(source);
            self.read.push(Moment::default());
        }
        for warning in warnings.into_iter().chain(self.state.outvoted()) {
            self.log.warn(warning);
        }
        Ok(())
    }

    fn is_idle(&self) -> bool {
        self.sources.is_empty()
    }

    fn start(&mut self, stage: CheckStage) {
        self.is_confirming = stage == CheckStage::Confirming;
        match stage {
            CheckStage::RollingOut => {
                self.state.is_serving = false;
                for index in 0..self.sources.len() {
                    self.poll(index, self.interval(index));
                }
            }
            CheckStage::Serving => self.state.is_serving = true,
            CheckStage::Confirming => {
                // A reading that is under way began too early.
                self.polls.clear();
                for index in 0..self.sources.len() {
                    self.poll(index, Duration::ZERO);
                }
            }
        }
    }

    async fn next(&mut self) -> CheckResult {
        let Some((index, began, answer)) = self.polls.next().await else {
            return std::future::pending().await;
        };
        let update = self.state.record(index, &answer);
        if !self.state.lacks_evidence(index) {
            self.read[index] = began;
        }
        self.poll(index, self.interval(index));
        for warning in &update.warnings {
            self.log.warn(warning);
        }
        CheckResult {
            changes: update.changes,
            as_of: self.read.iter().min().copied().unwrap_or(began),
            notes: update.notes,
        }
    }

    async fn abort(&mut self) {
        self.polls.clear();
    }

    fn readings(&self) -> Vec<AlarmView> {
        self.recovered.clone().unwrap_or_else(|| self.state.views())
    }

    fn checkpoint(&self) -> Value {
        self.log.console.hide_in(json!(self.readings()))
    }

    async fn recover(&mut self, checkpoint: Value) {
        self.recovered = serde_json::from_value(checkpoint).ok();
    }
}

impl Alarms {
    pub fn for_step(step: &Step, http: &Http, log: &StepLog) -> Option<Box<dyn Check>> {
        if step.alarms.is_empty() {
            return None;
        }
        Some(Box::new(Self {
            specs: step.alarms.clone(),
            countdown: step.recovery.rollback_delay,
            http: http.clone(),
            log: log.clone(),
            state: AlarmState::default(),
            sources: Vec::new(),
            read: Vec::new(),
            is_confirming: false,
            polls: FuturesUnordered::new(),
            recovered: None,
        }))
    }

    fn interval(&self, index: usize) -> Duration {
        let usual = self.state.spec(index).check_interval;
        let hurried = (self.countdown / READINGS_PER_COUNTDOWN).max(Duration::from_secs(1));
        if self.state.is_raised(index) {
            usual.min(hurried)
        } else if self.is_confirming && self.state.lacks_evidence(index) {
            usual.min(RETRY_INTERVAL)
        } else {
            usual
        }
    }

    fn poll(&self, index: usize, pause: Duration) {
        let (source, spec) = (self.sources[index].clone(), self.state.spec(index).clone());
        let poll = async move {
            tokio::time::sleep(pause).await;
            (index, clock::now(), ask(source.as_ref(), &spec).await)
        };
        self.polls.push(poll.boxed_local());
    }
}

/// One dropped connection is not an outage. The deadline is for all the tries together.
async fn ask(source: &dyn Source, spec: &AlarmSpec) -> Result<Answer, Fault> {
    let tries = (|| source.ask(spec))
        .retry(pauses(2))
        .when(|fault| fault.kind == FaultKind::Unavailable);
    let late = |_| {
        FaultKind::Unavailable.because(format!(
            "{} gave no answer in {}s",
            spec.kind.key(),
            DEADLINE.as_secs()
        ))
    };
    tokio::time::timeout(DEADLINE, tries).await.map_err(late)?
}
