//! Takes a request's steps through their stages: all checks first, then stage by stage up to a
//! failure or a gate.

mod batches;
mod gate;
mod obstacles;
mod post_step;
mod reports;

use std::cell::RefCell;
use std::collections::{HashSet, VecDeque};

use futures::future::join_all;
pub use post_step::resume;

use super::holds::put_hold;
use super::preflight::{Preflight, PreparedStep};
use super::promotion::promote;
use super::request::RunRequest;
use super::session::Session;
use super::step::{self, Block};
use crate::config::Step;
use crate::domain::Image;
use crate::domain::some_of;
use crate::domain::{Cause, Outcome, Problem};
use crate::report::{Report, StepReport};

/// A step that will run, and where its report belongs.
#[derive(Clone, Copy)]
struct Slot<'a> {
    step: &'a Step,
    position: usize,
}

type Checked = Result<(PreparedStep, Preflight), Problem>;
type CheckedStage<'a> = Vec<(Slot<'a>, Checked)>;

struct Pipeline<'a> {
    session: &'a Session,
    request: &'a RunRequest,
    /// Without the steps that are skipped.
    stages: Vec<Vec<Slot<'a>>>,
    /// One for each step. They are kept current, so that a run that is cut off can still report.
    reports: RefCell<Vec<StepReport>>,
    /// What fails the run, beside its steps.
    problems: RefCell<Vec<Problem>>,
}

pub async fn run(session: &Session, request: &RunRequest) -> Report {
    let pipeline = Pipeline::new(session, request);
    let run = async {
        for guard in &request.guards {
            tokio::select! {
                checked = guard.check() => match checked {
                    Err(problem) if request.dry_run => pipeline.problems.borrow_mut().push(problem),
                    checked => checked?,
                },
                () = session.signals.reach(1) => return Ok(pipeline.cut_off()),
            }
        }
        if request.dry_run {
            let found = obstacles::of_remote(request).await;
            pipeline.problems.borrow_mut().extend(found);
        }
        Ok(pipeline.run(0).await)
    };
    // An action has only seconds after a signal, so it stops writing and leaves the rest to its
    // post step.
    let last_signal = if session.journal.is_kept { 1 } else { 2 };
    let ended = tokio::select! {
        biased;
        () = session.signals.reach(last_signal) => Ok(pipeline.cut_off()),
        ended = run => ended,
    };
    match ended {
        Ok(next_step) => {
            let mut report = request.report(session, pipeline.reports.take());
            report.problems.extend(pipeline.problems.take());
            Report {
                next_step,
                ..report
            }
        }
        Err(refusal) => Report::of_problems(vec![refusal]),
    }
}

impl<'a> Pipeline<'a> {
    fn new(session: &'a Session, request: &'a RunRequest) -> Self {
        let mut reports = Vec::new();
        let mut stages = Vec::new();
        for stage in &request.plan.stages {
            if stage.is_split && stage.steps.iter().any(|step| step.is_all_or_none) {
                session.console.warn(
                    "`roll-back-all` covers only the steps of this run, and it leaves some of \
                    the block out",
                );
            }
            let mut slots = Vec::new();
            for step in &stage.steps {
                if request.takes(step) {
                    slots.push(Slot {
                        step,
                        position: reports.len(),
                    });
                }
                reports.push(reports::not_run(request, step));
            }
            stages.push(slots);
        }
        Self {
            session,
            request,
            stages,
            reports: RefCell::new(reports),
            problems: RefCell::default(),
        }
    }

    fn set_report(&self, slot: Slot<'_>, report: StepReport) {
        self.reports.borrow_mut()[slot.position] = report;
    }

    fn refuse(&self, slot: Slot<'_>, problem: Problem) {
        self.set_report(
            slot,
            reports::refused(self.session, self.request, slot.step, problem),
        );
    }

    fn has_failed(&self) -> bool {
        self.reports
            .borrow()
            .iter()
            .any(|step| step.outcome.is_failure() && !step.ignored)
    }

