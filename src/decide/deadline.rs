//! A time limit that only a fresh read can confirm.
//!
//! A watch that has gone silent looks like a cluster where nothing changes. So when time is up,
//! the objects are read again, and that read decides. If none comes, the result is unknown.

use std::time::Duration;

use crate::domain::Moment;

/// How long a fresh read may take before the cluster counts as out of sight.
pub const CONFIRM_BOUND: Duration = Duration::from_secs(15);

#[derive(Debug, Clone, Copy, Default)]
pub struct Deadline {
    pub at: Moment,
    /// When the fresh read was asked for.
    asked: Option<Moment>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Due {
    ReadAfresh,
    /// The read has not come in time.
    Unconfirmed,
}

impl Deadline {
    pub fn new(at: Moment) -> Self {
        Self { at, asked: None }
    }

    /// When to call [`Self::wake`].
    pub fn next_wake(&self) -> Moment {
        self.asked.map_or(self.at, |asked| asked + CONFIRM_BOUND)
    }

    pub fn wake(&mut self, now: Moment) -> Due {
        if self.asked.is_some() {
            return Due::Unconfirmed;
        }
        self.asked = Some(now);
        Due::ReadAfresh
    }

    /// Whether a read that began at this time shows what there was when time ran out.
    pub fn is_confirmed_by(&self, read: Moment) -> bool {
        self.asked.is_some_and(|asked| read >= asked)
    }
}
