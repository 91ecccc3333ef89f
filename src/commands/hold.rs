use clap::Args;
use jiff::Timestamp;
use serde_json::json;

use super::flags::ProjectFlags;
use super::project::Project;
use super::{Problems, Work};
use crate::config::Steps;
use crate::git::{Ledger, head_of_checkout};
use crate::mark::Hold;
use crate::model::Problem;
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
    #[arg(short = 'l', long, alias = "step", value_name = "NAME", required = true)]
    deploy_group: Vec<String>,
    #[command(flatten)]
    project: ProjectFlags,
}

pub async fn put(session: &Session, ledger: &Ledger, reason: &str) -> Result<(), Problem> {
    let group = &ledger.group.name;
    // A ref must point at something, and any commit that the remote has will do.
    let commit = match ledger.tags().await?.newest().map(|newest| newest.version.commit.clone()).or_else(|| session.runner.commit.clone()) {
        Some(commit) => Some(commit),
        None => head_of_checkout().await,
    };
    let commit = commit
        .ok_or_else(|| Problem::invalid(format!("{group} has no mark to put a hold on"), "run this in a checkout of a pushed commit"))?;
    let hold = Hold { actor: session.actor.clone(), reason: reason.to_owned(), since: Timestamp::now() };
    session.console.say(match ledger.put_hold(&commit, &hold).await?.filter(|standing| *standing != hold) {
        Some(earlier) => format!("{group} was already put on hold by {}: {}", earlier.actor, earlier.reason),
        None => format!("{group} is on hold. Lift it with: mfd unhold -l {group}"),
    });
    Ok(())
}

impl PutHold {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        for ledger in Project::ledgers(session, &self.groups.project, Steps::named(&self.groups.deploy_group)).await? {
            put(session, &ledger, self.reason.as_deref().unwrap_or("no reason was given")).await?;
        }
        Ok(Work::Answered(json!({"schema": 1, "on_hold": true})))
    }
}

impl LiftHold {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        for ledger in Project::ledgers(session, &self.project, Steps::named(&self.deploy_group)).await? {
            let was_held = ledger.history().await?.on_hold;
            if was_held {
                ledger.delete(&ledger.group.hold_ref()).await?;
            }
            session.console.say(format!("{} {} on hold.", ledger.group.name, if was_held { "is no longer" } else { "was not" }));
        }
        Ok(Work::Answered(json!({"schema": 1, "on_hold": false})))
    }
}
