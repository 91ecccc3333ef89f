//! One group's marks on a remote. Marking is a compare-and-swap built on refs that can only be
//! created: whoever creates the claim named after the newest mark may make the next one.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use backon::Retryable;
use jiff::Timestamp;

use super::group_refs::{GroupRefs, WRITE_RETRIES};
use super::{Draft, Entry, Fault, Remote};
use crate::adapters::http::retries;
use crate::adapters::runner::Console;
use crate::decide::history::{History, MarkState};
use crate::domain::some_of;
use crate::domain::{
    Claim, Commit, Group, Image, Mark, Outcome, Problem, Proof, Record, Stamp, Stored, Version,
};

/// Each lost round is another run's mark, so this bounds how many runs can race.
const MAX_ROUNDS: usize = 100;

pub struct MarkStore {
    pub remote: Rc<dyn Remote>,
    pub group: Group,
    console: Console,
    pub(super) refs: GroupRefs,
    /// The remote takes no ref but the marks themselves.
    is_plain: Cell<bool>,
    /// Claims never change, so each is read once.
    claims: RefCell<BTreeMap<Stamp, Option<Claim>>>,
}

pub struct MarkRequest<'a> {
    pub version: &'a Version,
    /// Its `mark` is filled in for each attempt.
    pub claim: Claim,
    pub clock: &'a dyn Fn() -> Timestamp,
    /// Told of each claim, and the mark that it is for, before it is made.
    pub announce: &'a dyn Fn(&str, &Mark) -> Result<(), Problem>,
    /// Old claims may have been pruned, so winning one proves nothing by itself.
    pub claims_are_pruned: bool,
}

impl MarkStore {
    /// How many marks back the search for a good version reads claims.
    pub const CLAIM_DEPTH: usize = 10;

    pub fn new(remote: Rc<dyn Remote>, group: Group, console: Console) -> Self {
        Self {
            refs: GroupRefs::new(remote.clone(), group.clone()),
            remote,
            group,
            console,
            is_plain: Cell::new(false),
            claims: RefCell::default(),
        }
    }

    /// Another group's ledger on the same remote.
    pub fn for_group(&self, group: Group) -> Self {
        Self::new(self.remote.clone(), group, self.console.clone())
    }

