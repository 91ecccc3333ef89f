use serde::Deserialize;

use super::{Rules, controls_pods};
use crate::decide::verdict::objects::{Conditions, Shape, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::{Cause, Selector};

pub const COMPLETED: &str = "Completed";
/// The reasons of the event that the controller writes when a Job ends. It outlives the Job.
pub const LAST_EVENTS: [&str; 6] = [
    COMPLETED,
    "BackoffLimitExceeded",
    "DeadlineExceeded",
    "PodFailurePolicy",
    "FailedIndexes",
    "MaxFailedIndexesExceeded",
];

pub type Job = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    completions: Option<u32>,
    selector: Selector,
    template: Template,
    suspend: bool,
    ttl_seconds_after_finished: Option<u64>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    succeeded: u32,
    conditions: Conditions,
}

impl Rules for Job {
    controls_pods!();

    /// Without a TTL, one that is going when it is first seen makes room for another run.
    fn keeps_its_result(&self, was_seen: bool) -> bool {
        let holds = |kind: &&str| self.status.conditions.when_true(kind).is_some();
        ["Complete", "Failed", "FailureTarget"].iter().any(holds)
            && (was_seen || self.spec.ttl_seconds_after_finished.is_some())
    }

    fn read<'a>(&'a self, Context { around, .. }: Context<'a, '_>) -> Reading<'a> {
        let Self {
            metadata,
            spec,
            status,
        } = self;
        let progress = format!(
            "{}/{} completed",
            status.succeeded,
            spec.completions.unwrap_or(1)
        );
        let mut reading = Reading::condition(
            "completed",
            status
                .conditions
                .when_true("Complete")
                .is_none()
                .then_some(progress),
        );
        for pod in around.pods_of(&metadata.uid) {
            reading.add(pod, true);
        }
        // FailureTarget comes first, while the pods and their logs are still there.
        if let Some(failure) = status
            .conditions
            .when_true("Failed")
            .or(status.conditions.when_true("FailureTarget"))
        {
            reading.obstruct(
                Cause::JobFailed,
                format!("it failed: {}", failure.explanation()),
                GracePeriod::None,
            );
        } else if spec.suspend {
            reading.obstruct(
                Cause::WorkloadPaused,
                "it is suspended",
                GracePeriod::FailAfter,
            );
        } else if reading.pending.is_some() {
            reading.reject_by_events(metadata, around, 1);
        }
        reading
    }
}
