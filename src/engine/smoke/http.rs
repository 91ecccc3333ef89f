//! `http` checks, of each pod or of a URL.

use std::time::Duration;

use futures::{StreamExt, TryStreamExt, stream};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::{Miss, Site, SmokeTests, clipped, shown, tell};
use crate::adapters::http::{Answer, encode, explain};
use crate::adapters::kubernetes::port_forward::{self, PodError, PodRequest};
use crate::adapters::kubernetes::{PodSecrets, ResolvedTarget};
use crate::adapters::runner::env;
use crate::config::checks::{CheckSpec, HttpCheck, HttpRequest};
use crate::decide::checks::{PodsOf, asked_workloads, fault_of, port_number};
use crate::domain::time::format_duration;
use crate::domain::{Cause, LogSource, Problem, Secret, TargetView, count, some_of};
use crate::engine::appliers::ApplyFailure;
use crate::engine::news::NewsSender;

const PAUSE: Duration = Duration::from_secs(1);
/// One request that hangs must not use up all the time.
const MAX_ATTEMPT: Duration = Duration::from_secs(20);
const MAX_CONCURRENT: usize = 16;

/// What was wrong with one attempt.
enum Fault {
    Wrong { what: String, body: String },
    CannotAsk(Problem),
    PodIsGone,
}

/// Some pods of one workload.
struct Pods<'a> {
    workload: &'a str,
    spec: &'a Value,
    names: Vec<&'a str>,
}

impl SmokeTests {
    pub(super) async fn prepare_http(
        &self,
        check: &CheckSpec,
        http: &HttpCheck,
        target: &ResolvedTarget,
    ) -> Result<(), Problem> {
        self.request(http, target)?;
        if http.port.is_some() {
            target
                .check_role_may(
                    "get",
                    "pods/portforward",
                    &format!("check {} needs", check.name),
                )
                .await?;
        }
        Ok(())
    }

    fn request(&self, http: &HttpCheck, target: &ResolvedTarget) -> Result<HttpRequest, Problem> {
        let mut request = http.request(&self.variables(target))?;
        if let Some(name) = &http.token_env {
            let token = Secret::from(env(name).unwrap_or_default());
            self.log.console.mask(&token);
            let header = format!("Bearer {}", token.expose())
                .parse()
                .ok()
                .filter(|_| !token.expose().is_empty());
            let unset = || {
                Problem::invalid(
                    format!("the environment variable {name} holds no token"),
                    "set it for this job, in a workflow under `env:`",
                )
            };
            request
                .headers
                .insert(::http::header::AUTHORIZATION, header.ok_or_else(unset)?);
        }
        Ok(request)
    }

    pub(super) async fn ask_url(
        &self,
        check: &CheckSpec,
        http: &HttpCheck,
        site: &Site<'_>,
    ) -> Result<String, Miss> {
        let request = self.request(http, site.target)?;
        let client = match http.status {
            Some(300..400) => self.http.client_without_redirects()?,
            _ => self.http.client()?,
        };
        let attempt = async |timeout| {
            let answer = match client
                .get(&request.address)
                .headers(request.headers.clone())
                .timeout(timeout)
                .send()
                .await
            {
                Ok(response) => Answer::read(::http::Response::from(response)).await,
                Err(error) => Err(explain(&error.without_url())),
            };
            judge(answer, http, &request)
        };
        let asked = format!("GET {}", request.address);
        match until_it_passes(check.timeout, attempt).await {
            Ok(status) => Ok(format!("{asked} answered {status}")),
            Err(fault) => Err(miss(check, &asked, fault, &site.secrets().await)),
        }
    }

