//! Puts a step's parts together, and checks all that can be checked before its first write.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use jiff::Timestamp;

use super::appliers::{self, Applier, Preview, Repositories, Setup, WayBack};
use super::canary::Canary;
use super::checks::Checks;
use super::marks::{MarkGuards, Marker};
use super::moves;
use super::promotion;
use super::request::RunRequest;
use super::session::Session;
use super::smoke::SmokeTests;
use super::step_log::StepLog;
use super::targets::Targets;
use crate::adapters::registry::Registries;
use crate::config::Step;
use crate::decide::guards::{Objection, check_moving_tag, is_repeat};
use crate::decide::history::History;
use crate::decide::last_good::{self, Candidates, LastGood};
use crate::domain::{Cause, Commit, Desired, Mark, Operation, Outcome, Problem};

/// The parts that carry one step out. None of them knows the others' workings.
pub struct PreparedStep {
    pub step: Rc<Step>,
    pub desired: Desired,
    pub log: StepLog,
    pub targets: Rc<Targets>,
    pub marker: Rc<Marker>,
    pub applier: Rc<dyn Applier>,
    pub checks: Checks,
    pub smoke_tests: Rc<SmokeTests>,
    pub canary: Option<Rc<Canary>>,
    pub registries: Rc<Registries>,
}

/// What the checks found out on their way.
#[derive(Debug, Default)]
pub struct Preflight {
    pub history: History,
    pub last_good: Option<LastGood>,
    /// For a wait: the mark that it waits for.
    pub awaited_mark: Option<Mark>,
    pub preview: Preview,
    /// What the canary will do, in sentences.
    pub canary: Vec<String>,
    /// A tag has moved. The checks must be made again, for this.
    pub pinned: Option<Desired>,
}

impl PreparedStep {
    pub async fn new(
        session: &Session,
        request: &RunRequest,
        step: &Step,
        desired: Desired,
    ) -> Result<Self, Problem> {
        let goes_back = request.operation == Operation::Rollback || session.resumes;
        let mut targets =
            Targets::resolve(&session.clusters, step, request.operation, goes_back).await?;
        if appliers::follows_controllers(step) {
            targets.follow_controllers().await;
        }
        Ok(Self::with_targets(session, request, step, desired, targets).await)
    }

    /// For the post step, which goes on even if the clusters' credentials are gone.
    pub async fn to_resume(
        session: &Session,
        request: &RunRequest,
        step: &Step,
        desired: Desired,
    ) -> Self {
        match Self::new(session, request, step, desired.clone()).await {
            Ok(prepared) => prepared,
            Err(problem) => {
                let mut targets = Targets::none(step);
                targets.unreachable = Some(problem);
                Self::with_targets(session, request, step, desired, targets).await
            }
        }
    }

    async fn with_targets(
        session: &Session,
        request: &RunRequest,
        step: &Step,
        desired: Desired,
        targets: Targets,
    ) -> Self {
        let log = request.log(session, step);
        let (step, targets) = (Rc::new(step.clone()), Rc::new(targets));
        let marker = marker(session, request, &step, &desired, &targets);
        let repositories =
            Repositories::for_step(session, request.remote.clone(), &step, &targets).await;
        let applier = appliers::for_step(&Setup {
            step: step.clone(),
            targets: targets.clone(),
            log: log.clone(),
            operation: request.operation,
            service: if step.marks {
                request.service_name()
            } else {
                request.plan.service.clone()
            },
            is_exact: request.is_exact,
            inputs: request.inputs.clone(),
            registries: session.registries.clone(),
            is_dry_run: request.dry_run,
            is_named: request.steps_are_named,
            repositories,
        });
        let smoke_tests = Rc::new(SmokeTests {
            step: step.clone(),
            desired: desired.clone(),
            targets: targets.clone(),
            applier: applier.clone(),
            inputs: request.inputs.clone(),
            http: session.http.clone(),
            log: log.clone(),
        });
        Self {
            checks: Checks::for_step(&step, &session.http, &log),
            canary: Canary::for_step(&smoke_tests, &session.run).map(Rc::new),
            smoke_tests,
            step,
            desired,
            log,
            targets,
            marker: Rc::new(marker),
            applier,
            registries: session.registries.clone(),
        }
    }

