//! From a template, or from nothing but an image, to the pod of a one-off task.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::{Value, json};

use crate::domain::{Image, Labels, Problem, Selector, WorkloadRef, did_you_mean};
use crate::render::kubelet;

/// On every task's pod. It is also the readiness gate that nothing ever opens.
const TASK_LABEL: &str = "mfd/task";
const DEFAULT_CONTAINER: &str = "kubectl.kubernetes.io/default-container";
/// The cluster's own limit comes this much later than mfd's, so that a live mfd is the one to
/// explain a timeout.
const DEADLINE_MARGIN: Duration = Duration::from_secs(30);
/// Labels that tell admission what the pod needs, and that no Service selects by.
const ADMISSION_LABELS: [&str; 4] = [
    "azure.workload.identity/use",
    "sidecar.istio.io/inject",
    "istio.io/rev",
    "istio.io/dataplane-mode",
];
/// Where PodTemplates, CronJobs and all other workloads keep it.
const TEMPLATE_PATHS: [&str; 3] = [
    "/template",
    "/spec/jobTemplate/spec/template",
    "/spec/template",
];

/// What the user asks of a task's pod.
#[derive(Debug, Clone, Default)]
pub struct TaskSpec {
    pub image: Option<Image>,
    pub container: Option<String>,
    /// Empty for the container's own.
    pub command: Vec<String>,
    pub keeps_entrypoint: bool,
    pub env: BTreeMap<String, String>,
    pub labels: Labels,
    pub has_input: bool,
    pub timeout: Duration,
}

#[derive(Debug)]
pub struct TaskPod {
    pub name: String,
    /// The one whose end is the task's end.
    pub container: String,
    pub manifest: Value,
    /// Where the pod differs from its template in a way that could surprise.
    pub notes: Vec<String>,
}

impl TaskSpec {
    /// `origin` is the object that has the template. `suffix` makes the pod's name unique.
    pub fn pod(
        &self,
        origin: Option<(&WorkloadRef, &Value)>,
        suffix: &str,
    ) -> Result<TaskPod, Problem> {
        let mut pod = match origin {
            Some((name, object)) => template_of(name, object)?,
            None => {
                let name = self.container.as_deref().unwrap_or("task");
                json!({"spec": {"containers": [{"name": name}]}})
            }
        };
        let mut labels = Labels::deserialize(&pod["metadata"]["labels"]).unwrap_or_default();
        let workload = origin.filter(|(_, object)| object["kind"] != "PodTemplate");
        let mut notes = Vec::new();
        if let Some((_, object)) = workload {
            set_apart(&mut pod["spec"], &labels);
            notes = stand_in_for_claims(&mut pod["spec"], object);
            labels.retain(|key, _| ADMISSION_LABELS.contains(&key.as_str()));
        }
        labels.extend(self.labels.clone());
        labels.insert(TASK_LABEL.to_owned(), suffix.to_owned());
        if let Some((name, object)) = workload
            && selects(&object["spec"]["selector"], &labels)
        {
            return Err(Problem::invalid(
                format!(
                    "the selector of {name} matches the task's labels, so its controller could \
                     adopt the pod"
                ),
                "change --label so that the selector does not match, or run from a PodTemplate",
            ));
        }

        let index = self.choose_container(&pod)?;
        let mut spec = pod["spec"].take();
        run_once(&mut spec, self.timeout);
        if let Some(image) = &self.image {
            put_image(&mut spec, index, image);
        }
        self.instruct(&mut spec["containers"][index]);

        let name = pod_name(origin.map(|(name, _)| name), suffix);
        let container = text(&spec["containers"][index]["name"]).to_owned();
        let annotations = pod["metadata"]["annotations"].take();
        let mut metadata = json!({"name": name, "labels": labels, "annotations": annotations});
        metadata["annotations"][DEFAULT_CONTAINER] = json!(container);
        let manifest =
            json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec});
        Ok(TaskPod {
            name,
            container,
            manifest,
            notes,
        })
    }

    fn choose_container(&self, pod: &Value) -> Result<usize, Problem> {
        let containers = || items(&pod["spec"]["containers"]);
        let named = |name: &str| containers().position(|container| container["name"] == name);
        if let Some(name) = &self.container {
            let help =
                || did_you_mean(name, containers().map(|container| text(&container["name"])));
            return named(name).ok_or_else(|| {
                Problem::invalid(format!("the template has no container `{name}`"), help())
            });
        }
        let default = named(text(&pod["metadata"]["annotations"][DEFAULT_CONTAINER])).unwrap_or(0);
        let runs_image = |index: &usize| {
            self.image
                .as_ref()
                .is_some_and(|image| runs(&pod["spec"]["containers"][*index], image))
        };
        Ok([default]
            .into_iter()
            .chain(0..containers().count())
            .find(runs_image)
            .unwrap_or(default))
    }

    fn instruct(&self, container: &mut Value) {
        let words: Vec<String> = self
            .command
            .iter()
            .map(|word| kubelet::escape(word))
            .collect();
        if !words.is_empty() {
            // The hooks were written for the command that is replaced.
            remove(container, &["args", "lifecycle"]);
            container[if self.keeps_entrypoint {
                "args"
            } else {
                "command"
            }] = json!(words);
        }
        // First, since the template's own values can refer only to those before them.
        let given = self
            .env
            .iter()
            .map(|(name, value)| json!({"name": name, "value": kubelet::escape(value)}));
        let own =
            items(&container["env"]).filter(|entry| !self.env.contains_key(text(&entry["name"])));
        container["env"] = given.chain(own.cloned()).collect();
        // With stdinOnce the container's input stays open until mfd has attached, and ends when
        // mfd's does.
        container["stdin"] = json!(self.has_input);
        container["stdinOnce"] = json!(self.has_input);
        container["tty"] = json!(false);
    }
}

