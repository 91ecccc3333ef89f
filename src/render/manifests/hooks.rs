//! When an object is applied, by the annotations of mfd, krane, Helm and Argo CD.

use std::collections::HashMap;

use super::{Manifest, is_marked_keep};

const HELM_HOOK: &str = "helm.sh/hook";
const ARGO_HOOK: &str = "argocd.argoproj.io/hook";

/// Relative to the release's other objects.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Timing {
    Before,
    During,
    After,
}

impl Manifest {
    /// The items of an annotation that is a list.
    pub(super) fn listed(&self, annotation: &str) -> Vec<&str> {
        let items = self.annotation(annotation).unwrap_or_default().split(',');
        items
            .map(str::trim)
            .filter(|item| !item.is_empty())
            .collect()
    }

    fn pre_deploy_mark(&self) -> Option<bool> {
        if !self.is("Job") && !self.is_one_off_pod() {
            return None;
        }
        let marks = ["mfd/pre-deploy", "krane.shopify.io/predeployed"];
        marks
            .into_iter()
            .find_map(|key| self.annotation(key))
            .map(|value| value == "true")
    }

    fn is_one_off_pod(&self) -> bool {
        self.is("Pod")
            && matches!(
                self.object["spec"]["restartPolicy"].as_str(),
                Some("Never" | "OnFailure")
            )
    }

    fn has_hook_annotation(&self) -> bool {
        !self.listed(HELM_HOOK).is_empty() || !self.listed(ARGO_HOOK).is_empty()
    }

    /// A Job or Pod that runs before every release, by mfd's or krane's rule.
    pub fn is_pre_deploy_task(&self) -> bool {
        self.pre_deploy_mark()
            .unwrap_or(self.is_one_off_pod() && !self.has_hook_annotation())
    }

    /// It is applied for an occasion, and is no part of what the release keeps running.
    pub fn is_hook(&self) -> bool {
        self.is_pre_deploy_task()
            || (self.has_hook_annotation() && self.pre_deploy_mark().is_none())
    }

    /// A hook that is started anew each time, and must run to its end.
    pub fn is_task(&self) -> bool {
        if !self.is_hook() {
            return false;
        }
        if self.is(self.kind()) {
            return self.is("Job") || self.is("Pod");
        }
        // Any other custom resource may stand for a database, which must not be made again.
        let runs_once = ["Job", "Run", "Workflow"]
            .iter()
            .any(|ending| self.kind().ends_with(ending));
        let asks_for_it = self.object["metadata"]["generateName"].is_string()
            || self.has_policy("before-hook-creation", "BeforeHookCreation");
        (runs_once || asks_for_it) && !is_marked_keep(&self.object)
    }

    fn has_policy(&self, helm: &str, argo: &str) -> bool {
        self.listed("helm.sh/hook-delete-policy").contains(&helm)
            || self
                .listed("argocd.argoproj.io/hook-delete-policy")
                .contains(&argo)
    }

    /// Helm runs its hooks one at a time, and charts rely on it.
    pub fn runs_alone(&self) -> bool {
        (self.is("Job") || self.is("Pod"))
            && self.is_task()
            && !self.is_pre_deploy_task()
            && !self.listed(HELM_HOOK).is_empty()
    }

    /// When a hook is applied in an install, or in an upgrade.
    pub fn timings(&self, is_install: bool) -> Vec<Timing> {
        if self.is_pre_deploy_task() {
            vec![Timing::Before]
        } else {
            self.annotated_timings(is_install)
        }
    }

    fn annotated_timings(&self, is_install: bool) -> Vec<Timing> {
        let (helm, argo) = (self.listed(HELM_HOOK), self.listed(ARGO_HOOK));
        if argo.contains(&"Skip") {
            return Vec::new();
        }
        // Helm's events say more, where an object has both.
        let events = if helm.is_empty() { argo } else { helm };
        let timings = events
            .into_iter()
            .filter_map(|event| match (event, is_install) {
                ("pre-install", true) | ("pre-upgrade", false) | ("crd-install" | "PreSync", _) => {
                    Some(Timing::Before)
                }
                ("Sync", _) => Some(Timing::During),
                ("post-install", true) | ("post-upgrade", false) | ("PostSync", _) => {
                    Some(Timing::After)
                }
                _ => None,
            });
        timings.collect()
    }

    /// A hook for a test, a rollback or a deletion, which could do harm in a deploy.
    pub fn is_left_out(&self) -> bool {
        self.has_hook_annotation()
            && self.annotated_timings(true).is_empty()
            && self.annotated_timings(false).is_empty()
    }

    /// Argo CD's wave, or Helm's weight. As in both, what is no number counts as 0.
    pub fn wave(&self) -> i64 {
        let mut wave = self.annotation("argocd.argoproj.io/sync-wave");
        if self.is_hook() {
            wave = wave.or(self.annotation("helm.sh/hook-weight"));
        }
        wave.and_then(|wave| wave.trim().parse().ok()).unwrap_or(0)
    }

    /// Whether a hook asks to be deleted once the hooks of its time have succeeded, or failed.
    pub fn is_deleted_after(&self, has_succeeded: bool) -> bool {
        let (helm, argo) = if has_succeeded {
            ("hook-succeeded", "HookSucceeded")
        } else {
            ("hook-failed", "HookFailed")
        };
        self.is_hook() && self.has_policy(helm, argo)
    }
}

/// A hook is made anew each time, so it needs no name of its own. It gets the same one in every
/// release, by which its last run is found.
pub fn name_generated(manifests: &mut [Manifest]) {
    let mut taken = HashMap::<(String, String), usize>::new();
    for manifest in manifests
        .iter_mut()
        .filter(|manifest| manifest.name().is_empty())
    {
        let kind = manifest.kind().to_owned();
        let metadata = &mut manifest.object["metadata"];
        let prefix = metadata["generateName"]
            .as_str()
            .unwrap_or_default()
            .to_owned();
        let number = taken.entry((kind, prefix.clone())).or_default();
        *number += 1;
        let suffix = if *number == 1 {
            String::new()
        } else {
            number.to_string()
        };
        metadata["name"] = format!("{prefix:.58}mfd{suffix}").into();
    }
}
