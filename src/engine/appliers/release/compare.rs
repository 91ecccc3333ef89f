//! For `wait`, `status` and `restart`: a record alone proves nothing, so its objects are looked at.

use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;

use super::ReleaseApplier;
use super::namespace::Namespace;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::decide::machine::Failure;
use crate::domain::{Desired, Problem, some_of};
use crate::engine::appliers::applier::Released;
use crate::engine::appliers::drift::{self, Drift};
use crate::engine::targets::Awaited;
use crate::render::manifests::Manifest;

#[async_trait(?Send)]
impl Released for ReleaseApplier {
    async fn recorded_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<Awaited, Problem> {
        if !target.resources.is_empty() {
            return Ok(Awaited::default());
        }
        self.open_to_compare(target, desired)
            .await?
            .recorded()
            .await
    }

    async fn wait_until_applied(
        &self,
        desired: &Desired,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let help = "deploy the commit again, with --force";
        drift::wait_until_gone(self, &self.targets, &self.log, desired, timeout, help).await
    }

    async fn drift_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<Option<Drift>, Problem> {
        let mut namespace = self.open_to_compare(target, desired).await?;
        namespace.read_autoscalers().await?;
        let planner = &namespace.planner;
        let is_under_way = planner
            .records
            .first()
            .is_some_and(|newest| newest.heading.time == planner.fence.time && !newest.is_good);
        Ok(namespace.drift().await?.map(|message| Drift {
            message,
            is_under_way,
        }))
    }
}

impl ReleaseApplier {
    pub(super) async fn first_drift(&self, desired: &Desired) -> Result<Option<String>, Problem> {
        for target in self.targets.of_release() {
            if let Some(drift) = self.drift_in(target, desired).await? {
                return Ok(Some(drift.message));
            }
        }
        Ok(None)
    }
}

impl Namespace {
    /// What the release keeps running, and the Jobs that it has itself started.
    async fn recorded(&self) -> Result<Awaited, Problem> {
        let planner = &self.planner;
        let is_passing = |manifest: &&Arc<Manifest>| manifest.is_hook() || manifest.is("Job");
        let live = self
            .read_all(planner.wanted.iter().filter(is_passing))
            .await?;
        let mut awaited = Awaited::in_place_of(&self.api.target);
        for manifest in &planner.wanted {
            let found = live.get(&manifest.key()).cloned().flatten();
            let is_its_own =
                found.is_some_and(|found| planner.written(&found) == Some(&planner.fence.time));
            if !is_passing(&manifest) || (is_its_own && !manifest.is_deleted_after(true)) {
                awaited.merge(self.awaited(&planner.plan_write(manifest, None), None));
            }
        }
        Ok(awaited)
    }

    async fn drift(&self) -> Result<Option<String>, Problem> {
        let plan = self.plan(self.read_all(&self.planner.wanted).await?).await;
        let writes = plan.actions().filter(|action| action.verb.is_applied());
        let differences: Vec<String> = writes
            .map(|action| format!("{} ({})", action.manifest.label(), action.reason))
            .collect();
        if differences.is_empty() {
            return Ok(None);
        }
        Ok(Some(format!(
            "{} differs from the release: {}",
            self.api.target.place(),
            some_of(differences, 5)
        )))
    }
}
