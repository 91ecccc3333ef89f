//! Deletes what a release no longer holds. Only an object that a record names, and that still carries this group's fence, can go.

use std::collections::HashMap;

use serde_json::Value;

use super::record::{self, Stored};
use super::release::{Item, Release, locate};
use super::writer::Writer;
use super::{PROTECTED_NAMESPACES, together};
use crate::config::Apply;
use crate::domain::{Problem, Stamp};
use crate::engine::appliers::MAX_CONFLICTS;
use crate::render::manifests::Manifest;

/// Deleting these destroys data.
const PRECIOUS: [&str; 4] = [
    "PersistentVolumeClaim",
    "PersistentVolume",
    "Namespace",
    "CustomResourceDefinition",
];

/// The objects of some records that `stays` does not keep, as far as the cluster still knows their kinds.
async fn candidates(
    writer: &Writer<'_>,
    records: impl Iterator<Item = &Stored>,
    stays: impl Fn(&Manifest) -> bool,
) -> Result<Vec<Item>, Problem> {
    let (mut items, mut served) = (Vec::<Item>::new(), HashMap::new());
    let is_kept = |manifest: &Manifest| {
        let is_precious = PRECIOUS.iter().any(|kind| manifest.is(kind))
            && !writer
                .job
                .step
                .manifests
                .prune_also
                .contains(&manifest.kind().to_lowercase());
        // The target's own namespace holds the records, and everything else.
        let is_home = manifest.is("Namespace") && manifest.name() == writer.site.namespace;
        is_precious
            || is_home
            || stays(manifest)
            || PROTECTED_NAMESPACES.contains(&writer.site.namespace.as_str())
    };
    for record in records {
        for manifest in record
            .objects()?
            .iter()
            .filter(|manifest| !is_kept(manifest))
        {
            if items.iter().all(|item| item.manifest.id() != manifest.id()) {
                items.extend(locate(writer, manifest, &[], &mut served).await?);
            }
        }
    }
    Ok(items)
}

/// Returns whether the object was there to delete.
async fn remove(
    writer: &Writer<'_>,
    item: &Item,
    may_go: &impl Fn(&Value) -> bool,
    is_dry: bool,
) -> Result<bool, Problem> {
    let (path, label) = (item.path(&writer.site.namespace), item.manifest.label());
    for _ in 0..MAX_CONFLICTS {
        let live = writer
            .get(&path, &label)
            .await?
            .filter(|live| may_go(live) && live["metadata"]["deletionTimestamp"].is_null());
        let Some(live) = live.filter(|live| {
            writer.job.step.apply != Apply::App || !crate::render::app::is_taken_over(live)
        }) else {
            break;
        };
        if is_dry || writer.delete(&path, &live, &label).await? {
            return Ok(true);
        }
    }
    Ok(false)
}

async fn remove_all(
    writer: &Writer<'_>,
    items: Vec<Item>,
    may_go: impl Fn(&Value) -> bool,
    is_dry: bool,
) -> Result<Vec<String>, Problem> {
    let mut results = Vec::new();
    for item in items {
        let removed = remove(writer, &item, &may_go, is_dry)
            .await
            .map(|was_there| was_there.then(|| item.manifest.label()));
        if let Some(label) = removed.iter().flatten().find(|_| !is_dry) {
            writer.job.say(format!(
                "pruned {label} from {}",
                writer.site.key("").trim_end_matches('/')
            ));
        }
        results.push(removed);
    }
    Ok(together(results)?.into_iter().flatten().collect())
}

/// What would be pruned after a release.
pub(super) async fn foresee(
    writer: &Writer<'_>,
    release: &Release,
    records: &[Stored],
) -> Result<Vec<String>, Problem> {
    let items = candidates(writer, records.iter(), |manifest| release.holds(manifest)).await?;
    remove_all(writer, items, |live| writer.fence.on(live).is_some(), true).await
}

pub(super) async fn after_release(writer: &Writer<'_>) -> Result<(), Problem> {
    let records = record::list(writer).await?;
    // A newer run may be about to bring an object back, and will prune for itself.
    let Some((own, earlier)) = records
        .split_first()
        .filter(|(newest, _)| newest.heading.time == writer.fence.time)
    else {
        return Ok(());
    };
    let held = own.objects()?;
    let items = candidates(writer, earlier.iter(), |manifest| {
        held.iter().any(|kept| kept.id() == manifest.id())
    })
    .await?;
    remove_all(
        writer,
        items,
        |live| {
            writer
                .fence
                .on(live)
                .is_some_and(|fence| fence.time < writer.fence.time)
        },
        false,
    )
    .await
    .map(drop)
}

/// Removes what the releases since the restored one created. An object that they only adopted stays, and so do tasks, for their logs.
pub(super) async fn undo(
    writer: &Writer<'_>,
    restored: &Release,
    failed: &Stamp,
) -> Result<(), Problem> {
    let records = record::list(writer).await?;
    let undone: Vec<&Stored> = records
        .iter()
        .skip_while(|record| record.heading.time > *failed)
        .take_while(|record| !record.is_good)
        .collect();
    let Some(first) = undone.last() else {
        return Ok(());
    };
    let items = candidates(writer, undone.iter().copied(), |manifest| {
        restored.holds(manifest) || manifest.is_task()
    })
    .await?;
    let was_added = |live: &Value| {
        writer
            .fence
            .of_creator(live)
            .is_some_and(|creator| creator.time >= first.heading.time)
            && writer
                .fence
                .on(live)
                .is_some_and(|fence| fence.time <= *failed)
    };
    remove_all(writer, items, was_added, false).await.map(drop)
}
