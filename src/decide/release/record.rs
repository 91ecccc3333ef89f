//! What earlier releases held. docs/manifests.md has the format in which it is stored.

use std::collections::{BTreeSet, HashSet};
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::domain::{Desired, Image, Release, Stamp, Stored, Version};
use crate::render::manifests::Manifest;

pub const KEPT_RECORDS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Heading {
    pub time: Stamp,
    pub version: Option<Version>,
    pub image: Option<Image>,
    /// Of its objects. Format 1 has none.
    pub checksum: Option<String>,
    /// How many further Secrets hold its data.
    #[serde(default)]
    pub parts: usize,
    /// A rollback by hand has kept some of what came after the version.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub amended: bool,
}

impl Stored for Heading {
    const NAME: &str = "release record";
    const FORMAT: u32 = 2;
}

impl Heading {
    pub fn new(desired: &Desired, time: &Stamp) -> Self {
        Self {
            time: time.clone(),
            version: desired.version.clone(),
            image: desired.image.clone(),
            checksum: None,
            parts: 0,
            amended: false,
        }
    }

    pub fn is_same_release(&self, other: &Self) -> bool {
        self.version == other.version && self.checksum == other.checksum
    }
}

#[derive(Debug, Clone)]
pub struct Record {
    pub heading: Heading,
    /// It was verified, or was applied whole and not waited for.
    pub is_good: bool,
    /// The [`outline`] of each of its objects.
    pub objects: Vec<Arc<Manifest>>,
    /// The [`digest`] of each.
    pub digests: HashSet<u64>,
    /// The objects that were taken over since the last good release, as they were before.
    pub previous: Vec<Arc<Manifest>>,
}

/// Of an object's JSON, as a record holds it. It is never stored.
pub fn digest(json: &str) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(json)
}

/// What the planner needs of an earlier release's object. Ten whole releases would be large.
pub fn outline(object: &Value) -> Manifest {
    let metadata = &object["metadata"];
    let spec = &object["spec"];
    let object = json!({
        "apiVersion": object["apiVersion"],
        "kind": object["kind"],
        "metadata": {
            "name": metadata["name"],
            "labels": metadata["labels"],
            "annotations": metadata["annotations"],
        },
        "spec": {"selector": spec["selector"],
            "restartPolicy": spec["restartPolicy"],
            "replicas": spec["replicas"],
            "suspend": spec["suspend"],
        },
    });
    Manifest {
        object,
        place: None,
    }
}

/// The release to go back to, or to compare with. `records` is newest first.
pub fn record_of<'a>(
    records: &'a [Record],
    desired: &Desired,
    prefers_good: bool,
) -> Option<&'a Record> {
    let fits = |record: &&Record| {
        let heading = &record.heading;
        match (&desired.release, &desired.version) {
            (Some(Release::BeforeFirst), _) => false,
            // A target that has missed that release goes back to its own last one.
            (Some(Release::Recorded(time)), _) => {
                heading.time == *time || (heading.time < *time && record.is_good)
            }
            (None, Some(version)) => heading.version.as_ref().is_some_and(|stored| {
                stored.commit.agrees_with(&version.commit) && stored.build() == version.build()
            }),
            (None, None) => desired.image.is_none() || heading.image == desired.image,
        }
    };
    let prefers_good = prefers_good && desired.release.is_none();
    records
        .iter()
        .filter(fits)
        .min_by_key(|record| prefers_good.then_some((!record.is_good, record.heading.amended)))
}

/// Those that go when one more is stored. The newest good record of each of the last versions
/// stays too, so that neither failures nor re-runs push the way back out.
pub fn expired_records(records: &[Record]) -> Vec<&Record> {
    let newest_good = records.iter().take_while(|record| !record.is_good).count();
    let mut versions = Vec::new();
    let mut expired = Vec::new();
    for (index, record) in records.iter().enumerate() {
        let (version, is_amended) = (&record.heading.version, record.heading.amended);
        let is_first_good = record.is_good && index == newest_good;
        // `rollback --exact` needs the version as it was released, so an amended one does not stand
        // in.
        if record.is_good
            && !is_amended
            && versions.len() < KEPT_RECORDS - 1
            && !versions.contains(&version)
        {
            versions.push(version);
        } else if index >= KEPT_RECORDS - 1 && !is_first_good {
            expired.push(record);
        }
    }
    expired
}

/// What a record's metadata says of it.
#[derive(Debug, Clone)]
pub struct Head {
    pub heading: Heading,
    pub is_good: bool,
    /// `mfd remove` has begun while this was the newest record.
    pub is_being_removed: bool,
}

/// For a run that has stored its record at `own`: whether another run or a removal has been at work
/// since `seen` were listed, or still is.
pub fn has_rival(present: &[Head], seen: &[Record], own: &Stamp) -> bool {
    let now = present.iter().map(|head| &head.heading.time);
    let before = seen.iter().map(|record| &record.heading.time);
    if BTreeSet::from_iter(now.chain([own])) != BTreeSet::from_iter(before.chain([own])) {
        return true;
    }
    let newest = |wanted: fn(&Head) -> bool| {
        let heads = present.iter().filter(|head| wanted(head));
        heads.map(|head| &head.heading.time).max()
    };
    // A release that has passed since a removal began has written every object anew.
    let removal = newest(|head| head.is_being_removed);
    removal.is_some() && removal >= newest(|head| head.is_good)
}
