use serde_json::json;

use super::*;

fn commit(digit: &str) -> String {
    digit.repeat(40)
}

#[test]
fn an_applications_operation_counts_only_for_the_revision_that_was_compared() {
    let read = |sync: &str, phase: &str, applied: &str, retries: u32| {
        let operation = json!({
            "phase": phase,
            "message": "Retrying",
            "retryCount": retries,
            "syncResult": {"revisions": ["1.2.3", commit(applied)]},
        });
        let status = json!({
            "sync": {"status": sync, "revisions": ["1.2.3", commit("b")]},
            "operationState": operation,
        });
        let read = Controller::Application.read(&json!({"status": status}));
        assert_eq!(read.revisions, [Commit::parse(&commit("b")).unwrap()]);
        match read.progress {
            Progress::Pending(_) => "pending",
            Progress::Done => "done",
            Progress::Failed(_) => "failed",
        }
    };
    assert_eq!(
        read("Synced", "Succeeded", "a", 0),
        "done",
        "the commit changed nothing for it"
    );
    assert_eq!(read("OutOfSync", "Succeeded", "a", 0), "pending");
    assert_eq!(read("OutOfSync", "Succeeded", "b", 0), "done", "leftovers");
    assert_eq!(read("Synced", "Running", "b", 0), "pending", "a hook runs");
    assert_eq!(
        read("Synced", "Failed", "b", 0),
        "failed",
        "a hook has failed"
    );
    assert_eq!(read("OutOfSync", "Failed", "a", 5), "pending");
    assert_eq!(read("OutOfSync", "Running", "b", 1), "failed");
    assert_eq!(read("OutOfSync", "Running", "a", 1), "pending");
}

#[test]
fn a_kustomization_is_read_at_the_revision_that_it_has_attempted() {
    let read = |ready: &str, reason: &str, generation: u32| {
        let condition = json!({
            "type": "Ready",
            "status": ready,
            "reason": reason,
            "message": "why",
            "observedGeneration": generation,
        });
        let entries = [
            "shop_web_apps_Deployment",
            "shop_web__Service",
            "shop_db_helm.toolkit.fluxcd.io_HelmRelease",
        ]
        .map(|id| json!({"id": id, "v": "v2"}));
        let status = json!({
            "conditions": [condition],
            "lastAppliedRevision": format!("main/{}", commit("a")),
            "lastAttemptedRevision": format!("main@sha1:{}", commit("b")),
            "inventory": {"entries": entries},
        });
        Controller::Kustomization.read(&json!({"metadata": {"generation": 2}, "status": status}))
    };
    let failed = read("False", "BuildFailed", 2);
    assert_eq!(
        (failed.revisions[0].as_str(), failed.progress),
        (
            &*commit("b"),
            Progress::Failed("BuildFailed: why".to_owned())
        )
    );
    assert_eq!(
        Vec::from_iter(
            failed
                .managed
                .iter()
                .map(|managed| &managed.resource.plural)
        ),
        ["deployments", "helmreleases"]
    );
    for pending in [
        read("True", "", 2),
        read("False", "DependencyNotReady", 2),
        read("False", "BuildFailed", 1),
    ] {
        assert!(matches!(pending.progress, Progress::Pending(_)));
    }
    assert!(read("False", "ArtifactFailed", 2).error.is_some());
}

#[test]
fn leftovers_that_are_not_pruned_hold_nothing_up() {
    let progress = |resources: Value| {
        Controller::Application.read(&json!({"status": {"sync": {"status": "OutOfSync", "revision": commit("b")}, "resources": resources}})).progress
    };
    let (leftover, changed) = (
        json!({"status": "OutOfSync", "requiresPruning": true}),
        json!({"status": "OutOfSync"}),
    );
    assert_eq!(progress(json!([leftover])), Progress::Done);
    assert_ne!(progress(json!([leftover, changed])), Progress::Done);
}
