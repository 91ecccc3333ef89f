//! What mfd, Helm, Argo CD and Flux let an object say about its own deletion.

use serde_json::Value;

const SYNC_OPTIONS: &str = "argocd.argoproj.io/sync-options";

/// Each key, and an item of its value.
pub const KEEP_MARKS: [(&str, &str); 5] = [
    ("mfd/keep", "true"),
    ("helm.sh/resource-policy", "keep"),
    (SYNC_OPTIONS, "Prune=false"),
    (SYNC_OPTIONS, "Delete=false"),
    ("kustomize.toolkit.fluxcd.io/prune", "disabled"),
];

const REPLACE_MARKS: [(&str, &str); 4] = [
    ("mfd/replace", "true"),
    (SYNC_OPTIONS, "Replace=true"),
    (SYNC_OPTIONS, "Force=true"),
    ("kustomize.toolkit.fluxcd.io/force", "enabled"),
];

/// Flux takes its marks as labels too.
fn has_mark(object: &Value, marks: &[(&str, &str)]) -> bool {
    marks.iter().any(|(key, wanted)| {
        let values = ["annotations", "labels"].map(|field| object["metadata"][field][key].as_str());
        let mut items = values
            .into_iter()
            .flatten()
            .flat_map(|value| value.split(','));
        items.any(|item| item.trim().eq_ignore_ascii_case(wanted))
    })
}

pub fn is_marked_keep(object: &Value) -> bool {
    has_mark(object, &KEEP_MARKS)
}

/// It may be deleted and made again, where it cannot be changed.
pub fn is_marked_replace(object: &Value) -> bool {
    has_mark(object, &REPLACE_MARKS)
}
