//! Takes one namespace through the phases of its plan.

use std::time::Duration;

use futures::{StreamExt, stream};
use serde_json::Value;

use super::api::all_or_faults;
use super::namespace::Namespace;
use crate::decide::release::{Action, Heading, Intent, Phase, Stage, Verb, expired_records};
use crate::domain::{Cause, Outcome, Problem, some_of};
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::appliers::{ApplyFailure, MAX_CONCURRENT};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};

pub struct Rollout<'a> {
    pub namespace: &'a Namespace<'a>,
    pub targets: &'a Targets,
    pub log: &'a StepLog,
    pub abort: &'a AbortFlag,
    /// For each phase that is waited for.
    pub timeout: Duration,
}

impl Rollout<'_> {
    /// Returns what is still to be waited for, and how many objects were written.
    pub async fn run(&self, heading: Heading) -> Result<(Awaited, usize), ApplyFailure> {
        let namespace = self.namespace;
        let plan = namespace.plan(namespace.read_wanted().await?).await;
        let mut awaited = Awaited::in_place_of(namespace.api.target);
        let mut results = Vec::new();
        // The record needs its namespace, and comes before all else.
        let (first, rest) = plan.phases.split_at(
            plan.phases
                .partition_point(|phase| phase.stage == Stage::Namespaces),
        );
        if self.run_phases(first, &mut awaited, &mut results).await? {
            self.store_record(heading).await?;
            self.run_phases(rest, &mut awaited, &mut results).await?;
        }
        Ok((awaited, all_or_faults(results)?.len()))
    }

    /// Returns whether the release may go on.
    async fn run_phases(
        &self,
        phases: &[Phase],
        awaited: &mut Awaited,
        results: &mut Vec<Result<(), Problem>>,
    ) -> Result<bool, ApplyFailure> {
        let namespace = self.namespace;
        for phase in phases {
            let tasks: Vec<&Action> = phase
                .actions
                .iter()
                .filter(|action| action.verb == Verb::Run)
                .collect();
            if !tasks.is_empty() {
                self.log.say(format!(
                    "running {}",
                    some_of(tasks.iter().map(|task| task.manifest.label()), 5)
                ));
            }
            let actions = phase
                .actions
                .iter()
                .filter(|action| action.verb != Verb::Leave);
            let writes =
                stream::iter(actions).map(async |action| (action, self.carry_out(action).await));
            let mut of_phase = Awaited::default();
            let mut may_go_on = true;
            for (action, result) in writes.buffered(MAX_CONCURRENT).collect::<Vec<_>>().await {
                match result {
                    Ok(_) if action.verb == Verb::Run => {
                        namespace.add_awaited(&mut of_phase, action, None)
                    }
                    Ok(stored) => {
                        namespace.add_awaited(&mut of_phase, action, Some(&stored));
                        namespace.add_awaited(awaited, action, Some(&stored));
                        results.push(Ok(()));
                    }
                    Err(problem) => {
                        may_go_on &= self.can_pass(&problem);
                        results.push(Err(problem));
                    }
                }
            }
            if !may_go_on {
                return Ok(false);
            }
            if phase.stage.is_awaited() && of_phase.has_objects() {
                self.wait_for(&of_phase).await?;
            }
        }
        Ok(true)
    }

    async fn carry_out(&self, action: &Action) -> Result<Value, Problem> {
        self.abort.check()?;
        match action.verb {
            Verb::Run => {
                self.namespace
                    .recreate(action, self.timeout, self.abort)
                    .await
            }
            _ => self.namespace.write(action).await,
        }
    }

    /// One object that cannot go back, such as a claim that has grown, must not keep the bad
    /// workloads in place.
    fn can_pass(&self, problem: &Problem) -> bool {
        self.namespace.planner.intent != Intent::Deploy
            && problem.cause == Some(Cause::ApplyRejected)
    }

    async fn wait_for(&self, awaited: &Awaited) -> Result<(), ApplyFailure> {
        let waited = tokio::select! {
            waited = self.targets.wait_for(self.namespace.api.target, awaited, self.timeout) => waited,
            aborted = self.abort.wait() => return Err(aborted.into()),
        };
        waited.map_err(|(failure, view)| ApplyFailure {
            failure: Box::new(failure),
            view: view.map(Box::new),
        })
    }

    async fn store_record(&self, heading: Heading) -> Result<(), Problem> {
        let (planner, store) = (&self.namespace.planner, self.namespace.records());
        let secret = store.pack(heading, planner.wanted.clone()).await?;
        let earlier = store.list().await?;
        if let Some(newer) = earlier
            .first()
            .filter(|newest| newest.heading.time > planner.fence.time)
        {
            return Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!(
                    "a newer run ({}) has already begun to apply its release",
                    newer.heading.time
                ),
            ));
        }
        store.create(&secret).await?;
        for old in expired_records(&earlier) {
            self.log.or_warn(store.delete(&old.heading.time).await);
        }
        Ok(())
    }
}
