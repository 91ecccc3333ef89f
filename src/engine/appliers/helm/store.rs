//! What a cluster holds of one Helm release: Helm's Secrets, and mfd's Lease.

use std::collections::HashSet;
use std::sync::Arc;

use http::Method;
use jiff::{SignedDuration, Timestamp};
use serde_json::{Value, json};

use crate::adapters::helm::storage;
use crate::adapters::kubernetes::Call;
use crate::adapters::runner::{env, off_thread};
use crate::config::SourceFile;
use crate::decide::helm::{Ledger, Past};
use crate::domain::{Cause, Fences, Outcome, Problem, Stamp, Stored};
use crate::engine::appliers::MAX_CONFLICTS;
use crate::engine::appliers::release::api::{Api, JSON};
use crate::engine::appliers::release::records::{METADATA_ONLY, RecordStore};
use crate::render::manifests::{Envsubst, Manifest};

const LEDGER: &str = "mfd/revisions";

#[derive(Clone)]
pub struct Store {
    pub release: String,
    pub owners: RecordStore,
}

/// mfd's Lease, whether or not it exists yet.
pub struct LeaseState {
    object: Value,
    pub fences: Fences,
    pub ledger: Ledger,
}

impl LeaseState {
    pub fn holder(&self) -> Option<&str> {
        self.object["spec"]["holderIdentity"].as_str()
    }

    /// By the cluster's clock.
    pub fn ends(&self) -> Option<Timestamp> {
        let spec = &self.object["spec"];
        let renewed: Timestamp = spec["renewTime"].as_str()?.parse().ok()?;
        renewed
            .checked_add(SignedDuration::from_secs(
                spec["leaseDurationSeconds"].as_i64()?,
            ))
            .ok()
    }

    pub fn hold(&mut self, holder: Option<&str>, now: Timestamp, seconds: u64) {
        self.object["spec"] = json!({
            "holderIdentity": holder,
            "renewTime": format!("{now:.6}"),
            "leaseDurationSeconds": seconds,
        });
    }
}

impl Store {
    pub fn api(&self) -> &Api {
        &self.owners.api
    }

    fn secrets_path(&self) -> String {
        format!("/api/v1/namespaces/{}/secrets", self.api().target.namespace)
    }

    fn secret_path(&self, number: u32) -> String {
        format!(
            "{}/{}",
            self.secrets_path(),
            storage::secret_name(&self.release, number)
        )
    }

    fn leases_path(&self) -> String {
        format!(
            "/apis/coordination.k8s.io/v1/namespaces/{}/leases",
            self.api().target.namespace
        )
    }

    fn lease_name(&self) -> String {
        format!("mfd-helm-{}", self.release)
    }

    fn lease_path(&self) -> String {
        format!("{}/{}", self.leases_path(), self.lease_name())
    }

    pub async fn lease(&self) -> Result<LeaseState, Problem> {
        let label = format!("lease/{}", self.lease_name());
        let new = || json!({"apiVersion": "coordination.k8s.io/v1", "kind": "Lease", "metadata": {"name": self.lease_name()}});
        let object = self
            .api()
            .get(&self.lease_path(), &label)
            .await?
            .unwrap_or_else(new);
        let ledger = match object["metadata"]["annotations"][LEDGER].as_str() {
            Some(text) => Ledger::read(text, &format!("the annotation {LEDGER} of {label}"))?,
            None => Ledger::default(),
        };
        let fences =
            Fences::on(&object, &label)?.renamed(&self.owners.former_owners, &self.owners.owner);
        Ok(LeaseState {
            object,
            fences,
            ledger,
        })
    }

    /// `false` if it has changed since it was read.
    pub async fn save(&self, mut lease: LeaseState) -> Result<bool, Problem> {
        let annotations = &mut lease.object["metadata"]["annotations"];
        annotations[LEDGER] = lease.ledger.encode().into();
        lease.fences.write_to(annotations);
        let (method, path) = if lease.object["metadata"]["uid"].is_null() {
            (Method::POST, self.leases_path())
        } else {
            (Method::PUT, self.lease_path())
        };
        match self.api().write(method, &path, JSON, &lease.object).await {
            Ok(_) => Ok(true),
            Err(error) if error.is(409) => Ok(false),
            Err(error) if error.is(404) => Err(self.api().target.missing_namespace()),
            Err(error) => Err(self.api().problem(&error, "write the release's lease")),
        }
    }

