//! Takes an order's steps through their stages: all checks first, then stage by stage up to a failure or a gate.

mod gate;

use std::cell::RefCell;
use std::time::Duration;

use futures::future::join_all;

use crate::config::{Apply, Step};
use crate::domain::{Cause, Outcome, Problem, count};
use crate::engine::guards::{self, Preflight};
use crate::engine::job::{Job, RunRequest};
use crate::engine::session::Session;
use crate::engine::step::{self, Record};
use crate::report::{Report, StepReport};

/// GitHub ends a cancelled job after about 4 min 45 s, and the report must be out by then.
const POST_STEP_BOUND: Duration = Duration::from_secs(215);

struct Pipeline<'a> {
    session: &'a Session,
    order: &'a RunRequest,
    /// By the step's position. It is kept current, so that a run that is cut off can still report.
    board: RefCell<Vec<StepReport>>,
}

/// A step that will run, with its position.
type Checked<'a> = (usize, Result<(Job<'a>, Preflight), Problem>);

pub async fn run(session: &Session, order: &RunRequest) -> Report {
    let pipeline = Pipeline::new(session, order);
    // An action has only seconds after a signal, so it stops writing and leaves the rest to its post step.
    let last_signal = if session.journal.is_kept { 1 } else { 2 };
    let next_step = tokio::select! {
        biased;
        () = session.signals.reach(last_signal) => pipeline.cut_off(),
        next_step = pipeline.run(0) => next_step,
    };
    Report {
        next_step,
        ..order.report(session, pipeline.board.take())
    }
}

/// The post step: ends the steps that the main step left without an outcome.
pub async fn resume(session: &Session, order: &RunRequest) -> Report {
    gate::close_left_open(session, order).await;
    let open = order.plan.steps().filter_map(|step| {
        Some((
            step,
            Record::read(session.journal, step.name()).filter(|record| record.outcome.is_none())?,
        ))
    });
    let reports = join_all(open.map(async |(step, record)| {
        let (desired, undo) = (
            record.desired.clone(),
            record.last_good.as_ref().and_then(|good| {
                order
                    .again(session, step)
                    .undo(&good.desired, good.is_marked)
            }),
        );
        let finish = async {
            step::resume(&Job::to_resume(session, order, step, desired).await, record).await
        };
        tokio::time::timeout(POST_STEP_BOUND, finish)
            .await
            .unwrap_or_else(|_| {
                let late = Problem::new(
                    Outcome::RollbackFailed,
                    "the post step ran out of time",
                    "see what is live with mfd status",
                );
                StepReport {
                    next: Vec::from_iter(undo),
                    ..stopped(
                        session,
                        order,
                        step,
                        Problem {
                            cause: Some(Cause::Cancelled),
                            ..late
                        },
                    )
                }
            })
    }));
    order.report(session, reports.await)
}

fn stopped(session: &Session, order: &RunRequest, step: &Step, problem: Problem) -> StepReport {
    let mut report = StepReport::new(
        step.name(),
        problem.place.as_ref().or(step.place.as_ref()),
        problem.outcome,
        problem.to_string(),
    );
    (report.cause, report.help, report.version) = (
        problem.cause,
        Some(problem.help),
        order.desired_for(step).to_string(),
    );
    report.ignored = session.may_ignore(step) && problem.outcome != Outcome::Invalid;
    step::publish_ending(session, order, step, &report);
    step::announce_ending(session, order, step, &report);
    report
}

impl<'a> Pipeline<'a> {
    fn new(session: &'a Session, order: &'a RunRequest) -> Self {
        let unrun = |step: &Step| {
            let why = match (step.disabled, step.is_build) {
                (true, _) => "it is disabled",
                (_, true) => "mfd does not run build steps",
                _ => "not run",
            };
            StepReport {
                version: order.desired_for(step).to_string(),
                ..StepReport::new(step.name(), step.place.as_ref(), Outcome::Skipped, why)
            }
        };
        Self {
            session,
            order,
            board: RefCell::new(order.plan.steps().map(unrun).collect()),
        }
    }

