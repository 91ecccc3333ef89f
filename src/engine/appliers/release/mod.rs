//! `apply: manifests` and `apply: app`: a release is a set of objects, stored as a record before
//! it is applied. The planner decides what happens to each; this folder reads and writes.

mod api;
mod app;
mod execute;
mod namespace;
mod preview;
mod records;
mod rollout;
mod source;

use std::collections::BTreeSet;
use std::rc::Rc;
use std::sync::Arc;

use api::Api;
use async_trait::async_trait;
use futures::future::{join_all, try_join_all};
use jiff::Timestamp;
use namespace::Namespace;
use records::RecordStore;
use rollout::Rollout;
use source::Source;

use super::abort::AbortFlag;
use super::{Applied, Applier, ApplyFailure, Preview, Setup, WayBack, Write};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::config::{Apply, Step};
use crate::decide::machine::Direction;
use crate::decide::release::{
    Heading, Intent, KEPT_RECORDS, Live, PROTECTED_NAMESPACES, Planner, Record, Rules, Stage, Verb,
    record_of,
};
use crate::domain::{
    Cause, Desired, Fence, Group, Operation, Outcome, Problem, Stamp, TargetView, VersionLabels,
    count,
};
use crate::engine::step_log::StepLog;
use crate::engine::targets::{Awaited, Targets};
use crate::render::manifests::Manifest;

pub struct ReleaseApplier {
    step: Rc<Step>,
    targets: Rc<Targets>,
    log: StepLog,
    operation: Operation,
    /// Whose fences and records are this step's.
    owner: Option<String>,
    source: Source,
    is_dry_run: bool,
    abort: AbortFlag,
}

#[async_trait(?Send)]
impl Applier for ReleaseApplier {
    async fn preview(&self, desired: &Desired) -> Result<Preview, Problem> {
        let targets = &self.targets.all;
        if targets
            .iter()
            .map(ResolvedTarget::place)
            .collect::<BTreeSet<_>>()
            .len()
            < targets.len()
        {
            return Err(self.invalid(
                format!("step {} has two targets in one namespace", self.step.name()),
                "a release goes to each namespace once: keep one of the two",
            ));
        }
        let mut all = Preview::default();
        let mut good: Option<Vec<Heading>> = None;
        for (one, headings) in try_join_all(
            targets
                .iter()
                .map(|target| self.preview_in(target, desired)),
        )
        .await?
        {
            all.diff.extend(one.diff);
            all.newest_fence = all.newest_fence.max(one.newest_fence);
            all.max_wait = all.max_wait.max(one.max_wait);
            all.awaited.merge(one.awaited);
            // A rollback needs a release that every cluster has.
            let good = good.get_or_insert_with(|| headings.clone());
            good.retain(|known| headings.iter().any(|heading| heading.time == known.time));
        }
        all.way_back = WayBack::Records(good.unwrap_or_default());
        Ok(all)
    }

    async fn apply(&self, write: &Write) -> Result<Applied, ApplyFailure> {
        self.abort.set(false);
        let (mut awaited, mut objects) = (Awaited::default(), 0);
        // One failure must not cut off the writes to other clusters.
        for result in join_all(
            self.targets
                .all
                .iter()
                .map(|target| self.apply_to(target, write)),
        )
        .await
        {
            let (more, written) = result?;
            awaited.merge(more);
            objects += written;
        }
        Ok(Applied {
            awaited,
            summary: format!("applied {}", count(objects, "object")),
        })
    }

    async fn abort(&self) {
        self.abort.set(true);
    }

    /// The release's record becomes one to go back to, and what it dropped is deleted.
    async fn finalize(&self, time: &Stamp, direction: Direction) {
        let finalize = async |target| {
            let store = self.records(target, false)?;
            self.log.or_warn(store.mark_good(time).await);
            if direction == Direction::Forward && self.prunes() {
                self.prune(&store, time).await?;
            }
            Ok(())
        };
        for result in join_all(self.targets.all.iter().map(finalize)).await {
            self.log.or_warn::<()>(result);
        }
    }

    async fn recorded(&self, desired: &Desired) -> Result<Awaited, Problem> {
        let mut awaited = Awaited::default();
        for target in self
            .targets
            .all
            .iter()
            .filter(|target| target.resources.is_empty())
        {
            let namespace = self.open(target, desired, Intent::Restore, None).await?;
            awaited.merge(Awaited::in_place_of(target));
            for action in namespace.plan(Live::new()).await.actions() {
                if action.verb != Verb::Leave {
                    namespace.add_awaited(&mut awaited, action, None);
                }
            }
        }
        Ok(awaited)
    }

