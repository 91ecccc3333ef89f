use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::replica_set::sort_pods;
use super::{ReplicaSet, Rules};
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Meta, Shape, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::{Cause, Kind, Resource, Selector};

pub type Rollout = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    replicas: Option<u32>,
    selector: Option<Selector>,
    template: Template,
    paused: bool,
    strategy: Value,
    workload_ref: Option<WorkloadRef>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct WorkloadRef {
    kind: String,
    name: String,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    /// A string, unlike every built-in kind's.
    observed_generation: String,
    workload_observed_generation: String,
    phase: String,
    message: String,
    current_pod_hash: String,
    #[serde(rename = "stableRS")]
    stable_hash: String,
}

impl Rollout {
    /// Why its status is not about the present template of the workload that it refers to. A change
    /// there leaves the Rollout's own generation alone.
    fn lag_behind_referent(&self, around: &Surroundings<'_>) -> Option<String> {
        let WorkloadRef { kind, name } = self.spec.workload_ref.as_ref()?;
        let name = format!("{}/{name}", kind.to_lowercase());
        let generation = match around.referents_of("").next() {
            Some(referent) => Some(referent.metadata.generation.to_string()),
            None if around.referent.is_some() => {
                return Some(format!("it refers to {name}, which does not exist"));
            }
            // The controller's own note of it, which comes a moment late.
            None => self.metadata.annotations.workload_generation.clone(),
        };
        if generation.as_ref() == Some(&self.status.workload_observed_generation) {
            return None;
        }
        Some(format!(
            "its controller has not seen the latest spec of {name} yet"
        ))
    }

    /// Where traffic is switched, and not shared by pod count, old pods stay on without any.
    fn switches_traffic(&self) -> bool {
        let strategy = &self.spec.strategy;
        strategy["blueGreen"].is_object() || strategy["canary"]["trafficRouting"].is_object()
    }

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
        if !self.spec.template.images.is_empty() {
            return Some(&self.spec.template);
        }
        if let Some(referent) = around.referents_of("").next() {
            return Some(referent.template());
        }
        if self.lag_behind_referent(around).is_some() && around.referent.is_none() {
            return None;
        }
        Some(self.current(around)?.template())
    }

    fn wanted_pods(&self) -> Option<u32> {
        Some(self.spec.replicas.unwrap_or(1))
    }

    fn referent(&self) -> Option<(Resource, String)> {
        let WorkloadRef { kind, name } = self.spec.workload_ref.as_ref()?;
        let resource = match kind.as_str() {
            "Deployment" | "ReplicaSet" => Resource::known(kind)?,
            "PodTemplate" => Resource::new(Kind::Custom, "", "v1", "podtemplate"),
            _ => return None,
        };
        Some((resource, name.clone()))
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
        if let Some(lag) = self.lag_behind_referent(around) {
            // With no workload to observe, the controller's complaint is as current as it gets.
            reading.observed &=
                around.referent.is_some() && around.referents_of("").next().is_none();
            reading.wait_for(lag);
        }
        let says = format!("it is {}: {}", status.phase, status.message);
        if status.phase != "Healthy" || status.stable_hash != status.current_pod_hash {
            reading.wait_for(says.trim_end_matches([':', ' ']));
        }
        let current = self.current(around);
        let is_promoted = reading.pending.is_none();
        sort_pods(&mut reading, around, &metadata.uid, current, |old| {
            let has_deadline = old.metadata.annotations.scale_down_deadline.is_some();
            is_promoted && (has_deadline || self.switches_traffic())
        });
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
