//! An app's pull secret in a rollback.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::render::manifests::Manifest;

const KEY: &str = ".dockerconfigjson";

pub fn is_pull_secret(manifest: &Manifest) -> bool {
    manifest.is("Secret") && manifest.object["type"] == "kubernetes.io/dockerconfigjson"
}

/// A recorded login may have been revoked, so it counts only for a registry that the live Secret
/// has none for.
pub fn take_present_logins(recorded: &mut Manifest, live: &Value) {
    let read = |secret: &Value| {
        let text = BASE64_STANDARD.decode(secret["data"][KEY].as_str()?).ok()?;
        serde_json::from_slice::<Value>(&text)
            .ok()
            .filter(|config| config["auths"].is_object())
    };
    let (Some(old), Some(present)) = (read(&recorded.object), read(live)) else {
        return;
    };
    let mut config = present.clone();
    for (server, login) in old["auths"].as_object().into_iter().flatten() {
        if config["auths"][server].is_null() {
            config["auths"][server] = login.clone();
        }
    }
    recorded.object["data"][KEY] = if config == present {
        live["data"][KEY].clone()
    } else {
        json!(BASE64_STANDARD.encode(config.to_string()))
    };
}
