//! Builds a step's report as it goes, and tells the observers.

use std::rc::Rc;
use std::time::Duration;

use super::Checkpoint;
use crate::adapters::runner::clock;
use crate::config::Step;
use crate::decide::last_good::LastGood;
use crate::decide::machine::{Ending, Notification};
use crate::domain::{Desired, Mark, Moment, Outcome};
use crate::engine::observers::{Observer, StepEvent, StepInfo, StepState, Thread};
use crate::report::advice::{self, CommandBuilder};
use crate::report::ending::Circumstances;
use crate::report::{StepReport, timeline};

pub struct Reporter<'a> {
    pub state: StepState,
    pub report: StepReport,
    /// It has got no further than its canary.
    pub is_before_mark: bool,
    observers: Vec<Box<dyn Observer>>,
    step: Rc<Step>,
    desired: Desired,
    asked: &'a Desired,
    last_good: Option<LastGood>,
    commands: CommandBuilder<'a>,
    was_serving: bool,
    began: Moment,
}

impl<'a> Reporter<'a> {
    pub fn start(
        info: &StepInfo,
        observers: Vec<Box<dyn Observer>>,
        checkpoint: &Checkpoint,
        contexts: Vec<String>,
        commands: CommandBuilder<'a>,
        asked: &'a Desired,
    ) -> Self {
        let step = info.step.clone();
        let last_good = checkpoint
            .last_good
            .as_ref()
            .map(|good| good.desired.clone());
        let report = StepReport {
            version: info.desired.to_string(),
            previous: last_good.as_ref().map(Into::into),
            tag: checkpoint
                .position
                .mark
                .as_ref()
                .map(|mark| mark.tag.clone()),
            ..StepReport::new(step.name(), step.place.as_ref(), Outcome::Cancelled, "")
        };
        let state = StepState {
            direction: checkpoint.machine.direction,
            last_good,
            views: Vec::new(),
            contexts,
            is_only_synced: false,
            alarms: Vec::new(),
            canaries: Vec::new(),
            countdown: None,
            controls: Vec::new(),
            stuck: None,
            diagnosis: Vec::new(),
            elapsed: Duration::ZERO,
        };
        let mut reporter = Self {
            state,
            report,
            is_before_mark: false,
            observers,
            step,
            desired: info.desired.clone(),
            asked,
            last_good: checkpoint.last_good.clone(),
            commands,
            was_serving: checkpoint.machine.is_serving(),
            began: clock::now(),
        };
        reporter.emit(StepEvent::Started);
        reporter
    }

    pub fn take_thread(&mut self) -> Option<Thread> {
        self.observers
            .iter_mut()
            .find_map(|observer| observer.take_thread())
    }

    pub fn elapsed(&self) -> Duration {
        clock::now().since(self.began)
    }

    pub fn emit(&mut self, event: StepEvent<'_>) {
        self.state.elapsed = self.elapsed();
        for observer in &mut self.observers {
            observer.on_event(&event, &self.state);
        }
    }

    pub fn wake_at(&self) -> Option<Moment> {
        self.observers
            .iter()
            .filter_map(|observer| observer.wake_at())
            .min()
    }

    /// Wakes those whose time has come.
    pub fn wake(&mut self) {
        self.state.elapsed = self.elapsed();
        for observer in &mut self.observers {
            if observer.wake_at().is_some_and(|at| at <= clock::now()) {
                observer.on_event(&StepEvent::Woken, &self.state);
            }
        }
    }

    fn add_to_timeline(&mut self, line: &str) {
        self.report
            .timeline
            .push((self.elapsed().as_secs_f64(), line.to_owned()));
    }

    pub fn note(&mut self, line: &str) {
        self.add_to_timeline(line);
        self.emit(StepEvent::Note(line));
    }

    pub fn marked(&mut self, mark: &Mark) {
        self.report.tag = Some(mark.tag.clone());
        self.note(&format!("marked {} as {}", mark.version, mark.tag));
        self.emit(StepEvent::Marked(mark));
    }

    pub fn waiting(&mut self, desired: &Desired) {
        self.was_serving = false;
        self.state.stuck = None;
        self.state.diagnosis.clear();
        self.note(&timeline::waiting(&self.step, desired, &self.state.views));
        self.emit(StepEvent::Waiting);
    }

    pub fn decided(&mut self, notification: &Notification) {
        match notification {
            Notification::Serving => self.was_serving = true,
            Notification::Stuck => self.note_stuck(),
            _ => {}
        }
        if let Some(line) = timeline::line(
            notification,
            &self.step,
            &self.desired,
            self.state.last_good.as_ref(),
            self.state.arrival(),
        ) {
            self.note(&line);
        }
        self.emit(StepEvent::Decided(notification));
    }

    fn note_stuck(&mut self) {
        let mut warning = timeline::stuck(&self.step, &self.state.views);
        self.add_to_timeline(&warning);
        if let Some(runbook) = &self.step.runbook {
            warning += &format!("\nRunbook: {runbook}");
        }
        let mut suggestions = advice::inspect(&self.state.views);
        if let Some(good) = &self.last_good {
            suggestions.extend(self.commands.undo(&good.desired, good.is_marked));
        }
        self.state.stuck = Some((warning, suggestions));
    }

    /// `has_written`: there is something to undo.
    pub fn finished(&mut self, ending: &Ending, has_written: bool) {
        self.emit(StepEvent::Finished);
        let report = &mut self.report;
        report.seconds = (self.state.elapsed.as_secs_f64() * 1000.0).round() / 1000.0;
        report.alarms.clone_from(&self.state.alarms);
        report.canaries.clone_from(&self.state.canaries);
        report.targets.clone_from(&self.state.views);
        let circumstances = Circumstances {
            step: &self.step,
            asked: self.asked,
            last_good: self.last_good.as_ref(),
            commands: self.commands,
            is_marked: report.tag.is_some(),
            has_written,
            was_serving: self.was_serving,
            is_only_synced: self.state.is_only_synced,
            ended_in_canary: self.is_before_mark,
        };
        circumstances.describe(ending, report);
    }

    pub fn end(mut self, may_ignore: bool) -> StepReport {
        self.add_to_timeline(self.report.outcome.code());
        self.report.ignored = may_ignore && self.report.outcome.is_failure();
        for observer in &mut self.observers {
            observer.on_end(&self.report);
        }
        self.report
    }
}
