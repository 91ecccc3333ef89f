/// What a person can ask of a running step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Control {
    Rollback,
    Forward,
    Complete,
    Abandon,
    /// Restarts the running countdown.
    Snooze,
    /// Ends a canary, and goes on to the apply.
    Promote,
    /// Ends a canary, and fails the step.
    Abort,
    EnableAutoRollback,
    DisableAutoRollback,
}

/// A change in an alarm that was healthy before the mark.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Alarm {
    pub name: String,
    pub failing: bool,
}

impl std::fmt::Display for Control {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(match self {
            Self::Rollback => "rollback",
            Self::Forward => "forward",
            Self::Complete => "complete",
            Self::Abandon => "abandon",
            Self::Snooze => "snooze",
            Self::Promote => "promote",
            Self::Abort => "abort",
            Self::EnableAutoRollback => "enable auto rollback",
            Self::DisableAutoRollback => "disable auto rollback",
        })
    }
}
