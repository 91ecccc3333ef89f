//! From objects to verdicts. A [`Tracker`] says which objects it needs, absorbs their changes, and
//! judges.
//!
//! Every rule that waits for time to pass is tested against `confirmed`, the start of the last
//! fresh read, and never against the present: a silent connection must not be able to pass or fail
//! a rollout.

mod findings;
mod judge;
mod kinds;
mod memory;
mod object_index;
pub mod objects;
mod pod_fault;
mod pull_error;
mod reading;
mod scope;
mod spelling;
pub mod task;
mod template;
mod tracker;
mod version_match;
pub mod written;

#[cfg(test)]
mod tests;

pub use object_index::{Change, Object, Source};
pub use spelling::meaning;
pub use tracker::{Clock, Tracker, WatchSpec};
pub use version_match::runs;
