use std::cmp::Reverse;
use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use super::replica_set::sort_pods;
use super::{Rules, controls_pods};
use crate::decide::verdict::objects::{Conditions, Shape, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading, share_of};
use crate::domain::time::format_duration;
use crate::domain::{Cause, Selector};

pub type Deployment = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    replicas: Option<u32>,
    selector: Selector,
    template: Template,
    paused: bool,
    progress_deadline_seconds: u64,
    strategy: Strategy,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Strategy {
    #[serde(rename = "type")]
    kind: String,
    rolling_update: RollingUpdate,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct RollingUpdate {
    max_unavailable: Value,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Status {
    observed_generation: i64,
    available_replicas: u32,
    conditions: Conditions,
}

impl Rules for Deployment {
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
        let desired = spec.replicas.unwrap_or(1);
        let mut reading = Reading::of_controller(metadata, status.observed_generation, desired);
        reading.max_unavailable = share_of(&spec.strategy.rolling_update.max_unavailable, desired);

        // Not by the revision annotation: it still names the old ReplicaSet while paused, and under
        // Recreate.
        let copies = around
            .replica_sets_of(&metadata.uid)
            .filter(|set| set.template().fingerprint == spec.template.fingerprint);
        // The controller tells a few spellings apart, and gives the one in use the last revision.
        let current = copies.min_by_key(|set| {
            let meta = &set.metadata;
            let revision = meta.annotations.revision.as_deref();
            let revision = revision.and_then(|number| number.parse::<u64>().ok());
            (Reverse(revision), meta.creation_timestamp, &meta.name)
        });
        let is_held_back = current.is_none_or(|set| set.replicas() < desired);
        sort_pods(&mut reading, around, &metadata.uid, current, |_| false);
        reading.available = reading.available.min(status.available_replicas);

        if spec.paused && (is_held_back || !reading.old.is_empty()) {
            reading.obstruct(
                Cause::WorkloadPaused,
                "it is paused, so its new template does not roll out",
                GracePeriod::FailAfter,
            );
        }
        let progress = status.conditions.when_false("Progressing");
        match (current, progress) {
            (Some(set), Some(stop))
                if stop.reason == "ProgressDeadlineExceeded"
                    && stop.message.contains(&format!("\"{}\"", set.metadata.name)) =>
            {
                let deadline = Duration::from_secs(spec.progress_deadline_seconds);
                let detail = format!(
                    "it made no progress within its progress deadline ({})",
                    format_duration(deadline)
                );
                reading.obstruct(
                    Cause::ProgressDeadline,
                    detail,
                    GracePeriod::IfLeftOver(deadline),
                );
            }
            (None, Some(stop)) if stop.reason == "ReplicaSetCreateError" => {
                reading.reject(&stop.message)
            }
            _ => {}
        }
        if let Some(set) = current {
            set.report_rejection(&mut reading);
        }
        if spec.strategy.kind == "Recreate" {
            reading.wait_behind(reading.draining.clone());
        }
        reading
    }
}
