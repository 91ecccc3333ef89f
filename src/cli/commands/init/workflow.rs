//! The step for a workflow: in a new one, or to paste into the one that is there.

use super::{Survey, Way, is_yaml, write};
use crate::adapters::git::GitProgram;
use crate::adapters::git::workspace;
use crate::adapters::runner::read_file;
use crate::config::yaml;
use crate::decide::init::Found;
use crate::decide::unchanged::normalized;
use crate::domain::Problem;
use serde_json::json;
use std::path::Path;
use std::path::PathBuf;

const TEMPLATE: &str = include_str!("workflow.yml");
const DEPLOY_LINES: [&str; 9] = [
    "kubectl set image",
    "kubectl apply",
    "kubectl rollout",
    "helm upgrade",
    "helm install",
    "kustomize edit",
    "kustomize build",
    "k8s-deploy@",
    "argocd app",
];
/// These leave a kubeconfig on the runner, where a container cannot see it.
const LOGINS: [&str; 7] = [
    "update-kubeconfig",
    "get-gke-credentials",
    "get-credentials",
    "aks-set-context",
    "k8s-set-context",
    "kubeconfig save",
    ".kube/config",
];

struct Existing {
    path: PathBuf,
    text: String,
}

impl Existing {
    fn deploy_lines(&self) -> Vec<String> {
        let lines = self.text.lines().zip(1..).filter(|(line, _)| {
            !line.trim_start().starts_with('#')
                && DEPLOY_LINES.iter().any(|words| line.contains(words))
        });
        lines
            .map(|(_, number): (_, usize)| number.to_string())
            .collect()
    }
}

/// Returns the file that it has written, if any.
pub(super) async fn offer(
    survey: &Survey<'_>,
    way: &Way,
    root: &Path,
    config: &Path,
    origin: Option<&str>,
) -> Result<Option<PathBuf>, Problem> {
    let console = &survey.session.console;
    let folder = root.join(".github/workflows");
    let mut existing = Vec::new();
    for path in std::fs::read_dir(&folder)
        .into_iter()
        .flatten()
        .flatten()
        .map(|entry| entry.path())
        .filter(|path| is_yaml(path))
    {
        let text = read_file(&path)
            .ok()
            .and_then(|bytes| yaml::decode("", &bytes).ok())
            .unwrap_or_default();
        existing.push(Existing { path, text });
    }
    existing.sort_by_key(|workflow| {
        (
            workflow.deploy_lines().is_empty(),
            !workflow.text.contains(survey.images[0].name()),
            workflow.path.clone(),
        )
    });
    let config = normalized(&format!(
        "{}{}",
        workspace::path_of(Path::new(".")).await.unwrap_or_default(),
        config.display()
    ));

    // A second workflow would deploy beside the first, and before its image is built.
    if let Some(workflow) = existing.first().filter(|first| {
        !first.deploy_lines().is_empty()
            || first.text.contains("mfd-action")
            || first.text.contains(survey.images[0].image.name())
    }) {
        let is_logged_in = LOGINS.iter().any(|words| workflow.text.contains(words));
        let version = survey.version().map(|live| {
            version_in(&workflow.text, survey.images[0])
                .unwrap_or_else(|| format!("TODO # such as {live}"))
        });
        let place = match &workflow.deploy_lines()[..] {
            [] => "once the image is pushed".to_owned(),
            lines => format!(
                "in place of the deploy commands (line {})",
                lines.join(", ")
            ),
        };
        console.say(format!(
            "\n{} was not changed. Add this step {place}, and grant the job `contents`, \
             `checks` and `deployments: write`:\n\n{}",
            workflow.path.display(),
            step(way, &config, is_logged_in, version)
        ));
        return Ok(None);
    }

    let (trigger, version) = match survey.version() {
        Some(live) if live.len() < 7 && live.parse::<u32>().is_ok() => {
            (on_push(survey, origin).await, Some("github.run_number"))
        }
        Some(live) if live.starts_with('v') && live.contains('.') => (
            "  push:\n    tags: [\"v*\"]".to_owned(),
            Some("github.ref_name"),
        ),
        Some(live) => (
            format!(
                "  workflow_dispatch:\n    inputs:\n      version:\n        description: The image's version, such as {live}\n        required: true"
            ),
            Some("inputs.version"),
        ),
        None => (on_push(survey, origin).await, None),
    };
    let names = ["deploy.yml".to_owned()]
        .into_iter()
        .chain((1..).map(|number| format!("deploy-{number}.yml")));
    let path = names
        .map(|name| folder.join(name))
        .find(|path| !path.exists())
        .unwrap_or_default();
    let step = step(
        way,
        &config,
        false,
        version.map(|name| format!("${{{{ {name} }}}}")),
    );
    write(
        &path,
        &TEMPLATE.replace("TRIGGER", &trigger).replace("STEP", &step),
    )?;
    console.say(format!(
        "\nWrote {}. Add your image build to it, and store a kubeconfig with the \
         context {} as the secret KUBECONFIG.",
        path.display(),
        survey.cluster.context
    ));
    Ok(Some(path))
}

async fn on_push(survey: &Survey<'_>, origin: Option<&str>) -> String {
    let console = &survey.session.console;
    let default = match origin {
        Some(url) => GitProgram::new(url, console.clone()).default_branch().await,
        None => None,
    };
    let branch = match default {
        Some(branch) => branch,
        None => {
            let current = workspace::current_branch()
                .await
                .unwrap_or_else(|| "main".to_owned());
            console.say(format!(
                "The remote does not say which branch is its default, so the workflow runs \
                 on {current}."
            ));
            current
        }
    };
    format!("  push:\n    branches: [{}]", json!(branch))
}

/// The expression that the workflow has where the live tag has its version.
fn version_in(workflow: &str, found: &Found) -> Option<String> {
    let expression = r"\$\{\{[^}]*\}\}";
    let tag = regex::escape(&found.form.template).replace(
        r"\{image_version\}",
        &format!(r"((?:{expression}|[\w.-])+)"),
    );
    let tag = tag
        .replace(r"\{sha\}", ".+?")
        .replace(r"\{short_sha\}", r"\$\S.*?");
    let pattern = regex::Regex::new(&format!("{}:{tag}", regex::escape(found.name()))).ok()?;
    pattern
        .captures_iter(workflow)
        .filter_map(|found| Some(found.get(1)?.as_str().to_owned()))
        .find(|version| version.contains("${{"))
}

fn step(way: &Way, config: &str, is_logged_in: bool, version: Option<String>) -> String {
    let mut inputs = vec![format!("config: {}", json!(config))];
    inputs.extend(version.map(|version| format!("image-version: {version}")));
    if !is_logged_in {
        inputs.push("kubeconfig: ${{ secrets.KUBECONFIG }}".to_owned());
    }
    if !way.variables.is_empty() {
        inputs.push("var: |".to_owned());
        inputs.extend(
            way.variables
                .iter()
                .map(|name| format!("  {name}=${{{{ secrets.{} }}}}", name.to_uppercase())),
        );
    }
    let action = if is_logged_in {
        "org/mfd-action/host@v1"
    } else {
        "org/mfd-action@v1"
    };
    format!(
        "      - uses: {action}\n        with:\n          {}",
        inputs.join("\n          ")
    )
}
