//! What a custom resource's conditions say. Their names are all that tells good from bad.

use serde_json::Value;

use super::Custom;
use crate::decide::verdict::objects::{Condition, Conditions};
use crate::decide::verdict::reading::{GracePeriod, Reading};
use crate::domain::Cause;

/// The first of these that a resource has sums it up.
const SUMMARIES: [&str; 4] = ["Ready", "Available", "Succeeded", "Complete"];

// The lists below hold endings of a condition's type.
/// True when the controller has failed.
const FAILURES: [&str; 10] = [
    "Stalled",
    "Failed",
    "Failure",
    "Error",
    "Errors",
    "Invalid",
    "InvalidSpec",
    "Rejected",
    "Denied",
    "Conflicted",
];
/// True when something is unwell, as it may also be while it starts.
const AILMENTS: [&str; 5] = [
    "Degraded",
    "Unhealthy",
    "Unavailable",
    "NotReady",
    "OutOfSync",
];
/// True while work is under way.
const ACTIVITIES: [&str; 13] = [
    "Reconciling",
    "Progressing",
    "InProgress",
    "Pending",
    "Creating",
    "Initializing",
    "Provisioning",
    "Installing",
    "Deploying",
    "Updating",
    "Upgrading",
    "Restarting",
    "Issuing",
];
/// False when the spec has not taken effect.
const RESULTS: [&str; 9] = [
    "Synced",
    "Reconciled",
    "Accepted",
    "ResolvedRefs",
    "Valid",
    "Healthy",
    "Succeeded",
    "Success",
    "Released",
];
/// False until a stage has been reached.
const STAGES: [&str; 9] = [
    "Ready",
    "Programmed",
    "Provisioned",
    "Deployed",
    "Installed",
    "Initialized",
    "Applied",
    "Established",
    "UpToDate",
];
/// These read like a stage, and are false when all is well.
const STATES: [&str; 12] = [
    "Paused",
    "Suspended",
    "Stopped",
    "Hibernated",
    "Enabled",
    "Disabled",
    "Deprecated",
    "Deleted",
    "Expired",
    "Limited",
    "Blocked",
    "Detected",
];

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Sign {
    Failed,
    Unwell,
    Busy,
    Unfinished,
}

/// Nothing holds a custom resource to the usual types.
pub(super) fn parse(status: &Value) -> Conditions {
    // Gateway API routes and policies have conditions for each thing that they attach to.
    let attached = ["parents", "ancestors"]
        .into_iter()
        .filter_map(|key| status[key].as_array());
    let lists = std::iter::once(status).chain(attached.flatten());
    let mut conditions = Vec::new();
    for listed in lists
        .filter_map(|holder| holder["conditions"].as_array())
        .flatten()
    {
        let text = |key: &str| listed[key].as_str().unwrap_or_default().to_owned();
        let status = match (listed["status"].as_bool(), text("status").as_str()) {
            (Some(true), _) | (_, "true") => "True".to_owned(),
            (Some(false), _) | (_, "false") => "False".to_owned(),
            (None, status) => status.to_owned(),
        };
        let condition = Condition {
            kind: text("type"),
            status,
            reason: text("reason"),
            message: text("message"),
            observed_generation: listed["observedGeneration"].as_i64(),
        };
        let is_advice = matches!(text("severity").as_str(), "Info" | "Warning");
        if !is_advice || SUMMARIES.contains(&condition.kind.as_str()) {
            conditions.push(condition);
        }
    }
    Conditions(conditions)
}

fn holds_any(text: &str, words: &[&str]) -> bool {
    let text = text.to_lowercase();
    words.iter().any(|word| text.contains(word))
}

fn sign_of(condition: &Condition, has_summary: bool) -> Option<Sign> {
    let Condition {
        kind,
        status,
        reason,
        ..
    } = condition;
    let is = |endings: &[&str]| endings.iter().any(|ending| kind.ends_with(ending));
    let (is_true, is_false) = (status == "True", status == "False");
    if is(&FAILURES) || is(&AILMENTS) {
        // As in NoErrors and NotDegraded.
        let rest = kind.strip_prefix("Not").or(kind.strip_prefix("No"));
        let is_negated =
            kind != "NotReady" && rest.is_some_and(|rest| rest.starts_with(char::is_uppercase));
        let holds = if is_negated { is_false } else { is_true };
        return holds.then_some(if is(&FAILURES) {
            Sign::Failed
        } else {
            Sign::Unwell
        });
    }
    if is(&ACTIVITIES) {
        if reason == "ProgressDeadlineExceeded" {
            return Some(Sign::Failed);
        }
        // Those that copy a Deployment leave Progressing true once they are done.
        let is_done = kind == "Progressing"
            && holds_any(reason, &["available", "complete", "succe", "reconciled"])
            && !holds_any(reason, &["unavailable", "incomplete", "not", "wait"]);
        return (is_true && !is_done).then_some(Sign::Busy);
    }
    if is_true
        || holds_any(
            reason,
            &["disabled", "notconfigured", "notenabled", "notrequired"],
        )
    {
        return None;
    }
    if is(&RESULTS) {
        return Some(if is_false {
            Sign::Unwell
        } else {
            Sign::Unfinished
        });
    }
    let reads_like_a_stage = !has_summary && is_false && kind.ends_with("ed") && !is(&STATES);
    (is(&STAGES) || kind == "Available" || reads_like_a_stage).then_some(Sign::Unfinished)
}

