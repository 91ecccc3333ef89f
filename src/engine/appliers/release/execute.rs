//! Carries out single writes of a plan, by server-side apply and behind the fence.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{APPLY_PATCH, JSON, JSON_PATCH, Refusal, rejected};
use super::namespace::Namespace;
use crate::adapters::kubernetes::ApiError;
use crate::decide::release::{Action, Verb, adoption_patch};
use crate::domain::{Cause, Outcome, Problem};
use crate::engine::appliers::MAX_CONFLICTS;
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::step_log::StepLog;
use crate::render::manifests::Manifest;

/// A task that ends at the last moment must still be deleted.
const DELETION_TIME: Duration = Duration::from_secs(5);
const DELETION_POLL: Duration = Duration::from_millis(300);

impl Namespace {
    /// Returns the object as the server has stored it.
    pub async fn write(&self, action: &Action) -> Result<Value, Refusal> {
        let (api, manifest) = (&self.api, &action.manifest);
        let path = self.path(manifest)?;
        let is_restore = action.verb == Verb::Restore;
        let mut action = action.clone();
        for _ in 0..MAX_CONFLICTS {
            if let Some(live) = &action.live
                && !api.is_dry
            {
                self.planner
                    .fence
                    .check(self.planner.written(live), &manifest.label())?;
            }
            let result = match action.verb {
                Verb::Restore => self.restore(&path, &action).await.map(Some),
                verb if verb == Verb::Unchanged || (verb == Verb::Leave && is_restore) => {
                    return Ok(action
                        .live
                        .map(|live| live.value.clone())
                        .unwrap_or_default());
                }
                _ => self.apply(&path, &action).await,
            };
            match result {
                Ok(Some(stored)) => return Ok(stored),
                Err(error) if !error.is(409) => return Err(api.refusal(manifest, error)),
                _ if is_restore => {
                    action = self
                        .planner
                        .plan_restore(manifest, self.read(manifest).await?)
                }
                _ => {
                    action = self
                        .planner
                        .plan_write(manifest, self.read(manifest).await?);
                    // The write may have been for the fence alone.
                    action.renew_fence();
                }
            }
        }
        let message = format!("it changed under each of {MAX_CONFLICTS} attempts to apply it");
        Err(rejected(manifest.problem(message, "")).into())
    }

    /// `None` if this was a step of taking the object over, and it must be read again.
    async fn apply(&self, path: &str, action: &Action) -> Result<Option<Value>, ApiError> {
        let api = &self.api;
        let body = self.planner.body(action);
        let adoption = action
            .live
            .as_ref()
            .and_then(|live| adoption_patch(&live.value, &body));
        if let Some(patch) = &adoption
            && !api.is_dry
        {
            return api
                .write(Method::PATCH, path, JSON_PATCH, patch)
                .await
                .map(|_| None);
        }
        match api.write(Method::PATCH, path, APPLY_PATCH, &body).await {
            // A dry run cannot adopt, so fields that the real apply would drop can clash. A
            // replacement has none of them.
            Err(error) if error.is(422) && adoption.is_some() => {
                api.write(Method::PUT, path, JSON, &body).await.map(Some)
            }
            other => other.map(Some),
        }
    }

    async fn restore(&self, path: &str, action: &Action) -> Result<Value, ApiError> {
        let stored = self
            .api
            .write(Method::PUT, path, JSON, &self.planner.body(action))
            .await?;
        // That write has made mfd the manager of what it changed, which the earlier tool would
        // take for a conflict. The object is right without this one.
        let managers = &action.manifest.object["metadata"]["managedFields"];
        if managers.is_array() {
            let patch =
                json!([{"op": "replace", "path": "/metadata/managedFields", "value": managers}]);
            drop(
                self.api
                    .write(Method::PATCH, path, JSON_PATCH, &patch)
                    .await,
            );
        }
        Ok(stored)
    }

    async fn create_as_it_was(&self, state: &Manifest) -> Result<Value, Problem> {
        let mut object = state.object.clone();
        for key in ["uid", "resourceVersion"] {
            object["metadata"][key] = Value::Null;
        }
        let path = self.kind(state)?.resource.path(self.namespace_of(state));
        let created = self.api.write(Method::POST, &path, JSON, &object).await;
        created.map_err(|error| self.api.refusal(state, error).problem)
    }

    /// Deletes the object, and creates it once it has gone.
    pub async fn recreate(
        &self,
        action: &Action,
        timeout: Duration,
        abort: &AbortFlag,
        log: &StepLog,
    ) -> Result<Value, Problem> {
        let manifest = &action.manifest;
        let (path, label) = (self.path(manifest)?, manifest.label());
        let give_up = Instant::now() + timeout;

        while let Some(earlier) = self.read(manifest).await? {
            abort.check()?;
            self.planner
                .fence
                .check(self.planner.written(&earlier), &label)?;
            if action.verb == Verb::Run
                && self.wait_for_earlier(manifest, give_up, abort, log).await?
            {
                continue;
            }
            if Instant::now() > give_up + DELETION_TIME {
                return Err(Problem {
                    help: format!("run again once it has gone, or delete {label} yourself"),
                    ..Problem::caused(
                        Outcome::TimedOut,
                        Cause::NeedsPodDeletion,
                        format!("the earlier {label} does not go away"),
                    )
                });
            }
            if earlier.is_being_deleted() || !self.api.delete(&path, &earlier.value, &label).await?
            {
                sleep(DELETION_POLL).await;
            }
        }
        if action.verb == Verb::Restore {
            return self.create_as_it_was(manifest).await;
        }
        self.write(&self.planner.plan_write(manifest, None))
            .await
            .map_err(|refusal| refusal.problem)
    }
}
