//! Which objects of a release others cannot do without.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use serde::Deserialize;
use serde_json::Value;

use super::{fields, items, text};
use crate::domain::{Labels, ObjectKey, Selector};
use crate::render::manifests::Manifest;

/// Where the usual operators' resources name the Secret that they make.
const SECRET_TARGETS: [&str; 5] = [
    "/spec/target/name",
    "/spec/secretName",
    "/spec/destination/name",
    "/spec/template/metadata/name",
    "/spec/writeConnectionSecretToRef/name",
];
const WEBHOOK_KINDS: [&str; 2] = [
    "ValidatingWebhookConfiguration",
    "MutatingWebhookConfiguration",
];

/// The names in fields such as `secretName`, `configMapKeyRef.name` and `secretStoreRef.name`.
fn referenced_names<'a>(value: &'a Value, parent: &str, names: &mut BTreeSet<&'a str>) {
    let is_reference =
        parent.ends_with("Ref") || ["secret", "configMap", "imagePullSecrets"].contains(&parent);
    for (key, field) in fields(value) {
        match field.as_str() {
            Some(name) if key.ends_with("Name") || (key == "name" && is_reference) => {
                names.insert(name);
            }
            _ => referenced_names(field, key, names),
        }
    }
    for item in items(value) {
        referenced_names(item, parent, names);
    }
}

pub fn pod_template(object: &Value) -> Option<&Value> {
    let paths = ["/spec/template", "/spec/jobTemplate/spec/template", ""];
    let mut templates = paths.into_iter().filter_map(|path| object.pointer(path));
    templates.find(|template| template["spec"]["containers"].is_array())
}

fn makes_secret(manifest: &Manifest, names: &BTreeSet<&str>) -> bool {
    let is_named_for_it = manifest.kind().contains("Secret") || manifest.kind().ends_with("Item");
    let mut targets = SECRET_TARGETS
        .iter()
        .filter_map(|path| manifest.object.pointer(path));
    (is_named_for_it && names.contains(manifest.name()))
        || targets.any(|target| names.contains(text(target)))
}

/// What the tasks refer to, and the custom resources that make their Secrets, with what those
/// refer to in turn. Workloads are never among them: they wait for the tasks.
pub(super) fn needed_by(tasks: &[&Manifest], release: &[Arc<Manifest>]) -> HashSet<ObjectKey> {
    let mut names = BTreeSet::new();
    for task in tasks {
        referenced_names(&task.object["spec"], "", &mut names);
    }
    let mut needed = HashSet::new();
    let mut count = None;
    while count != Some(needed.len()) {
        count = Some(needed.len());
        for manifest in release
            .iter()
            .filter(|manifest| pod_template(&manifest.object).is_none())
        {
            let is_named = names.contains(manifest.name());
            let is_needed = if manifest.is(manifest.kind()) {
                is_named
                    && [
                        "Secret",
                        "ConfigMap",
                        "ServiceAccount",
                        "PersistentVolumeClaim",
                    ]
                    .contains(&manifest.kind())
            } else {
                makes_secret(manifest, &names) || (is_named && manifest.kind().ends_with("Issuer"))
            };
            if is_needed && needed.insert(manifest.key()) {
                referenced_names(&manifest.object["spec"], "", &mut names);
            }
        }
    }
    needed
}

/// The webhooks and API servers that a release brings along.
pub(super) struct Webhooks<'a> {
    release: &'a [Arc<Manifest>],
    /// Each rule's API groups and resources.
    rules: Vec<(Vec<&'a str>, Vec<&'a str>)>,
    services: BTreeSet<&'a str>,
}

