use super::keys::{RuleKeys, TargetKeys};
use super::values::{Located, Words};
use super::yaml::{Node, split_words};
use super::{Variables, limits};
use crate::domain::{Problem, Selection, StatusRule, StatusRules, Target, WorkloadRef};

/// A target given on the command line. A context or a namespace alone redirects the step's own
/// targets.
#[derive(Debug, Clone, Default)]
pub struct TargetFlags {
    pub contexts: Vec<String>,
    pub namespace: Option<String>,
    pub workloads: Vec<String>,
    pub selector: Option<String>,
    pub kinds: Vec<String>,
}

/// What a target that names no workloads stands for.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Scope {
    Nothing,
    Applied,
    /// The step has manifests or an app, and this run does not apply them.
    Recorded,
}

impl TargetFlags {
    pub fn names_workloads(&self) -> bool {
        !self.workloads.is_empty() || self.selector.is_some()
    }

    fn from_keys(keys: &TargetKeys, variables: &Variables) -> Result<Self, Problem> {
        let words = |key: &Option<Located<Words>>| match key {
            Some(words) => variables.render_words(words),
            None => Ok(Vec::new()),
        };
        let mut contexts = words(&keys.context)?;
        if contexts.is_empty() && keys.context.is_some() {
            contexts.push(String::new());
        }
        Ok(Self {
            contexts,
            namespace: variables.render_key(&keys.namespace)?,
            workloads: words(&keys.workloads)?,
            selector: variables.render_key(&keys.selector)?,
            kinds: words(&keys.kinds)?,
        })
    }

    fn selection(&self, scope: Scope) -> Result<Selection, Problem> {
        match (scope, self.names_workloads()) {
            (Scope::Applied | Scope::Recorded, false) => return Ok(Selection::Applied {}),
            (Scope::Applied, true) => {
                return Err(Problem::invalid(
                    "a step that applies a release waits for what it applies",
                    "give its target only a context and a namespace",
                ));
            }
            _ => {}
        }
        limits::WORKLOADS.check(
            self.workloads
                .iter()
                .flat_map(|text| split_words(text))
                .count(),
        )?;
        let mut workloads = self
            .workloads
            .iter()
            .flat_map(|text| split_words(text))
            .map(WorkloadRef::parse)
            .collect::<Result<Vec<_>, _>>()?;
        workloads.sort();
        workloads.dedup();
        let kinds = self
            .kinds
            .iter()
            .flat_map(|text| split_words(text))
            .map(WorkloadRef::parse_kind)
            .collect::<Result<Vec<_>, _>>()?;
        match (
            self.selector
                .as_deref()
                .map(on_one_line)
                .filter(|selector| !selector.is_empty()),
            workloads.is_empty(),
        ) {
            (Some(selector), true) => Ok(Selection::Labelled { selector, kinds }),
            (None, false) if kinds.is_empty() => Ok(Selection::Named { workloads }),
            (None, false) => Err(Problem::invalid(
                "`kinds` goes with a selector, not with workloads",
                "remove it",
            )),
            (Some(_), false) => Err(Problem::invalid(
                "a target has both workloads and a selector",
                "keep one, or make two targets",
            )),
            (None, true) => Err(Problem::invalid(
                "a target has no workloads and no selector",
                "add `workloads: [deployment/NAME]`, or a `selector`",
            )),
        }
    }

    /// `None` is the current context. An empty name, as from an unset variable, must not fall back
    /// to that cluster.
    fn contexts(&self) -> Result<Vec<Option<String>>, Problem> {
        let mut contexts = Vec::new();
        for text in &self.contexts {
            if split_words(text).next().is_none() {
                return Err(Problem::invalid(
                    "the context is empty",
                    "name one, or leave it out to use the kubeconfig's current one",
                ));
            }
            for context in split_words(text).map(|context| Some(context.to_owned())) {
                if !contexts.contains(&context) {
                    contexts.push(context);
                }
                limits::CONTEXTS.check(contexts.len())?;
            }
        }
        Ok(if contexts.is_empty() {
            vec![None]
        } else {
            contexts
        })
    }

