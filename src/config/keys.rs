//! Every key of deploy.yaml, once. The checks, the JSON Schema and the flags are all made from these tables.

use super::{alarms, app};

#[derive(Debug, Clone, Copy)]
pub enum Type {
    Boolean,
    Duration,
    Percent,
    Share,
    Count,
    Number,
    Text,
    /// A list of texts, or one text with commas or spaces.
    Words,
    /// A list of texts, each taken whole.
    Texts,
    Choice(&'static [&'static str]),
    Mapping(&'static [Key]),
    Mappings(&'static [Key]),
    /// Names of the user's choice.
    Named(&'static Type),
    /// One value, or one for each process that is named.
    PerProcess(&'static Type),
    /// Step keys that apply to every step.
    Defaults,
    Steps,
    /// PaaSTA's, and of no effect in mfd.
    Inert,
}

#[derive(Debug, Clone, Copy)]
pub struct Key {
    pub name: &'static str,
    pub kind: Type,
    pub help: &'static str,
    pub aliases: &'static [&'static str],
    /// A flag and an action input of the same name override it.
    pub is_flag: bool,
}

pub const fn key(name: &'static str, kind: Type, help: &'static str) -> Key {
    Key {
        name,
        kind,
        help,
        aliases: &[],
        is_flag: false,
    }
}

const fn flag(name: &'static str, kind: Type, help: &'static str) -> Key {
    Key {
        is_flag: true,
        ..key(name, kind, help)
    }
}

pub const fn inert(name: &'static str) -> Key {
    key(name, Type::Inert, "A PaaSTA key that mfd does not act on.")
}

impl Key {
    pub fn names(&self) -> impl Iterator<Item = &'static str> {
        std::iter::once(self.name).chain(self.aliases.iter().copied())
    }

    pub fn flag_name(&self) -> String {
        self.name.replace('_', "-")
    }
}

pub const TOP: &[Key] = &[
    key(
        "service",
        Type::Text,
        "The service's name, for reports and tags.",
    ),
    key(
        "image",
        Type::Text,
        "The image of a commit, with variables.",
    ),
    key(
        "tag_prefix",
        Type::Text,
        "What every tag's name starts with.",
    ),
    key(
        "production_deploy_group",
        Type::Text,
        "The step whose version the list of commits going out starts from.",
    ),
    key(
        "allowed_push_groups",
        Type::Words,
        "The GitHub teams or LDAP groups whose members may mark.",
    ),
    key(
        "clusters",
        Type::Named(&Type::Mapping(CLUSTER)),
        "The kube context of each cluster of the soa-configs.",
    ),
    key(
        "defaults",
        Type::Defaults,
        "Step keys that apply to every step.",
    ),
    key("pipeline", Type::Steps, "The steps, in order."),
    key(
        "slack_channels",
        Type::Words,
        "The first gets each step's live message, and the others its result.",
    ),
    key(
        "slack_notify",
        Type::Boolean,
        "If false, #deploy takes the place of the top-level slack_channels.",
    ),
    key(
        "operators",
        Type::Words,
        "Who may steer from Slack: member IDs or e-mail addresses.",
    ),
    inert("allow_no_verify_deploy"),
    inert("default_deploy_strategy"),
];

/// The keys that only an entry of `pipeline` has.
pub const ENTRY: &[Key] = &[
    key("step", Type::Text, "The deploy group's name."),
    key("parallel", Type::Steps, "Steps that run together."),
];

pub const STEP: &[Key] = &[
    key(
        "targets",
        Type::Mappings(TARGET),
        "The workloads to wait for.",
    ),
    key(
        "image",
        Type::Text,
        "This step's image, in place of the top-level one.",
    ),
    key("disabled", Type::Boolean, "Skip this step."),
    key(
        "ignore_failure",
        Type::Boolean,
        "Go on, and leave the run's outcome alone, if this step fails.",
    ),
    key(
        "trigger_next_step_manually",
        Type::Boolean,
        "Pause the run after this step.",
    ),
    flag("mark", Type::Boolean, "Push a deploy tag."),
    flag(
        "apply",
        Type::Choice(&["none", "image", "manifests", "app"]),
        "What mfd itself changes in the cluster.",
    ),
    flag(
        "manifests",
        Type::Words,
        "The files and folders to apply, or - for standard input.",
    ),
    flag(
        "prune",
        Type::Boolean,
        "Delete the objects that a certified release no longer holds.",
    ),
    flag(
        "prune_also",
        Type::Words,
        "Kinds that hold data and may be pruned all the same: pvc, persistentvolume, namespace, crd.",
    ),
    flag(
        "allow_protected_namespace",
        Type::Boolean,
        "Allow manifests in default, kube-system and kube-public.",
    ),
    key(
        "processes",
        Type::Named(&Type::Texts),
        "An app's commands by name, in place of its Procfile.",
    ),
    key(
        "healthcheck",
        Type::Mapping(app::HEALTHCHECK),
        "The web process's health check, in place of tsuru.yaml's.",
    ),
    key(
        "port",
        Type::Count,
        "The port that an app gets as PORT, in place of the image's.",
    ),
    key(
        "replicas",
        Type::PerProcess(&Type::Count),
        "The pods of each process. Left out, the present number stays.",
    ),
    key(
        "memory",
        Type::PerProcess(&Type::Text),
        "The memory limit of each process.",
    ),
    key(
        "memory_overcommit",
        Type::Number,
        "The memory limit divided by the request.",
    ),
    key(
        "env",
        Type::Named(&Type::Text),
        "An app's environment variables.",
    ),
    key(
        "env_from",
        Type::Words,
        "secret/NAME and configmap/NAME, whose entries become environment variables.",
    ),
    key(
        "volumes",
        Type::Mappings(app::VOLUME),
        "What an app's pods mount.",
    ),
    key(
        "run_as_user",
        Type::Count,
        "The user ID that an app runs as.",
    ),
    key(
        "node_selector",
        Type::Named(&Type::Text),
        "The labels of the node pool that an app runs in.",
    ),
    key(
        "pull_secret",
        Type::Text,
        "An existing pull secret for an app, or false for none.",
    ),
    key(
        "unhealthy_pod_eviction_policy",
        Type::Choice(&["IfHealthyBudget", "AlwaysAllow"]),
        "When a drain may evict an app's pod that is not ready.",
    ),
    flag(
        "wait_for_deployment",
        Type::Boolean,
        "Wait until the version is serving.",
    ),
    flag("timeout", Type::Duration, "How long to wait."),
    Key {
        aliases: &["warn_percent", "warn_pct"],
        ..flag(
            "warn",
            Type::Percent,
            "Warn at this percentage of the timeout.",
        )
    },
    flag(
        "runbook",
        Type::Text,
        "A link for the warning about a stuck rollout.",
    ),
    flag(
        "arrival_timeout",
        Type::Duration,
        "How long the version may take to reach the workload's template; 0 for no limit.",
    ),
    flag(
        "healthcheck_timeout",
        Type::Duration,
        "How long the new pods may run without being ready; 0 for no limit.",
    ),
    flag(
        "blind_timeout",
        Type::Duration,
        "How long a cluster may stay out of reach.",
    ),
    flag(
        "settle",
        Type::Duration,
        "How long a container with no readiness probe must stay up.",
    ),
    flag(
        "fail_after",
        Type::Duration,
        "How long a fatal-looking cause must last.",
    ),
    flag(
        "bounce_margin_factor",
        Type::Share,
        "The share of the desired pods that must be available.",
    ),
    flag(
        "require_pods",
        Type::Boolean,
        "Fail a workload that has no replicas.",
    ),
    flag(
        "pod_logs",
        Type::Boolean,
        "Put the last log lines of failing containers in reports.",
    ),
    flag(
        "time_before_first_diagnosis",
        Type::Duration,
        "When to print the first diagnosis of a slow rollout.",
    ),
    flag(
        "diagnosis_interval",
        Type::Duration,
        "The time between diagnoses.",
    ),
    flag(
        "polling_interval",
        Type::Duration,
        "The time between reads for a role that may not watch.",
    ),
    flag(
        "auto_rollback",
        Type::Boolean,
        "Restore the last good version after a failure, a timeout or a cancel.",
    ),
    flag(
        "auto_certify_delay",
        Type::Duration,
        "How long to keep watching after the rollout.",
    ),
    flag(
        "auto_rollback_delay",
        Type::Duration,
        "The countdown before a rollback that an alarm or an operator could still avert.",
    ),
    flag(
        "auto_abandon_delay",
        Type::Duration,
        "How long an operator has to go forward again after a rollback.",
    ),
    key(
        "enable_crashloop_auto_rollback",
        Type::Boolean,
        "Roll back after a crash loop, even without auto_rollback.",
    ),
    key(
        "min_restarts_for_crashloop_rollback",
        Type::Count,
        "With that key: the crashes that make a crash loop.",
    ),
    key(
        "crashloop_rollback_percentage_threshold",
        Type::Number,
        "With that key: the share of the new pods that must be in one, from 0 to 1.",
    ),
    key(
        "alarms",
        Type::Mappings(alarms::ALARM),
        "Queries and alerts that fail the step if they turn bad.",
    ),
    alarms::ALLOWED_FAILING_QUERIES,
    alarms::CHECK_INTERVAL_S,
    alarms::ROLLBACK_WINDOW_S,
    flag(
        "verify_image_exists",
        Type::Boolean,
        "Refuse the step unless the registry has the image.",
    ),
    flag(
        "follow_ref",
        Type::Text,
        "A ref to keep at the marked commit, for Argo CD or Flux to track.",
    ),
    flag(
        "keep_marks",
        Type::Count,
        "Delete all but this many marks after a step; 0 keeps all.",
    ),
    flag(
        "github_deployment",
        Type::Boolean,
        "Record the step as a GitHub Deployment.",
    ),
    flag(
        "environment",
        Type::Text,
        "The GitHub environment of that Deployment.",
    ),
    flag(
        "environment_url",
        Type::Text,
        "Where the deployed service can be reached.",
    ),
    flag(
        "slack_channels",
        Type::Words,
        "The first gets the step's live message, and the others its result.",
    ),
    flag(
        "operators",
        Type::Words,
        "Who may steer from Slack: member IDs or e-mail addresses.",
    ),
    flag(
        "approval_timeout",
        Type::Duration,
        "How long the manual gate after this step waits for `proceed`.",
    ),
    key(
        "slack_notify",
        Type::Boolean,
        "The default of every notify_after key.",
    ),
    key(
        "notify_after_mark",
        Type::Boolean,
        "Mention the authors after the mark.",
    ),
    key(
        "notify_after_good_deploy",
        Type::Boolean,
        "Mention the authors when the version is serving.",
    ),
    key(
        "notify_after_auto_rollback",
        Type::Boolean,
        "Mention the authors before and at an automatic rollback.",
    ),
    key(
        "notify_after_abort",
        Type::Boolean,
        "Mention the authors when the step fails and is not rolled back.",
    ),
    key(
        "notify_after_wait",
        Type::Boolean,
        "Mention the authors when wait-for-deployment ends.",
    ),
    key(
        "should_ping_for_unhealthy_pods",
        Type::Boolean,
        "Mention the authors, once, when new pods crash or cannot start.",
    ),
    key(
        "alertmanager_rollback",
        Type::Boolean,
        "With soa-configs: roll back on the instances' alerts, even without auto_rollback.",
    ),
    key(
        "alertmanager_rollback_dry_run",
        Type::Boolean,
        "Only report those alerts.",
    ),
    key(
        "alertmanager_poll_interval_s",
        Type::Duration,
        "The time between looks at those alerts.",
    ),
    inert("enable_automated_redeploys"),
    inert("command"),
    inert("service_account"),
    inert("confirmation_required"),
    inert("display_step_for_confirmation"),
    inert("prompt_after_abandon"),
    inert("confirm_complete"),
    inert("abandon_above_breakage_pct"),
    inert("complete_below_breakage_pct"),
    inert("deployment_steps"),
];

pub const TARGET: &[Key] = &[
    Key {
        aliases: &["contexts"],
        ..key("context", Type::Words, "The kube context, or several.")
    },
    key("namespace", Type::Text, "The namespace."),
    key("workloads", Type::Words, "KIND/NAME of each workload."),
    key(
        "selector",
        Type::Text,
        "A label selector, in place of workloads.",
    ),
    key(
        "kinds",
        Type::Words,
        "The kinds that the selector applies to.",
    ),
    key(
        "ready_when",
        Type::Mappings(STATUS_RULE),
        "A custom resource is ready when all of these hold.",
    ),
    key(
        "failed_when",
        Type::Mappings(STATUS_RULE),
        "A custom resource has failed when one of these holds.",
    ),
];

pub const CLUSTER: &[Key] = &[key("context", Type::Text, "The kube context.")];

pub const STATUS_RULE: &[Key] = &[
    key("path", Type::Text, "A JSONPath into the resource."),
    key("equals", Type::Text, "The value that it must have."),
    key("contains", Type::Text, "A text that its value must hold."),
];
