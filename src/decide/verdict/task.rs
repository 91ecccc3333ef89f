//! How a one-off task stands. One container decides: the pod's phase would also wait for its
//! sidecars.

use std::collections::HashSet;
use std::time::Duration;

use super::memory::{Observation, PodHistory, Streak};
use super::object_index::{ObjectIndex, Surroundings};
use super::objects::{Event, Pod, Running, StateDetail};
use super::pod_fault::{self, PodFault, Severity};
use super::{Change, Clock, Object};
use crate::domain::time::format_duration;
use crate::domain::{Cause, Criteria, LogSource, Moment, Outcome, Problem};

/// A container that ended for one of these reasons never ran a process.
const NEVER_RAN: [&str; 2] = ["StartError", "ContainerCannotRun"];
const INTERRUPTED_HELP: &str =
    "The task may have done part of its work: check that, then run it again.";

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Ending {
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    pub message: String,
    /// In place of the cause's tip.
    pub help: Option<String>,
    pub exit_code: Option<i32>,
    pub log: Option<LogSource>,
}

impl Ending {
    pub fn new(outcome: Outcome, cause: Option<Cause>, message: impl Into<String>) -> Self {
        Self {
            outcome,
            cause,
            message: message.into(),
            help: None,
            exit_code: None,
            log: None,
        }
    }

    pub fn help(self, help: &str) -> Self {
        Self {
            help: Some(help.to_owned()),
            ..self
        }
    }

    fn of(outcome: Outcome, fault: PodFault) -> Self {
        Self {
            log: fault.log,
            ..Self::new(outcome, Some(fault.cause), fault.detail)
        }
    }
}

impl From<Problem> for Ending {
    fn from(problem: Problem) -> Self {
        Self::new(problem.outcome, problem.cause, problem.message).help(&problem.help)
    }
}

/// A container whose log is passed on: an init container, or the task's own.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Begun {
    pub container: String,
    pub has_ended: bool,
}

pub struct TaskTracker {
    container: String,
    criteria: Criteria,
    timeout: Duration,
    deadline: Moment,
    pod: Pod,
    is_deleted: bool,
    /// A listing lacks the pod, and its deletion was not seen.
    has_vanished: bool,
    events: ObjectIndex,
    told: HashSet<String>,
    memory: PodHistory,
    doomed: Streak<Cause>,
    doomed_since: Option<Moment>,
    begun: Vec<Begun>,
}

impl TaskTracker {
    pub fn new(container: &str, timeout: Duration, fail_after: Duration, now: Moment) -> Self {
        Self {
            container: container.to_owned(),
            criteria: Criteria {
                fail_after,
                ..Criteria::default()
            },
            timeout,
            deadline: now + timeout,
            pod: Pod::default(),
            is_deleted: false,
            has_vanished: false,
            events: ObjectIndex::default(),
            told: HashSet::new(),
            memory: PodHistory::default(),
            doomed: Streak::default(),
            doomed_since: None,
            begun: Vec::new(),
        }
    }

