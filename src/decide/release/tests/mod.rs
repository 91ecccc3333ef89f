//! The planner's tables, and what they are built from.

mod histories;
mod order;
mod ownership;
mod settings;
mod unchanged;
mod writes;

use std::sync::Arc;

use serde_json::{Value, json};

use super::{Heading, Intent, Live, LiveObject, Planner, Record, Rules, outline};
use crate::domain::{Desired, Fence, Fences, Stamp};
use crate::render::manifests::Manifest;

fn time(minute: u32) -> Stamp {
    Stamp::parse(&format!("20261225T{:02}{:02}00", minute / 60, minute % 60)).unwrap()
}

fn fence(owner: &str, minute: u32) -> Fence {
    Fence {
        owner: owner.to_owned(),
        time: time(minute),
    }
}

/// `Kind/name`, then any annotations as `key=value`, with spaces between.
fn manifest(text: &str) -> Arc<Manifest> {
    let mut words = text.split(' ');
    let (kind, name) = words.next().unwrap().split_once('/').unwrap();
    let mut object = json!({"apiVersion": "v1", "kind": kind, "metadata": {"name": name}});
    for (key, value) in words.map(|word| word.split_once('=').unwrap()) {
        let key = key
            .replace("argo/", "argocd.argoproj.io/")
            .replace("helm/", "helm.sh/");
        object["metadata"]["annotations"][key] = json!(value);
    }
    if ["Deployment", "Job"].contains(&kind) {
        object["spec"]["template"] = json!({"spec": {"containers": []}});
    }
    if kind.starts_with("External") || kind == "Database" {
        object["apiVersion"] = json!("example.com/v1");
    }
    Arc::new(Manifest {
        object,
        place: None,
    })
}

/// Sets the field at a path with dots.
fn set(mut object: Value, path: &str, value: Value) -> Value {
    *path
        .split('.')
        .fold(&mut object, |field, key| &mut field[key]) = value;
    object
}

fn with(text: &str, path: &str, value: Value) -> Arc<Manifest> {
    Arc::new(Manifest {
        object: set(manifest(text).object.clone(), path, value),
        place: None,
    })
}

fn record(minute: u32, is_good: bool, objects: &[Arc<Manifest>]) -> Record {
    Record {
        heading: Heading::new(&Desired::default(), &time(minute)),
        is_good,
        objects: objects
            .iter()
            .map(|manifest| Arc::new(outline(&manifest.object)))
            .collect(),
        digests: objects
            .iter()
            .map(|manifest| super::digest(&manifest.object.to_string()))
            .collect(),
        previous: Vec::new(),
    }
}

/// The shop's release at minute 5.
fn planner(intent: Intent, wanted: &[Arc<Manifest>], records: Vec<Record>) -> Planner {
    Planner {
        intent,
        fence: fence("shop", 5),
        rules: Rules {
            namespace: "shop".into(),
            prunes: true,
            prune_also: Vec::new(),
        },
        wanted: wanted.to_vec(),
        records,
        autoscalers: Some(Vec::new()),
        is_install: false,
        changes: Default::default(),
        kept: Vec::new(),
        index: Default::default(),
    }
}

/// The object as these owners have written it, in this order, and as the shop has created it.
fn live(manifest: &Manifest, writers: &[(&str, u32)], created: Option<u32>) -> Value {
    let fences = Fences {
        owners: writers
            .iter()
            .map(|(owner, minute)| fence(owner, *minute))
            .collect(),
        last_writer: writers
            .last()
            .map(|(owner, minute)| fence(owner, *minute).owner),
        creator: created.map(|minute| fence("shop", minute)),
    };
    let mut object = manifest.object.clone();
    fences.write_to(&mut object["metadata"]["annotations"]);
    object
}

fn ours(manifest: &Manifest) -> Value {
    live(manifest, &[("shop", 1)], Some(1))
}

fn managed(object: Value, managers: &[(&str, Value)]) -> Value {
    let entries = managers.iter().map(|(manager, fields)| {
        let operation = if *manager == "mfd" { "Apply" } else { "Update" };
        json!({"manager": manager, "operation": operation, "fieldsV1": fields})
    });
    set(object, "metadata.managedFields", entries.collect())
}

fn read(object: Value) -> Arc<LiveObject> {
    Arc::new(LiveObject::read(object, "").unwrap())
}

fn cluster(objects: impl IntoIterator<Item = Value>) -> Live {
    objects
        .into_iter()
        .map(|object| (outline(&object).key(), Some(read(object))))
        .collect()
}

/// The verbs of all actions.
fn verbs(planner: &Planner, object: Option<Value>) -> String {
    let plan = planner.plan(&cluster(object));
    let verbs: Vec<String> = plan
        .actions()
        .chain(&plan.cleanup)
        .map(|action| format!("{:?}", action.verb))
        .collect();
    verbs.join(" ")
}

/// What is sent for the first wanted object.
fn body(planner: &Planner, object: Value) -> Value {
    planner.body(&planner.plan_write(&planner.wanted[0], Some(read(object))))
}

fn undo() -> Intent {
    Intent::Undo {
        failed: time(4),
        base: Some(time(2)),
    }
}
