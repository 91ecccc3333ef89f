//! The rules that all kinds share, applied to one workload that carries the wanted version.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use super::Clock;
use super::findings::{findings, notes, summary};
use super::memory::{Observation, PodHistory, Streak};
use super::object_index::Surroundings;
use super::objects::{Meta, Pod};
use super::pod_fault::{
    PodFault, Severity, diagnose, ended_by_its_node, is_being_set_up, may_wait_for_a_claim,
};
use super::reading::{Goal, GracePeriod, Reading};
use super::template::Fingerprint;
use crate::domain::time::{format_duration, parse_duration};
use crate::domain::{Cause, Criteria, Finding, Limit, Moment, Verdict, WorkloadView, count};

/// Pods usually start sooner, and then no events are read at all.
const EVENTS_AFTER: Duration = Duration::from_secs(3);

/// A failed attempt this shortly before a deadline still speaks for it.
const RECENT: Duration = Duration::from_secs(5);

/// The times at which a verdict could change with no change in the cluster.
#[derive(Debug, Default, Clone, Copy)]
pub(super) struct Timers {
    pub fails: Option<Moment>,
    pub passes: Option<Moment>,
    pub needs_events: Option<Moment>,
    /// Claims are read along with the events.
    pub needs_claims: bool,
}

#[derive(Debug, Default)]
pub(super) struct Judge {
    pods: HashMap<String, PodHistory>,
    has_looked: bool,
    /// The target has been ready, so every crash from now on counts.
    certifying: bool,
    obstacle: Streak<(Cause, bool)>,
    rejected: Streak<()>,
    /// While pods are refused: how many are ours, old and draining.
    crowd: Streak<[usize; 3]>,
    /// What a task's pods last showed. They may be gone by the time that it fails.
    last_findings: Vec<Finding>,
    unexplained: Streak<()>,
    /// The template that was last seen with no obstacle left over from an earlier run.
    clear_template: Option<Fingerprint>,
    arrived: Option<Moment>,
}

pub(super) struct Case<'a, 'b> {
    pub meta: &'a Meta,
    pub fingerprint: Fingerprint,
    pub reading: &'b Reading<'a>,
    pub around: &'b Surroundings<'a>,
    pub criteria: &'b Criteria,
    pub clock: Clock,
}

/// A verdict that will hold at a given time if nothing changes.
struct Ending {
    at: Moment,
    verdict: Verdict,
    /// In place of the first finding.
    because: Option<(Cause, String)>,
}

impl Judge {
    pub fn certify(&mut self) {
        self.certifying = true;
        for pod in self.pods.values_mut() {
            pod.forgive();
        }
    }

    /// Old pods are remembered too: a rollback makes them ours, with crashes that are none of its
    /// doing.
    pub fn remember(&mut self, reading: &Reading<'_>, criteria: &Criteria, clock: Clock) {
        let observation = Observation {
            clock,
            settle: criteria.settle,
            first: !self.has_looked,
            forgiving: !self.certifying,
        };
        let pods = || {
            reading
                .ours
                .iter()
                .chain(&reading.old)
                .chain(&reading.ended)
        };
        let present: HashSet<&str> = pods().map(|pod| pod.metadata.uid.as_str()).collect();
        self.pods.retain(|uid, _| present.contains(uid.as_str()));
        for pod in pods() {
            self.pods
                .entry(pod.metadata.uid.clone())
                .or_default()
                .update(pod, &observation);
        }
        self.has_looked = true;
    }

