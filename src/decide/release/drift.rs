//! Whether a live object is still what its release applied. It takes no write access to tell.

use serde_json::Value;

use super::managers::{
    OWN_MANAGER, applies_server_side, fields_of, fields_set_by_hand, is_scaled_by_controller,
    own_fields,
};
use super::{LiveObject, Planner, Verb, fields, items};
use crate::decide::verdict::meaning;
use crate::domain::Fences;
use crate::render::manifests::Manifest;

impl Planner {
    pub(super) fn compare(
        &self,
        manifest: &Manifest,
        live: Option<&LiveObject>,
    ) -> (Verb, &'static str) {
        let time = &self.fence.time;
        let is_good = self
            .records
            .iter()
            .any(|record| record.heading.time == *time && record.is_good);
        // A Job that has done its work may be removed, and a rollback runs none.
        if manifest.is_hook() || (manifest.is("Job") && is_good) {
            return (Verb::Leave, "it has had its turn");
        }
        let Some(live) = live.filter(|live| !live.is_being_deleted()) else {
            return (Verb::Create, "it does not exist");
        };
        match self.written(live) {
            Some(written) if written < time && !self.is_same_since(manifest, written) => {
                return (Verb::Update, "the release was never applied to it");
            }
            Some(written) if written > time => {
                return (Verb::Update, "a later release has been applied to it");
            }
            None if !is_good => return (Verb::Adopt, "the release was never applied to it"),
            _ => {}
        }
        let mut wanted = manifest.object.clone();
        self.leave_to_controllers(manifest, live, &mut wanted);
        drop_what_is_not_compared(&mut wanted);
        if let Some(annotations) = wanted["metadata"]["annotations"].as_object_mut() {
            annotations.retain(|key, _| !Fences::is_annotation(key));
        }
        let owned = own_fields(&live.value);
        // All of mfd's owners apply as one manager.
        let as_applied = if live.fences.was_last_written_by(&self.fence.owner) {
            &owned
        } else {
            &Value::Null
        };
        if differs(&wanted, &live.value, as_applied)
            || is_widened(&wanted, &live.value, OWN_MANAGER, &owned)
        {
            (Verb::Update, "it has been changed since")
        } else {
            (Verb::Leave, "it is as the release has it")
        }
    }
}

fn drop_what_is_not_compared(wanted: &mut Value) {
    if let Some(wanted) = wanted.as_object_mut() {
        wanted.retain(|key, _| !["apiVersion", "status"].contains(&key.as_str()));
    }
    wanted["metadata"]["namespace"] = Value::Null;
}

/// As [`Planner::compare`], for an object that Helm has applied.
pub fn differs_from_helms(manifest: &Manifest, live: &Value) -> bool {
    let mut manifest = manifest.clone();
    manifest.set_other_namespace(None);
    let mut wanted = manifest.object;
    drop_what_is_not_compared(&mut wanted);
    if is_scaled_by_controller(live) {
        wanted["spec"]["replicas"] = live["spec"]["replicas"].clone();
    }
    let owned = fields_of(live, "helm");
    differs(&wanted, live, &owned) || is_widened(&wanted, live, "helm", &owned)
}

/// Whether a person has added to something that is written whole, such as a policy's rules or a
/// selector. Each stated value is then still there, but an apply would undo the edit.
fn is_widened(wanted: &Value, live: &Value, manager: &str, owned: &Value) -> bool {
    applies_server_side(live, manager)
        && is_rewritten("", wanted, live, owned, &fields_set_by_hand(live))
}

fn is_rewritten(key: &str, wanted: &Value, live: &Value, owned: &Value, by_hand: &Value) -> bool {
    let Some(below) = by_hand.as_object() else {
        return false;
    };
    // Their entries have owners of their own, so the map's first writer may be left with none.
    if matches!(key, "annotations" | "labels") {
        return false;
    }
    if below.is_empty() {
        return owned.is_null() && meaning(key, wanted) != meaning(key, live);
    }
    let in_a_field = fields(wanted).any(|(key, value)| {
        let field = format!("f:{key}");
        is_rewritten(key, value, &live[key], &owned[&field], &by_hand[&field])
    });
    in_a_field
        || items(wanted).any(|item| {
            let (owned, by_hand) = (owned_item(item, owned), owned_item(item, by_hand));
            // Two mounts of one volume have the same name.
            let namesakes =
                Vec::from_iter(items(live).filter(|found| found["name"] == item["name"]));
            !namesakes.is_empty()
                && namesakes
                    .iter()
                    .all(|found| is_rewritten("", item, found, owned, by_hand))
        })
}

/// Whoever changes or removes a field takes it from mfd. So one that is still mfd's is as it was
/// applied, even where the server or a webhook has respelt it.
pub(super) fn differs(wanted: &Value, live: &Value, owned: &Value) -> bool {
    let is_owned_whole = owned.as_object().is_some_and(|below| below.is_empty());
    match wanted {
        Value::Null => false,
        // Not so a map: one that has lost its last entry looks the same.
        _ if is_owned_whole && !wanted.is_object() => false,
        Value::Object(_) => fields(wanted)
            .any(|(key, value)| differs(value, &live[key], &owned[format!("f:{key}")])),
        // A list that has no keys is owned whole, and somebody else has written this one.
        Value::Array(list)
            if owned.is_null() && !list.is_empty() && list.len() != items(live).count() =>
        {
            true
        }
        Value::Array(list)
            if owned.is_null() && !list.is_empty() && list.iter().all(Value::is_string) =>
        {
            wanted != live
        }
        Value::Array(list) if list.iter().all(|item| !item.is_object()) => list
            .iter()
            .any(|item| items(live).all(|found| found != item)),
        Value::Array(list) => list.iter().any(|item| {
            let owned = owned_item(item, owned);
            let is_same_item =
                |found: &&Value| item["name"].is_null() || found["name"] == item["name"];
            items(live)
                .filter(is_same_item)
                .all(|found| differs(item, found, owned))
        }),
        // The server leaves out what is empty.
        _ if live.is_null() => owned.is_null() && !(wanted == "" || wanted == false || wanted == 0),
        _ => wanted != live,
    }
}

/// An item of a list is known by its key fields, as in `k:{"name":"app"}`.
pub(super) fn owned_item<'a>(item: &Value, owned: &'a Value) -> &'a Value {
    let is_its_key = |key: &str| {
        let key: Option<Value> = key
            .strip_prefix("k:")
            .and_then(|json| serde_json::from_str(json).ok());
        key.is_some_and(|key| {
            fields(&key).all(|(field, value)| item[field].is_null() || item[field] == *value)
        })
    };
    fields(owned)
        .find(|(key, _)| is_its_key(key))
        .map_or(&Value::Null, |(_, below)| below)
}
