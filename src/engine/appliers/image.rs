//! `apply: image`

use futures::future::join_all;
use futures::{StreamExt, stream};
use http::Method;
use jiff::Timestamp;
use serde_json::Value;

use super::image_patch::Patchable;
use super::{Applied, Fence, MAX_CONCURRENT, MAX_CONFLICTS, Preview, Write, workloads};
use crate::adapters::kubernetes::{Call, ResolvedTarget};
use crate::domain::{Cause, Kind, Outcome, Problem, Resource, Snapshot, Stamp, some_of};
use crate::engine::job::Job;

struct Written {
    key: String,
    before: Snapshot,
    after: Snapshot,
    fence: Option<Fence>,
}

struct Writer<'a> {
    job: &'a Job<'a>,
    site: &'a ResolvedTarget,
    write: &'a Write<'a>,
    is_dry: bool,
}

pub(super) async fn preview(job: &Job<'_>) -> Result<Preview, Problem> {
    let write = Write {
        desired: &job.desired,
        fence: job.fence(Stamp::at(Timestamp::now())),
        undoes: None,
    };
    let written = write_all(job, &write, true).await?;
    let changes = written.iter().flat_map(
        |Written {
             key, before, after, ..
         }| {
            after.images.iter().filter_map(move |(name, new)| {
                Some(format!(
                    "{key}, container {name}: {} → {new}",
                    before.images.get(name).filter(|old| *old != new)?
                ))
            })
        },
    );
    Ok(Preview {
        diff: changes.collect(),
        newest_fence: written
            .iter()
            .filter_map(|written| Some(written.fence.clone()?.time))
            .max(),
        ..Preview::default()
    })
}

pub(super) async fn apply(job: &Job<'_>, write: &Write<'_>) -> Result<Applied, Problem> {
    let written = write_all(job, write, false).await?;
    Ok(Applied {
        objects: written.len(),
        snapshots: written
            .into_iter()
            .map(|written| (written.key, written.after))
            .collect(),
        ..Applied::default()
    })
}

async fn write_all(
    job: &Job<'_>,
    write: &Write<'_>,
    is_dry: bool,
) -> Result<Vec<Written>, Problem> {
    // One failure must not cut off the other writes, least of all in a rollback.
    let results = join_all(job.sites.iter().map(async |site| {
        Writer {
            job,
            site,
            write,
            is_dry,
        }
        .write_site()
        .await
    }))
    .await;
    let written: Vec<Written> = results
        .into_iter()
        .flatten()
        .collect::<Result<Vec<_>, _>>()?
        .into_iter()
        .flatten()
        .collect();
    if written.is_empty() {
        let repository = write
            .desired
            .image
            .as_ref()
            .map(|image| image.repository())
            .unwrap_or_default();
        return Err(Problem::invalid(
            format!("no workload of step {} runs {repository}", job.step.name()),
            "check `image`, and the step's targets",
        )
        .at(job.step.place.as_ref()));
    }
    Ok(written)
}

