//! A step's `checks`: smoke tests that run once, in order, when the version is serving.

mod command;
mod http;
mod job;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;

use super::appliers::{Api, Applier, ApplyFailure, Inputs};
use super::news::{News, NewsSender};
use super::step_log::StepLog;
use super::targets::Targets;
use crate::adapters::http::Http;
use crate::adapters::kubernetes::{PodSecrets, ResolvedTarget};
use crate::config::checks::{CheckKind, CheckSpec};
use crate::config::{Step, Variables};
use crate::decide::machine::Failure;
use crate::domain::{
    Cause, CheckView, Desired, Evidence, Outcome, Problem, TargetView, WorkloadView, clip,
};

const OUTPUT_LINES: usize = 20;
const LINE_BYTES: usize = 500;
const MAX_WORKLOADS: usize = 20;

pub struct SmokeTests {
    pub step: Rc<Step>,
    pub desired: Desired,
    pub targets: Rc<Targets>,
    pub applier: Rc<dyn Applier>,
    pub inputs: Rc<Inputs>,
    pub http: Http,
    pub log: StepLog,
}

/// One namespace, and what serves there.
struct Site<'a> {
    target: &'a ResolvedTarget,
    workloads: Vec<&'a WorkloadView>,
}

/// Why a check has not passed.
enum Miss {
    Failed {
        message: String,
        output: Vec<String>,
        evidence: Vec<Evidence>,
    },
    /// That is no evidence against the version.
    CannotRun(Box<Failure>),
}

impl Miss {
    fn failed(message: String) -> Self {
        Self::Failed {
            message,
            output: Vec::new(),
            evidence: Vec::new(),
        }
    }
}

impl From<Problem> for Miss {
    fn from(problem: Problem) -> Self {
        Self::CannotRun(Box::new(problem.into()))
    }
}

impl SmokeTests {
    /// Finds what can be found before the mark.
    pub async fn prepare(&self) -> Result<(), Problem> {
        if !self.step.waits && !self.step.checks.is_empty() {
            self.log
                .warn("the step does not wait, so its checks run only in a later mfd wait");
            return Ok(());
        }
        for check in &self.step.checks {
            let preparing = self
                .sites(&[])
                .into_iter()
                .map(async |site| match &check.kind {
                    CheckKind::Http(http) => self.prepare_http(check, http, site.target).await,
                    CheckKind::Run(line) => self.prepare_command(line),
                    CheckKind::Job(_) => self.create_task(check, site.target, true).await.map(drop),
                    CheckKind::HelmTest => Ok(()),
                });
            try_join_all(preparing)
                .await
                .map_err(|problem| problem.at(check.place.as_ref()))?;
        }
        Ok(())
    }

    pub fn max_time(&self) -> Duration {
        self.step.checks.iter().map(|check| check.timeout).sum()
    }

    /// `views` are those of the targets, which are all ready.
    pub async fn run(&self, views: &[TargetView], news: &NewsSender) -> Result<(), ApplyFailure> {
        let sites = self.sites(views);
        for check in &self.step.checks {
            news.note(format!("running check {}", check.name));
            let running = sites.iter().map(async |site| {
                let result = self.run_one(check, site).await;
                tell(check, site.target, result, news)
            });
            try_join_all(running).await?;
        }
        Ok(())
    }

    /// Returns what it has shown.
    async fn run_one(&self, check: &CheckSpec, site: &Site<'_>) -> Result<String, Miss> {
        match &check.kind {
            CheckKind::Http(http) => match &http.port {
                Some(port) => self.ask_workloads(check, http, port, site).await,
                None => self.ask_url(check, http, site).await,
            },
            CheckKind::Run(line) => self.run_command(check, line, site).await,
            CheckKind::Job(_) => self.run_task(check, site.target).await,
            CheckKind::HelmTest => match self
                .applier
                .run_tests(&self.desired, site.target, check.timeout)
                .await
            {
                Ok(()) => Ok("the chart's tests have passed".to_owned()),
                Err(ApplyFailure {
                    failure, evidence, ..
                }) if failure.cause == Some(Cause::CheckFailed) => Err(Miss::Failed {
                    message: failure.message,
                    output: Vec::new(),
                    evidence,
                }),
                Err(failed) => Err(Miss::CannotRun(failed.failure)),
            },
        }
    }

    fn sites<'a>(&'a self, views: &'a [TargetView]) -> Vec<Site<'a>> {
        let mut seen = BTreeSet::new();
        let targets = self
            .targets
            .all
            .iter()
            .filter(|target| seen.insert(target.place()));
        let site = |target: &'a ResolvedTarget| {
            let views = views.iter().filter(|view| view.place() == target.place());
            Site {
                target,
                workloads: views
                    .flat_map(|view| &view.workloads)
                    .map(|workload| &**workload)
                    .collect(),
            }
        };
        targets.map(site).collect()
    }

    fn variables(&self, target: &ResolvedTarget) -> Variables {
        self.step
            .variables_for(&self.desired, &target.cluster.context, &target.namespace)
    }

    fn api(&self, target: &ResolvedTarget, is_dry: bool) -> Api {
        Api {
            target: target.clone(),
            retry_timeout: self.targets.retry_timeout(is_dry),
            is_dry,
        }
    }
}

impl Site<'_> {
    /// A page or a test's output may hold what the pods were given.
    async fn secrets(&self) -> PodSecrets {
        let pods = self
            .workloads
            .iter()
            .filter_map(|workload| workload.ready_pods.first())
            .take(MAX_WORKLOADS);
        PodSecrets::of_pods(
            &self.target.cluster,
            &self.target.namespace,
            pods.map(String::as_str).collect(),
        )
        .await
    }
}

fn shown(text: &str, secrets: &PodSecrets) -> String {
    match &secrets.withheld {
        Some(why) if !text.is_empty() => format!("This is not shown, since {why}."),
        _ => secrets.hide(text),
    }
}

fn clipped<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<String> {
    lines
        .take(OUTPUT_LINES)
        .map(|line| clip(line, LINE_BYTES))
        .collect()
}

/// Gives the step a check's result.
fn tell(
    check: &CheckSpec,
    target: &ResolvedTarget,
    result: Result<String, Miss>,
    news: &NewsSender,
) -> Result<(), ApplyFailure> {
    let (name, place) = (check.name.clone(), target.place());
    let (failure, evidence) = match result {
        Ok(message) => {
            news.note(format!("check {name} has passed in {place}: {message}"));
            news.send(News::Checked(CheckView {
                name,
                place,
                passed: true,
                message,
                output: Vec::new(),
            }));
            return Ok(());
        }
        Err(Miss::Failed {
            message,
            output,
            evidence,
        }) => {
            let failure = Failure::new(
                Outcome::Failed,
                Some(Cause::CheckFailed),
                format!("check {name} has failed in {place}: {message}"),
            );
            news.send(News::Checked(CheckView {
                name,
                place,
                passed: false,
                message,
                output,
            }));
            (failure, evidence)
        }
        Err(Miss::CannotRun(failure)) => {
            let message = format!("check {name} cannot be run in {place}: {}", failure.message);
            (
                Failure {
                    outcome: Outcome::Unknown,
                    message,
                    ..*failure
                },
                Vec::new(),
            )
        }
    };
    Err(ApplyFailure {
        failure: Box::new(failure),
        view: None,
        evidence,
    })
}
