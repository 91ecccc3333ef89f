//! Server-side apply of single objects, behind the fence.

use std::collections::BTreeSet;

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::release::{Item, Release};
use super::{PROTECTED_NAMESPACES, adopt, rejected};
use crate::adapters::kubernetes::{ApiError, Call, ResolvedTarget};
use crate::domain::{Kind, Outcome, Problem};
use crate::engine::appliers::{Fence, MAX_CONCURRENT, MAX_CONFLICTS};
use crate::engine::job::Job;

/// No stored object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";

pub(super) struct Writer<'a> {
    pub job: &'a Job<'a>,
    pub site: &'a ResolvedTarget,
    pub fence: &'a Fence,
    is_dry: bool,
    /// The kinds and names of the workloads whose replica counts are an autoscaler's.
    autoscaled: BTreeSet<(String, String)>,
}

pub(super) struct Written {
    pub before: Option<Value>,
    pub after: Value,
}

impl<'a> Writer<'a> {
    pub fn new(job: &'a Job<'a>, site: &'a ResolvedTarget, fence: &'a Fence, is_dry: bool) -> Self {
        Self {
            job,
            site,
            fence,
            is_dry,
            autoscaled: BTreeSet::new(),
        }
    }

    pub async fn for_release(self, release: &Release) -> Result<Self, Problem> {
        let has_replicas = release.items.iter().any(|item| {
            !item.manifest.object["spec"]["replicas"].is_null() || item.manifest.is("Deployment")
        });
        let path = format!(
            "/apis/autoscaling/v2/namespaces/{}/horizontalpodautoscalers",
            self.site.namespace
        );
        let live = if has_replicas {
            self.autoscalers(&path).await?
        } else {
            None
        };
        let own = release
            .items
            .iter()
            .filter(|item| {
                ["HorizontalPodAutoscaler", "ScaledObject"].contains(&item.manifest.kind())
            })
            .map(|item| &item.manifest.object);
        let live = live
            .iter()
            .filter_map(|list| list["items"].as_array())
            .flatten();
        // One of this step's that the release no longer holds is about to go. A rollback deletes none that was only adopted.
        let (step, is_protected) = (
            self.job.step,
            PROTECTED_NAMESPACES.contains(&self.site.namespace.as_str()),
        );
        let is_ours = |scaler: &Value| {
            if release.is_restored {
                self.fence.of_creator(scaler)
            } else {
                self.fence.on(scaler)
            }
            .is_some()
        };
        let stays = |scaler: &&Value| {
            !is_ours(scaler) || !step.manifests.prune || !step.waits || is_protected
        };
        let targets = live
            .filter(stays)
            .chain(own)
            .map(|scaler| &scaler["spec"]["scaleTargetRef"]);
        let autoscaled = targets.filter_map(|target| {
            Some((
                target["kind"].as_str().unwrap_or("Deployment").to_owned(),
                target["name"].as_str()?.to_owned(),
            ))
        });
        Ok(Self {
            autoscaled: autoscaled.collect(),
            ..self
        })
    }

    /// A role may do without them. An outage must not pass for that, since it would scale a busy workload down.
    async fn autoscalers(&self, path: &str) -> Result<Option<Value>, Problem> {
        let cluster = &self.site.cluster;
        match cluster
            .json(&Call::get(path), self.job.write_patience(self.is_dry))
            .await
        {
            Err(error) if error.is_transient() => {
                Err(error.problem(cluster, "read the autoscalers"))
            }
            Err(error) if error.is(404) => Ok(None),
            other => Ok(self.job.or_warn(other.map_err(|error| {
                error.problem(
                    cluster,
                    "read the autoscalers, whose replica counts may be reset",
                )
            }))),
        }
    }

    pub async fn call(
        &self,
        method: Method,
        path: &str,
        content_type: &str,
        body: &Value,
    ) -> Result<Value, ApiError> {
        let dry = if self.is_dry { "&dryRun=All" } else { "" };
        let options = if content_type.contains("apply") {
            "&force=true"
        } else {
            ""
        };
        let path = if method == Method::DELETE {
            path.to_owned()
        } else {
            format!("{path}?fieldManager=mfd&fieldValidation=Strict{options}{dry}")
        };
        self.site
            .cluster
            .json(
                &Call::with_body(method, &path, content_type, body),
                self.job.write_patience(self.is_dry),
            )
            .await
    }

    pub async fn get(&self, path: &str, what: &str) -> Result<Option<Value>, Problem> {
        match self
            .site
            .cluster
            .json(&Call::get(path), self.job.write_patience(self.is_dry))
            .await
        {
            Err(error) if error.is(404) => Ok(None),
            other => other
                .map(Some)
                .map_err(|error| error.problem(&self.site.cluster, format!("read {what}"))),
        }
    }

    /// Deletes the very object that was read, and no later state of it. `false` if it has changed.
    pub async fn delete(&self, path: &str, live: &Value, what: &str) -> Result<bool, Problem> {
        let preconditions = json!({"uid": live["metadata"]["uid"], "resourceVersion": live["metadata"]["resourceVersion"]});
        // A Job must outlast its pods, or the next task would run beside the last.
        let policy = if live["kind"] == "Job" {
            "Foreground"
        } else {
            "Background"
        };
        match self
            .call(
                Method::DELETE,
                path,
                "application/json",
                &json!({"preconditions": preconditions, "propagationPolicy": policy}),
            )
            .await
        {
            Err(error) if error.is(409) => Ok(false),
            Err(error) if !error.is(404) => {
                Err(error.problem(&self.site.cluster, format!("delete {what}")))
            }
            _ => Ok(true),
        }
    }

