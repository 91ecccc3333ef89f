//! Steps in a row that only mark have nothing to wait for between them, so one push can mark them
//! all. A git remote goes through all of its refs for each push, which makes a push a step cost the
//! square of the steps.

use std::collections::{HashSet, VecDeque};

use futures::future::join_all;

use super::{CheckedStage, Pipeline, Slot, reports};
use crate::adapters::git::{AtomicRemote, Draft};
use crate::config::Step;
use crate::domain::Problem;
use crate::engine::marks::Marker;
use crate::engine::step::{self, Block};

impl<'a> Pipeline<'a> {
    /// `None` if this run marks each step by itself.
    pub(super) fn remote_for_batches(&self) -> Option<&'a dyn AtomicRemote> {
        let request = self.request;
        // An override is on record before its step's mark, and so is the post step's checkpoint.
        let writes_first = request.force || self.session.journal.is_kept;
        if !request.operation.is_deploy() || request.dry_run || writes_first {
            return None;
        }
        request.remote.as_ref()?.as_atomic()
    }

    /// The steps at the start of these stages that can share a push, if there are several.
    pub(super) async fn next_batch(
        &self,
        remote: &dyn AtomicRemote,
        stages: &VecDeque<CheckedStage<'a>>,
    ) -> Option<Vec<Slot<'a>>> {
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
        (batch.len() > 1).then_some(batch)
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

    /// Returns `false` if it has done nothing. The steps are then taken one by one, so that the
    /// run stops at the one that is refused.
    pub(super) async fn take_batch(&self, remote: &dyn AtomicRemote, batch: &[Slot<'a>]) -> bool {
        let (session, request) = (self.session, self.request);
        let mut ready = Vec::new();
        for (slot, checked) in self.check_stage(batch, &HashSet::new()).await {
            let Ok((prepared, preflight)) = checked else {
                return false;
            };
            ready.push((slot, prepared, preflight));
        }
        if session.signals.has_come() {
            return false;
        }
        // A run that is cut off from here on may have marked any of them.
        for (slot, prepared, preflight) in &ready {
            self.set_report(
                *slot,
                reports::in_flight(session, request, prepared, preflight),
            );
        }
        let markers = Vec::from_iter(ready.iter().map(|(_, prepared, _)| &*prepared.marker));
        match mark_ahead(remote, &markers, &session.run).await {
            Ok(true) => {
                let block = Block::of(batch.iter().map(|slot| slot.step));
                let running = ready.into_iter().map(async |(slot, prepared, preflight)| {
                    let report = step::run(session, request, prepared, preflight, &block).await;
                    self.set_report(slot, report);
                });
                join_all(running).await;
            }
            Ok(false) => {
                for slot in batch {
                    self.set_report(*slot, reports::not_run(request, slot.step));
                }
                return false;
            }
            Err(problem) => {
                for slot in batch {
                    self.refuse(*slot, problem.clone());
                }
            }
        }
        true
    }
}

/// Marks all of the steps, or none and returns `false`. An error leaves that open.
async fn mark_ahead(
    remote: &dyn AtomicRemote,
    markers: &[&Marker],
    run: &str,
) -> Result<bool, Problem> {
    let drafts = join_all(markers.iter().map(|marker| marker.draft(run))).await;
    let Some(drafts) = drafts.into_iter().collect::<Option<Vec<_>>>() else {
        return Ok(false);
    };
    if !Draft::make_all(remote, &drafts).await? {
        return Ok(false);
    }
    for (marker, draft) in markers.iter().zip(drafts) {
        marker.made_ahead.set(Some(draft.mark));
    }
    Ok(true)
}

fn requires_any(step: &Step, earlier: &[Slot<'_>]) -> bool {
    let is_earlier = |name: &str| earlier.iter().any(|slot| slot.step.name() == name);
    step.requires
        .iter()
        .any(|(required, _)| is_earlier(&required.group.name))
}
