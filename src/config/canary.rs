//! A step's `canary`.

use std::time::Duration;

use super::alarms::{self, whole_span};
use super::checks::{path, port, workload_label};
use super::keys::{AlarmKeys, CanaryKeys, OnInconclusive, StepKeys};
use super::values::{MappingOr, Text, node_of, value_of};
use super::yaml::Node;
use super::{AlarmSpec, SourceKind, Variables};
use crate::domain::{Measures, Place, Problem, SeriesSelector};

const STEPS: [f64; 1] = [10.0];
const DURATION: Duration = Duration::from_secs(300);
const INTERVAL: Duration = Duration::from_secs(10);
/// Fewer readings could never show that the canary is slower.
pub const MIN_LATENCY_READINGS: u32 = 8;

#[derive(Debug, Clone)]
pub struct CanarySpec {
    pub place: Option<Place>,
    /// In percent of the replicas.
    pub steps: Vec<f64>,
    pub duration: Duration,
    pub interval: Duration,
    /// With none, every Deployment that changes.
    pub workloads: Vec<String>,
    pub metrics: Option<(MetricSource, Metrics)>,
    pub fails_if_inconclusive: bool,
}

#[derive(Debug, Clone)]
pub enum MetricSource {
    Scrape {
        port: String,
        path: String,
    },
    Prometheus {
        server: Box<AlarmSpec>,
        pod_label: String,
    },
}

#[derive(Debug, Clone)]
pub struct Metrics {
    pub requests: SeriesSelector,
    pub errors: Option<SeriesSelector>,
    /// The histogram's sum and its count.
    pub latency: Option<[SeriesSelector; 2]>,
}

impl Metrics {
    pub fn measures(&self) -> Measures {
        Measures {
            errors: self.errors.is_some(),
            latency: self.latency.is_some(),
        }
    }

    pub fn names(&self) -> Vec<&str> {
        let all = self
            .latency
            .iter()
            .flatten()
            .chain(&self.errors)
            .chain([&self.requests]);
        all.map(|selector| selector.name.as_str()).collect()
    }
}

pub fn read(step: &StepKeys, variables: &Variables) -> Result<Option<CanarySpec>, Problem> {
    let Some(written) = &step.canary else {
        return Ok(None);
    };
    let (plain, node) = (CanaryKeys::default(), &written.node);
    let keys = match &written.value {
        MappingOr::Mapping(keys) => keys,
        MappingOr::Other(true) => &plain,
        MappingOr::Other(false) => return Ok(None),
    };
    let duration = keys.duration.as_ref().map_or(Ok(DURATION), whole_span)?;
    let usual_interval = (duration / 30).clamp(Duration::from_secs(1), INTERVAL);
    let canary = CanarySpec {
        place: node.place.clone(),
        steps: steps(keys)?,
        duration,
        interval: keys
            .interval
            .as_ref()
            .map_or(Ok(usual_interval), whole_span)?,
        workloads: workloads(keys, variables)?,
        metrics: source(keys, node, variables)?
            .map(|source| Ok((source, metrics(keys, node)?)))
            .transpose()?,
        fails_if_inconclusive: value_of(&keys.on_inconclusive) != Some(OnInconclusive::Warn),
    };
    let readings = if keys.latency.is_some() {
        MIN_LATENCY_READINGS
    } else {
        1
    };
    if canary.interval * readings > duration {
        return Err(node.problem(
            format!("the canary's `duration` must be at least {readings} times its `interval`"),
            "raise the one, or lower the other",
        ));
    }
    Ok(Some(canary))
}

fn steps(keys: &CanaryKeys) -> Result<Vec<f64>, Problem> {
    let Some(written) = &keys.steps else {
        return Ok(STEPS.into());
    };
    let steps: Vec<f64> = written.value.iter().map(|percent| percent.0).collect();
    // A fraction is more likely a share than a wish for a thousandth.
    if steps.first().is_none_or(|first| *first < 1.0) || !steps.is_sorted() {
        return Err(written.node.problem(
            "`steps` must rise, and lie between 1 and 100",
            "write percentages of the replicas, such as [10, 50]",
        ));
    }
    Ok(steps)
}

fn workloads(keys: &CanaryKeys, variables: &Variables) -> Result<Vec<String>, Problem> {
    let Some(written) = &keys.workloads else {
        return Ok(Vec::new());
    };
    let mut labels = Vec::new();
    for name in variables.render_words(written)? {
        match workload_label(&name) {
            Some(label) if label.starts_with("deployment/") => labels.push(label),
            _ => {
                return Err(written.node.problem(
                    format!("`{name}` is no Deployment, and only those can have a canary"),
                    "write it as deployment/NAME",
                ));
            }
        }
    }
    Ok(labels)
}

