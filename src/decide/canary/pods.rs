//! How many pods a canary gets, and what is read from them.

use std::time::Duration;

use serde::Deserialize;
use serde_json::Value;

use crate::domain::{Cause, Labels, Selector};
use crate::render::canary::{GATE, PART_LABEL, name_of};

/// Rounded up, and at least one.
pub fn size(stable: &Value, percent: f64) -> u32 {
    let replicas = stable["spec"]["replicas"].as_f64().unwrap_or(1.0);
    ((replicas * percent / 100.0).ceil() as u32).max(1)
}

/// How many requests a pod gets from its probes and from being scraped. They may be counted with
/// the rest, and must not make an idle canary look busy.
pub fn own_requests(pod: &Value, span: Duration, interval: Duration) -> f64 {
    let containers = pod["containers"].as_array().into_iter().flatten();
    let probes = containers
        .flat_map(|container| [&container["readinessProbe"], &container["livenessProbe"]]);
    let periods = probes
        .filter(|probe| probe["httpGet"].is_object() || probe["grpc"].is_object())
        .map(|probe| probe["periodSeconds"].as_f64().unwrap_or(10.0));
    periods
        .chain([interval.as_secs_f64()])
        .map(|period| span.as_secs_f64() / period)
        .sum()
}

/// Those that would send traffic to the pods of a template.
pub fn services_of<'a>(template: &Value, services: &'a [Value]) -> Vec<&'a Value> {
    let labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
    let selects = |service: &&Value| {
        let match_labels = Labels::deserialize(&service["spec"]["selector"]).unwrap_or_default();
        !match_labels.is_empty()
            && Selector {
                match_labels,
                ..Selector::default()
            }
            .matches(&labels)
    };
    services.iter().filter(selects).collect()
}

/// A pod of a canary, a baseline or a stable Deployment.
#[derive(Debug, Clone)]
pub struct CanaryPod(pub Value);

impl CanaryPod {
    pub fn name(&self) -> &str {
        name_of(&self.0)
    }

    pub fn spec(&self) -> &Value {
        &self.0["spec"]
    }

    pub fn is_of(&self, part: &str) -> bool {
        self.0["metadata"]["labels"][PART_LABEL] == part
    }

    pub fn is_leaving(&self) -> bool {
        !self.0["metadata"]["deletionTimestamp"].is_null()
    }

    fn has(&self, condition: &str) -> bool {
        let mut all = self.0["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        all.any(|found| found["type"] == condition && found["status"] == "True")
    }

    pub fn is_ready(&self) -> bool {
        self.has("Ready")
    }

    /// Only mfd's gate keeps it from traffic.
    pub fn is_at_the_gate(&self) -> bool {
        self.has("ContainersReady") && !self.has(GATE)
    }

    fn containers(&self) -> impl Iterator<Item = &Value> {
        let lists = ["containerStatuses", "initContainerStatuses"];
        lists
            .into_iter()
            .filter_map(|list| self.0["status"][list].as_array())
            .flatten()
    }

    /// The container that has ended since an earlier state of the pod, with how.
    pub fn crash_since(&self, earlier: &Self) -> Option<(&str, Cause, String)> {
        let restarts = |container: &Value| container["restartCount"].as_u64();
        for (now, before) in self.containers().zip(earlier.containers()) {
            let mut end = &now["state"]["terminated"];
            if restarts(now) > restarts(before) {
                end = &now["lastState"]["terminated"];
            } else if end.is_null() || before["state"]["running"].is_null() {
                continue;
            }
            let name = now["name"].as_str().unwrap_or_default();
            return Some(match end["reason"].as_str() {
                Some("OOMKilled") => (name, Cause::OutOfMemory, "ran out of memory".to_owned()),
                _ => (
                    name,
                    Cause::CrashLoop,
                    format!("exited with code {}", end["exitCode"]),
                ),
            });
        }
        None
    }
}
