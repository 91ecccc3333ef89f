//! One target's verdict, kept up to date as its objects change.

mod absence;
mod entry;
mod pin;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use self::pin::Pin;
use super::judge::{Judge, Timers};
use super::kinds::Workload;
use super::kinds::custom::StatusHistory;
use super::memory::Streak;
use super::object_index::{Change, Object, ObjectIndex, Source};
use super::reading::NodeHistory;
use super::scope::cover;
use crate::domain::{
    Cause, Criteria, Desired, Kind, Moment, Resource, Selector, StatusRules, TargetView, Verdict,
    WorkloadView,
};

/// Up to this many names of one kind are each watched alone. Beyond it one watch of the kind is
/// cheaper.
const MAX_WATCHES_BY_NAME: usize = 8;

/// A target, resolved against its cluster, and what it is awaited for.
#[derive(Debug, Clone)]
pub struct WatchSpec {
    pub context: String,
    pub namespace: String,
    /// Each kind with the names that are asked for. There are no names under a selector.
    pub resources: Vec<(Resource, Vec<String>)>,
    pub selector: Option<String>,
    pub rules: StatusRules,
    pub desired: Desired,
    /// mfd has put the version on the workloads itself, so it cannot be still on its way.
    pub written: bool,
    pub criteria: Criteria,
    /// The workloads that are meant to run nothing of this version.
    pub stopped: BTreeSet<String>,
}

#[derive(Debug, Clone, Copy)]
pub struct Clock {
    pub now: Moment,
    /// When the last complete, fresh read began.
    pub confirmed: Moment,
    /// The API server's time.
    pub cluster: Timestamp,
}

#[derive(Debug, Default)]
struct Entry {
    workload: Option<Box<Workload>>,
    memory: WorkloadState,
    view: Arc<WorkloadView>,
    timers: Timers,
    has_version: bool,
    /// The workload is a finished Job that the cluster no longer has.
    is_removed: bool,
}

#[derive(Debug, Default)]
struct WorkloadState {
    judge: Judge,
    nodes: NodeHistory,
    /// The wanted version has been on this workload.
    arrived: bool,
    pinned: Option<Pin>,
    status: StatusHistory,
    /// Of the last object that had its name.
    uid: Option<String>,
    /// It has been deleted since then.
    gone: Streak<()>,
}

#[derive(Debug)]
pub struct Tracker {
    watch_spec: WatchSpec,
    started: Moment,
    entries: BTreeMap<String, Entry>,
    /// Not hashed, since a source may hold a selector of kilobytes.
    shelves: BTreeMap<Source, ObjectIndex>,
    selectors: BTreeMap<String, Selector>,
    covers: BTreeMap<String, Arc<str>>,
    sources: BTreeSet<Source>,
    /// From the key that a pod or a ReplicaSet is shelved by, to the workload that it concerns.
    concerns: HashMap<String, String>,
    stale: BTreeSet<String>,
    /// The workloads or their selectors have changed, so other sources may be needed.
    regroup: bool,
    /// The repositories that the wanted version has been seen in.
    repositories: BTreeSet<String>,
    reads_events: bool,
    reads_claims: bool,
    /// A workload has changed, and with it perhaps the verdict of one that depends on others.
    has_new_neighbours: bool,
    lacks_namespace: bool,
    has_been_ready: bool,
    confirmed: Moment,
}

impl Tracker {
    pub fn new(watch_spec: WatchSpec, started: Moment) -> Self {
        let named = watch_spec.resources.iter().flat_map(|(resource, names)| {
            names
                .iter()
                .map(|name| format!("{}/{name}", resource.singular))
        });
        let entries: BTreeMap<_, _> = named.map(|name| (name, Entry::default())).collect();
        Self {
            watch_spec,
            started,
            stale: entries.keys().cloned().collect(),
            entries,
            shelves: BTreeMap::new(),
            selectors: BTreeMap::new(),
            covers: BTreeMap::new(),
            sources: BTreeSet::new(),
            concerns: HashMap::new(),
            regroup: true,
            repositories: BTreeSet::new(),
            reads_events: false,
            reads_claims: false,
            has_new_neighbours: false,
            lacks_namespace: false,
            has_been_ready: false,
            confirmed: Moment::default(),
        }
    }

