use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Live, LiveObject, Record, Stage};
use crate::domain::{Fence, Stamp};
use crate::render::manifests::Manifest;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Intent {
    /// A new release, from files.
    Deploy,
    /// An earlier release, from its record.
    Restore,
    /// The same, in place of this run's own release of that time, which failed.
    Undo(Stamp),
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
    /// Takes over an object that something else has made.
    Adopt,
    /// Brings back an earlier release's state.
    Restore,
    /// Writes nothing to an object of the release.
    Leave,
    /// Deletes a task's last run, and starts it anew.
    Run,
    Delete,
    /// Spares an object that the release no longer holds.
    Keep,
}

#[derive(Debug, Clone)]
pub struct Action {
    pub verb: Verb,
    pub reason: &'static str,
    pub manifest: Arc<Manifest>,
    /// The state that the action was planned for. A write to any other is planned again.
    pub live: Option<Arc<LiveObject>>,
}

/// Actions that may be carried out side by side.
#[derive(Debug)]
pub struct Phase {
    pub stage: Stage,
    pub actions: Vec<Action>,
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
    /// The HorizontalPodAutoscalers of the namespace.
    pub autoscalers: Vec<LiveObject>,
}

impl Planner {
    /// A wanted object that `live` lacks is taken not to exist. One of [`Self::dropped`] that it
    /// lacks is left out, so those need to be read only when their turn comes.
    pub fn plan(&self, live: &Live) -> Plan {
        let mut stages = BTreeMap::<Stage, Vec<Action>>::new();
        for manifest in &self.wanted {
            let found = live.get(&manifest.key()).cloned().flatten();
            stages
                .entry(Stage::of(manifest))
                .or_default()
                .push(self.plan_write(manifest, found));
        }
        let mut cleanup = Vec::new();
        for manifest in self.dropped() {
            if let Some(Some(found)) = live.get(&manifest.key()) {
                cleanup.push(self.plan_removal(&manifest, found.clone()));
            }
        }
        Plan {
            phases: stages
                .into_iter()
                .map(|(stage, actions)| Phase { stage, actions })
                .collect(),
            cleanup,
        }
    }

    /// For an object that the release holds.
    pub fn plan_write(&self, manifest: &Arc<Manifest>, live: Option<Arc<LiveObject>>) -> Action {
        let is_restored = self.intent != Intent::Deploy;
        let (verb, reason) = match &live {
            // A migration that has run is not undone by running an older one.
            _ if manifest.is_task() && is_restored => (Verb::Leave, "a rollback runs no task"),
            _ if manifest.is_task() => (Verb::Run, "it runs before each release"),
            None => (Verb::Create, "it does not exist"),
            Some(live) if live.written.is_none() => (Verb::Adopt, "something else wrote it last"),
            Some(_) if is_restored => (Verb::Restore, "the earlier release holds it"),
            Some(_) => (Verb::Update, "the release holds it"),
        };
        Action {
            verb,
            reason,
            manifest: manifest.clone(),
            live,
        }
    }
}