impl Writer<'_> {
    async fn write_site(&self) -> Vec<Result<Option<Written>, Problem>> {
        let kinds = self.site.resources.iter().map(async |(resource, names)| {
            match self.read_all(resource, names).await {
                Ok(objects) => {
                    stream::iter(objects)
                        .map(|object| self.write_one(resource, object))
                        .buffered(MAX_CONCURRENT)
                        .collect()
                        .await
                }
                Err(problem) => vec![Err(problem)],
            }
        });
        join_all(kinds).await.into_iter().flatten().collect()
    }

    async fn read_all(&self, resource: &Resource, names: &[String]) -> Result<Vec<Value>, Problem> {
        match resource.kind {
            Kind::Service | Kind::Claim | Kind::Definition => Ok(Vec::new()),
            _ => workloads::read_all(self.job, self.site, resource, names, self.is_dry).await,
        }
    }

    async fn write_one(
        &self,
        resource: &Resource,
        mut object: Value,
    ) -> Result<Option<Written>, Problem> {
        let own_name = object["metadata"]["name"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let name = format!("{}/{own_name}", resource.singular);
        let (key, cluster) = (self.site.key(&name), &self.site.cluster);
        let path = format!(
            "{}/{own_name}?fieldManager=mfd{}",
            resource.path(&self.site.namespace),
            if self.is_dry { "&dryRun=All" } else { "" }
        );
        for _ in 0..MAX_CONFLICTS {
            let patchable = Patchable::new(&object, resource.kind);
            let wanted = patchable.as_ref().and_then(|patchable| {
                self.write
                    .desired
                    .snapshots
                    .get(&key)
                    .cloned()
                    .or_else(|| patchable.wanted(self.write.desired))
            });
            let (Some(patchable), Some(wanted)) = (&patchable, wanted) else {
                return self
                    .pass_over(resource, &name, patchable.as_ref())
                    .map(|()| None);
            };
            let (before, fence) = (patchable.snapshot(&wanted), self.write.fence.on(&object));
            if !self.is_dry && before != wanted {
                self.write.fence.check(&object, &name)?;
                self.check_it_is_ours_to_undo(patchable, &key, &name, fence.as_ref())?;
            } else if !self.is_dry
                && fence
                    .as_ref()
                    .is_some_and(|found| found.time >= self.write.fence.time)
            {
                // A reply was lost, or a newer run has put the same version there.
                return Ok(Some(Written {
                    key,
                    before,
                    after: wanted,
                    fence,
                }));
            }
            let patch = patchable.patch(&wanted, &self.write.fence);
            match cluster
                .json(
                    &Call::with_body(Method::PATCH, &path, "application/json-patch+json", &patch),
                    self.job.write_patience(self.is_dry),
                )
                .await
            {
                Ok(stored) => {
                    let after = Patchable::new(&stored, resource.kind)
                        .map(|stored| stored.snapshot(&wanted))
                        .unwrap_or(wanted);
                    return Ok(Some(Written {
                        key,
                        before,
                        after,
                        fence,
                    }));
                }
                Err(error) if error.is(409) => {
                    object = workloads::read(self.job, self.site, resource, &own_name, self.is_dry)
                        .await?
                }
                Err(error) => return Err(workloads::refusal(self.site, &error, &name)),
            }
        }
        Err(Problem::caused(
            Outcome::Failed,
            Cause::ApplyRejected,
            format!("{name} changed under each of {MAX_CONFLICTS} attempts to patch it"),
        ))
    }

    /// Under a selector, other software is only waited for. A workload that is named must take the image.
    fn pass_over(
        &self,
        resource: &Resource,
        name: &str,
        patchable: Option<&Patchable<'_>>,
    ) -> Result<(), Problem> {
        if self.site.selector.is_some() || resource.kind == Kind::Custom {
            return Ok(());
        }
        let image = self
            .write
            .desired
            .image
            .as_ref()
            .map(|image| image.repository())
            .unwrap_or_default();
        let problem = match patchable {
            Some(patchable) => Problem::invalid(
                format!(
                    "no container of {name} runs {image}: it runs {}",
                    some_of(patchable.images(), 3)
                ),
                "correct `image`, or leave that workload out",
            ),
            None => Problem::invalid(
                format!("{name} has no pod template that can be changed"),
                "leave it out of a step with `apply: image`",
            ),
        };
        Err(problem.at(self.job.step.place.as_ref()))
    }

    /// Somebody who changes the image by hand leaves the fence as it was.
    fn check_it_is_ours_to_undo(
        &self,
        patchable: &Patchable<'_>,
        key: &str,
        name: &str,
        found: Option<&Fence>,
    ) -> Result<(), Problem> {
        let Some((_, ours)) = self
            .write
            .undoes
            .as_ref()
            .filter(|(fence, _)| found == Some(fence))
        else {
            return Ok(());
        };
        match ours
            .snapshots
            .get(key)
            .cloned()
            .or_else(|| patchable.wanted(ours))
        {
            Some(written) if patchable.snapshot(&written).images == written.images => Ok(()),
            _ => Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!(
                    "something else has put {} on {name}",
                    some_of(patchable.images(), 3)
                ),
            )),
        }
    }
}
