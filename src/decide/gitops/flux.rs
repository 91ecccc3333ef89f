use serde_json::Value;

use super::{Managed, Progress, SyncStatus, items, text};
use crate::domain::Commit;

/// A new value asks Flux to look now.
pub const REFRESH: &str = "reconcile.fluxcd.io/requestedAt";
/// Ready is False with these while Flux is still at work, or waits for something else.
const PASSING: [&str; 3] = ["Progressing", "DependencyNotReady", "SourceNotReady"];

/// From `main@sha1:<commit>`, or the older `main/<commit>`.
fn commit_of(revision: &Value) -> Option<Commit> {
    Commit::parse(text(revision).rsplit([':', '/']).next()?)
        .filter(|_| !text(revision).contains("sha256:"))
}

fn ready(object: &Value) -> &Value {
    items(&object["status"]["conditions"])
        .find(|condition| condition["type"] == "Ready")
        .unwrap_or(&Value::Null)
}

fn common(object: &Value) -> SyncStatus {
    let (spec, ready, generation) = (
        &object["spec"],
        ready(object),
        &object["metadata"]["generation"],
    );
    let said = format!("{}: {}", text(&ready["reason"]), text(&ready["message"]));
    // The status's own generation moves only once Flux has succeeded or given up.
    let is_current = ready["observedGeneration"] == *generation
        || (ready["observedGeneration"].is_null()
            && object["status"]["observedGeneration"] == *generation);
    let progress = match text(&ready["status"]) {
        _ if !is_current => Progress::Pending("Flux has not looked at its latest spec".to_owned()),
        "True" => Progress::Done,
        "False" if !PASSING.contains(&text(&ready["reason"])) => Progress::Failed(said),
        _ => Progress::Pending(said),
    };
    let is_suspended = spec["suspend"] == true;
    SyncStatus {
        health: progress.clone(),
        progress,
        notice: is_suspended.then(|| "it is suspended".to_owned()),
        is_suspended,
        is_remote: spec["kubeConfig"].is_object(),
        namespace: spec["targetNamespace"].as_str().map(str::to_owned),
        ..SyncStatus::default()
    }
}

pub(super) fn kustomization(object: &Value) -> SyncStatus {
    let (mut sync, status) = (common(object), &object["status"]);
    let is_applied = status["lastAppliedRevision"] == status["lastAttemptedRevision"];
    sync.revisions
        .extend(commit_of(&status["lastAttemptedRevision"]));
    if is_applied {
        sync.revisions
            .extend(commit_of(&status["lastAppliedOriginRevision"]));
    }
    match &sync.progress {
        Progress::Done if !is_applied => {
            sync.progress = Progress::Pending("it is being applied".to_owned())
        }
        // A missing path moves neither revision.
        Progress::Failed(said) if ready(object)["reason"] == "ArtifactFailed" => {
            sync.error = Some(said.clone());
            sync.progress = Progress::Pending(said.clone());
        }
        _ => {}
    }
    for entry in items(&status["inventory"]["entries"]) {
        if let [namespace, name, group, kind] =
            text(&entry["id"]).split('_').collect::<Vec<_>>()[..]
        {
            sync.managed.extend(Managed::new(
                group,
                text(&entry["v"]),
                kind,
                namespace,
                name,
            ));
        }
    }
    sync
}

/// Its revisions are its chart's, so it has no commit of its own.
pub(super) fn helm_release(object: &Value) -> SyncStatus {
    let mut sync = common(object);
    let asked = &object["metadata"]["annotations"][REFRESH];
    if asked.is_string()
        && *asked != object["status"]["lastHandledReconcileAt"]
        && !matches!(sync.progress, Progress::Pending(_))
    {
        sync.progress = Progress::Pending("Flux has been asked to look at it again".to_owned());
    }
    sync.namespace
        .get_or_insert_with(|| text(&object["metadata"]["namespace"]).to_owned());
    sync
}
