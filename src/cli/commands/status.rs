use clap::Args;
use futures::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::flags::ProjectFlags;
use super::history::Row;
use super::project::{File, Project};
use super::{Problems, Work, answer_in_json};
use crate::config::{Step, Steps};
use crate::domain::{Desired, Hold, Operation, Problem, StandingHold, TargetView, Verdict};
use crate::engine::request::RunRequest;
use crate::engine::session::Session;
use crate::engine::status::{Running, look};
use crate::report::{progress, text};

#[derive(Debug, Args)]
pub struct Status {
    /// The deploy groups [default: all]
    #[arg(short = 'l', long, alias = "step", value_name = "NAME")]
    deploy_group: Vec<String>,
    /// Print JSON
    #[arg(short, long)]
    json: bool,
    #[command(flatten)]
    project: ProjectFlags,
}

#[derive(Serialize)]
struct GroupStatus {
    step: String,
    marked: Option<Row>,
    on_hold: bool,
    /// The oldest of `holds`.
    hold: Option<Hold>,
    holds: Vec<StandingHold>,
    running: Option<String>,
    /// in-sync, out-of-sync, not-ready, unmarked, no-targets or unknown
    state: &'static str,
    error: Option<String>,
    targets: Vec<TargetView>,
}

impl Status {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        let project = Project::open(
            session,
            &self.project,
            File::Required,
            Operation::Inspect,
            Steps::named(&self.deploy_group),
        )?;
        let request = project
            .run_request(Desired::default(), Default::default())
            .await?;
        let groups = join_all(
            request
                .plan
                .steps()
                .filter(|step| !step.is_skipped())
                .map(|step| status_of(session, &request, step)),
        )
        .await;
        let groups = groups.into_iter().collect::<Result<Vec<_>, _>>()?;
        let answer = json!({"schema": 1, "service": request.plan.service, "steps": groups});
        if self.json {
            return Ok(answer_in_json(session, answer));
        }
        let rows = groups.iter().map(|group| {
            let marked = group
                .marked
                .as_ref()
                .map(|row| format!("{} ({})", row.version, row.standing.describe()));
            let reasons: Vec<String> = group
                .holds
                .iter()
                .map(|hold| format!("{} ({})", hold.reason(), hold.id))
                .collect();
            let hold = group
                .on_hold
                .then(|| format!(", on hold: {}", reasons.join("; ")));
            let state = format!(
                "{}{}{}",
                group.state,
                group
                    .error
                    .as_ref()
                    .map(|error| format!(" ({error})"))
                    .unwrap_or_default(),
                hold.unwrap_or_default()
            );
            vec![
                group.step.clone(),
                marked.unwrap_or_else(|| "-".to_owned()),
                group.running.clone().unwrap_or_else(|| "-".to_owned()),
                state,
            ]
        });
        let header = ["STEP", "MARKED", "RUNNING", "STATE"]
            .map(str::to_owned)
            .to_vec();
        session
            .console
            .data(text::table(&[header].into_iter().chain(rows).collect::<Vec<_>>()).join("\n"));
        Ok(Work::Answered(answer))
    }
}

async fn status_of(
    session: &Session,
    request: &RunRequest,
    step: &Step,
) -> Result<GroupStatus, Problem> {
    let mut status = GroupStatus {
        step: step.name().to_owned(),
        marked: None,
        on_hold: false,
        hold: None,
        holds: Vec::new(),
        running: None,
        state: "unknown",
        error: None,
        targets: Vec::new(),
    };
    if let Some(store) = request.store(session, step) {
        let mut history = store.history().await?;
        store.read_claims(&mut history, 1, true).await?;
        status.marked = history
            .newest()
            .map(|newest| Row::new(&store, &history, newest));
        status.holds = store.holds(&history).await?;
        status.on_hold = !status.holds.is_empty();
        status.hold = status
            .holds
            .iter()
            .find_map(|standing| standing.hold.clone());
    }
    let marked = Desired {
        version: status.marked.as_ref().map(|row| row.version.clone()),
        ..Desired::default()
    };
    let desired = step.desired(&marked).unwrap_or(marked);
    match look(session, request, step, &desired).await {
        Err(problem) => status.error = Some(problem.message),
        Ok(running) => {
            status.state = state_of(&running, &desired);
            status.running = progress::live(&running.views);
            status.targets = running.views;
            if desired.version.is_some() {
                status.error = running.drift;
            }
        }
    }
    Ok(status)
}

fn state_of(running: &Running, marked: &Desired) -> &'static str {
    let mut workloads = running.views.iter().flat_map(|view| &view.workloads);
    if running.views.is_empty() {
        "no-targets"
    } else if marked.version.is_none() {
        "unmarked"
    } else if !running.is_in_sync {
        "out-of-sync"
    } else if workloads.all(|workload| workload.verdict == Verdict::Ready || workload.settling) {
        "in-sync"
    } else {
        "not-ready"
    }
}
