//! A target that names Argo CD's or Flux's resources stands for the workloads that they manage.

use std::time::Duration;

use crate::adapters::kubernetes::{Call, ResolvedTarget};
use crate::decide::gitops::{Controller, Managed};
use crate::domain::StatusRules;

/// One target for each such resource, in the namespace of its workloads, and one for whatever else
/// is named. A target with rules of its own has the resource judged by those.
pub(super) async fn split(mut target: ResolvedTarget, timeout: Duration) -> Vec<ResolvedTarget> {
    if target.selector.is_some() || target.rules != StatusRules::default() {
        return vec![target];
    }
    let controllers: Vec<_> = target
        .resources
        .extract_if(.., |(resource, _)| Controller::of(resource).is_some())
        .collect();
    let mut targets = Vec::new();
    for (resource, names) in controllers {
        for name in names {
            let path = format!("{}/{name}", resource.path(&target.namespace));
            // One that cannot be read is reported by whoever follows it.
            let object = target
                .cluster
                .json(&Call::get(&path), timeout)
                .await
                .unwrap_or_default();
            let status = Controller::of(&resource)
                .map(|kind| kind.read(&object))
                .filter(|status| !status.is_remote)
                .unwrap_or_default();
            let namespace = status
                .namespace
                .as_ref()
                .or(status.managed.first().map(|first| &first.namespace));
            let mut own = target.in_namespace(namespace.unwrap_or(&target.namespace));
            own.resources.clear();
            own.controller = Some(Managed {
                resource: resource.clone(),
                namespace: target.namespace.clone(),
                name,
            });
            targets.push(own);
        }
    }
    if targets.is_empty() || !target.resources.is_empty() {
        targets.push(target);
    }
    targets
}
