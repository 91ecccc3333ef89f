use std::cell::RefCell;
use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::files::FileReader;
use crate::adapters::git::OtherCheckout;
use crate::adapters::helm::{LocalChart, Remote};
use crate::adapters::http::split_credentials;
use crate::adapters::registry::{ImageFacts, Registries};
use crate::adapters::runner::{Console, Runner, Scratch};
use crate::config::checks::CheckKind;
use crate::config::helm::Chart;
use crate::config::{Apply, Plan, SourceFile, Step};
use crate::domain::{Desired, Image, Problem, Version};
use crate::render::manifests::RunBudget;

/// What a run's releases are made from. All files are read before the first write.
#[derive(Default)]
pub struct Inputs {
    /// By step.
    pub(super) manifests: BTreeMap<String, Rc<Vec<SourceFile>>>,
    /// The checkout's Procfile and tsuru.yaml, by name.
    pub(super) app_files: Vec<(&'static str, SourceFile)>,
    /// Those of all the run's steps.
    pub(super) step_names: Vec<String>,
    /// By step, each with its files of values.
    pub(super) charts: BTreeMap<String, (Rc<LocalChart>, Vec<SourceFile>)>,
    /// By step and check: the file of its `job`.
    pub checks: BTreeMap<(String, String), Rc<Vec<SourceFile>>>,
    /// deploy.yaml's, in which checks are run.
    pub folder: PathBuf,
    pub(super) budget: RefCell<RunBudget>,
    /// A chart may be in it.
    export: Option<Scratch>,
    /// A run asks again at each step, cluster and dry run, and layers are large.
    pub(super) images: RefCell<BTreeMap<Image, Rc<ImageCache>>>,
}

/// What has been read from one image.
#[derive(Default)]
pub(super) struct ImageCache {
    pub facts: tokio::sync::OnceCell<ImageFacts>,
    pub files: tokio::sync::OnceCell<Vec<(&'static str, SourceFile)>>,
}

impl Inputs {
    /// For a run whose objects come from release records.
    pub fn without_files(plan: &Plan) -> Self {
        Self {
            step_names: plan.steps().map(|step| step.name().to_owned()).collect(),
            ..Self::default()
        }
    }

    /// For a run that applies nothing, and may have checks.
    pub async fn for_a_wait(plan: &Plan, folder: &Path) -> Result<Self, Problem> {
        Self::with_checks(plan, folder, &mut FileReader::new(folder, None)?).await
    }

    async fn with_checks(
        plan: &Plan,
        folder: &Path,
        reader: &mut FileReader<'_>,
    ) -> Result<Self, Problem> {
        let mut inputs = Self {
            folder: Path::new(".").join(folder),
            ..Self::without_files(plan)
        };
        for step in plan.steps().filter(|step| step.waits && !step.is_skipped()) {
            for check in &step.checks {
                if let CheckKind::Job(path) = &check.kind {
                    let files = reader.manifests(std::slice::from_ref(path)).await?;
                    inputs
                        .checks
                        .insert((step.name().to_owned(), check.name.clone()), files);
                }
            }
        }
        Ok(inputs)
    }

    /// `folder` is deploy.yaml's.
    pub async fn read(
        plan: &Plan,
        folder: &Path,
        checkout: Option<OtherCheckout>,
        registries: &Registries,
        console: &Console,
    ) -> Result<Self, Problem> {
        let mut reader = FileReader::new(folder, checkout)?;
        let mut inputs = Self::with_checks(plan, folder, &mut reader).await?;
        let mut charts = BTreeMap::<_, Rc<LocalChart>>::new();
        for step in plan.steps().filter(|step| step.reads_files()) {
            if let Some(chart) = step.helm.as_ref().and_then(|helm| helm.chart.as_ref()) {
                let mut values = Vec::new();
                for file in &chart.values {
                    values.push(reader.values_file(file).await?);
                }
                let key = (chart.name.text()?, &chart.repo, &chart.version);
                if let Entry::Vacant(slot) = charts.entry(key) {
                    let fetched = fetch_chart(step, chart, &mut reader, registries, console).await;
                    slot.insert(Rc::new(
                        fetched.map_err(|problem| problem.at(chart.name.place.as_ref()))?,
                    ));
                }
                inputs
                    .charts
                    .insert(step.name().to_owned(), (charts[&key].clone(), values));
                continue;
            }
            inputs.manifests.insert(
                step.name().to_owned(),
                reader.manifests(&step.manifests.paths).await?,
            );
            if step.apply == Apply::App {
                inputs.app_files = reader.app_files().await?;
            }
        }
        inputs.export = reader.export;
        Ok(inputs)
    }
}

async fn fetch_chart(
    step: &Step,
    chart: &Chart,
    reader: &mut FileReader<'_>,
    registries: &Registries,
    console: &Console,
) -> Result<LocalChart, Problem> {
    let (name, repo) = (chart.name.text()?, chart.repo.as_deref());
    for secret in split_credentials(repo.unwrap_or(name)).1 {
        console.mask(&secret);
    }
    let own = step
        .desired(&Desired::of(Version {
            digest: None,
            ..Version::placeholder()
        }))
        .unwrap_or_default();
    let hosts = RefCell::new(Vec::from_iter(own.images().cloned()));
    let access_to = async |chart: &Image| {
        hosts.borrow_mut().push(chart.clone());
        registries.check_login_is_for_one_of(hosts.borrow().iter())?;
        registries.access_to(chart).await
    };
    if repo.is_none() && !name.contains("://") {
        let path = reader.path_of(&chart.name)?;
        let found = reader.for_a_tool(&path).await?;
        // `bitnami/redis` is a chart in a repository that `helm repo add` has named.
        if found.exists() || name.starts_with(['.', '/']) || name.matches('/').count() != 1 {
            if chart.version.is_some() {
                return Err(Problem::invalid(
                    format!("{name} is on the disk, so it has only one version"),
                    "remove `version`, or give `repo`",
                ));
            }
            return LocalChart::at(&found, Runner::relative(&path), access_to).await;
        }
    }
    let address = match repo {
        Some(repo) if repo.starts_with("oci://") => {
            format!("{}/{name}", repo.trim_end_matches('/'))
        }
        _ => name.to_owned(),
    };
    let remote = Remote {
        name: &address,
        repo: repo.filter(|_| !address.starts_with("oci://")),
        version: chart.version.as_deref(),
    };
    LocalChart::pull(&remote, access_to).await
}
