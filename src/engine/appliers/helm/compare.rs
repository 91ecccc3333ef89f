//! For `wait`, `status` and `restart`: a revision alone proves nothing, so its objects are looked
//! at.

use std::time::Duration;

use async_trait::async_trait;

use super::HelmApplier;
use super::store::is_hook;
use super::watching::applied;
use crate::adapters::kubernetes::ResolvedTarget;
use crate::decide::machine::Failure;
use crate::decide::release::{Live, differs_from_helms};
use crate::domain::{Desired, Outcome, Problem, some_of};
use crate::engine::appliers::ApplyFailure;
use crate::engine::appliers::applier::Released;
use crate::engine::appliers::drift::{self, Drift};
use crate::engine::targets::Awaited;

#[async_trait(?Send)]
impl Released for HelmApplier {
    async fn recorded_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<Awaited, Problem> {
        if !target.resources.is_empty() {
            return Ok(Awaited::default());
        }
        let store = self.store(target, true);
        let past = store.past().await?;
        let revision = if desired.is_current() {
            past.current()
        } else {
            past.revision_of(desired, false, None)
        };
        let Some(revision) = revision else {
            return Err(Problem::new(
                Outcome::Refused,
                format!(
                    "Helm release {} in {} has no revision of {desired}",
                    self.release,
                    target.place()
                ),
                "deploy it first",
            ));
        };
        let mut namespace = self.open_revision(&store, revision.number, desired).await?;
        // A Job that has done its work may be gone.
        std::sync::Arc::make_mut(&mut namespace.planner)
            .wanted
            .retain(|manifest| !manifest.is("Job") || !revision.is_deployed());
        Ok(applied(&namespace, &Live::new(), &Live::new()).awaited)
    }

    /// Helm tests its newest revision, which must first be the one that is waited for.
    async fn test_release(
        &self,
        desired: &Desired,
        target: &ResolvedTarget,
        timeout: Duration,
    ) -> Result<(), ApplyFailure> {
        self.wait_until_applied(desired, self.step.timeout)
            .await
            .map_err(|failure| (failure, None))?;
        self.helm_test(target, timeout).await
    }

    async fn wait_until_applied(
        &self,
        desired: &Desired,
        timeout: Duration,
    ) -> Result<(), Failure> {
        let help = "deploy the commit again";
        drift::wait_until_gone(self, &self.targets, &self.log, desired, timeout, help).await
    }

    async fn drift_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<Option<Drift>, Problem> {
        let store = self.store(target, true);
        let past = store.past().await?;
        let Some(newest) = past.revisions.first() else {
            return Ok(Some(Drift {
                message: format!("{} has no Helm release {}", target.place(), self.release),
                is_under_way: false,
            }));
        };
        let name = format!(
            "revision {} of Helm release {}",
            newest.number, self.release
        );
        if !desired.is_current()
            && past
                .revision_of(desired, false, None)
                .is_none_or(|own| own.number != newest.number)
        {
            return Ok(Some(Drift {
                message: format!("{name} is not one that mfd made for {desired}"),
                is_under_way: false,
            }));
        } else if !newest.is_deployed() {
            return Ok(Some(Drift {
                message: format!("{name} is {}", newest.status),
                is_under_way: newest.is_pending(),
            }));
        }
        let namespace = self.open_revision(&store, newest.number, desired).await?;
        let lasting: Vec<_> = namespace
            .planner
            .wanted
            .iter()
            .filter(|manifest| !is_hook(manifest) && !manifest.is("Job"))
            .collect();
        let live = namespace.read_all(lasting.iter().copied()).await?;
        let mut differences = Vec::new();
        for manifest in lasting {
            match &live[&manifest.key()] {
                None => differences.push(format!("{} (it does not exist)", manifest.label())),
                Some(found) if differs_from_helms(manifest, &found.value) => {
                    differences.push(format!("{} (it has been changed since)", manifest.label()))
                }
                Some(_) => {}
            }
        }
        Ok((!differences.is_empty()).then(|| Drift {
            message: format!(
                "{} differs from {name}: {}",
                target.place(),
                some_of(differences, 5)
            ),
            is_under_way: false,
        }))
    }
}
