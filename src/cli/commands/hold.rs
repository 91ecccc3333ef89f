use clap::Args;
use serde_json::json;

use super::flags::ProjectFlags;
use super::project::Project;
use super::{Problems, Work};
use crate::config::Steps;
use crate::engine::holds::put_hold;
use crate::engine::session::Session;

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
        for store in Project::stores(
            session,
            &self.groups.project,
            Steps::named(&self.groups.deploy_group),
        )
        .await?
        {
            put_hold(
                session,
                &store,
                self.reason.as_deref().unwrap_or("no reason was given"),
            )
            .await?;
        }
        Ok(Work::Answered(json!({"schema": 1, "on_hold": true})))
    }
}

impl LiftHold {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        for store in
            Project::stores(session, &self.project, Steps::named(&self.deploy_group)).await?
        {
            let was_held = store.history().await?.on_hold;
            if was_held {
                // A hold in a later format may stand for several.
                store.hold().await?;
                store.delete(&store.group.hold_ref()).await?;
            }
            session.console.say(format!(
                "{} {} on hold.",
                store.group.name,
                if was_held { "is no longer" } else { "was not" }
            ));
        }
        Ok(Work::Answered(json!({"schema": 1, "on_hold": false})))
    }
}
