//! The objects that an app is made of.

mod budget;
mod login;
#[cfg(test)]
mod tests;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use self::budget::MANAGED_BY;
pub use self::budget::{gives_way, is_taken_over};
pub use self::login::{is_pull_secret, take_present_logins};
use crate::config::Variables;
use crate::config::app::{
    AppSettings, Command, Healthcheck, Process, PullSecret, Volume, env_value, unavailable_percent,
};
use crate::config::keys::EvictionPolicy;
use crate::domain::{Image, Problem, Secret, VERSION_LABEL, Version, some_of};
use crate::render::kubelet;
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
        let port = self.port()?;
        let web = self.web()?;
        let mut objects = vec![self.object("v1", "ServiceAccount", service, None)];
        objects.extend(self.pull_secret());
        for process in self.processes {
            let is_web = web == Some(process);
            let name = self.name_of(process, is_web)?;
            let template = self.template(process, port, is_web)?;
            if process.is_release() {
                objects.push(self.job(&name, process, template));
            } else {
                objects.push(self.deployment(&name, process, template));
                objects.push(self.budget(&name, process));
            }
            if is_web {
                objects.extend(self.services(&name, process, port));
            }
        }
        let mut manifests = Vec::new();
        for mut object in objects {
            drop_nulls(&mut object);
            manifests.push(Manifest {
                object,
                place: place.clone(),
            });
        }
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
        let max = 63 - if is_web { HEADLESS_SUFFIX.len() } else { 0 };
        let is_usable = name.starts_with(|c: char| c.is_ascii_lowercase())
            && name
                .chars()
                .all(|c| c.is_ascii_lowercase() || c.is_ascii_digit() || c == '-')
            && name.len() <= max;
        let help = format!(
            "`service` and the process must make up to {max} lower-case letters, digits and -, \
             starting with a letter"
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
        json!({
            "app.kubernetes.io/name": self.settings.service,
            "app.kubernetes.io/component": process.map(|process| &process.name),
        })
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
        json!({
            "apiVersion": api_version,
            "kind": kind,
            "metadata": {"name": name, "labels": labels},
        })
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
        if self.settings.pull_secret != PullSecret::FromLogin {
            return None;
        }
        let (username, password) = self.login?;
        let host = self.image.registry_and_path().0;
        let server = if host == "docker.io" {
            "https://index.docker.io/v1/"
        } else {
            host
        };
        let auth = BASE64_STANDARD.encode(format!("{username}:{}", password.expose()));
        let config = json!({"auths": {server: {"auth": auth}}});
        let mut secret = self.object("v1", "Secret", &self.pull_secret_name()?, None);
        secret["type"] = json!("kubernetes.io/dockerconfigjson");
        secret["data"] = json!({".dockerconfigjson": BASE64_STANDARD.encode(config.to_string())});
        Some(secret)
    }

    fn template(&self, process: &Process, port: u16, is_web: bool) -> Result<Value, Problem> {
        let settings = self.settings;
        let mut labels = self.selector(Some(process));
        labels[MANAGED_BY] = json!("mfd");
        labels[VERSION_LABEL] = json!(self.version.commit.short());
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
            // The links of a Service named like the app would put a URL in variables such as
            // SHOP_WEB_PORT.
            "enableServiceLinks": false,
            "containers": [self.container(process, port, is_web)?],
            "volumes": volumes,
        }}))
    }

    fn container(&self, process: &Process, port: u16, is_web: bool) -> Result<Value, Problem> {
        let settings = self.settings;
        let mut env = vec![json!({"name": "PORT", "value": port.to_string()})];
        for entry in &settings.env {
            let value = env_value(entry, &self.variables.with_version(self.version))?;
            env.push(json!({"name": entry.name, "value": kubelet::escape(&value)}));
        }
        let command = match &process.command {
            Command::Shell(line) => json!(["/bin/sh", "-c", kubelet::escape(line)]),
            Command::Words(words) => json!(words),
            Command::OfImage => Value::Null,
        };
        let resources = settings.memory.of(process).map(|limit| {
            let request = (limit as f64 / settings.overcommit) as u64;
            json!({
                "limits": {"memory": quantity(limit)},
                "requests": {"memory": quantity(request)},
            })
        });
        let env_from = settings
            .env_from
            .iter()
            .map(|(field, name)| json!({*field: {"name": name}}));
        let mounts = settings.volumes.iter().enumerate().map(|(index, volume)| {
            json!({
                "name": volume_name(index),
                "mountPath": volume.path,
                "subPath": volume.sub_path,
                "readOnly": volume.read_only.then_some(true),
            })
        });
        let mut container = json!({
            "name": process.name,
            "image": self.image,
            "command": command,
            "env": env,
            "resources": resources,
            "envFrom": env_from.collect::<Value>(),
            "volumeMounts": mounts.collect::<Value>(),
        });
        if is_web {
            let probe = self.healthcheck.map_or_else(
                || json!({"tcpSocket": {"port": port}, "periodSeconds": 3}),
                |check| check.probe(port),
            );
            container["ports"] = json!([{"containerPort": port}]);
            container["readinessProbe"] = probe.clone();
            container["livenessProbe"] = probe;
            // A slow start is the rollout's to judge, and must not be cut short by a restart.
            container["livenessProbe"]["initialDelaySeconds"] = json!(settings.startup_seconds);
        }
        Ok(container)
    }

    fn deployment(&self, name: &str, process: &Process, template: Value) -> Value {
        let mut deployment = self.object("apps/v1", "Deployment", name, Some(process));
        deployment["spec"] = json!({
            "replicas": self.settings.replicas.of(process), "revisionHistoryLimit": 10,
            "strategy": {
                "type": "RollingUpdate",
                "rollingUpdate": {"maxSurge": "100%", "maxUnavailable": 0},
            },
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
        let max_unavailable = match self.settings.margin {
            Some(margin) => json!(format!("{}%", unavailable_percent(margin))),
            None => json!(1),
        };
        let policy = self
            .settings
            .eviction_policy
            .unwrap_or(EvictionPolicy::IfHealthyBudget);
        budget["spec"] = json!({
            "maxUnavailable": max_unavailable,
            "unhealthyPodEvictionPolicy": policy,
            "selector": {"matchLabels": self.selector(Some(process))},
        });
        budget
    }

    fn services(&self, name: &str, process: &Process, port: u16) -> [Value; 2] {
        let headless = format!("{name}{HEADLESS_SUFFIX}");
        [(name, None), (&headless, Some("None"))].map(|(name, address)| {
            let mut service = self.object("v1", "Service", name, Some(process));
            // It selects the Deployment's pods, which are waited for, and of which there may be
            // none on purpose.
            service["metadata"]["annotations"] = json!({"mfd/wait": "false"});
            service["spec"] = json!({
                "clusterIP": address,
                "selector": self.selector(Some(process)),
                "ports": [{"port": port, "targetPort": port}],
            });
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

/// To server-side apply, a field that is null is still a field that mfd claims.
fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(fields) => {
            fields.retain(|_, field| {
                !field.is_null() && field.as_array().is_none_or(|items| !items.is_empty())
            });
            for field in fields.values_mut() {
                drop_nulls(field);
            }
        }
        Value::Array(items) => {
            for item in items {
                drop_nulls(item);
            }
        }
        _ => {}
    }
}
