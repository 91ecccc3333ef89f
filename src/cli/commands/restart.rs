use clap::Args;

use super::flags::{ProjectFlags, StepFlags, TargetArgs};
use super::project::{File, Project};
use super::{Problems, Work};
use crate::config::Steps;
use crate::domain::{Desired, Operation, Problem};
use crate::engine::request::RunRequest;
use crate::engine::session::Session;

const VERSION_KEYS: [&str; 10] = [
    "create_namespace",
    "envsubst",
    "on_diverged",
    "apply",
    "prune",
    "prune_also",
    "follow_ref",
    "keep_marks",
    "auto_abandon_delay",
    "approval_timeout",
];

#[derive(Debug, Args)]
pub struct Restart {
    /// The workloads, such as deployment/web
    #[arg(value_name = "KIND/NAME")]
    named: Vec<String>,
    /// Restart this deploy group's workloads
    #[arg(short = 'l', long, alias = "step", value_name = "NAME")]
    deploy_group: Option<String>,
    /// Run every check and say what would happen, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    project: ProjectFlags,
    #[command(flatten)]
    target: TargetArgs,
    #[command(flatten)]
    settings: StepFlags,
}

impl Restart {
    pub async fn prepare(mut self, session: &Session) -> Result<Work, Problems> {
        self.target.workloads.append(&mut self.named);
        let has_group = self.deploy_group.is_some();
        if (self.project.config.is_some() || self.project.soa_dir.is_some()) && !has_group {
            return Err(Problem::invalid(
                "a pipeline is given, but no step of it",
                "pass --deploy-group",
            )
            .into());
        }
        let steps = Steps {
            only: vec![self.deploy_group.unwrap_or_else(|| "restart".to_owned())],
            from: None,
        };
        let mut project = Project::open(
            session,
            &self.project,
            if has_group {
                File::Required
            } else {
                File::Unwanted
            },
            Operation::Restart,
            steps,
        )?;
        (project.request.overrides, project.request.target) = (self.settings.0, self.target.into());
        let overrides = &mut project.request.overrides;

        let why = "a restart changes no version";
        for key in ["mark", "auto_rollback", "verify_image_exists"] {
            overrides.require(key, "false", why)?;
        }
        overrides.forbid(&VERSION_KEYS, why)?;
        overrides.set_default("wait_for_deployment", "true");
        let request = project
            .run_request(Desired::default(), Default::default())
            .await?;
        Ok(RunRequest {
            steps_are_named: has_group,
            dry_run: self.dry_run,
            ..request
        }
        .into())
    }
}
