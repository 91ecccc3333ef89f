use serde::Deserialize;
use serde::de::IgnoredAny;

use super::Rules;
use crate::decide::verdict::objects::{Conditions, Meta, Shape};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::Cause;

pub type Definition = Shape<IgnoredAny, Status>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Status {
    /// `null` on a new definition.
    conditions: Option<Conditions>,
}

impl Rules for Definition {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn read<'a>(&'a self, _: Context<'a, '_>) -> Reading<'a> {
        let conditions = self.status.conditions.as_ref();
        let is_established = conditions
            .and_then(|conditions| conditions.when_true("Established"))
            .is_some();
        let mut reading = Reading::condition(
            "established",
            (!is_established).then(|| "it is not established yet".to_owned()),
        );
        if let Some(conflict) =
            conditions.and_then(|conditions| conditions.when_false("NamesAccepted"))
        {
            reading.wait_for("its names are not accepted");
            reading.obstruct(
                Cause::ResourceFailed,
                format!("its names are not accepted: {}", conflict.explanation()),
                GracePeriod::None,
            );
        }
        reading
    }
}
