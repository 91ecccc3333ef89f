//! What Helm would do, found out before anything is marked or written.

use std::rc::Rc;
use std::sync::Arc;

use futures::future::{try_join, try_join_all};
use futures::{StreamExt, stream};
use http::Method;
use serde_json::Value;

use super::HelmApplier;
use super::store::is_hook;
use crate::adapters::kubernetes::{Call, ResolvedTarget};
use crate::decide::helm::drop_removed;
use crate::decide::release::{Heading, Intent, LiveObject, pod_template};
use crate::domain::{Desired, Problem};
use crate::engine::appliers::release::api::{APPLY_PATCH, check_faults};
use crate::engine::appliers::release::dry_run::DryRun;
use crate::engine::appliers::release::namespace::Namespace;
use crate::engine::appliers::{MAX_CONCURRENT, Preview, WayBack};
use crate::engine::targets::Awaited;
use crate::render::manifests::Manifest;
use crate::report::diff;

impl HelmApplier {
    pub(super) async fn preview_all(&self, desired: &Desired) -> Result<Preview, Problem> {
        let previews = self
            .targets
            .all
            .iter()
            .map(|target| self.preview_in(target, desired));
        // Side by side, since Helm is slow to start. Its version may be why a preview has failed.
        let previews = try_join(self.helm(), try_join_all(previews)).await;
        self.helm().await?;
        let mut all = Preview {
            owns_objects: true,
            ..Preview::default()
        };
        let mut headings = Vec::new();
        for (one, more) in previews?.1 {
            all.add(one);
            headings.extend(more);
        }
        if self.targets.all.len() > 1 {
            headings.sort_by(|(a, _), (b, _)| b.time.cmp(&a.time));
        }
        all.way_back = WayBack::Records {
            headings,
            takes_over: false,
        };
        all.has_post_hooks = self.operation.is_deploy() && self.step.waits;
        // For another run to let go, and for the hooks.
        all.max_wait = 2 * self.step.timeout;
        Ok(all)
    }

    async fn preview_in(
        &self,
        target: &ResolvedTarget,
        desired: &Desired,
    ) -> Result<(Preview, Vec<(Heading, bool)>), Problem> {
        let store = self.store(target, true);
        let (past, lease) = futures::try_join!(store.past(), store.lease())?;
        store.check_is_free(&past)?;
        let mut preview = Preview {
            newest_fence: lease.fences.written_by(&self.owner).cloned(),
            other_owners: lease.fences.owners_beside(&self.owner).collect(),
            awaited: Awaited::in_place_of(target),
            ..Preview::default()
        };
        let mut dry_run = DryRun::new(None);
        let (mut namespace, is_new) = if self.operation.is_deploy() {
            let rendered = Rc::new(self.render(&store, &past, desired).await?);
            self.rendered
                .borrow_mut()
                .insert(target.place(), rendered.clone());
            (rendered.namespace.clone(), rendered.own_namespace.clone())
        } else {
            (
                self.plan_way_back(&store, &past, desired, None)
                    .await?
                    .namespace,
                None,
            )
        };
        if let Some(current) = past.current() {
            let objects = self.read_revision(&store, current.number, desired).await?;
            let located = namespace.locate(objects).await?;
            namespace.set_newest(located);
        }
        if self.is_dry_run {
            dry_run = DryRun::new(Some(self.source.differ()));
        }
        // Both are dry runs, which show a missing namespace and missing rights.
        match &is_new {
            Some(new) => {
                namespace
                    .write(&namespace.planner.plan_write(new, None))
                    .await
                    .map_err(|refusal| refusal.problem)?;
                dry_run.add(&new.label(), "create", None, &new.object);
            }
            None => drop(store.save(lease).await?),
        }
        compare(&namespace, &mut dry_run).await?;

        for manifest in namespace
            .planner
            .wanted
            .iter()
            .filter(|manifest| !is_hook(manifest))
        {
            if namespace.kind(manifest).is_ok_and(|kind| kind.is_served) {
                preview
                    .awaited
                    .merge(namespace.awaited(&namespace.planner.plan_write(manifest, None), None));
            }
        }
        if !dry_run.diff.is_empty() {
            preview.diff.push(diff::remark(format!(
                "In {}, Helm release {}:",
                target.place(),
                self.release
            )));
        }
        if !dry_run.changes {
            preview.other_owners.clear();
        }
        preview.diff.extend(dry_run.diff);
        (preview.changes, preview.starts_pods) = (dry_run.changes, dry_run.starts_pods);
        preview.kept = namespace
            .planner
            .kept
            .iter()
            .map(|kept| format!("In {}, {kept}", target.place()))
            .collect();
        Ok((
            preview,
            past.records()
                .into_iter()
                .map(|record| (record.heading, record.is_good))
                .collect(),
        ))
    }
}

