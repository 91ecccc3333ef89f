//! What passes between the machine and its driver.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::domain::{
    Alarm, Cause, Control, Limit, Moment, Outcome, Problem, Recovery, TargetView, Verdict,
};

#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub applies: bool,
    pub waits: bool,
    pub targets: usize,
    pub timeout: Duration,
    pub warn_percent: f64,
    pub recovery: Recovery,
    pub has_last_good: bool,
    pub has_checks: bool,
    pub has_canary: bool,
    /// Hooks or smoke tests run once the new version is serving.
    pub has_post_hooks: bool,
    /// Somebody can send controls, so a delay could change the result.
    pub has_operator: bool,
    /// The version is certified only once every step of the block serves it.
    pub is_all_or_none: bool,
}

/// Towards the new version, or back to the last good one.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    Forward,
    Back,
}

/// The part of a [`TargetView`] that decides.
#[derive(Debug, Clone, PartialEq)]
pub struct Observation {
    pub verdict: Verdict,
    pub cause: Option<Cause>,
    pub message: String,
    pub confirmed: Moment,
    /// How often all the pods of some workload have crashed since the rollout was complete.
    pub crashes: u32,
}

impl From<&TargetView> for Observation {
    fn from(view: &TargetView) -> Self {
        let crashes = view
            .workloads
            .iter()
            .map(|workload| workload.crashes)
            .max()
            .unwrap_or(0);
        Self {
            verdict: view.verdict,
            cause: view.cause,
            message: view.message.clone(),
            confirmed: view.confirmed,
            crashes,
        }
    }
}

impl Observation {
    /// It says nothing about the version.
    pub fn is_blind(&self) -> bool {
        matches!(self.verdict, Verdict::Blind | Verdict::Unknown)
    }

    /// What ends the wait, if the verdict does.
    pub fn failure(&self) -> Option<Failure> {
        let outcome = match self.verdict {
            Verdict::Ready | Verdict::Waiting | Verdict::Blind => return None,
            Verdict::TimedOut(limit) => return Some(self.timed_out(limit)),
            Verdict::Superseded => Outcome::Superseded,
            Verdict::Failed => Outcome::Failed,
            Verdict::Unknown => Outcome::Unknown,
        };
        Some(Failure::new(outcome, self.cause, &self.message))
    }

    pub fn timed_out(&self, limit: Limit) -> Failure {
        let outcome = if self.cause == Some(Cause::CannotJudge) {
            Outcome::Unknown
        } else {
            Outcome::TimedOut
        };
        let message = format!("{}; {} ran out", self.message, limit.describe());
        Failure {
            limit: Some(limit),
            ..Failure::new(outcome, self.cause, message)
        }
    }
}

/// Why something did not succeed, with the outcome that it has if nothing more is done.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Failure {
    pub outcome: Outcome,
    pub cause: Option<Cause>,
    pub message: String,
    pub help: Option<String>,
    #[serde(skip)]
    pub limit: Option<Limit>,
}

impl Failure {
    pub fn new(outcome: Outcome, cause: Option<Cause>, message: impl Into<String>) -> Self {
        Self {
            outcome,
            cause,
            message: message.into(),
            help: None,
            limit: None,
        }
    }

    pub fn superseded(message: impl Into<String>) -> Self {
        Self::new(Outcome::Superseded, Some(Cause::Replaced), message)
    }

    /// No fresh read came to say how the rollout stood.
    pub fn unconfirmed() -> Self {
        Self::new(
            Outcome::Unknown,
            Some(Cause::ClusterUnreachable),
            "a cluster does not answer",
        )
    }

    /// The version serves, and no reading came that could certify it.
    pub fn unreadable() -> Self {
        Self::new(
            Outcome::Unknown,
            Some(Cause::AlarmUnreadable),
            "the version is serving, but an alarm has no data to judge it by",
        )
    }

    pub fn of_block(step: &str) -> Self {
        let message =
            format!("step {step} has failed, and the block has `on_failure: roll-back-all`");
        Self::new(Outcome::Failed, Some(Cause::BlockFailed), message)
    }

    pub fn cancelled() -> Self {
        Self::new(
            Outcome::Cancelled,
            Some(Cause::Cancelled),
            "the run was cancelled",
        )
    }
}

impl From<Problem> for Failure {
    fn from(problem: Problem) -> Self {
        Self {
            help: Some(problem.help.clone()),
            ..Self::new(problem.outcome, problem.cause, problem.to_string())
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Ending {
    pub outcome: Outcome,
    pub failure: Option<Failure>,
    /// What then kept the rollback from completing.
    pub rollback_failure: Option<Failure>,
}

impl From<Failure> for Ending {
    fn from(failure: Failure) -> Self {
        Self {
            outcome: failure.outcome,
            failure: Some(failure),
            rollback_failure: None,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Event {
    Tick,
    CanaryPassed,
    CanaryRemoved,
    Marked,
    Applied,
    EvidenceGathered,
    Finalized,
    /// The canary has failed, or the mark, the apply or the finalizing could not be done.
    Stopped(Failure),
    /// By the target's index.
    Seen(usize, Observation),
    /// A newer mark exists.
    Superseded(String),
    /// Every step of the block is ready to keep the version, or has left the block.
    BlockPassed,
    /// With the name of the step that has failed.
    BlockFailed(String),
    Alarm(Alarm),
    /// Every check has a result that began no earlier than this.
    Checked(Moment),
    Control(Control),
    /// Whether somebody can send controls from now on.
    OperatorPresent(bool),
    Cancelled,
}

/// `Mark`, `Apply`, `GatherEvidence` and `Finalize` each replace the one before, and are answered
/// within a bound.
#[derive(Debug, Clone, PartialEq)]
pub enum Effect {
    RunCanary,
    /// Also stops it.
    RemoveCanary,
    /// Also ends the watches of the direction before.
    Mark(Direction),
    Apply(Direction),
    Watch(Direction),
    /// Answered like `Apply`, while the watches go on.
    RunPostHooks,
    /// Read every target and check afresh.
    Confirm,
    /// Tell the other steps of the block whether this one is ready. The watches and checks go on.
    TellBlock(bool),
    GatherEvidence,
    /// Check that no newer mark exists, record the mark as verified, and prune.
    Finalize(Direction),
    Notify(Notification),
    Finish(Ending),
}

/// What people following the step should hear.
#[derive(Debug, Clone, PartialEq)]
pub enum Notification {
    /// `warn` percent of the timeout has passed.
    Stuck,
    /// Every target serves the new version.
    Serving,
    /// Unless it is averted, the control will be carried out after this long.
    Countdown(Control, Duration),
    CountdownCancelled,
    RollingBack(Failure),
    /// A rollback that another process had begun, and announced.
    ResumingRollback(Failure),
    RolledBack,
    Obeyed(Control),
    /// The control means nothing in the present state.
    Ignored(Control),
}
