//! Takes the canary of one Deployment through its steps.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::try_join_all;
use http::Method;
use serde_json::{Value, json};
use tokio::time::{Instant, MissedTickBehavior, sleep};

use super::metrics::Reader;
use super::plan::Subject;
use super::{Canary, POLL, create, pods};
use crate::config::canary::Metrics;
use crate::decide::canary::{
    CanaryPod, Comparison, Doubt, Meter, missing_metric, own_requests, size,
};
use crate::decide::machine::Failure;
use crate::domain::time::format_duration;
use crate::domain::{
    CanaryView, Cause, Kind, LogSource, Measures, Outcome, Problem, Resource, Sides, TargetView,
    count,
};
use crate::engine::appliers::{Api, ApplyFailure, MERGE_PATCH};
use crate::engine::news::{News, NewsSender};
use crate::engine::targets::Awaited;
use crate::render::canary::{GATE, Pair, RUN_LABEL, Side, name_of};
use crate::report::canary as words;

/// How long pods that are not ready at the end of a step have to recover.
const RECOVERY: Duration = Duration::from_secs(60);

/// How many times its duration a step may last.
const MAX_STRETCH: u32 = 3;

pub struct Trial<'a> {
    canary: &'a Canary,
    api: Api,
    subject: &'a Subject,
    pair: &'a Pair,
    owner: Value,
    news: &'a NewsSender,
    began: Instant,
    /// Of each side.
    size: u32,
    /// Absent if it is judged without metrics.
    reader: Option<(Reader<'a>, &'a Metrics)>,
    /// By pod.
    meters: BTreeMap<String, Meter>,
    /// The canary's pods as they were first seen ready.
    admitted: BTreeMap<String, CanaryPod>,
    comparison: Comparison,
    /// Why a pod's reading was last left out.
    gap: Option<String>,
    /// When both sides were last read in full, and the longest time in this step without that.
    last_read: Instant,
    blind: Duration,
    view: CanaryView,
}

fn deployments() -> Resource {
    Resource::new(Kind::Deployment, "apps", "v1", "deployment")
}

impl<'a> Trial<'a> {
    pub fn new(
        canary: &'a Canary,
        api: Api,
        subject: &'a Subject,
        owner: Value,
        news: &'a NewsSender,
    ) -> Result<Self, Problem> {
        let (mut reader, mut measures) = (None, Measures::default());
        if let Some((source, metrics)) =
            canary.spec.metrics.as_ref().filter(|_| subject.is_measured)
        {
            reader = Some((Reader::new(source, &api.target, &canary.tests)?, metrics));
            measures = metrics.measures();
        }
        let view = CanaryView {
            workload: subject.pair.label(),
            place: api.target.place(),
            steps: canary.spec.steps.len(),
            measures,
            ..CanaryView::default()
        };
        Ok(Self {
            canary,
            api,
            subject,
            pair: &subject.pair,
            owner,
            news,
            began: Instant::now(),
            size: 0,
            comparison: Comparison::new(
                measures,
                matches!(reader, Some((Reader::Prometheus { .. }, _))),
            ),
            reader,
            meters: BTreeMap::new(),
            admitted: BTreeMap::new(),
            gap: None,
            last_read: Instant::now(),
            blind: Duration::ZERO,
            view,
        })
    }

    fn path(&self, deployment: &str) -> String {
        format!(
            "{}/{deployment}",
            deployments().path(&self.api.target.namespace)
        )
    }

    /// Returns once both sides serve at the step's size.
    pub async fn grow(&mut self, step: usize, percent: f64) -> Result<(), ApplyFailure> {
        let size = size(&self.stable().await?, percent).max(self.size);
        self.news.note(format!(
            "canary of {}: starting step {step} of {}, with {} on each side",
            words::subject(&self.view),
            self.view.steps,
            count(size, "pod")
        ));
        for side in Side::BOTH {
            if self.size == 0 {
                create(
                    &self.api,
                    self.pair
                        .deployment(side, size, std::slice::from_ref(&self.owner)),
                )
                .await?;
            } else {
                let scaled = self
                    .api
                    .write(
                        Method::PATCH,
                        &self.path(&self.pair.name(side)),
                        MERGE_PATCH,
                        &json!({"spec": {"replicas": size}}),
                    )
                    .await;
                scaled.map_err(|error| self.api.problem(&error, "scale the canary"))?;
            }
        }
        (self.size, self.view.step) = (size, step);
        self.wait_until_ready(self.canary.tests.step.timeout).await
    }

