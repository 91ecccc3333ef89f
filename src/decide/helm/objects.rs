//! What Helm does to one object.

use serde_json::Value;

use crate::decide::release::pod_template;

/// The fields by which Kubernetes knows the items of its lists, the most telling first.
const MERGE_KEYS: [&str; 4] = ["mountPath", "containerPort", "port", "name"];

/// Takes out of an object what the old manifest stated and the new one does not, as Helm will.
pub fn drop_removed(object: &mut Value, old: &Value, new: &Value) {
    match (object, old) {
        (Value::Object(fields), Value::Object(stated)) => {
            for (key, old) in stated.iter().filter(|(_, old)| !old.is_null()) {
                let Some(field) = fields.get_mut(key) else {
                    continue;
                };
                drop_removed(field, old, &new[key]);
                let has_foreign_keys = field.as_object().is_some_and(|rest| !rest.is_empty());
                if new[key].is_null() && !has_foreign_keys {
                    fields.remove(key);
                }
            }
        }
        (Value::Array(items), Value::Array(stated)) => {
            let Some(key) = MERGE_KEYS
                .into_iter()
                .find(|key| stated.iter().all(|item| !item[key].is_null()))
            else {
                return;
            };
            for old in stated {
                match new
                    .as_array()
                    .into_iter()
                    .flatten()
                    .find(|new| new[key] == old[key])
                {
                    Some(new) => {
                        for item in items.iter_mut().filter(|item| item[key] == old[key]) {
                            drop_removed(item, old, new);
                        }
                    }
                    None => items.retain(|item| item[key] != old[key]),
                }
            }
        }
        _ => {}
    }
}

/// Helm does not say when it has written an object, so that is told from the object.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Arrival {
    Written,
    /// Helm has nothing to write, or nothing that would start pods.
    Unchanged,
    /// Its manifest has changed, in a way that may leave it as it is.
    Unsure,
    Pending,
}

/// `before` is the object before Helm began, and `earlier` its manifests in the last revision and
/// in the last that was deployed.
pub fn arrival(
    manifest: &Value,
    earlier: &[&Value],
    before: Option<&Value>,
    live: &Value,
) -> Arrival {
    let is_custom = manifest["apiVersion"]
        .as_str()
        .is_some_and(|version| version.contains('.'));
    let judged = |object: &'_ Value| -> Option<Value> {
        pod_template(object)
            .or(is_custom.then_some(&object["spec"]))
            .cloned()
    };
    if before.is_none_or(|before| judged(before) != judged(live)) {
        Arrival::Written
    } else if images(manifest) != images(live) {
        Arrival::Pending
    } else if earlier.is_empty()
        || earlier
            .iter()
            .any(|earlier| judged(earlier) != judged(manifest))
    {
        Arrival::Unsure
    } else {
        Arrival::Unchanged
    }
}

fn images(object: &Value) -> Vec<&Value> {
    let containers =
        pod_template(object).and_then(|template| template["spec"]["containers"].as_array());
    containers
        .into_iter()
        .flatten()
        .map(|container| &container["image"])
        .collect()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn what_others_have_added_stays_when_the_chart_drops_its_own() {
        let old =
            json!({"notes": {"a": 1}, "env": [{"name": "A"}, {"name": "B", "value": "1"}], "x": 1});
        let mut object = json!({
            "notes": {"a": 1, "b": 1},
            "env": [{"name": "A"}, {"name": "B", "value": "1"}, {"name": "C"}],
            "x": 1,
        });
        drop_removed(&mut object, &old, &json!({"env": [{"name": "B"}]}));
        assert_eq!(
            object,
            json!({"notes": {"b": 1}, "env": [{"name": "B"}, {"name": "C"}]})
        );
    }

    #[test]
    fn a_workload_is_not_judged_before_helm_has_written_it() {
        let web = |image: &str, port: u32| json!({"apiVersion": "apps/v1", "spec": {"template": {"spec": {"containers": [{"image": image, "port": port}]}}}});
        let old = web("1", 1);
        for (manifest, live, expected) in [
            (web("2", 1), web("1", 1), Arrival::Pending),
            (web("2", 1), web("mirror/2", 1), Arrival::Written),
            (web("1", 2), web("1", 1), Arrival::Unsure),
            (web("1", 1), web("1", 1), Arrival::Unchanged),
        ] {
            assert_eq!(arrival(&manifest, &[&old], Some(&old), &live), expected);
        }
    }
}
