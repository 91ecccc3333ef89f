//! Deletes what a release has dropped, and hooks that ask for it, as far as the planner allows.

use std::sync::Arc;

use http::Method;

use super::api::{MERGE_PATCH, all_or_faults, rejected};
use super::namespace::Namespace;
use crate::decide::release::{
    Action, HOLDS_DATA, LiveObject, TAKES_CLAIMS, Verb, outline, pod_template,
};
use crate::domain::{Outcome, Problem, count};
use crate::engine::appliers::{MAX_CONFLICTS, Removal};
use crate::engine::step_log::StepLog;
use crate::render::manifests::Manifest;

impl Namespace {
    pub async fn remove_dropped(&mut self, log: &StepLog) -> Result<(), Problem> {
        let live = self.read_dropped(log).await?;
        let mut results = Vec::new();
        for action in self.plan(live).await.cleanup {
            let manifest = action.manifest.clone();
            results.push(
                self.remove(
                    action,
                    |live| self.planner.plan_removal(&manifest, live),
                    "pruned",
                    log,
                )
                .await,
            );
        }
        all_or_faults(results).map(drop)
    }

    /// For `mfd remove`. The records go last, so that a run which is cut off can be repeated.
    pub async fn remove_all(&mut self, is_dry: bool) -> Result<Vec<Removal>, Problem> {
        let dropped = self.planner.dropped();
        self.discover(&dropped).await?;
        let mut actions = self.plan(self.read_all(&dropped).await?).await.cleanup;
        // Pods go before the settings that they read, and the namespace after all that is in it.
        actions.sort_by_key(|action| {
            (
                action.manifest.is("Namespace"),
                action
                    .live
                    .as_ref()
                    .is_none_or(|live| pod_template(&live.value).is_none()),
            )
        });
        for action in &actions {
            if self.would_stop_a_task(action).await? {
                return Err(Problem::new(
                    Outcome::Refused,
                    format!("{} is still running", action.manifest.label()),
                    "run again once it has ended, or delete it yourself",
                ));
            }
        }
        if !is_dry {
            self.records.begin_removal(&self.planner.records).await?;
        }
        let mut removals: Vec<Removal> = Vec::new();
        for mut action in actions {
            let manifest = action.manifest.clone();
            if manifest.is("Namespace")
                && action.verb == Verb::Delete
                && (removals.iter().any(|removal| !removal.deleted)
                    || self.holds_more(manifest.name(), None).await?)
            {
                (action.verb, action.reason) = (Verb::Keep, "it holds an object that stays");
            } else if !is_dry {
                action = self
                    .carry_out_removal(action.clone(), |live| {
                        self.planner.plan_removal_again(&action, live)
                    })
                    .await?;
            }
            removals.push(Removal {
                place: self.api.target.place(),
                object: manifest.label(),
                deleted: action.verb == Verb::Delete,
                reason: action.reason,
            });
        }
        // A second run with `prune_also` finds its objects only through the records.
        let data_stays = removals
            .iter()
            .any(|removal| [HOLDS_DATA, TAKES_CLAIMS].contains(&removal.reason));
        if !self.planner.records.is_empty() {
            removals.push(Removal {
                place: self.api.target.place(),
                object: count(self.planner.records.len(), "release record"),
                deleted: !data_stays,
                reason: if data_stays {
                    "--prune-also needs them"
                } else {
                    "the step is removed"
                },
            });
        }
        for record in self
            .planner
            .records
            .iter()
            .rev()
            .filter(|_| !is_dry && !data_stays)
        {
            self.records.delete(&record.heading.time).await?;
        }
        Ok(removals)
    }

    /// Whether a namespace has a claim that must stay, or a release beside this one. `helm` names
    /// this one, if it is Helm's.
    pub async fn holds_more(&self, namespace: &str, helm: Option<&str>) -> Result<bool, Problem> {
        let path = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
        let mut claims = self.api.get(&path, "the claims").await?.unwrap_or_default();
        for claim in claims["items"].as_array_mut().into_iter().flatten() {
            (claim["apiVersion"], claim["kind"]) = ("v1".into(), "PersistentVolumeClaim".into());
            let live = LiveObject::read(claim.take(), "a claim")?;
            if !live.is_being_deleted()
                && self
                    .planner
                    .reason_to_spare(&outline(&live.value), &live)
                    .is_some()
            {
                return Ok(true);
            }
        }
        self.records.is_shared(namespace, helm).await
    }

    async fn would_stop_a_task(&self, action: &Action) -> Result<bool, Problem> {
        match &action.live {
            Some(live) if action.verb == Verb::Delete && action.manifest.is_task() => {
                self.is_running(live).await
            }
            _ => Ok(false),
        }
    }

    pub async fn remove_hook(&self, hook: &Arc<Manifest>, log: &StepLog) -> Result<(), Problem> {
        let Some(live) = self.read(hook).await? else {
            return Ok(());
        };
        let plan = |live| self.planner.plan_hook_removal(hook, live);
        self.remove(plan(live), plan, "deleted", log).await
    }

    async fn remove(
        &self,
        action: Action,
        plan_again: impl Fn(Arc<LiveObject>) -> Action,
        done: &str,
        log: &StepLog,
    ) -> Result<(), Problem> {
        let (label, place) = (action.manifest.label(), self.api.target.place());
        if self.would_stop_a_task(&action).await? {
            log.say(format!("{label} stays: it is still running"));
            return Ok(());
        }
        let action = self.carry_out_removal(action, plan_again).await?;
        match action.verb {
            Verb::Delete => log.say(format!("{done} {label} from {place}: {}", action.reason)),
            _ => log
                .console
                .debug(format!("{label} stays: {}", action.reason)),
        }
        Ok(())
    }

    /// Returns what was done in the end: the object may have changed since it was planned for.
    pub async fn carry_out_removal(
        &self,
        mut action: Action,
        plan_again: impl Fn(Arc<LiveObject>) -> Action,
    ) -> Result<Action, Problem> {
        for _ in 0..MAX_CONFLICTS {
            if self.try_removal(&action).await? {
                return Ok(action);
            }
            match self.read(&action.manifest).await? {
                Some(changed) => action = plan_again(changed),
                None => return Ok(action),
            }
        }
        Err(rejected(action.manifest.problem(
            format!("it changed under each of {MAX_CONFLICTS} attempts to delete it"),
            "",
        )))
    }

    /// `false` if the object has changed since it was read.
    async fn try_removal(&self, action: &Action) -> Result<bool, Problem> {
        let (path, label) = (self.path(&action.manifest)?, action.manifest.label());
        if let (Verb::Delete, Some(live)) = (action.verb, &action.live) {
            return self.api.delete(&path, &live.value, &label).await;
        }
        let Some(patch) = self.planner.disowning_patch(action) else {
            return Ok(true);
        };
        match self
            .api
            .write(Method::PATCH, &path, MERGE_PATCH, &patch)
            .await
        {
            Ok(_) => Ok(true),
            Err(error) if error.is(409) || error.is(404) => Ok(false),
            Err(error) => Err(self.api.refusal(&action.manifest, error).problem),
        }
    }
}
