use std::fmt;

use jiff::civil::DateTime;
use jiff::tz::Offset;
use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};

const FORMAT: &str = "%Y%m%dT%H%M%S";

/// A mark's time, `20261225T093000` in UTC. Stamps compare as text, as they do in PaaSTA.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Stamp(String);

impl Stamp {
    pub const LENGTH: usize = 15;

    /// Stands for the mark before a group's first.
    pub fn origin() -> Self {
        Self("00000000T000000".to_owned())
    }

    pub fn parse(text: &str) -> Option<Self> {
        let fits = |(index, byte): (usize, u8)| {
            if index == 8 {
                byte == b'T'
            } else {
                byte.is_ascii_digit()
            }
        };
        (text.len() == Self::LENGTH && text.bytes().enumerate().all(fits))
            .then(|| Self(text.to_owned()))
    }

    pub fn at(time: Timestamp) -> Self {
        Self(time.strftime(FORMAT).to_string())
    }

    /// `now`, or one second after `newest` if that is later: a slow clock must not make a mark that
    /// loses. `None` when `newest` is in the future and is no real time.
    pub fn next(now: Timestamp, newest: Option<&Self>) -> Option<Self> {
        let stamp = Self::at(now);
        match newest {
            Some(newest) if *newest >= stamp => Some(Self::at(
                newest
                    .time()?
                    .checked_add(SignedDuration::from_secs(1))
                    .ok()?,
            )),
            _ => Some(stamp),
        }
    }

    /// Like [`Self::next`], for a time that no tag will hold.
    pub fn following(now: Timestamp, newest: Option<&Self>) -> Self {
        Self::next(now, newest).unwrap_or_else(|| Self::at(now))
    }

    pub fn time(&self) -> Option<Timestamp> {
        Offset::UTC
            .to_timestamp(DateTime::strptime(FORMAT, &self.0).ok()?)
            .ok()
    }
}

impl TryFrom<String> for Stamp {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(&text).ok_or_else(|| format!("`{text}` is not a mark's time"))
    }
}

impl fmt::Display for Stamp {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}
