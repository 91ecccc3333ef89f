//! Finds out what an app's description leaves open, from its files and its image.

use std::rc::Rc;
use std::sync::Arc;

use serde_json::Value;

use super::api::Api;
use crate::adapters::registry::{ImageFacts, Registries};
use crate::config::app::{
    AppSettings, Healthcheck, PROCFILE, Process, PullSecret, TSURU_YAML, TsuruYaml, read_procfile,
};
use crate::config::{SourceFile, Variables, yaml};
use crate::domain::{Desired, Image, Problem};
use crate::engine::appliers::inputs::{ImageCache, Inputs};
use crate::engine::step_log::StepLog;
use crate::render::app::{App, gives_way, is_pull_secret, take_present_logins};
use crate::render::manifests::Manifest;

/// After the working folder: where tsuru and the buildpacks put an app.
const FOLDERS: [&str; 5] = [
    "/home/application/current",
    "/app/user",
    "/app",
    "/workspace",
    "",
];

pub struct AppSource<'a> {
    pub settings: &'a AppSettings,
    pub inputs: &'a Inputs,
    pub registries: &'a Registries,
    pub log: &'a StepLog,
}

impl AppSource<'_> {
    pub async fn objects(
        &self,
        variables: &Variables,
        desired: &Desired,
    ) -> Result<Vec<Manifest>, Problem> {
        let settings = self.settings;
        let (Some(image), Some(version)) = (&desired.image, &desired.version) else {
            return Err(self.invalid("an app needs a commit and an image", "pass --commit"));
        };
        let cache = self
            .inputs
            .images
            .borrow_mut()
            .entry(image.clone())
            .or_default()
            .clone();
        let reader = ImageReader {
            registries: self.registries,
            image,
            cache,
        };
        let processes = self.processes(&reader).await?;
        let healthcheck = self.healthcheck(&reader).await?;
        let exposed_ports = if settings.port.is_some() {
            &[]
        } else {
            reader.facts().await?.ports.as_slice()
        };
        let mut login = match settings.pull_secret {
            PullSecret::FromLogin => {
                self.registries
                    .given_login_for(image.registry_and_path().0)
                    .await
            }
            _ => None,
        };
        // A pod that moved to another node next week could not start.
        if login.take_if(|login| login.expires()).is_some() {
            self.log.warn(
                "the registry login expires within hours, so the app gets no pull secret \
                 from it\nif the nodes cannot pull by themselves, name a Secret in \
                 `pull_secret`, or give a login that lasts; `pull_secret: false` says that \
                 they can",
            );
        }
        if settings.blocks_drains() {
            self.log.warn(
                "with this bounce_margin_factor the disruption budgets allow no eviction, so node \
                 drains will wait for ever",
            );
        }
        let app = App {
            settings,
            variables,
            version,
            image,
            processes: &processes,
            healthcheck: healthcheck.as_ref(),
            exposed_ports,
            login: login
                .as_ref()
                .map(|login| (login.username.as_str(), &login.password)),
        };
        app.objects()
    }

    async fn processes(&self, reader: &ImageReader<'_>) -> Result<Vec<Process>, Problem> {
        if let Some(processes) = &self.settings.processes {
            return Ok(processes.clone());
        }
        match self.file(PROCFILE, reader).await? {
            Some(procfile) => read_procfile(&procfile),
            None => Err(self.invalid(
                "the app has no processes: there is no Procfile beside deploy.yaml or in the image",
                "add one, or set `processes`; `processes: {web: }` runs the image's own command",
            )),
        }
    }

    async fn healthcheck(&self, reader: &ImageReader<'_>) -> Result<Option<Healthcheck>, Problem> {
        if let Some(check) = &self.settings.healthcheck {
            // The image's layers are not downloaded for this alone.
            let of_image = reader.cache.files.get().into_iter().flatten();
            let mut files = self.inputs.app_files.iter().chain(of_image);
            if let Some((_, source)) = files.find(|(name, _)| TSURU_YAML.contains(name)) {
                TsuruYaml::check_hooks(source)?;
            }
            return Ok(check.clone());
        }
        let Some(source) = self.file(TSURU_YAML, reader).await? else {
            return Ok(None);
        };
        let file = TsuruYaml::parse(&source)?;
        for key in &file.ignored {
            self.log.console.warn_at(
                key.place.as_ref(),
                format!("mfd does not act on `{}` in tsuru.yaml", key.name),
            );
        }
        Ok(file.healthcheck)
    }

    /// From the checkout, else from the image.
    async fn file(
        &self,
        names: &[&str],
        reader: &ImageReader<'_>,
    ) -> Result<Option<SourceFile>, Problem> {
        let find = |files: &[(&str, SourceFile)]| {
            let (_, source) = files.iter().find(|(name, _)| names.contains(name))?;
            Some(source.clone())
        };
        if let Some(source) = find(&self.inputs.app_files) {
            return Ok(Some(source));
        }
        Ok(find(
            reader
                .cache
                .files
                .get_or_try_init(|| reader.read_files())
                .await?,
        ))
    }

    fn invalid(&self, message: &str, help: &str) -> Problem {
        Problem::invalid(message, help).at(self.settings.place.as_ref())
    }
}

struct ImageReader<'a> {
    registries: &'a Registries,
    image: &'a Image,
    cache: Rc<ImageCache>,
}

impl ImageReader<'_> {
    async fn facts(&self) -> Result<&ImageFacts, Problem> {
        self.cache
            .facts
            .get_or_try_init(|| self.registries.inspect(self.image))
            .await
    }

    async fn read_files(&self) -> Result<Vec<(&'static str, SourceFile)>, Problem> {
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
            .registries
            .read_files(self.image, facts, &paths)
            .await?;
        let mut files = Vec::new();
        for (name, path) in names.into_iter().zip(&paths) {
            if let Some(bytes) = found.get(path) {
                let file = format!("{path} in the image");
                files.push((
                    name,
                    SourceFile {
                        text: yaml::decode(&file, bytes)?,
                        file,
                    },
                ));
            }
        }
        Ok(files)
    }
}

/// For a release from a record too: a budget may have been taken over since.
pub async fn leave_budgets_alone(
    api: &Api,
    manifests: &mut Vec<Arc<Manifest>>,
) -> Result<(), Problem> {
    let path = format!(
        "/apis/policy/v1/namespaces/{}/poddisruptionbudgets",
        api.target.namespace
    );
    let live = api
        .get(&path, "the disruption budgets")
        .await?
        .unwrap_or_default();
    let listed: Vec<Arc<Manifest>> = manifests
        .iter()
        .filter(|manifest| manifest.is("PodDisruptionBudget"))
        .cloned()
        .collect();
    let live = live["items"].as_array().into_iter().flatten();
    let others: Vec<&Value> = live.chain(listed.iter().map(|own| &own.object)).collect();
    manifests.retain(|manifest| !gives_way(manifest, &others));
    Ok(())
}

/// For a release from a record.
pub async fn keep_present_login(api: &Api, manifests: &mut [Arc<Manifest>]) -> Result<(), Problem> {
    for secret in manifests
        .iter_mut()
        .filter(|manifest| is_pull_secret(manifest))
    {
        let path = format!(
            "/api/v1/namespaces/{}/secrets/{}",
            api.target.namespace,
            secret.name()
        );
        if let Some(live) = api.get(&path, &secret.label()).await? {
            take_present_logins(Arc::make_mut(secret), &live);
        }
    }
    Ok(())
}