    async fn list(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Problem> {
        self.remote
            .list(prefixes)
            .await
            .map_err(|fault| fault.problem(format!("list the marks on {}", self.remote.name())))
    }

    pub fn history_in(&self, listing: &BTreeMap<String, Commit>) -> History {
        History::read(&self.group, &self.refs.own_part(listing))
    }

    /// The refs of every group with this one's prefix. A pipeline may be long, so its steps share them.
    pub async fn list_with_siblings(&self) -> Result<BTreeMap<String, Commit>, Problem> {
        self.list(&["tags", "mfd"].map(|folder| format!("refs/{folder}/{}", self.group.prefix)))
            .await
    }

    pub async fn list_own(&self) -> Result<BTreeMap<String, Commit>, Problem> {
        self.list(&self.refs.prefixes(true)).await
    }

    /// Marks and rollback tags alone.
    pub async fn tags(&self) -> Result<History, Problem> {
        Ok(self.history_in(&self.list(&self.refs.prefixes(false)).await?))
    }

    pub async fn history(&self) -> Result<History, Problem> {
        Ok(self.history_in(&self.list_own().await?))
    }

    /// With every new mark, record and hold. One that was moved or deleted during this run may be
    /// there as it was.
    pub async fn history_again(&self) -> Result<History, Fault> {
        Ok(self.history_in(&self.remote.relist(&self.refs.prefixes(true)).await?))
    }

    /// Reads the claims of the newest `depth` marks: of all of them, or only where a mark's
    /// standing depends on it.
    pub async fn read_claims(
        &self,
        history: &mut History,
        depth: usize,
        all: bool,
    ) -> Result<(), Problem> {
        let is_open = |mark: &&Mark| {
            all || (history.standing(mark, Timestamp::MIN) == MarkState::Unverified
                && !history.has(Record::Ended, mark))
        };
        let wanted = history
            .marks
            .iter()
            .take(depth)
            .filter(is_open)
            .filter_map(|mark| history.claim_before(mark))
            .cloned()
            .collect();
        self.read_these_claims(history, wanted).await
    }

    pub async fn image_of(&self, version: &Version) -> Result<Option<Image>, Problem> {
        let mut history = self.history().await?;
        let claim = history
            .best_mark_of(version)
            .and_then(|mark| history.claim_before(mark))
            .cloned();
        self.read_these_claims(&mut history, Vec::from_iter(claim))
            .await?;
        Ok(history.image_of(version).cloned())
    }

    pub async fn claim_of(&self, history: &History, mark: &Mark) -> Result<Option<Claim>, Problem> {
        let mut history = history.clone();
        let wanted = Vec::from_iter(history.claim_before(mark).cloned());
        self.read_these_claims(&mut history, wanted).await?;
        Ok(history.claim_of(mark).cloned())
    }

    async fn read_these_claims(
        &self,
        history: &mut History,
        mut wanted: Vec<Stamp>,
    ) -> Result<(), Problem> {
        wanted.retain(|stamp| !self.claims.borrow().contains_key(stamp));
        let names: Vec<String> = wanted
            .iter()
            .map(|stamp| self.group.record_ref(Record::Claim, stamp))
            .collect();
        for ((stamp, name), entry) in wanted
            .into_iter()
            .zip(&names)
            .zip(self.read_many(&names).await?)
        {
            let claim = entry.map(|entry| claim_in(&entry, name)).transpose()?;
            self.claims.borrow_mut().insert(stamp, claim);
        }
        history.claims = self.claims.borrow().clone();
        Ok(())
    }

    /// How the runs of the newest marks have ended, by the times of those marks.
    pub async fn endings(
        &self,
        history: &History,
        depth: usize,
    ) -> Result<BTreeMap<Stamp, Proof>, Problem> {
        let (mut stamps, mut names) = (Vec::new(), Vec::new());
        for mark in history.marks.iter().take(depth) {
            if let Some(record) = [Record::Verified, Record::Applied, Record::Ended]
                .into_iter()
                .find(|record| history.has(*record, mark))
            {
                stamps.push(mark.stamp.clone());
                names.push(self.group.record_ref(record, &mark.stamp));
            }
        }
        let mut endings = BTreeMap::new();
        for ((stamp, name), entry) in stamps
            .into_iter()
            .zip(&names)
            .zip(self.read_many(&names).await?)
        {
            if let Some(note) = entry.and_then(|entry| entry.note) {
                endings.insert(stamp, Proof::read(&note, name)?);
            }
        }
        Ok(endings)
    }

    async fn read_many(&self, names: &[String]) -> Result<Vec<Option<Entry>>, Problem> {
        self.refs.read_many(names).await.map_err(|fault| {
            fault.problem(format!(
                "read {} on {}",
                some_of(names, 1),
                self.remote.name()
            ))
        })
    }

    pub(super) async fn read(&self, name: &str) -> Result<Option<Entry>, Problem> {
        self.refs
            .read(name)
            .await
            .map_err(|fault| fault.problem(format!("read {name} on {}", self.remote.name())))
    }

    pub async fn delete(&self, name: &str) -> Result<(), Problem> {
        self.refs
            .delete(name)
            .await
            .map_err(|fault| fault.problem(format!("delete {name} on {}", self.remote.name())))
    }

    async fn put_tag(&self, mark: &Mark) -> Result<bool, Fault> {
        let found = self
            .refs
            .put(
                &mark.ref_name(),
                &Entry {
                    commit: mark.version.commit.clone(),
                    note: None,
                },
            )
            .await?;
        Ok(found.commit == mark.version.commit)
    }

    pub(super) fn push_problem(&self, fault: Fault, name: &str) -> Problem {
        fault.problem(format!("push {name} to {}", self.remote.name()))
    }

    pub(super) fn mark_problem(&self, fault: Fault, name: &str) -> Problem {
        let help = "the write may have arrived all the same: check the way to the remote, then \
            run again, which completes it";
        let is_unclear = fault.is_unclear();
        let problem = self.push_problem(fault, name);
        if is_unclear {
            Problem {
                help: help.to_owned(),
                ..problem
            }
        } else {
            problem
        }
    }

    /// `vet` sees the listing that the mark will follow, and can refuse.
    pub async fn mark(
        &self,
        request: &MarkRequest<'_>,
        vet: impl AsyncFn(&History) -> Result<(), Problem>,
    ) -> Result<Mark, Problem> {
        for _ in 0..MAX_ROUNDS {
            let history = self.history().await?;
            vet(&history).await?;
            let newest = history.newest();
            // A listing is not one instant, so a record with no tag may also be of a mark that was
            // made meanwhile.
            if !history.ends_with_a_mark() && self.tags().await?.newest() != newest {
                continue;
            }
            let (claim, now) = (request.claim.clone(), (request.clock)());
            let draft =
                Draft::new(self, &history, request.version, claim, now).ok_or_else(|| {
                    let tag = newest.map_or("", |mark| &mark.tag);
                    Problem::new(
                        Outcome::MarkFailed,
                        format!("no mark can follow {tag}, whose time is not a real one"),
                        "delete that tag",
                    )
                })?;
            if self.try_to_mark(request, &draft, &history).await? {
                return Ok(draft.mark);
            }
        }
        Err(Problem::new(
            Outcome::MarkFailed,
            format!(
                "other runs marked {} first, {MAX_ROUNDS} times over",
                self.group.name
            ),
            "run again when they are done",
        ))
    }

    async fn try_to_mark(
        &self,
        request: &MarkRequest<'_>,
        draft: &Draft<'_>,
        history: &History,
    ) -> Result<bool, Problem> {
        let Draft {
            claim_ref,
            claim,
            mark,
            ..
        } = draft;
        (request.announce)(claim_ref, mark)?;
        let refs = draft.refs();
        // If this fails, the single writes below find out why, or that it has arrived after all.
        if let Some(remote) = self.remote.as_atomic()
            && !request.claims_are_pruned
            && self.refs.is_stored_as_named(claim_ref)
            && remote.create_all(&refs).await.is_ok()
        {
            return Ok(true);
        }
        let [new_claim, _] = &refs;
        let refusal = match self.refs.put(claim_ref, &new_claim.entry).await {
            Ok(found) if claim_in(&found, claim_ref).as_ref() == Ok(claim) => None,
            Ok(found) => return self.complete(claim_ref, &found).await.map(|_| false),
            Err(Fault::Refused { message, .. }) => Some(message),
            Err(fault) => return Err(self.mark_problem(fault, claim_ref)),
        };
        if request.claims_are_pruned && refusal.is_none() {
            let now_newest = self.tags().await?.marks.into_iter().next();
            if now_newest.as_ref() != history.newest()
                && self.read(&mark.ref_name()).await?.is_none()
            {
                drop(self.refs.delete(claim_ref).await);
                return Ok(false);
            }
        }
        let is_made = self.put_tag(mark).await;
        match (&is_made, refusal) {
            // Left in place, the claim would have the next run make the mark that was just refused.
            (Err(Fault::Refused { .. }), None) => drop(self.refs.delete(claim_ref).await),
            (Ok(true), Some(refusal)) => {
                self.is_plain.set(true);
                self.console.warn(format!(
                    "{} takes no ref but the marks, so runs that race are not kept in order, and a \
                     mark that failed cannot be told from one that passed\n{refusal}",
                    self.remote.name()
                ));
            }
            _ => {}
        }
        is_made.map_err(|fault| self.mark_problem(fault, &mark.tag))
    }

    /// Makes the mark that a claim is for, in case its run has died.
    async fn complete(&self, claim_ref: &str, found: &Entry) -> Result<Mark, Problem> {
        let tag = format!("refs/tags/{}", claim_in(found, claim_ref)?.mark);
        let mark = self
            .group
            .read_tag(&tag, &found.commit, "deploy")
            .ok_or_else(|| {
                Problem::new(
                    Outcome::MarkFailed,
                    format!("{claim_ref} is not a claim for a mark of this group"),
                    "delete that ref",
                )
            })?;
        self.put_tag(&mark)
            .await
            .map_err(|fault| self.push_problem(fault, &mark.tag))?;
        Ok(mark)
    }

    /// Whether an announced mark became this run's. One that was claimed and not made is made now.
    pub async fn recover(&self, claim_ref: &str, mark: &Mark, run: &str) -> Result<bool, Problem> {
        let Some(found) = self.read(claim_ref).await? else {
            return Ok(self
                .read(&mark.ref_name())
                .await?
                .is_some_and(|tag| tag.commit == mark.version.commit));
        };
        let claim = claim_in(&found, claim_ref)?;
        let is_ours = claim.run == run && claim.mark == mark.tag;
        Ok(is_ours && self.complete(claim_ref, &found).await? == *mark)
    }

    pub async fn record(&self, record: Record, mark: &Mark, proof: &Proof) -> Result<(), Problem> {
        let note = (*proof != Proof::default()).then(|| proof.encode());
        self.put_record(&self.group.record_ref(record, &mark.stamp), mark, note)
            .await
    }

    /// Empty unless the mark was verified on pods whose digests were known.
    pub async fn proof_of(&self, history: &History, mark: &Mark) -> Result<Proof, Problem> {
        if !history.has(Record::Verified, mark) {
            return Ok(Proof::default());
        }
        let name = self.group.record_ref(Record::Verified, &mark.stamp);
        match self.read(&name).await?.and_then(|entry| entry.note) {
            Some(note) => Proof::read(&note, &name),
            None => Ok(Proof::default()),
        }
    }

    /// A claim cannot change, so a later deadline for its mark is a ref of its own.
    pub async fn extend_claim(&self, mark: &Mark, until: Timestamp) -> Result<(), Problem> {
        self.put_record(
            &self.group.extension_ref(&mark.stamp, &Stamp::at(until)),
            mark,
            None,
        )
        .await
    }

    async fn put_record(
        &self,
        name: &str,
        mark: &Mark,
        note: Option<String>,
    ) -> Result<(), Problem> {
        if self.is_plain.get() {
            return Ok(());
        }
        let entry = Entry {
            commit: mark.version.commit.clone(),
            note,
        };
        match self.refs.put(name, &entry).await {
            Ok(_) => Ok(()),
            Err(fault) => Err(self.push_problem(fault, name)),
        }
    }

    pub async fn tag_rolled_back(&self, bad: &Version, stamp: Stamp) -> Result<(), Problem> {
        let tag = self.group.rollback_tag(bad, stamp);
        self.put_tag(&tag)
            .await
            .map(drop)
            .map_err(|fault| self.push_problem(fault, &tag.tag))
    }

    /// A slower run may move the ref after a newer one did, so each run checks its move against the
    /// marks.
    pub async fn move_follower(&self, name: &str, mark: &Mark) -> Result<(), Problem> {
        let mut followed = mark.clone();
        for _ in 0..MAX_ROUNDS {
            let force = || self.remote.force(name, &followed.version.commit);
            force
                .retry(retries(WRITE_RETRIES))
                .when(Fault::is_unclear)
                .await
                .map_err(|fault| self.push_problem(fault, name))?;
            match self.tags().await?.newest() {
                // A listing may lag, and lack even this run's own mark.
                Some(newest)
                    if newest.stamp > followed.stamp
                        && newest.version.commit != followed.version.commit =>
                {
                    followed = newest.clone()
                }
                _ => break,
            }
        }
        Ok(())
    }
}

fn claim_in(entry: &Entry, name: &str) -> Result<Claim, Problem> {
    Claim::read(entry.note.as_deref().unwrap_or_default(), name)
}
