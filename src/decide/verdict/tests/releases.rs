//! Objects whose verdict depends on another object, or must outlast their own.

use serde_json::{Value, json};

use super::{NEW, OLD, Scene, is, runs};
use crate::decide::verdict::{Change, Source};
use crate::domain::Resource;

fn service(selector: Value) -> Value {
    json!({"kind": "Service", "metadata": {"name": "front"}, "spec": {"selector": selector}})
}

#[test]
fn a_service_needs_no_endpoint_only_if_nothing_is_meant_to_serve_it() {
    for (selector, verdict) in [
        (json!({"app": "web"}), "ready"),
        (json!({}), "ready"),
        (json!({"app": "wbe"}), "waiting/not-ready"),
    ] {
        let mut scene = Scene::web("zero").beside("svc/front");
        scene.objects.push(service(selector));
        assert_eq!(scene.at(0), verdict);
    }
    let mut scene = Scene::web("healthy").beside("svc/front");
    scene.objects.push(service(json!({"app": "web"})));
    assert_eq!(scene.at(0), "waiting/not-ready");
    scene.assert_says("among pods with app=web");
}

/// A recorded Deployment's ReplicaSets and pods, under a Rollout that has promoted the new ones.
fn rollout(name: &str) -> Scene {
    let mut scene = Scene::recorded(name, "rollout/web");
    let hash = "/metadata/labels/rollouts-pod-template-hash";
    scene.set(
        |object| object["kind"] == "ReplicaSet" && runs(object, NEW),
        hash,
        json!("new"),
    );
    scene.set(is("Deployment"), "/kind", json!("Rollout"));
    scene.set(is("Rollout"), "/metadata/generation", json!(1));
    let status = json!({
        "observedGeneration": "1", "phase": "Healthy", "currentPodHash": "new", "stableRS": "new",
    });
    scene.set(is("Rollout"), "/status", status);
    scene
}

#[test]
fn a_rollout_does_not_wait_for_old_pods_that_are_out_of_traffic() {
    for (strategy, stable, verdict) in [
        (json!({"blueGreen": {}}), "new", "ready"),
        (json!({"canary": {"trafficRouting": {}}}), "new", "ready"),
        (json!({"canary": {}}), "new", "waiting/not-ready"),
        (json!({"blueGreen": {}}), "old", "waiting/not-ready"),
    ] {
        let mut scene = rollout("draining");
        let old_set = |object: &Value| object["kind"] == "ReplicaSet" && runs(object, OLD);
        scene.set(old_set, "/spec/replicas", json!(2));
        scene.set(is("Pod"), "/metadata/deletionTimestamp", Value::Null);
        scene.set(is("Rollout"), "/spec/strategy", strategy);
        assert_eq!(
            scene
                .set(is("Rollout"), "/status/stableRS", json!(stable))
                .at(0),
            verdict
        );
    }
}

fn referring_rollout() -> Scene {
    let mut scene = rollout("healthy");
    let mut spec = scene.find(is("Rollout"))["spec"].clone();
    spec["replicas"] = json!(0);
    let metadata = json!({"name": "source", "uid": "source", "generation": 5});
    scene
        .objects
        .push(json!({"kind": "Deployment", "metadata": metadata, "spec": spec}));
    let reference = json!({"kind": "Deployment", "name": "source"});
    scene.set(
        is("Rollout"),
        "/spec",
        json!({"replicas": 2, "workloadRef": reference}),
    );
    scene.set(
        is("Rollout"),
        "/status/workloadObservedGeneration",
        json!("4"),
    );
    scene
}

#[test]
fn a_rollout_must_have_seen_the_workload_that_it_refers_to() {
    let seen = "/status/workloadObservedGeneration";
    let mut scene = referring_rollout().beside("deploy/source");
    scene.watch_spec.criteria.require_pods = true;
    assert_eq!([scene.at(0), scene.at(100)], ["waiting/not-ready"; 2]);
    scene.assert_says("has not seen the latest spec of deployment/source");
    assert_eq!(scene.set(is("Rollout"), seen, json!("5")).at(101), "ready");

    let mut denied = referring_rollout();
    denied.denied = vec![Source::Referent(
        Resource::known("deploy").unwrap(),
        String::new(),
    )];
    let noted = "/metadata/annotations/rollout.argoproj.io~1workload-generation";
    assert!(
        denied
            .set(is("Rollout"), noted, json!("5"))
            .at(0)
            .starts_with("waiting")
    );
    assert_eq!(denied.set(is("Rollout"), seen, json!("5")).at(1), "ready");
}

#[test]
fn a_service_is_not_excused_by_the_empty_workload_behind_a_rollout() {
    let mut scene = referring_rollout()
        .beside("deploy/source")
        .beside("svc/front");
    scene.objects.push(service(json!({"app": "web"})));
    scene.set(
        is("Rollout"),
        "/status/workloadObservedGeneration",
        json!("5"),
    );
    assert_eq!(scene.at(0), "waiting/not-ready");
    assert!(scene.view.message.starts_with("service/front"));
}

const ENDED_JOBS: [(&str, &str); 2] = [
    ("job-complete", "ready"),
    ("job-failed", "failed/job-failed"),
];

#[test]
fn a_job_keeps_the_result_that_it_had_when_it_was_removed() {
    for (name, verdict) in ENDED_JOBS {
        let mut scene = Scene::recorded(name, "job/web");
        let last = scene.find(is("Job")).to_string();
        scene.set(is("Job"), "/status/conditions", json!([])).at(0);
        let tracker = scene.tracker.as_mut().unwrap();
        let source = tracker.sources(super::seconds(0)).first().unwrap().clone();
        tracker.absorb(&source, Change::Deleted(source.parse(&last).unwrap()));
        scene.objects.clear();
        assert_eq!([scene.at(1), scene.at(100)], [verdict; 2]);

        let mut going = Scene::recorded(name, "job/web");
        going.set(
            is("Job"),
            "/metadata/deletionTimestamp",
            json!("2026-01-01T00:00:00Z"),
        );
        assert_eq!(going.at(0), "waiting/never-arrived");
        assert_eq!(
            going
                .set(is("Job"), "/spec/ttlSecondsAfterFinished", json!(0))
                .at(1),
            verdict
        );
    }
}

#[test]
fn a_job_that_went_before_the_first_look_is_judged_by_its_events() {
    for ((name, verdict), reason) in ENDED_JOBS
        .into_iter()
        .zip(["Completed", "DeadlineExceeded"])
    {
        let mut scene = Scene::recorded(name, "job/web").written_over(None);
        let job = json!({"uid": scene.find(is("Job"))["metadata"]["uid"]});
        scene.objects = vec![json!({"kind": "Event", "reason": reason, "involvedObject": job})];
        assert_eq!(
            [scene.at(0), scene.at(1)],
            ["waiting/cannot-judge", verdict]
        );
    }
}
