//! Starts `helm upgrade`, once it is safe to.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde_json::{Value, json};
use tokio::time::Instant;

use super::HelmApplier;
use super::lease::Lease;
use super::preview::{dropped, reason_to_keep};
use super::render::Rendered;
use super::run::{Job, Run};
use super::store::{Store, is_hook};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::runner::Scratch;
use crate::decide::helm::Past;
use crate::decide::release::{Heading, Live};
use crate::domain::{Fence, Problem};
use crate::engine::appliers::release::api::MERGE_PATCH;
use crate::engine::appliers::release::namespace::Namespace;
use crate::engine::appliers::{Applied, ApplyFailure, Write};
use crate::render::manifests::Manifest;

/// mfd's timeout comes first, since it can say what is wrong.
const TIMEOUT_MARGIN: Duration = Duration::from_secs(15);

const POLICY: &str = "helm.sh/resource-policy";
const KEPT_BY_MFD: &str = "mfd/kept";

/// How things stood when Helm was started.
pub struct Start {
    pub revision: u32,
    pub before: Live,
    /// The objects of the revision that Helm compares with.
    pub earlier: Vec<Arc<Manifest>>,
}

impl HelmApplier {
    pub(super) async fn upgrade(
        &self,
        write: &Write,
        target: &ResolvedTarget,
    ) -> Result<Applied, ApplyFailure> {
        let store = self.store(target, false);
        let rendered = self.rendered.borrow().get(&target.place()).cloned();
        let rendered: Rc<Rendered> =
            rendered.ok_or_else(|| store.failure("its chart was not rendered", "run again"))?;
        let mut namespace = rendered.namespace.clone();
        namespace.api = store.api().clone();
        if let Some(new) = &rendered.own_namespace {
            namespace
                .write(&namespace.planner.plan_write(new, None))
                .await
                .map_err(|refusal| refusal.problem)?;
        }
        let prepare = async |lease: &Lease, past: Past| {
            // What a chart renders may depend on the revision before.
            let mut rendered = rendered.clone();
            if rendered.revision != past.next_number() {
                rendered = Rc::new(self.render(&store, &past, &write.desired).await?);
                namespace = rendered.namespace.clone();
            }
            let mut earlier = Vec::new();
            let mut method = Some("ssa".to_owned());
            // A revision that failed may have applied some of its objects.
            for revision in past.current().into_iter().chain(
                past.revisions
                    .first()
                    .filter(|newest| !newest.is_deployed()),
            ) {
                earlier.extend(store.objects(revision.number).await?);
            }
            if let Some(newest) = past.revisions.first() {
                method = store.content(newest.number).await?["apply_method"]
                    .as_str()
                    .map(str::to_owned);
            }
            let earlier = namespace.locate(earlier).await?;
            self.wait_for_hooks(&namespace, namespace.planner.wanted.iter().chain(&earlier))
                .await?;
            let before = namespace.read_all(&namespace.planner.wanted).await?;
            self.keep_data(&namespace, &earlier, &before).await?;

            let files = Scratch::new()?;
            let mut program = self
                .with_chart("upgrade", &store, &rendered.values, &files)
                .await?
                .args(self.limit_flags())
                .args(self.helm().await?.overwrite_flags(method.as_deref()));
            if self.step.waits {
                // So that the post hooks run once the pods serve.
                program = program.args(["--wait"]);
            }
            let revision = past.next_number();
            lease
                .announce(revision, &Heading::new(&write.desired, &write.time))
                .await?;
            Ok((
                Job { program, files },
                Start {
                    revision,
                    before,
                    earlier,
                },
            ))
        };
        let (run, start) = self.start(&store, write, prepare).await?;
        self.follow(&store, write, run, start).await
    }

    /// mfd prunes the history itself, so that the last good revision stays.
    pub(super) fn limit_flags(&self) -> [String; 2] {
        [
            format!(
                "--timeout={}s",
                (self.step.timeout + TIMEOUT_MARGIN).as_secs()
            ),
            "--history-max=0".to_owned(),
        ]
    }

