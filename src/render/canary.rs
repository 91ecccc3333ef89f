//! The objects of a canary: two Deployments, copies of settings, and the lease that owns them.

use std::collections::BTreeMap;
use std::time::Duration;

use serde_json::{Value, json};

use crate::domain::{Commit, Desired, Fence};

/// On everything that one run of one step makes.
pub const RUN_LABEL: &str = "mfd/canary-run";
/// Tells the pods of one Deployment from those of the others.
pub const PART_LABEL: &str = "mfd/canary-part";
/// The condition that keeps a pod out of its Services until mfd sets it.
pub const GATE: &str = "mfd/checked";
/// On the lease: what is being tried.
pub const VERSION: &str = "mfd/version";
pub const COMMIT: &str = "mfd/commit";
/// On a task that runs before a canary, which no release record names.
pub const TASK_LABEL: &str = "mfd/canary-task";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Canary,
    Baseline,
}

impl Side {
    pub const BOTH: [Self; 2] = [Self::Canary, Self::Baseline];

    pub fn name(self) -> &'static str {
        match self {
            Self::Canary => "canary",
            Self::Baseline => "baseline",
        }
    }
}

/// By kind and name: the name of the copy.
#[derive(Debug, Clone, Default)]
pub struct Copies(BTreeMap<(String, String), String>);

impl Copies {
    pub fn of<'a>(settings: impl IntoIterator<Item = &'a Value>, run: &str) -> Self {
        let entry = |setting: &Value| {
            let kind = setting["kind"].as_str().unwrap_or_default();
            let name = name_of(setting);
            (
                (kind.to_owned(), name.to_owned()),
                format!("{name:.230}-canary-{run}"),
            )
        };
        Self(settings.into_iter().map(entry).collect())
    }

    /// Points every reference of a pod to a ConfigMap or Secret at its copy.
    pub fn redirect(&self, value: &mut Value) {
        self.redirect_in("", value);
    }

    pub fn are_used_by(&self, value: &Value) -> bool {
        let mut redirected = value.clone();
        self.redirect(&mut redirected);
        redirected != *value
    }

    fn redirect_in(&self, field: &str, value: &mut Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.redirect_in(field, item);
                }
            }
            Value::Object(entries) => {
                for (key, entry) in entries {
                    let kind = match key.as_str() {
                        "secretName" => "Secret",
                        "name" if field.starts_with("configMap") => "ConfigMap",
                        "name" if field.to_lowercase().contains("secret") => "Secret",
                        _ => "",
                    };
                    match entry
                        .as_str()
                        .and_then(|name| self.0.get(&(kind.to_owned(), name.to_owned())))
                    {
                        Some(copy) => *entry = json!(copy),
                        None => self.redirect_in(key, entry),
                    }
                }
            }
            _ => {}
        }
    }
}

pub fn name_of(object: &Value) -> &str {
    object["metadata"]["name"].as_str().unwrap_or_default()
}

/// Short, and the same for every process of a run.
pub fn run_id(run: &str, step: &str) -> String {
    let slug = Fence::slug(&format!("{run} {step}"));
    slug.rsplit('-').next().unwrap_or_default().to_owned()
}

pub fn copy_of(setting: &Value, run: &str, leases: &[Value]) -> Value {
    let mut copy = setting.clone();
    let name = Copies::of([setting], run).0.into_values().next();
    copy["metadata"] = json!({"name": name, "labels": {RUN_LABEL: run}, "ownerReferences": leases});
    copy
}

/// The canary and the baseline of one stable Deployment.
#[derive(Debug, Clone)]
pub struct Pair {
    pub run: String,
    /// Among the step's pairs.
    pub index: usize,
    pub stable: Value,
    /// The new one, which reads the copies.
    pub template: Value,
    pub is_gated: bool,
}

impl Pair {
    /// The stable one's.
    pub fn label(&self) -> String {
        format!("deployment/{}", name_of(&self.stable))
    }