    fn expand(
        &self,
        scope: Scope,
        rules: &StatusRules,
        node: Option<&Node>,
    ) -> Result<Vec<Target>, Problem> {
        let place = node.and_then(|node| node.place.as_ref());
        self.namespace
            .as_deref()
            .map_or(Ok(()), check_namespace)
            .map_err(|problem| problem.at(place))?;
        let selection = self.selection(scope).map_err(|problem| problem.at(place))?;
        let contexts = self.contexts().map_err(|problem| problem.at(place))?;
        let target = |context| Target {
            context,
            namespace: self.namespace.clone(),
            selection: selection.clone(),
            rules: rules.clone(),
            margin: None,
            place: place.cloned(),
        };
        Ok(contexts.into_iter().map(target).collect())
    }
}

pub fn read(
    list: Option<&[Located<TargetKeys>]>,
    flags: &TargetFlags,
    variables: &Variables,
    scope: Scope,
) -> Result<Vec<Target>, Problem> {
    if flags.names_workloads()
        || (scope != Scope::Nothing && list.is_none() && flags.namespace.is_some())
    {
        return flags.expand(scope, &StatusRules::default(), None);
    }
    let mut targets: Vec<Target> = Vec::new();
    for Located {
        value: keys, node, ..
    } in list.unwrap_or_default()
    {
        let mut written = TargetFlags::from_keys(keys, variables)?;
        written.namespace = flags.namespace.clone().or(written.namespace);
        if !flags.contexts.is_empty() {
            written.contexts.clone_from(&flags.contexts);
        }
        let rules = |key: &Option<Vec<Located<RuleKeys>>>| {
            key.iter()
                .flatten()
                .map(|rule| status_rule(rule, variables))
                .collect::<Result<_, _>>()
        };
        targets.extend(written.expand(
            scope,
            &StatusRules {
                ready_when: rules(&keys.ready_when)?,
                failed_when: rules(&keys.failed_when)?,
            },
            Some(node),
        )?);
        node.within(limits::TARGETS, targets.len())?;
    }
    Ok(targets)
}

/// A selector may have a requirement on each line.
fn on_one_line(selector: &str) -> String {
    selector
        .lines()
        .map(|line| line.trim().trim_end_matches(','))
        .filter(|line| !line.is_empty())
        .collect::<Vec<_>>()
        .join(",")
}

fn status_rule(rule: &Located<RuleKeys>, variables: &Variables) -> Result<StatusRule, Problem> {
    let Located {
        value: keys, node, ..
    } = rule;
    let path = keys.path.as_ref().ok_or_else(|| {
        node.problem("this rule has no `path`", "add one, such as $.status.phase")
    })?;
    Ok(StatusRule {
        path: json_path(path, path.text()?)?,
        equals: variables.render_key(&keys.equals)?,
        contains: variables.render_key(&keys.contains)?,
    })
}

pub(super) fn json_path(path: &Node, text: &str) -> Result<serde_json_path::JsonPath, Problem> {
    // kubectl writes the same path as {.status.phase}.
    let bare = text
        .trim_start_matches('{')
        .trim_end_matches('}')
        .trim_start_matches('$');
    // The path's parser recurses, and backtracks at each level.
    path.within(limits::PATH_BRACKETS, bare.matches(['[', '(']).count())?;
    let rooted = format!(
        "${}{bare}",
        if bare.starts_with(['.', '[']) {
            ""
        } else {
            "."
        }
    );
    rooted.parse().map_err(|error| {
        path.is_not(
            "a JSONPath",
            format!("{error}; write it as $.status.conditions[?(@.type == 'Ready')].status"),
        )
    })
}

pub fn check_namespace(name: &str) -> Result<(), Problem> {
    if !Target::is_object_name(name) || name.len() > 63 || name.contains('.') {
        return Err(Problem::invalid(
            format!("`{name}` is not a namespace's name"),
            "use up to 63 lower-case letters, digits and `-`",
        ));
    }
    Ok(())
}

/// Whether the file alone says where a step goes, so that another place means that it has moved.
pub fn are_fixed(list: Option<&[Located<TargetKeys>]>, flags: &TargetFlags) -> bool {
    if !flags.contexts.is_empty() || flags.namespace.is_some() || flags.names_workloads() {
        return false;
    }
    list.unwrap_or_default().iter().all(|target| {
        let keys = &target.value;
        let contexts = keys
            .context
            .iter()
            .flat_map(|words| &words.value.0)
            .map(String::as_str);
        let namespace = keys.namespace.iter().flat_map(Node::text);
        contexts
            .chain(namespace)
            .flat_map(Variables::names_in)
            .all(|name| ["service", "step"].contains(&name))
    })
}
