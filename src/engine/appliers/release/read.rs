//! Reads a release's live objects: by a list for each kind that has many, and else one by one.

use super::api::all_or_faults;
use super::namespace::Namespace;
use crate::adapters::http::encode;
use crate::decide::release::Live;
use crate::decide::release::LiveObject;
use crate::domain::ObjectKey;
use crate::domain::Problem;
use crate::engine::appliers::MAX_CONCURRENT;
use crate::engine::step_log::StepLog;
use crate::render::manifests::Manifest;
use futures::{StreamExt, stream};
use serde_json::Value;
use std::collections::BTreeMap;
use std::collections::HashMap;
use std::collections::HashSet;
use std::sync::Arc;

/// A list brings the namespace's other objects too, and those may be large.
const FEWEST_TO_LIST: usize = 16;
const PAGE_SIZE: usize = 500;
/// Helm's revisions and mfd's records are the largest things in most namespaces.
const LARGE_SECRET_TYPES: [&str; 2] = ["helm.sh/release.v1", "mfd/release.v1"];

impl Namespace {
    /// `None` also where the cluster does not know its kind.
    pub async fn read(&self, manifest: &Manifest) -> Result<Option<Arc<LiveObject>>, Problem> {
        let Ok(path) = self.path(manifest) else {
            return Ok(None);
        };
        let label = manifest.label();
        let Some(value) = self.api.get(&path, &label).await? else {
            return Ok(None);
        };
        Ok(Some(Arc::new(self.live_object(value, &label)?)))
    }

    pub async fn read_all<'a>(
        &self,
        manifests: impl IntoIterator<Item = &'a Arc<Manifest>>,
    ) -> Result<Live, Problem> {
        Ok(all_or_faults(self.read_each(manifests).await)?
            .into_iter()
            .collect())
    }

    /// One that cannot be read is left out with a warning, and must not keep the others there.
    pub async fn read_dropped(&mut self, log: &StepLog) -> Result<Live, Problem> {
        let dropped = self.planner.dropped();
        self.discover(&dropped).await?;
        Ok(self
            .read_each(&dropped)
            .await
            .into_iter()
            .filter_map(|read| log.or_warn(read))
            .collect())
    }

    async fn read_each<'a>(
        &self,
        manifests: impl IntoIterator<Item = &'a Arc<Manifest>>,
    ) -> Vec<Result<(ObjectKey, Option<Arc<LiveObject>>), Problem>> {
        let mut collections = BTreeMap::<_, Vec<&Arc<Manifest>>>::new();
        for manifest in manifests {
            collections
                .entry((
                    manifest.api_version(),
                    manifest.kind(),
                    self.namespace_of(manifest),
                ))
                .or_default()
                .push(manifest);
        }
        let (mut results, mut singles) = (Vec::new(), Vec::new());
        let lists = stream::iter(collections.into_values())
            .map(async |members| (self.list(&members).await, members));
        for (listed, members) in lists.buffered(MAX_CONCURRENT).collect::<Vec<_>>().await {
            match listed {
                Ok(Some(mut found)) => results.extend(members.into_iter().map(|manifest| {
                    let live = found
                        .remove(manifest.name())
                        .map(|value| self.live_object(value, &manifest.label()))
                        .transpose()?;
                    Ok((manifest.key(), live.map(Arc::new)))
                })),
                Ok(None) => singles.extend(members),
                Err(problem) => results.push(Err(problem)),
            }
        }
        let reads = stream::iter(singles)
            .map(async |manifest| Ok((manifest.key(), self.read(manifest).await?)));
        results.extend(reads.buffered(MAX_CONCURRENT).collect::<Vec<_>>().await);
        results
    }

    /// Of one kind in one namespace, by name. `None` if they are better read one by one, or must be.
    async fn list(
        &self,
        members: &[&Arc<Manifest>],
    ) -> Result<Option<HashMap<String, Value>>, Problem> {
        let first = members[0];
        let Some(kind) = self
            .kind(first)
            .ok()
            .filter(|_| members.len() >= FEWEST_TO_LIST)
        else {
            return Ok(None);
        };
        let names: HashSet<&str> = members.iter().map(|manifest| manifest.name()).collect();
        let (mut found, mut next) = (HashMap::new(), String::new());
        let selector = secrets_selector(members);
        for _ in 0..members.len() / FEWEST_TO_LIST {
            let path = format!(
                "{}?limit={PAGE_SIZE}&continue={}{selector}",
                kind.resource.path(self.namespace_of(first)),
                encode(&next)
            );
            let mut page = match self.api.try_get(&path).await {
                Ok(page) => page.unwrap_or_default(),
                // A role may allow `get` alone.
                Err(error) if !error.is_transient() => return Ok(None),
                Err(error) => {
                    return Err(self
                        .api
                        .problem(&error, &format!("list the {}", kind.resource.plural)));
                }
            };
            for mut item in page["items"]
                .as_array_mut()
                .map(std::mem::take)
                .unwrap_or_default()
            {
                let name = item["metadata"]["name"]
                    .as_str()
                    .unwrap_or_default()
                    .to_owned();
                if names.contains(name.as_str()) {
                    // The items of a list have neither.
                    (item["apiVersion"], item["kind"]) =
                        (first.api_version().into(), first.kind().into());
                    found.insert(name, item);
                }
            }
            next = page["metadata"]["continue"]
                .as_str()
                .unwrap_or_default()
                .to_owned();
            if next.is_empty() || found.len() == names.len() {
                return Ok(Some(found));
            }
        }
        Ok(None)
    }
}

/// Leaves out the large Secrets, unless the release itself holds one of their type.
fn secrets_selector(members: &[&Arc<Manifest>]) -> String {
    let is_held = |kind: &str| members.iter().any(|member| member.object["type"] == kind);
    if !members[0].is("Secret") || LARGE_SECRET_TYPES.into_iter().any(is_held) {
        return String::new();
    }
    let fields = LARGE_SECRET_TYPES.map(|kind| format!("type!={kind}"));
    format!("&fieldSelector={}", encode(&fields.join(",")))
}
