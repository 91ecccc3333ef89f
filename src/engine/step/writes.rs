//! The effects that go to the remote.

use std::cell::RefCell;
use std::time::Duration;

use jiff::Timestamp;

use super::{Record, Recorder};
use crate::adapters::git::{Fault, MarkRequest, MarkStore};
use crate::decide::history::History;
use crate::decide::machine::Direction;
use crate::domain::{
    Cause, Changes, Claim, Desired, Image, Mark, Outcome, Problem, Stamp, Version,
};
use crate::engine::guards::{self, CLAIM_DEPTH};
use crate::engine::job::{Job, Purpose};

/// What a run may take beyond its timeout and its certify delay.
const SLACK: Duration = Duration::from_secs(120);
const LOOKUP: Duration = Duration::from_secs(10);
/// How long a remote may hold up the restoring of a workload, or a verdict.
const HOLD_UP: Duration = Duration::from_secs(30);
/// What the writes of one mark take where they are paced.
const TURN: Duration = Duration::from_secs(4);
/// Each deletion is a request, so a long history is pruned over several runs.
const MAX_PRUNED: usize = 20;

pub(super) struct Marked {
    pub mark: Option<Mark>,
    /// The version that `mfd rollback` has replaced.
    pub bad: Option<Version>,
    /// Whether `follow_ref` was moved to it.
    pub follower: Result<(), Problem>,
}

/// `own` is the step's latest mark, which a change of course must directly follow.
pub(super) async fn mark(
    job: &Job<'_>,
    recorder: &Recorder<'_>,
    direction: Direction,
    desired: Desired,
    own: Option<Mark>,
) -> Result<Marked, Problem> {
    let unmarked = Marked {
        mark: None,
        bad: None,
        follower: Ok(()),
    };
    if direction == Direction::Forward {
        recorder.try_update(|record| (record.is_serving, record.failure) = (false, None))?;
    }
    let Some(store) = job
        .store
        .as_ref()
        .filter(|_| job.order.purpose != Purpose::Wait)
    else {
        return Ok(unmarked);
    };
    let (replaced, next_stamp) = (RefCell::new(None), RefCell::new(None));
    let vet = async |history: &History| {
        if job.order.purpose == Purpose::Rollback {
            replaced.replace(to_replace(store, history, &desired).await?);
            next_stamp.replace(Stamp::next(Timestamp::now(), history.last_stamp()));
        }
        match (&own, history.newest()) {
            (Some(own), Some(newest)) if newest.stamp > own.stamp => Err(superseded(newest)),
            (Some(_), _) => Ok(()),
            (None, _) => guards::vet(job, history).await,
        }
    };
    let make = async {
        match &desired.version {
            Some(version) if own.as_ref().is_none_or(|own| own.version != *version) => push(
                job,
                store,
                recorder,
                direction,
                version,
                desired.image.clone().filter(|_| desired.exact),
                vet,
            )
            .await
            .map(Some),
            // The mark is there from before a cancel, or the version to restore has no commit to mark.
            version => vet(&store.tags().await?)
                .await
                .map(|()| own.clone().filter(|_| version.is_some())),
        }
    };
    // The workload can be restored without the remote, and the fence still keeps it from a newer run's work.
    let is_optional = (direction == Direction::Back || job.order.purpose == Purpose::Rollback)
        && job.step.applies();
    let mark = match if is_optional {
        briefly(job, store, "mark the rollback", make).await
    } else {
        make.await
    } {
        Err(problem) if is_optional && problem.outcome == Outcome::MarkFailed => {
            job.warn(format!(
                "the rollback has no mark, so the newest mark may still name the bad version: {}\n{}",
                problem.message, problem.help
            ));
            None
        }
        other => other?,
    };
    let follower = match job.step.follow_ref.as_ref().zip(mark.as_ref()) {
        Some((name, mark)) if is_optional => {
            job.or_warn(
                briefly(
                    job,
                    store,
                    &format!("move {name}"),
                    store.move_follower(name, mark),
                )
                .await,
            );
            Ok(())
        }
        Some((name, mark)) => store.move_follower(name, mark).await,
        None => Ok(()),
    };
    let bad = replaced.take().filter(|_| direction == Direction::Forward);
    let stamp = mark
        .as_ref()
        .or(own.as_ref())
        .map(|mark| mark.stamp.clone())
        .or(next_stamp.take());
    if let Some(bad) = &bad {
        tag_rolled_back(job, bad, stamp).await;
    } else if direction == Direction::Back && !job.step.applies() {
        tag_own_version(job, &desired, stamp).await;
    }
    Ok(Marked {
        mark,
        bad,
        follower,
    })
}

