use super::*;
use crate::decide::release::{Head, Verb, has_rival};

fn settings(colour: &str) -> Arc<Manifest> {
    with("ConfigMap/a", "data.colour", json!(colour))
}

fn as_applied(manifest: &Manifest, minute: u32, owned: Value) -> Value {
    managed(
        live(manifest, &[("shop", minute)], Some(1)),
        &[("mfd", owned)],
    )
}

#[test]
fn only_what_every_release_has_held_since_a_good_write_is_left_out() {
    let (red, blue) = ([settings("red")], [settings("blue")]);
    for (why, written, records, verb) in [
        (
            "nothing has changed",
            1,
            vec![record(3, true, &red), record(1, true, &red)],
            "Unchanged",
        ),
        (
            "the record of its write has expired",
            1,
            vec![record(3, true, &red)],
            "Unchanged",
        ),
        (
            "a failed run had the same",
            1,
            vec![record(3, false, &red), record(1, true, &red)],
            "Unchanged",
        ),
        (
            "another was before its write",
            3,
            vec![record(3, true, &red), record(1, true, &blue)],
            "Unchanged",
        ),
        (
            "an older run may yet write it",
            1,
            vec![record(3, false, &blue), record(1, true, &red)],
            "Update",
        ),
        (
            "an older run may yet prune it",
            1,
            vec![record(3, true, &[]), record(1, true, &red)],
            "Update",
        ),
        (
            "a failed run wrote it last",
            3,
            vec![record(3, false, &red), record(1, true, &red)],
            "Update",
        ),
        ("no record vouches for it", 1, vec![], "Update"),
    ] {
        let object = as_applied(&red[0], written, json!({"f:data": {"f:colour": {}}}));
        assert_eq!(
            verbs(&planner(Intent::Deploy, &red, records), Some(object)),
            verb,
            "{why}"
        );
    }
}