/// What a status with no summary says in its other usual fields.
fn sign_of_fields(status: &Value) -> Option<(Sign, String)> {
    const BAD: [&str; 5] = ["fail", "error", "degraded", "invalid", "unhealthy"];
    const BUSY: [&str; 16] = [
        "pending",
        "progress",
        "creating",
        "initializing",
        "provisioning",
        "installing",
        "deploying",
        "updating",
        "upgrading",
        "starting",
        "waiting",
        "reconciling",
        "applying",
        "scaling",
        "notready",
        "not ready",
    ];
    for key in ["phase", "state", "status"] {
        let text = status[key].as_str().unwrap_or_default();
        if holds_any(text, &BAD) {
            let mut detail = format!("its {key} is {text}");
            if let Some(why) = status["message"].as_str().or(status["reason"].as_str()) {
                detail += &format!(": {why}");
            }
            return Some((Sign::Failed, detail));
        }
        if holds_any(text, &BUSY) {
            return Some((Sign::Busy, format!("its {key} is {text}")));
        }
    }
    if let Some(key) = ["ready", "readyToUse"]
        .iter()
        .find(|key| status[key] == false)
    {
        return Some((Sign::Unfinished, format!("its status.{key} is false")));
    }
    let (ready, all) = status["readyReplicas"]
        .as_u64()
        .zip(status["replicas"].as_u64())?;
    (ready < all).then(|| (Sign::Unfinished, format!("{ready}/{all} ready")))
}

fn describe(condition: &Condition) -> String {
    let state = format!("{} is {}", condition.kind, condition.status);
    if condition.reason.is_empty() && condition.message.is_empty() {
        return state;
    }
    format!("{state}: {}", condition.explanation())
}

impl Custom {
    pub(super) fn summary(&self) -> Option<&Condition> {
        SUMMARIES.iter().find_map(|kind| self.conditions.get(kind))
    }

    /// Returns whether it has a condition that sums it up.
    pub(super) fn read_conditions(&self, reading: &mut Reading<'_>) -> bool {
        let summary = self.summary();
        let mut signs = Vec::new();
        for condition in &self.conditions.0 {
            let is_outdated = condition
                .observed_generation
                .is_some_and(|observed| observed < self.metadata.generation);
            let is_summary = summary.is_some_and(|summary| summary.kind == condition.kind);
            if is_summary && condition.kind == "Succeeded" && condition.status == "False" {
                signs.push((Sign::Failed, describe(condition)));
            } else if !is_summary
                && !is_outdated
                && let Some(sign) = sign_of(condition, summary.is_some())
            {
                signs.push((sign, describe(condition)));
            }
        }
        let mut details = Vec::new();
        match summary {
            Some(ready) if ready.status == "True" => {
                reading.achieved = format!("it is {}", ready.kind)
            }
            Some(ready) => {
                details.push(format!("it is not {}: {}", ready.kind, ready.explanation()))
            }
            None => signs.extend(sign_of_fields(&self.body["status"])),
        }
        signs.sort();
        let is_under_way = !details.is_empty() || signs.iter().any(|(sign, _)| *sign == Sign::Busy);
        let grace_period = match signs.first() {
            Some((Sign::Unwell, _)) if is_under_way => Some(GracePeriod::Unlimited),
            Some((Sign::Failed | Sign::Unwell, _)) => Some(GracePeriod::FailAfter),
            _ => None,
        };
        details.extend(signs.into_iter().take(3).map(|(_, detail)| detail));
        if !details.is_empty() {
            reading.wait_for(details.join("; "));
        }
        if let Some(grace_period) = grace_period {
            reading.obstruct(Cause::ResourceFailed, details.join("; "), grace_period);
        }
        summary.is_some()
    }
}
