//! What an apply would change in one object, as a unified diff of its YAML.

use std::collections::HashSet;
use std::time::Duration;

use serde_json::{Value, json};
use similar::TextDiff;

use super::Masks;
use crate::decide::release::CHANGE_MARK;
use crate::domain::Fences;

const HIDDEN: &str = "(hidden)";
/// These change by themselves.
const NOISE: [&str; 5] = [
    "managedFields",
    "resourceVersion",
    "generation",
    "creationTimestamp",
    "uid",
];
/// It also holds a copy of a Secret's values.
const LAST_APPLIED: &str = "kubectl.kubernetes.io/last-applied-configuration";

#[derive(Default)]
pub struct Differ {
    pub masks: Masks,
    /// Some values come from the environment, and nothing says which of the old ones did.
    pub hides_old_values: bool,
    /// The same for all of them, as in a rollback.
    pub hides_content: bool,
}

pub fn differs(before: Option<&Value>, after: &Value) -> bool {
    before.is_none_or(|before| without_noise(before) != without_noise(after))
}

/// A line that is no part of an object's diff.
pub fn remark(text: impl std::fmt::Display) -> String {
    format!("# {text}")
}

/// The object itself is left out: it may hold values that this run does not know to hide.
pub fn deletion(label: &str, reason: &str) -> Vec<String> {
    vec![
        format!("--- {label}"),
        format!("+++ /dev/null (delete: {reason})"),
    ]
}

/// For a file in git. It has no lines of context, since they could hold a secret.
pub fn of_file(name: &str, old: &str, new: &str) -> Vec<String> {
    let diff = TextDiff::from_lines(old, new)
        .unified_diff()
        .context_radius(0)
        .missing_newline_hint(false)
        .header(name, &format!("{name} (update)"))
        .to_string();
    diff.lines().map(str::to_owned).collect()
}

impl Differ {
    /// `action` is what is done to the object.
    pub fn lines(
        &self,
        label: &str,
        action: &str,
        before: Option<&Value>,
        after: &Value,
    ) -> Vec<String> {
        let mut lines = vec![
            format!("--- {}", if before.is_some() { label } else { "/dev/null" }),
            format!("+++ {label} ({action})"),
        ];
        if self.hides_content {
            return lines;
        }
        let (mut old, mut new) = (before.map(without_noise), without_noise(after));
        if new["kind"] == "Secret" {
            hide_secret(old.as_mut(), &mut new);
        } else if let Some(old) = &mut old {
            let mut present = HashSet::new();
            collect_texts(&new, &mut present);
            if self.hides_old_values || present.iter().any(|text| self.masks.hide(text) != **text) {
                hide_all_but(old, &present);
            }
        }
        // Before YAML has folded or escaped a value past what its mask matches.
        let yaml = |mut object: Value| {
            self.masks.hide_in(&mut object);
            serde_saphyr::to_string(&object).unwrap_or_else(|_| format!("{object:#}\n"))
        };
        let (old, new) = (old.map(yaml).unwrap_or_default(), yaml(new));
        // The search for the shortest diff takes the square of the changed lines. One that is cut short
        // is longer, and as true.
        let hunks = TextDiff::configure()
            .timeout(Duration::from_millis(200))
            .diff_lines(&old, &new)
            .unified_diff()
            .missing_newline_hint(false)
            .to_string();
        lines.extend(hunks.lines().map(str::to_owned));
        lines
    }
}

fn without_noise(object: &Value) -> Value {
    let mut object = object.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    if let Some(Value::Object(metadata)) = object.get_mut("metadata") {
        if let Some(Value::Object(annotations)) = metadata.get_mut("annotations") {
            annotations.retain(|key, _| {
                key != LAST_APPLIED && key != CHANGE_MARK && !Fences::is_annotation(key)
            });
        }
        metadata.retain(|key, value| {
            !NOISE.contains(&key.as_str()) && !value.is_null() && *value != json!({})
        });
    }
    object
}

