use std::time::Duration;

use serde_json::{Value, json};

use super::{NEW, OLD, Scene, is, is_pod_of, named, new_pods, runs, seconds};
use crate::domain::Desired;

const CONTAINER: &str = "/status/containerStatuses/0";

fn new_set(object: &Value) -> bool {
    object["kind"] == "ReplicaSet" && runs(object, NEW)
}

fn waiting(reason: &str, message: &str) -> Value {
    json!({"waiting": {"reason": reason, "message": message}})
}

/// Puts the pods between crashes, or back on their feet.
fn set_health(scene: &mut Scene, which: impl Fn(&Value) -> bool, restarts: u32, is_up: bool) {
    let state = if is_up {
        json!({"running": {}})
    } else {
        waiting("CrashLoopBackOff", "")
    };
    let status = json!({
        "name": "app",
        "ready": is_up,
        "restartCount": restarts,
        "state": state,
        "lastState": {"terminated": {"exitCode": 1}},
    });
    scene.set(&which, CONTAINER, status).set(
        &which,
        "/status/conditions",
        json!([{"type": "Ready", "status": if is_up { "True" } else { "False" }}]),
    );
}

fn one_new_pod(scene: &Scene) -> impl Fn(&Value) -> bool + use<> {
    named(scene.find(new_pods)["metadata"]["name"].clone())
}

#[test]
fn each_recorded_rollout_gets_its_verdict_at_once_after_fail_after_or_never() {
    for (name, at_once, later, says) in [
        ("healthy", "ready", "ready", "2/2 ready"),
        (
            "crash",
            "waiting/crash-loop",
            "failed/crash-loop",
            "container app exits with code 3",
        ),
        (
            "oom",
            "waiting/out-of-memory",
            "failed/out-of-memory",
            "its memory limit is 32Mi",
        ),
        (
            "image-invalid",
            "failed/image-pull",
            "failed/image-pull",
            "lowercase",
        ),
        (
            "secret-missing",
            "waiting/config-error",
            "failed/config-error",
            "keys",
        ),
        (
            "quota",
            "waiting/pods-rejected",
            "failed/pods-rejected",
            "exceeded quota: tight",
        ),
        (
            "paused",
            "waiting/workload-paused",
            "failed/workload-paused",
            "paused",
        ),
        (
            "never-ready",
            "waiting/not-ready",
            "waiting/not-ready",
            "readiness probe",
        ),
        (
            "gated",
            "waiting/not-ready",
            "waiting/not-ready",
            "readiness gate example.com/in-balancer",
        ),
        (
            "unschedulable",
            "waiting/unschedulable",
            "waiting/unschedulable",
            "Insufficient cpu",
        ),
        (
            "recreate",
            "waiting/not-ready",
            "waiting/not-ready",
            "does not exist yet",
        ),
    ] {
        let mut scene = Scene::web(name).seen_throughout();
        assert_eq!(
            [scene.at(29), scene.at(30), scene.at(3000)],
            [at_once, later, later],
            "{name}"
        );
        scene.assert_says(says);
    }
}

#[test]
fn a_timer_decides_nothing_until_a_fresh_read_confirms_it() {
    let mut failing = Scene::web("crash").seen_throughout();
    assert_eq!(failing.judge(100, 29), "waiting/crash-loop");
    assert_eq!(
        failing.tracker.as_ref().unwrap().confirm_at(),
        Some(seconds(30))
    );
    let mut settling = Scene::web("no-probe").seen_throughout();
    assert_eq!(settling.judge(100, 9), "waiting/not-ready");
    assert_eq!(
        settling.tracker.as_ref().unwrap().confirm_at(),
        Some(seconds(10))
    );
}

#[test]
fn a_missing_volume_shows_only_in_events_which_are_read_only_then() {
    let mut scene = Scene::web("mount-missing");
    assert_eq!(
        [scene.at(0), scene.at(3), scene.at(33)],
        [
            "waiting/not-ready",
            "waiting/config-error",
            "waiting/config-error"
        ]
    );
    assert_eq!(
        scene
            .set(
                |object| object["reason"] == "FailedMount",
                "/count",
                json!(99)
            )
            .at(34),
        "failed/config-error"
    );
    let mut pulling = scene.find(|object| {
        object["reason"] == "FailedMount" && object["message"].to_string().contains("settings")
    });
    pulling["reason"] = json!("Pulling");
    pulling["metadata"]["name"] = json!("later");
    scene.objects.push(pulling);
    assert_eq!(scene.at(34), "waiting/not-ready");
}

