//! The helm program, 3 or 4. Its standard output can hold secrets, and is never relayed.

mod chart;
pub mod storage;

use std::path::Path;

pub use chart::{LocalChart, Remote};

use crate::adapters::runner::{Program, env};
use crate::domain::Problem;

/// The first with `upgrade --dry-run=server`.
const OLDEST: (u32, u32) = (3, 13);

#[derive(Debug, Clone, Copy)]
pub struct Helm {
    major: u32,
}

fn program() -> Program {
    // These would send Helm to another cluster than the one that mfd watches.
    Program::new("helm", "https://helm.sh/docs/intro/install/")
        .without_variables("HELM_KUBE")
        .without_variables("HELM_DEBUG")
}

impl Helm {
    pub async fn find() -> Result<Self, Problem> {
        if let Some(driver) =
            env("HELM_DRIVER").filter(|driver| !["secret", "secrets"].contains(&driver.as_str()))
        {
            return Err(Problem::invalid(
                format!(
                    "HELM_DRIVER is {driver}, and mfd reads only releases that Helm keeps \
                        in Secrets"
                ),
                "unset it",
            ));
        }
        let output = program()
            .args(["version", "--template", "{{.Version}}"])
            .run()
            .await?;
        let said = output.stdout.trim();
        let mut numbers = said
            .trim_start_matches('v')
            .split(['.', '+', '-'])
            .map(str::parse::<u32>);
        match (numbers.next(), numbers.next()) {
            (Some(Ok(major)), Some(Ok(minor))) if (major, minor) >= OLDEST => Ok(Self { major }),
            _ => Err(Problem::invalid(
                format!(
                    "helm is version `{said}`, and mfd needs {}.{} or later",
                    OLDEST.0, OLDEST.1
                ),
                "upgrade it: https://helm.sh/docs/intro/install/",
            )),
        }
    }

    /// `command` for one release, such as `upgrade`. It is the same in every version.
    pub fn on_release(command: &str, release: &str, namespace: &str, kubeconfig: &Path) -> Program {
        program()
            .args([command, release])
            .option("--namespace", namespace)
            .option("--kubeconfig", kubeconfig)
    }

    /// Helm 3 overwrites a field that somebody has edited. Helm 4 must be told to, where it applies
    /// on the server, and refuses the flag where it does not. `method` is a revision's
    /// `apply_method`.
    pub fn overwrite_flags(self, method: Option<&str>) -> &'static [&'static str] {
        if self.major >= 4 && method == Some("ssa") {
            &["--force-conflicts"]
        } else {
            &[]
        }
    }

    /// Makes `helm template` ask the cluster for its kinds, and for `lookup`.
    pub fn server_template_flags(self) -> &'static [&'static str] {
        if self.major >= 4 {
            &["--dry-run=server"]
        } else {
            &["--dry-run=server", "--validate"]
        }
    }
}
