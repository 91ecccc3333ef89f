use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::text;
use crate::domain::Secret;

/// Hiding a shorter value would garble every report, and give the value away by its gaps.
const SHORTEST: usize = 4;

/// The credentials that are known to this run, in every form that mfd could write them in.
#[derive(Debug, Clone, Default)]
pub struct Masks(BTreeSet<(std::cmp::Reverse<usize>, String)>);

impl Masks {
    /// Returns the lines of the secret that were not masked before.
    pub fn add<'a>(&mut self, secret: &'a Secret) -> Vec<&'a str> {
        let whole = secret.expose();
        let mut insert = |form: String| self.0.insert((std::cmp::Reverse(form.len()), form));
        // The lines of a document, such as a lone brace, are not secrets by themselves.
        let shortest = if whole.trim().contains('\n') {
            2 * SHORTEST
        } else {
            SHORTEST
        };
        let lines = whole
            .lines()
            .map(str::trim)
            .filter(|line| line.len() >= shortest);
        let new: Vec<&str> = lines.filter(|line| insert((*line).to_owned())).collect();
        for line in &new {
            let json = serde_json::Value::from(*line).to_string();
            for form in [
                text::markdown(line),
                text::html(line),
                json[1..json.len() - 1].to_owned(),
            ] {
                insert(form);
            }
        }
        if whole.len() >= SHORTEST {
            insert(BASE64_STANDARD.encode(whole));
        }
        new
    }

    /// Longer secrets go first, so that one that holds another is hidden whole.
    pub fn hide(&self, text: &str) -> String {
        let found = self
            .0
            .iter()
            .filter(|(_, form)| !form.is_empty() && text.contains(form));
        found.fold(text.to_owned(), |text, (_, form)| text.replace(form, "***"))
    }

    /// Hides secrets in the texts of a JSON value, which stays valid whatever they look like.
    pub fn hide_in(&self, value: &mut serde_json::Value) {
        match value {
            serde_json::Value::String(text) => *text = self.hide(text),
            serde_json::Value::Array(items) => {
                for item in items {
                    self.hide_in(item);
                }
            }
            serde_json::Value::Object(entries) => {
                for item in entries.values_mut() {
                    self.hide_in(item);
                }
            }
            _ => {}
        }
    }
}
