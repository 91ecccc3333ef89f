//! A task that is running is never deleted or overtaken: to stop a migration halfway could lose
//! data.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::namespace::Namespace;
use crate::decide::release::{Intent, LiveObject, has_running_container};
use crate::domain::{Cause, Fence, Outcome, Problem};
use crate::engine::appliers::ApplyFailure;
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::step_log::StepLog;
use crate::render::canary::TASK_LABEL;
use crate::render::manifests::Manifest;

const POLL: Duration = Duration::from_secs(1);

impl Namespace {
    /// Whether a container of a task is at work. One that never started is in nobody's way.
    pub async fn is_running(&self, task: &LiveObject) -> Result<bool, Problem> {
        if task.is_finished() || task.is_being_deleted() {
            return Ok(false);
        }
        if task.value["apiVersion"] != "batch/v1" {
            return Ok(has_running_container(&task.value) || task.is_custom_task_under_way());
        }
        let uid = task.value["metadata"]["uid"].as_str().unwrap_or_default();
        let path = format!(
            "/api/v1/namespaces/{}/pods?labelSelector=batch.kubernetes.io/controller-uid%3D{uid}",
            task.value["metadata"]["namespace"]
                .as_str()
                .unwrap_or_default()
        );
        let pods = self
            .api
            .get(&path, "the pods of the last task")
            .await?
            .unwrap_or_default();
        // A Job counts its pod's success a moment later, and its own run must get to see that.
        let has_succeeded = |pod: &Value| {
            pod["status"]["containerStatuses"][0]["state"]["terminated"]["exitCode"] == 0
        };
        let mut pods = pods["items"].as_array().into_iter().flatten();
        Ok(pods.any(|pod| has_running_container(pod) || has_succeeded(pod)))
    }

    /// A canary that was stopped leaves no release record, and its migration may still be running.
    pub async fn tasks_of_canaries(&self) -> Result<Vec<Arc<Manifest>>, Problem> {
        let mut found = Vec::new();
        let own = self
            .planner
            .wanted
            .iter()
            .filter(|manifest| manifest.is_task() && self.planner.intent == Intent::Deploy);
        let kinds: BTreeMap<&str, &Arc<Manifest>> = own.map(|task| (task.kind(), task)).collect();
        for like in kinds.into_values() {
            let path = self.kind(like)?.resource.path(self.namespace_of(like));
            let list = match self
                .api
                .try_get(&format!(
                    "{path}?labelSelector={TASK_LABEL}%3D{}",
                    Fence::slug(&self.records.owner)
                ))
                .await
            {
                Err(error) if error.is_transient() => {
                    return Err(self.api.problem(&error, "list the earlier tasks"));
                }
                list => list.ok().flatten().unwrap_or_default(),
            };
            for item in list["items"].as_array().into_iter().flatten() {
                let mut task = Manifest::clone(like);
                task.object["metadata"]["name"] = item["metadata"]["name"].clone();
                found.push(Arc::new(task));
            }
        }
        Ok(found)
    }

    pub async fn has_running(&self, task: &Manifest) -> Result<bool, Problem> {
        match self.read(task).await? {
            Some(live) => self.is_running(&live).await,
            None => Ok(false),
        }
    }

    /// Whoever reads of a timeout must not take the migration for stopped.
    pub async fn name_if_running(&self, task: &Manifest, failed: &mut ApplyFailure) {
        let failure = &mut failed.failure;
        if failure.outcome == Outcome::TimedOut && self.has_running(task).await == Ok(true) {
            failure.message +=
                &format!("; {} is still running, and is left to finish", task.label());
            failure.help = Some(
                "Run again, which waits for it, and raise `timeout` if it needs that long."
                    .to_owned(),
            );
        }
    }

    /// Returns whether there was anything to wait for.
    pub async fn wait_for_earlier(
        &self,
        task: &Manifest,
        give_up: Instant,
        abort: &AbortFlag,
        log: &StepLog,
    ) -> Result<bool, Problem> {
        let label = task.label();
        let mut has_waited = false;
        while self.has_running(task).await? {
            abort.check()?;
            if Instant::now() > give_up {
                return Err(Problem {
                    help: format!("run again once it has ended, or delete {label} yourself"),
                    ..Problem::caused(
                        Outcome::TimedOut,
                        Cause::NeedsPodDeletion,
                        format!("the earlier {label} is still running"),
                    )
                });
            }
            if !has_waited {
                log.say(format!(
                    "waiting for the earlier {label}, which is still running"
                ));
                has_waited = true;
            }
            sleep(POLL).await;
        }
        Ok(has_waited)
    }
}
