//! Any other resource: by the target's JSONPath rules, else by the conventional conditions.

mod conditions;
mod freshness;

use serde::Deserialize;
use serde_json::{Value, json};

pub(in crate::decide::verdict) use self::freshness::StatusHistory;
use super::Rules;
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Conditions, Meta, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::decide::verdict::spelling::{hash, meaning};
use crate::domain::{Cause, StatusRule};

#[derive(Debug, Deserialize)]
#[serde(try_from = "Value")]
pub struct Custom {
    metadata: Meta,
    conditions: Conditions,
    template: Template,
    body: Value,
}

impl TryFrom<Value> for Custom {
    type Error = serde_json::Error;

    fn try_from(body: Value) -> serde_json::Result<Self> {
        Ok(Self {
            metadata: Meta::deserialize(&body["metadata"])?,
            conditions: conditions::parse(&body["status"]),
            template: template_of(&body)?,
            body,
        })
    }
}

/// Its `spec.template`, else its `spec.image` and labels. The fingerprint is of all that it asks
/// its controller for.
pub(in crate::decide::verdict) fn template_of(body: &Value) -> serde_json::Result<Template> {
    let mut template = Template::from_value(&body["spec"]["template"]).unwrap_or_default();
    if template.images.is_empty() {
        let image = body["spec"]["image"].as_str();
        let containers = Vec::from_iter(image.map(|image| json!({"image": image})));
        template = Template::from_value(&json!({
            "metadata": {"labels": body["metadata"]["labels"]},
            "spec": {"containers": containers},
        }))?;
    }
    let mut spec = 0_u64;
    for (key, value) in body.as_object().into_iter().flatten() {
        if !matches!(key.as_str(), "apiVersion" | "kind" | "metadata" | "status")
            && let Some(meant) = meaning(key, value)
        {
            spec = spec.wrapping_add(hash((key, meant)));
        }
    }
    template.fingerprint = [spec, 0, 0, 0];
    Ok(template)
}

impl Custom {
    /// One of Kubernetes' own kinds. In a list, they have no apiVersion.
    fn is_built_in(&self) -> bool {
        let version = self.body["apiVersion"].as_str().unwrap_or_default();
        let (group, _) = version.split_once('/').unwrap_or_default();
        match group.strip_suffix(".k8s.io") {
            Some("rbac.authorization" | "flowcontrol.apiserver") => true,
            // Add-ons have groups such as autoscaling.k8s.io and gateway.networking.k8s.io.
            Some(area) => area != "autoscaling" && !area.contains('.'),
            None => !group.contains('.'),
        }
    }

    fn values(&self, rule: &StatusRule) -> Vec<String> {
        let found = rule
            .path
            .query(&self.body)
            .all()
            .into_iter()
            .filter(|value| !value.is_null());
        found
            .map(|value| {
                value
                    .as_str()
                    .map_or_else(|| value.to_string(), str::to_owned)
            })
            .collect()
    }

    fn holds(&self, rule: &StatusRule) -> bool {
        self.values(rule).iter().any(|value| {
            rule.equals.as_ref().is_none_or(|wanted| value == wanted)
                && rule
                    .contains
                    .as_ref()
                    .is_none_or(|wanted| value.contains(wanted))
        })
    }

    fn describe(&self, rule: &StatusRule) -> String {
        let values = self.values(rule);
        format!(
            "{} is {}",
            rule.path,
            if values.is_empty() {
                "not set".to_owned()
            } else {
                crate::domain::clip(&values.join(", "), 200)
            }
        )
    }
}

impl Rules for Custom {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn template<'a>(&'a self, _: &Surroundings<'a>) -> Option<&'a Template> {
        Some(&self.template)
    }

    fn read<'a>(&'a self, context: Context<'a, '_>) -> Reading<'a> {
        let rules = context.rules;
        let mut reading = Reading::condition("its ready_when rules hold", None);
        if self.is_observed() == Some(false) {
            reading.observed = false;
            reading.wait_for("its controller has not seen the latest spec yet");
        }
        if let Some(rule) = rules.failed_when.iter().find(|rule| self.holds(rule)) {
            reading.wait_for(self.describe(rule));
            reading.obstruct(
                Cause::ResourceFailed,
                self.describe(rule),
                GracePeriod::IfLeftOver(std::time::Duration::ZERO),
            );
        }
        if let Some(rule) = rules.ready_when.iter().find(|rule| !self.holds(rule)) {
            reading.wait_for(self.describe(rule));
        }
        let says_ready = if rules.ready_when.is_empty() {
            self.read_conditions(&mut reading)
        } else {
            true
        };
        if !says_ready && reading.pending.is_none() && self.is_built_in() {
            let detail = "it has no Ready or Available condition, so it cannot be judged";
            reading.wait_for(detail);
            reading.obstruct(Cause::CannotJudge, detail, GracePeriod::FailAfter);
        }
        self.weigh_evidence(&mut reading, says_ready, context);
        reading
    }
}
