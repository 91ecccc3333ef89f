use std::collections::{BTreeMap, HashSet};
use std::sync::Arc;

use super::dependencies::pod_template;
use super::index::Index;
use super::stored_data::{deletes_claims, holds_data};
use super::{Live, LiveObject, Part, Record, Stage, order};
use crate::domain::{Fence, ObjectKey, Stamp};
use crate::render::manifests::{Manifest, is_marked_keep, is_marked_replace};

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Intent {
    /// A new release, from files.
    Deploy,
    /// An earlier release, from its record.
    Restore,
    /// The same, in place of this run's own release. With no `base`, there is no earlier one.
    Undo { failed: Stamp, base: Option<Stamp> },
    /// No release at all: what the earlier ones have left is deleted.
    Remove,
    /// Nothing is to be written: each write in the plan is a way in which the cluster differs
    /// from the record of the fence's time.
    Compare,
}

/// What the step and its target allow.
#[derive(Debug, Clone, Default)]
pub struct Rules {
    pub namespace: String,
    pub prunes: bool,
    /// The kinds that hold data, and may be deleted all the same. In lower case.
    pub prune_also: Vec<String>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Verb {
    Create,
    Update,
    /// It is as the release has it. Nothing is sent, and it is waited for like the others.
    Unchanged,
    /// Takes over an object that something else has made.
    Adopt,
    /// An update that deletes the object and makes it again, if the server calls it immutable.
    Replace,
    /// Puts an object back as it was before it was adopted.
    Restore,
    /// Writes nothing to an object of the release.
    Leave,
    /// Deletes a task's last run, and starts it anew.
    Run,
    Delete,
    /// Spares an object that the release no longer holds.
    Keep,
}

impl Verb {
    /// Whether the release answers for the object.
    pub fn is_applied(self) -> bool {
        !matches!(self, Self::Leave | Self::Delete | Self::Keep)
    }
}

#[derive(Debug, Clone)]
pub struct Action {
    pub verb: Verb,
    pub reason: &'static str,
    pub manifest: Arc<Manifest>,
    /// The state that the action was planned for. A write to any other is planned again.
    pub live: Option<Arc<LiveObject>>,
}

impl Action {
    /// Has an unchanged object written all the same, so that its fence shuts older runs out.
    pub fn renew_fence(&mut self) {
        if self.verb == Verb::Unchanged {
            self.verb = Verb::Update;
        }
    }
}

/// Actions that may be carried out side by side.
#[derive(Debug)]
pub struct Phase {
    pub part: Part,
    pub wave: i64,
    pub stage: Stage,
    pub actions: Vec<Action>,
    /// Of this phase or earlier ones: what must be healthy before the next begins.
    pub awaits: Vec<ObjectKey>,
}

#[derive(Debug)]
pub struct Plan {
    pub phases: Vec<Phase>,
    /// For what the release has dropped. A deploy carries these out once it is certified, and an
    /// undo at once.
    pub cleanup: Vec<Action>,
}

impl Plan {
    /// Those of all phases, in their order.
    pub fn actions(&self) -> impl Iterator<Item = &Action> {
        self.phases.iter().flat_map(|phase| &phase.actions)
    }
}

/// Plans one release in one namespace.
#[derive(Debug, Clone)]
pub struct Planner {
    pub intent: Intent,
    pub fence: Fence,
    pub rules: Rules,
    pub wanted: Vec<Arc<Manifest>>,
    /// This owner's, newest first.
    pub records: Vec<Record>,
    /// The HorizontalPodAutoscalers of the namespace. `None` if the role may not list them.
    pub autoscalers: Option<Vec<LiveObject>>,
    /// Nothing of the release has been there before. See [`Self::finds_no_release`].
    pub is_install: bool,
    /// See [`Self::find_changes`].
    pub changes: BTreeMap<String, String>,
    /// See [`Self::keep_what_came_since`].
    pub kept: Vec<String>,
    pub index: Index,
}

impl Planner {
    /// A wanted object that `live` lacks is taken not to exist. Any other that it lacks is left
    /// out, so those of [`Self::dropped`] need to be read only when their turn comes.
    pub fn plan(&self, live: &Live) -> Plan {
        let find = |manifest: &Manifest| live.get(&manifest.key()).cloned().flatten();
        let mut actions: Vec<Action> = self
            .wanted
            .iter()
            .map(|manifest| self.plan_write(manifest, find(manifest)))
            .collect();
        for previous in self.to_restore() {
            actions.push(self.plan_restore(&previous, find(&previous)));
        }
        let mut cleanup = Vec::new();
        for manifest in self.dropped() {
            if let Some(found) = find(&manifest) {
                cleanup.push(self.plan_removal(&manifest, found));
            }
        }
        Plan {
            phases: order::phases(
                &actions,
                &self.wanted,
                self.is_install,
                self.intent == Intent::Deploy,
            ),
            cleanup,
        }
    }