    pub fn judge(&mut self, case: &Case<'_, '_>, view: &mut WorkloadView) -> Timers {
        let Case { reading, clock, .. } = *case;
        let faults = self.faults(case);
        view.findings = findings(reading, &faults);
        if reading.goal == Goal::Condition && !faults.is_empty() {
            self.last_findings.clone_from(&view.findings);
        } else if reading
            .obstacle
            .as_ref()
            .is_some_and(|obstacle| obstacle.cause == Cause::JobFailed)
        {
            view.findings.extend(
                self.last_findings
                    .iter()
                    .filter(|finding| !finding.pods.is_empty())
                    .cloned(),
            );
        }
        view.notes.extend(notes(reading, &self.pods));
        view.warning.clone_from(&reading.warning);
        view.blocking_pods = reading
            .blocking
            .iter()
            .map(|pod| pod.metadata.name.clone())
            .collect();
        view.uids.extend(
            faults
                .iter()
                .take(50)
                .map(|(pod, _)| pod.metadata.uid.clone()),
        );
        view.crashes = reading
            .ours
            .iter()
            .filter_map(|pod| self.pods.get(&pod.metadata.uid))
            .map(PodHistory::crashes)
            .min()
            .unwrap_or(0);

        let passes = self.passes_at(case, view);
        let mut endings = Vec::from_iter(self.doom(case, &faults));
        let is_ready = passes.is_some_and(|at| at <= clock.confirmed);
        let obstruction = self.obstruction(case);
        if passes.is_none() {
            endings.extend(obstruction.into_iter().chain(self.limits(case, view)));
        }
        let ending = endings.into_iter().min_by_key(|ending| ending.at);
        let needs_claims = reading.ours.iter().any(|pod| may_wait_for_a_claim(pod));
        let is_unexplained = reading.wants_events
            || needs_claims
            || faults
                .iter()
                .any(|(_, fault)| fault.cause == Cause::ImagePull)
            || reading.ours.iter().any(|pod| is_being_set_up(pod));
        let needs_events = self
            .unexplained
            .since(is_unexplained.then_some(()), clock.now)
            .map(|since| since + EVENTS_AFTER);
        let timers = Timers {
            fails: ending.as_ref().map(|ending| ending.at),
            passes,
            needs_events,
            needs_claims,
        };

        let ending = ending.filter(|ending| ending.at <= clock.confirmed);
        if is_ready && ending.is_none() {
            view.verdict = Verdict::Ready;
            return timers;
        }
        view.verdict = ending
            .as_ref()
            .map_or(Verdict::Waiting, |ending| ending.verdict);
        let first_finding = view
            .findings
            .first()
            .map(|finding| (finding.cause, summary(finding)));
        match ending.and_then(|ending| ending.because).or(first_finding) {
            Some((cause, detail)) => (view.cause, view.message) = (Some(cause), detail),
            None => view.cause = Some(Cause::NotReady),
        }
        timers
    }

