//! Reads the workloads that a patch is meant for, and explains a patch that is refused.

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;

use super::MAX_CONCURRENT;
use crate::adapters::http::encode;
use crate::adapters::kubernetes::{ApiError, Call, ResolvedTarget};
use crate::domain::{Cause, Outcome, Problem, Resource};
use crate::engine::job::Job;

async fn get(
    job: &Job<'_>,
    site: &ResolvedTarget,
    path: &str,
    what: &str,
    is_dry: bool,
) -> Result<Value, Problem> {
    let ResolvedTarget {
        cluster, namespace, ..
    } = site;
    cluster
        .json(&Call::get(path), job.write_patience(is_dry))
        .await
        .map_err(|error| match error.is(404) {
            true => Problem::invalid(
                format!("{what} does not exist in {}/{namespace}", cluster.context),
                "only a workload that exists can be changed: create it, or correct its name",
            ),
            false => error.problem(cluster, format!("get {what}")),
        })
}

pub(super) async fn read(
    job: &Job<'_>,
    site: &ResolvedTarget,
    resource: &Resource,
    name: &str,
    is_dry: bool,
) -> Result<Value, Problem> {
    get(
        job,
        site,
        &format!("{}/{name}", resource.path(&site.namespace)),
        &format!("{}/{name}", resource.singular),
        is_dry,
    )
    .await
}

pub(super) async fn read_all(
    job: &Job<'_>,
    site: &ResolvedTarget,
    resource: &Resource,
    names: &[String],
    is_dry: bool,
) -> Result<Vec<Value>, Problem> {
    let Some(selector) = &site.selector else {
        return stream::iter(names)
            .map(|name| read(job, site, resource, name, is_dry))
            .buffered(MAX_CONCURRENT)
            .try_collect()
            .await;
    };
    let path = format!(
        "{}?labelSelector={}",
        resource.path(&site.namespace),
        encode(selector)
    );
    let mut list = get(job, site, &path, &resource.plural, is_dry).await?;
    Ok(list["items"]
        .as_array_mut()
        .map(std::mem::take)
        .unwrap_or_default())
}

pub(super) fn refusal(site: &ResolvedTarget, error: &ApiError, name: &str) -> Problem {
    let problem = error.problem(&site.cluster, format!("patch {name}"));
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
