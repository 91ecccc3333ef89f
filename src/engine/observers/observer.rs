use std::rc::Rc;
use std::time::Duration;

use tokio::sync::mpsc::UnboundedReceiver;

use crate::adapters::slack::{ThreadEvent, ThreadSender};
use crate::config::Step;
use crate::decide::machine::{Direction, Notification};
use crate::domain::{
    AlarmView, CanaryView, Changes, Control, Desired, Evidence, Mark, Moment, Operation,
    OperatorCommand, Sender, TargetView, Version,
};
use crate::report::{Report, StepReport, Suggestion};

/// Tells somebody about one step. No method is async or has a result, so an observer can neither
/// change nor delay a verdict. What takes time belongs in a task of its adapter.
pub trait Observer {
    fn on_event(&mut self, event: &StepEvent<'_>, state: &StepState);

    /// Once. A step that was refused has had no event before it.
    fn on_end(&mut self, _report: &StepReport) {}

    /// For each command of an operator, to the step or to the gate in front of it.
    fn on_command(&mut self, _command: OperatorCommand, _sender: &Sender, _is_obeyed: bool) {}

    /// When it wants [`StepEvent::Woken`].
    fn wake_at(&self) -> Option<Moment> {
        None
    }

    /// After [`StepEvent::Started`]: where its readers can answer, if they can.
    fn take_thread(&mut self) -> Option<Thread> {
        None
    }
}

/// How a front end adds an observer to every step.
pub type OpenObserver = Box<dyn Fn(&StepInfo) -> Box<dyn Observer>>;

pub struct Thread {
    pub notes: ThreadSender,
    pub replies: UnboundedReceiver<ThreadEvent>,
}

/// What stays the same for a step.
#[derive(Clone)]
pub struct StepInfo {
    pub step: Rc<Step>,
    /// What it goes forward to.
    pub desired: Desired,
    pub operation: Operation,
    /// The run's report, with no steps in it.
    pub run: Report,
    pub is_production: bool,
    /// That of the marks, if there are any.
    pub remote_name: Option<String>,
    /// The post step is taking it up.
    pub is_resumed: bool,
}

pub enum StepEvent<'a> {
    Started,
    /// A line of the step's timeline.
    Note(&'a str),
    Marked(&'a Mark),
    /// `mfd rollback` has replaced this version.
    Replaced(&'a Version),
    Waiting,
    /// One of the state's views has changed.
    Seen(&'a TargetView),
    /// One of the state's canaries has been looked at.
    Measured(&'a CanaryView),
    /// The state has a new diagnosis.
    Diagnosed,
    Compared(&'a Changes),
    Decided(&'a Notification),
    /// After each turn of the machine: the countdown or the controls may have changed.
    Settled,
    Woken,
    /// The verdict is in, and the report is to come.
    Finished,
}

/// Where a step stands.
pub struct StepState {
    pub direction: Direction,
    pub last_good: Option<Desired>,
    /// One for each target.
    pub views: Vec<TargetView>,
    /// The kube contexts of the targets.
    pub contexts: Vec<String>,
    /// A controller has synced the version to pods that mfd cannot read.
    pub is_only_synced: bool,
    pub alarms: Vec<AlarmView>,
    pub canaries: Vec<CanaryView>,
    pub countdown: Option<(Control, Moment)>,
    pub controls: Vec<Control>,
    /// The warning that the wait takes long, with commands to paste.
    pub stuck: Option<(String, Vec<Suggestion>)>,
    pub diagnosis: Vec<Evidence>,
    pub elapsed: Duration,
}

impl StepState {
    /// What the version is, once the wait for it is over.
    pub fn arrival(&self) -> &'static str {
        if self.is_only_synced {
            "synced"
        } else {
            "serving"
        }
    }

    pub fn last_good_name(&self) -> String {
        self.last_good
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default()
    }
}
