//! The messages of the tag objects under `refs/mfd/`: one line of JSON with a format version.

use jiff::Timestamp;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::domain::Image;

const FORMAT: u32 = 1;

/// One run's right to make the next mark. The tag object points at the commit to be marked.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Claim {
    /// The name of the tag to be made.
    pub mark: String,
    /// Unique to one run of mfd.
    pub run: String,
    pub actor: String,
    pub url: Option<String>,
    /// The time by which the run will have a verdict. Absent when it does not wait.
    pub waits_until: Option<Timestamp>,
    pub rollback: bool,
    /// The exact image, where the run had one. A tag such as a build number cannot be worked out from the commit.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub image: Option<Image>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Hold {
    pub actor: String,
    pub reason: String,
    pub since: Timestamp,
}

#[derive(Serialize, Deserialize)]
struct Versioned<T> {
    format: u32,
    #[serde(flatten)]
    body: T,
}

pub fn encode(body: &impl Serialize) -> String {
    serde_json::json!(Versioned {
        format: FORMAT,
        body
    })
    .to_string()
}

/// `None` for anything but this format. Fields that a later release adds are passed over.
pub fn decode<T: DeserializeOwned>(message: &str) -> Option<T> {
    let note: Versioned<T> = serde_json::from_str(message.lines().next()?).ok()?;
    (note.format == FORMAT).then_some(note.body)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn format_1_stays_readable() {
        let claim = r#"{"format":1,"mark":"paasta-prod-20261225T100000-deploy","run":"r1","actor":"ci","url":null,"waits_until":"2026-12-25T10:30:00Z","rollback":false}"#;
        let claim: Claim = decode(claim).unwrap();
        assert_eq!(
            (claim.mark.as_str(), claim.waits_until),
            (
                "paasta-prod-20261225T100000-deploy",
                "2026-12-25T10:30:00Z".parse().ok()
            )
        );
        let hold: Hold = decode(r#"{"format":1,"actor":"ci","reason":"freeze","since":"2026-12-25T10:00:00Z","later":1}"#).unwrap();
        assert_eq!(hold.reason, "freeze");
    }

    #[test]
    fn a_later_format_is_not_guessed_at() {
        assert_eq!(
            decode::<Hold>(
                r#"{"format":2,"actor":"ci","reason":"","since":"2026-12-25T10:00:00Z"}"#
            ),
            None
        );
    }
}
