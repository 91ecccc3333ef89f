//! What becomes of an object that a record names, and the release does not.
//!
//! mfd deletes only what this step has made, or was given by a certified release, and what nobody
//! else claims.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::{Value, json};

use super::managers::has_other_deploy_tool;
use super::stored_data::{deletes_claims, holds_data};
use super::{
    Action, Intent, LiveObject, PROTECTED_NAMESPACES, Planner, Record, Verb, fields, items,
};
use crate::domain::Fences;
use crate::render::app::is_taken_over;
use crate::render::manifests::{Manifest, is_marked_keep};

/// The reasons to stay that `prune_also` overrides.
pub const HOLDS_DATA: &str = "it holds data";
pub const TAKES_CLAIMS: &str = "its claims would go with it";

const WRITTEN_SINCE: &str = "a newer run has written it";

impl Planner {
    /// The objects of earlier releases that this one may have to delete, each as the newest of
    /// them had it.
    pub fn dropped(&self) -> Vec<Arc<Manifest>> {
        // A newer run may be about to bring an object back, and will prune for itself.
        let is_superseded = self
            .records
            .first()
            .is_some_and(|newest| newest.heading.time > self.fence.time);
        let earlier = match self.intent {
            Intent::Undo { .. } => self.undone_records(),
            Intent::Remove => &self.records,
            Intent::Deploy | Intent::Restore if self.rules.prunes && !is_superseded => {
                &self.records
            }
            _ => &[],
        };
        let mut seen: HashSet<_> = self.wanted.iter().map(|manifest| manifest.key()).collect();
        let objects = earlier.iter().flat_map(|record| &record.objects);
        objects
            .filter(|manifest| seen.insert(manifest.key()))
            .cloned()
            .collect()
    }

    /// The releases that an undo takes back, newest first.
    pub(super) fn undone_records(&self) -> &[Record] {
        let Intent::Undo { failed, base } = &self.intent else {
            return &[];
        };
        let from_failed = &self.records[self
            .records
            .partition_point(|record| record.heading.time > *failed)..];
        let is_undone = |record: &&Record| match base {
            Some(base) => record.heading.time > *base,
            None => !record.is_good,
        };
        &from_failed[..from_failed.iter().take_while(is_undone).count()]
    }

    pub fn plan_removal(&self, manifest: &Arc<Manifest>, live: Arc<LiveObject>) -> Action {
        let (reason_to_keep, reason) = match self.intent {
            Intent::Undo { .. } => (
                self.reason_to_survive_undo(manifest, &live),
                "the failed release created it",
            ),
            Intent::Remove => (
                self.reason_not_to_prune(manifest, &live),
                "the step is removed",
            ),
            _ => (
                self.reason_not_to_prune(manifest, &live),
                "the release no longer holds it",
            ),
        };
        self.removal(manifest, live, reason_to_keep, reason)
    }

    /// For an object that has changed since `first` was planned. A deploy that stored its record only
    /// after the removal began may have the earlier time, and still counts as the later of the two.
    pub fn plan_removal_again(&self, first: &Action, live: Arc<LiveObject>) -> Action {
        let before = first.live.as_ref().and_then(|live| self.written(live));
        let newest_record = self.records.first().map(|record| &record.heading.time);
        if self.written(&live) > before.max(newest_record) {
            return Action {
                verb: Verb::Keep,
                reason: WRITTEN_SINCE,
                manifest: first.manifest.clone(),
                live: Some(live),
            };
        }
        self.plan_removal(&first.manifest, live)
    }

    /// For a hook whose policy asks for it.
    pub fn plan_hook_removal(&self, manifest: &Arc<Manifest>, live: Arc<LiveObject>) -> Action {
        let reason_to_keep = if self.written(&live) != Some(&self.fence.time) {
            Some("another run has written it")
        } else if live.fences.created_by(&self.fence.owner).is_none() {
            Some("this step did not create it")
        } else {
            None
        };
        self.removal(
            manifest,
            live,
            reason_to_keep,
            "its hook policy asks for that",
        )
    }

    fn removal(
        &self,
        manifest: &Arc<Manifest>,
        live: Arc<LiveObject>,
        reason_to_keep: Option<&'static str>,
        reason: &'static str,
    ) -> Action {
        let (verb, reason) = match reason_to_keep.or_else(|| self.protection(manifest, &live)) {
            Some(reason) => (Verb::Keep, reason),
            None => (Verb::Delete, reason),
        };
        Action {
            verb,
            reason,
            manifest: manifest.clone(),
            live: Some(live),
        }
    }

