//! What a snapshot of a pod cannot tell: how it has behaved since the step began.

use std::collections::HashMap;
use std::time::Duration;

use super::Clock;
use super::objects::{Pod, Running};
use crate::domain::{Cause, Moment};

/// Since when something has held without a break.
#[derive(Debug)]
pub(super) struct Streak<T>(Option<(T, Moment)>);

impl<T> Default for Streak<T> {
    fn default() -> Self {
        Self(None)
    }
}

impl<T: PartialEq> Streak<T> {
    pub fn since(&mut self, state: Option<T>, now: Moment) -> Option<Moment> {
        if self.0.as_ref().map(|(held, _)| held) != state.as_ref() {
            self.0 = state.map(|state| (state, now));
        }
        self.0.as_ref().map(|(_, since)| *since)
    }
}

#[derive(Debug, Default)]
struct ContainerHistory {
    name: String,
    crashes: u32,
    before_the_step: u32,
    /// Those from before the step, and those that it has lived down.
    forgiven: u32,
    /// It had crashed and was not ready when the step began. One more crash shows that it is the
    /// same loop.
    was_looping: bool,
    ready_since: Option<Moment>,
    /// The run that is up has lasted for `settle`.
    is_steady: bool,
    /// The run that is up, by its restart count, and when it will have been up for `settle`.
    settles: Option<(u32, Moment)>,
}

impl ContainerHistory {
    fn forgive(&mut self) {
        self.forgiven = self.crashes;
        self.was_looping = false;
    }
}

#[derive(Debug, Default)]
pub(super) struct PodHistory {
    containers: Vec<ContainerHistory>,
    ready: Streak<u32>,
    ready_since: Option<Moment>,
    pub running: Streak<()>,
    pub suspect: Streak<Cause>,
    /// Before Kubernetes 1.32, the kubelet drops the reason from its back-off message.
    pub pull_errors: HashMap<String, String>,
    pub attempt: Streak<u64>,
}

pub(super) struct Observation {
    pub clock: Clock,
    pub settle: Duration,
    /// The pod was there before this step.
    pub first: bool,
    /// Crashes are no longer forgotten once the rollout has been complete.
    pub forgiving: bool,
}

impl PodHistory {
    pub fn update(&mut self, pod: &Pod, observation: &Observation) {
        for container in pod.containers() {
            self.update_container(container, observation);
        }
        let restarts = pod
            .containers()
            .map(|container| container.status.restart_count)
            .sum();
        self.ready_since = self
            .ready
            .since(pod.is_ready().then_some(restarts), observation.clock.now);
    }

    fn update_container(&mut self, container: Running<'_>, observation: &Observation) {
        let Running { spec, status, .. } = container;
        let index = self
            .containers
            .iter()
            .position(|known| known.name == spec.name)
            .unwrap_or_else(|| {
                let forgiven = if observation.first {
                    container.crashes()
                } else {
                    0
                };
                // Most pods have one container, and a push alone would make room for four.
                self.containers.reserve_exact(1);
                self.containers.push(ContainerHistory {
                    name: spec.name.clone(),
                    before_the_step: forgiven,
                    forgiven,
                    was_looping: forgiven > 0 && !status.ready,
                    ..ContainerHistory::default()
                });
                self.containers.len() - 1
            });
        let memory = &mut self.containers[index];
        // Before this look's crashes are counted: they came after the time spent ready.
        if observation.forgiving
            && memory
                .ready_since
                .is_some_and(|since| observation.clock.now.since(since) >= observation.settle)
        {
            memory.forgive();
        }
        let has_crashed_again = container.crashes() > memory.crashes.max(memory.before_the_step);
        if has_crashed_again && memory.was_looping {
            memory.forgiven = 0;
        }
        memory.crashes = memory.crashes.max(container.crashes());
        if !status.ready {
            memory.ready_since = None;
        } else if has_crashed_again || memory.ready_since.is_none() {
            memory.ready_since = Some(observation.clock.now);
        }
        memory.settles = status
            .state
            .running
            .as_ref()
            .map(|run| match memory.settles {
                Some(known) if known.0 == status.restart_count => known,
                _ => {
                    // A node's clock is trusted only for what happened before mfd looked. Its times
                    // have whole seconds.
                    let age = match run.started_at {
                        Some(start) if observation.first => observation
                            .clock
                            .cluster
                            .duration_since(start)
                            .try_into()
                            .ok(),
                        _ => None,
                    };
                    let left = (observation.settle + Duration::from_secs(1))
                        .saturating_sub(age.unwrap_or_default())
                        .min(observation.settle);
                    (
                        status.restart_count,
                        if left.is_zero() {
                            Moment::default()
                        } else {
                            observation.clock.now + left
                        },
                    )
                }
            });
        memory.is_steady = memory
            .settles
            .is_some_and(|(_, at)| at <= observation.clock.now);
        if let Some(waiting) = status
            .state
            .waiting
            .as_ref()
            .filter(|waiting| waiting.reason == "ErrImagePull")
        {
            self.pull_errors
                .insert(spec.name.clone(), waiting.message.clone());
        }
    }

    pub fn forgive(&mut self) {
        for container in &mut self.containers {
            container.forgive();
        }
    }

    pub fn is_steady(&self, container: &str) -> bool {
        self.containers
            .iter()
            .any(|known| known.name == container && known.is_steady)
    }

    pub fn crashes_of(&self, container: &str) -> u32 {
        self.containers
            .iter()
            .find(|known| known.name == container)
            .map_or(0, |known| known.crashes - known.forgiven)
    }

    pub fn has_crashed(&self) -> bool {
        self.containers
            .iter()
            .any(|known| known.crashes > known.before_the_step)
    }

    pub fn crashes(&self) -> u32 {
        self.containers
            .iter()
            .map(|known| known.crashes - known.forgiven)
            .max()
            .unwrap_or(0)
    }

    /// When a ready pod counts as available. Being ready says nothing about a container with no
    /// probe, and little about one that has just crashed.
    pub fn available_at(&self, pod: &Pod, settle: Duration) -> Option<Moment> {
        let ready_since = self.ready_since?;
        let mut at = if self.crashes() > 0 && !settle.is_zero() {
            ready_since + settle
        } else {
            Moment::default()
        };
        let is_unproven = |container: &Running<'_>| {
            container.spec.readiness_probe.is_none() || container.status.restart_count > 0
        };
        for container in pod
            .containers()
            .filter(|container| !container.runs_once)
            .filter(is_unproven)
        {
            at = at.max(
                self.containers
                    .iter()
                    .find(|known| known.name == container.spec.name)?
                    .settles?
                    .1,
            );
        }
        Some(at)
    }
}
