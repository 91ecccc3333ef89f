//! Watches a task's pod, and its input, until one of them decides how the task ends.

use std::pin::{Pin, pin};
use std::sync::Arc;

use tokio::sync::watch;

use super::input::Undelivered;
use super::pod::PodRef;
use crate::adapters::kubernetes::attach::StdinWriter;
use crate::adapters::kubernetes::log::Writer;
use crate::adapters::kubernetes::{ApiError, PodSecrets, PodUpdate, PodWatch};
use crate::adapters::runner::{Console, clock};
use crate::decide::deadline::{Deadline, Due};
use crate::decide::verdict::Clock;
use crate::decide::verdict::task::{Begun, Ending, TaskTracker};
use crate::domain::{Cause, Moment, Outcome};

/// For a task with only a part of its input. Zero would forget the pod without waiting for the
/// node.
pub const NO_GRACE: u32 = 1;

/// What the input and the output need to know of the pod.
#[derive(Debug, Default)]
pub struct Progress {
    pub begun: Vec<Begun>,
    /// The task has its ending, though its container may still run.
    pub is_over: bool,
}

impl Progress {
    pub fn writer(&self, index: usize) -> Writer {
        match self.begun.get(index) {
            Some(begun) if begun.has_ended => Writer::Ended,
            _ if self.is_over => Writer::GivenUp,
            _ => Writer::Running,
        }
    }
}

#[derive(Default)]
pub struct Followed {
    /// The task has had all the input that it would take.
    pub input_is_settled: bool,
    held_open: Option<StdinWriter>,
    secrets: Arc<PodSecrets>,
}

impl Followed {
    pub fn new(secrets: Arc<PodSecrets>) -> Self {
        Self {
            secrets,
            ..Self::default()
        }
    }

    pub async fn follow(
        &mut self,
        console: &Console,
        pod_ref: &PodRef,
        uid: &str,
        tracker: TaskTracker,
        mut delivery: Pin<&mut impl Future<Output = Result<bool, Undelivered>>>,
        progress: &watch::Sender<Progress>,
    ) -> Ending {
        let finish = || progress.send_modify(|progress| progress.is_over = true);
        let secrets = self.secrets.clone();
        let mut watched = pin!(watch_pod(
            console, pod_ref, uid, &secrets, tracker, progress
        ));
        let (ending, delivered) = tokio::select! {
            biased;
            delivered = &mut delivery => (None, delivered),
            ending = &mut watched => {
                finish();
                // Only a success could be undone by what became of the input.
                if ending.outcome != Outcome::Succeeded {
                    return ending;
                }
                (Some(ending), delivery.await)
            }
        };
        let ending = match delivered {
            Ok(was_all_sent) => {
                self.input_is_settled = true;
                if !was_all_sent {
                    console.say("the task did not take all of its input");
                }
                match ending {
                    Some(ending) => ending,
                    None => watched.await,
                }
            }
            Err(undelivered) => {
                self.held_open = undelivered.connection;
                // At once, and before its output is drained. A failure shows when the deletion is
                // repeated.
                drop(pod_ref.delete(Some(NO_GRACE)).await);
                Ending {
                    exit_code: ending.and_then(|ending| ending.exit_code),
                    ..undelivered.ending
                }
            }
        };
        finish();
        ending
    }
}

async fn watch_pod(
    console: &Console,
    pod_ref: &PodRef,
    uid: &str,
    secrets: &PodSecrets,
    mut tracker: TaskTracker,
    progress: &watch::Sender<Progress>,
) -> Ending {
    let mut watch = PodWatch::start(
        pod_ref.cluster.clone(),
        &pod_ref.namespace,
        &pod_ref.name,
        uid,
    );
    let mut deadline = Deadline::new(tracker.deadline());
    let (mut confirmed, mut asked) = (Moment::default(), Moment::default());
    let mut blindness: Option<ApiError> = None;
    loop {
        // The tracker's other timers need a fresh read too, but can do without one.
        let timer = Some(tracker.confirm_at()).filter(|at| asked < *at && *at < deadline.at);
        let update = tokio::select! {
            update = watch.next() => update,
            () = clock::sleep_until(timer) => {
                asked = clock::now();
                watch.read_afresh();
                continue;
            }
            () = clock::sleep_until(Some(deadline.next_wake())) => {
                match deadline.wake(clock::now()) {
                    Due::ReadAfresh => watch.read_afresh(),
                    Due::Unconfirmed => return unseen(blindness),
                }
                continue;
            }
        };
        let is_withheld = secrets.withheld.is_some() && matches!(update, PodUpdate::Events(_));
        let notification = match update {
            PodUpdate::Pod(change, read_at) => {
                (confirmed, blindness) = (read_at.unwrap_or(confirmed), None);
                tracker.absorb_pod(
                    change,
                    Clock {
                        now: clock::now(),
                        confirmed,
                        cluster: pod_ref.cluster.time(),
                    },
                )
            }
            PodUpdate::Events(change) => tracker.absorb_events(change, clock::now()),
            PodUpdate::Blind(error) => {
                let line = format!("cannot see the pod, and will keep trying: {error}");
                Vec::from_iter(blindness.replace(error).is_none().then_some(line))
            }
        };
        if !is_withheld {
            for line in &notification {
                console.say(secrets.hide(line));
            }
        }
        progress.send_modify(|progress| progress.begun = tracker.begun().to_vec());
        if let Some(ending) = tracker.ending(confirmed) {
            return ending;
        }
    }
}

fn unseen(error: Option<ApiError>) -> Ending {
    let cause = error
        .as_ref()
        .map_or(Cause::ClusterUnreachable, ApiError::cause);
    let why = error.map_or_else(
        || "the API server does not answer".to_owned(),
        |error| error.to_string(),
    );
    Ending::new(
        Outcome::Unknown,
        Some(cause),
        format!("the timeout ran out, and the pod cannot be seen: {why}"),
    )
    .help("The task may have finished: look at its pod before you run it again.")
}
