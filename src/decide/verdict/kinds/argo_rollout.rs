use std::time::Duration;

use serde::Deserialize;

use super::replica_set::sort_pods;
use super::{ReplicaSet, Rules};
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Meta, Shape, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::{Cause, Selector};

pub type Rollout = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    replicas: Option<u32>,
    selector: Option<Selector>,
    template: Template,
    paused: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// A string, unlike every built-in kind's.
    observed_generation: String,
    phase: String,
    message: String,
    current_pod_hash: String,
    #[serde(rename = "stableRS")]
    stable_hash: String,
}

impl Rollout {
    fn current<'a>(&self, around: &Surroundings<'a>) -> Option<&'a ReplicaSet> {
        let hash = Some(self.status.current_pod_hash.as_str());
        around
            .replica_sets_of(&self.metadata.uid)
            .find(|set| set.metadata.label("rollouts-pod-template-hash") == hash)
    }
}

impl Rules for Rollout {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    /// With a `workloadRef` the selector is in that other workload, but every pod of a Rollout has
    /// this label.
    fn selector(&self) -> Option<Selector> {
        let any_rollout = || {
            serde_json::from_value(
                serde_json::json!({"matchExpressions": [{"key": "rollouts-pod-template-hash"}]}),
            )
            .ok()
        };
        self.spec.selector.clone().or_else(any_rollout)
    }

    /// With a `workloadRef` it has no template of its own.
    fn template<'a>(&'a self, around: &Surroundings<'a>) -> Option<&'a Template> {
        Some(&self.spec.template)
            .filter(|own| !own.images.is_empty())
            .or_else(|| Some(self.current(around)?.template()))
    }

    fn read<'a>(&'a self, Context { around, .. }: Context<'a, '_>) -> Reading<'a> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let mut reading = Reading::of_controller(
            metadata,
            status.observed_generation.parse().unwrap_or(0),
            spec.replicas.unwrap_or(1),
        );
        let says = format!("it is {}: {}", status.phase, status.message);
        if status.phase != "Healthy" || status.stable_hash != status.current_pod_hash {
            reading.wait_for(says.trim_end_matches([':', ' ']));
        }
        let current = self.current(around);
        sort_pods(&mut reading, around, &metadata.uid, current);
        match status.phase.as_str() {
            "Degraded" => reading.obstruct(
                Cause::ResourceFailed,
                says,
                GracePeriod::IfLeftOver(Duration::ZERO),
            ),
            "Paused" if spec.paused => {
                reading.obstruct(Cause::WorkloadPaused, says, GracePeriod::FailAfter)
            }
            // A pause between canary steps is part of the plan.
            "Paused" => reading.obstruct(Cause::WorkloadPaused, says, GracePeriod::Unlimited),
            _ => {}
        }
        if let Some(set) = current {
            set.report_rejection(&mut reading);
        }
        reading
    }
}
