//! Which Secrets a pod is given, and what it could print of them.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use percent_encoding::percent_decode_str;
use serde_json::Value;

use crate::domain::Secret;

/// A shorter part of a value, such as a port or a user, is too common to hide.
const SHORTEST_PART: usize = 8;

/// The Secrets that a pod's spec refers to: in variables, volumes of any type, and pull secrets.
pub fn names_in(spec: &Value) -> BTreeSet<String> {
    let mut names = BTreeSet::new();
    collect_names("", spec, &mut names);
    names
}

fn collect_names(field: &str, value: &Value, names: &mut BTreeSet<String>) {
    match value {
        Value::String(name) if field == "secretName" => drop(names.insert(name.clone())),
        Value::Array(items) => {
            for item in items {
                collect_names(field, item, names);
            }
        }
        Value::Object(entries) => {
            if field.to_lowercase().contains("secret")
                && let Some(name) = value["name"].as_str()
            {
                names.insert(name.to_owned());
            }
            for (key, entry) in entries {
                collect_names(key, entry, names);
            }
        }
        _ => {}
    }
}

/// Each value of a Secret, the values inside one that is a document, and the passwords in URLs.
pub fn values_of(secret: &Value) -> Vec<Secret> {
    let texts = |field: &str| {
        let entries = secret[field].as_object().into_iter().flatten();
        entries.filter_map(|(_, value)| value.as_str())
    };
    let values = texts("data")
        .filter_map(decoded)
        .chain(texts("stringData").map(str::to_owned));
    let mut found = Vec::new();
    for value in values {
        found.extend(
            parts_of(&value)
                .into_iter()
                .filter(|part| part.len() >= SHORTEST_PART),
        );
        for password in passwords_in(&value) {
            found.push(password.to_owned());
            found.push(
                percent_decode_str(password)
                    .decode_utf8_lossy()
                    .into_owned(),
            );
        }
        found.push(value);
    }
    found.into_iter().map(Secret::from).collect()
}

fn decoded(text: &str) -> Option<String> {
    String::from_utf8(
        BASE64_STANDARD
            .decode(text.replace(['\r', '\n'], ""))
            .ok()?,
    )
    .ok()
}

fn parts_of(value: &str) -> Vec<String> {
    if let Ok(document) = serde_json::from_str(value) {
        return strings_in(&document);
    }
    let settings = value.lines().filter_map(|line| line.split_once(['=', ':']));
    settings
        .map(|(_, part)| part.trim_matches([' ', '"', '\'']).to_owned())
        .collect()
}

fn strings_in(document: &Value) -> Vec<String> {
    match document {
        Value::String(text) => vec![text.clone()],
        Value::Array(items) => items.iter().flat_map(strings_in).collect(),
        Value::Object(entries) => entries.values().flat_map(strings_in).collect(),
        _ => Vec::new(),
    }
}

/// A driver that cannot connect often prints its address in another form than it was given.
fn passwords_in(value: &str) -> Vec<&str> {
    let mut passwords = Vec::new();
    for word in value.split([' ', '\t', '\r', '\n', '"', '\'']) {
        // Not by a URL parser: addresses of databases may name several hosts, or no scheme.
        for address in word.split("://") {
            if let Some((login, _)) = address.rsplit_once('@')
                && let Some((_, password)) = login.split_once(':')
            {
                passwords.push(password);
            }
        }
        for setting in word.split(['?', '&', ';']) {
            if let Some((key, password)) = setting.split_once('=')
                && ["password", "pwd"].contains(&key.to_lowercase().as_str())
            {
                passwords.push(password);
            }
        }
    }
    passwords
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn every_way_to_refer_to_a_secret_is_found() {
        let spec = json!({
            "imagePullSecrets": [{"name": "a"}],
            "initContainers": [{"name": "x", "envFrom": [{"secretRef": {"name": "b"}}]}],
            "containers": [{"env": [{"name": "x", "valueFrom": {"secretKeyRef": {"name": "c"}}}]}],
            "volumes": [
                {"name": "x", "secret": {"secretName": "d"}},
                {"projected": {"sources": [{"secret": {"name": "e"}}]}},
                {"csi": {"nodePublishSecretRef": {"name": "f"}}},
                {"configMap": {"name": "x"}},
            ],
        });
        assert_eq!(String::from_iter(names_in(&spec)), "abcdef");
    }

    #[test]
    fn a_password_inside_an_address_is_a_value_of_its_own() {
        for address in [
            "postgres://shop:tu%40lip@db/shop",
            "URL=mongodb://shop:tu@lip@a:1,b:2/shop",
            "shop:tu@lip@tcp(db)/shop",
            "jdbc:mysql://db/shop?user=shop&password=tu%40lip&ssl=true",
            "Server=db;Password=tu@lip;",
        ] {
            let values = values_of(&json!({"stringData": {"url": address}}));
            assert!(values.contains(&"tu@lip".into()), "{address}");
            assert!(!values.contains(&"shop".into()), "{address}");
        }
    }
}
