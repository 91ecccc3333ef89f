//! What each kind's own rules make of a workload, in terms that all kinds share.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::Value;

use super::Clock;
use super::kinds::custom::StatusHistory;
use super::object_index::Surroundings;
use super::objects::{Meta, Pod, Template};
use crate::domain::time::format_duration;
use crate::domain::{Cause, Labels, Moment, StatusRules, VersionLabels, WriteTrace};

/// How long an obstacle may last before it ends the wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum GracePeriod {
    None,
    FailAfter,
    /// None if it came about during this run. One that is left from before gets this long to clear.
    IfLeftOver(Duration),
    Unlimited,
}

/// Something about the workload itself, not its pods, that holds the rollout up.
#[derive(Debug)]
pub(super) struct Obstacle {
    pub cause: Cause,
    pub detail: String,
    pub grace_period: GracePeriod,
}

#[derive(Debug, Default, Clone, Copy, PartialEq, Eq)]
pub(super) enum Goal {
    /// Enough of our pods are available, and no old one is left.
    #[default]
    Serving,
    /// Nothing is pending. Pods only explain, and the kind has its own budget for their crashes.
    Condition,
}

#[derive(Default)]
pub(super) struct Reading<'a> {
    pub goal: Goal,
    /// What the controller has still to do.
    pub pending: Option<String>,
    pub obstacle: Option<Obstacle>,
    /// The state to report once nothing is pending, for a kind that does not count pods.
    pub achieved: String,
    /// The controller's status is about the present spec.
    pub observed: bool,
    pub desired: u32,
    /// The controller's own count, which knows minReadySeconds.
    pub available: u32,
    pub max_unavailable: Option<u32>,
    pub ours: Vec<&'a Pod>,
    pub old: Vec<&'a Pod>,
    /// Old pods that are on their way out.
    pub draining: Vec<&'a Pod>,
    /// Our pods that have ended.
    pub ended: Vec<&'a Pod>,
    /// Pods that the controller will never replace by itself.
    pub blocking: Vec<&'a Pod>,
    /// Further objects whose events, and whose pods, concern this workload.
    pub related: Vec<&'a str>,
    /// Only events could say why it does not move.
    pub wants_events: bool,
    pub notes: Vec<String>,
    /// With nothing pending, it still does not pass before this time.
    pub held_until: Moment,
    /// Why its passing proves little.
    pub warning: Option<String>,
}

/// Another workload of the target that is meant to keep pods up.
pub(super) struct Neighbour<'a> {
    pub name: &'a str,
    pub pod_labels: &'a Labels,
    pub replicas: u32,
}

/// What a DaemonSet remembers of the nodes.
#[derive(Debug, Default)]
pub(super) struct NodeHistory {
    pub healthy_at_start: Option<BTreeSet<String>>,
    pub with_a_pod: BTreeSet<String>,
}

pub(super) struct Context<'a, 'm> {
    pub around: &'m Surroundings<'a>,
    pub rules: &'m StatusRules,
    pub version_labels: VersionLabels,
    pub nodes: &'m mut NodeHistory,
    pub status: &'m mut StatusHistory,
    /// Given only to a Service.
    pub neighbours: &'m [Neighbour<'a>],
    pub write: Option<&'m WriteTrace>,
    pub settle: Duration,
    pub clock: Clock,
}

impl<'a> Reading<'a> {
    pub fn of_controller(meta: &Meta, observed_generation: i64, desired: u32) -> Self {
        let observed = observed_generation >= meta.generation;
        let pending =
            (!observed).then(|| "its controller has not seen the latest spec yet".to_owned());
        Self {
            observed,
            pending,
            desired,
            ..Self::default()
        }
    }

    pub fn condition(achieved: impl Into<String>, pending: Option<String>) -> Self {
        Self {
            goal: Goal::Condition,
            observed: true,
            achieved: achieved.into(),
            pending,
            ..Self::default()
        }
    }

    pub fn add(&mut self, pod: &'a Pod, is_ours: bool) {
        match (is_ours, pod.is_finished(), pod.is_terminating()) {
            (true, true, false) => self.ended.push(pod),
            // A Job that gives up deletes the pod that could say why.
            (true, _, true) if self.goal == Goal::Condition => self.ended.push(pod),
            (true, false, false) => self.ours.push(pod),
            (false, false, true) => self.draining.push(pod),
            (false, false, false) => self.old.push(pod),
            _ => {}
        }
    }

