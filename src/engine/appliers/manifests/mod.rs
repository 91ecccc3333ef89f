//! `apply: manifests` and `apply: app`: a release is a set of objects, stored as a record before it is applied.

mod adopt;
mod app;
mod diff;
mod preview;
mod prune;
mod record;
mod release;
mod tasks;
mod writer;

pub use app::ImageReads;
use futures::future::join_all;
pub(super) use preview::preview;
pub use record::Stored;
use release::{Phase, Release};
use writer::Writer;

use super::{Applied, ApplyFailure, Fence, Write};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::domain::{Cause, Outcome, Problem};
use crate::engine::job::{Job, Purpose};

const PROTECTED_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

pub(super) async fn apply(job: &Job<'_>, write: &Write<'_>) -> Result<Applied, ApplyFailure> {
    // One failure must not cut off the writes to other clusters.
    let results = join_all(job.sites.iter().map(|site| apply_to(job, site, write))).await;
    results
        .into_iter()
        .try_fold(Applied::default(), |all, one| Ok(all.merge(one?)))
}

async fn apply_to(
    job: &Job<'_>,
    site: &ResolvedTarget,
    write: &Write<'_>,
) -> Result<Applied, ApplyFailure> {
    let writer = Writer::new(job, site, &write.fence, false);
    let release = Release::assemble(&writer, write.desired).await?;
    let writer = writer.for_release(&release).await?;
    let (mut applied, mut results) = (Applied::default(), Vec::new());
    for phase in Phase::ALL {
        let items: Vec<_> = release
            .items
            .iter()
            .filter(|item| item.phase == phase)
            .collect();
        match phase {
            Phase::Record => record::store(&writer, &release, write.desired).await?,
            // A migration that has run is not undone by running an older one.
            Phase::Tasks if release.is_restored => {}
            Phase::Tasks => tasks::run(&writer, &items).await?,
            _ => {
                for (item, result) in items.iter().zip(writer.write_all(&items).await) {
                    results.push(result.map(|written| applied.note(site, item, &written.after)));
                }
                // One object that cannot go back, such as a claim that has grown, must not keep the bad workloads in place.
                let can_be_passed = |problem: &Problem| {
                    release.is_restored && problem.cause == Some(Cause::ApplyRejected)
                };
                if !results
                    .iter()
                    .filter_map(|result: &Result<(), Problem>| result.as_ref().err())
                    .all(can_be_passed)
                {
                    break;
                }
                if phase == Phase::Definitions {
                    tasks::wait_for(&writer, &items).await?;
                }
            }
        }
    }
    together(results)?;
    if let Some((failed, _)) = &write.undoes {
        job.or_warn(prune::undo(&writer, &release, &failed.time).await);
    }
    Ok(applied.covering(site))
}

/// Several faults as one problem, at the place of the first. Being overtaken outranks them all.
fn together<T>(results: Vec<Result<T, Problem>>) -> Result<Vec<T>, Problem> {
    let mut problems: Vec<&Problem> = results
        .iter()
        .filter_map(|result| result.as_ref().err())
        .collect();
    problems.sort_by_key(|problem| problem.outcome != Outcome::Superseded);
    let Some((first, others)) = problems.split_first() else {
        return Ok(results.into_iter().flatten().collect());
    };
    let others = others
        .iter()
        .filter(|_| first.outcome != Outcome::Superseded)
        .take(20);
    Err(Problem {
        message: others.fold(first.message.clone(), |all, other| {
            format!("{all}\n{other}")
        }),
        ..(*first).clone()
    })
}

/// Once a release is certified: its record becomes one to go back to, and what it dropped is deleted.
pub(super) async fn finalize(job: &Job<'_>, fence: &Fence, prunes: bool) {
    let at_site = async |site| {
        let writer = Writer::new(job, site, fence, false);
        job.or_warn(record::vouch(&writer).await);
        if prunes {
            job.or_warn(prune::after_release(&writer).await);
        }
    };
    join_all(job.sites.iter().map(at_site)).await;
}

/// For a command that only looks or waits: what the version's release holds, by its record.
pub(super) async fn recorded(job: &Job<'_>) -> Result<Applied, Problem> {
    let (fence, mut applied) = (
        job.fence(crate::domain::Stamp::origin()),
        Applied::default(),
    );
    for site in job.sites.iter().filter(|site| site.resources.is_empty()) {
        let release =
            Release::assemble(&Writer::new(job, site, &fence, true), &job.desired).await?;
        release
            .items
            .iter()
            .filter(|item| item.phase != Phase::Tasks)
            .for_each(|item| applied.note_unwritten(site, item));
        applied = applied.covering(site);
    }
    Ok(applied)
}

/// Whether the objects come from a release record, and not from files.
fn is_restoring(job: &Job<'_>, desired: &crate::domain::Desired) -> bool {
    desired.release.is_some() || job.order.purpose != Purpose::Deploy
}

fn rejected(problem: Problem) -> Problem {
    Problem {
        cause: Some(Cause::ApplyRejected),
        help: Cause::ApplyRejected.tip().to_owned(),
        ..problem
    }
}