fn source(
    keys: &CanaryKeys,
    node: &Node,
    variables: &Variables,
) -> Result<Option<MetricSource>, Problem> {
    let refuse_any = |strays: &[Option<&Node>], needed: &str| match strays.iter().flatten().next() {
        Some(stray) => Err(stray.problem(
            format!("`{}` does nothing without {needed}", stray.name),
            "add that, or remove the key",
        )),
        None => Ok(()),
    };
    if keys.prometheus.is_none() {
        refuse_any(
            &[
                &keys.pod_label,
                &keys.token_env,
                &keys.username_env,
                &keys.password_env,
            ]
            .map(Option::as_ref),
            "`prometheus`",
        )?;
    }
    match (&keys.scrape, &keys.prometheus) {
        (None, None) => {
            refuse_any(
                &[
                    keys.requests.as_ref(),
                    keys.errors.as_ref(),
                    keys.latency.as_ref(),
                    node_of(&keys.on_inconclusive),
                ],
                "`scrape` or `prometheus`",
            )?;
            Ok(None)
        }
        (Some(scrape), None) => {
            let Some(written_port) = &scrape.value.port else {
                return Err(scrape
                    .node
                    .problem("`scrape` has no `port`", "add one, such as `port: 9090`"));
            };
            let written_path = scrape
                .value
                .path
                .clone()
                .unwrap_or_else(|| Node::text_named("path", "/metrics"));
            Ok(Some(MetricSource::Scrape {
                port: port(written_port, variables)?,
                path: path(&written_path, &variables.render(&written_path)?)?,
            }))
        }
        (None, Some(address)) => {
            let login = AlarmKeys {
                token_env: keys.token_env.clone(),
                username_env: keys.username_env.clone(),
                password_env: keys.password_env.clone(),
                ..AlarmKeys::default()
            };
            let server = AlarmSpec {
                place: node.place.clone(),
                server: Some((
                    alarms::url(address, variables)?,
                    alarms::login(&login, node)?,
                )),
                ..AlarmSpec::new("canary", SourceKind::Prometheus)
            };
            let pod_label = keys.pod_label.as_ref().map_or(Ok("pod"), Node::text)?;
            if pod_label.is_empty()
                || !pod_label
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || c == '_')
            {
                return Err(node.problem(
                    "`pod_label` is not the name of a label",
                    "write it as pod, or kubernetes_pod_name",
                ));
            }
            Ok(Some(MetricSource::Prometheus {
                server: Box::new(server),
                pod_label: pod_label.to_owned(),
            }))
        }
        (Some(_), Some(_)) => Err(node.problem(
            "the canary has both `scrape` and `prometheus`",
            "keep one of the two",
        )),
    }
}

fn metrics(keys: &CanaryKeys, node: &Node) -> Result<Metrics, Problem> {
    let latency = selector(&keys.latency)?.map(|histogram| {
        let parts = ["_bucket", "_sum", "_count"];
        let name = parts
            .iter()
            .find_map(|part| histogram.name.strip_suffix(part))
            .unwrap_or(&histogram.name);
        ["_sum", "_count"].map(|part| histogram.renamed(format!("{name}{part}")))
    });
    let errors = selector(&keys.errors)?;
    let requests = match (selector(&keys.requests)?, &errors, &latency) {
        (_, None, None) => {
            return Err(node.problem(
                "the canary has nothing to compare",
                "give it `requests` and `errors`, or `latency`, or all three",
            ));
        }
        (Some(requests), ..) => requests,
        (None, _, Some([_, count])) => count.clone(),
        (None, ..) => {
            return Err(node.problem(
                "the canary has `errors` and no `requests`",
                "name the counter of all requests",
            ));
        }
    };
    Ok(Metrics {
        requests,
        errors,
        latency,
    })
}

fn selector(key: &Option<Text>) -> Result<Option<SeriesSelector>, Problem> {
    let Some(node) = key else {
        return Ok(None);
    };
    match SeriesSelector::parse(node.text()?) {
        Some(selector) => Ok(Some(selector)),
        None => Err(node.is_not(
            "a metric's name with label matchers",
            "write it as 'http_requests_total{code=~\"5..\"}'; mfd takes the rates and sums \
             itself",
        )),
    }
}
