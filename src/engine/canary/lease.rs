//! The Job that owns a canary. The cluster deletes it, and all that it owns, unless mfd keeps
//! putting its deadline off.

use std::cell::Cell;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep};

use super::{POLL, list};
use crate::adapters::kubernetes::Call;
use crate::domain::{Cause, Commit, Outcome, Problem, Relation};
use crate::engine::appliers::{Api, JSON, MERGE_PATCH};
use crate::engine::marks::Marker;
use crate::engine::news::NewsSender;
use crate::render::canary::{COMMIT, Pair, RUN_LABEL, VERSION, name_of};

/// How long a canary outlives its runner.
pub const SPAN: Duration = Duration::from_secs(45);
const RENEWAL: Duration = Duration::from_secs(5);

pub struct Lease {
    api: Api,
    job: Value,
    /// The stable Deployment's.
    label: String,
    /// No later than the Job's start, from which its deadline counts.
    taken: Instant,
    renewed: Cell<Instant>,
}

fn jobs(api: &Api) -> String {
    format!("/apis/batch/v1/namespaces/{}/jobs", api.target.namespace)
}

/// With a Job's default policy, what it owns would stay.
async fn release(api: &Api, job: &Value) -> Result<(), Problem> {
    let options = json!({
        "propagationPolicy": "Background",
        "preconditions": {"uid": job["metadata"]["uid"]},
    });
    let path = format!("{}/{}", jobs(api), name_of(job));
    match api
        .target
        .cluster
        .json(
            &Call::with_body(Method::DELETE, &path, JSON, &options),
            api.retry_timeout,
        )
        .await
    {
        Err(error) if !error.is(404) && !error.is(409) => {
            Err(api.problem(&error, "delete the canary's lease"))
        }
        _ => Ok(()),
    }
}

pub async fn release_all(api: &Api, run: &str) -> Result<(), Problem> {
    let path = format!("{}?labelSelector={RUN_LABEL}%3D{run}", jobs(api));
    for job in list(api, &path, "the canary's lease").await? {
        release(api, &job).await?;
    }
    Ok(())
}

fn version_in(job: &Value) -> &str {
    job["metadata"]["annotations"][VERSION]
        .as_str()
        .unwrap_or_default()
}

/// Neither commit is marked yet, so no guard sees that a slow build is about to overtake a later
/// one.
async fn is_of_a_later_commit(job: &Value, marker: &Marker) -> bool {
    let theirs = job["metadata"]["annotations"][COMMIT]
        .as_str()
        .and_then(Commit::abbreviated);
    let (Some(store), Some(theirs), Some(ours)) = (&marker.store, theirs, marker.desired.commit())
    else {
        return false;
    };
    !marker.is_forced.get()
        && matches!(
            store.remote.compare(&theirs, ours).await,
            Ok((Relation::Behind, _))
        )
}

impl Lease {
    /// An earlier run's canary of the same Deployment ends here, unless its commit is the later
    /// one.
    pub async fn take(
        api: Api,
        pair: &Pair,
        marker: &Marker,
        news: &NewsSender,
    ) -> Result<Self, Problem> {
        let (wanted, give_up) = (pair.lease(&marker.desired, SPAN), Instant::now() + SPAN);
        let (path, taken) = (
            format!("{}/{}", jobs(&api), pair.lease_name()),
            Instant::now(),
        );
        let mut has_told = false;
        while Instant::now() < give_up {
            let found = match api.write(Method::POST, &jobs(&api), JSON, &wanted).await {
                Ok(job) => job,
                Err(error) if error.is(409) => api
                    .get(&path, "the canary's lease")
                    .await?
                    .unwrap_or_default(),
                Err(error) => return Err(api.problem(&error, "create the canary's lease")),
            };
            if found["metadata"]["labels"][RUN_LABEL] == pair.run {
                return Ok(Self {
                    api,
                    job: found,
                    label: pair.label(),
                    taken,
                    renewed: Cell::new(Instant::now()),
                });
            } else if found["metadata"]["labels"][RUN_LABEL].is_string() {
                if is_of_a_later_commit(&found, marker).await {
                    let message = format!(
                        "another run is trying the later commit {} on {}",
                        version_in(&found),
                        pair.label()
                    );
                    return Err(Problem::caused(
                        Outcome::Superseded,
                        Cause::Replaced,
                        message,
                    ));
                }
                if !std::mem::replace(&mut has_told, true) {
                    news.note(format!(
                        "removing an earlier run's canary of {}, with {}",
                        pair.label(),
                        version_in(&found)
                    ));
                }
                release(&api, &found).await?;
            }
            sleep(POLL).await;
        }
        Err(Problem::invalid(
            format!(
                "job/{} is in the way of the canary's lease",
                pair.lease_name()
            ),
            "delete it, then run again",
        ))
    }

    pub fn owner(&self) -> Value {
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": name_of(&self.job),
            "uid": self.job["metadata"]["uid"],
        })
    }

    /// Ends only if the lease is lost.
    pub async fn keep(&self) -> Problem {
        loop {
            sleep(RENEWAL).await;
            if let Some(lost) = self.renew().await {
                return lost;
            }
        }
    }

    /// Returns how the lease was lost, if it was.
    pub async fn renew(&self) -> Option<Problem> {
        let (api, began) = (
            Api {
                retry_timeout: Duration::ZERO,
                ..self.api.clone()
            },
            Instant::now(),
        );
        let path = format!("{}/{}", jobs(&api), name_of(&self.job));
        let patch = json!({
            "metadata": {"uid": self.job["metadata"]["uid"]},
            "spec": {"activeDeadlineSeconds": (self.taken.elapsed() + SPAN).as_secs()},
        });
        let answer = api.write(Method::PATCH, &path, MERGE_PATCH, &patch).await;
        let label = &self.label;
        if self.renewed.get().elapsed() >= SPAN {
            let why = answer
                .err()
                .map(|error| format!(": {error}"))
                .unwrap_or_default();
            let message = format!(
                "the lease of the canary of {label} has run out, since it could not be renewed{why}"
            );
            return Some(Problem {
                help: "check the way to the API server, then run again".to_owned(),
                ..Problem::caused(Outcome::Unknown, Cause::ClusterUnreachable, message)
            });
        }
        match answer {
            Ok(job) if job["metadata"]["deletionTimestamp"].is_null() => self.renewed.set(began),
            Err(error) if !error.is(404) && !error.is(409) && !error.is(422) => {}
            _ => {
                // A newer run deletes it first, and makes its own a moment later.
                sleep(2 * POLL).await;
                let message = match api.try_get(&path).await {
                    Ok(Some(other)) if other["metadata"]["uid"] != self.job["metadata"]["uid"] => {
                        format!("a newer run is trying {} on {label}", version_in(&other))
                    }
                    _ => format!("something has deleted the canary of {label}"),
                };
                return Some(Problem::caused(
                    Outcome::Superseded,
                    Cause::Replaced,
                    message,
                ));
            }
        }
        None
    }
}
