//! From objects to verdicts. A [`Tracker`] says which objects it needs, absorbs their changes, and judges.
//!
//! Every rule that waits for time to pass is tested against `confirmed`, the start of the last fresh read,
//! and never against the present: a silent connection must not be able to pass or fail a rollout.

mod carrier;
mod judge;
mod kinds;
mod memory;
pub mod objects;
mod pod_trouble;
mod reading;
mod scope;
mod shelf;
pub mod task;
mod tracker;

#[cfg(test)]
mod tests;

pub use carrier::{PAASTA_IMAGE_VERSION, PAASTA_SHA, VERSION_LABEL, VERSION_LABELS, runs};
pub use shelf::{Change, Object, Source};
pub use tracker::{Assignment, Clock, Tracker};
