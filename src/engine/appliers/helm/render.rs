//! Has Helm render a step's chart with its values, and checks the objects that come of it.

use std::sync::Arc;

use serde_json::{Value, json};

use super::HelmApplier;
use super::run::failure_of;
use super::store::{Store, objects_of};
use crate::adapters::helm::{Helm, LocalChart};
use crate::adapters::runner::{Program, Scratch, off_thread};
use crate::config::helm::Chart;
use crate::config::{SourceFile, limits};
use crate::decide::helm::Past;
use crate::decide::release::Intent;
use crate::domain::{Desired, Outcome, Problem};
use crate::engine::appliers::release::namespace::Namespace;
use crate::render::helm_values;
use crate::render::manifests::{Manifest, check_images, check_runs_image};

/// A chart for one target. Random values make each rendering another, so what is waited for comes
/// from the revision that Helm stores.
pub struct Rendered {
    /// The one that it would be.
    pub revision: u32,
    pub values: Value,
    pub namespace: Namespace,
    /// The target's, if it is to be created.
    pub own_namespace: Option<Arc<Manifest>>,
}

impl HelmApplier {
    fn chart(&self) -> Result<(&Chart, &LocalChart, &[SourceFile]), Problem> {
        let settings = self.step.helm.as_ref().and_then(|helm| helm.chart.as_ref());
        match (settings, self.inputs.charts.get(self.step.name())) {
            (Some(settings), Some((chart, files))) => Ok((settings, chart, files)),
            _ => Err(Problem::invalid(
                "the step has no chart",
                "set `helm.chart`",
            )),
        }
    }

    /// `helm upgrade` or `helm template`, with its files in the folder. No value is on its command
    /// line.
    pub(super) async fn with_chart(
        &self,
        command: &str,
        store: &Store,
        values: &Value,
        files: &Scratch,
    ) -> Result<Program, Problem> {
        let target = &store.api().target;
        let kubeconfig = target.cluster.write_kubeconfig(files).await?;
        let mut program = Helm::on_release(command, &self.release, &target.namespace, &kubeconfig)
            .args([&self.chart()?.1.path])
            .option("--values", files.write("values.json", values.to_string())?);
        if command == "upgrade" {
            // Without the second, an empty file would bring the last revision's values back.
            program = program.args(["--install", "--reset-values"]);
        }
        Ok(program)
    }

    fn values(&self, store: &Store, desired: &Desired) -> Result<Value, Problem> {
        let (settings, _, files) = self.chart()?;
        let target = &store.api().target;
        let variables =
            self.step
                .variables_for(desired, &target.cluster.context, &target.namespace);
        let values = helm_values::merged(
            settings,
            files,
            &variables,
            &self.source.envsubst(&store.owners, desired),
        )?;
        self.source.conceal(
            helm_values::secrets_in(&values).into_iter(),
            &[],
            &store.owners,
            desired,
        );
        Ok(values)
    }

    /// Enough to tell its kinds, for a role that may read nothing.
    pub(super) async fn render_without_cluster(
        &self,
        store: &Store,
        desired: &Desired,
    ) -> Result<Vec<Arc<Manifest>>, Problem> {
        let files = Scratch::new()?;
        let output = self
            .with_chart("template", store, &self.values(store, desired)?, &files)
            .await?
            .run()
            .await?;
        off_thread(move || objects_of(&json!({"manifest": output.stdout}))).await
    }

    pub(super) async fn render(
        &self,
        store: &Store,
        past: &Past,
        desired: &Desired,
    ) -> Result<Rendered, Problem> {
        let values = self.values(store, desired)?;

        let content = self.rendered_content(store, past, &values).await?;
        let mut objects = off_thread(move || objects_of(&content)).await?;
        objects.retain(|manifest| !manifest.is_left_out());
        self.source
            .conceal_secrets(&objects, &store.owners, desired);
        limits::OBJECTS.check(objects.len())?;
        if objects.is_empty() {
            return Err(Problem::invalid(
                "the chart renders no object",
                "check its values",
            ));
        }
        let mut plain: Vec<Manifest> = objects
            .iter()
            .map(|manifest| Manifest::clone(manifest))
            .collect();
        plain.iter_mut().try_for_each(check_images)?;
        for image in desired.images() {
            for warning in check_runs_image(&plain, image)? {
                self.log.warn(warning);
            }
        }
        let mut namespace = self.namespace(store, Intent::Deploy, objects);
        namespace.validate(&self.step.manifests.namespaces).await?;
        let mut own_namespace = self
            .source
            .own_namespace(&store.owners)
            .await?
            .map(Arc::new);
        if let Some(own) = &own_namespace {
            namespace.discover(std::slice::from_ref(own)).await?;
            if namespace.read(own).await?.is_some() {
                own_namespace = None;
            }
        }
        Ok(Rendered {
            revision: past.next_number(),
            values,
            namespace,
            own_namespace,
        })
    }

    /// As a revision would hold it.
    async fn rendered_content(
        &self,
        store: &Store,
        past: &Past,
        values: &Value,
    ) -> Result<Value, Problem> {
        let files = Scratch::new()?;
        let dry_run = self.with_chart("upgrade", store, values, &files).await?;
        // Helm would spend most of this run on reading schemas, only to learn that the server
        // checks the fields.
        let mut output = dry_run
            .args([
                "--dry-run=server",
                "--disable-openapi-validation",
                "--output",
                "json",
            ])
            .run()
            .await?;
        if output.has_succeeded
            && let Some(start) = output.stdout.find('{')
            && let Ok(content) = serde_json::from_str(&output.stdout[start..])
        {
            return Ok(content);
        }
        // Helm tries no upgrade beside another, nor one whose kinds the chart itself defines.
        let template = self.with_chart("template", store, values, &files).await?;
        if output.error().contains("another operation") {
            let is_upgrade = format!("--is-upgrade={}", !past.revisions.is_empty());
            output = template
                .args(self.helm().await?.server_template_flags())
                .args([is_upgrade])
                .run()
                .await?;
        } else if output.error().contains("no matches for kind") && past.revisions.is_empty() {
            let version = store
                .api()
                .get("/version", "the cluster's version")
                .await?
                .unwrap_or_default();
            output = template
                .args([
                    "--include-crds",
                    "--kube-version",
                    version["gitVersion"].as_str().unwrap_or_default(),
                ])
                .run()
                .await?;
        }
        if output.has_succeeded {
            return Ok(json!({"manifest": output.stdout}));
        }
        let mut problem = failure_of(&output).at(self.chart()?.1.place_in(output.error()).as_ref());
        if problem.outcome == Outcome::Failed {
            (problem.outcome, problem.cause) = (Outcome::Invalid, None);
        }
        Err(problem)
    }
}
