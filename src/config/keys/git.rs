//! The keys of `git`.

use schemars::JsonSchema;
use serde::Deserialize;

use crate::config::values::{Located, Text};

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct GitKeys {
    /// The URL of the repository that the controller syncs, in place of this one.
    pub repo: Option<Text>,
    /// The branch that it syncs.
    pub branch: Option<Text>,
    /// Open a pull request and wait for its merge, in place of a push.
    pub pull_request: Option<bool>,
    /// The values to set.
    pub set: Option<Vec<Located<EditKeys>>>,
}

#[derive(Debug, Clone, Default, Deserialize, JsonSchema)]
pub struct EditKeys {
    /// A YAML or JSON file, from the root of the repository.
    pub file: Option<Text>,
    /// A JSONPath to the value.
    pub path: Option<Text>,
    /// What it becomes, with variables.
    pub value: Option<Text>,
}
