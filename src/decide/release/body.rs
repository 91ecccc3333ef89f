//! What is sent to the API server for an action.

use serde_json::{Value, json};

use super::{Action, Intent, LiveObject, PROTECTED_NAMESPACES, Planner};
use crate::domain::{Fence, Stored};
use crate::render::manifests::Manifest;

/// No stored object has this version, so an apply that names it can only create.
const NO_VERSION: &str = "1";

impl Planner {
    /// The manifest with its fence. It holds only for the state that the action was planned for.
    pub fn body(&self, action: &Action) -> Value {
        let mut object = action.manifest.object.clone();
        let metadata = &mut object["metadata"];
        metadata["annotations"][Fence::ANNOTATION] = json!(self.fence.encode());
        let Some(live) = action.live.as_ref().map(|live| &live.value) else {
            metadata["annotations"][Fence::OF_CREATOR] = json!(self.fence.encode());
            metadata["resourceVersion"] = json!(NO_VERSION);
            return object;
        };
        if let Some(creator) = live["metadata"]["annotations"][Fence::OF_CREATOR].as_str() {
            metadata["annotations"][Fence::OF_CREATOR] = json!(creator);
        }
        metadata["resourceVersion"] = live["metadata"]["resourceVersion"].clone();
        // Leaving the count out would reset it to 1 wherever mfd was its only owner.
        let replicas = &live["spec"]["replicas"];
        if !replicas.is_null()
            && object["spec"].is_object()
            && self.keeps_replicas(&action.manifest)
        {
            object["spec"]["replicas"] = replicas.clone();
        }
        object
    }

    fn keeps_replicas(&self, workload: &Manifest) -> bool {
        let has_count = workload.is("Deployment") || workload.is("StatefulSet");
        if has_count && workload.object["spec"]["replicas"].is_null() {
            return true;
        }
        let live = self
            .autoscalers
            .iter()
            .filter(|scaler| self.autoscaler_stays(scaler));
        let own = self.wanted.iter().filter(|manifest| {
            ["HorizontalPodAutoscaler", "ScaledObject"].contains(&manifest.kind())
        });
        let mut scalers = live
            .map(|scaler| &scaler.value)
            .chain(own.map(|manifest| &manifest.object));
        scalers.any(|scaler| {
            let target = &scaler["spec"]["scaleTargetRef"];
            target["name"] == workload.name()
                && target["kind"].as_str().unwrap_or("Deployment") == workload.kind()
        })
    }

    /// One of this step's that the release no longer holds is about to go. A rollback deletes none
    /// that was only adopted.
    fn autoscaler_stays(&self, scaler: &LiveObject) -> bool {
        let ours_since = if self.intent == Intent::Deploy {
            &scaler.written
        } else {
            &scaler.created
        };
        ours_since.is_none()
            || !self.rules.prunes
            || PROTECTED_NAMESPACES.contains(&self.rules.namespace.as_str())
    }
}
