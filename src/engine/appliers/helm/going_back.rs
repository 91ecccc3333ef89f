//! `helm rollback`, to a revision that mfd names.

use std::sync::Arc;

use super::HelmApplier;
use super::amendments::manifest_of;
use super::lease::Lease;
use super::run::Job;
use super::store::{Store, is_hook};
use super::watching::{applied, judged};
use crate::adapters::helm::Helm;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::runner::Scratch;
use crate::decide::helm::Past;
use crate::decide::release::{Heading, LaterReleases, Live, spare_data};
use crate::domain::{Cause, Desired, Outcome, Problem, Stamp};
use crate::engine::appliers::release::namespace::Namespace;
use crate::engine::appliers::{Applied, ApplyFailure, Write};
use crate::render::manifests::Manifest;

pub struct WayBack {
    revision: u32,
    /// Its wanted objects are the revision's, changed so that nothing is lost.
    pub namespace: Namespace,
    is_changed: bool,
    live: Live,
}

impl HelmApplier {
    /// `failed` is the time of this run's own revision, if that is what is undone.
    pub(super) async fn plan_way_back(
        &self,
        store: &Store,
        past: &Past,
        desired: &Desired,
        failed: Option<&Stamp>,
    ) -> Result<WayBack, Problem> {
        let Some(revision) = past.revision_of(desired, true, failed) else {
            return Err(Problem::new(
                Outcome::Refused,
                format!(
                    "Helm release {} in {} has no revision of {desired}",
                    self.release,
                    store.api().target.place()
                ),
                "run mfd deploy --force for that commit",
            ));
        };
        let mut namespace = self.open_revision(store, revision.number, desired).await?;
        let stored = namespace.planner.wanted.clone();
        let live = namespace
            .read_all(stored.iter().filter(|manifest| !is_hook(manifest)))
            .await?;
        if failed.is_none() && !self.is_exact {
            let later = self.later_releases(store, past, &mut namespace).await?;
            Arc::make_mut(&mut namespace.planner).keep_what_came_since(&live, &later);
        }
        for manifest in &mut Arc::make_mut(&mut namespace.planner).wanted {
            if let Some(Some(found)) = live.get(&manifest.key()) {
                spare_data(&mut Arc::make_mut(manifest).object, &found.value);
            }
        }
        Ok(WayBack {
            revision: revision.number,
            is_changed: namespace.planner.wanted != stored,
            namespace,
            live,
        })
    }

    /// Also gives the planner the records that it goes by.
    async fn later_releases(
        &self,
        store: &Store,
        past: &Past,
        namespace: &mut Namespace,
    ) -> Result<LaterReleases, Problem> {
        let mut later = LaterReleases::default();
        for (revision, mut record) in past.revisions.iter().zip(past.records()) {
            record.objects = namespace
                .locate(store.objects(revision.number).await?)
                .await?;
            let is_good = record.is_good;
            if is_good {
                later.last_good.clone_from(&record.objects);
            } else if !record.heading.amended {
                later.failed.extend_from_slice(&record.objects);
            }
            Arc::make_mut(&mut namespace.planner).records.push(record);
            if is_good {
                break;
            }
        }
        Ok(later)
    }

    /// Helm does not wait here: a rollback that is cut off would stay pending.
    pub(super) async fn go_back(
        &self,
        write: &Write,
        target: &ResolvedTarget,
    ) -> Result<Applied, ApplyFailure> {
        let store = self.store(target, false);
        let failed = write.undoes.as_ref().map(|(time, _)| time);
        let prepare = async |lease: &Lease, past: Past| {
            let newest = past.next_number() - 1;
            let mut way = self
                .plan_way_back(&store, &past, &write.desired, failed)
                .await?;
            let is_foreign = past
                .revisions
                .first()
                .is_some_and(|newest| past.entry_of(newest).is_none() && newest.is_deployed());
            if failed.is_some() && is_foreign && way.revision != newest {
                return Err(Problem::caused(
                    Outcome::Superseded,
                    Cause::Replaced,
                    format!(
                        "somebody else has made revision {newest} of Helm release {} since",
                        self.release
                    ),
                ));
            }
            let files = Scratch::new()?;
            let (helm, kubeconfig) = (
                self.helm().await?,
                target.cluster.write_kubeconfig(&files).await?,
            );
            let content = store.content(way.revision).await?;
            let program =
                Helm::on_release("rollback", &self.release, &target.namespace, &kubeconfig)
                    .args([way.revision.to_string()])
                    .args(self.limit_flags())
                    .args(helm.overwrite_flags(content["apply_method"].as_str()));
            let present = way.namespace.locate(store.objects(newest).await?).await?;
            self.keep_data(&way.namespace, &present, &way.live).await?;
            let heading = Heading {
                amended: !way.namespace.planner.kept.is_empty(),
                ..Heading::new(&write.desired, &write.time)
            };
            lease.announce(newest + 1, &heading).await?;

            let wanted = &way.namespace.planner.wanted;
            if way.is_changed {
                store.amend(way.revision, |_| manifest_of(wanted)).await?;
            }
            // Helm 3 refuses an object that exists and that the newest revision lacks, such as a
            // kept claim.
            let is_unlisted = |manifest: &&Arc<_>| is_kept_outside(manifest, &way.live, &present);
            let unlisted = manifest_of(wanted.iter().filter(is_unlisted));
            if !unlisted.is_empty() {
                store
                    .amend(newest, |original| format!("{original}{unlisted}"))
                    .await?;
            }
            Ok((Job { program, files }, way))
        };
        let (run, way) = self.start(&store, write, prepare).await?;
        self.log.say(format!(
            "Helm is rolling {} back to revision {}",
            self.release, way.revision
        ));
        run.ended().await?;
        let after = way.namespace.read_all(&judged(&way.namespace)).await?;
        Ok(applied(&way.namespace, &way.live, &after))
    }
}

fn is_kept_outside(manifest: &Arc<Manifest>, live: &Live, release: &[Arc<Manifest>]) -> bool {
    let key = manifest.key();
    live.get(&key).is_some_and(Option::is_some) && release.iter().all(|other| other.key() != key)
}
