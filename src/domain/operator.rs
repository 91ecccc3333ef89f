use std::fmt;

use super::Control;

/// What a person can say to a run: a control for a step, or the word that opens a gate.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum OperatorCommand {
    Steer(Control),
    Proceed,
}

/// Each with its key on a terminal.
const ALL: [(OperatorCommand, &str); 10] = [
    (OperatorCommand::Steer(Control::Rollback), "r"),
    (OperatorCommand::Steer(Control::Forward), "f"),
    (OperatorCommand::Steer(Control::Complete), "c"),
    (OperatorCommand::Steer(Control::Abandon), "a"),
    (OperatorCommand::Steer(Control::Snooze), "s"),
    (OperatorCommand::Steer(Control::EnableAutoRollback), "e"),
    (OperatorCommand::Steer(Control::DisableAutoRollback), "d"),
    (OperatorCommand::Steer(Control::Promote), "m"),
    (OperatorCommand::Steer(Control::Abort), "x"),
    (OperatorCommand::Proceed, "p"),
];

impl OperatorCommand {
    /// The words alone, so that talk about a rollback is never taken for one.
    pub fn from_words(text: &str) -> Option<Self> {
        let words = text
            .to_lowercase()
            .split_whitespace()
            .collect::<Vec<_>>()
            .join(" ")
            .replace("auto-rollback", "auto rollback");
        ALL.into_iter()
            .map(|(ask, _)| ask)
            .find(|ask| ask.to_string() == words)
    }

    pub fn from_key(text: &str) -> Option<Self> {
        ALL.into_iter()
            .find_map(|(ask, key)| (key == text).then_some(ask))
    }

    pub fn key(self) -> &'static str {
        ALL.into_iter()
            .find_map(|(ask, key)| (ask == self).then_some(key))
            .unwrap_or_default()
    }
}

impl fmt::Display for OperatorCommand {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Steer(control) => control.fmt(f),
            Self::Proceed => f.write_str("proceed"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Sender {
    /// By member ID.
    Slack(String),
    /// By login.
    Terminal(String),
}

impl fmt::Display for Sender {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Slack(member) => write!(f, "{member} in Slack"),
            Self::Terminal(login) => write!(f, "{login} at the terminal"),
        }
    }
}

/// Whether the text is a Slack member ID, such as U024BE7LH.
pub fn is_member_id(text: &str) -> bool {
    (9..=21).contains(&text.len())
        && text.starts_with(['U', 'W'])
        && text
            .bytes()
            .all(|byte| byte.is_ascii_uppercase() || byte.is_ascii_digit())
}

pub fn is_email(text: &str) -> bool {
    !text.contains(char::is_whitespace)
        && text
            .split_once('@')
            .is_some_and(|(name, host)| !name.is_empty() && host.contains('.'))
}
