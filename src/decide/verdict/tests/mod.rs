//! Verdicts on objects that scripts/record-fixtures recorded from a real cluster.

mod custom;
mod deployments;
mod diagnoses;
mod later_changes;
mod other_kinds;
mod releases;
mod tasks;

use std::time::Duration;

use jiff::Timestamp;
use serde_json::{Value, json};

use super::written::snapshot_of_write;
use super::{Change, Clock, Source, Tracker, WatchSpec};
use crate::domain::{
    Commit, Criteria, Desired, Kind, Moment, Resource, StatusRules, Target, TargetView, Version,
};

const NEW: &str = "bbbbbbb2";
const OLD: &str = "aaaaaaa1";

/// A cluster that a test can change, and a tracker that looks at it.
struct Scene {
    objects: Vec<Value>,
    watch_spec: WatchSpec,
    tracker: Option<Tracker>,
    denied: Vec<Source>,
    /// The API server's time at the start.
    start: Timestamp,
    view: TargetView,
}

fn desired(commit: &str) -> Desired {
    Desired {
        version: Commit::parse(commit).map(Version::of),
        ..Desired::default()
    }
}

fn seconds(seconds: u64) -> Moment {
    Moment(Duration::from_secs(seconds))
}

impl Scene {
    fn recorded(name: &str, workload: &str) -> Self {
        let text = std::fs::read_to_string(format!(
            "{}/tests/fixtures/recorded/{name}.jsonl",
            env!("CARGO_MANIFEST_DIR")
        ))
        .unwrap();
        Self::of(
            text.lines()
                .map(|line| serde_json::from_str(line).unwrap())
                .collect(),
            workload,
        )
    }

    fn of(objects: Vec<Value>, workload: &str) -> Self {
        let (kind, name) = workload.split_once('/').unwrap();
        let resource = Resource::known(kind)
            .unwrap_or_else(|| Resource::new(Kind::Custom, "example.com", "v1", kind));
        let starts = objects.iter().filter_map(|object| {
            object
                .pointer("/status/containerStatuses/0/state/running/startedAt")?
                .as_str()?
                .parse()
                .ok()
        });
        let watch_spec = WatchSpec {
            context: "lab".into(),
            namespace: "shop".into(),
            resources: vec![(resource, vec![name.into()])],
            selector: None,
            rules: StatusRules::default(),
            desired: desired(NEW),
            written: false,
            criteria: Criteria::default(),
            stopped: Default::default(),
        };
        Self {
            start: starts.max().unwrap_or_default(),
            objects,
            watch_spec,
            tracker: None,
            denied: Vec::new(),
            view: TargetView::default(),
        }
    }

    fn web(name: &str) -> Self {
        Self::recorded(name, "deployment/web")
    }

    fn wanting(mut self, commit: &str) -> Self {
        self.watch_spec.desired = desired(commit);
        self
    }

    /// Waits for another workload too, with no version, as for the objects of a release.
    fn beside(mut self, workload: &str) -> Self {
        let other = Self::of(Vec::new(), workload).watch_spec.resources;
        self.watch_spec.resources.extend(other);
        self.watch_spec.desired = Desired::default();
        self
    }

    /// mfd has written the first workload as it is now, over `before`.
    fn written_over(mut self, before: Option<&Value>) -> Self {
        let (resource, names) = &self.watch_spec.resources[0];
        let stored = self
            .find(|object| object["kind"].as_str().unwrap().to_lowercase() == resource.singular);
        let snapshot = snapshot_of_write(resource.kind, before, &stored, Default::default());
        let key = Target::key(
            "lab",
            "shop",
            &format!("{}/{}", resource.singular, names[0]),
        );
        self.watch_spec.desired = Desired {
            snapshots: [(key, snapshot.unwrap())].into(),
            ..Desired::default()
        };
        self.watch_spec.written = true;
        self
    }

    /// The step began before our pods existed, so all that they did counts.
    fn seen_throughout(mut self) -> Self {
        let all = self.objects.clone();
        self.objects.retain(|object| !is_pod_of(object, NEW));
        self.at(0);
        self.objects = all;
        self.at(0);
        self
    }

    /// Sets a value, by JSON pointer, on the objects that pass the test.
    fn set(&mut self, which: impl Fn(&Value) -> bool, pointer: &str, value: Value) -> &mut Self {
        let chosen: Vec<&mut Value> = self
            .objects
            .iter_mut()
            .filter(|object| which(object))
            .collect();
        assert!(!chosen.is_empty(), "no object to set {pointer} on");
        for object in chosen {
            let step = |parent, key: &str| match key.parse::<usize>() {
                Ok(index) => std::ops::IndexMut::index_mut(parent, index),
                Err(_) => std::ops::IndexMut::index_mut(parent, key.replace("~1", "/")),
            };
            *pointer.split('/').skip(1).fold(object, step) = value.clone();
        }
        self
    }

    fn find(&self, which: impl Fn(&Value) -> bool) -> Value {
        self.objects
            .iter()
            .find(|object| which(object))
            .unwrap()
            .clone()
    }

    /// Judges after a fresh read.
    fn at(&mut self, now: u64) -> String {
        self.judge(now, now)
    }

    /// The verdict, and its cause if it has one.
    fn judge(&mut self, now: u64, confirmed: u64) -> String {
        let tracker = self
            .tracker
            .get_or_insert_with(|| Tracker::new(self.watch_spec.clone(), seconds(0)));
        // Workloads first, and then the sources that they turn out to need.
        for _ in 0..2 {
            for source in tracker.sources(seconds(now)).clone() {
                let is_listed = |object: &&Value| {
                    object["kind"].as_str().unwrap().to_lowercase() == source.resource().singular
                        && source
                            .name()
                            .is_none_or(|name| object["metadata"]["name"] == name)
                };
                let listed = self
                    .objects
                    .iter()
                    .filter(is_listed)
                    .map(|object| source.parse(&object.to_string()).unwrap())
                    .collect();
                let is_denied = self.denied.iter().any(|denied| {
                    std::mem::discriminant(denied) == std::mem::discriminant(&source)
                });
                tracker.absorb(
                    &source,
                    if is_denied {
                        Change::Denied
                    } else {
                        Change::Listed(listed)
                    },
                );
            }
        }
        let cluster = self.start + Duration::from_secs(now);
        self.view = tracker
            .judge(Clock {
                now: seconds(now),
                confirmed: seconds(confirmed),
                cluster,
            })
            .unwrap();
        [
            Some(self.view.verdict.code()),
            self.view.cause.map(|cause| cause.code()),
        ]
        .into_iter()
        .flatten()
        .collect::<Vec<_>>()
        .join("/")
    }

    #[track_caller]
    fn assert_says(&self, text: &str) {
        let said = json!(self.view).to_string();
        assert!(said.contains(text), "`{text}` is not in {said}");
    }
}

fn is(kind: &'static str) -> impl Fn(&Value) -> bool {
    move |object| object["kind"] == kind
}

fn runs(object: &Value, tag: &str) -> bool {
    let image = object
        .pointer("/spec/containers/0/image")
        .or(object.pointer("/spec/template/spec/containers/0/image"));
    image
        .and_then(Value::as_str)
        .is_some_and(|image| image.ends_with(tag))
}

fn is_pod_of(object: &Value, tag: &str) -> bool {
    object["kind"] == "Pod" && runs(object, tag)
}

fn new_pods(object: &Value) -> bool {
    is_pod_of(object, NEW)
}

fn named(name: Value) -> impl Fn(&Value) -> bool {
    move |object| object["metadata"]["name"] == name
}
