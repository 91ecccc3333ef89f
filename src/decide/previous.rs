//! Where `mfd rollback --previous` takes each of its groups.

use jiff::Timestamp;

use super::history::History;
use crate::domain::{Stamp, Version};

#[derive(Debug, PartialEq, Eq)]
pub enum Previous<'a> {
    To(&'a Version),
    /// The group does not have this version, which is the one that is undone.
    Unaffected(&'a Version),
    NoWayBack,
}

/// One version is undone, so that groups which have drifted apart do not drift further.
pub fn previous(histories: &[History], now: Timestamp) -> Vec<Previous<'_>> {
    let undone = undone_version(histories);
    let mut all = Vec::new();
    for history in histories {
        let marked = history.newest().map(|newest| &newest.version);
        // Going one further back would pass over a version that has not been tried, or return to
        // the bad one.
        all.push(if let Some(begun) = history.unfinished_rollback() {
            Previous::To(&begun.version)
        } else if let Some(undone) = undone.filter(|undone| !has(history, undone)) {
            Previous::Unaffected(undone)
        } else {
            history
                .last_good(marked, now)
                .map_or(Previous::NoWayBack, |good| Previous::To(&good.version))
        });
    }
    all
}

/// Each group may have a build of its own.
fn has(history: &History, version: &Version) -> bool {
    let has_had_it = history.marks.iter().any(|mark| mark.version == *version);
    history.newest().is_some_and(|newest| {
        newest.version == *version || (newest.version.commit == version.commit && !has_had_it)
    })
}

fn undone_version(histories: &[History]) -> Option<&Version> {
    // A rollback that was cut off has already chosen.
    for history in histories {
        if let Some(begun) = history.unfinished_rollback() {
            return history
                .marks
                .iter()
                .map(|mark| &mark.version)
                .find(|version| **version != begun.version)
                .or(Some(&begun.version));
        }
    }
    // By its first mark anywhere, since a rollback gives an old version a new mark.
    let first_marked = |version: &&Version| -> Option<&Stamp> {
        let marks = histories.iter().flat_map(|history| &history.marks);
        marks
            .filter(|mark| mark.version == **version)
            .map(|mark| &mark.stamp)
            .min()
    };
    histories
        .iter()
        .filter_map(|history| Some(&history.newest()?.version))
        .max_by_key(first_marked)
}
