//! `apply: git`, and any wait for Argo CD or Flux: mfd sets values in git at most, and a controller
//! changes the cluster.

mod controller;
mod follow;
mod pull_request;
mod repositories;
mod revisions;
mod values;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use async_trait::async_trait;
use serde_json::{Value, json};
use tokio::sync::Mutex;

use self::controller::{Sight, label};
use self::follow::{Follower, Standing, runs_own};
pub use self::repositories::Repositories;
use self::values::Writer;
use super::abort::AbortFlag;
use super::release::owner;
use super::{Api, Applied, Applier, ApplyFailure, Preview, Setup, Write};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::Step;
use crate::decide::gitops::{Controller, Progress};

use crate::domain::{
    Cause, Commit, Desired, Operation, Outcome, Problem, TargetView, VersionLabels,
};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};
use crate::report::diff;

pub struct GitOps {
    step: Rc<Step>,
    targets: Rc<Targets>,
    log: StepLog,
    operation: Operation,
    service: String,
    owner: String,
    repositories: Repositories,
    abort: AbortFlag,
    /// All targets share one write, until the step turns round.
    written: Mutex<Option<Result<Commit, Problem>>>,
    /// The values that the step found in git.
    found: RefCell<Option<Vec<String>>>,
    /// What an automatic rollback goes back to.
    restored: RefCell<Option<Desired>>,
    /// By the step's commit and a revision of the same repository.
    compared: RefCell<BTreeMap<(Commit, Commit), Standing>>,
    /// The controllers that had a fault when they were last looked at.
    failing: RefCell<BTreeSet<String>>,
}

#[async_trait(?Send)]
impl Applier for GitOps {
    fn intent(&self) -> Option<&'static str> {
        match &self.step.git {
            Some(git) if self.step.applies() && git.opens_pull_request => {
                Some("open a pull request")
            }
            Some(_) if self.step.applies() => Some("push its values"),
            _ => self.step.waits.then_some("follow its sync"),
        }
    }

    async fn preview(&self, desired: &Desired) -> Result<Preview, Problem> {
        let mut preview = Preview {
            max_wait: self.step.timeout * 2,
            ..Preview::default()
        };
        for target in &self.targets.all {
            let sight = self.look(target).await?;
            let name = target.controller.as_ref().map(label).unwrap_or_default();
            if self.step.applies()
                && target
                    .resources
                    .iter()
                    .any(|(resource, _)| Controller::of(resource).is_some())
            {
                let message =
                    "under `apply: git`, a controller's resource is judged by its revision";
                return Err(Problem::invalid(
                    message,
                    "name it under `workloads`, with no `ready_when` or `failed_when`",
                )
                .at(self.step.place.as_ref()));
            } else if sight.is_missing && self.step.applies() {
                let message = format!("{name} does not exist in {}", target.place());
                return Err(Problem::invalid(
                    message,
                    "give the target the namespace that has it, such as argocd",
                )
                .at(self.step.place.as_ref()));
            } else if sight.status.is_suspended && self.operation.is_deploy() {
                return Err(Problem {
                    help: "resume it, then run again".to_owned(),
                    ..Problem::caused(
                        Outcome::Refused,
                        Cause::SyncFailed,
                        format!("{name} is suspended"),
                    )
                });
            } else if let Some(notice) = &sight.status.notice {
                self.log.warn(format!("{name}: {notice}"));
            }
            // Only the step's own software can tell the last good version.
            let is_own = |template: &_| {
                runs_own(template, desired, self.step.criteria.version_labels).is_some()
            };
            preview
                .awaited
                .merge(Follower::new(self, target, desired, None).awaited(&sight, is_own));
        }
        let Some(writer) = self.writer()?.filter(|_| self.step.applies()) else {
            return Ok(preview);
        };
        let (head, values) = (writer.head().await?, writer.values(desired)?);
        for (file, (old, new)) in writer.edited(&head, &values).await? {
            preview.diff.extend(diff::of_file(&file, &old, &new));
        }
        preview.changes = !preview.diff.is_empty();
        preview.starts_pods = preview.changes;
        preview.newest_fence = writer.fence(&head).await?;
        let found = writer.found_at(&head).await?;
        self.found.replace(
            found
                .into_iter()
                .map(|texts| texts.into_iter().next())
                .collect(),
        );
        Ok(preview)
    }

    async fn apply(&self, write: &Write, target: &ResolvedTarget) -> Result<Applied, ApplyFailure> {
        self.abort.set(false);
        self.restored
            .replace(write.undoes.as_ref().map(|_| write.desired.clone()));
        let had_error = self.failing.borrow().contains(&key(target));
        let mut base = None;
        if let Some(writer) = self.writer()?.filter(|_| self.step.applies()) {
            let mut written = self.written.lock().await;
            if written.is_none() {
                *written = Some(writer.write(write).await);
            }
            base = written.clone().transpose()?;
        }
        if !self.step.waits {
            return Ok(Applied::default());
        }
        let followed = Follower::new(self, target, &write.desired, base.as_ref())
            .run(had_error)
            .await;
        // A rollback must not take this fault for its own.
        self.failing.borrow_mut().insert(key(target));
        // The step's other targets must not keep a bad version in place while they wait.
        if followed
            .as_ref()
            .is_err_and(|failed| failed.failure.outcome == Outcome::Failed)
            && write.undoes.is_none()
        {
            self.abort.set(true);
        }
        let mut applied = followed?;
        let elsewhere = applied.awaited.split_off_elsewhere(target);
        tokio::select! {
            waited = self.targets.wait_for(target, &elsewhere, self.step.timeout, &self.log) => waited?,
            aborted = self.abort.wait() => return Err(aborted.into()),
        }
        Ok(applied)
    }

    fn summary(&self, write: &Write, _: usize) -> String {
        format!(
            "{} is {}",
            write.desired,
            if self.step.waits { "synced" } else { "in git" }
        )
    }

    /// The step does this before each change of direction.
    async fn abort(&self) {
        self.abort.set(true);
        *self.written.lock().await = None;
    }

    fn checkpoint(&self) -> Value {
        json!(*self.found.borrow())
    }

    async fn recover(&self, checkpoint: Value) {
        self.found
            .replace(serde_json::from_value(checkpoint).unwrap_or_default());
    }

    async fn recorded(&self, desired: &Desired) -> Result<Awaited, Problem> {
        let mut awaited = Awaited::default();
        for target in &self.targets.all {
            awaited.merge(
                Follower::new(self, target, desired, None)
                    .awaited(&self.look(target).await?, |_| true),
            );
        }
        Ok(awaited)
    }

    async fn drift(&self, desired: &Desired) -> Result<Option<String>, Problem> {
        for (target, own) in self
            .targets
            .all
            .iter()
            .filter_map(|target| Some((target, target.controller.as_ref()?)))
        {
            let sight = self.look(target).await?;
            let said = match (
                Follower::new(self, target, desired, None)
                    .standing(&sight)
                    .await?,
                sight.status.error,
                sight.status.progress,
            ) {
                (_, Some(said), _)
                | (Standing::Reverts(said), ..)
                | (.., Progress::Pending(said) | Progress::Failed(said)) => said,
                (Standing::Lacks, ..) => format!("its revision lacks {desired}"),
                (Standing::Unknown, ..) if sight.is_unseen => {
                    "mfd cannot read its workloads".to_owned()
                }
                _ => continue,
            };
            return Ok(Some(format!("{}: {said}", label(own))));
        }
        Ok(None)
    }

    fn is_in_sync(&self, views: &[TargetView], desired: &Desired, labels: VersionLabels) -> bool {
        let mut templates = views
            .iter()
            .flat_map(|view| &view.workloads)
            .filter_map(|workload| workload.template.as_ref());
        templates.all(|template| runs_own(template, desired, labels) != Some(false))
    }
}