#[test]
fn a_status_about_an_earlier_spec_decides_nothing() {
    for name in ["healthy", "crash", "deadline"] {
        let mut scene = Scene::web(name);
        scene.set(is("Deployment"), "/metadata/generation", json!(9));
        assert!(
            scene.seen_throughout().at(100).starts_with("waiting"),
            "{name}"
        );
    }
}

#[test]
fn at_least_one_pod_must_be_ready_whatever_may_be_unavailable() {
    for required in ["maxUnavailable", "1%"] {
        let mut scene = Scene::web("image-missing");
        scene.set(
            is("Deployment"),
            "/metadata/annotations/krane.shopify.io~1required-rollout",
            json!(required),
        );
        scene.set(
            is("Deployment"),
            "/spec/strategy/rollingUpdate/maxUnavailable",
            json!("100%"),
        );
        assert_eq!(
            [scene.at(0), scene.at(45)],
            ["waiting/image-pull", "failed/image-pull"]
        );
    }
}

#[test]
fn no_replicas_pass_with_a_note_unless_pods_are_required() {
    let mut scene = Scene::web("zero");
    assert_eq!(scene.at(0), "ready");
    scene.assert_says("no pod was verified");
    let mut scene = Scene::web("zero");
    scene.watch_spec.criteria.require_pods = true;
    assert_eq!(scene.at(0), "failed/no-pods");
}

#[test]
fn a_container_with_no_probe_must_stay_up() {
    let mut scene = Scene::web("no-probe").seen_throughout();
    set_health(&mut scene, new_pods, 1, true);
    assert_eq!(
        [scene.at(5), scene.at(14), scene.at(15)],
        ["waiting/crash-loop", "waiting/crash-loop", "ready"]
    );

    let mut long_up = Scene::web("no-probe");
    long_up.start += Duration::from_secs(60);
    assert_eq!(long_up.at(0), "ready");
}

#[test]
fn old_pods_that_are_shutting_down_are_named_and_not_waited_for() {
    let mut scene = Scene::web("draining");
    assert_eq!(scene.at(0), "ready");
    assert_eq!(scene.view.workloads[0].draining.len(), 2);
    scene.set(
        |object| is_pod_of(object, OLD),
        "/metadata/deletionTimestamp",
        Value::Null,
    );
    assert_eq!(scene.at(1), "waiting/not-ready");
}

#[test]
fn another_version_is_waited_out_before_ours_and_supersedes_after_it() {
    let mut scene = Scene::web("healthy").wanting("ccccccc3");
    assert_eq!(
        [scene.at(599), scene.at(600)],
        ["waiting/never-arrived", "timed-out/never-arrived"]
    );
    scene.assert_says("expected ccccccc, found 127.0.0.1:5000/healthy:bbbbbbb2");

    let mut scene = Scene::web("deadline").seen_throughout();
    scene.objects = Scene::web("undone").objects;
    assert_eq!(scene.at(1), "superseded/replaced");
}

#[test]
fn the_current_template_is_pinned_and_scaling_does_not_change_it() {
    let mut scene = Scene::web("healthy");
    scene.watch_spec.desired = Desired::default();
    assert_eq!(scene.at(0), "ready");
    assert_eq!(
        scene
            .set(is("Deployment"), "/spec/replicas", json!(3))
            .at(1),
        "waiting/not-ready"
    );
    assert_eq!(
        scene
            .set(is("Deployment"), "/spec/template/spec/hostname", json!("x"))
            .at(2),
        "waiting/not-ready"
    );
    let image = "/spec/template/spec/containers/0/image";
    assert_eq!(
        scene.set(is("Deployment"), image, json!("shop:2")).at(3),
        "superseded/replaced"
    );
}

#[test]
fn the_same_commit_with_a_new_config_is_a_new_revision() {
    let mut scene = Scene::web("healthy");
    scene.set(
        is("Deployment"),
        "/spec/template/metadata/annotations",
        json!({"config": "2"}),
    );
    assert_eq!(scene.at(0), "waiting/not-ready");
}

#[test]
fn pods_are_ours_by_their_owner_and_not_by_their_labels() {
    let mut scene = Scene::web("healthy");
    scene.set(
        new_pods,
        "/metadata/ownerReferences/0/uid",
        json!("a-neighbour"),
    );
    assert_eq!(scene.at(0), "waiting/not-ready");
}

#[test]
fn a_pause_after_the_rollout_is_no_failure() {
    assert_eq!(
        Scene::web("healthy")
            .set(is("Deployment"), "/spec/paused", json!(true))
            .at(100),
        "ready"
    );
}

