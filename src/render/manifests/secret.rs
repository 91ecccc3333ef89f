//! The values of a Secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::Manifest;
use crate::domain::Secret;

/// A shorter part of a value, such as a port or a user, is too common to hide.
const SHORTEST_PART: usize = 8;

impl Manifest {
    /// Nobody owns the keys that `stringData` puts into `data`, so a later apply could not remove them.
    pub(super) fn fold_string_data(&mut self) {
        let is_plain = |field: &str| {
            self.object[field]
                .as_object()
                .is_some_and(|entries| entries.values().all(Value::is_string))
        };
        if !self.is("Secret")
            || !is_plain("stringData")
            || !(self.object["data"].is_null() || self.object["data"].is_object())
        {
            return;
        }
        let texts = self
            .object
            .as_object_mut()
            .and_then(|fields| fields.remove("stringData"))
            .unwrap_or_default();
        for (key, text) in texts.as_object().into_iter().flatten() {
            self.object["data"][key] = BASE64_STANDARD
                .encode(text.as_str().unwrap_or_default())
                .into();
        }
    }

    /// What a pod that is given the Secret could print: each value, and the values inside one that is a document.
    pub fn secret_values(&self) -> Vec<Secret> {
        let texts = |field| {
            self.object[field]
                .as_object()
                .filter(|_| self.is("Secret"))
                .into_iter()
                .flatten()
                .filter_map(|(_, value)| value.as_str())
        };
        let decoded = texts("data").filter_map(|value| {
            String::from_utf8(
                BASE64_STANDARD
                    .decode(value.replace(['\r', '\n'], ""))
                    .ok()?,
            )
            .ok()
        });
        let values: Vec<String> = decoded
            .chain(texts("stringData").map(str::to_owned))
            .collect();
        let parts = values
            .iter()
            .flat_map(|value| match serde_json::from_str(value) {
                Ok(document) => strings_in(&document),
                Err(_) => value
                    .lines()
                    .filter_map(|line| {
                        Some(
                            line.split_once(['=', ':'])?
                                .1
                                .trim_matches([' ', '"', '\''])
                                .to_owned(),
                        )
                    })
                    .collect(),
            });
        parts
            .filter(|part| part.len() >= SHORTEST_PART)
            .chain(values.iter().cloned())
            .map(Secret::from)
            .collect()
    }
}

fn strings_in(document: &Value) -> Vec<String> {
    match document {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(entries) => entries.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}
