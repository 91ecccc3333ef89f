//! Deletes what a release has dropped, and hooks that ask for it, as far as the planner allows.

use std::sync::Arc;

use http::Method;

use super::api::{MERGE_PATCH, all_or_faults};
use super::namespace::Namespace;
use crate::decide::release::{Action, LiveObject, Verb};
use crate::domain::Problem;
use crate::engine::appliers::MAX_CONFLICTS;
use crate::engine::step_log::StepLog;
use crate::render::manifests::Manifest;

impl Namespace {
    pub async fn remove_dropped(&mut self, log: &StepLog) -> Result<(), Problem> {
        let live = self.read_dropped(log).await?;
        let mut results = Vec::new();
        for action in self.plan(live).await.cleanup {
            let manifest = action.manifest.clone();
            results.push(
                self.remove(
                    action,
                    |live| self.planner.plan_removal(&manifest, live),
                    "pruned",
                    log,
                )
                .await,
            );
        }
        all_or_faults(results).map(drop)
    }

    pub async fn remove_hook(&self, hook: &Arc<Manifest>, log: &StepLog) -> Result<(), Problem> {
        let Some(live) = self.read(hook).await? else {
            return Ok(());
        };
        let plan = |live| self.planner.plan_hook_removal(hook, live);
        self.remove(plan(live), plan, "deleted", log).await
    }

    async fn remove(
        &self,
        mut action: Action,
        plan_again: impl Fn(Arc<LiveObject>) -> Action,
        done: &str,
        log: &StepLog,
    ) -> Result<(), Problem> {
        let manifest = action.manifest.clone();
        for _ in 0..MAX_CONFLICTS {
            if self.try_removal(&action).await? {
                let (label, place) = (manifest.label(), self.api.target.place());
                match action.verb {
                    Verb::Delete => {
                        log.say(format!("{done} {label} from {place}: {}", action.reason))
                    }
                    _ => log
                        .console
                        .debug(format!("{label} stays: {}", action.reason)),
                }
                break;
            }
            let Some(changed) = self.read(&manifest).await? else {
                break;
            };
            action = plan_again(changed);
        }
        Ok(())
    }

    /// `false` if the object has changed since it was read.
    async fn try_removal(&self, action: &Action) -> Result<bool, Problem> {
        let (path, label) = (self.path(&action.manifest)?, action.manifest.label());
        if let (Verb::Delete, Some(live)) = (action.verb, &action.live) {
            return self.api.delete(&path, &live.value, &label).await;
        }
        let Some(patch) = self.planner.disowning_patch(action) else {
            return Ok(true);
        };
        match self
            .api
            .write(Method::PATCH, &path, MERGE_PATCH, &patch)
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.is(409) || error.is(404) => Ok(false),
            Err(error) => Err(self.api.refusal(&action.manifest, error).problem),
        }
    }
}
