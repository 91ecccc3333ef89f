use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::Cause;

/// When a step rolls back, and how long it waits before each of its decisions.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Recovery {
    pub auto_rollback: bool,
    /// Roll back after a crash loop, even without `auto_rollback`.
    pub on_crash_loop: bool,
    /// The same, after an alarm.
    pub on_alarm: bool,
    pub certify_delay: Duration,
    pub rollback_delay: Duration,
    pub abandon_delay: Duration,
}

impl Recovery {
    pub fn may_roll_back(self) -> bool {
        self.auto_rollback || self.on_crash_loop || self.on_alarm
    }

    pub fn rolls_back_after(self, cause: Option<Cause>) -> bool {
        match cause {
            Some(Cause::CrashLoop | Cause::OutOfMemory) => self.auto_rollback || self.on_crash_loop,
            Some(Cause::Alarm) => self.auto_rollback || self.on_alarm,
            _ => self.auto_rollback,
        }
    }

    pub fn turn_off(&mut self) {
        (self.auto_rollback, self.on_crash_loop, self.on_alarm) = (false, false, false);
    }
}
