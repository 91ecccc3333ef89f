//! The objects that a tracker holds, by where they came from and who owns them.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use super::kinds::{Claim, ReplicaSet, Workload, job};
use super::objects::{ControllerRevision, EndpointSlice, Event, Meta, Node, Pod, Referent};
use crate::domain::{Kind, Resource};

pub const SERVICE_NAME: &str = "kubernetes.io/service-name";

/// The events that can change a verdict. The rest are fetched only as evidence.
const RELEVANT_EVENTS: [&str; 12] = [
    "Failed",
    "FailedMount",
    "FailedAttachVolume",
    "FailedCreatePodSandBox",
    "Pulling",
    "Pulled",
    "FailedCreate",
    "SuccessfulCreate",
    "WaitForFirstConsumer",
    "ProvisioningFailed",
    "FailedBinding",
    "ExternalProvisioning",
];

/// One collection to list and watch. The strings are label selectors.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Source {
    Workloads {
        resource: Resource,
        name: Option<String>,
        labels: Option<String>,
    },
    Pods(Arc<str>),
    ReplicaSets(Arc<str>),
    Revisions(Arc<str>),
    Slices(Arc<str>),
    Nodes,
    Events,
    Claims,
    /// The workload that an Argo Rollout refers to, by its name.
    Referent(Resource, String),
    /// One pod, by its name.
    Pod(String),
    /// The events about one object, by its UID.
    EventsOf(String),
}

impl Source {
    pub fn resource(&self) -> Resource {
        let other = |group, singular| Resource::new(Kind::Custom, group, "v1", singular);
        match self {
            Self::Workloads { resource, .. } | Self::Referent(resource, _) => resource.clone(),
            Self::Claims => other("", "persistentvolumeclaim"),
            Self::Pods(_) | Self::Pod(_) => other("", "pod"),
            Self::ReplicaSets(_) => other("apps", "replicaset"),
            Self::Revisions(_) => other("apps", "controllerrevision"),
            Self::Slices(_) => other("discovery.k8s.io", "endpointslice"),
            Self::Nodes => Resource {
                namespaced: false,
                ..other("", "node")
            },
            Self::Events | Self::EventsOf(_) => other("", "event"),
        }
    }

    pub fn labels(&self) -> Option<&str> {
        match self {
            Self::Workloads { labels, .. } => labels.as_deref(),
            Self::Pods(labels)
            | Self::ReplicaSets(labels)
            | Self::Revisions(labels)
            | Self::Slices(labels) => Some(labels),
            _ => None,
        }
    }

    pub fn name(&self) -> Option<&str> {
        match self {
            Self::Workloads { name, .. } => name.as_deref(),
            Self::Pod(name) | Self::Referent(_, name) => Some(name),
            _ => None,
        }
    }

    /// The field selector.
    pub fn fields(&self) -> Option<String> {
        match self {
            Self::EventsOf(uid) => Some(format!("involvedObject.uid={uid}")),
            _ => self.name().map(|name| format!("metadata.name={name}")),
        }
    }

    /// A verdict can do without it.
    pub fn is_optional(&self) -> bool {
        matches!(
            self,
            Self::Revisions(_) | Self::Nodes | Self::Events | Self::Claims | Self::Referent(..)
        )
    }

    pub fn parse(&self, json: &str) -> serde_json::Result<Object> {
        Ok(match self {
            Self::Workloads { resource, .. } => {
                Object::Workload(Box::new(Workload::parse(resource, json)?))
            }
            Self::Pods(_) | Self::Pod(_) => Object::Pod(serde_json::from_str(json)?),
            Self::ReplicaSets(_) => Object::ReplicaSet(serde_json::from_str(json)?),
            Self::Revisions(_) => Object::Revision(serde_json::from_str(json)?),
            Self::Slices(_) => Object::Slice(serde_json::from_str(json)?),
            Self::Claims => Object::Claim(serde_json::from_str(json)?),
            Self::Referent(..) => Object::Referent(serde_json::from_str(json)?),
            Self::Nodes => Object::Node(serde_json::from_str(json)?),
            Self::Events | Self::EventsOf(_) => Object::Event(serde_json::from_str(json)?),
        })
    }
}

#[derive(Debug)]
pub enum Object {
    Workload(Box<Workload>),
    Pod(Box<Pod>),
    ReplicaSet(Box<ReplicaSet>),
    Revision(Box<ControllerRevision>),
    Slice(Box<EndpointSlice>),
    Node(Box<Node>),
    Event(Box<Event>),
    Claim(Box<Claim>),
    Referent(Box<Referent>),
}

