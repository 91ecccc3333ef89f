//! What a verdict must know of an object that mfd writes.

use serde_json::Value;

use super::kinds::custom;
use super::objects::Template;
use super::spelling::hash;
use crate::domain::{Kind, Snapshot, VersionLabels, WriteTrace};

/// For an object of a release that this run has not written.
pub fn snapshot_of_manifest(kind: Kind, object: &Value, labels: VersionLabels) -> Option<Snapshot> {
    let template = template_of(kind, object)?;
    (!template.images.is_empty()).then(|| template.whole_snapshot(labels))
}

/// `before` is the object as it was before the write, and `stored` the server's answer to it.
pub fn snapshot_of_write(
    kind: Kind,
    before: Option<&Value>,
    stored: &Value,
    labels: VersionLabels,
) -> Option<Snapshot> {
    let template = template_of(kind, stored)?;
    let mut trace = WriteTrace {
        uid: stored["metadata"]["uid"]
            .as_str()
            .unwrap_or_default()
            .to_owned(),
        ..WriteTrace::default()
    };
    if let Some(earlier) = before.and_then(|before| template_of(kind, before)) {
        let parts = earlier.fingerprint.into_iter().enumerate();
        trace.replaced = parts
            .filter(|(index, part)| template.fingerprint[*index] != *part)
            .collect();
    }
    let generation = &stored["metadata"]["generation"];
    if before.is_none_or(|before| before["metadata"]["generation"] != *generation) {
        trace.outdated_status = Some(hash(&stored["status"]));
    }
    Some(Snapshot {
        write: Some(trace),
        ..template.whole_snapshot(labels)
    })
}

fn template_of(kind: Kind, object: &Value) -> Option<Template> {
    if kind == Kind::Custom {
        return custom::template_of(object).ok();
    }
    let template = object
        .pointer("/spec/jobTemplate/spec/template")
        .or(object.pointer("/spec/template"))?;
    let template = Template::from_value(template).ok()?;
    (!template.images.is_empty()).then_some(template)
}
