//! Tells a step's story in Slack, and decides when its authors are mentioned.

use tokio::sync::mpsc::UnboundedSender;

use super::Operators;
use super::narrator::countdown_name;
use crate::adapters::slack::{Author, Message, Note, Topic};
use crate::config::Step;
use crate::decide::machine::{Machine, Notification};
use crate::domain::time::format_duration;
use crate::domain::{Cause, Changes, Control, OperatorCommand, Outcome, TargetView};
use crate::engine::guards::LastGood;
use crate::engine::job::{Job, Purpose, RunRequest};
use crate::engine::session::Session;
use crate::report::slack::{self, Card, MAX_BYTES};
use crate::report::{StepReport, Suggestion, log, progress};

pub(super) struct Herald<'a> {
    job: &'a Job<'a>,
    message: Message,
    webhook: UnboundedSender<Card>,
    subject: String,
    activity: String,
    is_going_back: bool,
    may_ping_for_pods: bool,
}

impl<'a> Herald<'a> {
    pub fn open(job: &'a Job<'a>, report: &StepReport) -> (Self, Operators<'a>) {
        let (session, step) = (job.session, job.step);
        let subject = job.order.report(session, Vec::new()).subject(report);
        let activity = match job.order.purpose {
            Purpose::Deploy | Purpose::Rollback => format!("Deploying {subject}"),
            Purpose::Wait => format!("Waiting for {subject}"),
            Purpose::Restart => format!("Restarting {subject}"),
        };
        let first = Card {
            headline: activity.clone(),
            run_url: session.runner.run_url.clone(),
            ..Card::default()
        };
        let takes_controls = step.waits && !session.resumes;
        let ((message, thread), webhook) = (
            session
                .slack
                .open(topic(step, takes_controls), first.clone()),
            session.slack.webhook(),
        );
        if !session.resumes {
            drop(webhook.send(first));
        }
        if session.resumes || !step.slack.authors.is_empty() {
            message.authors.send_replace(Some(given_authors(step)));
        }
        let operators = Operators::new(
            session,
            job.order,
            step,
            message.voice.clone(),
            thread,
            takes_controls,
        );
        let may_ping_for_pods = step.slack.pings_for_unhealthy_pods;
        (
            Self {
                job,
                message,
                webhook,
                subject,
                activity,
                is_going_back: false,
                may_ping_for_pods,
            },
            operators,
        )
    }

    fn note(&self, what: &str, mentions_authors: bool) {
        drop(self.message.voice.send(Note {
            text: slack::escape(what, MAX_BYTES),
            mentions_authors,
        }));
    }

    pub fn compared(&self, changes: &Changes) {
        let mut authors: Vec<Author> = Vec::new();
        for change in &changes.commits {
            if authors.iter().all(|author| author.address != change.email) {
                authors.push(Author {
                    address: change.email.clone(),
                    name: change.author.clone(),
                });
            }
        }
        self.message
            .authors
            .send_modify(|known| _ = known.get_or_insert(authors));
    }

    pub fn marked(&self, tag: &str) {
        self.note(
            &format!("Marked as {tag}."),
            self.job.step.slack.notify.mark && !self.is_going_back,
        );
    }

    /// Instances of soa-configs can each ask not to be pinged for.
    fn without_quiet_instances(&self, views: &[TargetView]) -> Vec<TargetView> {
        let quiet: Vec<String> = self
            .job
            .step
            .instances
            .iter()
            .filter(|instance| !instance.pings_for_unhealthy_pods)
            .filter_map(|instance| instance.key())
            .collect();
        let mut views = views.to_vec();
        for TargetView {
            context,
            namespace,
            workloads,
            ..
        } in &mut views
        {
            workloads.retain(|workload| {
                !quiet.contains(&crate::domain::Target::key(
                    context,
                    namespace,
                    &workload.name,
                ))
            });
        }
        views
    }

    pub fn show(&mut self, views: &[TargetView], machine: &Machine) {
        if !self.job.session.slack.is_on() {
            return;
        }
        if let Some(text) = (self.may_ping_for_pods && !self.is_going_back)
            .then(|| slack::unhealthy_pods(&self.without_quiet_instances(views)))
            .flatten()
        {
            self.may_ping_for_pods = false;
            drop(self.message.voice.send(Note {
                text,
                mentions_authors: true,
            }));
        }
        let card = Card {
            headline: self.activity.clone(),
            lines: slack::states(views),
            pods: Some(progress::pods(views)),
            countdown: machine
                .countdown()
                .map(|(control, at)| (countdown_name(control), at)),
            offers: machine
                .controls()
                .into_iter()
                .map(OperatorCommand::Steer)
                .collect(),
            outcome: None,
            run_url: self.job.session.runner.run_url.clone(),
        };
        self.message
            .card
            .send_if_modified(|last| std::mem::replace(last, card.clone()) != card);
    }

