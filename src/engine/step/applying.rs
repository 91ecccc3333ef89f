//! The effects that write to the clusters, and the watches that follow them.

use std::time::Duration;

use futures::FutureExt;
use futures::future::{OptionFuture, join_all, join3};

use super::applies::{Answer, Applies, Progress, is_lost};
use super::driver::Driver;
use super::effects::{Done, Task};
use crate::decide::machine::{Direction, Event};
use crate::domain::{Cause, Outcome, TargetView, Verdict};
use crate::engine::appliers::{ApplyFailure, Write};
use crate::engine::targets::Awaited;

/// How long an apply may take to stop. The fence keeps a later write of it from doing harm.
const ABORT_TIMEOUT: Duration = Duration::from_secs(5);

impl Driver<'_> {
    pub(super) fn write(&self) -> Write {
        let mut undoes = None;
        if self.direction() == Direction::Back {
            undoes = Some((
                self.position.forward_time.clone(),
                self.parts.desired.clone(),
            ));
        }
        let (marker, own) = (self.parts.marker.clone(), self.own_mark());
        let look_for_newer_mark = Box::new(move || {
            let (marker, own) = (marker.clone(), own.clone());
            async move { marker.superseded(own.as_ref()).await }.boxed_local()
        });
        Write {
            desired: self.destination().clone(),
            time: self.position.time.clone(),
            undoes,
            look_for_newer_mark,
        }
    }

    pub(super) fn apply(&mut self) {
        self.awaited = Awaited::default();
        self.lost.clear();
        self.reporter.state.is_only_synced = false;
        self.applies = Applies::start(
            &self.parts.applier,
            &self.parts.targets,
            self.write(),
            !self.parts.step.waits,
        );
        self.poll_marks();
    }

    pub(super) fn run_post_hooks(&mut self) -> Task {
        self.runs_post_hooks = true;
        let (applier, targets, write) = (
            self.parts.applier.clone(),
            self.parts.targets.clone(),
            self.write(),
        );
        let running = async move {
            let results = join_all(
                targets
                    .all
                    .iter()
                    .map(|target| applier.run_post_hooks(&write, target)),
            )
            .await;
            match results.into_iter().collect() {
                Ok(()) => Done::RanHooks,
                failed => Done::Applied(failed),
            }
        };
        running.boxed_local()
    }

    pub(super) async fn abort_apply(&mut self) {
        let (applies, mut task) = (std::mem::take(&mut self.applies), self.task.take());
        if !std::mem::take(&mut self.runs_post_hooks) {
            task = None;
        }
        let stopping = join3(
            self.parts.applier.abort(),
            OptionFuture::from(task),
            applies.drain(),
        );
        drop(tokio::time::timeout(ABORT_TIMEOUT, stopping).await);
    }

    pub(super) fn on_progress(&mut self, progress: Progress) -> Vec<Event> {
        match progress {
            Progress::Settled(answers) => {
                self.task = Some(self.settle(answers));
                Vec::new()
            }
            Progress::Late((index, Ok(applied))) => {
                self.awaited.merge(applied.awaited);
                self.watch_target(index)
            }
            Progress::Late((index, Err(failed))) => {
                self.lost.insert(index, failed);
                self.watch_target(index)
            }
        }
    }

    fn settle(&mut self, mut answers: Vec<Answer>) -> Task {
        // Being superseded outranks a failure, and that outranks a cluster that says nothing.
        answers.sort_by_key(|answer| match &answer.1 {
            Err(failed) if failed.failure.outcome == Outcome::Superseded => 0,
            _ if is_lost(answer) => 2,
            _ => 1,
        });
        let can_go_on = self.parts.step.waits && answers.iter().any(|(_, result)| result.is_ok());
        let (mut written, mut failure) = (0, None);
        if answers.is_empty() {
            failure = self
                .parts
                .targets
                .unreachable
                .clone()
                .map(ApplyFailure::from);
        }
        for (index, result) in answers {
            match result {
                Ok(applied) => {
                    written += applied.written;
                    self.reporter.state.is_only_synced |= applied.is_unseen;
                    self.awaited.merge(applied.awaited);
                }
                Err(failed) if can_go_on && failed.failure.outcome == Outcome::Unknown => {
                    self.lost.insert(index, failed);
                }
                Err(failed) => failure = failure.or(Some(failed)),
            }
        }
        let write = self.write();
        if failure.is_none() {
            self.reporter
                .note(&self.parts.applier.summary(&write, written));
        }
        let marker = self.parts.marker.clone();
        let stamp = self.position.mark.as_ref().map(|mark| mark.stamp.clone());
        let settling = async move {
            if write.undoes.is_some() {
                marker.tag_own_version(&write.desired, stamp).await;
            }
            Done::Applied(failure.map_or(Ok(()), Err))
        };
        settling.boxed_local()
    }

    /// A target that has not taken the version is not watched: what is known of it stands in.
    pub(super) fn watch_target(&mut self, index: usize) -> Vec<Event> {
        let (desired, targets) = (self.destination().clone(), self.parts.targets.clone());
        let Some(watches) = &mut self.watches else {
            return Vec::new();
        };
        let mut view = self.reporter.state.views[index].clone();
        if let Some(ApplyFailure {
            failure,
            view: of_task,
            ..
        }) = self.lost.remove(&index)
        {
            view = of_task.map_or(view, |view| *view);
            view.verdict = match failure.outcome {
                Outcome::Unknown => Verdict::Unknown,
                Outcome::Superseded => Verdict::Superseded,
                _ => Verdict::Failed,
            };
            view.cause = failure.cause;
            view.message = failure.message;
        } else if self.applies.is_pending(index) {
            let message = format!(
                "context {} does not answer, and may not have the version",
                view.context
            );
            view = TargetView {
                verdict: Verdict::Blind,
                cause: Some(Cause::ClusterUnreachable),
                message,
                ..view
            };
        } else {
            targets.watch(
                watches,
                index,
                &desired,
                &self.awaited,
                self.parts.step.applies(),
            );
            return Vec::new();
        }
        self.on_view(index, view)
    }
}
