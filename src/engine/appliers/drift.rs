//! Waits until the live objects are those of a release, while another run may be applying it.

use std::time::Duration;

use futures::future::try_join_all;
use tokio::time::{Instant, sleep};

use super::applier::Released;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::decide::machine::Failure;
use crate::domain::{Cause, Desired, Outcome};
use crate::engine::step_log::StepLog;
use crate::engine::targets::Targets;

const POLL: Duration = Duration::from_secs(1);

/// How the live objects differ from a release.
pub struct Drift {
    pub message: String,
    /// Something may still be at work on the release.
    pub is_under_way: bool,
}

/// In each target that names no workloads of its own. `help` says how to mend drift that stays.
pub async fn wait_until_gone(
    released: &impl Released,
    targets: &Targets,
    log: &StepLog,
    desired: &Desired,
    timeout: Duration,
    help: &str,
) -> Result<(), Failure> {
    let give_up = Instant::now() + timeout;
    let wait_in = async |target: &ResolvedTarget| {
        while let Some(drift) = released.drift_in(target, desired).await? {
            if !drift.is_under_way || Instant::now() + POLL > give_up {
                let outcome = if drift.is_under_way {
                    Outcome::TimedOut
                } else {
                    Outcome::Failed
                };
                return Err(Failure {
                    help: Some(help.to_owned()),
                    ..Failure::new(outcome, Some(Cause::NeverArrived), drift.message)
                });
            }
            sleep(POLL).await;
        }
        // What was seen to be ready may have been the release before this one.
        let awaited = released.recorded_in(target, desired).await?;
        let left = give_up.saturating_duration_since(Instant::now());
        let waited = targets.wait_for(target, &awaited, left, log).await;
        waited.map_err(|(failure, _)| failure)
    };
    try_join_all(targets.of_release().map(wait_in))
        .await
        .map(drop)
}
