//! The fields of Kubernetes objects that verdicts read. The full types would cost several times the
//! memory.

mod pod;

use jiff::Timestamp;
pub use pod::*;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};

pub use super::template::Template;
use crate::domain::Labels;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Meta {
    pub name: String,
    pub uid: String,
    pub resource_version: String,
    pub generation: i64,
    #[serde(deserialize_with = "label_pairs")]
    labels: Vec<(String, String)>,
    pub annotations: Annotations,
    #[serde(deserialize_with = "tight_list")]
    pub owner_references: Vec<Owner>,
    pub creation_timestamp: Option<Timestamp>,
    pub deletion_timestamp: Option<Timestamp>,
    pub deletion_grace_period_seconds: u64,
    pub finalizers: Vec<String>,
}

/// A `Vec` keeps room for four, and most of a pod's lists have one item. Shrinking it in place would
/// leave a hole in the heap for each.
fn tight<T>(items: impl ExactSizeIterator<Item = T>) -> Vec<T> {
    let mut list = Vec::with_capacity(items.len());
    list.extend(items);
    list
}

fn tight_list<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Vec<T>, D::Error> {
    Ok(tight(Vec::deserialize(deserializer)?.into_iter()))
}

/// A map would keep room for eleven.
fn label_pairs<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<Vec<(String, String)>, D::Error> {
    Ok(tight(Labels::deserialize(deserializer)?.into_iter()))
}

impl Meta {
    pub fn controller(&self) -> Option<&str> {
        self.owner_references
            .iter()
            .find(|owner| owner.controller)
            .map(|owner| owner.uid.as_str())
    }

    /// What keeps it from going, once it is deleted.
    pub fn held_by(&self) -> Option<String> {
        if self.finalizers.is_empty() {
            return None;
        }
        Some(format!(
            "held by the finalizer {}",
            self.finalizers.join(" and ")
        ))
    }

    pub fn label(&self, key: &str) -> Option<&str> {
        let (_, value) = self.labels.iter().find(|(name, _)| name == key)?;
        Some(value)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Annotations {
    #[serde(rename = "krane.shopify.io/timeout-override")]
    pub timeout_override: Option<String>,
    #[serde(rename = "krane.shopify.io/required-rollout")]
    pub required_rollout: Option<String>,
    #[serde(rename = "deprecated.daemonset.template.generation")]
    pub template_generation: Option<String>,
    #[serde(rename = "deployment.kubernetes.io/revision")]
    pub revision: Option<String>,
    #[serde(rename = "rollout.argoproj.io/workload-generation")]
    pub workload_generation: Option<String>,
    #[serde(rename = "scale-down-deadline")]
    pub scale_down_deadline: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Owner {
    pub uid: String,
    pub controller: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Condition {
    #[serde(rename = "type")]
    pub kind: String,
    pub status: String,
    pub reason: String,
    pub message: String,
    pub observed_generation: Option<i64>,
}

impl Condition {
    pub fn explanation(&self) -> String {
        let parts: Vec<&str> = [self.reason.as_str(), &self.message]
            .into_iter()
            .filter(|part| !part.is_empty())
            .collect();
        if parts.is_empty() {
            format!("{} is {}", self.kind, self.status)
        } else {
            parts.join(": ")
        }
    }
}

#[derive(Debug, Default, Deserialize)]
pub struct Conditions(#[serde(deserialize_with = "tight_list")] pub Vec<Condition>);

impl Conditions {
    pub fn get(&self, kind: &str) -> Option<&Condition> {
        self.0.iter().find(|condition| condition.kind == kind)
    }

    pub fn when_true(&self, kind: &str) -> Option<&Condition> {
        self.get(kind)
            .filter(|condition| condition.status == "True")
    }

    pub fn when_false(&self, kind: &str) -> Option<&Condition> {
        self.get(kind)
            .filter(|condition| condition.status == "False")
    }
}

/// The usual shape of an object.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Shape<Spec: Default, Status: Default> {
    pub metadata: Meta,
    pub spec: Spec,
    pub status: Status,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ControllerRevision {
    pub metadata: Meta,
    pub data: Shape<HasTemplate, IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HasTemplate {
    pub template: Template,
}

/// The workload that an Argo Rollout takes its template from.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Referent {
    pub metadata: Meta,
    spec: HasTemplate,
    /// A PodTemplate has no spec.
    template: Option<Template>,
}

impl Referent {
    pub fn template(&self) -> &Template {
        self.template.as_ref().unwrap_or(&self.spec.template)
    }
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct EndpointSlice {
    pub metadata: Meta,
    pub endpoints: Option<Vec<SliceEndpoint>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SliceEndpoint {
    pub conditions: EndpointConditions,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct EndpointConditions {
    pub ready: Option<bool>,
}

pub type Node = Shape<IgnoredAny, HasConditions>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct HasConditions {
    pub conditions: Conditions,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Event {
    pub metadata: Meta,
    pub involved_object: Owner,
    pub reason: String,
    pub message: String,
    pub count: Option<u32>,
    last_timestamp: Option<Timestamp>,
    event_time: Option<Timestamp>,
    series: Option<Series>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Series {
    last_observed_time: Option<Timestamp>,
}

impl Event {
    pub fn time(&self) -> Option<Timestamp> {
        let latest = self
            .series
            .as_ref()
            .and_then(|series| series.last_observed_time);
        latest
            .or(self.last_timestamp)
            .or(self.event_time)
            .or(self.metadata.creation_timestamp)
    }

    /// Times have whole seconds only, so the order of writing breaks ties.
    pub fn order(&self) -> (Option<Timestamp>, Option<u64>) {
        (self.time(), self.metadata.resource_version.parse().ok())
    }
}