    /// `of_required` is what the steps that this one requires have against it.
    pub async fn preflight(
        &mut self,
        session: &Session,
        request: &RunRequest,
        of_required: Vec<Objection>,
    ) -> Result<Preflight, Problem> {
        let image_is_given =
            request.desired_for(&self.step).image.is_some() || self.step.has_variable_in_image();
        if let Some(guards) = &self.marker.guards {
            guards.of_other_groups.replace(of_required);
        }
        if self.marker.operation.is_read_only() {
            check_moving_tag(&self.desired, &History::default(), false)?;
            let awaited_mark = self.marker.awaited_mark().await?;
            self.smoke_tests.prepare().await?;
            let awaited = self.applier.recorded(&self.desired).await?;
            return Ok(Preflight {
                awaited_mark,
                preview: Preview {
                    awaited,
                    ..Preview::default()
                },
                ..Preflight::default()
            });
        }
        if let Some(problem) = &self.targets.unreachable {
            self.log.warn(format!(
                "{}; the other targets are rolled back",
                problem.message
            ));
        }
        let may_roll_back = self.step.recovery.may_roll_back();
        let cluster = async {
            let preview = self.applier.preview(&self.desired).await?;
            // A version whose pods have only just started may yet prove the one to go back to.
            let views = self.targets.look(&preview.awaited, may_roll_back).await?;
            Ok((views, preview))
        };
        let remote = async {
            // Only their claims know the images of earlier runs that were given theirs outright.
            let history = self.marker.checked_history(image_is_given).await?;
            Ok((
                moves::last_good_claim(&self.marker, &history).await,
                history,
            ))
        };
        let ((last_claim, history), (), (views, preview), (), ()) = futures::try_join!(
            remote,
            verify_image(&session.registries, &self.step, &self.desired),
            cluster,
            self.checks.prepare(),
            self.smoke_tests.prepare(),
        )?;
        if self.marker.operation.is_deploy()
            && self.step.can_pin()
            && let Some(pinned) =
                promotion::pin_moved_tags(&session.registries, &views, &self.desired).await
        {
            return Ok(Preflight {
                pinned: Some(pinned),
                ..Preflight::default()
            });
        }
        self.check_changes(session, request, &history, &preview)
            .await?;
        if let Some(last) = &last_claim {
            moves::warn_of_left_places(session, &self.marker, last, &preview);
        }
        if self.marker.operation.is_deploy()
            && !preview.starts_pods
            && (self.step.applies() || self.step.waits)
        {
            check_moving_tag(
                &self.step.desired(request.desired_for(&self.step))?,
                &history,
                self.step.applies(),
            )?;
        }
        let candidates = Candidates {
            step: &self.step,
            desired: &self.desired,
            history: &history,
            views: &views,
        };
        let last_good = match &preview.way_back {
            WayBack::AnyVersion => {
                candidates.choose(self.unmarked_commit(&candidates).await, Timestamp::now())
            }
            WayBack::Records {
                headings,
                takes_over,
            } => match last_good::of_records(&history, headings) {
                None if *takes_over => {
                    Some(candidates.before_first_release(self.unmarked_commit(&candidates).await))
                }
                found => found,
            },
            WayBack::None => None,
        };
        if may_roll_back {
            self.warn_of_weak_rollback(last_good.as_ref()).await;
        }
        let mut planned = Vec::new();
        if let Some(canary) = &self.canary {
            planned = canary.plan().await?;
            canary.check().await?;
        }
        Ok(Preflight {
            history,
            last_good,
            awaited_mark: None,
            preview,
            canary: planned,
            pinned: None,
        })
    }

