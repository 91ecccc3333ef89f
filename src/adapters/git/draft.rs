//! A mark that is yet to be made, with its claim. One atomic write can make those of several groups,
//! and the claims in it order racing runs as single ones do.

use std::cell::Cell;

use backon::Retryable;
use jiff::Timestamp;

use super::group_refs::WRITE_RETRIES;
use super::{AtomicRemote, Entry, Fault, MarkStore, NewRef};
use crate::adapters::http::retries;
use crate::decide::history::History;
use crate::domain::{Claim, Mark, Problem, Record, Stamp, Stored, Version, some_of};

pub struct Draft<'a> {
    store: &'a MarkStore,
    /// Whoever creates it may make the mark.
    pub(super) claim_ref: String,
    pub(super) claim: Claim,
    pub mark: Mark,
}

impl<'a> Draft<'a> {
    /// `history` is the group's latest listing. `None` if no time can follow its last.
    pub(super) fn new(
        store: &'a MarkStore,
        history: &History,
        version: &Version,
        claim: Claim,
        now: Timestamp,
    ) -> Option<Self> {
        let (group, last) = (&store.group, history.last_stamp());
        let mark = group.deploy_tag(version, Stamp::next(now, last)?);
        Some(Self {
            store,
            claim_ref: group.record_ref(Record::Claim, last.unwrap_or(&Stamp::origin())),
            claim: Claim {
                mark: mark.tag.clone(),
                ..claim
            },
            mark,
        })
    }

    /// `None` if the group needs more care than one write gives.
    pub fn for_a_batch(
        store: &'a MarkStore,
        history: &History,
        version: &Version,
        claim: Claim,
    ) -> Option<Self> {
        let draft = Self::new(store, history, version, claim, Timestamp::now())?;
        (history.ends_with_a_mark() && store.refs.is_stored_as_named(&draft.claim_ref))
            .then_some(draft)
    }

    /// The claim and the mark.
    pub(super) fn refs(&self) -> [NewRef; 2] {
        let new = |name, note| NewRef {
            name,
            entry: Entry {
                commit: self.mark.version.commit.clone(),
                note,
            },
        };
        [
            new(self.claim_ref.clone(), Some(self.claim.encode())),
            new(self.mark.ref_name(), None),
        ]
    }

    /// Makes all of the marks, or none and returns `false`. An error leaves that open.
    pub async fn make_all(remote: &dyn AtomicRemote, drafts: &[Self]) -> Result<bool, Problem> {
        let refs = Vec::from_iter(drafts.iter().flat_map(Self::refs));
        let is_in_doubt = Cell::new(false);
        let attempt = || async {
            let Err(fault) = remote.create_all(&refs).await else {
                return Ok(true);
            };
            if fault.is_unclear() {
                is_in_doubt.set(true);
            } else if !is_in_doubt.get() {
                return Ok(false);
            }
            match Self::are_made(drafts).await {
                Some(true) => Ok(true),
                // A write that has had no answer may yet arrive.
                Some(false) if !fault.is_unclear() => Ok(false),
                _ => Err(fault),
            }
        };
        let made = attempt
            .retry(retries(WRITE_RETRIES))
            .when(Fault::is_unclear)
            .await;
        made.map_err(
            |(Fault::Unclear(message) | Fault::Refused { message, .. })| {
                let tags = some_of(drafts.iter().map(|draft| &draft.mark.tag), 3);
                drafts[0].store.mark_problem(Fault::Unclear(message), &tags)
            },
        )
    }

    /// `None` if the remote does not say, or has only some of them.
    async fn are_made(drafts: &[Self]) -> Option<bool> {
        for (index, draft) in drafts.iter().enumerate() {
            let is_made = draft
                .store
                .recover(&draft.claim_ref, &draft.mark, &draft.claim.run);
            if !is_made.await.ok()? {
                return (index == 0).then_some(false);
            }
        }
        Some(true)
    }
}
