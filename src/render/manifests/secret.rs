//! The values of a Secret.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::Manifest;
use crate::domain::Secret;
use crate::render::secrets;

impl Manifest {
    /// Nobody owns the keys that `stringData` puts into `data`, so a later apply could not remove
    /// them.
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

    /// What a pod that is given the Secret could print.
    pub fn secret_values(&self) -> Vec<Secret> {
        if !self.is("Secret") {
            return Vec::new();
        }
        secrets::values_of(&self.object)
    }
}
