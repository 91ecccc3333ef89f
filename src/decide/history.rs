use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use serde::Serialize;

use crate::domain::{Claim, Commit, Group, Image, Mark, Record, Stamp, Version};

/// What became of a mark.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum MarkState {
    Verified,
    /// It passed, but its version ran no pod.
    Applied,
    NotWaitedFor,
    /// Its run may still be waiting.
    InProgress,
    /// It was waited for and never seen serving.
    Unverified,
    RolledBack,
}

impl MarkState {
    pub fn is_good(self) -> bool {
        matches!(self, Self::Verified | Self::Applied | Self::NotWaitedFor)
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::Verified => "verified",
            Self::Applied => "applied",
            Self::NotWaitedFor => "not waited for",
            Self::InProgress => "in progress",
            Self::Unverified => "unverified",
            Self::RolledBack => "rolled back",
        }
    }
}

/// One listing of a group's refs.
#[derive(Debug, Clone, Default)]
pub struct History {
    /// Newest first.
    pub marks: Vec<Mark>,
    pub rollbacks: Vec<Mark>,
    pub records: BTreeSet<(Record, Stamp)>,
    /// By the time of their marks: the deadlines that runs have put in place of their claims'.
    pub extensions: BTreeSet<(Stamp, Stamp)>,
    /// The refs of the holds that stand.
    pub holds: Vec<String>,
    /// The refs of the log's entries, oldest first.
    pub log: BTreeSet<String>,
    /// The claims that have been read, by the time that they follow. Reading one costs a request.
    pub claims: BTreeMap<Stamp, Option<Claim>>,
}

