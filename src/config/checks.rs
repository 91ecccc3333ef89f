//! A step's `checks`.

use std::time::Duration;

use super::alarms::{variable_name, whole_span};
use super::keys::{CheckKeys, HttpKeys, StepKeys};
use super::values::{Located, value_of};
use super::yaml::Node;
use super::{Variables, limits};
use crate::domain::{Place, Problem, Resource, Target};

const TIMEOUT: Duration = Duration::from_secs(60);

#[derive(Debug, Clone)]
pub struct CheckSpec {
    pub name: String,
    pub place: Option<Place>,
    pub timeout: Duration,
    pub kind: CheckKind,
}

#[derive(Debug, Clone)]
pub enum CheckKind {
    Http(Box<HttpCheck>),
    Run(String),
    Job(Node),
    HelmTest,
}

/// Its variables are filled in for each target.
#[derive(Debug, Clone)]
pub struct HttpCheck {
    /// With none, `address` is a URL.
    pub port: Option<String>,
    address: Node,
    pub workload: Option<String>,
    pub status: Option<u16>,
    contains: Option<Node>,
    headers: Vec<Node>,
    pub token_env: Option<String>,
}

/// An [`HttpCheck`] for one version and target.
#[derive(Debug, Clone, PartialEq)]
pub struct HttpRequest {
    /// A path on the pod, or a URL.
    pub address: String,
    pub headers: http::HeaderMap,
    pub contains: Option<String>,
}

impl CheckSpec {
    /// Its request, if it is one that asks each pod.
    pub fn on_pods(&self) -> Option<(&HttpCheck, &str)> {
        match &self.kind {
            CheckKind::Http(http) => Some((http, http.port.as_deref()?)),
            _ => None,
        }
    }
}

impl HttpCheck {
    pub fn request(&self, variables: &Variables) -> Result<HttpRequest, Problem> {
        let address = variables.render(&self.address)?;
        let address = if self.port.is_some() {
            path(&self.address, &address)?
        } else {
            url(&self.address, address)?
        };
        let mut headers = http::HeaderMap::new();
        for header in &self.headers {
            let parsed = (
                header.name.parse::<http::HeaderName>(),
                variables.render(header)?.parse(),
            );
            let (Ok(name), Ok(value)) = parsed else {
                return Err(header.problem(
                    format!("`{}` cannot be sent as a header", header.name),
                    "give it a name with no blank, and a value of one line",
                ));
            };
            headers.insert(name, value);
        }
        let contains = variables.render_key(&self.contains)?;
        if let Some(node) = &self.contains
            && contains.as_deref() == Some("")
        {
            return Err(node.problem(
                "`contains` is empty, and every answer holds that",
                "give it a text, or remove it",
            ));
        }
        Ok(HttpRequest {
            address,
            headers,
            contains,
        })
    }
}

pub fn read(step: &StepKeys, variables: &Variables) -> Result<Vec<CheckSpec>, Problem> {
    let mut checks: Vec<CheckSpec> = Vec::new();
    for written in step.checks.iter().flatten() {
        written.node.within(limits::CHECKS, checks.len() + 1)?;
        let check = read_one(written, variables)?;
        if checks.iter().any(|earlier| earlier.name == check.name) {
            return Err(written.node.problem(
                format!("check {} is listed twice", check.name),
                "give each check a name of its own",
            ));
        }
        checks.push(check);
    }
    Ok(checks)
}

fn read_one(written: &Located<CheckKeys>, variables: &Variables) -> Result<CheckSpec, Problem> {
    let (keys, node) = (&written.value, &written.node);
    let name = variables.render_key(&keys.name)?.unwrap_or_default();
    if name.is_empty() {
        return Err(node.problem(
            "this check has no `name`",
            "add one, such as `name: health`",
        ));
    }
    let kind = match (
        &keys.http,
        &keys.run,
        &keys.job,
        keys.helm_test == Some(true),
    ) {
        (Some(http), None, None, false) => CheckKind::Http(Box::new(read_http(http, variables)?)),
        (None, Some(command), None, false) => CheckKind::Run(read_command(command)?),
        (None, None, Some(file), false) => CheckKind::Job(Node {
            place: file.place.clone(),
            ..Node::text_named("job", variables.render(file)?)
        }),
        (None, None, None, true) => CheckKind::HelmTest,
        _ => {
            return Err(node.problem(
                format!("check {name} must do exactly one thing"),
                "give it one of `http`, `run`, `job` and `helm_test: true`",
            ));
        }
    };
    Ok(CheckSpec {
        name,
        place: node.place.clone(),
        timeout: keys.timeout.as_ref().map_or(Ok(TIMEOUT), whole_span)?,
        kind,
    })
}

