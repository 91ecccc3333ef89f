use std::collections::BTreeSet;

use serde::Deserialize;
use serde_json::Value;

use super::{Rules, controls_pods};
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Pod, Shape, Template};
use crate::decide::verdict::reading::{Context, NodeHistory, Reading, share_of};
use crate::domain::{Selector, count, some_of};

const REVISION_HASH: &str = "controller-revision-hash";

pub type DaemonSet = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    selector: Selector,
    template: Template,
    update_strategy: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    desired_number_scheduled: u32,
    updated_number_scheduled: u32,
    number_available: u32,
}

impl Rules for DaemonSet {
    controls_pods!();

    fn wanted_pods(&self) -> Option<u32> {
        let is_counted = self.status.observed_generation >= self.metadata.generation;
        Some(if is_counted {
            self.status.desired_number_scheduled
        } else {
            1
        })
    }

    fn read<'a>(&'a self, Context { around, nodes, .. }: Context<'a, '_>) -> Reading<'a> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let scheduled = status.desired_number_scheduled;
        let pods = || around.pods_of(&metadata.uid);
        let excused = excused_nodes(pods().filter_map(Pod::node).collect(), around, nodes);
        // A lost node may already be missing from the controller's count, so subtracting alone
        // could ask too little.
        let counted = nodes.with_a_pod.len() as u32;
        let desired = scheduled
            .saturating_sub(excused.len() as u32)
            .max(counted)
            .min(scheduled);
        let mut reading = Reading::of_controller(metadata, status.observed_generation, desired);

        let copy = around
            .revisions_of(&metadata.uid)
            .find(|revision| revision.data.spec.template.fingerprint == spec.template.fingerprint);
        let hash = copy.and_then(|revision| revision.metadata.label(REVISION_HASH));
        // Without revisions, pods that a revert made current again show only in the controller's
        // count.
        let all_updated = around.revisions.is_none()
            && reading.observed
            && status.updated_number_scheduled >= scheduled;
        let generation = metadata.annotations.template_generation.as_deref();
        for pod in pods().filter(|pod| pod.node().is_none_or(|node| !excused.contains(node))) {
            let labelled =
                |key, value: Option<&str>| value.is_some() && pod.metadata.label(key) == value;
            reading.add(
                pod,
                labelled("pod-template-generation", generation)
                    || labelled(REVISION_HASH, hash)
                    || (all_updated && pod.is_ready()),
            );
        }
        reading.available = status.number_available;
        reading.max_unavailable = share_of(
            &spec.update_strategy["rollingUpdate"]["maxUnavailable"],
            desired,
        );
        if !excused.is_empty() {
            reading.notes.push(format!(
                "{} joined late or went down, and did not count: {}",
                count(excused.len(), "node"),
                some_of(&excused, 5)
            ));
        }
        if spec.update_strategy["type"] == "OnDelete" {
            reading.needs_deletion("its update strategy is OnDelete");
        }
        // Under a surge, an old pod stays until its replacement is there.
        let surges = share_of(&spec.update_strategy["rollingUpdate"]["maxSurge"], 100)
            .is_some_and(|surge| surge > 0);
        reading.reject_by_events(
            metadata,
            around,
            reading.desired + if surges { reading.old.len() as u32 } else { 0 },
        );
        if !surges {
            reading.wait_behind(reading.draining.clone());
        }
        reading
    }
}

/// The nodes that have a pod, but were not healthy both at the start and now. At least one node
/// always counts.
fn excused_nodes<'a>(
    with_a_pod: BTreeSet<&'a str>,
    around: &Surroundings<'a>,
    memory: &mut NodeHistory,
) -> BTreeSet<&'a str> {
    if around.nodes.is_none() {
        return BTreeSet::new();
    }
    let is_healthy = around
        .nodes_of("")
        .filter(|node| node.status.conditions.when_true("Ready").is_some());
    let healthy: BTreeSet<&str> = is_healthy.map(|node| node.metadata.name.as_str()).collect();
    let at_start = memory
        .healthy_at_start
        .get_or_insert_with(|| healthy.iter().map(|name| (*name).to_owned()).collect());
    let counts = |node: &str| healthy.contains(node) && at_start.contains(node);
    memory
        .with_a_pod
        .extend(with_a_pod.iter().map(|node| (*node).to_owned()));
    memory.with_a_pod.retain(|node| counts(node));
    with_a_pod
        .into_iter()
        .filter(|node| !memory.with_a_pod.is_empty() && !counts(node))
        .collect()
}