#[test]
fn a_field_that_somebody_else_has_taken_is_written_again() {
    let spec = json!({"replicas": 2, "selector": {"app": "web"}, "ports": [{"port": 80, "cpu": 0.5}], "verbs": ["get"], "from": {}});
    let wanted = [with("Database/a", "spec", spec)];
    let owned = json!({"f:spec": {"f:replicas": {}, "f:selector": {}, "f:verbs": {}, "f:from": {}, "f:ports": {r#"k:{"port":80,"protocol":"TCP"}"#: {".": {}, "f:port": {}, "f:cpu": {}}}}});
    let verb = |change: &dyn Fn(&mut Value, &mut Value)| {
        let (mut object, mut owned) = (Manifest::clone(&wanted[0]), owned.clone());
        object.object["spec"]["ports"][0] = json!({"port": 80, "protocol": "TCP", "cpu": 0.5});
        change(&mut object.object["spec"], &mut owned["f:spec"]);
        verbs(
            &planner(Intent::Deploy, &wanted, vec![record(1, true, &wanted)]),
            Some(as_applied(&object, 1, owned)),
        )
    };
    assert_eq!(verb(&|_, _| {}), "Unchanged");
    assert_eq!(verb(&|spec, _| spec["replicas"] = json!(5)), "Update");
    // As after another service's release, which has the same manager.
    assert_eq!(
        verb(&|spec, _| spec["selector"]["app"] = json!("theirs")),
        "Update"
    );
    assert_eq!(
        verb(&|spec, _| spec["from"]["app"] = json!("theirs")),
        "Update"
    );
    for field in ["f:selector", "f:ports", "f:verbs", "f:from"] {
        assert_eq!(
            verb(&|_, owned| drop(owned.as_object_mut().unwrap().remove(field))),
            "Update",
            "{field}"
        );
    }
}

#[test]
fn what_mfd_owns_and_does_not_state_is_removed_by_a_write() {
    let spec = json!({"ports": [{"port": 80}], "zones": ["a"]});
    let wanted = [with("Database/a", "spec", spec)];
    let owned = json!({"f:ports": {r#"k:{"port":80}"#: {".": {}, "f:port": {}}}, "f:zones": {r#"v:"a""#: {}}});
    for (more, verb) in [
        (r#"f:zones.v:"a""#, "Unchanged"),
        ("f:suspend", "Update"),
        (r#"f:zones.v:"b""#, "Update"),
        (r#"f:ports.k:{"port":81}"#, "Update"),
        (r#"f:ports.k:{"port":80}.f:hostPort"#, "Update"),
    ] {
        let owned = set(owned.clone(), more, json!({}));
        let planner = planner(Intent::Deploy, &wanted, vec![record(1, true, &wanted)]);
        let object = as_applied(&wanted[0], 1, json!({"f:spec": owned}));
        assert_eq!(verbs(&planner, Some(object)), verb, "{more}");
    }
}

#[test]
fn a_run_has_a_rival_while_the_records_change_or_a_removal_is_under_way() {
    // A record is its minute, with `g` if it is good and `r` if a removal has labelled it.
    let head = |text: &str| Head {
        heading: record(text[..1].parse().unwrap(), false, &[]).heading,
        is_good: text.contains('g'),
        is_being_removed: text.contains('r'),
    };
    let seen = [record(3, true, &[]), record(1, true, &[])];
    for (why, present, expected) in [
        ("only its own record is new", "1g 3g 5", false),
        ("an older run has stored one", "1g 3g 4 5", true),
        ("a removal has deleted one", "3g 5", true),
        ("a removal has begun", "1g 3gr 5", true),
        ("only a failed run has followed a removal", "1gr 3 5", true),
        ("a release has passed since a removal", "1gr 3g 5", false),
    ] {
        let present = Vec::from_iter(present.split(' ').map(head));
        assert_eq!(has_rival(&present, &seen, &time(5)), expected, "{why}");
    }
}

#[test]
fn a_removal_spares_what_a_run_with_an_earlier_time_has_written_under_it() {
    let red = [settings("red")];
    let planner = planner(Intent::Remove, &[], vec![record(1, true, &red)]);
    let written_at = |minute| read(live(&red[0], &[("shop", minute)], Some(1)));
    let first = planner.plan_removal(&red[0], written_at(1));
    assert_eq!(first.verb, Verb::Delete);
    let again = |minute| planner.plan_removal_again(&first, written_at(minute)).verb;
    assert_eq!(again(1), Verb::Delete);
    assert_eq!(again(3), Verb::Keep);
    // The removal's own time alone would not have saved it.
    assert_eq!(
        planner.plan_removal(&red[0], written_at(3)).verb,
        Verb::Delete
    );
}

#[test]
fn a_fence_that_was_exported_with_a_manifest_is_no_change() {
    let exported = [Arc::new(Manifest {
        object: live(&settings("red"), &[("shop", 0)], Some(0)),
        place: None,
    })];
    let planner = planner(Intent::Deploy, &exported, vec![record(1, true, &exported)]);
    let verb = |colour| {
        let owned = json!({"f:data": {"f:colour": {}}});
        verbs(&planner, Some(as_applied(&settings(colour), 1, owned)))
    };
    assert_eq!(verb("red"), "Unchanged");
    assert_eq!(verb("blue"), "Update");
}

#[test]
fn a_value_that_is_a_persons_is_drift_only_if_it_is_stored_whole_and_differs() {
    let mounts =
        json!([{"name": "v", "path": "/a", "sub": "a"}, {"name": "v", "path": "/b", "sub": "b"}]);
    let spec = json!({"annotations": null, "rules": [{"to": "db"}], "mounts": mounts});
    let wanted = [with("Database/a", "spec", spec)];
    let planner = planner(Intent::Compare, &wanted, vec![record(5, true, &wanted)]);
    let rules = json!({"f:rules": {}});
    let wider = json!([{"to": "db", "from": "all"}]);
    for (why, manager, fields, key, value, verb) in [
        (
            "a rule is widened",
            "kubectl-edit",
            rules.clone(),
            "rules",
            wider.clone(),
            "Update",
        ),
        (
            "a controller fills it in",
            "operator",
            rules.clone(),
            "rules",
            wider,
            "Leave",
        ),
        (
            "the edit is undone",
            "kubectl-edit",
            rules,
            "rules",
            json!([{"to": "db"}]),
            "Leave",
        ),
        (
            "so is that of a mount",
            "kubectl-edit",
            json!({"f:mounts": {r#"k:{"path":"/a"}"#: {"f:sub": {}}}}),
            "mounts",
            mounts,
            "Leave",
        ),
        (
            "another has restarted it since",
            "kubectl-rollout",
            json!({"f:annotations": {}}),
            "annotations",
            json!({"restartedAt": "now"}),
            "Leave",
        ),
    ] {
        let mut object = live(&wanted[0], &[("shop", 5)], Some(1));
        object["spec"][key] = value;
        let managers = [
            ("mfd", json!({"f:spec": {".": {}}})),
            (manager, json!({"f:spec": fields})),
        ];
        assert_eq!(
            verbs(&planner, Some(managed(object, &managers))),
            verb,
            "{why}"
        );
    }
}
