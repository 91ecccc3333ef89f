//! What a verdict must know of an object that mfd writes.

use serde_json::Value;

use super::objects::Template;
use crate::domain::{Kind, Snapshot, VersionLabels};

/// For an object of a release that this run has not written.
pub fn snapshot_of_manifest(kind: Kind, object: &Value, labels: VersionLabels) -> Option<Snapshot> {
    Some(template_of(kind, object)?.snapshot(labels))
}

/// `before` is the object as it was before the write, and `stored` the server's answer to it.
pub fn snapshot_of_write(
    kind: Kind,
    _before: Option<&Value>,
    stored: &Value,
    labels: VersionLabels,
) -> Option<Snapshot> {
    Some(template_of(kind, stored)?.exact_snapshot(labels))
}

fn template_of(kind: Kind, object: &Value) -> Option<Template> {
    let template = object
        .pointer("/spec/jobTemplate/spec/template")
        .or(object.pointer("/spec/template"))?;
    let template = Template::from_value(template).ok()?;
    (kind != Kind::Custom && !template.images.is_empty()).then_some(template)
}
