//! What checks and canaries have shown, for reports.

use std::ops::AddAssign;

use serde::Serialize;

/// One check in one place.
#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct CheckView {
    pub name: String,
    /// `context/namespace`
    pub place: String,
    pub passed: bool,
    pub message: String,
    /// The answer, or the last lines of the output, of one that has failed.
    pub output: Vec<String>,
}

/// What some pods have served over some time.
#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Traffic {
    pub requests: f64,
    pub errors: f64,
    /// In the histogram's own unit.
    pub latency_sum: f64,
    pub latency_count: f64,
}

impl Traffic {
    pub fn error_percent(self) -> Option<f64> {
        (self.requests > 0.0).then(|| 100.0 * self.errors / self.requests)
    }

    pub fn mean_latency(self) -> Option<f64> {
        (self.latency_count > 0.0).then(|| self.latency_sum / self.latency_count)
    }
}

impl AddAssign for Traffic {
    fn add_assign(&mut self, more: Self) {
        self.requests += more.requests;
        self.errors += more.errors;
        self.latency_sum += more.latency_sum;
        self.latency_count += more.latency_count;
    }
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Serialize)]
pub struct Sides {
    pub canary: Traffic,
    pub baseline: Traffic,
}

impl AddAssign for Sides {
    fn add_assign(&mut self, more: Self) {
        self.canary += more.canary;
        self.baseline += more.baseline;
    }
}

/// What a canary is compared by.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize)]
pub struct Measures {
    pub errors: bool,
    pub latency: bool,
}

/// The canary of one Deployment.
#[derive(Debug, Clone, Default, PartialEq, Serialize)]
pub struct CanaryView {
    /// `deployment/web`
    pub workload: String,
    pub place: String,
    /// From 1.
    pub step: usize,
    pub steps: usize,
    /// The canary's ready pods.
    pub pods: u32,
    /// Their share of all ready pods, which is their share of the traffic.
    pub percent: f64,
    pub measures: Measures,
    #[serde(flatten)]
    pub total: Sides,
    /// Each reading, with its seconds since the canary began.
    #[serde(skip)]
    pub readings: Vec<(f64, Sides)>,
}
