//! What mfd keeps on a remote or in a cluster: one line of JSON that states its format.

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use super::{Outcome, Problem};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum FormatError {
    Newer(u32),
    Damaged,
}

#[derive(Deserialize)]
struct Header {
    format: u32,
}

/// Each kind of stored data has a format number of its own. Fields that a later release adds
/// within one format are passed over.
pub trait Stored: Serialize + DeserializeOwned {
    const NAME: &str;
    /// The one that is written. All earlier ones are read too.
    const FORMAT: u32;

    fn encode(&self) -> String {
        let mut fields = serde_json::json!(self);
        fields["format"] = Self::FORMAT.into();
        fields.to_string()
    }

    fn decode(text: &str) -> Result<Self, FormatError> {
        let line = text.lines().next().unwrap_or_default();
        let Header { format } = serde_json::from_str(line).map_err(|_| FormatError::Damaged)?;
        if format > Self::FORMAT {
            return Err(FormatError::Newer(format));
        }
        serde_json::from_str(line).map_err(|_| FormatError::Damaged)
    }

    /// Data that cannot be read is never taken as absent: it may be what forbids the next write.
    /// `origin` says where it is kept.
    fn read(text: &str, origin: &str) -> Result<Self, Problem> {
        let (name, known) = (Self::NAME, Self::FORMAT);
        Self::decode(text).map_err(|error| match error {
            FormatError::Newer(format) => Problem::new(
                Outcome::Refused,
                format!(
                    "{origin} is a {name} in format {format}, and this mfd reads up to format \
                     {known}"
                ),
                "upgrade mfd",
            ),
            FormatError::Damaged => Problem::new(
                Outcome::Refused,
                format!("{origin} is not a {name} that this mfd can read"),
                "delete it, if it was not written by mfd",
            ),
        })
    }
}
