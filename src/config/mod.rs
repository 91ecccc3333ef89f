//! From deploy.yaml and flags to a [`Plan`].

mod alarms;
pub mod app;
mod check;
mod deploy_file;
pub mod keys;
pub mod limits;
pub mod manifests;
mod paasta_alarms;
mod plan;
pub mod schema;
mod settings;
mod slack;
pub mod soa;
mod step;
mod targets;
pub mod task;
mod variables;
pub mod yaml;

#[cfg(test)]
mod tests;

pub use alarms::{AlarmSpec, Bounds, Login, SourceKind};
pub use deploy_file::{DeployFile, Request, Steps};
pub use plan::{Apply, Plan, Recovery, Stage, Step};
pub use settings::Overrides;
pub use step::Manner;
pub use targets::{TargetFlags, check_namespace};
pub use variables::Variables;
