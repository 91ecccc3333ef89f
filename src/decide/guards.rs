//! Whether a group's marks let a version be deployed, or waited for.

use super::history::History;
use crate::domain::{
    Cause, Commit, Desired, Image, Mark, Outcome, Problem, Relation, StandingHold, Version,
};

/// What a guard has against a deploy.
#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Objection {
    Warning(String),
    Refusal(Problem),
}

pub(super) fn refusal(cause: Cause, message: String) -> Objection {
    Objection::Refusal(Problem::caused(Outcome::Refused, cause, message))
}

/// A deploy to one group, and all that its guards have read.
pub struct Attempt<'a> {
    pub group: &'a str,
    pub version: &'a Version,
    pub history: &'a History,
    pub holds: &'a [StandingHold],
    /// Where the commit stands to [`other_marked_commit`].
    pub relation: Option<Relation>,
    /// It would change something even if its version is the marked one.
    pub changes: bool,
    pub refuses_rolled_back: bool,
    pub refuses_diverged: bool,
    /// What other groups have against it: those that it requires, or takes workloads from.
    pub of_other_groups: &'a [Objection],
}

impl Attempt<'_> {
    pub fn objections(&self) -> Vec<Objection> {
        let Self {
            group,
            version,
            history,
            ..
        } = *self;
        let is_repeat = is_repeat(history, version);
        if is_repeat && !self.changes {
            return Vec::new();
        }
        let mut objections = Vec::from_iter(on_hold(group, self.holds));
        if !is_repeat {
            objections.extend(rolled_back_before(
                group,
                history,
                version,
                self.refuses_rolled_back,
            ));
        }
        if let (Some(marked), Some(relation)) =
            (other_marked_commit(history, version), self.relation)
        {
            objections.extend(out_of_order(
                group,
                &version.commit,
                marked,
                relation,
                self.refuses_diverged,
            ));
        }
        objections.extend_from_slice(self.of_other_groups);
        objections
    }
}

/// Whether this is the marked version, and it has not been rolled back.
pub fn is_repeat(history: &History, version: &Version) -> bool {
    history
        .newest()
        .is_some_and(|newest| newest.version == *version)
        && !history.is_rolled_back(version)
}

/// The marked commit, unless it is the version's own.
pub fn other_marked_commit<'a>(history: &'a History, version: &Version) -> Option<&'a Commit> {
    let marked = &history.newest()?.version.commit;
    (*marked != version.commit).then_some(marked)
}

pub fn on_hold(group: &str, holds: &[StandingHold]) -> Option<Objection> {
    if holds.is_empty() {
        return None;
    }
    let each: Vec<String> = holds.iter().map(ToString::to_string).collect();
    Some(refusal(
        Cause::OnHold,
        format!("{group} is on hold ({})", each.join("; ")),
    ))
}

fn rolled_back_before(
    group: &str,
    history: &History,
    version: &Version,
    refuses: bool,
) -> Option<Objection> {
    let tag = &history.rollback_of(&version.commit)?.tag;
    // Another build of the marked commit is a new version.
    if other_marked_commit(history, version).is_none() && !history.is_rolled_back(version) {
        return None;
    }
    let message = format!(
        "{} was rolled back from {group} before ({tag})",
        version.commit.short()
    );
    Some(if refuses {
        refusal(Cause::RolledBackBefore, message)
    } else {
        Objection::Warning(message)
    })
}

/// `relation` is where `commit` stands to `marked`.
fn out_of_order(
    group: &str,
    commit: &Commit,
    marked: &Commit,
    relation: Relation,
    refuses_diverged: bool,
) -> Option<Objection> {
    let (ours, theirs) = (commit.short(), marked.short());
    let diverged = format!("{ours} has diverged from {theirs}, which is marked for {group}");
    match relation {
        Relation::Same | Relation::Ahead => None,
        Relation::Behind => Some(refusal(
            Cause::OlderCommit,
            format!("{ours} is an ancestor of {theirs}, which is already marked for {group}"),
        )),
        Relation::Diverged if refuses_diverged => Some(refusal(Cause::DivergedCommit, diverged)),
        Relation::Diverged => Some(Objection::Warning(diverged)),
    }
}

/// A wait for a group is a wait for its newest mark.
pub fn awaited_mark<'a>(
    group: &str,
    history: &'a History,
    version: &Version,
) -> Result<&'a Mark, Problem> {
    let is_ours = |mark: &Mark| {
        let marked = &mark.version;
        marked.commit.agrees_with(&version.commit)
            && marked.image_version == version.image_version
            && (version.digest.is_none() || marked.digest == version.digest)
    };
    match history.newest() {
        Some(newest) if is_ours(newest) => Ok(newest),
        Some(newest) if history.marks.iter().any(is_ours) => Err(Problem::caused(
            Outcome::Superseded,
            Cause::Replaced,
            format!(
                "{version} is not the latest mark of {group}: {} is",
                newest.version
            ),
        )),
        newest => {
            let instead = newest.map(|newest| format!(": {} is", newest.version));
            Err(Problem::new(
                Outcome::Refused,
                format!(
                    "{version} is not marked for {group}{}",
                    instead.unwrap_or_default()
                ),
                "mark it first, or pass --mark=false to wait all the same",
            ))
        }
    }
}

/// For a run that starts no pods. A tag such as `latest` says nothing of the commit that those
/// which are there were started from.
pub fn check_moving_tag(
    desired: &Desired,
    history: &History,
    applies: bool,
) -> Result<(), Problem> {
    let moves = |image: &&Image| {
        image.digest().is_none()
            && !image.reference().contains(|c: char| c.is_ascii_digit())
            && image.commits().next().is_none()
    };
    let (Some(version), Some(image)) = (&desired.version, desired.images().find(moves)) else {
        return Ok(());
    };
    let tag = image.tag().unwrap_or("latest");
    let is_repeat = history
        .newest()
        .is_some_and(|newest| newest.version == *version);
    // Otherwise the pods' labels can name the commit.
    let is_only_evidence = applies || desired.exact;
    if is_only_evidence && !is_repeat {
        return Err(Problem::invalid(
            format!(
                "the tag `{tag}` of {} cannot show that {version} is serving",
                image.repository()
            ),
            "tag the image with its commit, or pass --digest",
        ));
    }
    Ok(())
}
