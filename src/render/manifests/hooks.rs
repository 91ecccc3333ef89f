//! Helm's hooks, which `helm template` prints among the chart's other objects.

use super::Manifest;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Hook {
    Before,
    After,
    /// It is for a test, a rollback or an uninstall, and could do harm in a deploy.
    Never,
}

impl Manifest {
    pub fn hook(&self) -> Option<Hook> {
        let events: Vec<&str> = self
            .annotation("helm.sh/hook")?
            .split(',')
            .map(str::trim)
            .collect();
        let is_at = |times: &[&str]| events.iter().any(|event| times.contains(event));
        Some(
            match (
                is_at(&["pre-install", "pre-upgrade", "crd-install"]),
                is_at(&["post-install", "post-upgrade"]),
            ) {
                (true, _) => Hook::Before,
                (_, true) => Hook::After,
                _ => Hook::Never,
            },
        )
    }
}