    /// The collections that must be listed and watched now.
    pub fn sources(&mut self, now: Moment) -> &BTreeSet<Source> {
        if !self.reads_events && self.events_needed_at().is_some_and(|at| at <= now) {
            self.reads_events = true;
            self.regroup = true;
        }
        if self.reads_events
            && !self.reads_claims
            && self.entries.values().any(|entry| entry.timers.needs_claims)
        {
            self.reads_claims = true;
            self.regroup = true;
        }
        if std::mem::take(&mut self.regroup) {
            self.covers = cover(&self.selectors);
            self.sources = self.workload_sources().collect();
            // Until every workload is known, selectors for their pods would only have to be
            // replaced.
            if self
                .sources
                .iter()
                .all(|source| self.shelves.contains_key(source))
            {
                let desired = &self.watch_spec.desired;
                let present = self.entries.iter().filter_map(|(name, entry)| {
                    Some((entry.workload.as_ref()?, self.covers.get(name)?))
                });
                for (workload, cover) in present {
                    self.sources.extend(workload.sources(cover));
                    // Only its revisions tell a pinned StatefulSet that it has gone back.
                    if workload.kind() == Kind::StatefulSet
                        && desired.is_current()
                        && desired.snapshots.is_empty()
                    {
                        self.sources.insert(Source::Revisions(cover.clone()));
                    }
                }
            }
            if self.reads_events {
                self.sources.insert(Source::Events);
            }
            if self.reads_claims {
                self.sources.insert(Source::Claims);
            }
            self.shelves
                .retain(|source, _| self.sources.contains(source));
        }
        &self.sources
    }

    fn workload_sources(&self) -> impl Iterator<Item = Source> {
        self.watch_spec
            .resources
            .iter()
            .flat_map(|(resource, names)| {
                let alone = (1..=MAX_WATCHES_BY_NAME).contains(&names.len());
                let names = if alone {
                    names.iter().cloned().map(Some).collect()
                } else {
                    vec![None]
                };
                names.into_iter().map(|name| Source::Workloads {
                    resource: resource.clone(),
                    name,
                    labels: self.watch_spec.selector.clone(),
                })
            })
    }

    pub fn absorb(&mut self, source: &Source, change: Change) {
        if let Source::Workloads { resource, name, .. } = source {
            self.regroup |= self
                .shelves
                .insert(source.clone(), ObjectIndex::default())
                .is_none();
            return self.absorb_workloads(resource, name.as_deref(), change);
        }
        let object_index = self.shelves.entry(source.clone()).or_default();
        let mut owners = Vec::new();
        match change {
            Change::Listed(objects) => {
                *object_index = ObjectIndex::default();
                for object in objects {
                    object_index.put(object);
                }
                return self.stale.extend(self.entries.keys().cloned());
            }
            Change::Denied => {
                object_index.denied = true;
                return self.stale.extend(self.entries.keys().cloned());
            }
            Change::Put(object) => {
                owners.extend(
                    object_index
                        .remove(&object.meta().name)
                        .into_iter()
                        .chain(object.owner().map(str::to_owned)),
                );
                object_index.put(object);
            }
            Change::Deleted(object) => owners.extend(object_index.remove(&object.meta().name)),
        }
        match source {
            Source::Nodes | Source::Events | Source::Claims | Source::Referent(..)
                if !owners.is_empty() =>
            {
                self.stale.extend(self.entries.keys().cloned())
            }
            _ => self.stale.extend(
                owners
                    .iter()
                    .filter_map(|owner| self.concerns.get(owner))
                    .cloned(),
            ),
        }
    }

