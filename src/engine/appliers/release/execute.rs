//! Carries out single writes of a plan, by server-side apply and behind the fence.

use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::api::{APPLY_PATCH, JSON, JSON_PATCH, Refusal, rejected};
use super::namespace::Namespace;
use crate::adapters::kubernetes::ApiError;
use crate::decide::release::{Action, LiveObject, Verb, adoption_patch, has_running_container};
use crate::domain::{Cause, Outcome, Problem};
use crate::engine::appliers::MAX_CONFLICTS;
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::step_log::StepLog;
use crate::render::manifests::Manifest;

const TASK_POLL: Duration = Duration::from_secs(1);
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
                Verb::Leave if is_restore => {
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
                        .plan_write(manifest, self.read(manifest).await?)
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

    /// Whether a container of a task is at work. One that never started is in nobody's way.
    async fn is_running(&self, task: &LiveObject) -> Result<bool, Problem> {
        if task.is_finished() || task.is_being_deleted() {
            return Ok(false);
        }
        if task.value["kind"] != "Job" {
            return Ok(has_running_container(&task.value));
        }
        let uid = task.value["metadata"]["uid"].as_str().unwrap_or_default();
        let path = format!(
            "/api/v1/namespaces/{}/pods?labelSelector=batch.kubernetes.io/controller-uid%3D{uid}",
            self.api.target.namespace
        );
        let pods = self
            .api
            .get(&path, "the pods of the last task")
            .await?
            .unwrap_or_default();
        Ok(pods["items"]
            .as_array()
            .into_iter()
            .flatten()
            .any(has_running_container))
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
        let mut has_told = false;
        while let Some(earlier) = self.read(manifest).await? {
            abort.check()?;
            self.planner
                .fence
                .check(self.planner.written(&earlier), &label)?;
            // To stop a migration halfway could lose data.
            let is_running = action.verb == Verb::Run && self.is_running(&earlier).await?;
            if Instant::now() > give_up {
                let state = if is_running {
                    "is still running"
                } else {
                    "does not go away"
                };
                let help = format!("run again once it has ended, or delete {label} yourself");
                let message = format!("the earlier {label} {state}");
                return Err(Problem {
                    help,
                    ..Problem::caused(Outcome::TimedOut, Cause::NeedsPodDeletion, message)
                });
            }
            if is_running {
                if !std::mem::replace(&mut has_told, true) {
                    log.say(format!(
                        "waiting for the earlier {label}, which is still running"
                    ));
                }
                sleep(TASK_POLL).await;
                continue;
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
