//! `apply: manifests` and `apply: app`: a release is a set of objects, stored as a record before
//! it is applied. The planner decides what happens to each; this folder reads and writes.

pub(super) mod api;
mod app;
mod canary;
mod cleanup;
mod compare;
pub(super) mod dry_run;
mod execute;
pub(super) mod namespace;
mod open;
pub(super) mod permissions;
mod preview;
mod read;
pub mod record_format;
pub(super) mod records;
mod rollout;
pub(super) mod source;
mod tasks;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use namespace::Namespace;
use rollout::Rollout;
use source::Source;

use super::abort::AbortFlag;
use super::applier::Released;
use super::{Applied, Applier, ApplyFailure, Foreseen, Preview, Removal, Setup, Write};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::Step;
use crate::decide::machine::{Direction, Failure};
use crate::decide::release::{Intent, Kinds};
use crate::domain::Permission;
use crate::domain::{Cause, Desired, Group, Operation, Problem, Stamp, TargetView, VersionLabels};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};
use crate::render::canary::Copies;
use crate::render::manifests::Manifest;

pub struct ReleaseApplier {
    step: Rc<Step>,
    targets: Rc<Targets>,
    log: StepLog,
    operation: Operation,
    /// Whose fences and records are this step's.
    owner: Option<String>,
    former_owners: Vec<String>,
    source: Source,
    is_exact: bool,
    is_dry_run: bool,
    abort: AbortFlag,
    /// By target: the new release, for the hooks that come after its apply.
    deployed: RefCell<BTreeMap<String, Namespace>>,
    /// The targets in which a canary has had them run.
    has_run_first_tasks: RefCell<BTreeSet<String>>,
    /// Those that ask to be deleted if they fail, each with its target.
    failed_hooks: RefCell<Vec<(String, Arc<Manifest>)>>,
}

#[async_trait(?Send)]
impl Applier for ReleaseApplier {
    async fn preview(&self, desired: &Desired) -> Result<Preview, Problem> {
        self.preview_all(desired).await
    }

    async fn apply(&self, write: &Write, target: &ResolvedTarget) -> Result<Applied, ApplyFailure> {
        self.abort.set(false);
        let (mut namespace, live) = self.open(target, &write.desired, Some(write)).await?;
        if namespace.planner.intent == Intent::Deploy {
            self.deployed
                .borrow_mut()
                .insert(target.place(), namespace.clone());
        }
        let mut plan = namespace.plan(live).await;
        if self.has_run_first_tasks.borrow().contains(&target.place()) {
            plan.skip_first_tasks();
        }
        let applied = self.rollout(&namespace, write).run(&plan).await;
        let applied = applied.inspect_err(|failed| self.note_failed_hooks(&namespace, failed))?;
        if write.undoes.is_some() {
            self.log.or_warn(namespace.remove_dropped(&self.log).await);
        }
        Ok(applied)
    }

    async fn run_post_hooks(
        &self,
        write: &Write,
        target: &ResolvedTarget,
    ) -> Result<(), ApplyFailure> {
        let Some(namespace) = self.deployed.borrow().get(&target.place()).cloned() else {
            return Ok(());
        };
        let hooks = namespace
            .planner
            .wanted
            .iter()
            .filter(|manifest| manifest.is_hook());
        let plan = namespace.plan(namespace.read_all(hooks).await?).await;
        let ran = self.rollout(&namespace, write).run_post_hooks(&plan).await;
        ran.inspect_err(|failed| self.note_failed_hooks(&namespace, failed))
    }

    async fn permissions(&self, desired: &Desired, target: &ResolvedTarget) -> Vec<Permission> {
        let Ok(store) = self.records(target, true) else {
            return Vec::new();
        };
        let mut objects = Vec::new();
        if self.operation.is_deploy() {
            objects = self
                .source
                .render(&store, desired)
                .await
                .unwrap_or_default();
        }
        permissions::of_release(&store.api, &objects).await
    }

    async fn foresee(
        &self,
        desired: &Desired,
        target: &ResolvedTarget,
    ) -> Result<Foreseen, Problem> {
        self.foresee_in(desired, target).await
    }

    async fn before_canary(
        &self,
        write: &Write,
        target: &ResolvedTarget,
        copies: &Copies,
    ) -> Result<(), ApplyFailure> {
        self.run_before_canary(write, target, copies).await
    }

