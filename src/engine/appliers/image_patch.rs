//! The change that puts an image on one object.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::domain::{
    Commit, Desired, Fences, Image, Kind, Snapshot, VERSION_LABEL, Version, VersionLabels,
};

/// An object whose pod template can be changed.
pub(super) struct Patchable<'a> {
    object: &'a Value,
    template: &'static str,
    labels: VersionLabels,
}

impl<'a> Patchable<'a> {
    pub fn new(object: &'a Value, kind: Kind, labels: VersionLabels) -> Option<Self> {
        let template = match kind {
            Kind::CronJob => "/spec/jobTemplate/spec/template",
            Kind::Job | Kind::Pod => return None,
            _ => "/spec/template",
        };
        Some(Self {
            object,
            template,
            labels,
        })
        .filter(|patchable| patchable.containers().next().is_some())
    }

    /// Each with its path, its name and its image.
    fn containers(&self) -> impl Iterator<Item = (String, &'a str, Image)> {
        ["initContainers", "containers"]
            .into_iter()
            .flat_map(|list| {
                let path = format!("{}/spec/{list}", self.template);
                let containers = self
                    .object
                    .pointer(&path)
                    .and_then(Value::as_array)
                    .into_iter()
                    .flatten()
                    .enumerate();
                containers.filter_map(move |(index, container)| {
                    Some((
                        format!("{path}/{index}/image"),
                        container["name"].as_str()?,
                        Image::new(container["image"].as_str()?),
                    ))
                })
            })
    }

    fn label(&self, key: &str) -> Option<&'a str> {
        self.object.pointer(self.template)?["metadata"]["labels"][key].as_str()
    }

    pub fn images(&self) -> Vec<String> {
        self.containers()
            .map(|(.., image)| image.to_string())
            .collect()
    }

    /// The template as it is, in the parts that `like` has.
    pub fn snapshot(&self, like: &Snapshot) -> Snapshot {
        let images = self
            .containers()
            .filter(|(_, name, _)| like.images.contains_key(*name))
            .map(|(_, name, image)| (name.to_owned(), image));
        Snapshot {
            images: images.collect(),
            labels: like
                .labels
                .keys()
                .filter_map(|key| Some((key.clone(), self.label(key)?.to_owned())))
                .collect(),
            ..Snapshot::default()
        }
    }

    /// The template as it should be. `None` if no container runs the image's repository.
    pub fn wanted(&self, desired: &Desired) -> Option<Snapshot> {
        let mut images = BTreeMap::new();
        for (_, name, found) in self.containers() {
            if let Some(image) = desired
                .images()
                .find(|image| image.repository() == found.repository())
            {
                images.insert(name.to_owned(), image.clone());
            }
        }
        let labels = self.labels.all().filter_map(|key| {
            Some((
                key.to_owned(),
                self.wanted_label(key, desired.version.as_ref())?,
            ))
        });
        Some(Snapshot {
            images,
            labels: labels.collect(),
            ..Snapshot::default()
        })
        .filter(|snapshot| !snapshot.images.is_empty())
    }

    fn wanted_label(&self, key: &str, version: Option<&Version>) -> Option<String> {
        // A selector cannot change, so neither can a label that it names.
        let is_selected = !self.object["spec"]["selector"]["matchLabels"][key].is_null();
        let (
            Some(Version {
                commit,
                image_version,
                ..
            }),
            false,
        ) = (version, is_selected)
        else {
            return self.label(key).map(str::to_owned);
        };
        if Some(key) == self.labels.image_version {
            return self
                .label(key)
                .or(self.labels.commit.and_then(|key| self.label(key)))
                .and(image_version.clone());
        }
        let present = self.label(key)?;
        let usual = if key == VERSION_LABEL { 7 } else { 40 };
        let digits = Commit::tokens(present)
            .next()
            .filter(|old| !old.could_be_a_number())
            .map_or(usual, |old| old.as_str().len());
        Some(format!(
            "{}{:.digits$}",
            if present.starts_with("git") {
                "git"
            } else {
                ""
            },
            commit.as_str()
        ))
    }

    /// A JSON patch that holds only for the version of the object that was read.
    pub fn patch(&self, wanted: &Snapshot, fences: &Fences) -> Value {
        let set = |path: String, value: Value| json!({"op": "add", "path": path, "value": value});
        let metadata = &self.object["metadata"];
        let mut annotations = metadata["annotations"].clone();
        fences.write_to(&mut annotations);
        let mut operations = vec![
            set(
                "/metadata/resourceVersion".to_owned(),
                metadata["resourceVersion"].clone(),
            ),
            set("/metadata/annotations".to_owned(), annotations),
        ];
        operations.extend(
            self.containers()
                .filter_map(|(path, name, _)| Some(set(path, json!(wanted.images.get(name)?)))),
        );
        for key in self
            .labels
            .all()
            .filter(|key| self.label(key) != wanted.labels.get(*key).map(String::as_str))
        {
            let path = format!(
                "{}/metadata/labels/{}",
                self.template,
                key.replace('/', "~1")
            );
            operations.push(wanted.labels.get(key).map_or_else(
                || json!({"op": "remove", "path": path}),
                |value| set(path.clone(), json!(value)),
            ));
        }
        operations.into()
    }
}