    pub async fn update_lease(
        &self,
        change: impl Fn(&mut LeaseState) -> Result<(), Problem>,
    ) -> Result<(), Problem> {
        for _ in 0..MAX_CONFLICTS {
            let mut lease = self.lease().await?;
            change(&mut lease)?;
            if self.save(lease).await? {
                return Ok(());
            }
        }
        Err(self.failure("its lease keeps changing", "run again"))
    }

    pub async fn delete_lease(&self) -> Result<(), Problem> {
        self.api()
            .delete(&self.lease_path(), &Value::Null, "the release's lease")
            .await
            .map(drop)
    }

    pub async fn past(&self) -> Result<Past, Problem> {
        // In this order, since a run notes its revision before Helm makes it.
        let mut past = self.revisions().await?;
        let lease = self.lease().await?;
        past.lease_ends = lease.ends();
        past.ledger = lease.ledger;
        Ok(past)
    }

    /// Without what mfd knows of them.
    pub async fn revisions(&self) -> Result<Past, Problem> {
        let path = format!(
            "{}?labelSelector=owner%3Dhelm%2Cname%3D{}",
            self.secrets_path(),
            self.release
        );
        let (api, call) = (
            self.api(),
            Call {
                accept: METADATA_ONLY,
                ..Call::get(&path)
            },
        );
        let list = api
            .target
            .cluster
            .json(&call, api.retry_timeout)
            .await
            .map_err(|error| api.problem(&error, "read Helm's revisions"))?;
        let mut revisions: Vec<_> = list["items"]
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(storage::revision_of)
            .collect();
        revisions.sort_by_key(|revision| std::cmp::Reverse(revision.number));
        Ok(Past {
            revisions,
            ..Past::default()
        })
    }

    /// A revision's Secret, and what Helm has stored in it.
    async fn read(&self, number: u32) -> Result<(Value, Value), Problem> {
        let secret = self
            .api()
            .get(&self.secret_path(number), "a revision of Helm's")
            .await?
            .unwrap_or_default();
        let content = storage::decode(&secret).ok_or_else(|| {
            self.failure(
                format!("its revision {number} is gone, or cannot be read"),
                "look at it with helm history",
            )
        })?;
        Ok((secret, content))
    }

    pub async fn content(&self, number: u32) -> Result<Value, Problem> {
        Ok(self.read(number).await?.1)
    }

    pub async fn objects(&self, number: u32) -> Result<Vec<Arc<Manifest>>, Problem> {
        let content = self.content(number).await?;
        off_thread(move || objects_of(&content)).await
    }

    pub(super) async fn edit(
        &self,
        number: u32,
        change: impl Fn(&mut Value),
    ) -> Result<(), Problem> {
        for _ in 0..MAX_CONFLICTS {
            let (mut secret, mut content) = self.read(number).await?;
            change(&mut content);
            storage::encode_into(&mut secret, &content);
            match self
                .api()
                .write(Method::PUT, &self.secret_path(number), JSON, &secret)
                .await
            {
                Ok(_) => return Ok(()),
                Err(error) if error.is(409) => {}
                Err(error) if error.is_transient() || error.is_role_denial() => {
                    return Err(self.api().problem(&error, "change a revision of Helm's"));
                }
                // The message could quote the Secret.
                Err(_) => break,
            }
        }
        Err(self.failure(
            format!("its revision {number} cannot be changed"),
            "run again",
        ))
    }

    /// Only for the holder of the lease, whose Helm is not running. Returns the revision that was
    /// stuck.
    pub async fn mend(&self, past: &Past) -> Result<Option<u32>, Problem> {
        let Some(stuck) = past
            .revisions
            .first()
            .filter(|newest| newest.is_pending() && past.entry_of(newest).is_some())
        else {
            return Ok(None);
        };
        self.edit(stuck.number, |content| {
            content["info"]["status"] = json!("failed");
            content["info"]["description"] = json!("Marked as failed by mfd: its run was cut off");
        })
        .await?;
        Ok(Some(stuck.number))
    }