    pub(super) async fn ask_workloads(
        &self,
        check: &CheckSpec,
        http: &HttpCheck,
        port: &str,
        site: &Site<'_>,
    ) -> Result<String, Miss> {
        if site.workloads.is_empty() {
            return Err(Problem::invalid(
                "mfd sees no workload there",
                "give the check a `url` in place of a `port`",
            )
            .into());
        }
        let api = self.api(site.target, false);
        let (mut specs, mut has_named) = (Vec::new(), false);
        for workload in site
            .workloads
            .iter()
            .filter(|workload| !workload.name.starts_with("job/"))
        {
            has_named |= Some(&workload.name) == http.workload.as_ref();
            for pod in &workload.ready_pods {
                // By a list, which every role that waits for pods may make.
                let path = format!(
                    "/api/v1/namespaces/{}/pods?fieldSelector=metadata.name%3D{}",
                    site.target.namespace,
                    encode(pod)
                );
                let spec =
                    api.get(&path, "a pod").await?.unwrap_or_default()["items"][0]["spec"].clone();
                if spec.is_object() {
                    specs.push((workload, spec));
                    break;
                }
            }
        }
        if let Some(named) = &http.workload
            && !has_named
        {
            let known = some_of(site.workloads.iter().map(|workload| &workload.name), 10);
            return Err(Problem::invalid(
                format!("the step has no {named}"),
                format!("give `workload` one of: {known}"),
            )
            .into());
        }
        let all = specs
            .iter()
            .map(|(workload, spec)| (workload.name.as_str(), spec));
        let asked = asked_workloads(all.collect(), http.workload.as_deref(), port, &self.desired);
        let mut passed = 0;
        for (workload, spec) in specs
            .iter()
            .filter(|(workload, _)| asked.iter().any(|(name, _)| *name == workload.name))
        {
            let names = workload.ready_pods.iter().map(String::as_str).collect();
            match self
                .ask_pods(
                    check,
                    site.target,
                    Pods {
                        workload: &workload.name,
                        spec,
                        names,
                    },
                )
                .await?
            {
                0 => {
                    return Err(Miss::failed(format!(
                        "the pods of {} went away before they had answered",
                        workload.name
                    )));
                }
                pods => passed += pods,
            }
        }
        let wants_pods = site.workloads.iter().any(|workload| {
            workload.desired > 0
                && http
                    .workload
                    .as_ref()
                    .is_none_or(|named| *named == workload.name)
        });
        match passed {
            0 if wants_pods => Err(Miss::failed("there is no ready pod to ask".to_owned())),
            0 => Ok("no pod was asked, since there are no replicas".to_owned()),
            _ => Ok(format!("{} answered", count(passed, "pod"))),
        }
    }

