//! A release record as Secrets. docs/manifests.md has the format.

use std::collections::hash_map::{Entry, HashMap};
use std::io::{self, Read};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::{GzDecoder, GzEncoder};
use serde_json::value::RawValue;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};

use crate::decide::release::digest;
use crate::decide::release::{Head, Heading, Record, outline};
use crate::domain::{Fence, Problem, Stamp, Stored};
use crate::render::manifests::Manifest;

pub const OWNER_LABEL: &str = "mfd/release-of";
pub const PART_LABEL: &str = "mfd/release-part-of";
pub const GOOD_LABEL: &str = "mfd/good";
pub const REMOVING_LABEL: &str = "mfd/removing";
const ANNOTATION: &str = "mfd/release";
/// A Secret holds 1 MiB.
const SECRET_BYTES: usize = 900_000;
const MAX_UNPACKED_BYTES: u64 = 512 << 20;

pub fn name_of(owner: &str, time: &Stamp) -> String {
    format!("{}-{}", Fence::slug(owner), time.to_string().to_lowercase())
}

/// The first Secret has the heading. Any others are its parts.
pub fn pack(
    owner: &str,
    heading: &mut Heading,
    objects: &[Arc<Manifest>],
    previous: &[Arc<Manifest>],
) -> io::Result<Vec<Value>> {
    let mut data = vec![json!({})];
    let mut room = SECRET_BYTES;
    for (key, manifests) in [("objects", objects), ("previous", previous)] {
        let json = serde_json::to_vec(&Vec::from_iter(
            manifests.iter().map(|manifest| &manifest.object),
        ))?;
        heading
            .checksum
            .get_or_insert_with(|| hex::encode(Sha256::digest(&json)));
        let mut packed = Vec::new();
        GzEncoder::new(&json[..], Compression::default()).read_to_end(&mut packed)?;
        let mut rest = &packed[..];
        while !rest.is_empty() {
            if room == 0 {
                data.push(json!({}));
                room = SECRET_BYTES;
            }
            let (chunk, more) = rest.split_at(room.min(rest.len()));
            let last = data.len() - 1;
            data[last][key] = BASE64_STANDARD.encode(chunk).into();
            room -= chunk.len();
            rest = more;
        }
    }
    heading.parts = data.len() - 1;

    let (name, slug) = (name_of(owner, &heading.time), Fence::slug(owner));
    let mut secrets = Vec::new();
    for (number, data) in data.into_iter().enumerate() {
        let mut secret = json!({"apiVersion": "v1", "kind": "Secret", "data": data});
        secret["type"] = json!("mfd/release.v1");
        if number == 0 {
            secret["metadata"] = json!({"name": name, "labels": {OWNER_LABEL: slug}});
            secret["metadata"]["annotations"] = json!({ANNOTATION: heading.encode()});
        } else {
            secret["metadata"] = json!({"name": format!("{name}-{number}")});
            secret["metadata"]["labels"] = json!({PART_LABEL: slug});
        }
        secrets.push(secret);
    }
    Ok(secrets)
}

pub fn read_head(secret: &Value) -> Result<Head, Problem> {
    let metadata = &secret["metadata"];
    let origin = format!("secret/{}", metadata["name"].as_str().unwrap_or_default());
    let heading = metadata["annotations"][ANNOTATION]
        .as_str()
        .unwrap_or_default();
    Ok(Head {
        heading: Heading::read(heading, &origin)?,
        is_good: metadata["labels"][GOOD_LABEL] == "true",
        is_being_removed: metadata["labels"][REMOVING_LABEL] == "true",
    })
}

/// Also returns its objects, for [`unpack`], unless it is damaged.
pub fn read(
    secret: &Value,
    all_parts: &[Value],
    known: &mut Outlines,
) -> Result<(Record, Option<Vec<u8>>), Problem> {
    let Head {
        heading, is_good, ..
    } = read_head(secret)?;
    let joined = |key: &str| {
        let mut bytes = BASE64_STANDARD
            .decode(secret["data"][key].as_str().unwrap_or_default())
            .ok()?;
        for number in 1..=heading.parts {
            let name = format!("{}-{number}", secret["metadata"]["name"].as_str()?);
            let part = all_parts
                .iter()
                .find(|part| part["metadata"]["name"] == name)?;
            BASE64_STANDARD
                .decode_vec(part["data"][key].as_str().unwrap_or_default(), &mut bytes)
                .ok()?;
        }
        Some(bytes)
    };
    let packed = joined("objects");
    let objects = packed.as_deref().and_then(|packed| outlines(packed, known));
    // What a good release has taken over is its own.
    let previous = if is_good {
        None
    } else {
        joined("previous").as_deref().and_then(unpack)
    };
    let (digests, outlines) = objects.iter().flatten().cloned().unzip();
    let record = Record {
        heading,
        is_good,
        objects: outlines,
        digests,
        previous: previous.unwrap_or_default(),
    };
    Ok((record, objects.and(packed)))
}

