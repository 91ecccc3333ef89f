//! Waits until the live objects are those of a release, while another run may be applying it.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use crate::decide::machine::Failure;
use crate::domain::{Cause, Outcome, Problem};

const POLL: Duration = Duration::from_secs(2);

/// How the live objects differ from a release.
pub struct Drift {
    pub message: String,
    /// Something may still be at work on the release.
    pub is_under_way: bool,
}

/// `help` says how to mend drift that stays.
pub async fn wait_until_gone(
    look: impl AsyncFn() -> Result<Option<Drift>, Problem>,
    give_up: Instant,
    help: &str,
) -> Result<(), Failure> {
    while let Some(drift) = look().await? {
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
    Ok(())
}
