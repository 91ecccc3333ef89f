use clap::Args;
use futures::future::join_all;
use serde::Serialize;
use serde_json::json;

use super::flags::ProjectFlags;
use super::history::Row;
use super::project::{File, Project};
use super::{Problems, Work, answer_in_json};
use crate::config::{Apply, Manner, Step, Steps};
use crate::decide::verdict::runs;
use crate::domain::{Cause, Desired, Hold, Problem, TargetView, Verdict};
use crate::engine::job::{Job, Purpose, RunRequest};
use crate::engine::session::Session;
use crate::engine::{appliers, guards};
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
    hold: Option<Hold>,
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
            Manner::Inspect,
            Steps::named(&self.deploy_group),
        )?;
        let order = project
            .order(Desired::default(), Purpose::Wait, false)
            .await?;
        let groups = join_all(
            order
                .plan
                .steps()
                .filter(|step| !step.is_skipped())
                .map(|step| status_of(session, &order, step)),
        )
        .await;
        let groups = groups.into_iter().collect::<Result<Vec<_>, _>>()?;
        let answer = json!({"schema": 1, "service": order.plan.service, "steps": groups});
        if self.json {
            return Ok(answer_in_json(session, answer));
        }
        let rows = groups.iter().map(|group| {
            let marked = group
                .marked
                .as_ref()
                .map(|row| format!("{} ({})", row.version, row.standing.describe()));
            let hold = group.on_hold.then(|| {
                format!(
                    ", on hold{}",
                    group
                        .hold
                        .as_ref()
                        .map(|hold| format!(": {}", hold.reason))
                        .unwrap_or_default()
                )
            });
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
    order: &RunRequest,
    step: &Step,
) -> Result<GroupStatus, Problem> {
    let mut status = GroupStatus {
        step: step.name().to_owned(),
        marked: None,
        on_hold: false,
        hold: None,
        running: None,
        state: "unknown",
        error: None,
        targets: Vec::new(),
    };
    if let Some(store) = order.store(session, step) {
        let mut history = store.history().await?;
        store.read_claims(&mut history, 1, true).await?;
        (status.marked, status.on_hold) = (
            history
                .newest()
                .map(|newest| Row::new(&store, &history, newest)),
            history.on_hold,
        );
        status.hold = if history.on_hold {
            store.hold().await?
        } else {
            None
        };
    }
    let marked = Desired {
        version: status.marked.as_ref().map(|row| row.version.clone()),
        ..Desired::default()
    };
    let desired = step.desired(&marked).unwrap_or(marked);
    let looked_at = Step {
        waits: true,
        apply: Apply::None,
        ..step.clone()
    };
    let look = async {
        let job = Job::new(session, order, &looked_at, desired.clone()).await?;
        guards::look(&job, &appliers::recorded(&job).await?).await
    };
    match look.await {
        Err(problem) => status.error = Some(problem.message),
        Ok(targets) => {
            let workloads = || targets.iter().flat_map(|target| &target.workloads);
            let carried: Vec<bool> = workloads()
                .filter_map(|workload| runs(workload.template.as_ref()?, &desired))
                .collect();
            let is_release = step.apply.is_release();
            status.state = match () {
                () if targets.is_empty() => "no-targets",
                () if desired.version.is_none() => "unmarked",
                () if !is_release && (carried.is_empty() || carried.contains(&false)) => {
                    "out-of-sync"
                }
                () if is_release
                    && workloads().any(|workload| workload.cause == Some(Cause::NeverArrived)) =>
                {
                    "out-of-sync"
                }
                () if workloads()
                    .all(|workload| workload.verdict == Verdict::Ready || workload.settling) =>
                {
                    "in-sync"
                }
                () => "not-ready",
            };
            status.running = progress::live(&targets);
            status.targets = targets;
        }
    }
    Ok(status)
}