    async fn abort(&self) {
        self.abort.set(true);
    }

    /// A step without marks has only the records to tell it of a newer run.
    async fn verify(&self, _: &Desired, time: &Stamp, _: Duration) -> Result<(), Failure> {
        let ask = async |target| self.records(target, false)?.replacement_of(time).await;
        for answer in join_all(self.targets.all.iter().map(ask)).await {
            if let Some(Some(superseded)) = self.log.or_warn(answer) {
                return Err(superseded.into());
            }
        }
        Ok(())
    }

    async fn clean_up_after_failure(&self) {
        let deployed = self.deployed.take();
        for (place, hook) in self.failed_hooks.take() {
            if let Some(namespace) = deployed.get(&place) {
                self.log
                    .or_warn(namespace.remove_hook(&hook, &self.log).await);
            }
        }
    }

    /// The release's record becomes one to go back to, and what it dropped is deleted.
    async fn finalize(&self, time: &Stamp, direction: Direction) {
        let finalize = async |target| {
            let store = self.records(target, false)?;
            self.log.or_warn(store.mark_good(time).await);
            if direction == Direction::Forward
                && self.prunes()
                && let Some(mut namespace) = self.open_to_prune(store, time).await?
            {
                namespace.remove_dropped(&self.log).await?;
            }
            Ok(())
        };
        for result in join_all(self.targets.all.iter().map(finalize)).await {
            self.log.or_warn::<()>(result);
        }
    }

    async fn remove(&self, target: &ResolvedTarget, is_dry: bool) -> Result<Vec<Removal>, Problem> {
        self.open_to_remove(target).await?.remove_all(is_dry).await
    }

    async fn recorded(&self, desired: &Desired) -> Result<Awaited, Problem> {
        self.recorded_in_all(&self.targets, desired).await
    }

    async fn drift(&self, desired: &Desired) -> Result<Option<String>, Problem> {
        self.first_drift(desired).await
    }

    fn is_in_sync(&self, views: &[TargetView], _: &Desired, _: VersionLabels) -> bool {
        let mut workloads = views.iter().flat_map(|view| &view.workloads);
        workloads.all(|workload| workload.cause != Some(Cause::NeverArrived))
    }
}

impl ReleaseApplier {
    pub fn new(setup: &Setup) -> Self {
        Self {
            step: setup.step.clone(),
            targets: setup.targets.clone(),
            log: setup.log.clone(),
            operation: setup.operation,
            owner: setup
                .service
                .as_ref()
                .map(|service| owner(service, &setup.step.group)),
            former_owners: setup
                .service
                .iter()
                .flat_map(|service| {
                    setup
                        .step
                        .group
                        .former()
                        .map(|group| owner(service, &group))
                })
                .collect(),
            source: Source::new(setup),
            is_exact: setup.is_exact,
            is_dry_run: setup.is_dry_run,
            abort: AbortFlag::default(),
            deployed: RefCell::default(),
            has_run_first_tasks: RefCell::default(),
            failed_hooks: RefCell::default(),
        }
    }

    fn note_failed_hooks(&self, namespace: &Namespace, failed: &ApplyFailure) {
        let Some(view) = &failed.view else { return };
        for hook in namespace
            .planner
            .wanted
            .iter()
            .filter(|hook| hook.is_deleted_after(false))
        {
            let name = format!("{}/{}", Kinds::guess(hook).singular, hook.name());
            if view.awaited().any(|workload| workload.name == name) {
                self.failed_hooks
                    .borrow_mut()
                    .push((namespace.api.target.place(), hook.clone()));
            }
        }
    }

    fn prunes(&self) -> bool {
        self.step.manifests.prune && self.step.waits
    }

    fn rollout<'a>(&'a self, namespace: &'a Namespace, write: &'a Write) -> Rollout<'a> {
        Rollout {
            namespace,
            write,
            step: &self.step,
            targets: &self.targets,
            log: &self.log,
            abort: &self.abort,
        }
    }

    fn invalid(&self, message: String, help: &str) -> Problem {
        Problem::invalid(message, help).at(self.step.place.as_ref())
    }
}

/// Services that share a namespace must not take each other's objects.
pub(super) fn owner(service: &str, group: &Group) -> String {
    if group.prefix.split('/').any(|part| part == service) {
        group.to_string()
    } else {
        format!("{service}:{group}")
    }
}
