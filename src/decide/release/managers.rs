//! Whose an object's fields are, by the API server's `managedFields`.
//!
//! mfd takes over the fields of the deploy tool before it, since an apply could not remove them
//! otherwise. Those of a controller, or of a person's `kubectl edit`, stay theirs.

use serde_json::{Value, json};

use super::{fields, items, text};
use crate::render::manifests::KEEP_MARKS;

pub(super) const OWN_MANAGER: &str = "mfd";
/// krane applies as kubectl does.
const DEPLOY_TOOLS: [&str; 10] = [
    "kubectl",
    "kubectl-client-side-apply",
    "kubectl-last-applied",
    "helm",
    "helm-controller",
    "kustomize-controller",
    "argocd-controller",
    "argocd-application-controller",
    "Terraform",
    "HashiCorp",
];

fn entries(live: &Value) -> impl Iterator<Item = &Value> {
    items(&live["metadata"]["managedFields"]).filter(|entry| entry["subresource"].is_null())
}

fn is_deploy_tool(entry: &Value) -> bool {
    let manager = text(&entry["manager"]);
    // A Secret that was created by hand may have keys that no manifest knows.
    let is_from_a_file = ["kubectl-create", "kubectl-replace"].contains(&manager)
        && entry["fieldsV1"]["f:spec"].is_object();
    DEPLOY_TOOLS.contains(&manager) || manager.starts_with("terraform-provider-") || is_from_a_file
}

/// What one manager owns, as a tree of `f:NAME` and `k:KEY`.
pub(super) fn own_fields(live: &Value) -> Value {
    fields_of(live, OWN_MANAGER)
}

pub(super) fn fields_of(live: &Value, manager: &str) -> Value {
    let mut own = Value::Null;
    for entry in entries(live).filter(|entry| entry["manager"] == manager) {
        unite(&mut own, &entry["fieldsV1"]);
    }
    own
}

/// What is mfd's, or will be once it has taken the object over.
pub(super) fn stated_fields(live: &Value) -> Value {
    let mut stated = own_fields(live);
    for entry in entries(live).filter(|entry| is_deploy_tool(entry)) {
        unite(&mut stated, &entry["fieldsV1"]);
    }
    stated
}

/// Whether a controller, and no person, has last set the replica count.
pub(super) fn is_scaled_by_controller(live: &Value) -> bool {
    items(&live["metadata"]["managedFields"]).any(|entry| {
        entry["subresource"] == "scale" && !text(&entry["manager"]).starts_with("kubectl")
    })
}

/// Since mfd takes their fields at each write, one that has any has written after mfd.
pub(super) fn has_other_deploy_tool(live: &Value) -> bool {
    entries(live)
        .any(|entry| is_deploy_tool(entry) && split_keep_marks(&entry["fieldsV1"]).1 != json!({}))
}

/// Whether a person or a deploy tool owns a field, at a pointer into the tree of fields.
pub(super) fn is_set_by_hand(live: &Value, pointer: &str) -> bool {
    fields_set_by_hand(live).pointer(pointer).is_some()
}

/// What people and deploy tools own, as opposed to controllers.
pub(super) fn fields_set_by_hand(live: &Value) -> Value {
    let mut by_hand = Value::Null;
    for entry in entries(live) {
        if is_deploy_tool(entry) || text(&entry["manager"]).starts_with("kubectl") {
            unite(&mut by_hand, &entry["fieldsV1"]);
        }
    }
    by_hand
}

/// Such a manager owned all that it stated. Any other owns only what its write has changed.
pub(super) fn applies_server_side(live: &Value, manager: &str) -> bool {
    entries(live).any(|entry| entry["manager"] == manager && entry["operation"] == "Apply")
}

