use async_trait::async_trait;
use serde_json::Value;

use crate::domain::{Alarm, AlarmView, Moment, Problem};

/// Evidence about a new version, beyond the state of its pods. A step is certified only once every
/// check has a result from after the certify delay, and none is failing.
#[async_trait(?Send)]
pub trait Check {
    /// Before the mark. An error refuses the step.
    async fn prepare(&mut self) -> Result<(), Problem>;

    /// It turned out to have nothing to look at, and will give no result.
    fn is_idle(&self) -> bool {
        false
    }

    fn start(&mut self, stage: CheckStage);

    /// Never ends while there is nothing to tell. It loses nothing if it is dropped.
    async fn next(&mut self) -> CheckResult;

    /// Stops whatever [`Self::start`] began. The results so far stay, for the report.
    async fn abort(&mut self);

    fn readings(&self) -> Vec<AlarmView>;

    /// What a later process needs in place of [`Self::prepare`].
    fn checkpoint(&self) -> Value;

    async fn recover(&mut self, checkpoint: Value);
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum CheckStage {
    /// The new version has been applied.
    RollingOut,
    /// Every target serves it.
    Serving,
    /// The step is about to be decided, by results that begin from now on.
    Confirming,
}

pub struct CheckResult {
    /// What has begun to fail, or has recovered.
    pub changes: Vec<Alarm>,
    /// No part of the result is older than this.
    pub as_of: Moment,
    /// For the step's timeline.
    pub notes: Vec<String>,
}
