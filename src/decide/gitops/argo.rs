use serde_json::Value;

use super::{Managed, Progress, SyncStatus, items, text};
use crate::domain::Commit;

/// Argo CD takes it off once it has looked at git.
pub const REFRESH: &str = "argocd.argoproj.io/refresh";

fn revisions(of: &Value) -> Vec<&str> {
    items(&of["revisions"])
        .chain([&of["revision"]])
        .filter_map(Value::as_str)
        .filter(|revision| !revision.is_empty())
        .collect()
}

pub(super) fn application(object: &Value) -> SyncStatus {
    let (spec, status) = (&object["spec"], &object["status"]);
    let operation = &status["operationState"];
    let destination = &spec["destination"];
    let automated = &spec["syncPolicy"]["automated"];
    let is_blocking = |condition: &&Value| {
        ["ComparisonError", "InvalidSpecError", "UnknownError"].contains(&text(&condition["type"]))
    };
    let kept = items(&status["resources"])
        .filter(|found| found["requiresPruning"] != true && found["hook"] != true);
    let health = text(&status["health"]["status"]);
    SyncStatus {
        revisions: revisions(&status["sync"])
            .into_iter()
            .filter_map(Commit::parse)
            .collect(),
        progress: progress(object),
        error: items(&status["conditions"])
            .find(is_blocking)
            .map(|condition| text(&condition["message"]).to_owned()),
        earlier_failure: ["Failed", "Error"]
            .contains(&text(&operation["phase"]))
            .then(|| {
                (
                    revisions(&operation["syncResult"])
                        .into_iter()
                        .filter_map(Commit::parse)
                        .collect(),
                    text(&operation["message"]).to_owned(),
                )
            }),
        notice: (!automated.is_object() || automated["enabled"] == false)
            .then(|| "auto-sync is off, so somebody must sync it".to_owned()),
        is_suspended: false,
        is_remote: !text(&destination["server"]).starts_with("https://kubernetes.default.svc")
            && destination["name"] != "in-cluster",
        namespace: destination["namespace"].as_str().map(str::to_owned),
        managed: kept
            .filter_map(|found| {
                let [group, version, kind, namespace, name] =
                    ["group", "version", "kind", "namespace", "name"].map(|key| text(&found[key]));
                Managed::new(group, version, kind, namespace, name)
            })
            .collect(),
        health: match health {
            // Until it has looked again, its health is that of the old pods.
            _ if text(&status["reconciledAt"]) < text(&status["operationState"]["finishedAt"]) => {
                Progress::Pending("its health is from before the sync".to_owned())
            }
            "Healthy" => Progress::Done,
            "Degraded" => Progress::Failed("its health is Degraded".to_owned()),
            _ => Progress::Pending(format!("its health is {health}")),
        },
    }
}

/// `status.sync` has what was compared, and the operation has what was applied.
fn progress(object: &Value) -> Progress {
    let (sync, operation) = (
        &object["status"]["sync"],
        &object["status"]["operationState"],
    );
    let is_about_it = revisions(&operation["syncResult"]) == revisions(sync);
    let is_selective = items(&operation["operation"]["sync"]["resources"])
        .next()
        .is_some();
    let message = text(&operation["message"]);
    let mut differing = items(&object["status"]["resources"])
        .filter(|found| found["status"] == "OutOfSync")
        .peekable();
    let has_only_leftovers =
        differing.peek().is_some() && differing.all(|found| found["requiresPruning"] == true);
    let is_retried = operation["retryCount"].as_u64() > Some(0) && message.contains("Retrying");
    match text(&operation["phase"]) {
        "Running" if is_about_it && is_retried => Progress::Failed(message.to_owned()),
        "Running" | "Terminating" => Progress::Pending(format!("a sync is under way: {message}")),
        _ if object["operation"].is_object() => {
            Progress::Pending("a sync is about to start".to_owned())
        }
        // Hooks do not affect Synced.
        "Failed" | "Error" if is_about_it => Progress::Failed(message.to_owned()),
        _ if sync["status"] == "Synced" => Progress::Done,
        _ if sync["status"] == "OutOfSync" && has_only_leftovers => Progress::Done,
        // A field that something else keeps changing leaves it OutOfSync too.
        "Succeeded" if is_about_it && !is_selective && sync["status"] == "OutOfSync" => {
            Progress::Done
        }
        _ if sync["status"].is_null() => Progress::default(),
        _ => Progress::Pending(format!("it is {}", text(&sync["status"]))),
    }
}