    fn faults<'a>(&self, case: &Case<'a, '_>) -> Vec<(&'a Pod, PodFault)> {
        let reading = case.reading;
        let is_task = reading.goal == Goal::Condition;
        let failed_runs = reading
            .ended
            .iter()
            .filter(|pod| is_task && pod.status.phase != "Succeeded");
        let pods = reading.ours.iter().chain(failed_runs);
        let faults = pods.filter_map(|pod| {
            Some((
                *pod,
                diagnose(
                    pod,
                    self.pods.get(&pod.metadata.uid)?,
                    case.around,
                    case.criteria.fatal_crashes,
                )?,
            ))
        });
        // A task's pods need not become ready, and its crashes are its own retries.
        let faults = faults.filter(|(pod, fault)| {
            !(is_task && fault.cause == Cause::NotReady && pod.is_finished())
        });
        let retried = |(pod, fault): (&'a Pod, PodFault)| match fault.cause {
            Cause::CrashLoop if is_task => (
                pod,
                PodFault {
                    cause: Cause::JobFailed,
                    severity: Severity::Passing,
                    ..fault
                },
            ),
            Cause::OutOfMemory if is_task => (
                pod,
                PodFault {
                    severity: Severity::Passing,
                    ..fault
                },
            ),
            _ => (pod, fault),
        };
        let is_short = !is_task
            && reading.ours.iter().filter(|pod| pod.is_ready()).count() < reading.desired as usize;
        let mut found: Vec<_> = faults.map(retried).collect();
        if is_short {
            found.extend(
                reading
                    .ended
                    .iter()
                    .filter_map(|pod| Some((*pod, ended_by_its_node(pod)?))),
            );
        }
        found
    }

    /// When the workload counts as deployed, if only time is missing. Sets the view's plain
    /// message.
    fn passes_at(&self, case: &Case<'_, '_>, view: &mut WorkloadView) -> Option<Moment> {
        let Case {
            reading, criteria, ..
        } = *case;
        if let Some(pending) = &reading.pending {
            view.message.clone_from(pending);
            return None;
        }
        if reading.goal == Goal::Condition {
            view.message.clone_from(&reading.achieved);
            view.settling = reading.held_until > case.clock.confirmed;
            return Some(reading.held_until);
        }
        let (needed, old_may_stay) = bar(case, &mut view.notes);
        view.message = format!("{}/{} ready", view.ready, reading.desired);
        if !reading.old.is_empty() {
            view.message += &format!(", {} left", count(reading.old.len(), "old pod"));
        }
        if (!reading.old.is_empty() && !old_may_stay)
            || reading.available < needed
            || (reading.desired == 0 && criteria.require_pods)
        {
            return None;
        }
        if reading.desired == 0 {
            view.notes
                .push("it has no replicas, so no pod was verified".to_owned());
        }
        let Some(last) = needed.checked_sub(1) else {
            return Some(Moment::default());
        };
        let available_at = |pod: &&Pod| {
            self.pods
                .get(&pod.metadata.uid)?
                .available_at(pod, criteria.settle)
        };
        let mut times: Vec<Moment> = reading.ours.iter().filter_map(available_at).collect();
        times.sort_unstable();
        let at = *times.get(last as usize)?;
        view.settling = at > case.clock.confirmed;
        if view.settling {
            view.message += &format!(
                ", and must stay up for {}",
                format_duration(criteria.settle)
            );
        }
        Some(at)
    }

    /// The pods fail the rollout when all of them look doomed, `fail_after` after the first sign.
    fn doom(&mut self, case: &Case<'_, '_>, faults: &[(&Pod, PodFault)]) -> Option<Ending> {
        let by_uid: HashMap<&str, &PodFault> = faults
            .iter()
            .map(|(pod, fault)| (pod.metadata.uid.as_str(), fault))
            .collect();
        let mut first_sign = None::<Moment>;
        let mut doomed = 0;
        let mut crashing = 0;
        let mut incurable = false;
        let mut last_attempt = None;
        for pod in &case.reading.ours {
            let fault = by_uid
                .get(pod.metadata.uid.as_str())
                .filter(|fault| fault.severity >= Severity::Suspect);
            let class = fault.map(|fault| {
                if fault.is_crash() {
                    Cause::CrashLoop
                } else {
                    fault.cause
                }
            });
            let memory = self.pods.get_mut(&pod.metadata.uid)?;
            let since = memory.suspect.since(class, case.clock.now);
            last_attempt = last_attempt.max(
                memory
                    .attempt
                    .since(fault.and_then(|fault| fault.attempt), case.clock.now),
            );
            first_sign = first_sign.into_iter().chain(since).min();
            // A pod that is up again may be the run that lasts.
            let is_doomed = fault.is_some_and(|fault| fault.severity >= Severity::Fatal)
                && (self.certifying || !pod.is_ready());
            doomed += u32::from(is_doomed);
            crashing += u32::from(is_doomed && class == Some(Cause::CrashLoop));
            incurable |= fault.is_some_and(|fault| fault.severity == Severity::Incurable);
        }
        let all = case.reading.ours.len() as u32;
        let all_doomed =
            doomed == all || crashing >= share_of(case.criteria.crashing_share, all).max(1);
        let at = if incurable {
            Moment::default()
        } else if all_doomed {
            first_sign? + case.criteria.fail_after
        } else {
            return None;
        };
        // The image or the Secret may have come since the kubelet last tried, so its next try
        // decides, if that comes in time.
        let is_outdated = last_attempt.is_some_and(|attempt| attempt + RECENT < at);
        let at = if is_outdated && !incurable {
            at + case.criteria.fail_after / 2
        } else {
            at
        };
        case.reading.observed.then_some(Ending {
            at,
            verdict: Verdict::Failed,
            because: None,
        })
    }

    fn obstruction(&mut self, case: &Case<'_, '_>) -> Option<Ending> {
        let Case {
            reading, criteria, ..
        } = *case;
        let obstacle = reading.obstacle.as_ref();
        let state = obstacle.map(|obstacle| {
            (
                obstacle.cause,
                obstacle.grace_period == GracePeriod::Unlimited,
            )
        });
        let since = self.obstacle.since(state, case.clock.now);
        let is_rejected = obstacle.is_some_and(|obstacle| obstacle.cause == Cause::PodsRejected);
        let crowd = [&reading.ours, &reading.old, &reading.draining].map(Vec::len);
        let moved = self
            .crowd
            .since(is_rejected.then_some(crowd), case.clock.now);
        let rejection = self
            .rejected
            .since(is_rejected.then_some(()), case.clock.now)
            .zip(moved);
        if reading.observed
            && !obstacle
                .is_some_and(|obstacle| matches!(obstacle.grace_period, GracePeriod::IfLeftOver(_)))
        {
            self.clear_template = Some(case.fingerprint);
        }
        if reading.goal == Goal::Serving
            && reading.observed
            && reading.desired == 0
            && criteria.require_pods
        {
            let because = Some((
                Cause::NoPods,
                "it has no replicas, and require_pods is on".to_owned(),
            ));
            return Some(Ending {
                at: Moment::default(),
                verdict: Verdict::Failed,
                because,
            });
        }
        let (obstacle, since) = obstacle.zip(since)?;
        let at = match obstacle.grace_period {
            GracePeriod::None => Moment::default(),
            // Pods that go may have made room, and the controller tries again after a pause that
            // doubles each time.
            GracePeriod::FailAfter if let Some((first, moved)) = rejection => {
                since.max(moved + 2 * moved.since(first)) + criteria.fail_after
            }
            GracePeriod::FailAfter => since + criteria.fail_after,
            GracePeriod::IfLeftOver(_) if self.clear_template == Some(case.fingerprint) => {
                Moment::default()
            }
            GracePeriod::IfLeftOver(span) => since + span.max(criteria.fail_after),
            GracePeriod::Unlimited => return None,
        };
        let verdict = if obstacle.cause == Cause::CannotJudge {
            Verdict::Unknown
        } else {
            Verdict::Failed
        };
        Some(Ending {
            at,
            verdict,
            because: Some((obstacle.cause, obstacle.detail.clone())),
        })
    }

    fn limits(&mut self, case: &Case<'_, '_>, view: &mut WorkloadView) -> Vec<Ending> {
        let Case { reading, clock, .. } = *case;
        let arrived = *self.arrived.get_or_insert(clock.now);
        let mut limits = Vec::new();
        if let Some(text) = &case.meta.annotations.timeout_override {
            match parse_duration(text).filter(|span| !span.is_zero()) {
                Some(span) => limits.push((arrived + span, Limit::Override(span))),
                None => view.notes.push(format!(
                    "its timeout-override annotation `{text}` is no duration, and is ignored"
                )),
            }
        }
        let running = reading.ours.iter().map(|pod| {
            self.pods
                .get_mut(&pod.metadata.uid)?
                .running
                .since((pod.status.phase == "Running").then_some(()), clock.now)
        });
        let all_running_since = running
            .collect::<Vec<_>>()
            .into_iter()
            .collect::<Option<Vec<_>>>()
            .and_then(|times| times.into_iter().max());
        if let Some((span, since)) = case.criteria.healthcheck_timeout.zip(all_running_since)
            && reading.goal == Goal::Serving
            && reading.ours.iter().any(|pod| !pod.is_ready())
        {
            limits.push((since + span, Limit::HealthCheck(span)));
        }
        limits.retain(|_| !self.certifying);
        limits
            .into_iter()
            .map(|(at, limit)| Ending {
                at,
                verdict: Verdict::TimedOut(limit),
                because: None,
            })
            .collect()
    }
}

