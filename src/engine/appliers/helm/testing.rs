//! `helm test`

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::HelmApplier;
use super::run::failure_of;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::runner::Scratch;
use crate::domain::{Cause, Desired, Outcome, Problem};
use crate::engine::appliers::ApplyFailure;
use crate::engine::appliers::applier::no_tests;
use crate::engine::appliers::release::namespace::Namespace;
use crate::render::manifests::Manifest;

/// How long a test that has failed is looked at, for its log.
const LOOK: Duration = Duration::from_secs(2);
/// Helm gives each test the whole timeout, and names the one that has used it up.
const MARGIN: Duration = Duration::from_secs(5);

fn is_test(manifest: &Manifest) -> bool {
    let mut events = manifest
        .annotation("helm.sh/hook")
        .unwrap_or_default()
        .split(',');
    events.any(|event| ["test", "test-success"].contains(&event.trim()))
}

impl HelmApplier {
    pub(super) async fn helm_test(
        &self,
        target: &ResolvedTarget,
        timeout: Duration,
    ) -> Result<(), ApplyFailure> {
        let store = self.store(target, true);
        let newest = store.revisions().await?.next_number() - 1;
        let namespace = self
            .open_revision(&store, newest, &Desired::default())
            .await?;
        // Helm passes a chart that has none.
        if !namespace
            .planner
            .wanted
            .iter()
            .any(|manifest| is_test(manifest))
        {
            return Err((no_tests().into(), None).into());
        }
        let (files, began) = (Scratch::new()?, Instant::now());
        let program = self.command("test", target, &files).await?;
        let program = program
            .option("--timeout", format!("{}s", timeout.as_secs()))
            .without_output();
        let output = program.run_until(sleep(timeout + MARGIN)).await?;
        if output.has_succeeded {
            return Ok(());
        }
        let mut problem = failure_of(&output);
        if began.elapsed() >= timeout + MARGIN {
            problem.message = "the chart's tests did not end in time".to_owned();
        } else if problem.message.contains(" is forbidden: User ") {
            return Err(
                Problem::caused(Outcome::Unknown, Cause::AccessDenied, problem.message).into(),
            );
        } else if problem.outcome == Outcome::Unknown {
            return Err(problem.into());
        }
        let mut failed = ApplyFailure::from(Problem::caused(
            Outcome::Failed,
            Cause::CheckFailed,
            problem.message,
        ));
        self.add_logs(&namespace, began, &mut failed).await;
        Err(failed)
    }

    async fn add_logs(&self, namespace: &Namespace, began: Instant, failed: &mut ApplyFailure) {
        for test in namespace
            .planner
            .wanted
            .iter()
            .filter(|manifest| is_test(manifest))
        {
            let awaited = namespace.awaited(&namespace.planner.plan_write(test, None), None);
            let target = namespace
                .api
                .target
                .in_namespace(namespace.namespace_of(test));
            if awaited.has_objects()
                && let Ok(Some(_)) = namespace.read(test).await
                && let Err((_, Some(view))) = self
                    .targets
                    .wait_for(&target, &awaited, LOOK, &self.log)
                    .await
            {
                failed.evidence.extend(
                    target
                        .evidence(view, began.elapsed(), self.step.pod_logs)
                        .await,
                );
            }
        }
    }
}