    /// Starts at the stage with this index. Returns the step behind the gate that it stopped at.
    async fn run(&self, first: usize) -> Option<String> {
        let gated = self.request.plan.stages[first..]
            .iter()
            .position(|stage| stage.gated);
        let gate = gated.map_or(self.stages.len(), |gated| first + gated + 1);
        let open = &self.stages[first..gate];
        let pending: HashSet<&str> = open.iter().flatten().map(|slot| slot.step.name()).collect();
        let checking = join_all(open.iter().map(|stage| self.check_stage(stage, &pending)));
        let checked = tokio::select! {
            checked = checking => checked,
            () = self.session.signals.reach(1) => return self.cut_off(),
        };
        // A step that may fail is checked again when its turn comes.
        for (slot, result) in checked.iter().flatten() {
            if let Err(problem) = result
                && (!slot.step.ignore_failure || problem.outcome == Outcome::Invalid)
            {
                self.refuse(*slot, problem.clone());
            }
        }
        // Before the first mark, so that no deploy can slip in behind a rollback.
        if self.request.holds && !self.request.dry_run {
            self.put_holds().await;
        }
        self.take_stages(checked).await;
        if self.has_failed() {
            return None;
        }
        match gate::wait(self.session, self.request, gate).await {
            gate::Answer::Proceed => Box::pin(self.run(gate)).await,
            gate::Answer::Pause => self.pause(&self.stages[gate..]),
            gate::Answer::Cancelled => self.cut_off(),
        }
    }

    /// Up to a failure or a signal.
    async fn take_stages(&self, stages: Vec<CheckedStage<'a>>) {
        let mut stages = VecDeque::from_iter(stages.into_iter().filter(|stage| !stage.is_empty()));
        let mut may_batch = true;
        let mut is_fresh = true;
        while !stages.is_empty() && !self.has_failed() {
            if self.session.signals.has_come() {
                self.cut_off();
                return;
            }
            if may_batch
                && let Some(remote) = self.remote_for_batches()
                && let Some(size) = self.batch_size(remote, &stages).await
            {
                let batch = stages.drain(..size).flatten().collect();
                if let Some(untaken) = self.take_batch(remote, batch, is_fresh).await {
                    may_batch = false;
                    for step in untaken.into_iter().rev() {
                        stages.push_front(vec![step]);
                    }
                }
            } else if let Some(stage) = stages.pop_front() {
                self.take_stage(stage, is_fresh).await;
            }
            is_fresh = false;
            self.do_housekeeping().await;
        }
    }

    /// Only between the stages of a deploy that is going well, where nothing urgent waits for it.
    async fn do_housekeeping(&self) {
        if let Some(remote) = &self.request.remote
            && self.request.operation.is_deploy()
            && !self.has_failed()
        {
            tokio::select! {
                biased;
                () = self.session.signals.reach(1) => {}
                () = remote.do_housekeeping() => {}
            }
        }
    }

    /// Also on the groups that have nothing to undo. A hold that is refused fails the run, but going
    /// back is the urgent part, and goes on.
    async fn put_holds(&self) {
        let recorder = self.request.recorder(self.session);
        for step in self.request.plan.steps() {
            if !self.has_failed()
                && !step.is_skipped()
                && let Some(store) = self.request.store(self.session, step)
                && let Err(mut problem) = put_hold(
                    self.session,
                    &store,
                    &recorder,
                    "put on hold by a rollback",
                    self.request.hold_for,
                )
                .await
            {
                problem.message = format!("{} is not on hold: {}", step.name(), problem.message);
                self.session.console.say(&problem.message);
                self.problems.borrow_mut().push(problem);
            }
        }
    }

