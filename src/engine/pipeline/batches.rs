//! Steps in a row that only mark have nothing to wait for between them, so one push can mark them
//! all. A git remote goes through all of its refs for each push, which makes a push a step cost the
//! square of the steps.

use std::collections::{HashSet, VecDeque};

use futures::future::join_all;

use super::{CheckedStage, Pipeline, Slot, reports};
use crate::adapters::git::{AtomicRemote, Draft};
use crate::config::Step;
use crate::domain::Problem;
use crate::engine::preflight::{Preflight, PreparedStep};
use crate::engine::step::{self, Block};

impl<'a> Pipeline<'a> {
    /// `None` if the next step is to be marked by itself.
    pub(super) fn remote_for_batches(&self) -> Option<&'a dyn AtomicRemote> {
        let request = self.request;
        // An override is on record before its step's mark, and so is the post step's checkpoint.
        let writes_first = request.force || self.session.journal.is_kept;
        if !request.operation.is_deploy() || request.dry_run || writes_first {
            return None;
        }
        request.remote.as_ref()?.as_atomic()
    }

    /// How many steps at the start of these stages can share a push, if there are several.
    pub(super) async fn batch_size(
        &self,
        remote: &dyn AtomicRemote,
        stages: &VecDeque<CheckedStage<'a>>,
    ) -> Option<usize> {
        let mut batch = Vec::new();
        for stage in stages {
            let [(slot, _)] = stage[..] else { break };
            if !self.only_marks(slot.step)
                || requires_any(slot.step, &batch)
                || batch.len() == remote.max_tags().await
            {
                break;
            }
            batch.push(slot);
        }
        (batch.len() > 1).then_some(batch.len())
    }

    fn only_marks(&self, step: &Step) -> bool {
        let does_more = step.waits
            || step.applies()
            || step.canary.is_some()
            || step.recovery.may_roll_back()
            || step.follow_ref.is_some()
            || step.keep_marks.is_some();
        // The steps before it report the commits that production does not have yet.
        let is_production = self.request.plan.production.as_ref() == Some(&step.group);
        step.marks && !does_more && !is_production
    }

    /// Whether its checks read more than its own marks, which are read again before the push.
    fn depends_on_others(&self, step: &Step) -> bool {
        !step.requires.is_empty() || step.verify_image || self.request.plan.version_of.is_some()
    }

    /// Gives the steps back if it has done nothing. They are then taken one by one, so that the
    /// run stops at the one that is refused.
    pub(super) async fn take_batch(
        &self,
        remote: &dyn AtomicRemote,
        mut batch: CheckedStage<'a>,
        is_fresh: bool,
    ) -> Option<CheckedStage<'a>> {
        let (session, request) = (self.session, self.request);
        let slots = Vec::from_iter(batch.iter().map(|(slot, _)| *slot));
        if !is_fresh && slots.iter().any(|slot| self.depends_on_others(slot.step)) {
            batch = self.check_stage(&slots, &HashSet::new()).await;
        }
        let ready = Vec::from_iter(
            batch
                .iter()
                .filter_map(|(_, checked)| checked.as_ref().ok()),
        );
        if ready.len() < batch.len() || session.signals.has_come() {
            return Some(batch);
        }
        // A run that is cut off from here on may have marked any of them.
        for (slot, (prepared, preflight)) in slots.iter().zip(&ready) {
            self.set_report(
                *slot,
                reports::in_flight(session, request, prepared, preflight),
            );
        }
        match mark_ahead(remote, &ready, &session.run).await {
            Ok(true) => {
                let block = Block::of(slots.iter().map(|slot| slot.step));
                let running = batch.into_iter().map(async |(slot, checked)| {
                    if let Ok((prepared, preflight)) = checked {
                        let report = step::run(session, request, prepared, preflight, &block).await;
                        self.set_report(slot, report);
                    }
                });
                join_all(running).await;
            }
            Ok(false) => {
                for slot in slots {
                    self.set_report(slot, reports::not_run(request, slot.step));
                }
                return Some(batch);
            }
            Err(problem) => {
                for slot in slots {
                    self.refuse(slot, problem.clone());
                }
            }
        }
        None
    }
}

/// Marks all of the steps, or none and returns `false`. An error leaves that open.
async fn mark_ahead(
    remote: &dyn AtomicRemote,
    steps: &[&(PreparedStep, Preflight)],
    run: &str,
) -> Result<bool, Problem> {
    let drafting = steps
        .iter()
        .map(|(prepared, preflight)| prepared.marker.draft(run, &preflight.history));
    let Some(drafts) = join_all(drafting)
        .await
        .into_iter()
        .collect::<Option<Vec<_>>>()
    else {
        return Ok(false);
    };
    if !Draft::make_all(remote, &drafts).await? {
        return Ok(false);
    }
    for ((prepared, _), draft) in steps.iter().zip(drafts) {
        prepared.marker.made_ahead.set(Some(draft.mark));
    }
    Ok(true)
}

fn requires_any(step: &Step, earlier: &[Slot<'_>]) -> bool {
    let is_earlier = |name: &str| earlier.iter().any(|slot| slot.step.name() == name);
    step.requires
        .iter()
        .any(|(required, _)| is_earlier(&required.group.name))
}
