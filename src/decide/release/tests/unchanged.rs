use super::*;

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
