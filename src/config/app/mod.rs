//! `apply: app`: what deploy.yaml, a Procfile and tsuru.yaml say about an app.

mod healthcheck;
mod procfile;

use std::collections::BTreeMap;

pub use healthcheck::{Healthcheck, TsuruYaml};
pub use procfile::{Command, Process, read_procfile};

use super::Variables;
use super::keys::{EvictionPolicy, StepKeys, VolumeKeys};
use super::values::{Located, MappingOr, Named, Words};
use super::yaml::Node;
use crate::domain::{Place, Problem, did_you_mean};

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
    pub eviction_policy: Option<EvictionPolicy>,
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
    fn read<W>(
        key: &Option<MappingOr<Named<W>, W>>,
        read: impl Fn(&W) -> Result<T, Problem>,
    ) -> Result<Self, Problem> {
        let mut all = None;
        let mut named = Vec::new();
        match key {
            Some(MappingOr::Mapping(entries)) => {
                for entry in &entries.0 {
                    if let Some(written) = &entry.value {
                        named.push((entry.node.clone(), read(written)?));
                    }
                }
            }
            Some(MappingOr::Other(written)) => all = Some(read(written)?),
            None => {}
        }
        Ok(Self { all, named })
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
        keys: &StepKeys,
        variables: &Variables,
        place: Option<&Place>,
    ) -> Result<Self, Problem> {
        let service = variables
            .fill("{service}")
            .map_err(|problem| problem.at(place))?;
        let env: Vec<Node> = keys.env.iter().flat_map(Named::nodes).cloned().collect();
        for entry in &env {
            env_value(entry, &variables.with_any_version())?;
        }
        let mut node_selector = BTreeMap::new();
        for label in keys.node_selector.iter().flat_map(Named::nodes) {
            node_selector.insert(label.name.clone(), variables.render(label)?);
        }
        let volumes = keys
            .volumes
            .iter()
            .flatten()
            .map(|written| volume(written, variables));
        let overcommit = match &keys.memory_overcommit {
            None => 1.0,
            Some(factor) if factor.value >= 1.0 => factor.value,
            Some(factor) => {
                return Err(factor
                    .node
                    .is_not("1 or more", "2 requests half of the limit"));
            }
        };
        let startup = keys.healthcheck_timeout.filter(|span| !span.is_zero());
        Ok(Self {
            service,
            place: place.cloned(),
            processes: keys
                .processes
                .as_ref()
                .map(procfile::read_key)
                .transpose()?,
            healthcheck: keys
                .healthcheck
                .as_ref()
                .map(Healthcheck::read)
                .transpose()?,
            port: keys.port.as_ref().map(port).transpose()?,
            pull_secret: match keys.pull_secret.as_ref().map(|node| (node, node.boolean())) {
                None | Some((_, Ok(true))) => PullSecret::FromLogin,
                Some((_, Ok(false))) => PullSecret::None,
                Some((node, Err(_))) => PullSecret::Named(variables.render(node)?),
            },
            replicas: PerProcess::read(&keys.replicas, |count| Ok(*count))?,
            memory: PerProcess::read(&keys.memory, bytes)?,
            overcommit,
            env,
            env_from: match &keys.env_from {
                Some(sources) => env_sources(sources, variables)?,
                None => Vec::new(),
            },
            volumes: volumes.collect::<Result<_, _>>()?,
            run_as_user: keys.run_as_user,
            node_selector,
            margin: keys.bounce_margin_factor.map(|share| share.0),
            eviction_policy: keys.unhealthy_pod_eviction_policy,
            startup_seconds: startup.map_or(Self::HEALTHCHECK_SECONDS, |span| span.as_secs()),
        })
    }

    /// Its budgets allow no eviction at all.
    pub fn blocks_drains(&self) -> bool {
        self.margin
            .is_some_and(|margin| unavailable_percent(margin) == 0)
    }
}

fn port(written: &Located<u32>) -> Result<u16, Problem> {
    match u16::try_from(written.value) {
        Ok(port) if port > 0 => Ok(port),
        _ => Err(written.node.is_not("from 1 to 65535", "write it as 8080")),
    }
}

pub fn env_value(entry: &Node, variables: &Variables) -> Result<String, Problem> {
    if entry.name == "PORT" {
        return Err(entry.problem("PORT is set by mfd", "set the step's `port` instead"));
    }
    variables
        .fill(entry.exact_text()?)
        .map_err(|problem| problem.at(entry.place.as_ref()))
}

fn env_sources(
    sources: &Located<Words>,
    variables: &Variables,
) -> Result<Vec<(&'static str, String)>, Problem> {
    let source = |word: String| match word
        .split_once('/')
        .map(|(kind, name)| (kind.to_lowercase(), name.to_owned()))
    {
        Some((kind, name)) if ["secret", "secrets"].contains(&kind.as_str()) => {
            Ok(("secretRef", name))
        }
        Some((kind, name)) if ["configmap", "configmaps", "cm"].contains(&kind.as_str()) => {
            Ok(("configMapRef", name))
        }
        _ => Err(sources.node.problem(
            format!("`{word}` is no source of variables"),
            "write secret/NAME or configmap/NAME",
        )),
    };
    variables
        .render_words(sources)?
        .into_iter()
        .map(source)
        .collect()
}

fn volume(written: &Located<VolumeKeys>, variables: &Variables) -> Result<Volume, Problem> {
    let Located {
        value: keys, node, ..
    } = written;
    let path = variables
        .render_key(&keys.path)?
        .filter(|path| path.starts_with('/'));
    let path = path.ok_or_else(|| {
        node.problem(
            "this volume has no absolute `path`",
            "add one, such as /data",
        )
    })?;
    let mut sources = Vec::new();
    for (key, name) in [
        ("claim", &keys.claim),
        ("secret", &keys.secret),
        ("config_map", &keys.config_map),
    ] {
        if let Some(name) = name {
            sources.push((key, variables.render(name)?));
        }
    }
    if sources.len() > 1 {
        return Err(node.problem(
            "this volume has more than one source",
            "keep one of `claim`, `secret` and `config_map`",
        ));
    }

    Ok(Volume {
        path,
        source: sources.pop(),
        sub_path: variables.render_key(&keys.sub_path)?,
        read_only: keys.read_only.unwrap_or(false),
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
