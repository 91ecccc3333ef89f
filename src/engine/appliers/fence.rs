//! An annotation that keeps an older run from overwriting a newer one.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::domain::{Cause, Outcome, Problem, Stamp, decode, encode};

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    /// Times order the marks of one group only.
    pub(super) group: String,
    pub time: Stamp,
}

impl Fence {
    pub const ANNOTATION: &str = "mfd/fence";
    /// The fence of the release that created an object, and did not merely adopt it.
    pub const OF_CREATOR: &str = "mfd/created";

    pub fn new(group: String, time: Stamp) -> Self {
        Self { group, time }
    }

    pub fn value(&self) -> String {
        encode(self)
    }

    /// This group's fence on an object.
    pub fn on(&self, object: &Value) -> Option<Self> {
        self.read(object, Self::ANNOTATION)
    }

    pub fn of_creator(&self, object: &Value) -> Option<Self> {
        self.read(object, Self::OF_CREATOR)
    }

    fn read(&self, object: &Value, annotation: &str) -> Option<Self> {
        decode(object["metadata"]["annotations"][annotation].as_str()?)
            .filter(|found: &Self| found.group == self.group)
    }

    pub fn check(&self, object: &Value, name: &str) -> Result<(), Problem> {
        match self.on(object).filter(|found| found.time > self.time) {
            Some(newer) => Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!("a newer run ({}) has already written to {name}", newer.time),
            )),
            None => Ok(()),
        }
    }
}
