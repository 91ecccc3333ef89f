//! PaaSTA's conventions and a service's soa-configs, turned into an ordinary plan.

use std::collections::BTreeSet;
use std::time::Duration;

use super::alarms::from_alertmanager_keys;
use super::names::{TAG_PREFIX, VERSION_LABELS};
use super::soa::{Instance, Soa, SystemConfig};
use super::stops::Stops;
use crate::adapters::git::Remote;
use crate::adapters::runner::env;
use crate::config::settings::Settings;
use crate::config::values::value_of;
use crate::config::yaml::Node;
use crate::config::{AlarmSpec, DeployFile, Frontend, Plan, Step, StepDefaults};
use crate::domain::{Commit, Operation, Outcome, Problem, some_of};

const BUILD_STEPS: [&str; 5] = [
    "itest",
    "itest-and-push-to-registry",
    "security-check",
    "performance-check",
    "push-to-registry",
];

pub struct Paasta {
    /// Absent without soa-configs. PaaSTA's tags and labels count even then.
    pub soa: Option<Soa>,
    pub system: SystemConfig,
    operation: Operation,
    /// deploy.yaml has a key that PaaSTA would reject.
    file_has_own_keys: bool,
}

impl Paasta {
    pub fn new(
        mut soa: Option<Soa>,
        system: SystemConfig,
        file: &DeployFile,
        operation: Operation,
    ) -> Self {
        for instance in soa.iter_mut().flat_map(|soa| &mut soa.instances) {
            if let Some(context) = file.context_of(&instance.cluster) {
                instance.context = context.to_owned();
            }
        }
        Self {
            soa,
            system,
            operation,
            file_has_own_keys: file.has_own_keys(),
        }
    }

    /// The remote that service.yaml names.
    pub fn git_url(&self) -> Result<Option<&str>, Problem> {
        match self.soa.as_ref().and_then(|soa| soa.git_url.as_ref()) {
            None => Ok(None),
            Some(Some(url)) => Ok(Some(url)),
            Some(None) => Err(Problem::new(
                Outcome::Refused,
                "the service's git_url is null, so it has no deployments",
                "set git_url in service.yaml, or pass --git-url",
            )),
        }
    }

    /// What the step's targets stand for.
    pub fn instances(&self, step: &Step) -> Vec<&Instance> {
        match &self.soa {
            Some(soa) if step.has_platform_targets => soa.long_running(step.name()),
            _ => Vec::new(),
        }
    }

    /// What is wrong with a group that no instance uses.
    pub fn unused(&self, step: &Step) -> Option<Problem> {
        let soa = self.soa.as_ref()?;
        if !step.targets.is_empty() || soa.groups().contains(step.name()) {
            return None;
        }
        Some(Problem::new(
            Outcome::Refused,
            format!(
                "no instance of {} uses the deploy group {}",
                soa.service,
                step.name()
            ),
            format!("the groups in use are: {}", some_of(soa.groups(), 30)),
        ))
    }

    /// Reads the start and stop tags of the clusters that the plan waits for.
    pub async fn read_stops(&self, plan: &Plan, remote: &dyn Remote) -> Result<Stops, Problem> {
        let clusters: BTreeSet<&str> = plan
            .steps()
            .filter(|step| step.waits)
            .flat_map(|step| self.instances(step))
            .map(|instance| instance.cluster.as_str())
            .collect();
        if clusters.is_empty() {
            return Ok(Stops::default());
        }
        let prefixes: Vec<String> = clusters.into_iter().flat_map(Stops::prefixes).collect();
        match remote.list(&prefixes).await {
            Ok(refs) => Ok(Stops::read(&refs)),
            Err(fault) => {
                Err(fault.problem("read the stop tags, so stopped instances are waited for too"))
            }
        }
    }

    /// Excuses the stopped instances. A step whose instances are all stopped at `commit` does not
    /// wait.
    pub fn excuse_stopped(&self, step: &mut Step, stops: &Stops, commit: Option<&Commit>) {
        let instances = self.instances(step);
        for instance in instances.iter().filter(|instance| !instance.is_cassandra) {
            for stopped_at in stops.stopped_at(&instance.branch()) {
                step.stopped
                    .entry(stopped_at.clone())
                    .or_default()
                    .extend(instance.key());
            }
        }
        let stopped = commit.and_then(|commit| step.stopped.get(commit));
        if stopped.is_some_and(|stopped| stopped.len() >= instances.len()) {
            step.waits = false;
        }
    }

