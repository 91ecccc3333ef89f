//! What a step reads from the remote.

use std::time::Duration;

use super::Marker;
use crate::adapters::git::MarkStore;
use crate::decide::guards::awaited_mark;
use crate::decide::history::History;
use crate::domain::{Cause, Changes, Group, Mark, Outcome, Problem};

const LOOKUP_TIMEOUT: Duration = Duration::from_secs(10);

pub(super) fn superseded_by(newer: &Mark) -> Problem {
    Problem::caused(
        Outcome::Superseded,
        Cause::Replaced,
        format!("a newer mark, {}, asks for {}", newer.tag, newer.version),
    )
}

impl Marker {
    /// The group's refs, once they have passed the guards. `all_claims`: also those that only
    /// tell an image.
    pub async fn checked_history(&self, all_claims: bool) -> Result<History, Problem> {
        let Some(store) = &self.store else {
            self.check_guards(&History::default()).await?;
            return Ok(History::default());
        };
        let mut history = store.history().await?;
        self.check_guards(&history).await?;
        store
            .read_claims(&mut history, MarkStore::CLAIM_DEPTH, all_claims)
            .await?;
        Ok(history)
    }

    /// For a wait. A remote that is out of reach does not stop it.
    pub async fn awaited_mark(&self) -> Result<Option<Mark>, Problem> {
        let (Some(store), Some(version)) = (&self.store, &self.desired.version) else {
            return Ok(None);
        };
        let Some(history) = self.log.or_warn(store.tags().await) else {
            return Ok(None);
        };
        awaited_mark(&store.group.name, &history, version)
            .cloned()
            .map(Some)
    }

    /// A remote that cannot be read says nothing against the run.
    pub async fn superseded(&self, own: Option<&Mark>) -> Option<Problem> {
        let (own, store) = (own?, self.store.as_ref()?);
        let history = tokio::time::timeout(LOOKUP_TIMEOUT, store.tags())
            .await
            .ok()?
            .ok()?;
        history
            .superseding(&own.stamp, &own.version)
            .map(superseded_by)
    }

    /// How long to wait before the next look for a newer mark: briefly at first, when one is
    /// likeliest, and then within a metered remote's budget.
    pub fn poll_interval(&self, elapsed: Duration) -> Duration {
        let is_metered = self
            .store
            .as_ref()
            .is_some_and(|store| store.remote.is_metered());
        let (min, max) = if is_metered { (10, 60) } else { (3, 30) };
        (elapsed / 10).clamp(Duration::from_secs(min), Duration::from_secs(max))
    }

    /// The newest mark that an earlier process made, of those that it announced.
    pub async fn recover(
        &self,
        claims: &[(String, Mark)],
        run: &str,
    ) -> Result<Option<Mark>, Problem> {
        let Some(store) = &self.store else {
            return Ok(None);
        };
        for (claim_ref, mark) in claims.iter().rev() {
            if store.recover(claim_ref, mark, run).await? {
                return Ok(Some(mark.clone()));
            }
        }
        Ok(None)
    }

    /// The commits since production's version, else since this group's.
    pub async fn changes(&self, history: &History, production: Option<Group>) -> Option<Changes> {
        if !self.operation.is_deploy() {
            return None;
        }
        let store = self.store.as_ref()?;
        let of_production = match production {
            Some(group) if group != store.group => store.for_group(group).tags().await.ok()?,
            _ => History::default(),
        };
        let base = &of_production.newest().or(history.newest())?.version.commit;
        let (_, changes) = store
            .remote
            .compare(base, self.desired.commit()?)
            .await
            .ok()?;
        Some(changes)
    }
}
