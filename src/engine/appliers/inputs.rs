use std::cell::RefCell;
use std::collections::BTreeMap;
use std::path::Path;
use std::rc::Rc;

use super::files::FileReader;
use crate::adapters::git::OtherCheckout;
use crate::adapters::registry::ImageFacts;
use crate::config::{Apply, Plan, SourceFile};
use crate::domain::{Image, Problem};

/// What a run's releases are made from. All files are read before the first write.
#[derive(Default)]
pub struct Inputs {
    /// By step.
    pub(super) manifests: BTreeMap<String, Vec<SourceFile>>,
    /// The checkout's Procfile and tsuru.yaml, by name.
    pub(super) app_files: Vec<(&'static str, SourceFile)>,
    /// Those of all the run's steps.
    pub(super) step_names: Vec<String>,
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

    /// `folder` is deploy.yaml's.
    pub async fn read(
        plan: &Plan,
        folder: &Path,
        checkout: Option<OtherCheckout>,
    ) -> Result<Self, Problem> {
        let mut inputs = Self::without_files(plan);
        let mut reader = FileReader::new(folder, checkout)?;
        for step in plan.steps().filter(|step| step.reads_files()) {
            inputs.manifests.insert(
                step.name().to_owned(),
                reader.manifests(&step.manifests.paths).await?,
            );
            if step.apply == Apply::App {
                inputs.app_files = reader.app_files().await?;
            }
        }
        Ok(inputs)
    }
}
