//! One owner's release records in one namespace: a Secret for each apply.

use std::collections::BTreeMap;
use std::sync::Arc;

use http::Method;
use serde_json::{Value, json};

use super::api::without_values;
use super::api::{Api, JSON, MERGE_PATCH};
use super::record_format::{
    self, GOOD_LABEL, OWNER_LABEL, PART_LABEL, REMOVING_LABEL, name_of, read_head,
};
use crate::adapters::http::encode;
use crate::adapters::kubernetes::{ApiError, Call};
use crate::adapters::runner::off_thread;
use crate::decide::release::{Head, Heading, Intent, LaterReleases, Planner, Record, has_rival};
use crate::domain::{Cause, Desired, Fence, Fences, Outcome, Problem, Stamp};
use crate::render::manifests::Manifest;

pub const METADATA_ONLY: &str =
    "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1,application/json";

#[derive(Clone)]
pub struct RecordStore {
    pub api: Api,
    pub owner: String,
    /// Their records count as the owner's.
    pub former_owners: Vec<String>,
}

pub struct Listing {
    /// Newest first.
    pub records: Vec<Record>,
    /// The objects of each record that is whole.
    packed: BTreeMap<Stamp, Vec<u8>>,
    owner: String,
}

impl Listing {
    pub async fn objects(&self, time: &Stamp) -> Result<Vec<Arc<Manifest>>, Problem> {
        let packed = self.packed.get(time).cloned();
        off_thread(move || record_format::unpack(&packed?))
            .await
            .ok_or_else(|| self.damage(time))
    }

    /// For [`Planner::keep_what_came_since`]. A damaged record has nothing to say.
    pub async fn later_releases(&self) -> LaterReleases {
        let mut later = LaterReleases::default();
        for record in &self.records {
            let objects = self.objects(&record.heading.time).await.unwrap_or_default();
            if record.is_good {
                later.last_good = objects;
                break;
            } else if !record.heading.amended {
                later
                    .failed
                    .extend(objects.into_iter().filter(|manifest| manifest.is("Secret")));
            }
        }
        later
    }

    pub fn damaged(&self) -> impl Iterator<Item = Problem> {
        let times = self.records.iter().map(|record| &record.heading.time);
        times
            .filter(|time| !self.packed.contains_key(time))
            .map(|time| self.damage(time))
    }

    fn damage(&self, time: &Stamp) -> Problem {
        Problem::new(
            Outcome::Failed,
            format!(
                "the release record {} is damaged",
                name_of(&self.owner, time)
            ),
            "deploy that commit again, with --force",
        )
    }
}

