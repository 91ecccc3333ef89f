//! What an image says about itself, and the files in it.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use super::connection::MAX_DOCUMENT_BYTES;
use super::file_system::{Location, locate, normal};
use super::layer::{self, MAX_FILE_BYTES};
use super::manifest::{Descriptor, MAX_DEPTH, Manifest};
use super::{Fault, Registries, Repository, missing, retrying};
use crate::domain::{Image, Outcome, Problem};

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct ImageFacts {
    /// The exposed TCP ports, ascending.
    pub ports: Vec<u16>,
    /// Empty if the image sets none.
    pub working_dir: String,
    pub entrypoint: Vec<String>,
    pub cmd: Vec<String>,
    /// Newest first.
    layers: Vec<Descriptor>,
}

impl ImageFacts {
    fn new(config: &Value, manifest: Manifest) -> Self {
        let tcp_port = |name: &String| {
            name.to_ascii_lowercase()
                .trim_end_matches("/tcp")
                .parse()
                .ok()
                .filter(|port| *port != 0)
        };
        let ports: BTreeSet<u16> = config["ExposedPorts"]
            .as_object()
            .into_iter()
            .flat_map(|ports| ports.keys())
            .filter_map(tcp_port)
            .collect();
        let words = |key: &str| serde_json::from_value(config[key].clone()).unwrap_or_default();
        Self {
            ports: ports.into_iter().collect(),
            working_dir: config["WorkingDir"].as_str().unwrap_or_default().to_owned(),
            entrypoint: words("Entrypoint"),
            cmd: words("Cmd"),
            layers: manifest.layers.into_iter().rev().collect(),
        }
    }
}

impl Registries {
    /// Of an index, it takes linux/amd64, else the first image for Linux.
    pub async fn inspect(&self, image: &Image) -> Result<ImageFacts, Problem> {
        let inspect = async {
            let repository = self.to_read(image).await?;
            let mut manifest = repository
                .manifest(image.reference())
                .await?
                .ok_or_else(|| Fault::Explained(missing(image)))?;
            for _ in 0..MAX_DEPTH {
                let Some(child) = manifest.child_for_linux() else {
                    break;
                };
                manifest = repository.child(child).await?;
            }
            let config = manifest
                .config
                .as_ref()
                .ok_or_else(|| Fault::Content("it has no image for Linux".to_owned()))?;
            let config = retrying(|| read_config(&repository, config)).await?;
            Ok(ImageFacts::new(&config["config"], manifest))
        };
        inspect.await.map_err(|fault: Fault| {
            fault.problem(Outcome::Refused, format!("cannot inspect {image}"))
        })
    }

    /// The contents of absolute paths, by those paths, as a container would see them. What is no
    /// regular file there is left out.
    pub async fn read_files(
        &self,
        image: &Image,
        facts: &ImageFacts,
        paths: &[String],
    ) -> Result<BTreeMap<String, Vec<u8>>, Problem> {
        let read =
            async { read_files(&self.to_read(image).await?, image, &facts.layers, paths).await };
        read.await.map_err(|fault| {
            fault.problem(
                Outcome::Refused,
                format!("cannot read the files of {image}"),
            )
        })
    }
}

async fn read_config(repository: &Repository, config: &Descriptor) -> Result<Value, Fault> {
    if config.size > MAX_DOCUMENT_BYTES as u64 {
        return Err(Fault::Content(format!(
            "its config is larger than {} MiB",
            MAX_DOCUMENT_BYTES >> 20
        )));
    }
    let mut download = repository.download(config).await?;
    let mut bytes = Vec::new();
    while let Some(chunk) = download.chunk().await? {
        bytes.extend(chunk);
    }
    serde_json::from_slice(&bytes)
        .map_err(|error| Fault::Content(format!("its config cannot be read: {error}")))
}

async fn read_files(
    repository: &Repository,
    image: &Image,
    layers: &[Descriptor],
    paths: &[String],
) -> Result<BTreeMap<String, Vec<u8>>, Fault> {
    let scan = async |layer: &Descriptor, wanted: &BTreeSet<String>| {
        retrying(|| async { layer::scan(repository.download(layer).await?, wanted.clone()).await })
            .await
    };
    let wanted = paths.iter().map(|path| normal(path)).collect();
    let mut listings = Vec::new();
    let mut contents = Vec::new();
    for layer in layers {
        if paths
            .iter()
            .all(|path| locate(&listings, path) != Location::Unsettled)
        {
            break;
        }
        let scanned = scan(layer, &wanted).await?;
        listings.push(scanned.listing);
        contents.push(scanned.contents);
    }

    let mut found = BTreeMap::<usize, Vec<(&String, String)>>::new();
    for path in paths {
        match locate(&listings, path) {
            Location::File { size, .. } if size > MAX_FILE_BYTES => {
                let message = format!(
                    "{path} in {image} is larger than {} MiB",
                    MAX_FILE_BYTES >> 20
                );
                return Err(Fault::Explained(Problem::new(
                    Outcome::Refused,
                    message,
                    "make the file smaller, or leave it out of the image",
                )));
            }
            Location::File { layer, name, .. } => {
                found.entry(layer).or_default().push((path, name))
            }
            Location::Absent | Location::Unsettled => {}
        }
    }
    let mut files = BTreeMap::new();
    for (layer, found) in found {
        // A link has led to a name that the first pass did not know to keep.
        if found
            .iter()
            .any(|(_, name)| !contents[layer].contains_key(name))
        {
            contents[layer] = scan(
                &layers[layer],
                &found.iter().map(|(_, name)| name.clone()).collect(),
            )
            .await?
            .contents;
        }
        files.extend(
            found.into_iter().filter_map(|(path, name)| {
                Some((path.clone(), contents[layer].get(&name)?.clone()))
            }),
        );
    }
    Ok(files)
}
