//! One step's dealings with the remote: its marks, and what it records about them.

mod guards;
mod reads;
mod records;

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

pub use guards::MarkGuards;
use jiff::Timestamp;
use reads::superseded_by;

use super::recorder::Recorder;
use super::step_log::StepLog;
use crate::adapters::git::{Draft, Fault, MarkRequest, MarkStore};
use crate::config::Step;
use crate::decide::history::History;
use crate::decide::machine::Direction;
use crate::decide::marking::replaced_version;
use crate::domain::Cause;
use crate::domain::Recipe;
use crate::domain::{Act, Claim, Desired, Mark, Operation, Outcome, Problem, Stamp, Version};

/// How long a remote may hold up the restoring of a workload, or a verdict.
const OPTIONAL_WRITE_TIMEOUT: Duration = Duration::from_secs(30);
/// What the writes of one mark take where they are paced.
const PACED_MARK_TIME: Duration = Duration::from_secs(4);
pub struct Marker {
    /// Absent for a step that makes no marks.
    pub store: Option<Rc<MarkStore>>,
    /// Only a deploy has them.
    pub guards: Option<MarkGuards>,
    pub step: Rc<Step>,
    /// What the step goes forward to.
    pub desired: Desired,
    pub operation: Operation,
    pub log: StepLog,
    pub recorder: Recorder,
    /// `--force` was given, and is not yet on record.
    pub is_forced: Cell<bool>,
    /// For the claim.
    pub places: Vec<String>,
    pub recipe: Option<Recipe>,
    /// How many other steps may be marking at the same time.
    pub parallel_steps: u32,
    /// The step's first mark, if it has been made before the step began.
    pub made_ahead: Cell<Option<Mark>>,
}

pub struct NextMark<'a> {
    pub direction: Direction,
    pub desired: &'a Desired,
    /// The step's latest mark, which a change of direction must directly follow.
    pub own: Option<Mark>,
    pub run: &'a str,
    pub waits_until: Option<Timestamp>,
    /// Why the step goes back.
    pub cause: Option<Cause>,
    /// Told of each claim, and the mark that it is for, before it is made.
    pub announce: &'a dyn Fn(&str, &Mark) -> Result<(), Problem>,
}

#[derive(Default)]
pub struct Marked {
    pub mark: Option<Mark>,
    /// The version that `mfd rollback` has replaced.
    pub replaced: Option<Version>,
    /// Why `follow_ref` was not moved to the mark.
    pub follower_problem: Option<Problem>,
}

impl Marker {
    fn writable_store(&self) -> Option<&MarkStore> {
        if self.operation.is_read_only() {
            None
        } else {
            self.store.as_deref()
        }
    }

    /// Returns what `--force` has overridden.
    pub async fn check_guards(&self, history: &History) -> Result<Vec<String>, Problem> {
        match &self.guards {
            Some(guards) => guards.check(history).await,
            None => Ok(Vec::new()),
        }
    }

    /// The last check before the step's first write. An override is on record before it has an
    /// effect.
    async fn pass_guards(&self, history: &History) -> Result<(), Problem> {
        let overrides = self.check_guards(history).await?;
        if !self.is_forced.take() {
            return Ok(());
        }
        let entry = self.recorder.entry(Act::Force {
            version: self.desired.version.clone(),
            overrides,
        });
        self.recorder.audit(self.step.name(), &entry);
        let marked = history.newest().map(|newest| &newest.version.commit);
        if let (Some(store), Some(commit)) =
            (self.writable_store(), self.desired.commit().or(marked))
        {
            self.try_to(store, "put --force on record", store.log(commit, &entry))
                .await;
        }
        Ok(())
    }

    fn is_rollback(&self, direction: Direction) -> bool {
        direction == Direction::Back || self.operation == Operation::Rollback
    }

    pub async fn mark(&self, next: NextMark<'_>) -> Result<Marked, Problem> {
        let Some(store) = self.writable_store() else {
            if next.direction == Direction::Forward {
                self.pass_guards(&History::default()).await?;
            }
            return Ok(Marked::default());
        };
        // Both come from the listing that the mark follows.
        let replaced = RefCell::new(None);
        let next_stamp = RefCell::new(None);
        let check = async |history: &History| {
            if self.operation == Operation::Rollback && next.direction == Direction::Forward {
                replaced.replace(to_replace(store, history, next.desired).await?);
                next_stamp.replace(Stamp::next(Timestamp::now(), history.last_stamp()));
            }
            match (&next.own, history.newest()) {
                (Some(own), Some(newest)) if newest.stamp > own.stamp => Err(superseded_by(newest)),
                (Some(_), _) => Ok(()),
                (None, _) => self.pass_guards(history).await,
            }
        };
        // The workload can be restored without the remote, and the fence still keeps it from a
        // newer run's work.
        let is_optional = self.is_rollback(next.direction) && self.step.applies();
        let making = self.make(store, &next, check);
        let mark = if is_optional {
            self.if_possible(store, making).await?
        } else {
            making.await?
        };

        let mut follower_problem = None;
        if let (Some(name), Some(mark)) = (&self.step.follow_ref, &mark) {
            let moving = store.move_follower(name, mark);
            if is_optional {
                self.try_to(store, &format!("move {name}"), moving).await;
            } else {
                follower_problem = moving.await.err();
            }
        }
        let latest = mark.as_ref().or(next.own.as_ref());
        let stamp = latest.map(|mark| mark.stamp.clone()).or(next_stamp.take());
        let replaced: Option<Version> = replaced.take();
        if let Some(bad) = &replaced {
            self.tag_rolled_back(bad, stamp).await;
        } else if next.direction == Direction::Back && !self.step.applies() {
            self.tag_own_version(next.desired, stamp).await;
        }
        Ok(Marked {
            mark,
            replaced,
            follower_problem,
        })
    }