fn template_of(name: &WorkloadRef, object: &Value) -> Result<Value, Problem> {
    // A custom resource may hold anything there.
    let is_usable = |template: &&Value| {
        let is_mapping = |value: &Value| value.is_object() || value.is_null();
        let containers = || items(&template["spec"]["containers"]);
        containers().next().is_some()
            && containers()
                .chain(items(&template["spec"]["initContainers"]))
                .all(|container| container["name"].is_string())
            && is_mapping(&template["metadata"])
            && is_mapping(&template["metadata"]["annotations"])
    };
    TEMPLATE_PATHS
        .into_iter()
        .filter_map(|path| object.pointer(path))
        .find(is_usable)
        .cloned()
        .ok_or_else(|| {
            Problem::invalid(
                format!("{name} has no pod template"),
                "name a PodTemplate, or a workload such as a Deployment or a CronJob",
            )
        })
}

/// Removes what only a replica of the workload needs, and what would keep the task off the
/// replicas' nodes.
fn set_apart(spec: &mut Value, replica_labels: &Labels) {
    remove(
        spec,
        &["hostname", "subdomain", "topologySpreadConstraints"],
    );
    each_container(spec, |container| remove(container, &["ports"]));
    let terms = spec
        .pointer_mut("/affinity/podAntiAffinity/requiredDuringSchedulingIgnoredDuringExecution");
    if let Some(terms) = terms.and_then(Value::as_array_mut) {
        terms.retain(|term| !selects(&term["labelSelector"], replica_labels));
    }
}

/// Each of a StatefulSet's claims belongs to one of its replicas.
fn stand_in_for_claims(spec: &mut Value, workload: &Value) -> Vec<String> {
    let claims: Vec<&str> = items(&workload["spec"]["volumeClaimTemplates"])
        .map(|claim| text(&claim["metadata"]["name"]))
        .collect();
    let is_other = |volume: &Value| !claims.contains(&text(&volume["name"]));
    let empty = claims
        .iter()
        .map(|name| json!({"name": name, "emptyDir": {}}));
    spec["volumes"] = items(&spec["volumes"])
        .filter(|volume| is_other(volume))
        .cloned()
        .chain(empty)
        .collect();
    each_container(spec, |container| {
        if let Some(Value::Array(devices)) = container.get_mut("volumeDevices") {
            devices.retain(is_other);
        }
    });
    claims
        .iter()
        .map(|name| {
            format!("the volume {name} is an empty folder here: its claims belong to the replicas")
        })
        .collect()
}

fn run_once(spec: &mut Value, timeout: Duration) {
    let deadline = (timeout + DEADLINE_MARGIN).as_secs();
    spec["activeDeadlineSeconds"] = json!(
        spec["activeDeadlineSeconds"]
            .as_u64()
            .map_or(deadline, |own| own.min(deadline))
    );
    spec["restartPolicy"] = json!("Never");
    // A pod with no probes is ready at once, and a Service that selects it would send it traffic.
    spec["readinessGates"] = json!([{"conditionType": TASK_LABEL}]);
    each_container(spec, |container| {
        remove(
            container,
            &[
                "readinessProbe",
                "livenessProbe",
                "resizePolicy",
                "restartPolicyRules",
            ],
        )
    });
    // A native sidecar keeps its startup probe, which is what holds the task back until its proxy
    // is up.
    for container in items_mut(spec, "containers") {
        remove(container, &["startupProbe", "restartPolicy"]);
    }
}

/// As in a deploy, every container that runs the image's repository gets it.
fn put_image(spec: &mut Value, task: usize, image: &Image) {
    spec["containers"][task]["image"] = json!(image);
    each_container(spec, |container| {
        if runs(container, image) {
            container["image"] = json!(image);
        }
    });
}

fn runs(container: &Value, image: &Image) -> bool {
    Image::new(text(&container["image"])).repository() == image.repository()
}

fn selects(selector: &Value, labels: &Labels) -> bool {
    // A ReplicationController's selector is a plain mapping.
    let plain = Labels::deserialize(selector).map(|match_labels| Selector {
        match_labels,
        ..Selector::default()
    });
    plain
        .or_else(|_| Selector::deserialize(selector))
        .is_ok_and(|selector| selector.matches(labels))
}

/// Short enough to be a host name.
fn pod_name(origin: Option<&WorkloadRef>, suffix: &str) -> String {
    let stem: String = origin
        .map_or("mfd", |origin| &origin.name)
        .replace('.', "-")
        .chars()
        .take(40)
        .collect();
    format!("{}-run-{suffix}", stem.trim_end_matches('-'))
}

fn each_container(spec: &mut Value, mut change: impl FnMut(&mut Value)) {
    for key in ["initContainers", "containers"] {
        for container in items_mut(spec, key) {
            change(container);
        }
    }
}

fn remove(object: &mut Value, keys: &[&str]) {
    if let Some(object) = object.as_object_mut() {
        object.retain(|key, _| !keys.contains(&key.as_str()));
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn items_mut<'a>(
    object: &'a mut Value,
    key: &str,
) -> impl Iterator<Item = &'a mut Value> + use<'a> {
    object
        .get_mut(key)
        .and_then(Value::as_array_mut)
        .into_iter()
        .flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
