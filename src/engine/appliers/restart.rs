//! `mfd restart`: a new revision of the same template, made in the way that kubectl makes one.

use std::rc::Rc;

use async_trait::async_trait;
use futures::future::try_join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde_json::{Value, json};

use super::abort::AbortFlag;
use super::applier::Released;
use super::workloads::Workloads;
use super::{Applied, Applier, ApplyFailure, MAX_CONCURRENT, Preview, Setup, WayBack, Write};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::Step;
use crate::decide::verdict::objects::Template;
use crate::decide::verdict::written::snapshot_of_write;
use crate::domain::{Cause, Desired, Kind, Outcome, Problem, Resource, Version, count};
use crate::engine::targets::{Awaited, Targets};
use crate::report::diff;

const ANNOTATION: &str = "kubectl.kubernetes.io/restartedAt";
/// Not `mfd`, or the next apply would take the annotation off, and so restart the pods again.
const MANAGER: &str = "mfd-restart";

pub struct Restarter {
    step: Rc<Step>,
    targets: Rc<Targets>,
    is_named_step: bool,
    /// It knows the workloads of a target that names none.
    release: Box<dyn Released>,
    abort: AbortFlag,
}

#[async_trait(?Send)]
impl Applier for Restarter {
    fn intent(&self) -> Option<&'static str> {
        Some("restart the workloads")
    }

    async fn preview(&self, desired: &Desired) -> Result<Preview, Problem> {
        let awaited = self
            .targets
            .blame_missing_namespace(self.try_all(desired).await)
            .await?;
        let diff = awaited
            .snapshots
            .keys()
            .map(|key| diff::remark(format!("{key} restarts")))
            .collect();
        Ok(Preview {
            diff,
            awaited,
            way_back: WayBack::None,
            ..Preview::default()
        })
    }

    async fn apply(&self, write: &Write, target: &ResolvedTarget) -> Result<Applied, ApplyFailure> {
        self.abort.set(false);
        let released = self.release.recorded_in(target, &write.desired).await?;
        let awaited = self.restart_target(target, &released, false).await?;
        Ok(Applied {
            is_unseen: false,
            written: awaited.snapshots.len(),
            awaited,
        })
    }

    fn summary(&self, _: &Write, written: usize) -> String {
        format!("restarting {}", count(written, "workload"))
    }

    async fn abort(&self) {
        self.abort.set(true);
    }
}

impl Restarter {
    pub fn new(setup: &Setup) -> Self {
        Self {
            step: setup.step.clone(),
            targets: setup.targets.clone(),
            is_named_step: setup.is_named,
            release: super::released(setup),
            abort: AbortFlag::default(),
        }
    }

    async fn try_all(&self, desired: &Desired) -> Result<Awaited, Problem> {
        let released = self.release.recorded_in_all(&self.targets, desired).await?;
        let restarts = self
            .targets
            .all
            .iter()
            .map(|target| self.restart_target(target, &released, true));
        let mut awaited = Awaited::default();
        for restarted in try_join_all(restarts).await? {
            awaited.merge(restarted);
        }
        if !awaited.has_objects() {
            let help = "check the namespace and the selector; Deployments, StatefulSets, \
                        DaemonSets and Rollouts can be restarted";
            return Err(Problem::invalid("there is no workload to restart", help)
                .at(self.step.place.as_ref()));
        }
        Ok(awaited)
    }

    async fn restart_target(
        &self,
        target: &ResolvedTarget,
        released: &Awaited,
        is_dry: bool,
    ) -> Result<Awaited, Problem> {
        // By a person, and not found by a selector or in a release.
        let are_named = target.selector.is_none() && !target.resources.is_empty();
        let workloads = &Workloads {
            target: &released.narrow(target),
            retry_timeout: self.targets.retry_timeout(is_dry),
            is_dry,
        };
        // With fractions of a second, so that a restart right after another is one too.
        let annotations = json!({ANNOTATION: Timestamp::now()});
        let patch = &json!({"spec": {"template": {"metadata": {"annotations": annotations}}}});

        let (kinds, others): (Vec<_>, Vec<_>) =
            workloads
                .target
                .resources
                .iter()
                .partition(|(resource, _)| {
                    matches!(
                        resource.kind,
                        Kind::Deployment | Kind::StatefulSet | Kind::DaemonSet | Kind::ArgoRollout
                    )
                });
        // A step's targets may hold a Service or a Job, for its deploys to wait for.
        if let Some((other, _)) = others.first()
            && are_named
            && !self.is_named_step
        {
            return Err(Problem::invalid(
                format!("a {} cannot be restarted", other.singular),
                "leave it out",
            ));
        }
        let found = try_join_all(
            kinds
                .iter()
                .map(|(resource, names)| workloads.read_all(resource, names)),
        )
        .await?;
        let mut restarts = Vec::new();
        for ((resource, _), objects) in kinds.iter().zip(&found) {
            for object in objects
                .iter()
                .filter(|object| are_named || self.runs_the_service(object))
            {
                restarts.push(self.restart(workloads, resource, object, patch));
            }
        }
        let mut awaited = Awaited::in_place_of(workloads.target);
        for restarted in stream::iter(restarts)
            .buffered(MAX_CONCURRENT)
            .collect::<Vec<_>>()
            .await
        {
            awaited.merge(restarted?);
        }
        Ok(awaited)
    }

    /// A step's selector or release may hold other software, such as a database.
    fn runs_the_service(&self, object: &Value) -> bool {
        let any_version = self.step.desired(&Desired::of(Version::placeholder()));
        let Some(own) = any_version.ok().filter(|desired| desired.image.is_some()) else {
            return true;
        };
        let template = Template::from_value(&object["spec"]["template"]).unwrap_or_default();
        template
            .images
            .iter()
            .any(|(_, image)| own.has_repository_of(image))
    }

    async fn restart(
        &self,
        workloads: &Workloads<'_>,
        resource: &Resource,
        object: &Value,
        patch: &Value,
    ) -> Result<Awaited, Problem> {
        self.abort.check()?;
        let name = object["metadata"]["name"].as_str().unwrap_or_default();
        let label = format!("{}/{name}", resource.singular);
        if object["spec"]["paused"] == true {
            return Err(Problem::caused(
                Outcome::Refused,
                Cause::WorkloadPaused,
                format!("{label} is paused, so it would not restart"),
            ));
        }
        if !object["spec"]["template"]["spec"].is_object() {
            return Err(Problem::invalid(
                format!("{label} has no pod template of its own"),
                "restart the workload that it refers to",
            ));
        }
        let stored = workloads
            .patch(
                resource,
                name,
                MANAGER,
                "application/merge-patch+json",
                patch,
            )
            .await;
        let stored = stored.map_err(|error| workloads.refusal(&error, &label))?;

        let labels = self.step.criteria.version_labels;
        let mut awaited = Awaited::default();
        awaited.add(
            workloads.target,
            resource,
            name,
            snapshot_of_write(resource.kind, Some(object), &stored, labels),
        );
        Ok(awaited)
    }
}
