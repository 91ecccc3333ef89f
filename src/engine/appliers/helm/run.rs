//! One run of Helm under the lease. It is a task of its own, since it goes on while the step
//! watches.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{Notify, watch};

use super::lease::Lease;
use crate::adapters::runner::{Console, Output, Program, Scratch};
use crate::domain::{Cause, Outcome, Problem, clip};
use crate::engine::appliers::release::api::without_values;

const TOKEN_RENEWAL: Duration = Duration::from_secs(30);

/// What Helm is to do.
pub struct Job {
    pub program: Program,
    /// It holds the kubeconfig and the values.
    pub files: Scratch,
}

#[derive(Clone)]
pub struct Run {
    stop: Arc<Notify>,
    result: watch::Receiver<Option<Result<(), Problem>>>,
}

impl Run {
    pub fn start(job: Job, lease: Lease, console: Console) -> Self {
        let (stop, (tell, result)) = (Arc::new(Notify::new()), watch::channel(None));
        let run = Self {
            stop: stop.clone(),
            result,
        };
        tokio::spawn(async move {
            let result = supervise(job.program, &job.files, &lease, &stop).await;
            if let Err(fault) = lease.release().await {
                console.warn(format!("{}\n{}", fault.message, fault.help));
            }
            drop(job.files);
            tell.send_replace(Some(result));
        });
        run
    }

    pub fn has_ended(&self) -> bool {
        self.result.borrow().is_some()
    }

    pub async fn ended(&self) -> Result<(), Problem> {
        let result = self
            .result
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|result| result.clone());
        result.unwrap_or_else(|| Err(stopped()))
    }

    pub async fn stop(&self) {
        self.stop.notify_one();
        drop(self.ended().await);
    }
}

fn stopped() -> Problem {
    Problem::caused(Outcome::Cancelled, Cause::Cancelled, "Helm was stopped")
}

async fn supervise(
    program: Program,
    files: &Scratch,
    lease: &Lease,
    stop: &Notify,
) -> Result<(), Problem> {
    let renew_token = async {
        loop {
            tokio::time::sleep(TOKEN_RENEWAL).await;
            drop(
                lease
                    .store
                    .api()
                    .target
                    .cluster
                    .write_kubeconfig(files)
                    .await,
            );
        }
    };
    let mut why = None;
    let output = program
        .without_output()
        .run_until(async {
            why = tokio::select! {
                () = stop.notified() => Some(stopped()),
                lost = lease.lost() => Some(lost),
                never = renew_token => never,
            };
        })
        .await?;
    if output.has_succeeded {
        return Ok(());
    }
    Err(why.unwrap_or_else(|| failure_of(&output)))
}

pub fn failure_of(output: &Output) -> Problem {
    let said = output.error();
    let says = |phrases: &[&str]| phrases.iter().any(|phrase| said.contains(phrase));
    let message = if says(&[
        "kind Secret",
        "Kind=Secret",
        "Secret \"",
        "Secret in version",
    ]) && !says(&[" is forbidden: User ", "invalid ownership metadata"])
    {
        format!("Helm failed: {}", without_values(said))
    } else {
        format!("Helm failed: {}", clip(said, 4000))
    };
    if says(&["cluster unreachable"]) {
        Problem::caused(Outcome::Unknown, Cause::ClusterUnreachable, message)
    } else if says(&["context deadline exceeded", "timed out waiting"]) {
        Problem::caused(Outcome::TimedOut, Cause::NotReady, message)
    } else {
        Problem {
            help: "correct what Helm names".to_owned(),
            ..Problem::caused(Outcome::Failed, Cause::ApplyRejected, message)
        }
    }
}
