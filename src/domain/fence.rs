//! An annotation that keeps an older run from overwriting a newer one.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::{Cause, Outcome, Problem, Stamp, Stored};

const LAST_WRITER: &str = "mfd/fence";
/// Followed by an owner's slug, for each owner but the last to write.
const OTHER_OWNER: &str = "mfd/fence.";
const CREATOR: &str = "mfd/created";

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fence {
    /// Times order the marks of one owner only.
    #[serde(rename = "group")]
    pub owner: String,
    pub time: Stamp,
}

impl Stored for Fence {
    const NAME: &str = "fence";
    const FORMAT: u32 = 1;
}

impl Fence {
    /// A label's value for an owner: readable, and unique by an FNV-1a hash, which no release may
    /// change.
    pub fn slug(owner: &str) -> String {
        let hash = owner.bytes().fold(0x811c_9dc5_u32, |hash, byte| {
            (hash ^ u32::from(byte)).wrapping_mul(0x0100_0193)
        });
        let words: Vec<&str> = owner
            .split(|c: char| !c.is_ascii_alphanumeric())
            .filter(|word| !word.is_empty())
            .collect();
        format!(
            "{:.40}-{hash:08x}",
            format!("mfd-{}", words.join("-").to_lowercase())
        )
    }

    /// `written` is the time of this owner's last write to the object.
    pub fn check(&self, written: Option<&Stamp>, label: &str) -> Result<(), Problem> {
        match written {
            Some(newer) if *newer > self.time => Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!("a newer run ({newer}) has already written to {label}"),
            )),
            _ => Ok(()),
        }
    }
}

/// All that mfd's annotations say about one object.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Fences {
    /// One for each owner.
    pub owners: Vec<Fence>,
    /// The owner whose values the object has. `None` once that one has dropped it.
    pub last_writer: Option<String>,
    /// That of the release that created the object, and did not merely adopt it.
    pub creator: Option<Fence>,
}

impl Fences {
    pub fn is_annotation(key: &str) -> bool {
        key == LAST_WRITER || key == CREATOR || key.starts_with(OTHER_OWNER)
    }

    /// `label` names the object.
    pub fn on(object: &Value, label: &str) -> Result<Self, Problem> {
        let mut fences = Self::default();
        for (key, text) in object["metadata"]["annotations"]
            .as_object()
            .into_iter()
            .flatten()
        {
            let Some(text) = text
                .as_str()
                .filter(|text| Self::is_annotation(key) && !text.is_empty())
            else {
                continue;
            };
            let fence = Fence::read(text, &format!("the annotation {key} of {label}"))?;
            match key.as_str() {
                CREATOR => fences.creator = Some(fence),
                LAST_WRITER => {
                    fences.last_writer = Some(fence.owner.clone());
                    fences.owners.push(fence);
                }
                _ => fences.owners.insert(0, fence),
            }
        }
        Ok(fences)
    }

    /// With what an owner wrote under its former names as its own.
    pub fn renamed(mut self, former: &[String], owner: &str) -> Self {
        for fence in self.owners.iter_mut().chain(&mut self.creator) {
            if former.contains(&fence.owner) {
                owner.clone_into(&mut fence.owner);
            }
        }
        if let Some(last) = &mut self.last_writer
            && former.contains(last)
        {
            owner.clone_into(last);
        }
        let newest = self
            .owners
            .iter()
            .filter(|fence| fence.owner == owner)
            .max_by_key(|fence| &fence.time)
            .cloned();
        self.owners
            .retain(|fence| fence.owner != owner || Some(fence) == newest.as_ref());
        self
    }

    pub fn owners_beside(&self, owner: &str) -> impl Iterator<Item = String> {
        self.owners
            .iter()
            .filter(move |fence| fence.owner != owner)
            .map(|fence| fence.owner.clone())
    }

    /// When an owner last wrote the object.
    pub fn written_by(&self, owner: &str) -> Option<&Stamp> {
        let fence = self.owners.iter().rfind(|fence| fence.owner == owner)?;
        Some(&fence.time)
    }

    pub fn created_by(&self, owner: &str) -> Option<&Stamp> {
        let creator = self
            .creator
            .as_ref()
            .filter(|creator| creator.owner == owner)?;
        Some(&creator.time)
    }

    pub fn was_last_written_by(&self, owner: &str) -> bool {
        self.last_writer.as_deref() == Some(owner)
    }

    pub fn has_owner_beside(&self, owner: &str) -> bool {
        self.owners
            .iter()
            .chain(&self.creator)
            .any(|fence| fence.owner != owner)
    }

    pub fn with(mut self, fence: &Fence) -> Self {
        self.owners.retain(|other| other.owner != fence.owner);
        self.owners.push(fence.clone());
        self.last_writer = Some(fence.owner.clone());
        self
    }

    pub fn without(mut self, owner: &str) -> Self {
        self.owners.retain(|fence| fence.owner != owner);
        self.last_writer.take_if(|last| last == owner);
        self.creator.take_if(|creator| creator.owner == owner);
        self
    }

    /// In place of whatever fences the annotations have.
    pub fn write_to(&self, annotations: &mut Value) {
        if let Some(annotations) = annotations.as_object_mut() {
            annotations.retain(|key, _| !Self::is_annotation(key));
        }
        let mut all = BTreeMap::new();
        for fence in &self.owners {
            let key = if self.was_last_written_by(&fence.owner) {
                LAST_WRITER.to_owned()
            } else {
                format!("{OTHER_OWNER}{}", Fence::slug(&fence.owner))
            };
            all.insert(key, fence);
        }
        all.extend(
            self.creator
                .iter()
                .map(|creator| (CREATOR.to_owned(), creator)),
        );
        for (key, fence) in all {
            annotations[key] = fence.encode().into();
        }
    }
}
