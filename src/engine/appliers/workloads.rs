//! Reads and patches the workloads that a target names or selects.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use http::Method;
use serde_json::Value;

use super::MAX_CONCURRENT;
use crate::adapters::http::encode;
use crate::adapters::kubernetes::{ApiError, Call, ResolvedTarget};
use crate::domain::{Cause, Outcome, Problem, Resource};

pub struct Workloads<'a> {
    pub target: &'a ResolvedTarget,
    pub retry_timeout: Duration,
    pub is_dry: bool,
}

impl Workloads<'_> {
    async fn get(&self, path: &str, what: &str) -> Result<Value, Problem> {
        let cluster = &self.target.cluster;
        match cluster.json(&Call::get(path), self.retry_timeout).await {
            Ok(found) => Ok(found),
            Err(error) if error.is(404) => Err(Problem::invalid(
                format!("{what} does not exist in {}", self.target.place()),
                "only a workload that exists can be changed: create it, or correct its name",
            )),
            Err(error) => Err(error.problem(cluster, format!("get {what}"))),
        }
    }

    pub async fn read(&self, resource: &Resource, name: &str) -> Result<Value, Problem> {
        let path = format!("{}/{name}", resource.path(&self.target.namespace));
        self.get(&path, &format!("{}/{name}", resource.singular))
            .await
    }

    pub async fn read_all(
        &self,
        resource: &Resource,
        names: &[String],
    ) -> Result<Vec<Value>, Problem> {
        let Some(selector) = &self.target.selector else {
            let reads = stream::iter(names).map(|name| self.read(resource, name));
            return reads.buffered(MAX_CONCURRENT).try_collect().await;
        };
        let path = format!(
            "{}?labelSelector={}",
            resource.path(&self.target.namespace),
            encode(selector)
        );
        let mut list = self.get(&path, &resource.plural).await?;
        Ok(list["items"]
            .as_array_mut()
            .map(std::mem::take)
            .unwrap_or_default())
    }

    pub async fn patch(
        &self,
        resource: &Resource,
        name: &str,
        manager: &str,
        content_type: &str,
        patch: &Value,
    ) -> Result<Value, ApiError> {
        let dry = if self.is_dry { "&dryRun=All" } else { "" };
        let path = format!(
            "{}/{name}?fieldManager={manager}{dry}",
            resource.path(&self.target.namespace)
        );
        let call = Call::with_body(Method::PATCH, &path, content_type, patch);
        self.target.cluster.json(&call, self.retry_timeout).await
    }

    pub fn refusal(&self, error: &ApiError, label: &str) -> Problem {
        let problem = error.problem(&self.target.cluster, format!("patch {label}"));
        match error {
            _ if error.is_role_denial() => Problem {
                outcome: Outcome::Refused,
                ..problem
            },
            ApiError::Status {
                code: 400 | 403 | 422,
                ..
            } => Problem::caused(Outcome::Refused, Cause::ApplyRejected, problem.message),
            _ => problem,
        }
    }
}