    fn post(&self, position: usize, report: StepReport) {
        self.board.borrow_mut()[position] = report;
    }

    fn has_failed(&self) -> bool {
        self.board
            .borrow()
            .iter()
            .any(|step| step.outcome.is_failure() && !step.ignored)
    }

    /// Starts at the stage with this index. Returns the step behind the gate that it stopped at.
    async fn run(&self, first: usize) -> Option<String> {
        for step in self
            .order
            .plan
            .steps()
            .filter(|step| step.is_build && !step.disabled)
        {
            self.session.console.warn_at(
                step.place.as_ref(),
                format!(
                    "mfd did not run {}: run PaaSTA's build steps before this one",
                    step.name()
                ),
            );
        }
        let mut positions = 0..;
        let stages = self.order.plan.stages.iter().map(|stage| {
            stage
                .steps
                .iter()
                .zip(&mut positions)
                .filter(|(step, _)| !step.is_skipped())
                .collect()
        });
        let stages: Vec<Vec<(&Step, usize)>> = stages.collect();
        let gate = self.order.plan.stages[first..]
            .iter()
            .position(|stage| stage.gated)
            .map_or(stages.len(), |gated| first + gated + 1);
        let (open, gated) = (&stages[first..gate], &stages[gate..]);

        let checks = join_all(open.iter().map(|stage| {
            join_all(
                stage
                    .iter()
                    .map(async |(step, position)| (*position, self.check(step).await)),
            )
        }));
        let checked = tokio::select! {
            checked = checks => checked,
            () = self.session.signals.reach(1) => return self.cut_off(),
        };
        // A step that may fail is checked again when its turn comes.
        for (position, result) in checked.iter().flatten() {
            if let Err(problem) = result
                && (!self.step(*position).ignore_failure || problem.outcome == Outcome::Invalid)
            {
                self.post(
                    *position,
                    stopped(
                        self.session,
                        self.order,
                        self.step(*position),
                        problem.clone(),
                    ),
                );
            }
        }
        // Before the first mark, so that no deploy can slip in behind a rollback.
        for (position, result) in checked
            .iter()
            .flatten()
            .filter(|_| self.order.holds && !self.has_failed())
        {
            if let Some(store) = result.as_ref().ok().and_then(|(job, _)| job.store.as_ref())
                && let Err(problem) =
                    guards::put_hold(self.session, store, "put on hold by a rollback").await
            {
                self.post(
                    *position,
                    stopped(self.session, self.order, self.step(*position), problem),
                );
            }
        }
        for (number, stage) in checked
            .into_iter()
            .filter(|stage| !stage.is_empty())
            .enumerate()
        {
            if self.has_failed() {
                return None;
            } else if self.session.signals.has_come() {
                return self.cut_off();
            }
            join_all(
                stage
                    .into_iter()
                    .map(|checked| self.take(checked, number == 0)),
            )
            .await;
        }
        if self.has_failed() {
            return None;
        }
        match gate::wait(self.session, self.order, gate).await {
            gate::Answer::Proceed => Box::pin(self.run(gate)).await,
            gate::Answer::Pause => self.pause(gated),
            gate::Answer::Cancelled => self.cut_off(),
        }
    }

