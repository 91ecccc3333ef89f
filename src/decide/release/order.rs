use crate::render::manifests::Manifest;

/// When an object is applied. What others depend on comes first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Namespaces,
    Definitions,
    Quotas,
    Policies,
    Config,
    Claims,
    Accounts,
    Roles,
    Bindings,
    Secrets,
    Tasks,
    Rest,
}

impl Stage {
    pub fn of(manifest: &Manifest) -> Self {
        match manifest.kind() {
            _ if manifest.is_task() => Self::Tasks,
            kind if !manifest.is(kind) => Self::Rest,
            "Namespace" => Self::Namespaces,
            "CustomResourceDefinition" => Self::Definitions,
            "ResourceQuota" | "LimitRange" | "PriorityClass" => Self::Quotas,
            "NetworkPolicy" => Self::Policies,
            "ConfigMap" => Self::Config,
            "PersistentVolumeClaim" => Self::Claims,
            "ServiceAccount" => Self::Accounts,
            "Role" | "ClusterRole" => Self::Roles,
            "RoleBinding" | "ClusterRoleBinding" => Self::Bindings,
            "Secret" => Self::Secrets,
            _ => Self::Rest,
        }
    }

    /// Its objects must be ready before the next stage begins.
    pub fn is_awaited(self) -> bool {
        matches!(self, Self::Definitions | Self::Tasks)
    }
}
