//! From manifest files to objects.

mod budget;
mod documents;
mod ejson;
mod env;
mod envsubst;
mod hooks;
mod images;
mod marks;
pub(super) mod scalar;
mod secret;

use std::collections::BTreeMap;

pub use budget::{Budget, RunBudget};
pub use ejson::Ejson;
pub use envsubst::Envsubst;
pub use hooks::{Timing, name_generated};
pub use images::{check_images, check_runs_image, set_image};
pub use marks::{KEEP_MARKS, is_marked_keep, is_marked_replace};
use minijinja::{AutoEscape, Environment, ErrorKind, UndefinedBehavior};
use serde_json::Value;

use crate::config::{SourceFile, limits};
use crate::domain::{ObjectKey, Place, Problem};

const OTHER_NAMESPACE: &str = "mfd/namespace";
/// Bounds a template's work, so that a loop with no end is an error.
const FUEL: u64 = 5_000_000;

/// One object, and where it was written. One from a release record has no place.
#[derive(Debug, Clone, PartialEq)]
pub struct Manifest {
    pub object: Value,
    pub place: Option<Place>,
}

impl Manifest {
    pub fn namespace_named(name: &str) -> Self {
        let object = serde_json::json!({
            "apiVersion": "v1",
            "kind": "Namespace",
            "metadata": {"name": name},
        });
        Self {
            object,
            place: None,
        }
    }

    fn text(&self, path: &[&str]) -> &str {
        path.iter()
            .fold(&self.object, |value, key| &value[key])
            .as_str()
            .unwrap_or_default()
    }

    pub fn api_version(&self) -> &str {
        self.text(&["apiVersion"])
    }

    pub fn api_group(&self) -> &str {
        self.api_version()
            .rsplit_once('/')
            .map_or("", |(group, _)| group)
    }

    pub fn kind(&self) -> &str {
        self.text(&["kind"])
    }

    /// Whether it is one of Kubernetes' own kinds of that name.
    pub fn is(&self, kind: &str) -> bool {
        self.kind() == kind
            && (!self.api_group().contains('.') || self.api_group().ends_with(".k8s.io"))
    }

    pub fn name(&self) -> &str {
        self.text(&["metadata", "name"])
    }

    pub fn annotation(&self, key: &str) -> Option<&str> {
        self.object["metadata"]["annotations"][key].as_str()
    }

    /// Where it goes, if that is not the target's namespace.
    pub fn other_namespace(&self) -> Option<&str> {
        self.annotation(OTHER_NAMESPACE)
    }

    /// `metadata.namespace` cannot say this, since charts give one to cluster-scoped objects too.
    pub fn set_other_namespace(&mut self, namespace: Option<&str>) {
        match namespace {
            Some(namespace) => {
                self.object["metadata"]["annotations"][OTHER_NAMESPACE] = namespace.into()
            }
            None => {
                if let Some(Value::Object(annotations)) =
                    self.object.pointer_mut("/metadata/annotations")
                {
                    annotations.remove(OTHER_NAMESPACE);
                }
            }
        }
    }

    pub fn key(&self) -> ObjectKey {
        ObjectKey {
            group: self.api_group().to_owned(),
            kind: self.kind().to_owned(),
            name: self.name().to_owned(),
            namespace: self.other_namespace().map(str::to_owned),
        }
    }

    pub fn label(&self) -> String {
        let label = format!("{}/{}", self.kind().to_lowercase(), self.name());
        match self.other_namespace() {
            Some(namespace) => format!("{label} in {namespace}"),
            None => label,
        }
    }

    pub fn problem(&self, message: impl std::fmt::Display, help: impl Into<String>) -> Problem {
        Problem::invalid(format!("{}: {message}", self.label()), help).at(self.place.as_ref())
    }
}

impl SourceFile {
    /// Whatever they hold.
    pub fn documents(&self) -> Result<Vec<Value>, Problem> {
        Ok(documents::read(self)?
            .into_iter()
            .map(|document| document.value)
            .collect())
    }

    pub fn is_ejson(&self) -> bool {
        self.file.ends_with(".ejson")
    }

    pub fn manifests(
        &self,
        variables: &BTreeMap<String, String>,
        envsubst: &Envsubst,
    ) -> Result<Vec<Manifest>, Problem> {
        let documents = if self.file.ends_with(".j2") {
            envsubst.read(&Self {
                file: self.file.clone(),
                text: self.render(variables)?,
            })?
        } else {
            envsubst.read(self)?
        };
        let mut manifests = Vec::new();
        for document in documents {
            for object in objects_in(document.value) {
                let place = Some(self.at(document.line));
                manifests.push(checked(Manifest { object, place })?);
            }
        }
        Ok(manifests)
    }