    /// Takes the lease, mends what an earlier run has left, and starts the job that `prepare`
    /// gives.
    pub(super) async fn start<T>(
        &self,
        store: &Store,
        write: &Write,
        prepare: impl AsyncFnOnce(&Lease, Past) -> Result<(Job, T), Problem>,
    ) -> Result<(Run, T), Problem> {
        let fence = Fence {
            owner: self.owner.clone(),
            time: write.time.clone(),
        };
        let lease = Lease::acquire(
            store.clone(),
            fence,
            self.step.timeout,
            &self.abort,
            &self.log,
        )
        .await?;
        let preparing = async {
            if let Some(superseded) = (write.look_for_newer_mark)().await {
                return Err(superseded);
            }
            let mut past = store.past().await?;
            store.check_is_free(&past)?;
            store.undo_amendments(&past).await?;
            if let Some(revision) = store.mend(&past).await? {
                self.log.say(format!(
                    "revision {revision} was left pending by a run that has ended, and is now \
                    marked as failed"
                ));
                past = store.past().await?;
            }
            let prepared = prepare(&lease, past).await?;
            self.abort.check().map(|()| prepared)
        };
        let prepared = tokio::select! {
            prepared = preparing => prepared,
            lost = lease.lost() => Err(lost),
        };
        match prepared {
            Ok((job, more)) => {
                let run = Run::start(job, lease, self.log.console.clone());
                self.runs.borrow_mut().push(run.clone());
                Ok((run, more))
            }
            Err(problem) => {
                self.log.or_warn(lease.release().await);
                Err(problem)
            }
        }
    }

    /// Helm deletes a hook's last run to make room, even if that is still running.
    async fn wait_for_hooks(
        &self,
        namespace: &Namespace,
        objects: impl Iterator<Item = &Arc<Manifest>>,
    ) -> Result<(), Problem> {
        let give_up = Instant::now() + self.step.timeout;
        for task in objects
            .filter(|manifest| is_hook(manifest) && manifest.is_task() && !manifest.is_left_out())
        {
            namespace
                .wait_for_earlier(task, give_up, &self.abort, &self.log)
                .await?;
        }
        Ok(())
    }

    /// Helm deletes what a revision drops, unless the live object has its own keep mark.
    pub(super) async fn keep_data(
        &self,
        namespace: &Namespace,
        earlier: &[Arc<Manifest>],
        live: &Live,
    ) -> Result<(), Problem> {
        let annotate = async |manifest: &Manifest, annotations: Value| {
            let patch = json!({"metadata": {"annotations": annotations}});
            let patched = namespace
                .api
                .write(
                    Method::PATCH,
                    &namespace.path(manifest)?,
                    MERGE_PATCH,
                    &patch,
                )
                .await;
            patched
                .map(drop)
                .map_err(|error| namespace.api.refusal(manifest, error).problem)
        };
        // What is back in the release is Helm's to delete again.
        for manifest in &namespace.planner.wanted {
            if let Some(Some(found)) = live.get(&manifest.key())
                && found.value["metadata"]["annotations"][KEPT_BY_MFD] == "true"
            {
                annotate(
                    manifest,
                    json!({KEPT_BY_MFD: null, POLICY: manifest.annotation(POLICY)}),
                )
                .await?;
            }
        }
        for manifest in dropped(namespace, earlier) {
            let Some(live) = namespace.read(&manifest).await? else {
                continue;
            };
            let has_the_mark = live.value["metadata"]["annotations"][POLICY] == "keep";
            if let Some(reason) = reason_to_keep(namespace, &manifest, &live)
                && !has_the_mark
            {
                annotate(&manifest, json!({KEPT_BY_MFD: "true", POLICY: "keep"})).await?;
                self.log.say(format!(
                    "{} stays, although the release drops it: {reason}",
                    manifest.label()
                ));
            }
        }
        Ok(())
    }
}
