//! The words that every other module shares.

mod ask;
mod cause;
mod control;
mod evidence;
mod image;
mod outcome;
mod problem;
mod reading;
mod secret;
mod target;
pub mod time;
mod version;
mod view;
mod want;

pub use ask::{Ask, Sender, is_email, is_member_id};
pub use cause::Cause;
pub use control::{Alarm, Control};
pub use evidence::{Evidence, Finding, LogExcerpt, LogSource};
pub use image::Image;
pub use outcome::Outcome;
pub use problem::{Place, Problem, did_you_mean};
pub use reading::{AlarmView, Health, Reading};
pub use secret::Secret;
pub use target::{
    Criteria, Kind, Resource, Selection, StatusRule, StatusRules, Target, WorkloadRef,
};
pub use time::Moment;
pub use version::{Commit, Version};
pub use view::{Limit, TargetView, Verdict, VersionCount, WorkloadView};
pub use want::{Snapshot, Want};

/// `1 pod`, `2 pods`.
pub fn count(number: impl TryInto<u64>, noun: &str) -> String {
    match number.try_into().unwrap_or(u64::MAX) {
        1 => format!("1 {noun}"),
        number => format!("{number} {noun}s"),
    }
}

/// The first `most` items, then how many were left out.
pub fn some_of<T: AsRef<str>>(items: impl IntoIterator<Item = T>, most: usize) -> String {
    let mut items = items.into_iter();
    let shown: Vec<String> = items
        .by_ref()
        .take(most)
        .map(|item| item.as_ref().to_owned())
        .collect();
    match items.count() {
        0 => shown.join(", "),
        rest => format!("{} and {rest} more", shown.join(", ")),
    }
}

/// Cuts text to at most `bytes`, marking the cut.
pub fn clip(text: &str, bytes: usize) -> String {
    if text.len() <= bytes {
        return text.to_owned();
    }
    format!(
        "{}…",
        &text[..text.floor_char_boundary(bytes.saturating_sub('…'.len_utf8()))]
    )
}
