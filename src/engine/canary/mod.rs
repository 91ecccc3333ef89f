//! A step's `canary`: the new version on a few pods, beside a fresh baseline, before anything is
//! marked or applied.

mod lease;
mod metrics;
mod plan;
mod trial;

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::{join_all, select_all, try_join_all};
use http::Method;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use self::lease::Lease;
use self::plan::Site;
use self::trial::Trial;
use super::appliers::{Api, ApplyFailure, JSON, Write};
use super::marks::Marker;
use super::news::NewsSender;
use super::smoke::SmokeTests;
use crate::adapters::http::encode;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::canary::CanarySpec;
use crate::decide::canary::CanaryPod;
use crate::domain::{Cause, Outcome, Problem};
use crate::render::canary::{Copies, RUN_LABEL, copy_of, run_id};
use crate::render::manifests::Manifest;

/// How long the cluster may take to start on the pods of a lease that has been deleted.
const REMOVAL_TIMEOUT: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(500);

pub struct Canary {
    spec: CanarySpec,
    /// It has the step's other parts too.
    tests: Rc<SmokeTests>,
    /// In the names and labels of all that it makes.
    run: String,
    /// Filled by [`Self::plan`].
    sites: RefCell<Rc<Vec<Site>>>,
}

impl Canary {
    pub fn for_step(tests: &Rc<SmokeTests>, run: &str) -> Option<Self> {
        Some(Self {
            spec: tests.step.canary.clone()?,
            tests: tests.clone(),
            run: run_id(run, tests.step.name()),
            sites: RefCell::default(),
        })
    }

    fn sites(&self) -> Rc<Vec<Site>> {
        self.sites.borrow().clone()
    }

    /// Not if the plan has found nothing to compare.
    pub fn is_needed(&self) -> bool {
        self.sites().iter().any(|site| !site.subjects.is_empty())
    }

    fn api(&self, target: &ResolvedTarget, is_dry: bool) -> Api {
        Api {
            target: target.clone(),
            retry_timeout: self.tests.targets.retry_timeout(is_dry),
            is_dry,
        }
    }

    /// It may be dropped at any time. [`Self::remove`] must follow in any case.
    pub async fn run(
        &self,
        write: &Write,
        marker: &Marker,
        news: &NewsSender,
    ) -> Result<(), ApplyFailure> {
        let sites = self.sites();
        let mut leases = BTreeMap::new();
        for site in sites.iter() {
            for subject in &site.subjects {
                let lease =
                    Lease::take(self.api(&site.target, false), &subject.pair, marker, news).await?;
                leases.insert(subject.pair.index, lease);
            }
        }
        let losses = leases.values().map(|lease| lease.keep().boxed_local());
        let result = tokio::select! {
            (lost, ..) = select_all(losses) => Err(lost.into()),
            refusal = refusal_by_guards(marker) => Err((refusal.into(), None).into()),
            result = self.try_out(&sites, &leases, write, news) => result,
        };
        // A canary that has been taken away looks like one that has failed, or has had no traffic.
        for lease in leases.values() {
            if let Some(lost) = lease.renew().await {
                return Err(lost.into());
            }
        }
        result
    }