    pub async fn write_all(&self, items: &[&Item]) -> Vec<Result<Written, Problem>> {
        stream::iter(items)
            .map(|item| self.write(item))
            .buffered(MAX_CONCURRENT)
            .collect()
            .await
    }

    pub fn stamped(&self, item: &Item, live: Option<&Value>) -> Value {
        let mut object = item.manifest.object.clone();
        object["metadata"]["annotations"][Fence::ANNOTATION] = json!(self.fence.value());
        let creator = live.map_or(json!(self.fence.value()), |live| {
            live["metadata"]["annotations"][Fence::OF_CREATOR].clone()
        });
        if creator.is_string() {
            object["metadata"]["annotations"][Fence::OF_CREATOR] = creator;
        }
        object["metadata"]["resourceVersion"] = live.map_or(json!(NO_VERSION), |live| {
            live["metadata"]["resourceVersion"].clone()
        });
        // Leaving the count out would reset it to 1 wherever mfd was its only owner.
        let replicas = live
            .map(|live| &live["spec"]["replicas"])
            .filter(|replicas| !replicas.is_null() && object["spec"].is_object());
        let is_autoscaled = self.autoscaled.contains(&(
            item.manifest.kind().to_owned(),
            item.manifest.name().to_owned(),
        ));
        let is_left_open = matches!(item.resource.kind, Kind::Deployment | Kind::StatefulSet)
            && object["spec"]["replicas"].is_null();
        if let Some(replicas) = replicas.filter(|_| is_autoscaled || is_left_open) {
            object["spec"]["replicas"] = replicas.clone();
        }
        object
    }

    pub async fn write(&self, item: &Item) -> Result<Written, Problem> {
        let (path, label) = (item.path(&self.site.namespace), item.manifest.label());
        for _ in 0..MAX_CONFLICTS {
            let before = self.get(&path, &label).await?;
            if let Some(live) = before.as_ref().filter(|_| !self.is_dry) {
                self.fence.check(live, &label)?;
            }
            let object = self.stamped(item, before.as_ref());
            let adoption = before.as_ref().and_then(|live| adopt::patch(live, &object));
            let result = match adoption.as_ref().filter(|_| !self.is_dry) {
                Some(patch) => match self
                    .call(Method::PATCH, &path, "application/json-patch+json", patch)
                    .await
                {
                    Ok(_) => continue,
                    failed => failed,
                },
                None => {
                    self.call(
                        Method::PATCH,
                        &path,
                        "application/apply-patch+yaml",
                        &object,
                    )
                    .await
                }
            };
            // A dry run cannot adopt, so fields that the real apply would drop can clash. A replacement has none of them.
            let result = match result {
                Err(error) if error.is(422) && self.is_dry && adoption.is_some() => {
                    self.call(Method::PUT, &path, "application/json", &object)
                        .await
                }
                other => other,
            };
            match result {
                Ok(after) => return Ok(Written { before, after }),
                Err(error) if error.is(409) => {}
                Err(error) => return Err(self.refusal(item, &error)),
            }
        }
        Err(rejected(item.manifest.problem(
            format!("it changed under each of {MAX_CONFLICTS} attempts to apply it"),
            "",
        )))
    }

    pub fn refusal(&self, item: &Item, error: &ApiError) -> Problem {
        let error = match error {
            ApiError::Status { code, message }
                if item.manifest.is("Secret") && !error.is_role_denial() && !error.is(404) =>
            {
                ApiError::Status {
                    code: *code,
                    message: without_values(message),
                }
            }
            other => other.clone(),
        };
        let problem = error
            .problem(
                &self.site.cluster,
                format!("apply {}", item.manifest.label()),
            )
            .at(item.manifest.place.as_ref());
        match error {
            _ if error.is_role_denial() => Problem {
                outcome: Outcome::Refused,
                ..problem
            },
            _ if error.is_transient() || error.is(401) => problem,
            ApiError::Status { .. } => rejected(Problem {
                outcome: Outcome::Invalid,
                ..problem
            }),
            _ => problem,
        }
    }
}

/// Servers and webhooks quote what they reject, in any form, so only phrases known to be safe get through.
fn without_values(message: &str) -> String {
    const SAFE: [&str; 10] = [
        "illegal base64",
        "expected string",
        "field is immutable",
        "Required value",
        "Too long",
        "a valid config key",
        "field not declared in schema",
        "exceeded quota",
        "admission webhook",
        "metadata.name",
    ];
    let said: Vec<&str> = SAFE
        .into_iter()
        .filter(|phrase| message.contains(phrase))
        .collect();
    format!(
        "the Secret was rejected{}; the rest of the message is withheld, since it may quote a value",
        said.first()
            .map(|_| format!(" ({})", said.join(", ")))
            .unwrap_or_default()
    )
}
