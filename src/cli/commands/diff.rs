use clap::Args;
use futures::future::try_join_all;
use serde_json::json;

use super::flags::{RunFlags, StepChoice};
use super::project::Project;
use super::{Problems, Work};
use crate::adapters::runner::Runner;
use crate::config::Step;
use crate::domain::{Outcome, Problem};
use crate::engine::appliers::Preview;
use crate::engine::diff::of_step;
use crate::engine::request::RunRequest;
use crate::engine::session::Session;
use crate::report::summary::{MAX_CHECK_BYTES, MAX_SUMMARY_BYTES};
use crate::report::{diff, text};

#[derive(Debug, Args)]
pub struct Diff {
    #[command(flatten)]
    steps: StepChoice,
    /// Exit 1 if anything would change
    #[arg(long)]
    exit_code: bool,
    /// Also keep the diff in a comment on the workflow's pull request
    #[arg(long)]
    comment: bool,
    #[command(flatten)]
    run: RunFlags,
}

impl Diff {
    /// Exit code 1 means that something would change, so every error is a 2.
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        self.answer(session)
            .await
            .map_err(|Problems(mut problems)| {
                for problem in problems
                    .iter_mut()
                    .filter(|problem| problem.outcome.exit_code() != 2)
                {
                    problem.outcome = Outcome::Unknown;
                }
                Problems(problems)
            })
    }

    async fn answer(self, session: &Session) -> Result<Work, Problems> {
        let pull_request = session
            .github
            .as_ref()
            .zip(session.runner.repository.as_ref())
            .zip(Runner::pull_request());
        if self.comment && pull_request.is_none() {
            return Err(Problem::invalid(
                "there is no pull request to comment on",
                "use `comment` in a workflow that runs on pull_request, with a GitHub token",
            )
            .into());
        }
        let mut project = Project::for_deploy(session, &self.run, self.steps.into())?;
        project.only_looks = true;
        let desired = project.desired(&self.run.version).await?;
        let request = RunRequest {
            dry_run: true,
            ..project.run_request(desired, Default::default()).await?
        };
        let steps: Vec<&Step> = request
            .plan
            .steps()
            .filter(|step| !step.is_skipped())
            .collect();
        let previews =
            try_join_all(steps.iter().map(|step| of_step(session, &request, step))).await?;

        let (mut lines, mut answers) = (Vec::new(), Vec::new());
        for (step, preview) in steps.iter().zip(&previews) {
            let (state, diff) = match preview {
                None => ("mfd applies nothing there", &[][..]),
                Some(Preview { changes: false, .. }) => ("no change", &[][..]),
                Some(preview) => ("changes", &preview.diff[..]),
            };
            lines.push(diff::remark(format!("Step {}: {state}", step.name())));
            lines.extend(diff.iter().map(|line| session.console.hide(line)));
            answers.push(json!({"step": step.name(), "changes": preview.as_ref().map(|preview| preview.changes), "diff": diff}));
        }
        session.console.diff(&lines);

        let changes = previews.iter().flatten().any(|preview| preview.changes);
        let subject = format!(
            "{} {}",
            request.plan.service.as_deref().unwrap_or_default(),
            request.desired
        );
        let heading = format!(
            "## {}: {}\n\n",
            if changes {
                "What would change"
            } else {
                "No change"
            },
            text::markdown(subject.trim())
        );
        let page =
            |most_bytes| heading.clone() + &diff::markdown(&lines, most_bytes - heading.len());
        if let Err(error) = Runner::append("GITHUB_STEP_SUMMARY", &page(MAX_SUMMARY_BYTES)) {
            session
                .console
                .warn(format!("cannot write the job summary: {error}"));
        }
        if let Some(((github, repository), number)) = pull_request.filter(|_| self.comment) {
            // Each service, and each job of a matrix, has a comment of its own.
            let groups: Vec<String> = steps.iter().map(|step| step.group.to_string()).collect();
            let marker = format!(
                "<!-- mfd diff {} -->",
                crate::domain::Fence::slug(&format!("{:?} {groups:?}", request.plan.service))
            );
            let kept = github
                .keep_comment(repository, number, &marker, &page(MAX_CHECK_BYTES))
                .await;
            kept.map_err(|fault| fault.problem("comment on the pull request"))?;
        }
        let answer = json!({"schema": 1, "changes": changes, "steps": answers});
        Ok(if changes && self.exit_code {
            Work::Declined(answer)
        } else {
            Work::Answered(answer)
        })
    }
}
