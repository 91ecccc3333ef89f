use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::LocalBoxFuture;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::Value;

use super::drift::Drift;
use super::{Inputs, Repositories};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::registry::Registries;
use crate::config::Step;
use crate::decide::machine::{Direction, Failure};
use crate::decide::release::Heading;
use crate::decide::verdict::runs;
use crate::domain::Permission;
use crate::domain::{
    Cause, Desired, Evidence, Operation, Outcome, Problem, Stamp, TargetView, VersionLabels, count,
};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};
use crate::render::canary::Copies;
use crate::render::manifests::Manifest;

/// One way to put a version into a step's clusters. Each write of a version goes through the fence.
#[async_trait(?Send)]
pub trait Applier {
    /// What [`Self::apply`] does, for a dry run to say. `None` if it writes nothing.
    fn intent(&self) -> Option<&'static str> {
        Some("apply it")
    }

    /// Finds every fault that can be found before the mark, and changes nothing.
    async fn preview(&self, desired: &Desired) -> Result<Preview, Problem>;

    async fn apply(&self, write: &Write, target: &ResolvedTarget) -> Result<Applied, ApplyFailure>;

    /// What a role must allow for [`Self::apply`], and for the wait on what that writes.
    async fn permissions(&self, _desired: &Desired, _target: &ResolvedTarget) -> Vec<Permission> {
        Vec::new()
    }

    /// One line for the log, once `written` objects have been applied.
    fn summary(&self, _write: &Write, written: usize) -> String {
        format!("applied {}", count(written, "object"))
    }

    /// The part of the apply that comes once the version is serving, if the preview has named one.
    async fn run_post_hooks(
        &self,
        _write: &Write,
        _target: &ResolvedTarget,
    ) -> Result<(), ApplyFailure> {
        Ok(())
    }

    /// For a canary: what the apply would make of a target. It changes nothing.
    async fn foresee(
        &self,
        _desired: &Desired,
        _target: &ResolvedTarget,
    ) -> Result<Foreseen, Problem> {
        Ok(Foreseen::default())
    }

    /// The part of the apply that new pods depend on, and that leaves the stable ones alone.
    async fn before_canary(
        &self,
        _write: &Write,
        _target: &ResolvedTarget,
        _copies: &Copies,
    ) -> Result<(), ApplyFailure> {
        Ok(())
    }

    /// Runs the tests that the release brings along.
    async fn run_tests(
        &self,
        _desired: &Desired,
        _target: &ResolvedTarget,
        _timeout: Duration,
    ) -> Result<(), ApplyFailure> {
        Err(no_tests().into())
    }

    /// Asks an apply that is under way to end soon, with all that it has started. The caller goes
    /// on polling it until it has.
    async fn abort(&self);

    /// The last word on a version that is serving: what no watch of a workload shows.
    async fn verify(
        &self,
        _desired: &Desired,
        _time: &Stamp,
        _timeout: Duration,
    ) -> Result<(), Failure> {
        Ok(())
    }

    /// Once a failure's evidence has been gathered. Its own failures are warnings.
    async fn clean_up_after_failure(&self) {}

    /// Once the version that was written at `time` is certified. Its failures are warnings.
    async fn finalize(&self, _time: &Stamp, _direction: Direction) {}

    /// Deletes what the step owns in a target, or with `is_dry` only says what that is.
    async fn remove(
        &self,
        _target: &ResolvedTarget,
        _is_dry: bool,
    ) -> Result<Vec<Removal>, Problem> {
        Err(Problem::invalid(
            "the step applies no release, so it owns no object",
            "delete its workloads with the tool that made them",
        ))
    }

    /// What a later process must know to undo the apply.
    fn checkpoint(&self) -> Value {
        Value::Null
    }

    async fn recover(&self, _checkpoint: Value) {}

    /// For a command that only looks or waits: what an earlier run applied for this version.
    async fn recorded(&self, _desired: &Desired) -> Result<Awaited, Problem> {
        Ok(Awaited::default())
    }

    /// A way in which the objects are no longer, or not yet, as [`Self::recorded`] has them.
    async fn drift(&self, _desired: &Desired) -> Result<Option<String>, Problem> {
        Ok(None)
    }

    /// Whether the targets have the version, ready or not.
    fn is_in_sync(&self, views: &[TargetView], desired: &Desired, labels: VersionLabels) -> bool {
        let workloads = views.iter().flat_map(|view| &view.workloads);
        let answers: Vec<bool> = workloads
            .filter_map(|workload| runs(workload.template.as_ref()?, desired, labels))
            .collect();
        !answers.is_empty() && !answers.contains(&false)
    }
}

/// What an earlier run has released, for a command that applies nothing itself.
#[async_trait(?Send)]
pub trait Released {
    /// Nothing, for a target that names workloads of its own.
    async fn recorded_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<Awaited, Problem>;

    async fn drift_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<Option<Drift>, Problem>;

    /// A run that has not certified its release may still be applying it.
    async fn wait_until_applied(&self, desired: &Desired, timeout: Duration)
    -> Result<(), Failure>;

    async fn test_release(
        &self,
        _desired: &Desired,
        _target: &ResolvedTarget,
        _timeout: Duration,
    ) -> Result<(), ApplyFailure> {
        Err(no_tests().into())
    }

