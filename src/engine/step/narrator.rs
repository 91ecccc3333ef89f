//! Tells a step's story as it happens: in the log, on a progress bar, in its check run, and for its timeline.

use std::collections::HashMap;
use std::time::Duration;

use indicatif::ProgressBar;
use tokio::sync::watch;

use crate::adapters::github::{Publication, Status};
use crate::adapters::runner::{clock, env};
use crate::config::{Apply, Step};
use crate::decide::machine::Notification;
use crate::domain::time::format_duration;
use crate::domain::{Control, Desired, Evidence, Moment, TargetView, count, some_of};
use crate::engine::guards::LastGood;
use crate::engine::job::{Job, Purpose, RunRequest};
use crate::engine::session::Session;
use crate::report::annotation::Annotation;
use crate::report::summary::{self, MAX_CHECK_BYTES};
use crate::report::{StepReport, Suggestion, advice, log, progress};

const HEARTBEAT: Duration = Duration::from_secs(30);
const FLEET_GAP: Duration = Duration::from_secs(2);

pub(super) struct Narrator<'a> {
    job: &'a Job<'a>,
    began: Moment,
    timeline: Vec<(f64, String)>,
    /// The last line about each workload or target.
    said: HashMap<String, String>,
    /// Present while it waits.
    last_line: Option<Moment>,
    last_fleet_line: Option<Moment>,
    bar: ProgressBar,
    page: Option<watch::Sender<Status>>,
    activity: String,
    pub stuck: Option<(String, Vec<Suggestion>)>,
    evidence: Vec<Evidence>,
}

impl<'a> Narrator<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        let activity = format!("Deploying {}", job.desired);
        let first = Status {
            title: activity.clone(),
            summary: crate::report::text::markdown(&activity),
            ..Status::default()
        };
        Self {
            job,
            began: clock::now(),
            timeline: Vec::new(),
            said: HashMap::new(),
            last_line: None,
            last_fleet_line: None,
            bar: ProgressBar::hidden(),
            page: open_page(job.session, job.order, job.step, first),
            activity,
            stuck: None,
            evidence: Vec::new(),
        }
    }

    fn say(&mut self, line: impl AsRef<str>) {
        self.job.say(line);
        self.last_line = self.last_line.map(|_| clock::now());
    }

    fn remember(&mut self, what: impl Into<String>) {
        self.timeline
            .push((clock::now().since(self.began).as_secs_f64(), what.into()));
    }

    pub fn note(&mut self, what: impl Into<String>) {
        let what = what.into();
        self.say(&what);
        self.remember(what);
    }

    pub fn applied(&mut self, desired: &Desired, objects: usize) {
        self.note(
            match desired
                .image
                .as_ref()
                .filter(|_| self.job.step.apply == Apply::Image)
            {
                Some(image) => format!("applied {image} to {}", count(objects, "workload")),
                None if self.job.step.apply == Apply::Restart => {
                    format!("restarting {}", count(objects, "workload"))
                }
                None => format!("applied {}", count(objects, "object")),
            },
        );
    }

    pub fn begin_waiting(&mut self, desired: &Desired, views: &[TargetView]) {
        let mut places: Vec<String> = views.iter().map(TargetView::place).collect();
        places.dedup();
        self.note(format!(
            "waiting up to {} for {desired} in {}",
            format_duration(self.job.timeout()),
            some_of(places, 5)
        ));
        (self.said, self.stuck, self.evidence) = Default::default();
        self.last_line = Some(clock::now());
        self.bar = self.job.session.console.progress_bar(self.job.step.name());
    }

    pub fn progress(&mut self, views: &[TargetView]) {
        let now = clock::now();
        let fleet = self
            .last_fleet_line
            .is_none_or(|last| now.since(last) >= FLEET_GAP)
            .then(|| progress::fleet(views))
            .flatten();
        self.last_fleet_line = fleet.as_ref().map(|_| now).or(self.last_fleet_line);
        for (subject, state) in progress::lines(views)
            .into_iter()
            .chain(fleet.map(|line| ("in all".to_owned(), line)))
        {
            if self.said.get(&subject) != Some(&state) {
                self.say(format!("{subject}: {state}"));
                self.said.insert(subject, state);
            }
        }
        for Suggestion { purpose, command } in advice::free(views) {
            if self.said.insert(command.clone(), String::new()).is_none() {
                self.say(format!("{purpose}: {command}"));
            }
        }
        let (ready, desired) = progress::pods(views);
        self.bar.set_length(desired.into());
        self.bar.set_position(ready.into());
        self.publish(views);
    }

    pub fn next_heartbeat(&self) -> Option<Moment> {
        self.last_line.map(|last| last + HEARTBEAT)
    }

    pub fn heartbeat(&mut self, views: &[TargetView], countdown: Option<(Control, Moment)>) {
        let now = clock::now();
        self.say(match countdown {
            Some((control, at)) => format!(
                "still watching: {} in {}",
                countdown_name(control),
                format_duration(at.since(now))
            ),
            None => format!(
                "still waiting after {}: {}",
                format_duration(now.since(self.began)),
                progress::awaited(views)
            ),
        });
    }

    pub fn diagnosis(&mut self, evidence: Vec<Evidence>, views: &[TargetView]) {
        if !evidence.is_empty() && evidence != self.evidence {
            self.say(format!(
                "diagnosis:\n  {}",
                progress::diagnoses(&evidence).join("\n  ")
            ));
        }
        self.evidence = evidence;
        self.publish(views);
    }

    pub fn tell(
        &mut self,
        notification: &Notification,
        views: &[TargetView],
        last_good: Option<&LastGood>,
    ) {
        let good = last_good
            .map(|good| good.desired.to_string())
            .unwrap_or_default();
        match notification {
            Notification::Stuck => self.warn_of_stuck(views, last_good),
            Notification::Serving => self.note(format!("{} is serving", self.job.desired)),
            Notification::Countdown(Control::Rollback, delay)
                if last_good.is_none() || !self.job.step.recovery.may_roll_back() =>
            {
                self.note(format!(
                    "failing in {}, unless the alarm clears",
                    format_duration(*delay)
                ));
            }
            Notification::Countdown(control, delay) => self.note(format!(
                "{} in {}",
                countdown_name(*control),
                format_duration(*delay)
            )),
            Notification::CountdownCancelled => self.note("the rollback is called off"),
            Notification::RollingBack(failure) => {
                self.activity = format!("Rolling back to {good}");
                self.note(format!("rolling back to {good}: {}", failure.message));
            }
            Notification::RolledBack => self.note(format!("{good} is serving again")),
            Notification::Obeyed(control) => self.note(format!("{control}, as asked")),
            Notification::Ignored(control) => self.say(format!("{control} does nothing now")),
        }
        self.publish(views);
    }

    fn warn_of_stuck(&mut self, views: &[TargetView], last_good: Option<&LastGood>) {
        let step = self.job.step;
        let mut message = format!(
            "{}% of the {} timeout has passed, and mfd still waits for {}",
            step.warn_percent,
            format_duration(step.timeout),
            progress::awaited(views)
        );
        self.remember(&message);
        if let Some(runbook) = runbook(step) {
            message += &format!("\nRunbook: {runbook}");
        }
        let mut suggestions = advice::inspect(views);
        suggestions.extend(
            last_good.and_then(|good| self.job.again().undo(&good.desired, good.is_marked)),
        );
        self.job.warn(
            [message.clone()]
                .into_iter()
                .chain(log::commands(&suggestions))
                .collect::<Vec<_>>()
                .join("\n"),
        );
        self.stuck = Some((message, suggestions));
    }

    fn publish(&self, views: &[TargetView]) {
        let Some(page) = &self.page else { return };
        let (ready, desired) = progress::pods(views);
        let summary = summary::fit(
            summary::live_page(views, self.stuck.as_ref(), &self.evidence),
            MAX_CHECK_BYTES,
        );
        let status = Status {
            title: format!("{}: {ready}/{desired} ready", self.activity),
            summary,
            ..Status::default()
        };
        page.send_if_modified(|last| {
            !status.summary.is_empty() && std::mem::replace(last, status.clone()) != status
        });
    }

    pub fn end(mut self, report: &mut StepReport) {
        self.remember(report.outcome.code());
        report.timeline = self.timeline;
        report.ignored = self.job.session.may_ignore(self.job.step) && report.outcome.is_failure();
        if let Some(runbook) =
            runbook(self.job.step).filter(|_| report.outcome == crate::domain::Outcome::TimedOut)
        {
            report.help = Some(format!(
                "{} Runbook: {runbook}",
                report.tip().unwrap_or_default()
            ));
        }
        if let Some(page) = &self.page {
            page.send_replace(final_status(self.job.session, self.job.order, report));
        }
    }
}

