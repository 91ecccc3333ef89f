//! `apply: app`: what deploy.yaml, a Procfile and tsuru.yaml say about an app.

mod healthcheck;
mod procfile;

use std::collections::BTreeMap;

pub use healthcheck::{Healthcheck, TsuruYaml};
pub use procfile::{Command, Process, read_procfile};

use super::Variables;
use super::keys::{Key, Type, key};
use super::settings::Settings;
use super::yaml::Node;
use crate::domain::{Place, Problem, did_you_mean};

pub const HEALTHCHECK: &[Key] = healthcheck::KEYS;

pub const VOLUME: &[Key] = &[
    key("path", Type::Text, "Where it is mounted."),
    key("claim", Type::Text, "A PersistentVolumeClaim."),
    key("secret", Type::Text, "A Secret."),
    key("config_map", Type::Text, "A ConfigMap."),
    key("sub_path", Type::Text, "The file or folder in it to mount."),
    key("read_only", Type::Boolean, "Mount it read-only."),
];

pub const PROCFILE: &[&str] = &["Procfile"];
pub const TSURU_YAML: &[&str] = &["tsuru.yaml", "tsuru.yml"];

/// The container runtime refuses less.
const MIN_MEMORY: u64 = 6 << 20;

/// What deploy.yaml says about an app. The rest comes from its files and its image.
#[derive(Debug, Clone, Default)]
pub struct AppSettings {
    pub service: String,
    pub place: Option<Place>,
    pub processes: Option<Vec<Process>>,
    /// `Some(None)`: the step says that there is none.
    pub healthcheck: Option<Option<Healthcheck>>,
    pub port: Option<u16>,
    pub pull_secret: PullSecret,
    pub replicas: PerProcess<u32>,
    pub memory: PerProcess<u64>,
    pub overcommit: f64,
    /// Their variables are filled in once the version is known.
    pub env: Vec<Node>,
    /// The field of an `envFrom` entry, and the object's name.
    pub env_from: Vec<(&'static str, String)>,
    pub volumes: Vec<Volume>,
    pub run_as_user: Option<u32>,
    pub node_selector: BTreeMap<String, String>,
    pub margin: Option<f64>,
    pub eviction_policy: String,
    /// How long a new pod may take to pass its health check.
    pub startup_seconds: u64,
}

#[derive(Debug, Clone)]
pub struct Volume {
    pub path: String,
    /// The key that names its source, and the name. With none, it is an empty folder.
    pub source: Option<(&'static str, String)>,
    pub sub_path: Option<String>,
    pub read_only: bool,
}

/// One value for all processes, or one for each that is named.
#[derive(Debug, Clone, Default)]
pub struct PerProcess<T> {
    all: Option<T>,
    named: Vec<(Node, T)>,
}

impl<T: Copy> PerProcess<T> {
    fn read(
        node: Option<&Node>,
        read: impl Fn(&Node) -> Result<T, Problem>,
    ) -> Result<Self, Problem> {
        let Some(entries) = node.and_then(|node| node.entries().ok()) else {
            return Ok(Self {
                all: node.map(read).transpose()?,
                named: Vec::new(),
            });
        };
        let named = entries
            .iter()
            .filter(|entry| !entry.is_null())
            .map(|entry| Ok((entry.clone(), read(entry)?)));
        Ok(Self {
            all: None,
            named: named.collect::<Result<_, Problem>>()?,
        })
    }

    pub fn of(&self, process: &Process) -> Option<T> {
        self.named
            .iter()
            .find(|(node, _)| procfile::normal_name(&node.name) == process.name)
            .map(|(_, value)| *value)
            .or(self.all)
    }

    pub fn check(&self, processes: &[Process]) -> Result<(), Problem> {
        let names = || processes.iter().map(|process| process.name.as_str());
        match self
            .named
            .iter()
            .find(|(node, _)| names().all(|name| name != procfile::normal_name(&node.name)))
        {
            Some((node, _)) => Err(node.problem(
                format!("the app has no process `{}`", node.name),
                did_you_mean(&node.name, names()),
            )),
            None => Ok(()),
        }
    }
}

impl AppSettings {
    /// tsuru's limit on the time from running to healthy.
    pub const HEALTHCHECK_SECONDS: u64 = 120;