    /// Returns why the step proves nothing, if so.
    pub async fn observe(&mut self) -> Result<Option<String>, ApplyFailure> {
        let spec = &self.canary.spec;
        let mut ticks = tokio::time::interval(spec.interval);
        ticks.set_missed_tick_behavior(MissedTickBehavior::Delay);
        let start = ticks.tick().await;
        (self.last_read, self.blind) = (start, Duration::ZERO);
        self.look().await?;
        loop {
            let spent = ticks.tick().await - start;
            self.look().await?;
            // A Prometheus may scrape too seldom for the duration.
            let stretch = if self.comparison.needs_more_readings() {
                MAX_STRETCH
            } else {
                1
            };
            if spent >= spec.duration * stretch {
                break;
            }
        }
        let blind = self.blind.max(self.last_read.elapsed());
        self.wait_until_ready(RECOVERY).await?;
        let pod = &self.pair.template["spec"];
        let own = f64::from(self.size) * own_requests(pod, start.elapsed(), spec.interval);
        let was_blind = blind > (spec.duration / 3).max(spec.interval * 3);
        let doubt = self
            .comparison
            .end_step(own)
            .or(was_blind.then_some(Doubt::Blind(blind)))
            .filter(|_| self.reader.is_some());
        let gap = self
            .gap
            .take()
            .map(|gap| format!("; {gap}"))
            .unwrap_or_default();
        let Some(doubt) = doubt else {
            self.news.note(format!(
                "canary of {}: step {} has passed, after {}",
                words::subject(&self.view),
                self.view.step,
                format_duration(start.elapsed())
            ));
            return Ok(None);
        };
        Ok(Some(words::inconclusive(&self.view, doubt) + &gap))
    }

    async fn look(&mut self) -> Result<(), ApplyFailure> {
        let (stable, pods) = futures::try_join!(self.stable(), self.pods())?;
        let canary_part = self.pair.part(Side::Canary);
        for pod in pods.iter().filter(|pod| pod.is_of(&canary_part)) {
            if let Some(earlier) = self.admitted.get(pod.name()) {
                if let Some((container, cause, how)) = pod.crash_since(earlier) {
                    let message = format!(
                        "container {container} of the canary's pod {} {how}",
                        pod.name()
                    );
                    let log = LogSource {
                        pod: pod.name().to_owned(),
                        container: container.to_owned(),
                        previous: true,
                    };
                    return Err(self.fault(cause, message, log).await);
                }
            } else if pod.is_ready() {
                self.admitted.insert(pod.name().to_owned(), pod.clone());
            }
        }
        self.measure(&pods).await;
        let ready = |side| {
            pods.iter()
                .filter(|pod| pod.is_ready() && pod.is_of(&self.pair.part(side)))
                .count() as u32
        };
        let all = f64::from(ready(Side::Canary) + ready(Side::Baseline))
            + stable["status"]["readyReplicas"].as_f64().unwrap_or(0.0);
        self.view.pods = ready(Side::Canary);
        self.view.percent = 100.0 * f64::from(self.view.pods) / all.max(1.0);
        self.news.send(News::Canary(self.view.clone()));
        if let Some(symptom) = self.comparison.worse() {
            let pod = pods
                .iter()
                .find(|pod| pod.is_of(&canary_part))
                .map_or("", CanaryPod::name);
            let log = LogSource::of_main_container(pod, &self.pair.template["spec"]);
            return Err(self
                .fault(Cause::CanaryWorse, words::worse(&self.view, symptom), log)
                .await);
        }
        // A pod that was evicted has a successor at the gate.
        self.admit(&pods).await
    }

    async fn measure(&mut self, pods: &[CanaryPod]) {
        let Some((reader, metrics)) = &mut self.reader else {
            return;
        };
        let pods: Vec<&CanaryPod> = pods
            .iter()
            .filter(|pod| pod.is_ready() || self.meters.contains_key(pod.name()))
            .collect();
        let Some(readings) = reader.read_if_new(&pods, metrics).await else {
            return;
        };
        let mut earlier = std::mem::take(&mut self.meters);
        let (mut canary, mut baseline) = (None, None);
        let (mut has_all_canaries, mut has_a_baseline) = (true, false);
        for (pod, samples) in pods.into_iter().zip(readings) {
            let is_canary = pod.is_of(&self.pair.part(Side::Canary));
            // After a reading that failed, a pod starts afresh: its next would span more time than
            // the others'.
            let served = samples.map_err(|unread| unread.why).and_then(|samples| {
                let meter = earlier.remove(pod.name()).unwrap_or_default();
                let served = self
                    .meters
                    .entry(pod.name().to_owned())
                    .or_insert(meter)
                    .read(metrics, &samples)?;
                match missing_metric(metrics, &samples) {
                    Some(missing) if is_canary => Err(format!("it has {missing}")),
                    _ => Ok(served),
                }
            });
            has_all_canaries &= served.is_ok() || !is_canary;
            has_a_baseline |= served.is_ok() && !is_canary;
            match served {
                Ok(Some(served)) => {
                    *if is_canary {
                        &mut canary
                    } else {
                        &mut baseline
                    }
                    .get_or_insert_default() += served
                }
                Ok(None) => {}
                Err(why) => {
                    self.gap = Some(format!("pod {} was left out, since {why}", pod.name()))
                }
            }
        }
        if has_all_canaries && has_a_baseline {
            self.blind = self.blind.max(self.last_read.elapsed());
            self.last_read = Instant::now();
        }
        if let (Some(canary), Some(baseline)) = (canary, baseline) {
            let reading = Sides { canary, baseline };
            self.comparison.observe(reading);
            self.view.total += reading;
            self.view
                .readings
                .push((self.began.elapsed().as_secs_f64(), reading));
        }
    }