/// The version that `mfd rollback` goes back from. A run that was killed may have marked the way back already.
async fn to_replace(
    store: &MarkStore,
    history: &History,
    desired: &Desired,
) -> Result<Option<Version>, Problem> {
    let (mut history, wanted) = (history.clone(), desired.version.as_ref());
    if history
        .newest()
        .is_some_and(|newest| Some(&newest.version) == wanted)
    {
        store.read_claims(&mut history, 1, false).await?;
    }
    let begun = history
        .unfinished_rollback()
        .map(|mark| &mark.version)
        .filter(|begun| Some(*begun) == wanted);
    let replaced = history
        .marks
        .iter()
        .map(|mark| &mark.version)
        .find(|version| Some(*version) != begun);
    let replaced = replaced.filter(|version| {
        Some(*version) != wanted && (begun.is_none() || !history.is_rolled_back(version))
    });
    let Some((version, image)) = replaced
        .zip(desired.image.as_ref())
        .filter(|_| wanted.is_none())
    else {
        return Ok(replaced.cloned());
    };
    // An image that is given alone may be the marked version's own.
    let is_restored = image
        .commits()
        .any(|commit| commit.agrees_with(&version.commit))
        || store.image_of(version).await? == desired.image;
    Ok(replaced.filter(|_| !is_restored).cloned())
}

/// The tag makes the guard refuse a re-run. So where the step applies, it comes only after the good version is written.
pub(super) async fn tag_own_version(job: &Job<'_>, good: &Desired, stamp: Option<Stamp>) {
    if let Some(bad) = job
        .desired
        .version
        .as_ref()
        .filter(|bad| Some(*bad) != good.version.as_ref())
    {
        tag_rolled_back(job, bad, stamp).await;
    }
}

async fn tag_rolled_back(job: &Job<'_>, bad: &Version, stamp: Option<Stamp>) {
    if let Some(store) = job
        .store
        .as_ref()
        .filter(|_| job.order.purpose != Purpose::Wait)
    {
        let tag = store.tag_rolled_back(bad, stamp.unwrap_or_else(|| Stamp::at(Timestamp::now())));
        job.or_warn(briefly(job, store, &format!("tag {bad} as rolled back"), tag).await);
    }
}

/// For a write that can be done without. One that is cut off is like that of a run that has died.
async fn briefly<T>(
    job: &Job<'_>,
    store: &MarkStore,
    doing: &str,
    write: impl Future<Output = Result<T, Problem>>,
) -> Result<T, Problem> {
    // On GitHub, the steps of a stage take turns to write.
    let beside = job
        .order
        .plan
        .stages
        .iter()
        .map(|stage| stage.steps.len().saturating_sub(1))
        .max()
        .unwrap_or(0);
    let bound = HOLD_UP
        + TURN
            * if store.remote.is_metered() {
                beside as u32
            } else {
                0
            };
    let late = || {
        Fault::Unclear(format!(
            "{} did not take it within {} s",
            store.remote.name(),
            bound.as_secs()
        ))
        .problem(doing)
    };
    tokio::time::timeout(bound, write)
        .await
        .unwrap_or_else(|_| Err(late()))
}

