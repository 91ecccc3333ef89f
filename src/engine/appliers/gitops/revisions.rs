//! Whether a revision that a controller names has the version.

use super::controller::Sight;
use super::follow::{Follower, Standing};
use crate::decide::gitops::Progress;
use crate::domain::{Commit, Problem, Relation};

impl Follower<'_> {
    /// With several sources, the best of their revisions counts.
    pub async fn standing(&mut self, sight: &Sight) -> Result<Standing, Problem> {
        let mut all = Vec::new();
        for revision in &sight.status.revisions {
            all.push(self.cached_standing(revision).await?);
        }
        let rank = |standing: &Standing| match standing {
            Standing::Holds => 0,
            Standing::Reverts(_) => 1,
            Standing::Lacks => 2,
            Standing::Unknown => 3,
        };
        let must_name_one = self.step.step.git.is_some()
            && self.target.controller.is_some()
            && !self.desired.is_current()
            && !sight.has_helm_release();
        Ok(all
            .into_iter()
            .min_by_key(rank)
            .unwrap_or(if must_name_one {
                Standing::Lacks
            } else {
                Standing::Unknown
            }))
    }

    async fn standing_of(&self, revision: &Commit) -> Result<Standing, Problem> {
        let Some(writer) = self
            .step
            .writer()?
            .filter(|_| !self.desired.is_current() || self.base.is_some())
        else {
            return Ok(self.in_source(revision).await);
        };
        writer.head().await?;
        if !writer
            .fleet
            .branch
            .has(revision, self.base)
            .await
            .map_err(|fault| writer.problem("read", fault))?
        {
            return Ok(Standing::Lacks);
        }
        Ok(writer
            .difference_at(revision, &writer.values(self.desired)?)
            .await?
            .map_or(Standing::Holds, Standing::Reverts))
    }

    /// For a controller that syncs the repository of the commit itself.
    pub async fn in_source(&self, revision: &Commit) -> Standing {
        let Some(ours) = self.desired.commit() else {
            return Standing::Unknown;
        };
        if self.desired.is_commit(revision) {
            return Standing::Holds;
        }
        let key = (ours.clone(), revision.clone());
        if let Some(known) = self.step.compared.borrow().get(&key) {
            return known.clone();
        }
        let standing = self
            .compare(ours, revision)
            .await
            .unwrap_or(Standing::Unknown);
        self.step
            .compared
            .borrow_mut()
            .insert(key, standing.clone());
        standing
    }

    async fn compare(&self, ours: &Commit, revision: &Commit) -> Option<Standing> {
        let source = self.step.repositories.source.as_ref()?;
        let (ours, revision) = (
            source.resolve(ours).await.ok()??,
            source.resolve(revision).await.ok()??,
        );
        let (relation, later) = source.compare(&ours, &revision).await.ok()?;
        // Which commit a revert undoes is not known here, so any may be ours.
        Some(
            match later
                .commits
                .iter()
                .find(|change| change.subject.starts_with("Revert"))
            {
                _ if relation == Relation::Behind => Standing::Lacks,
                // A branch of manifests has a history of its own.
                _ if relation == Relation::Diverged => Standing::Unknown,
                Some(revert) => Standing::Reverts(format!(
                    "{} may have reverted it: {}",
                    revert.commit.short(),
                    revert.subject
                )),
                None => Standing::Holds,
            },
        )
    }

    /// A failed hook leaves an Application Synced, and a later commit must not hide it.
    pub async fn own_earlier_failure(&mut self, sight: &mut Sight) -> Result<(), Problem> {
        if let Some((revisions, said)) = sight
            .status
            .earlier_failure
            .clone()
            .filter(|_| sight.status.progress == Progress::Done)
        {
            for revision in revisions {
                if self.cached_standing(&revision).await? == Standing::Holds {
                    sight.status.progress = Progress::Failed(said.clone());
                }
            }
        }
        Ok(())
    }

    async fn cached_standing(&mut self, revision: &Commit) -> Result<Standing, Problem> {
        if !self.revisions.contains_key(revision) {
            let standing = self.standing_of(revision).await?;
            self.revisions.insert(revision.clone(), standing);
        }
        Ok(self.revisions[revision].clone())
    }
}
