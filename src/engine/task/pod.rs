//! Creating a task's pod, and getting rid of it.

use std::sync::Arc;
use std::time::Duration;

use futures::future::join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::adapters::http::pauses;
use crate::adapters::kubernetes::{ApiError, Call, Cluster};
use crate::domain::{Cause, Outcome, Problem};
use crate::report::Suggestion;
use crate::report::advice::kubectl_in;

pub const PATIENCE: Duration = Duration::from_secs(30);

/// Where a task's pod is, or will be. Its name is random, so whatever has that name is this run's.
pub struct PodRef {
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    pub name: String,
}

impl PodRef {
    fn collection(&self) -> String {
        format!("/api/v1/namespaces/{}/pods", self.namespace)
    }

    pub fn path(&self) -> String {
        format!("{}/{}", self.collection(), self.name)
    }

    /// A task must not start if it cannot be followed or stopped. The server authorises a call
    /// before it looks for the pod.
    pub async fn check_access(&self, has_input: bool) -> Result<(), Problem> {
        let needs = [
            (Method::GET, "", "read"),
            (Method::GET, "/log", "read the log of"),
            (Method::DELETE, "", "delete"),
        ];
        let needs = needs.into_iter().chain(has_input.then_some((
            Method::GET,
            "/attach?stdin=true",
            "attach to",
        )));
        let check = async |(method, part, verb): (Method, &str, &str)| {
            let path = self.path() + part;
            match self
                .cluster
                .json(
                    &Call {
                        method,
                        ..Call::get(&path)
                    },
                    PATIENCE,
                )
                .await
            {
                Err(error) if error.is_about_access() || error.is_transient() => {
                    Err(error.problem(&self.cluster, format!("{verb} a pod")))
                }
                _ => Ok(()),
            }
        };
        join_all(needs.map(check)).await.into_iter().collect()
    }

    /// Returns the pod's UID.
    pub async fn create(&self, manifest: &Value) -> Result<String, ApiError> {
        let (collection, path, mut pauses) = (self.collection(), self.path(), pauses(5));
        loop {
            let created = match self
                .cluster
                .json(
                    &Call::with_body(Method::POST, &collection, "application/json", manifest),
                    PATIENCE,
                )
                .await
            {
                // Either a try whose answer was lost has made it, or a quota was being updated.
                Err(conflict) if conflict.is(409) => self
                    .cluster
                    .json(&Call::get(&path), PATIENCE)
                    .await
                    .map_err(|error| if error.is(404) { conflict } else { error }),
                other => other,
            };
            // A new namespace lacks its account for a moment.
            let may_pass = |error: &ApiError| {
                error.is(409)
                    || error
                        .to_string()
                        .contains("serviceaccount \"default\" not found")
            };
            match (created, pauses.next()) {
                (Err(error), Some(pause)) if may_pass(&error) => sleep(pause).await,
                (created, _) => {
                    return created.map(|pod| {
                        pod["metadata"]["uid"]
                            .as_str()
                            .unwrap_or_default()
                            .to_owned()
                    });
                }
            }
        }
    }

    pub fn refusal(&self, error: &ApiError) -> Problem {
        // Quotas and admission answer 403 or 400, and a validating policy 422.
        let is_policy = error.is(400)
            || (error.is(403) && !error.is_role_denial())
            || error.to_string().contains("denied request");
        if is_policy {
            return Problem::caused(
                Outcome::Failed,
                Cause::PodsRejected,
                format!("the pod was rejected: {error}"),
            );
        }
        error.problem(&self.cluster, "create the pod")
    }

    /// `grace` is in place of the pod's own time to stop, in seconds.
    pub async fn delete(&self, grace: Option<u32>) -> Result<(), ApiError> {
        let (path, options) = (self.path(), json!({"gracePeriodSeconds": grace}));
        match self
            .cluster
            .json(
                &Call::with_body(Method::DELETE, &path, "application/json", &options),
                PATIENCE,
            )
            .await
        {
            Err(error) if !error.is(404) => Err(error),
            _ => Ok(()),
        }
    }

    /// Never ends by itself while the pod is there.
    pub async fn gone(&self) {
        while !self
            .cluster
            .json(&Call::get(&self.path()), PATIENCE)
            .await
            .is_err_and(|error| error.is(404))
        {
            sleep(Duration::from_millis(500)).await;
        }
    }

    pub fn how_to_delete(&self) -> Suggestion {
        kubectl_in(
            "Delete the pod",
            &self.cluster.context,
            &self.namespace,
            &["delete", "pod", &self.name],
        )
    }
}
