//! What a release takes over is noted first, so that a rollback can give it back.

use std::collections::HashSet;
use std::sync::Arc;

use serde_json::Value;

use super::managers::own_fields;
use super::stored_data::{deletes_claims, holds_data, spare_data};
use super::{Action, Intent, LiveObject, Plan, Planner, Verb, fields};
use crate::domain::Fences;
use crate::render::manifests::Manifest;

impl Planner {
    /// For the release's record: the objects that the last good release does not hold, as they
    /// were before this release, or a failed one before it, took them over.
    pub fn previous_states(&self, plan: &Plan) -> Vec<Arc<Manifest>> {
        let failed = &self.records[..self
            .records
            .iter()
            .take_while(|record| !record.is_good)
            .count()];
        let last_good = self.records.get(failed.len());
        let mut seen = HashSet::new();
        let held: HashSet<_> = last_good
            .iter()
            .flat_map(|good| &good.objects)
            .map(|manifest| manifest.key())
            .collect();
        let first_failed = failed.last().map(|record| &record.heading.time);
        let mut states = Vec::new();
        for action in plan
            .actions()
            .filter(|action| action.verb.is_applied() && action.verb != Verb::Run)
        {
            let Some(live) = &action.live else { continue };
            let is_from_a_failure = first_failed.is_some() && self.written(live) >= first_failed;
            // Somebody may have made another object of the same name.
            let key = action.manifest.key();
            let is_the_good_ones = held.contains(&key) && self.written(live).is_some();
            if !is_from_a_failure && !is_the_good_ones && seen.insert(key) {
                let mut state = state_of(&live.value);
                state.set_other_namespace(action.manifest.other_namespace());
                states.push(Arc::new(state));
            }
        }
        let carried = failed
            .first()
            .into_iter()
            .flat_map(|newest| &newest.previous);
        states.extend(carried.filter(|state| seen.insert(state.key())).cloned());
        states
    }

    /// For an undo: the states to go back to, beside the objects of the earlier release.
    pub fn to_restore(&self) -> Vec<Arc<Manifest>> {
        let (Intent::Undo { .. }, Some(newest)) = (&self.intent, self.undone_records().first())
        else {
            return Vec::new();
        };
        let wanted: HashSet<_> = self.wanted.iter().map(|manifest| manifest.key()).collect();
        newest
            .previous
            .iter()
            .filter(|state| !wanted.contains(&state.key()))
            .cloned()
            .collect()
    }

    pub fn plan_restore(&self, state: &Arc<Manifest>, live: Option<Arc<LiveObject>>) -> Action {
        let first_undone = self
            .undone_records()
            .last()
            .map(|record| &record.heading.time);
        let (verb, reason) = match &live {
            None => (Verb::Leave, "it has been deleted since"),
            Some(_) if state.is("Job") => (Verb::Leave, "a rollback runs no Job"),
            Some(live) if self.written(live) < first_undone => {
                (Verb::Leave, "the failed release never wrote it")
            }
            Some(live) if !live.fences.was_last_written_by(&self.fence.owner) => {
                (Verb::Leave, "another owner has written it since")
            }
            Some(_) => (Verb::Restore, "the failed release took it over"),
        };
        Action {
            verb,
            reason,
            manifest: state.clone(),
            live,
        }
    }

    /// Whether an object that cannot be changed may be deleted and made again. One that the failed
    /// release has itself made again can go back only in the same way.
    pub fn may_recreate(&self, action: &Action) -> bool {
        let is_own_copy = |live: &Arc<LiveObject>| {
            live.fences.created_by(&self.fence.owner).is_some()
                && !holds_data(&action.manifest)
                && !deletes_claims(&live.value, "whenDeleted")
        };
        action.verb == Verb::Replace
            || (action.verb == Verb::Restore && action.live.as_ref().is_some_and(is_own_copy))
    }

    /// The whole object, to replace the live one with. It has its earlier managers again.
    pub(super) fn restored(&self, state: &Manifest, live: &LiveObject) -> Value {
        let (mut object, now) = (state.object.clone(), &live.value);
        let own = own_fields(now);
        for path in [
            &["metadata", "labels"][..],
            &["metadata", "annotations"],
            &["data"],
            &["binaryData"],
        ] {
            let owned = path
                .iter()
                .fold(&own, |tree, key| &tree[format!("f:{key}")]);
            // What others have written since is theirs.
            for (key, value) in fields(path.iter().fold(now, |value, key| &value[key])) {
                if owned[format!("f:{key}")].is_null() {
                    path.iter().fold(&mut object, |value, key| &mut value[key])[key] =
                        value.clone();
                }
            }
        }
        for key in ["resourceVersion", "uid", "finalizers", "ownerReferences"] {
            object["metadata"][key] = now["metadata"][key].clone();
        }
        let earlier = Fences::on(&state.object, "").unwrap_or_default();
        let mut fences = live.fences.clone().without(&self.fence.owner);
        let own = earlier
            .owners
            .iter()
            .filter(|fence| fence.owner == self.fence.owner);
        fences.owners.extend(own.cloned());
        // The object has that owner's values again, unless it has written others since.
        fences.last_writer = earlier
            .last_writer
            .clone()
            .filter(|last| earlier.written_by(last) == fences.written_by(last));
        fences.creator.clone_from(&live.fences.creator);
        fences.write_to(&mut object["metadata"]["annotations"]);
        if self.is_autoscaled(state, live) {
            object["spec"]["replicas"] = now["spec"]["replicas"].clone();
        }
        if state.is("PersistentVolumeClaim") {
            object["spec"] = now["spec"].clone();
        }
        spare_data(&mut object, now);
        object
    }
}

fn state_of(live: &Value) -> Manifest {
    let mut object = live.clone();
    if let Some(fields) = object.as_object_mut() {
        fields.remove("status");
    }
    Manifest {
        object,
        place: None,
    }
}