#[test]
fn a_progress_deadline_counts_only_for_this_revision_and_this_run() {
    let mut left_over = Scene::web("deadline");
    assert_eq!(
        [left_over.at(0), left_over.at(30)],
        ["waiting/progress-deadline", "failed/progress-deadline"]
    );

    let mut fresh = Scene::web("deadline");
    let exceeded = fresh.find(is("Deployment"))["status"]["conditions"].clone();
    assert_eq!(
        fresh
            .set(is("Deployment"), "/status/conditions", json!([]))
            .at(0),
        "waiting/not-ready"
    );
    assert_eq!(
        fresh
            .set(is("Deployment"), "/status/conditions", exceeded.clone())
            .at(5),
        "failed/progress-deadline"
    );

    let mut undone = Scene::web("undone").wanting(OLD);
    undone
        .set(is("Deployment"), "/status/conditions", exceeded)
        .set(is("Deployment"), "/status/availableReplicas", json!(1));
    assert_eq!([undone.at(0), undone.at(100)], ["waiting/not-ready"; 2]);
}

#[test]
fn an_evicted_pod_is_a_note() {
    let mut scene = Scene::web("healthy");
    let mut evicted = scene.find(new_pods);
    (
        evicted["metadata"]["name"],
        evicted["metadata"]["uid"],
        evicted["status"],
    ) = (
        json!("gone"),
        json!("gone"),
        json!({"phase": "Failed", "reason": "Evicted"}),
    );
    scene.objects.push(evicted);
    assert_eq!(scene.at(100), "ready");
    scene.assert_says("1 new pod ended (Evicted)");
}

#[test]
fn old_pods_that_crash_do_not_fail_the_fix() {
    let mut scene = Scene::web("never-ready").seen_throughout();
    set_health(&mut scene, |object| is_pod_of(object, OLD), 50, false);
    assert_eq!([scene.at(1), scene.at(100)], ["waiting/not-ready"; 2]);
}

#[test]
fn a_registry_outage_never_fails_early_and_an_old_kubelets_back_off_keeps_its_reason() {
    for (error, verdict) in [
        ("503 Service Unavailable", "waiting/image-pull"),
        ("401 Unauthorized", "failed/image-pull"),
        ("manifest unknown", "failed/image-pull"),
    ] {
        let mut scene = Scene::web("image-missing");
        scene
            .set(
                new_pods,
                &format!("{CONTAINER}/state"),
                waiting("ErrImagePull", error),
            )
            .at(0);
        assert_eq!(
            scene
                .set(
                    new_pods,
                    &format!("{CONTAINER}/state"),
                    waiting("ImagePullBackOff", "Back-off pulling image")
                )
                .at(90),
            verdict
        );
        scene.assert_says(error);
    }
}

#[test]
fn a_kubelets_cache_that_lags_is_no_bad_config() {
    let mut scene = Scene::web("secret-missing");
    scene.set(
        new_pods,
        &format!("{CONTAINER}/state"),
        waiting(
            "CreateContainerConfigError",
            "failed to sync secret cache: timed out waiting for the condition",
        ),
    );
    assert_eq!([scene.at(0), scene.at(100)], ["waiting/config-error"; 2]);
}

#[test]
fn two_crashes_and_crashes_from_before_the_step_are_forgiven() {
    let mut scene = Scene::web("healthy");
    set_health(&mut scene, new_pods, 1, false);
    let mut scene = scene.seen_throughout();
    assert_eq!(scene.at(100), "waiting/crash-loop");
    set_health(&mut scene, new_pods, 2, true);
    assert_eq!(
        [scene.at(101), scene.at(111)],
        ["waiting/crash-loop", "ready"]
    );
    scene.assert_says("2 pods crashed and then recovered");

    let mut before = Scene::web("crash");
    set_health(&mut before, new_pods, 5, false);
    assert_eq!([before.at(0), before.at(100)], ["waiting/crash-loop"; 2]);
}

#[test]
fn one_bad_pod_among_good_ones_waits_for_the_timeout_or_fits_in_the_margin() {
    for (margin, verdict) in [(1.0, "waiting/crash-loop"), (0.5, "ready")] {
        let mut scene = Scene::web("healthy");
        scene.watch_spec.criteria.margin = margin;
        let one = one_new_pod(&scene);
        set_health(&mut scene, one, 9, false);
        assert_eq!(scene.seen_throughout().at(100), verdict);
    }
}

