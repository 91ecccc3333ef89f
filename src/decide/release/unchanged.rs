//! Whether an object can be left out of an apply. Where that is not certain, it is written.

use super::drift::{differs, owned_item};
use super::managers::{adoption_patch, own_fields};
use super::settings::{CHANGE_MARK, TEMPLATE_MARKS};
use super::stored_data::holds_data;
use super::{LiveObject, Planner, digest, fields, items};
use crate::domain::Fences;
use crate::domain::Stamp;
use crate::render::manifests::Manifest;
use serde_json::Value;
use serde_json::json;

impl Planner {
    pub(super) fn is_unchanged(&self, manifest: &Manifest, live: &LiveObject) -> bool {
        // A rollback spares data, so what it writes to these is not what its record says.
        let may_differ = holds_data(manifest) || !manifest.object["stringData"].is_null();
        if may_differ
            || manifest.is_hook()
            || manifest.is("Job")
            || manifest.is("Pod")
            || live.is_being_deleted()
        {
            return false;
        }
        // Under a former name, the fence must be written anew.
        let has_own_fence = live.fences.was_last_written_by(&self.fence.owner)
            && Fences::on(&live.value, "").as_ref() == Ok(&live.fences);
        has_own_fence
            && self
                .written(live)
                .is_some_and(|written| self.is_same_since(manifest, written))
            && self.has_not_drifted(manifest, live)
    }

    /// Whether the write at this time was of this very manifest, and no run can undo it.
    ///
    /// Every release since must have held the same. Any run that has it differently is then older
    /// than the write, and stops at its fence. One of them must also have passed: a run that fails
    /// may write what its own record does not say, as a rollback with no mark of its own does.
    pub(super) fn is_same_since(&self, manifest: &Manifest, written: &Stamp) -> bool {
        let own = digest(&manifest.object.to_string());
        let since = || {
            self.records
                .iter()
                .filter(|record| (written..=&self.fence.time).contains(&&record.heading.time))
        };
        since().all(|record| record.digests.contains(&own)) && since().any(|record| record.is_good)
    }

    fn has_not_drifted(&self, manifest: &Manifest, live: &LiveObject) -> bool {
        let mut wanted = manifest.object.clone();
        self.mark_settings(manifest, Some(live), &mut wanted);
        self.leave_to_controllers(manifest, live, &mut wanted);
        if adoption_patch(&live.value, &wanted).is_some() {
            return false;
        }
        let owned = own_fields(&live.value);
        live.fences.write_to(&mut wanted["metadata"]["annotations"]);
        if owns_more(&owned, &wanted) {
            return false;
        }
        // The fences are no part of the manifest, and `is_unchanged` has compared them.
        Fences::default().write_to(&mut wanted["metadata"]["annotations"]);
        // These depend on more than the manifest, so to own them proves nothing.
        for (parent, key) in [
            ("/spec", "replicas"),
            ("/metadata/annotations", CHANGE_MARK),
            ("/spec/template/metadata/annotations", TEMPLATE_MARKS),
        ] {
            let present = live
                .value
                .pointer(parent)
                .and_then(|parent| parent.get(key));
            if take(&mut wanted, parent, key)
                .is_some_and(|value| !value.is_null() && Some(&value) != present)
            {
                return false;
            }
        }
        // The server keeps no owner for these.
        for (parent, key) in [
            ("", "apiVersion"),
            ("", "kind"),
            ("", "status"),
            ("/metadata", "name"),
            ("/metadata", "namespace"),
            ("/metadata", "creationTimestamp"),
        ] {
            take(&mut wanted, parent, key);
        }
        for (parent, key) in [
            ("/metadata", "annotations"),
            ("/metadata", "labels"),
            ("", "metadata"),
        ] {
            if wanted
                .pointer(parent)
                .is_some_and(|parent| parent[key] == json!({}))
            {
                take(&mut wanted, parent, key);
            }
        }
        // All of mfd's owners apply as one manager, so what it owns may have another's values. A
        // value that the server has respelt costs a write, and no more.
        !differs(&wanted, &live.value, &Value::Null)
            && !has_other_shape(&wanted, &live.value)
            && is_owned(&wanted, &owned)
    }
}

fn take(object: &mut Value, parent: &str, key: &str) -> Option<Value> {
    object.pointer_mut(parent)?.as_object_mut()?.remove(key)
}

/// A later release can only remove a field that mfd owns, so one that has been taken is taken back.
fn is_owned(wanted: &Value, owned: &Value) -> bool {
    let is_owned_whole = owned.as_object().is_some_and(|below| below.is_empty());
    match wanted {
        _ if is_owned_whole => true,
        // The server also notes who has stated a null or an empty map, and a list that has no keys.
        _ if owned.is_null() => *wanted == json!([]),
        Value::Object(entries) => entries
            .iter()
            .all(|(key, value)| is_owned(value, &owned[format!("f:{key}")])),
        Value::Array(list) => list.iter().all(|item| {
            if item.is_object() {
                is_owned(item, owned_item(item, owned))
            } else {
                !owned[format!("v:{item}")].is_null()
            }
        }),
        _ => true,
    }
}

/// An apply removes what mfd owns and no longer states, such as a field that it has taken over.
fn owns_more(owned: &Value, stated: &Value) -> bool {
    let mut matched = 0;
    for item in items(stated).filter(|item| item.is_object()) {
        let below = owned_item(item, owned);
        if owns_more(below, item) {
            return true;
        }
        matched += usize::from(!below.is_null());
    }
    let keyed = fields(owned).filter(|(key, _)| key.starts_with("k:"));
    keyed.count() > matched
        || fields(owned).any(|(key, below)| match key.split_once(':') {
            Some(("f", name)) => stated.get(name).is_none_or(|value| owns_more(below, value)),
            Some(("v", json)) => {
                let value = serde_json::from_str::<Value>(json).ok();
                items(stated).all(|item| Some(item) != value.as_ref())
            }
            _ => false,
        })
}

/// An empty selector or list means something, and so does the order of containers or variables. An
/// apply would restore both.
fn has_other_shape(wanted: &Value, live: &Value) -> bool {
    match wanted {
        Value::Object(entries) if entries.is_empty() => fields(live).next().is_some(),
        Value::Object(entries) => entries
            .iter()
            .any(|(key, value)| has_other_shape(value, &live[key])),
        Value::Array(list) if list.is_empty() => items(live).next().is_some(),
        Value::Array(list) => list
            .iter()
            .zip(items(live))
            .any(|(item, found)| item["name"] != found["name"] || has_other_shape(item, found)),
        _ => false,
    }
}