impl<'a> Webhooks<'a> {
    pub fn of(release: &'a [Arc<Manifest>]) -> Self {
        let mut all = Self {
            release,
            rules: Vec::new(),
            services: BTreeSet::new(),
        };
        let texts = |list: &'a Value| items(list).map(text).collect();
        for manifest in release {
            let spec = &manifest.object["spec"];
            let converter = &spec["conversion"]["webhook"]["clientConfig"];
            if manifest.is("CustomResourceDefinition") && converter.is_object() {
                all.rules.push((
                    vec![text(&spec["group"])],
                    vec![text(&spec["names"]["plural"])],
                ));
                all.services.insert(text(&converter["service"]["name"]));
            }
            for webhook in
                items(&manifest.object["webhooks"]).filter(|webhook| webhook["rules"].is_array())
            {
                all.services
                    .insert(text(&webhook["clientConfig"]["service"]["name"]));
                for rule in items(&webhook["rules"]) {
                    all.rules
                        .push((texts(&rule["apiGroups"]), texts(&rule["resources"])));
                }
            }
        }
        all
    }

    pub fn is_configuration(manifest: &Manifest) -> bool {
        WEBHOOK_KINDS.iter().any(|kind| manifest.is(kind)) || manifest.is("APIService")
    }

    pub fn admit(&self, manifest: &Manifest) -> bool {
        // A plural starts with its kind, but for a last `y`.
        let kind = manifest.kind().to_lowercase();
        let is_its_plural = |plural: &str| {
            plural.starts_with(kind.trim_end_matches('y')) && plural.len() <= kind.len() + 2
        };
        self.rules.iter().any(|(groups, resources)| {
            groups
                .iter()
                .any(|group| *group == "*" || *group == manifest.api_group())
                && resources
                    .iter()
                    .any(|resource| resource.starts_with('*') || is_its_plural(resource))
        })
    }

    /// Whether it is one of their Services, or a workload behind one.
    pub fn are_served_by(&self, manifest: &Manifest) -> bool {
        let is_theirs =
            |service: &Manifest| service.is("Service") && self.services.contains(service.name());
        let Some(template) = pod_template(&manifest.object) else {
            return is_theirs(manifest);
        };
        let labels = Labels::deserialize(&template["metadata"]["labels"]).unwrap_or_default();
        self.release
            .iter()
            .filter(|service| is_theirs(service))
            .any(|service| {
                let match_labels = Labels::deserialize(&service.object["spec"]["selector"]);
                match_labels.is_ok_and(|match_labels| {
                    Selector {
                        match_labels,
                        ..Selector::default()
                    }
                    .matches(&labels)
                })
            })
    }
}

/// Whether a dry run's refusal of an object may be gone once another has been changed.
/// `is_malformed`: the object is at odds with its schema, and was not turned away by admission.
pub fn may_heal(refused: &Manifest, message: &str, is_malformed: bool, changed: &Manifest) -> bool {
    let spec = &changed.object["spec"];
    if changed.is("CustomResourceDefinition") {
        return spec["group"] == refused.api_group() && spec["names"]["kind"] == refused.kind();
    }
    // Each refusal starts with the object's own name.
    let reason = message
        .split_once(" is forbidden: ")
        .map_or(message, |(_, reason)| reason);
    let names = |name: &str| {
        reason
            .split(|c: char| c.is_whitespace() || "\"',".contains(c))
            .any(|word| word.trim_end_matches(':') == name)
    };
    match changed.kind() {
        _ if changed.key() == refused.key() => false,
        "ValidatingAdmissionPolicy" | "ValidatingAdmissionPolicyBinding" => names(changed.name()),
        _ if is_malformed => false,
        "Namespace" => {
            reason.contains("violates PodSecurity")
                || refused.other_namespace() == Some(changed.name())
        }
        "LimitRange" => {
            reason.contains(" per Container")
                || reason.contains(" per Pod")
                || reason.contains("failed quota")
        }
        _ if Webhooks::is_configuration(changed) => {
            items(&changed.object["webhooks"]).any(|webhook| names(text(&webhook["name"])))
        }
        _ => names(changed.name()),
    }
}
