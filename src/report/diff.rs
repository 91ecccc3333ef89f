//! What an apply would change in one object, field by field. A Secret's values are never shown.

use std::collections::BTreeSet;

use serde_json::Value;

use crate::decide::release::CHANGE_MARK;
use crate::domain::{Fences, clip};

const MAX_LINES: usize = 60;
/// These change by themselves. kubectl's annotation also holds a copy of a Secret's values.
const NOISE: [&str; 6] = [
    "status",
    "metadata.managedFields",
    "metadata.resourceVersion",
    "metadata.generation",
    "metadata.annotations.kubectl.kubernetes.io/last-applied-configuration",
    "metadata.creationTimestamp",
];

pub fn lines(label: &str, before: Option<&Value>, after: &Value, is_secret: bool) -> Vec<String> {
    let Some(before) = before else {
        return vec![format!("+ {label}")];
    };
    let mut changes = Vec::new();
    compare("", before, after, &mut |path, old, new| {
        let shown = |value: &Value| {
            if value.is_null() {
                "(none)".to_owned()
            } else {
                clip(&value.to_string(), 200)
            }
        };
        changes.push(if is_secret {
            format!("    {path} changes")
        } else {
            format!("    {path}: {} → {}", shown(old), shown(new))
        });
    });
    if changes.len() > MAX_LINES {
        changes.splice(
            MAX_LINES..,
            [format!("    and {} more", changes.len() - MAX_LINES)],
        );
    }
    if !changes.is_empty() {
        changes.insert(0, format!("~ {label}"));
    }
    changes
}

fn compare(path: &str, old: &Value, new: &Value, changed: &mut impl FnMut(&str, &Value, &Value)) {
    match (old, new) {
        _ if old == new || NOISE.contains(&path) => {}
        _ if path.strip_prefix("metadata.annotations.") == Some(CHANGE_MARK) => {}
        _ if path
            .strip_prefix("metadata.annotations.")
            .is_some_and(Fences::is_annotation) => {}
        (Value::Object(_) | Value::Null, Value::Object(_) | Value::Null) => {
            let maps = [old, new].into_iter().filter_map(Value::as_object);
            for key in maps
                .flat_map(|fields| fields.keys())
                .collect::<BTreeSet<_>>()
            {
                compare(
                    format!("{path}.{key}").trim_start_matches('.'),
                    &old[key],
                    &new[key],
                    changed,
                );
            }
        }
        (Value::Array(olds), Value::Array(news)) => {
            for index in 0..olds.len().max(news.len()) {
                compare(
                    &format!("{path}[{index}]"),
                    &old[index],
                    &new[index],
                    changed,
                );
            }
        }
        _ => changed(path, old, new),
    }
}