impl Object {
    pub fn meta(&self) -> &Meta {
        match self {
            Self::Workload(workload) => workload.meta(),
            Self::Pod(pod) => &pod.metadata,
            Self::ReplicaSet(set) => &set.metadata,
            Self::Revision(revision) => &revision.metadata,
            Self::Slice(slice) => &slice.metadata,
            Self::Node(node) => &node.metadata,
            Self::Event(event) => &event.metadata,
            Self::Claim(claim) => &claim.metadata,
            Self::Referent(referent) => &referent.metadata,
        }
    }

    /// The key that it is looked up by. `None` for an object that no verdict will ask for.
    pub(super) fn owner(&self) -> Option<&str> {
        match self {
            Self::Workload(_) | Self::Node(_) | Self::Referent(_) => Some(""),
            Self::Claim(claim) => Some(&claim.metadata.name),
            Self::Slice(slice) => slice.metadata.label(SERVICE_NAME),
            Self::Event(event) => {
                let reason = event.reason.as_str();
                let is_relevant =
                    RELEVANT_EVENTS.contains(&reason) || job::LAST_EVENTS.contains(&reason);
                is_relevant.then_some(&event.involved_object.uid)
            }
            _ => self.meta().controller(),
        }
    }
}

#[derive(Debug)]
pub enum Change {
    /// Everything that the source holds now.
    Listed(Vec<Object>),
    Put(Object),
    Deleted(Object),
    /// The role may not read this optional source.
    Denied,
}

#[derive(Debug, Default)]
pub(super) struct ObjectIndex {
    by_owner: HashMap<String, BTreeMap<String, Object>>,
    owners: HashMap<String, String>,
    pub denied: bool,
}

impl ObjectIndex {
    pub fn put(&mut self, object: Object) {
        let Some(owner) = object.owner().map(str::to_owned) else {
            return;
        };
        let name = object.meta().name.clone();
        self.owners.insert(name.clone(), owner.clone());
        self.by_owner.entry(owner).or_default().insert(name, object);
    }

    /// Returns the owner that it had.
    pub fn remove(&mut self, name: &str) -> Option<String> {
        let owner = self.owners.remove(name)?;
        let owned = self.by_owner.get_mut(&owner)?;
        owned.remove(name);
        if owned.is_empty() {
            self.by_owner.remove(&owner);
        }
        Some(owner)
    }

    pub fn owned_by(&self, owner: &str) -> impl Iterator<Item = &Object> + use<'_> {
        self.by_owner
            .get(owner)
            .into_iter()
            .flat_map(BTreeMap::values)
    }
}

/// What one workload can see of the objects around it.
#[derive(Default)]
pub(super) struct Surroundings<'a> {
    pub pods: Option<&'a ObjectIndex>,
    pub replica_sets: Option<&'a ObjectIndex>,
    pub revisions: Option<&'a ObjectIndex>,
    pub slices: Option<&'a ObjectIndex>,
    pub nodes: Option<&'a ObjectIndex>,
    pub events: Option<&'a ObjectIndex>,
    pub claims: Option<&'a ObjectIndex>,
    pub referent: Option<&'a ObjectIndex>,
}

macro_rules! lookup {
    ($name:ident, $object_index:ident, $variant:ident, $type:ty) => {
        pub fn $name(&self, owner: &str) -> impl Iterator<Item = &'a $type> + use<'a> {
            self.$object_index
                .map(|object_index| object_index.owned_by(owner))
                .into_iter()
                .flatten()
                .filter_map(|object| match object {
                    Object::$variant(found) => Some(&**found),
                    _ => None,
                })
        }
    };
}

impl<'a> Surroundings<'a> {
    lookup!(pods_of, pods, Pod, Pod);
    lookup!(replica_sets_of, replica_sets, ReplicaSet, ReplicaSet);
    lookup!(revisions_of, revisions, Revision, ControllerRevision);
    lookup!(slices_of, slices, Slice, EndpointSlice);
    lookup!(nodes_of, nodes, Node, Node);
    lookup!(events_of, events, Event, Event);
    lookup!(claims_named, claims, Claim, Claim);
    lookup!(referents_of, referent, Referent, Referent);

    /// The latest event about an object among those with one of the given reasons.
    pub fn last_event(&self, uid: &str, reasons: &[&str]) -> Option<&'a Event> {
        self.events_of(uid)
            .filter(|event| reasons.contains(&event.reason.as_str()))
            .max_by_key(|event| event.order())
    }
}