/// No variable is filled in, so that no value can become part of a command.
fn read_command(node: &Node) -> Result<String, Problem> {
    let command = node.text()?;
    if command.is_empty() || command == "true" {
        return Err(node.problem(
            "this `run` could never fail",
            "give it a command, such as ./smoke.sh",
        ));
    }
    let own = [
        ("sha", "COMMIT"),
        ("short_sha", "COMMIT"),
        ("step", "STEP"),
        ("namespace", "NAMESPACE"),
        ("context", "CONTEXT"),
        ("image", "IMAGE"),
    ];
    for (name, variable) in own {
        let written = format!("{{{name}}}");
        if command
            .replace(&format!("${written}"), "")
            .contains(&written)
        {
            return Err(node.problem(
                format!("{written} is not filled in for `run`"),
                format!("write \"$MFD_{variable}\""),
            ));
        }
    }
    Ok(command.to_owned())
}

fn read_http(written: &Located<HttpKeys>, variables: &Variables) -> Result<HttpCheck, Problem> {
    let keys = &written.value;
    let address = match (&keys.port, &keys.url) {
        (Some(_), None) => keys
            .path
            .clone()
            .unwrap_or_else(|| Node::text_named("path", "/")),
        (None, Some(url)) if keys.path.is_none() && keys.workload.is_none() => url.clone(),
        _ => {
            return Err(written.node.problem(
                "`http` must ask either the pods or a URL",
                "give it `port` with any `path` and `workload`, or `url` with none of those",
            ));
        }
    };
    if let Some(status) = &keys.status
        && !(200..600).contains(&status.value)
    {
        return Err(status
            .node
            .is_not("an HTTP status", "give a number from 200 to 599"));
    }
    let mut workload = None;
    if let Some(node) = &keys.workload {
        workload = Some(
            workload_label(&variables.render(node)?)
                .ok_or_else(|| node.is_not("KIND/NAME", "write it as deployment/web"))?,
        );
    }
    let check = HttpCheck {
        port: keys
            .port
            .as_ref()
            .map(|node| port(node, variables))
            .transpose()?,
        address,
        workload,
        status: value_of(&keys.status).map(|status| status as u16),
        contains: keys.contains.clone(),
        headers: keys
            .headers
            .iter()
            .flat_map(|headers| headers.nodes())
            .cloned()
            .collect(),
        token_env: variable_name(&keys.token_env)?,
    };
    let mut any = variables.with_any_version();
    for name in ["namespace", "context", "image"] {
        any.set_default(name, name);
    }
    check.request(&any)?;
    Ok(check)
}

/// `deploy/web` as reports name it.
pub(super) fn workload_label(text: &str) -> Option<String> {
    let (kind, name) = text.split_once('/')?;
    let kind = kind.to_lowercase();
    let kind = Resource::known(&kind).map_or(kind, |known| known.singular);
    Target::is_object_name(name).then(|| format!("{kind}/{name}"))
}

pub(super) fn port(node: &Node, variables: &Variables) -> Result<String, Problem> {
    let port = variables.render(node)?;
    let is_name = Target::is_object_name(&port) && port.contains(char::is_alphabetic);
    if !is_name && !port.parse::<u16>().is_ok_and(|number| number > 0) {
        return Err(node.is_not("a port", "give its number, or its name in the pod"));
    }
    Ok(port)
}

pub(super) fn path(node: &Node, text: &str) -> Result<String, Problem> {
    let path = format!("/{}", text.trim_start_matches('/'));
    if text.starts_with("http://")
        || text.starts_with("https://")
        || path.parse::<http::uri::PathAndQuery>().is_err()
    {
        return Err(node.is_not("a path", "write it as /healthz, with %20 for a blank"));
    }
    Ok(path)
}

/// Its faults do not repeat the value, which may hold a password.
fn url(node: &Node, text: String) -> Result<String, Problem> {
    match url::Url::parse(&text) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            Err(node.problem("`url` holds credentials", "use `token_env`"))
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(text),
        _ => Err(node.problem("`url` is not a URL", "write it as https://HOST/PATH")),
    }
}
