use clap::Args;
use serde_json::json;

use super::flags::ProjectFlags;
use super::project::{File, Project};
use super::{Problems, Work};
use crate::config::Steps;
use crate::domain::{Desired, Operation, Version, count};
use crate::engine::session::Session;

#[derive(Debug, Args)]
pub struct Validate {
    #[command(flatten)]
    project: ProjectFlags,
}

impl Validate {
    pub fn run(self, session: &Session) -> Result<Work, Problems> {
        let mut project = Project::open(
            session,
            &self.project,
            File::Required,
            Operation::Deploy,
            Steps::default(),
        )?;
        // PaaSTA's files have no targets: those come from soa-configs.
        if !project.file.has_own_keys() && project.paasta.soa.is_none() {
            project.request.operation = Operation::Inspect;
        }
        let mut placeholder = Version::placeholder();
        if !project.file.uses("digest") {
            placeholder.digest = None;
        }
        let version = Some(placeholder);
        (project.request.variables, project.request.version) =
            (project.request.variables.lenient(), version.clone());
        let plan = project.plan()?;
        for step in plan.steps().filter(|step| !step.is_skipped()) {
            if !step.images.is_empty() {
                step.desired(&Desired {
                    version: version.clone(),
                    ..Desired::default()
                })?;
            }
            if step.waits && step.targets.is_empty() {
                session.console.warn_at(
                    step.place.as_ref(),
                    format!(
                        "step {} has no targets, so it can wait only with --soa-dir or --workloads",
                        step.name()
                    ),
                );
            }
        }
        if let Some(soa) = &project.paasta.soa
            && project.file.exists()
        {
            for group in soa
                .groups()
                .into_iter()
                .filter(|group| plan.steps().all(|step| step.name() != *group))
            {
                session.console.warn(format!(
                    "instances use the deploy group {group}, which the pipeline never marks"
                ));
            }
        }
        project.tell_notices();
        session.console.say(format!(
            "The pipeline is valid: {} in {}.",
            count(plan.steps().count(), "step"),
            count(plan.stages.len(), "stage")
        ));
        Ok(Work::Answered(
            json!({"schema": 1, "valid": true, "warnings": session.console.warnings()}),
        ))
    }
}
