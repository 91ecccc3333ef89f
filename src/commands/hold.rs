use clap::Args;
use serde_json::json;

use super::flags::ProjectFlags;
use super::project::Project;
use super::{Problems, Work};
use crate::config::Steps;
use crate::guard::put_hold;
use crate::session::Session;

#[derive(Debug, Args)]
pub struct PutHold {
    /// Why; every refused run shows it
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    #[command(flatten)]
    groups: LiftHold,
}

#[derive(Debug, Args)]
pub struct LiftHold {
    /// The deploy groups
    #[arg(
        short = 'l',
        long,
        alias = "step",
        value_name = "NAME",
        required = true
    )]
    deploy_group: Vec<String>,
    #[command(flatten)]
    project: ProjectFlags,
}

impl PutHold {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        for ledger in Project::ledgers(
            session,
            &self.groups.project,
            Steps::named(&self.groups.deploy_group),
        )
        .await?
        {
            put_hold(
                session,
                &ledger,
                self.reason.as_deref().unwrap_or("no reason was given"),
            )
            .await?;
        }
        Ok(Work::Answered(json!({"schema": 1, "on_hold": true})))
    }
}

impl LiftHold {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        for ledger in
            Project::ledgers(session, &self.project, Steps::named(&self.deploy_group)).await?
        {
            let was_held = ledger.history().await?.on_hold;
            if was_held {
                ledger.delete(&ledger.group.hold_ref()).await?;
            }
            session.console.say(format!(
                "{} {} on hold.",
                ledger.group.name,
                if was_held { "is no longer" } else { "was not" }
            ));
        }
        Ok(Work::Answered(json!({"schema": 1, "on_hold": false})))
    }
}
