//! Rate limits, injected faults, and the record of what was asked.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use super::answer::Refusal;
use super::{BASE_PATH, Fault};
use crate::support::server::{Request, Response};

const HOURLY_QUOTA: usize = 1000;
const CREATIONS_PER_MINUTE: usize = 80;
const MINUTE: Duration = Duration::from_secs(60);
/// GitHub asks for a second. Half of it allows for a busy machine.
const WRITE_GAP: Duration = Duration::from_millis(500);
/// A request that arrives this soon after a rate limit may have been sent before the client knew of
/// it.
const IN_FLIGHT: Duration = Duration::from_millis(250);

pub struct Injection {
    pub method: String,
    pub path_contains: String,
    pub times: usize,
    pub fault: Fault,
}

#[derive(Default)]
pub struct Traffic {
    pub answered: Vec<(String, u16)>,
    pub breaches: Vec<String>,
    pub injections: Vec<Injection>,
    pub expects_spaced_writes: bool,
    by_token: HashMap<String, Client>,
}

#[derive(Default)]
struct Client {
    /// When a rate limit began, and for how long.
    limited: Option<(Instant, Duration)>,
    last_write: Option<Instant>,
    creations: Vec<Instant>,
}

impl Traffic {
    /// Holds the request to the limits, and gives the fault that it is to meet.
    pub fn admit(&mut self, request: &Request) -> Result<Option<Fault>, Refusal> {
        let client = self.by_token.entry(token(request).to_owned()).or_default();
        client.check_retry_after()?;
        if request.method != "GET" && !request.path.ends_with("/access_tokens") {
            client.count_write(request.method == "POST", self.expects_spaced_writes)?;
        }
        let applies = |it: &&mut Injection| {
            it.times > 0 && it.method == request.method && request.path.contains(&it.path_contains)
        };
        let Some(injection) = self.injections.iter_mut().find(applies) else {
            return Ok(None);
        };
        injection.times -= 1;
        if let Fault::RateLimit { retry_after } = injection.fault {
            client.limited = Some((Instant::now(), Duration::from_secs(retry_after)));
        }
        Ok(Some(injection.fault))
    }

    /// The quota is reported and never enforced: tests hold it to a budget of their own.
    pub fn record(&mut self, request: &Request, response: Response) -> Response {
        self.answered.push((label(request), response.status));
        response
            .header("x-ratelimit-limit", HOURLY_QUOTA)
            .header(
                "x-ratelimit-remaining",
                HOURLY_QUOTA.saturating_sub(self.quota_used()).max(1),
            )
            .header(
                "x-ratelimit-reset",
                (jiff::Timestamp::now().as_second() / 3600 + 1) * 3600,
            )
    }

    pub fn quota_used(&self) -> usize {
        self.answered
            .iter()
            .filter(|(_, status)| *status != 304)
            .count()
    }
}

impl Client {
    fn check_retry_after(&self) -> Result<(), Refusal> {
        let Some((elapsed, length)) = self
            .limited
            .map(|(start, length)| (start.elapsed(), length))
        else {
            return Ok(());
        };
        let Some(left) = length.checked_sub(elapsed) else {
            return Ok(());
        };
        let refusal = secondary_limit(left.as_secs() + 1);
        Err(if elapsed < IN_FLIGHT {
            refusal
        } else {
            refusal.breach(&format!("sent {left:?} before Retry-After had passed"))
        })
    }

    fn count_write(&mut self, is_creation: bool, expects_spacing: bool) -> Result<(), Refusal> {
        let now = Instant::now();
        if let Some(gap) = self
            .last_write
            .replace(now)
            .map(|last| now - last)
            .filter(|gap| expects_spacing && *gap < WRITE_GAP)
        {
            return Err(secondary_limit(1).breach(&format!("only {gap:?} after the last write")));
        }
        if !is_creation {
            return Ok(());
        }
        self.creations.retain(|at| now - *at < MINUTE);
        if self.creations.len() >= CREATIONS_PER_MINUTE {
            return Err(secondary_limit(MINUTE.as_secs()).breach(&format!(
                "more than {CREATIONS_PER_MINUTE} creations in a minute"
            )));
        }
        self.creations.push(now);
        Ok(())
    }
}

pub fn secondary_limit(retry_after: u64) -> Refusal {
    let message =
        "You have exceeded a secondary rate limit. Please wait a few minutes before you try again.";
    Refusal::new(403, message).header("retry-after", retry_after)
}

pub fn token(request: &Request) -> &str {
    let known =
        |(scheme, _): &(&str, &str)| ["bearer", "token"].contains(&scheme.to_lowercase().as_str());
    request
        .header("authorization")
        .split_once(' ')
        .filter(known)
        .map_or("", |(_, token)| token)
}

pub fn label(request: &Request) -> String {
    format!(
        "{} {}",
        request.method,
        request
            .path
            .strip_prefix(BASE_PATH)
            .unwrap_or(&request.path)
    )
}
