//! What Argo CD and Flux say about a sync, in one form.

mod argo;
mod flux;
#[cfg(test)]
mod tests;

use serde_json::Value;

pub use self::argo::REFRESH as ARGO_REFRESH;
pub use self::flux::REFRESH as FLUX_REFRESH;
use crate::domain::{Commit, Kind, Resource};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Controller {
    Application,
    Kustomization,
    HelmRelease,
}

impl Controller {
    pub fn of(resource: &Resource) -> Option<Self> {
        match (resource.group.as_str(), resource.plural.as_str()) {
            ("argoproj.io", "applications") => Some(Self::Application),
            ("kustomize.toolkit.fluxcd.io", "kustomizations") => Some(Self::Kustomization),
            ("helm.toolkit.fluxcd.io", "helmreleases") => Some(Self::HelmRelease),
            _ => None,
        }
    }

    pub fn read(self, object: &Value) -> SyncStatus {
        match self {
            Self::Application => argo::application(object),
            Self::Kustomization => flux::kustomization(object),
            Self::HelmRelease => flux::helm_release(object),
        }
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct SyncStatus {
    /// What `progress` is about. A chart's version is not among them.
    pub revisions: Vec<Commit>,
    pub progress: Progress,
    /// A fault that names no revision, and so may be older than the commit.
    pub error: Option<String>,
    /// The last sync has failed, with these revisions, and later commits have given no cause for
    /// another.
    pub earlier_failure: Option<(Vec<Commit>, String)>,
    /// Why it does not sync by itself.
    pub notice: Option<String>,
    pub is_suspended: bool,
    /// Its workloads are in another cluster.
    pub is_remote: bool,
    /// Where it puts what names no namespace.
    pub namespace: Option<String>,
    pub managed: Vec<Managed>,
    /// By the controller's own rules.
    pub health: Progress,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Progress {
    Pending(String),
    Done,
    Failed(String),
}

impl Default for Progress {
    fn default() -> Self {
        Self::Pending("it has no status yet".to_owned())
    }
}

/// A workload, or a HelmRelease that has some.
#[derive(Debug, Clone, PartialEq)]
pub struct Managed {
    pub resource: Resource,
    pub namespace: String,
    pub name: String,
}

impl Managed {
    /// Jobs are left to the controller, which may delete or repeat them.
    fn new(group: &str, version: &str, kind: &str, namespace: &str, name: &str) -> Option<Self> {
        let singular = format!("{}.{group}", kind.to_lowercase());
        let resource = Resource::known(&singular).unwrap_or_else(|| Resource {
            plural: format!("{}s", kind.to_lowercase()),
            ..Resource::new(Kind::Custom, group, version, &singular)
        });
        let is_workload = matches!(
            resource.kind,
            Kind::Deployment
                | Kind::StatefulSet
                | Kind::DaemonSet
                | Kind::CronJob
                | Kind::ArgoRollout
        );
        (is_workload || Controller::of(&resource) == Some(Controller::HelmRelease)).then(|| Self {
            resource,
            namespace: namespace.to_owned(),
            name: name.to_owned(),
        })
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
