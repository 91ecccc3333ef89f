use std::fmt;

use serde::{Deserialize, Serialize};

/// A commit id in lower case, whole or abbreviated to 7 or more digits.
#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Commit(String);

impl Commit {
    pub fn parse(text: &str) -> Option<Self> {
        let hex =
            (7..=64).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_hexdigit());
        hex.then(|| Self(text.to_ascii_lowercase()))
    }

    /// Also takes 4 to 6 digits, as PaaSTA does. Those are too few to match on, so a remote must
    /// complete them.
    pub fn abbreviated(text: &str) -> Option<Self> {
        let is_hex = text.bytes().all(|byte| byte.is_ascii_hexdigit());
        (is_hex && (4..=64).contains(&text.len())).then(|| Self(text.to_ascii_lowercase()))
    }

    /// Every token of an image tag or a label that could be a commit. `git describe` puts a `g`
    /// before it.
    pub fn tokens(text: &str) -> impl Iterator<Item = Self> {
        text.split(|c: char| !c.is_ascii_alphanumeric())
            .filter_map(|token| {
                let bare = ["git", "sha", "g"]
                    .iter()
                    .find_map(|prefix| token.strip_prefix(prefix));
                Self::parse(bare.unwrap_or(token))
            })
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn short(&self) -> &str {
        self.0.get(..7).unwrap_or(&self.0)
    }

    pub fn is_whole(&self) -> bool {
        matches!(self.0.len(), 40 | 64)
    }

    /// Dates and build numbers are hex digits too. Seven digits are more likely a short commit, as
    /// one in 27 is.
    pub fn could_be_a_number(&self) -> bool {
        !self.is_whole() && self.0.len() != 7 && self.is_all_digits()
    }

    pub fn is_all_digits(&self) -> bool {
        self.0.bytes().all(|byte| byte.is_ascii_digit())
    }

    /// Whether one abbreviates the other.
    pub fn agrees_with(&self, other: &Self) -> bool {
        self.0.starts_with(&other.0) || other.0.starts_with(&self.0)
    }
}

impl TryFrom<String> for Commit {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        Self::parse(text.trim())
            .ok_or_else(|| format!("`{text}` is not a commit: give 7 to 64 hex digits"))
    }
}

impl fmt::Display for Commit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// What a mark names: a commit, and which build of it.
#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Version {
    pub commit: Commit,
    pub image_version: Option<String>,
    /// `sha256:…`
    pub digest: Option<String>,
}

impl Version {
    pub fn of(commit: Commit) -> Self {
        Self {
            commit,
            image_version: None,
            digest: None,
        }
    }

    /// For checking a template before there is a version.
    pub fn placeholder() -> Self {
        Self {
            commit: Commit("0".repeat(40)),
            image_version: Some("0".to_owned()),
            digest: Some(format!("sha256:{}", "0".repeat(64))),
        }
    }

    /// The inverse of [`Self::build`].
    pub fn with_build(commit: Commit, build: Option<&str>) -> Self {
        let (front, last) = match build.and_then(|build| build.rsplit_once('+')) {
            Some((front, last)) => (Some(front), Some(last)),
            None => (None, build),
        };
        let digest = last
            .map(|last| last.replacen('-', ":", 1))
            .filter(|digest| Self::is_digest(digest));
        let image_version = if digest.is_some() { front } else { build };
        Self {
            commit,
            image_version: image_version
                .filter(|text| !text.is_empty())
                .map(str::to_owned),
            digest,
        }
    }

    /// The image version and the digest as a mark holds them: a ref name cannot hold a colon.
    pub fn build(&self) -> Option<String> {
        let digest = self.digest.as_ref().map(|digest| digest.replace(':', "-"));
        self.image_version
            .clone()
            .into_iter()
            .chain(digest)
            .reduce(|front, last| format!("{front}+{last}"))
    }

    pub fn is_digest(text: &str) -> bool {
        let lower_hex = |byte: u8| matches!(byte, b'0'..=b'9' | b'a'..=b'f');
        text.strip_prefix("sha256:")
            .is_some_and(|hex| hex.len() == 64 && hex.bytes().all(lower_hex))
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.commit.short())?;
        if let Some(image_version) = &self.image_version {
            write!(f, "+{image_version}")?;
        }
        match &self.digest {
            Some(digest) => write!(f, "@{}", digest.get(..19).unwrap_or(digest)),
            None => Ok(()),
        }
    }
}
