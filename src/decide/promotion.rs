//! Whether a version has passed the steps that come before. docs/pipelines.md has the rule.

use jiff::Timestamp;

use super::guards::{Objection, refusal};
use super::history::{History, MarkState};
use crate::config::Required;
use crate::domain::{Cause, Image, Mark, Outcome, Problem, TargetView, Version};

/// A required step, with its marks.
pub struct Earlier<'a> {
    pub step: &'a Required,
    pub history: &'a History,
    pub now: Timestamp,
}

/// A digest that only one side states is compared later, with what the pods ran.
fn is_same_version(marked: &Version, ours: &Version) -> bool {
    let digests_differ = marked
        .digest
        .as_ref()
        .zip(ours.digest.as_ref())
        .is_some_and(|(a, b)| a != b);
    marked.commit == ours.commit && marked.image_version == ours.image_version && !digests_differ
}

impl<'a> Earlier<'a> {
    fn has_passed(&self, mark: &Mark) -> bool {
        let standing = self.history.standing(mark, self.now);
        standing == MarkState::Verified || (!self.step.waits && standing.is_good())
    }

    /// The newest mark that vouches for the version.
    pub fn passed_mark(&self, version: &Version) -> Option<&'a Mark> {
        self.history
            .marks
            .iter()
            .find(|mark| is_same_version(&mark.version, version) && self.has_passed(mark))
    }

    /// What `--version-of` takes.
    pub fn newest_passed(&self) -> Result<&'a Mark, Problem> {
        let name = &self.step.group.name;
        self.history
            .marks
            .iter()
            .find(|mark| self.has_passed(mark))
            .ok_or_else(|| Problem {
                help: format!("deploy to {name} first"),
                ..Problem::caused(
                    Outcome::Refused,
                    Cause::NotPromoted,
                    format!("{name} has verified no version"),
                )
            })
    }

    pub fn objection(
        &self,
        version: &Version,
        must_have_verified: bool,
        refuses_rolled_back: bool,
    ) -> Option<Objection> {
        let (name, history) = (&self.step.group.name, self.history);
        if self.passed_mark(version).is_some() {
            return None;
        }
        // Another try clears a rollback only once it has passed.
        if let Some(tag) = history
            .rollbacks
            .iter()
            .find(|tag| is_same_version(&tag.version, version))
        {
            let message = format!("{version} was rolled back from {name} ({})", tag.tag);
            return Some(if refuses_rolled_back || must_have_verified {
                refusal(Cause::NotPromoted, message)
            } else {
                Objection::Warning(message)
            });
        }
        if !must_have_verified {
            return None;
        }
        let why = match history
            .marks
            .iter()
            .find(|mark| is_same_version(&mark.version, version))
        {
            Some(mark) => match history.standing(mark, self.now) {
                MarkState::Applied => {
                    "it ran no pod there, and `requires` can leave such a step out".to_owned()
                }
                standing => format!("its mark there is {}", standing.describe()),
            },
            None => match self.newest_passed() {
                Ok(passed) => format!("it has {}", passed.version),
                Err(_) => "it was never deployed there".to_owned(),
            },
        };
        Some(refusal(
            Cause::NotPromoted,
            format!("{name} has not verified {version}: {why}"),
        ))
    }

    /// For an image that was named outright or by its digest. `ran` is what the step had in its
    /// place.
    pub fn other_image(&self, ours: &Image, ran: &Image) -> Option<Objection> {
        let is_same = match (ours.digest(), ran.digest()) {
            (Some(ours), Some(ran)) => ours == ran,
            (Some(_), None) => true,
            (None, _) => ours.tag() == ran.tag(),
        };
        if is_same || ours.repository() != ran.repository() {
            return None;
        }
        Some(refusal(
            Cause::NotPromoted,
            format!(
                "{} has verified this commit as {ran}, and not as {ours}",
                self.step.group.name
            ),
        ))
    }

    /// For a step that cannot pin the digest itself.
    pub fn moved_tag(&self, ran: &Image) -> Objection {
        refusal(
            Cause::NotPromoted,
            format!(
                "{} was pushed again after {} ran it as {}",
                ran.unpinned(),
                self.step.group.name,
                ran.reference()
            ),
        )
    }
}

/// What the nodes say that an image's ready pods run, if they all name one digest. A node may know
/// the same bytes by another repository's name.
pub fn pulled_as<'a>(views: &'a [TargetView], image: &Image) -> Option<&'a Image> {
    let pulled = views
        .iter()
        .flat_map(|view| &view.workloads)
        .flat_map(|workload| &workload.pulled);
    let mut found = pulled
        .filter(|(asked, _)| image.is_met_by(asked))
        .map(|(_, run)| run);
    let first = found.next()?;
    let digest = first.digest().filter(|digest| Version::is_digest(digest))?;
    found
        .all(|other| other.digest() == Some(digest))
        .then_some(first)
}