    /// The defaults of PaaSTA's own commands.
    fn set_command_defaults(&self, defaults: &mut StepDefaults) {
        let hours = if self.operation == Operation::Wait {
            1
        } else {
            3
        };
        defaults.timeout = Duration::from_hours(hours);
        defaults.criteria.arrival_timeout = None;
        defaults.certify_delay = Duration::from_mins(10);
        defaults.refuses_rolled_back = false;
    }
}

impl Frontend for Paasta {
    fn tag_prefix(&self) -> &str {
        TAG_PREFIX
    }

    fn push_groups(&self) -> Option<Vec<String>> {
        self.system.default_push_groups.clone()
    }

    fn groups(&self) -> Option<BTreeSet<&str>> {
        self.soa.as_ref().map(Soa::groups)
    }

    /// Outside soa-configs the name is not enough: anybody may call a step `command-center`.
    fn is_build_step(&self, name: &str, entry: Option<&Node>) -> bool {
        let has = |key| entry.is_some_and(|entry| entry.entry(key).is_some());
        if name.starts_with("command-") {
            return self.soa.is_some() || has("command");
        }
        let says_it_deploys = self.file_has_own_keys && (has("wait_for_deployment") || has("mark"));
        BUILD_STEPS.contains(&name) && (self.soa.is_some() || !says_it_deploys)
    }

    fn step_defaults(
        &self,
        name: &str,
        settings: &Settings,
        has_targets: bool,
    ) -> Result<StepDefaults, Problem> {
        let mut defaults = StepDefaults {
            runbook: env("STUCK_BOUNCE_RUNBOOK"),
            dry_run_alert_label: Some("paasta_rollback_dry_run"),
            ..StepDefaults::default()
        };
        defaults.criteria.version_labels = VERSION_LABELS;
        if self.operation == Operation::Mark {
            self.set_command_defaults(&mut defaults);
        }
        let Some(soa) = &self.soa else {
            return Ok(defaults);
        };

        self.system.set_intervals(&mut defaults);
        defaults.image.clone_from(&soa.image);
        // PaaSTA rolls back every group that an instance uses, whatever the pipeline says.
        defaults.is_never_skipped = self.operation == Operation::Rollback;
        if self.operation != Operation::Restart
            && value_of(&settings.alertmanager_rollback) == Some(true)
        {
            defaults.rolls_back_on_alarm = true;
            defaults.rollback_delay = Duration::from_mins(2);
        }
        if has_targets {
            return Ok(defaults);
        }

        self.set_command_defaults(&mut defaults);
        let instances = soa.long_running(name);
        let flagged_margin = settings.flags.bounce_margin_factor.map(|share| share.0);
        let margin = settings.bounce_margin_factor.map(|share| share.0);
        defaults.targets = Some(soa.targets(&instances, flagged_margin, margin));
        defaults.alarms = alarms_of(soa, &instances, settings)?;
        defaults.quiet_workloads = instances
            .iter()
            .filter(|instance| !instance.pings_for_unhealthy_pods)
            .filter_map(|instance| instance.key())
            .collect();
        Ok(defaults)
    }
}

fn alarms_of(
    soa: &Soa,
    instances: &[&Instance],
    settings: &Settings,
) -> Result<Vec<AlarmSpec>, Problem> {
    let (clusters, names): (Vec<&str>, Vec<&str>) = instances
        .iter()
        .map(|instance| (instance.cluster.as_str(), instance.name.as_str()))
        .unzip();
    let mut alarms = Vec::new();
    // As in PaaSTA, the queries of `rollback-<cluster>.yaml` count only with auto-rollback.
    if settings.auto_rollback.unwrap_or(false) {
        for (cluster, of_cluster) in &soa.alarms {
            if clusters.contains(&cluster.as_str()) {
                alarms.extend_from_slice(of_cluster);
            }
        }
    }
    alarms.extend(from_alertmanager_keys(
        settings,
        &soa.service,
        &clusters,
        &names,
    )?);
    Ok(alarms)
}
