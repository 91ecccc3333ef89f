//! Reads the metrics of some pods, from them or from a Prometheus.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::future::join_all;
use http::{HeaderMap, HeaderValue, header};

use crate::adapters::alarms::{Server, exposition, samples};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::kubernetes::port_forward::{self, NOT_LISTENING, PodError, PodRequest};
use crate::adapters::runner::env;
use crate::config::canary::{MetricSource, Metrics};
use crate::decide::canary::CanaryPod;
use crate::decide::checks::port_number;
use crate::domain::{Problem, Sample};
use crate::engine::smoke::SmokeTests;

const SCRAPE_TIMEOUT: Duration = Duration::from_secs(10);

/// For each pod, in their order: its samples, or why there are none.
pub type Readings = Vec<Result<Vec<Sample>, Unread>>;

#[derive(Clone)]
pub struct Unread {
    pub why: String,
    /// The pod has no metrics there. Otherwise a later try may work.
    pub is_absence: bool,
}

impl Unread {
    pub fn for_now(why: impl Into<String>) -> Self {
        Self {
            why: why.into(),
            is_absence: false,
        }
    }

    fn absent(why: String) -> Self {
        Self {
            why,
            is_absence: true,
        }
    }
}

pub enum Reader<'a> {
    Scrape {
        target: ResolvedTarget,
        port: &'a str,
        path: &'a str,
    },
    Prometheus {
        server: Server,
        pod_label: &'a str,
        /// By pod: when it had last been scraped at the last reading.
        scraped: BTreeMap<String, f64>,
    },
}

impl<'a> Reader<'a> {
    pub fn new(
        source: &'a MetricSource,
        target: &ResolvedTarget,
        tests: &SmokeTests,
    ) -> Result<Self, Problem> {
        Ok(match source {
            MetricSource::Scrape { port, path } => Self::Scrape {
                target: target.clone(),
                port,
                path,
            },
            MetricSource::Prometheus { server, pod_label } => Self::Prometheus {
                server: Server::resolve(server, env, &tests.http, &tests.log.console)?,
                pod_label,
                scraped: BTreeMap::new(),
            },
        })
    }

    /// `None` while Prometheus has not scraped each of them again.
    pub async fn read_if_new(
        &mut self,
        pods: &[&CanaryPod],
        metrics: &Metrics,
    ) -> Option<Readings> {
        if let Self::Prometheus {
            server,
            pod_label,
            scraped,
        } = self
        {
            let query = format!(
                "max by ({pod_label}) (timestamp({}{{{}}}))",
                metrics.requests.name,
                matcher(pod_label, pods)
            );
            let times = match samples(server, &query).await {
                Ok(times) => times,
                Err(fault) => return Some(vec![Err(Unread::for_now(fault.message)); pods.len()]),
            };
            let time_of = |time: Sample| Some((time.labels.get(*pod_label)?.clone(), time.value));
            let times: BTreeMap<String, f64> = times.into_iter().filter_map(time_of).collect();
            if times
                .iter()
                .any(|(pod, time)| scraped.get(pod) == Some(time))
            {
                return None;
            }
            *scraped = times;
        }
        Some(self.read(pods, Some(&metrics.names())).await)
    }

    /// The metrics with these names, or all.
    pub async fn read(&self, pods: &[&CanaryPod], names: Option<&[&str]>) -> Readings {
        match self {
            Self::Scrape { target, port, path } => {
                join_all(
                    pods.iter()
                        .map(|pod| scrape(target, pod, port, path, names)),
                )
                .await
            }
            Self::Prometheus {
                server, pod_label, ..
            } => {
                let names = names.map_or(".+".to_owned(), |names| names.join("|"));
                let found = samples(
                    server,
                    &format!("{{__name__=~\"{names}\",{}}}", matcher(pod_label, pods)),
                )
                .await;
                let of_pod = |pod: &&CanaryPod| {
                    let mut own = found
                        .as_ref()
                        .map_err(|fault| Unread::for_now(&fault.message))?
                        .clone();
                    own.retain(|sample| {
                        sample
                            .labels
                            .get(*pod_label)
                            .is_some_and(|name| name == pod.name())
                    });
                    if own.is_empty() {
                        return Err(Unread::absent(format!(
                            "prometheus has no such series with {pod_label}=\"{}\"",
                            pod.name()
                        )));
                    }
                    Ok(own)
                };
                pods.iter().map(of_pod).collect()
            }
        }
    }
}

/// A pod's name has no character that could end the text, or mean more than a dot does.
fn matcher(pod_label: &str, pods: &[&CanaryPod]) -> String {
    format!(
        "{pod_label}=~\"{}\"",
        Vec::from_iter(pods.iter().map(|pod| pod.name())).join("|")
    )
}

async fn scrape(
    target: &ResolvedTarget,
    pod: &CanaryPod,
    port: &str,
    path: &str,
    names: Option<&[&str]>,
) -> Result<Vec<Sample>, Unread> {
    let number = port_number(pod.spec(), port)
        .ok_or_else(|| Unread::absent(format!("it has no port named {port}")))?;
    let headers =
        HeaderMap::from_iter([(header::ACCEPT, HeaderValue::from_static(exposition::ACCEPT))]);
    let asked = format!("GET {path} on port {number}");
    match port_forward::get(
        target,
        PodRequest {
            pod: pod.name(),
            port: number,
            path,
            headers,
            timeout: SCRAPE_TIMEOUT,
        },
    )
    .await
    {
        Ok(answer) if answer.status == 200 => {
            exposition::parse(&answer.body, names).map_err(Unread::for_now)
        }
        Ok(answer) => Err(Unread {
            why: format!("{asked} answered {}", answer.status),
            is_absence: answer.status == 404,
        }),
        Err(PodError::NoAnswer(why)) => Err(Unread {
            is_absence: why == NOT_LISTENING,
            why: format!("{asked} got no answer ({why})"),
        }),
        Err(PodError::Api(error)) => Err(Unread::for_now(format!("it cannot be reached: {error}"))),
    }
}