/// Its annotations too, in which other tools keep copies.
fn hide_secret(mut old: Option<&mut Value>, new: &mut Value) {
    for path in ["/data", "/stringData", "/metadata/annotations"] {
        let mut earlier = old.as_mut().and_then(|old| old.pointer_mut(path));
        for (key, value) in new
            .pointer_mut(path)
            .and_then(Value::as_object_mut)
            .into_iter()
            .flatten()
        {
            let has_changed = earlier
                .as_ref()
                .and_then(|earlier| earlier.get(key))
                .is_some_and(|was| was != value);
            *value = json!(if has_changed {
                "(hidden, changed)"
            } else {
                HIDDEN
            });
        }
        for value in earlier
            .iter_mut()
            .filter_map(|earlier| earlier.as_object_mut())
            .flat_map(|entries| entries.values_mut())
        {
            *value = json!(HIDDEN);
        }
    }
}

fn collect_texts<'a>(value: &'a Value, texts: &mut HashSet<&'a str>) {
    match value {
        Value::String(text) => drop(texts.insert(text)),
        Value::Array(items) => items.iter().for_each(|item| collect_texts(item, texts)),
        Value::Object(fields) => fields
            .values()
            .for_each(|field| collect_texts(field, texts)),
        _ => {}
    }
}

/// Every report names images anyway.
fn hide_all_but(value: &mut Value, present: &HashSet<&str>) {
    match value {
        Value::String(text) if !present.contains(text.as_str()) => *text = HIDDEN.to_owned(),
        Value::Array(items) => items
            .iter_mut()
            .for_each(|item| hide_all_but(item, present)),
        Value::Object(fields) => {
            for (_, field) in fields.iter_mut().filter(|(key, _)| *key != "image") {
                hide_all_but(field, present);
            }
        }
        _ => {}
    }
}

/// As a block of Markdown within `most_bytes`, which no line of it can close.
pub fn markdown(lines: &[String], most_bytes: usize) -> String {
    let text = super::text::plain(&lines.join("\n"));
    let longest = text.split(|c| c != '`').map(str::len).max().unwrap_or(0);
    let fence = "`".repeat(longest.clamp(2, 250) + 1);
    let room = most_bytes.saturating_sub(2 * fence.len() + 100);
    let mut shown = String::new();
    for line in text.lines() {
        // GitHub reads no fence longer than 255.
        let line = line.replace(&fence, "```…");
        if shown.len() + line.len() >= room {
            return format!(
                "{fence}diff\n{shown}{fence}\n\n_The rest is cut for size. The log has \
                    all of it._\n"
            );
        }
        shown += &format!("{line}\n");
    }
    format!("{fence}diff\n{shown}{fence}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn config(data: Value) -> Value {
        json!({
            "kind": "ConfigMap",
            "metadata": {"name": "a", "resourceVersion": data.to_string()},
            "data": data,
        })
    }

    #[test]
    fn a_long_value_is_whole_and_a_file_differs_by_its_lines() {
        let long = "x".repeat(5000);
        let (before, after) = (
            config(json!({"file": "a\nb\nc\n", "long": ""})),
            config(json!({"file": "a\nB\nc\n", "long": long})),
        );
        let lines = Differ::default().lines("configmap/a", "update", Some(&before), &after);
        let changed: Vec<String> = lines
            .iter()
            .filter(|line| line.starts_with(['-', '+']))
            .map(|line| line.replace(' ', ""))
            .collect();
        assert_eq!(
            changed[..4],
            ["---configmap/a", "+++configmap/a(update)", "-b", "+B"]
        );
        assert!(lines.concat().contains(&long));
    }

    #[test]
    fn neither_the_new_nor_the_old_value_of_a_secret_shows() {
        let mut differ = Differ::default();
        differ.masks.add(&"new-password".into());
        let secret = |value: &str| json!({"kind": "Secret", "data": {"key": value}, "metadata": {"annotations": {"copy": value}}});
        let setting = |value: &str| config(json!({"url": format!("db://{value}")}));
        for object in [&secret as &dyn Fn(&str) -> Value, &setting] {
            for before in [None, Some(object("old-password"))] {
                let text = differ
                    .lines("a", "update", before.as_ref(), &object("new-password"))
                    .join("\n");
                assert!(
                    text.contains("\n+ ") && !text.contains("password"),
                    "{text}"
                );
            }
        }
    }

    #[test]
    fn no_line_closes_its_block() {
        assert_eq!(
            markdown(&[" ```".to_owned()], 1000),
            "````diff\n ```\n````\n"
        );
        assert!(markdown(&vec!["+ line".to_owned(); 1000], 500).len() <= 500);
    }
}