fn key(target: &ResolvedTarget) -> String {
    target.key(&target.controller.as_ref().map(label).unwrap_or_default())
}

impl GitOps {
    pub fn new(setup: &Setup) -> Self {
        let service = setup.service.clone().unwrap_or_default();
        Self {
            step: setup.step.clone(),
            targets: setup.targets.clone(),
            log: setup.log.clone(),
            operation: setup.operation,
            owner: owner(&service, &setup.step.group),
            service,
            repositories: setup.repositories.clone(),
            abort: AbortFlag::default(),
            written: Mutex::default(),
            found: RefCell::default(),
            restored: RefCell::default(),
            compared: RefCell::default(),
            failing: RefCell::default(),
        }
    }

    fn api(&self, target: &ResolvedTarget) -> Api {
        Api {
            target: target.clone(),
            retry_timeout: self.targets.retry_timeout(false),
            is_dry: true,
        }
    }

    async fn look(&self, target: &ResolvedTarget) -> Result<Sight, Problem> {
        let sight = Sight::take(&Api {
            retry_timeout: self.targets.retry_timeout(true),
            ..self.api(target)
        })
        .await?;
        if sight.status.error.is_some() {
            self.failing.borrow_mut().insert(key(target));
        }
        Ok(sight)
    }

    /// `None` for a step with no values in git.
    fn writer(&self) -> Result<Option<Writer<'_>>, Problem> {
        match (&self.repositories.fleet, &self.step.git) {
            (Some(Ok(fleet)), Some(git)) => Ok(Some(Writer {
                step: self,
                fleet,
                git,
            })),
            (Some(Err(problem)), _) => Err(problem.clone()),
            _ => Ok(None),
        }
    }

    /// Ends only if one of these workloads fails.
    async fn failure_of(&self, target: &ResolvedTarget, awaited: Awaited) -> ApplyFailure {
        match self
            .targets
            .wait_for(target, &awaited, self.step.timeout, &self.log)
            .await
        {
            Err(failed) if failed.0.outcome == Outcome::Failed => failed.into(),
            _ => std::future::pending().await,
        }
    }
}
