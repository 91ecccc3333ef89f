use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::items;
use crate::domain::{Fences, ObjectKey, Problem};

/// The objects that have been read. `None` is one that does not exist.
pub type Live = HashMap<ObjectKey, Option<Arc<LiveObject>>>;

/// An object in the cluster.
#[derive(Debug, Clone)]
pub struct LiveObject {
    pub value: Value,
    pub fences: Fences,
}

impl LiveObject {
    pub fn read(value: Value, label: &str) -> Result<Self, Problem> {
        Ok(Self {
            fences: Fences::on(&value, label)?,
            value,
        })
    }

    pub fn is_being_deleted(&self) -> bool {
        !self.value["metadata"]["deletionTimestamp"].is_null()
    }

    /// Argo's Workflows, Tekton's runs and their like note when they start, and when they end.
    pub fn is_custom_task_under_way(&self) -> bool {
        let has = |fields: [&str; 2]| {
            fields
                .iter()
                .any(|field| !self.value["status"][field].is_null())
        };
        self.value["kind"] != "Pod"
            && has(["startTime", "startedAt"])
            && !has(["completionTime", "finishedAt"])
    }

    /// For a Job or a Pod.
    pub fn is_finished(&self) -> bool {
        let status = &self.value["status"];
        let has_ended = |condition: &Value| {
            condition["status"] == "True"
                && (condition["type"] == "Complete" || condition["type"] == "Failed")
        };
        match self.value["kind"].as_str() {
            Some("Job") => items(&status["conditions"]).any(has_ended),
            Some("Pod") => status["phase"] == "Succeeded" || status["phase"] == "Failed",
            _ => false,
        }
    }
}

pub fn has_running_container(pod: &Value) -> bool {
    let status = &pod["status"];
    let mut containers =
        items(&status["containerStatuses"]).chain(items(&status["initContainerStatuses"]));
    containers.any(|container| container["state"]["running"].is_object())
}
