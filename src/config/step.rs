//! One step's settings, with the built-in defaults.

use std::time::Duration;

use super::app::AppSettings;
use super::manifests::ManifestSettings;
use super::settings::Settings;
use super::slack::SlackSettings;
use super::yaml::Node;
use super::{AlarmSpec, Apply, Step, Variables, alarms};
use crate::domain::Recovery;
use crate::domain::{Criteria, Group, Place, Problem, Target, is_ref_name};
use crate::paasta::soa::{Instance, Soa};

const BUILD_STEPS: [&str; 5] = [
    "itest",
    "itest-and-push-to-registry",
    "security-check",
    "performance-check",
    "push-to-registry",
];

/// The command that a step is read for. It decides some defaults.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Manner {
    #[default]
    Pipeline,
    Mark,
    Wait,
    Rollback,
    Restart,
    /// The step is only looked at, so it needs no target.
    Inspect,
}

pub struct StepBuilder<'a> {
    pub group: Group,
    pub place: Option<Place>,
    pub settings: Settings<'a>,
    pub variables: Variables,
    pub image: Option<&'a Node>,
    pub slack: SlackSettings,
    pub manner: Manner,
    pub soa: Option<&'a Soa>,
    /// With soa-configs, the step's long-running instances.
    pub instances: Option<Vec<Instance>>,
    /// By its name, so that a command for one group takes it even if the pipeline skips it.
    pub is_asked_for: bool,
}

pub fn is_build_step(name: &str) -> bool {
    BUILD_STEPS.contains(&name) || name.starts_with("command-")
}

fn crash_loop_rule(settings: &Settings<'_>) -> Result<(u32, f64), Problem> {
    let share = settings.get("crashloop_rollback_percentage_threshold", |node| {
        node.number()
            .ok()
            .filter(|share| (0.0..=1.0).contains(share))
            .ok_or_else(|| node.is_not("from 0 to 1", "write 50% as 0.5"))
    });
    Ok((
        settings
            .get("min_restarts_for_crashloop_rollback", Node::count)?
            .unwrap_or(2)
            .max(1),
        share?.unwrap_or(1.0),
    ))
}

