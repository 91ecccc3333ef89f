//! `mfd remove`: `helm uninstall`, without what must stay.

use std::sync::Arc;

use jiff::Timestamp;

use super::HelmApplier;
use super::amendments::manifest_of;
use super::lease::Lease;
use super::run::failure_of;
use super::store::{Store, is_hook};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::runner::Scratch;
use crate::domain::{Desired, Fence, Outcome, Problem, Stamp};
use crate::engine::appliers::Removal;
use crate::render::manifests::Manifest;

const REASON: &str = "the step is removed";

impl HelmApplier {
    pub(super) async fn uninstall(
        &self,
        target: &ResolvedTarget,
        is_dry: bool,
    ) -> Result<Vec<Removal>, Problem> {
        let store = self.store(target, false);
        let (past, lease) = futures::try_join!(store.past(), store.lease())?;
        let mut removals = Vec::new();
        let mut note = |object: String, stays: Option<&'static str>| {
            removals.push(Removal {
                place: target.place(),
                object,
                deleted: stays.is_none(),
                reason: stays.unwrap_or(REASON),
            })
        };
        let mut is_anything_left = false;
        if let Some(newest) = past.revisions.first() {
            let Some(written) = lease.fences.written_by(&self.owner) else {
                return Err(Problem::new(
                    Outcome::Refused,
                    format!(
                        "step {} has never deployed Helm release {}",
                        self.step.name(),
                        self.release
                    ),
                    "check the step, or remove the release with helm uninstall",
                ));
            };
            store.check_is_free(&past)?;
            let namespace = self
                .open_revision(&store, newest.number, &Desired::default())
                .await?;
            let mut doomed = Vec::new();
            for manifest in &namespace.planner.wanted {
                if manifest.is_task() && namespace.has_running(manifest).await? {
                    return Err(Problem::new(
                        Outcome::Refused,
                        format!("{} is still running", manifest.label()),
                        "run again once it has ended, or delete it yourself",
                    ));
                }
                if !is_hook(manifest)
                    && let Some(live) = namespace.read(manifest).await?
                {
                    let stays = namespace.planner.reason_to_spare(manifest, &live);
                    is_anything_left |= stays.is_some();
                    doomed.extend(stays.is_none().then(|| manifest.clone()));
                    note(manifest.label(), stays);
                }
            }
            note(format!("Helm release {}", self.release), None);
            if !is_dry {
                let fence = Fence {
                    owner: self.owner.clone(),
                    time: Stamp::following(Timestamp::now(), Some(written)),
                };
                self.run_uninstall(&store, fence, newest.number, &doomed)
                    .await?;
            }
        }

        let own = Manifest::namespace_named(&target.namespace);
        let mut namespace =
            self.namespace(&store, crate::decide::release::Intent::Remove, Vec::new());
        namespace.discover(&[Arc::new(own.clone())]).await?;
        // A role within the namespace may not read it, and then has not created it either.
        if let Ok(Some(live)) = namespace.read(&own).await
            && live.fences.created_by(&self.owner).is_some()
            && !live.is_being_deleted()
        {
            is_anything_left |= namespace
                .holds_more(&target.namespace, Some(&self.release))
                .await?;
            let stays = namespace
                .planner
                .reason_to_spare(&own, &live)
                .or(is_anything_left.then_some("it holds an object that stays"));
            if stays.is_none()
                && !is_dry
                && !store
                    .api()
                    .delete(&namespace.path(&own)?, &live.value, &own.label())
                    .await?
            {
                return Err(
                    store.failure("its namespace changed while it was deleted", "run again")
                );
            }
            note(own.label(), stays);
        }
        Ok(removals)
    }

    async fn run_uninstall(
        &self,
        store: &Store,
        fence: Fence,
        revision: u32,
        doomed: &[Arc<Manifest>],
    ) -> Result<(), Problem> {
        let (target, files) = (&store.api().target, Scratch::new()?);
        let program = self.command("uninstall", target, &files).await?;
        let lease = Lease::acquire(
            store.clone(),
            fence,
            self.step.timeout,
            &self.abort,
            &self.log,
        )
        .await?;
        if store.revisions().await?.next_number() != revision + 1 {
            self.log.or_warn(lease.release().await);
            return Err(store.failure("a deploy has changed it meanwhile", "run again"));
        }
        // Here Helm goes by the stored manifest alone, and not by the marks on live objects.
        store.amend(revision, |_| manifest_of(doomed)).await?;
        let output = program.run().await?;
        self.log.or_warn(lease.release().await);
        if !output.has_succeeded {
            return Err(failure_of(&output));
        }
        store.delete_lease().await
    }
}
