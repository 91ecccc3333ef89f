//! A step's `manifests`, and the keys that go with them.

use super::Variables;
use super::keys::StepKeys;
use super::yaml::{self, Node};
use crate::domain::{Problem, Target, WorkloadRef};

#[derive(Debug, Clone, Default)]
pub struct ManifestSettings {
    /// Files, folders, or `-` for standard input. One from deploy.yaml has a place, and is relative
    /// to that file.
    pub paths: Vec<Node>,
    pub prune: bool,
    /// The kinds that hold data, and may be pruned all the same.
    pub prune_also: Vec<String>,
    pub allow_protected_namespace: bool,
    /// Beside the target's.
    pub namespaces: Vec<String>,
    pub create_namespace: bool,
    /// The names of the variables.
    pub envsubst: Vec<String>,
}

impl ManifestSettings {
    pub fn read(keys: &StepKeys, variables: &Variables) -> Result<Self, Problem> {
        let mut paths = Vec::new();
        for list in keys.manifests.iter().flatten() {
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
        let mut prune_also = Vec::new();
        if let Some(kinds) = &keys.prune_also {
            for kind in &kinds.value.0 {
                prune_also.push(match kind.as_str() {
                    "ns" | "namespaces" => "namespace".to_owned(),
                    _ => WorkloadRef::parse_kind(kind)
                        .map_err(|problem| problem.at(kinds.node.place.as_ref()))?,
                });
            }
        }
        let mut namespaces = Vec::new();
        if let Some(names) = &keys.namespaces {
            for name in variables.render_words(names)? {
                if !Target::is_object_name(&name) {
                    return Err(names.node.problem(
                        format!("`{name}` is not a namespace"),
                        "use lower-case letters, digits and `-`",
                    ));
                }
                namespaces.push(name);
            }
        }
        let mut envsubst = Vec::new();
        if let Some(names) = &keys.envsubst {
            for written in &names.value.0 {
                // envsubst's own list is written as '$A ${B}'.
                let name = written.trim_matches(['$', '{', '}']);
                if name.is_empty()
                    || name.starts_with(|c: char| c.is_ascii_digit())
                    || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
                    || ["true", "false"].contains(&name)
                {
                    return Err(names.node.problem(
                        format!("`{written}` is not a variable's name"),
                        "list the variables to fill in, as in `envsubst: [DOMAIN]`",
                    ));
                }
                envsubst.push(name.to_owned());
            }
        }
        Ok(Self {
            envsubst,
            create_namespace: keys.create_namespace.unwrap_or(false),
            namespaces,
            paths,
            prune: keys.prune.unwrap_or(true),
            prune_also,
            allow_protected_namespace: keys.allow_protected_namespace.unwrap_or(false),
        })
    }
}
