//! What a release gives to its canary.

use super::ReleaseApplier;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::domain::{Desired, Problem};
use crate::engine::appliers::{ApplyFailure, Foreseen, Write};
use crate::render::canary::Copies;

impl ReleaseApplier {
    /// By dry runs, so with the server's defaults and what other managers have added.
    pub(super) async fn foresee_in(
        &self,
        desired: &Desired,
        target: &ResolvedTarget,
    ) -> Result<Foreseen, Problem> {
        let (namespace, live) = self.open(target, desired, None).await?;
        let plan = namespace.plan(live).await;
        let mut foreseen = Foreseen {
            tasks: plan.first_tasks().map(|task| task.object.clone()).collect(),
            ..Foreseen::default()
        };
        for action in plan.actions().filter(|action| !action.manifest.is_hook()) {
            let manifest = &action.manifest;
            if manifest.is("Deployment") && manifest.other_namespace().is_none() {
                let (live, stored) = match &action.live {
                    Some(live) => (
                        live.value.clone(),
                        namespace
                            .write(action)
                            .await
                            .map_err(|refusal| refusal.problem)?,
                    ),
                    None => (serde_json::Value::Null, manifest.object.clone()),
                };
                foreseen.deployments.push((live, stored));
            } else if ["Deployment", "StatefulSet", "DaemonSet", "Rollout"]
                .contains(&manifest.kind())
            {
                foreseen.others.push((**manifest).clone());
            }
        }
        for action in plan.changed_settings() {
            // One that is immutable is refused here, and the apply makes it again from its
            // manifest.
            foreseen.settings.push(
                namespace
                    .write(action)
                    .await
                    .unwrap_or_else(|_| action.manifest.object.clone()),
            );
        }
        Ok(foreseen)
    }

    pub(super) async fn run_before_canary(
        &self,
        write: &Write,
        target: &ResolvedTarget,
        copies: &Copies,
    ) -> Result<(), ApplyFailure> {
        self.abort.set(false);
        let (namespace, live) = self.open(target, &write.desired, Some(write)).await?;
        let phases = namespace
            .planner
            .before_canary(namespace.plan(live).await, copies);
        self.rollout(&namespace, write)
            .run_before_canary(&phases)
            .await?;
        self.has_run_first_tasks.borrow_mut().insert(target.place());
        Ok(())
    }
}