    /// The checks that would ask the pods of one of these workloads.
    pub fn checks_of(&self, workload: &str, all: &[PodsOf<'_>]) -> Vec<CheckSpec> {
        let asks_it = |check: &&CheckSpec| {
            check.on_pods().is_some_and(|(http, port)| {
                let asked =
                    asked_workloads(all.to_vec(), http.workload.as_deref(), port, &self.desired);
                asked.iter().any(|(name, _)| *name == workload)
            })
        };
        self.step.checks.iter().filter(asks_it).cloned().collect()
    }

    /// For a pod that gets no traffic until it has passed.
    pub async fn ask_canary(
        &self,
        check: &CheckSpec,
        target: &ResolvedTarget,
        (workload, spec): PodsOf<'_>,
        pod: &str,
        news: &NewsSender,
    ) -> Result<(), ApplyFailure> {
        match self
            .ask_pods(
                check,
                target,
                Pods {
                    workload,
                    spec,
                    names: vec![pod],
                },
            )
            .await
        {
            Ok(_) => Ok(()),
            Err(miss) => tell(check, target, Err(miss), news),
        }
    }

    /// Returns how many have passed. One that an autoscaler has taken away meanwhile is not among
    /// them.
    async fn ask_pods(
        &self,
        check: &CheckSpec,
        target: &ResolvedTarget,
        pods: Pods<'_>,
    ) -> Result<usize, Miss> {
        let Some((http, port)) = check.on_pods() else {
            return Ok(0);
        };
        let Some(port) = port_number(pods.spec, port) else {
            return Err(Miss::failed(format!(
                "the pods of {} have no port named {port}",
                pods.workload
            )));
        };
        let request = self.request(http, target)?;
        let ask = async |pod: &str| {
            let attempt = async |timeout| {
                let asking = PodRequest {
                    pod,
                    port,
                    path: &request.address,
                    headers: request.headers.clone(),
                    timeout,
                };
                match port_forward::get(target, asking).await {
                    Ok(answer) => judge(Ok(answer), http, &request),
                    Err(PodError::NoAnswer(why)) => judge(Err(why), http, &request),
                    Err(PodError::Api(error)) if error.is(404) => Err(Fault::PodIsGone),
                    Err(PodError::Api(error)) => Err(Fault::CannotAsk(
                        error.problem(&target.cluster, format!("reach pod {pod}")),
                    )),
                }
            };
            until_it_passes(check.timeout, attempt).await
        };
        let results = stream::iter(&pods.names).map(async |pod| match ask(pod).await {
            Ok(_) => Ok(1),
            Err(Fault::PodIsGone) => Ok(0),
            Err(fault) => Err((*pod, fault)),
        });
        let (pod, fault) = match results
            .buffer_unordered(MAX_CONCURRENT)
            .try_collect::<Vec<usize>>()
            .await
        {
            Ok(passed) => return Ok(passed.into_iter().sum()),
            Err(failed) => failed,
        };
        let secrets = PodSecrets::of_spec(&target.cluster, &target.namespace, pods.spec).await;
        let mut miss = miss(
            check,
            &format!("GET {} on port {port} of pod {pod}", request.address),
            fault,
            &secrets,
        );
        if let Miss::Failed {
            message, evidence, ..
        } = &mut miss
        {
            let log = LogSource::of_main_container(pod, pods.spec);
            let view = TargetView::of_fault(
                &target.cluster.context,
                &target.namespace,
                pods.workload,
                (Cause::CheckFailed, message),
                log,
            );
            *evidence = target
                .evidence(view, check.timeout, self.step.pod_logs)
                .await;
        }
        Err(miss)
    }
}

/// Returns the status.
fn judge(
    answer: Result<Answer, String>,
    http: &HttpCheck,
    request: &HttpRequest,
) -> Result<u16, Fault> {
    let Answer { status, body } = answer.map_err(|why| Fault::Wrong {
        what: format!("got no answer ({why})"),
        body: String::new(),
    })?;
    match fault_of(status, &body, http.status, request.contains.as_deref()) {
        Some(what) => Err(Fault::Wrong { what, body }),
        None => Ok(status),
    }
}

async fn until_it_passes(
    timeout: Duration,
    attempt: impl AsyncFn(Duration) -> Result<u16, Fault>,
) -> Result<u16, Fault> {
    let end = Instant::now() + timeout;
    loop {
        // The last attempt gets time enough to show the answer.
        let left = end.saturating_duration_since(Instant::now());
        match attempt(left.clamp(5 * PAUSE, MAX_ATTEMPT)).await {
            Err(Fault::Wrong { .. } | Fault::CannotAsk(_)) if Instant::now() + PAUSE < end => {
                sleep(PAUSE).await
            }
            result => return result,
        }
    }
}

fn miss(check: &CheckSpec, asked: &str, fault: Fault, secrets: &PodSecrets) -> Miss {
    match fault {
        Fault::CannotAsk(problem) => problem.into(),
        Fault::PodIsGone => Miss::failed(format!("{asked} found no pod")),
        Fault::Wrong { what, body } => Miss::Failed {
            message: format!(
                "{asked} {what}, and was tried for {}",
                format_duration(check.timeout)
            ),
            output: clipped(shown(&body, secrets).lines()),
            evidence: Vec::new(),
        },
    }
}
