use std::sync::Arc;

use serde::Serialize;

use super::{LogSource, WorkloadView};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LogExcerpt {
    #[serde(flatten)]
    pub source: LogSource,
    pub lines: Vec<String>,
}

/// What was fetched to explain a workload, beyond the objects that were watched.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct Evidence {
    pub context: String,
    pub namespace: String,
    pub workload: Arc<WorkloadView>,
    pub events: Vec<String>,
    pub logs: Vec<LogExcerpt>,
    /// What could not be fetched, and why.
    pub missing: Vec<String>,
}
