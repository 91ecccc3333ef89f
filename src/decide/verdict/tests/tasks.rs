use std::time::Duration;

use serde_json::{Value, json};

use super::seconds;
use crate::decide::verdict::task::TaskTracker;
use crate::decide::verdict::{Change, Clock, Object};
use crate::domain::{Cause, Outcome};

fn pod(app: &Value, proxy: &Value, extra: &Value) -> Value {
    let mut pod = json!({
        "metadata": {"name": "task"},
        "spec": {
            "restartPolicy": "Never",
            "nodeName": "node",
            "containers": [{"name": "app"}, {"name": "proxy"}],
        },
        "status": {
            "phase": "Running",
            "containerStatuses": [{"name": "app", "state": app}, {"name": "proxy", "state": proxy}],
        },
    });
    for (part, entries) in extra.as_object().unwrap() {
        pod[part]
            .as_object_mut()
            .unwrap()
            .extend(entries.as_object().unwrap().clone());
    }
    pod
}

fn seeing(pods: &[Value]) -> TaskTracker {
    let mut tracker = TaskTracker::new(
        "app",
        Duration::from_secs(100),
        Duration::from_secs(30),
        seconds(0),
    );
    let pods = pods
        .iter()
        .map(|pod| Object::Pod(serde_json::from_value(pod.clone()).unwrap()))
        .collect();
    tracker.absorb_pod(
        Change::Listed(pods),
        Clock {
            now: seconds(1),
            confirmed: seconds(1),
            cluster: Default::default(),
        },
    );
    tracker
}

fn verdict(pod: Value, confirmed: u64) -> Option<(Outcome, Option<Cause>)> {
    seeing(&[pod])
        .ending(seconds(confirmed))
        .map(|ending| (ending.outcome, ending.cause))
}

fn running() -> Value {
    json!({"running": {}})
}

fn exited(code: i32, reason: &str) -> Value {
    json!({"terminated": {"exitCode": code, "reason": reason}})
}

fn no_image() -> Value {
    json!({"waiting": {"reason": "ErrImagePull", "message": "not found"}})
}

#[test]
fn only_the_tasks_container_decides() {
    let plain = json!({});
    assert_eq!(
        verdict(pod(&exited(0, "Completed"), &running(), &plain), 1),
        Some((Outcome::Succeeded, None))
    );
    assert_eq!(
        verdict(pod(&exited(3, "Error"), &running(), &plain), 1),
        Some((Outcome::Failed, Some(Cause::JobFailed)))
    );
    assert_eq!(
        verdict(pod(&exited(137, "OOMKilled"), &running(), &plain), 1),
        Some((Outcome::Failed, Some(Cause::OutOfMemory)))
    );
    assert_eq!(
        verdict(pod(&running(), &exited(1, "Error"), &plain), 99),
        None
    );
    assert_eq!(verdict(pod(&running(), &no_image(), &plain), 99), None);
}

#[test]
fn exit_code_0_is_no_success_for_a_task_that_was_told_to_stop() {
    for extra in [
        json!({"metadata": {"deletionTimestamp": "2026-01-01T00:00:00Z"}}),
        json!({
            "status": {
                "phase": "Failed",
                "reason": "Evicted",
                "message": "The node was low on memory.",
            },
        }),
        json!({
            "status": {
                "conditions": [
                    {
                        "type": "DisruptionTarget",
                        "status": "True",
                        "reason": "PreemptionByScheduler",
                    },
                ],
            },
        }),
    ] {
        assert_eq!(
            verdict(pod(&exited(0, "Completed"), &running(), &extra), 1),
            Some((Outcome::Failed, Some(Cause::JobFailed))),
            "{extra}"
        );
    }
    let late = json!({"status": {"phase": "Failed", "reason": "DeadlineExceeded"}});
    assert_eq!(
        verdict(pod(&exited(0, "Completed"), &running(), &late), 1),
        Some((Outcome::TimedOut, None))
    );
}

#[test]
fn a_timer_ends_a_task_only_after_a_fresh_read() {
    let unpullable = pod(&no_image(), &running(), &json!({}));
    let slow = pod(&running(), &running(), &json!({}));
    assert_eq!(
        seeing(std::slice::from_ref(&unpullable)).confirm_at(),
        seconds(31)
    );
    assert_eq!(
        (verdict(unpullable.clone(), 30), verdict(unpullable, 31)),
        (None, Some((Outcome::Failed, Some(Cause::ImagePull))))
    );
    assert_eq!(
        (verdict(slow.clone(), 99), verdict(slow, 100)),
        (None, Some((Outcome::TimedOut, None)))
    );
}

#[test]
fn a_pod_that_vanishes_is_unknown_and_one_that_its_node_refuses_is_rejected() {
    assert_eq!(
        seeing(&[]).ending(seconds(1)).unwrap().outcome,
        Outcome::Unknown
    );
    let refused =
        json!({"status": {"phase": "Failed", "reason": "OutOfcpu", "containerStatuses": []}});
    assert_eq!(
        verdict(pod(&json!({}), &json!({}), &refused), 1),
        Some((Outcome::Failed, Some(Cause::PodsRejected)))
    );
}