impl History {
    pub fn read<'a>(
        group: &Group,
        refs: impl IntoIterator<Item = (&'a String, &'a Commit)>,
    ) -> Self {
        let mut history = Self::default();
        let (hold, log) = (group.hold_ref(), group.log_prefix());
        for (name, commit) in refs {
            history.marks.extend(group.read_tag(name, commit, "deploy"));
            history
                .rollbacks
                .extend(group.read_tag(name, commit, "rollback"));
            history.records.extend(group.read_record(name));
            history.extensions.extend(group.read_extension(name));
            if name.starts_with(&hold) {
                history.holds.push(name.clone());
            } else if name.starts_with(&log) {
                history.log.insert(name.clone());
            }
        }
        history
            .marks
            .sort_by(|a, b| b.stamp.cmp(&a.stamp).then_with(|| a.tag.cmp(&b.tag)));
        history
    }

    pub fn newest(&self) -> Option<&Mark> {
        self.marks.first()
    }

    /// The newest mark, if it is later than `stamp` and asks for something other than `version`.
    pub fn superseding(&self, stamp: &Stamp, version: &Version) -> Option<&Mark> {
        self.newest()
            .filter(|newest| newest.stamp > *stamp && newest.version != *version)
    }

    pub fn rollback_of(&self, commit: &Commit) -> Option<&Mark> {
        self.rollbacks
            .iter()
            .filter(|tag| tag.version.commit == *commit)
            .max_by_key(|tag| &tag.stamp)
    }

    /// A version that was marked again after its rollback has a clean slate.
    pub fn is_rolled_back(&self, version: &Version) -> bool {
        let marked = self
            .marks
            .iter()
            .find(|mark| mark.version == *version)
            .map(|mark| &mark.stamp);
        self.rollbacks
            .iter()
            .any(|tag| tag.version == *version && Some(&tag.stamp) >= marked)
    }

    /// Whether it has failed a check or an alarm, and no run has verified it since.
    pub fn has_failed(&self, version: &Version) -> bool {
        let mut marks = self.marks.iter().filter(|mark| mark.version == *version);
        let judged =
            marks.find(|mark| self.has(Record::Failed, mark) || self.has(Record::Verified, mark));
        judged.is_some_and(|mark| !self.has(Record::Verified, mark))
    }

    pub fn has(&self, record: Record, mark: &Mark) -> bool {
        self.records.contains(&(record, mark.stamp.clone()))
    }

    /// The time in the name of the claim that could have made this mark.
    pub fn claim_before(&self, mark: &Mark) -> Option<&Stamp> {
        self.records
            .range(..(Record::Claim, mark.stamp.clone()))
            .next_back()
            .map(|(_, stamp)| stamp)
    }

    pub fn claim_of(&self, mark: &Mark) -> Option<&Claim> {
        self.claims
            .get(self.claim_before(mark)?)?
            .as_ref()
            .filter(|claim| claim.mark == mark.tag)
    }

    /// The newest verified one, else the newest: the same commit may have been tried again with an
    /// image that failed.
    pub fn best_mark_of(&self, version: &Version) -> Option<&Mark> {
        self.marks
            .iter()
            .filter(|mark| mark.version == *version)
            .min_by_key(|mark| {
                (
                    !self.has(Record::Verified, mark),
                    !self.has(Record::Applied, mark),
                )
            })
    }

    /// By the claims that have been read.
    pub fn image_of(&self, version: &Version) -> Option<&Image> {
        self.claim_of(self.best_mark_of(version)?)?.image.as_ref()
    }

    /// Those that a version was deployed with, by the claims that have been read. An automatic
    /// rollback has the variables of the version that failed.
    pub fn variables_of(&self, version: &Version) -> Option<&BTreeMap<String, String>> {
        let claims = self
            .marks
            .iter()
            .filter(|mark| mark.version == *version)
            .filter_map(|mark| self.claim_of(mark));
        Some(
            &claims
                .min_by_key(|claim| claim.rollback)?
                .recipe
                .as_ref()?
                .vars,
        )
    }

    /// The time of the newest mark that was ever made. Its records outlive a tag that somebody has
    /// deleted.
    pub fn last_stamp(&self) -> Option<&Stamp> {
        let recorded = self
            .records
            .iter()
            .map(|(_, stamp)| stamp)
            .filter(|stamp| **stamp != Stamp::origin());
        recorded
            .chain(self.newest().map(|newest| &newest.stamp))
            .max()
    }

    /// Otherwise a tag has been deleted, or was made while the refs were listed.
    pub fn ends_with_a_mark(&self) -> bool {
        self.last_stamp() == self.newest().map(|newest| &newest.stamp)
    }

    pub fn standing(&self, mark: &Mark, now: Timestamp) -> MarkState {
        let later_rollback = self
            .rollbacks
            .iter()
            .any(|tag| tag.version == mark.version && tag.stamp >= mark.stamp);
        let claim_unread = self
            .claim_before(mark)
            .is_some_and(|stamp| !self.claims.contains_key(stamp));
        if later_rollback {
            MarkState::RolledBack
        } else if self.has(Record::Verified, mark) {
            MarkState::Verified
        } else if self.has(Record::Applied, mark) {
            MarkState::Applied
        } else if self.has(Record::Ended, mark) || self.has(Record::Failed, mark) || claim_unread {
            MarkState::Unverified
        } else {
            match self.claim_of(mark).and_then(|claim| claim.waits_until) {
                None => MarkState::NotWaitedFor,
                Some(until) if now < until || self.is_extended(mark, now) => MarkState::InProgress,
                Some(_) => MarkState::Unverified,
            }
        }
    }

    fn is_extended(&self, mark: &Mark, now: Timestamp) -> bool {
        let now = Stamp::at(now);
        self.extensions
            .iter()
            .any(|(stamp, until)| *stamp == mark.stamp && now < *until)
    }

    /// Of any version but `other_than`: newest first, but those that ran no pod last.
    pub fn good_marks<'a>(
        &'a self,
        other_than: Option<&Version>,
        now: Timestamp,
    ) -> impl Iterator<Item = &'a Mark> {
        let good = self.marks.iter().filter(move |mark| {
            let standing = self.standing(mark, now);
            // Marking it again, with no wait, does not clear a version that has failed.
            let is_known_bad =
                standing == MarkState::NotWaitedFor && self.has_failed(&mark.version);
            Some(&mark.version) != other_than && standing.is_good() && !is_known_bad
        });
        let is_idle = move |mark: &&Mark| self.standing(mark, now) == MarkState::Applied;
        good.clone()
            .filter(move |mark| !is_idle(mark))
            .chain(good.filter(is_idle))
    }

    pub fn last_good(&self, other_than: Option<&Version>, now: Timestamp) -> Option<&Mark> {
        self.good_marks(other_than, now).next()
    }

    /// The newest mark, if it is a rollback whose run meant to wait and has left no verdict.
    pub fn unfinished_rollback(&self) -> Option<&Mark> {
        let is_open = |mark: &&Mark| {
            ![Record::Verified, Record::Applied, Record::Ended]
                .iter()
                .any(|record| self.has(*record, mark))
        };
        self.newest().filter(is_open).filter(|mark| {
            self.claim_of(mark)
                .is_some_and(|claim| claim.rollback && claim.waits_until.is_some())
        })
    }

    /// Whether some run is still trying a version that no run has vouched for.
    pub fn is_on_trial(&self, version: &Version, now: Timestamp) -> bool {
        let standings = || {
            self.marks
                .iter()
                .filter(|mark| mark.version == *version)
                .map(|mark| self.standing(mark, now))
        };
        standings().any(|standing| standing == MarkState::InProgress)
            && !standings().any(MarkState::is_good)
    }

    /// The refs that may go when `keep` marks are to stay. The two newest good versions always
    /// stay, so that a rollback has somewhere to go, and so do rollback tags, which the guards
    /// read.
    pub fn prunable(&self, group: &Group, keep: usize, now: Timestamp) -> Vec<String> {
        let good = self.last_good(None, now);
        let before_it = self.last_good(good.map(|mark| &mark.version), now);
        let stays = |&(index, mark): &(usize, &Mark)| {
            index < keep.max(1) || [good, before_it].contains(&Some(mark))
        };
        let (kept, old): (Vec<_>, Vec<_>) = self.marks.iter().enumerate().partition(stays);
        let is_needed = |(record, stamp): &(Record, Stamp)| {
            kept.iter().any(|(_, mark)| match record {
                Record::Claim => self.claim_before(mark) == Some(stamp),
                _ => mark.stamp == *stamp,
            }) || self.newest().is_none_or(|newest| *stamp >= newest.stamp)
        };
        // Tags go first: a mark that outlived its claim would read as never waited for, and so as
        // good.
        let tags = old.iter().rev().map(|(_, mark)| mark.ref_name());
        let records = self.records.iter().filter(|record| !is_needed(record));
        let extensions = self
            .extensions
            .iter()
            .filter(|(stamp, _)| !is_needed(&(Record::Ended, stamp.clone())));
        tags.chain(records.map(|(record, stamp)| group.record_ref(*record, stamp)))
            .chain(extensions.map(|(stamp, until)| group.extension_ref(stamp, until)))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_extension_keeps_a_mark_in_progress_and_is_pruned_with_it() {
        let group = Group::new("deploy/", "prod");
        let commit = Commit::parse("abc1234").unwrap();
        let at = |hour: u8| {
            format!("2026-12-25T{hour:02}:00:00Z")
                .parse::<Timestamp>()
                .unwrap()
        };
        let mark = |hour| group.deploy_tag(&Version::of(commit.clone()), Stamp::at(at(hour)));
        let extension = group.extension_ref(&mark(1).stamp, &Stamp::at(at(4)));
        let mut names = vec![
            mark(1).ref_name(),
            group.record_ref(Record::Claim, &Stamp::origin()),
            extension.clone(),
        ];
        let history = |names: &[String]| {
            let mut history = History::read(&group, names.iter().map(|name| (name, &commit)));
            let claim = Claim {
                mark: mark(1).tag,
                waits_until: Some(at(2)),
                ..Claim::default()
            };
            history.claims.insert(Stamp::origin(), Some(claim));
            history
        };
        let states = [3, 5].map(|hour| history(&names).standing(&mark(1), at(hour)));
        assert_eq!(states, [MarkState::InProgress, MarkState::Unverified]);
        assert!(
            !history(&names)
                .prunable(&group, 1, at(7))
                .contains(&extension)
        );
        names.push(mark(6).ref_name());
        assert!(
            history(&names)
                .prunable(&group, 1, at(7))
                .contains(&extension)
        );
    }
}