    fn reason_not_to_prune(&self, manifest: &Manifest, live: &LiveObject) -> Option<&'static str> {
        match self.written(live) {
            None => Some("it is not this step's"),
            Some(written) if *written >= self.fence.time => Some(WRITTEN_SINCE),
            Some(_)
                if live.fences.created_by(&self.fence.owner).is_none()
                    && !self.was_given(manifest) =>
            {
                Some("only a failed release took it over")
            }
            Some(_) => None,
        }
    }

    /// Whether a certified release has held it since it was last taken over.
    fn was_given(&self, manifest: &Manifest) -> bool {
        let was_foreign = |state: &Arc<Manifest>| {
            Fences::on(&state.object, "")
                .unwrap_or_default()
                .written_by(&self.fence.owner)
                .is_none()
        };
        for (record, mention) in self.mentions(manifest) {
            if record.is_good && !mention.is_previous {
                return true;
            }
            if mention.is_previous && was_foreign(&mention.manifest) {
                return false;
            }
        }
        false
    }

    fn reason_to_survive_undo(
        &self,
        manifest: &Manifest,
        live: &LiveObject,
    ) -> Option<&'static str> {
        let undone = self.undone_records();
        let (newest, first) = (
            undone.first().map(|record| &record.heading.time),
            undone.last().map(|record| &record.heading.time),
        );
        if self.written(live).is_none() {
            Some("it is not this step's")
        } else if self.written(live) > newest {
            Some(WRITTEN_SINCE)
        } else if live.fences.created_by(&self.fence.owner) < first {
            Some("it was there before the failed release")
        } else if manifest.is_task() {
            Some("its log may explain the failure")
        } else {
            None
        }
    }

    fn may_remove_namespace(&self, live: &LiveObject) -> bool {
        self.intent == Intent::Remove && live.fences.created_by(&self.fence.owner).is_some()
    }

    /// Why an object must outlast its release, whoever would delete it.
    pub fn reason_to_spare(&self, manifest: &Manifest, live: &LiveObject) -> Option<&'static str> {
        let may_go = |kind: &str| self.rules.prune_also.contains(&kind.to_lowercase());
        if is_marked_keep(&manifest.object) || is_marked_keep(&live.value) {
            Some("it is marked to be kept")
        } else if holds_data(manifest) && !may_go(manifest.kind()) {
            Some(HOLDS_DATA)
        } else if deletes_claims(&live.value, "whenDeleted") && !may_go("PersistentVolumeClaim") {
            Some(TAKES_CLAIMS)
        } else {
            None
        }
    }

    /// Why an object may not be deleted, even if it is this step's.
    fn protection(&self, manifest: &Manifest, live: &LiveObject) -> Option<&'static str> {
        let (rules, value) = (&self.rules, &live.value);

        let has_controller =
            items(&value["metadata"]["ownerReferences"]).any(|owner| owner["controller"] == true);
        Some(if live.fences.has_owner_beside(&self.fence.owner) {
            "another step deploys it too"
        } else if PROTECTED_NAMESPACES
            .contains(&manifest.other_namespace().unwrap_or(&rules.namespace))
        {
            "the namespace is protected"
        } else if manifest.is("Namespace")
            && manifest.name() == rules.namespace
            && !self.may_remove_namespace(live)
        {
            "it holds the release"
        } else if let Some(reason) = self.reason_to_spare(manifest, live) {
            reason
        } else if live.is_being_deleted() {
            "it is already being deleted"
        } else if is_taken_over(value) || has_other_deploy_tool(value) || has_controller {
            "something else has taken it over"
        } else {
            return None;
        })
    }

    /// A merge patch that gives up this step's share of a kept object, so that it can go when its
    /// last owner drops it.
    pub fn disowning_patch(&self, action: &Action) -> Option<Value> {
        let (live, owner) = (action.live.as_ref()?, &self.fence.owner);
        let written = self.written(live)?;
        let is_dropped_here = match &self.intent {
            Intent::Undo { failed, .. } => {
                written <= failed
                    && Some(written)
                        >= self
                            .undone_records()
                            .last()
                            .map(|record| &record.heading.time)
            }
            _ => *written < self.fence.time,
        };
        if !is_dropped_here || !live.fences.has_owner_beside(owner) {
            return None;
        }
        let metadata = &live.value["metadata"];
        let mut annotations = json!({});
        live.fences
            .clone()
            .without(owner)
            .write_to(&mut annotations);
        for (key, _) in
            fields(&metadata["annotations"]).filter(|(key, _)| Fences::is_annotation(key))
        {
            if annotations.get(key).is_none() {
                annotations[key] = Value::Null;
            }
        }
        Some(json!({
            "metadata": {
                "resourceVersion": metadata["resourceVersion"],
                "annotations": annotations,
            }
        }))
    }
}