    pub fn read(
        settings: &Settings<'_>,
        variables: &Variables,
        place: Option<&Place>,
    ) -> Result<Self, Problem> {
        let service = variables
            .fill("{service}")
            .map_err(|problem| problem.at(place))?;
        let env = settings.merged("env")?;
        for entry in &env {
            env_value(entry, &variables.with_any_version())?;
        }
        let labels = settings
            .merged("node_selector")?
            .into_iter()
            .map(|label| Ok((label.name.clone(), variables.render(label)?)));
        let volumes = settings
            .node("volumes")
            .map(Node::items)
            .unwrap_or_default()
            .iter()
            .map(|node| volume(node, variables));
        let overcommit = |node: &Node| {
            node.number()
                .ok()
                .filter(|factor| *factor >= 1.0)
                .ok_or_else(|| node.is_not("1 or more", "2 requests half of the limit"))
        };
        let startup = settings
            .get("healthcheck_timeout", Node::duration)?
            .filter(|span| !span.is_zero());
        Ok(Self {
            service,
            place: place.cloned(),
            processes: settings.get("processes", procfile::read_key)?,
            healthcheck: settings.get("healthcheck", Healthcheck::read)?,
            port: settings.get("port", port)?,
            pull_secret: match settings
                .node("pull_secret")
                .map(|node| (node, node.boolean()))
            {
                None | Some((_, Ok(true))) => PullSecret::FromLogin,
                Some((_, Ok(false))) => PullSecret::None,
                Some((node, Err(_))) => PullSecret::Named(variables.render(node)?),
            },
            replicas: PerProcess::read(settings.node("replicas"), Node::count)?,
            memory: PerProcess::read(settings.node("memory"), bytes)?,
            overcommit: settings
                .get("memory_overcommit", overcommit)?
                .unwrap_or(1.0),
            env: env.into_iter().cloned().collect(),
            env_from: settings
                .get("env_from", |node| env_sources(node, variables))?
                .unwrap_or_default(),
            volumes: volumes.collect::<Result<_, _>>()?,
            run_as_user: settings.get("run_as_user", Node::count)?,
            node_selector: labels.collect::<Result<_, Problem>>()?,
            margin: settings.get("bounce_margin_factor", Node::share)?,
            eviction_policy: settings
                .get("unhealthy_pod_eviction_policy", Node::text)?
                .unwrap_or("IfHealthyBudget")
                .to_owned(),
            startup_seconds: startup.map_or(Self::HEALTHCHECK_SECONDS, |span| span.as_secs()),
        })
    }

    /// Its budgets allow no eviction at all.
    pub fn blocks_drains(&self) -> bool {
        self.margin
            .is_some_and(|margin| unavailable_percent(margin) == 0)
    }
}

fn port(node: &Node) -> Result<u16, Problem> {
    node.text()
        .ok()
        .and_then(|text| text.parse().ok())
        .filter(|port| *port > 0)
        .ok_or_else(|| node.is_not("from 1 to 65535", "write it as 8080"))
}

pub fn env_value(entry: &Node, variables: &Variables) -> Result<String, Problem> {
    if entry.name == "PORT" {
        return Err(entry.problem("PORT is set by mfd", "set the step's `port` instead"));
    }
    variables
        .fill(entry.exact_text()?)
        .map_err(|problem| problem.at(entry.place.as_ref()))
}

fn env_sources(node: &Node, variables: &Variables) -> Result<Vec<(&'static str, String)>, Problem> {
    let source = |word: &str| {
        let word = variables
            .fill(word)
            .map_err(|problem| problem.at(node.place.as_ref()))?;
        match word
            .split_once('/')
            .map(|(kind, name)| (kind.to_lowercase(), name.to_owned()))
        {
            Some((kind, name)) if ["secret", "secrets"].contains(&kind.as_str()) => {
                Ok(("secretRef", name))
            }
            Some((kind, name)) if ["configmap", "configmaps", "cm"].contains(&kind.as_str()) => {
                Ok(("configMapRef", name))
            }
            _ => Err(node.problem(
                format!("`{word}` is no source of variables"),
                "write secret/NAME or configmap/NAME",
            )),
        }
    };
    node.words()?.into_iter().map(source).collect()
}

fn volume(node: &Node, variables: &Variables) -> Result<Volume, Problem> {
    let text = |key| {
        node.get(key)
            .map(|value| variables.render(value))
            .transpose()
    };
    let path = text("path")?.filter(|path| path.starts_with('/'));
    let path = path.ok_or_else(|| {
        node.problem(
            "this volume has no absolute `path`",
            "add one, such as /data",
        )
    })?;
    let mut sources = Vec::new();
    for key in ["claim", "secret", "config_map"] {
        sources.extend(text(key)?.map(|name| (key, name)));
    }
    if sources.len() > 1 {
        return Err(node.problem(
            "this volume has more than one source",
            "keep one of `claim`, `secret` and `config_map`",
        ));
    }
    let read_only = node
        .get("read_only")
        .map(Node::boolean)
        .transpose()?
        .unwrap_or(false);
    Ok(Volume {
        path,
        source: sources.pop(),
        sub_path: text("sub_path")?,
        read_only,
    })
}

/// Kubernetes would take `512m` for half a byte.
fn bytes(node: &Node) -> Result<u64, Problem> {
    const UNITS: [(&str, u64); 9] = [
        ("Ki", 1 << 10),
        ("Mi", 1 << 20),
        ("Gi", 1 << 30),
        ("Ti", 1 << 40),
        ("k", 1000),
        ("M", 1000_u64.pow(2)),
        ("G", 1000_u64.pow(3)),
        ("T", 1000_u64.pow(4)),
        ("", 1),
    ];
    let text = node.text()?;
    let amount = UNITS.into_iter().find_map(|(unit, size)| {
        Some(text.strip_suffix(unit)?.trim().parse::<f64>().ok()? * size as f64)
    });
    let amount = amount
        .map(|amount| amount as u64)
        .filter(|amount| (MIN_MEMORY..1 << 50).contains(amount));
    amount.ok_or_else(|| {
        node.is_not(
            "an amount of memory, 6Mi or more",
            "write it as 512Mi or 1.5Gi",
        )
    })
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub enum PullSecret {
    /// Made from the credentials that mfd has for the image's registry, if it has any.
    #[default]
    FromLogin,
    Named(String),
    None,
}

pub fn unavailable_percent(margin: f64) -> u32 {
    ((1.0 - margin) * 100.0).round() as u32
}
