//! A project whose step applies manifests.

use serde_json::{Value, json};

use super::Project;
use super::lab::{Space, with};

/// For a release that does not hold the commit's image.
pub fn settings_project(space: &Space, defaults: &str) -> Project {
    project_for(space, &format!("image: false, {defaults}"))
}

pub fn project_for(space: &Space, defaults: &str) -> Project {
    let pipeline = space
        .pipeline(&format!("manifests: [k8s/], {defaults}"))
        .replace("apply: image", "apply: manifests");
    Project::with(&pipeline.replace(", workloads: [deployment/web]", ""))
}

pub fn put(project: &Project, name: &str, object: &Value) {
    project.write(&format!("k8s/{name}.yaml.j2"), format!("{object:#}"));
}

pub fn drop_file(project: &Project, name: &str) {
    std::fs::remove_file(project.folder.join(format!("k8s/{name}.yaml.j2"))).unwrap();
}

pub fn object(kind: &str, name: &str, field: &str, value: Value) -> Value {
    json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}, field: value})
}

pub fn config(name: &str, colour: &str) -> Value {
    object("ConfigMap", name, "data", json!({"colour": colour}))
}

pub fn templated(space: &Space, kind: &str, name: &str) -> Value {
    with(
        space.workload(kind, name, ""),
        &[("APP/image", json!("{{ image }}"))],
    )
}

pub fn records(space: &Space) -> usize {
    space.get("secrets -l mfd/release-of")["items"]
        .as_array()
        .unwrap()
        .len()
}
