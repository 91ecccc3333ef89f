use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Commit, Image, Stamp, Version};

/// What a step deploys and waits for. With no version and no image it is the template found at the
/// start.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Desired {
    pub version: Option<Version>,
    /// A pull request's other commit: images are built from its head or from its merge commit.
    pub alias: Option<Commit>,
    pub image: Option<Image>,
    /// Those of the same commit in other repositories.
    pub more_images: Vec<Image>,
    /// The image was given outright, so no other source of a version counts.
    pub exact: bool,
    /// What a rollback puts back, by [`super::Target::key`]. It outranks all of the above.
    pub snapshots: BTreeMap<String, Snapshot>,
    /// What a rollback of whole releases goes back to.
    pub release: Option<Release>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub enum Release {
    /// The record of this time.
    Recorded(Stamp),
    /// What the first release took over.
    BeforeFirst,
}

/// The parts of a pod template that make its version.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Snapshot {
    /// By container name.
    pub images: BTreeMap<String, Image>,
    pub labels: BTreeMap<String, String>,
    /// It lists every container and version label, so a template that lacks one is another version.
    #[serde(skip)]
    pub is_whole: bool,
    #[serde(skip)]
    pub write: Option<WriteTrace>,
}

/// What tells the effects of mfd's own write from what was there before it.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct WriteTrace {
    pub uid: String,
    /// For each part of the template that the write changed: its index, and its earlier hash.
    pub replaced: Vec<(usize, u64)>,
    /// A hash of the status that the write left standing beside a new spec.
    pub outdated_status: Option<u64>,
}

impl Desired {
    pub fn of(version: Version) -> Self {
        Self {
            version: Some(version),
            ..Self::default()
        }
    }

    pub fn images(&self) -> impl Iterator<Item = &Image> {
        self.image.iter().chain(&self.more_images)
    }

    /// In place of the one of the same repository.
    pub fn replace_image(&mut self, new: &Image) {
        for image in self.image.iter_mut().chain(&mut self.more_images) {
            if image.repository() == new.repository() {
                image.clone_from(new);
            }
        }
    }

    pub fn has_repository_of(&self, other: &Image) -> bool {
        self.images()
            .any(|image| image.repository() == other.repository())
    }

    pub fn is_current(&self) -> bool {
        self.version.is_none() && self.image.is_none()
    }

    pub fn commit(&self) -> Option<&Commit> {
        self.version.as_ref().map(|version| &version.commit)
    }

    pub fn is_commit(&self, found: &Commit) -> bool {
        self.commit()
            .into_iter()
            .chain(&self.alias)
            .any(|commit| commit.agrees_with(found))
    }
}

impl fmt::Display for Desired {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.version, &self.image) {
            (Some(version), _) => version.fmt(f),
            (None, Some(image)) => image.fmt(f),
            (None, None) if self.release.is_some() => f.write_str("the earlier state"),
            (None, None) => f.write_str("the current template"),
        }
    }
}
