//! Release records: a Secret for each apply, holding its objects as compressed JSON. docs/manifests.md has the format.

use std::io::{Read, Write};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::release::Release;
use super::writer::Writer;
use crate::domain::{Desired, Image, Outcome, Problem, Stamp, Version, decode, encode};
use crate::render::manifests::Manifest;

const GROUP_LABEL: &str = "mfd/release-of";
const GOOD_LABEL: &str = "mfd/good";
const ANNOTATION: &str = "mfd/release";
const KEPT: usize = 10;
/// A Secret holds 1 MiB.
const MAX_BYTES: usize = 1_000_000;
const MAX_UNPACKED_BYTES: u64 = 256 << 20;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Heading {
    pub time: Stamp,
    pub version: Option<Version>,
    pub image: Option<Image>,
}

#[derive(Debug, Clone)]
pub struct Stored {
    pub heading: Heading,
    /// It was verified, or was applied whole and not waited for.
    pub is_good: bool,
    secret: Value,
}

impl Stored {
    fn read(secret: &Value) -> Option<Self> {
        let metadata = &secret["metadata"];
        Some(Self {
            heading: decode(metadata["annotations"][ANNOTATION].as_str()?)?,
            is_good: metadata["labels"][GOOD_LABEL] == "true",
            secret: secret.clone(),
        })
    }

    fn name(&self) -> &str {
        self.secret["metadata"]["name"].as_str().unwrap_or_default()
    }

    pub(super) fn objects(&self) -> Result<Vec<Manifest>, Problem> {
        let unpack = || {
            let packed = BASE64_STANDARD
                .decode(self.secret["data"]["objects"].as_str()?)
                .ok()?;
            let mut json = Vec::new();
            GzDecoder::new(&packed[..])
                .take(MAX_UNPACKED_BYTES)
                .read_to_end(&mut json)
                .ok()?;
            serde_json::from_slice::<Vec<Value>>(&json).ok()
        };
        let objects = unpack().ok_or_else(|| {
            Problem::new(
                Outcome::Failed,
                format!("the release record {} is damaged", self.name()),
                "deploy that commit again, with --force",
            )
        })?;
        Ok(objects
            .into_iter()
            .map(|object| Manifest {
                object,
                place: None,
            })
            .collect())
    }
}

/// A label's value for a group: readable, and unique by an FNV-1a hash, which no release may change.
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

fn secrets_path(writer: &Writer<'_>) -> String {
    format!("/api/v1/namespaces/{}/secrets", writer.site.namespace)
}

