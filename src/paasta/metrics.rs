//! A step's StatsD metrics, under PaaSTA's names.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use super::names::desired_name;
use super::rollback_type::{ON_TIMEOUT, rollback_type};
use super::soa::Instance;
use crate::adapters::statsd::{Metric, Metrics};
use crate::decide::machine::{Direction, Notification};
use crate::domain::{Outcome, Target, TargetView, Verdict};
use crate::engine::observers::{Observer, StepEvent, StepInfo, StepState};
use crate::report::StepReport;

const PREFIX: &str = "paasta.mark_for_deployment";

pub struct MetricsObserver {
    metrics: Rc<Metrics>,
    info: StepInfo,
    instances: Vec<Instance>,
    /// By context, namespace and workload: how long the new version took to be ready there.
    ready_after: BTreeMap<(String, String, String), Option<Duration>>,
    rollback_type: Option<&'static str>,
    /// How long the step took, and the version before it. A step that was refused has neither.
    finished: Option<(Duration, String)>,
}

impl Observer for MetricsObserver {
    fn on_event(&mut self, event: &StepEvent<'_>, state: &StepState) {
        match event {
            StepEvent::Seen(view) if state.direction == Direction::Forward => {
                self.note_ready(view, state.elapsed)
            }
            StepEvent::Replaced(_) => self.count_rollback("cli_rollback", state),
            StepEvent::Decided(Notification::RollingBack(failure)) => {
                let kind = rollback_type(failure, &self.info.step, &state.alarms);
                self.rollback_type = Some(kind);
                self.count_rollback(kind, state);
            }
            StepEvent::Finished => {
                let previous = state
                    .last_good
                    .as_ref()
                    .map_or_else(|| "None".to_owned(), desired_name);
                self.finished = Some((state.elapsed, previous));
            }
            _ => {}
        }
    }

    fn on_end(&mut self, report: &StepReport) {
        let Some((elapsed, previous)) = &self.finished else {
            return;
        };
        let (step, outcome) = (&self.info.step, report.outcome);
        let mut metrics = self.of_instances(outcome, *elapsed);
        metrics.push(self.metric(
            "deploy_duration",
            Some(*elapsed),
            &[
                ("old_version", previous),
                ("new_version", &desired_name(&self.info.desired)),
                ("deploy_timeout", &step.timeout.as_secs().to_string()),
                (
                    "wait_for_deployment",
                    if step.waits { "True" } else { "False" },
                ),
                ("exit_status", &outcome.exit_code().to_string()),
                ("outcome", outcome.code()),
            ],
        ));
        self.metrics.send(metrics);
    }
}

impl MetricsObserver {
    pub fn new(metrics: Rc<Metrics>, info: &StepInfo, instances: Vec<Instance>) -> Self {
        Self {
            metrics,
            info: info.clone(),
            instances,
            ready_after: BTreeMap::new(),
            rollback_type: None,
            finished: None,
        }
    }

    fn metric(
        &self,
        name: &str,
        duration: Option<Duration>,
        tags: &[(&'static str, &str)],
    ) -> Metric {
        let common = [
            (
                "paasta_service",
                self.info.run.service.as_deref().unwrap_or("none"),
            ),
            ("deploy_group", self.info.step.name()),
        ];
        let tags = common
            .iter()
            .chain(tags)
            .map(|(key, value)| (*key, (*value).to_owned()));
        Metric {
            name: format!("{PREFIX}.{name}"),
            duration,
            tags: tags.collect(),
        }
    }

    fn note_ready(&mut self, view: &TargetView, elapsed: Duration) {
        for workload in &view.workloads {
            let key = (
                view.context.clone(),
                view.namespace.clone(),
                workload.name.clone(),
            );
            let took = self.ready_after.entry(key).or_default();
            if workload.verdict == Verdict::Ready {
                took.get_or_insert(elapsed);
            }
        }
    }

    fn count_rollback(&self, kind: &str, state: &StepState) {
        let mut clusters: BTreeSet<&String> = self
            .instances
            .iter()
            .map(|instance| &instance.cluster)
            .collect();
        if clusters.is_empty() {
            clusters.extend(&state.contexts);
        }
        let mut metrics = Vec::new();
        for cluster in clusters {
            metrics.push(self.metric(
                "rollback",
                None,
                &[("rollback_type", kind), ("paasta_cluster", cluster)],
            ));
        }
        metrics.push(self.metric("rollback_count", None, &[("rollback_type", kind)]));
        self.metrics.send(metrics);
    }

    fn of_instances(&self, outcome: Outcome, elapsed: Duration) -> Vec<Metric> {
        let has_timed_out = outcome == Outcome::TimedOut || self.rollback_type == Some(ON_TIMEOUT);
        let unfinished = if has_timed_out {
            "timeout"
        } else {
            "cancelled"
        };
        let mut metrics = Vec::new();
        for ((context, namespace, workload), took) in &self.ready_after {
            let key = Some(Target::key(context, namespace, workload));
            let (cluster, name) = match self.instances.iter().find(|instance| instance.key() == key)
            {
                Some(instance) => (&instance.cluster, &instance.name),
                None => (context, workload),
            };
            metrics.push(self.metric(
                "instance_deploy_duration",
                Some(took.unwrap_or(elapsed)),
                &[
                    ("paasta_cluster", cluster),
                    ("paasta_instance", name),
                    (
                        "deploy_outcome",
                        if took.is_some() {
                            "success"
                        } else {
                            unfinished
                        },
                    ),
                    ("rollback_type", self.rollback_type.unwrap_or("none")),
                ],
            ));
        }
        metrics
    }
}
