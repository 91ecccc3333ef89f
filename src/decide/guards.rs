//! Whether a group's marks let a version be deployed, or waited for.

use super::history::History;
use crate::domain::{Cause, Commit, Desired, Hold, Mark, Outcome, Problem, Relation, Version};

/// What a guard has against a deploy.
#[derive(Debug, PartialEq, Eq)]
pub enum Objection {
    Warning(String),
    Refusal(Problem),
}

fn refusal(cause: Cause, message: String) -> Objection {
    Objection::Refusal(Problem::caused(Outcome::Refused, cause, message))
}

/// The marked version may always be deployed again, unless it has been rolled back.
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

pub fn on_hold(group: &str, hold: Option<&Hold>) -> Objection {
    let mut message = format!("{group} is on hold");
    if let Some(Hold {
        actor,
        reason,
        since,
    }) = hold
    {
        message += &format!(", put there by {actor} at {since:.0}: {reason}");
    }
    refusal(Cause::OnHold, message)
}

pub fn rolled_back_before(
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
pub fn out_of_order(
    group: &str,
    commit: &Commit,
    marked: &Commit,
    relation: Relation,
    is_rerun: bool,
) -> Option<Objection> {
    let (ours, theirs) = (commit.short(), marked.short());
    let diverged = format!("{ours} has diverged from {theirs}, which is marked for {group}");
    match relation {
        Relation::Same | Relation::Ahead => None,
        Relation::Behind => Some(refusal(
            Cause::OlderCommit,
            format!("{ours} is an ancestor of {theirs}, which is already marked for {group}"),
        )),
        Relation::Diverged if is_rerun => Some(refusal(
            Cause::DivergedCommit,
            format!("{diverged}, and this is a re-run"),
        )),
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
    let (Some(version), Some(image)) = (&desired.version, &desired.image) else {
        return Ok(());
    };
    let tag = image.tag().unwrap_or("latest");
    let moves = image.digest().is_none()
        && !tag.contains(|c: char| c.is_ascii_digit())
        && image.commits().next().is_none();
    let is_repeat = history
        .newest()
        .is_some_and(|newest| newest.version == *version);
    // Otherwise the pods' labels can name the commit.
    let is_only_evidence = applies || desired.exact;
    if moves && is_only_evidence && !is_repeat {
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
