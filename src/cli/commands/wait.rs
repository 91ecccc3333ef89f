use std::io::IsTerminal;

use clap::Args;

use super::flags::RunFlags;
use super::project::{File, Project};
use super::{Problems, Work};
use crate::config::Steps;
use crate::domain::{Desired, Operation, Problem};
use crate::engine::request::RunRequest;
use crate::engine::session::Session;

const WRITING_KEYS: [&str; 15] = [
    "skip_canary",
    "create_namespace",
    "envsubst",
    "on_diverged",
    "prune",
    "prune_also",
    "allow_protected_namespace",
    "follow_ref",
    "keep_marks",
    "auto_rollback_delay",
    "auto_abandon_delay",
    "github_deployment",
    "environment",
    "environment_url",
    "approval_timeout",
];

#[derive(Debug, Args)]
pub struct Wait {
    /// The workloads, such as deployment/web
    #[arg(value_name = "KIND/NAME")]
    named: Vec<String>,
    /// Wait for this deploy group's targets
    #[arg(short = 'l', long, alias = "step", value_name = "NAME")]
    deploy_group: Option<String>,
    /// Wait for the template that is there now, whatever its version
    #[arg(long, conflicts_with_all = ["commit", "image", "image_version", "digest"])]
    current: bool,
    #[command(flatten)]
    run: RunFlags,
}

impl Wait {
    pub async fn prepare(mut self, session: &Session) -> Result<Work, Problems> {
        self.run.target.workloads.append(&mut self.named);
        let has_group = self.deploy_group.is_some();
        if (self.run.project.config.is_some() || self.run.project.soa_dir.is_some()) && !has_group {
            return Err(Problem::invalid(
                "a pipeline is given, but no step of it",
                "pass --deploy-group",
            )
            .into());
        }
        let steps = Steps {
            only: vec![
                self.deploy_group
                    .clone()
                    .unwrap_or_else(|| "wait".to_owned()),
            ],
            from: None,
        };
        let mut project = Project::for_run(
            session,
            &self.run,
            if has_group {
                File::Optional
            } else {
                File::Unwanted
            },
            Operation::Wait,
            steps,
        )?;
        let overrides = &mut project.request.overrides;
        let why = "a wait changes nothing";
        overrides.require("apply", "none", why)?;
        overrides.require("auto_rollback", "false", why)?;
        overrides.require("verify_image_exists", "false", "a wait asks no registry")?;
        overrides.require("wait_for_deployment", "true", "a wait does nothing else")?;
        overrides.forbid(&WRITING_KEYS, why)?;
        if !has_group || self.current {
            overrides.require("mark", "false", "this wait is for no group's mark")?;
        }
        let desired = self.desired(session, &project).await?;
        Ok(RunRequest {
            steps_are_named: has_group,
            ..project.run_request(desired, Default::default()).await?
        }
        .into())
    }

    async fn desired(&self, session: &Session, project: &Project<'_>) -> Result<Desired, Problem> {
        let flags = &self.run.version;
        if self.current {
            return Ok(Desired::default());
        } else if flags.commit.is_some() || flags.image.is_some() {
            return flags.desired(flags.commit()?);
        } else if session.runner.commit.is_some() {
            return Ok(Desired {
                alias: session.runner.merge_commit.clone(),
                ..flags.desired(session.runner.commit.clone())?
            });
        }
        let any_version = flags.desired(None)?;
        if let Some(step) = project.plan()?.steps().find(|step| step.marks) {
            let history = project.store(&project.remote().await?, step).tags().await?;
            let newest = history.newest().ok_or_else(|| {
                Problem::invalid(
                    format!("nothing is marked for {}", step.name()),
                    "pass --commit or --current",
                )
            })?;
            return Ok(Desired {
                version: Some(newest.version.clone()),
                ..Desired::default()
            });
        }
        if !std::io::stdout().is_terminal() {
            session.console.warn(
                "no commit is given, so mfd waits for whatever is on the workloads now; pass \
                 --commit, or --current to mean that",
            );
        }
        Ok(any_version)
    }
}
