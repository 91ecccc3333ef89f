//! The audit log and the metrics, in PaaSTA's formats. Neither can change a verdict.

mod audit;
mod metrics;

pub use audit::Audit;
pub use metrics::{Metric, Metrics};
