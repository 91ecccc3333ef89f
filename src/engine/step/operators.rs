//! The people who can steer a step or open a gate: in its Slack thread, and at the terminal.

use std::collections::VecDeque;

use futures::future::OptionFuture;
use tokio::sync::mpsc::UnboundedReceiver;

use crate::adapters::runner::keyboard::Seat;
use crate::adapters::slack::{Heard, Note, ThreadSender};
use crate::config::Step;
use crate::decide::machine::{Event, Notification};
use crate::domain::{OperatorCommand, Sender, some_of};
use crate::engine::job::RunRequest;
use crate::engine::session::Session;
use crate::report::slack::{escape, mention};

pub struct Operators<'a> {
    session: &'a Session,
    service: Option<&'a str>,
    step: &'a Step,
    voice: ThreadSender,
    thread: Option<UnboundedReceiver<Heard>>,
    seat: Option<Seat<'a>>,
    /// `None` until Slack has first answered.
    in_slack: Option<bool>,
    at_terminal: bool,
    /// The machine answers controls in order, and puts off those that come during a mark.
    unanswered: VecDeque<(OperatorCommand, Sender)>,
    offers: Vec<OperatorCommand>,
}

impl<'a> Operators<'a> {
    pub fn new(
        session: &'a Session,
        order: &'a RunRequest,
        step: &'a Step,
        voice: ThreadSender,
        thread: UnboundedReceiver<Heard>,
        takes_controls: bool,
    ) -> Self {
        let (thread, seat) = (
            takes_controls.then_some(thread),
            takes_controls
                .then(|| session.keyboard.seat(step.name()))
                .flatten(),
        );
        Self {
            session,
            service: order.plan.service.as_deref(),
            step,
            voice,
            thread,
            seat,
            in_slack: None,
            at_terminal: false,
            unanswered: VecDeque::new(),
            offers: Vec::new(),
        }
    }

    /// `Reachable` stands for both ways together. Nothing is lost if the wait is cut short.
    pub async fn next(&mut self) -> Heard {
        loop {
            tokio::select! {
                biased;
                Some(typed) = OptionFuture::from(self.seat.as_ref().map(|seat| seat.next(self.at_terminal))) => match typed {
                    Ok(ask) => return Heard::Asked(ask, Sender::Terminal(self.session.actor.clone())),
                    Err(is_attended) => self.at_terminal = is_attended,
                },
                Some(heard) = OptionFuture::from(self.thread.as_mut().map(UnboundedReceiver::recv)) => match heard {
                    Some(Heard::Reachable(is_reachable)) => self.on_thread(is_reachable),
                    Some(asked) => return asked,
                    None => (self.thread, self.in_slack) = (None, Some(false)),
                },
                else => std::future::pending().await,
            }
            if self.at_terminal || self.in_slack.is_some() {
                return Heard::Reachable(self.at_terminal || self.in_slack == Some(true));
            }
        }
    }

    fn on_thread(&mut self, is_reachable: bool) {
        if self.in_slack.replace(is_reachable) != Some(true) && is_reachable {
            self.say("taking controls from the thread in Slack");
        }
    }

    fn say(&self, line: &str) {
        self.session
            .console
            .say(format!("[{}] {line}", self.step.name()));
    }

    /// Shows the keys whenever they change.
    pub fn offer(&mut self, offers: impl IntoIterator<Item = OperatorCommand>) {
        let offers: Vec<OperatorCommand> = offers.into_iter().collect();
        if self.at_terminal && !offers.is_empty() && offers != self.offers {
            self.say(&format!(
                "a key, then Enter: {}",
                some_of(
                    offers.iter().map(|ask| format!("{} {ask}", ask.key())),
                    usize::MAX
                )
            ));
            self.offers = offers;
        }
    }

    pub(super) fn event_of(&mut self, heard: Heard) -> Option<Event> {
        match heard {
            Heard::Reachable(has_operator) => Some(Event::Attended(has_operator)),
            Heard::Asked(ask @ OperatorCommand::Steer(control), sender) => {
                self.unanswered.push_back((ask, sender));
                Some(Event::Control(control))
            }
            Heard::Asked(ask, sender) => {
                self.acknowledge(ask, &sender, false);
                None
            }
        }
    }

    pub(super) fn tell(&mut self, notification: &Notification) {
        if let Notification::Obeyed(_) | Notification::Ignored(_) = notification
            && let Some((ask, sender)) = self.unanswered.pop_front()
        {
            self.acknowledge(
                ask,
                &sender,
                matches!(notification, Notification::Obeyed(_)),
            );
        }
    }

    /// Every control that an operator sends passes here, once.
    pub fn acknowledge(&self, ask: OperatorCommand, sender: &Sender, is_obeyed: bool) {
        self.say(&format!("{sender} asked for {ask}"));
        let details = serde_json::json!({"deploy_group": self.step.name(), "control": ask.to_string(), "sender": sender.to_string(), "obeyed": is_obeyed});
        self.session.audit.record("control", self.service, details);
        let who = match sender {
            Sender::Slack(member) => mention(member),
            Sender::Terminal(_) => escape(&sender.to_string(), 100),
        };
        let text = if is_obeyed {
            format!("`{ask}`, as {who} asked.")
        } else {
            format!("`{ask}` does nothing now, {who}.")
        };
        drop(self.voice.send(Note {
            text,
            mentions_authors: false,
        }));
    }
}

impl Drop for Operators<'_> {
    fn drop(&mut self) {
        self.unanswered
            .iter()
            .for_each(|(ask, sender)| self.acknowledge(*ask, sender, false));
    }
}
