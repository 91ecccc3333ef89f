//! A revision as Helm stores it: JSON, gzipped, and in base64 twice.

use std::io::Read;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::Value;

use crate::decide::helm::Revision;

const MAX_UNPACKED_BYTES: u64 = 512 << 20;

pub fn secret_name(release: &str, revision: u32) -> String {
    format!("sh.helm.release.v1.{release}.v{revision}")
}

pub fn revision_of(secret: &Value) -> Option<Revision> {
    let metadata = &secret["metadata"];
    Some(Revision {
        number: metadata["labels"]["version"].as_str()?.parse().ok()?,
        status: metadata["labels"]["status"].as_str()?.to_owned(),
        uid: metadata["uid"].as_str()?.to_owned(),
        created: metadata["creationTimestamp"].as_str()?.parse().ok()?,
    })
}

pub fn decode(secret: &Value) -> Option<Value> {
    let packed = BASE64_STANDARD
        .decode(
            BASE64_STANDARD
                .decode(secret["data"]["release"].as_str()?)
                .ok()?,
        )
        .ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..])
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .ok()?;
    serde_json::from_slice(&json).ok()
}

/// Helm reads the status from the label and from the content, so both are set.
pub fn encode_into(secret: &mut Value, content: &Value) -> Option<()> {
    let mut packed = Vec::new();
    GzEncoder::new(content.to_string().as_bytes(), Compression::best())
        .read_to_end(&mut packed)
        .ok()?;
    secret["data"]["release"] = BASE64_STANDARD
        .encode(BASE64_STANDARD.encode(packed))
        .into();
    secret["metadata"]["labels"]["status"] = content["info"]["status"].clone();
    Some(())
}
