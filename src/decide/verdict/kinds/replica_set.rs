use serde::Deserialize;

use super::{Rules, controls_pods};
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Conditions, Shape, Template};
use crate::decide::verdict::reading::{Context, Reading, runs_version_of};
use crate::domain::{Selector, count};

pub type ReplicaSet = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    replicas: Option<u32>,
    selector: Selector,
    template: Template,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    available_replicas: u32,
    conditions: Conditions,
}

impl ReplicaSet {
    pub(super) fn replicas(&self) -> u32 {
        self.spec.replicas.unwrap_or(1)
    }

    pub fn template(&self) -> &Template {
        &self.spec.template
    }

    pub(super) fn report_rejection(&self, reading: &mut Reading<'_>) {
        let failure = self
            .status
            .conditions
            .when_true("ReplicaFailure")
            .filter(|failure| failure.reason == "FailedCreate");
        if let Some(failure) = failure
            && reading.ours.len() < self.replicas() as usize
        {
            reading.reject(&failure.message);
        }
    }
}

/// Sorts the pods of a workload that rolls out through ReplicaSets.
pub(super) fn sort_pods<'a>(
    reading: &mut Reading<'a>,
    around: &Surroundings<'a>,
    owner: &str,
    current: Option<&'a ReplicaSet>,
    is_on_standby: impl Fn(&ReplicaSet) -> bool,
) {
    let mut old_is_wanted = false;
    let mut on_standby = 0;
    for set in around.replica_sets_of(owner) {
        let is_current = current.is_some_and(|current| current.metadata.uid == set.metadata.uid);
        reading.related.push(&set.metadata.uid);
        if !is_current && set.replicas() > 0 && is_on_standby(set) {
            on_standby += set.replicas();
            continue;
        }
        for pod in around.pods_of(&set.metadata.uid) {
            reading.add(pod, is_current);
        }
        old_is_wanted |= !is_current && set.replicas() > 0;
    }
    if on_standby > 0 {
        let pods = count(on_standby, "old pod");
        reading.notes.push(format!(
            "it keeps {pods} out of traffic until its scale-down delay ends"
        ));
    }
    match current {
        Some(set) => reading.available = set.status.available_replicas,
        None => reading.wait_for("the ReplicaSet for its template does not exist yet"),
    }
    if old_is_wanted && reading.old.is_empty() {
        reading.wait_for("an old ReplicaSet is not scaled down yet");
    }
}

impl Rules for ReplicaSet {
    controls_pods!();

    fn wanted_pods(&self) -> Option<u32> {
        Some(self.spec.replicas.unwrap_or(1))
    }

    fn read<'a>(
        &'a self,
        Context {
            around,
            version_labels,
            ..
        }: Context<'a, '_>,
    ) -> Reading<'a> {
        let mut reading = Reading::of_controller(
            &self.metadata,
            self.status.observed_generation,
            self.replicas(),
        );
        for pod in around.pods_of(&self.metadata.uid) {
            reading.add(
                pod,
                runs_version_of(pod, &self.spec.template, version_labels),
            );
        }
        reading.available = self.status.available_replicas;
        reading.needs_deletion("a ReplicaSet does not replace pods when its template changes");
        self.report_rejection(&mut reading);
        reading
    }
}
