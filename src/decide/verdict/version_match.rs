//! Whether a pod template carries the wanted version. The first source present decides.

use super::objects::{Pod, Template};
use crate::domain::{
    Commit, Desired, Image, Labels, Snapshot, VERSION_LABEL, VersionLabels, WriteTrace, some_of,
};

#[derive(Debug, PartialEq, Eq)]
pub(super) enum VersionMatch {
    /// With the repositories that it was recognised in.
    Ours(Vec<String>),
    /// With what was found in its place.
    Another(String),
    /// Nothing on it looks like a version of this software.
    Nothing(String),
}

pub(super) fn match_version(
    template: &Template,
    desired: &Desired,
    snapshot: Option<&Snapshot>,
    labels: VersionLabels,
) -> VersionMatch {
    let by_image = || by_images(template, desired);
    let decided = match snapshot {
        Some(snapshot) => Some(by_snapshot(template, snapshot)),
        None if desired.exact => by_image(),
        None if !desired.more_images.is_empty()
            && let Some(matched) = by_image() =>
        {
            Some(matched)
        }
        None => by_digest(template, desired)
            .or_else(|| by_platform_labels(&template.labels, desired, labels))
            .or_else(by_image)
            .or_else(|| by_tag(template, desired))
            .or_else(|| by_version_label(&template.labels, desired))
            .map(|matched| unless_another_build(matched, template, desired)),
    };
    decided
        .unwrap_or_else(|| VersionMatch::Nothing(some_of(images(template).map(Image::as_str), 3)))
}

/// Whether a template, as it was noted down, runs the wanted version. `None` if it runs other
/// software.
pub fn runs(snapshot: &Snapshot, desired: &Desired, labels: VersionLabels) -> Option<bool> {
    let template = Template {
        labels: snapshot.labels.clone(),
        images: snapshot.images.clone().into_iter().collect(),
        ..Template::default()
    };
    match match_version(&template, desired, None, labels) {
        VersionMatch::Ours(_) => Some(true),
        VersionMatch::Another(_) => Some(false),
        VersionMatch::Nothing(_) => None,
    }
}

fn images(template: &Template) -> impl Iterator<Item = &Image> + Clone {
    template.images.iter().map(|(_, image)| image)
}

pub(super) fn by_snapshot(template: &Template, snapshot: &Snapshot) -> VersionMatch {
    for (name, image) in &template.images {
        // The containers of a custom resource need not have names of their own.
        let is_repeated = template
            .images
            .iter()
            .filter(|(other, _)| other == name)
            .count()
            > 1;
        if !is_repeated
            && snapshot
                .images
                .get(name)
                .is_some_and(|wanted| wanted != image)
        {
            return VersionMatch::Another(image.to_string());
        }
    }
    for (key, wanted) in &snapshot.labels {
        match template.labels.get(key) {
            Some(found) if found != wanted => {
                return VersionMatch::Another(format!("{key}={found}"));
            }
            None if snapshot.is_whole => {
                return VersionMatch::Another(format!("a template without {key}"));
            }
            _ => {}
        }
    }
    let has_the_containers = if snapshot.is_whole {
        snapshot
            .images
            .values()
            .all(|wanted| images(template).any(|image| image == wanted))
    } else {
        template
            .images
            .iter()
            .any(|(name, _)| snapshot.images.contains_key(name))
    };
    if !has_the_containers {
        return VersionMatch::Another(some_of(images(template).map(Image::as_str), 3));
    }
    if let Some(WriteTrace { replaced, .. }) = &snapshot.write
        && !replaced.is_empty()
        && replaced
            .iter()
            .all(|(index, part)| template.fingerprint.get(*index) == Some(part))
    {
        return VersionMatch::Another("the one from before mfd's write".to_owned());
    }
    VersionMatch::Ours(Vec::new())
}

/// Each of the version's repositories that the template has must be at the version.
fn by_images(template: &Template, desired: &Desired) -> Option<VersionMatch> {
    let mut repositories = Vec::new();
    for matched in desired
        .images()
        .filter_map(|image| by_image(template, image))
    {
        match matched {
            VersionMatch::Ours(more) => repositories.extend(more),
            other => return Some(other),
        }
    }
    (!repositories.is_empty()).then_some(VersionMatch::Ours(repositories))
}

fn by_image(template: &Template, wanted: &Image) -> Option<VersionMatch> {
    let repository = wanted.repository();
    let mut siblings = images(template)
        .filter(|image| image.repository() == repository)
        .peekable();
    siblings.peek()?;
    Some(match siblings.find(|image| !wanted.is_met_by(image)) {
        Some(other) => VersionMatch::Another(other.to_string()),
        None => VersionMatch::Ours(vec![repository.clone()]),
    })
}

fn digest_of(desired: &Desired) -> Option<&str> {
    desired.version.as_ref()?.digest.as_deref()
}

fn by_digest(template: &Template, desired: &Desired) -> Option<VersionMatch> {
    let digest = digest_of(desired)?;
    by_image(
        template,
        images(template).find(|image| image.digest() == Some(digest))?,
    )
}

