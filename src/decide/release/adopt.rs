//! Takes over the fields that an apply could not remove: those of `kubectl apply`, and a default that is in the way.

use serde_json::{Value, json};

/// Other managers, such as `kubectl-edit` or a controller, keep what is theirs.
const APPLIERS: [&str; 3] = ["kubectl-client-side-apply", "kubectl", "mfd"];

/// The next JSON patch that must come before `wanted` is applied, if any.
pub fn adoption_patch(live: &Value, wanted: &Value) -> Option<Value> {
    let (path, value) = managers(live)
        .map(|managers| ("/metadata/managedFields", managers))
        .or_else(|| strategy(live, wanted))?;
    Some(json!([
        {"op": "replace", "path": path, "value": value},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": live["metadata"]["resourceVersion"]},
    ]))
}

/// The server fills `rollingUpdate` in, and then refuses any other type of strategy beside it.
fn strategy(live: &Value, wanted: &Value) -> Option<(&'static str, Value)> {
    ["/spec/strategy", "/spec/updateStrategy"]
        .into_iter()
        .find_map(|path| {
            let wanted = wanted
                .pointer(path)
                .filter(|wanted| wanted["type"] == "Recreate" || wanted["type"] == "OnDelete")?;
            let live = live.pointer(path)?;
            (live["type"] == "RollingUpdate" && !live["rollingUpdate"].is_null())
                .then(|| (path, json!({"type": wanted["type"]})))
        })
}

/// With the appliers' fields as mfd's. `None` if there is nothing to take over.
fn managers(live: &Value) -> Option<Value> {
    let is_applier = |entry: &&Value| {
        entry["subresource"].is_null() && APPLIERS.iter().any(|name| entry["manager"] == *name)
    };
    let (taken, mut kept): (Vec<&Value>, Vec<&Value>) = live["metadata"]["managedFields"]
        .as_array()?
        .iter()
        .partition(is_applier);
    if taken
        .iter()
        .all(|entry| entry["manager"] == "mfd" && entry["operation"] == "Apply")
    {
        return None;
    }
    let mut own = json!({"manager": "mfd", "operation": "Apply", "apiVersion": taken[0]["apiVersion"], "fieldsType": "FieldsV1", "fieldsV1": {}});
    for entry in &taken {
        unite(&mut own["fieldsV1"], &entry["fieldsV1"]);
    }
    kept.push(&own);
    Some(json!(kept))
}

fn unite(fields: &mut Value, more: &Value) {
    for (key, below) in more.as_object().into_iter().flatten() {
        if fields[key].is_null() {
            fields[key] = json!({});
        }
        unite(&mut fields[key], below);
    }
}
