//! The objects that an app is made of.

mod budget;
#[cfg(test)]
mod tests;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use self::budget::MANAGED_BY;
pub use self::budget::{gives_way, is_taken_over};
use crate::config::Variables;
use crate::config::app::{
    AppSettings, Command, Healthcheck, Process, PullSecret, Volume, env_value, unavailable_percent,
};
use crate::domain::{Image, Problem, Secret, VERSION_LABEL, Version, some_of};
use crate::render::manifests::Manifest;

/// tsuru's port for an image that exposes none.
const DEFAULT_PORT: u16 = 8888;
const HEADLESS_SUFFIX: &str = "-units";

/// Everything that is known about one version of an app.
pub struct App<'a> {
    pub settings: &'a AppSettings,
    pub variables: &'a Variables,
    pub version: &'a Version,
    pub image: &'a Image,
    pub processes: &'a [Process],
    pub healthcheck: Option<&'a Healthcheck>,
    pub exposed_ports: &'a [u16],
    /// The registry's user and password.
    pub login: Option<(&'a str, &'a Secret)>,
}

impl App<'_> {
    pub fn objects(&self) -> Result<Vec<Manifest>, Problem> {
        let AppSettings {
            service,
            place,
            replicas,
            memory,
            ..
        } = self.settings;
        replicas
            .check(self.processes)
            .and(memory.check(self.processes))?;
        let (port, web) = (self.port()?, self.web()?);
        let shared = [
            Some(self.object("v1", "ServiceAccount", service, None)),
            self.pull_secret(),
        ];
        let mut manifests: Vec<Manifest> = shared
            .into_iter()
            .flatten()
            .map(|object| Manifest {
                object,
                place: place.clone(),
            })
            .collect();
        for process in self.processes {
            let (name, is_web) = (
                self.name_of(process, web == Some(process))?,
                web == Some(process),
            );
            let template = self.template(process, port, is_web)?;
            let mut objects = match process.is_release() {
                true => vec![self.job(&name, process, template)],
                false => vec![
                    self.deployment(&name, process, template),
                    self.budget(&name, process),
                ],
            };
            objects.extend(
                self.services(&name, process, port)
                    .into_iter()
                    .filter(|_| is_web),
            );
            manifests.extend(objects.into_iter().map(|object| Manifest {
                object,
                place: place.clone(),
            }));
        }
        manifests
            .iter_mut()
            .for_each(|manifest| drop_nulls(&mut manifest.object));
        Ok(manifests)
    }

    fn problem(&self, message: String, help: &str) -> Problem {
        Problem::invalid(message, help).at(self.settings.place.as_ref())
    }

    fn port(&self) -> Result<u16, Problem> {
        match (self.settings.port, self.exposed_ports) {
            (Some(port), _) | (None, &[port]) => Ok(port),
            (None, []) => Ok(DEFAULT_PORT),
            (None, ports) => Err(self.problem(
                format!(
                    "{} exposes several ports: {}",
                    self.image,
                    some_of(ports.iter().map(u16::to_string), 10)
                ),
                "set `port` to the one that the web process listens on",
            )),
        }
    }

    /// A lone process of another name is a web process only if there is a check for it to answer.
    fn web(&self) -> Result<Option<&Process>, Problem> {
        let running: Vec<&Process> = self
            .processes
            .iter()
            .filter(|process| !process.is_release())
            .collect();
        match (
            running.iter().find(|process| process.name == "web"),
            self.healthcheck,
            &running[..],
        ) {
            (Some(web), ..) | (None, Some(_), [web]) => Ok(Some(web)),
            (None, None, _) => Ok(None),
            (None, Some(_), _) => Err(self.problem(
                "the app has a health check, and no process named web".to_owned(),
                "give that name to the process that answers it, or set `healthcheck: {}`",
            )),
        }
    }

    fn name_of(&self, process: &Process, is_web: bool) -> Result<String, Problem> {
        let name = format!("{}-{}", self.settings.service, process.name);
        let most = 63 - if is_web { HEADLESS_SUFFIX.len() } else { 0 };
        let is_usable = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && name.len() <= most;
        let help = format!(
            "`service` and the process must make up to {most} lower-case letters, digits and -, starting with a letter"
        );
        if is_usable {
            Ok(name)
        } else {
            Err(self.problem(
                format!("`{name}` cannot name the objects of a process"),
                &help,
            ))
        }
    }

    fn selector(&self, process: Option<&Process>) -> Value {
        json!({"app.kubernetes.io/name": self.settings.service, "app.kubernetes.io/component": process.map(|process| &process.name)})
    }

    fn object(
        &self,
        api_version: &str,
        kind: &str,
        name: &str,
        process: Option<&Process>,
    ) -> Value {
        let mut labels = self.selector(process);
        labels[MANAGED_BY] = json!("mfd");
        json!({"apiVersion": api_version, "kind": kind, "metadata": {"name": name, "labels": labels}})
    }

    fn pull_secret_name(&self) -> Option<String> {
        match &self.settings.pull_secret {
            PullSecret::FromLogin => self
                .login
                .map(|_| format!("{}-registry", self.settings.service)),
            PullSecret::Named(name) => Some(name.clone()),
            PullSecret::None => None,
        }
    }

    fn pull_secret(&self) -> Option<Value> {
        let (username, password) = self
            .login
            .filter(|_| self.settings.pull_secret == PullSecret::FromLogin)?;
        let host = self.image.registry_and_path().0;
        let server = if host == "docker.io" {
            "https://index.docker.io/v1/"
        } else {
            host
        };
        let config = json!({"auths": {server: {"auth": BASE64_STANDARD.encode(format!("{username}:{}", password.expose()))}}});
        let mut secret = self.object("v1", "Secret", &self.pull_secret_name()?, None);
        secret["type"] = json!("kubernetes.io/dockerconfigjson");
        secret["data"] = json!({".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())});
        Some(secret)
    }

    fn template(&self, process: &Process, port: u16, is_web: bool) -> Result<Value, Problem> {
        let settings = self.settings;
        let mut labels = self.selector(Some(process));
        (labels[MANAGED_BY], labels[VERSION_LABEL]) =
            (json!("mfd"), json!(self.version.commit.short()));
        let volumes: Vec<Value> = settings
            .volumes
            .iter()
            .enumerate()
            .map(|(index, volume)| volume_source(index, volume))
            .collect();
        Ok(json!({"metadata": {"labels": labels}, "spec": {
            "serviceAccountName": settings.service,
            "imagePullSecrets": self.pull_secret_name().map(|name| json!([{"name": name}])),
            "securityContext": settings.run_as_user.map(|user| json!({"runAsUser": user})),
            "nodeSelector": settings.node_selector,
            // The links of a Service named like the app would put a URL in variables such as SHOP_WEB_PORT.
            "enableServiceLinks": false,
            "containers": [self.container(process, port, is_web)?],
            "volumes": volumes,
        }}))
    }

    fn container(&self, process: &Process, port: u16, is_web: bool) -> Result<Value, Problem> {
        let settings = self.settings;
        let mut env = vec![json!({"name": "PORT", "value": port.to_string()})];
        for entry in &settings.env {
            env.push(json!({"name": entry.name, "value": unexpanded(&env_value(entry, &self.variables.with_version(self.version))?)}));
        }
        let command = match &process.command {
            Command::Shell(line) => json!(["/bin/sh", "-c", unexpanded(line)]),
            Command::Words(words) => json!(words),
            Command::OfImage => Value::Null,
        };
        let resources = settings.memory.of(process).map(|limit| {
            json!({"limits": {"memory": quantity(limit)}, "requests": {"memory": quantity((limit as f64 / settings.overcommit) as u64)}})
        });
        let mount = |(index, volume): (usize, &Volume)| json!({"name": volume_name(index), "mountPath": volume.path, "subPath": volume.sub_path, "readOnly": volume.read_only.then_some(true)});
        let mut container = json!({
            "name": process.name, "image": self.image, "command": command, "env": env, "resources": resources,
            "envFrom": settings.env_from.iter().map(|(field, name)| json!({*field: {"name": name}})).collect::<Vec<_>>(),
            "volumeMounts": settings.volumes.iter().enumerate().map(mount).collect::<Vec<_>>(),
        });
        if is_web {
            let probe = self.healthcheck.map_or_else(
                || json!({"tcpSocket": {"port": port}, "periodSeconds": 3}),
                |check| check.probe(port),
            );
            container["ports"] = json!([{"containerPort": port}]);
            (container["readinessProbe"], container["livenessProbe"]) = (probe.clone(), probe);
            // A slow start is the rollout's to judge, and must not be cut short by a restart.
            container["livenessProbe"]["initialDelaySeconds"] = json!(settings.startup_seconds);
        }
        Ok(container)
    }

    fn deployment(&self, name: &str, process: &Process, template: Value) -> Value {
        let mut deployment = self.object("apps/v1", "Deployment", name, Some(process));
        deployment["spec"] = json!({
            "replicas": self.settings.replicas.of(process), "revisionHistoryLimit": 10,
            "strategy": {"type": "RollingUpdate", "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0}},
            "selector": {"matchLabels": self.selector(Some(process))}, "template": template,
        });
        deployment
    }

    fn job(&self, name: &str, process: &Process, mut template: Value) -> Value {
        let mut job = self.object("batch/v1", "Job", name, Some(process));
        job["metadata"]["annotations"] = json!({"mfd/pre-deploy": "true"});
        template["spec"]["restartPolicy"] = json!("Never");
        job["spec"] = json!({"backoffLimit": 0, "template": template});
        job
    }

    fn budget(&self, name: &str, process: &Process) -> Value {
        let mut budget = self.object("policy/v1", "PodDisruptionBudget", name, Some(process));
        budget["spec"] = json!({
            "maxUnavailable": self.settings.margin.map_or(json!(1), |margin| json!(format!("{}%", unavailable_percent(margin)))),
            "unhealthyPodEvictionPolicy": self.settings.eviction_policy, "selector": {"matchLabels": self.selector(Some(process))},
        });
        budget
    }

    fn services(&self, name: &str, process: &Process, port: u16) -> [Value; 2] {
        [(name.to_owned(), None), (format!("{name}{HEADLESS_SUFFIX}"), Some("None"))].map(|(name, address)| {
            let mut service = self.object("v1", "Service", &name, Some(process));
            // It selects the Deployment's pods, which are waited for, and of which there may be none on purpose.
            service["metadata"]["annotations"] = json!({"mfd/wait": "false"});
            service["spec"] =
                json!({"clusterIP": address, "selector": self.selector(Some(process)), "ports": [{"port": port, "targetPort": port}]});
            service
        })
    }
}

fn volume_name(index: usize) -> String {
    format!("volume-{}", index + 1)
}

fn volume_source(index: usize, volume: &Volume) -> Value {
    let (field, source) = match &volume.source {
        Some(("claim", name)) => ("persistentVolumeClaim", json!({"claimName": name})),
        Some(("secret", name)) => ("secret", json!({"secretName": name})),
        Some((_, name)) => ("configMap", json!({"name": name})),
        None => ("emptyDir", json!({})),
    };
    json!({"name": volume_name(index), field: source})
}

fn quantity(bytes: u64) -> String {
    if bytes.is_multiple_of(1 << 20) {
        format!("{}Mi", bytes >> 20)
    } else {
        bytes.to_string()
    }
}

/// The kubelet replaces `$(NAME)` and `$$` in commands and values.
fn unexpanded(text: &str) -> String {
    let is_special = |at: usize| text[at..].starts_with("$$") || text[at..].starts_with("$(");
    text.char_indices()
        .flat_map(|(at, c)| is_special(at).then_some('$').into_iter().chain([c]))
        .collect()
}

/// To server-side apply, a field that is null is still a field that mfd claims.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| {
                !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty())
            });
            fields.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}
