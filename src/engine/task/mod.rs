//! A one-off task's life: its pod is created, followed, explained and deleted.

mod follow;
mod input;
mod output;
mod pod;

use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use follow::{Followed, Progress};
pub use input::Input;
pub use pod::{PATIENCE, PodRef};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::time::timeout;

use crate::adapters::kubernetes::{PodSecrets, evidence};
use crate::adapters::runner::clock;
use crate::decide::verdict::task::{Ending, TaskTracker};
use crate::domain::{
    Cause, Evidence, Finding, Moment, Outcome, Problem, TargetView, Verdict, WorkloadView,
};
use crate::engine::session::Session;
use crate::render::task::TaskPod;
use crate::report::{StepReport, TaskReport};

const JOURNAL_TOPIC: &str = "task";
/// A runner kills a cancelled step within seconds.
const HURRIED: Duration = Duration::from_secs(3);
/// How long mfd waits for a task that it has stopped to be gone.
const STOPPING: Duration = Duration::from_secs(60);

pub struct Task {
    pub pod_ref: PodRef,
    pub pod: TaskPod,
    pub input: Option<Input>,
    pub timeout: Duration,
    pub fail_after: Duration,
    pub pod_logs: bool,
}

/// The journal's entry for a pod that may exist.
#[derive(Serialize, Deserialize)]
struct Leftover {
    context: String,
    namespace: String,
    name: String,
}

fn cancelled() -> Ending {
    Ending::new(
        Outcome::Cancelled,
        Some(Cause::Cancelled),
        "the run was cancelled",
    )
    .help("The task may have done part of its work.")
}

impl Task {
    pub async fn run(mut self, session: &Session) -> StepReport {
        let (began, input) = (clock::now(), self.input.take());
        let PodRef {
            cluster,
            namespace,
            name,
        } = &self.pod_ref;
        let leftover = Leftover {
            context: cluster.context.clone(),
            namespace: namespace.clone(),
            name: name.clone(),
        };
        if let Err(error) = session.journal.write(JOURNAL_TOPIC, "", &leftover) {
            session.console.warn(format!(
                "cannot write the journal, so the post step will not delete the pod: {error}"
            ));
        }
        let spec = &self.pod.manifest["spec"];
        let secrets = Arc::new(PodSecrets::of_spec(cluster, namespace, spec).await);
        let mut report = match self.create(session).await {
            Ok(uid) => self.attend(session, &uid, input, &secrets, began).await,
            Err((ending, may_exist)) => {
                let is_deleted = !may_exist || self.remove(session, None, false).await;
                // With no timeline, the report says that nothing was changed.
                let timeline =
                    Vec::from_iter(may_exist.then(|| (0.0, format!("asked for pod/{name}"))));
                StepReport {
                    timeline,
                    ..self.report(ending, true, is_deleted)
                }
            }
        };
        report.seconds = clock::now().since(began).as_secs_f64();
        // After a signal the post step looks again: a creation may still have been on its way.
        if report.task.as_ref().is_some_and(|task| task.pod_is_deleted)
            && !session.signals.has_come()
        {
            drop(session.journal.write(JOURNAL_TOPIC, "", &None::<Leftover>));
        }
        report
    }

    /// Returns the pod's UID, or why not and whether the pod may exist all the same.
    async fn create(&self, session: &Session) -> Result<String, (Ending, bool)> {
        let mut creation = pin!(self.pod_ref.create(&self.pod.manifest));
        tokio::select! {
            created = &mut creation => {
                created.map_err(|error| (self.pod_ref.refusal(&error).into(), error.is_transient()))
            }
            () = session.signals.reach(1) => {
                // Or the deletion could overtake it.
                drop(timeout(HURRIED, creation).await);
                Err((cancelled(), true))
            }
        }
    }

    async fn attend(
        &self,
        session: &Session,
        uid: &str,
        input: Option<Input>,
        secrets: &Arc<PodSecrets>,
        began: Moment,
    ) -> StepReport {
        let (console, pod_ref, container) =
            (&session.console, &self.pod_ref, self.pod.container.as_str());
        console.say(format!(
            "created pod/{} in {}/{}",
            pod_ref.name, pod_ref.cluster.context, pod_ref.namespace
        ));
        for note in &self.pod.notes {
            console.warn(note);
        }
        let ((progress, seen), has_input) = (watch::channel(Progress::default()), input.is_some());
        let tracker = TaskTracker::new(container, self.timeout, self.fail_after, clock::now());
        // It outlives the deletion: dropped, it would end the input, and the task would go on with
        // a part of it.
        let mut delivery = pin!(async {
            match input {
                Some(input) => input::deliver(input, pod_ref, container, seen.clone()).await,
                None => Ok(true),
            }
        });
        let mut followed = Followed::new(secrets.clone());
        let whole_life = async {
            let (ending, relayed) = tokio::join!(
                followed.follow(console, pod_ref, uid, tracker, delivery.as_mut(), &progress),
                output::relay(console, pod_ref, container, secrets, seen.clone()),
            );
            let ending = match relayed.write_error {
                Some(error) if ending.outcome == Outcome::Succeeded => Ending {
                    exit_code: ending.exit_code,
                    ..Ending::new(
                        Outcome::Failed,
                        None,
                        format!("the task succeeded, but its output could not be written: {error}"),
                    )
                },
                _ => ending,
            };
            (
                self.evidence(uid, &ending, began).await,
                ending,
                relayed.is_whole,
            )
        };
        let (evidence, ending, output_is_whole) = tokio::select! {
            ended = whole_life => ended,
            () = session.signals.reach(1) => (Vec::new(), cancelled(), false),
        };
        let ended_at = clock::now().since(began).as_secs_f64();
        let is_running = progress.borrow().begun.iter().any(|begun| !begun.has_ended);
        let grace = (has_input && !followed.input_is_settled).then_some(follow::NO_GRACE);
        let is_deleted = self.remove(session, grace, is_running).await;
        let timeline = vec![
            (0.0, format!("created pod/{}", pod_ref.name)),
            (ended_at, ending.message.clone()),
        ];
        StepReport {
            evidence,
            timeline,
            ..self.report(ending, output_is_whole, is_deleted)
        }
    }