/// A label names a commit and no container, so it cannot vouch for a build while a container pins
/// another.
fn unless_another_build(
    matched: VersionMatch,
    template: &Template,
    desired: &Desired,
) -> VersionMatch {
    if let VersionMatch::Ours(repositories) = &matched
        && repositories.is_empty()
        && digest_of(desired).is_some()
        && let Some(pinned) = images(template).find(|image| image.digest().is_some())
    {
        return VersionMatch::Another(pinned.to_string());
    }
    matched
}

fn by_platform_labels(
    labels: &Labels,
    desired: &Desired,
    keys: VersionLabels,
) -> Option<VersionMatch> {
    let commit_label = labels.get(keys.commit?)?;
    let version = desired.version.as_ref()?;
    let image_version = keys.image_version.and_then(|key| labels.get(key));
    if Commit::tokens(commit_label).any(|commit| desired.is_commit(&commit))
        && image_version == version.image_version.as_ref()
    {
        return Some(VersionMatch::Ours(Vec::new()));
    }
    let mut found = Vec::new();
    for key in keys.commit.into_iter().chain(keys.image_version) {
        if let Some(value) = labels.get(key) {
            let name = key.rsplit('/').next().unwrap_or(key);
            found.push(format!("{name}={value}"));
        }
    }
    Some(VersionMatch::Another(found.join(", ")))
}

fn by_tag(template: &Template, desired: &Desired) -> Option<VersionMatch> {
    let version = desired.version.as_ref()?;
    let is_ours = |image: &&Image| {
        image.commits().any(|commit| desired.is_commit(&commit))
            && version
                .image_version
                .as_ref()
                .is_none_or(|build| image.tag().is_some_and(|tag| holds_token(tag, build)))
            && version
                .digest
                .as_deref()
                .zip(image.digest())
                .is_none_or(|(wanted, found)| wanted == found)
    };
    let repositories: Vec<String> = images(template)
        .filter(is_ours)
        .map(Image::repository)
        .collect();
    // A sidecar from another repository may be tagged with a commit of its own, but an init
    // container alone may not be the service.
    let is_served = images(template)
        .take(template.images.len() - template.init_containers)
        .any(|image| is_ours(&image));
    // Digits alone may be a build number, so a label that names the commit outranks them.
    let is_labelled = matches!(
        by_version_label(&template.labels, desired),
        Some(VersionMatch::Ours(_))
    );
    let is_telling =
        |commit: Commit| !(commit.could_be_a_number() || (is_labelled && commit.is_all_digits()));
    let rival = images(template)
        .filter(|image| !is_ours(image))
        .find(|image| {
            if repositories.contains(&image.repository()) {
                !is_served || image.commits().next().is_some()
            } else {
                !is_served && image.commits().any(is_telling)
            }
        });
    match rival {
        Some(image) => Some(VersionMatch::Another(image.to_string())),
        None if repositories.is_empty() => None,
        None => Some(VersionMatch::Ours(repositories)),
    }
}

fn holds_token(text: &str, token: &str) -> bool {
    let is_word = |c: char| c.is_ascii_alphanumeric();
    text.match_indices(token).any(|(at, _)| {
        !text[..at].ends_with(is_word) && !text[at + token.len()..].starts_with(is_word)
    })
}

fn by_version_label(labels: &Labels, desired: &Desired) -> Option<VersionMatch> {
    let label = labels.get(VERSION_LABEL)?;
    if Commit::tokens(label).any(|commit| desired.is_commit(&commit)) {
        return Some(VersionMatch::Ours(Vec::new()));
    }
    Commit::tokens(label)
        .any(|commit| !commit.could_be_a_number())
        .then(|| VersionMatch::Another(format!("{VERSION_LABEL}={label}")))
}

