use std::sync::Arc;

use serde::Serialize;

use super::{Cause, WorkloadView};

/// One thing that is wrong, with all the pods that share it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Finding {
    pub cause: Cause,
    pub detail: String,
    pub pods: Vec<String>,
    #[serde(skip)]
    pub log: Option<LogSource>,
}

/// The container whose log could explain a finding.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct LogSource {
    pub pod: String,
    pub container: String,
    /// The run that failed is the one before the present one.
    pub previous: bool,
}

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
