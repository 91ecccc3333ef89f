//! Why one pod is not serving, and whether that looks fatal.

use super::memory::PodHistory;
use super::object_index::Surroundings;
use super::objects::{Endpoint, Event, Pod, Probe, Running, StateDetail};
use super::pull_error;
use crate::domain::{Cause, LogSource, clip, some_of};

/// Room for the whole of what a registry, a runtime or the scheduler says.
const MAX_DETAIL_BYTES: usize = 2000;
/// How a runtime says that the limit was reached before the process could start.
const KILLED_AT_START: &str = "OOM-killed";

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Severity {
    /// It never fails a rollout early.
    Passing,
    /// It starts the `fail_after` clock, but is not enough by itself.
    Suspect,
    /// It fails the rollout if it lasts.
    Fatal,
    Incurable,
}

#[derive(Debug)]
pub(super) struct PodFault {
    pub cause: Cause,
    pub severity: Severity,
    /// Says nothing particular to one pod, so that pods can be grouped by it.
    pub detail: String,
    pub log: Option<LogSource>,
    /// For what the kubelet retries at growing intervals: changes with each failed attempt.
    pub attempt: Option<u64>,
}

impl PodFault {
    fn new(cause: Cause, severity: Severity, detail: impl AsRef<str>) -> Self {
        Self {
            cause,
            severity,
            detail: clip(detail.as_ref(), MAX_DETAIL_BYTES),
            log: None,
            attempt: None,
        }
    }

    fn with_log(self, pod: &Pod, container: Running<'_>, previous: bool) -> Self {
        Self {
            log: Some(LogSource {
                pod: pod.metadata.name.clone(),
                container: container.spec.name.clone(),
                previous,
            }),
            ..self
        }
    }

    pub fn is_crash(&self) -> bool {
        matches!(self.cause, Cause::CrashLoop | Cause::OutOfMemory)
    }
}

pub(super) fn diagnose(
    pod: &Pod,
    memory: &PodHistory,
    around: &Surroundings<'_>,
    fatal_crashes: u32,
) -> Option<PodFault> {
    let of_container = |container| {
        cannot_start(container, memory).or_else(|| crashed(pod, container, memory, fatal_crashes))
    };
    let worst = pod
        .containers()
        .filter_map(of_container)
        .min_by_key(|fault| std::cmp::Reverse(fault.severity));
    if worst.is_some() || pod.is_ready() {
        let mut fault = worst?;
        if pod.spec.restart_policy == "Never"
            && let Some(outliving) = outliving(pod)
        {
            fault.detail += &format!("; {}", outliving.detail);
        }
        let attempt = if fault.cause == Cause::ImagePull {
            failed_pulls(pod, around)
        } else {
            None
        };
        return Some(PodFault { attempt, ..fault });
    }
    unbound_claim(pod, around)
        .or_else(|| unscheduled(pod))
        .or_else(|| outliving(pod))
        .or_else(|| cannot_be_set_up(pod, around))
        .or_else(|| not_ready(pod))
}

/// The kubelet has the pod and has started nothing. Only events say why.
pub(super) fn is_being_set_up(pod: &Pod) -> bool {
    let is_creating = |waiting: &StateDetail| {
        matches!(
            waiting.reason.as_str(),
            "ContainerCreating" | "PodInitializing"
        )
    };
    let mut containers = pod.containers().peekable();
    containers.peek().is_some()
        && containers.all(|container| {
            container
                .status
                .state
                .waiting
                .as_deref()
                .is_some_and(is_creating)
        })
}

pub(super) fn name(container: Running<'_>) -> String {
    format!(
        "{}container {}",
        if container.is_init { "init " } else { "" },
        container.spec.name
    )
}

/// A pod's status tells of a pull only at the kubelet's next round, a quarter of a minute later.
/// Its events tell at once.
fn failed_pulls(pod: &Pod, around: &Surroundings<'_>) -> Option<u64> {
    let failures = around
        .events_of(&pod.metadata.uid)
        .filter(|event| event.message.starts_with("Failed to pull image"));
    failures
        .map(|event| u64::from(event.count.unwrap_or(1)))
        .reduce(|sum, count| sum + count)
}

