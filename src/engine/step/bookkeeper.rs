//! A step's audit records and metrics, with PaaSTA's names.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use serde_json::json;

use crate::adapters::statsd::Metric;
use crate::config::SourceKind;
use crate::decide::machine::Failure;
use crate::domain::{
    AlarmView, Cause, Desired, Health, Outcome, Target, TargetView, Verdict, Version,
};
use crate::engine::job::Job;

const BY_A_PERSON: &str = "user_initiated_rollback";

pub(super) struct Bookkeeper<'a> {
    job: &'a Job<'a>,
    /// By context, namespace and workload: how long the new version took to be ready there.
    ready_after: BTreeMap<(String, String, String), Option<Duration>>,
    rollback_type: Option<&'static str>,
}

fn name_of(desired: &Desired) -> String {
    desired
        .version
        .as_ref()
        .map_or_else(|| desired.to_string(), Version::in_paastas_words)
}

impl<'a> Bookkeeper<'a> {
    pub fn new(job: &'a Job<'a>) -> Self {
        Self {
            job,
            ready_after: BTreeMap::new(),
            rollback_type: None,
        }
    }

    fn audit(&self, action: &str, mut details: serde_json::Value) {
        details["deploy_group"] = json!(self.job.step.name());
        self.job
            .session
            .audit
            .record(action, self.job.order.plan.service.as_deref(), details);
    }

    fn metric(
        &self,
        name: &'static str,
        duration: Option<Duration>,
        tags: &[(&'static str, &str)],
    ) -> Metric {
        let common = [
            (
                "paasta_service",
                self.job.order.plan.service.as_deref().unwrap_or("none"),
            ),
            ("deploy_group", self.job.step.name()),
        ];
        Metric {
            name,
            duration,
            tags: common
                .iter()
                .chain(tags)
                .map(|(key, value)| (*key, (*value).to_owned()))
                .collect(),
        }
    }

    pub fn marked(&self, version: &Version) {
        self.audit(
            "mark-for-deployment",
            json!({"commit": version.commit, "image_version": version.build()}),
        );
    }

    pub fn saw(&mut self, view: &TargetView, elapsed: Duration) {
        for workload in &view.workloads {
            let took = self
                .ready_after
                .entry((
                    view.context.clone(),
                    view.namespace.clone(),
                    workload.name.clone(),
                ))
                .or_default();
            *took = took.or((workload.verdict == Verdict::Ready).then_some(elapsed));
        }
    }

    pub fn rolling_back(&mut self, failure: &Failure, alarms: &[AlarmView], to: &Desired) {
        let kind = match (failure.cause, failure.outcome) {
            (Some(Cause::Operator | Cause::Cancelled), _) => BY_A_PERSON,
            (Some(Cause::Alarm), _) => self.type_of_alarm(alarms),
            (_, Outcome::TimedOut) => "automatic_timeout_rollback",
            (Some(Cause::CrashLoop | Cause::OutOfMemory), _) => "automatic_crashloop_rollback",
            _ => "automatic_failure_rollback",
        };
        self.rollback_type = Some(kind);
        self.rollback(&name_of(&self.job.desired), to, kind, kind);
    }

    fn type_of_alarm(&self, alarms: &[AlarmView]) -> &'static str {
        let is_failing = |view: &&AlarmView| {
            view.ignored.is_none()
                && view
                    .after
                    .as_ref()
                    .is_some_and(|now| now.health == Health::Failing)
        };
        match alarms.iter().find(is_failing).and_then(|view| {
            self.job
                .step
                .alarms
                .iter()
                .find(|spec| spec.name == view.name)
        }) {
            Some(spec) if spec.kind == SourceKind::Alertmanager => {
                "automatic_alertmanager_rollback"
            }
            Some(spec) if spec.allowed_bad_percent.is_some() => "automatic_slo_rollback",
            _ => "automatic_metric_rollback",
        }
    }

    /// For `mfd rollback`.
    pub fn replaced(&self, bad: &Version) {
        self.rollback(
            &bad.in_paastas_words(),
            &self.job.desired,
            BY_A_PERSON,
            "cli_rollback",
        );
    }

    fn rollback(&self, from: &str, to: &Desired, kind: &str, counted_as: &str) {
        self.audit("rollback", json!({"rolled_back_from": from, "rolled_back_to": name_of(to), "rollback_type": kind, "dry_run": "False"}));
        let of_instances = self
            .job
            .step
            .instances
            .iter()
            .map(|instance| instance.cluster.as_str());
        let of_sites = self
            .job
            .sites
            .iter()
            .filter(|_| self.job.step.instances.is_empty())
            .map(|site| site.cluster.context.as_str());
        let clusters: BTreeSet<&str> = of_instances.chain(of_sites).collect();
        let each = clusters.into_iter().map(|cluster| {
            self.metric(
                "rollback",
                None,
                &[("rollback_type", counted_as), ("paasta_cluster", cluster)],
            )
        });
        self.job.session.metrics.send(
            each.chain([self.metric("rollback_count", None, &[("rollback_type", counted_as)])])
                .collect(),
        );
    }

    pub fn ended(&self, outcome: Outcome, elapsed: Duration, previous: Option<&Desired>) {
        let step = self.job.step;
        let (old, new) = (
            previous.map_or_else(|| "None".to_owned(), name_of),
            name_of(&self.job.desired),
        );
        let (timeout, status) = (
            step.timeout.as_secs().to_string(),
            outcome.exit_code().to_string(),
        );
        let whole = self.metric(
            "deploy_duration",
            Some(elapsed),
            &[
                ("old_version", &old),
                ("new_version", &new),
                ("deploy_timeout", &timeout),
                (
                    "wait_for_deployment",
                    if step.waits { "True" } else { "False" },
                ),
                ("exit_status", &status),
                ("outcome", outcome.code()),
            ],
        );
        let unfinished = if outcome == Outcome::TimedOut
            || self.rollback_type == Some("automatic_timeout_rollback")
        {
            "timeout"
        } else {
            "cancelled"
        };
        let each = self
            .ready_after
            .iter()
            .map(|((context, namespace, workload), took)| {
                let instance = step.instances.iter().find(|instance| {
                    instance.key() == Some(Target::key(context, namespace, workload))
                });
                let (cluster, name) = instance.map_or((context, workload), |instance| {
                    (&instance.cluster, &instance.name)
                });
                self.metric(
                    "instance_deploy_duration",
                    Some(took.unwrap_or(elapsed)),
                    &[
                        ("paasta_cluster", cluster),
                        ("paasta_instance", name),
                        ("deploy_outcome", took.map_or(unfinished, |_| "success")),
                        ("rollback_type", self.rollback_type.unwrap_or("none")),
                    ],
                )
            });
        self.job.session.metrics.send(each.chain([whole]).collect());
    }
}
