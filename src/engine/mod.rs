//! Runs a pipeline and its steps.

pub mod appliers;
pub mod checks;
pub mod guards;
pub mod job;
pub mod pipeline;
pub mod session;
pub mod step;
pub mod task;