pub(super) fn cannot_start(container: Running<'_>, memory: &PodHistory) -> Option<PodFault> {
    let waiting = container.status.state.waiting.as_ref()?;
    let fatal_if = |fatal| {
        if fatal {
            Severity::Fatal
        } else {
            Severity::Passing
        }
    };
    let says = |message: &str| format!("{} cannot start: {message}", name(container));
    Some(match waiting.reason.as_str() {
        "InvalidImageName" => PodFault::new(
            Cause::ImagePull,
            Severity::Incurable,
            says(&waiting.message),
        ),
        "ErrImageNeverPull" => {
            PodFault::new(Cause::ImagePull, Severity::Fatal, says(&waiting.message))
        }
        "ErrImagePull" | "ImagePullBackOff" | "ImageInspectError" | "RegistryUnavailable" => {
            let kept = waiting
                .message
                .split_once("ErrImagePull: ")
                .map(|(_, error)| error);
            let error = kept
                .or(memory
                    .pull_errors
                    .get(&container.spec.name)
                    .map(String::as_str))
                .unwrap_or(&waiting.message);
            let is_lasting = pull_error::is_lasting(error, &container.spec.image);
            // Runtimes wrap the registry's answer in layers that each repeat the image's name.
            let answer = error
                .rsplit_once("\": ")
                .map_or(error, |(_, answer)| answer);
            let answer = answer
                .strip_prefix(&format!("{}: ", container.spec.image))
                .unwrap_or(answer);
            PodFault::new(
                Cause::ImagePull,
                fatal_if(is_lasting),
                format!(
                    "{} cannot pull {}: {answer}",
                    name(container),
                    container.spec.image
                ),
            )
        }
        "CreateContainerConfigError" => {
            let cache_lags = ["failed to sync", "timed out"]
                .iter()
                .any(|phrase| waiting.message.contains(phrase));
            PodFault::new(
                Cause::ConfigError,
                fatal_if(!cache_lags),
                says(&waiting.message),
            )
        }
        "CreateContainerError" => PodFault::new(
            Cause::ConfigError,
            fatal_if(waiting.message.contains("no command specified")),
            says(&waiting.message),
        ),
        _ => return None,
    })
}

pub(super) fn crashed(
    pod: &Pod,
    container: Running<'_>,
    memory: &PodHistory,
    fatal_crashes: u32,
) -> Option<PodFault> {
    let status = container.status;
    let crashes = memory.crashes_of(&container.spec.name);
    let is_down = container.crashes() > status.restart_count;
    let has_succeeded = container.runs_once && status.state.terminated.is_some() && !is_down;
    let was_looping = !status.ready && status.restart_count >= fatal_crashes;
    let is_held_by_its_probe =
        !status.ready && crashes < fatal_crashes.min(2) && memory.is_steady(&container.spec.name);
    if has_succeeded || is_held_by_its_probe || (crashes == 0 && !is_down && !was_looping) {
        return None;
    }
    let severity = match crashes {
        0 => Severity::Passing,
        _ if crashes >= fatal_crashes => Severity::Fatal,
        _ => Severity::Suspect,
    };
    let name = name(container);
    let (cause, detail) = match status
        .state
        .terminated
        .as_ref()
        .or(status.last_state.terminated.as_ref())
    {
        Some(end) if end.reason == "OOMKilled" || end.message.contains(KILLED_AT_START) => {
            let limits = memory_limits(pod, container);
            (
                Cause::OutOfMemory,
                format!("{name} runs out of memory (OOMKilled): {limits}"),
            )
        }
        Some(end) if matches!(end.reason.as_str(), "StartError" | "ContainerCannotRun") => (
            Cause::CrashLoop,
            format!("{name} cannot run: {}", end.message),
        ),
        Some(end) => (
            Cause::CrashLoop,
            format!(
                "{name} exits with code {}{}{}",
                end.exit_code,
                meaning(end.exit_code),
                killers(container, end.exit_code)
            ),
        ),
        None => (Cause::CrashLoop, format!("{name} restarts")),
    };
    Some(PodFault::new(cause, severity, detail).with_log(
        pod,
        container,
        status.state.running.is_some(),
    ))
}

pub(super) fn memory_limits(pod: &Pod, container: Running<'_>) -> String {
    let shared = |limit| format!("the pod's memory limit is {limit}, for all its containers");
    match (
        &container.spec.resources.limits.memory,
        &pod.spec.resources.limits.memory,
    ) {
        (Some(own), Some(limit)) => format!("its memory limit is {own}, and {}", shared(limit)),
        (Some(own), None) => format!("its memory limit is {own}"),
        (None, Some(limit)) => shared(limit),
        (None, None) => "it has no memory limit, so its node may have run short".to_owned(),
    }
}

