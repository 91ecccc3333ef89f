//! One group's refs on a remote. A remote that refuses `refs/mfd/` has them as tags, which only
//! this file knows.

use std::cell::Cell;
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
}

impl GroupRefs {
    pub fn new(remote: Rc<dyn Remote>, group: Group) -> Self {
        Self {
            remote,
            group,
            uses_tags: Cell::new(None),
        }
    }

    pub async fn list(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        let mut refs = BTreeMap::new();
        let mut uses_tags = self.uses_tags.get() == Some(true);
        for (name, commit) in self.remote.list(prefixes).await? {
            let record = self.group.as_record(&name);
            uses_tags |= record.is_some();
            refs.insert(record.unwrap_or(name), commit);
        }
        self.uses_tags.set(Some(uses_tags));
        Ok(refs)
    }

    fn possible_tag(&self, name: &str) -> Option<String> {
        if self.uses_tags.get() == Some(false) {
            return None;
        }
        self.group.as_tag(name)
    }

    pub async fn read(&self, name: &str) -> Result<Option<Entry>, Fault> {
        if let Some(tag) = self.possible_tag(name)
            && let Some(found) = self.remote.read(&tag).await?
        {
            return Ok(Some(found));
        }
        self.remote.read(name).await
    }

    /// Creates a ref unless it exists, and returns what it holds.
    pub async fn put(&self, name: &str, entry: &Entry) -> Result<Entry, Fault> {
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
        if let Some(tag) = self.possible_tag(name) {
            delete(&tag).await?;
            if self.remote.read(name).await?.is_none() {
                return Ok(());
            }
        }
        delete(name).await
    }
}
