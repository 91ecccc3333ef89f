use tokio::sync::watch;

use crate::domain::{Cause, Outcome, Problem};

/// Lets an apply stop between two writes, so that none is left on its way to the server.
#[derive(Default)]
pub struct AbortFlag(watch::Sender<bool>);

impl AbortFlag {
    pub fn set(&self, is_aborted: bool) {
        self.0.send_replace(is_aborted);
    }

    pub fn check(&self) -> Result<(), Problem> {
        if *self.0.borrow() {
            Err(aborted())
        } else {
            Ok(())
        }
    }

    /// Ends once the flag is set.
    pub async fn wait(&self) -> Problem {
        drop(self.0.subscribe().wait_for(|is_aborted| *is_aborted).await);
        aborted()
    }
}

fn aborted() -> Problem {
    Problem::caused(
        Outcome::Cancelled,
        Cause::Cancelled,
        "the apply was stopped",
    )
}
