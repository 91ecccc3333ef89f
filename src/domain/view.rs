use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use serde::{Serialize, Serializer};

use super::time::format_duration;
use super::{Cause, Image, Moment, Snapshot};

/// A time limit that can end a wait.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Limit {
    Step(Duration),
    Arrival(Duration),
    HealthCheck(Duration),
    Override(Duration),
}

impl Limit {
    /// The flag that moves this limit, and its present value.
    pub fn flag(self) -> Option<(&'static str, Duration)> {
        match self {
            Self::Step(span) => Some(("timeout", span)),
            Self::Arrival(span) => Some(("arrival-timeout", span)),
            Self::HealthCheck(span) => Some(("healthcheck-timeout", span)),
            Self::Override(_) => None,
        }
    }

    pub fn describe(self) -> String {
        let (name, span) = match self {
            Self::Step(span) => ("the step's timeout", span),
            Self::Arrival(span) => ("arrival_timeout", span),
            Self::HealthCheck(span) => ("healthcheck_timeout", span),
            Self::Override(span) => ("the timeout-override annotation", span),
        };
        format!("{name} ({})", format_duration(span))
    }
}

/// Later variants outrank earlier ones when workloads are summed up.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub enum Verdict {
    Ready,
    #[default]
    Waiting,
    /// The cluster cannot be seen just now, which may pass.
    Blind,
    Unknown,
    TimedOut(Limit),
    Failed,
    Superseded,
}

impl Verdict {
    pub fn code(self) -> &'static str {
        match self {
            Self::Ready => "ready",
            Self::Waiting => "waiting",
            Self::Blind | Self::Unknown => "unknown",
            Self::TimedOut(_) => "timed-out",
            Self::Failed => "failed",
            Self::Superseded => "superseded",
        }
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.code())
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct VersionCount {
    pub version: String,
    /// These are the pods that are waited for.
    pub new: bool,
    pub ready: u32,
    pub pods: u32,
}

/// One workload as it was last judged.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct WorkloadView {
    /// `deployment/web`
    pub name: String,
    pub verdict: Verdict,
    pub cause: Option<Cause>,
    pub message: String,
    pub ready: u32,
    pub desired: u32,
    pub versions: Vec<VersionCount>,
    pub findings: Vec<Finding>,
    pub notes: Vec<String>,
    /// Why its passing proves little. It is among the notes too.
    #[serde(skip)]
    pub warning: Option<String>,
    /// Old pods that are still shutting down.
    pub draining: Vec<String>,
    /// It passes if nothing changes for a few more seconds.
    #[serde(skip)]
    pub settling: bool,
    /// Those of the version.
    #[serde(skip)]
    pub ready_pods: Vec<String>,
    /// Pods that must be deleted by hand before the rollout can go on.
    #[serde(skip)]
    pub blocking_pods: Vec<String>,
    /// The fewest crashes on any of our pods since the rollout was complete.
    #[serde(skip)]
    pub crashes: u32,
    /// The objects whose events could explain this workload.
    #[serde(skip)]
    pub uids: Vec<String>,
    #[serde(skip)]
    pub template: Option<Snapshot>,
    /// For the ready pods of the version: each image that they ask for, with the one that the node
    /// says it runs.
    #[serde(skip)]
    pub pulled: BTreeSet<(Image, Image)>,
}

/// One target as it was last judged. Its verdict, cause and message are those of its worst
/// workload.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct TargetView {
    pub context: String,
    pub namespace: String,
    pub verdict: Verdict,
    pub cause: Option<Cause>,
    pub message: String,
    pub workloads: Vec<Arc<WorkloadView>>,
    /// When the last complete, fresh read began.
    #[serde(skip)]
    pub confirmed: Moment,
}

impl TargetView {
    pub fn place(&self) -> String {
        format!("{}/{}", self.context, self.namespace)
    }

    /// For a fault that no watch shows, so that its evidence can be gathered like any other's.
    pub fn of_fault(
        context: &str,
        namespace: &str,
        workload: &str,
        (cause, detail): (Cause, &str),
        log: LogSource,
    ) -> Self {
        let finding = Finding {
            cause,
            detail: detail.to_owned(),
            pods: vec![log.pod.clone()],
            log: Some(log),
        };
        let workload = WorkloadView {
            name: workload.to_owned(),
            verdict: Verdict::Failed,
            cause: Some(cause),
            message: detail.to_owned(),
            findings: vec![finding],
            ..WorkloadView::default()
        };
        Self {
            context: context.to_owned(),
            namespace: namespace.to_owned(),
            workloads: vec![Arc::new(workload)],
            ..Self::default()
        }
    }

    pub fn awaited(&self) -> impl Iterator<Item = &Arc<WorkloadView>> {
        self.workloads
            .iter()
            .filter(|workload| workload.verdict != Verdict::Ready)
    }
}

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

impl LogSource {
    pub fn of_main_container(pod: &str, spec: &serde_json::Value) -> Self {
        let container = spec["containers"][0]["name"].as_str().unwrap_or_default();
        Self {
            pod: pod.to_owned(),
            container: container.to_owned(),
            previous: false,
        }
    }
}
