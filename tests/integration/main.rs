//! Tests of the binary. Those that need the lab are ignored unless scripts/test runs them.
#![allow(clippy::unwrap_used, clippy::print_stdout)]

mod support;

mod action;
mod alarms;
mod apps;
mod batches;
mod canary;
mod checks;
mod credentials;
mod diff;
mod errors;
mod faults;
mod first_deploy;
mod formats;
mod github;
mod gitops;
mod guards;
mod helm;
#[cfg(target_os = "linux")]
mod host;
mod housekeeping;
mod init;
mod input;
mod kinds;
mod kustomize;
mod layers;
mod leaks;
mod manifests;
mod marks;
mod monorepo;
mod on_call;
mod operations;
mod paasta;
mod pipeline;
mod post_step;
mod promote;
mod push_groups;
mod registry;
mod release_verdicts;
mod releases;
mod restart;
mod rollback;
mod run;
mod services;
#[cfg(target_os = "linux")]
mod setup;
mod slack;
mod under_act;
mod waiting;
mod workflows;
