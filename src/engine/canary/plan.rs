//! Which Deployments get a canary, and all that can be found against one before it starts.

use std::rc::Rc;

use serde_json::Value;

use super::metrics::{Reader, Unread};
use super::{Canary, create, lease, list, pods};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::canary::{MetricSource, Metrics};
use crate::config::checks::CheckSpec;
use crate::decide::canary::{CanaryPod, missing_metric, services_of, size};
use crate::domain::time::format_duration;
use crate::domain::{Outcome, Problem, count, some_of};
use crate::engine::appliers::{Api, Foreseen};
use crate::render::canary::{Copies, Pair, RUN_LABEL, Side, copy_of, name_of};
use crate::render::manifests::Manifest;

/// A pod that has had no error yet may lack the metric for them.
const SAMPLED_PODS: usize = 3;

/// One target's part of the canary.
#[derive(Clone)]
pub struct Site {
    pub target: ResolvedTarget,
    pub subjects: Vec<Subject>,
    /// The ConfigMaps and Secrets to copy.
    pub settings: Vec<Value>,
}

#[derive(Clone)]
pub struct Subject {
    pub pair: Pair,
    /// What each of its pods must pass before it gets traffic.
    pub checks: Vec<CheckSpec>,
    pub is_measured: bool,
}

fn label(deployment: &Value) -> String {
    format!("deployment/{}", name_of(deployment))
}

impl Canary {
    /// Returns what it would do, in sentences.
    pub async fn plan(&self) -> Result<Vec<String>, Problem> {
        let (mut sites, mut lines) = (Vec::<Site>::new(), Vec::new());
        let (mut deployments, mut others) = (Vec::new(), Vec::new());
        for target in &self.tests.targets.all {
            let foreseen = self
                .tests
                .applier
                .foresee(&self.tests.desired, target)
                .await?;
            deployments.extend(foreseen.deployments.iter().map(|(_, new)| label(new)));
            others.extend(foreseen.others.iter().map(Manifest::label));
            let first_index = sites.iter().map(|site| site.subjects.len()).sum();
            sites.push(self.site(target, foreseen, first_index, &mut lines)?);
        }
        if deployments.is_empty() {
            let found = if others.is_empty() {
                "none".to_owned()
            } else {
                format!("only {}", some_of(&others, 5))
            };
            return Err(self.refusal(
                format!("only a Deployment can have a canary, and the step has {found}"),
                "set `canary: false`",
            ));
        }
        if let Some(unknown) = self
            .spec
            .workloads
            .iter()
            .find(|named| !deployments.contains(named))
        {
            return Err(self.refusal(
                format!("the step has no {unknown} for a canary"),
                &format!("name some of: {}", some_of(deployments, 10)),
            ));
        }
        if !others.is_empty() && self.spec.workloads.is_empty() {
            lines.push(format!(
                "No canary of {}: only Deployments get one",
                some_of(others, 5)
            ));
        }
        lines.extend(sites.iter().flat_map(|site| self.describe(site)));
        self.sites.replace(Rc::new(sites));
        Ok(lines)
    }