/// By digest. Most objects are the same in every record, and are parsed once.
pub type Outlines = HashMap<u64, Arc<Manifest>>;

fn outlines(packed: &[u8], known: &mut Outlines) -> Option<Vec<(u64, Arc<Manifest>)>> {
    let json = unzip(packed)?;
    let mut all = Vec::new();
    for object in serde_json::from_slice::<Vec<&RawValue>>(&json).ok()? {
        let digest = digest(object.get());
        if let Entry::Vacant(slot) = known.entry(digest) {
            slot.insert(Arc::new(outline(&serde_json::from_str(object.get()).ok()?)));
        }
        all.push((digest, known[&digest].clone()));
    }
    Some(all)
}

fn unzip(packed: &[u8]) -> Option<Vec<u8>> {
    let mut json = Vec::new();
    GzDecoder::new(packed)
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .ok()?;
    Some(json)
}

pub fn unpack(packed: &[u8]) -> Option<Vec<Arc<Manifest>>> {
    let objects: Vec<Value> = serde_json::from_slice(&unzip(packed)?).ok()?;
    Some(
        objects
            .into_iter()
            .map(|object| {
                Arc::new(Manifest {
                    object,
                    place: None,
                })
            })
            .collect(),
    )
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Desired;

    fn secret(format: u32) -> Value {
        let version = json!({"commit": "abc1234", "image_version": null, "digest": null});
        let heading =
            json!({"format": format, "time": "20261225T100000", "version": version, "image": null});
        json!({
            "metadata": {
                "name": "record",
                "labels": {"mfd/good": "true"},
                "annotations": {"mfd/release": heading.to_string()},
            },
            "data": {"objects": "H4sIAAAAAAACA4uuVsrOzEtRslJyzs9Ly0z3TSxQqo0FAB2JIEsWAAAA"},
        })
    }

    #[test]
    fn format_1_stays_readable_under_the_same_name() {
        let (record, packed) = read(&secret(1), &[], &mut Outlines::new()).unwrap();
        assert_eq!(
            name_of("deploy/shop/Prod.eu", &record.heading.time),
            "mfd-deploy-shop-prod-eu-3f734de3-20261225t100000"
        );
        assert!(record.is_good);
        assert_eq!(
            unpack(&packed.unwrap()).unwrap()[0].object,
            json!({"kind": "ConfigMap"})
        );
    }

    #[test]
    fn a_record_in_a_later_format_is_refused_by_name() {
        let said = read(&secret(9), &[], &mut Outlines::new())
            .unwrap_err()
            .message;
        assert!(
            said.starts_with("secret/record is a release record in format 9"),
            "{said}"
        );
    }

    #[test]
    fn a_large_release_is_spread_over_secrets_that_each_fit() {
        let noise = |length| {
            let text: String = std::iter::repeat_with(fastrand::alphanumeric)
                .take(length)
                .collect();
            vec![Arc::new(Manifest {
                object: json!({"data": text}),
                place: None,
            })]
        };
        let (objects, previous) = (noise(2 * SECRET_BYTES), noise(SECRET_BYTES));
        let mut heading = Heading::new(&Desired::default(), &Stamp::origin());
        let secrets = pack("a", &mut heading, &objects, &previous).unwrap();
        assert_eq!(secrets.len(), 3);
        for secret in &secrets {
            assert!(secret["data"].to_string().len() / 4 * 3 < 1 << 20);
        }

        let (record, packed) = read(&secrets[0], &secrets[1..], &mut Outlines::new()).unwrap();
        assert!(unpack(&packed.unwrap()) == Some(objects) && record.previous == previous);
        assert!(
            read(&secrets[0], &secrets[2..], &mut Outlines::new())
                .unwrap()
                .1
                .is_none()
        );
    }
}
