use serde::Deserialize;

use super::{Rules, controls_pods};
use crate::decide::verdict::objects::{Conditions, Shape, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::{Cause, Selector};

pub type Job = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    completions: Option<u32>,
    selector: Selector,
    template: Template,
    suspend: bool,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    succeeded: u32,
    conditions: Conditions,
}

impl Rules for Job {
    controls_pods!();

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
