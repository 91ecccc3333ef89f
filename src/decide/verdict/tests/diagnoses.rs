//! A diagnosis names what is in the way.

use serde_json::{Value, json};

use super::{Scene, is, named, new_pods};
use crate::decide::verdict::Source;

#[test]
fn a_limit_of_the_whole_pod_is_named() {
    let mut scene = Scene::web("oom");
    scene.set(new_pods, "/spec/containers/0/resources", json!({}));
    scene.set(new_pods, "/spec/resources/limits/memory", json!("48Mi"));
    let mut scene = scene.seen_throughout();
    assert_eq!(scene.at(30), "failed/out-of-memory");
    scene.assert_says("the pod's memory limit is 48Mi");

    let end = json!({"reason": "StartError", "exitCode": 128, "message": "init was OOM-killed"});
    scene.set(
        new_pods,
        "/status/containerStatuses/0/state",
        json!({"terminated": end}),
    );
    assert_eq!(scene.at(31), "failed/out-of-memory");
}

#[test]
fn a_terminating_pod_that_holds_up_its_successor_is_named_with_its_finalizer() {
    let mut recreate = Scene::web("recreate");
    recreate
        .set(
            is("Pod"),
            "/metadata/finalizers",
            json!(["example.com/drain"]),
        )
        .at(0);
    assert!(
        recreate
            .view
            .message
            .contains("is still terminating, with a grace period of")
    );
    recreate.assert_says("held by the finalizer example.com/drain");

    let mut ordered = Scene::recorded("sts-partition", "sts/web");
    let last = || named(json!("web-2"));
    ordered.set(
        last(),
        "/metadata/deletionTimestamp",
        json!("2026-01-01T00:00:00Z"),
    );
    ordered
        .set(last(), "/status/phase", json!("Succeeded"))
        .at(0);
    assert!(
        ordered
            .view
            .message
            .contains("the pod web-2 is still terminating")
    );
}

#[test]
fn an_unbound_claim_is_named_unless_it_only_waits_for_the_pod() {
    let mounting = |refusal: &str| {
        let mut scene = Scene::web("unschedulable");
        let volume = json!({"name": "v", "persistentVolumeClaim": {"claimName": "data"}});
        let condition = json!({"type": "PodScheduled", "status": "False", "message": refusal});
        scene.set(new_pods, "/spec/volumes", json!([volume]));
        scene.set(new_pods, "/status/conditions", json!([condition]));
        let metadata = json!({"name": "data", "uid": "data"});
        scene
            .objects
            .push(json!({"kind": "PersistentVolumeClaim", "metadata": metadata}));
        scene
    };
    let mut scene = mounting("pod has unbound immediate PersistentVolumeClaims");
    scene.objects.push(json!({
        "kind": "Event", "reason": "ProvisioningFailed", "message": "no class fsat",
        "involvedObject": {"uid": "data"},
    }));
    assert_eq!([scene.at(0), scene.at(3)], ["waiting/volume-error"; 2]);
    scene.assert_says("the claim data is not bound: no class fsat");

    let mut denied = mounting("pod has unbound immediate PersistentVolumeClaims");
    denied.denied = vec![Source::Claims];
    assert_eq!([denied.at(0), denied.at(3)], ["waiting/volume-error"; 2]);
    denied.assert_says("(data)");

    let mut too_large = mounting("Insufficient cpu");
    assert_eq!(
        [too_large.at(0), too_large.at(3)],
        ["waiting/unschedulable"; 2]
    );
}

#[test]
fn a_sidecar_that_outlives_its_task_is_named() {
    for code in [0, 1] {
        let mut scene = Scene::recorded("job-complete", "job/web");
        let statuses = json!([
            {"name": "app", "state": {"terminated": {"exitCode": code}}},
            {"name": "tunnel", "ready": true, "state": {"running": {}}},
        ]);
        scene.set(is("Job"), "/status", json!({}));
        scene.set(
            is("Pod"),
            "/spec/containers",
            json!([{"name": "app"}, {"name": "tunnel"}]),
        );
        scene.set(
            is("Pod"),
            "/status",
            json!({"phase": "Running", "containerStatuses": statuses}),
        );
        scene.at(0);
        scene.assert_says("container app has ended, but the pod goes on while container tunnel");
    }
}

#[test]
fn a_workload_that_cannot_go_names_its_finalizer() {
    let mut scene = Scene::web("healthy");
    scene.set(
        is("Deployment"),
        "/metadata/deletionTimestamp",
        json!("2026-01-01T00:00:00Z"),
    );
    scene
        .set(
            is("Deployment"),
            "/metadata/finalizers",
            Value::from(["example.com/keep"]),
        )
        .at(0);
    scene.assert_says("held by the finalizer example.com/keep");
}