    /// `pending` names the steps that are still to run, and so can have verified nothing yet.
    async fn check_stage(&self, stage: &[Slot<'a>], pending: &HashSet<&str>) -> CheckedStage<'a> {
        join_all(
            stage
                .iter()
                .map(async |slot| (*slot, self.check(slot.step, pending).await)),
        )
        .await
    }

    async fn check(&self, step: &Step, pending: &HashSet<&str>) -> Checked {
        let checked = self.prepare(step, pending).await;
        if self.request.dry_run && !step.ignore_failure {
            let found = obstacles::of_step(
                self.session,
                self.request,
                step,
                checked.as_ref().map(|(prepared, _)| prepared),
            )
            .await;
            let mut problems = self.problems.borrow_mut();
            for problem in found {
                if problems
                    .iter()
                    .all(|known| known.message != problem.message)
                {
                    problems.push(problem);
                }
            }
        }
        checked
    }

    async fn prepare(&self, step: &Step, pending: &HashSet<&str>) -> Checked {
        let (session, request) = (self.session, self.request);
        let promoted = promote(session, request, step, |name| pending.contains(name)).await?;
        let mut desired = promoted.desired;
        loop {
            let mut prepared = PreparedStep::new(session, request, step, desired).await?;
            let mut preflight = prepared
                .preflight(session, request, promoted.objections.clone())
                .await?;
            let Some(pinned) = preflight.pinned.take() else {
                return Ok((prepared, preflight));
            };
            prepared.log.say(format!(
                "the pods already run this tag, so it is deployed by its digest: {}",
                some_of(pinned.images().map(Image::as_str), 3)
            ));
            desired = pinned;
        }
    }

    /// What was checked before the first stage is out of date for every later one.
    async fn take_stage(&self, mut stage: CheckedStage<'a>, is_fresh: bool) {
        let slots: Vec<Slot<'a>> = stage.iter().map(|(slot, _)| *slot).collect();
        if !is_fresh && !self.request.dry_run {
            stage = self.check_stage(&slots, &HashSet::new()).await;
        }
        let stops_the_block = |(slot, checked): &(Slot<'_>, Checked)| {
            slot.step.is_all_or_none && !slot.step.ignore_failure && checked.is_err()
        };
        if stage.iter().any(stops_the_block) {
            stage.retain(|(_, checked)| checked.is_err());
        }
        let starting = stage.iter().filter(|(_, checked)| checked.is_ok());
        let block = Block::of(starting.map(|(slot, _)| slot.step));
        join_all(
            stage
                .into_iter()
                .map(|(slot, checked)| self.take(slot, checked, &block)),
        )
        .await;
    }

    async fn take(&self, slot: Slot<'_>, checked: Checked, block: &Block) {
        let (session, request) = (self.session, self.request);
        match checked {
            Err(problem) => self.refuse(slot, problem),
            Ok((prepared, preflight)) if request.dry_run => {
                self.set_report(slot, reports::dry_run(&prepared, preflight))
            }
            Ok(_) if session.signals.has_come() => drop(self.cut_off()),
            Ok((prepared, preflight)) => {
                self.set_report(
                    slot,
                    reports::in_flight(session, request, &prepared, &preflight),
                );
                self.set_report(
                    slot,
                    step::run(session, request, prepared, preflight, block).await,
                );
            }
        }
    }

    /// A run that is cancelled between steps must not pass.
    fn cut_off(&self) -> Option<String> {
        if self.has_failed() {
            return None;
        }
        let mut reports = self.reports.borrow_mut();
        let pending = self
            .stages
            .iter()
            .flatten()
            .find(|slot| reports[slot.position].outcome == Outcome::Skipped)?;
        let report = &mut reports[pending.position];
        report.outcome = Outcome::Cancelled;
        report.cause = Some(Cause::Cancelled);
        report.message = "the run was cancelled before this step".to_owned();
        None
    }

    fn pause(&self, gated: &[Vec<Slot<'_>>]) -> Option<String> {
        let mut reports = self.reports.borrow_mut();
        for slot in gated.iter().flatten() {
            let report = &mut reports[slot.position];
            report.outcome = Outcome::Paused;
            report.message = "it waits behind a manual gate".to_owned();
        }
        let next = gated.iter().flatten().next()?;
        reports[next.position]
            .next
            .extend(self.request.go_on(self.session, next.step));
        Some(next.step.name().to_owned())
    }
}
