//! One group's refs on a remote. Only this file knows that a remote which refuses `refs/mfd/` has
//! them as tags, and that some are under the group's former names.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use backon::Retryable;

use super::{Entry, Fault, Remote};
use crate::adapters::http::retries;
use crate::domain::{Commit, Group};

pub const WRITE_RETRIES: usize = 4;

pub struct GroupRefs {
    remote: Rc<dyn Remote>,
    group: Group,
    /// Unknown until the first listing. Once one record is a tag, all runs make tags, so that they
    /// still race for the same claim.
    uses_tags: Cell<Option<bool>>,
    /// Where the records of its former names really are, by the last listing.
    inherited: RefCell<BTreeMap<String, String>>,
}

impl GroupRefs {
    pub fn new(remote: Rc<dyn Remote>, group: Group) -> Self {
        Self {
            remote,
            group,
            uses_tags: Cell::new(None),
            inherited: RefCell::default(),
        }
    }

    /// What the names of the group's refs start with.
    pub fn prefixes(&self, with_records: bool) -> Vec<String> {
        let mut prefixes = Vec::new();
        for group in [self.group.clone()].into_iter().chain(self.group.former()) {
            prefixes.push(group.tags_prefix());
            if with_records {
                prefixes.push(group.records_prefix());
            }
        }
        prefixes
    }

    /// The group's part of a listing, under the names that the rest of mfd knows.
    pub fn own_part(&self, listing: &BTreeMap<String, Commit>) -> BTreeMap<String, Commit> {
        let mut refs = BTreeMap::new();
        let mut uses_tags = self.uses_tags.get() == Some(true);
        let mut inherited = Vec::new();
        for prefix in self.prefixes(true) {
            for (name, commit) in listing
                .range(prefix.clone()..)
                .take_while(|(name, _)| name.starts_with(&prefix))
            {
                if let Some(record) = self.group.inherited_record(name) {
                    inherited.push((record, name, commit));
                    continue;
                }
                let record = self.group.as_record(name);
                uses_tags |= record.is_some();
                refs.insert(record.unwrap_or_else(|| name.clone()), commit.clone());
            }
        }
        self.uses_tags.set(Some(uses_tags));
        self.inherited
            .borrow_mut()
            .retain(|record, _| !refs.contains_key(record));
        for (record, name, commit) in inherited {
            refs.entry(record.clone()).or_insert_with(|| {
                self.inherited.borrow_mut().insert(record, name.clone());
                commit.clone()
            });
        }
        refs
    }

    fn inherited_as(&self, name: &str) -> Option<String> {
        self.inherited.borrow().get(name).cloned()
    }

    /// By the last listing.
    pub fn is_stored_as_named(&self, name: &str) -> bool {
        self.inherited_as(name).is_none() && self.possible_tag(name).is_none()
    }

    fn possible_tag(&self, name: &str) -> Option<String> {
        if self.uses_tags.get() == Some(false) {
            return None;
        }
        self.group.as_tag(name)
    }

    pub async fn read(&self, name: &str) -> Result<Option<Entry>, Fault> {
        if let Some(former) = self.inherited_as(name) {
            return self.remote.read(&former).await;
        }
        if let Some(tag) = self.possible_tag(name)
            && let Some(found) = self.remote.read(&tag).await?
        {
            return Ok(Some(found));
        }
        self.remote.read(name).await
    }

    /// For refs of the last listing.
    pub async fn read_many(&self, names: &[String]) -> Result<Vec<Option<Entry>>, Fault> {
        if self.uses_tags.get() == Some(false) {
            let real: Vec<String> = names
                .iter()
                .map(|name| self.inherited_as(name).unwrap_or_else(|| name.clone()))
                .collect();
            return self.remote.read_many(&real).await;
        }
        let mut entries = Vec::new();
        for name in names {
            entries.push(self.read(name).await?);
        }
        Ok(entries)
    }

    /// Creates a ref unless it exists, and returns what it holds.
    pub async fn put(&self, name: &str, entry: &Entry) -> Result<Entry, Fault> {
        // A run under the former name may have died after its claim.
        if let Some(former) = self.inherited_as(name) {
            return self.create(&former, entry).await;
        }
        let Some(tag) = self.group.as_tag(name) else {
            return self.create(name, entry).await;
        };
        if self.uses_tags.get() == Some(true) {
            return self.create(&tag, entry).await;
        }
        match self.create(name, entry).await {
            Err(refusal @ Fault::Refused { .. }) => match self.create(&tag, entry).await {
                Ok(found) => {
                    self.uses_tags.set(Some(true));
                    Ok(found)
                }
                Err(Fault::Refused { .. }) => Err(refusal),
                unclear => unclear,
            },
            other => other,
        }
    }

    /// A failure is believed only after reading back.
    async fn create(&self, name: &str, entry: &Entry) -> Result<Entry, Fault> {
        let attempt = || async {
            let Err(fault) = self.remote.create(name, entry).await else {
                return Ok(entry.clone());
            };
            match self.remote.read(name).await {
                Ok(Some(found)) => Ok(found),
                _ => Err(fault),
            }
        };
        attempt
            .retry(retries(WRITE_RETRIES))
            .when(Fault::is_unclear)
            .await
    }

    pub async fn delete(&self, name: &str) -> Result<(), Fault> {
        let delete = async |name: &str| {
            let attempt = || self.remote.delete(name);
            attempt
                .retry(retries(WRITE_RETRIES))
                .when(Fault::is_unclear)
                .await
        };
        if let Some(former) = self.inherited_as(name) {
            return delete(&former).await;
        }
        if let Some(tag) = self.possible_tag(name) {
            delete(&tag).await?;
            if self.remote.read(name).await?.is_none() {
                return Ok(());
            }
        }
        delete(name).await
    }
}