fn runbook(step: &Step) -> Option<String> {
    step.runbook.clone().or_else(|| env("STUCK_BOUNCE_RUNBOOK"))
}

pub(super) fn countdown_name(control: Control) -> &'static str {
    match control {
        Control::Complete => "certifying",
        Control::Abandon => "ending",
        _ => "rolling back",
    }
}

fn open_page(
    session: &Session,
    order: &RunRequest,
    step: &Step,
    first: Status,
) -> Option<watch::Sender<Status>> {
    let wanted = order.desired_for(step).commit();
    // With no remote, a wait may be for another repository's commit.
    let is_this_repository = order
        .remote
        .as_ref()
        .map_or(order.purpose != Purpose::Wait, |remote| {
            Some(remote.name()) == session.runner.repository
        });
    let commit = wanted
        .filter(|commit| is_this_repository && commit.is_whole())
        .or(session.runner.commit.as_ref())?;
    let name = ["mfd:"]
        .into_iter()
        .chain(order.plan.service.as_deref())
        .chain([step.name()])
        .collect::<Vec<_>>()
        .join(" ");
    let is_production = order
        .plan
        .production
        .as_ref()
        .map_or(step.environment == "production", |production| {
            *production == step.group
        });
    let environment = Some(step.environment.clone())
        .filter(|_| step.records_deployment && order.purpose != Purpose::Wait && wanted.is_some());
    let (environment_url, is_transient) = (step.environment_url.clone(), !step.marks);
    let publication = Publication {
        step: step.name().to_owned(),
        name,
        commit: commit.clone(),
        environment,
        environment_url,
        is_production,
        is_transient,
    };
    Some(
        session
            .publisher
            .as_ref()
            .filter(|_| !order.dry_run)?
            .open(publication, first),
    )
}

fn final_status(session: &Session, order: &RunRequest, step: &StepReport) -> Status {
    let report = order.report(session, Vec::new());
    let title = format!(
        "{}: {}",
        summary::title(step.outcome),
        step.cause.map_or_else(
            || report.subject(step),
            |cause| format!("{cause}, {}", report.subject(step))
        )
    );
    let summary = summary::fit(summary::step_page(&report, step), MAX_CHECK_BYTES);
    Status {
        title,
        summary,
        outcome: Some(step.outcome),
        is_ignored: step.ignored,
        annotations: vec![Annotation::of_step(&report, step)],
    }
}

/// The check run of a step that ended before it began.
pub fn publish_ending(session: &Session, order: &RunRequest, step: &Step, report: &StepReport) {
    open_page(session, order, step, final_status(session, order, report));
}
