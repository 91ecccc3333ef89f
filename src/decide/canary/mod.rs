//! Whether a canary is worse than its baseline. docs/canary.md explains the tests.

mod comparison;
mod meter;
mod pods;
#[cfg(test)]
mod tests;

pub use comparison::{Comparison, Doubt, Symptom};
pub use meter::{Meter, missing_metric};
pub use pods::{CanaryPod, own_requests, services_of, size};