#[test]
fn once_it_has_been_ready_crashes_are_not_forgotten() {
    let mut scene = Scene::web("healthy");
    assert_eq!(scene.at(0), "ready");
    for crashes in 1..=2 {
        set_health(&mut scene, new_pods, crashes, true);
        scene.at(u64::from(crashes) * 60);
        assert_eq!(
            (
                scene.at(u64::from(crashes) * 60 + 30).as_str(),
                scene.view.workloads[0].crashes
            ),
            ("ready", crashes)
        );
    }
    set_health(&mut scene, new_pods, 3, true);
    assert_eq!(scene.at(180), "failed/crash-loop");
}

#[test]
fn the_desired_count_is_read_again_and_min_ready_seconds_are_the_controllers_to_count() {
    let mut scene = Scene::web("healthy");
    assert_eq!(
        scene
            .set(is("Deployment"), "/spec/replicas", json!(3))
            .at(0),
        "waiting/not-ready"
    );
    assert_eq!(
        scene
            .set(is("Deployment"), "/spec/replicas", json!(2))
            .set(new_set, "/status/availableReplicas", json!(1))
            .at(1),
        "waiting/not-ready"
    );
    assert_eq!(
        scene
            .set(new_set, "/status/availableReplicas", json!(2))
            .at(2),
        "ready"
    );
}

#[test]
fn a_quota_that_old_pods_are_freeing_fails_nothing() {
    let mut scene = Scene::web("quota");
    scene.set(
        is("Pod"),
        "/metadata/deletionTimestamp",
        json!("2026-01-01T00:00:00Z"),
    );
    assert_eq!([scene.at(0), scene.at(100)], ["waiting/pods-rejected"; 2]);
}

#[test]
fn required_rollout_lowers_the_bar_and_lets_old_pods_stay() {
    for (required, verdict) in [
        ("none", "ready"),
        ("50%", "ready"),
        ("51%", "waiting"),
        ("maxUnavailable", "waiting"),
        ("full", "waiting"),
        ("most", "waiting"),
    ] {
        let mut scene = Scene::web("never-ready");
        set_health(&mut scene, new_pods, 0, true);
        scene.set(new_set, "/status/availableReplicas", json!(1));
        assert!(
            scene
                .set(
                    is("Deployment"),
                    "/metadata/annotations/krane.shopify.io~1required-rollout",
                    json!(required)
                )
                .at(0)
                .starts_with(verdict),
            "{required}"
        );
    }
}

#[test]
fn the_health_checks_time_counts_from_when_the_new_pods_run() {
    let mut scene = Scene::web("unschedulable");
    scene.watch_spec.criteria.healthcheck_timeout = Some(Duration::from_secs(20));
    assert_eq!([scene.at(0), scene.at(100)], ["waiting/unschedulable"; 2]);
    scene.objects = Scene::web("never-ready").objects;
    assert_eq!(
        [scene.at(101), scene.at(120), scene.at(121)],
        [
            "waiting/not-ready",
            "waiting/not-ready",
            "timed-out/not-ready"
        ]
    );
}

#[test]
fn under_a_selector_a_sibling_must_catch_up_and_somebody_must_carry_the_version() {
    let with_sibling = |commit: &str, image: &str| {
        let mut scene = Scene::web("healthy").wanting(commit);
        scene.watch_spec.selector = Some("team=shop".into());
        scene.watch_spec.resources[0].1 = Vec::new();
        let sibling = json!(Scene::web("zero").objects)
            .to_string()
            .replace("\"web", "\"sibling")
            .replace(&format!("127.0.0.1:5000/zero:{NEW}"), image);
        scene
            .objects
            .extend(serde_json::from_str::<Vec<Value>>(&sibling).unwrap());
        scene.at(0)
    };
    assert_eq!(with_sibling(NEW, "redis:7"), "ready");
    assert_eq!(
        with_sibling(NEW, "shop-worker:aaaaaaa1"),
        "waiting/never-arrived"
    );
    assert_eq!(
        with_sibling(NEW, "127.0.0.1:5000/healthy:latest"),
        "waiting/never-arrived"
    );
    assert_eq!(with_sibling("ccccccc3", "redis:7"), "waiting/never-arrived");
}

#[test]
fn paastas_crashloop_keys_move_the_count_and_the_share() {
    for (crashes, share, verdict) in [
        (2, 0.5, "failed/crash-loop"),
        (3, 0.5, "waiting/crash-loop"),
        (2, 0.6, "waiting/crash-loop"),
    ] {
        let mut scene = Scene::web("healthy");
        (
            scene.watch_spec.criteria.fatal_crashes,
            scene.watch_spec.criteria.crashing_share,
        ) = (crashes, share);
        let one = one_new_pod(&scene);
        set_health(&mut scene, one, 1, false);
        assert_eq!(scene.seen_throughout().at(30), verdict);
    }
}

