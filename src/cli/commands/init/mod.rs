//! `mfd init`: reads what is there, and writes a step that fits.

use self::live::{Live, Owner};
use super::Problems;
use super::Work;
use crate::adapters::git::url_of_remote;
use crate::adapters::git::workspace;
use crate::adapters::kubernetes::Cluster;
use crate::adapters::runner::read_file;
use crate::config::SourceFile;
use crate::config::Variables;
use crate::config::check_namespace;
use crate::config::yaml;
use crate::decide::init::Found;
use crate::decide::init::own_images;
use crate::domain::Problem;
use crate::domain::is_ref_name;
use crate::domain::some_of;
use crate::engine::session::Session;
use crate::report::text;
use clap::Args;
use serde_json::Value;
use serde_json::json;
use std::collections::BTreeSet;
use std::path::Component;
use std::path::Path;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

mod chart;
mod controller;
mod live;
mod overlay;
mod workflow;

#[derive(Debug, Args)]
pub struct Init {
    /// The namespace to read [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
    /// The kube context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The service, which its images are named after [default: the image built from this repository]
    #[arg(short, long, value_name = "NAME")]
    service: Option<String>,
    /// The file to write [default: deploy.yaml]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// The overlay or the manifests that the service is deployed from [default: the overlay that fits]
    #[arg(long, value_name = "PATH", conflicts_with_all = ["chart", "values"])]
    manifests: Vec<PathBuf>,
    /// The chart of its Helm release: a folder, an oci:// address, or a name in chart-repo [default: the folder that fits]
    #[arg(long, value_name = "CHART")]
    chart: Option<String>,
    /// The URL of the chart's repository
    #[arg(long, value_name = "URL", requires = "chart")]
    chart_repo: Option<String>,
    /// A file of values that the release is deployed with [default: those that fit]
    #[arg(long, value_name = "FILE")]
    values: Vec<PathBuf>,
    /// Overwrite the deploy.yaml that exists. A workflow is never overwritten
    #[arg(short, long)]
    force: bool,
}

/// What has been found, for whoever works out how it is deployed.
struct Survey<'a> {
    session: &'a Session,
    flags: &'a Init,
    cluster: Arc<Cluster>,
    namespace: String,
    images: Vec<&'a Found>,
    workloads: BTreeSet<&'a String>,
    /// Those of the checkout, from the current folder.
    files: Vec<PathBuf>,
    /// deploy.yaml's, at which its paths start.
    folder: PathBuf,
}

/// How the service is deployed.
#[derive(Default)]
struct Way {
    /// The step's keys, as lines of YAML.
    keys: Vec<String>,
    namespace: String,
    workloads: Vec<String>,
    /// What was found, or must still be done, in sentences.
    notes: Vec<String>,
    /// Those that every deploy must be given.
    variables: Vec<String>,
}

impl Init {
    pub async fn run(self, session: &Session) -> Result<Work, Problems> {
        let config = self.config.clone().unwrap_or_else(|| "deploy.yaml".into());
        if config.exists() && !self.force {
            return Err(Problem::invalid(
                format!("{} exists", config.display()),
                "move it away, or pass --force to overwrite it",
            )
            .into());
        }
        let cluster = session.clusters.get(self.context.as_deref()).await?;
        let namespace = self
            .namespace
            .clone()
            .unwrap_or_else(|| cluster.default_namespace.clone());
        check_namespace(&namespace)?;
        let live = Live::read(&cluster, &namespace).await?;
        let origin = url_of_remote("origin").await;
        let repository = origin.as_deref().map(repository_name).unwrap_or_default();
        let images = own_images(&live.images, self.service.as_deref(), &repository)?;
        let root = workspace::root().await.unwrap_or_default();
        let survey = Survey {
            session,
            flags: &self,
            cluster,
            namespace,
            workloads: images.iter().flat_map(|found| &found.workloads).collect(),
            images,
            files: workspace::files_in(&Path::new(".").join(&root))
                .await
                .unwrap_or_default(),
            folder: Path::new(".").join(config.parent().unwrap_or(Path::new(""))),
        };
        let mut way = survey.way(&live).await?;
        way.notes.extend(survey.notes_on_images(&live));
        let service = match (&self.service, &survey.images[..]) {
            (Some(service), _) => service.clone(),
            (None, [_, _, ..]) if is_ref_name(&repository) => repository,
            (None, images) => images[0].name().to_owned(),
        };
        let pipeline = survey.pipeline(&service, &way).await;
        write(&config, &pipeline)?;
        session
            .console
            .say(format!("Wrote {}:\n\n{pipeline}", config.display()));
        for note in &way.notes {
            session.console.say(note);
        }
        let workflow = workflow::offer(&survey, &way, &root, &config, origin.as_deref()).await?;
        let version = survey
            .version()
            .map(|version| format!(" --image-version {}", text::shell(version)))
            .unwrap_or_default();
        let variables: String = way
            .variables
            .iter()
            .map(|name| format!(" --var {name}=…"))
            .collect();
        let file = self
            .config
            .iter()
            .map(|path| format!(" --config {}", text::shell(&path.to_string_lossy())))
            .collect::<String>();
        session.console.say(format!(
            "\nNext: mfd deploy --dry-run{file}{version}{variables}"
        ));
        Ok(Work::Answered(
            json!({"schema": 1, "files": Vec::from_iter([config].into_iter().chain(workflow)), "notes": way.notes}),
        ))
    }
}