/// A short name for the version that a pod runs.
pub(super) fn version_of(pod: &Pod, labels: VersionLabels) -> String {
    let images = || pod.spec.containers.iter().map(|container| &container.image);
    let labelled = |key| {
        pod.metadata
            .label(key)
            .and_then(|label| Commit::tokens(label).next())
    };
    let tagged = || {
        images()
            .flat_map(Image::commits)
            .find(|commit| !commit.could_be_a_number())
    };
    match labels
        .commit
        .and_then(labelled)
        .or_else(tagged)
        .or_else(|| labelled(VERSION_LABEL))
    {
        Some(commit) => commit.short().to_owned(),
        None => images().next().map(Image::label).unwrap_or_default(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::domain::Version;

    const COMMIT_LABEL: &str = "platform.example/git_sha";
    const BUILD_LABEL: &str = "platform.example/image_version";
    const LABELS: VersionLabels = VersionLabels {
        commit: Some(COMMIT_LABEL),
        commit_copies: &[],
        image_version: Some(BUILD_LABEL),
    };

    fn answer(
        images: &[&str],
        labels: &[(&str, &str)],
        image: Option<&str>,
        exact: bool,
    ) -> &'static str {
        let template = Template {
            images: images
                .iter()
                .map(|image| (String::new(), Image::new(*image)))
                .collect(),
            labels: labels
                .iter()
                .map(|(key, value)| (key.to_string(), value.to_string()))
                .collect(),
            init_containers: images
                .iter()
                .filter(|image| image.starts_with("init"))
                .count(),
            ..Template::default()
        };
        let version = Commit::parse(&"abc1234".repeat(6)[..40]).map(Version::of);
        match match_version(
            &template,
            &Desired {
                version,
                image: image.map(Image::new),
                exact,
                ..Desired::default()
            },
            None,
            LABELS,
        ) {
            VersionMatch::Ours(_) => "ours",
            VersionMatch::Another(_) => "another",
            VersionMatch::Nothing(_) => "nothing",
        }
    }

    #[test]
    fn the_first_source_present_decides_for_or_against() {
        assert_eq!(
            answer(
                &["shop:old"],
                &[(COMMIT_LABEL, "abc1234")],
                Some("shop:new"),
                true
            ),
            "another"
        );
        assert_eq!(
            answer(
                &["shop:abc1234"],
                &[(COMMIT_LABEL, "fed9876")],
                Some("shop:abc1234"),
                false
            ),
            "another"
        );
        assert_eq!(
            answer(
                &["shop:latest"],
                &[(COMMIT_LABEL, "gitabc1234")],
                None,
                false
            ),
            "ours"
        );
        assert_eq!(
            answer(
                &["shop:abc1234"],
                &[(COMMIT_LABEL, "abc1234"), (BUILD_LABEL, "2")],
                None,
                false
            ),
            "another"
        );
        assert_eq!(
            answer(&["shop:abc1234-debug"], &[], Some("shop:abc1234"), false),
            "another"
        );
        assert_eq!(
            answer(
                &["shop:fed9876"],
                &[(VERSION_LABEL, "abc1234")],
                None,
                false
            ),
            "another"
        );
        assert_eq!(
            answer(
                &["shop:20261225"],
                &[(VERSION_LABEL, "abc1234")],
                None,
                false
            ),
            "ours"
        );
        assert_eq!(
            answer(
                &["redis:7"],
                &[(VERSION_LABEL, "7.2.4")],
                Some("shop:abc1234"),
                false
            ),
            "nothing"
        );
    }

    #[test]
    fn every_container_of_the_repository_must_agree_and_sidecars_need_not() {
        assert_eq!(
            answer(&["shop:abc1234", "shop:fed9876"], &[], None, false),
            "another"
        );
        assert_eq!(
            answer(&["shop:abc1234", "shop:1234567"], &[], None, false),
            "another"
        );
        assert_eq!(
            answer(
                &["shop:abc1234", "shop:old"],
                &[],
                Some("shop:abc1234"),
                false
            ),
            "another"
        );
        assert_eq!(
            answer(&["envoy:fed9876", "shop:abc1234"], &[], None, false),
            "ours"
        );
        assert_eq!(
            answer(&["shop:fed9876", "init:abc1234"], &[], None, false),
            "another"
        );
    }

    #[test]
    fn an_init_container_or_a_label_speaks_only_where_the_service_says_nothing_against_it() {
        assert_eq!(
            answer(&["nginx:1.27", "init-assets:abc1234"], &[], None, false),
            "ours"
        );
        assert_eq!(
            answer(
                &["docker.io/library/init:1.4.1", "init:abc1234"],
                &[],
                None,
                false
            ),
            "another"
        );
        assert_eq!(
            answer(
                &["proxy:1.27", "shop:fed9876"],
                &[(VERSION_LABEL, "abc1234")],
                None,
                false
            ),
            "another"
        );
        assert_eq!(
            answer(
                &["shop:4821937"],
                &[(VERSION_LABEL, "abc1234")],
                None,
                false
            ),
            "ours"
        );
        assert_eq!(answer(&["worker:4821937"], &[], None, false), "another");
    }

    #[test]
    fn a_digest_decides_for_and_against() {
        let digest = |digit: &str| format!("sha256:{}", digit.repeat(64));
        let matched = |pinned: &str, label: &str| {
            let images = ["proxy:1.27".to_owned(), format!("shop@{}", digest(pinned))]
                .map(|image| (String::new(), Image::new(image)))
                .into();
            let template = Template {
                images,
                labels: [(VERSION_LABEL.into(), label.into())].into(),
                ..Template::default()
            };
            let version = Version {
                digest: Some(digest("a")),
                ..Version::of(Commit::parse("abc1234").unwrap())
            };
            match_version(
                &template,
                &Desired {
                    version: Some(version),
                    ..Desired::default()
                },
                None,
                LABELS,
            )
        };
        assert!(matches!(
            (matched("a", "1.4.2"), matched("b", "abc1234")),
            (VersionMatch::Ours(_), VersionMatch::Another(_))
        ));
    }

    #[test]
    fn an_image_version_is_a_whole_token_of_the_tag() {
        assert!(holds_token("abc1234-2-amd64", "2") && !holds_token("abc1234-12", "2"));
    }
}
