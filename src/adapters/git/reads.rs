//! How the git program lists and reads refs, for many steps at once.

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;

use backon::Retryable;

use super::program::RETRIES;
use super::{Entry, Fault, GitProgram, listing};
use crate::adapters::http::retries;
use crate::domain::Commit;

/// Beyond this many, git spends longer on matching the patterns than it saves.
pub(super) const MAX_PREFIXES: usize = 16;
/// git matches each name that it is to fetch against all of the others.
const MAX_FETCHED: usize = 200;

pub(super) fn union(requests: &[Rc<Vec<String>>]) -> BTreeSet<&str> {
    let names = requests.iter().flat_map(|names| names.iter());
    names.map(String::as_str).collect()
}

impl GitProgram {
    pub(super) async fn list_with_others(
        &self,
        prefixes: &[String],
    ) -> Result<BTreeMap<String, Commit>, Fault> {
        let list = async |requests: &[Rc<Vec<String>>]| {
            let mut all: BTreeSet<String> =
                union(requests).into_iter().map(str::to_owned).collect();
            if all.len() > MAX_PREFIXES {
                let top_folder = |prefix: &String| prefix.split_inclusive('/').take(2).collect();
                all = all.iter().map(top_folder).collect();
            }
            let all = Vec::from_iter(all);
            (|| self.list_once(&all))
                .retry(retries(RETRIES))
                .when(Fault::is_unclear)
                .await
        };
        let answer = self.listings.ask(prefixes.to_vec(), list).await;
        let refs = answer.as_ref().as_ref().map_err(Fault::clone)?;
        Ok(listing::under(refs, prefixes))
    }

    /// The remote sends every ref, or with `--tags` every tag, and git applies the patterns here.
    /// Only `fetch` passes prefixes on, but it downloads what the refs point at: from a remote that
    /// cannot filter, the whole repository.
    async fn list_once(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        let patterns: Vec<String> = prefixes.iter().map(|prefix| format!("{prefix}*")).collect();
        let mut args = vec!["ls-remote"];
        if prefixes
            .iter()
            .all(|prefix| prefix.starts_with("refs/tags/"))
        {
            args.push("--tags");
        }
        args.push("origin");
        args.extend(patterns.iter().map(String::as_str));
        Ok(listing::parse(&self.git(&args, "").await?, prefixes))
    }

    pub(super) async fn read_with_others(
        &self,
        names: &[String],
    ) -> Result<Vec<Option<Entry>>, Fault> {
        if names.is_empty() {
            return Ok(Vec::new());
        }
        let read = async |requests: &[Rc<Vec<String>>]| {
            let mut entries = BTreeMap::new();
            for names in Vec::from_iter(union(requests)).chunks(MAX_FETCHED) {
                if let Some(found) = self.fetch_entries(names).await? {
                    entries.extend(found);
                    continue;
                }
                if names.len() == 1 {
                    continue;
                }
                // The remote lacks one of them, and git then fetches none.
                for name in names {
                    entries.extend(self.fetch_entries(&[name]).await?.unwrap_or_default());
                }
            }
            Ok(entries)
        };
        let answer = self.readings.ask(names.to_vec(), read).await;
        let entries = answer.as_ref().as_ref().map_err(Fault::clone)?;
        Ok(names
            .iter()
            .map(|name| entries.get(name).cloned())
            .collect())
    }

    /// `None` if the remote lacks any of the refs.
    async fn fetch_entries(
        &self,
        names: &[&str],
    ) -> Result<Option<BTreeMap<String, Entry>>, Fault> {
        let refspecs = Vec::from_iter(names.iter().map(|name| format!("+{name}:{name}")));
        if !self.fetch_all(&refspecs).await? {
            return Ok(None);
        }
        let mut args = vec![
            "for-each-ref",
            "--format=%(refname)%00%(objectname)%00%(*objectname)%00%(contents)%00",
        ];
        args.extend(names);
        let listing = self.git(&args, "").await?;
        let fields: Vec<&str> = listing.split('\0').collect();
        let mut found = BTreeMap::new();
        for entry in fields.chunks_exact(4) {
            let (commit, note) = match entry[2] {
                "" => (entry[1], None),
                peeled => (peeled, Some(entry[3].trim().to_owned())),
            };
            if let Some(commit) = Commit::parse(commit) {
                found.insert(entry[0].trim().to_owned(), Entry { commit, note });
            }
        }
        Ok(Some(found))
    }
}
