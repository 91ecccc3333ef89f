//! What mfd itself changes in a cluster. Every write of a version goes through the fence.

mod fence;
mod image;
mod image_patch;
mod manifests;
mod restart;
mod workloads;

use std::collections::BTreeMap;

pub use fence::Fence;
pub use manifests::{ImageReads, Stored};

use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::Apply;
use crate::domain::{Cause, Desired, Outcome, Problem, Resource, Snapshot, Stamp, TargetView};
use crate::engine::job::Job;

/// A rollout changes its workload's status often, and each change spoils a write that is on its way.
const MAX_CONFLICTS: usize = 40;
const MAX_CONCURRENT: usize = 8;

/// What a dry run on the server showed.
#[derive(Debug, Default)]
pub struct Preview {
    pub newest_fence: Option<Stamp>,
    pub diff: Vec<String>,
    /// The release records to go back to, newest first.
    pub good_releases: Vec<Stored>,
    /// What will be waited for, as far as its kinds exist yet.
    pub readable: Applied,
}

pub struct Write<'a> {
    pub desired: &'a Desired,
    pub fence: Fence,
    /// For a rollback: this run's earlier write, which is all that it may undo.
    pub undoes: Option<(Fence, &'a Desired)>,
}

/// What was written, and is therefore waited for.
#[derive(Debug, Clone, Default)]
pub struct Applied {
    pub objects: usize,
    /// The templates as they were stored, by workload.
    pub snapshots: BTreeMap<String, Snapshot>,
    /// For a release or a restart: the names by kind, for each site.
    awaited: BTreeMap<String, BTreeMap<Resource, Vec<String>>>,
}

impl Applied {
    fn merge(mut self, other: Self) -> Self {
        self.objects += other.objects;
        self.snapshots.extend(other.snapshots);
        for (site, kinds) in other.awaited {
            let own = self.awaited.entry(site).or_default();
            kinds
                .into_iter()
                .for_each(|(resource, names)| own.entry(resource).or_default().extend(names));
        }
        self
    }

    fn wait_for(
        &mut self,
        site: &ResolvedTarget,
        resource: &Resource,
        name: &str,
        snapshot: Option<Snapshot>,
    ) {
        self.awaited
            .entry(site.key(""))
            .or_default()
            .entry(resource.clone())
            .or_default()
            .push(name.to_owned());
        self.snapshots.extend(
            snapshot.map(|snapshot| (site.key(&format!("{}/{name}", resource.singular)), snapshot)),
        );
    }

    /// Even with nothing to wait for, it replaces the site's own targets.
    fn covering(mut self, site: &ResolvedTarget) -> Self {
        self.awaited.entry(site.key("")).or_default();
        self
    }

    /// A release holds other software too, so each object is held to its own template and not to a version.
    pub fn desired(&self, desired: &Desired) -> Desired {
        let snapshots = if self.snapshots.is_empty() {
            desired.snapshots.clone()
        } else {
            self.snapshots.clone()
        };
        Desired {
            snapshots,
            ..if self.awaited.is_empty() {
                desired.clone()
            } else {
                Desired::default()
            }
        }
    }

    /// The site, with what was applied to it among its workloads.
    pub fn site(&self, site: &ResolvedTarget) -> ResolvedTarget {
        let mut site = site.clone();
        if let Some(awaited) = self.awaited.get(&site.key("")) {
            (site.resources, site.selector) = (awaited.clone().into_iter().collect(), None);
        }
        site
    }
}

pub struct ApplyFailure {
    pub problem: Problem,
    /// The task that failed, for its evidence.
    pub view: Option<Box<TargetView>>,
}

impl From<Problem> for ApplyFailure {
    /// Once something is written, a refusal is no longer a run that changed nothing.
    fn from(problem: Problem) -> Self {
        let problem = match problem.outcome {
            Outcome::Invalid | Outcome::Refused => Problem {
                outcome: Outcome::Failed,
                cause: problem.cause.or(Some(Cause::ApplyRejected)),
                ..problem
            },
            _ => problem,
        };
        Self {
            problem,
            view: None,
        }
    }
}

pub async fn preview(job: &Job<'_>) -> Result<Preview, Problem> {
    match job.step.apply {
        Apply::None => Ok(Preview::default()),
        Apply::Image => image::preview(job).await,
        Apply::Manifests | Apply::App => manifests::preview(job).await,
        Apply::Restart => restart::preview(job).await,
    }
}

pub async fn apply(job: &Job<'_>, write: &Write<'_>) -> Result<Applied, ApplyFailure> {
    job.blocked.clone().map_or(Ok(()), Err)?;
    match job.step.apply {
        Apply::None => Ok(Applied::default()),
        Apply::Image => Ok(image::apply(job, write).await?),
        Apply::Manifests | Apply::App => manifests::apply(job, write).await,
        Apply::Restart => Ok(restart::apply(job).await?),
    }
}

/// Its failures are warnings: the release is serving either way.
pub async fn finalize(job: &Job<'_>, fence: &Fence, is_forward: bool) {
    if job.step.apply.is_release() {
        manifests::finalize(
            job,
            fence,
            is_forward && job.step.waits && job.step.manifests.prune,
        )
        .await;
    }
}

/// What an earlier run applied to the targets that name no workloads.
pub async fn recorded(job: &Job<'_>) -> Result<Applied, Problem> {
    manifests::recorded(job).await
}