impl Survey<'_> {
    /// Whoever owns the workloads goes on owning them: a change behind its back would be undone,
    /// or would break its next run.
    async fn way(&self, live: &Live) -> Result<Way, Problem> {
        let flags = self.flags;
        let owner = live.owner_of(&self.workloads, &self.cluster).await?;
        let has_chart_flags = flags.chart.is_some() || !flags.values.is_empty();
        match owner {
            Owner::Helm(release) if flags.manifests.is_empty() => chart::way(self, &release).await,
            Owner::Controller(controller) if flags.manifests.is_empty() && !has_chart_flags => {
                controller::way(self, &controller).await
            }
            Owner::Nobody if !has_chart_flags => {
                Ok(overlay::way(self).await?.unwrap_or_else(|| Way {
                    keys: vec!["apply: image".to_owned()],
                    namespace: self.namespace.clone(),
                    workloads: self.workloads.iter().map(ToString::to_string).collect(),
                    notes: vec![
                        "mfd sets the image, and changes nothing else. To have it apply your \
                         manifests too, pass --manifests."
                            .to_owned(),
                    ],
                    ..Way::default()
                }))
            }
            owner => Err(Problem::invalid(
                format!(
                    "the workloads are deployed by {owner}, which --manifests, --chart or \
                     --values does not fit"
                ),
                "leave that flag out",
            )),
        }
    }

    /// What `{image_version}` is in the live tags.
    fn version(&self) -> Option<&str> {
        self.images
            .iter()
            .find_map(|found| found.form.version.as_deref())
    }

    fn notes_on_images(&self, live: &Live) -> Vec<String> {
        let mut notes = Vec::new();
        if let Some(version) = self.version() {
            notes.push(format!(
                "`{version}` in the live tag changes with each build. Give each deploy its \
                 own as --image-version."
            ));
        }
        for found in self.images.iter().filter(|found| found.form.is_moving) {
            notes.push(format!(
                "The tag of {} cannot show which commit is serving. Have your build push {} too.",
                found.image,
                found.template()
            ));
        }
        let others = live
            .images
            .iter()
            .filter(|found| self.images.iter().all(|own| own.image != found.image));
        let others = some_of(others.map(|found| found.image.as_str()), 10);
        if !others.is_empty() {
            notes.push(format!(
                "Left alone, as other software: {others}. If this repository builds one of \
                 them, add it to `image`."
            ));
        }
        notes
    }

    async fn pipeline(&self, service: &str, way: &Way) -> String {
        let images: Vec<String> = self.images.iter().map(|found| found.template()).collect();
        let image = if let [only] = &images[..] {
            json!(only)
        } else {
            json!(images)
        };
        let mut lines = vec![
            format!("service: {}", json!(service)),
            format!("image: {image}"),
        ];
        lines.extend(["defaults:", "  auto_rollback: true", "  timeout: 10m"].map(str::to_owned));
        // A check that needs a login which nobody has given would refuse every deploy.
        let asking = self.session.registries.has(&self.images[0].image);
        if tokio::time::timeout(Duration::from_secs(5), asking).await == Ok(Ok(true)) {
            lines.push("  verify_image_exists: true".to_owned());
        }
        lines.push(format!("pipeline:\n  - step: {}", json!(self.namespace)));
        lines.extend(way.keys.iter().map(|line| format!("    {line}")));
        lines.push(format!(
            "    targets:\n      - context: {}\n        namespace: {}",
            json!(self.cluster.context),
            json!(way.namespace)
        ));
        if !way.workloads.is_empty() {
            lines.push(format!("        workloads: [{}]", way.workloads.join(", ")));
        }
        lines.join("\n") + "\n"
    }

    /// As deploy.yaml must spell it.
    fn path_to(&self, path: &Path) -> Result<String, Problem> {
        let real = path.canonicalize().map_err(|error| {
            Problem::invalid(
                format!("cannot read {}: {error}", path.display()),
                "check the path",
            )
        })?;
        let start = self
            .folder
            .canonicalize()
            .or_else(|_| std::path::absolute(&self.folder))
            .unwrap_or_default();
        let shared = start
            .components()
            .zip(real.components())
            .take_while(|(a, b)| a == b)
            .count();
        let ups = start
            .components()
            .skip(shared)
            .map(|_| Component::ParentDir);
        let relative: PathBuf = ups.chain(real.components().skip(shared)).collect();
        Ok(if relative == Path::new("") {
            ".".to_owned()
        } else {
            Variables::escape(&relative.to_string_lossy())
        })
    }
}

/// Nothing, for a file that is not YAML.
fn documents(path: &Path) -> Vec<Value> {
    let text = read_file(path)
        .ok()
        .and_then(|bytes| yaml::decode("", &bytes).ok());
    SourceFile {
        file: String::new(),
        text: text.unwrap_or_default(),
    }
    .documents()
    .unwrap_or_default()
}

fn is_yaml(path: &Path) -> bool {
    path.extension()
        .is_some_and(|ending| ending == "yaml" || ending == "yml")
}

fn repository_name(url: &str) -> String {
    url.trim_end_matches('/')
        .rsplit(['/', ':'])
        .next()
        .unwrap_or_default()
        .trim_end_matches(".git")
        .to_owned()
}

fn write(path: &Path, text: &str) -> Result<(), Problem> {
    let written = std::fs::create_dir_all(path.parent().unwrap_or(Path::new("")))
        .and_then(|()| std::fs::write(path, text));
    written.map_err(|error| {
        Problem::invalid(
            format!("cannot write {}: {error}", path.display()),
            "run this in a folder that you may write to",
        )
    })
}
