use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::json;

use super::{Problems, Work};
use crate::adapters::kubernetes::{Call, Cluster};
use crate::decide::verdict::objects::Template;
use crate::domain::{Image, Problem, Resource, some_of};
use crate::engine::session::Session;

const WORKFLOW_PATH: &str = ".github/workflows/deploy.yml";
const WORKFLOW: &str = include_str!("init_workflow.yml");

#[derive(Debug, Args)]
pub struct Init {
    /// The namespace to read [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The kube context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The service, which is the last part of its image's name [default: that of the commonest
    /// image]
    #[arg(short, long, value_name = "NAME")]
    service: Option<String>,
    /// The file to write [default: deploy.yaml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Overwrite files that exist
    #[arg(short, long)]
    force: bool,
}

impl Init {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        let config = self.config.clone().unwrap_or_else(|| "deploy.yaml".into());
        if let Some(path) = [config.as_path(), Path::new(WORKFLOW_PATH)]
            .into_iter()
            .find(|path| path.exists() && !self.force)
        {
            return Err(Problem::invalid(
                format!("{} exists", path.display()),
                "move it away, or pass --force to overwrite it",
            )
            .into());
        }
        let cluster = session.clusters.get(self.context.as_deref()).await?;
        let namespace = self
            .namespace
            .as_ref()
            .unwrap_or(&cluster.default_namespace);
        let found = images_in(&cluster, namespace).await?;
        let named = |image: &Image| {
            image
                .repository()
                .rsplit('/')
                .next()
                .unwrap_or_default()
                .to_owned()
        };
        let fitting = found.values().filter(|(image, _)| {
            self.service
                .as_ref()
                .is_none_or(|service| named(image) == *service)
        });
        // Software of one's own is the kind that is tagged with commits.
        let (image, workloads) = fitting
            .max_by_key(|(image, workloads)| (image.commits().next().is_some(), workloads.len()))
            .ok_or_else(|| {
                let help = if found.is_empty() {
                    "pass --namespace".to_owned()
                } else {
                    format!("its images are {}", some_of(found.keys(), 10))
                };
                Problem::invalid(
                    format!("{}/{namespace} has no workload to deploy", cluster.context),
                    help,
                )
            })?;

        let pipeline = format!(
            "service: {}\nimage: {}\ndefaults:\n  apply: image\n  auto_rollback: true\n  timeout: \
             10m\npipeline:\n  - step: {}\n    targets:\n      \
             - context: {}\n        namespace: {}\n        workloads: [{}]\n",
            json!(named(image)),
            json!(template_of(image)),
            json!(namespace),
            json!(cluster.context),
            json!(namespace),
            workloads.join(", "),
        );
        let workflow = WORKFLOW.replace("CONFIG_PATH", &json!(config).to_string());
        for (path, text) in [
            (config.as_path(), pipeline),
            (Path::new(WORKFLOW_PATH), workflow),
        ] {
            let written = std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
                .and_then(|()| std::fs::write(path, text));
            written.map_err(|error| {
                Problem::invalid(
                    format!("cannot write {}: {error}", path.display()),
                    "run this in the repository's root",
                )
            })?;
            session.console.say(format!("Wrote {}", path.display()));
        }
        session.console.say(
            "Next: add your image build to the workflow, store a kubeconfig as the secret \
                KUBECONFIG, and try mfd deploy --dry-run",
        );
        Ok(Work::Answered(
            json!({"schema": 1, "files": [config, WORKFLOW_PATH]}),
        ))
    }
}

/// By repository: one of its images, and the workloads that run it.
async fn images_in(
    cluster: &Cluster,
    namespace: &str,
) -> Result<BTreeMap<String, (Image, Vec<String>)>, Problem> {
    let mut found = BTreeMap::<String, (Image, Vec<String>)>::new();
    for resource in ["deployment", "statefulset", "daemonset", "cronjob"]
        .into_iter()
        .filter_map(Resource::known)
    {
        let list = cluster
            .json(
                &Call::get(&resource.path(namespace)),
                Duration::from_secs(10),
            )
            .await;
        for object in list
            .map_err(|error| error.problem(cluster, format!("list {}", resource.plural)))?["items"]
            .as_array()
            .into_iter()
            .flatten()
        {
            let name = format!(
                "{}/{}",
                resource.singular,
                object["metadata"]["name"].as_str().unwrap_or_default()
            );
            let template = object
                .pointer("/spec/jobTemplate/spec/template")
                .unwrap_or(&object["spec"]["template"]);
            for (_, image) in Template::from_value(template).unwrap_or_default().images {
                let (_, workloads) = found
                    .entry(image.repository())
                    .or_insert((image, Vec::new()));
                workloads.push(name.clone());
                workloads.dedup();
            }
        }
    }
    Ok(found)
}

/// Keeps the form of tag that the team already uses.
fn template_of(image: &Image) -> String {
    let commit = image.commits().find(|commit| !commit.could_be_a_number());
    let tag = match image.tag().zip(commit) {
        Some((tag, commit)) => tag.replace(
            commit.as_str(),
            if commit.as_str().len() == 7 {
                "{short_sha}"
            } else {
                "{sha}"
            },
        ),
        None => "{sha}".to_owned(),
    };
    format!("{}:{tag}", image.name())
}
