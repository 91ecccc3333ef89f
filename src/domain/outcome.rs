use std::fmt;

use serde::{Deserialize, Serialize};

/// How a step or a run ended. Later variants outrank earlier ones when steps are summed up.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Outcome {
    Skipped,
    Succeeded,
    Deployed,
    Marked,
    Paused,
    Invalid,
    Unknown,
    Superseded,
    Refused,
    MarkFailed,
    Cancelled,
    RolledBack,
    TimedOut,
    Failed,
    RollbackFailed,
}

impl Outcome {
    pub const ALL: [Self; 15] = [
        Self::Skipped,
        Self::Succeeded,
        Self::Deployed,
        Self::Marked,
        Self::Paused,
        Self::Invalid,
        Self::Unknown,
        Self::Superseded,
        Self::Refused,
        Self::MarkFailed,
        Self::Cancelled,
        Self::RolledBack,
        Self::TimedOut,
        Self::Failed,
        Self::RollbackFailed,
    ];

    pub fn code(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Succeeded => "succeeded",
            Self::Deployed => "deployed",
            Self::Marked => "marked",
            Self::Paused => "paused",
            Self::Invalid => "invalid",
            Self::Unknown => "unknown",
            Self::Superseded => "superseded",
            Self::Refused => "refused",
            Self::MarkFailed => "mark-failed",
            Self::Cancelled => "cancelled",
            Self::RolledBack => "rolled-back",
            Self::TimedOut => "timed-out",
            Self::Failed => "failed",
            Self::RollbackFailed => "rollback-failed",
        }
    }

    pub fn exit_code(self) -> u8 {
        match self {
            Self::Skipped | Self::Succeeded | Self::Deployed | Self::Marked => 0,
            Self::Invalid | Self::Unknown => 2,
            Self::Paused => 3,
            _ => 1,
        }
    }

    pub fn is_failure(self) -> bool {
        self > Self::Paused
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.code())
    }
}
