use std::collections::BTreeMap;

use crate::domain::Moment;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    Warn,
    Rollback,
    Certify,
    /// The step's timeout, and then the bound on the fresh read that confirms it.
    Deadline,
    Abandon,
}

#[derive(Debug, Default)]
pub(super) struct Timers(BTreeMap<Timer, Moment>);

impl Timers {
    pub fn set(&mut self, timer: Timer, at: Moment) {
        self.0.insert(timer, at);
    }

    pub fn get(&self, timer: Timer) -> Option<Moment> {
        self.0.get(&timer).copied()
    }

    /// Whether it was running.
    pub fn cancel(&mut self, timer: Timer) -> bool {
        self.0.remove(&timer).is_some()
    }

    pub fn earliest(&self) -> Option<Moment> {
        self.0.values().min().copied()
    }

    pub fn pop_due(&mut self, now: Moment) -> Option<Timer> {
        let (&timer, _) = self
            .0
            .iter()
            .filter(|(_, at)| **at <= now)
            .min_by_key(|(_, at)| **at)?;
        self.cancel(timer).then_some(timer)
    }
}
