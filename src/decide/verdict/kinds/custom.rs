//! Any other resource: by the target's JSONPath rules, else by the conventional conditions.

use serde::Deserialize;
use serde_json::{Value, json};

use super::Rules;
use crate::decide::verdict::object_index::Surroundings;
use crate::decide::verdict::objects::{Condition, Conditions, Meta, Template};
use crate::decide::verdict::reading::{Context, GracePeriod, Reading};
use crate::domain::{Cause, StatusRule};

const READY: [&str; 4] = ["Ready", "Available", "Succeeded", "Complete"];
const FAILED: [&str; 2] = ["Stalled", "Failed"];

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
        let listed = body["status"]["conditions"]
            .as_array()
            .into_iter()
            .flatten();
        let conditions = Conditions(listed.map(read_condition).collect());
        let own = Template::from_value(&body["spec"]["template"])
            .ok()
            .filter(|template| !template.images.is_empty());
        let containers = Vec::from_iter(
            body["spec"]["image"]
                .as_str()
                .map(|image| json!({"image": image})),
        );
        let template = match own {
            Some(template) => template,
            None => Template::from_value(&json!({
                "metadata": {"labels": body["metadata"]["labels"]},
                "spec": {"containers": containers},
            }))?,
        };
        Ok(Self {
            metadata: Meta::deserialize(&body["metadata"])?,
            conditions,
            template,
            body,
        })
    }
}

/// Nothing holds a custom resource to the usual types.
fn read_condition(condition: &Value) -> Condition {
    let text = |key: &str| condition[key].as_str().unwrap_or_default().to_owned();
    let status = condition["status"].as_bool().map_or_else(
        || text("status"),
        |is_true| if is_true { "True" } else { "False" }.to_owned(),
    );
    Condition {
        kind: text("type"),
        status,
        reason: text("reason"),
        message: text("message"),
        observed_generation: condition["observedGeneration"].as_i64(),
    }
}

impl Custom {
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

    fn is_observed(&self) -> bool {
        let stated = &self.body["status"]["observedGeneration"];
        let stated = stated.as_i64().or_else(|| stated.as_str()?.parse().ok());
        let of_conditions = READY
            .iter()
            .chain(&FAILED)
            .find_map(|kind| self.conditions.get(kind)?.observed_generation);
        stated
            .into_iter()
            .chain(of_conditions)
            .all(|observed| observed >= self.metadata.generation)
    }

    fn read_conditions(&self, reading: &mut Reading<'_>) {
        if let Some(failure) = FAILED
            .iter()
            .find_map(|kind| self.conditions.when_true(kind))
        {
            reading.wait_for(failure.explanation());
            reading.obstruct(
                Cause::ResourceFailed,
                format!("it is {}: {}", failure.kind, failure.explanation()),
                GracePeriod::FailAfter,
            );
        }
        if let Some(busy) = self.conditions.when_true("Reconciling") {
            reading.wait_for(format!("it is reconciling: {}", busy.explanation()));
        }
        match READY.iter().find_map(|kind| self.conditions.get(kind)) {
            Some(ready) if ready.status == "True" => {
                reading.achieved = format!("it is {}", ready.kind)
            }
            Some(ready) => {
                reading.wait_for(format!("it is not {}: {}", ready.kind, ready.explanation()))
            }
            None if reading.pending.is_some() => {}
            None => {
                let detail = "it has no Ready or Available condition, so it cannot be judged";
                // With no status at all, its controller may only be slow.
                let has_status = self.body["status"]
                    .as_object()
                    .is_some_and(|status| !status.is_empty());
                // Kubernetes' own kinds gain no such condition later. In a list, they have no
                // apiVersion.
                let is_built_in = self.body["apiVersion"]
                    .as_str()
                    .is_none_or(|version| !version.contains('.') || version.contains(".k8s.io/"));
                let grace_period = if is_built_in || (has_status && self.conditions.0.is_empty()) {
                    GracePeriod::FailAfter
                } else {
                    GracePeriod::Unlimited
                };
                reading.wait_for(detail);
                reading.obstruct(Cause::CannotJudge, detail, grace_period);
            }
        }
    }
}

impl Rules for Custom {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn template<'a>(&'a self, _: &Surroundings<'a>) -> Option<&'a Template> {
        Some(&self.template)
    }

    fn read<'a>(&'a self, Context { rules, .. }: Context<'a, '_>) -> Reading<'a> {
        let mut reading = Reading::condition("its ready_when rules hold", None);
        if !self.is_observed() {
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
        match rules.ready_when.iter().find(|rule| !self.holds(rule)) {
            Some(rule) => reading.wait_for(self.describe(rule)),
            None if rules.ready_when.is_empty() => self.read_conditions(&mut reading),
            None => {}
        }
        reading
    }
}