    /// It is gone with the pod, so it is fetched first.
    async fn evidence(&self, uid: &str, ending: &Ending, began: Moment) -> Vec<Evidence> {
        let (Outcome::Failed | Outcome::TimedOut, Some(cause)) = (ending.outcome, ending.cause)
        else {
            return Vec::new();
        };
        let PodRef {
            cluster,
            namespace,
            name,
        } = &self.pod_ref;
        let workload = WorkloadView {
            name: format!("pod/{name}"),
            verdict: Verdict::Failed,
            cause: Some(cause),
            message: ending.message.clone(),
            findings: vec![Finding {
                cause,
                detail: ending.message.clone(),
                pods: Vec::new(),
                log: ending.log.clone(),
            }],
            uids: vec![uid.to_owned()],
            ..WorkloadView::default()
        };
        let workloads = vec![Arc::new(workload)];
        let view = TargetView {
            context: cluster.context.clone(),
            namespace: namespace.clone(),
            workloads,
            ..TargetView::default()
        };
        let scope = evidence::Scope {
            age: clock::now().since(began),
            pod_logs: self.pod_logs,
        };
        let mut found = evidence::gather(&[(cluster.clone(), view)], scope).await;
        found.retain(|evidence| !(evidence.events.is_empty() && evidence.logs.is_empty()));
        found
    }

    /// Whether the cluster has accepted the deletion.
    async fn remove(&self, session: &Session, grace: Option<u32>, waits: bool) -> bool {
        let (console, pod_ref, signals) = (&session.console, &self.pod_ref, &session.signals);
        // An action leaves the rest to its post step. Elsewhere it takes a second signal to leave.
        let leave = async || {
            signals
                .reach(if session.journal.is_kept { 1 } else { 2 })
                .await
        };
        let deleted = tokio::select! {
            deleted = pod_ref.delete(grace) => deleted.map_err(|error| error.to_string()),
            () = async { leave().await; tokio::time::sleep(HURRIED).await } => {
                Err("there was no time left".to_owned())
            }
        };
        if let Err(why) = &deleted {
            console.warn(format!("cannot delete pod/{}: {why}", pod_ref.name));
        } else if waits {
            console.say(format!("stopping pod/{}", pod_ref.name));
            tokio::select! {
                () = wait_until_gone(session, pod_ref) => {}
                () = leave() => {}
            }
        }
        deleted.is_ok()
    }

    fn report(&self, ending: Ending, output_is_whole: bool, pod_is_deleted: bool) -> StepReport {
        let PodRef {
            cluster,
            namespace,
            name,
        } = &self.pod_ref;
        let task = TaskReport {
            context: cluster.context.clone(),
            namespace: namespace.clone(),
            pod: name.clone(),
            container: self.pod.container.clone(),
            exit_code: ending.exit_code,
            output_is_whole,
            pod_is_deleted,
        };
        StepReport {
            cause: ending.cause,
            help: ending.help,
            aftermath: (!pod_is_deleted).then(|| {
                "The pod may still be there. It stops by itself soon after the timeout.".to_owned()
            }),
            next: Vec::from_iter((!pod_is_deleted).then(|| self.pod_ref.how_to_delete())),
            task: Some(task),
            ..StepReport::new("run", None, ending.outcome, ending.message)
        }
    }
}

async fn wait_until_gone(session: &Session, pod_ref: &PodRef) {
    if timeout(STOPPING, pod_ref.gone()).await.is_err() {
        session.console.warn(format!(
            "pod/{} is deleted, and may still be shutting down",
            pod_ref.name
        ));
    }
}

/// The post step: deletes the pod of a main step that was cancelled or killed.
pub async fn clean_up(session: &Session) -> Result<(), Problem> {
    let Some(Leftover {
        context,
        namespace,
        name,
    }) = session.journal.read(JOURNAL_TOPIC, "")
    else {
        return Ok(());
    };
    let pod_ref = PodRef {
        cluster: session.clusters.get(Some(&context)).await?,
        namespace,
        name,
    };
    pod_ref.delete(None).await.map_err(|error| Problem {
        help: format!("run {}", pod_ref.how_to_delete().command),
        ..error.problem(&pod_ref.cluster, format!("delete pod/{}", pod_ref.name))
    })?;
    wait_until_gone(session, &pod_ref).await;
    session.console.say(format!("deleted pod/{}", pod_ref.name));
    Ok(())
}