    /// The guards that need to know what the apply would change.
    async fn check_changes(
        &self,
        session: &Session,
        request: &RunRequest,
        history: &History,
        preview: &Preview,
    ) -> Result<(), Problem> {
        let Some(guards) = &self.marker.guards else {
            return Ok(());
        };
        let held = moves::held_owners(session, request, &preview.other_owners).await?;
        let is_repeat = is_repeat(history, &guards.version);
        let has_more_to_check = is_repeat || !held.is_empty();
        guards.of_other_groups.borrow_mut().extend(held);
        // Where something else applies, it goes by the image in the claim.
        let marked_image = history
            .newest()
            .and_then(|newest| history.claim_of(newest)?.image.as_ref());
        let names_other_image = !self.step.applies()
            && self.desired.exact
            && self.desired.image.as_ref() != marked_image;
        guards.changes.set(preview.changes || names_other_image);
        if has_more_to_check {
            guards.check(history).await?;
        }
        if is_repeat {
            self.log.warn(format!(
                "{} is already marked, and is marked again",
                guards.version
            ));
        }
        Ok(())
    }

    async fn unmarked_commit(&self, candidates: &Candidates<'_>) -> Option<Commit> {
        let (store, commit) = (self.marker.store.as_ref()?, candidates.unmarked_commit()?);
        store.remote.resolve(&commit).await.ok().flatten()
    }

    async fn warn_of_weak_rollback(&self, last_good: Option<&LastGood>) {
        let Some(good) = last_good.map(|good| &good.desired) else {
            return self.log.warn(
                "there is no earlier good version, so auto_rollback has nothing to go back to",
            );
        };
        let step = &self.step;
        if !step.applies() && step.follow_ref.is_none() && !step.has_platform_targets {
            self.log.warn(
                "with `apply: none`, a rollback only moves the tag: it restores the cluster only \
                 if something follows the marks",
            );
        }
        if let (Some(store), Some(commit)) = (&self.marker.store, good.commit())
            && let Some(why) = store.remote.foresee_refusal(commit).await
        {
            self.log
                .warn(format!("a rollback to {good} may not get its mark: {why}"));
        }
    }
}

fn marker(
    session: &Session,
    request: &RunRequest,
    step: &Rc<Step>,
    desired: &Desired,
    targets: &Targets,
) -> Marker {
    let log = request.log(session, step);
    let store = request.store(session, step).map(Rc::new);
    let guards = match &desired.version {
        Some(version) if request.operation.is_deploy() => Some(MarkGuards {
            store: store.clone(),
            step: step.clone(),
            version: version.clone(),
            log: log.clone(),
            is_rerun: session.runner.is_rerun,
            force: request.force,
            is_pushed: request.is_pushed,
            changes: Cell::new(false),
            of_other_groups: RefCell::default(),
        }),
        _ => None,
    };
    let mut places = Vec::new();
    if step.applies() && step.has_fixed_targets {
        places.extend(targets.all.iter().map(|target| target.place()));
        places.dedup();
    }
    let widest_stage = request
        .plan
        .stages
        .iter()
        .map(|stage| stage.steps.len())
        .max()
        .unwrap_or(0);
    Marker {
        store,
        guards,
        step: step.clone(),
        desired: desired.clone(),
        operation: request.operation,
        log,
        recorder: request.recorder(session),
        is_forced: Cell::new(request.force && !session.resumes),
        places,
        recipe: request.recipe_of(step),
        parallel_steps: widest_stage.saturating_sub(1) as u32,
        made_ahead: Cell::default(),
    }
}

pub(super) async fn verify_image(
    registries: &Registries,
    step: &Step,
    desired: &Desired,
) -> Result<(), Problem> {
    registries
        .check_login_is_for_one_of(desired.images())
        .map_err(|problem| problem.at(step.place.as_ref()))?;
    for image in desired.images().filter(|_| step.verify_image) {
        if !registries.has(image).await? {
            return Err(Problem::caused(
                Outcome::Refused,
                Cause::ImageMissing,
                format!("the registry has no image {image}"),
            ));
        }
    }
    Ok(())
}
