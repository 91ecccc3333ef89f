use std::fmt;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::{Place, Problem, VersionLabels};

/// The kinds that have rules of their own. All others are judged by their conditions.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Kind {
    Deployment,
    StatefulSet,
    DaemonSet,
    ReplicaSet,
    Job,
    CronJob,
    Pod,
    Service,
    Claim,
    Definition,
    ArgoRollout,
    Custom,
}

/// Where the API server keeps a kind.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Resource {
    pub kind: Kind,
    pub group: String,
    pub version: String,
    pub plural: String,
    /// The name in reports, in a form that kubectl takes.
    pub singular: String,
    pub namespaced: bool,
}

/// Kind, group, version, singular, short name.
const KNOWN: [(Kind, &str, &str, &str, &str); 11] = [
    (Kind::Deployment, "apps", "v1", "deployment", "deploy"),
    (Kind::StatefulSet, "apps", "v1", "statefulset", "sts"),
    (Kind::DaemonSet, "apps", "v1", "daemonset", "ds"),
    (Kind::ReplicaSet, "apps", "v1", "replicaset", "rs"),
    (Kind::Job, "batch", "v1", "job", "job"),
    (Kind::CronJob, "batch", "v1", "cronjob", "cj"),
    (Kind::Pod, "", "v1", "pod", "po"),
    (Kind::Service, "", "v1", "service", "svc"),
    (Kind::Claim, "", "v1", "persistentvolumeclaim", "pvc"),
    (
        Kind::Definition,
        "apiextensions.k8s.io",
        "v1",
        "customresourcedefinition",
        "crd",
    ),
    (
        Kind::ArgoRollout,
        "argoproj.io",
        "v1alpha1",
        "rollout",
        "ro",
    ),
];

impl Resource {
    pub fn new(kind: Kind, group: &str, version: &str, singular: &str) -> Self {
        let (group, version, singular) =
            (group.to_owned(), version.to_owned(), singular.to_owned());
        Self {
            kind,
            group,
            version,
            plural: format!("{singular}s"),
            singular,
            namespaced: kind != Kind::Definition,
        }
    }

    /// A kind with rules of its own, in any of kubectl's spellings: `deploy`, `Deployment`,
    /// `deployments.v1.apps`.
    pub fn known(spelling: &str) -> Option<Self> {
        let spelling = spelling.to_ascii_lowercase();
        let (name, qualifier) = spelling.split_once('.').unwrap_or((&spelling, ""));
        KNOWN
            .iter()
            .find_map(|&(kind, group, version, singular, short)| {
                let named = name == short
                    || [singular, short].contains(&name.strip_suffix('s').unwrap_or(name));
                let qualified =
                    ["", group, version, &format!("{version}.{group}")].contains(&qualifier);
                (named && qualified).then(|| Self::new(kind, group, version, singular))
            })
    }

    /// The root of the group's version: `/api/v1`, `/apis/apps/v1`.
    pub fn root(&self) -> String {
        match self.group.as_str() {
            "" => format!("/api/{}", self.version),
            group => format!("/apis/{group}/{}", self.version),
        }
    }

    pub fn path(&self, namespace: &str) -> String {
        if self.namespaced {
            format!("{}/namespaces/{namespace}/{}", self.root(), self.plural)
        } else {
            format!("{}/{}", self.root(), self.plural)
        }
    }
}

/// `KIND/NAME`. A kind with rules of its own is spelt as its singular.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct WorkloadRef {
    pub kind: String,
    pub name: String,
}

impl WorkloadRef {
    pub fn parse(text: &str) -> Result<Self, Problem> {
        let Some((kind, name)) = text.split_once('/') else {
            return Err(Problem::invalid(
                format!("`{text}` names no kind"),
                format!("write KIND/NAME, such as deployment/{text}"),
            ));
        };
        if !Target::is_object_name(name) {
            return Err(Problem::invalid(
                format!("`{name}` in `{text}` is not a Kubernetes name"),
                "use lower-case letters, digits, `-` and `.`",
            ));
        }
        Ok(Self {
            kind: Self::parse_kind(kind)?,
            name: name.to_owned(),
        })
    }

