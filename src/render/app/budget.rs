//! When an app's PodDisruptionBudget must give way to somebody else's.

use serde::Deserialize;
use serde_json::Value;

use crate::domain::{Labels, Selector};
use crate::render::manifests::Manifest;

pub(super) const MANAGED_BY: &str = "app.kubernetes.io/managed-by";

/// mfd's own budgets never have minAvailable, so a person has put it there.
pub fn is_taken_over(live: &Value) -> bool {
    live["kind"] == "PodDisruptionBudget"
        && live["metadata"]["labels"][MANAGED_BY] == "mfd"
        && !live["spec"]["minAvailable"].is_null()
}

/// Kubernetes refuses to evict a pod that two budgets cover, so any other budget for the same pods
/// stands alone.
pub fn gives_way(own: &Manifest, others: &[&Value]) -> bool {
    if !own.is("PodDisruptionBudget") || own.object["metadata"]["labels"][MANAGED_BY] != "mfd" {
        return false;
    }
    // A process's pods have the labels of its other objects.
    let labels = Labels::deserialize(&own.object["metadata"]["labels"]).unwrap_or_default();
    others.iter().any(|other| {
        if other["metadata"]["name"] == own.name() {
            !other["spec"]["minAvailable"].is_null()
        } else {
            Selector::deserialize(&other["spec"]["selector"])
                .is_ok_and(|selector| selector.matches(&labels))
        }
    })
}
