//! A task that is running is never deleted or overtaken: to stop a migration halfway could lose data.

use std::time::Duration;

use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::namespace::Namespace;
use crate::decide::release::{LiveObject, has_running_container};
use crate::domain::{Cause, Outcome, Problem};
use crate::engine::appliers::ApplyFailure;
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::step_log::StepLog;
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
