//! The kustomize program.

use std::path::Path;

use crate::adapters::runner::Program;
use crate::domain::{Place, Problem, clip};

pub const FILE_NAMES: [&str; 3] = ["kustomization.yaml", "kustomization.yml", "Kustomization"];

/// `shown` is the kustomization's file as people know it.
pub async fn build(folder: &Path, shown: &str) -> Result<String, Problem> {
    let program = Program::new(
        "kustomize",
        "https://kubectl.docs.kubernetes.io/installation/kustomize/",
    );
    let output = program
        .args(["build", "--enable-helm", "--"])
        .args([folder])
        .run()
        .await?;
    if output.has_succeeded {
        return Ok(output.stdout);
    }
    let place = place_in(output.error(), shown);
    let message = format!(
        "kustomize cannot build it: {}",
        clip(without_values(output.error()), 2000)
    );
    Err(Problem::invalid(message, "correct what kustomize names").at(Some(&place)))
}

/// kustomize quotes a generator's literals, and the whole of an object or a patch that it cannot
/// use.
fn without_values(error: &str) -> &str {
    let quotes = ["literal source", "stringData", "\"data\"", "data:", "map["];
    let first = quotes
        .iter()
        .filter_map(|start| Some(error.find(start)? + start.len()))
        .min();
    &error[..first.unwrap_or(error.len())]
}

/// A fault of YAML is `yaml: line 3: … in File: web.yaml`, or has no file if it is the
/// kustomization's.
fn place_in(error: &str, kustomization: &str) -> Place {
    let line = error
        .rsplit_once("yaml: line ")
        .and_then(|(_, rest)| rest.split(':').next()?.parse().ok());
    let own = Place {
        file: kustomization.to_owned(),
        line: 1,
    };
    // A base's file is relative to that base, which the message names.
    if error.contains("recursed") {
        return own;
    }
    match (line, error.rsplit_once(" in File: ")) {
        (Some(line), Some((_, file))) => Place {
            file: Path::new(kustomization)
                .with_file_name(file.trim())
                .display()
                .to_string(),
            line,
        },
        (Some(line), None) => Place { line, ..own },
        (None, _) => own,
    }
}
