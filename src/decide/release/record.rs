//! What earlier releases held. docs/manifests.md has the format in which it is stored.

use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::domain::{Desired, Image, Stamp, Stored, Version};
use crate::render::manifests::Manifest;

pub const KEPT_RECORDS: usize = 10;

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Heading {
    pub time: Stamp,
    pub version: Option<Version>,
    pub image: Option<Image>,
}

impl Stored for Heading {
    const NAME: &str = "release record";
    const FORMAT: u32 = 1;
}

#[derive(Debug, Clone)]
pub struct Record {
    pub heading: Heading,
    /// It was verified, or was applied whole and not waited for.
    pub is_good: bool,
    /// `None` if they cannot be unpacked.
    pub objects: Option<Arc<[Arc<Manifest>]>>,
}

impl Record {
    pub fn manifests(&self) -> &[Arc<Manifest>] {
        self.objects.as_deref().unwrap_or_default()
    }

    fn is_of(&self, desired: &Desired) -> bool {
        let heading = &self.heading;
        match (&desired.release, &desired.version) {
            (Some(time), _) => heading.time.to_string() == *time,
            (None, Some(version)) => heading.version.as_ref().is_some_and(|stored| {
                stored.commit.agrees_with(&version.commit) && stored.build() == version.build()
            }),
            (None, None) => desired.image.is_none() || heading.image == desired.image,
        }
    }
}

/// The release that is named, else the version's newest. `records` is newest first.
pub fn record_of<'a>(
    records: &'a [Record],
    desired: &Desired,
    prefers_good: bool,
) -> Option<&'a Record> {
    let fitting = records.iter().filter(|record| record.is_of(desired));
    fitting.min_by_key(|record| prefers_good && !record.is_good)
}

/// Those that go when one more is stored. The last good one always stays.
pub fn expired_records(records: &[Record]) -> Vec<&Record> {
    let last_good = records.iter().position(|record| record.is_good);
    let old = records.iter().enumerate().skip(KEPT_RECORDS - 1);
    old.filter(|(index, _)| Some(*index) != last_good)
        .map(|(_, record)| record)
        .collect()
}
