use serde_json::json;

use super::{OLD, Scene, is, named};
use crate::decide::verdict::Source;

#[test]
fn each_recorded_kind_gets_its_verdict() {
    for (name, workload, at_once, later, says) in [
        (
            "sts-partition",
            "sts/web",
            "ready",
            "ready",
            "only 1 of 3 pods are updated",
        ),
        (
            "sts-quota",
            "sts/web",
            "waiting/not-ready",
            "failed/pods-rejected",
            "exceeded quota",
        ),
        ("daemonset", "ds/web", "ready", "ready", "1/1 ready"),
        ("job-complete", "job/web", "ready", "ready", "completed"),
        (
            "others",
            "cronjob/nightly",
            "ready",
            "ready",
            "no run is waited for",
        ),
        (
            "others",
            "pod/server",
            "waiting/not-ready",
            "ready",
            "1/1 ready",
        ),
        (
            "others",
            "pod/task",
            "failed/job-failed",
            "failed/job-failed",
            "exits with code 1",
        ),
        ("others", "svc/web", "ready", "ready", "2 ready endpoints"),
        (
            "others",
            "svc/lonely",
            "waiting/not-ready",
            "waiting/not-ready",
            "no ready endpoint",
        ),
        (
            "others",
            "svc/balanced",
            "waiting/not-ready",
            "waiting/not-ready",
            "no address",
        ),
        (
            "others",
            "pvc/late",
            "waiting/not-ready",
            "ready",
            "no volume was verified",
        ),
        (
            "others",
            "pvc/absent",
            "waiting/not-ready",
            "waiting/volume-error",
            "not found",
        ),
        (
            "others",
            "deploy/absent",
            "waiting/never-arrived",
            "waiting/never-arrived",
            "does not exist",
        ),
    ] {
        let mut scene = Scene::recorded(name, workload);
        let verdicts = [scene.at(0), scene.at(5), scene.at(40)];
        assert_eq!(
            [&verdicts[0], &verdicts[2]],
            [at_once, later],
            "{name} {workload}"
        );
        scene.assert_says(says);
    }
}

#[test]
fn on_delete_and_a_bare_replica_set_wait_for_their_pods_to_be_deleted() {
    let mut scene = Scene::recorded("sts-on-delete", "sts/web");
    assert_eq!(
        [scene.at(0), scene.at(500)],
        ["waiting/needs-pod-deletion"; 2]
    );
    assert_eq!(scene.view.workloads[0].blocking_pods, ["web-0", "web-1"]);
    let revision = scene.find(is("StatefulSet"))["status"]["updateRevision"].clone();
    assert_eq!(
        scene
            .set(
                is("Pod"),
                "/metadata/labels/controller-revision-hash",
                revision
            )
            .at(501),
        "ready"
    );

    let name = Scene::web("no-probe").find(is("ReplicaSet"))["metadata"]["name"]
        .as_str()
        .unwrap()
        .to_owned();
    let mut scene = Scene::recorded("no-probe", &format!("rs/{name}")).wanting("ccccccc3");
    assert_eq!(
        scene
            .set(
                is("ReplicaSet"),
                "/spec/template/spec/containers/0/image",
                json!("shop:ccccccc3")
            )
            .at(0),
        "waiting/needs-pod-deletion"
    );
}

#[test]
fn a_pod_that_waits_for_a_node_never_fails_early() {
    let mut scene = Scene::recorded("sts-partition", "sts/web");
    let pending = Scene::web("unschedulable").find(super::new_pods)["status"].clone();
    scene.set(named(json!("web-2")), "/status", pending);
    assert_eq!([scene.at(0), scene.at(500)], ["waiting/unschedulable"; 2]);
}

#[test]
fn a_partition_that_exempts_every_pod_verifies_nothing() {
    let mut scene = Scene::recorded("sts-partition", "sts/web");
    scene.set(
        is("StatefulSet"),
        "/spec/updateStrategy/rollingUpdate/partition",
        json!(3),
    );
    assert_eq!(
        [scene.at(0), scene.at(30)],
        ["waiting/workload-paused", "failed/workload-paused"]
    );
}

#[test]
fn a_reverted_statefulset_names_the_pod_that_it_is_stuck_on() {
    let mut scene = Scene::recorded("sts-stuck", "sts/web").wanting(OLD);
    assert_eq!(scene.at(0), "waiting/needs-pod-deletion");
    assert_eq!(scene.view.workloads[0].blocking_pods, ["web-1"]);
}

