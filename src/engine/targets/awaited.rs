use std::collections::BTreeMap;

use crate::adapters::kubernetes::ResolvedTarget;
use crate::domain::{Desired, Resource, Snapshot};

/// What an applier has written, and is therefore waited for. The default leaves that to the
/// step's own targets and version.
#[derive(Debug, Clone, Default)]
pub struct Awaited {
    /// The templates as they were stored, by workload.
    pub snapshots: BTreeMap<String, Snapshot>,
    /// For each target: the names by kind, in place of its own workloads.
    objects: BTreeMap<String, BTreeMap<Resource, Vec<String>>>,
}

impl Awaited {
    /// Replaces the target's own workloads, even if nothing is added.
    pub fn in_place_of(target: &ResolvedTarget) -> Self {
        Self {
            objects: BTreeMap::from([(target.place(), BTreeMap::new())]),
            ..Self::default()
        }
    }

    pub fn add(
        &mut self,
        target: &ResolvedTarget,
        resource: &Resource,
        name: &str,
        snapshot: Option<Snapshot>,
    ) {
        let kinds = self.objects.entry(target.place()).or_default();
        kinds
            .entry(resource.clone())
            .or_default()
            .push(name.to_owned());
        if let Some(snapshot) = snapshot {
            self.snapshots.insert(
                target.key(&format!("{}/{name}", resource.singular)),
                snapshot,
            );
        }
    }

    pub fn merge(&mut self, other: Self) {
        self.snapshots.extend(other.snapshots);
        for (place, kinds) in other.objects {
            let own = self.objects.entry(place).or_default();
            for (resource, names) in kinds {
                own.entry(resource).or_default().extend(names);
            }
        }
    }

    pub fn labels(&self) -> Vec<String> {
        let mut labels = Vec::new();
        for (resource, names) in self.objects.values().flatten() {
            labels.extend(
                names
                    .iter()
                    .map(|name| format!("{}/{name}", resource.singular)),
            );
        }
        labels
    }

    pub fn has_objects(&self) -> bool {
        self.objects.values().any(|kinds| !kinds.is_empty())
    }

    /// A release holds other software too, so each object is held to its own template and not to
    /// a version.
    pub(super) fn desired(&self, asked: &Desired) -> Desired {
        let mut desired = if self.objects.is_empty() {
            asked.clone()
        } else {
            Desired::default()
        };
        let snapshots = if self.snapshots.is_empty() {
            &asked.snapshots
        } else {
            &self.snapshots
        };
        desired.snapshots.clone_from(snapshots);
        desired
    }

    /// The namespaces of a target's cluster in which there is something to wait for, as targets.
    pub fn namespaces(&self, target: &ResolvedTarget) -> Vec<ResolvedTarget> {
        let context = format!("{}/", target.cluster.context);
        let namespaces = self
            .objects
            .keys()
            .filter_map(|place| place.strip_prefix(&context));
        namespaces
            .map(|namespace| target.in_namespace(namespace))
            .collect()
    }

    /// Takes out what is in other namespaces than the target's, which the step's watches do not
    /// see.
    pub fn split_off_elsewhere(&mut self, target: &ResolvedTarget) -> Self {
        let objects = self
            .objects
            .extract_if(.., |place, _| *place != target.place())
            .collect();
        Self {
            objects,
            snapshots: self.snapshots.clone(),
        }
    }

    /// The target, with what was applied to it as its workloads.
    pub fn narrow(&self, target: &ResolvedTarget) -> ResolvedTarget {
        let mut target = target.clone();
        if let Some(kinds) = self.objects.get(&target.place()) {
            target.resources = kinds.clone().into_iter().collect();
            target.selector = None;
        }
        target
    }
}