    /// Returns what has not been told before.
    pub fn absorb_pod(&mut self, change: Change, clock: Clock) -> Vec<String> {
        self.is_deleted |= matches!(change, Change::Deleted(_));
        match objects(change).pop() {
            Some(Object::Pod(pod)) => self.pod = *pod,
            _ => self.has_vanished = true,
        }
        self.memory.update(
            &self.pod,
            &Observation {
                clock,
                settle: self.criteria.settle,
                first: false,
                forgiving: false,
            },
        );
        let has_run = |container: &Running<'_>| {
            container.status.state.running.is_some()
                || end_of(*container).is_some_and(|end| !NEVER_RAN.contains(&end.reason.as_str()))
        };
        for container in needed(&self.pod, &self.container)
            .filter(|container| container.runs_once)
            .filter(has_run)
        {
            let has_ended = end_of(container).is_some();
            match self
                .begun
                .iter_mut()
                .find(|known| known.container == container.spec.name)
            {
                Some(known) => known.has_ended |= has_ended,
                None => self.begun.push(Begun {
                    container: container.spec.name.clone(),
                    has_ended,
                }),
            }
        }
        self.reconsider(Vec::new(), clock.now)
    }

    /// Returns what has not been told before.
    pub fn absorb_events(&mut self, change: Change, now: Moment) -> Vec<String> {
        let as_event = |object| {
            if let Object::Event(event) = object {
                Some(event)
            } else {
                None
            }
        };
        let mut events: Vec<Box<Event>> =
            objects(change).into_iter().filter_map(as_event).collect();
        events.sort_by_key(|event| event.order());
        let lines = events
            .iter()
            .map(|event| format!("{}: {}", event.reason, event.message.trim()))
            .collect();
        for event in events {
            self.events.put(Object::Event(event));
        }
        self.reconsider(lines, now)
    }

    fn reconsider(&mut self, mut lines: Vec<String>, now: Moment) -> Vec<String> {
        let obstacle = self.obstacle();
        let fatal = obstacle
            .as_ref()
            .filter(|fault| fault.severity >= Severity::Fatal);
        self.doomed_since = self.doomed.since(fatal.map(|fault| fault.cause), now);
        let notable = obstacle.filter(|fault| fault.cause != Cause::NotReady);
        lines.extend(notable.map(|fault| format!("{}: {}", fault.cause, fault.detail)));
        lines.retain(|line| self.told.insert(line.clone()));
        lines
    }

    /// In the order that they ran. The list only grows.
    pub fn begun(&self) -> &[Begun] {
        &self.begun
    }

    /// When a fresh read could end the task.
    pub fn confirm_at(&self) -> Moment {
        self.doomed_since.map_or(self.deadline, |since| {
            self.deadline.min(since + self.criteria.fail_after)
        })
    }

    pub fn deadline(&self) -> Moment {
        self.deadline
    }

    /// `confirmed` is when the last fresh read of the pod began.
    pub fn ending(&self, confirmed: Moment) -> Option<Ending> {
        let task = self.task().filter(|task| end_of(*task).is_some());
        let ending = self
            .interruption()
            .or_else(|| task.map(|task| self.exit(task)))
            .or_else(|| self.early_end(confirmed))?;
        Some(Ending {
            exit_code: task.and_then(end_of).map(|end| end.exit_code),
            ..ending
        })
    }

    fn task(&self) -> Option<Running<'_>> {
        self.pod
            .containers()
            .find(|container| container.spec.name == self.container)
    }

    fn is_running(&self) -> bool {
        self.task()
            .is_some_and(|task| task.status.state.running.is_some())
    }

    /// It comes before the exit code: a process that is told to stop often exits 0, with its work
    /// undone.
    fn interruption(&self) -> Option<Ending> {
        let status = &self.pod.status;
        let stopped = |how: String| {
            Ending::new(Outcome::Failed, Some(Cause::JobFailed), how).help(INTERRUPTED_HELP)
        };
        let disruption = status.conditions.when_true("DisruptionTarget");
        let is_gone = self.is_deleted || self.has_vanished;
        // Its last words are still to come.
        if self.is_running() && !is_gone && !self.pod.is_finished() {
            return None;
        }
        Some(match (status.reason.as_str(), disruption) {
            ("DeadlineExceeded", _) => Ending::new(
                Outcome::TimedOut,
                None,
                "the pod outlived its activeDeadlineSeconds",
            )
            .help("Raise activeDeadlineSeconds in the template, or --timeout."),
            ("Evicted", _) => stopped(format!("the pod was evicted: {}", status.message.trim())),
            (_, Some(disruption)) => {
                stopped(format!("the pod was evicted: {}", disruption.explanation()))
            }
            _ if self.is_deleted || self.pod.is_terminating() => {
                stopped("something else deleted the pod".to_owned())
            }
            _ if self.has_vanished => Ending::new(
                Outcome::Unknown,
                None,
                "the pod is gone, and mfd did not see how it ended",
            )
            .help(INTERRUPTED_HELP),
            ("", None) => return None,
            _ if !self.pod.is_finished() => return None,
            (reason, None) if self.begun.is_empty() => Ending::new(
                Outcome::Failed,
                Some(Cause::PodsRejected),
                format!("the node rejected the pod: {reason}: {}", status.message),
            ),
            (reason, None) => stopped(format!(
                "the node stopped the pod: {reason}: {}",
                status.message
            )),
        })
    }

    fn exit(&self, container: Running<'_>) -> Ending {
        let name = pod_fault::name(container);
        let end = end_of(container);
        let code = end.map_or(0, |end| end.exit_code);
        if code == 0 {
            return Ending::new(
                Outcome::Succeeded,
                None,
                format!("{name} exited with code 0"),
            );
        }
        match pod_fault::crashed(&self.pod, container, &self.memory, 1) {
            Some(fault) if fault.cause == Cause::OutOfMemory => Ending::of(Outcome::Failed, fault),
            Some(fault) if end.is_some_and(|end| NEVER_RAN.contains(&end.reason.as_str())) => {
                Ending::new(Outcome::Failed, Some(Cause::ConfigError), fault.detail)
                    .help("Give a command that the image has.")
            }
            fault => {
                let mut message =
                    format!("{name} exited with code {code}{}", pod_fault::meaning(code));
                // The runtime can miss that it was for memory, if the end comes quickly.
                if code == 137 {
                    message += &format!("; {}", pod_fault::memory_limits(&self.pod, container));
                }
                let ending = Ending::new(Outcome::Failed, Some(Cause::JobFailed), message)
                    .help("Its output should say why.");
                Ending {
                    log: fault.and_then(|fault| fault.log),
                    ..ending
                }
            }
        }
    }

    /// An end that comes before the task's own.
    fn early_end(&self, confirmed: Moment) -> Option<Ending> {
        let has_failed = |container: &Running<'_>| {
            container.runs_once && end_of(*container).is_some_and(|end| end.exit_code != 0)
        };
        if let Some(init) = needed(&self.pod, &self.container).find(has_failed) {
            return Some(self.exit(init));
        } else if self.pod.is_finished() {
            let message = format!(
                "the pod ended as {}, with no result from container {}",
                self.pod.status.phase, self.container
            );
            return Some(Ending::new(Outcome::Unknown, None, message).help(INTERRUPTED_HELP));
        }
        let has_lasted = self
            .doomed_since
            .is_some_and(|since| confirmed >= since + self.criteria.fail_after);
        let timeout = format_duration(self.timeout);
        match self.obstacle() {
            Some(fault) if has_lasted || fault.severity == Severity::Incurable => {
                Some(Ending::of(Outcome::Failed, fault))
            }
            _ if confirmed < self.deadline => None,
            Some(fault) if fault.cause != Cause::NotReady => {
                let detail = format!(
                    "{}; the timeout ({timeout}) ran out",
                    fault.detail.trim_end_matches('.')
                );
                Some(Ending::of(Outcome::TimedOut, PodFault { detail, ..fault }))
            }
            obstacle => {
                let state = obstacle.map_or_else(
                    || format!("container {} is still running", self.container),
                    |fault| fault.detail,
                );
                let ending = Ending::new(
                    Outcome::TimedOut,
                    None,
                    format!("{state}, and the timeout ({timeout}) ran out"),
                );
                Some(ending.help("Raise --timeout, or find what the task waits for."))
            }
        }
    }

    /// What keeps the task from starting.
    fn obstacle(&self) -> Option<PodFault> {
        if self.is_running() || self.task().and_then(end_of).is_some() {
            return None;
        }
        let crashing = |container: Running<'_>| {
            pod_fault::crashed(
                &self.pod,
                container,
                &self.memory,
                self.criteria.fatal_crashes,
            )
        };
        let of_container = |container: Running<'_>| {
            let fault = pod_fault::cannot_start(container, &self.memory);
            if container.runs_once {
                fault
            } else {
                fault.or_else(|| crashing(container))
            }
        };
        let worst = needed(&self.pod, &self.container)
            .filter_map(of_container)
            .min_by_key(|fault| std::cmp::Reverse(fault.severity));
        worst
            .or_else(|| pod_fault::unscheduled(&self.pod))
            .or_else(|| {
                pod_fault::cannot_be_set_up(
                    &self.pod,
                    &Surroundings {
                        events: Some(&self.events),
                        ..Surroundings::default()
                    },
                )
            })
            .or_else(|| pod_fault::not_ready(&self.pod))
    }
}

/// The task's container, after those that it waits for.
fn needed<'a>(pod: &'a Pod, task: &'a str) -> impl Iterator<Item = Running<'a>> {
    pod.containers()
        .filter(move |container| container.is_init || container.spec.name == task)
}

fn end_of(container: Running<'_>) -> Option<&StateDetail> {
    container.status.state.terminated.as_deref()
}

fn objects(change: Change) -> Vec<Object> {
    match change {
        Change::Listed(objects) => objects,
        Change::Put(object) | Change::Deleted(object) => vec![object],
        Change::Denied => Vec::new(),
    }
}
