//! The web process's health check, from a step or from tsuru.yaml.

use serde_json::{Value, json};

use crate::config::SourceFile;
use crate::config::keys::{Key, Type, key};
use crate::config::yaml::{self, Node};
use crate::domain::Problem;

pub const KEYS: &[Key] = &[
    key(
        "path",
        Type::Text,
        "What to GET. A status from 200 to 399 is healthy.",
    ),
    key("scheme", Type::Text, "http or https."),
    key("method", Type::Text, "Only GET."),
    key(
        "headers",
        Type::Named(&Type::Text),
        "Headers for the request.",
    ),
    key(
        "allowed_failures",
        Type::Count,
        "The failures in a row that make a pod unhealthy.",
    ),
    key(
        "interval_seconds",
        Type::Duration,
        "The time between checks.",
    ),
    key(
        "timeout_seconds",
        Type::Duration,
        "How long one check may take.",
    ),
];

/// tsuru.yaml's keys that make no difference on Kubernetes, even to tsuru.
const WITHOUT_EFFECT: [&str; 3] = ["status", "use_in_router", "router_body"];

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
    pub fn read(node: &Node) -> Result<Option<Self>, Problem> {
        let choice = |key, choices: &[&str], help| match node.get(key) {
            Some(given) if !given.text()?.is_empty() => Some(given.text()?.to_uppercase())
                .filter(|text| choices.contains(&text.as_str()))
                .ok_or_else(|| given.is_not(&choices.join(" or "), help)),
            _ => Ok(choices[0].to_owned()),
        };
        choice(
            "method",
            &["GET"],
            "Kubernetes can check only with GET: give the app a path that answers it",
        )?;
        let scheme = choice("scheme", &["HTTP", "HTTPS"], "write http or https")?;
        let Some(path) = node
            .get("path")
            .map(Node::text)
            .transpose()?
            .filter(|path| !path.is_empty())
        else {
            return match node.entries()? {
                [] => Ok(None),
                _ => Err(node.problem(
                    "the health check has no `path`",
                    "add one: mfd checks only with a GET request",
                )),
            };
        };
        // As in tsuru, 0 stands for the default.
        let seconds = |key, usual| {
            Ok::<_, Problem>(
                node.get(key)
                    .map(Node::duration)
                    .transpose()?
                    .filter(|span| !span.is_zero())
                    .map_or(usual, |span| span.as_secs().max(1)),
            )
        };
        let headers = node
            .get("headers")
            .map(Node::entries)
            .transpose()?
            .unwrap_or_default();
        Ok(Some(Self {
            path: format!("/{}", path.trim_start_matches('/')),
            scheme,
            headers: headers
                .iter()
                .map(|header| Ok((header.name.clone(), header.text()?.to_owned())))
                .collect::<Result<_, Problem>>()?,
            failures: node
                .get("allowed_failures")
                .map(Node::count)
                .transpose()?
                .filter(|count| *count > 0)
                .unwrap_or(3),
            interval: seconds("interval_seconds", 10)?,
            timeout: seconds("timeout_seconds", 60)?,
        }))
    }

    pub fn probe(&self, port: u16) -> Value {
        let headers: Vec<Value> = self
            .headers
            .iter()
            .map(|(name, value)| json!({"name": name, "value": value}))
            .collect();
        json!({
            "httpGet": {"path": self.path, "port": port, "scheme": self.scheme, "httpHeaders": headers},
            "failureThreshold": self.failures, "periodSeconds": self.interval, "timeoutSeconds": self.timeout,
        })
    }
}

pub struct TsuruYaml {
    pub healthcheck: Option<Healthcheck>,
    /// The keys that tsuru would act on, and mfd does not.
    pub ignored: Vec<Node>,
}

impl TsuruYaml {
    pub fn parse(source: &SourceFile) -> Result<Self, Problem> {
        let root = yaml::parse(&source.file, source.text.as_bytes())?;
        let check = root.get("healthcheck");
        let is_read =
            |name: &str| WITHOUT_EFFECT.contains(&name) || KEYS.iter().any(|key| key.name == name);
        let unread = check
            .map(Node::entries)
            .transpose()?
            .unwrap_or_default()
            .iter()
            .filter(|entry| !is_read(&entry.name));
        let ignored = root
            .entries()?
            .iter()
            .filter(|entry| entry.name != "healthcheck")
            .chain(unread)
            .filter(|entry| !entry.is_null());
        Ok(Self {
            ignored: ignored.cloned().collect(),
            healthcheck: check.map(Healthcheck::read).transpose()?.flatten(),
        })
    }
}
