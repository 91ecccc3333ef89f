//! The shapes of GitHub's answers.

use jiff::Timestamp;
use serde_json::{Value, json};

use crate::support::server::Response;

pub type Answer = Result<Response, Refusal>;

pub struct Refusal {
    pub response: Response,
    /// What the client did wrong, if it is to blame.
    pub breach: Option<String>,
}

impl Refusal {
    pub fn new(status: u16, message: &str) -> Self {
        let body = json!({
            "message": message,
            "documentation_url": "https://docs.github.com/rest",
            "status": status.to_string(),
        });
        Self {
            response: Response::json(status, body),
            breach: None,
        }
    }

    pub fn not_found() -> Self {
        Self::new(404, "Not Found")
    }

    pub fn invalid(reason: &str) -> Self {
        Self::new(422, &format!("Invalid request.\n\n{reason}")).breach(reason)
    }

    pub fn breach(self, reason: &str) -> Self {
        Self {
            breach: Some(reason.to_owned()),
            ..self
        }
    }

    pub fn header(self, name: &str, value: impl ToString) -> Self {
        Self {
            response: self.response.header(name, value),
            ..self
        }
    }
}

pub fn at_most(limit: usize, length: usize, field: &str) -> Result<(), Refusal> {
    if length > limit {
        Err(Refusal::invalid(&format!(
            "{field} is too long: {length}, where the maximum is {limit}."
        )))
    } else {
        Ok(())
    }
}

/// Empty for an absent field.
pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}

/// Overwrites the fields that `changes` has.
pub fn merge(target: &mut Value, changes: &Value) {
    for (key, value) in changes.as_object().into_iter().flatten() {
        target[key] = value.clone();
    }
}

pub fn push(list: &mut Value, items: impl IntoIterator<Item = Value>) {
    list.as_array_mut().expect("a list").extend(items);
}

/// A copy that leaves out what only tests may see.
pub fn without(fields: &[&str], value: &Value) -> Value {
    value
        .as_object()
        .into_iter()
        .flatten()
        .filter(|(key, _)| !fields.contains(&key.as_str()))
        .map(|(k, v)| (k, v.clone()))
        .collect()
}

pub fn format_time(time: Timestamp) -> String {
    format!("{time:.0}")
}

pub fn now() -> String {
    format_time(Timestamp::now())
}
