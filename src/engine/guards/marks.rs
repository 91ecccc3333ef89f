//! The guards that read a group's marks.

use crate::adapters::git::{MarkStore, Relation};
use crate::decide::history::History;
use crate::domain::{Cause, Mark, Outcome, Problem, Version};
use crate::engine::job::{Job, Purpose};

/// Runs before the first write, and again on each listing that a mark is about to follow.
pub async fn vet(job: &Job<'_>, history: &History) -> Result<(), Problem> {
    let (Some(store), Some(version)) = (&job.store, &job.desired.version) else {
        return Ok(());
    };
    if job.order.purpose != Purpose::Deploy {
        return Ok(());
    }
    if history
        .newest()
        .is_some_and(|newest| newest.version == *version)
        && !history.is_rolled_back(version)
    {
        job.warn(format!("{version} is already marked, and is marked again"));
        return Ok(());
    }
    match refusal(job, store, version, history).await? {
        Some(refusal) if job.order.force => {
            job.warn(format!("--force overrides a guard: {}", refusal.message))
        }
        Some(refusal) => return Err(refusal),
        None => {}
    }
    Ok(())
}

async fn refusal(
    job: &Job<'_>,
    store: &MarkStore,
    version: &Version,
    history: &History,
) -> Result<Option<Problem>, Problem> {
    let (group, commit) = (job.step.name(), &version.commit);
    let refuse =
        |cause, message: String| Ok(Some(Problem::caused(Outcome::Refused, cause, message)));
    if history.on_hold {
        let by = store.hold().await?.map(|hold| {
            format!(
                ", put there by {} at {:.0}: {}",
                hold.actor, hold.since, hold.reason
            )
        });
        return refuse(
            Cause::OnHold,
            format!("{group} is on hold{}", by.unwrap_or_default()),
        );
    }
    let marked = history
        .newest()
        .map(|newest| &newest.version.commit)
        .filter(|marked| *marked != commit);
    // Another build of the marked commit is a new version.
    if let Some(tag) = history
        .rollback_of(commit)
        .filter(|_| marked.is_some() || history.is_rolled_back(version))
    {
        let message = format!(
            "{} was rolled back from {group} before ({})",
            commit.short(),
            tag.tag
        );
        if job.step.refuses_rolled_back {
            return refuse(Cause::RolledBackBefore, message);
        }
        job.warn(message);
    }
    let Some(marked) = marked else {
        return Ok(None);
    };
    let comparison = store.remote.compare(marked, commit).await.map_err(|fault| {
        fault.problem(format!("compare {} with the marked commit", commit.short()))
    });
    let (ours, theirs) = (commit.short(), marked.short());
    let diverged = format!("{ours} has diverged from {theirs}, which is marked for {group}");
    match comparison?.0 {
        Relation::Behind => refuse(
            Cause::OlderCommit,
            format!("{ours} is an ancestor of {theirs}, which is already marked for {group}"),
        ),
        Relation::Diverged if job.session.runner.is_rerun => refuse(
            Cause::DivergedCommit,
            format!("{diverged}, and this is a re-run"),
        ),
        Relation::Diverged => {
            job.warn(diverged);
            Ok(None)
        }
        Relation::Same | Relation::Ahead => Ok(None),
    }
}

/// A wait for a group is a wait for its newest mark. As in PaaSTA, a remote that is out of reach does not stop it.
pub(super) async fn awaited(job: &Job<'_>) -> Result<Option<Mark>, Problem> {
    let (Some(store), Some(version)) = (&job.store, &job.desired.version) else {
        return Ok(None);
    };
    let Some(history) = job.or_warn(store.tags().await) else {
        return Ok(None);
    };
    let is_ours = |mark: &Mark| {
        let marked = &mark.version;
        marked.commit.agrees_with(&version.commit)
            && marked.image_version == version.image_version
            && version
                .digest
                .iter()
                .all(|digest| marked.digest.as_ref() == Some(digest))
    };
    let group = job.step.name();
    match history.newest() {
        Some(newest) if is_ours(newest) => Ok(Some(newest.clone())),
        Some(newest) if history.marks.iter().any(is_ours) => Err(Problem::caused(
            Outcome::Superseded,
            Cause::Replaced,
            format!(
                "{version} is not the latest mark of {group}: {} is",
                newest.version
            ),
        )),
        newest => {
            let instead = newest
                .map(|newest| format!(": {} is", newest.version))
                .unwrap_or_default();
            Err(Problem::new(
                Outcome::Refused,
                format!("{version} is not marked for {group}{instead}"),
                "mark it first, or pass --mark=false to wait all the same",
            ))
        }
    }
}