/// The next JSON patch that must come before `wanted` is applied, if any.
pub fn adoption_patch(live: &Value, wanted: &Value) -> Option<Value> {
    let managers = || Some(("/metadata/managedFields", taken_over(live)?));
    let (path, value) = selector(live, wanted)
        .or_else(managers)
        .or_else(|| strategy(live, wanted))?;
    let version = &live["metadata"]["resourceVersion"];
    Some(json!([
        {"op": "replace", "path": path, "value": value},
        {"op": "replace", "path": "/metadata/resourceVersion", "value": version},
    ]))
}

/// Once a Service's selector is mfd's, the earlier tool's keys would pass for a controller's.
fn selector(live: &Value, wanted: &Value) -> Option<(&'static str, Value)> {
    let stated = &wanted["spec"]["selector"];
    let has_more = fields(&live["spec"]["selector"]).any(|(key, _)| stated.get(key).is_none());
    let is_in_the_way = wanted["kind"] == "Service"
        && stated.is_object()
        && has_more
        && is_set_by_hand(live, "/f:spec/f:selector");
    is_in_the_way.then(|| ("/spec/selector", stated.clone()))
}

/// The server fills `rollingUpdate` in, and then refuses any other type of strategy beside it.
fn strategy(live: &Value, wanted: &Value) -> Option<(&'static str, Value)> {
    ["/spec/strategy", "/spec/updateStrategy"]
        .into_iter()
        .find_map(|path| {
            let (wanted, live) = (&wanted.pointer(path)?["type"], live.pointer(path)?);
            let is_in_the_way = live["type"] == "RollingUpdate" && !live["rollingUpdate"].is_null();
            (is_in_the_way && (wanted == "Recreate" || wanted == "OnDelete"))
                .then(|| (path, json!({"type": wanted})))
        })
}

/// `managedFields` with the deploy tools' fields as mfd's. `None` if there is nothing to take.
fn taken_over(live: &Value) -> Option<Value> {
    let mut own = json!({"manager": OWN_MANAGER, "operation": "Apply", "fieldsV1": {}});
    own["fieldsType"] = json!("FieldsV1");
    let mut kept = Vec::new();
    let mut has_taken = false;
    for entry in items(&live["metadata"]["managedFields"]) {
        let is_own = entry["manager"] == OWN_MANAGER;
        if !entry["subresource"].is_null() || !(is_own || is_deploy_tool(entry)) {
            kept.push(entry.clone());
            continue;
        }
        // A keep mark stays with the tool, so that a manifest without it does not take it off.
        let (marks, rest) = if is_own {
            (None, entry["fieldsV1"].clone())
        } else {
            split_keep_marks(&entry["fieldsV1"])
        };
        if let Some(marks) = marks {
            let mut remainder = entry.clone();
            remainder["fieldsV1"] = marks;
            kept.push(remainder);
        }
        has_taken |= rest != json!({}) && !(is_own && entry["operation"] == "Apply");
        unite(&mut own["fieldsV1"], &rest);
        if own["apiVersion"].is_null() {
            own["apiVersion"] = entry["apiVersion"].clone();
        }
    }
    kept.push(own);
    has_taken.then(|| json!(kept))
}

/// The keep marks among some fields, and all the others.
fn split_keep_marks(all: &Value) -> (Option<Value>, Value) {
    let (mut marks, mut rest) = (Value::Null, all.clone());
    for field in ["f:annotations", "f:labels"] {
        for (key, _) in KEEP_MARKS {
            let key = format!("f:{key}");
            let owned = rest
                .pointer_mut(&format!("/f:metadata/{field}"))
                .and_then(Value::as_object_mut);
            if let Some(mark) = owned.and_then(|owned| owned.remove(&key)) {
                marks["f:metadata"][field][key] = mark;
            }
        }
    }
    if marks == *all {
        rest = json!({});
    }
    ((!marks.is_null()).then_some(marks), rest)
}

fn unite(tree: &mut Value, more: &Value) {
    for (key, below) in fields(more) {
        if tree[key].is_null() {
            tree[key] = json!({});
        }
        unite(&mut tree[key], below);
    }
}