    /// Whether this is an install. A hook for that may set a database up from nothing, so any
    /// sign of an earlier release makes it an upgrade.
    pub fn finds_no_release(&self, live: &Live) -> bool {
        let lasting: Vec<_> = self
            .wanted
            .iter()
            .filter(|manifest| !manifest.is_hook())
            .collect();
        let has_workloads = lasting
            .iter()
            .any(|manifest| pod_template(&manifest.object).is_some());
        let is_a_sign = |manifest: &Manifest| {
            if has_workloads {
                pod_template(&manifest.object).is_some()
            } else {
                !holds_data(manifest)
            }
        };
        let exists = |manifest: &Manifest| live.get(&manifest.key()).is_some_and(Option::is_some);
        !self.records.iter().any(|record| record.is_good)
            && !lasting
                .iter()
                .any(|manifest| is_a_sign(manifest) && exists(manifest))
    }

    /// The tasks of earlier releases that this one has under another name, or not at all. One of
    /// them may still be running.
    pub fn earlier_tasks(&self) -> Vec<Arc<Manifest>> {
        if self.intent != Intent::Deploy {
            return Vec::new();
        }
        let mut seen: HashSet<_> = self.wanted.iter().map(|manifest| manifest.key()).collect();
        let recorded = self.records.iter().flat_map(|record| &record.objects);
        recorded
            .filter(|manifest| manifest.is_task() && seen.insert(manifest.key()))
            .cloned()
            .collect()
    }

    /// When this owner last wrote the object.
    pub fn written<'a>(&self, live: &'a LiveObject) -> Option<&'a Stamp> {
        live.fences.written_by(&self.fence.owner)
    }

    /// For an object that the release holds.
    pub fn plan_write(&self, manifest: &Arc<Manifest>, live: Option<Arc<LiveObject>>) -> Action {
        let (verb, reason) = match self.intent {
            Intent::Compare => self.compare(manifest, live.as_deref()),
            _ => self.verb_for(manifest, live.as_deref()),
        };
        Action {
            verb,
            reason,
            manifest: manifest.clone(),
            live,
        }
    }

    fn verb_for(&self, manifest: &Manifest, live: Option<&LiveObject>) -> (Verb, &'static str) {
        if self.intent != Intent::Deploy {
            // A migration that has run is not undone by running an older one.
            if manifest.is_task() || manifest.is("Job") {
                return (Verb::Leave, "a rollback runs no Job");
            }
            if manifest.is_hook() && (live.is_none() || manifest.timings(false).is_empty()) {
                return (Verb::Leave, "a rollback applies no hook");
            }
        } else if manifest.is_hook() && manifest.timings(self.is_install).is_empty() {
            return (Verb::Leave, "it is a hook for another occasion");
        } else if manifest.is_task() {
            return (Verb::Run, "it runs with each release");
        }
        match live {
            None => (Verb::Create, "it does not exist"),
            Some(live) if live.is_finished() => (Verb::Replace, "it has finished"),
            Some(live) if self.is_unchanged(manifest, live) => {
                (Verb::Unchanged, "it is as the release has it")
            }
            Some(live) if self.may_replace(manifest, live) => {
                (Verb::Replace, "it may be made again")
            }
            Some(live) if self.written(live).is_none() => {
                (Verb::Adopt, "something else has made it")
            }
            Some(_) => (Verb::Update, "the release holds it"),
        }
    }

    fn may_replace(&self, manifest: &Manifest, live: &LiveObject) -> bool {
        let is_asked_for = is_marked_replace(&manifest.object) || is_marked_replace(&live.value);
        // To Argo CD, `Replace=true` deletes nothing, so only mfd's own mark may cost data.
        if holds_data(manifest)
            || deletes_claims(&live.value, "whenDeleted")
            || is_marked_keep(&manifest.object)
            || is_marked_keep(&live.value)
        {
            return self.intent == Intent::Deploy
                && manifest.annotation("mfd/replace") == Some("true");
        }
        is_asked_for || manifest.is_hook()
    }
}
