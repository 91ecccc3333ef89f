//! Reads the files that a release is made from.

use std::cell::{OnceCell, RefCell};
use std::collections::BTreeMap;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use crate::adapters::registry::ImageFacts;
use crate::adapters::runner::{Runner, read_file, read_file_within};
use crate::config::app::{PROCFILE, TSURU_YAML};
use crate::config::yaml::{self, Node};
use crate::config::{Apply, Plan, SourceFile, limits};
use crate::domain::{Image, Problem};

const ENDINGS: [&str; 5] = [".yaml", ".yml", ".json", ".j2", ".ejson"];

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
    pub fn read(plan: &Plan, folder: &Path) -> Result<Self, Problem> {
        let mut inputs = Self::without_files(plan);
        let stdin = OnceCell::new();
        for step in plan.steps().filter(|step| !step.is_skipped()) {
            if matches!(step.apply, Apply::Manifests | Apply::App) {
                inputs.manifests.insert(
                    step.name().to_owned(),
                    read(&step.manifests.paths, folder, &stdin)?,
                );
            }
            if step.apply == Apply::App {
                inputs.app_files = read_app_files(folder)?;
            }
        }
        Ok(inputs)
    }
}

/// Standard input can be read only once, so every step gets what it held.
fn read(
    paths: &[Node],
    folder: &Path,
    stdin: &OnceCell<Vec<u8>>,
) -> Result<Vec<SourceFile>, Problem> {
    let (mut sources, mut total) = (Vec::new(), 0);
    for node in paths {
        let unreadable = |path: &Path, error| {
            node.problem(
                format!("cannot read {}: {error}", path.display()),
                "check `manifests`; its paths start at deploy.yaml's folder",
            )
        };
        let mut add = |file: String, bytes: &[u8]| {
            total += bytes.len();
            node.within(limits::MANIFEST_BYTES, total)?;
            yaml::to_text(&file, bytes, limits::MANIFEST_FILE_BYTES)
                .map(|text| sources.push(SourceFile { file, text }))
        };
        if node.text()? == "-" {
            if stdin.get().is_none() {
                let mut bytes = Vec::new();
                std::io::stdin()
                    .take(limits::MANIFEST_FILE_BYTES.max as u64 + 1)
                    .read_to_end(&mut bytes)
                    .map_err(|error| unreadable(Path::new("standard input"), error))?;
                stdin.get_or_init(|| bytes);
            }
            add("stdin".to_owned(), stdin.get().map_or(&[], Vec::as_slice))?;
            continue;
        }
        let root = if node.place.is_some() {
            folder.join(node.text()?)
        } else {
            PathBuf::from(node.text()?)
        };
        for path in files_in(&root, 0).map_err(|error| unreadable(&root, error))? {
            if path
                .file_stem()
                .is_some_and(|stem| stem == "kustomization" || stem == "Chart")
            {
                return Err(node.problem(
                    format!("{} needs another tool", path.display()),
                    "pipe `kustomize build` or `helm template` into --manifests -",
                ));
            }
            add(
                Runner::relative(&path),
                &read_file_within(&path, limits::MANIFEST_FILE_BYTES)
                    .map_err(|error| unreadable(&path, error))?,
            )?;
        }
    }
    Ok(sources)
}

fn read_app_files(folder: &Path) -> Result<Vec<(&'static str, SourceFile)>, Problem> {
    let present = PROCFILE
        .iter()
        .chain(TSURU_YAML)
        .map(|name| (*name, folder.join(name)))
        .filter(|(_, path)| path.exists());
    let read = |(name, path): (&'static str, PathBuf)| {
        let file = Runner::relative(&path);
        let bytes = read_file(&path).map_err(|error| {
            Problem::invalid(format!("cannot read {file}: {error}"), "make it readable")
        })?;
        Ok((
            name,
            SourceFile {
                text: yaml::decode(&file, &bytes)?,
                file,
            },
        ))
    };
    present.map(read).collect()
}

fn files_in(path: &Path, depth: usize) -> std::io::Result<Vec<PathBuf>> {
    if !path.is_dir() {
        let is_manifest = depth == 0
            || ENDINGS
                .iter()
                .any(|ending| path.to_string_lossy().ends_with(ending));
        return Ok(Vec::from_iter(is_manifest.then(|| path.to_owned())));
    } else if depth == limits::FOLDER_DEPTH.max {
        return Err(std::io::Error::other(limits::FOLDER_DEPTH.passed()));
    }
    let mut entries = std::fs::read_dir(path)?.collect::<Result<Vec<_>, _>>()?;
    entries.retain(|entry| !entry.file_name().to_string_lossy().starts_with('.'));
    entries.sort_by_key(std::fs::DirEntry::file_name);
    Ok(entries
        .iter()
        .map(|entry| files_in(&entry.path(), depth + 1))
        .collect::<Result<Vec<_>, _>>()?
        .concat())
}
