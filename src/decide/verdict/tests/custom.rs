use std::time::Duration;

use serde_json::{Value, json};

use super::{NEW, OLD, Scene, is};
use crate::domain::StatusRule;

fn widget(status: Value) -> Scene {
    Scene::of(
        vec![json!({
            "apiVersion": "example.com/v1",
            "kind": "Widget",
            "metadata": {"name": "w", "generation": 2},
            "status": status,
        })],
        "widget/w",
    )
}

#[test]
fn a_custom_resource_follows_its_conditions_and_may_be_unready_for_a_while() {
    let condition =
        |kind: &str, status: &str| json!({"type": kind, "status": status, "message": null});
    for (status, at_once, later) in [
        (
            json!({"observedGeneration": 2, "conditions": [condition("Ready", "True")]}),
            "ready",
            "ready",
        ),
        (
            json!({"observedGeneration": "1", "conditions": [condition("Ready", "True")]}),
            "waiting/not-ready",
            "waiting/not-ready",
        ),
        (
            json!({"conditions": [{"type": "Ready", "status": "True", "observedGeneration": 1}]}),
            "waiting/not-ready",
            "waiting/not-ready",
        ),
        (
            json!({"conditions": [condition("Ready", "False")]}),
            "waiting/not-ready",
            "waiting/not-ready",
        ),
        (
            json!({"conditions": [condition("Ready", "True"), condition("Reconciling", "True")]}),
            "waiting/not-ready",
            "waiting/not-ready",
        ),
        (
            json!({"conditions": [condition("Stalled", "True")]}),
            "waiting/resource-failed",
            "failed/resource-failed",
        ),
        (json!({"phase": "Running"}), "waiting/cannot-judge", "ready"),
        (Value::Null, "waiting/cannot-judge", "ready"),
    ] {
        let mut scene = widget(status.clone());
        assert_eq!([scene.at(0), scene.at(100)], [at_once, later], "{status}");
    }
}

#[test]
fn a_rule_ties_a_status_to_the_version() {
    let mut scene = widget(json!({"phase": "Failed", "promoted": OLD}));
    let rule = |path: &str, value: &str| {
        vec![StatusRule {
            path: path.parse().unwrap(),
            equals: Some(value.into()),
            contains: None,
        }]
    };
    (
        scene.watch_spec.rules.ready_when,
        scene.watch_spec.rules.failed_when,
    ) = (
        rule("$.status.promoted", NEW),
        rule("$.status.phase", "Failed"),
    );
    assert_eq!(scene.at(0), "waiting/resource-failed");
    assert_eq!(
        scene
            .set(is("Widget"), "/status/phase", json!("Succeeded"))
            .at(1),
        "waiting/not-ready"
    );
    assert_eq!(
        scene
            .set(is("Widget"), "/status/promoted", json!(NEW))
            .at(2),
        "ready"
    );
    assert_eq!(
        scene
            .set(is("Widget"), "/status/phase", json!("Failed"))
            .at(3),
        "failed/resource-failed"
    );
}

#[test]
fn a_kind_of_kubernetes_that_has_no_rule_is_unknown_without_the_whole_timeout() {
    let mut scene = widget(Value::Null);
    scene.set(is("Widget"), "/apiVersion", json!("policy/v1"));
    assert_eq!(
        [scene.at(0), scene.at(30)],
        ["waiting/cannot-judge", "unknown/cannot-judge"]
    );
}

/// From `Ready=True Synced=False:Reason`.
fn conditions(text: &str) -> Value {
    let one = |word: &str| {
        let (kind, state) = word.split_once('=').unwrap();
        let (status, reason) = state.split_once(':').unwrap_or((state, ""));
        json!({"type": kind, "status": status, "reason": reason})
    };
    text.split_whitespace().map(one).collect()
}

#[test]
fn every_condition_counts_by_its_polarity() {
    for (listed, verdict) in [
        ("Ready=True Synced=False", "failed/resource-failed"),
        ("Ready=True Degraded=True", "failed/resource-failed"),
        ("Ready=True ReconcileError=True", "failed/resource-failed"),
        ("Ready=True NoErrors=False", "failed/resource-failed"),
        (
            "Available=True Progressing=False:ProgressDeadlineExceeded",
            "failed/resource-failed",
        ),
        ("Synced=False", "failed/resource-failed"),
        ("Succeeded=False", "failed/resource-failed"),
        ("Ready=False Synced=False", "waiting/resource-failed"),
        (
            "Ready=True Degraded=True Progressing=True",
            "waiting/resource-failed",
        ),
        ("Ready=True Issuing=True", "waiting/not-ready"),
        ("Ready=True DatabaseReady=False", "waiting/not-ready"),
        ("Synced=True Migrated=False", "waiting/not-ready"),
        ("Synced=Unknown", "waiting/not-ready"),
        (
            "Ready=True Degraded=False Stalled=False Progressing=False NoErrors=True",
            "ready",
        ),
        (
            "Ready=True Active=False Paused=False UpdateAvailable=False",
            "ready",
        ),
        ("Ready=True BackupReady=False:Disabled", "ready"),
        (
            "Available=True Progressing=True:NewReplicaSetAvailable",
            "ready",
        ),
        ("Synced=True Suspended=False", "ready"),
    ] {
        let mut scene = widget(json!({"observedGeneration": 2, "conditions": conditions(listed)}));
        scene.at(0);
        assert_eq!(scene.at(100), verdict, "{listed}");
    }
}

