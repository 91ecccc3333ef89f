//! Lists refs again before each batch of marks. `git ls-remote` is sent all of the remote's refs,
//! and `git fetch` only those that it asks for. So a fetch asks whether any is new, which is rare.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use super::coalescer::Coalescer;
use super::reads::{MAX_PREFIXES, union};
use super::{Fault, GitProgram, Remote, listing};
use crate::domain::Commit;

/// git matches each ref against each that it is to leave out.
const MAX_LEFT_OUT: usize = 1000;

type Refs = BTreeMap<String, Commit>;

pub(super) struct Relistings {
    calls: Coalescer<Vec<String>, Result<Refs, Fault>>,
    /// Of all groups, since the later batches will ask for theirs.
    known: RefCell<Option<Refs>>,
}

impl Relistings {
    pub fn new() -> Self {
        Self {
            calls: Coalescer::new(1),
            known: RefCell::default(),
        }
    }

    fn known_under(&self, prefixes: &[String]) -> Option<Refs> {
        Some(listing::under(self.known.borrow().as_ref()?, prefixes))
    }
}

impl GitProgram {
    pub(super) async fn relist_with_others(&self, prefixes: &[String]) -> Result<Refs, Fault> {
        let relist = async |requests: &[Rc<Vec<String>>]| {
            let prefixes = Vec::from_iter(union(requests).into_iter().map(str::to_owned));
            if let Some(known) = self.relistings.known_under(&prefixes)
                && self.has_only(&known, &prefixes).await
            {
                return Ok(known);
            }
            let all = self
                .list(&["refs/tags/", "refs/mfd/"].map(str::to_owned))
                .await?;
            let asked_for = listing::under(&all, &prefixes);
            self.relistings.known.replace(Some(all));
            Ok(asked_for)
        };
        let answer = self.relistings.calls.ask(prefixes.to_vec(), relist).await;
        let refs = answer.as_ref().as_ref().map_err(Fault::clone)?;
        Ok(listing::under(refs, prefixes))
    }

    /// Whether the remote has no other ref that starts with one of the prefixes. `false` in doubt.
    async fn has_only(&self, known: &Refs, prefixes: &[String]) -> bool {
        if prefixes.len() > MAX_PREFIXES || known.len() > MAX_LEFT_OUT {
            return false;
        }
        let mut refspecs = String::new();
        for prefix in prefixes {
            refspecs += &format!("+{prefix}*:refs/added/{prefix}*\n");
        }
        for name in known.keys() {
            refspecs += &format!("^{name}\n");
        }
        self.matches_nothing(&refspecs).await
    }
}