    fn site(
        &self,
        target: &ResolvedTarget,
        foreseen: Foreseen,
        first_index: usize,
        lines: &mut Vec<String>,
    ) -> Result<Site, Problem> {
        let Foreseen {
            deployments,
            mut settings,
            tasks: mut readers,
            others,
        } = foreseen;
        let copies = Copies::of(&settings, &self.run);
        let labels: Vec<String> = deployments
            .iter()
            .map(|(_, new)| label(new))
            .chain(others.iter().map(Manifest::label))
            .collect();
        let workloads = deployments
            .iter()
            .map(|(_, new)| new)
            .chain(others.iter().map(|other| &other.object));
        let all: Vec<_> = labels
            .iter()
            .zip(workloads)
            .map(|(label, workload)| (label.as_str(), &workload["spec"]["template"]["spec"]))
            .collect();
        let mut subjects = Vec::new();
        for (label, (stable, new)) in labels.iter().zip(&deployments) {
            if !self.spec.workloads.is_empty() && !self.spec.workloads.contains(label) {
                continue;
            }
            let mut template = new["spec"]["template"].clone();
            copies.redirect(&mut template["spec"]);
            let why_not = if stable.is_null() {
                "it is new"
            } else if template == stable["spec"]["template"] {
                "its pods do not change"
            } else if stable["spec"]["replicas"] == 0 {
                "it has no replicas"
            } else if [stable, new]
                .iter()
                .any(|deployment| deployment["spec"]["strategy"]["type"] == "Recreate")
            {
                let message = format!(
                    "{label} has the strategy Recreate, so two of its versions must not run at once"
                );
                return Err(self.refusal(
                    message,
                    "name the others under the canary's `workloads`, or set `canary: false`",
                ));
            } else {
                let checks = self.tests.checks_of(label, &all);
                let pair = Pair {
                    run: self.run.clone(),
                    index: first_index + subjects.len(),
                    stable: stable.clone(),
                    template,
                    is_gated: !checks.is_empty(),
                };
                subjects.push(Subject {
                    pair,
                    checks,
                    is_measured: false,
                });
                readers.push(new.clone());
                continue;
            };
            lines.push(format!(
                "No canary of {label} in {}: {why_not}",
                target.place()
            ));
        }
        settings.retain(|setting| {
            readers
                .iter()
                .any(|reader| Copies::of([setting], &self.run).are_used_by(&reader["spec"]))
        });
        Ok(Site {
            target: target.clone(),
            subjects,
            settings,
        })
    }

    fn describe(&self, site: &Site) -> Vec<String> {
        let mut lines = Vec::new();
        for Subject { pair, checks, .. } in &site.subjects {
            let sizes = Vec::from_iter(
                self.spec
                    .steps
                    .iter()
                    .map(|percent| count(size(&pair.stable, *percent), "pod")),
            );
            let mut line = format!(
                "First a canary of {} in {}, beside a baseline of its size: {}, for {} each",
                pair.label(),
                site.target.place(),
                sizes.join(", then "),
                format_duration(self.spec.duration),
            );
            if !checks.is_empty() {
                line += &format!(
                    "; a pod gets traffic once it has passed {}",
                    some_of(checks.iter().map(|check| &check.name), 5)
                );
            }
            lines.push(line);
        }
        if !lines.is_empty() && !site.settings.is_empty() {
            let labels = site.settings.iter().map(|setting| {
                Manifest {
                    object: setting.clone(),
                    place: None,
                }
                .label()
            });
            lines.push(format!(
                "The canary reads copies of {}",
                some_of(labels, 10)
            ));
        }
        lines
    }

    /// After [`Self::plan`], for a run that is to start it.
    pub async fn check(&self) -> Result<(), Problem> {
        let mut sites = Vec::clone(&self.sites());
        for site in sites.iter_mut().filter(|site| !site.subjects.is_empty()) {
            let api = self.api(&site.target, true);
            for setting in &site.settings {
                create(&api, copy_of(setting, &self.run, &[])).await?;
            }
            for Subject { pair, .. } in &site.subjects {
                create(&api, pair.lease(&self.tests.desired, lease::SPAN)).await?;
                create(&api, pair.deployment(Side::Canary, 1, &[])).await?;
                if pair.is_gated {
                    self.check_gate(&api, pair).await?;
                }
            }
            if let Some((source, metrics)) = &self.spec.metrics {
                self.find_metrics(&api, site, source, metrics).await?;
            }
        }
        self.sites.replace(Rc::new(sites));
        Ok(())
    }