    async fn try_out(
        &self,
        sites: &[Site],
        leases: &BTreeMap<usize, Lease>,
        write: &Write,
        news: &NewsSender,
    ) -> Result<(), ApplyFailure> {
        let mut trials = Vec::new();
        for site in sites.iter().filter(|site| !site.subjects.is_empty()) {
            let owners: Vec<Value> = site
                .subjects
                .iter()
                .map(|subject| leases[&subject.pair.index].owner())
                .collect();
            let api = self.api(&site.target, false);
            for setting in &site.settings {
                create(&api, copy_of(setting, &self.run, &owners)).await?;
            }
            let (copies, began) = (Copies::of(&site.settings, &self.run), Instant::now());
            if let Err(mut failed) = self
                .tests
                .applier
                .before_canary(write, &site.target, &copies)
                .await
            {
                if let Some(view) = failed.view.take() {
                    failed.evidence = site
                        .target
                        .evidence(*view, began.elapsed(), self.tests.step.pod_logs)
                        .await;
                }
                return Err(failed);
            }
            for (subject, owner) in site.subjects.iter().zip(owners) {
                trials.push(Trial::new(self, api.clone(), subject, owner, news)?);
            }
        }
        for (index, percent) in self.spec.steps.iter().enumerate() {
            try_join_all(
                trials
                    .iter_mut()
                    .map(|trial| trial.grow(index + 1, *percent)),
            )
            .await?;
            let doubts = try_join_all(trials.iter_mut().map(Trial::observe)).await?;
            for doubt in doubts.into_iter().flatten() {
                if self.spec.fails_if_inconclusive {
                    return Err(
                        Problem::caused(Outcome::Failed, Cause::CanaryInconclusive, doubt).into(),
                    );
                }
                self.tests.log.warn(doubt);
            }
        }
        Ok(())
    }

    /// Returns once no pod of it gets traffic. It needs no plan, so the post step can do it for the
    /// main step's `run`.
    pub async fn remove(&self, run: &str) {
        let run = run_id(run, self.tests.step.name());
        let removals = self.tests.targets.all.iter().map(async |target| {
            let api = Api {
                retry_timeout: REMOVAL_TIMEOUT,
                ..self.api(target, false)
            };
            let removing = async {
                lease::release_all(&api, &run).await?;
                while pods(&api, &format!("{RUN_LABEL}={run}"))
                    .await?
                    .iter()
                    .any(|pod| !pod.is_leaving())
                {
                    sleep(POLL).await;
                }
                Ok::<(), Problem>(())
            };
            let why = match tokio::time::timeout(REMOVAL_TIMEOUT, removing).await {
                Ok(Ok(())) => return,
                Ok(Err(problem)) => problem.message,
                Err(_) => "it takes too long".to_owned(),
            };
            self.tests.log.warn(format!(
                "the canary in {} was not seen to go ({why}); the cluster removes it once its \
                lease has run out",
                target.place()
            ));
        });
        join_all(removals).await;
    }
}

/// A hold or a newer mark need not wait for the canary's end.
async fn refusal_by_guards(marker: &Marker) -> Problem {
    let began = Instant::now();
    loop {
        sleep(marker.poll_interval(began.elapsed())).await;
        if let Err(problem) = marker.checked_history(false).await
            && problem.cause.is_some()
            && matches!(problem.outcome, Outcome::Refused | Outcome::Superseded)
        {
            return problem;
        }
    }
}

/// Its name is this run's own, so one that is there already comes from a request whose reply was
/// lost.
async fn create(api: &Api, object: Value) -> Result<(), Problem> {
    let manifest = Manifest {
        object,
        place: None,
    };
    let root = if manifest.api_group().is_empty() {
        "api"
    } else {
        "apis"
    };
    let path = format!(
        "/{root}/{}/namespaces/{}/{}s",
        manifest.api_version(),
        api.target.namespace,
        manifest.kind().to_lowercase()
    );
    match api.write(Method::POST, &path, JSON, &manifest.object).await {
        Err(error) if !error.is(409) => Err(api.refusal(&manifest, error).problem),
        _ => Ok(()),
    }
}

async fn list(api: &Api, path: &str, what: &str) -> Result<Vec<Value>, Problem> {
    let mut list = api.get(path, what).await?.unwrap_or_default();
    Ok(list["items"]
        .as_array_mut()
        .map(std::mem::take)
        .unwrap_or_default())
}

async fn pods(api: &Api, selector: &str) -> Result<Vec<CanaryPod>, Problem> {
    let path = format!(
        "/api/v1/namespaces/{}/pods?labelSelector={}",
        api.target.namespace,
        encode(selector)
    );
    Ok(list(api, &path, "the pods")
        .await?
        .into_iter()
        .map(CanaryPod)
        .collect())
}
