//! A step's targets, resolved against their clusters, and the ways to watch them.

mod awaited;
mod controllers;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

pub use awaited::Awaited;
use futures::future::{join_all, try_join_all};

use crate::adapters::kubernetes::{Call, Clusters, ResolvedTarget, WatchTiming, Watches};
use crate::adapters::runner::clock;
use crate::config::Step;
use crate::decide::deadline::{Deadline, Due};
use crate::decide::machine::{Failure, Observation};
use crate::decide::verdict::WatchSpec;
use crate::domain::{
    Cause, Commit, Criteria, Desired, Limit, Operation, Outcome, Problem, TargetView, Verdict,
};
use crate::engine::step_log::StepLog;

/// Beyond `settle`, for the news that a pod has settled to arrive.
const SETTLE_MARGIN: Duration = Duration::from_secs(3);

#[derive(Clone)]
pub struct Targets {
    pub all: Vec<ResolvedTarget>,
    /// Why a target is not among them. A rollback goes on without it, and cannot succeed.
    pub unreachable: Option<Problem>,
    timing: WatchTiming,
    criteria: Criteria,
    stopped: BTreeMap<Commit, BTreeSet<String>>,
}

impl Targets {
    /// Those that name no workloads of their own, and so stand for the step's release.
    pub fn of_release(&self) -> impl Iterator<Item = &ResolvedTarget> {
        self.all.iter().filter(|target| target.resources.is_empty())
    }

    /// For a step whose clusters are out of reach, or of no concern.
    pub fn none(step: &Step) -> Self {
        Self {
            all: Vec::new(),
            unreachable: None,
            timing: WatchTiming {
                blind: step.blind_timeout.min(step.timeout),
                polling_interval: step.polling_interval,
            },
            criteria: step.criteria.clone(),
            stopped: step.stopped.clone(),
        }
    }

    /// A run that `goes_back` does without the targets that it cannot reach.
    pub async fn resolve(
        clusters: &Clusters,
        step: &Step,
        operation: Operation,
        goes_back: bool,
    ) -> Result<Self, Problem> {
        let mut targets = Self::none(step);
        if !step.waits && !step.applies() && operation != Operation::Inspect {
            return Ok(targets);
        }
        let timeout = targets.timing.at_first();
        let resolving = step.targets.iter().map(async |target| {
            let resolved =
                ResolvedTarget::resolve(clusters, target, timeout, operation.is_read_only()).await;
            resolved.map_err(|problem| problem.at(target.place.as_ref()))
        });
        if !goes_back || step.targets.len() == 1 {
            targets.all = try_join_all(resolving).await?;
            return Ok(targets);
        }
        let probing = resolving.map(async |resolving| {
            let target = resolving.await?;
            match target.cluster.json(&Call::get("/api"), timeout).await {
                Ok(_) => Ok(target),
                Err(error) => Err(error.problem(&target.cluster, "reach the API server")),
            }
        });
        for result in join_all(probing).await {
            match result {
                Ok(target) => targets.all.push(target),
                Err(problem) if problem.outcome == Outcome::Unknown => {
                    targets.unreachable = Some(problem)
                }
                Err(problem) => return Err(problem),
            }
        }
        match &targets.unreachable {
            Some(problem) if targets.all.is_empty() => Err(problem.clone()),
            _ => Ok(targets),
        }
    }

    pub async fn follow_controllers(&mut self) {
        let timeout = self.timing.at_first();
        let split = std::mem::take(&mut self.all)
            .into_iter()
            .map(|target| controllers::split(target, timeout));
        self.all = join_all(split).await.concat();
    }

    /// A workload that is not found is more often in a misspelt namespace than misspelt itself.
    pub async fn blame_missing_namespace<T>(
        &self,
        result: Result<T, Problem>,
    ) -> Result<T, Problem> {
        if let Err(problem) = &result
            && problem.outcome == Outcome::Invalid
        {
            for target in &self.all {
                let path = format!("/api/v1/namespaces/{}", target.namespace);
                let found = target.cluster.json(&Call::get(&path), Duration::ZERO).await;
                if found.is_err_and(|error| error.is(404)) {
                    return Err(target.missing_namespace().at(problem.place.as_ref()));
                }
            }
        }
        result
    }

    /// How long a request is repeated while its cluster is out of reach. A dry run may be the
    /// first request to it.
    pub fn retry_timeout(&self, is_dry: bool) -> Duration {
        if is_dry {
            self.timing.at_first()
        } else {
            self.timing.blind
        }
    }

    pub fn no_watches(&self) -> Watches {
        Watches::new(self.timing)
    }

