//! Checks a file's keys and values against the tables, and reports every fault at once.

use super::keys::{self, Key, Type};
use super::yaml::{Node, Value};
use crate::domain::{Problem, clip, did_you_mean};

/// More would only bury the first, and each unknown key costs a search.
const MAX_ERRORS: usize = 200;

#[derive(Debug, Default)]
pub struct Checked {
    pub errors: Vec<Problem>,
    pub notices: Vec<Problem>,
}

impl Checked {
    pub fn mapping(&mut self, node: &Node, tables: &[&[Key]]) {
        if self.errors.len() >= MAX_ERRORS {
            return;
        }
        let keys = || tables.iter().copied().flatten();
        let entries = node.entries().unwrap_or_else(|problem| {
            self.errors.push(problem);
            &[]
        });
        for entry in entries {
            match keys().find(|key| key.names().any(|name| name == entry.name)) {
                _ if self.errors.len() >= MAX_ERRORS => return,
                Some(key) if entry.name != key.name && node.get(key.name).is_some() => {
                    self.errors.push(entry.problem(
                        format!(
                            "`{}` is another name for `{}`, and both are given",
                            entry.name, key.name
                        ),
                        "keep one of the two",
                    ));
                }
                Some(key) => self.value(entry, key.kind),
                None if entry.holds_anchors() => {}
                None => self.errors.push(unknown_key(
                    entry,
                    keys().filter(|key| !matches!(key.kind, Type::Inert)),
                )),
            }
        }
    }

    pub fn value(&mut self, node: &Node, kind: Type) {
        if node.is_null() {
            return;
        }
        let fault = match kind {
            Type::Boolean => node.boolean().err(),
            Type::Duration => node.duration().err(),
            Type::Percent => node.percent().err(),
            Type::Share => node.share().err(),
            Type::Count => node.count().err(),
            Type::Number => node.number().err(),
            Type::Text => node.text().err(),
            Type::Words => node.words().err(),
            Type::Texts => node.items().iter().find_map(|item| item.text().err()),
            Type::Choice(choices) => match node.text() {
                Ok(text) if choices.contains(&text) => None,
                text => Some(node.is_not(
                    &choices.join(" or "),
                    did_you_mean(text.unwrap_or_default(), choices.iter().copied()),
                )),
            },
            Type::Mapping(keys) => return self.mapping(node, &[keys]),
            Type::Mappings(keys) => {
                return node
                    .items()
                    .iter()
                    .for_each(|item| self.mapping(item, &[keys]));
            }
            Type::Named(kind) => node
                .entries()
                .map(|entries| entries.iter().for_each(|entry| self.value(entry, *kind)))
                .err(),
            Type::PerProcess(kind) => {
                return self.value(
                    node,
                    if node.entries().is_ok() {
                        Type::Named(kind)
                    } else {
                        *kind
                    },
                );
            }
            Type::Defaults => return self.mapping(node, &[keys::STEP]),
            Type::Steps => return node.items().iter().for_each(|entry| self.entry(entry)),
            Type::Inert => {
                return self.notices.push(node.problem(
                    format!("mfd does not act on PaaSTA's key `{}`", node.name),
                    "it can stay",
                ));
            }
        };
        self.errors.extend(fault);
    }

    fn entry(&mut self, entry: &Node) {
        if self.errors.len() >= MAX_ERRORS {
            return;
        } else if let Value::Text(name) = &entry.value {
            let entry = Node {
                name: "this entry".to_owned(),
                ..entry.clone()
            };
            return self
                .errors
                .push(entry.is_not("a step", format!("write `- step: {}`", clip(name, 80))));
        }
        let errors = self.errors.len();
        self.mapping(entry, &[keys::ENTRY, keys::STEP]);
        let block = entry.get("parallel").map(Node::items).unwrap_or_default();
        if let Some(nested) = block.iter().find_map(|step| step.get("parallel")) {
            self.errors.push(nested.problem(
                "a parallel block holds another",
                "list all of its steps in the outer block",
            ));
        } else if block.is_empty() && entry.get("step").is_none() && errors == self.errors.len() {
            self.errors.push(match entry.entry("step") {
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
}

fn unknown_key<'a>(entry: &Node, known: impl Iterator<Item = &'a Key>) -> Problem {
    let is_in = |table: &[Key]| table.iter().any(|key| key.name == entry.name);
    let help = if is_in(keys::TOP) {
        "move it to the top of the file".to_owned()
    } else if is_in(keys::STEP) {
        "move it to a step, or under `defaults`".to_owned()
    } else if is_in(keys::TARGET) {
        "move it to an entry of the step's `targets`".to_owned()
    } else {
        did_you_mean(&entry.name, known.flat_map(Key::names))
    };
    entry.problem(format!("unknown key `{}`", clip(&entry.name, 80)), help)
}