async fn push(
    job: &Job<'_>,
    store: &MarkStore,
    recorder: &Recorder<'_>,
    direction: Direction,
    version: &Version,
    image: Option<Image>,
    vet: impl AsyncFn(&History) -> Result<(), Problem>,
) -> Result<Mark, Problem> {
    let (session, step) = (job.session, job.step);
    let waits_until = Timestamp::now()
        .checked_add(step.timeout + step.recovery.certify_delay + SLACK)
        .ok()
        .filter(|_| step.waits);
    let rollback = direction == Direction::Back || job.order.purpose == Purpose::Rollback;
    let claim = Claim {
        mark: String::new(),
        run: recorder.run(),
        actor: session.actor.clone(),
        url: session.runner.run_url.clone(),
        waits_until,
        rollback,
        image,
    };
    let announce = |claim_ref: &str, mark: &Mark| {
        recorder.try_update(|record| record.claims.push((claim_ref.to_owned(), mark.clone())))
    };
    store
        .mark(
            &MarkRequest {
                version,
                claim,
                clock: &Timestamp::now,
                announce: &announce,
                claims_are_pruned: step.keep_marks.is_some(),
            },
            vet,
        )
        .await
}

fn superseded(newer: &Mark) -> Problem {
    Problem::caused(
        Outcome::Superseded,
        Cause::Replaced,
        format!("a newer mark, {}, asks for {}", newer.tag, newer.version),
    )
}

/// The newest mark that the main step made.
pub(super) async fn recover(job: &Job<'_>, record: &Record) -> Result<Option<Mark>, Problem> {
    let Some(store) = &job.store else {
        return Ok(None);
    };
    for (claim_ref, mark) in record.claims.iter().rev() {
        if store.recover(claim_ref, mark, &record.run).await? {
            return Ok(Some(mark.clone()));
        }
    }
    Ok(None)
}

/// A remote that cannot be read says nothing against the run.
pub(super) async fn overtaken(job: &Job<'_>, own: Option<Mark>) -> Option<String> {
    let own = own?;
    let history = tokio::time::timeout(LOOKUP, job.store.as_ref()?.tags())
        .await
        .ok()?
        .ok()?;
    history
        .overtaking(&own.stamp, &own.version)
        .map(|newer| superseded(newer).message)
}

pub(super) async fn finalize(job: &Job<'_>, own: Option<Mark>) -> Result<(), Problem> {
    let Some((store, own)) = job.store.as_ref().zip(own) else {
        return Ok(());
    };
    if job.step.waits
        && let Some(message) = overtaken(job, Some(own.clone())).await
    {
        return Err(Problem::caused(
            Outcome::Superseded,
            Cause::Replaced,
            message,
        ));
    }
    if job.order.purpose == Purpose::Wait {
        return Ok(());
    }
    let record = briefly(
        job,
        store,
        "record the mark as verified",
        store.record(crate::domain::Record::Verified, &own),
    );
    if job.step.waits && job.or_warn(record.await).is_none() {
        return Ok(());
    }
    if let Some(keep) = job.step.keep_marks {
        job.or_warn(prune(store, keep).await);
    }
    Ok(())
}

async fn prune(store: &MarkStore, keep: usize) -> Result<(), Problem> {
    let mut history = store.history().await?;
    store
        .read_claims(&mut history, keep + CLAIM_DEPTH, false)
        .await?;
    for name in history
        .prunable(&store.group, keep, Timestamp::now())
        .iter()
        .take(MAX_PRUNED)
    {
        store.delete(name).await?;
    }
    Ok(())
}

pub(super) async fn record_ended(job: &Job<'_>, own: &Mark) {
    if let Some(store) = job
        .store
        .as_ref()
        .filter(|_| job.order.purpose != Purpose::Wait && job.step.waits)
    {
        job.or_warn(
            briefly(
                job,
                store,
                "record the mark as ended",
                store.record(crate::domain::Record::Ended, own),
            )
            .await,
        );
    }
}

/// The commits since production's version, else since this group's.
pub(super) async fn changes(job: &Job<'_>, history: History) -> Changes {
    let compare = async {
        let store = job
            .store
            .as_ref()
            .filter(|_| job.order.purpose == Purpose::Deploy)?;
        let production = job
            .order
            .plan
            .production
            .clone()
            .filter(|production| *production != store.group);
        let of_production = match production {
            Some(group) => store.for_group(group).tags().await.ok()?,
            None => History::default(),
        };
        let base = &of_production.newest().or(history.newest())?.version.commit;
        store.remote.compare(base, job.desired.commit()?).await.ok()
    };
    compare
        .await
        .map(|(_, changes)| changes)
        .unwrap_or_default()
}