impl RecordStore {
    fn secrets_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.api.target.namespace)
    }

    fn path(&self, time: &Stamp) -> String {
        format!("{}/{}", self.secrets_path(), name_of(&self.owner, time))
    }

    fn owners(&self) -> impl Iterator<Item = &String> {
        [&self.owner].into_iter().chain(&self.former_owners)
    }

    async fn labelled(&self, label: &str, accept: &str) -> Result<Vec<Value>, Problem> {
        let slugs: Vec<String> = self.owners().map(|owner| Fence::slug(owner)).collect();
        let selector = match &slugs[..] {
            [only] => format!("{label}={only}"),
            _ => format!("{label} in ({})", slugs.join(",")),
        };
        let path = format!(
            "{}?labelSelector={}",
            self.secrets_path(),
            encode(&selector)
        );
        let call = Call {
            accept,
            ..Call::get(&path)
        };
        match self
            .api
            .target
            .cluster
            .json(&call, self.api.retry_timeout)
            .await
        {
            Ok(mut list) => Ok(list["items"]
                .as_array_mut()
                .map(std::mem::take)
                .unwrap_or_default()),
            Err(error) => Err(self.api.problem(&error, "read the release records")),
        }
    }

    /// Whether a namespace has another step's release, or a Helm release other than `own`.
    pub async fn is_shared(&self, namespace: &str, own: Option<&str>) -> Result<bool, Problem> {
        let path = format!("/api/v1/namespaces/{namespace}/secrets");
        let call = Call {
            accept: METADATA_ONLY,
            ..Call::get(&path)
        };
        let list = self
            .api
            .target
            .cluster
            .json(&call, self.api.retry_timeout)
            .await
            .map_err(|error| self.api.problem(&error, "look for other releases"))?;
        Ok(list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .any(|secret| {
                let labels = &secret["metadata"]["labels"];
                match labels[OWNER_LABEL].as_str() {
                    Some(slug) => self.owners().all(|owner| Fence::slug(owner) != slug),
                    None => labels["owner"] == "helm" && labels["name"].as_str() != own,
                }
            }))
    }

    pub async fn list(&self) -> Result<Listing, Problem> {
        let heads = self.labelled(OWNER_LABEL, JSON).await?;
        let mut parts = Vec::new();
        if heads
            .iter()
            .flat_map(read_head)
            .any(|head| head.heading.parts > 0)
        {
            parts = self.labelled(PART_LABEL, JSON).await?;
        }
        let mut listing = Listing {
            records: Vec::new(),
            packed: BTreeMap::new(),
            owner: self.owner.clone(),
        };
        let former = self.former_owners.clone();
        off_thread(move || {
            let mut known = record_format::Outlines::new();
            for head in &heads {
                let (mut record, packed) = record_format::read(head, &parts, &mut known)?;
                for state in record.previous.iter_mut().filter(|_| !former.is_empty()) {
                    let object = &mut Arc::make_mut(state).object;
                    Fences::on(object, "")?
                        .renamed(&former, &listing.owner)
                        .write_to(&mut object["metadata"]["annotations"]);
                }
                if let Some(packed) = packed {
                    listing.packed.insert(record.heading.time.clone(), packed);
                }
                listing.records.push(record);
            }
            listing
                .records
                .sort_by(|a, b| b.heading.time.cmp(&a.heading.time));
            Ok(listing)
        })
        .await
    }

    /// Oldest first.
    async fn heads(&self) -> Result<Vec<Head>, Problem> {
        let secrets = self.labelled(OWNER_LABEL, METADATA_ONLY).await?;
        let mut heads = secrets
            .iter()
            .map(read_head)
            .collect::<Result<Vec<_>, _>>()?;
        heads.sort_by(|a, b| a.heading.time.cmp(&b.heading.time));
        Ok(heads)
    }

    pub async fn check_is_newest(&self, time: &Stamp) -> Result<(), Problem> {
        check_none_is_newer(&self.heads().await?, time)
    }

    /// See [`has_rival`]. A newer run is an error.
    pub async fn has_rival(&self, time: &Stamp, seen: &[Record]) -> Result<bool, Problem> {
        let heads = self.heads().await?;
        check_none_is_newer(&heads, time)?;
        Ok(has_rival(&heads, seen, time))
    }

    /// A deploy leaves the old fence on what it finds unchanged, and a removal would delete that. So a
    /// removal leaves a sign and then looks, as a deploy does, and at least one sees the other.
    pub async fn begin_removal(&self, seen: &[Record]) -> Result<(), Problem> {
        let Some(newest) = seen.first() else {
            return Ok(());
        };
        let time = &newest.heading.time;
        self.label(time, REMOVING_LABEL, "label the release record for removal")
            .await?;
        self.check_is_newest(time).await
    }

    /// Why the release of this time no longer stands, if another has followed it.
    pub async fn replacement_of(&self, time: &Stamp) -> Result<Option<Problem>, Problem> {
        let heads = self.heads().await?;
        let headings = || heads.iter().map(|head| &head.heading);
        let own = headings().find(|heading| heading.time == *time);
        Ok(match (own, headings().next_back()) {
            (Some(own), Some(newest)) if !newest.is_same_release(own) => {
                Some(superseded_by(newest))
            }
            _ => None,
        })
    }

    /// Of two runs with the same time, only the first can store its record.
    pub async fn create(
        &self,
        desired: &Desired,
        planner: &Arc<Planner>,
        previous: Vec<Arc<Manifest>>,
    ) -> Result<(), Problem> {
        let mut heading = Heading {
            amended: !planner.kept.is_empty(),
            ..Heading::new(desired, &planner.fence.time)
        };
        let release = planner.clone();
        let (packed, heading) = off_thread(move || {
            (
                record_format::pack(
                    &release.fence.owner,
                    &mut heading,
                    &release.wanted,
                    &previous,
                ),
                heading,
            )
        })
        .await;
        let mut secrets = packed.map_err(|error| {
            Problem::new(
                Outcome::Failed,
                format!("cannot pack the release record: {error}"),
                "run again",
            )
        })?;
        let undoes_own_time = match &planner.intent {
            Intent::Undo { failed, .. } => *failed == heading.time,
            _ => false,
        };
        let head = match self.post(&secrets[0]).await? {
            _ if self.api.is_dry => return Ok(()),
            Some(created) => created,
            // A rollback with no mark of its own has the time of the release that it undoes.
            None if undoes_own_time => {
                return Ok(());
            }
            None => {
                let found = self
                    .api
                    .get(&self.path(&heading.time), "the release record")
                    .await?
                    .unwrap_or_default();
                let other = read_head(&found)?.heading;
                if !other.is_same_release(&heading) {
                    return Err(superseded_by(&other));
                }
                found
            }
        };
        let (name, uid) = (&head["metadata"]["name"], &head["metadata"]["uid"]);
        for part in &mut secrets[1..] {
            // The cluster then deletes the parts with their record.
            part["metadata"]["ownerReferences"] =
                json!([{"apiVersion": "v1", "kind": "Secret", "name": name, "uid": uid}]);
            self.post(part).await?;
        }
        Ok(())
    }

    /// `None` if it exists, as it does when a reply was lost.
    async fn post(&self, secret: &Value) -> Result<Option<Value>, Problem> {
        let error = match self
            .api
            .write(Method::POST, &self.secrets_path(), JSON, secret)
            .await
        {
            Ok(created) => return Ok(Some(created)),
            Err(error) if error.is(409) => return Ok(None),
            Err(error) if error.is(404) => return Err(self.api.target.missing_namespace()),
            Err(error)
                if error.is_role_denial()
                    || error.is_transient()
                    || error.is_about_the_namespace() =>
            {
                error
            }
            // The message could quote the record, which holds the release's Secrets.
            Err(error) => ApiError::Status {
                code: 400,
                message: without_values(&error.to_string()),
            },
        };
        Err(self.api.problem(&error, "store the release record"))
    }

    pub async fn delete(&self, time: &Stamp) -> Result<(), Problem> {
        for owner in self.owners() {
            let path = format!("{}/{}", self.secrets_path(), name_of(owner, time));
            self.api
                .delete(&path, &Value::Null, "an old release record")
                .await?;
        }
        Ok(())
    }

    pub async fn mark_good(&self, time: &Stamp) -> Result<(), Problem> {
        self.label(time, GOOD_LABEL, "label the release record as good")
            .await
    }

    async fn label(&self, time: &Stamp, label: &str, doing: &str) -> Result<(), Problem> {
        let patch = json!({"metadata": {"labels": {label: "true"}}});
        match self
            .api
            .write(Method::PATCH, &self.path(time), MERGE_PATCH, &patch)
            .await
        {
            // The rollback of a first release has no record.
            Err(error) if !error.is(404) => Err(self.api.problem(&error, doing)),
            _ => Ok(()),
        }
    }
}

/// `heads` is oldest first.
fn check_none_is_newer(heads: &[Head], time: &Stamp) -> Result<(), Problem> {
    match heads.last() {
        Some(newest) if newest.heading.time > *time => Err(superseded_by(&newest.heading)),
        _ => Ok(()),
    }
}

fn superseded_by(other: &Heading) -> Problem {
    Problem::caused(
        Outcome::Superseded,
        Cause::Replaced,
        format!(
            "a newer run ({}) has already begun to apply its release",
            other.time
        ),
    )
}
