//! A step's `manifests`, and the keys that go with them.

use super::Variables;
use super::settings::Settings;
use super::yaml::{self, Node};
use crate::domain::Problem;

#[derive(Debug, Clone, Default)]
pub struct ManifestSettings {
    /// Files, folders, or `-` for standard input. One from deploy.yaml has a place, and is relative to that file.
    pub paths: Vec<Node>,
    pub prune: bool,
    /// The kinds that hold data, and may be pruned all the same.
    pub prune_also: Vec<String>,
    pub allow_protected_namespace: bool,
}

impl ManifestSettings {
    pub fn read(settings: &Settings<'_>, variables: &Variables) -> Result<Self, Problem> {
        let mut paths = Vec::new();
        for list in settings
            .node("manifests")
            .map(Node::items)
            .unwrap_or_default()
        {
            // A flag may list several. In the file, a path may hold spaces.
            let rendered = variables.render(list)?;
            let each: Vec<&str> = if list.place.is_some() {
                vec![&rendered]
            } else {
                yaml::split_words(&rendered).collect()
            };
            paths.extend(each.into_iter().map(|path| Node {
                place: list.place.clone(),
                ..Node::text_named("manifests", path)
            }));
        }
        let kinds = settings.get("prune_also", Node::words)?.unwrap_or_default();
        let prune_also = kinds.into_iter().map(|kind| {
            if ["ns", "namespaces"].contains(&kind) {
                Ok("namespace".to_owned())
            } else {
                crate::domain::WorkloadRef::parse_kind(kind)
            }
        });
        Ok(Self {
            paths,
            prune: settings.is_on("prune", true)?,
            prune_also: prune_also.collect::<Result<_, _>>().map_err(|problem| {
                problem.at(settings
                    .node("prune_also")
                    .and_then(|node| node.place.as_ref()))
            })?,
            allow_protected_namespace: settings.is_on("allow_protected_namespace", false)?,
        })
    }
}
