//! When the next request may go: writes a second apart, progress updates rationed, rate limits
//! obeyed.

use std::sync::Mutex;
use std::time::Duration;

use tokio::time::{Instant, sleep, sleep_until};

use crate::adapters::runner::lock;

const WRITE_GAP: Duration = Duration::from_secs(1);
/// Progress gets a few quick updates, and then one a minute between all steps: 60 requests an hour.
const UPDATE_GAP: Duration = Duration::from_secs(60);
const UPDATE_BURST: u32 = 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Urgency {
    /// The deploy waits for it, so it goes before any report.
    Deploy,
    Report,
}

#[derive(Debug, Default)]
pub(super) struct Pace(Mutex<State>);

#[derive(Debug, Default)]
struct State {
    blocked_until: Option<Instant>,
    next_write: Option<Instant>,
    /// Reports hold back until then, while the deploy is writing.
    reserved_until: Option<Instant>,
    /// When the ration of updates is whole again.
    rested: Option<Instant>,
}

impl Pace {
    pub fn back_off(&self, pause: Duration) {
        let mut state = lock(&self.0);
        state.blocked_until = state.blocked_until.max(Some(Instant::now() + pause));
    }

    /// Fails with the time left if a rate limit lasts longer than `longest`.
    pub async fn turn(
        &self,
        is_write: bool,
        urgency: Urgency,
        longest: Duration,
    ) -> Result<(), Duration> {
        loop {
            let now = Instant::now();
            let at = {
                let mut state = lock(&self.0);
                let mut at = now.max(state.blocked_until.unwrap_or(now));
                if is_write {
                    at = at.max(state.next_write.unwrap_or(now));
                }
                if is_write && urgency == Urgency::Report {
                    at = at.max(state.reserved_until.unwrap_or(now));
                }
                if at - now > longest {
                    return Err(at - now);
                }
                if is_write && urgency == Urgency::Deploy {
                    state.reserved_until = Some(at + WRITE_GAP / 4);
                }
                if at == now {
                    state.next_write = if is_write {
                        Some(now + WRITE_GAP)
                    } else {
                        state.next_write
                    };
                    return Ok(());
                }
                at
            };
            sleep_until(at).await;
        }
    }

    /// Waits until the ration allows another update of progress.
    pub async fn update_turn(&self) {
        loop {
            let now = Instant::now();
            let wait = {
                let mut state = lock(&self.0);
                let rested = state.rested.unwrap_or(now).max(now);
                let wait = (rested - now).saturating_sub(UPDATE_GAP * (UPDATE_BURST - 1));
                if wait.is_zero() {
                    state.rested = Some(rested + UPDATE_GAP);
                    return;
                }
                wait
            };
            sleep(wait).await;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[tokio::test(start_paused = true)]
    async fn progress_that_never_stops_changing_gets_about_60_updates_an_hour() {
        let (pace, mut updates) = (Pace::default(), 0);
        let _ = tokio::time::timeout(3 * HOUR - WRITE_GAP, async {
            loop {
                pace.update_turn().await;
                updates += 1;
            }
        })
        .await;
        assert_eq!(updates, 3 * 60 + UPDATE_BURST - 1);
    }

    #[tokio::test(start_paused = true)]
    async fn writes_are_a_second_apart_and_the_deploy_goes_first() {
        let pace = Pace::default();
        let start = Instant::now();
        let order = Mutex::new(Vec::new());
        let write = async |urgency| {
            pace.turn(true, urgency, HOUR).await.unwrap();
            lock(&order).push((urgency, start.elapsed().as_secs()));
        };
        write(Urgency::Report).await;
        tokio::join!(write(Urgency::Report), write(Urgency::Deploy));
        assert_eq!(
            *lock(&order),
            [
                (Urgency::Report, 0),
                (Urgency::Deploy, 1),
                (Urgency::Report, 2)
            ]
        );
    }

    #[tokio::test(start_paused = true)]
    async fn a_long_rate_limit_fails_at_once() {
        let pace = Pace::default();
        pace.back_off(HOUR);
        assert_eq!(pace.turn(false, Urgency::Deploy, HOUR / 2).await, Err(HOUR));
    }
}