    /// `is_written`: mfd has put the version there itself.
    pub fn watch(
        &self,
        watches: &mut Watches,
        index: usize,
        desired: &Desired,
        awaited: &Awaited,
        is_written: bool,
    ) {
        let target = &self.all[index];
        watches.add(
            index,
            target.cluster.clone(),
            self.spec(target, desired, awaited, is_written, &self.criteria),
        );
    }

    fn spec(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
        awaited: &Awaited,
        is_written: bool,
        criteria: &Criteria,
    ) -> WatchSpec {
        let stopped = desired.commit().and_then(|commit| self.stopped.get(commit));
        awaited.narrow(target).watch_spec(
            &awaited.desired(desired),
            is_written,
            criteria,
            stopped.cloned().unwrap_or_default(),
        )
    }

    /// Every target as it is now, read in the way that a wait would, so that missing access shows
    /// before the mark. With `lets_settle`, pods that have only just started get time to count.
    pub async fn look(
        &self,
        awaited: &Awaited,
        lets_settle: bool,
    ) -> Result<Vec<TargetView>, Problem> {
        let criteria = Criteria {
            arrival_timeout: None,
            healthcheck_timeout: None,
            require_pods: false,
            ..self.criteria.clone()
        };
        let mut watches = self.no_watches();
        for (index, target) in self.all.iter().enumerate() {
            watches.add(
                index,
                target.cluster.clone(),
                self.spec(target, &Desired::default(), awaited, false, &criteria),
            );
        }
        let mut views: Vec<Option<TargetView>> = vec![None; self.all.len()];
        let settled = clock::now() + criteria.settle + SETTLE_MARGIN;
        let is_settling = |view: &TargetView| {
            lets_settle
                && view.verdict == Verdict::Waiting
                && view.awaited().all(|workload| workload.settling)
        };
        while views
            .iter()
            .any(|view| view.as_ref().is_none_or(is_settling))
        {
            let (index, view) = tokio::select! {
                next = watches.next() => next,
                () = clock::sleep_until(Some(settled)),
                if views.iter().all(Option::is_some) => break,
            };
            match view.verdict {
                Verdict::Blind => {}
                Verdict::Unknown => {
                    let cause = view.cause.unwrap_or(Cause::ClusterUnreachable);
                    return Err(Problem::caused(Outcome::Unknown, cause, view.message));
                }
                _ => views[index] = Some(view),
            }
        }
        Ok(views.into_iter().flatten().collect())
    }

    /// Waits for some objects in one target's cluster, such as the tasks of a release. A failure
    /// comes with the view that shows it.
    pub async fn wait_for(
        &self,
        target: &ResolvedTarget,
        awaited: &Awaited,
        timeout: Duration,
        log: &StepLog,
    ) -> Result<(), (Failure, Option<TargetView>)> {
        let namespaces = awaited.namespaces(target);
        let waits = namespaces
            .iter()
            .map(|target| self.follow(target, awaited, timeout, log, async |_| {}));
        try_join_all(waits).await.map(drop)
    }

    /// The same in one namespace. `on_fault` is shown each view that has something wrong in it.
    pub async fn follow(
        &self,
        target: &ResolvedTarget,
        awaited: &Awaited,
        timeout: Duration,
        log: &StepLog,
        on_fault: impl AsyncFn(&TargetView),
    ) -> Result<(), (Failure, Option<TargetView>)> {
        let criteria = Criteria {
            arrival_timeout: None,
            ..self.criteria.clone()
        };
        let mut watches = self.no_watches();
        watches.add(
            0,
            target.cluster.clone(),
            self.spec(target, &Desired::default(), awaited, false, &criteria),
        );
        let mut deadline = Deadline::new(clock::now() + timeout);
        let mut told = BTreeSet::new();
        loop {
            let view = tokio::select! {
                (_, view) = watches.next() => view,
                () = clock::sleep_until(Some(deadline.next_wake())) => {
                    match deadline.wake(clock::now()) {
                        Due::ReadAfresh => watches.confirm(),
                        Due::Unconfirmed => return Err((Failure::unconfirmed(), None)),
                    }
                    continue;
                }
            };
            let seen = Observation::from(&view);
            if seen.verdict == Verdict::Ready {
                return Ok(());
            }
            if view.cause.is_some()
                || view
                    .workloads
                    .iter()
                    .any(|workload| !workload.findings.is_empty())
            {
                on_fault(&view).await;
            }
            if let Some(failure) = seen.failure() {
                return Err((failure, Some(view)));
            }
            if let Some(cause) = view.cause
                && told.insert(cause)
            {
                log.say(&view.message);
            }
            if seen.verdict == Verdict::Waiting && deadline.is_confirmed_by(seen.confirmed) {
                return Err((seen.timed_out(Limit::Step(timeout)), Some(view)));
            }
        }
    }
}
