//! One target's verdict, kept up to date as its objects change.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use jiff::Timestamp;

use super::judge::{Case, Judge, Timers, versions};
use super::kinds::Workload;
use super::memory::Streak;
use super::object_index::{Change, Object, ObjectIndex, Source, Surroundings};
use super::objects::Template;
use super::reading::{Context, NodeHistory};
use super::scope::cover;
use super::version_match::{VersionMatch, match_version};
use crate::domain::{
    Cause, Criteria, Desired, Kind, Limit, Moment, Resource, Selector, StatusRules, Target,
    TargetView, Verdict, WorkloadView,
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
}

#[derive(Debug, Default)]
struct WorkloadState {
    judge: Judge,
    nodes: NodeHistory,
    /// The wanted version has been on this workload.
    arrived: bool,
    pinned: Option<u64>,
    /// It has been deleted since then.
    gone: Streak<()>,
}

#[derive(Debug)]
pub struct Tracker {
    watch_spec: WatchSpec,
    started: Moment,
    entries: BTreeMap<String, Entry>,
    shelves: HashMap<Source, ObjectIndex>,
    selectors: BTreeMap<String, Selector>,
    covers: BTreeMap<String, String>,
    sources: BTreeSet<Source>,
    /// From the key that a pod or a ReplicaSet is shelved by, to the workload that it concerns.
    concerns: HashMap<String, String>,
    stale: BTreeSet<String>,
    /// The workloads or their selectors have changed, so other sources may be needed.
    regroup: bool,
    /// The repositories that the wanted version has been seen in.
    repositories: BTreeSet<String>,
    reads_events: bool,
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
            shelves: HashMap::new(),
            selectors: BTreeMap::new(),
            covers: BTreeMap::new(),
            sources: BTreeSet::new(),
            concerns: HashMap::new(),
            regroup: true,
            repositories: BTreeSet::new(),
            reads_events: false,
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
                let present = self.entries.iter().filter_map(|(name, entry)| {
                    Some((entry.workload.as_ref()?, self.covers.get(name)?))
                });
                self.sources
                    .extend(present.flat_map(|(workload, cover)| workload.sources(cover)));
            }
            if self.reads_events {
                self.sources.insert(Source::Events);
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
            Source::Nodes | Source::Events if !owners.is_empty() => {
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
            Change::Deleted(object) => self.set(key(&object.meta().name), None),
            Change::Put(_) | Change::Denied => {}
        }
    }

    fn set(&mut self, name: String, workload: Option<Box<Workload>>) {
        let is_named = self.watch_spec.selector.is_none();
        if is_named && !self.entries.contains_key(&name) {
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
        let entry = self.entries.entry(name.clone()).or_default();
        // A finished Job may be cleaned up while the rest is still awaited.
        let is_done = entry.view.verdict == Verdict::Ready
            && entry
                .workload
                .as_ref()
                .is_some_and(|workload| workload.kind() == Kind::Job);
        if is_done
            && workload
                .as_ref()
                .is_none_or(|workload| workload.meta().deletion_timestamp.is_some())
        {
            entry.workload = None;
            entry.timers = Timers {
                passes: Some(Moment::default()),
                ..Timers::default()
            };
            self.stale.remove(&name);
        } else if workload.is_none() && !is_named {
            self.entries.remove(&name);
        } else {
            entry.workload = workload;
            self.stale.insert(name);
        }
    }

    /// `None` until every source has been listed.
    pub fn judge(&mut self, clock: Clock) -> Option<TargetView> {
        self.sources(clock.now);
        if self
            .sources
            .iter()
            .any(|source| *source != Source::Events && !self.shelves.contains_key(source))
        {
            return None;
        }
        if std::mem::replace(&mut self.confirmed, clock.confirmed) != clock.confirmed {
            self.stale.extend(self.entries.keys().cloned());
        }
        while let Some(name) = self.stale.pop_first() {
            let Some(mut entry) = self.entries.remove(&name) else {
                continue;
            };
            let known_repositories = self.repositories.len();
            self.judge_entry(&name, &mut entry, clock);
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

    fn judge_entry(&mut self, name: &str, entry: &mut Entry, clock: Clock) {
        let mut view = WorkloadView {
            name: name.to_owned(),
            ..WorkloadView::default()
        };
        if self.watch_spec.stopped.contains(&self.key(name)) {
            let message = "it is stopped, so it is not waited for".to_owned();
            entry.has_version = true;
            entry.timers.passes = Some(Moment::default());
            entry.view = Arc::new(WorkloadView {
                verdict: Verdict::Ready,
                notes: vec![message.clone()],
                message,
                ..view
            });
            return;
        }
        let Some(workload) = entry
            .workload
            .as_deref()
            .filter(|workload| workload.meta().deletion_timestamp.is_none())
        else {
            if entry.workload.is_none()
                && entry.view.verdict == Verdict::Ready
                && name.starts_with("job/")
            {
                return;
            }
            entry.timers = self.absent(&mut view, entry, clock);
            entry.view = Arc::new(view);
            return;
        };
        let around = surroundings(&self.shelves, self.covers.get(name));
        let WorkloadState {
            judge,
            nodes,
            arrived,
            pinned,
            gone,
        } = &mut entry.memory;
        gone.since(None, clock.now);
        let version_labels = self.watch_spec.criteria.version_labels;
        let reading = workload.read(Context {
            version_labels,
            around: &around,
            rules: &self.watch_spec.rules,
            nodes,
        });
        judge.remember(&reading, &self.watch_spec.criteria, clock);
        let keys = reading
            .related
            .iter()
            .copied()
            .chain([workload.meta().uid.as_str()]);
        view.uids = keys.map(str::to_owned).collect();
        self.concerns
            .extend(view.uids.iter().map(|key| (key.clone(), name.to_owned())));

        let template = workload.template(&around);
        let matched = template.map(|template| self.matched(name, template, pinned));
        let is_own = |template: &Template| {
            template
                .images
                .iter()
                .any(|(_, image)| self.repositories.contains(&image.repository()))
        };
        let found = match &matched {
            Some(VersionMatch::Another(found)) => Some(found.clone()),
            Some(VersionMatch::Nothing(found)) if *arrived || template.is_some_and(is_own) => {
                Some(found.clone())
            }
            Some(VersionMatch::Nothing(found))
                if self.watch_spec.selector.is_none() && workload.kind() != Kind::Custom =>
            {
                Some(format!(
                    "{found}, which names no version of it (see --image and --current)"
                ))
            }
            None if workload.kind() == Kind::ArgoRollout => Some("no revision yet".to_owned()),
            _ => None,
        };
        entry.has_version = matches!(matched, Some(VersionMatch::Ours(_)));
        *arrived |= entry.has_version;
        view.template = template.map(|template| template.snapshot(version_labels));
        view.versions = versions(&reading, found.is_none(), version_labels);
        view.draining = reading
            .draining
            .iter()
            .map(|pod| pod.metadata.name.clone())
            .collect();
        view.desired = reading.desired;

        let desired = &self.watch_spec.desired;
        let pins = |digest: &str| {
            template.is_some_and(|template| {
                template
                    .images
                    .iter()
                    .any(|(_, image)| image.digest() == Some(digest))
            })
        };
        if entry.has_version
            && desired
                .version
                .as_ref()
                .and_then(|version| version.digest.as_deref())
                .is_some_and(|digest| !pins(digest))
        {
            view.notes.push(
                "its image names no digest, so the commit was verified and not the build"
                    .to_owned(),
            );
        }
        if self.watch_spec.selector.is_some()
            && found.is_none()
            && matches!(matched, Some(VersionMatch::Nothing(_)))
            && workload.kind_runs_pods()
        {
            view.notes
                .push("it runs other software, so only its health was judged".to_owned());
        }
        let was_written =
            self.watch_spec.written && desired.snapshots.contains_key(&self.key(name));
        entry.timers = match found {
            Some(found) if template.is_some() && (*arrived || was_written) => {
                view.verdict = Verdict::Superseded;
                view.cause = Some(Cause::Replaced);
                view.message = format!("{desired} was replaced by {found}");
                Timers::default()
            }
            Some(found) => self.not_arrived(
                &mut view,
                format!("expected {desired}, found {found}"),
                self.started,
                clock,
            ),
            None => {
                view.ready = reading.ours.iter().filter(|pod| pod.is_ready()).count() as u32;
                let fingerprint = template.map_or(workload.meta().generation as u64, |template| {
                    template.fingerprint
                });
                let criteria = &self.watch_spec.criteria;
                judge.judge(
                    &Case {
                        meta: workload.meta(),
                        fingerprint,
                        reading: &reading,
                        around: &around,
                        criteria,
                        clock,
                    },
                    &mut view,
                )
            }
        };
        if let Some(VersionMatch::Ours(repositories)) = matched {
            self.repositories.extend(repositories);
        }
        entry.view = Arc::new(view);
    }

    fn key(&self, name: &str) -> String {
        Target::key(&self.watch_spec.context, &self.watch_spec.namespace, name)
    }

    fn matched(&self, name: &str, template: &Template, pinned: &mut Option<u64>) -> VersionMatch {
        let desired = &self.watch_spec.desired;
        let snapshot = desired.snapshots.get(&self.key(name));
        if snapshot.is_some() || !desired.is_current() {
            match_version(
                template,
                desired,
                snapshot,
                self.watch_spec.criteria.version_labels,
            )
        } else if *pinned.get_or_insert(template.fingerprint) == template.fingerprint {
            VersionMatch::Ours(Vec::new())
        } else {
            VersionMatch::Another(format!(
                "another template, with {}",
                template
                    .images
                    .first()
                    .map_or("", |(_, image)| image.as_str())
            ))
        }
    }

    fn absent(&self, view: &mut WorkloadView, entry: &mut Entry, clock: Clock) -> Timers {
        let namespace = &self.watch_spec.namespace;
        let Some(since) = entry
            .memory
            .gone
            .since(entry.memory.arrived.then_some(()), clock.now)
        else {
            let state = if entry.workload.is_some() {
                "is being deleted"
            } else {
                "does not exist"
            };
            return self.not_arrived(
                view,
                format!("it {state} in namespace {namespace}"),
                self.started,
                clock,
            );
        };
        if !view.name.starts_with("job/") {
            return self.not_arrived(
                view,
                format!("it was deleted from namespace {namespace}, and has not come back"),
                since,
                clock,
            );
        }
        let ends = since + self.watch_spec.criteria.fail_after;
        view.message =
            "it was deleted before its result was seen; a longer ttlSecondsAfterFinished would \
             keep it"
                .to_owned();
        view.cause = Some(Cause::CannotJudge);
        view.verdict = if ends <= clock.confirmed {
            Verdict::Unknown
        } else {
            Verdict::Waiting
        };
        Timers {
            fails: Some(ends),
            ..Timers::default()
        }
    }

    fn not_arrived(
        &self,
        view: &mut WorkloadView,
        message: String,
        since: Moment,
        clock: Clock,
    ) -> Timers {
        let limit = if self.has_been_ready {
            None
        } else {
            self.watch_spec.criteria.arrival_timeout
        };
        view.cause = Some(Cause::NeverArrived);
        view.message = message;
        if let Some(span) = limit.filter(|span| since + *span <= clock.confirmed) {
            view.verdict = Verdict::TimedOut(Limit::Arrival(span));
        }
        Timers {
            fails: limit.map(|span| since + span),
            ..Timers::default()
        }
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
            let message = if workloads.is_empty() {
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

fn surroundings<'a>(
    shelves: &'a HashMap<Source, ObjectIndex>,
    cover: Option<&String>,
) -> Surroundings<'a> {
    let object_index = |source: Source| {
        shelves
            .get(&source)
            .filter(|object_index| !object_index.denied)
    };
    let covered = |source: fn(String) -> Source| object_index(source(cover?.clone()));
    Surroundings {
        pods: covered(Source::Pods),
        replica_sets: covered(Source::ReplicaSets),
        revisions: covered(Source::Revisions),
        slices: covered(Source::Slices),
        nodes: object_index(Source::Nodes),
        events: object_index(Source::Events),
    }
}
