use clap::Args;

use super::flags::{RunFlags, StepChoice};
use super::project::{File, Project};
use super::{Problems, Work};
use crate::domain::Operation;
use crate::engine::request::RunRequest;
use crate::engine::session::Session;

#[derive(Debug, Args)]
pub struct Deploy {
    #[command(flatten)]
    steps: StepChoice,
    /// Run every check and say what would happen, but change nothing
    #[arg(long)]
    dry_run: bool,
    /// Exit 0, not 3, at a manual gate
    #[arg(long)]
    pause_ok: bool,
    /// Override the guards
    #[arg(short, long)]
    force: bool,
    #[command(flatten)]
    run: RunFlags,
}

impl Deploy {
    pub async fn prepare(self, session: &Session) -> Result<Work, Problems> {
        let project = Project::for_run(
            session,
            &self.run,
            File::Required,
            Operation::Deploy,
            self.steps.into(),
        )?;
        let desired = project.desired(&self.run.version).await?;
        let request = RunRequest {
            dry_run: self.dry_run,
            ..project.run_request(desired, self.force).await?
        };
        Ok(Work::Run {
            request: Box::new(request),
            pause_ok: self.pause_ok || self.dry_run,
        })
    }
}
