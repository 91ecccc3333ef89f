use serde::Deserialize;

use super::Rules;
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Meta, Shape};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::Cause;

pub type Claim = Shape<Spec, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Spec {
    storage_class_name: Option<String>,
}

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    phase: String,
}

impl Claim {
    pub(in crate::decide::verdict) fn is_bound(&self) -> bool {
        self.status.phase == "Bound"
    }

    /// What its events say against it. A failure says more than the wait for a provisioner.
    pub(in crate::decide::verdict) fn trouble<'a>(
        &self,
        around: &Surroundings<'a>,
    ) -> Option<&'a str> {
        let last = |reasons: &[&str]| around.last_event(&self.metadata.uid, reasons);
        let event = last(&["ProvisioningFailed", "FailedBinding"])
            .or_else(|| last(&["ExternalProvisioning"]))?;
        if last(&["WaitForFirstConsumer"]).is_some_and(|idle| idle.order() > event.order()) {
            return None;
        }
        Some(&event.message)
    }

    pub(in crate::decide::verdict) fn why_unbound(&self, around: &Surroundings<'_>) -> String {
        let mut text = "is not bound".to_owned();
        if let Some(class) = &self.spec.storage_class_name {
            text += &format!(" (storage class \"{class}\")");
        }
        if let Some(trouble) = self.trouble(around) {
            text += &format!(": {trouble}");
        }
        text
    }
}

impl Rules for Claim {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn read<'a>(&'a self, Context { around, .. }: Context<'a, '_>) -> Reading<'a> {
        if self.is_bound() {
            return Reading::condition("bound", None);
        }
        let mut reading = Reading {
            wants_events: true,
            ..Reading::condition("", Some("it is not bound".to_owned()))
        };
        if self.status.phase == "Lost" {
            reading.obstruct(
                Cause::VolumeError,
                "it has lost its volume",
                GracePeriod::None,
            );
        } else if self.trouble(around).is_some() {
            let detail = format!("it {}", self.why_unbound(around));
            reading.obstruct(Cause::VolumeError, detail, GracePeriod::Unlimited);
        } else if around
            .last_event(&self.metadata.uid, &["WaitForFirstConsumer"])
            .is_some()
        {
            reading = Reading::condition("waiting for its first pod", None);
            reading
                .notes
                .push("it is bound only when a pod uses it, so no volume was verified".to_owned());
        }
        reading
    }
}
