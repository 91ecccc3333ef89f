//! The names that PaaSTA's other tools read and write.

use crate::domain::{Desired, Version, VersionLabels};

pub const TAG_PREFIX: &str = "paasta-";

pub const VERSION_LABELS: VersionLabels = VersionLabels {
    commit: Some("paasta.yelp.com/git_sha"),
    commit_copies: &["yelp.com/paasta_git_sha"],
    image_version: Some("paasta.yelp.com/image_version"),
};

/// A version, to the letter as PaaSTA prints it.
pub fn version_name(version: &Version) -> String {
    match version.build() {
        Some(build) => format!(
            "DeploymentVersion(sha={}, image_version={build})",
            version.commit
        ),
        None => version.commit.to_string(),
    }
}

pub fn desired_name(desired: &Desired) -> String {
    desired
        .version
        .as_ref()
        .map_or_else(|| desired.to_string(), version_name)
}
