//! Runs a pipeline and its steps, with their appliers, checks and observers.

pub mod appliers;
pub mod checks;
pub mod diff;
pub mod guards;
pub mod holds;
mod marks;
mod moves;
pub mod observers;
mod operators;
pub mod pipeline;
mod preflight;
pub mod promotion;
pub mod recorder;
pub mod removal;
pub mod request;
pub mod session;
pub mod status;
mod step;
pub mod step_log;
pub mod targets;
pub mod task;