fn add_node(scene: &mut Scene, is_ready: bool, pod_generation: &str) {
    let mut pod = scene.find(is("Pod"));
    pod["metadata"] = json!({
        "name": "second",
        "uid": "second",
        "ownerReferences": pod["metadata"]["ownerReferences"],
        "labels": {"pod-template-generation": pod_generation},
    });
    pod["spec"]["nodeName"] = json!("node-2");
    pod["status"] = json!({"phase": "Pending"});
    let conditions =
        json!([{"type": "Ready", "status": if is_ready { "True" } else { "Unknown" }}]);
    scene.objects.extend([
        pod,
        json!({
            "kind": "Node",
            "metadata": {"name": "node-2"},
            "status": {"conditions": conditions},
        }),
    ]);
    scene.set(is("DaemonSet"), "/status/desiredNumberScheduled", json!(2));
}

#[test]
fn a_daemonset_excuses_nodes_that_join_or_go_down_and_no_others() {
    let mut joins = Scene::recorded("daemonset", "ds/web");
    joins.at(0);
    add_node(&mut joins, true, "2");
    assert_eq!(joins.at(1), "ready");
    joins.assert_says("did not count: node-2");

    let mut goes_down = Scene::recorded("daemonset", "ds/web");
    add_node(&mut goes_down, true, "1");
    assert_eq!(goes_down.at(0), "waiting/not-ready");
    assert_eq!(
        goes_down
            .set(
                named(json!("node-2")),
                "/status/conditions/0/status",
                json!("Unknown")
            )
            .at(1),
        "ready"
    );

    let mut unseen = Scene::recorded("daemonset", "ds/web");
    unseen.denied = vec![Source::Nodes, Source::Revisions("".into())];
    assert_eq!(unseen.at(0), "ready");
    add_node(&mut unseen, false, "2");
    assert_eq!(unseen.at(1), "waiting/not-ready");
}

#[test]
fn a_failed_job_fails_at_once_and_a_retrying_one_does_not() {
    let mut scene = Scene::recorded("job-failed", "job/web");
    assert_eq!(scene.at(0), "failed/job-failed");
    assert!(scene.view.workloads[0].findings[0].log.is_some());
    assert_eq!(
        scene
            .set(is("Job"), "/status/conditions", json!([]))
            .at(500),
        "waiting/job-failed"
    );
}

#[test]
fn a_completed_job_may_be_cleaned_up() {
    let mut scene = Scene::recorded("job-complete", "job/web");
    assert_eq!(scene.at(0), "ready");
    scene.objects.clear();
    assert_eq!(scene.at(1), "ready");
}

#[test]
fn a_pod_that_was_changed_in_place_is_not_ready_with_its_old_image() {
    let mut scene = Scene::recorded("others", "pod/server").wanting("ccccccc3");
    let server = || named(json!("server"));
    scene
        .set(server(), "/spec/containers/0/image", json!("shop:ccccccc3"))
        .set(server(), "/metadata/generation", json!(2));
    scene.set(server(), "/status/observedGeneration", json!(2));
    assert_eq!([scene.at(0), scene.at(100)], ["waiting/not-ready"; 2]);
    assert_eq!(
        scene
            .set(
                server(),
                "/status/containerStatuses/0/image",
                json!("shop:ccccccc3")
            )
            .at(101),
        "ready"
    );
}

#[test]
fn a_job_that_deletes_its_pod_keeps_the_reason_and_one_that_vanishes_is_unknown() {
    let running = || {
        let mut scene = Scene::recorded("job-failed", "job/web");
        scene.set(is("Job"), "/status/conditions", json!([])).at(0);
        scene
    };
    let mut scene = running();
    scene.objects = vec![Scene::recorded("job-failed", "job/web").find(is("Job"))];
    assert_eq!(scene.at(1), "failed/job-failed");
    scene.assert_says("exits with code");

    let mut scene = running();
    scene.objects.clear();
    assert_eq!(
        [scene.at(1), scene.at(31)],
        ["waiting/cannot-judge", "unknown/cannot-judge"]
    );
}

#[test]
fn a_daemonset_that_surges_sees_its_pods_refused() {
    let mut scene = Scene::recorded("daemonset", "ds/web");
    scene
        .set(
            is("DaemonSet"),
            "/spec/updateStrategy/rollingUpdate/maxSurge",
            json!(1),
        )
        .set(is("Pod"), "/metadata/labels", json!({}));
    let uid = scene.find(is("DaemonSet"))["metadata"]["uid"].clone();
    scene.objects.retain(|object| object["kind"] != "Event");
    scene.objects.push(json!({
        "kind": "Event",
        "reason": "FailedCreate",
        "message": "no account",
        "involvedObject": {"uid": uid},
    }));
    assert_eq!(
        [scene.at(0), scene.at(3), scene.at(33)],
        [
            "waiting/not-ready",
            "waiting/pods-rejected",
            "failed/pods-rejected"
        ]
    );
}
