//! A step's `git`.

use serde_json_path::JsonPath;

use super::Variables;
use super::keys::{EditKeys, GitKeys};
use super::targets::json_path;
use super::values::Located;
use super::yaml::Node;
use crate::domain::{Place, Problem, is_ref_name};

#[derive(Debug, Clone)]
pub struct GitSettings {
    /// With none, the repository of the marks.
    pub repo: Option<String>,
    pub branch: String,
    pub opens_pull_request: bool,
    pub edits: Vec<Edit>,
}

#[derive(Debug, Clone)]
pub struct Edit {
    pub place: Option<Place>,
    pub file: String,
    pub path: JsonPath,
    pub written_path: String,
    /// A rollback fills it in for another version.
    pub value: Node,
}

impl GitSettings {
    pub(super) fn read(
        written: Option<&Located<GitKeys>>,
        variables: &Variables,
        place: Option<&Place>,
    ) -> Result<Self, Problem> {
        let Some((keys, node, set)) = written.and_then(|git| {
            Some((
                &git.value,
                &git.node,
                git.value.set.as_ref().filter(|set| !set.is_empty())?,
            ))
        }) else {
            let help = "write `git: {set: [{file: FILE, path: $.image.tag, value: '{sha}'}]}`";
            return Err(
                Problem::invalid("the step has `apply: git` and no value to set", help).at(place),
            );
        };
        let branch = variables
            .render_key(&keys.branch)?
            .unwrap_or_else(|| "main".to_owned());
        let branch = branch.trim_start_matches("refs/heads/").to_owned();
        if !is_ref_name(&format!("refs/heads/{branch}")) {
            return Err(node.problem(format!("`{branch}` cannot be a branch"), "write it as main"));
        }
        let repo = variables.render_key(&keys.repo)?;
        if repo
            .as_ref()
            .is_some_and(|repo| !repo.contains(':') && !repo.starts_with('/'))
        {
            return Err(node.problem(
                "`repo` is not a URL",
                "write it as https://github.com/acme/fleet",
            ));
        }
        Ok(Self {
            repo,
            branch,
            opens_pull_request: keys.pull_request.unwrap_or(false),
            edits: set
                .iter()
                .map(|edit| Edit::read(edit, variables))
                .collect::<Result<_, _>>()?,
        })
    }

    /// Whether a value is the image as mfd has it, with any digest.
    pub(super) fn passes_the_image_on(&self) -> bool {
        self.edits.iter().any(|edit| {
            edit.variables()
                .any(|name| ["image", "image_tag"].contains(&name))
        })
    }
}

impl Edit {
    fn read(written: &Located<EditKeys>, variables: &Variables) -> Result<Self, Problem> {
        let EditKeys {
            file: Some(file),
            path: Some(path),
            value: Some(value),
        } = &written.value
        else {
            return Err(written.node.problem(
                "an entry of `set` needs `file`, `path` and `value`",
                "add what it lacks; put quotes around a value that starts with `{`",
            ));
        };
        let name = variables.render(file)?;
        let parts: Vec<&str> = name
            .split('/')
            .filter(|part| !["", "."].contains(part))
            .collect();
        if parts.is_empty() || parts.contains(&"..") || name.contains(['\n', '"', '\\']) {
            return Err(file.is_not(
                "a file in the repository",
                "write it from the root, as prod/kustomization.yaml",
            ));
        }
        let written_path = variables.render(path)?;
        Ok(Self {
            place: written.node.place.clone(),
            file: parts.join("/"),
            path: json_path(path, &written_path)?,
            written_path,
            value: value.clone(),
        })
    }

    pub fn names_the_version(&self) -> bool {
        self.variables()
            .any(|name| name.contains("sha") || name.contains("image") || name == "digest")
    }

    pub fn variables(&self) -> impl Iterator<Item = &str> {
        Variables::names_in(self.value.text().unwrap_or_default())
    }
}