    fn render(&self, variables: &BTreeMap<String, String>) -> Result<String, Problem> {
        let mut templates = Environment::new();
        templates.set_undefined_behavior(UndefinedBehavior::Strict);
        templates.set_auto_escape_callback(|_| AutoEscape::None);
        templates.set_fuel(Some(FUEL));
        // The variable `namespace` hides Jinja's function of that name.
        templates.add_function("jinja_namespace", minijinja::functions::namespace);
        for (name, value) in variables {
            templates.add_global(name.clone(), value.clone());
        }
        let mut output =
            std::io::Cursor::new(vec![0; limits::MANIFEST_FILE_BYTES.max].into_boxed_slice());
        let rendered = templates
            .template_from_named_str(&self.file, &self.text)
            .and_then(|template| template.render_captured_to((), &mut output).map(drop));
        rendered
            .map(|()| {
                String::from_utf8_lossy(&output.get_ref()[..output.position() as usize])
                    .into_owned()
            })
            .map_err(|error| {
                let known = variables.keys().filter(|name| !name.starts_with('_'));
                let (message, help) = match error.kind() {
                    ErrorKind::WriteFailure => (
                        format!(
                            "what the template writes is past the limit of {}",
                            limits::MANIFEST_FILE_BYTES
                        ),
                        "check its loops".to_owned(),
                    ),
                    ErrorKind::UndefinedError => (
                        "this line uses a variable that has no value".to_owned(),
                        format!(
                            "pass --var NAME=VALUE, or use one of: {}",
                            crate::domain::some_of(known, 30)
                        ),
                    ),
                    ErrorKind::InvalidOperation
                        if error.detail() == Some("value of type string is not callable") =>
                    {
                        (
                            "this line calls a variable, which is only text".to_owned(),
                            "for Jinja's `namespace()`, write `jinja_namespace()`".to_owned(),
                        )
                    }
                    kind => (
                        format!(
                            "the template fails: {kind}: {}",
                            error.detail().unwrap_or_default()
                        ),
                        "check this line against Jinja's syntax".to_owned(),
                    ),
                };
                Problem::invalid(message, help).at(Some(&self.at(error.line().unwrap_or(1) as u64)))
            })
    }
}

/// A document is nothing, an object, or a list of objects.
fn objects_in(mut document: Value) -> Vec<Value> {
    let item_kind = document["kind"]
        .as_str()
        .and_then(|kind| kind.strip_suffix("List"))
        .map(str::to_owned);
    let mut items = match document.get_mut("items") {
        Some(Value::Array(items)) if item_kind.is_some() => std::mem::take(items),
        Some(Value::Null) if item_kind.is_some() => return Vec::new(),
        _ => {
            return if document.is_null() {
                Vec::new()
            } else {
                vec![document]
            };
        }
    };
    // The API server leaves both out of the items of a list such as a ConfigMapList.
    for item in &mut items {
        if item.is_object() && item["kind"].is_null() && item["apiVersion"].is_null() {
            item["kind"] = item_kind.clone().into();
            item["apiVersion"] = document["apiVersion"].clone();
        }
    }
    items
}

fn checked(mut manifest: Manifest) -> Result<Manifest, Problem> {
    let mut name = manifest.name();
    if name.is_empty() && manifest.is_hook() {
        name = manifest.text(&["metadata", "generateName"]);
    }
    let fields = [
        ("apiVersion", manifest.api_version()),
        ("kind", manifest.kind()),
        ("metadata.name", name),
    ];
    let is_usable = |text: &str| {
        !text.is_empty()
            && !text.contains("..")
            && !text.contains(|c: char| c.is_whitespace() || "?#%".contains(c))
    };
    if let Some((field, _)) = fields
        .into_iter()
        .find(|(_, text)| !is_usable(text))
        .or(name.contains('/').then_some(fields[2]))
    {
        return Err(Problem::invalid(
            format!("this object has no usable `{field}`"),
            "give it one, or keep the file out of `manifests`",
        )
        .at(manifest.place.as_ref()));
    }
    if !matches!(
        manifest.object["metadata"]["annotations"],
        Value::Null | Value::Object(_)
    ) {
        return Err(manifest.problem(
            "its annotations are not a mapping",
            "write `key: value` lines",
        ));
    }
    manifest.fold_string_data();
    // What a custom resource's list of variables means is up to its controller.
    if !manifest.api_group().contains('.')
        && let Err(name) = env::keep_last_entries(&mut manifest.object)
    {
        return Err(manifest.problem(
            format!("a container has the variable {name} twice, and the later one is optional"),
            "server-side apply takes each name once: keep one, and give the default in `envFrom`",
        ));
    }
    // What `kubectl get` adds would be taken for preconditions.
    if let Some(metadata) = manifest.object["metadata"].as_object_mut() {
        for key in [
            "resourceVersion",
            "uid",
            "managedFields",
            "creationTimestamp",
            "generation",
        ] {
            metadata.remove(key);
        }
    }
    Ok(manifest)
}

