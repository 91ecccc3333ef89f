use std::sync::Arc;

use serde_json::{Value, json};

use super::{Heading, Intent, Live, LiveObject, Planner, Record, Rules};
use crate::domain::{Fence, Stamp, Stored};
use crate::render::manifests::Manifest;

fn time(hour: u8) -> Stamp {
    Stamp::parse(&format!("20261225T{hour:02}0000")).unwrap()
}

fn fence(owner: &str, hour: u8) -> Fence {
    Fence {
        owner: owner.to_owned(),
        time: time(hour),
    }
}

/// `Kind/name`. A Job is a task.
fn manifest(label: &str) -> Arc<Manifest> {
    let (kind, name) = label.split_once('/').unwrap();
    let metadata = json!({"name": name, "annotations": {"mfd/pre-deploy": "true"}});
    let object = json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, "spec": {}});
    Arc::new(Manifest {
        object,
        place: None,
    })
}

fn record(hour: u8, is_good: bool, labels: &[&str]) -> Record {
    Record {
        heading: Heading {
            time: time(hour),
            version: None,
            image: None,
        },
        is_good,
        objects: Some(labels.iter().map(|label| manifest(label)).collect()),
    }
}

/// The shop's release at hour 5.
fn planner(intent: Intent, wanted: &[&str], records: Vec<Record>) -> Planner {
    Planner {
        intent,
        fence: fence("shop", 5),
        rules: Rules {
            namespace: "shop".into(),
            prunes: true,
            prune_also: Vec::new(),
        },
        wanted: wanted.iter().map(|label| manifest(label)).collect(),
        records,
        autoscalers: Vec::new(),
    }
}

/// Last written by that owner at that hour, and created by the shop at another.
fn live(writer: Option<(&str, u8)>, created: Option<u8>) -> Value {
    let annotations = json!({
        Fence::ANNOTATION: writer.map(|(owner, hour)| fence(owner, hour).encode()),
        Fence::OF_CREATOR: created.map(|hour| fence("shop", hour).encode()),
    });
    json!({"metadata": {"annotations": annotations}, "spec": {"replicas": 7}})
}

fn cluster(planner: &Planner, label: &str, object: Option<Value>) -> Live {
    let read = |object| Arc::new(LiveObject::read(object, &planner.fence, label).unwrap());
    Live::from([(manifest(label).key(), object.map(read))])
}

/// The verbs of all actions.
fn verbs(planner: &Planner, label: &str, object: Option<Value>) -> String {
    let plan = planner.plan(&cluster(planner, label, object));
    let verbs: Vec<String> = plan
        .actions()
        .chain(&plan.cleanup)
        .map(|action| format!("{:?}", action.verb))
        .collect();
    verbs.join(" ")
}

#[test]
fn what_others_depend_on_comes_first() {
    let wanted = [
        "Deployment/a",
        "Job/b",
        "Secret/c",
        "ConfigMap/d",
        "Service/e",
        "Namespace/f",
    ];
    let plan = planner(Intent::Deploy, &wanted, Vec::new()).plan(&Live::new());
    let names = |phase: &super::Phase| {
        phase
            .actions
            .iter()
            .map(|action| action.manifest.name())
            .collect::<String>()
    };
    assert_eq!(
        plan.phases.iter().map(names).collect::<Vec<_>>(),
        ["f", "d", "c", "b", "ae"]
    );
}

#[test]
fn a_wanted_object_is_written_by_what_is_there() {
    let ours = || Some(live(Some(("shop", 1)), Some(1)));
    for (intent, label, object, verb) in [
        (Intent::Deploy, "Secret/a", None, "Create"),
        (Intent::Deploy, "Secret/a", ours(), "Update"),
        (Intent::Deploy, "Secret/a", Some(live(None, None)), "Adopt"),
        (
            Intent::Deploy,
            "Secret/a",
            Some(live(Some(("billing", 9)), None)),
            "Adopt",
        ),
        (Intent::Deploy, "Job/a", ours(), "Run"),
        (Intent::Restore, "Secret/a", ours(), "Restore"),
        (Intent::Restore, "Secret/a", None, "Create"),
        (Intent::Undo(time(4)), "Job/a", ours(), "Leave"),
    ] {
        assert_eq!(
            verbs(&planner(intent, &[label], Vec::new()), label, object),
            verb,
            "{label}"
        );
    }
}

