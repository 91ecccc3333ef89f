//! The loop between a step's machine and the outside: effects go out, and events come in.

use std::collections::{BTreeMap, VecDeque};
use std::rc::Rc;
use std::time::Duration;

use futures::future::{LocalBoxFuture, OptionFuture, join};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use jiff::Timestamp;
use tokio::sync::mpsc::UnboundedReceiver;

use super::applies::Applies;
use super::block::Block;
use super::checkpoint::{CheckpointWriter, Position};
use super::effects::Done;
use super::reporter::Reporter;
use crate::adapters::kubernetes::Watches;
use crate::adapters::runner::clock;
use crate::adapters::runner::signals::Signals;
use crate::decide::history::History;
use crate::decide::machine::{Direction, Effect, Ending, Event, Machine};
use crate::decide::marking::{has_given_up, leaves_a_failed_version};
use crate::domain::Cause;
use crate::domain::{
    Changes, Desired, Group, Moment, Operation, OperatorCommand, Outcome, TargetView,
};
use crate::engine::appliers::{ApplyFailure, Preview};
use crate::engine::news::{News, NewsSender};
use crate::engine::observers::StepEvent;
use crate::engine::operators::Operators;
use crate::engine::preflight::PreparedStep;
use crate::engine::targets::Awaited;
use crate::report::StepReport;

/// How long the report waits for the list of commits, once the verdict is in.
const COMPARISON_TIMEOUT: Duration = Duration::from_secs(2);
/// A step that does not wait has had no time for it before.
const FULL_COMPARISON_TIMEOUT: Duration = Duration::from_secs(10);

pub struct Driver<'a> {
    pub(super) parts: PreparedStep,
    pub(super) machine: Machine,
    pub(super) reporter: Reporter<'a>,
    pub(super) operators: Operators<'a>,
    /// The steps that it stands or falls with.
    pub(super) block: Option<Block>,
    pub(super) checkpoints: Rc<CheckpointWriter>,
    pub(super) position: Position,
    /// The deadline that other runs know for the mark.
    pub(super) claimed_until: Option<Timestamp>,
    /// How long the apply itself may wait.
    pub(super) max_apply_wait: Duration,
    pub(super) awaited: Awaited,
    /// The effect that the machine waits for.
    pub(super) task: Option<LocalBoxFuture<'static, Done>>,
    pub(super) runs_post_hooks: bool,
    /// Why the step has turned back.
    pub(super) rollback_cause: Option<Cause>,
    pub(super) news_sender: NewsSender,
    news: UnboundedReceiver<News>,
    pub(super) applies: Applies,
    /// By target: why it has not taken the version, until the machine is told.
    pub(super) lost: BTreeMap<usize, ApplyFailure>,
    /// What the effects themselves have to tell the machine.
    pub(super) events: Vec<Event>,
    /// Work beside it, which ends with each change of direction.
    pub(super) background: FuturesUnordered<LocalBoxFuture<'static, Done>>,
    pub(super) watches: Option<Watches>,
    pub(super) next_diagnosis: Option<Moment>,
    comparison: Option<LocalBoxFuture<'static, Changes>>,
    signals: Signals,
    is_resumed: bool,
}

impl<'a> Driver<'a> {
    pub fn new(
        parts: PreparedStep,
        machine: Machine,
        checkpoints: CheckpointWriter,
        mut reporter: Reporter<'a>,
        operators: Operators<'a>,
        signals: Signals,
        is_resumed: bool,
    ) -> Self {
        let position = checkpoints.latest.borrow().position.clone();
        reporter.state.alarms = parts.checks.readings();
        let (news_sender, news) = NewsSender::channel();
        Self {
            parts,
            machine,
            reporter,
            operators,
            block: None,
            checkpoints: Rc::new(checkpoints),
            position,
            claimed_until: None,
            max_apply_wait: Duration::ZERO,
            awaited: Awaited::default(),
            task: None,
            runs_post_hooks: false,
            rollback_cause: None,
            news_sender,
            news,
            applies: Applies::default(),
            lost: BTreeMap::new(),
            events: Vec::new(),
            background: FuturesUnordered::new(),
            watches: None,
            next_diagnosis: None,
            comparison: None,
            signals,
            is_resumed,
        }
    }

    pub fn expect(&mut self, preview: Preview) {
        self.max_apply_wait = preview.max_wait;
        self.awaited = preview.awaited;
        self.reporter.report.kept = preview.kept;
    }

    /// Lists the commits that go out, beside the step.
    pub fn compare(&mut self, history: History, production: Option<Group>) {
        let marker = self.parts.marker.clone();
        let comparing = async move {
            marker
                .changes(&history, production)
                .await
                .unwrap_or_default()
        };
        self.comparison = Some(comparing.boxed_local());
    }

    pub(super) fn direction(&self) -> Direction {
        self.reporter.state.direction
    }

    /// What the step is on its way to.
    pub(super) fn destination(&self) -> &Desired {
        match (self.direction(), &self.reporter.state.last_good) {
            (Direction::Back, Some(good)) => good,
            _ => &self.parts.desired,
        }
    }

