//! `apply: helm`: Helm stays the owner of its release, and mfd judges beside it.

mod amendments;
mod compare;
mod going_back;
mod lease;
mod preview;
mod removal;
mod render;
mod run;
mod store;
mod testing;
mod upgrade;
mod watching;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use futures::future::join_all;
use jiff::Timestamp;
use render::Rendered;
use run::Run;
use store::{Store, objects_of};
use tokio::sync::OnceCell;
use watching::Upgrade;

use super::abort::AbortFlag;
use super::applier::Released;
use super::release::api::Api;
use super::release::namespace::Namespace;
use super::release::owner;
use super::release::permissions;
use super::release::records::RecordStore;
use super::release::source::Source;
use super::{Applied, Applier, ApplyFailure, Inputs, Preview, Removal, Setup, Write};
use crate::adapters::helm::Helm;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::runner::{Program, Scratch, off_thread};
use crate::config::Step;
use crate::decide::machine::{Direction, Failure};
use crate::decide::release::{Intent, Planner, Rules};
use crate::domain::Permission;
use crate::domain::{
    Cause, Desired, Fence, Operation, Problem, Stamp, TargetView, VersionLabels, count,
};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};
use crate::render::helm_values::secrets_in;
use crate::render::manifests::Manifest;

pub struct HelmApplier {
    step: Rc<Step>,
    release: String,
    targets: Rc<Targets>,
    log: StepLog,
    operation: Operation,
    owner: String,
    former_owners: Vec<String>,
    inputs: Rc<Inputs>,
    source: Source,
    is_exact: bool,
    is_dry_run: bool,
    helm: OnceCell<Helm>,
    abort: AbortFlag,
    /// By target: what the preview has made of the chart, and the upgrade that is under way.
    rendered: RefCell<BTreeMap<String, Rc<Rendered>>>,
    upgrades: RefCell<BTreeMap<String, Rc<Upgrade>>>,
    /// Each goes on after the apply that started it has returned.
    runs: RefCell<Vec<Run>>,
}

#[async_trait(?Send)]
impl Applier for HelmApplier {
    fn intent(&self) -> Option<&'static str> {
        Some("run Helm")
    }

    async fn preview(&self, desired: &Desired) -> Result<Preview, Problem> {
        self.preview_all(desired)
            .await
            .map_err(|problem| problem.at(self.step.place.as_ref()))
    }

    async fn apply(&self, write: &Write, target: &ResolvedTarget) -> Result<Applied, ApplyFailure> {
        self.abort.set(false);
        let mut applied = if write.undoes.is_none() && self.operation.is_deploy() {
            self.upgrade(write, target).await?
        } else {
            self.go_back(write, target).await?
        };
        let elsewhere = applied.awaited.split_off_elsewhere(target);
        if self.step.waits {
            tokio::select! {
                waited = self.targets.wait_for(target, &elsewhere, self.step.timeout, &self.log) => waited?,
                aborted = self.abort.wait() => return Err(aborted.into()),
            }
        }
        Ok(applied)
    }

    fn summary(&self, _: &Write, written: usize) -> String {
        format!(
            "Helm has applied release {}, with {}",
            self.release,
            count(written, "object")
        )
    }

    async fn permissions(&self, desired: &Desired, target: &ResolvedTarget) -> Vec<Permission> {
        let store = self.store(target, true);
        let objects = self
            .render_without_cluster(&store, desired)
            .await
            .unwrap_or_default();
        let of_lease = Permission::named(
            &target.namespace,
            "coordination.k8s.io",
            "leases",
            &["get", "create", "update", "delete"],
        );
        [
            permissions::of_release(store.api(), &objects).await,
            of_lease,
        ]
        .concat()
    }

    /// Helm runs them once its own wait is over, and then completes the revision.
    async fn run_post_hooks(&self, _: &Write, target: &ResolvedTarget) -> Result<(), ApplyFailure> {
        let upgrade = self.upgrades.borrow().get(&target.place()).cloned();
        match upgrade {
            Some(upgrade) => self.beside_hooks(&upgrade, upgrade.run.ended()).await,
            None => Ok(()),
        }
    }

    async fn run_tests(
        &self,
        _: &Desired,
        target: &ResolvedTarget,
        timeout: Duration,
    ) -> Result<(), ApplyFailure> {
        self.helm_test(target, timeout).await
    }

    async fn abort(&self) {
        self.abort.set(true);
        join_all(self.runs.take().iter().map(Run::stop)).await;
    }

    async fn verify(&self, _: &Desired, time: &Stamp, _: Duration) -> Result<(), Failure> {
        for target in &self.targets.all {
            if let Some(Some(superseded)) = self
                .log
                .or_warn(self.store(target, false).replacement_of(time).await)
            {
                return Err(superseded.into());
            }
        }
        Ok(())
    }

    async fn finalize(&self, time: &Stamp, _: Direction) {
        for target in &self.targets.all {
            self.log
                .or_warn(self.store(target, false).certify(time).await);
        }
    }

    async fn remove(&self, target: &ResolvedTarget, is_dry: bool) -> Result<Vec<Removal>, Problem> {
        self.uninstall(target, is_dry).await
    }

    async fn recorded(&self, desired: &Desired) -> Result<Awaited, Problem> {
        self.recorded_in_all(&self.targets, desired).await
    }

    async fn drift(&self, desired: &Desired) -> Result<Option<String>, Problem> {
        for target in &self.targets.all {
            if let Some(drift) = self.drift_in(target, desired).await? {
                return Ok(Some(drift.message));
            }
        }
        Ok(None)
    }

    fn is_in_sync(&self, views: &[TargetView], _: &Desired, _: VersionLabels) -> bool {
        let mut workloads = views.iter().flat_map(|view| &view.workloads);
        workloads.all(|workload| workload.cause != Some(Cause::NeverArrived))
    }
}

