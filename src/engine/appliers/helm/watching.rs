//! Follows an upgrade beside Helm: until its workloads are written, and through its hooks.

use std::cell::RefCell;
use std::collections::HashMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use futures::future::select_all;
use tokio::time::{Instant, sleep, timeout};

use super::HelmApplier;
use super::run::Run;
use super::store::{Store, is_hook};
use super::upgrade::Start;
use crate::adapters::kubernetes::evidence;
use crate::decide::helm::{Arrival, arrival};
use crate::decide::release::{Live, LiveObject};
use crate::domain::{Cause, Evidence, ObjectKey, Outcome, Problem, TargetView};
use crate::engine::appliers::release::namespace::Namespace;
use crate::engine::appliers::{Applied, ApplyFailure, Write};
use crate::engine::targets::Awaited;
use crate::render::manifests::{Manifest, Timing};

const POLL: Duration = Duration::from_millis(250);
/// Helm writes a release's objects in one go, so after this long none is still to come.
const QUIET: Duration = Duration::from_secs(5);
/// How long a hook's own verdict is waited for, once Helm has failed on it.
const HOOK_VERDICT: Duration = Duration::from_secs(3);

pub struct Upgrade {
    pub run: Run,
    store: Store,
    namespace: Namespace,
    start: Start,
    /// By hook: its events and log, as of its last fault.
    evidence: RefCell<HashMap<ObjectKey, Vec<Evidence>>>,
}

impl HelmApplier {
    /// Returns once the step's own watches can take over. Helm goes on.
    pub(super) async fn follow(
        &self,
        store: &Store,
        write: &Write,
        run: Run,
        start: Start,
    ) -> Result<Applied, ApplyFailure> {
        loop {
            let has_ended = run.has_ended();
            if store.revisions().await?.next_number() > start.revision {
                break;
            } else if has_ended {
                run.ended().await?;
                return Err(store
                    .failure("Helm has made no revision", "look at it with helm history")
                    .into());
            }
            sleep(POLL).await;
        }
        self.log.say(format!(
            "Helm is making revision {} of {}",
            start.revision, self.release
        ));
        let namespace = self
            .open_revision(store, start.revision, &write.desired)
            .await?;
        let upgrade = Rc::new(Upgrade {
            run,
            store: store.clone(),
            namespace,
            start,
            evidence: RefCell::default(),
        });
        self.upgrades
            .borrow_mut()
            .insert(store.api().target.place(), upgrade.clone());
        self.beside_hooks(&upgrade, async {
            if !self.step.waits {
                upgrade.run.ended().await?;
            }
            upgrade.written().await
        })
        .await
    }

    /// Does some work, unless a hook fails first.
    pub(super) async fn beside_hooks<T>(
        &self,
        upgrade: &Upgrade,
        work: impl Future<Output = Result<T, Problem>>,
    ) -> Result<T, ApplyFailure> {
        let wanted = &upgrade.namespace.planner.wanted;
        let tasks: Vec<_> = wanted
            .iter()
            .filter(|manifest| {
                is_hook(manifest)
                    && (manifest.is("Job") || manifest.is("Pod"))
                    && !manifest.is_left_out()
            })
            .collect();
        let judges = tasks
            .iter()
            .map(|task| self.judge_hook(upgrade, task).boxed_local());
        let mut first_failure = select_all(judges.chain([std::future::pending().boxed_local()]));
        let problem = tokio::select! {
            done = work => match done {
                Ok(done) => return Ok(done),
                Err(problem) => problem,
            },
            (failed, ..) = &mut first_failure => return Err(failed),
            aborted = self.abort.wait() => aborted,
        };
        let Some(task) = tasks
            .iter()
            .find(|task| problem.message.contains("hook") && problem.message.contains(task.name()))
        else {
            return Err(problem.into());
        };
        if let Ok((failed, ..)) = timeout(HOOK_VERDICT, first_failure).await {
            return Err(failed);
        }
        let problem = Problem::caused(problem.outcome, Cause::JobFailed, problem.message);
        Err(ApplyFailure {
            evidence: upgrade
                .evidence
                .take()
                .remove(&task.key())
                .unwrap_or_default(),
            ..problem.into()
        })
    }

