use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use crate::domain::{Fence, ObjectKey, Problem, Stamp};

/// The objects that have been read. `None` is one that does not exist.
pub type Live = HashMap<ObjectKey, Option<Arc<LiveObject>>>;

/// An object in the cluster, with what its annotations say about one owner.
#[derive(Debug, Clone)]
pub struct LiveObject {
    pub value: Value,
    /// When the owner last wrote it, if it was the last to.
    pub written: Option<Stamp>,
    /// When the owner created it, if it did.
    pub created: Option<Stamp>,
}

impl LiveObject {
    pub fn read(value: Value, fence: &Fence, label: &str) -> Result<Self, Problem> {
        let writer = Fence::in_annotation(&value, Fence::ANNOTATION, label)?;
        let creator = Fence::in_annotation(&value, Fence::OF_CREATOR, label)?;
        Ok(Self {
            written: fence.own_time(writer.as_ref()),
            created: fence.own_time(creator.as_ref()),
            value,
        })
    }

    pub fn is_being_deleted(&self) -> bool {
        !self.value["metadata"]["deletionTimestamp"].is_null()
    }
}
