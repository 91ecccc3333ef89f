//! A container that names a variable twice.
//!
//! `kubectl apply` takes one, and the kubelet gives it the last value. Server-side apply refuses
//! it, so each name is brought down to its last entry, and every value stays what it would be.

use std::collections::{HashMap, HashSet};

use serde_json::Value;

use crate::render::kubelet;

/// Where Pods, PodTemplates, CronJobs and the other workloads keep their containers.
const POD_SPECS: [&str; 4] = [
    "/spec",
    "/template/spec",
    "/spec/jobTemplate/spec/template/spec",
    "/spec/template/spec",
];
/// Values that refer to each other could otherwise double at each entry.
const MAX_INLINED_BYTES: usize = 256;

/// Fails with the name of a variable whose value only the kubelet can choose.
pub fn keep_last_entries(object: &mut Value) -> Result<(), String> {
    for spec in POD_SPECS {
        for list in ["initContainers", "containers"] {
            let Some(Value::Array(containers)) = object.pointer_mut(&format!("{spec}/{list}"))
            else {
                continue;
            };
            for container in containers {
                if let Some(Value::Array(env)) = container.get_mut("env")
                    && env.iter().all(|entry| entry["name"].is_string())
                {
                    *env = without_repeats(env)?;
                }
            }
        }
    }
    Ok(())
}

/// A `$(NAME)` means the entry above it. If that entry goes, its text takes the reference's
/// place. Where its text is not known here, the entry stays under another name.
fn without_repeats(env: &[Value]) -> Result<Vec<Value>, String> {
    let last: HashMap<&str, usize> = env.iter().map(name_of).zip(0..).collect();
    let mut stand_ins: HashMap<&str, String> = HashMap::new();
    let mut used = HashSet::new();
    // Each entry that may stay, and the reference that it stays for.
    let mut kept: Vec<(Value, Option<String>)> = Vec::new();
    for (index, written) in env.iter().enumerate() {
        let name = name_of(written);
        if stand_ins.contains_key(name) && is_optional(written) {
            return Err(name.to_owned());
        }
        let mut entry = written.clone();
        if let Some(Value::String(value)) = entry.get_mut("value") {
            *value = kubelet::replace_references(value, |name| {
                let stand_in = stand_ins.get(name)?;
                used.insert(stand_in.clone());
                Some(stand_in.clone())
            });
        }
        let text = entry["value"].as_str().unwrap_or_default();
        if last[name] == index {
            stand_ins.remove(name);
            kept.push((entry, None));
        } else if entry["valueFrom"].is_null()
            && !text.contains('$')
            && text.len() <= MAX_INLINED_BYTES
        {
            stand_ins.insert(name, text.to_owned());
        } else {
            let other_name = format!("MFD_SHADOWED_{index}_{name}");
            let reference = format!("$({other_name})");
            entry["name"] = other_name.into();
            stand_ins.insert(name, reference.clone());
            kept.push((entry, Some(reference)));
        }
    }
    kept.retain(|(_, reference)| reference.as_ref().is_none_or(|it| used.contains(it)));
    Ok(kept.into_iter().map(|(entry, _)| entry).collect())
}

fn name_of(entry: &Value) -> &str {
    entry["name"].as_str().unwrap_or_default()
}

/// If its source is missing, the kubelet passes over it, and the entry before it counts.
fn is_optional(entry: &Value) -> bool {
    let sources = entry["valueFrom"].as_object();
    sources.is_some_and(|sources| sources.values().any(|source| source["optional"] == true))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    /// From and to `NAME=VALUE` words. The value `secret` stands for a `valueFrom`.
    fn folded(words: &str) -> Result<String, String> {
        let entry = |word: &str| match word.split_once('=').unwrap() {
            (name, source @ ("secret" | "optional")) => {
                let key = json!({"optional": source == "optional"});
                json!({"name": name, "valueFrom": {"secretKeyRef": key}})
            }
            (name, value) => json!({"name": name, "value": value}),
        };
        let env: Value = words.split(' ').map(entry).collect();
        let mut job = json!({"spec": {"template": {"spec": {"initContainers": [{"env": env}]}}}});
        keep_last_entries(&mut job)?;
        let env = &job["spec"]["template"]["spec"]["initContainers"][0]["env"];
        let word = |entry: &Value| {
            format!(
                "{}={}",
                name_of(entry),
                entry["value"].as_str().unwrap_or("secret")
            )
        };
        Ok(env
            .as_array()
            .unwrap()
            .iter()
            .map(word)
            .collect::<Vec<_>>()
            .join(" "))
    }

    #[test]
    fn the_last_entry_stays_and_each_reference_keeps_its_meaning() {
        for (written, applied) in [
            ("A=1 B=$(A)$$", "A=1 B=$(A)$$"),
            ("A=1 B=2 A=3", "B=2 A=3"),
            ("A=secret A=2", "A=2"),
            ("Z=$(A) A=1 B=$(A) A=2 C=$(A)", "Z=$(A) B=1 A=2 C=$(A)"),
            ("P=/a P=$(P):/b P=$(P):/c", "P=/a:/b:/c"),
            ("A=1 B=$$(A)$$$(A)$(A A=2", "B=$$(A)$$1$(A A=2"),
            (
                "A=secret B=$(A) A=2",
                "MFD_SHADOWED_0_A=secret B=$(MFD_SHADOWED_0_A) A=2",
            ),
            (
                "A=$(X) X=1 A=$(A)!",
                "MFD_SHADOWED_0_A=$(X) X=1 A=$(MFD_SHADOWED_0_A)!",
            ),
        ] {
            assert_eq!(folded(written).unwrap(), applied);
        }
    }

    #[test]
    fn a_default_under_an_optional_entry_is_not_dropped_in_silence() {
        assert_eq!(folded("A=default A=optional"), Err("A".into()));
        assert_eq!(folded("A=optional A=2"), Ok("A=2".into()));
    }
}
