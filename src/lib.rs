//! mfd answers one question for a CI pipeline: is my commit serving, and if not, why?
//!
//! Each group of modules uses only the groups before it. docs/architecture.md has the reasons.

// Words.
mod model;

// Decisions: no I/O and no clock.
mod config;
mod machine;
mod mark;
mod report;
mod verdict;

// The outside.
mod alarm;
mod cluster;
mod git;
mod github;
mod host;
mod ldap;
mod net;
mod registry;
mod slack;
mod telemetry;

// Doing.
mod apply;
mod driver;
mod guard;
mod job;
mod pipeline;
mod session;
mod task;

// Entry.
mod cli;
mod commands;

pub use cli::main;

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded(cases: u32) -> proptest::test_runner::Config {
    proptest::test_runner::Config {
        cases,
        rng_seed: proptest::test_runner::RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}
