use std::collections::BTreeMap;

use super::check::Checked;
use super::keys;
use super::yaml::Node;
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

    pub fn check(&self) -> Result<(), Problem> {
        let mut checked = Checked::default();
        for (key, node) in keys::STEP
            .iter()
            .filter_map(|key| Some((key, self.0.get(key.name)?)))
        {
            checked.value(node, key.kind);
        }
        checked.errors.into_iter().next().map_or(Ok(()), Err)
    }
}

/// A step's keys by precedence: flags, the step, its parallel block, `defaults`.
pub struct Settings<'a> {
    pub overrides: &'a Overrides,
    pub layers: Vec<&'a Node>,
}

impl<'a> Settings<'a> {
    pub fn node(&self, name: &str) -> Option<&'a Node> {
        let key = keys::STEP.iter().find(|key| key.name == name)?;
        self.overrides.0.get(name).or_else(|| {
            self.layers
                .iter()
                .find_map(|layer| key.names().find_map(|name| layer.get(name)))
        })
    }

    /// A wait or a restart applies no app, and still looks at one.
    pub fn is_app(&self) -> bool {
        let written = self.layers.iter().find_map(|layer| layer.get("apply"));
        self.flag("apply")
            .into_iter()
            .chain(written)
            .any(|apply| apply.text() == Ok("app"))
    }

    /// The entries of a mapping from every layer. Of two with one name, the one with precedence counts.
    pub fn merged(&self, name: &str) -> Result<Vec<&'a Node>, Problem> {
        let mut entries = BTreeMap::new();
        for mapping in self.layers.iter().rev().filter_map(|layer| layer.get(name)) {
            entries.extend(mapping.entries()?.iter().map(|entry| (&entry.name, entry)));
        }
        Ok(entries.into_values().collect())
    }

    pub fn get<T>(
        &self,
        name: &str,
        read: impl FnOnce(&'a Node) -> Result<T, Problem>,
    ) -> Result<Option<T>, Problem> {
        self.node(name).map(read).transpose()
    }

    pub fn flag(&self, name: &str) -> Option<&'a Node> {
        self.overrides.0.get(name)
    }

    pub fn is_on(&self, name: &str, default: bool) -> Result<bool, Problem> {
        Ok(self.get(name, Node::boolean)?.unwrap_or(default))
    }
}
