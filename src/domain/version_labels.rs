/// Kubernetes' own label for a version.
pub const VERSION_LABEL: &str = "app.kubernetes.io/version";

/// The labels in which a platform states a pod's version. They outrank the tags of its images.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct VersionLabels {
    pub commit: Option<&'static str>,
    /// Other labels that hold the commit. They are kept up to date, and decide nothing.
    pub commit_copies: &'static [&'static str],
    pub image_version: Option<&'static str>,
}

impl VersionLabels {
    /// With Kubernetes' own.
    pub fn all(self) -> impl Iterator<Item = &'static str> {
        self.commit
            .into_iter()
            .chain(self.commit_copies.iter().copied())
            .chain(self.image_version)
            .chain([VERSION_LABEL])
    }
}