    pub fn tell(
        &mut self,
        notification: &Notification,
        stuck: Option<&(String, Vec<Suggestion>)>,
        last_good: Option<&LastGood>,
    ) {
        let (notify, subject) = (self.job.step.slack.notify, &self.subject);
        let good = last_good
            .map(|good| good.desired.to_string())
            .unwrap_or_default();
        match notification {
            Notification::Stuck => stuck
                .into_iter()
                .for_each(|(warning, suggestions)| self.warn_of_stuck(warning, suggestions)),
            Notification::Serving => {
                self.activity = format!("Serving {subject}");
                self.note(
                    &format!("{} is serving.", self.job.desired),
                    notify.good_deploy && self.job.order.purpose != Purpose::Wait,
                );
            }
            Notification::Countdown(control, delay) => {
                // The authors are the ones who could still avert it.
                let mentions_authors = *control == Control::Rollback && notify.auto_rollback;
                self.note(
                    &format!(
                        "Unless somebody steps in: {} in {}.",
                        countdown_name(*control),
                        format_duration(*delay)
                    ),
                    mentions_authors,
                );
            }
            Notification::CountdownCancelled => self.note("The rollback is called off.", false),
            Notification::RollingBack(failure) => {
                (self.activity, self.is_going_back) =
                    (format!("Rolling back to {good}: {subject}"), true);
                let is_automatic = failure.cause != Some(Cause::Operator);
                self.note(
                    &format!("Rolling back to {good}: {}", failure.message),
                    is_automatic && notify.auto_rollback,
                );
            }
            Notification::RolledBack => {
                self.activity = format!("Rolled back to {good}: {subject}");
                self.note(&format!("{good} is serving again."), false);
            }
            Notification::Obeyed(Control::Forward) => {
                (self.activity, self.is_going_back) = (format!("Deploying {subject} again"), false)
            }
            Notification::Obeyed(_) | Notification::Ignored(_) => {}
        }
    }

    fn warn_of_stuck(&self, warning: &str, suggestions: &[Suggestion]) {
        let commands: Vec<String> = log::commands(suggestions).collect();
        let commands = if commands.is_empty() {
            String::new()
        } else {
            format!("\n{}", slack::code(&commands, MAX_BYTES / 2))
        };
        let text = format!(
            ":warning: {}{commands}",
            slack::escape(warning, MAX_BYTES / 2)
        );
        drop(self.message.voice.send(Note {
            text,
            mentions_authors: true,
        }));
    }

    pub fn end(self, report: &StepReport) {
        let Job {
            session,
            order,
            step,
            ..
        } = *self.job;
        close(session, order, step, report, self.message, &self.webhook);
    }
}

fn topic(step: &Step, takes_controls: bool) -> Topic {
    Topic {
        key: step.name().to_owned(),
        channel: step.slack.channel.clone(),
        takes_controls,
        operators: step.slack.operators.clone(),
    }
}

fn given_authors(step: &Step) -> Vec<Author> {
    let author = |given: &String| Author {
        address: given.trim_start_matches('@').to_owned(),
        name: given.clone(),
    };
    step.slack.authors.iter().map(author).collect()
}

fn result(session: &Session, order: &RunRequest, report: &StepReport) -> Card {
    Card {
        run_url: session.runner.run_url.clone(),
        ..Card::of_result(&order.report(session, Vec::new()), report)
    }
}

fn close(
    session: &Session,
    order: &RunRequest,
    step: &Step,
    report: &StepReport,
    message: Message,
    webhook: &UnboundedSender<Card>,
) {
    let (card, notify) = (result(session, order, report), step.slack.notify);
    let has_aborted = report.outcome.is_failure() && report.outcome != Outcome::RolledBack;
    let mentions_authors =
        (has_aborted && notify.abort) || (order.purpose == Purpose::Wait && notify.wait);
    drop(message.voice.send(Note {
        text: slack::escape(&card.headline, MAX_BYTES),
        mentions_authors,
    }));
    step.slack
        .more_channels
        .iter()
        .for_each(|channel| session.slack.announce(channel, &card));
    drop(webhook.send(card.clone()));
    message.card.send_replace(card);
}

/// The message of a step that ended before it began.
pub fn announce_ending(session: &Session, order: &RunRequest, step: &Step, report: &StepReport) {
    if !order.dry_run {
        let (message, _) = session
            .slack
            .open(topic(step, false), result(session, order, report));
        message.authors.send_replace(Some(given_authors(step)));
        close(
            session,
            order,
            step,
            report,
            message,
            &session.slack.webhook(),
        );
    }
}