    pub fn check_is_free(&self, past: &Past) -> Result<(), Problem> {
        let Some(revision) = past.foreign_pending() else {
            return Ok(());
        };
        let (release, namespace) = (&self.release, &self.api().target.namespace);
        Err(Problem::new(
            Outcome::Refused,
            format!(
                "revision {} of Helm release {release} is {}, and mfd did not start it",
                revision.number, revision.status
            ),
            format!(
                "wait for whoever runs Helm; if nobody does, run: helm -n {namespace} \
                    rollback {release}"
            ),
        ))
    }

    /// Why the revision of this time no longer stands, if another has followed it.
    pub async fn replacement_of(&self, time: &Stamp) -> Result<Option<Problem>, Problem> {
        let past = self.past().await?;
        let Some(own) = past
            .ledger
            .revisions
            .iter()
            .rfind(|entry| entry.heading.time == *time)
        else {
            return Ok(None);
        };
        let Some(newest) = past
            .revisions
            .first()
            .filter(|newest| newest.number > own.revision)
        else {
            return Ok(None);
        };
        if past
            .entry_of(newest)
            .is_some_and(|entry| entry.heading.is_same_release(&own.heading))
        {
            return Ok(None);
        }
        Ok(Some(Problem::caused(
            Outcome::Superseded,
            Cause::Replaced,
            format!(
                "revision {} of Helm release {} has followed this one",
                newest.number, self.release
            ),
        )))
    }

    /// The revision becomes one to go back to, and old ones go, unless HELM_MAX_HISTORY is 0.
    pub async fn certify(&self, time: &Stamp) -> Result<(), Problem> {
        self.update_lease(|lease| {
            if let Some(entry) = lease
                .ledger
                .revisions
                .iter_mut()
                .rfind(|entry| entry.heading.time == *time)
            {
                entry.good = true;
            }
            Ok(())
        })
        .await?;
        let kept = match env("HELM_MAX_HISTORY").and_then(|most| most.parse().ok()) {
            Some(0) => return Ok(()),
            most => most.unwrap_or(0),
        };
        let past = self.past().await?;
        for old in past
            .expired()
            .into_iter()
            .filter(|old| old.number.saturating_add(kept) < past.next_number())
        {
            self.api()
                .delete(
                    &self.secret_path(old.number),
                    &Value::Null,
                    "an old revision",
                )
                .await?;
        }
        Ok(())
    }

    pub fn failure(&self, what: impl std::fmt::Display, help: &str) -> Problem {
        Problem::new(
            Outcome::Failed,
            format!("Helm release {}: {what}", self.release),
            help,
        )
    }
}

/// Those of a revision's manifest, and its hooks. Helm lets the later of two with one name win.
pub fn objects_of(content: &Value) -> Result<Vec<Arc<Manifest>>, Problem> {
    let hooks = content["hooks"]
        .as_array()
        .into_iter()
        .flatten()
        .map(|hook| &hook["manifest"]);
    let texts: Vec<&str> = hooks
        .chain([&content["manifest"]])
        .filter_map(Value::as_str)
        .collect();
    let source = SourceFile {
        file: "the rendered chart".to_owned(),
        text: texts.join("\n---\n"),
    };
    let mut seen = HashSet::new();
    let mut objects = Vec::new();
    for mut manifest in source
        .manifests(&Default::default(), &Envsubst::default())?
        .into_iter()
        .rev()
    {
        manifest.place = None;
        if !manifest.name().is_empty()
            && seen.insert((
                manifest.key(),
                manifest.object["metadata"]["namespace"].to_string(),
            ))
        {
            objects.push(Arc::new(manifest));
        }
    }
    objects.reverse();
    Ok(objects)
}

/// Helm knows no other kind of hook than its own.
pub fn is_hook(manifest: &Manifest) -> bool {
    manifest.annotation("helm.sh/hook").is_some()
}
