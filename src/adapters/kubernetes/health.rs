//! What a cluster's earlier answers say about its next one.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use tokio::time::Instant;

use super::ApiError;

/// An API server that has just started denies everything, until it has read its roles and its
/// accounts.
const WARM_UP: Duration = Duration::from_secs(20);
/// The most of a Retry-After that is obeyed: a timeout's fresh read must still fit its bound.
const MAX_RETRY_AFTER: Duration = Duration::from_secs(10);
/// Failures that are further apart than this are not one outage.
const OUTAGE_GAP: Duration = Duration::from_secs(60);
/// A failure this recent stands for the next attempt's.
const RECENT_FAILURE: Duration = Duration::from_secs(1);
const HICCUP: Duration = Duration::from_secs(3);
const REMINDER_GAP: Duration = Duration::from_secs(30);

#[derive(Debug, Default)]
pub(super) struct Health {
    /// The permissions that have been seen to work.
    allowed: HashSet<String>,
    /// For the others that were denied: the time from which that is believed.
    believed_from: HashMap<String, Instant>,
    last_down: Option<Instant>,
    /// The first failure since the last success.
    down_since: Option<Instant>,
    backoff_until: Option<Instant>,
    /// Of reads and of writes, since a broken webhook stops only writes.
    outages: [Option<Outage>; 2],
    last_told: Option<Instant>,
}

#[derive(Debug)]
struct Outage {
    since: Instant,
    last: Instant,
    error: ApiError,
}

impl Health {
    pub fn allow(&mut self, permission: String) {
        self.allowed.insert(permission);
        self.down_since = None;
    }

    pub fn went_down(&mut self, now: Instant) {
        self.last_down = Some(now);
        self.down_since.get_or_insert(now);
    }

    pub fn is_down(&self, now: Instant) -> bool {
        self.down_since.is_some_and(|since| since + HICCUP < now)
    }

    pub fn back_off(&mut self, pause: Duration, now: Instant) {
        self.backoff_until = self
            .backoff_until
            .max(Some(now + pause.min(MAX_RETRY_AFTER)));
    }

    pub fn backoff_until(&self) -> Option<Instant> {
        self.backoff_until
    }

    /// A refusal that goes against what is known is waited out like an outage, and says nothing
    /// about the deploy.
    pub fn weigh(&mut self, error: ApiError, permission: String, now: Instant) -> ApiError {
        let is_doubted = match &error {
            ApiError::Credentials(_) => !self.allowed.is_empty(),
            ApiError::Status { code: 401, .. } => {
                !self.allowed.is_empty() || self.is_warming_up(permission, now)
            }
            ApiError::Status { code: 403, message }
                if message.ends_with("not yet ready to handle request") =>
            {
                true
            }
            _ if error.is_role_denial() => {
                self.allowed.contains(&permission) || self.is_warming_up(permission, now)
            }
            _ => false,
        };
        if is_doubted {
            ApiError::Unconfirmed(Box::new(error))
        } else {
            error
        }
    }

    /// For an answer that is not in the API server's form. A load balancer with no backend can say
    /// 403 or 404.
    pub fn weigh_foreign(&self, error: ApiError, permission: &str) -> ApiError {
        if self.allowed.contains(permission) && !error.is_transient() && !error.is(401) {
            ApiError::Unconfirmed(Box::new(error))
        } else {
            error
        }
    }

    /// Settled at the first denial, so that a flaky connection cannot keep a true one in doubt.
    fn is_warming_up(&mut self, permission: String, now: Instant) -> bool {
        now < *self
            .believed_from
            .entry(permission)
            .or_insert(self.last_down.map_or(now, |down| down + WARM_UP))
    }

    /// Notes the result of an attempt that began at `began`. Returns when the outage began, if the
    /// call should be repeated.
    pub fn note(
        &mut self,
        is_write: bool,
        error: Option<&ApiError>,
        began: Instant,
        now: Instant,
    ) -> Option<Instant> {
        let outage = &mut self.outages[usize::from(is_write)];
        let since = outage
            .take()
            .filter(|outage| began < outage.last + OUTAGE_GAP)
            .map_or(began, |outage| outage.since);
        *outage = Some(Outage {
            since,
            last: now,
            error: error.filter(|error| error.is_transient())?.clone(),
        });
        Some(since)
    }

    /// Otherwise each of many calls in a row would wait out its own deadline on a dead cluster.
    pub fn given_up(&self, is_write: bool, retry_for: Duration, now: Instant) -> Option<ApiError> {
        let outage = self.outages[usize::from(is_write)].as_ref()?;
        let is_over = outage.since + retry_for <= now && now < outage.last + RECENT_FAILURE;
        Some(outage.error.clone())
            .filter(|error| is_over && matches!(error, ApiError::Unreachable(_)))
    }

    pub fn is_time_to_tell(&mut self, now: Instant) -> bool {
        let is_due = self.last_told.is_none_or(|last| last + REMINDER_GAP <= now);
        self.last_told = if is_due { Some(now) } else { self.last_told };
        is_due
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    fn doubts_denial(health: &mut Health, permission: &str, now: Instant) -> bool {
        let denial = ApiError::Status {
            code: 403,
            message: r#"pods is forbidden: User "ci" cannot list resource "pods""#.into(),
        };
        health.weigh(denial, permission.into(), now).is_transient()
    }

    #[test]
    fn a_denial_is_doubted_only_for_what_has_worked_or_for_a_while_after_an_outage() {
        let mut health = Health::default();
        let start = Instant::now();
        health.allow("pods".into());
        assert_eq!(
            ["pods", "nodes"].map(|what| doubts_denial(&mut health, what, start)),
            [true, false]
        );
        health.went_down(start);
        assert_eq!(
            ["events", "nodes"].map(|what| doubts_denial(&mut health, what, start + SECOND)),
            [true, false]
        );
        health.went_down(start + WARM_UP);
        assert!(!doubts_denial(
            &mut health,
            "events",
            start + WARM_UP + SECOND
        ));
    }

    #[test]
    fn calls_share_one_outage_until_an_answer_or_a_long_gap_ends_it() {
        let mut health = Health::default();
        let start = Instant::now();
        let down = ApiError::Unreachable("refused".into());
        let at = |seconds: u32| start + seconds * SECOND;
        assert_eq!(health.note(true, Some(&down), at(0), at(15)), Some(at(0)));
        assert_eq!(health.note(false, None, at(15), at(16)), None);
        assert_eq!(health.note(true, Some(&down), at(16), at(46)), Some(at(0)));
        assert_eq!(
            health.given_up(true, 40 * SECOND, at(46)),
            Some(down.clone())
        );
        assert_eq!(
            [
                health.given_up(true, 50 * SECOND, at(46)),
                health.given_up(true, 40 * SECOND, at(48))
            ],
            [None, None]
        );
        assert_eq!(
            health.note(true, Some(&down), at(200), at(201)),
            Some(at(200))
        );
        health.note(true, None, at(201), at(202));
        assert_eq!(
            health.note(true, Some(&down), at(202), at(203)),
            Some(at(202))
        );
    }
}
