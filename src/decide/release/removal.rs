//! What becomes of an object that a record names, and the release does not.

use std::collections::HashSet;
use std::sync::Arc;

use super::{Action, Intent, LiveObject, PROTECTED_NAMESPACES, Planner, Record, Verb};
use crate::render::app::is_taken_over;
use crate::render::manifests::Manifest;

/// Deleting these destroys data.
const DATA_KINDS: [&str; 4] = [
    "PersistentVolumeClaim",
    "PersistentVolume",
    "Namespace",
    "CustomResourceDefinition",
];

impl Planner {
    /// The objects of earlier releases that this one may have to delete.
    pub fn dropped(&self) -> Vec<Arc<Manifest>> {
        let mut seen: HashSet<_> = self.wanted.iter().map(|manifest| manifest.key()).collect();
        let earlier = self.replaced_records().iter().flat_map(Record::manifests);
        earlier
            .filter(|manifest| seen.insert(manifest.key()))
            .cloned()
            .collect()
    }

    /// Newest first.
    fn replaced_records(&self) -> &[Record] {
        let records = &self.records[..];
        if let Intent::Undo(failed) = &self.intent {
            let from_failed =
                &records[records.partition_point(|record| record.heading.time > *failed)..];
            let good = from_failed.iter().position(|record| record.is_good);
            return &from_failed[..good.unwrap_or(from_failed.len())];
        }
        // A newer run may be about to bring an object back, and will prune for itself.
        let is_superseded = records
            .first()
            .is_some_and(|newest| newest.heading.time > self.fence.time);
        if self.rules.prunes && !is_superseded {
            records
        } else {
            &[]
        }
    }

    pub fn plan_removal(&self, manifest: &Arc<Manifest>, live: Arc<LiveObject>) -> Action {
        let (verb, reason) = match self.reason_to_keep(manifest, &live) {
            Some(reason) => (Verb::Keep, reason),
            None if matches!(self.intent, Intent::Undo(_)) => {
                (Verb::Delete, "the failed release created it")
            }
            None => (Verb::Delete, "the release no longer holds it"),
        };
        Action {
            verb,
            reason,
            manifest: manifest.clone(),
            live: Some(live),
        }
    }

    fn reason_to_keep(&self, manifest: &Manifest, live: &LiveObject) -> Option<&'static str> {
        let rules = &self.rules;
        if PROTECTED_NAMESPACES.contains(&rules.namespace.as_str()) {
            return Some("the namespace is protected");
        }
        if manifest.is("Namespace") && manifest.name() == rules.namespace {
            return Some("it holds the release");
        }
        if DATA_KINDS.iter().any(|kind| manifest.is(kind))
            && !rules.prune_also.contains(&manifest.kind().to_lowercase())
        {
            return Some("it holds data");
        }
        if live.is_being_deleted() {
            return Some("it is already being deleted");
        }
        if is_taken_over(&live.value) {
            return Some("a person has taken it over");
        }
        let Some(written) = &live.written else {
            return Some("something else wrote it last");
        };
        let Intent::Undo(failed) = &self.intent else {
            return (*written >= self.fence.time).then_some("a newer run has written it");
        };
        if manifest.is_task() {
            return Some("its log may explain the failure");
        }
        if written > failed {
            return Some("a newer run has written it");
        }
        let first_undone = self
            .replaced_records()
            .last()
            .map(|record| &record.heading.time);
        (live.created.as_ref() < first_undone).then_some("it was there before the failed release")
    }
}
