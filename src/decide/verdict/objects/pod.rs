//! What a verdict keeps of a pod.

use jiff::Timestamp;
use serde::de::IgnoredAny;
use serde::{Deserialize, Deserializer};
use serde_json::Value;

use super::{Conditions, Shape, Template, tight_list};
use crate::domain::Image;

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
