use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Rules;
use crate::decide::verdict::objects::{Meta, Shape};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::Cause;

pub type Claim = Shape<IgnoredAny, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: String,
}

impl Rules for Claim {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn read<'a>(&'a self, Context { around, .. }: Context<'a, '_>) -> Reading<'a> {
        if self.status.phase == "Bound" {
            return Reading::condition("bound", None);
        }
        let mut reading = Reading {
            wants_events: true,
            ..Reading::condition("", Some("it is not bound".to_owned()))
        };
        match around.last_event(
            &self.metadata.uid,
            &["WaitForFirstConsumer", "ProvisioningFailed"],
        ) {
            _ if self.status.phase == "Lost" => reading.obstruct(
                Cause::VolumeError,
                "it has lost its volume",
                GracePeriod::None,
            ),
            Some(event) if event.reason == "ProvisioningFailed" => {
                reading.obstruct(Cause::VolumeError, &event.message, GracePeriod::Unlimited)
            }
            Some(_) => {
                reading = Reading::condition("waiting for its first pod", None);
                reading.notes.push(
                    "it is bound only when a pod uses it, so no volume was verified".to_owned(),
                );
            }
            None => {}
        }
        reading
    }
}
