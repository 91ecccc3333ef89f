//! The fields of Kubernetes objects that verdicts read. The full types would cost several times the
//! memory.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

pub use super::template::Template;
use crate::domain::{Image, Labels};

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

pub type Pod = Shape<PodSpec, PodStatus>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodSpec {
    #[serde(deserialize_with = "tight_list")]
    pub containers: Vec<Container>,
    #[serde(deserialize_with = "tight_list")]
    pub init_containers: Vec<Container>,
    pub node_name: Option<String>,
    pub restart_policy: String,
    pub readiness_gates: Vec<ReadinessGate>,
    /// What its containers share.
    pub resources: Resources,
    #[serde(deserialize_with = "tight_list")]
    pub volumes: Vec<Volume>,
    #[serde(rename = "affinity", deserialize_with = "pinned_node")]
    pub pinned_node: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Volume {
    name: String,
    persistent_volume_claim: Option<ClaimRef>,
    ephemeral: Option<IgnoredAny>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct ClaimRef {
    claim_name: String,
}

/// A DaemonSet names each pod's node in its affinity, before the pod is scheduled.
fn pinned_node<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<String>, D::Error> {
    let path = "/nodeAffinity/requiredDuringSchedulingIgnoredDuringExecution\
            /nodeSelectorTerms/0/matchFields/0/values/0";
    Ok(Value::deserialize(deserializer)?
        .pointer(path)
        .and_then(Value::as_str)
        .map(str::to_owned))
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ReadinessGate {
    pub condition_type: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Container {
    pub name: String,
    pub image: Image,
    pub readiness_probe: Option<Box<Probe>>,
    pub startup_probe: Option<Box<Probe>>,
    pub liveness_probe: Option<Box<Probe>>,
    pub resources: Resources,
    pub restart_policy: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Resources {
    pub limits: Limits,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub memory: Option<String>,
}

/// An exec probe's command is left out on purpose: such commands often hold passwords.
#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Probe {
    pub exec: Option<IgnoredAny>,
    pub http_get: Option<Endpoint>,
    pub tcp_socket: Option<Endpoint>,
    pub grpc: Option<Endpoint>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Endpoint {
    pub path: String,
    pub port: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub observed_generation: Option<i64>,
    pub phase: String,
    pub reason: String,
    pub message: String,
    pub conditions: Conditions,
    #[serde(deserialize_with = "tight_list")]
    pub container_statuses: Vec<ContainerStatus>,
    #[serde(deserialize_with = "tight_list")]
    pub init_container_statuses: Vec<ContainerStatus>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct ContainerStatus {
    pub name: String,
    /// What runs, under any of the names that the node knows it by.
    pub image: Image,
    /// Its name and digest.
    #[serde(rename = "imageID")]
    pub image_id: Image,
    pub ready: bool,
    pub started: Option<bool>,
    pub restart_count: u32,
    pub state: ContainerState,
    pub last_state: ContainerState,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct ContainerState {
    pub waiting: Option<Box<StateDetail>>,
    pub running: Option<Box<StateDetail>>,
    pub terminated: Option<Box<StateDetail>>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct StateDetail {
    pub reason: String,
    pub message: String,
    pub exit_code: i32,
    pub started_at: Option<Timestamp>,
}

/// A container with its status.
#[derive(Clone, Copy)]
pub struct Running<'a> {
    pub spec: &'a Container,
    pub status: &'a ContainerStatus,
    pub is_init: bool,
    /// Exit code 0 is this container's goal, not a crash.
    pub runs_once: bool,
}

impl Running<'_> {
    /// The kubelet counts a crash only when it restarts the container, which can be minutes later.
    pub fn crashes(&self) -> u32 {
        let ended = match (&self.status.state.terminated, &self.status.state.waiting) {
            (Some(end), _) => Some(end),
            (None, Some(_)) => self.status.last_state.terminated.as_ref(),
            (None, None) => None,
        };
        self.status.restart_count
            + u32::from(ended.is_some_and(|end| end.exit_code != 0 || !self.runs_once))
    }
}

impl Pod {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.when_true("Ready").is_some()
    }

    pub fn is_finished(&self) -> bool {
        matches!(self.status.phase.as_str(), "Succeeded" | "Failed")
    }

    pub fn is_terminating(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn node(&self) -> Option<&str> {
        self.spec
            .node_name
            .as_deref()
            .or(self.spec.pinned_node.as_deref())
    }

    /// The names of the claims that it mounts.
    pub fn claims(&self) -> impl Iterator<Item = String> {
        self.spec.volumes.iter().filter_map(|volume| {
            if volume.ephemeral.is_some() {
                return Some(format!("{}-{}", self.metadata.name, volume.name));
            }
            Some(volume.persistent_volume_claim.as_ref()?.claim_name.clone())
        })
    }

    /// Init containers first.
    pub fn containers(&self) -> impl Iterator<Item = Running<'_>> {
        let init = (
            &self.spec.init_containers,
            &self.status.init_container_statuses,
            true,
        );
        [
            init,
            (
                &self.spec.containers,
                &self.status.container_statuses,
                false,
            ),
        ]
        .into_iter()
        .flat_map(move |(specs, statuses, is_init)| {
            specs.iter().filter_map(move |spec| {
                let policy = spec.restart_policy.as_deref().unwrap_or(if is_init {
                    "Never"
                } else {
                    &self.spec.restart_policy
                });
                let status = statuses.iter().find(|status| status.name == spec.name)?;
                Some(Running {
                    spec,
                    status,
                    is_init,
                    runs_once: policy != "Always",
                })
            })
        })
    }

    pub fn as_template(&self) -> Template {
        let containers = self
            .spec
            .containers
            .iter()
            .chain(&self.spec.init_containers);
        let images: Vec<_> = containers
            .map(|container| (container.name.clone(), container.image.clone()))
            .collect();
        Template {
            labels: self.metadata.labels.iter().cloned().collect(),
            images,
            init_containers: self.spec.init_containers.len(),
            ..Template::default()
        }
    }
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
