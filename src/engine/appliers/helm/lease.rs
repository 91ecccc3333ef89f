//! One run at a time has Helm work on a release. Helm records no sign of life, so the lease is also
//! how the next run knows that a pending revision is dead.

use std::time::Duration;

use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use super::store::{LeaseState, Store};
use crate::adapters::runner::random_token;
use crate::decide::helm::{Entry, Past};
use crate::decide::release::Heading;
use crate::domain::{Cause, Fence, Outcome, Problem};
use crate::engine::appliers::abort::AbortFlag;
use crate::engine::step_log::StepLog;

const SECONDS: u64 = 20;
/// A run that has not renewed for this long stops Helm, before another can take the lease.
const SILENCE: Duration = Duration::from_secs(13);
const RENEWAL: Duration = Duration::from_secs(3);
const POLL: Duration = Duration::from_millis(500);

pub struct Lease {
    pub store: Store,
    holder: String,
    renewing: JoinHandle<()>,
    loss: watch::Receiver<Option<Problem>>,
}

impl Lease {
    /// Waits for the run that has it. The fence goes on at once, which tells an older run to stop.
    pub async fn acquire(
        store: Store,
        fence: Fence,
        patience: Duration,
        abort: &AbortFlag,
        log: &StepLog,
    ) -> Result<Self, Problem> {
        let (holder, give_up) = (
            random_token(),
            Instant::now() + patience + Duration::from_secs(SECONDS),
        );
        let mut has_told = false;
        loop {
            abort.check()?;
            let mut lease = store.lease().await?;
            let written = lease.fences.written_by(&fence.owner).cloned();
            fence.check(written.as_ref(), &format!("Helm release {}", store.release))?;
            lease.fences = lease.fences.with(&fence);
            let now = store.api().target.cluster.time();
            // It is this run's own if the reply to its write was lost.
            if lease.holder().is_none_or(|other| other == holder) || lease.ends() < Some(now) {
                let past = Past {
                    ledger: lease.ledger.clone(),
                    lease_ends: lease.ends(),
                    ..store.revisions().await?
                };
                lease.ledger = past.settled_ledger();
                lease.hold(Some(&holder), now, SECONDS);
                if store.save(lease).await? {
                    return Ok(Self::renewed(store, holder, fence));
                }
            } else if written.as_ref() != Some(&fence.time) {
                store.save(lease).await?;
            } else if !has_told {
                log.say(format!(
                    "waiting for another run to let go of Helm release {}",
                    store.release
                ));
                has_told = true;
            }
            if Instant::now() > give_up {
                return Err(Problem::new(
                    Outcome::TimedOut,
                    format!("another run still has Helm release {}", store.release),
                    "run again once it has ended",
                ));
            }
            sleep(POLL).await;
        }
    }

    fn renewed(store: Store, holder: String, fence: Fence) -> Self {
        let (tell, loss) = watch::channel(None);
        let renewing = tokio::spawn({
            let (store, holder) = (store.clone(), holder.clone());
            async move {
                loop {
                    sleep(RENEWAL).await;
                    let renewal = store.update_lease(|lease| {
                        check_is_held(lease, &holder)?;
                        if let Err(superseded) = fence.check(
                            lease.fences.written_by(&fence.owner),
                            &format!("Helm release {}", store.release),
                        ) {
                            tell.send_replace(Some(superseded));
                        }
                        lease.hold(Some(&holder), store.api().target.cluster.time(), SECONDS);
                        Ok(())
                    });
                    let silent = || {
                        Problem::caused(
                            Outcome::Unknown,
                            Cause::ClusterUnreachable,
                            "Helm was stopped, since the release's lease could not be renewed",
                        )
                    };
                    if let Err(problem) = timeout(SILENCE, renewal)
                        .await
                        .unwrap_or_else(|_| Err(silent()))
                    {
                        tell.send_replace(Some(problem));
                        return;
                    }
                }
            }
        });
        Self {
            store,
            holder,
            renewing,
            loss,
        }
    }

    /// Ends once a newer run wants the release, or another has taken it.
    pub async fn lost(&self) -> Problem {
        let lost = self
            .loss
            .clone()
            .wait_for(Option::is_some)
            .await
            .ok()
            .and_then(|lost| lost.clone());
        match lost {
            Some(problem) => problem,
            None => std::future::pending().await,
        }
    }

    /// Before Helm is started.
    pub async fn announce(&self, revision: u32, heading: &Heading) -> Result<(), Problem> {
        self.store
            .update_lease(|lease| {
                check_is_held(lease, &self.holder)?;
                lease
                    .ledger
                    .revisions
                    .retain(|entry| entry.revision != revision);
                lease.ledger.revisions.push(Entry {
                    revision,
                    uid: None,
                    heading: heading.clone(),
                    good: false,
                });
                Ok(())
            })
            .await
    }

    /// Once Helm has ended. A revision that it has left pending is marked as failed.
    pub async fn release(self) -> Result<(), Problem> {
        let store = &self.store;
        check_is_held(&store.lease().await?, &self.holder)?;
        let past = store.past().await?;
        store.mend(&past).await?;
        store.undo_amendments(&past).await?;
        self.renewing.abort();
        store
            .update_lease(|lease| {
                check_is_held(lease, &self.holder)?;
                lease.ledger = Past {
                    ledger: lease.ledger.clone(),
                    ..past.clone()
                }
                .settled_ledger();
                lease.hold(None, store.api().target.cluster.time(), SECONDS);
                Ok(())
            })
            .await
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        self.renewing.abort();
    }
}

fn check_is_held(lease: &LeaseState, holder: &str) -> Result<(), Problem> {
    if lease.holder() != Some(holder) {
        return Err(Problem::caused(
            Outcome::Superseded,
            Cause::Replaced,
            "another run has taken the Helm release over",
        ));
    }
    Ok(())
}