    /// Ends only if the hook fails.
    async fn judge_hook(&self, upgrade: &Upgrade, task: &Arc<Manifest>) -> ApplyFailure {
        let namespace = &upgrade.namespace;
        let uid = |live: &LiveObject| live.value["metadata"]["uid"].clone();
        let last_run = upgrade
            .start
            .before
            .get(&task.key())
            .and_then(Option::as_deref)
            .map(uid);
        let this_run = async || {
            namespace
                .read(task)
                .await
                .ok()
                .flatten()
                .filter(|live| Some(uid(live)) != last_run && !live.is_being_deleted())
        };
        while this_run().await.is_none() {
            sleep(POLL).await;
        }
        let target = namespace
            .api
            .target
            .in_namespace(namespace.namespace_of(task));
        let awaited = namespace.awaited(&namespace.planner.plan_write(task, None), None);
        let began = Instant::now();
        // Helm may delete a hook the moment that it fails, and its log with it.
        let gather = async |view: &TargetView| {
            let scope = evidence::Scope {
                age: began.elapsed(),
                pod_logs: self.step.pod_logs,
            };
            let found = evidence::gather(&[(target.cluster.clone(), view.clone())], scope).await;
            let mut all = upgrade.evidence.borrow_mut();
            if !all.contains_key(&task.key())
                || found.iter().any(|evidence| !evidence.logs.is_empty())
            {
                all.insert(task.key(), found);
            }
        };
        let (timeout, log) = (self.step.timeout, &self.log);
        // Of one that is gone, only Helm knows how it ended.
        if awaited.has_objects()
            && let Err(failed) = self
                .targets
                .follow(&target, &awaited, timeout, log, gather)
                .await
            && matches!(failed.0.outcome, Outcome::Failed | Outcome::TimedOut)
            && this_run().await.is_some()
        {
            let mut failed = ApplyFailure {
                evidence: upgrade
                    .evidence
                    .take()
                    .remove(&task.key())
                    .unwrap_or_default(),
                ..failed.into()
            };
            namespace.name_if_running(task, &mut failed).await;
            return failed;
        }
        std::future::pending().await
    }
}

impl Upgrade {
    /// Waits until Helm has written all that is judged.
    async fn written(&self) -> Result<Applied, Problem> {
        let namespace = &self.namespace;
        let mut pending = judged(namespace);
        let mut live = Live::new();
        let mut last_write: Option<Instant> = None;
        loop {
            let has_ended = self.run.has_ended();
            if has_ended {
                self.run.ended().await?;
            }
            live.extend(namespace.read_all(&pending).await?);
            let is_quiet = last_write.is_some_and(|last| last.elapsed() > QUIET);
            pending.retain(|manifest| match self.arrival(manifest, &live) {
                Arrival::Written => {
                    last_write = Some(Instant::now());
                    false
                }
                Arrival::Unchanged => false,
                Arrival::Unsure => !is_quiet,
                Arrival::Pending => true,
            });
            if last_write.is_none() && self.is_past_pre_hooks().await? {
                last_write = Some(Instant::now());
            }
            // Until then, a workload may still lack the settings that mend it.
            if (pending.is_empty() && last_write.is_some()) || has_ended {
                return Ok(applied(namespace, &self.start.before, &live));
            }
            sleep(POLL).await;
        }
    }

    /// Helm notes when it starts a hook, and stores how the last one ended only much later.
    async fn is_past_pre_hooks(&self) -> Result<bool, Problem> {
        let wanted = &self.namespace.planner.wanted;
        let is_first = |hook: &&Arc<Manifest>| {
            is_hook(hook)
                && hook.is_task()
                && hook
                    .timings(self.start.revision == 1)
                    .contains(&Timing::Before)
        };
        for hook in wanted.iter().filter(is_first) {
            let content = self.store.content(self.start.revision).await?;
            let mut noted = content["hooks"].as_array().into_iter().flatten();
            let has_started = noted.any(|noted| {
                noted["name"] == hook.name()
                    && noted["last_run"]["phase"]
                        .as_str()
                        .is_some_and(|phase| !phase.is_empty())
            });
            if !has_started
                || self
                    .namespace
                    .read(hook)
                    .await?
                    .is_some_and(|live| !live.is_finished())
            {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn arrival(&self, manifest: &Manifest, live: &Live) -> Arrival {
        let key = manifest.key();
        let Some(Some(live)) = live.get(&key) else {
            return Arrival::Pending;
        };
        let earlier: Vec<_> = self
            .start
            .earlier
            .iter()
            .filter(|earlier| earlier.key() == key)
            .map(|earlier| &earlier.object)
            .collect();
        let before = self.start.before.get(&key).and_then(Option::as_deref);
        arrival(
            &manifest.object,
            &earlier,
            before.map(|before| &before.value),
            &live.value,
        )
    }
}

/// The objects of a revision that the step waits for.
pub fn judged(namespace: &Namespace) -> Vec<Arc<Manifest>> {
    let is_judged = |manifest: &&Arc<Manifest>| {
        !is_hook(manifest)
            && namespace
                .kind(manifest)
                .is_ok_and(|kind| kind.is_awaited(manifest))
    };
    namespace
        .planner
        .wanted
        .iter()
        .filter(is_judged)
        .cloned()
        .collect()
}

pub fn applied(namespace: &Namespace, before: &Live, after: &Live) -> Applied {
    let mut awaited = Awaited::in_place_of(&namespace.api.target);
    for manifest in judged(namespace) {
        let find = |live: &Live| live.get(&manifest.key()).cloned().flatten();
        let action = namespace.planner.plan_write(&manifest, find(before));
        awaited.merge(namespace.awaited(&action, find(after).as_ref().map(|stored| &stored.value)));
    }
    Applied {
        is_unseen: false,
        awaited,
        written: namespace
            .planner
            .wanted
            .iter()
            .filter(|manifest| !is_hook(manifest))
            .count(),
    }
}