/// A pod ends only when all its containers have, apart from init containers.
fn outliving(pod: &Pod) -> Option<PodFault> {
    let tasks = || {
        pod.containers()
            .filter(|container| container.runs_once && !container.is_init)
    };
    let ended = tasks().find(|container| container.status.state.terminated.is_some())?;
    let running: Vec<_> = tasks()
        .filter(|container| container.status.state.running.is_some())
        .collect();
    let first = *running.first()?;
    let detail = format!(
        "{} has ended, but the pod goes on while {} runs; a sidecar stops by itself if it is an \
         init container with restartPolicy: Always",
        name(ended),
        some_of(running.into_iter().map(name), 3)
    );
    Some(PodFault::new(Cause::NotReady, Severity::Passing, detail).with_log(pod, first, false))
}

/// The scheduler says that a claim is in the way, but neither which nor why.
pub(super) fn may_wait_for_a_claim(pod: &Pod) -> bool {
    pod.spec.node_name.is_none() && pod.claims().next().is_some()
}

fn unbound_claim(pod: &Pod, around: &Surroundings<'_>) -> Option<PodFault> {
    if !may_wait_for_a_claim(pod) {
        return None;
    }
    let refusal = pod.status.conditions.when_false("PodScheduled");
    // A claim that binds on first use is also unbound while its pod fits no node.
    let is_blamed = refusal.is_some_and(|refusal| {
        refusal.message.contains("unbound") || refusal.message.contains("VolumeBinding")
    });
    let fault = |detail: String| PodFault::new(Cause::VolumeError, Severity::Passing, detail);
    for name in pod.claims() {
        if let Some(claim) = around.claims_named(&name).next()
            && !claim.is_bound()
            && (is_blamed || claim.trouble(around).is_some())
        {
            return Some(fault(format!(
                "the claim {name} {}",
                claim.why_unbound(around)
            )));
        }
    }
    if !is_blamed || around.claims.is_some() {
        return None;
    }
    let (claims, reason) = (some_of(pod.claims(), 5), unscheduled(pod)?.detail);
    Some(fault(format!(
        "one of its claims ({claims}) is not bound, so {reason}"
    )))
}

pub(super) fn meaning(exit_code: i32) -> &'static str {
    match exit_code {
        0 => ", and should keep running",
        126 => " (not executable)",
        127 => " (command not found)",
        137 => " (SIGKILL)",
        139 => " (segmentation fault)",
        143 => " (SIGTERM)",
        _ => "",
    }
}

/// The kubelet stops a container that fails one of these probes, and the status does not say that
/// it did.
fn killers(container: Running<'_>, exit_code: i32) -> String {
    let probes = [
        ("startup", &container.spec.startup_probe),
        ("liveness", &container.spec.liveness_probe),
    ];
    let probes: Vec<String> = probes
        .iter()
        .filter_map(|(kind, probe)| Some(format!("{kind} probe ({})", describe(probe.as_ref()?))))
        .collect();
    match exit_code {
        0 | 137 | 143 if !probes.is_empty() => format!(
            "; it may be stopped for failing its {}",
            probes.join(" or ")
        ),
        _ => String::new(),
    }
}

/// Its replacement may fare better, so this only explains.
pub(super) fn ended_by_its_node(pod: &Pod) -> Option<PodFault> {
    let status =
        Some(&pod.status).filter(|status| status.phase == "Failed" && !status.reason.is_empty())?;
    Some(PodFault::new(
        Cause::NotReady,
        Severity::Passing,
        format!(
            "the node ended the pod ({}): {}",
            status.reason,
            status.message.trim()
        ),
    ))
}

pub(super) fn unscheduled(pod: &Pod) -> Option<PodFault> {
    let condition = pod.status.conditions.when_false("PodScheduled")?;
    let reason = condition
        .message
        .split(" preemption:")
        .next()
        .unwrap_or_default();
    Some(PodFault::new(
        Cause::Unschedulable,
        Severity::Passing,
        format!("no node takes the pod: {reason}"),
    ))
}

