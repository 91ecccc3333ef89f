use super::*;
use crate::decide::release::LaterReleases;

fn settings(data: Value) -> Arc<Manifest> {
    with("ConfigMap/s", "data", data)
}

fn reader(text: &str, container: Value) -> Arc<Manifest> {
    let volumes = json!([{"name": "v", "projected": {"sources": [{"configMap": {"name": "s"}}]}}]);
    with(
        text,
        "spec.template.spec",
        json!({"containers": [container], "volumes": volumes}),
    )
}

fn by_variables() -> Value {
    json!({"envFrom": [{"configMapRef": {"name": "s"}}]})
}

/// The ConfigMap and the workload after a release.
fn release(data: Value, workload: &Arc<Manifest>, before: &[Value; 2]) -> [Value; 2] {
    let mut planner = planner(
        Intent::Deploy,
        &[settings(data), workload.clone()],
        Vec::new(),
    );
    planner.changes = planner.find_changes(&cluster(before.clone()));
    [0, 1].map(|index| {
        planner.body(&planner.plan_write(&planner.wanted[index], Some(read(before[index].clone()))))
    })
}

fn rolls(before: &[Value; 2], after: &[Value; 2]) -> bool {
    before[1]["spec"] != after[1]["spec"]
}

#[test]
fn only_settings_that_are_read_at_the_start_roll_a_workload() {
    let by_key = json!({"env": [{"valueFrom": {"configMapKeyRef": {"name": "s"}}}]});
    for (text, container, does_roll) in [
        ("Deployment/w", by_variables(), true),
        ("StatefulSet/w", by_key, true),
        (
            "DaemonSet/w",
            json!({"volumeMounts": [{"name": "v", "subPath": "a"}]}),
            true,
        ),
        (
            "Deployment/w",
            json!({"volumeMounts": [{"name": "v"}]}),
            false,
        ),
        (
            "Deployment/w",
            json!({"envFrom": [{"secretRef": {"name": "s"}}]}),
            false,
        ),
        (
            "Deployment/w mfd/restart-on-change=false",
            by_variables(),
            false,
        ),
        ("Job/w", by_variables(), false),
    ] {
        let workload = reader(text, container);
        let before = [ours(&settings(json!({"a": "1"}))), ours(&workload)];
        assert_eq!(
            rolls(&before, &release(json!({"a": "2"}), &workload, &before)),
            does_roll,
            "{text}"
        );
    }
}

#[test]
fn each_change_rolls_once_even_if_a_run_is_cut_off_or_undone_in_the_same_second() {
    let workload = reader("Deployment/w", by_variables());
    let found = ours(&settings(json!({"a": "1", "theirs": "x"})));
    let first = [
        managed(found, &[("helm", json!({"f:data": {"f:a": {}}}))]),
        ours(&workload),
    ];
    assert!(!rolls(
        &first,
        &release(json!({"a": "1"}), &workload, &first)
    ));
    assert!(rolls(&first, &release(json!({}), &workload, &first)));

    let second = release(json!({"a": "2"}), &workload, &first);
    assert!(!rolls(
        &second,
        &release(json!({"a": "2"}), &workload, &second)
    ));
    assert!(rolls(
        &second,
        &release(json!({"a": "1"}), &workload, &second)
    ));
    let cut_off = [second[0].clone(), first[1].clone()];
    assert!(rolls(
        &cut_off,
        &release(json!({"a": "2"}), &workload, &cut_off)
    ));
}

#[test]
fn a_rollback_by_hand_keeps_a_secrets_value_unless_a_failed_release_has_set_it() {
    let secret = |value: &str| with("Secret/db", "data.password", json!(value));
    // The live value, the minute of the release that last changed it, and what stays.
    for (value, changed, expected) in [
        ("rotated", 2, "rotated"),
        ("by-hand", 2, "by-hand"),
        ("failed", 3, "rotated"),
        ("by-hand", 3, "by-hand"),
        ("failed", 2, "failed"),
    ] {
        let records = vec![
            record(3, false, &[]),
            record(2, true, &[]),
            record(1, true, &[]),
        ];
        let mut planner = planner(Intent::Restore, &[secret("leaked")], records);
        let found = set(
            ours(&secret(value)),
            "metadata.annotations.mfd/changed",
            json!(time(changed)),
        );
        let later = LaterReleases {
            last_good: vec![secret("rotated")],
            failed: vec![secret("failed")],
        };
        planner.keep_what_came_since(&cluster([found]), &later);
        assert_eq!(planner.wanted[0].object["data"]["password"], expected);
    }
}

#[test]
fn a_rollback_by_hand_starts_only_what_the_undone_release_has_stopped() {
    let worker = |replicas: u32| with("Deployment/worker", "spec.replicas", json!(replicas));
    for (released, expected) in [(3, 0), (0, 2)] {
        let mut planner = planner(
            Intent::Restore,
            &[worker(2)],
            vec![record(2, true, &[worker(released)])],
        );
        planner.keep_what_came_since(&cluster([ours(&worker(0))]), &LaterReleases::default());
        assert_eq!(planner.wanted[0].object["spec"]["replicas"], expected);
    }
}
