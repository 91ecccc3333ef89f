//! What a change to the pipeline does to other groups' workloads, and to the step's own.

use std::collections::BTreeSet;

use jiff::Timestamp;

use super::appliers::Preview;
use super::marks::Marker;
use super::request::RunRequest;
use super::session::Session;
use crate::adapters::git::MarkStore;
use crate::decide::guards::{Objection, on_hold};
use crate::decide::history::History;
use crate::domain::{Claim, Group, Problem, Version};
use crate::report::advice;

/// A hold is on workloads, so a step under another name must not get round it. `owners` are those
/// of the fences on what the step would change.
pub(super) async fn held_owners(
    session: &Session,
    request: &RunRequest,
    owners: &BTreeSet<String>,
) -> Result<Vec<Objection>, Problem> {
    let Some(remote) = &request.remote else {
        return Ok(Vec::new());
    };
    let mut objections = Vec::new();
    for owner in owners {
        // A release's owner starts with its service, unless its tags do.
        let name = match owner.split_once(':') {
            Some((service, name)) if request.service_name().as_deref() == Some(service) => name,
            Some(_) => continue,
            None => owner,
        };
        if !crate::domain::is_ref_name(name) {
            continue;
        }
        let store = MarkStore::new(
            remote.clone(),
            Group::new("", name),
            session.console.clone(),
        );
        let holds = store.holds(&store.history().await?).await?;
        objections.extend(on_hold(
            &format!("the step would change the workloads of {name}, which"),
            &holds,
        ));
    }
    Ok(objections)
}

/// The step's last good version, and the claim that says where it went.
pub(super) async fn last_good_claim(
    marker: &Marker,
    history: &History,
) -> Option<(Version, Claim)> {
    if marker.guards.is_none() || marker.places.is_empty() {
        return None;
    }
    let (store, good) = (
        marker.store.as_ref()?,
        history.last_good(None, Timestamp::now())?,
    );
    let claim = marker.log.or_warn(store.claim_of(history, good).await)??;
    Some((good.version.clone(), claim))
}

/// Warns of each place that the step's last good version went to, and this one does not.
pub(super) fn warn_of_left_places(
    session: &Session,
    marker: &Marker,
    (good, claim): &(Version, Claim),
    preview: &Preview,
) {
    if claim.places.is_empty() && preview.newest_fence.is_none() {
        marker.log.warn(format!(
            "the step has not written to its targets before, so {good} may be left behind \
             elsewhere"
        ));
    }
    for place in claim
        .places
        .iter()
        .filter(|place| !marker.places.contains(place))
    {
        let Some((context, namespace)) = place.rsplit_once('/') else {
            continue;
        };
        // Each kubeconfig has its own names for the same clusters.
        let is_its_alias =
            |new: &String| !claim.places.contains(new) && new.ends_with(&format!("/{namespace}"));
        if preview.newest_fence.is_some() && marker.places.iter().any(is_its_alias) {
            continue;
        }
        let remedy = if preview.owns_objects {
            let words = ["--context", context, "--namespace", namespace];
            format!(
                "delete it with: {}",
                advice::for_group("remove", marker.step.name(), &words, &session.repeated)
            )
        } else {
            "delete its workloads if they are no longer needed".to_owned()
        };
        marker.log.warn(format!(
            "the step no longer deploys to {place}, where {good} is left behind\n{remedy}"
        ));
    }
}
