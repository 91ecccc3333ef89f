//! The web process's health check, from a step or from tsuru.yaml.

use std::time::Duration;

use serde_json::{Value, json};

use crate::config::SourceFile;
use crate::config::de::{Reader, keys_of};
use crate::config::keys::{DEPLOY_YAML, HealthcheckKeys};
use crate::config::values::{Located, Named, Text};
use crate::config::yaml::{self, Node};
use crate::domain::Problem;

/// tsuru.yaml's keys that make no difference on Kubernetes, even to tsuru.
const WITHOUT_EFFECT: [&str; 3] = ["status", "use_in_router", "router_body"];

/// Its keys that make a check stricter than mfd's can be.
const STRICTER: [&str; 2] = ["match", "command"];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Healthcheck {
    path: String,
    scheme: String,
    headers: Vec<(String, String)>,
    failures: u32,
    interval: u64,
    timeout: u64,
}

impl Healthcheck {
    /// `None` for an empty mapping.
    pub fn read(written: &Located<HealthcheckKeys>) -> Result<Option<Self>, Problem> {
        if written.is_empty_mapping {
            return Ok(None);
        }
        let keys = &written.value;
        choice(
            &keys.method,
            &["GET"],
            "Kubernetes can check only with GET: give the app a path that answers it",
        )?;
        let scheme = choice(&keys.scheme, &["HTTP", "HTTPS"], "write http or https")?;
        let path = keys.path.as_ref().map_or(Ok(""), Node::text)?;
        if path.is_empty() {
            return Err(written.node.problem(
                "the health check has no `path`",
                "add one: mfd checks only with a GET request",
            ));
        }
        // As in tsuru, 0 stands for the default.
        let seconds = |given: Option<Duration>, usual| match given {
            Some(span) if !span.is_zero() => span.as_secs().max(1),
            _ => usual,
        };
        let mut headers = Vec::new();
        for header in keys.headers.iter().flat_map(Named::nodes) {
            headers.push((header.name.clone(), header.text()?.to_owned()));
        }
        Ok(Some(Self {
            path: format!("/{}", path.trim_start_matches('/')),
            scheme,
            headers,
            failures: keys
                .allowed_failures
                .filter(|count| *count > 0)
                .unwrap_or(3),
            interval: seconds(keys.interval_seconds, 10),
            timeout: seconds(keys.timeout_seconds, 60),
        }))
    }

    pub fn probe(&self, port: u16) -> Value {
        let headers: Vec<Value> = self
            .headers
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        json!({
            "httpGet": {
                "path": self.path,
                "port": port,
                "scheme": self.scheme,
                "httpHeaders": headers,
            },
            "failureThreshold": self.failures,
            "periodSeconds": self.interval,
            "timeoutSeconds": self.timeout,
        })
    }
}

/// In any case of letters. The first choice is the default.
fn choice(key: &Option<Text>, choices: &[&str], help: &str) -> Result<String, Problem> {
    let Some(given) = key else {
        return Ok(choices[0].to_owned());
    };
    match given.text()?.to_uppercase() {
        text if text.is_empty() => Ok(choices[0].to_owned()),
        text if choices.contains(&text.as_str()) => Ok(text),
        _ => Err(given.is_not(&choices.join(" or "), help)),
    }
}

pub struct TsuruYaml {
    pub healthcheck: Option<Healthcheck>,
    /// The keys that tsuru would act on, and mfd does not.
    pub ignored: Vec<Node>,
}

impl TsuruYaml {
    /// For a step that has a health check of its own.
    pub fn check_hooks(source: &SourceFile) -> Result<(), Problem> {
        refuse_hooks(&yaml::parse(&source.file, source.text.as_bytes())?)
    }

    pub fn parse(source: &SourceFile) -> Result<Self, Problem> {
        let root = yaml::parse(&source.file, source.text.as_bytes())?;
        refuse_hooks(&root)?;
        let mut ignored: Vec<Node> = root
            .entries()?
            .iter()
            .filter(|entry| entry.name != "healthcheck" && !entry.is_null())
            .cloned()
            .collect();
        let Some(check) = root.get("healthcheck") else {
            return Ok(Self {
                healthcheck: None,
                ignored,
            });
        };
        let mut known = Vec::new();
        for entry in check.entries()? {
            let name = entry.name.as_str();
            if keys_of::<HealthcheckKeys>().any(|key| key == name) {
                known.push((name, entry));
            } else if !WITHOUT_EFFECT.contains(&name) && !entry.is_null() {
                ignored.push(entry.clone());
            }
        }
        let reader = Reader::new(&DEPLOY_YAML);
        let written = Located {
            value: reader.read_entries(known),
            node: check.clone(),
            is_empty_mapping: check.entries()?.is_empty(),
        };
        reader.finish_with_first()?;
        let healthcheck = Healthcheck::read(&written)?;
        if let Some(key) = STRICTER.iter().find_map(|name| check.get(name)) {
            return Err(key.problem(
                format!("mfd cannot obey the health check's `{}`", key.name),
                "remove it, or give the step a `healthcheck`: only the status of a GET counts",
            ));
        }
        Ok(Self {
            healthcheck,
            ignored,
        })
    }
}

/// A hook often holds a migration, and the app must not start without it.
fn refuse_hooks(root: &Node) -> Result<(), Problem> {
    let is_command = |node: &Node| node.text().is_ok_and(|text| !text.is_empty());
    match root.get("hooks") {
        Some(hooks) if hooks.any(&is_command) => Err(hooks.problem(
            "mfd cannot run the hooks of tsuru.yaml",
            "move a migration to a `release` process, a build hook to the image's build, and a \
             restart hook to the process's command",
        )),
        _ => Ok(()),
    }
}
