//! The version that a rollback would go back to. docs/rollback.md states the rule.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use crate::decide::history::{History, MarkState};
use crate::decide::verdict::runs;
use crate::domain::{Commit, Desired, Image, Mark, Snapshot, Target, TargetView, Verdict, Version};
use crate::engine::appliers::Stored;
use crate::engine::job::Job;

/// How many of the newest marks are tried against what is serving.
const MAX_CANDIDATES: usize = 50;

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct LastGood {
    pub desired: Desired,
    /// It has had a mark in this group.
    pub is_marked: bool,
}

pub(super) async fn find(
    job: &Job<'_>,
    history: &History,
    views: &[TargetView],
) -> Option<LastGood> {
    let now = Timestamp::now();
    if let Some(serving) = serving(job, history, views).await {
        let is_suspect = serving.desired.version.as_ref().is_some_and(|version| {
            history.is_rolled_back(version) || history.is_on_trial(version, now)
        });
        // Without an apply, only a mark can bring it back.
        if !is_suspect && (job.step.applies() || serving.desired.version.is_some()) {
            return Some(serving);
        }
    }
    // A second run of a version that has been verified must not be able to undo the first.
    let ours = job.desired.version.as_ref();
    if history.last_good(None, now).is_some_and(|good| {
        Some(&good.version) == ours && history.standing(good, now) == MarkState::Verified
    }) {
        return None;
    }
    // Nobody has vouched for a mark that was never waited for, so one that is visibly unwell is the last choice.
    let is_unwell = |mark: &&Mark| {
        let desired = Desired {
            version: Some(mark.version.clone()),
            ..Desired::default()
        };
        let mut unready = views
            .iter()
            .flat_map(TargetView::awaited)
            .filter_map(|workload| workload.template.as_ref());
        history.standing(mark, now) == MarkState::NotWaitedFor
            && unready.any(|template| runs(template, &desired) == Some(true))
    };
    let good = history
        .good_marks(ours, now)
        .take(MAX_CANDIDATES)
        .min_by_key(is_unwell)?;
    Some(LastGood {
        desired: desired_for(job, history, &good.version)?,
        is_marked: true,
    })
}

fn desired_for(job: &Job<'_>, history: &History, version: &Version) -> Option<Desired> {
    // An image that was given outright is this version's alone, but its repository tells where a digest is.
    let by_digest = job
        .desired
        .image
        .as_ref()
        .zip(version.digest.as_ref())
        .filter(|_| job.step.image.is_none());
    let image = history
        .image_of(version)
        .cloned()
        .or(by_digest.map(|(ours, digest)| Image::new(format!("{}@{digest}", ours.repository()))));
    job.step
        .desired(&Desired {
            version: Some(version.clone()),
            exact: image.is_some(),
            image,
            ..Desired::default()
        })
        .ok()
}

/// What is fully serving on every workload that runs this software, unless that is what is being deployed.
async fn serving(job: &Job<'_>, history: &History, views: &[TargetView]) -> Option<LastGood> {
    let mut snapshots = BTreeMap::new();
    let mut has_pods = false;
    for (target, workload) in views.iter().flat_map(|target| {
        target
            .workloads
            .iter()
            .map(move |workload| (target, workload))
    }) {
        let Some(template) = &workload.template else {
            continue;
        };
        match runs(template, &job.desired) {
            None => continue,
            Some(false) if workload.verdict == Verdict::Ready => has_pods |= workload.ready > 0,
            Some(_) => return None,
        }
        snapshots.insert(
            Target::key(&target.context, &target.namespace, &workload.name),
            own_part(template, job.desired.image.as_ref()),
        );
    }
    if !has_pods {
        return None;
    }
    let is_served = |desired: &Desired| {
        snapshots
            .values()
            .all(|snapshot| runs(snapshot, desired) == Some(true))
    };
    let marked = history
        .marks
        .iter()
        .take(MAX_CANDIDATES)
        .map(|mark| &mark.version)
        .find(|version| {
            let by_commit = Desired {
                version: Some((*version).clone()),
                ..Desired::default()
            };
            is_served(&desired_for(job, history, version).unwrap_or(by_commit))
        });
    let version = match marked {
        Some(version) => Some(version.clone()),
        None => unmarked_commit(job, &snapshots).await.map(Version::of),
    };
    let images: Vec<&Image> = snapshots
        .values()
        .flat_map(|snapshot| snapshot.images.values())
        .collect();
    let image = images
        .first()
        .copied()
        .filter(|_| job.desired.image.is_some())
        .cloned();
    let snapshots = if job.step.applies() {
        snapshots.clone()
    } else {
        BTreeMap::new()
    };
    Some(LastGood {
        desired: Desired {
            version,
            exact: image.is_some() && job.step.applies(),
            image,
            snapshots,
            ..Desired::default()
        },
        is_marked: marked.is_some(),
    })
}

/// Sidecars are not this deploy's to restore.
fn own_part(template: &Snapshot, ours: Option<&Image>) -> Snapshot {
    let is_own = |image: &Image| ours.is_some_and(|ours| ours.repository() == image.repository());
    let mut own = template.clone();
    if own.images.values().any(is_own) {
        own.images.retain(|_, image| is_own(image));
    }
    own
}

/// The commit that all the workloads name, if the remote has it.
async fn unmarked_commit(job: &Job<'_>, snapshots: &BTreeMap<String, Snapshot>) -> Option<Commit> {
    let first = snapshots.values().next()?;
    let mut named = first.images.values().flat_map(Image::commits).chain(
        first
            .labels
            .values()
            .flat_map(|label| Commit::tokens(label)),
    );
    let commit = named.find(|commit| {
        let desired = Desired {
            version: Some(Version::of(commit.clone())),
            ..Desired::default()
        };
        snapshots
            .values()
            .all(|snapshot| runs(snapshot, &desired) == Some(true))
    })?;
    job.store.as_ref()?.remote.resolve(&commit).await.ok()?
}

/// With manifests, only a release record can bring a version back whole.
pub(super) fn of_releases(history: &History, good: &[Stored]) -> Option<LastGood> {
    let heading = good.iter().map(|record| &record.heading).find(|heading| {
        !heading
            .version
            .as_ref()
            .is_some_and(|version| history.is_rolled_back(version))
    })?;
    let desired = Desired {
        version: heading.version.clone(),
        image: heading.image.clone(),
        release: Some(heading.time.to_string()),
        ..Desired::default()
    };
    Some(LastGood {
        desired,
        is_marked: true,
    })
}
