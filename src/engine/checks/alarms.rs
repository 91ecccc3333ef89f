//! Reads a step's alarms once before its mark, then each on its own interval while the new version is watched.

use std::rc::Rc;
use std::time::Duration;

use backon::Retryable;
use futures::future::{LocalBoxFuture, join_all};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::adapters::alarms::{Server, Source, source};
use crate::adapters::http::Http;
use crate::adapters::runner::{Console, clock, env};
use crate::config::{AlarmSpec, Step};
use crate::decide::alarms::{AlarmState, Answer, Fault, FaultKind};
use crate::decide::machine::{Direction, Effect, Event, Notification};
use crate::domain::{AlarmView, Moment, Problem};

/// How often a failing alarm is read during its countdown, at the least. Else no recovery could come in time.
const READINGS_PER_COUNTDOWN: u32 = 4;

/// An alarm's index, when it was asked, and the answer.
type Polled = (usize, Moment, Result<Answer, Fault>);

#[derive(Debug, Default)]
pub struct Alarms {
    state: AlarmState,
    sources: Vec<Rc<dyn Source>>,
    /// When each alarm's latest reading began.
    read: Vec<Moment>,
    polls: FuturesUnordered<LocalBoxFuture<'static, Polled>>,
    countdown: Duration,
}

pub struct Heard {
    pub events: Vec<Event>,
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
}

impl Alarms {
    pub async fn check(
        step: &Step,
        http: &Http,
        console: &Console,
        warn: impl Fn(String),
    ) -> Result<Self, Problem> {
        let mut alarms = Self {
            countdown: step.recovery.rollback_delay,
            ..Self::default()
        };
        let mut warnings = Vec::new();
        let mut reachable = Vec::new();
        for spec in &step.alarms {
            match Server::resolve(spec, env, http, console) {
                Ok(server) => reachable.push((spec, source(spec.kind, server))),
                Err(problem) if spec.dry_run => warnings.push(problem.message),
                Err(problem) => return Err(problem),
            }
        }
        let answers = join_all(
            reachable
                .iter()
                .map(|(spec, source)| ask_patiently(source.as_ref(), spec)),
        )
        .await;
        for ((spec, source), answer) in reachable.into_iter().zip(answers) {
            alarms.state.admit(spec.clone(), answer, &mut warnings)?;
            alarms.sources.push(source);
            alarms.read.push(Moment::default());
        }
        warnings
            .into_iter()
            .chain(alarms.state.outvoted())
            .for_each(warn);
        Ok(alarms)
    }

    pub fn is_empty(&self) -> bool {
        self.sources.is_empty()
    }

    pub fn views(&self) -> Vec<AlarmView> {
        self.state.views()
    }

    /// Keeps in step with the machine. Polling stops when the step turns back, so that reports show why it did.
    pub fn follow(&mut self, effect: &Effect) {
        match effect {
            Effect::Watch(Direction::Forward) => {
                self.state.is_serving = false;
                (0..self.sources.len()).for_each(|index| self.poll(index, self.interval(index)));
            }
            Effect::Notify(Notification::Serving) => self.state.is_serving = true,
            // A reading that is under way began too early.
            Effect::Confirm if !self.polls.is_empty() => {
                self.polls.clear();
                (0..self.sources.len()).for_each(|index| self.poll(index, Duration::ZERO));
            }
            Effect::Mark(_) | Effect::Gather | Effect::Finalize(_) => self.polls.clear(),
            _ => {}
        }
    }

    /// `None` while nothing is polled. It loses nothing if it is dropped.
    pub async fn next(&mut self) -> Option<Heard> {
        let (index, began, answer) = self.polls.next().await?;
        let update = self.state.record(index, &answer);
        self.read[index] = began;
        self.poll(index, self.interval(index));
        let all_read = self.read.iter().min().copied().map(Event::AlarmsRead);
        let events = update
            .changes
            .into_iter()
            .map(Event::Alarm)
            .chain(all_read)
            .collect();
        Some(Heard {
            events,
            notes: update.notes,
            warnings: update.warnings,
        })
    }

    fn interval(&self, index: usize) -> Duration {
        let usual = self.state.spec(index).check_interval;
        let hurried = (self.countdown / READINGS_PER_COUNTDOWN).max(Duration::from_secs(1));
        if self.state.is_raised(index) {
            usual.min(hurried)
        } else {
            usual
        }
    }

    fn poll(&self, index: usize, pause: Duration) {
        let (source, spec) = (self.sources[index].clone(), self.state.spec(index).clone());
        let poll = async move {
            tokio::time::sleep(pause).await;
            (
                index,
                clock::now(),
                ask_patiently(source.as_ref(), &spec).await,
            )
        };
        self.polls.push(poll.boxed_local());
    }
}

/// One dropped connection is not an outage. The deadline is for all the tries together.
async fn ask_patiently(source: &dyn Source, spec: &AlarmSpec) -> Result<Answer, Fault> {
    let tries = (|| source.ask(spec))
        .retry(crate::adapters::http::pauses(2))
        .when(|fault| fault.kind == FaultKind::Unavailable);
    let late = |_| {
        FaultKind::Unavailable.because(format!(
            "{} gave no answer in {}s",
            spec.kind.key(),
            crate::adapters::http::DEADLINE.as_secs()
        ))
    };
    tokio::time::timeout(crate::adapters::http::DEADLINE, tries)
        .await
        .map_err(late)?
}