    pub fn name(&self, side: Side) -> String {
        format!(
            "{:.200}-{}-{}",
            name_of(&self.stable),
            side.name(),
            self.run
        )
    }

    pub fn part(&self, side: Side) -> String {
        format!("{}-{}", side.name(), self.index)
    }

    /// The same in every run, so that a Deployment has only one canary at a time.
    pub fn lease_name(&self) -> String {
        Fence::slug(&format!("canary-{}", name_of(&self.stable)))
    }

    /// A Job that starts no pod, and that the cluster deletes at its deadline. Its template is the
    /// stable one, which the cluster's policies are known to admit.
    pub fn lease(&self, desired: &Desired, span: Duration) -> Value {
        let mut pod = self.stable["spec"]["template"]["spec"].clone();
        pod["restartPolicy"] = json!("Never");
        json!({
            "apiVersion": "batch/v1",
            "kind": "Job",
            "metadata": {
                "name": self.lease_name(),
                "labels": {RUN_LABEL: self.run},
                "annotations": {
                    VERSION: desired.to_string(),
                    COMMIT: desired.commit().map_or("", Commit::as_str),
                },
            },
            "spec": {
                "parallelism": 0,
                "activeDeadlineSeconds": span.as_secs(),
                "ttlSecondsAfterFinished": 0,
                "template": {"spec": pod},
            },
        })
    }

    /// Its pods have the stable labels, for the Services. It has none of them itself, so that
    /// no step's selector and no GitOps tool takes it for the stable one.
    pub fn deployment(&self, side: Side, replicas: u32, leases: &[Value]) -> Value {
        let mut template = match side {
            Side::Canary => self.template.clone(),
            Side::Baseline => self.stable["spec"]["template"].clone(),
        };
        let labels = json!({RUN_LABEL: self.run, PART_LABEL: self.part(side)});
        for key in [RUN_LABEL, PART_LABEL] {
            template["metadata"]["labels"][key] = labels[key].clone();
        }
        if self.is_gated {
            let gates = &mut template["spec"]["readinessGates"];
            let mut all = gates.as_array().cloned().unwrap_or_default();
            all.push(json!({"conditionType": GATE}));
            *gates = all.into();
        }
        json!({
            "apiVersion": "apps/v1",
            "kind": "Deployment",
            "metadata": {"name": self.name(side), "labels": labels, "ownerReferences": leases},
            "spec": {
                "replicas": replicas,
                "progressDeadlineSeconds": self.stable["spec"]["progressDeadlineSeconds"],
                "selector": {"matchLabels": labels},
                "template": template,
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_reference_of_its_kind_goes_to_the_copy() {
        let pod = |config: &str, secret: &str| {
            let variables = json!([
                {"name": "a", "valueFrom": {"configMapKeyRef": {"name": config, "key": "a"}}},
                {"name": "b", "valueFrom": {"secretKeyRef": {"name": secret, "key": "b"}}},
                {"name": "c", "valueFrom": {"secretKeyRef": {"name": "a", "key": "b"}}},
            ]);
            let sources =
                json!([{"configMapRef": {"name": config}}, {"secretRef": {"name": secret}}]);
            let projected = json!([{"configMap": {"name": config}}, {"secret": {"name": secret}}]);
            json!({
                "imagePullSecrets": [{"name": secret}],
                "containers": [{"name": "a", "env": variables, "envFrom": sources}],
                "volumes": [
                    {"name": "a", "configMap": {"name": config}},
                    {"name": "b", "secret": {"secretName": secret}},
                    {"name": "c", "projected": {"sources": projected}},
                ],
            })
        };
        let setting = |kind, name| json!({"kind": kind, "metadata": {"name": name}});
        let copies = Copies::of(&[setting("ConfigMap", "a"), setting("Secret", "b")], "1");
        let mut redirected = pod("a", "b");
        copies.redirect(&mut redirected);
        assert_eq!(redirected, pod("a-canary-1", "b-canary-1"));
        assert!(!copies.are_used_by(&pod("b", "a")));
    }
}
