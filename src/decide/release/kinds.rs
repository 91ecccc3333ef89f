//! Where the API server keeps a manifest's kind, or will once the release has defined it.

use std::collections::HashMap;
use std::sync::Arc;

use serde_json::Value;

use super::text;
use crate::domain::{Kind, Resource};
use crate::render::manifests::Manifest;

#[derive(Debug, Clone)]
pub struct KindInfo {
    pub resource: Resource,

    pub is_served: bool,
    /// A controller can report on it.
    has_status: bool,
    is_builtin: bool,
}

impl KindInfo {
    pub fn path(&self, namespace: &str, name: &str) -> String {
        format!("{}/{name}", self.resource.path(namespace))
    }

    fn is_custom(&self) -> bool {
        self.resource.kind == Kind::Custom && !self.is_builtin
    }

    /// Kubernetes' other kinds, such as a ConfigMap, are in effect once they are stored.
    pub fn is_awaited(&self, manifest: &Manifest) -> bool {
        let has_rule = self.resource.kind != Kind::Custom || (self.is_custom() && self.has_status);
        has_rule && manifest.annotation("mfd/wait") != Some("false")
    }

    pub fn cannot_be_judged(&self, manifest: &Manifest) -> bool {
        self.is_custom() && !self.has_status && manifest.annotation("mfd/wait").is_none()
    }
}

#[derive(Debug, Clone, Default)]
pub struct Kinds {
    /// The API server's list of resources, by API version.
    pub served: HashMap<String, Value>,
    definitions: Vec<Arc<Manifest>>,
}

impl Kinds {
    pub fn defined_by(release: &[Arc<Manifest>]) -> Self {
        let definitions = release
            .iter()
            .filter(|manifest| manifest.is("CustomResourceDefinition"));
        Self {
            served: HashMap::new(),
            definitions: definitions.cloned().collect(),
        }
    }

    /// Its plural and its scope are guesses, unless the kind has rules of its own.
    pub fn guess(manifest: &Manifest) -> Resource {
        let group = manifest.api_group();
        let version = manifest
            .api_version()
            .rsplit('/')
            .next()
            .unwrap_or_default();
        let mut singular = manifest.kind().to_lowercase();
        if !group.is_empty() {
            singular = format!("{singular}.{group}");
        }
        match Resource::known(&singular) {
            Some(known) if known.group == group => Resource {
                version: version.to_owned(),
                ..known
            },
            _ => Resource::new(Kind::Custom, group, version, &singular),
        }
    }

    pub fn find(&self, manifest: &Manifest) -> Option<KindInfo> {
        let mut resource = Self::guess(manifest);
        let listed = self
            .served
            .get(manifest.api_version())
            .and_then(|list| list["resources"].as_array());
        let of_kind: Vec<&Value> = listed
            .into_iter()
            .flatten()
            .filter(|entry| entry["kind"] == manifest.kind())
            .collect();
        let served = of_kind
            .iter()
            .find(|entry| !text(&entry["name"]).contains('/'));
        let defined = self.definition_of(manifest, &resource.version);
        let has_status;
        if let Some((spec, version)) = defined {
            resource.plural = text(&spec["names"]["plural"]).to_owned();
            resource.namespaced = spec["scope"] == "Namespaced";
            has_status = version["subresources"]["status"].is_object();
        } else {
            resource.plural = text(&served?["name"]).to_owned();
            resource.namespaced = served?["namespaced"] == true;
            has_status = of_kind
                .iter()
                .any(|entry| text(&entry["name"]).ends_with("/status"));
        }
        Some(KindInfo {
            resource,

            is_served: served.is_some(),
            has_status,
            is_builtin: manifest.is(manifest.kind()),
        })
    }

    /// The definition's spec, and its entry for the version.
    fn definition_of(&self, manifest: &Manifest, version: &str) -> Option<(&Value, &Value)> {
        let specs = self
            .definitions
            .iter()
            .map(|definition| &definition.object["spec"]);
        specs
            .filter(|spec| {
                spec["group"] == manifest.api_group() && spec["names"]["kind"] == manifest.kind()
            })
            .find_map(|spec| {
                let entry = spec["versions"]
                    .as_array()?
                    .iter()
                    .find(|entry| entry["name"] == version)?;
                Some((spec, entry))
            })
    }
}