    fn is_in_sync(&self, views: &[TargetView], _: &Desired, _: VersionLabels) -> bool {
        let mut workloads = views.iter().flat_map(|view| &view.workloads);
        workloads.all(|workload| workload.cause != Some(Cause::NeverArrived))
    }
}

impl ReleaseApplier {
    pub fn new(setup: &Setup) -> Self {
        Self {
            step: setup.step.clone(),
            targets: setup.targets.clone(),
            log: setup.log.clone(),
            operation: setup.operation,
            owner: setup
                .service
                .as_ref()
                .map(|service| owner(service, &setup.step.group)),
            source: Source::new(setup),
            is_dry_run: setup.is_dry_run,
            abort: AbortFlag::default(),
        }
    }

    fn prunes(&self) -> bool {
        self.step.manifests.prune && self.step.waits
    }

    fn forward_intent(&self) -> Intent {
        if self.operation.is_deploy() {
            Intent::Deploy
        } else {
            Intent::Restore
        }
    }

    fn records<'a>(
        &'a self,
        target: &'a ResolvedTarget,
        is_dry: bool,
    ) -> Result<RecordStore<'a>, Problem> {
        let Some(owner) = &self.owner else {
            return Err(self.invalid(
                format!(
                    "step {} has no service to keep its release records under",
                    self.step.name()
                ),
                "set `service` in deploy.yaml, or pass --service",
            ));
        };
        let api = Api {
            target,
            retry_timeout: self.targets.retry_timeout(is_dry),
            is_dry,
        };
        Ok(RecordStore { api, owner })
    }

    /// Reads the records and the wanted objects. With no `time` to write at, it is a dry run.
    async fn open<'a>(
        &'a self,
        target: &'a ResolvedTarget,
        desired: &Desired,
        intent: Intent,
        time: Option<&Stamp>,
    ) -> Result<Namespace<'a>, Problem> {
        let is_allowed =
            self.operation.is_read_only() || self.step.manifests.allow_protected_namespace;
        if PROTECTED_NAMESPACES.contains(&target.namespace.as_str()) && !is_allowed {
            return Err(self.invalid(
                format!("{} is a protected namespace", target.namespace),
                "give the target another namespace, or set allow_protected_namespace",
            ));
        }
        let store = self.records(target, time.is_none())?;
        let records = store.list().await?;
        let mut wanted = match intent {
            Intent::Deploy => self.source.render(store.api, desired).await?,
            Intent::Restore | Intent::Undo(_) => {
                self.recorded_objects(&store, &records, desired)?
            }
        };
        if self.step.apply == Apply::App {
            app::leave_budgets_alone(store.api, &mut wanted).await?;
        }
        let image = desired
            .image
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default();
        self.source
            .conceal_secrets(&wanted, vec![store.owner.to_owned(), target.key(""), image]);
        let newest = records.first().map(|newest| &newest.heading.time);
        let time = time
            .cloned()
            .unwrap_or_else(|| Stamp::following(Timestamp::now(), newest));
        let mut namespace = self.namespace(&store, intent, time, wanted, records);
        namespace.validate().await?;
        Ok(namespace)
    }

    fn namespace<'a>(
        &self,
        store: &RecordStore<'a>,
        intent: Intent,
        time: Stamp,
        wanted: Vec<Arc<Manifest>>,
        records: Vec<Record>,
    ) -> Namespace<'a> {
        let rules = Rules {
            namespace: store.api.target.namespace.clone(),
            prunes: self.prunes(),
            prune_also: self.step.manifests.prune_also.clone(),
        };
        let fence = Fence {
            owner: store.owner.to_owned(),
            time,
        };
        let planner = Planner {
            intent,
            fence,
            rules,
            wanted,
            records,
            autoscalers: Vec::new(),
        };
        Namespace::new(store.api, planner, self.step.criteria.version_labels)
    }

    fn recorded_objects(
        &self,
        store: &RecordStore<'_>,
        records: &[Record],
        desired: &Desired,
    ) -> Result<Vec<Arc<Manifest>>, Problem> {
        let Some(record) = record_of(records, desired, !self.operation.is_read_only()) else {
            return Err(Problem::new(
                Outcome::Refused,
                format!(
                    "{} has no release record of {desired}",
                    store.api.target.place()
                ),
                format!(
                    "only the last {KEPT_RECORDS} are kept: check that commit out, and run mfd \
                     deploy --force"
                ),
            ));
        };
        Ok(record
            .objects
            .as_ref()
            .ok_or_else(|| store.damaged(record))?
            .to_vec())
    }

    /// Also returns the good records, newest first.
    async fn preview_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<(Preview, Vec<Heading>), Problem> {
        let mut namespace = self
            .open(target, desired, self.forward_intent(), None)
            .await?;
        namespace.read_autoscalers(&self.log).await?;
        let mut live = namespace.read_wanted().await?;
        if self.is_dry_run {
            live.extend(namespace.read_dropped(&self.log).await?);
        }
        let plan = namespace.plan(live).await;
        let (planner, store) = (&namespace.planner, namespace.records());
        let record = store
            .pack(
                heading(desired, &planner.fence.time),
                planner.wanted.clone(),
            )
            .await?;
        if !namespace.is_new(&plan) {
            store.create(&record).await?;
        }
        let mut preview = Preview {
            diff: namespace.dry_run(&plan).await?,
            newest_fence: planner
                .records
                .first()
                .map(|newest| newest.heading.time.clone()),
            awaited: Awaited::in_place_of(target),
            ..Preview::default()
        };
        if !preview.diff.is_empty() {
            preview.diff.insert(0, format!("In {}:", target.place()));
        }
        for phase in plan.phases.iter().filter(|phase| phase.stage.is_awaited()) {
            // A task first waits for its last run to go away.
            let waits = if phase.stage == Stage::Tasks { 2 } else { 1 };
            preview.max_wait += self.step.timeout * waits;
        }
        for action in plan.actions().filter(|action| action.verb != Verb::Leave) {
            let kind = namespace.kind(&action.manifest)?;
            if kind.is_served {
                namespace.add_awaited(&mut preview.awaited, action, None);
            }
            if kind.cannot_be_judged(&action.manifest) {
                self.log.warn(format!(
                    "a {} has no status, so it is applied and not judged; the annotation \
                     mfd/wait: \"false\" says that this is fine",
                    action.manifest.kind()
                ));
            }
        }
        let good = planner.records.iter().filter(|record| record.is_good);
        Ok((preview, good.map(|record| record.heading.clone()).collect()))
    }

    async fn apply_to(
        &self,
        target: &ResolvedTarget,
        write: &Write,
    ) -> Result<(Awaited, usize), ApplyFailure> {
        let intent = match &write.undoes {
            Some((failed, _)) => Intent::Undo(failed.clone()),
            None => self.forward_intent(),
        };
        let mut namespace = self
            .open(target, &write.desired, intent, Some(&write.time))
            .await?;
        namespace.read_autoscalers(&self.log).await?;
        let rollout = Rollout {
            namespace: &namespace,
            targets: &self.targets,
            log: &self.log,
            abort: &self.abort,
            timeout: self.step.timeout,
        };
        let applied = rollout.run(heading(&write.desired, &write.time)).await?;
        if write.undoes.is_some() {
            self.log.or_warn(namespace.clean_up(&self.log).await);
        }
        Ok(applied)
    }

    /// By the records as they are now: a newer run may have begun since the apply.
    async fn prune(&self, store: &RecordStore<'_>, time: &Stamp) -> Result<(), Problem> {
        let records = store.list().await?;
        let Some(own) = records.iter().find(|record| record.heading.time == *time) else {
            return Ok(());
        };
        let wanted = own
            .objects
            .as_ref()
            .ok_or_else(|| store.damaged(own))?
            .to_vec();
        for damaged in records.iter().filter(|record| record.objects.is_none()) {
            self.log.or_warn::<()>(Err(store.damaged(damaged)));
        }
        self.namespace(store, self.forward_intent(), time.clone(), wanted, records)
            .clean_up(&self.log)
            .await
    }

    fn invalid(&self, message: String, help: &str) -> Problem {
        Problem::invalid(message, help).at(self.step.place.as_ref())
    }
}

/// Services that share a namespace must not take each other's objects.
fn owner(service: &str, group: &Group) -> String {
    if group.prefix.split('/').any(|part| part == service) {
        group.to_string()
    } else {
        format!("{service}:{group}")
    }
}

fn heading(desired: &Desired, time: &Stamp) -> Heading {
    Heading {
        time: time.clone(),
        version: desired.version.clone(),
        image: desired.image.clone(),
    }
}