    fn absorb_workloads(&mut self, resource: &Resource, only: Option<&str>, change: Change) {
        let key = |name: &str| format!("{}/{name}", resource.singular);
        match change {
            Change::Listed(objects) => {
                let listed: BTreeSet<String> = objects
                    .iter()
                    .map(|object| key(&object.meta().name))
                    .collect();
                let is_covered = |name: &&String| {
                    only.map_or_else(|| name.starts_with(&key("")), |only| **name == key(only))
                };
                let gone: Vec<String> = self
                    .entries
                    .keys()
                    .filter(is_covered)
                    .filter(|name| !listed.contains(*name))
                    .cloned()
                    .collect();
                for name in gone {
                    self.set(name, None);
                }
                for object in objects {
                    self.absorb_workloads(resource, only, Change::Put(object));
                }
            }
            Change::Put(Object::Workload(workload)) => {
                self.set(key(&workload.meta().name), Some(workload))
            }
            Change::Deleted(object) => {
                let name = key(&object.meta().name);
                // The notice has the object's last state, which no earlier one need have had.
                if let Object::Workload(last) = object {
                    self.set(name.clone(), Some(last));
                }
                self.set(name, None);
            }
            Change::Put(_) | Change::Denied => {}
        }
    }

    fn set(&mut self, name: String, workload: Option<Box<Workload>>) {
        let is_named = self.watch_spec.selector.is_none();
        if is_named && !self.entries.contains_key(&name) {
            return;
        }
        self.has_new_neighbours = true;
        let entry = self.entries.entry(name.clone()).or_default();
        let referent = |workload: &Option<Box<Workload>>| workload.as_ref()?.referent();
        self.regroup |= referent(&entry.workload) != referent(&workload);
        // A finished Job may be cleaned up before it is judged, or while the rest is awaited.
        entry.is_removed = workload.is_none()
            && entry
                .workload
                .as_ref()
                .is_some_and(|last| last.keeps_its_result(entry.memory.arrived));
        if entry.is_removed {
            self.stale.insert(name);
            return;
        }
        let selector = workload.as_ref().and_then(|workload| workload.selector());
        if self.selectors.get(&name) != selector.as_ref() {
            self.regroup = true;
            match selector {
                Some(selector) => self.selectors.insert(name.clone(), selector),
                None => self.selectors.remove(&name),
            };
        }
        if workload.is_none() && !is_named {
            self.entries.remove(&name);
            return;
        }
        if let Some(workload) = &workload {
            entry.memory.uid = Some(workload.meta().uid.clone());
        }
        entry.workload = workload;
        self.stale.insert(name);
    }

    /// `None` until every source has been listed.
    pub fn judge(&mut self, clock: Clock) -> Option<TargetView> {
        self.sources(clock.now);
        if self
            .sources
            .iter()
            .filter(|source| !matches!(source, Source::Events | Source::Claims))
            .any(|source| !self.shelves.contains_key(source))
        {
            return None;
        }
        if std::mem::replace(&mut self.confirmed, clock.confirmed) != clock.confirmed {
            self.stale.extend(self.entries.keys().cloned());
        }
        if std::mem::take(&mut self.has_new_neighbours) {
            for (name, entry) in &self.entries {
                if entry
                    .workload
                    .as_deref()
                    .is_some_and(entry::depends_on_others)
                {
                    self.stale.insert(name.clone());
                }
            }
        }
        while let Some(name) = self.stale.pop_first() {
            let Some(mut entry) = self.entries.remove(&name) else {
                continue;
            };
            let known_repositories = self.repositories.len();
            let repositories = self.judge_entry(&name, &mut entry, clock);
            self.repositories.extend(repositories);
            for key in &entry.view.uids {
                self.concerns.insert(key.clone(), name.clone());
            }
            // The result of another version's Job is not worth keeping.
            if entry.is_removed && entry.view.cause == Some(Cause::NeverArrived) {
                entry.workload = None;
                self.entries.insert(name.clone(), entry);
                self.set(name, None);
                continue;
            }
            self.entries.insert(name, entry);
            if self.repositories.len() > known_repositories {
                self.stale.extend(
                    self.entries
                        .iter()
                        .filter(|(_, entry)| !entry.has_version)
                        .map(|(name, _)| name.clone()),
                );
            }
        }
        let view = self.sum_up(clock);
        if view.verdict == Verdict::Ready && !std::mem::replace(&mut self.has_been_ready, true) {
            for entry in self.entries.values_mut() {
                entry.memory.judge.certify();
            }
        }
        Some(view)
    }