/// Newest first.
pub(super) async fn list(writer: &Writer<'_>) -> Result<Vec<Stored>, Problem> {
    let path = format!(
        "{}?labelSelector={GROUP_LABEL}%3D{}",
        secrets_path(writer),
        slug(&writer.fence.group)
    );
    let listing = writer
        .get(&path, "the release records")
        .await?
        .unwrap_or_default();
    let mut records: Vec<Stored> = listing["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(Stored::read)
        .collect();
    records.sort_by(|a, b| b.heading.time.cmp(&a.heading.time));
    Ok(records)
}

/// The objects of the release that is named, else of the version's newest, a good one if there is one.
pub(super) async fn objects_of(
    writer: &Writer<'_>,
    desired: &Desired,
) -> Result<Vec<Manifest>, Problem> {
    let is_it = |record: &&Stored| match (&desired.release, &desired.version) {
        (Some(time), _) => record.heading.time.to_string() == *time,
        (None, Some(version)) => record.heading.version.as_ref().is_some_and(|stored| {
            stored.commit.agrees_with(&version.commit) && stored.build() == version.build()
        }),
        (None, None) => desired.image.is_none() || record.heading.image == desired.image,
    };
    let (records, prefers_good) = (list(writer).await?, writer.job.step.applies());
    let found = records.iter().filter(is_it).min_by_key(|record| prefers_good && !record.is_good).ok_or_else(|| {
        let message = format!("{} has no release record of {desired}", writer.site.key("").trim_end_matches('/'));
        Problem::new(Outcome::Refused, message, format!("only the last {KEPT} are kept: check that commit out, and run mfd deploy --force"))
    });
    found?.objects()
}

fn secret_of(group: &str, heading: &Heading, objects: &[&Value]) -> Result<Value, Problem> {
    let mut packer = GzEncoder::new(Vec::new(), Compression::default());
    let packed = packer
        .write_all(json!(objects).to_string().as_bytes())
        .and_then(|()| packer.finish())
        .ok()
        .filter(|packed| packed.len() <= MAX_BYTES);
    let packed = packed.ok_or_else(|| {
        Problem::new(
            Outcome::Refused,
            "the release is over 1 MB when compressed, which is too large for its record",
            "split its manifests over several steps",
        )
    })?;
    let name = format!(
        "{}-{}",
        slug(group),
        heading.time.to_string().to_lowercase()
    );
    Ok(json!({
        "apiVersion": "v1", "kind": "Secret", "type": "mfd/release.v1", "data": {"objects": BASE64_STANDARD.encode(packed)},
        "metadata": {"name": name, "labels": {GROUP_LABEL: slug(group)}, "annotations": {ANNOTATION: encode(heading)}},
    }))
}

pub(super) fn secret_for(
    writer: &Writer<'_>,
    release: &Release,
    desired: &Desired,
) -> Result<Value, Problem> {
    let heading = Heading {
        time: writer.fence.time.clone(),
        version: desired.version.clone(),
        image: desired.image.clone(),
    };
    secret_of(
        &writer.fence.group,
        &heading,
        &release
            .items
            .iter()
            .map(|item| &item.manifest.object)
            .collect::<Vec<_>>(),
    )
}

/// One that exists is this run's own: a reply was lost, or a rollback has no mark of its own.
pub(super) async fn create(writer: &Writer<'_>, secret: &Value) -> Result<(), Problem> {
    match writer
        .call(
            Method::POST,
            &secrets_path(writer),
            "application/json",
            secret,
        )
        .await
    {
        Err(error) if !error.is(409) => {
            // The message could quote the record, which holds the release's Secrets.
            let said = if error.is_role_denial() || error.is_transient() || error.is(404) {
                error
            } else {
                crate::adapters::kubernetes::ApiError::Status {
                    code: 400,
                    message: "the Secret was rejected".to_owned(),
                }
            };
            Err(said.problem(&writer.site.cluster, "store the release record"))
        }
        _ => Ok(()),
    }
}

pub(super) async fn store(
    writer: &Writer<'_>,
    release: &Release,
    desired: &Desired,
) -> Result<(), Problem> {
    let earlier = list(writer).await?;
    if let Some(newer) = earlier
        .first()
        .filter(|newest| newest.heading.time > writer.fence.time)
    {
        return Err(Problem::caused(
            Outcome::Superseded,
            crate::domain::Cause::Replaced,
            format!(
                "a newer run ({}) has already begun to apply its release",
                newer.heading.time
            ),
        ));
    }
    create(writer, &secret_for(writer, release, desired)?).await?;
    let last_good = earlier.iter().position(|record| record.is_good);
    for (_, old) in earlier
        .iter()
        .enumerate()
        .skip(KEPT - 1)
        .filter(|(index, _)| Some(*index) != last_good)
    {
        writer.job.or_warn(
            writer
                .delete(
                    &format!("{}/{}", secrets_path(writer), old.name()),
                    &old.secret,
                    "an old release record",
                )
                .await,
        );
    }
    Ok(())
}

pub(super) async fn vouch(writer: &Writer<'_>) -> Result<(), Problem> {
    let path = format!(
        "{}/{}-{}",
        secrets_path(writer),
        slug(&writer.fence.group),
        writer.fence.time.to_string().to_lowercase()
    );
    let labelled = writer
        .call(
            Method::PATCH,
            &path,
            "application/merge-patch+json",
            &json!({"metadata": {"labels": {GOOD_LABEL: "true"}}}),
        )
        .await;
    labelled
        .map(drop)
        .map_err(|error| error.problem(&writer.site.cluster, "label the release record as good"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable_under_the_same_name() {
        assert_eq!(
            slug("deploy/shop/Prod.eu"),
            "mfd-deploy-shop-prod-eu-3f734de3"
        );
        let heading = r#"{"format":1,"time":"20261225T100000","version":{"commit":"abc1234","image_version":null,"digest":null},"image":null}"#;
        let secret = json!({"metadata": {"labels": {"mfd/good": "true"}, "annotations": {"mfd/release": heading}}, "data": {"objects": "H4sIAAAAAAACA4uuVsrOzEtRslJyzs9Ly0z3TSxQqo0FAB2JIEsWAAAA"}});
        let stored = Stored::read(&secret).unwrap();
        assert_eq!(
            (stored.is_good, stored.objects().unwrap()[0].kind()),
            (true, "ConfigMap")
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
        assert_eq!(
            secret_of("a", &heading, &[&json!(noise)])
                .unwrap_err()
                .outcome,
            Outcome::Refused
        );
    }
}
