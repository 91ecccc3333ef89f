//! A server-side dry run of a whole release, before anything is marked or written.

use std::collections::BTreeSet;

use futures::future::try_join_all;
use futures::{StreamExt, stream};
use http::Method;
use jiff::Timestamp;
use serde_json::{Value, json};

use super::release::{Item, Phase, Release};
use super::writer::{Writer, Written};
use super::{diff, prune, record, together};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::domain::{Outcome, Problem, Stamp};
use crate::engine::appliers::{Applied, Fence, MAX_CONCURRENT, Preview};
use crate::engine::job::Job;

pub(in crate::engine::appliers) async fn preview(job: &Job<'_>) -> Result<Preview, Problem> {
    let keys: BTreeSet<String> = job.sites.iter().map(|site| site.key("")).collect();
    if keys.len() < job.sites.len() {
        return Err(Problem::invalid(
            format!("step {} has two targets in one namespace", job.step.name()),
            "a release goes to each namespace once: keep one of the two",
        )
        .at(job.step.place.as_ref()));
    }
    let fence = job.fence(Stamp::at(Timestamp::now()));
    let mut each = try_join_all(job.sites.iter().map(|site| rehearse_at(job, site, &fence)))
        .await?
        .into_iter();
    let first = each.next().unwrap_or_default();
    Ok(each.fold(first, |mut all, one| {
        // A rollback needs a release that every cluster has.
        all.good_releases.retain(|good| {
            one.good_releases
                .iter()
                .any(|other| other.heading.time == good.heading.time)
        });
        Preview {
            newest_fence: all.newest_fence.max(one.newest_fence),
            diff: [all.diff, one.diff].concat(),
            readable: all.readable.merge(one.readable),
            ..all
        }
    }))
}

async fn rehearse_at(
    job: &Job<'_>,
    site: &ResolvedTarget,
    fence: &Fence,
) -> Result<Preview, Problem> {
    let writer = Writer::new(job, site, fence, true);
    let release = Release::assemble(&writer, &job.desired).await?;
    let writer = writer.for_release(&release).await?;
    let (records, secret) = (
        record::list(&writer).await?,
        record::secret_for(&writer, &release, &job.desired)?,
    );
    let own_namespace = release
        .items
        .iter()
        .find(|item| item.phase == Phase::Namespaces && item.manifest.name() == site.namespace);
    let is_new_namespace = match own_namespace {
        Some(item) => writer.get(&item.path(""), "the namespace").await?.is_none(),
        None => false,
    };
    if !is_new_namespace {
        record::create(&writer, &secret).await?;
    }

    let items: Vec<&Item> = release
        .items
        .iter()
        .filter(|item| !(release.is_restored && item.phase == Phase::Tasks))
        .collect();
    let try_one = async |item: &&Item| match try_out(&writer, item, is_new_namespace).await {
        Err(problem)
            if problem.outcome == Outcome::Invalid
                && waits_for_the_release(&problem, item, &release) =>
        {
            Ok(None)
        }
        other => other,
    };
    let tried = together(
        stream::iter(&items)
            .map(try_one)
            .buffered(MAX_CONCURRENT)
            .collect()
            .await,
    )?;

    let (mut diff, mut readable) = (Vec::new(), Applied::default());
    for (item, written) in items.iter().zip(&tried) {
        let label = item.manifest.label();
        diff.extend(match written {
            _ if item.phase == Phase::Tasks => vec![format!("> {label} runs first")],
            Some(Written { before, after }) => {
                diff::lines(&label, before.as_ref(), after, item.manifest.is("Secret"))
            }
            None => vec![format!(
                "+ {label} (checked only once what it needs exists)"
            )],
        });
        if item.is_served {
            readable.note_unwritten(site, item);
        }
        if item.cannot_be_judged() {
            job.warn(format!(
                "a {} has no status, so it is applied and not judged; the annotation mfd/wait: \"false\" says that this is fine",
                item.manifest.kind()
            ));
        }
    }
    if job.order.dry_run && job.step.manifests.prune && job.step.waits {
        diff.extend(
            prune::foresee(&writer, &release, &records)
                .await?
                .into_iter()
                .map(|label| format!("- {label}")),
        );
    }
    let heading = diff
        .first()
        .map(|_| format!("In {}:", site.key("").trim_end_matches('/')));
    Ok(Preview {
        newest_fence: records.first().map(|newest| newest.heading.time.clone()),
        diff: heading.into_iter().chain(diff).collect(),
        good_releases: records
            .into_iter()
            .filter(|record| record.is_good)
            .collect(),
        readable: readable.covering(site),
    })
}

/// `None` for an object that cannot be tried until its definition or its namespace exists.
async fn try_out(
    writer: &Writer<'_>,
    item: &Item,
    is_new_namespace: bool,
) -> Result<Option<Written>, Problem> {
    if !item.is_served || (is_new_namespace && item.resource.namespaced) {
        return Ok(None);
    } else if item.phase != Phase::Tasks {
        return writer.write(item).await.map(Some);
    }
    // A task is deleted and made again, so it is tried as a new one, beside the last.
    let mut object = item.manifest.object.clone();
    (
        object["metadata"]["name"],
        object["metadata"]["generateName"],
    ) = (Value::Null, json!(format!("{:.50}x", item.manifest.name())));
    let after = writer
        .call(
            Method::POST,
            &item.resource.path(&writer.site.namespace),
            "application/json",
            &object,
        )
        .await;
    Ok(Some(Written {
        before: None,
        after: after.map_err(|error| writer.refusal(item, &error))?,
    }))
}

/// Admission refuses a pod whose account, or a binding whose role, is still to be made. A definition may gain fields.
fn waits_for_the_release(problem: &Problem, item: &Item, release: &Release) -> bool {
    let names_a_missing_sibling = |other: &Item| {
        other.phase != Phase::Namespaces
            && other.manifest.id() != item.manifest.id()
            && problem
                .message
                .contains(&format!("\"{}\" not found", other.manifest.name()))
    };
    let names_a_defined_field = |field: &str| {
        release.items.iter().any(|other| {
            other.phase == Phase::Definitions
                && other
                    .manifest
                    .object
                    .to_string()
                    .contains(&format!("\"{field}\":"))
        })
    };
    let undeclared = problem
        .message
        .split_once(": field not declared in schema")
        .and_then(|(front, _)| front.rsplit('.').next());
    release.items.iter().any(names_a_missing_sibling)
        || (item.is_defined_here && undeclared.is_some_and(names_a_defined_field))
}