/// Adds each wanted object and each that is dropped.
async fn compare(namespace: &Namespace, dry_run: &mut DryRun) -> Result<(), Problem> {
    let (wanted, planner) = (&namespace.planner.wanted, &namespace.planner);
    let (hooks, lasting): (Vec<_>, Vec<_>) = wanted.iter().partition(|manifest| is_hook(manifest));
    let dropped = dropped(
        namespace,
        &Vec::from_iter(namespace.newest.values().cloned()),
    );
    let live = namespace
        .read_all(lasting.iter().copied().chain(&dropped))
        .await?;
    let find = |manifest: &Manifest| live.get(&manifest.key()).cloned().flatten();
    let tries = stream::iter(&lasting).map(async |manifest| match find(manifest) {
        Some(found) => try_out(namespace, manifest, &found).await,
        None => Ok((None, manifest.object.clone())),
    });
    let answers: Vec<_> = tries.buffered(MAX_CONCURRENT).collect().await;
    check_faults(answers.iter().filter_map(|answer| answer.as_ref().err()))?;
    for (manifest, (before, after)) in lasting.iter().zip(answers.into_iter().flatten()) {
        let action = if find(manifest).is_some() {
            "update"
        } else {
            "create"
        };
        dry_run.add(&manifest.label(), action, before.as_ref(), &after);
        dry_run.starts_pods |= before.as_ref().and_then(pod_template) != pod_template(&after)
            || (!manifest.is(manifest.kind())
                && before.is_none_or(|before| before["spec"] != after["spec"]));
    }
    for hook in hooks
        .into_iter()
        .filter(|hook| !hook.is_left_out() && planner.intent == Intent::Deploy)
    {
        dry_run.add_hook(hook, &namespace.newest);
    }
    for manifest in dropped {
        dry_run.changes = true;
        match find(&manifest).map(|found| reason_to_keep(namespace, &manifest, &found)) {
            Some(Some(reason)) => dry_run.add_removal(&manifest.label(), false, reason),
            Some(None) => {
                dry_run.add_removal(&manifest.label(), true, "the chart no longer holds it")
            }
            None => dry_run.diff.push(diff::remark(format!(
                "{} leaves the release",
                manifest.label()
            ))),
        }
    }
    Ok(())
}

/// Of an earlier revision's objects, those that Helm would delete.
pub fn dropped(namespace: &Namespace, earlier: &[Arc<Manifest>]) -> Vec<Arc<Manifest>> {
    let wanted = namespace
        .planner
        .wanted
        .iter()
        .filter(|manifest| !is_hook(manifest));
    let keys: std::collections::HashSet<_> = wanted.map(|manifest| manifest.key()).collect();
    earlier
        .iter()
        .filter(|manifest| !is_hook(manifest) && !keys.contains(&manifest.key()))
        .cloned()
        .collect()
}

pub fn reason_to_keep(
    namespace: &Namespace,
    manifest: &Manifest,
    live: &LiveObject,
) -> Option<&'static str> {
    let planner = &namespace.planner;
    let is_off = !planner.rules.prunes && planner.intent == Intent::Deploy;
    planner
        .reason_to_spare(manifest, live)
        .or(is_off.then_some("`prune` is off"))
}

/// The object before and after. A manager of its own adds to the object and removes nothing, so the
/// result is the same whichever way Helm applies.
async fn try_out(
    namespace: &Namespace,
    manifest: &Manifest,
    live: &LiveObject,
) -> Result<(Option<Value>, Value), Problem> {
    let api = &namespace.api;
    let as_rendered = |manifest: &Manifest| {
        let mut manifest = manifest.clone();
        manifest.set_other_namespace(None);
        manifest.object
    };
    let (new, old) = (
        as_rendered(manifest),
        namespace
            .newest
            .get(&manifest.key())
            .map(|old| as_rendered(old)),
    );
    let path = format!(
        "{}?fieldManager=mfd-diff&force=true&dryRun=All",
        namespace.path(manifest)?
    );
    let call = Call::with_body(Method::PATCH, &path, APPLY_PATCH, &new);
    match api.target.cluster.json(&call, api.retry_timeout).await {
        Ok(mut after) => {
            drop_removed(&mut after, &old.unwrap_or_default(), &new);
            Ok((Some(live.value.clone()), after))
        }
        Err(error) if error.is_immutable() && old.as_ref() != Some(&new) => Err(Problem {
            help: "that field cannot be changed: undo the change, rename the object, or \
                   delete it first"
                .to_owned(),
            ..api.refusal(manifest, error).problem
        }),
        // Old and new fields may clash here and not in Helm's patch.
        Err(error)
            if error.is(422)
                || error.is(400)
                || error.is_malformed()
                || error.is_webhook_down() =>
        {
            Ok((old, new))
        }
        Err(error) => Err(api.refusal(manifest, error).problem),
    }
}
