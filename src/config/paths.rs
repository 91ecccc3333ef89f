//! A step's `paths`: the files of the repository that its service is made from.

use std::collections::HashMap;
use std::sync::Arc;

use globset::{GlobBuilder, GlobMatcher};

use super::Variables;
use super::yaml::Node;
use crate::domain::{Place, Problem};

#[derive(Debug, Clone)]
pub struct Paths(Vec<Pattern>);

/// By their text. Most steps have the same patterns, and each is dear to compile.
pub(super) type Matchers = HashMap<String, Arc<GlobMatcher>>;

#[derive(Debug, Clone)]
struct Pattern {
    text: String,
    is_exclusion: bool,
    matcher: Arc<GlobMatcher>,
    place: Option<Place>,
}

impl Pattern {
    /// A folder stands for all that is in it.
    fn matches(&self, file: &str) -> bool {
        let folders = file.match_indices('/').map(|(end, _)| &file[..end]);
        folders
            .chain([file])
            .any(|path| self.matcher.is_match(path))
    }
}

impl PartialEq for Paths {
    fn eq(&self, other: &Self) -> bool {
        self.0
            .iter()
            .map(|pattern| &pattern.text)
            .eq(other.0.iter().map(|pattern| &pattern.text))
    }
}

impl Paths {
    /// `None` for an empty list, which lets a step do without those at the top of the file.
    pub(super) fn read(
        nodes: &[Node],
        variables: &Variables,
        matchers: &mut Matchers,
    ) -> Result<Option<Self>, Problem> {
        let mut patterns = Vec::new();
        for node in nodes {
            let written = variables.render(node)?;
            let parts = written.trim_start_matches('!').split('/');
            let parts: Vec<&str> = parts.filter(|part| !["", "."].contains(part)).collect();
            if parts.contains(&"..") || written.contains(['\\', ',']) && !written.contains('{') {
                return Err(node.is_not(
                    "one path in the repository",
                    "list each from the root, as in [services/shop/, libs/]",
                ));
            }
            let text = if parts.is_empty() {
                "**".to_owned()
            } else {
                parts.join("/")
            };
            let glob = GlobBuilder::new(&text).literal_separator(true).build();
            let glob = glob.map_err(|error| node.is_not("a path", error.kind().to_string()))?;
            let matcher = matchers
                .entry(text.clone())
                .or_insert_with(|| Arc::new(glob.compile_matcher()));
            patterns.push(Pattern {
                text,
                is_exclusion: written.starts_with('!'),
                matcher: matcher.clone(),
                place: node.place.clone(),
            });
        }
        if let Some(first) = nodes.first()
            && patterns[0].is_exclusion
        {
            return Err(first.problem(
                "`paths` starts with an exclusion",
                "put what to include first, such as \"**\"",
            ));
        }
        Ok((!patterns.is_empty()).then_some(Self(patterns)))
    }

    /// As in a workflow's `paths`, the last pattern that matches decides.
    pub fn hold(&self, file: &str) -> bool {
        self.0
            .iter()
            .rfind(|pattern| pattern.matches(file))
            .is_some_and(|pattern| !pattern.is_exclusion)
    }

    /// What each included file's path starts with.
    pub fn stems(&self) -> impl Iterator<Item = &str> {
        self.included()
            .filter_map(|pattern| pattern.text.split(['*', '?', '[', '{']).next())
    }

    fn included(&self) -> impl Iterator<Item = &Pattern> {
        self.0.iter().filter(|pattern| !pattern.is_exclusion)
    }

    /// Under a misspelt path nothing ever changes, and the step would be skipped for good.
    pub fn check_each_matches<'a>(
        &self,
        files: impl Iterator<Item = &'a String> + Clone,
    ) -> Result<(), Problem> {
        match self
            .included()
            .find(|pattern| !files.clone().any(|file| pattern.matches(file)))
        {
            Some(pattern) => Err(Problem::invalid(
                format!(
                    "`{}` of `paths` matches no file of the commit",
                    pattern.text
                ),
                "correct it, or remove it; paths start at the repository's root",
            )
            .at(pattern.place.as_ref())),
            None => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(texts: &[&str]) -> Result<Option<Paths>, Problem> {
        Paths::read(
            &Vec::from_iter(texts.iter().map(|text| Node::text_named("paths", *text))),
            &Variables::default(),
            &mut Matchers::new(),
        )
    }

    #[test]
    fn folders_globs_and_exclusions() {
        let paths = paths(&[
            "./services/shop/",
            "libs/*.go",
            "go.mod",
            "!**/*.md",
            "services/shop/api.md",
        ])
        .unwrap()
        .unwrap();
        for file in [
            "services/shop/src/main.go",
            "libs/a.go",
            "go.mod",
            "services/shop/api.md",
        ] {
            assert!(paths.hold(file), "{file}");
        }
        for file in [
            "services/shopping/main.go",
            "libs/deep/a.go",
            "tools/go.mod",
            "services/shop/README.md",
        ] {
            assert!(!paths.hold(file), "{file}");
        }
    }

    #[test]
    fn what_could_never_match_is_refused() {
        for text in [
            "../libs",
            "services\\shop",
            "libs/, go.mod",
            "!docs",
            "libs/[a",
        ] {
            assert!(paths(&[text]).is_err(), "{text}");
        }
    }
}
