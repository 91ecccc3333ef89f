//! One step's settings, from its keys and its defaults.

use std::collections::BTreeMap;
use std::time::Duration;

use super::app::AppSettings;
use super::manifests::ManifestSettings;
use super::settings::Settings;
use super::slack::SlackSettings;
use super::yaml::Node;
use super::{AlarmSpec, Apply, Step, StepDefaults, Variables, alarms};
use crate::domain::{Criteria, Group, Operation, Place, Problem, Recovery, Target, is_ref_name};

pub struct StepBuilder<'a> {
    pub group: Group,
    pub place: Option<Place>,
    pub settings: Settings<'a>,
    pub defaults: StepDefaults,
    pub variables: Variables,
    /// The one at the top of the file.
    pub image: Option<&'a Node>,
    pub slack: SlackSettings,
    pub operation: Operation,
    pub is_build: bool,
    /// By its name, so that a command for one group takes it even if the pipeline skips it.
    pub is_asked_for: bool,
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
    /// `targets` are those of the file or the flags.
    pub fn finish(self, targets: Vec<Target>) -> Result<Step, Problem> {
        let Self {
            settings,
            defaults,
            variables,
            operation,
            ..
        } = &self;
        let may_skip =
            *operation == Operation::Deploy || !(self.is_asked_for || defaults.is_never_skipped);
        let targets = defaults.targets.clone().unwrap_or(targets);
        let is_only_marked = defaults.targets.is_some() && targets.is_empty();
        let waits = settings.is_on("wait_for_deployment", true)? && !is_only_marked;
        let marks = settings.is_on("mark", true)?;
        let apply = self.apply()?;
        let app = if apply == Apply::App && *operation != Operation::Rollback {
            Some(AppSettings::read(settings, variables, self.place.as_ref())?)
        } else {
            None
        };
        let alarms = if waits { self.alarms()? } else { Vec::new() };
        let step = Step {
            group: self.group.clone(),
            place: self.place.clone(),
            disabled: may_skip && settings.is_on("disabled", false)?,
            is_build: may_skip && self.is_build && targets.is_empty(),
            ignore_failure: matches!(operation, Operation::Deploy | Operation::Inspect)
                && settings.is_on("ignore_failure", false)?,
            marks,
            follow_ref: self.text("follow_ref")?,
            keep_marks: settings
                .get("keep_marks", Node::count)?
                .filter(|keep| *keep > 0)
                .map(|keep| keep as usize),
            apply,
            manifests: ManifestSettings::read(settings, variables)?,
            app,
            image: settings
                .node("image")
                .or(self.image)
                .or(defaults.image.as_ref())
                .cloned(),
            variables: variables.clone(),
            verify_image: settings.is_on("verify_image_exists", false)?,
            refuses_rolled_back: defaults.refuses_rolled_back,
            waits,
            has_platform_targets: defaults.targets.is_some() && !targets.is_empty(),
            targets,
            stopped: BTreeMap::new(),
            criteria: self.criteria(waits)?,
            timeout: self.duration("timeout", defaults.timeout)?,
            warn_percent: settings.get("warn", Node::percent)?.unwrap_or(17.0),
            blind_timeout: self.duration("blind_timeout", Duration::from_mins(5))?,
            polling_interval: self
                .duration("polling_interval", defaults.polling_interval)?
                .max(Duration::from_millis(200)),
            recovery: self.recovery(waits, &alarms)?,
            alarms,
            first_diagnosis: self
                .duration("time_before_first_diagnosis", defaults.first_diagnosis)?,
            diagnosis_interval: self
                .duration("diagnosis_interval", defaults.diagnosis_interval)?
                .max(Duration::from_secs(1)),
            pod_logs: settings.is_on("pod_logs", true)?,
            runbook: self.text("runbook")?.or(defaults.runbook.clone()),
            records_deployment: settings
                .is_on("github_deployment", marks || apply != Apply::None)?,
            environment: self
                .text("environment")?
                .unwrap_or_else(|| self.group.name.clone()),
            environment_url: self.text("environment_url")?,
            slack: SlackSettings {
                quiet_workloads: defaults.quiet_workloads.clone(),
                ..self.slack.clone()
            },
        };
        self.check(&step)?;
        Ok(step)
    }

    fn duration(&self, key: &str, default: Duration) -> Result<Duration, Problem> {
        Ok(self.settings.get(key, Node::duration)?.unwrap_or(default))
    }

    /// Zero stands for no limit.
    fn time_limit(
        &self,
        key: &str,
        default: Option<Duration>,
    ) -> Result<Option<Duration>, Problem> {
        let limit = self.settings.get(key, Node::duration)?.or(default);
        Ok(limit.filter(|limit| !limit.is_zero()))
    }

    fn text(&self, key: &str) -> Result<Option<String>, Problem> {
        let text = self.settings.get(key, |node| self.variables.render(node))?;
        Ok(text.filter(|text| !text.is_empty()))
    }

    fn apply(&self) -> Result<Apply, Problem> {
        if self.operation == Operation::Restart {
            return Ok(Apply::Restart);
        }
        Ok(match self.settings.get("apply", Node::text)? {
            Some("app") => Apply::App,
            Some("image") => Apply::Image,
            Some("manifests") => Apply::Manifests,
            _ => Apply::None,
        })
    }

    fn criteria(&self, waits: bool) -> Result<Criteria, Problem> {
        let (settings, default) = (&self.settings, &self.defaults.criteria);
        let healthcheck_timeout = if settings.is_app() {
            Some(Duration::from_secs(AppSettings::HEALTHCHECK_SECONDS))
        } else {
            default.healthcheck_timeout
        };
        let mut criteria = Criteria {
            margin: settings
                .get("bounce_margin_factor", Node::share)?
                .unwrap_or(default.margin),
            settle: self.duration("settle", default.settle)?,
            fail_after: self.duration("fail_after", default.fail_after)?,
            require_pods: settings.is_on("require_pods", default.require_pods)?,
            arrival_timeout: self.time_limit("arrival_timeout", default.arrival_timeout)?,
            healthcheck_timeout: self.time_limit("healthcheck_timeout", healthcheck_timeout)?,
            ..default.clone()
        };
        if waits && settings.is_on("enable_crashloop_auto_rollback", false)? {
            (criteria.fatal_crashes, criteria.crashing_share) = crash_loop_rule(settings)?;
        }
        Ok(criteria)
    }

    fn alarms(&self) -> Result<Vec<AlarmSpec>, Problem> {
        let any_version = self.variables.with_any_version();
        let mut alarms = match self.operation {
            Operation::Deploy | Operation::Mark => {
                let own = alarms::read(&self.settings, &self.variables)?;
                [own, self.defaults.alarms.clone()].concat()
            }
            Operation::Restart | Operation::Inspect => alarms::read(&self.settings, &any_version)?,
            Operation::Wait | Operation::Rollback => Vec::new(),
        };
        if self.operation == Operation::Restart {
            // A restart knows no version for an alarm to ask about.
            alarms.retain(|alarm| !alarm.names_version);
        }
        for alarm in &mut alarms {
            alarm.dry_run_label = self.defaults.dry_run_alert_label;
        }
        Ok(alarms)
    }

    fn recovery(&self, waits: bool, alarms: &[AlarmSpec]) -> Result<Recovery, Problem> {
        let (settings, defaults) = (&self.settings, &self.defaults);
        let auto_rollback = waits && settings.is_on("auto_rollback", false)?;
        let on_alarm = defaults.rolls_back_on_alarm && !alarms.is_empty();
        let certify_delay = match alarms::certify_delay(alarms) {
            Some(window) => window,
            None if auto_rollback => defaults.certify_delay,
            None => Duration::ZERO,
        };
        Ok(Recovery {
            auto_rollback,
            on_crash_loop: waits
                && self.operation.is_deploy()
                && settings.is_on("enable_crashloop_auto_rollback", false)?,
            on_alarm,
            certify_delay: self.duration("auto_certify_delay", certify_delay)?,
            rollback_delay: self.duration("auto_rollback_delay", defaults.rollback_delay)?,
            abandon_delay: self.duration("auto_abandon_delay", Duration::from_mins(10))?,
        })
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
        if step.is_skipped() || self.operation == Operation::Inspect {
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
            && self.operation != Operation::Rollback
        {
            return problem(
                "has `apply: manifests` and no `manifests`",
                "name their files or folders, or - for standard input",
            );
        }
        match (step.targets.is_empty(), step.waits, step.applies()) {
            (true, ..) if self.operation == Operation::Restart => problem(
                "has nothing to restart",
                "name workloads, such as deployment/web, or pass --selector",
            ),
            (true, _, true) => problem(
                "has no target to apply to",
                "give it `targets`, or pass --workloads or --selector",
            ),
            (true, true, _) if self.operation == Operation::Wait => problem(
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