    async fn make(
        &self,
        store: &MarkStore,
        next: &NextMark<'_>,
        check: impl AsyncFn(&History) -> Result<(), Problem>,
    ) -> Result<Option<Mark>, Problem> {
        if let Some(mark) = self.made_ahead.take() {
            return Ok(Some(mark));
        }
        let desired = next.desired;
        let Some(version) = &desired.version else {
            // The version to restore has no commit to mark.
            return check(&store.tags().await?).await.map(|()| None);
        };
        if next.own.as_ref().is_some_and(|own| own.version == *version) {
            // The mark is there from before a cancel.
            return check(&store.tags().await?).await.map(|()| next.own.clone());
        }
        let request = MarkRequest {
            version,
            claim: Claim {
                cause: next.cause.map(|cause| cause.to_string()),
                waits_until: next.waits_until,
                rollback: self.is_rollback(next.direction),
                ..self.claim(desired, next.run)
            },
            clock: &Timestamp::now,
            announce: next.announce,
            claims_are_pruned: self.step.keep_marks.is_some(),
        };
        store.mark(&request, check).await.map(Some)
    }

    /// `None` if anything is in the way, or if the group has had a mark since it was `checked`. The
    /// step then marks alone, and says what it finds.
    pub async fn draft(&self, run: &str, checked: &History) -> Option<Draft<'_>> {
        let (store, version) = (self.writable_store()?, self.desired.version.as_ref()?);
        let history = store.history_again().await.ok()?;
        if history.newest() != checked.newest() {
            return None;
        }
        self.check_guards(&history).await.ok()?;
        Draft::for_a_batch(store, &history, version, self.claim(&self.desired, run))
    }

    /// That of a step which goes forward, and waits for nothing.
    fn claim(&self, desired: &Desired, run: &str) -> Claim {
        Claim {
            run: run.to_owned(),
            actor: self.recorder.actor.clone(),
            url: self.recorder.run_url.clone(),
            reason: self.recorder.reason.clone(),
            places: self.places.clone(),
            recipe: self.recipe.clone(),
            image: desired.image.clone().filter(|_| desired.exact),
            ..Claim::default()
        }
    }

    /// Only a newer mark stops a rollback that can do without its own.
    async fn if_possible(
        &self,
        store: &MarkStore,
        making: impl Future<Output = Result<Option<Mark>, Problem>>,
    ) -> Result<Option<Mark>, Problem> {
        match self.with_timeout(store, "mark the rollback", making).await {
            Err(Problem {
                outcome: Outcome::MarkFailed,
                message,
                help,
                ..
            }) => {
                self.log.warn(format!(
                    "the rollback has no mark, so the newest mark may still name the bad version: \
                     {message}\n{help}"
                ));
                Ok(None)
            }
            other => other,
        }
    }

    /// A write that is cut off is like that of a run that has died.
    async fn with_timeout<T>(
        &self,
        store: &MarkStore,
        doing: &str,
        write: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, Problem> {
        let mut timeout = OPTIONAL_WRITE_TIMEOUT;
        if store.remote.is_metered() {
            // The steps of a stage take turns to write.
            timeout += PACED_MARK_TIME * self.parallel_steps;
        }
        tokio::time::timeout(timeout, write)
            .await
            .unwrap_or_else(|_| {
                let late = format!(
                    "{} did not take it within {} s",
                    store.remote.name(),
                    timeout.as_secs()
                );
                Err(Fault::Unclear(late).problem(doing))
            })
    }

    /// For a write that can be done without. Returns whether it was made.
    async fn try_to(
        &self,
        store: &MarkStore,
        doing: &str,
        write: impl Future<Output = Result<(), Problem>>,
    ) -> bool {
        self.log
            .or_warn(self.with_timeout(store, doing, write).await)
            .is_some()
    }
}

/// The version that `mfd rollback` goes back from.
async fn to_replace(
    store: &MarkStore,
    history: &History,
    restored: &Desired,
) -> Result<Option<Version>, Problem> {
    let mut history = history.clone();
    if history.newest().map(|newest| &newest.version) == restored.version.as_ref() {
        store.read_claims(&mut history, 1, false).await?;
    }
    let Some(replaced) = replaced_version(&history, restored) else {
        return Ok(None);
    };
    // An image that is given alone may be the marked version's own.
    if let (None, Some(image)) = (&restored.version, &restored.image) {
        let names_it = image
            .commits()
            .any(|commit| commit.agrees_with(&replaced.commit));
        if names_it || store.image_of(replaced).await? == restored.image {
            return Ok(None);
        }
    }
    Ok(Some(replaced.clone()))
}
