use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::text;
use crate::domain::Secret;

/// Hiding a shorter value would garble every report, and give the value away by its gaps.
const SHORTEST: usize = 4;
/// Up to this many, a pass for each is quicker than one pass for all.
const MANY: usize = 200;

/// The bytes in the middle of a form, by which it is looked up. Keys and certificates all begin and
/// end alike.
type Sample = [u8; SHORTEST];

fn sample_offset(form: &str) -> usize {
    form.len().saturating_sub(SHORTEST) / 2
}

/// The credentials that are known to this run, in every form that mfd could write them in.
#[derive(Debug, Clone, Default)]
pub struct Masks {
    /// A release may have thousands of Secrets, and each of its targets a copy of the masks.
    forms: Arc<BTreeSet<(Sample, String)>>,
}

impl Masks {
    /// Returns the lines of the secret that were not masked before.
    pub fn add<'a>(&mut self, secret: &'a Secret) -> Vec<&'a str> {
        let whole = secret.expose();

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
        let new: Vec<&str> = lines
            .filter(|line| self.insert((*line).to_owned()))
            .collect();
        for line in &new {
            let json = serde_json::Value::from(*line).to_string();
            for form in [
                text::markdown(line),
                text::html(line),
                json[1..json.len() - 1].to_owned(),
            ] {
                self.insert(form);
            }
        }
        if whole.len() >= SHORTEST {
            self.insert(BASE64_STANDARD.encode(whole));
        }
        new
    }

    /// Returns whether it is new.
    fn insert(&mut self, form: String) -> bool {
        let Some(sample) = form.as_bytes()[sample_offset(&form)..].first_chunk() else {
            return false;
        };
        let entry = (*sample, form);
        !self.forms.contains(&entry) && Arc::make_mut(&mut self.forms).insert(entry)
    }

    pub fn hide(&self, text: &str) -> String {
        let mut found = Vec::from_iter(self.forms_in(text));
        // So that a secret which holds another is hidden whole.
        found.sort_by_key(|form| Reverse(form.len()));
        found
            .into_iter()
            .fold(text.to_owned(), |text, form| text.replace(form, "***"))
    }

    fn forms_in(&self, text: &str) -> BTreeSet<&str> {
        if self.forms.len() <= MANY {
            let forms = self.forms.iter().map(|(_, form)| form.as_str());
            return forms.filter(|form| text.contains(form)).collect();
        }
        let mut found = BTreeSet::new();
        for (at, sample) in text.as_bytes().array_windows().enumerate() {
            let from_here = self.forms.range((*sample, String::new())..);
            for (_, form) in from_here.take_while(|(own, _)| own == sample) {
                if let Some(start) = at.checked_sub(sample_offset(form))
                    && text.as_bytes()[start..].starts_with(form.as_bytes())
                {
                    found.insert(form.as_str());
                }
            }
        }
        found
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

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn many_secrets_are_hidden_as_few_are() {
        for count in [3, 3 * MANY] {
            let mut masks = Masks::default();
            for secret in (0..count)
                .map(|number| format!("secret-{number}"))
                .chain(["secret-1-and-more", "pass", "geheimnüß"].map(str::to_owned))
            {
                masks.add(&Secret::from(secret));
            }
            assert_eq!(masks.hide("é secret-1-and-more, secret-2."), "é ***, ***.");
            assert_eq!(
                masks.hide("pass geheimnüß pas heim pass"),
                "*** *** pas heim ***"
            );
        }
    }
}
