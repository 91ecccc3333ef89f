//! Reads the Secrets of pods, so that their logs and events can be shown without the values.

use std::collections::BTreeSet;
use std::time::Duration;

use futures::future::join_all;
use serde_json::Value;

use super::{ApiError, Call, Cluster};
use crate::adapters::http::encode;
use crate::adapters::runner::Runner;
use crate::render::secrets;
use crate::report::Masks;
use crate::report::text::plain;

const DEADLINE: Duration = Duration::from_secs(8);
const RETRY_SPAN: Duration = Duration::from_secs(2);

/// The console does not get these masks: a Secret may hold a word such as the service's name, which
/// must stay whole in tags and outputs.
#[derive(Debug, Default)]
pub struct PodSecrets {
    masks: Masks,
    /// Why nothing that the pods wrote may be shown.
    pub withheld: Option<String>,
}

impl PodSecrets {
    /// With the console's masks, since a secret that holds another must be hidden first.
    fn new(cluster: &Cluster) -> Self {
        Self {
            masks: cluster.console.masks(),
            withheld: None,
        }
    }

    pub async fn of_pods(cluster: &Cluster, namespace: &str, pods: BTreeSet<&str>) -> Self {
        let mut found = Self::new(cluster);
        let mut names = BTreeSet::new();
        // By a list, which every role that waits for pods may make.
        let lists = pods.iter().map(|pod| {
            let path = format!("pods?fieldSelector=metadata.name%3D{}", encode(pod));
            read(cluster, namespace, path)
        });
        for list in join_all(lists).await {
            match list {
                Ok(list) if list["items"][0].is_null() => found.miss("the pod is gone"),
                Ok(list) => names.extend(secrets::names_in(&list["items"][0]["spec"])),
                Err(error) => found.miss(&format!("the pod cannot be read: {error}")),
            }
        }
        found.add(cluster, namespace, names).await;
        found
    }

    pub async fn of_spec(cluster: &Cluster, namespace: &str, spec: &Value) -> Self {
        let mut found = Self::new(cluster);
        found.add(cluster, namespace, secrets::names_in(spec)).await;
        found
    }

    async fn add(&mut self, cluster: &Cluster, namespace: &str, names: BTreeSet<String>) {
        let reads = names
            .iter()
            .map(|name| read(cluster, namespace, format!("secrets/{}", encode(name))));
        for (name, secret) in names.iter().zip(join_all(reads).await) {
            match secret {
                Ok(secret) => {
                    for value in secrets::values_of(&secret) {
                        self.masks.add(&value);
                    }
                }
                Err(error) if error.is(404) => {}
                Err(error) if error.is(403) => {
                    self.miss(&format!("the role may not get secret/{name}"))
                }
                Err(error) => self.miss(&format!("secret/{name} cannot be read: {error}")),
            }
        }
    }

    fn miss(&mut self, why: &str) {
        if self.withheld.is_none() && Runner::log_may_be_public() {
            self.withheld = Some(format!("the repository may be public, and {why}"));
        }
    }

    pub fn hide(&self, text: &str) -> String {
        // An escape can split a secret, and stripping one can take a secret's first letter with it.
        self.masks.hide(&plain(&self.masks.hide(text)))
    }
}

async fn read(cluster: &Cluster, namespace: &str, path: String) -> Result<Value, ApiError> {
    let path = format!("/api/v1/namespaces/{namespace}/{path}");
    tokio::time::timeout(DEADLINE, cluster.json(&Call::get(&path), RETRY_SPAN))
        .await
        .unwrap_or_else(|_| Err(ApiError::Unreachable("it took too long".to_owned())))
}