    /// The baseline stands for it only while it stays as it was.
    async fn stable(&self) -> Result<Value, Problem> {
        let label = self.pair.label();
        let stable = self
            .api
            .get(&self.path(name_of(&self.pair.stable)), &label)
            .await?
            .unwrap_or_default();
        if stable["spec"]["template"] != self.pair.stable["spec"]["template"] {
            return Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!("something else has changed {label} during the canary"),
            ));
        }
        Ok(stable)
    }

    /// Those of both sides.
    async fn pods(&self) -> Result<Vec<CanaryPod>, Problem> {
        let mut pods = pods(&self.api, &format!("{RUN_LABEL}={}", self.pair.run)).await?;
        pods.retain(|pod| {
            !pod.is_leaving()
                && Side::BOTH
                    .iter()
                    .any(|side| pod.is_of(&self.pair.part(*side)))
        });
        Ok(pods)
    }

    async fn wait_until_ready(&self, timeout: Duration) -> Result<(), ApplyFailure> {
        let (target, tests) = (&self.api.target, &self.canary.tests);
        let mut awaited = Awaited::in_place_of(target);
        for side in Side::BOTH {
            awaited.add(target, &deployments(), &self.pair.name(side), None);
        }
        let admitting = async {
            if !self.pair.is_gated {
                return std::future::pending().await;
            }
            loop {
                self.admit(&self.pods().await?).await?;
                sleep(POLL).await;
            }
        };
        let check_time: Duration = self.subject.checks.iter().map(|check| check.timeout).sum();
        let (mut failure, view) = tokio::select! {
            failed = admitting => return failed,
            waited = tests.targets.wait_for(target, &awaited, timeout + check_time, &tests.log) => match waited {
                Ok(()) => return Ok(()),
                Err(failed) => failed,
            },
        };
        let baseline = format!("deployment/{}", self.pair.name(Side::Baseline));
        if failure.message.starts_with(&baseline) {
            failure.message = format!(
                "the old version does not come up as the baseline: {}",
                failure.message
            );
            failure.help = Some("If the new version is its fix, pass --skip-canary.".to_owned());
        }
        Err(self.with_evidence(failure, view).await)
    }

    /// Lets the pods that wait at the gate get traffic: those of the canary once they have passed
    /// their checks.
    async fn admit(&self, pods: &[CanaryPod]) -> Result<(), ApplyFailure> {
        let name = format!("deployment/{}", self.pair.name(Side::Canary));
        let waiting = pods
            .iter()
            .filter(|pod| self.pair.is_gated && pod.is_at_the_gate());
        let admitting = waiting.map(async |pod| {
            for check in self
                .subject
                .checks
                .iter()
                .filter(|_| pod.is_of(&self.pair.part(Side::Canary)))
            {
                self.canary
                    .tests
                    .ask_canary(
                        check,
                        &self.api.target,
                        (&name, pod.spec()),
                        pod.name(),
                        self.news,
                    )
                    .await?;
            }
            let path = format!(
                "/api/v1/namespaces/{}/pods/{}/status",
                self.api.target.namespace,
                pod.name()
            );
            let patch = json!({"status": {"conditions": [{"type": GATE, "status": "True"}]}});
            match self
                .api
                .write(
                    Method::PATCH,
                    &path,
                    "application/strategic-merge-patch+json",
                    &patch,
                )
                .await
            {
                Err(error) if !error.is(404) => Err(ApplyFailure::from(
                    self.api.problem(&error, "let the canary get traffic"),
                )),
                _ => Ok(()),
            }
        });
        try_join_all(admitting).await.map(drop)
    }

    async fn fault(&self, cause: Cause, message: String, log: LogSource) -> ApplyFailure {
        let (target, name) = (
            &self.api.target,
            format!("deployment/{}", self.pair.name(Side::Canary)),
        );
        let view = TargetView::of_fault(
            &target.cluster.context,
            &target.namespace,
            &name,
            (cause, &message),
            log,
        );
        self.with_evidence(
            Failure::new(Outcome::Failed, Some(cause), message),
            Some(view),
        )
        .await
    }

    /// The pods that hold it are about to go.
    async fn with_evidence(&self, failure: Failure, view: Option<TargetView>) -> ApplyFailure {
        let mut failed = ApplyFailure::from((failure, None));
        if let Some(view) = view {
            failed.evidence = self
                .api
                .target
                .evidence(view, self.began.elapsed(), self.canary.tests.step.pod_logs)
                .await;
        }
        failed
    }
}