    pub fn wait_for(&mut self, what: impl Into<String>) {
        self.pending.get_or_insert_with(|| what.into());
    }

    /// The first obstacle stands. A status about an earlier spec has none.
    pub fn obstruct(&mut self, cause: Cause, detail: impl Into<String>, grace_period: GracePeriod) {
        if self.observed {
            self.obstacle.get_or_insert_with(|| Obstacle {
                cause,
                detail: detail.into(),
                grace_period,
            });
        }
    }

    /// A quota that is full of old pods frees itself as they go, which they do as ours turn ready.
    pub fn reject(&mut self, message: &str) {
        let is_under_way = !self.draining.is_empty()
            || (!self.old.is_empty() && self.ours.iter().any(|pod| !pod.is_ready()));
        let grace_period = if is_under_way {
            GracePeriod::Unlimited
        } else {
            GracePeriod::FailAfter
        };
        // The message names a pod that never came to be, and a different one each time.
        let reason = message
            .split_once("is forbidden: ")
            .map_or(message, |(_, reason)| reason);
        self.obstruct(
            Cause::PodsRejected,
            format!("new pods are refused: {reason}"),
            grace_period,
        );
    }

    /// For the controllers that report a refused pod only as an event.
    pub fn reject_by_events(&mut self, meta: &Meta, around: &Surroundings<'a>, expected: u32) {
        if self.ours.len() + self.old.len() >= expected as usize {
            return;
        }
        self.wants_events = true;
        let last = around.last_event(&meta.uid, &["FailedCreate", "SuccessfulCreate"]);
        if let Some(event) = last.filter(|event| event.reason == "FailedCreate") {
            self.reject(&event.message);
        }
    }

    /// For a controller that makes no new pod while one of these is still there.
    pub fn wait_behind(&mut self, pods: impl IntoIterator<Item = &'a Pod>) {
        if self.ours.len() >= self.desired as usize {
            return;
        }
        let leaving: Vec<&Pod> = pods
            .into_iter()
            .filter(|pod| pod.is_terminating())
            .collect();
        let Some(pod) = leaving
            .iter()
            .min_by_key(|pod| pod.metadata.deletion_timestamp)
        else {
            return;
        };
        let meta = &pod.metadata;
        let mut detail = format!("the pod {} is still terminating", meta.name);
        if !pod.is_finished() && meta.deletion_grace_period_seconds > 0 {
            let grace = format_duration(Duration::from_secs(meta.deletion_grace_period_seconds));
            detail += &format!(", with a grace period of {grace}");
        }
        if let Some(node) = pod.node() {
            detail += &format!(", on node {node}");
        }
        if let Some(holder) = meta.held_by() {
            detail += &format!(", {holder}");
        }
        if leaving.len() > 1 {
            detail += &format!(" (and {} more)", leaving.len() - 1);
        }
        let state = self.pending.as_deref().unwrap_or("a new pod has to wait");
        self.related.push(&meta.uid);
        self.obstruct(
            Cause::NotReady,
            format!("{state}: {detail}"),
            GracePeriod::Unlimited,
        );
    }

    pub fn needs_deletion(&mut self, why: &str) {
        if self.observed && !self.old.is_empty() {
            self.blocking = self.old.clone();
            self.obstruct(
                Cause::NeedsPodDeletion,
                format!("{why}, so its old pods stay until they are deleted"),
                GracePeriod::Unlimited,
            );
        }
    }
}

/// Whether a pod has a template's version labels and images. Only tags and digests are compared:
/// admission may point a pod at a mirror.
pub(super) fn runs_version_of(pod: &Pod, template: &Template, labels: VersionLabels) -> bool {
    let is_labelled = labels.all().all(|key| {
        template
            .labels
            .get(key)
            .is_none_or(|value| pod.metadata.label(key) == Some(value))
    });
    is_labelled
        && template.images.iter().all(|(name, image)| {
            let mut containers = pod.spec.containers.iter().chain(&pod.spec.init_containers);
            containers.any(|container| {
                container.name == *name
                    && (container.image.reference() == image.reference()
                        || (image.digest().is_none() && container.image.tag() == image.tag()))
            })
        })
}

/// Kubernetes' number-or-percentage, rounded down.
pub(super) fn share_of(value: &Value, total: u32) -> Option<u32> {
    match value.as_str() {
        Some(text) => Some(total.saturating_mul(text.strip_suffix('%')?.parse().ok()?) / 100),
        None => value.as_u64()?.try_into().ok(),
    }
}
