//! A service that Helm deploys.

use super::{Survey, Way, documents, is_yaml, live};
use crate::adapters::helm::storage;
use crate::adapters::http::encode;
use crate::adapters::http::split_credentials;
use crate::config::SourceFile;
use crate::decide::init::helm_values;
use crate::domain::Problem;
use crate::domain::some_of;
use crate::render::manifests::Envsubst;
use serde_json::Value;
use serde_json::json;
use std::collections::BTreeMap;
use std::path::Path;
use std::path::PathBuf;

pub(super) async fn way(survey: &Survey<'_>, release: &str) -> Result<Way, Problem> {
    let Survey {
        flags, namespace, ..
    } = survey;
    let path = format!(
        "/api/v1/namespaces/{namespace}/secrets?labelSelector={}",
        encode(&format!("owner=helm,name={release},status=deployed"))
    );
    let secrets = live::get(&survey.cluster, &path, "Helm's revisions").await?;
    let revisions = secrets["items"]
        .as_array()
        .into_iter()
        .flatten()
        .filter_map(storage::decode);
    let content = revisions
        .max_by_key(|content| content["version"].as_u64())
        .ok_or_else(|| {
            Problem::invalid(
                format!("Helm release {release} has no deployed revision in {namespace}"),
                "look at it with helm history",
            )
        })?;
    let mut keys = vec![
        "apply: helm".to_owned(),
        "helm:".to_owned(),
        format!("  release: {}", json!(release)),
    ];
    keys.extend(chart_keys(survey, &content["chart"]["metadata"])?);

    let is_values = |path: &&PathBuf| {
        is_yaml(path)
            && !path
                .components()
                .any(|part| part.as_os_str() == "templates")
    };
    let candidates: Vec<&PathBuf> = if flags.values.is_empty() {
        survey
            .files
            .iter()
            .filter(is_values)
            .filter(|path| path.is_file())
            .collect()
    } else {
        flags.values.iter().collect()
    };
    let mut files = Vec::new();
    for path in candidates {
        files.push((
            survey.path_to(path)?,
            documents(path).pop().unwrap_or_default(),
        ));
    }
    let rendered = SourceFile {
        file: "the release".to_owned(),
        text: content["manifest"].as_str().unwrap_or_default().to_owned(),
    };
    let objects = rendered.manifests(&BTreeMap::new(), &Envsubst::default())?;
    let values = helm_values(
        &content,
        &objects,
        &files,
        !flags.values.is_empty(),
        &survey.images,
    )?;
    if !values.files.is_empty() {
        keys.push(format!("  values: {}", json!(values.files)));
    }
    keys.push("  set:".to_owned());
    keys.extend(
        values
            .set
            .iter()
            .map(|(path, value)| format!("    {}: {value}", json!(path))),
    );

    let mut notes = vec![format!(
        "Helm owns the workloads, so mfd runs helm upgrade on release {release}."
    )];
    if !values.copied.is_empty() {
        notes.push(format!(
            "No file has these values of the live release, so they were copied to \
             `set`. Check that none is a secret before you commit it: {}.",
            some_of(&values.copied, 20)
        ));
    }
    if !values.variables.is_empty() {
        notes.push(format!(
            "These values look like secrets, and were not copied. Give each to every \
             deploy as --var: {}.",
            values.variables.join(", ")
        ));
    }
    Ok(Way {
        keys,
        namespace: namespace.clone(),
        workloads: Vec::new(),
        notes,
        variables: values.variables,
    })
}

/// `metadata` is the live chart's Chart.yaml.
fn chart_keys(survey: &Survey<'_>, metadata: &Value) -> Result<Vec<String>, Problem> {
    let name = metadata["name"].as_str().unwrap_or_default();
    let local = |folder: &Path| {
        Ok(vec![format!(
            "  chart: {}",
            json!(format!("./{}", survey.path_to(folder)?))
        )])
    };
    match (&survey.flags.chart, &survey.flags.chart_repo) {
        (Some(chart), None) if !chart.contains("://") => return local(Path::new(chart)),
        (Some(chart), repo) => {
            let mut keys = vec![
                format!("  chart: {}", json!(split_credentials(chart).0)),
                format!("  version: {}", metadata["version"]),
            ];
            keys.extend(
                repo.iter()
                    .map(|repo| format!("  repo: {}", json!(split_credentials(repo).0))),
            );
            return Ok(keys);
        }
        (None, _) => {}
    }
    let is_it = |path: &&PathBuf| {
        path.ends_with("Chart.yaml")
            && documents(path)
                .first()
                .is_some_and(|chart| chart["name"] == name)
    };
    let folders: Vec<&Path> = survey
        .files
        .iter()
        .filter(is_it)
        .filter_map(|path| path.parent())
        .collect();
    match folders[..] {
        [folder] => local(folder),
        [] => Err(Problem::invalid(
            format!("the workloads are of the Helm chart {name}, which is not in this checkout"),
            "say where it is with --chart: a folder, an oci:// address, or a name with --chart-repo",
        )),
        _ => Err(Problem::invalid(
            format!("this checkout has several charts named {name}"),
            format!(
                "pass --chart, with one of: {}",
                some_of(folders.iter().map(|folder| folder.to_string_lossy()), 10)
            ),
        )),
    }
}
