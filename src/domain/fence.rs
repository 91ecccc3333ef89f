//! An annotation that keeps an older run from overwriting a newer one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cause, Outcome, Problem, Stamp, Stored};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    /// Times order the marks of one owner only.
    #[serde(rename = "group")]
    pub owner: String,
    pub time: Stamp,
}

impl Stored for Fence {
    const NAME: &str = "fence";
    const FORMAT: u32 = 1;
}

impl Fence {
    pub const ANNOTATION: &str = "mfd/fence";
    /// The fence of the release that created an object, and did not merely adopt it.
    pub const OF_CREATOR: &str = "mfd/created";

    /// The fence in one of an object's annotations. `label` names the object.
    pub fn in_annotation(
        object: &Value,
        annotation: &str,
        label: &str,
    ) -> Result<Option<Self>, Problem> {
        let Some(text) = object["metadata"]["annotations"][annotation].as_str() else {
            return Ok(None);
        };
        Self::read(text, &format!("the annotation {annotation} of {label}")).map(Some)
    }

    /// The time of a fence that is on an object, if it is this owner's.
    pub fn own_time(&self, found: Option<&Self>) -> Option<Stamp> {
        let found = found.filter(|found| found.owner == self.owner)?;
        Some(found.time.clone())
    }

    /// `written` is the time of this owner's last write to the object.
    pub fn check(&self, written: Option<&Stamp>, label: &str) -> Result<(), Problem> {
        match written {
            Some(newer) if *newer > self.time => Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!("a newer run ({newer}) has already written to {label}"),
            )),
            _ => Ok(()),
        }
    }
}