#[test]
fn a_resource_that_never_says_ready_costs_seconds_and_a_warning() {
    for status in [
        Value::Null,
        json!({"conditions": conditions("Synced=True")}),
    ] {
        let mut scene = widget(status).written_over(None);
        assert_eq!(
            [scene.at(0), scene.judge(25, 19)],
            ["waiting/cannot-judge"; 2]
        );
        assert_eq!(
            scene.tracker.as_ref().unwrap().confirm_at(),
            Some(super::seconds(20))
        );
        assert_eq!(scene.at(25), "ready");
        assert!(scene.view.workloads[0].warning.is_some());
    }
}

#[test]
fn a_resource_that_reports_progress_in_any_usual_way_is_waited_for() {
    for (status, verdict) in [
        (
            json!({"conditions": conditions("Ready=False")}),
            "waiting/not-ready",
        ),
        (json!({"phase": "Provisioning"}), "waiting/not-ready"),
        (json!({"readyToUse": false}), "waiting/not-ready"),
        (
            json!({"replicas": 3, "readyReplicas": 1}),
            "waiting/not-ready",
        ),
        (json!({"state": "CreateFailed"}), "failed/resource-failed"),
        (
            json!({"parents": [{"conditions": conditions("Accepted=False")}]}),
            "failed/resource-failed",
        ),
    ] {
        let mut scene = widget(Value::Null);
        scene.at(0);
        scene.set(is("Widget"), "/status", status.clone()).at(15);
        assert_eq!(scene.at(100), verdict, "{status}");
    }
}

fn resized() -> (Scene, Value) {
    let mut scene = widget(json!({"conditions": conditions("Ready=True")}));
    let mut before = scene
        .set(is("Widget"), "/spec/size", json!(1))
        .find(is("Widget"));
    before["metadata"]["generation"] = json!(1);
    scene.set(is("Widget"), "/spec/size", json!(2));
    (scene.written_over(Some(&before)), before)
}

#[test]
fn a_status_from_before_the_write_is_no_evidence() {
    let (mut scene, _) = resized();
    assert_eq!(scene.at(0), "waiting/cannot-judge");
    scene.set(is("Widget"), "/status/lastSync", json!("now"));
    assert_eq!(scene.at(1), "waiting/cannot-judge");
    scene.set(
        is("Widget"),
        "/status/conditions",
        conditions("Ready=False"),
    );
    assert_eq!(scene.at(5), "waiting/not-ready");
    scene.set(is("Widget"), "/status/conditions", conditions("Ready=True"));
    assert_eq!(scene.at(6), "ready");
    assert_eq!(scene.view.workloads[0].warning, None);

    let (mut silent, _) = resized();
    assert_eq!(
        [silent.at(0), silent.at(20)],
        ["waiting/cannot-judge", "ready"]
    );
    silent.assert_says("has not changed since its spec did");
}

#[test]
fn a_spec_that_others_wrote_is_as_old_as_the_server_says() {
    for (age, verdict) in [(1, "waiting/cannot-judge"), (60, "ready")] {
        let mut scene = widget(json!({"conditions": conditions("Ready=True")}));
        let managers = json!([{"time": scene.start, "fieldsV1": {"f:spec": {}}}]);
        scene.set(is("Widget"), "/metadata/managedFields", managers);
        scene.start += Duration::from_secs(age);
        assert_eq!(scene.at(0), verdict);
    }
}

#[test]
fn a_label_does_not_supersede_a_resource_and_its_earlier_spec_does() {
    let (mut scene, before) = resized();
    scene
        .set(is("Widget"), "/metadata/labels/owner", json!("operator"))
        .at(0);
    assert_eq!(scene.at(20), "ready");
    assert_eq!(
        scene
            .set(is("Widget"), "/spec", before["spec"].clone())
            .at(21),
        "superseded/replaced"
    );
}