/// Rounded up. The allowance keeps 0.95 × 20 from becoming 20.
fn share_of(share: f64, total: u32) -> u32 {
    (share * f64::from(total) - 1e-9).ceil() as u32
}

/// How many of our pods must be available, and whether old ones may still run beside them.
fn bar(case: &Case<'_, '_>, notes: &mut Vec<String>) -> (u32, bool) {
    let desired = case.reading.desired;
    let at_least_one = |needed: u32| needed.max(1).min(desired);
    let share = |share: f64| at_least_one(share_of(share, desired));
    let full = (share(case.criteria.margin), false);
    let Some(required) = case.meta.annotations.required_rollout.as_deref() else {
        return full;
    };
    let percent = required
        .strip_suffix('%')
        .and_then(|number| number.parse::<u8>().ok())
        .filter(|percent| *percent <= 100);
    let needed = match (required, percent, case.reading.max_unavailable) {
        ("full", ..) => return (desired, false),
        ("none", ..) => 0,
        (_, Some(percent), _) => share(f64::from(percent) / 100.0),
        ("maxUnavailable", _, Some(unavailable)) => {
            at_least_one(desired.saturating_sub(unavailable))
        }
        _ => {
            notes.push(format!(
                "its required-rollout annotation `{required}` does not apply to it, and is ignored"
            ));
            return full;
        }
    };
    notes.push(format!(
        "its required-rollout annotation is {required}, so {needed} of {desired} pods are waited \
         for"
    ));
    (needed, true)
}