pub(super) fn cannot_be_set_up(pod: &Pod, around: &Surroundings<'_>) -> Option<PodFault> {
    // Pulling begins only after the volumes are mounted, so it outdates their failures.
    if !is_being_set_up(pod)
        || around
            .last_event(&pod.metadata.uid, &["Pulling", "Pulled"])
            .is_some()
    {
        return None;
    }
    let event = around.last_event(
        &pod.metadata.uid,
        &[
            "FailedMount",
            "FailedAttachVolume",
            "FailedCreatePodSandBox",
        ],
    )?;
    let message = event.message.to_lowercase();
    // Every new namespace lacks kube-root-ca.crt for a moment.
    let names_config = ["secret \"", "configmap \""]
        .iter()
        .any(|phrase| message.contains(phrase))
        && !message.contains("kube-root-ca.crt");
    Some(
        if (names_config && message.contains("not found"))
            || message.contains("references non-existent")
        {
            PodFault {
                attempt: event.count.map(u64::from),
                ..PodFault::new(Cause::ConfigError, Severity::Fatal, &event.message)
            }
        } else if event.reason == "FailedCreatePodSandBox" {
            no_sandbox(pod, event)
        } else {
            PodFault::new(Cause::VolumeError, Severity::Passing, &event.message)
        },
    )
}

fn no_sandbox(pod: &Pod, event: &Event) -> PodFault {
    // Each try has an ID of its own, which would keep pods from being grouped.
    let is_id = |word: &&str| word.chars().filter(char::is_ascii_hexdigit).count() >= 64;
    let words: Vec<&str> = event
        .message
        .split(' ')
        .filter(|word| !is_id(word))
        .collect();
    let detail = format!(
        "the node cannot create the pod's sandbox: {}",
        words.join(" ")
    );
    if !event.message.contains(KILLED_AT_START) {
        return PodFault::new(Cause::NotReady, Severity::Passing, detail);
    }
    let limit = match &pod.spec.resources.limits.memory {
        Some(limit) => format!("the pod's memory limit ({limit})"),
        None => "the sum of its containers' memory limits".to_owned(),
    };
    PodFault::new(
        Cause::OutOfMemory,
        Severity::Fatal,
        format!("{limit} is too low: {detail}"),
    )
}

pub(super) fn not_ready(pod: &Pod) -> Option<PodFault> {
    let passing = |detail: String| PodFault::new(Cause::NotReady, Severity::Passing, detail);
    if let Some(container) = pod
        .containers()
        .find(|container| container.status.state.running.is_some() && !container.status.ready)
    {
        let state = match &container.spec.readiness_probe {
            _ if container.is_init && container.runs_once => "has not finished".to_owned(),
            _ if container.status.started == Some(false)
                && let Some(probe) = &container.spec.startup_probe =>
            {
                format!("has not passed its startup probe ({})", describe(probe))
            }
            Some(probe) => format!("has not passed its readiness probe ({})", describe(probe)),
            None => "is not ready".to_owned(),
        };
        let earlier = container.status.last_state.terminated.as_ref();
        let earlier = earlier
            .map(|end| {
                format!(
                    ", and its last run ended with code {} ({})",
                    end.exit_code, end.reason
                )
            })
            .unwrap_or_default();
        return Some(
            passing(format!("{} {state}{earlier}", name(container)))
                .with_log(pod, container, false),
        );
    }
    if pod.status.phase != "Running" {
        return Some(passing(
            if pod.spec.node_name.is_some() {
                "the pod is starting"
            } else {
                "the pod is not scheduled yet"
            }
            .to_owned(),
        ));
    }
    let is_down = |container: &Running<'_>| {
        container.status.state.running.is_none() && !(container.is_init && container.runs_once)
    };
    if let Some(container) = pod.containers().find(is_down) {
        let state = match &container.status.state.waiting {
            Some(waiting) => format!("waits: {} {}", waiting.reason, waiting.message),
            None => "has ended".to_owned(),
        };
        return Some(passing(format!("{} {}", name(container), state.trim_end())));
    }
    let gate = pod.spec.readiness_gates.iter().find(|gate| {
        pod.status
            .conditions
            .when_true(&gate.condition_type)
            .is_none()
    });
    Some(passing(match gate {
        Some(gate) => format!("the readiness gate {} is not true", gate.condition_type),
        None => "the pod is not ready although its containers are: its node may be lost".to_owned(),
    }))
}

fn describe(probe: &Probe) -> String {
    let port = |endpoint: &Endpoint| {
        endpoint
            .port
            .as_str()
            .map_or_else(|| endpoint.port.to_string(), str::to_owned)
    };
    match (&probe.http_get, &probe.tcp_socket, &probe.grpc) {
        (Some(http), ..) => format!(
            "GET {} on port {}",
            http.path.split('?').next().unwrap_or_default(),
            port(http)
        ),
        (_, Some(tcp), _) => format!("TCP port {}", port(tcp)),
        (.., Some(grpc)) => format!("gRPC port {}", port(grpc)),
        _ => "a command".to_owned(),
    }
}
