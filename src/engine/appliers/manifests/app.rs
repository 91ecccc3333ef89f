//! Finds out what an app's description leaves open, from its files and its image.

use std::collections::BTreeMap;
use std::rc::Rc;

use serde_json::Value;
use tokio::sync::{Mutex, OnceCell};

use super::writer::Writer;
use crate::adapters::registry::ImageFacts;
use crate::config::app::{AppSettings, PROCFILE, PullSecret, TSURU_YAML, TsuruYaml, read_procfile};
use crate::config::{SourceFile, yaml};
use crate::domain::{Desired, Image, Problem};
use crate::engine::job::Job;
use crate::render::app::App;
use crate::render::manifests::Manifest;

/// After the working folder: where tsuru and the buildpacks put an app.
const FOLDERS: [&str; 5] = [
    "/home/application/current",
    "/app/user",
    "/app",
    "/workspace",
    "",
];

/// What has been read from images. A run asks for it again at each step, cluster and dry run, and layers are large.
#[derive(Default)]
pub struct ImageReads(Mutex<BTreeMap<Image, Rc<Read>>>);

#[derive(Default)]
struct Read {
    facts: OnceCell<ImageFacts>,
    files: OnceCell<Vec<(&'static str, SourceFile)>>,
}

struct Finder<'a> {
    job: &'a Job<'a>,
    image: &'a Image,
    read: Rc<Read>,
}

impl Finder<'_> {
    async fn facts(&self) -> Result<&ImageFacts, Problem> {
        self.read
            .facts
            .get_or_try_init(|| self.job.session.registries.inspect(self.image))
            .await
    }

    async fn files_of_image(&self) -> Result<Vec<(&'static str, SourceFile)>, Problem> {
        let facts = self.facts().await?;
        let folders = [facts.working_dir.trim_end_matches('/')]
            .into_iter()
            .chain(FOLDERS);
        let (names, paths): (Vec<&'static str>, Vec<String>) = folders
            .flat_map(|folder| {
                PROCFILE
                    .iter()
                    .chain(TSURU_YAML)
                    .map(move |name| (*name, format!("{folder}/{name}")))
            })
            .unzip();
        let found = self
            .job
            .session
            .registries
            .read_files(self.image, facts, &paths)
            .await?;
        let source = |(name, path): (&'static str, &String)| {
            let file = format!("{path} in the image");
            found.get(path).map(|bytes| {
                Ok((
                    name,
                    SourceFile {
                        text: yaml::decode(&file, bytes)?,
                        file,
                    },
                ))
            })
        };
        names.into_iter().zip(&paths).filter_map(source).collect()
    }

    /// From the checkout, else from the image.
    async fn file(&self, names: &[&str]) -> Result<Option<SourceFile>, Problem> {
        let is_named = |name: &&str| names.contains(name);
        let of_checkout = self
            .job
            .order
            .app_files
            .iter()
            .find(|(name, _)| is_named(name));
        let found = match of_checkout {
            Some(found) => Some(found),
            None => self
                .read
                .files
                .get_or_try_init(|| self.files_of_image())
                .await?
                .iter()
                .find(|(name, _)| is_named(name)),
        };
        Ok(found.map(|(_, source)| source.clone()))
    }
}

pub(super) async fn objects(
    job: &Job<'_>,
    settings: &AppSettings,
    desired: &Desired,
) -> Result<Vec<Manifest>, Problem> {
    let problem = |message: &str, help| Problem::invalid(message, help).at(settings.place.as_ref());
    let (image, version) = desired
        .image
        .as_ref()
        .zip(desired.version.as_ref())
        .ok_or_else(|| problem("an app needs a commit and an image", "pass --commit"))?;
    let read = job
        .order
        .image_reads
        .0
        .lock()
        .await
        .entry(image.clone())
        .or_default()
        .clone();
    let finder = Finder { job, image, read };
    let processes = match &settings.processes {
        Some(processes) => processes.clone(),
        None => read_procfile(&finder.file(PROCFILE).await?.ok_or_else(|| {
            problem(
                "the app has no processes: there is no Procfile beside deploy.yaml or in the image",
                "add one, or set `processes`; `processes: {web: }` runs the image's own command",
            )
        })?)?,
    };
    let healthcheck = match &settings.healthcheck {
        Some(check) => check.clone(),
        None => finder
            .file(TSURU_YAML)
            .await?
            .as_ref()
            .map(TsuruYaml::parse)
            .transpose()?
            .and_then(|file| {
                for key in &file.ignored {
                    job.session.console.warn_at(
                        key.place.as_ref(),
                        format!("mfd does not act on `{}` in tsuru.yaml", key.name),
                    );
                }
                file.healthcheck
            }),
    };
    let exposed_ports = if settings.port.is_some() {
        &[]
    } else {
        finder.facts().await?.ports.as_slice()
    };
    let login = match settings.pull_secret {
        PullSecret::FromLogin => {
            job.session
                .registries
                .lasting_login_for(image.registry_and_path().0)
                .await
        }
        _ => None,
    };
    if settings.blocks_drains() {
        job.warn("with this bounce_margin_factor the disruption budgets allow no eviction, so node drains will wait for ever");
    }
    let login = login
        .as_ref()
        .map(|login| (login.username.as_str(), &login.password));
    let (variables, healthcheck) = (&job.step.variables, healthcheck.as_ref());
    App {
        settings,
        variables,
        version,
        image,
        processes: &processes,
        healthcheck,
        exposed_ports,
        login,
    }
    .objects()
}

/// For a release from a record too: a budget may have been taken over since.
pub(super) async fn leave_budgets_alone(
    writer: &Writer<'_>,
    manifests: &mut Vec<Manifest>,
) -> Result<(), Problem> {
    let path = format!(
        "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
        writer.site.namespace
    );
    let live = writer
        .get(&path, "the disruption budgets")
        .await?
        .unwrap_or_default();
    let listed: Vec<Value> = manifests
        .iter()
        .filter(|manifest| manifest.is("PodDisruptionBudget"))
        .map(|own| own.object.clone())
        .collect();
    let others: Vec<&Value> = live["items"]
        .as_array()
        .into_iter()
        .flatten()
        .chain(&listed)
        .collect();
    manifests.retain(|manifest| !crate::render::app::gives_way(manifest, &others));
    Ok(())
}
