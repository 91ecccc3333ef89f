//! Whether a status that reports nothing amiss is about the present spec.
//!
//! A controller that is slow looks the same as one that has nothing to say. Where nothing tells
//! them apart, the resource is given some time to object, and then passes with a warning.

use std::time::Duration;

use jiff::Timestamp;
use serde_json::Value;

use super::Custom;
use crate::decide::verdict::memory::Streak;
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::decide::verdict::spelling::hash;
use crate::domain::time::format_duration;
use crate::domain::{Cause, Moment};

#[derive(Debug, Default)]
pub(in crate::decide::verdict) struct StatusHistory {
    /// The spec that it was last seen to be unready with.
    unready_with: Option<u64>,
    has_had_summary: bool,
    /// Its spec and conditions, for as long as they report nothing amiss.
    quiet: Streak<u64>,
    /// When it was first seen, and how old its spec was then.
    first_look: Option<(Moment, Duration)>,
}

fn time_of(value: &Value) -> Option<Timestamp> {
    value.as_str()?.parse().ok()
}

impl Custom {
    /// `None` if its controller does not say which generation it has seen.
    pub(super) fn is_observed(&self) -> Option<bool> {
        let stated = &self.body["status"]["observedGeneration"];
        let stated = stated.as_i64().or_else(|| stated.as_str()?.parse().ok());
        let mut of_conditions = self.summary().and_then(|ready| ready.observed_generation);
        if stated.is_none() && of_conditions.is_none() {
            let all = self.conditions.0.iter();
            of_conditions = all
                .filter_map(|condition| condition.observed_generation)
                .max();
        }
        let oldest = stated.into_iter().chain(of_conditions).min()?;
        Some(oldest >= self.metadata.generation)
    }

    /// The API server's time of the last write by a manager of such a top-level field.
    fn last_write(&self, is_wanted: impl Fn(&str) -> bool) -> Option<Timestamp> {
        let managers = self.body["metadata"]["managedFields"].as_array()?;
        let owns_one = |manager: &&Value| {
            let fields = manager["fieldsV1"].as_object();
            fields.is_some_and(|fields| fields.keys().any(|key| is_wanted(key)))
        };
        managers
            .iter()
            .filter(owns_one)
            .filter_map(|manager| time_of(&manager["time"]))
            .max()
    }

    fn spec_written(&self) -> Option<Timestamp> {
        if self.metadata.generation <= 1 {
            return self.metadata.creation_timestamp;
        }
        self.last_write(|key| !matches!(key, "f:metadata" | "f:status"))
    }

    /// `says_ready`: a condition or a rule speaks for it, unless something is pending.
    pub(super) fn weigh_evidence(
        &self,
        reading: &mut Reading<'_>,
        says_ready: bool,
        context: Context<'_, '_>,
    ) {
        let Context {
            status: history,
            write,
            settle,
            clock,
            ..
        } = context;
        let spec = hash((&self.metadata.uid, self.template.fingerprint));
        let outdated_status = write.and_then(|write| write.outdated_status);
        let (first_seen, age) = *history.first_look.get_or_insert_with(|| {
            let written = self.spec_written().filter(|_| outdated_status.is_none());
            let age = written.and_then(|time| clock.cluster.duration_since(time).try_into().ok());
            (clock.now, age.unwrap_or_default())
        });
        history.has_had_summary |= says_ready;
        if history.has_had_summary && !says_ready {
            reading.wait_for("its controller has withdrawn the condition that said if it is ready");
        }
        if reading.pending.is_some() {
            history.unready_with = Some(spec);
            history.quiet.since(None, clock.now);
            return;
        }
        let is_current = self.is_observed() == Some(true)
            || self.metadata.generation <= 1
            || history.unready_with == Some(spec);
        if says_ready && is_current {
            return;
        }

        let states = self
            .conditions
            .0
            .iter()
            .map(|condition| (&condition.kind, &condition.status));
        let state = hash((spec, states.map(hash).fold(0, u64::wrapping_add)));
        let since = history
            .quiet
            .since(Some(state), clock.now)
            .unwrap_or(clock.now);
        let patience = 2 * settle;
        let left = if since == first_seen {
            patience.saturating_sub(age)
        } else {
            patience
        };
        if !left.is_zero() {
            reading.held_until = since + left;
        }
        let doubt = if !says_ready {
            "it reports no Ready or Available condition"
        } else if self.has_status_since_spec(outdated_status) {
            // The controller may have begun with another field, and come to Ready only later.
            "its status names no generation"
        } else {
            "its status has not changed since its spec did"
        };
        if reading.held_until > clock.confirmed {
            let detail = format!(
                "{doubt}, so it cannot be judged yet; its controller gets {} to say more",
                format_duration(patience)
            );
            reading.obstruct(Cause::CannotJudge, detail, GracePeriod::Unlimited);
        } else if !says_ready {
            reading.achieved = "it reports nothing amiss".to_owned();
            reading.warning = Some(format!(
                "{doubt}, so it was not verified; ready_when can say what ready means"
            ));
        } else if !self.has_status_since_spec(outdated_status) {
            let caveat = format!("{doubt}, so it may be about the earlier spec");
            if left.is_zero() {
                reading.notes.push(caveat);
            } else {
                reading.warning = Some(caveat);
            }
        }
    }

    fn has_status_since_spec(&self, outdated_status: Option<u64>) -> bool {
        if let Some(outdated) = outdated_status {
            return outdated != hash(&self.body["status"]);
        }
        // These times have whole seconds, so a tie proves nothing.
        let times = self
            .last_write(|key| key == "f:status")
            .zip(self.spec_written());
        times.is_some_and(|(status, spec)| status > spec)
    }
}
