use std::collections::BTreeMap;
use std::ops::Deref;

use super::de::{Reader, keys_of};
use super::keys::{Apply, DEPLOY_YAML, EntryKeys, StepKeys};
use super::yaml::{Node, Value};
use crate::domain::Problem;

/// Step keys that were given as flags or inputs.
#[derive(Debug, Clone, Default)]
pub struct Overrides(BTreeMap<&'static str, Node>);

impl Overrides {
    pub fn set(&mut self, key: &'static str, value: impl Into<String>) {
        self.0.insert(
            key,
            Node::text_named(format!("--{}", key.replace('_', "-")), value),
        );
    }

    /// For a key that a command leaves no choice about. A flag that says otherwise is refused.
    pub fn require(&mut self, key: &'static str, value: &str, why: &str) -> Result<(), Problem> {
        let required = Node::text_named(key, value);
        if let Some(given) = self.0.get(key) {
            let agrees = match required.boolean() {
                Ok(is_on) => given.boolean()? == is_on,
                Err(_) => given.text()? == value,
            };
            if !agrees {
                return Err(Problem::invalid(
                    format!("{}={} cannot be obeyed: {why}", given.name, given.text()?),
                    "leave it out",
                ));
            }
        }
        self.set(key, value);
        Ok(())
    }

    /// Refuses the flags for keys that a command has no use for.
    pub fn forbid(&self, keys: &[&str], why: &str) -> Result<(), Problem> {
        match keys.iter().find_map(|key| self.0.get(key)) {
            Some(given) => Err(Problem::invalid(
                format!("{} cannot be obeyed: {why}", given.name),
                "leave it out",
            )),
            None => Ok(()),
        }
    }

    pub fn set_default(&mut self, key: &'static str, value: impl Into<String>) {
        if !self.0.contains_key(key) {
            self.set(key, value);
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.contains_key(key)
    }

    pub fn check(&self) -> Result<(), Problem> {
        self.read().map(drop)
    }

    fn read(&self) -> Result<StepKeys, Problem> {
        read_keys(self.0.iter().map(|(key, flag)| (*key, flag)).collect())
    }
}

/// A step's keys by precedence: flags, the step, its parallel block, `defaults`.
#[derive(Debug)]
pub struct Settings {
    keys: StepKeys,
    /// Those that were given as flags.
    pub flags: StepKeys,
    /// A wait or a restart applies no app, and still looks at one.
    pub is_app: bool,
    /// The same for Helm and for git.
    pub is_helm: bool,
    pub is_git: bool,
    /// The entries of `helm.set`, from the lowest precedence to the highest.
    pub helm_set: Vec<Node>,
}

impl Settings {
    /// `layers` are mappings of the file, from the highest precedence to the lowest.
    pub fn read(overrides: &Overrides, layers: &[&Node]) -> Result<Self, Problem> {
        let entry_keys: Vec<&str> = keys_of::<EntryKeys>().collect();
        let mut entries: BTreeMap<&str, &Node> = BTreeMap::new();
        for layer in layers.iter().rev() {
            for entry in layer.entries()? {
                if !entry.is_null() && !entry_keys.contains(&entry.name.as_str()) {
                    entries.insert(DEPLOY_YAML.key("StepKeys", &entry.name), entry);
                }
            }
        }
        let written_apply = entries.get("apply").and_then(|apply| apply.text().ok());
        let mappings = [merged("env", layers)?, merged("node_selector", layers)?];
        let mut helm = merged("helm", layers)?;
        if let Some(written) = entries.get("helm") {
            helm.place.clone_from(&written.place);
            entries.insert("helm", &helm);
        }
        let mut helm_set = Vec::new();
        for set in layers
            .iter()
            .rev()
            .filter_map(|layer| layer.get("helm")?.get("set"))
        {
            helm_set.extend_from_slice(set.entries()?);
        }
        for mapping in &mappings {
            entries.insert(&mapping.name, mapping);
        }
        for (key, flag) in &overrides.0 {
            entries.insert(key, flag);
        }
        let keys = read_keys(entries.into_iter().collect())?;
        Ok(Self {
            is_app: written_apply == Some("app") || keys.apply == Some(Apply::App),
            is_helm: written_apply == Some("helm") || keys.apply == Some(Apply::Helm),
            is_git: written_apply == Some("git") || keys.apply == Some(Apply::Git),
            helm_set,
            flags: overrides.read()?,
            keys,
        })
    }
}

impl Deref for Settings {
    type Target = StepKeys;

    fn deref(&self) -> &StepKeys {
        &self.keys
    }
}

fn read_keys(entries: Vec<(&str, &Node)>) -> Result<StepKeys, Problem> {
    let reader = Reader::new(&DEPLOY_YAML);
    let keys = reader.read_entries(entries);
    reader.finish_with_first()?;
    Ok(keys)
}

/// A mapping with the entries of every layer. Of two with one name, the higher layer's counts.
fn merged(key: &str, layers: &[&Node]) -> Result<Node, Problem> {
    let mut entries = BTreeMap::new();
    for mapping in layers.iter().rev().filter_map(|layer| layer.get(key)) {
        entries.extend(mapping.entries()?.iter().map(|entry| (&entry.name, entry)));
    }
    Ok(Node {
        name: key.to_owned(),
        place: None,
        value: Value::Map(entries.into_values().cloned().collect()),
        is_typed: false,
    })
}
