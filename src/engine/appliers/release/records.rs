//! Release records: a Secret for each apply, holding its objects as compressed JSON.
//! docs/manifests.md has the format.

use std::io::{Read, Write};
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::Method;
use serde_json::{Value, json};

use super::api::{Api, JSON, MERGE_PATCH};
use crate::adapters::kubernetes::ApiError;
use crate::adapters::runner::off_thread;
use crate::decide::release::{Heading, Record};
use crate::domain::{Outcome, Problem, Stamp, Stored};
use crate::render::manifests::Manifest;

const OWNER_LABEL: &str = "mfd/release-of";
const GOOD_LABEL: &str = "mfd/good";
const ANNOTATION: &str = "mfd/release";
/// A Secret holds 1 MiB.
const MAX_BYTES: usize = 1_000_000;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

/// One owner's records in one namespace.
pub struct RecordStore<'a> {
    pub api: Api<'a>,
    pub owner: &'a str,
}

impl RecordStore<'_> {
    fn secrets_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.api.target.namespace)
    }

    fn path(&self, time: &Stamp) -> String {
        format!("{}/{}", self.secrets_path(), name_of(self.owner, time))
    }

    /// Newest first.
    pub async fn list(&self) -> Result<Vec<Record>, Problem> {
        let path = format!(
            "{}?labelSelector={OWNER_LABEL}%3D{}",
            self.secrets_path(),
            slug(self.owner)
        );
        let listing = self
            .api
            .get(&path, "the release records")
            .await?
            .unwrap_or_default();
        let read_all = move || {
            listing["items"]
                .as_array()
                .into_iter()
                .flatten()
                .map(read)
                .collect()
        };
        let mut records: Vec<Record> = off_thread::<Result<_, Problem>>(read_all).await?;
        records.sort_by(|a, b| b.heading.time.cmp(&a.heading.time));
        Ok(records)
    }

    /// The Secret to pass to [`Self::create`].
    pub async fn pack(
        &self,
        heading: Heading,
        manifests: Vec<Arc<Manifest>>,
    ) -> Result<Value, Problem> {
        let owner = self.owner.to_owned();
        off_thread(move || secret_of(&owner, &heading, &manifests)).await
    }

    /// One that exists is this run's own: a reply was lost, or a rollback has no mark of its own.
    pub async fn create(&self, secret: &Value) -> Result<(), Problem> {
        let error = match self
            .api
            .write(Method::POST, &self.secrets_path(), JSON, secret)
            .await
        {
            Err(error) if error.is_role_denial() || error.is_transient() || error.is(404) => error,
            // The message could quote the record, which holds the release's Secrets.
            Err(error) if !error.is(409) => ApiError::Status {
                code: 400,
                message: "the Secret was rejected".to_owned(),
            },
            _ => return Ok(()),
        };
        Err(self.api.problem(&error, "store the release record"))
    }

    pub async fn delete(&self, time: &Stamp) -> Result<(), Problem> {
        self.api
            .delete(&self.path(time), &Value::Null, "an old release record")
            .await
            .map(drop)
    }

    pub async fn mark_good(&self, time: &Stamp) -> Result<(), Problem> {
        let patch = json!({"metadata": {"labels": {GOOD_LABEL: "true"}}});
        match self
            .api
            .write(Method::PATCH, &self.path(time), MERGE_PATCH, &patch)
            .await
        {
            Ok(_) => Ok(()),
            Err(error) => Err(self.api.problem(&error, "label the release record as good")),
        }
    }

    pub fn damaged(&self, record: &Record) -> Problem {
        Problem::new(
            Outcome::Failed,
            format!(
                "the release record {} is damaged",
                name_of(self.owner, &record.heading.time)
            ),
            "deploy that commit again, with --force",
        )
    }
}

/// A label's value for an owner: readable, and unique by an FNV-1a hash, which no release may change.
fn slug(name: &str) -> String {
    let hash = name.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
        (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
    });
    let words: Vec<&str> = name
        .split(|c: char| !c.is_ascii_alphanumeric())
        .filter(|word| !word.is_empty())
        .collect();
    format!(
        "{:.40}-{hash:08x}",
        format!("mfd-{}", words.join("-").to_lowercase())
    )
}

fn name_of(owner: &str, time: &Stamp) -> String {
    format!("{}-{}", slug(owner), time.to_string().to_lowercase())
}

fn read(secret: &Value) -> Result<Record, Problem> {
    let metadata = &secret["metadata"];
    let origin = format!("secret/{}", metadata["name"].as_str().unwrap_or_default());
    let heading = metadata["annotations"][ANNOTATION]
        .as_str()
        .unwrap_or_default();
    Ok(Record {
        heading: Heading::read(heading, &origin)?,
        is_good: metadata["labels"][GOOD_LABEL] == "true",
        objects: unpack(&secret["data"]["objects"]),
    })
}

fn unpack(data: &Value) -> Option<Arc<[Arc<Manifest>]>> {
    let packed = BASE64_STANDARD.decode(data.as_str()?).ok()?;
    let mut json = Vec::new();
    GzDecoder::new(&packed[..])
        .take(MAX_UNPACKED_BYTES)
        .read_to_end(&mut json)
        .ok()?;
    let objects: Vec<Value> = serde_json::from_slice(&json).ok()?;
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

fn secret_of(
    owner: &str,
    heading: &Heading,
    manifests: &[Arc<Manifest>],
) -> Result<Value, Problem> {
    let objects: Vec<&Value> = manifests.iter().map(|manifest| &manifest.object).collect();
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    let packed = packer
        .write_all(json!(objects).to_string().as_bytes())
        .and_then(|()| packer.finish());
    let Some(packed) = packed.ok().filter(|packed| packed.len() <= MAX_BYTES) else {
        return Err(Problem::new(
            Outcome::Refused,
            "the release is over 1 MB when compressed, which is too large for its record",
            "split its manifests over several steps",
        ));
    };
    Ok(json!({
        "apiVersion": "v1",
        "kind": "Secret",
        "type": "mfd/release.v1",
        "metadata": {
            "name": name_of(owner, &heading.time),
            "labels": {OWNER_LABEL: slug(owner)},
            "annotations": {ANNOTATION: heading.encode()},
        },
        "data": {"objects": BASE64_STANDARD.encode(packed)},
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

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
        assert_eq!(
            slug("deploy/shop/Prod.eu"),
            "mfd-deploy-shop-prod-eu-3f734de3"
        );
        let record = read(&secret(1)).unwrap();
        assert_eq!(
            (record.is_good, record.manifests()[0].kind()),
            (true, "ConfigMap")
        );
    }

    #[test]
    fn a_record_in_a_later_format_is_refused_by_name() {
        let said = read(&secret(9)).unwrap_err().message;
        assert!(
            said.starts_with("secret/record is a release record in format 9"),
            "{said}"
        );
    }

    #[test]
    fn a_release_that_does_not_fit_is_refused() {
        let noise: String = std::iter::repeat_with(fastrand::alphanumeric)
            .take(2 * MAX_BYTES)
            .collect();
        let heading = Heading {
            time: Stamp::origin(),
            version: None,
            image: None,
        };
        let manifest = Arc::new(Manifest {
            object: json!(noise),
            place: None,
        });
        assert_eq!(
            secret_of("a", &heading, &[manifest]).unwrap_err().outcome,
            Outcome::Refused
        );
    }
}
