use std::fmt;

use serde::{Deserialize, Serialize};

use super::Commit;

const DOCKER_HUB: &str = "docker.io";

/// An image reference, exactly as it was written.
#[derive(Debug, Clone, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(transparent)]
pub struct Image(String);

impl Image {
    /// Takes any text: a cluster may hold a reference that no runtime accepts.
    pub fn new(reference: impl Into<String>) -> Self {
        Self(reference.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    fn name_and_tag(&self) -> (&str, Option<&str>) {
        let named = self
            .0
            .split_once('@')
            .map_or(self.0.as_str(), |(named, _)| named);
        match named.rsplit_once(':') {
            Some((name, tag)) if !tag.contains('/') => (name, Some(tag)),
            _ => (named, None),
        }
    }

    /// Without its tag and its digest.
    pub fn name(&self) -> &str {
        self.name_and_tag().0
    }

    pub fn tag(&self) -> Option<&str> {
        self.name_and_tag().1
    }

    pub fn digest(&self) -> Option<&str> {
        self.0.split_once('@').map(|(_, digest)| digest)
    }

    /// With this digest, in place of any other.
    pub fn pinned(&self, digest: &str) -> Self {
        Self(format!("{}@{digest}", self.unpinned()))
    }

    pub fn unpinned(&self) -> Self {
        Self::new(self.0.split('@').next().unwrap_or_default())
    }

    /// What a registry is asked for: the digest, else the tag.
    pub fn reference(&self) -> &str {
        self.digest().or(self.tag()).unwrap_or("latest")
    }

    /// The registry's host and the path in it, with Docker Hub's defaults filled in.
    pub fn registry_and_path(&self) -> (&str, String) {
        let name = self.name();
        let (host, path) = match name.split_once('/') {
            Some(("index.docker.io" | "registry-1.docker.io", path)) => (DOCKER_HUB, path),
            Some((host, path)) if host.contains(['.', ':']) || host == "localhost" => (host, path),
            _ => (DOCKER_HUB, name),
        };
        let library = if host == DOCKER_HUB && !path.contains('/') {
            "library/"
        } else {
            ""
        };
        (host, format!("{library}{path}"))
    }

    pub fn repository(&self) -> String {
        let (host, path) = self.registry_and_path();
        format!("{host}/{path}")
    }

    /// Whether running `found` is running this image. A digest is only met by the same digest.
    pub fn is_met_by(&self, found: &Self) -> bool {
        let same = match (self.digest(), found.tag()) {
            (None, Some(tag)) => tag == self.reference(),
            _ => found.reference() == self.reference(),
        };
        same && self.repository() == found.repository()
    }

    pub fn commits(&self) -> impl Iterator<Item = Commit> {
        Commit::tokens(self.tag().unwrap_or_default())
    }

    /// A few characters that tell this image from its siblings.
    pub fn label(&self) -> String {
        match (
            self.commits().find(|commit| !commit.could_be_a_number()),
            self.tag(),
        ) {
            (Some(commit), _) => commit.short().to_owned(),
            (None, Some(tag)) if self.digest().is_none() => tag.to_owned(),
            _ => self.reference().chars().take(19).collect(),
        }
    }

    /// Why no container runtime would accept this reference.
    pub fn fault(&self) -> Option<&'static str> {
        let made_of = |text: &str, extra: &str| {
            !text.is_empty()
                && text
                    .chars()
                    .all(|c| c.is_ascii_alphanumeric() || extra.contains(c))
        };
        let (host, path) = self.registry_and_path();
        let good_tag =
            |tag: &str| made_of(tag, "._-") && tag.len() <= 128 && !tag.starts_with(['.', '-']);
        if !made_of(host, ".:-[]")
            || !path
                .split('/')
                .all(|part| made_of(part, "._-") && !part.starts_with('.'))
        {
            Some("its name may hold only letters, digits and . _ - /")
        } else if path.chars().any(|c| c.is_ascii_uppercase()) {
            Some("its name must be in lower case")
        } else if !self.tag().is_none_or(good_tag) {
            Some("its tag must be 1 to 128 letters, digits and . _ -")
        } else if !self.digest().is_none_or(super::Version::is_digest) {
            Some("its digest must be sha256: and 64 hex digits")
        } else {
            None
        }
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_of_one_image_meet_each_other() {
        let digest = format!("sha256:{}", "a".repeat(64));
        for (wanted, found, met) in [
            (
                "redis:7".to_owned(),
                "docker.io/library/redis:7".to_owned(),
                true,
            ),
            ("redis".into(), "redis:latest".into(), true),
            (
                "r.io:5000/shop:a".into(),
                format!("r.io:5000/shop:a@{digest}"),
                true,
            ),
            (
                format!("r.io/shop@{digest}"),
                format!("r.io/shop:any@{digest}"),
                true,
            ),
            (format!("r.io/shop:a@{digest}"), "r.io/shop:a".into(), false),
            ("r.io/shop".into(), format!("r.io/shop@{digest}"), false),
            ("r.io/shop:a".into(), "r.io/shop-admin:a".into(), false),
        ] {
            assert_eq!(
                Image::new(&wanted).is_met_by(&Image::new(&found)),
                met,
                "{wanted} by {found}"
            );
        }
    }

    #[test]
    fn a_commit_is_a_whole_token_of_the_tag() {
        let commits = |image: &str| {
            Image::new(image)
                .commits()
                .map(|commit| commit.to_string())
                .collect::<Vec<_>>()
        };
        assert_eq!(commits("shop:v1.2-3-gABC1234"), ["abc1234"]);
        assert_eq!(commits("shop:sha-abc1234_amd64"), ["abc1234"]);
        assert!(commits("abc1234/shop:xabc1234").is_empty());
        assert!(commits("shop:abc123").is_empty());
    }
}
