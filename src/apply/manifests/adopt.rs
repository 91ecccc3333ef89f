//! Takes over the fields that `kubectl apply` owns. Otherwise a field that a manifest drops would stay for ever.

use serde_json::{Value, json};

/// Other managers, such as `kubectl-edit` or a controller, keep what is theirs.
const APPLIERS: [&str; 3] = ["kubectl-client-side-apply", "kubectl", "mfd"];

/// The JSON patch that makes their fields mfd's. `None` if there is nothing to take over.
pub(super) fn patch(live: &Value) -> Option<Value> {
    let is_applier = |entry: &&Value| entry["subresource"].is_null() && APPLIERS.iter().any(|name| entry["manager"] == *name);
    let (taken, mut kept): (Vec<&Value>, Vec<&Value>) = live["metadata"]["managedFields"].as_array()?.iter().partition(is_applier);
    if taken.iter().all(|entry| entry["manager"] == "mfd" && entry["operation"] == "Apply") {
        return None;
    }
    let mut own =
        json!({"manager": "mfd", "operation": "Apply", "apiVersion": taken[0]["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": {}});
    taken.iter().for_each(|entry| unite(&mut own["fieldsV1"], &entry["fieldsV1"]));
    kept.push(&own);
    Some(json!([
        {"op": "replace", "path": "/metadata/managedFields", "value": kept},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
    ]))
}

fn unite(fields: &mut Value, more: &Value) {
    for (key, below) in more.as_object().into_iter().flatten() {
        if fields[key].is_null() {
            fields[key] = json!({});
        }
        unite(&mut fields[key], below);
    }
}
