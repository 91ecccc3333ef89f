use serde::Deserialize;

use super::{Rules, controls_pods};
use crate::decide::verdict::objects::{Pod, Shape, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::{Cause, Selector};

pub type StatefulSet = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    replicas: Option<u32>,
    selector: Selector,
    template: Template,
    pod_management_policy: String,
    update_strategy: Strategy,
    ordinals: Ordinals,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    #[serde(rename = "type")]
    kind: String,
    rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct RollingUpdate {
    partition: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
struct Ordinals {
    start: u32,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    available_replicas: u32,
    update_revision: String,
}

impl Rules for StatefulSet {
    controls_pods!();

    fn wanted_pods(&self) -> Option<u32> {
        Some(self.spec.replicas.unwrap_or(1))
    }

    fn read<'a>(&'a self, Context { around, .. }: Context<'a, '_>) -> Reading<'a> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let replicas = spec.replicas.unwrap_or(1);
        let partition = spec.update_strategy.rolling_update.partition;
        // A partition that exempts every pod would leave nothing to verify.
        let exempts_all = partition >= replicas;
        let exempt = if exempts_all { 0 } else { partition };
        let mut reading =
            Reading::of_controller(metadata, status.observed_generation, replicas - exempt);

        let mut ready_but_exempt = 0;
        for pod in around.pods_of(&metadata.uid) {
            let is_ours =
                pod.metadata.label("controller-revision-hash") == Some(&status.update_revision);
            match index(pod, spec.ordinals.start) {
                Some(index) if index < exempt => ready_but_exempt += u32::from(pod.is_ready()),
                Some(index) if index >= replicas && is_ours => {}
                _ => reading.add(pod, is_ours),
            }
        }
        reading.available = status.available_replicas.saturating_sub(ready_but_exempt);
        if exempt > 0 {
            reading.notes.push(format!(
                "its partition is {partition}, so only {} of {replicas} pods are updated",
                replicas - exempt
            ));
        }

        if spec.update_strategy.kind == "OnDelete" {
            reading.needs_deletion("its update strategy is OnDelete");
        } else if exempts_all && replicas > 0 && !reading.old.is_empty() {
            reading.obstruct(
                Cause::WorkloadPaused,
                format!("its partition ({partition}) keeps all {replicas} pods as they are"),
                GracePeriod::FailAfter,
            );
        } else if reading.observed && spec.pod_management_policy != "Parallel" {
            // In order, the controller waits for a broken pod to become ready before it replaces
            // that pod.
            reading.blocking = reading
                .old
                .iter()
                .copied()
                .filter(|pod| !pod.is_ready())
                .collect();
            if let Some(pod) = reading.blocking.first() {
                let detail = format!(
                    "it is stuck on the old pod {}, which is not ready and is not replaced until \
                     it is",
                    pod.metadata.name
                );
                reading.obstruct(Cause::NeedsPodDeletion, detail, GracePeriod::Unlimited);
            }
        }
        // A pod's name is taken until the pod is gone, even after its containers have ended.
        reading.wait_behind(around.pods_of(&metadata.uid));
        reading.reject_by_events(metadata, around, reading.desired);
        reading
    }
}

fn index(pod: &Pod, first_ordinal: u32) -> Option<u32> {
    pod.metadata
        .name
        .rsplit_once('-')?
        .1
        .parse::<u32>()
        .ok()?
        .checked_sub(first_ordinal)
}