    /// Whether its pods can be kept from traffic until they have passed their checks.
    async fn check_gate(&self, api: &Api, pair: &Pair) -> Result<(), Problem> {
        api.target
            .check_role_may(
                "patch",
                "pods/status",
                "lets a canary's pod get traffic once it has passed its checks",
            )
            .await?;
        let services = list(
            api,
            &format!("/api/v1/namespaces/{}/services", api.target.namespace),
            "the Services",
        )
        .await?;
        let own = services_of(&pair.template, &services);
        let why = match own
            .iter()
            .find(|service| service["spec"]["publishNotReadyAddresses"] == true)
        {
            Some(service) => format!("service/{} has publishNotReadyAddresses", name_of(service)),
            None if own.is_empty() => "they get their work from no Service".to_owned(),
            None => return Ok(()),
        };
        let message = format!(
            "the canary's pods of {} would get traffic before their checks: {why}",
            pair.label()
        );
        Err(self.refusal(
            message,
            "leave it out of the canary's `workloads`, or give each http check another `workload`",
        ))
    }

    /// A Deployment whose stable pods lack the metrics is judged without them, unless all do.
    async fn find_metrics(
        &self,
        api: &Api,
        site: &mut Site,
        source: &MetricSource,
        metrics: &Metrics,
    ) -> Result<(), Problem> {
        if matches!(source, MetricSource::Scrape { .. }) {
            api.target
                .check_role_may("get", "pods/portforward", "`scrape` needs")
                .await?;
        }
        let reader = Reader::new(source, &site.target, &self.tests)?;
        let mut lacks = Vec::new();
        for subject in &mut site.subjects {
            let labels = subject.pair.stable["spec"]["template"]["metadata"]["labels"].clone();
            let selected = subject.pair.stable["spec"]["selector"]["matchLabels"]
                .as_object()
                .or(labels.as_object());
            let terms = selected
                .into_iter()
                .flatten()
                .map(|(key, value)| format!("{key}={}", value.as_str().unwrap_or_default()));
            let stable = pods(
                api,
                &Vec::from_iter(terms.chain([format!("!{RUN_LABEL}")])).join(","),
            )
            .await?;
            let ready: Vec<&CanaryPod> = stable
                .iter()
                .filter(|pod| pod.is_ready() && !pod.is_leaving())
                .take(SAMPLED_PODS)
                .collect();
            let readings = if ready.is_empty() {
                vec![Err(Unread::for_now("none is ready"))]
            } else {
                reader.read(&ready, None).await
            };
            let unread: Vec<&Unread> = readings
                .iter()
                .filter_map(|reading| reading.as_ref().err())
                .collect();
            let lack = match unread
                .iter()
                .min_by_key(|unread| unread.is_absence)
                .filter(|_| unread.len() == readings.len())
            {
                Some(Unread {
                    why,
                    is_absence: true,
                }) => Some(format!("no metrics: {why}")),
                Some(Unread { why, .. }) => {
                    let message = format!(
                        "the metrics of the stable pods of {} cannot be read: {why}",
                        subject.pair.label()
                    );
                    return Err(self.refusal(
                        message,
                        "run again, or pass --skip-canary if this release is their fix",
                    ));
                }
                _ => missing_metric(
                    metrics,
                    &Vec::from_iter(readings.into_iter().flatten().flatten()),
                ),
            };
            subject.is_measured = lack.is_none();
            lacks.extend(lack.map(|lack| {
                format!(
                    "the stable pods of {} in {} have {lack}",
                    subject.pair.label(),
                    api.target.place()
                )
            }));
        }
        if lacks.len() == site.subjects.len() {
            let help = "correct the canary's keys, or pass --skip-canary for a release that first \
                brings these metrics";
            return Err(self.refusal(lacks.join("; "), help));
        }
        for lack in lacks {
            self.tests
                .log
                .warn(format!("{lack}, so its canary is judged without metrics"));
        }
        Ok(())
    }

    fn refusal(&self, message: String, help: &str) -> Problem {
        Problem::new(Outcome::Refused, message, help).at(self.spec.place.as_ref())
    }
}
