//! A small chart, and a project that deploys it with the real Helm.

use std::ffi::OsString;
use std::process::Command;

use serde_json::{Value, json};

use super::lab::{Space, with};
use super::{Mfd, Project, output_of};

/// Made anew on each render, unless `lookup` finds the last one.
const PASSWORD: &str = r#"{{- $old := lookup "v1" "Secret" .Release.Namespace "db" }}
apiVersion: v1
kind: Secret
metadata: {name: db}
data:
  password: {{ if $old }}{{ $old.data.password }}{{ else }}{{ randAlphaNum 20 | b64enc }}{{ end }}
"#;

pub struct Charted {
    pub space: Space,
    pub project: Project,
    /// Its `helm` is of the wanted version.
    path: OsString,
}

impl Charted {
    /// `program` is helm or helm3, and `keys` are the step's.
    pub fn new(program: &str, keys: &str) -> Self {
        let space = Space::new();
        let project = Project::with(&format!(
            "service: shop\nimage: {}:{{sha}}\npipeline:\n  - {{step: prod, apply: helm, fail_after: 1, \
             targets: [{{namespace: {}}}], {keys}}}\n\
             defaults: {{helm: {{chart: chart, set: {{image.tag: '{{image_tag}}'}}}}}}",
            space.repository(),
            space.name
        ));
        let real = output_of(
            Command::new("sh").args(["-c", &format!("command -v {program}")]),
            "",
        );
        project.write_program("../bin/helm", &format!(r#"exec {real} "$@""#));
        let mut path = project.folder.join("../bin").into_os_string();
        path.push(":");
        path.push(std::env::var_os("PATH").unwrap());
        project.write(
            "chart/Chart.yaml",
            "{apiVersion: v2, name: shop, version: 1.0.0}",
        );
        project.write("chart/values.yaml", "{replicas: 1, image: {tag: none}}");
        project.write("chart/templates/db.yaml", PASSWORD);
        let web = with(
            space.web("{{ .Values.image.tag }}"),
            &[("/spec/replicas", json!("REPLICAS"))],
        );
        project.write(
            "chart/templates/web.yaml",
            format!("# The workload\n{web:#}").replace(r#""REPLICAS""#, "{{ .Values.replicas }}"),
        );
        Self {
            space,
            project,
            path,
        }
    }

    /// Its workload has no replicas, so its commits need no images.
    pub fn idle(program: &str, keys: &str) -> Self {
        let charted = Self::new(program, keys);
        charted
            .project
            .write("chart/values.yaml", "{replicas: 0, image: {tag: none}}");
        charted
    }

    pub fn template(&self, name: &str, object: &Value) {
        self.project.write(
            &format!("chart/templates/{name}.yaml"),
            format!("# {name}\n{object:#}"),
        );
    }

    pub fn drop_template(&self, name: &str) {
        std::fs::remove_file(
            self.project
                .folder
                .join(format!("chart/templates/{name}.yaml")),
        )
        .unwrap();
    }

    pub fn mfd(&self, line: &str) -> Mfd {
        self.project.mfd(line).env("PATH", &self.path)
    }

    pub fn helm(&self, line: &str) -> String {
        let mut helm = Command::new("sh");
        helm.args(["-c", &format!("helm {line} -n {}", self.space.name)])
            .env("PATH", &self.path)
            .env("HOME", self.project.folder.join("../home"))
            .current_dir(&self.project.folder);
        output_of(&mut helm, "")
    }

    /// Oldest first.
    pub fn statuses(&self) -> Vec<String> {
        let history: Vec<Value> = serde_json::from_str(&self.helm("history shop -o json")).unwrap();
        history
            .iter()
            .map(|revision| revision["status"].as_str().unwrap().to_owned())
            .collect()
    }

    pub fn tag(&self) -> String {
        let image = self
            .space
            .kubectl("get deploy/web -o jsonpath={.spec.template.spec.containers[0].image}");
        image.rsplit(':').next().unwrap().to_owned()
    }
}
