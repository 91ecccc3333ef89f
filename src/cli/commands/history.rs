use clap::Args;
use jiff::Timestamp;
use serde::Serialize;
use serde_json::json;

use super::flags::ProjectFlags;
use super::project::Project;
use super::{Problems, Work, answer_in_json};
use crate::adapters::git::MarkStore;
use crate::config::Steps;
use crate::decide::history::{History, MarkState};
use crate::domain::{Act, Intervention, Mark, Problem, Version, some_of};
use crate::engine::session::Session;
use crate::report::text;

#[derive(Debug, Args)]
pub struct ListHistory {
    /// The deploy groups [default: all]
    #[arg(short = 'l', long, alias = "step", value_name = "NAME")]
    deploy_group: Vec<String>,
    /// The most marks to list for each group [default: 20]
    #[arg(long, value_name = "NUMBER")]
    limit: Option<usize>,
    /// Print JSON
    #[arg(short, long)]
    json: bool,
    #[command(flatten)]
    project: ProjectFlags,
}

#[derive(Debug, Serialize)]
pub struct Row {
    step: String,
    tag: String,
    time: Option<Timestamp>,
    #[serde(flatten)]
    pub version: Version,
    pub standing: MarkState,
    is_rollback: bool,
    actor: Option<String>,
    url: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    reason: Option<String>,
}

#[derive(Debug, Serialize)]
struct Event {
    step: String,
    #[serde(flatten)]
    intervention: Intervention,
}

impl Row {
    pub fn new(store: &MarkStore, history: &History, mark: &Mark) -> Self {
        let claim = history.claim_of(mark);
        Self {
            step: store.group.name.clone(),
            tag: mark.tag.clone(),
            time: mark.stamp.time(),
            version: mark.version.clone(),
            standing: history.standing(mark, Timestamp::now()),
            is_rollback: claim.is_some_and(|claim| claim.rollback),
            actor: claim.map(|claim| claim.actor.clone()),
            url: claim.and_then(|claim| claim.url.clone()),
            reason: claim.and_then(|claim| claim.reason.clone()),
        }
    }
}

pub async fn rows(
    store: &MarkStore,
    mut history: History,
    limit: usize,
    with_actors: bool,
) -> Result<Vec<Row>, Problem> {
    store.read_claims(&mut history, limit, with_actors).await?;
    Ok(history
        .marks
        .iter()
        .take(limit)
        .map(|mark| Row::new(store, &history, mark))
        .collect())
}

pub fn table(rows: &[Row]) -> String {
    let cells = rows.iter().map(|row| {
        let time = row
            .time
            .map(|time| time.strftime("%F %T").to_string())
            .unwrap_or_default();
        let standing = format!(
            "{}{}",
            row.standing.describe(),
            if row.is_rollback { " (a rollback)" } else { "" }
        );
        vec![
            row.step.clone(),
            time,
            row.version.commit.to_string(),
            row.version.build().unwrap_or_default(),
            standing,
            by(
                row.actor.as_deref().unwrap_or_default(),
                row.reason.as_deref(),
            ),
        ]
    });
    let header = ["STEP", "TIME (UTC)", "COMMIT", "BUILD", "STATE", "BY"]
        .map(str::to_owned)
        .to_vec();
    if rows.is_empty() {
        "Nothing has been marked.".to_owned()
    } else {
        text::table(&[header].into_iter().chain(cells).collect::<Vec<_>>()).join("\n")
    }
}

fn by(actor: &str, reason: Option<&str>) -> String {
    match reason {
        Some(reason) => format!("{actor}: {reason}"),
        None => actor.to_owned(),
    }
}

fn events_table(events: &[Event]) -> String {
    let mut rows = vec![
        ["STEP", "TIME (UTC)", "EVENT", "BY"]
            .map(str::to_owned)
            .to_vec(),
    ];
    for Event { step, intervention } in events {
        let what = match &intervention.act {
            Act::Hold { id } => format!("hold {id}"),
            Act::Unhold { id, .. } => format!("unhold {id}"),
            Act::Force {
                version: Some(version),
                ..
            } => format!("--force {version}"),
            Act::Force { .. } => "--force".to_owned(),
            Act::Remove { places } => format!("remove from {}", some_of(places, 3)),
        };
        let mut who = by(&intervention.actor, intervention.reason.as_deref());
        if let Act::Force { overrides, .. } = &intervention.act
            && !overrides.is_empty()
        {
            who += &format!(", although {}", overrides.join(", and "));
        }
        rows.push(vec![
            step.clone(),
            intervention.time.strftime("%F %T").to_string(),
            what,
            who,
        ]);
    }
    text::table(&rows).join("\n")
}

impl ListHistory {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        let stores =
            Project::stores(session, &self.project, Steps::named(&self.deploy_group)).await?;
        let limit = self.limit.unwrap_or(20);
        let (mut all, mut events) = (Vec::new(), Vec::new());
        for store in &stores {
            let history = store.history().await?;
            for intervention in store.interventions(&history, limit).await? {
                events.push(Event {
                    step: store.group.name.clone(),
                    intervention,
                });
            }
            all.extend(rows(store, history, limit, true).await?);
        }
        let answer = json!({"schema": 1, "marks": all, "events": events});
        if self.json {
            return Ok(answer_in_json(session, answer));
        }
        session.console.data(table(&all));
        if !events.is_empty() {
            session.console.data(format!("\n{}", events_table(&events)));
        }
        Ok(Work::Answered(answer))
    }
}
