//! What a verdict keeps of a pod template.

use serde::de::Error as _;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::spelling::{hash, meaning};
use crate::domain::{Image, Labels, Snapshot, VersionLabels};

/// Controllers add these to their copy of a template.
pub(super) const HASH_LABELS: [&str; 2] = ["pod-template-hash", "rollouts-pod-template-hash"];
const RESTARTED_AT: &str = "kubectl.kubernetes.io/restartedAt";

/// Hashes of the spec, the labels, the annotations and the time of the last restart. They are kept
/// apart so that a change to one does not hide that another has been undone.
pub type Fingerprint = [u64; 4];

#[derive(Debug, Default)]
pub struct Template {
    pub labels: Labels,
    /// Init containers last.
    pub images: Vec<(String, Image)>,
    pub init_containers: usize,
    /// Equal for a workload's template and its controller's copy of it.
    pub fingerprint: Fingerprint,
}

impl Template {
    pub fn from_value(value: &Value) -> Result<Self, serde_json::Error> {
        let (metadata, spec) = (&value["metadata"], &value["spec"]);
        let mut labels = Option::<Labels>::deserialize(&metadata["labels"])?.unwrap_or_default();
        labels.retain(|key, _| !HASH_LABELS.contains(&key.as_str()));
        let annotations = metadata["annotations"].as_object().into_iter().flatten();
        let annotations = annotations.filter(|(key, _)| *key != RESTARTED_AT);
        let fingerprint = [
            meaning("spec", spec).unwrap_or(0),
            hash(&labels),
            annotations.map(hash).fold(0, u64::wrapping_add),
            hash(&metadata["annotations"][RESTARTED_AT]),
        ];
        let containers = ["containers", "initContainers"]
            .into_iter()
            .filter_map(|list| spec[list].as_array())
            .flatten();
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let images = containers
            .map(|container| {
                (
                    text(&container["name"]),
                    Image::new(text(&container["image"])),
                )
            })
            .collect();
        Ok(Self {
            labels,
            images,
            init_containers: spec["initContainers"].as_array().map_or(0, Vec::len),
            fingerprint,
        })
    }

    /// One that a template meets only if it has all of these images and version labels.
    pub fn whole_snapshot(&self, keys: VersionLabels) -> Snapshot {
        Snapshot {
            is_whole: true,
            ..self.snapshot(keys)
        }
    }

    pub fn snapshot(&self, keys: VersionLabels) -> Snapshot {
        let label = |key: &str| Some((key.to_owned(), self.labels.get(key)?.clone()));
        Snapshot {
            images: self.images.iter().cloned().collect(),
            labels: keys.all().filter_map(label).collect(),
            ..Snapshot::default()
        }
    }
}

impl<'de> Deserialize<'de> for Template {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_value(&Value::deserialize(deserializer)?).map_err(D::Error::custom)
    }
}
