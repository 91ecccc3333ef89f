use serde::Deserialize;

use super::Rules;
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Meta, Pod, Running, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::Cause;

/// A pod that is waited for by itself: a server until it is ready, a task until it has succeeded.
#[derive(Debug, Deserialize)]
#[serde(from = "Pod")]
pub struct BarePod {
    pod: Pod,
    template: Template,
}

impl From<Pod> for BarePod {
    fn from(pod: Pod) -> Self {
        Self {
            template: pod.as_template(),
            pod,
        }
    }
}

impl Rules for BarePod {
    fn meta(&self) -> &Meta {
        &self.pod.metadata
    }

    fn template<'a>(&'a self, _: &Surroundings<'a>) -> Option<&'a Template> {
        Some(&self.template)
    }

    fn read<'a>(&'a self, _: Context<'a, '_>) -> Reading<'a> {
        let Pod {
            metadata,
            spec,
            status,
        } = &self.pod;
        let mut reading = match spec.restart_policy.as_str() {
            // A pod's image can be changed in place, and then it is still ready with the old one.
            "Always" => Reading {
                available: 1,
                ..Reading::of_controller(
                    metadata,
                    status.observed_generation.unwrap_or(i64::MAX),
                    1,
                )
            },
            _ => Reading::condition(
                "succeeded",
                (status.phase != "Succeeded").then(|| format!("it is {}", status.phase)),
            ),
        };
        reading.add(&self.pod, true);
        // Only after such a change: a node may report an image under another of its tags.
        let lags = |container: &Running<'_>| {
            let tags = container.spec.image.tag().zip(container.status.image.tag());
            container.status.state.running.is_some()
                && container.status.image.name() != "sha256"
                && tags.is_some_and(|(wanted, found)| wanted != found)
        };
        if metadata.generation > 1
            && let Some(container) = self.pod.containers().find(lags)
        {
            reading.wait_for(format!(
                "container {} still runs {}",
                container.spec.name, container.status.image
            ));
        }
        if status.phase == "Failed" {
            let why = if status.reason.is_empty() {
                String::new()
            } else {
                format!(": {}: {}", status.reason, status.message)
            };
            reading.obstruct(
                Cause::JobFailed,
                format!("it failed{why}"),
                GracePeriod::None,
            );
        }
        reading
    }
}