    async fn recorded_in_all(
        &self,
        targets: &Targets,
        desired: &Desired,
    ) -> Result<Awaited, Problem> {
        let mut awaited = Awaited::default();
        for more in try_join_all(
            targets
                .all
                .iter()
                .map(|target| self.recorded_in(target, desired)),
        )
        .await?
        {
            awaited.merge(more);
        }
        Ok(awaited)
    }
}

pub(super) fn no_tests() -> Problem {
    Problem::invalid(
        "the release has no test to run",
        "give the chart a hook with `helm.sh/hook: test`, or remove the check",
    )
}

/// What an apply would make of one target.
#[derive(Default)]
pub struct Foreseen {
    /// Each Deployment as it is, which is `null` for a new one, and as it would be.
    pub deployments: Vec<(Value, Value)>,
    /// The ConfigMaps and Secrets that would be new or different, as they would be.
    pub settings: Vec<Value>,
    /// The tasks that come before the release.
    pub tasks: Vec<Value>,
    /// The other workloads that keep pods running.
    pub others: Vec<Manifest>,
}

/// What an applier is made from. Each takes the parts that it needs.
pub struct Setup {
    pub step: Rc<Step>,
    pub targets: Rc<Targets>,
    pub log: StepLog,
    pub operation: Operation,
    /// The service's name, else that of the remote's repository.
    pub service: Option<String>,
    pub inputs: Rc<Inputs>,
    pub registries: Rc<Registries>,
    /// The run only says what it would do, so a preview should be complete.
    pub is_dry_run: bool,
    /// The step comes from a file, and not from the command line alone.
    pub is_named: bool,
    /// A rollback also undoes what people have done since its version.
    pub is_exact: bool,
    pub repositories: Repositories,
}

/// What a dry run on the server showed.
#[derive(Debug, Default)]
pub struct Preview {
    pub diff: Vec<String>,
    pub newest_fence: Option<Stamp>,
    /// What will be waited for, as far as its kinds exist yet.
    pub awaited: Awaited,
    pub way_back: WayBack,
    /// How long the apply itself may wait, as for tasks.
    pub max_wait: Duration,
    pub has_post_hooks: bool,
    /// Some pod template changes, or is new.
    pub starts_pods: bool,
    /// It is no mere re-run of what is there.
    pub changes: bool,
    /// Who else has a fence on an object that changes.
    pub other_owners: BTreeSet<String>,
    /// What a rollback leaves as it is.
    pub kept: Vec<String>,
    /// [`Applier::remove`] can delete what is applied.
    pub owns_objects: bool,
}

impl Preview {
    /// Adds that of another target.
    pub(super) fn add(&mut self, other: Self) {
        self.diff.extend(other.diff);
        self.newest_fence = self.newest_fence.take().max(other.newest_fence);
        self.awaited.merge(other.awaited);
        self.max_wait = self.max_wait.max(other.max_wait);
        self.has_post_hooks |= other.has_post_hooks;
        self.starts_pods |= other.starts_pods;
        self.changes |= other.changes;
        self.other_owners.extend(other.other_owners);
        self.kept.extend(other.kept);
    }
}

/// What becomes of one object when its step is removed.
#[derive(Debug, Serialize)]
pub struct Removal {
    pub place: String,
    pub object: String,
    pub deleted: bool,
    pub reason: &'static str,
}

/// What an applier can restore.
#[derive(Debug, Default)]
pub enum WayBack {
    /// Whatever is serving, or has been marked.
    #[default]
    AnyVersion,
    Records {
        /// Newest first, each with whether it is labelled as good.
        headings: Vec<(Heading, bool)>,
        /// There is no good release yet, and the first takes over objects that were there before.
        takes_over: bool,
    },
    None,
}

pub struct Write {
    pub desired: Desired,
    /// That of the mark, for the fence.
    pub time: Stamp,
    /// For a rollback: this run's earlier write, which is all that it may undo.
    pub undoes: Option<(Stamp, Desired)>,
    /// Asks the remote whether a newer mark supersedes the run.
    pub look_for_newer_mark: Box<dyn Fn() -> LocalBoxFuture<'static, Option<Problem>>>,
}

impl Write {
    pub(super) fn for_a_dry_run(desired: &Desired) -> Self {
        Self {
            desired: desired.clone(),
            time: Stamp::at(Timestamp::now()),
            undoes: None,
            look_for_newer_mark: Box::new(|| Box::pin(async { None })),
        }
    }
}

#[derive(Default)]
pub struct Applied {
    pub awaited: Awaited,
    /// How many objects.
    pub written: usize,
    /// Only a controller's word stands for the pods, which mfd cannot read.
    pub is_unseen: bool,
}

pub struct ApplyFailure {
    pub failure: Box<Failure>,
    /// The task that failed, for its evidence.
    pub view: Option<Box<TargetView>>,
    /// What had to be gathered at once, since the task is deleted when it fails.
    pub evidence: Vec<Evidence>,
}

impl From<(Failure, Option<TargetView>)> for ApplyFailure {
    fn from((failure, view): (Failure, Option<TargetView>)) -> Self {
        Self {
            failure: Box::new(failure),
            view: view.map(Box::new),
            evidence: Vec::new(),
        }
    }
}

impl From<Problem> for ApplyFailure {
    /// Once something is written, a refusal is no longer a run that changed nothing.
    fn from(mut problem: Problem) -> Self {
        if matches!(problem.outcome, Outcome::Invalid | Outcome::Refused) {
            problem.outcome = Outcome::Failed;
            problem.cause.get_or_insert(Cause::ApplyRejected);
        }
        (problem.into(), None).into()
    }
}