impl HelmApplier {
    pub fn new(setup: &Setup) -> Self {
        let step = &setup.step;
        let release = step
            .helm
            .as_ref()
            .map(|helm| helm.release.clone())
            .unwrap_or_default();
        let service = setup.service.as_ref().unwrap_or(&release);
        Self {
            step: step.clone(),
            owner: owner(service, &step.group),
            former_owners: step
                .group
                .former()
                .map(|group| owner(service, &group))
                .collect(),
            release,
            targets: setup.targets.clone(),
            log: setup.log.clone(),
            operation: setup.operation,
            inputs: setup.inputs.clone(),
            source: Source::new(setup),
            is_exact: setup.is_exact,
            is_dry_run: setup.is_dry_run,
            helm: OnceCell::new(),
            abort: AbortFlag::default(),
            rendered: RefCell::default(),
            upgrades: RefCell::default(),
            runs: RefCell::default(),
        }
    }

    async fn helm(&self) -> Result<Helm, Problem> {
        self.helm.get_or_try_init(Helm::find).await.copied()
    }

    /// `command` for the release in this target, with a Helm whose version has been checked.
    async fn command(
        &self,
        command: &str,
        target: &ResolvedTarget,
        files: &Scratch,
    ) -> Result<Program, Problem> {
        let kubeconfig = target.cluster.write_kubeconfig(files).await?;
        self.helm().await?;
        Ok(Helm::on_release(
            command,
            &self.release,
            &target.namespace,
            &kubeconfig,
        ))
    }

    fn store(&self, target: &ResolvedTarget, is_dry: bool) -> Store {
        let api = Api {
            target: target.clone(),
            retry_timeout: self.targets.retry_timeout(is_dry),
            is_dry,
        };
        Store {
            release: self.release.clone(),
            owners: RecordStore {
                api,
                owner: self.owner.clone(),
                former_owners: self.former_owners.clone(),
            },
        }
    }

    /// The release's objects are read and judged as those of any release.
    fn namespace(&self, store: &Store, intent: Intent, wanted: Vec<Arc<Manifest>>) -> Namespace {
        let planner = Planner {
            intent,
            fence: Fence {
                owner: self.owner.clone(),
                time: Stamp::at(Timestamp::now()),
            },
            rules: Rules {
                namespace: store.api().target.namespace.clone(),
                prunes: self.step.manifests.prune,
                prune_also: self.step.manifests.prune_also.clone(),
            },
            wanted,
            records: Vec::new(),
            autoscalers: None,
            is_install: false,
            changes: BTreeMap::new(),
            kept: Vec::new(),
            index: Default::default(),
        };
        Namespace::new(
            store.owners.clone(),
            planner,
            self.step.criteria.version_labels,
        )
    }

    /// Its objects, with their secrets and those among its values hidden.
    async fn read_revision(
        &self,
        store: &Store,
        number: u32,
        desired: &Desired,
    ) -> Result<Vec<Arc<Manifest>>, Problem> {
        let content = store.content(number).await?;
        let secrets = secrets_in(&content["config"]);
        let objects = off_thread(move || objects_of(&content)).await?;
        self.source
            .conceal(secrets.into_iter(), &objects, &store.owners, desired);
        self.source
            .conceal_secrets(&objects, &store.owners, desired);
        Ok(objects)
    }

    /// With a revision's objects as the wanted ones.
    async fn open_revision(
        &self,
        store: &Store,
        number: u32,
        desired: &Desired,
    ) -> Result<Namespace, Problem> {
        let objects = self.read_revision(store, number, desired).await?;
        let mut namespace = self.namespace(store, Intent::Restore, objects.clone());
        let located = namespace.locate(objects).await?;
        Arc::make_mut(&mut namespace.planner).wanted = located;
        Ok(namespace)
    }
}
