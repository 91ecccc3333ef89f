//! The verdict on one workload: whether it carries the version, and then how it fares.

use std::sync::Arc;

use super::pin::Pin;
use super::{Clock, Entry, Tracker, WorkloadState};
use crate::decide::verdict::findings::{pulled, versions};
use crate::decide::verdict::judge::{Case, Timers};
use crate::decide::verdict::kinds::Workload;
use crate::decide::verdict::object_index::{Source, Surroundings};
use crate::decide::verdict::objects::Template;
use crate::decide::verdict::reading::{Context, Neighbour, Reading};
use crate::decide::verdict::version_match::{VersionMatch, match_version};
use crate::domain::{Cause, Kind, Moment, Snapshot, Target, Verdict, WorkloadView};

pub(super) fn depends_on_others(workload: &Workload) -> bool {
    workload.kind() == Kind::Service || workload.wanted_pods() == Some(0)
}

impl Tracker {
    /// Returns the repositories that the version was recognised in.
    pub(super) fn judge_entry(&self, name: &str, entry: &mut Entry, clock: Clock) -> Vec<String> {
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
            return Vec::new();
        }
        let Some(workload) = entry.workload.as_deref().filter(|workload| {
            workload.meta().deletion_timestamp.is_none()
                || workload.keeps_its_result(entry.memory.arrived)
        }) else {
            entry.timers = self.absent(&mut view, entry, clock);
            entry.view = Arc::new(view);
            return Vec::new();
        };
        let around = self.surroundings(name, Some(workload));
        let WorkloadState {
            judge,
            nodes,
            arrived,
            pinned,
            gone,
            status,
            ..
        } = &mut entry.memory;
        gone.since(None, clock.now);
        let version_labels = self.watch_spec.criteria.version_labels;
        let snapshot = self.snapshot(name);
        let neighbours = if workload.kind() == Kind::Service {
            self.neighbours()
        } else {
            Vec::new()
        };
        let mut reading = workload.read(Context {
            version_labels,
            around: &around,
            rules: &self.watch_spec.rules,
            nodes,
            status,
            neighbours: &neighbours,
            write: snapshot.and_then(|snapshot| snapshot.write.as_ref()),
            settle: self.watch_spec.criteria.settle,
            clock,
        });
        if reading.old.is_empty()
            && let Some(rollout) = self.borrower(name, workload)
        {
            reading = Reading::condition(format!("{rollout} runs its pods"), None);
        }
        judge.remember(&reading, &self.watch_spec.criteria, clock);
        let keys = reading
            .related
            .iter()
            .copied()
            .chain([workload.meta().uid.as_str()]);
        view.uids = keys.map(str::to_owned).collect();

        let template = workload.template(&around);
        let desired = &self.watch_spec.desired;
        let matched = template.map(|template| {
            if snapshot.is_some() || !desired.is_current() {
                return match_version(template, desired, snapshot, version_labels);
            }
            let pin = || Pin::new(&workload.meta().uid, template, &around, version_labels);
            pinned.get_or_insert_with(pin).compare(template)
        });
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
                    "{found}, which names no version of it (see --image)"
                ))
            }
            None if workload.kind() == Kind::ArgoRollout => {
                let why = reading.pending.as_deref().unwrap_or_default();
                Some(format!("no revision yet: {why}"))
            }
            _ => None,
        };
        entry.has_version = matches!(matched, Some(VersionMatch::Ours(_)));
        *arrived |= entry.has_version;
        view.template = template.map(|template| template.snapshot(version_labels));
        view.versions = versions(&reading, found.is_none(), version_labels);
        view.pulled = pulled(&reading);
        let ready = reading.ours.iter().filter(|pod| pod.is_ready());
        view.ready_pods = ready.map(|pod| pod.metadata.name.clone()).collect();
        view.draining = reading
            .draining
            .iter()
            .map(|pod| pod.metadata.name.clone())
            .collect();
        view.desired = reading.desired;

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
        let was_written = self.watch_spec.written && snapshot.is_some();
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
                let generation = [workload.meta().generation as u64, 0, 0, 0];
                let fingerprint = template.map_or(generation, |template| template.fingerprint);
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
        entry.view = Arc::new(view);
        match matched {
            Some(VersionMatch::Ours(repositories)) => repositories,
            _ => Vec::new(),
        }
    }

    fn key(&self, name: &str) -> String {
        Target::key(&self.watch_spec.context, &self.watch_spec.namespace, name)
    }

    pub(super) fn snapshot(&self, name: &str) -> Option<&Snapshot> {
        self.watch_spec.desired.snapshots.get(&self.key(name))
    }

    fn workloads(&self) -> impl Iterator<Item = (&str, &Workload)> {
        self.entries
            .iter()
            .filter_map(|(name, entry)| Some((name.as_str(), entry.workload.as_deref()?)))
    }

    fn neighbours(&self) -> Vec<Neighbour<'_>> {
        let neighbours = self.workloads().filter_map(|(name, workload)| {
            let replicas = workload.wanted_pods()?;
            let template = workload.template(&self.surroundings(name, Some(workload)))?;
            Some(Neighbour {
                name,
                pod_labels: &template.labels,
                replicas,
            })
        });
        neighbours.collect()
    }

    /// The Argo Rollout that runs the template of this workload, which has no pods of its own.
    fn borrower(&self, name: &str, workload: &Workload) -> Option<&str> {
        if workload.wanted_pods() != Some(0) {
            return None;
        }
        for (rollout, other) in self.workloads() {
            if let Some((resource, referent)) = other.referent()
                && name.split_once('/') == Some((&resource.singular, &referent))
            {
                return Some(rollout);
            }
        }
        None
    }

    pub(super) fn surroundings(&self, name: &str, workload: Option<&Workload>) -> Surroundings<'_> {
        let index = |source: Source| self.shelves.get(&source).filter(|index| !index.denied);
        let covered =
            |source: fn(Arc<str>) -> Source| index(source(self.covers.get(name)?.clone()));
        let referent = workload.and_then(Workload::referent);
        Surroundings {
            pods: covered(Source::Pods),
            replica_sets: covered(Source::ReplicaSets),
            revisions: covered(Source::Revisions),
            slices: covered(Source::Slices),
            nodes: index(Source::Nodes),
            events: index(Source::Events),
            claims: index(Source::Claims),
            referent: referent.and_then(|(kind, name)| index(Source::Referent(kind, name))),
        }
    }
}