#[test]
fn only_what_this_owner_wrote_last_is_pruned() {
    let ours = || Some(live(Some(("shop", 1)), Some(1)));
    for (label, object, verb) in [
        ("Secret/a", ours(), "Delete"),
        ("Secret/a", None, ""),
        ("Secret/a", Some(live(None, None)), "Keep"),
        (
            "Secret/a",
            Some(live(Some(("billing", 2)), Some(1))),
            "Keep",
        ),
        ("Secret/a", Some(live(Some(("shop", 6)), Some(1))), "Keep"),
        ("PersistentVolumeClaim/a", ours(), "Keep"),
        ("CustomResourceDefinition/a", ours(), "Keep"),
    ] {
        let planner = planner(Intent::Deploy, &[], vec![record(1, true, &[label])]);
        assert_eq!(verbs(&planner, label, object), verb, "{label}");
    }
}

#[test]
fn the_steps_rules_and_newer_runs_limit_pruning() {
    let verb = |label, change: fn(&mut Planner)| {
        let mut planner = planner(Intent::Deploy, &[], vec![record(1, true, &[label])]);
        change(&mut planner);
        verbs(&planner, label, Some(live(Some(("shop", 1)), Some(1))))
    };
    assert_eq!(verb("Secret/a", |planner| planner.rules.prunes = false), "");
    assert_eq!(
        verb("Secret/a", |planner| planner
            .records
            .insert(0, record(6, false, &[]))),
        ""
    );
    assert_eq!(
        verb("Secret/a", |planner| planner.rules.namespace =
            "default".into()),
        "Keep"
    );
    let also_namespaces = |planner: &mut Planner| planner.rules.prune_also.push("namespace".into());
    assert_eq!(verb("Namespace/other", also_namespaces), "Delete");
    assert_eq!(verb("Namespace/shop", also_namespaces), "Keep");
}

#[test]
fn an_undo_deletes_what_the_releases_since_the_good_one_created() {
    for (label, written, created, verb) in [
        ("Secret/a", 4, Some(4), "Delete"),
        ("Secret/a", 4, Some(3), "Delete"),
        ("Secret/a", 4, Some(1), "Keep"),
        ("Secret/a", 4, None, "Keep"),
        ("Secret/a", 6, Some(4), "Keep"),
        ("Job/a", 4, Some(4), "Keep"),
    ] {
        let records = vec![
            record(4, false, &[label]),
            record(3, false, &[]),
            record(2, true, &[]),
        ];
        let planner = planner(Intent::Undo(time(4)), &[], records);
        let object = live(Some(("shop", written)), created);
        assert_eq!(
            verbs(&planner, label, Some(object)),
            verb,
            "{label} {written} {created:?}"
        );
    }
}

#[test]
fn a_workload_keeps_its_count_unless_the_manifest_alone_decides_it() {
    for (stated, scaler, sent) in [
        (None, None, 7),
        (Some(2), None, 2),
        (Some(2), Some(live(None, None)), 7),
        // The release has dropped its own autoscaler.
        (Some(2), Some(live(Some(("shop", 1)), Some(1))), 2),
    ] {
        let mut planner = planner(Intent::Deploy, &["Deployment/web"], Vec::new());
        Arc::make_mut(&mut planner.wanted[0]).object["spec"]["replicas"] = json!(stated);
        if let Some(mut scaler) = scaler {
            scaler["spec"] = json!({"scaleTargetRef": {"kind": "Deployment", "name": "web"}});
            planner
                .autoscalers
                .push(LiveObject::read(scaler, &planner.fence, "").unwrap());
        }
        let plan = planner.plan(&cluster(&planner, "Deployment/web", Some(live(None, None))));
        assert_eq!(
            planner.body(&plan.phases[0].actions[0])["spec"]["replicas"],
            sent
        );
    }
}
