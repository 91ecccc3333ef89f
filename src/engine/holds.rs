use jiff::Timestamp;

use super::session::Session;
use crate::adapters::git::{MarkStore, head_of_checkout};
use crate::domain::{Hold, Problem};
use crate::report::advice;

pub async fn put_hold(session: &Session, store: &MarkStore, reason: &str) -> Result<(), Problem> {
    let group = &store.group.name;
    let marked = store
        .tags()
        .await?
        .newest()
        .map(|newest| newest.version.commit.clone());
    if marked.is_none() {
        session.console.warn(format!(
            "no tag starts with {}, so this hold may not be the one that deploys \
             read\ncheck --config, --service and --tag-prefix",
            store.group
        ));
    }
    // A ref must point at something, and any commit that the remote has will do.
    let commit = match marked.or_else(|| session.runner.commit.clone()) {
        Some(commit) => Some(commit),
        None => head_of_checkout().await,
    };
    let commit = commit.ok_or_else(|| {
        Problem::invalid(
            format!("{group} has no mark to put a hold on"),
            "run this in a checkout of a pushed commit",
        )
    })?;
    let hold = Hold {
        actor: session.actor.clone(),
        reason: reason.to_owned(),
        since: Timestamp::now(),
    };
    session.console.say(
        match store
            .put_hold(&commit, &hold)
            .await?
            .filter(|standing| *standing != hold)
        {
            Some(earlier) => format!(
                "{group} was already put on hold by {}: {}",
                earlier.actor, earlier.reason
            ),
            None => format!(
                "{group} is on hold. Lift it with: {}",
                advice::unhold(group, &session.repeated.project)
            ),
        },
    );
    Ok(())
}