    pub fn parse_kind(spelling: &str) -> Result<String, Problem> {
        let kind = Resource::known(spelling)
            .map_or_else(|| spelling.to_ascii_lowercase(), |known| known.singular);
        if !Target::is_object_name(&kind) {
            return Err(Problem::invalid(
                format!("`{spelling}` is not a kind"),
                "write it as kubectl does, such as deployment or sts",
            ));
        }
        if ["secret", "secrets", "configmap", "configmaps", "cm"]
            .contains(&kind.trim_end_matches(".v1"))
        {
            return Err(Problem::invalid(
                format!("a {kind} has no status, so it cannot be judged"),
                "wait for the workload that uses it",
            ));
        }
        Ok(kind)
    }
}

impl fmt::Display for WorkloadRef {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.kind, self.name)
    }
}

impl Serialize for WorkloadRef {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_str(self)
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[serde(untagged)]
pub enum Selection {
    /// Whatever the step's manifests hold.
    Applied {},
    Named {
        workloads: Vec<WorkloadRef>,
    },
    /// With no `kinds`, every long-running kind that the cluster serves.
    Labelled {
        selector: String,
        kinds: Vec<String>,
    },
}

/// A test of a custom resource: some value at a JSONPath equals or contains a text, or is there at
/// all.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct StatusRule {
    pub path: serde_json_path::JsonPath,
    pub equals: Option<String>,
    pub contains: Option<String>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct StatusRules {
    /// All must hold.
    pub ready_when: Vec<StatusRule>,
    /// One is enough.
    pub failed_when: Vec<StatusRule>,
}

/// Workloads in one namespace of one cluster. An absent context or namespace is the kubeconfig's
/// own.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Target {
    pub context: Option<String>,
    pub namespace: Option<String>,
    #[serde(flatten)]
    pub selection: Selection,
    #[serde(skip)]
    pub rules: StatusRules,
    /// In place of the step's.
    #[serde(
        rename = "bounce_margin_factor",
        skip_serializing_if = "Option::is_none"
    )]
    pub margin: Option<f64>,
    #[serde(skip)]
    pub place: Option<Place>,
}

impl Target {
    pub fn is_object_name(name: &str) -> bool {
        let allowed = |byte: u8| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-' | b'.');
        name.len() <= 253
            && name.bytes().all(allowed)
            && name.starts_with(|c: char| c.is_ascii_alphanumeric())
    }

    /// Names a workload across all clusters.
    pub fn key(context: &str, namespace: &str, workload: &str) -> String {
        format!("{context}/{namespace}/{workload}")
    }
}

/// The thresholds by which a rollout is judged.
#[derive(Debug, Clone, PartialEq)]
pub struct Criteria {
    /// The share of the desired pods that must be available.
    pub margin: f64,
    pub settle: Duration,
    pub fail_after: Duration,
    /// How many crashes make a pod look doomed, and what share of our pods must look so.
    pub fatal_crashes: u32,
    pub crashing_share: f64,
    pub require_pods: bool,
    pub arrival_timeout: Option<Duration>,
    pub healthcheck_timeout: Option<Duration>,
    pub version_labels: VersionLabels,
}

impl Default for Criteria {
    fn default() -> Self {
        Self {
            margin: 1.0,
            settle: Duration::from_secs(10),
            fail_after: Duration::from_secs(30),
            fatal_crashes: 3,
            crashing_share: 1.0,
            require_pods: false,
            arrival_timeout: Some(Duration::from_secs(600)),
            healthcheck_timeout: None,
            version_labels: VersionLabels::default(),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn kubectls_spellings_name_the_same_kind() {
        for spelling in [
            "deploy",
            "Deployment",
            "deployments",
            "deployments.apps",
            "deployment.v1.apps",
        ] {
            assert_eq!(
                WorkloadRef::parse(&format!("{spelling}/web"))
                    .unwrap()
                    .to_string(),
                "deployment/web"
            );
        }
        for (short, kind) in [
            ("sts", Kind::StatefulSet),
            ("ds", Kind::DaemonSet),
            ("rs", Kind::ReplicaSet),
            ("crds", Kind::Definition),
        ] {
            assert_eq!(Resource::known(short).unwrap().kind, kind);
        }
    }

    #[test]
    fn a_familiar_name_in_another_group_is_a_custom_resource() {
        assert_eq!(Resource::known("services.serving.knative.dev"), None);
    }
}
