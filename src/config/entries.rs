//! The entries of `pipeline`: steps, and parallel blocks of them.

use super::Variables;
use super::de::Reader;
use super::keys::EntryKeys;
use super::yaml::{Node, Value};
use crate::domain::{Group, Problem, clip, is_ref_name};

/// A step of the file, before its settings are read.
pub(super) struct Listed<'a> {
    pub name: String,
    pub stage: usize,
    pub block_name: Option<&'a str>,
    /// The step itself, then its parallel block.
    pub layers: Vec<&'a Node>,
}

impl<'a> Listed<'a> {
    /// A step that the file does not have.
    pub fn unlisted(name: &str, stage: usize) -> Self {
        Self {
            name: name.to_owned(),
            stage,
            block_name: None,
            layers: Vec::new(),
        }
    }

    fn was(&self) -> Option<&'a Node> {
        self.layers.first()?.get("was")
    }

    pub fn group(&self, prefix: &str, variables: &Variables) -> Result<Group, Problem> {
        let mut group = Group::new(prefix, &self.name);
        if let Some(was) = self.was() {
            for name in was.words()? {
                let name = variables
                    .fill(name)
                    .and_then(|name| check_name(prefix, &name).map(|()| name));
                group
                    .former_names
                    .push(name.map_err(|problem| problem.at(was.place.as_ref()))?);
            }
        }
        Ok(group)
    }

    /// The key of its block, if that asks for all steps or none.
    pub fn all_or_none(&self) -> Option<&'a Node> {
        self.layers
            .get(1)?
            .get("on_failure")
            .filter(|key| key.text() == Ok("roll-back-all"))
    }

    pub fn is_called(&self, name: &str) -> bool {
        self.name == name || self.block_name == Some(name)
    }
}

pub(super) fn items_of<'a>(mapping: &'a Node, key: &str) -> &'a [Node] {
    mapping.get(key).map(Node::items).unwrap_or_default()
}

/// Checks an entry of `pipeline`, and the steps of its block.
pub(super) fn check_entry(entry: &Node, reader: &Reader) {
    if reader.is_full() {
        return;
    }
    if let Value::Text(name) = &entry.value {
        let entry = Node {
            name: "this entry".to_owned(),
            ..entry.clone()
        };
        reader.refuse(entry.is_not("a step", format!("write `- step: {}`", clip(name, 80))));
        return;
    }
    let errors_before = reader.error_count();
    let keys: EntryKeys = reader.read(entry);
    let block = items_of(entry, "parallel");
    for step in block {
        check_entry(step, reader);
    }
    if let Some(key) = entry.get("on_failure")
        && block.is_empty()
    {
        reader.refuse(key.problem(
            "`on_failure` is for a parallel block",
            "move it beside `parallel`; a single step has `auto_rollback`",
        ));
    }
    if let Some(key) = entry.get("was")
        && !block.is_empty()
    {
        reader.refuse(key.problem(
            "a parallel block has no marks to keep",
            "move `was` to the step that was renamed",
        ));
    }
    if let Some(nested) = block.iter().find_map(|step| step.get("parallel")) {
        reader.refuse(nested.problem(
            "a parallel block holds another",
            "list all of its steps in the outer block",
        ));
    } else if block.is_empty() && keys.step.is_none() && reader.error_count() == errors_before {
        reader.refuse(match entry.entry("step") {
            Some(name) => name.is_not(
                "a name",
                "give one, and put quotes around \"null\", which YAML reads as no value",
            ),
            None => entry.problem(
                "this entry has no `step` and no `parallel` steps",
                "add `step: NAME`",
            ),
        });
    }
}

pub(super) fn check_name(prefix: &str, name: &str) -> Result<(), Problem> {
    if name.is_empty()
        || name.len() > 100
        || name.contains(['/', '+'])
        || !is_ref_name(&Group::new(prefix, name).hold_ref())
    {
        return Err(Problem::invalid(
            format!("`{name}` cannot be a step's name"),
            "use up to 100 letters, digits and . _ -",
        ));
    }
    Ok(())
}

/// Two steps with one past would prune each other's marks and objects.
pub(super) fn check_former_names(listed: &[Listed<'_>]) -> Result<(), Problem> {
    let mut taken: Vec<&str> = listed.iter().map(|step| step.name.as_str()).collect();
    for was in listed.iter().filter_map(Listed::was) {
        for name in was.words()? {
            if taken.contains(&name) {
                return Err(was.problem(
                    format!("`{name}` is already a step's name, or its former name"),
                    "give `was` a name that no other step has or had",
                ));
            }
            taken.push(name);
        }
    }
    Ok(())
}

/// Its objects are the renamed step's now.
pub(super) fn check_is_not_renamed(listed: &[Listed<'_>], names: &[String]) -> Result<(), Problem> {
    for step in listed {
        let Some(was) = step.was() else { continue };
        if let Some(name) = was
            .words()?
            .into_iter()
            .find(|former| names.iter().any(|name| name == former))
        {
            return Err(was.problem(
                format!(
                    "`{name}` is the former name of step {}, which has its objects now",
                    step.name
                ),
                "name that step, or pass the --namespace that it has left",
            ));
        }
    }
    Ok(())
}
