//! Takes one namespace through the phases of its plan.

use std::collections::HashMap;

use futures::{StreamExt, stream};
use serde_json::Value;
use tokio::task::coop::consume_budget;
use tokio::time::Instant;

use super::api::check_faults;
use super::namespace::Namespace;
use crate::config::Step;
use crate::decide::release::{Action, Intent, Part, Phase, Plan, Stage, Verb, expired_records};
use crate::domain::{Cause, ObjectKey, Problem, some_of};
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::appliers::{Applied, ApplyFailure, MAX_CONCURRENT, Write};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};

pub struct Rollout<'a> {
    pub namespace: &'a Namespace,
    pub write: &'a Write,
    pub step: &'a Step,
    pub targets: &'a Targets,
    pub log: &'a StepLog,
    pub abort: &'a AbortFlag,
}

#[derive(Default)]
struct Progress {
    /// How to wait for each object that has been written.
    written: HashMap<ObjectKey, Awaited>,
    faults: Vec<Problem>,
    /// Time has passed, in which a newer run may have begun.
    has_waited: bool,
    /// Time has passed since the objects were read, in which somebody may have changed them.
    is_stale: bool,
    /// An older run or a removal that the plan has not allowed for may yet write or delete anything.
    has_rival: bool,
}

impl Rollout<'_> {
    /// A step that waits runs the post hooks later, once the release is serving.
    pub async fn run(&self, plan: &Plan) -> Result<Applied, ApplyFailure> {
        let mut progress = Progress::default();
        let phases = plan
            .phases
            .iter()
            .filter(|phase| phase.part != Part::PostHooks || !self.step.waits);
        // The record needs its namespace, and comes before all else.
        let (first, rest): (Vec<_>, Vec<_>) =
            phases.partition(|phase| phase.stage == Stage::Namespaces);
        self.run_phases(&first, &mut progress).await?;
        progress.has_rival = self.store_record(plan).await?;
        self.wait_for_earlier_tasks(&mut progress).await?;
        self.run_phases(&rest, &mut progress).await?;
        check_faults(progress.faults.iter())?;

        let mut applied = Applied {
            awaited: Awaited::in_place_of(&self.namespace.api.target),
            ..Applied::default()
        };
        for action in plan.actions().filter(|action| action.verb != Verb::Run) {
            let Some(awaited) = progress.written.remove(&action.manifest.key()) else {
                continue;
            };
            applied.written += 1;
            if !action.manifest.is_hook() {
                applied.awaited.merge(awaited);
            }
        }
        let elsewhere = applied
            .awaited
            .split_off_elsewhere(&self.namespace.api.target);
        if self.step.waits && elsewhere.has_objects() {
            self.log.say(format!(
                "waiting for {} in other namespaces",
                some_of(elsewhere.labels(), 5)
            ));
            self.wait_for(&elsewhere).await?;
        }
        Ok(applied)
    }

    /// A migration's name often holds its version, so the next one would not find it in its way.
    async fn wait_for_earlier_tasks(&self, progress: &mut Progress) -> Result<(), Problem> {
        let give_up = Instant::now() + self.step.timeout;
        let of_canaries = self.namespace.tasks_of_canaries().await?;
        for task in [self.namespace.planner.earlier_tasks(), of_canaries].concat() {
            progress.has_waited |= self
                .namespace
                .wait_for_earlier(&task, give_up, self.abort, self.log)
                .await?;
        }
        Ok(())
    }

    pub async fn run_before_canary(&self, phases: &[Phase]) -> Result<(), ApplyFailure> {
        let mut progress = Progress::default();
        self.wait_for_earlier_tasks(&mut progress).await?;
        self.run_phases(&Vec::from_iter(phases), &mut progress)
            .await
    }

    pub async fn run_post_hooks(&self, plan: &Plan) -> Result<(), ApplyFailure> {
        let phases: Vec<&Phase> = plan
            .phases
            .iter()
            .filter(|phase| phase.part == Part::PostHooks)
            .collect();
        self.run_phases(
            &phases,
            &mut Progress {
                has_waited: true,
                ..Progress::default()
            },
        )
        .await
    }

    async fn run_phases(
        &self,
        phases: &[&Phase],
        progress: &mut Progress,
    ) -> Result<(), ApplyFailure> {
        for phase in phases {
            let tasks = phase
                .actions
                .iter()
                .filter(|action| action.verb == Verb::Run);
            let tasks: Vec<String> = tasks.map(|task| task.manifest.label()).collect();
            // No fence stands before a task, or before an object that is still to be created.
            progress.is_stale |= progress.has_waited;
            if std::mem::take(&mut progress.has_waited) || !tasks.is_empty() {
                self.check_not_superseded().await?;
            }
            if !tasks.is_empty() {
                self.log.say(format!("running {}", some_of(&tasks, 5)));
            }
            let actions = self.to_write(phase, progress).await?;
            self.write_phase(phase, &actions, progress).await;
            if !progress.faults.iter().all(|fault| self.can_pass(fault)) {
                check_faults(progress.faults.iter())?;
            }

            let mut awaited = Awaited::default();
            for written in phase
                .awaits
                .iter()
                .filter_map(|key| progress.written.get(key))
            {
                awaited.merge(written.clone());
            }
            if awaited.has_objects() {
                if tasks.is_empty() && phase.stage != Stage::Definitions {
                    self.log.say(format!(
                        "waiting for {} before the rest",
                        some_of(awaited.labels(), 5)
                    ));
                }
                if let Err(mut failed) = self.wait_for(&awaited).await {
                    for task in phase
                        .actions
                        .iter()
                        .filter(|action| action.verb == Verb::Run)
                    {
                        self.namespace
                            .name_if_running(&task.manifest, &mut failed)
                            .await;
                    }
                    return Err(failed);
                }
                for task in phase
                    .actions
                    .iter()
                    .filter(|action| action.verb == Verb::Run && self.step.pod_logs)
                {
                    let target = self
                        .namespace
                        .api
                        .target
                        .in_namespace(self.namespace.namespace_of(&task.manifest));
                    self.log.show_output(&task.manifest, &target).await;
                }
                progress.has_waited = true;
            }
        }
        Ok(())
    }

    /// A write is planned again if its object has changed. An object that is left out has no such guard.
    async fn to_write(&self, phase: &Phase, progress: &Progress) -> Result<Vec<Action>, Problem> {
        let planner = &self.namespace.planner;
        let mut actions: Vec<Action> = phase
            .actions
            .iter()
            .filter(|action| action.verb.is_applied())
            .cloned()
            .collect();
        let is_left_out = |action: &Action| action.verb == Verb::Unchanged;
        if progress.is_stale {
            let mut live = self
                .namespace
                .read_all(
                    actions
                        .iter()
                        .filter(|action| is_left_out(action))
                        .map(|action| &action.manifest),
                )
                .await?;
            for action in actions.iter_mut().filter(|action| is_left_out(action)) {
                *action = planner.plan_write(
                    &action.manifest,
                    live.remove(&action.manifest.key()).flatten(),
                );
            }
        }
        if progress.has_rival {
            actions.iter_mut().for_each(Action::renew_fence);
        }
        Ok(actions)
    }

    async fn write_phase(&self, phase: &Phase, actions: &[Action], progress: &mut Progress) {
        for action in phase
            .actions
            .iter()
            .filter(|action| action.verb == Verb::Delete)
        {
            self.log
                .or_warn(self.namespace.remove_hook(&action.manifest, self.log).await);
        }
        let mut writes = stream::iter(actions)
            .map(async |action| (action, self.carry_out(action).await))
            .buffered(MAX_CONCURRENT);
        while let Some((action, result)) = writes.next().await {
            consume_budget().await;
            match result {
                Ok(stored) => {
                    progress.written.insert(
                        action.manifest.key(),
                        self.namespace.awaited(action, Some(&stored)),
                    );
                }
                Err(problem) => progress.faults.push(problem),
            }
        }
    }

    async fn carry_out(&self, action: &Action) -> Result<Value, Problem> {
        self.abort.check()?;
        if action.verb != Verb::Run {
            match self.namespace.write(action).await {
                Err(refusal)
                    if self.namespace.planner.may_recreate(action) && refusal.is_immutable() =>
                {
                    self.log.say(format!(
                        "replacing {}: it cannot be changed, and {}",
                        action.manifest.label(),
                        action.reason
                    ));
                }
                other => return other.map_err(|refusal| refusal.problem),
            }
        }
        self.namespace
            .recreate(action, self.step.timeout, self.abort, self.log)
            .await
    }

    /// One object that cannot go back must not keep the bad workloads in place.
    fn can_pass(&self, problem: &Problem) -> bool {
        self.namespace.planner.intent != Intent::Deploy
            && problem.cause == Some(Cause::ApplyRejected)
    }

    async fn wait_for(&self, awaited: &Awaited) -> Result<(), ApplyFailure> {
        let target = &self.namespace.api.target;
        let waiting = self
            .targets
            .wait_for(target, awaited, self.step.timeout, self.log);
        let waited = tokio::select! {
            waited = waiting => waited,
            aborted = self.abort.wait() => return Err(aborted.into()),
        };
        Ok(waited?)
    }

    async fn check_not_superseded(&self) -> Result<(), Problem> {
        if let Some(superseded) = (self.write.look_for_newer_mark)().await {
            return Err(superseded);
        }
        self.namespace
            .records
            .check_is_newest(&self.write.time)
            .await
    }

    /// Returns whether the run has a rival.
    async fn store_record(&self, plan: &Plan) -> Result<bool, Problem> {
        let (planner, store) = (&self.namespace.planner, &self.namespace.records);
        store.check_is_newest(&self.write.time).await?;
        // What was there before the first release is no release.
        if matches!(planner.intent, Intent::Undo { base: None, .. }) {
            return Ok(false);
        }
        store
            .create(&self.write.desired, planner, planner.previous_states(plan))
            .await?;
        // Of two runs that each store and then look, at least one sees the other.
        let has_rival = store.has_rival(&self.write.time, &planner.records).await?;
        for old in expired_records(&planner.records) {
            self.log.or_warn(store.delete(&old.heading.time).await);
        }
        Ok(has_rival)
    }
}