    pub async fn run(mut self, effects: Vec<Effect>) -> StepReport {
        let mut effects = VecDeque::from(effects);
        // In an action, a signal ends the process, and the post step takes over.
        let mut hears_signals = !self.checkpoints.journal.is_kept;
        let mut hears_block = true;
        loop {
            self.save_checkpoint();
            while let Some(effect) = effects.pop_front() {
                if let Some(ending) = self.carry_out(effect).await {
                    return self.finish(&ending).await;
                }
                for event in std::mem::take(&mut self.events) {
                    effects.extend(self.machine.handle(event, clock::now()));
                }
            }
            self.extend_claim();
            self.show_controls();
            let block = self.block.clone();
            let verdict = OptionFuture::from(block.as_ref().map(Block::verdict));
            let watching = OptionFuture::from(self.watches.as_mut().map(Watches::next));
            let events = tokio::select! {
                heard = self.operators.next() => Vec::from_iter(self.operators.event_of(heard)),
                Some(done) = OptionFuture::from(self.task.as_mut()) => {
                    self.task = None;
                    while let Ok(news) = self.news.try_recv() {
                        self.on_news(news);
                    }
                    self.on_done(done)
                }
                Some(news) = self.news.recv() => {
                    self.on_news(news);
                    Vec::new()
                }
                Some(event) = verdict, if hears_block => {
                    hears_block = false;
                    vec![event]
                }
                progress = self.applies.next() => self.on_progress(progress),
                Some(done) = self.background.next() => self.on_done(done),
                Some(changes) = OptionFuture::from(self.comparison.as_mut()) => {
                    self.on_compared(changes);
                    Vec::new()
                }
                Some((target, view)) = watching => self.on_view(target, view),
                result = self.parts.checks.next() => {
                    self.reporter.state.alarms = self.parts.checks.readings();
                    for note in &result.notes {
                        self.reporter.note(note);
                    }
                    let changes = result.changes.into_iter().map(Event::Alarm);
                    changes.chain([Event::Checked(result.as_of)]).collect()
                }
                () = clock::sleep_until(self.machine.next_deadline()) => vec![Event::Tick],
                () = clock::sleep_until(self.next_diagnosis) => {
                    self.diagnose();
                    Vec::new()
                }
                () = clock::sleep_until(self.reporter.wake_at()) => {
                    self.reporter.wake();
                    Vec::new()
                }
                () = self.signals.reach(1), if hears_signals => {
                    hears_signals = false;
                    self.reporter.note("cancelled; a second signal leaves at once");
                    vec![Event::Cancelled]
                }
            };
            for event in events {
                effects.extend(self.machine.handle(event, clock::now()));
            }
        }
    }

    /// Before the effects of a change, so that the post step knows of all that may have happened.
    fn save_checkpoint(&self) {
        let (machine, applier) = (self.machine.checkpoint(), self.parts.applier.checkpoint());
        let latest = self.checkpoints.latest.borrow();
        if latest.machine == machine
            && latest.position == self.position
            && latest.applier == applier
        {
            return;
        }
        drop(latest);
        self.parts
            .log
            .or_warn(self.checkpoints.update(|checkpoint| {
                checkpoint.machine = machine;
                checkpoint.position = self.position.clone();
                checkpoint.applier = applier;
                checkpoint.checks = self.parts.checks.checkpoint();
            }));
    }

    fn show_controls(&mut self) {
        let controls = self.machine.controls();
        self.operators
            .offer(controls.iter().copied().map(OperatorCommand::Steer));
        self.reporter.state.controls = controls;
        self.reporter.state.countdown = self.machine.countdown();
        self.reporter.emit(StepEvent::Settled);
    }

    pub(super) fn on_view(&mut self, target: usize, view: TargetView) -> Vec<Event> {
        self.reporter.state.views[target] = view.clone();
        self.reporter.emit(StepEvent::Seen(&view));
        vec![Event::Seen(target, (&view).into())]
    }

    fn on_compared(&mut self, changes: Changes) {
        self.comparison = None;
        self.reporter.emit(StepEvent::Compared(&changes));
        self.reporter.report.changes = changes;
    }

    pub(super) fn settle_in_block(&self, has_failed: bool) {
        if let Some(block) = &self.block {
            block.settle(&self.parts.step, has_failed);
        }
    }

    async fn record_ending(&self, ending: &Ending) {
        let marker = &self.parts.marker;
        let is_rollback =
            self.direction() == Direction::Back || marker.operation == Operation::Rollback;
        if let Some(mark) = &self.position.mark
            && has_given_up(ending, is_rollback, self.position.is_at_forward_mark())
        {
            marker.record_ended(mark, ending).await;
        }
        if let Some(mark) = &self.position.mark
            && leaves_a_failed_version(ending, self.position.is_at_forward_mark())
        {
            marker.record_failed(mark).await;
        }
        if matches!(
            ending.outcome,
            Outcome::Failed | Outcome::TimedOut | Outcome::RolledBack | Outcome::RollbackFailed
        ) {
            self.parts.applier.clean_up_after_failure().await;
        }
    }

    async fn finish(mut self, ending: &Ending) -> StepReport {
        self.watches = None;
        // Nothing polls them any more, and other writes may be queued behind theirs.
        self.background.clear();
        // Neither is evidence against the version.
        let is_undecided = matches!(ending.outcome, Outcome::Unknown | Outcome::Superseded);
        self.settle_in_block(ending.outcome.is_failure() && !is_undecided);
        let (step, marker) = (self.parts.step.clone(), self.parts.marker.clone());
        let is_unmarked_apply = marker.store.is_none() && step.applies();
        let has_written =
            !marker.operation.is_read_only() && (self.position.mark.is_some() || is_unmarked_apply);
        self.reporter.finished(ending, has_written);
        let timeout = if step.waits {
            COMPARISON_TIMEOUT
        } else {
            FULL_COMPARISON_TIMEOUT
        };
        let comparison = self
            .comparison
            .take()
            .map(|comparing| tokio::time::timeout(timeout, comparing));
        // Side by side, since other steps may be queued behind the comparison.
        let ((), compared) = join(self.record_ending(ending), OptionFuture::from(comparison)).await;
        if let Some(Ok(changes)) = compared {
            self.on_compared(changes);
        }
        // A run that was cancelled must not pass, whatever its step says.
        self.reporter
            .end(step.ignore_failure && !self.is_resumed && !self.signals.has_come())
    }
}
