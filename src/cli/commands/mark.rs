use clap::Args;

use super::flags::{ForceFlags, RunFlags};
use super::project::{File, Project};
use super::{Problems, Work};
use crate::config::Steps;
use crate::domain::Operation;
use crate::engine::session::Session;

#[derive(Debug, Args)]
pub struct MarkForDeployment {
    /// The deploy group
    #[arg(
        short = 'l',
        long,
        visible_alias = "clusterinstance",
        alias = "step",
        value_name = "NAME"
    )]
    deploy_group: String,
    #[command(flatten)]
    force: ForceFlags,
    #[command(flatten)]
    run: RunFlags,
}

impl MarkForDeployment {
    pub async fn prepare(self, session: &Session) -> Result<Work, Problems> {
        let mut project = Project::for_run(
            session,
            &self.run,
            File::Optional,
            Operation::Mark,
            Steps {
                only: vec![self.deploy_group],
                from: None,
            },
        )?;
        project
            .request
            .overrides
            .set_default("wait_for_deployment", "false");
        let desired = project.desired(&self.run.version).await?;
        Ok(project.run_request(desired, self.force).await?.into())
    }
}
