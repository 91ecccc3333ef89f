//! The changes that would erase data. A rollback makes none of them.

use serde_json::{Value, json};

use super::{fields, items};
use crate::render::manifests::Manifest;

const DATA_KINDS: [&str; 4] = [
    "PersistentVolumeClaim",
    "PersistentVolume",
    "Namespace",
    "CustomResourceDefinition",
];

const LIMITS: [&str; 10] = [
    "enum",
    "pattern",
    "format",
    "minimum",
    "maximum",
    "minLength",
    "maxLength",
    "minItems",
    "maxItems",
    "x-kubernetes-validations",
];

/// Deleting it destroys data.
pub(super) fn holds_data(manifest: &Manifest) -> bool {
    DATA_KINDS.iter().any(|kind| manifest.is(kind))
}

/// Whether a StatefulSet takes its claims along, `whenDeleted` or `whenScaled`.
pub(super) fn deletes_claims(object: &Value, when: &str) -> bool {
    object["spec"]["persistentVolumeClaimRetentionPolicy"][when] == "Delete"
}

/// Changes an earlier state of an object so that going back to it loses nothing.
pub fn spare_data(earlier: &mut Value, live: &Value) {
    let live_spec = &live["spec"];
    let has_grown = live_spec["replicas"].as_u64() > earlier["spec"]["replicas"].as_u64();
    match earlier["kind"].as_str() {
        Some("CustomResourceDefinition") => earlier["spec"] = widened(live_spec, &earlier["spec"]),
        Some("PersistentVolumeClaim") if live_spec["resources"].is_object() => {
            earlier["spec"]["resources"] = live_spec["resources"].clone();
        }
        Some("PersistentVolume") if live_spec["persistentVolumeReclaimPolicy"] == "Retain" => {
            earlier["spec"]["persistentVolumeReclaimPolicy"] = json!("Retain");
        }
        Some("StatefulSet") if deletes_claims(earlier, "whenScaled") && has_grown => {
            earlier["spec"]["replicas"] = live_spec["replicas"].clone();
        }
        _ => {}
    }
}

/// A definition's present spec, with all that an earlier one allowed.
fn widened(live: &Value, earlier: &Value) -> Value {
    let mut spec = live.clone();
    let Some(versions) = spec["versions"].as_array_mut() else {
        return spec;
    };
    for old in items(&earlier["versions"]) {
        match versions
            .iter_mut()
            .find(|version| version["name"] == old["name"])
        {
            Some(version) => {
                version["served"] = json!(version["served"] == true || old["served"] == true);
                if let Some(schema) = version.pointer_mut("/schema/openAPIV3Schema") {
                    widen_schema(schema, &old["schema"]["openAPIV3Schema"]);
                }
            }
            None => {
                let mut version = old.clone();
                version["storage"] = json!(false);
                versions.push(version);
            }
        }
    }
    spec
}

fn widen_schema(schema: &mut Value, old: &Value) {
    if !schema.is_object() || schema["type"] != old["type"] {
        return;
    }
    // A schema has either properties or additionalProperties.
    if schema["additionalProperties"].is_null() {
        for (name, old_property) in fields(&old["properties"]) {
            match schema["properties"].get_mut(name) {
                Some(property) => widen_schema(property, old_property),
                None => schema["properties"][name] = old_property.clone(),
            }
        }
    }
    for key in ["items", "additionalProperties"] {
        if let Some(inner) = schema.get_mut(key) {
            widen_schema(inner, &old[key]);
        }
    }
    const PRESERVES: &str = "x-kubernetes-preserve-unknown-fields";
    if old[PRESERVES] == true {
        schema[PRESERVES] = json!(true);
    }
    // These limit what may be written, and erase nothing that has been.
    for key in LIMITS {
        match (old.get(key), schema.as_object_mut()) {
            (None, Some(schema)) => drop(schema.remove(key)),
            (Some(limit), _) if key != "enum" => schema[key] = limit.clone(),
            _ => {}
        }
    }
    if let Some(values) = schema.get_mut("enum").and_then(Value::as_array_mut) {
        let missing: Vec<Value> = items(&old["enum"])
            .filter(|value| !values.contains(value))
            .cloned()
            .collect();
        values.extend(missing);
    }
    if let Some(required) = schema.get_mut("required").and_then(Value::as_array_mut) {
        required.retain(|name| items(&old["required"]).any(|old| old == name));
    }
}
