//! The people who can steer a step or open a gate: in its Slack thread, and at the terminal.

use std::collections::VecDeque;

use futures::future::OptionFuture;

use super::observers::{Observer, Thread};
use crate::adapters::runner::Console;
use crate::adapters::runner::keyboard::KeyListener;
use crate::adapters::slack::{Note, ThreadEvent};
use crate::decide::machine::{Event, Notification};
use crate::domain::{OperatorCommand, Sender};
use crate::engine::session::Session;
use crate::report::slack::{escape, mention};

pub struct Operators<'a> {
    console: Console,
    step: String,
    /// Who is at the terminal.
    login: String,
    thread: Option<Thread>,
    listener: Option<KeyListener<'a>>,
    /// They are told of each command.
    observers: Vec<Box<dyn Observer>>,
    /// `None` until Slack has first answered.
    in_slack: Option<bool>,
    thread_is_closed: bool,
    at_terminal: bool,
    /// The machine answers controls in order, and puts off those that come during a mark.
    unanswered: VecDeque<(OperatorCommand, Sender)>,
    offers: Vec<OperatorCommand>,
}

impl<'a> Operators<'a> {
    /// With no thread, no controls are taken from anywhere.
    pub fn new(
        session: &'a Session,
        step: &str,
        thread: Option<Thread>,
        observers: Vec<Box<dyn Observer>>,
    ) -> Self {
        Self {
            console: session.console.clone(),
            step: step.to_owned(),
            login: session.actor.clone(),
            listener: if thread.is_some() {
                session.keyboard.listener(step)
            } else {
                None
            },
            thread_is_closed: thread.is_none(),
            thread,
            observers,
            in_slack: None,
            at_terminal: false,
            unanswered: VecDeque::new(),
            offers: Vec::new(),
        }
    }

    /// `Reachable` stands for both ways together. Nothing is lost if the wait is cut short.
    pub async fn next(&mut self) -> ThreadEvent {
        loop {
            let typing = OptionFuture::from(
                self.listener
                    .as_ref()
                    .map(|listener| listener.next(self.at_terminal)),
            );
            let reply =
                OptionFuture::from(self.thread.as_mut().map(|thread| thread.replies.recv()));
            tokio::select! {
                biased;
                Some(typed) = typing => match typed {
                    Ok(command) => return ThreadEvent::Asked(
                        command,
                        Sender::Terminal(self.login.clone())
                    ),
                    Err(is_attended) => self.at_terminal = is_attended,
                },
                Some(heard) = reply, if !self.thread_is_closed => match heard {
                    Some(ThreadEvent::Reachable(is_reachable)) => self.on_thread(is_reachable),
                    Some(asked) => return asked,
                    None => {
                        self.thread_is_closed = true;
                        self.in_slack = Some(false);
                    }
                },
                else => std::future::pending().await,
            }
            if self.at_terminal || self.in_slack.is_some() {
                return ThreadEvent::Reachable(self.at_terminal || self.in_slack == Some(true));
            }
        }
    }

    fn on_thread(&mut self, is_reachable: bool) {
        if is_reachable && self.in_slack != Some(true) {
            self.say("taking controls from the thread in Slack");
        }
        self.in_slack = Some(is_reachable);
    }

    fn say(&self, line: &str) {
        self.console.say(format!("[{}] {line}", self.step));
    }

    /// Shows the keys whenever they change.
    pub fn offer(&mut self, offers: impl IntoIterator<Item = OperatorCommand>) {
        let offers: Vec<OperatorCommand> = offers.into_iter().collect();
        if self.at_terminal && !offers.is_empty() && offers != self.offers {
            let keys: Vec<String> = offers
                .iter()
                .map(|offer| format!("{} {offer}", offer.key()))
                .collect();
            self.say(&format!("a key, then Enter: {}", keys.join(", ")));
            self.offers = offers;
        }
    }

    pub fn event_of(&mut self, heard: ThreadEvent) -> Option<Event> {
        match heard {
            ThreadEvent::Reachable(has_operator) => Some(Event::OperatorPresent(has_operator)),
            ThreadEvent::Asked(command @ OperatorCommand::Steer(control), sender) => {
                self.unanswered.push_back((command, sender));
                Some(Event::Control(control))
            }
            ThreadEvent::Asked(command, sender) => {
                self.acknowledge(command, &sender, false);
                None
            }
        }
    }

    pub fn on_notification(&mut self, notification: &Notification) {
        if let Notification::Obeyed(_) | Notification::Ignored(_) = notification
            && let Some((command, sender)) = self.unanswered.pop_front()
        {
            self.acknowledge(
                command,
                &sender,
                matches!(notification, Notification::Obeyed(_)),
            );
        }
    }

    /// Every command that an operator sends passes here, once.
    pub fn acknowledge(&mut self, command: OperatorCommand, sender: &Sender, is_obeyed: bool) {
        self.say(&format!("{sender} asked for {command}"));
        for observer in &mut self.observers {
            observer.on_command(command, sender, is_obeyed);
        }
        let who = match sender {
            Sender::Slack(member) => mention(member),
            Sender::Terminal(_) => escape(&sender.to_string(), 100),
        };
        let text = if is_obeyed {
            format!("`{command}`, as {who} asked.")
        } else {
            format!("`{command}` does nothing now, {who}.")
        };
        if let Some(thread) = &self.thread {
            drop(thread.notes.send(Note {
                text,
                mentions_authors: false,
            }));
        }
    }
}

impl Drop for Operators<'_> {
    fn drop(&mut self) {
        while let Some((command, sender)) = self.unanswered.pop_front() {
            self.acknowledge(command, &sender, false);
        }
    }
}