    /// Under a selector, somebody must carry the version.
    fn lacks_a_version_match(&self) -> bool {
        let is_versionless = |entry: &Entry| {
            entry
                .workload
                .as_ref()
                .is_some_and(|workload| !workload.kind_runs_pods())
        };
        let all_versionless = !self.entries.is_empty() && self.entries.values().all(is_versionless);
        self.watch_spec.selector.is_some()
            && !all_versionless
            && !self.entries.values().any(|entry| entry.has_version)
    }

    fn sum_up(&self, clock: Clock) -> TargetView {
        let WatchSpec {
            context,
            namespace,
            selector,
            desired,
            rules,
            ..
        } = &self.watch_spec;
        let mut workloads: Vec<_> = self
            .entries
            .values()
            .map(|entry| entry.view.clone())
            .collect();
        if self.lacks_a_version_match()
            && !workloads
                .iter()
                .any(|view| matches!(view.cause, Some(Cause::NeverArrived | Cause::Replaced)))
        {
            let mut view = WorkloadView {
                name: format!("selector {}", selector.as_deref().unwrap_or_default()),
                ..WorkloadView::default()
            };
            let message = if self.lacks_namespace {
                self.no_namespace()
            } else if workloads.is_empty() {
                format!("it matches no workload in namespace {namespace}")
            } else {
                format!("none of the workloads that it matches carries {desired}")
            };
            self.not_arrived(&mut view, message, self.started, clock);
            workloads.push(Arc::new(view));
        } else if !desired.is_current()
            && rules.ready_when.is_empty()
            && !self.entries.values().any(|entry| entry.has_version)
        {
            for view in workloads
                .iter_mut()
                .filter(|view| view.verdict == Verdict::Ready)
            {
                Arc::make_mut(view).notes.push(format!(
                    "it names no version, so only its health was judged, and not {desired}"
                ));
            }
        }
        let worst = workloads
            .iter()
            .min_by_key(|view| (std::cmp::Reverse(view.verdict), view.cause));
        let (verdict, cause) =
            worst.map_or((Verdict::Waiting, None), |view| (view.verdict, view.cause));
        let message = worst
            .map(|view| format!("{}: {}", view.name, view.message))
            .unwrap_or_default();
        TargetView {
            context: context.clone(),
            namespace: namespace.clone(),
            verdict,
            cause,
            message,
            workloads,
            confirmed: clock.confirmed,
        }
    }

    /// When a fresh read could change the verdict although nothing was seen to change.
    pub fn confirm_at(&self) -> Option<Moment> {
        let timers = || self.entries.values().map(|entry| entry.timers);
        let arrival = match self.watch_spec.criteria.arrival_timeout {
            Some(span) if self.lacks_a_version_match() => Some(self.started + span),
            _ => None,
        };
        // One read serves all workloads that are only settling.
        let passes = timers()
            .map(|timers| timers.passes)
            .try_fold(Moment::default(), |latest, at| Some(latest.max(at?)));
        timers()
            .filter_map(|timers| timers.fails)
            .chain(arrival)
            .chain(passes)
            .filter(|at| *at > self.confirmed)
            .min()
    }

    /// When [`Self::sources`] will ask for events.
    pub fn events_needed_at(&self) -> Option<Moment> {
        if self.reads_events {
            return None;
        }
        self.entries
            .values()
            .filter_map(|entry| entry.timers.needs_events)
            .min()
    }
}