#[test]
fn a_missing_image_fails_on_the_kubelets_next_try_or_half_as_late_again() {
    let backing_off = || {
        let mut scene = Scene::web("image-missing");
        assert_eq!(
            [scene.at(0), scene.at(3), scene.at(30)],
            ["waiting/image-pull"; 3]
        );
        scene
    };
    let pulls = |object: &Value| {
        object["message"]
            .as_str()
            .is_some_and(|message| message.starts_with("Failed to pull"))
    };
    assert_eq!(
        backing_off().set(pulls, "/count", json!(9)).at(40),
        "failed/image-pull"
    );
    assert_eq!(
        [backing_off().at(44), backing_off().at(45)],
        ["waiting/image-pull", "failed/image-pull"]
    );
    Scene::web("image-missing")
        .seen_throughout()
        .assert_says("not found");
}

#[test]
fn a_loop_from_before_the_step_must_settle_to_pass_and_needs_one_more_crash_to_fail() {
    let looping = || {
        let mut scene = Scene::web("healthy");
        set_health(&mut scene, new_pods, 2, false);
        scene.at(0);
        set_health(&mut scene, new_pods, 3, true);
        assert_eq!(scene.at(1), "waiting/not-ready");
        scene
    };
    assert_eq!(looping().at(11), "ready");
    let mut scene = looping();
    set_health(&mut scene, new_pods, 3, false);
    assert_eq!(
        [scene.at(7), scene.at(37)],
        ["waiting/crash-loop", "failed/crash-loop"]
    );
}

#[test]
fn a_container_that_has_recovered_is_not_blamed_for_what_else_holds_its_pod_up() {
    let mut probed = Scene::web("never-ready");
    probed.set(new_pods, &format!("{CONTAINER}/restartCount"), json!(1));
    let mut probed = probed.seen_throughout();
    assert_eq!(
        [probed.at(9), probed.at(10)],
        ["waiting/crash-loop", "waiting/not-ready"]
    );

    let mut gated = Scene::web("gated");
    gated.set(new_pods, &format!("{CONTAINER}/restartCount"), json!(3));
    assert_eq!(gated.seen_throughout().at(30), "waiting/not-ready");
}

#[test]
fn a_probe_that_kills_and_an_eviction_are_named() {
    let mut scene = Scene::web("crash");
    scene.set(
        new_pods,
        "/spec/containers/0/startupProbe",
        json!({"tcpSocket": {"port": 8080}}),
    );
    scene
        .set(
            new_pods,
            &format!("{CONTAINER}/state"),
            json!({"terminated": {"exitCode": 143}}),
        )
        .at(0);
    scene.assert_says("(SIGTERM); it may be stopped for failing its startup probe (TCP port 8080)");

    let mut scene = Scene::web("never-ready");
    let evicted =
        json!({"phase": "Failed", "reason": "Evicted", "message": "its volume is too full"});
    assert_eq!(
        scene.set(new_pods, "/status", evicted).at(100),
        "waiting/not-ready"
    );
    assert!(
        scene
            .view
            .message
            .contains("(Evicted): its volume is too full")
    );
}

#[test]
fn a_quota_fails_nothing_while_a_new_pod_starts_or_the_controller_has_yet_to_try_again() {
    let mut scene = Scene::web("quota");
    let mut starting = Scene::web("never-ready").find(new_pods);
    starting["metadata"]["ownerReferences"][0]["uid"] =
        scene.find(new_set)["metadata"]["uid"].clone();
    scene.objects.push(starting);
    scene.set(new_set, "/spec/replicas", json!(2));
    assert!(
        [scene.at(0), scene.at(40)]
            .iter()
            .all(|verdict| verdict.starts_with("waiting"))
    );
    set_health(&mut scene, new_pods, 0, true);
    scene.objects.retain(|object| !is_pod_of(object, OLD));
    assert_eq!(
        [scene.at(40), scene.at(149), scene.at(150)],
        [
            "waiting/pods-rejected",
            "waiting/pods-rejected",
            "failed/pods-rejected"
        ]
    );
}

#[test]
fn a_workload_that_is_deleted_has_the_arrival_timeout_to_come_back() {
    let mut scene = Scene::web("never-ready").seen_throughout();
    scene.objects.clear();
    assert_eq!(
        [scene.at(700), scene.at(1299), scene.at(1300)],
        [
            "waiting/never-arrived",
            "waiting/never-arrived",
            "timed-out/never-arrived"
        ]
    );
    scene.assert_says("it was deleted");
}
