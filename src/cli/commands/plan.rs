use clap::Args;
use serde_json::{Value, json};

use super::flags::{RunFlags, StepChoice};
use super::project::{File, Project};
use super::{Problems, Work, answer_in_json};
use crate::config::Step;
use crate::domain::{Desired, Operation};
use crate::engine::session::Session;
use crate::paasta::Paasta;

#[derive(Debug, Args)]
pub struct PrintPlan {
    #[command(flatten)]
    steps: StepChoice,
    #[command(flatten)]
    run: RunFlags,
}

impl PrintPlan {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        let mut project = Project::for_run(
            session,
            &self.run,
            File::Required,
            Operation::Inspect,
            self.steps.into(),
        )?;
        let desired = project.desired(&self.run.version).await?;
        project.request.version.clone_from(&desired.version);
        let plan = project.plan()?;
        project.tell_notices();
        let mut stages: Vec<Value> = Vec::new();
        for stage in &plan.stages {
            let steps: Vec<&Step> = stage
                .steps
                .iter()
                .filter(|step| !step.is_skipped())
                .collect();
            let mut jobs: Vec<Value> = steps
                .iter()
                .map(|step| json!({"step": step.name(), "environment": step.environment}))
                .collect();
            // Only one process can keep them together.
            if steps.iter().any(|step| step.is_all_or_none) {
                jobs.truncate(1);
                jobs[0]["step"] =
                    json!(Vec::from_iter(steps.iter().map(|step| step.name())).join(","));
            }
            let steps: Vec<Value> = steps
                .iter()
                .map(|step| describe(step, &desired, &project.paasta))
                .collect();
            // GitHub fails a job whose matrix is empty, so a stage with nothing to run leaves only
            // its gate.
            match stages.last_mut() {
                _ if !steps.is_empty() => stages.push(json!({
                    "matrix": {"include": jobs},
                    "steps": steps,
                    "manual_gate_after": stage.gated,
                })),
                Some(last) if stage.gated => last["manual_gate_after"] = json!(true),
                _ => {}
            }
        }
        let skipped: Vec<&str> = plan
            .steps()
            .filter(|step| step.is_skipped())
            .map(Step::name)
            .collect();
        Ok(answer_in_json(
            session,
            json!({
                "schema": 1,
                "service": plan.service,
                "commit": desired.commit(),
                "stages": stages,
                "skipped": skipped,
            }),
        ))
    }
}

fn describe(step: &Step, desired: &Desired, paasta: &Paasta) -> Value {
    json!({
        "step": step.name(), "tag_prefix": step.group.prefix, "mark": step.marks,
        "apply": step.apply, "wait_for_deployment": step.waits,
        "image": step.desired(desired).ok().and_then(|desired| desired.image),
        "images": step.desired(desired).map(|desired| Vec::from_iter(desired.images().cloned())).ok(),
        "timeout": step.timeout.as_secs_f64(), "warn": step.warn_percent,
        "auto_rollback": step.recovery.auto_rollback,
        "auto_certify_delay": step.recovery.certify_delay.as_secs_f64(),
        "bounce_margin_factor": step.criteria.margin, "ignore_failure": step.ignore_failure,
        "targets": step.targets, "instances": paasta.instances(step),
    })
}
