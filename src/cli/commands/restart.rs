use clap::Args;

use super::flags::{ProjectFlags, StepFlags, TargetArgs};
use super::project::{File, Project};
use super::{Problems, Work};
use crate::config::{Manner, Steps};
use crate::domain::{Desired, Problem};
use crate::engine::job::{Purpose, RunRequest};
use crate::engine::session::Session;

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
            Manner::Restart,
            steps,
        )?;
        (project.request.overrides, project.request.target) = (self.settings.0, self.target.into());
        let overrides = &mut project.request.overrides;
        // No version changes, so there is nothing to mark, to look up or to go back to.
        ["mark", "auto_rollback", "verify_image_exists"]
            .into_iter()
            .for_each(|key| overrides.set(key, "false"));
        overrides.set_default("wait_for_deployment", "true");
        let order = project
            .order(Desired::default(), Purpose::Restart, false)
            .await?;
        Ok(RunRequest {
            steps_are_named: has_group,
            dry_run: self.dry_run,
            ..order
        }
        .into())
    }
}
