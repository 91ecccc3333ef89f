//! Carries out single actions of a plan, by server-side apply and behind the fence.

use std::time::Duration;

use http::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::api::{APPLY_PATCH, JSON, JSON_PATCH, all_or_faults, rejected};
use super::namespace::Namespace;
use crate::decide::release::{Action, Verb, adoption_patch};
use crate::domain::{Cause, Outcome, Problem};
use crate::engine::appliers::MAX_CONFLICTS;
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::step_log::StepLog;

const DELETION_POLL: Duration = Duration::from_millis(300);

impl Namespace<'_> {
    /// Returns the object as the server has stored it.
    pub async fn write(&self, action: &Action) -> Result<Value, Problem> {
        let (api, manifest) = (self.api, &action.manifest);
        let path = self.path(manifest)?;
        let mut action = action.clone();
        for _ in 0..MAX_CONFLICTS {
            if let Some(live) = &action.live
                && !api.is_dry
            {
                self.planner
                    .fence
                    .check(live.written.as_ref(), &manifest.label())?;
            }
            let body = self.planner.body(&action);
            let adoption = action
                .live
                .as_ref()
                .and_then(|live| adoption_patch(&live.value, &body));
            let result = match &adoption {
                Some(patch) if !api.is_dry => api
                    .write(Method::PATCH, &path, JSON_PATCH, patch)
                    .await
                    .map(|_| None),
                _ => match api.write(Method::PATCH, &path, APPLY_PATCH, &body).await {
                    // A dry run cannot adopt, so fields that the real apply would drop can clash.
                    // A replacement has none of them.
                    Err(error) if error.is(422) && adoption.is_some() => {
                        api.write(Method::PUT, &path, JSON, &body).await.map(Some)
                    }
                    other => other.map(Some),
                },
            };
            match result {
                Ok(Some(stored)) => return Ok(stored),
                Err(error) if !error.is(409) => return Err(api.refusal(manifest, &error)),
                _ => {
                    action = self
                        .planner
                        .plan_write(manifest, self.read(manifest).await?)
                }
            }
        }
        Err(rejected(manifest.problem(
            format!("it changed under each of {MAX_CONFLICTS} attempts to apply it"),
            "",
        )))
    }

    /// A task's spec cannot change, and its last result says nothing about this release.
    pub async fn recreate(
        &self,
        action: &Action,
        timeout: Duration,
        abort: &AbortFlag,
    ) -> Result<Value, Problem> {
        let manifest = &action.manifest;
        let (path, label) = (self.path(manifest)?, manifest.label());
        let give_up = Instant::now() + timeout;
        while let Some(earlier) = self.read(manifest).await? {
            abort.check()?;
            self.planner.fence.check(earlier.written.as_ref(), &label)?;
            if Instant::now() > give_up {
                return Err(Problem::caused(
                    Outcome::TimedOut,
                    Cause::NeedsPodDeletion,
                    format!("the earlier {label} does not go away"),
                ));
            }
            if earlier.is_being_deleted() || !self.api.delete(&path, &earlier.value, &label).await?
            {
                sleep(DELETION_POLL).await;
            }
        }
        self.write(&self.planner.plan_write(manifest, None)).await
    }

    /// Deletes what the release has dropped, as far as the planner allows.
    pub async fn clean_up(&mut self, log: &StepLog) -> Result<(), Problem> {
        let live = self.read_dropped(log).await?;
        let mut results = Vec::new();
        for action in self.plan(live).await.cleanup {
            results.push(self.remove(action, log).await);
        }
        all_or_faults(results).map(drop)
    }

    async fn remove(&self, mut action: Action, log: &StepLog) -> Result<(), Problem> {
        let manifest = action.manifest.clone();
        let (path, label) = (self.path(&manifest)?, manifest.label());
        for _ in 0..MAX_CONFLICTS {
            let (Verb::Delete, Some(live)) = (action.verb, &action.live) else {
                log.console
                    .debug(format!("{label} stays: {}", action.reason));
                break;
            };
            if self.api.delete(&path, &live.value, &label).await? {
                log.say(format!(
                    "pruned {label} from {}: {}",
                    self.api.target.place(),
                    action.reason
                ));
                break;
            }
            let Some(changed) = self.read(&manifest).await? else {
                break;
            };
            action = self.planner.plan_removal(&manifest, changed);
        }
        Ok(())
    }
}