    fn step(&self, position: usize) -> &'a Step {
        self.order
            .plan
            .steps()
            .nth(position)
            .unwrap_or_else(|| unreachable!("positions come from the plan"))
    }

    async fn check(&self, step: &'a Step) -> Result<(Job<'a>, Preflight), Problem> {
        let job = Job::new(
            self.session,
            self.order,
            step,
            step.desired(self.order.desired_for(step))?,
        )
        .await?;
        let preflight = guards::check(&job).await?;
        Ok((job, preflight))
    }

    /// What was checked before the first stage is out of date for every later one.
    async fn take(&self, (position, checked): Checked<'a>, is_fresh: bool) {
        let step = self.step(position);
        let checked = if is_fresh || self.order.dry_run {
            checked
        } else {
            self.check(step).await
        };
        let report = match checked {
            Err(problem) => stopped(self.session, self.order, step, problem),
            Ok((job, preflight)) if self.order.dry_run => rehearsed(&job, preflight),
            Ok(_) if self.session.signals.has_come() => return drop(self.cut_off()),
            Ok((job, preflight)) => {
                self.post(position, self.in_flight(&job, &preflight));
                step::run(&job, preflight).await
            }
        };
        self.post(position, report);
    }

    /// What stands for a step if the run is cut off before the step ends.
    fn in_flight(&self, job: &Job<'_>, preflight: &Preflight) -> StepReport {
        let mut report = StepReport::new(
            job.step.name(),
            job.step.place.as_ref(),
            Outcome::Cancelled,
            "the run was cancelled",
        );
        (report.cause, report.version, report.timeline) = (
            Some(Cause::Cancelled),
            job.desired.to_string(),
            vec![(0.0, "started".to_owned())],
        );
        report.previous = preflight
            .last_good
            .as_ref()
            .map(|good| (&good.desired).into());
        report.next.extend(
            preflight
                .last_good
                .as_ref()
                .and_then(|good| job.again().undo(&good.desired, good.is_marked)),
        );
        let rolls_back = self.session.journal.is_kept
            && job.step.recovery.auto_rollback
            && preflight.last_good.is_some();
        report.aftermath = rolls_back.then(|| {
            "The action's post step rolls back, unless the version was already serving.".to_owned()
        });
        report
    }

    /// A run that is cancelled between steps must not pass.
    fn cut_off(&self) -> Option<String> {
        let is_pending = |(step, report): &(&Step, &mut StepReport)| {
            !step.is_skipped() && report.outcome == Outcome::Skipped
        };
        if !self.has_failed()
            && let Some((_, report)) = self
                .order
                .plan
                .steps()
                .zip(self.board.borrow_mut().iter_mut())
                .find(is_pending)
        {
            (report.outcome, report.cause, report.message) = (
                Outcome::Cancelled,
                Some(Cause::Cancelled),
                "the run was cancelled before this step".to_owned(),
            );
        }
        None
    }

    fn pause(&self, gated: &[Vec<(&Step, usize)>]) -> Option<String> {
        let mut board = self.board.borrow_mut();
        for (_, position) in gated.iter().flatten() {
            (board[*position].outcome, board[*position].message) =
                (Outcome::Paused, "it waits behind a manual gate".to_owned());
        }
        let (next, position) = gated.iter().flatten().next()?;
        board[*position]
            .next
            .extend(self.order.go_on(self.session, next));
        Some(next.name().to_owned())
    }
}

fn rehearsed(job: &Job<'_>, preflight: Preflight) -> StepReport {
    let step = job.step;
    let deeds = [
        step.marks.then(|| format!("mark {}", job.desired)),
        step.applies().then(|| {
            if step.apply == Apply::Restart {
                "restart the workloads"
            } else {
                "apply it"
            }
            .to_owned()
        }),
        step.waits
            .then(|| format!("wait for {}", count(job.sites.len(), "target"))),
    ];
    let message = format!(
        "a real run would {}",
        deeds
            .into_iter()
            .flatten()
            .collect::<Vec<_>>()
            .join(", then ")
    );
    let previous = preflight
        .last_good
        .as_ref()
        .map(|good| (&good.desired).into());
    let mut diff = preflight.preview.diff;
    diff.extend(
        diff.is_empty()
            .then(|| "No change in the cluster.".to_owned())
            .filter(|_| step.applies()),
    );
    StepReport {
        version: job.desired.to_string(),
        previous,
        diff,
        alarms: preflight.alarms.views(),
        ..StepReport::new(step.name(), step.place.as_ref(), Outcome::Skipped, message)
    }
}
