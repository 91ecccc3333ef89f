//! Manifests and indexes: their bytes, which alone give the digest, and what they point to.

use std::collections::BTreeMap;

use bytes::Bytes;
use serde::Deserialize;
use sha2::{Digest, Sha256};

use super::Fault;
use crate::domain::Version;

const OCI_MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const OCI_INDEX: &str = "application/vnd.oci.image.index.v1+json";
pub(super) const MEDIA_TYPES: [&str; 4] = [
    OCI_MANIFEST,
    OCI_INDEX,
    "application/vnd.docker.distribution.manifest.v2+json",
    "application/vnd.docker.distribution.manifest.list.v2+json",
];
/// Of indexes within indexes.
pub(super) const MAX_DEPTH: usize = 8;

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Descriptor {
    #[serde(default)]
    pub media_type: String,
    pub digest: String,
    pub size: u64,
    urls: Option<Vec<String>>,
    platform: Option<Platform>,
    annotations: Option<BTreeMap<String, String>>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
struct Platform {
    os: String,
    architecture: String,
}

impl Descriptor {
    /// A layer that runtimes fetch from its vendor, and that registries are not meant to hold.
    pub fn is_foreign(&self) -> bool {
        self.urls.as_ref().is_some_and(|urls| !urls.is_empty())
            && [".foreign.", ".nondistributable."]
                .iter()
                .any(|mark| self.media_type.contains(mark))
    }

    fn is_attestation(&self) -> bool {
        self.annotations
            .as_ref()
            .is_some_and(|notes| notes.contains_key("vnd.docker.reference.type"))
    }
}

#[derive(Debug, Clone)]
pub(super) struct Manifest {
    pub bytes: Bytes,
    pub digest: String,
    pub media_type: String,
    /// An index's entries.
    pub children: Vec<Descriptor>,
    /// An index has none.
    pub config: Option<Descriptor>,
    /// Oldest first.
    pub layers: Vec<Descriptor>,
}

impl Manifest {
    pub fn parse(bytes: Vec<u8>, content_type: &str) -> Result<Self, Fault> {
        #[derive(Deserialize)]
        #[serde(rename_all = "camelCase")]
        struct Fields {
            media_type: Option<String>,
            manifests: Option<Vec<Descriptor>>,
            config: Option<Descriptor>,
            layers: Option<Vec<Descriptor>>,
        }
        let fields: Fields = serde_json::from_slice(&bytes)
            .map_err(|error| Fault::Content(format!("its manifest cannot be read: {error}")))?;
        let by_shape = match (&fields.manifests, &fields.config) {
            (Some(_), None) => OCI_INDEX,
            (None, Some(_)) => OCI_MANIFEST,
            _ => {
                return Err(Fault::Content(
                    "its manifest is in neither OCI's format nor Docker's schema 2".to_owned(),
                ));
            }
        };
        let served = MEDIA_TYPES
            .into_iter()
            .find(|known| content_type.starts_with(known));
        let manifest = Self {
            digest: digest_of(Sha256::new_with_prefix(&bytes)),
            bytes: bytes.into(),
            media_type: fields
                .media_type
                .unwrap_or_else(|| served.unwrap_or(by_shape).to_owned()),
            children: fields.manifests.unwrap_or_default(),
            config: fields.config,
            layers: fields.layers.unwrap_or_default(),
        };
        // They become parts of addresses.
        if !manifest
            .children
            .iter()
            .chain(manifest.blobs())
            .all(|part| Version::is_digest(&part.digest))
        {
            return Err(Fault::Content(
                "its manifest holds a digest that is not sha256".to_owned(),
            ));
        }
        Ok(manifest)
    }

    pub fn blobs(&self) -> impl Iterator<Item = &Descriptor> {
        self.config.iter().chain(&self.layers)
    }

    /// linux/amd64, else the first for Linux, else the first that names no platform, as a nested
    /// index does.
    pub fn child_for_linux(&self) -> Option<&Descriptor> {
        let rank = |child: &Descriptor| match &child.platform {
            _ if child.is_attestation() => None,
            Some(Platform { os, architecture }) if os == "linux" => {
                Some(u8::from(architecture != "amd64"))
            }
            Some(_) => None,
            None => Some(2),
        };
        self.children
            .iter()
            .filter_map(|child| Some((rank(child)?, child)))
            .min_by_key(|(rank, _)| *rank)
            .map(|(_, child)| child)
    }
}

pub(super) fn digest_of(hasher: Sha256) -> String {
    format!("sha256:{}", hex::encode(hasher.finalize()))
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn parse(manifest: &Value) -> Result<Manifest, Fault> {
        Manifest::parse(manifest.to_string().into_bytes(), "application/json")
    }

    #[test]
    fn an_index_yields_amd64_else_any_linux_and_never_an_attestation() {
        let chosen = |platforms: &[&str]| {
            let child = |(size, name): (usize, &&str)| {
                let platform = name
                    .split_once('/')
                    .map(|(os, architecture)| json!({"os": os, "architecture": architecture}));
                let notes = (*name == "attestation")
                    .then(|| json!({"vnd.docker.reference.type": "attestation-manifest"}));
                json!({
                    "digest": format!("sha256:{}", "a".repeat(64)),
                    "size": size,
                    "platform": platform,
                    "annotations": notes,
                })
            };
            let index = parse(
                &json!({"manifests": platforms.iter().enumerate().map(child).collect::<Vec<_>>()}),
            )
            .unwrap();
            assert_eq!(index.media_type, OCI_INDEX);
            index.child_for_linux().map(|child| child.size)
        };
        assert_eq!(
            chosen(&["windows/amd64", "linux/arm64", "linux/amd64"]),
            Some(2)
        );
        assert_eq!(
            chosen(&["unknown/unknown", "nested", "linux/arm64", "linux/s390x"]),
            Some(2)
        );
        assert_eq!(chosen(&["attestation", "nested"]), Some(1));
        assert_eq!(
            chosen(&["attestation", "unknown/unknown", "windows/amd64"]),
            None
        );
    }

    #[test]
    fn schema_1_and_odd_digests_are_refused() {
        for manifest in [
            json!({"schemaVersion": 1, "fsLayers": []}),
            json!({"config": {"digest": "md5:abc", "size": 1}}),
            json!("page"),
        ] {
            assert!(
                matches!(parse(&manifest), Err(Fault::Content(_))),
                "{manifest}"
            );
        }
    }
}