impl StepBuilder<'_> {
    pub fn finish(self, targets: Vec<Target>) -> Result<Step, Problem> {
        let Self {
            settings,
            variables,
            manner,
            ..
        } = &self;
        // PaaSTA rolls back every group that an instance uses, whatever the pipeline says.
        let may_skip = *manner == Manner::Pipeline
            || !(self.is_asked_for || (*manner == Manner::Rollback && self.soa.is_some()));
        let is_paasta = *manner == Manner::Mark || self.instances.is_some();
        let duration = |key, seconds| {
            Ok::<_, Problem>(
                settings
                    .get(key, Node::duration)?
                    .unwrap_or(Duration::from_secs(seconds)),
            )
        };
        let limit = |key, seconds| {
            Ok::<_, Problem>(Some(duration(key, seconds)?).filter(|span| !span.is_zero()))
        };
        let text = |key| {
            Ok::<_, Problem>(
                settings
                    .get(key, |node| variables.render(node))?
                    .filter(|text| !text.is_empty()),
            )
        };
        let usual = Criteria::default();

        // In soa-configs, a group with no long-running instance is only marked.
        let waits = settings.is_on("wait_for_deployment", true)?
            && !(self.instances.is_some() && targets.is_empty());
        let on_crash_loop = settings.is_on("enable_crashloop_auto_rollback", false)? && waits;
        let (fatal_crashes, crashing_share) = if on_crash_loop {
            crash_loop_rule(settings)?
        } else {
            (usual.fatal_crashes, usual.crashing_share)
        };
        let auto_rollback = settings.is_on("auto_rollback", false)? && waits;
        let apply = match settings.get("apply", Node::text)? {
            _ if *manner == Manner::Restart => Apply::Restart,
            Some("app") => Apply::App,
            Some("image") => Apply::Image,
            Some("manifests") => Apply::Manifests,
            _ => Apply::None,
        };
        let describes_app = apply == Apply::App && *manner != Manner::Rollback;
        let marks = settings.is_on("mark", true)?;
        let alarms = match manner {
            // A restart knows no version for an alarm to ask about.
            Manner::Restart if waits => alarms::read(settings, &variables.with_any_version())?
                .into_iter()
                .filter(|alarm| !alarm.names_version)
                .collect(),
            Manner::Pipeline | Manner::Mark if waits => [
                alarms::read(settings, variables)?,
                self.soa_alarms(auto_rollback)?,
            ]
            .concat(),
            Manner::Inspect if waits => alarms::read(settings, &variables.with_any_version())?,
            _ => Vec::new(),
        };
        let on_alarm = !alarms.is_empty()
            && self.soa.is_some()
            && *manner != Manner::Restart
            && settings.is_on("alertmanager_rollback", false)?;
        let certify_delay = alarms::certify_delay(&alarms)
            .map_or(if is_paasta && auto_rollback { 600 } else { 0 }, |span| {
                span.as_secs()
            });

        let step = Step {
            place: self.place.clone(),
            disabled: may_skip && settings.is_on("disabled", false)?,
            is_build: may_skip && is_build_step(&self.group.name) && targets.is_empty(),
            ignore_failure: matches!(manner, Manner::Pipeline | Manner::Inspect)
                && settings.is_on("ignore_failure", false)?,
            marks,
            follow_ref: text("follow_ref")?,
            keep_marks: settings
                .get("keep_marks", Node::count)?
                .filter(|keep| *keep > 0)
                .map(|keep| keep as usize),
            apply,
            manifests: ManifestSettings::read(settings, variables)?,
            app: describes_app
                .then(|| AppSettings::read(settings, variables, self.place.as_ref()))
                .transpose()?,
            image: settings.node("image").or(self.image).cloned(),
            verify_image: settings.is_on("verify_image_exists", false)?,
            refuses_rolled_back: !is_paasta,
            waits,
            targets,
            instances: self.instances.clone().unwrap_or_default(),
            criteria: Criteria {
                margin: settings
                    .get("bounce_margin_factor", Node::share)?
                    .unwrap_or(usual.margin),
                settle: duration("settle", usual.settle.as_secs())?,
                fail_after: duration("fail_after", usual.fail_after.as_secs())?,
                fatal_crashes,
                crashing_share,
                require_pods: settings.is_on("require_pods", usual.require_pods)?,
                arrival_timeout: limit(
                    "arrival_timeout",
                    usual
                        .arrival_timeout
                        .filter(|_| !is_paasta)
                        .unwrap_or_default()
                        .as_secs(),
                )?,
                healthcheck_timeout: limit(
                    "healthcheck_timeout",
                    if settings.is_app() {
                        AppSettings::HEALTHCHECK_SECONDS
                    } else {
                        0
                    },
                )?,
            },
            timeout: duration(
                "timeout",
                match (is_paasta, manner) {
                    (true, Manner::Wait) => 3600,
                    (true, _) => 3 * 3600,
                    (false, _) => 1800,
                },
            )?,
            warn_percent: settings.get("warn", Node::percent)?.unwrap_or(17.0),
            blind_timeout: duration("blind_timeout", 300)?,
            polling_interval: duration("polling_interval", 2)?.max(Duration::from_millis(200)),
            recovery: Recovery {
                auto_rollback,
                on_crash_loop: on_crash_loop && matches!(manner, Manner::Pipeline | Manner::Mark),
                certify_delay: duration("auto_certify_delay", certify_delay)?,
                rollback_delay: duration("auto_rollback_delay", if on_alarm { 120 } else { 30 })?,
                on_alarm,
                abandon_delay: duration("auto_abandon_delay", 600)?,
            },
            alarms,
            first_diagnosis: duration("time_before_first_diagnosis", 300)?,
            diagnosis_interval: duration("diagnosis_interval", 60)?.max(Duration::from_secs(1)),
            pod_logs: settings.is_on("pod_logs", true)?,
            runbook: text("runbook")?,
            records_deployment: settings
                .is_on("github_deployment", marks || apply != Apply::None)?,
            environment: text("environment")?.unwrap_or_else(|| self.group.name.clone()),
            environment_url: text("environment_url")?,
            slack: self.slack.clone(),
            group: self.group.clone(),
            variables: variables.clone(),
        };
        self.check(&step)?;
        Ok(step)
    }

    /// As in PaaSTA, the queries of `rollback-<cluster>.yaml` count only with auto-rollback.
    fn soa_alarms(&self, auto_rollback: bool) -> Result<Vec<AlarmSpec>, Problem> {
        let Some((soa, instances)) = self.soa.zip(self.instances.as_ref()) else {
            return Ok(Vec::new());
        };
        let (clusters, names): (Vec<&str>, Vec<&str>) = instances
            .iter()
            .map(|instance| (instance.cluster.as_str(), instance.name.as_str()))
            .unzip();
        let of_clusters = soa
            .alarms
            .iter()
            .filter(|(cluster, _)| auto_rollback && clusters.contains(&cluster.as_str()))
            .flat_map(|(_, alarms)| alarms.clone());
        Ok(of_clusters
            .chain(crate::paasta::alarms::from_alertmanager_keys(
                &self.settings,
                &soa.service,
                &clusters,
                &names,
            )?)
            .collect())
    }

    fn check(&self, step: &Step) -> Result<(), Problem> {
        if let Some(node) = self
            .settings
            .node("timeout")
            .filter(|_| step.timeout.is_zero())
        {
            return Err(node.is_not(
                "more than 0",
                "to not wait at all, set wait_for_deployment to false",
            ));
        }
        let is_followable = |name: &String| {
            name.starts_with("refs/") && is_ref_name(name) && !name.starts_with("refs/mfd/")
        };
        if let Some(node) = self
            .settings
            .node("follow_ref")
            .filter(|_| !step.follow_ref.iter().all(is_followable))
        {
            return Err(node.is_not("a full ref name", "write it as refs/heads/deploy/{step}"));
        }
        if let Some(template) = &step.image {
            step.variables.with_any_version().render(template)?;
        }
        if step.is_skipped() || self.manner == Manner::Inspect {
            return Ok(());
        }
        let problem = |what: &str, help: &str| {
            Err(
                Problem::invalid(format!("step {} {what}", step.name()), help)
                    .at(step.place.as_ref()),
            )
        };
        if step.apply == Apply::Manifests
            && step.manifests.paths.is_empty()
            && self.manner != Manner::Rollback
        {
            return problem(
                "has `apply: manifests` and no `manifests`",
                "name their files or folders, or - for standard input",
            );
        }
        match (step.targets.is_empty(), step.waits, step.applies()) {
            (true, ..) if self.manner == Manner::Restart => problem(
                "has nothing to restart",
                "name workloads, such as deployment/web, or pass --selector",
            ),
            (true, _, true) => problem(
                "has no target to apply to",
                "give it `targets`, or pass --workloads or --selector",
            ),
            (true, true, _) if self.manner == Manner::Wait => problem(
                "has nothing to wait for",
                "name workloads, such as deployment/web, or pass --selector",
            ),
            (true, true, _) => problem(
                "has no target to wait for",
                "give it `targets`, or set `wait_for_deployment: false` to only mark",
            ),
            (_, false, false) if !step.marks => problem(
                "would not mark, apply or wait",
                "turn one of them on, or set `disabled: true`",
            ),
            _ => Ok(()),
        }
    }
}