#[cfg(test)]
mod tests {
    use super::*;

    use serde_json::json;

    fn read(file: &str, text: &str) -> Result<Vec<Manifest>, String> {
        let variables = [("image".to_owned(), "shop:abc1234".to_owned())].into();
        SourceFile {
            file: file.into(),
            text: text.into(),
        }
        .manifests(&variables, &Envsubst::default())
        .map_err(|problem| problem.to_string())
    }

    #[test]
    fn documents_lists_and_templates_become_objects_with_their_lines_and_kubectls_types() {
        let text = "---\n# nothing\n---\napiVersion: v1\nkind: Pod\nmetadata: {name: a}\nspec: \
             {image: '{{ image }}', mode: 0644, tty: yes}\n---\nkind: List\nitems: \
             [{apiVersion: v1, kind: Secret, metadata: {name: b, uid: x}}]\n";
        let manifests = read("a.yaml.j2", text).unwrap();
        assert_eq!(
            manifests[0].object["spec"],
            json!({"image": "shop:abc1234", "mode": 420, "tty": true})
        );
        assert_eq!(manifests[1].object["metadata"], json!({"name": "b"}));
        assert_eq!(
            manifests
                .iter()
                .map(|manifest| manifest.place.as_ref().unwrap().line)
                .collect::<Vec<_>>(),
            [4, 9]
        );
        assert_eq!(
            read("a.yaml", text).unwrap()[0].object["spec"]["image"],
            "{{ image }}"
        );
    }

    #[test]
    fn a_typed_list_names_its_items_kind_and_a_pod_keeps_the_last_of_a_repeated_variable() {
        let text = "kind: List\nitems:\n---\napiVersion: v1\nkind: PodList\nitems:
- metadata: {name: a}
  spec: {containers: [{env: [{name: A, value: old}, {name: A, value: 7e12345}]}]}";
        let [pod] = &read("a.yaml", text).unwrap()[..] else {
            panic!("not one object")
        };
        assert_eq!((pod.api_version(), pod.kind()), ("v1", "Pod"));
        assert_eq!(
            pod.object["spec"]["containers"][0]["env"],
            json!([{"name": "A", "value": "7e12345"}])
        );
    }

    #[test]
    fn each_fault_has_its_line() {
        for (file, text, says) in [
            (
                "a.j2",
                "a: 1\nb: {{ imag }}",
                "a.j2:2: this line uses a variable that has no value",
            ),
            (
                "a.j2",
                "{% for a in range(99999) %}{% for b in range(99999) %}{% endfor %}{% endfor %}",
                "a.j2:1: the template fails",
            ),
            (
                "a.j2",
                "{% set namespace = 'shop' %}{% set sum = namespace(n=0) %}",
                "a.j2:1: this line calls a variable",
            ),
            (
                "a.j2",
                "{% set sum = jinja_namespace(n=0) %}{% set sum.n = 1 %}\n{{ sum.m }}",
                "a.j2:2: this line uses a variable that has no value",
            ),
            (
                "a.j2",
                "{% for a in range(999) %}{{ 'x' * 99999 }}{% endfor %}",
                "a.j2:1: what the template writes is past the limit of 64 MiB",
            ),
            (
                "a.yaml",
                &("[".repeat(99) + &"]".repeat(99)),
                "a.yaml:1: this is past the limit of 64 levels",
            ),
            ("a.yaml", "a: 1\n  b: 2", "a.yaml:2: this is not valid YAML"),
            (
                "a.yaml",
                "\njust text",
                "a.yaml:2: this object has no usable `apiVersion`",
            ),
            (
                "a.yaml",
                "{apiVersion: v1, kind: Pod, metadata: {name: ../x}}",
                "a.yaml:1: this object has no usable `metadata.name`",
            ),
        ] {
            assert!(
                read(file, text).unwrap_err().starts_with(says),
                "{:?}",
                read(file, text)
            );
        }
    }
}
