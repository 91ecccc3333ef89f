//! `$NAME` and `${NAME}`, for the names that a step lists.
//!
//! A value goes in after the file is parsed, so that no quote, colon or line break in it can change
//! the YAML around it. Until then a placeholder holds its place.

use std::collections::BTreeMap;

use serde_json::Value;

use super::documents::{self, Document};
use super::scalar::Scalar;
use crate::config::SourceFile;
use crate::domain::Problem;

/// Around a placeholder's number. YAML takes it for a letter, and no file has a use for it.
const MARK: char = '\u{f8f0}';
/// What these hold is text, even if a tool before mfd has dropped the quotes.
const TEXT_FIELDS: [&str; 7] = [
    "value",
    "data",
    "stringData",
    "labels",
    "annotations",
    "args",
    "command",
];

/// By name. `None` is a variable that is listed and not set.
#[derive(Debug, Clone, Default)]
pub struct Envsubst(pub BTreeMap<String, Option<String>>);

struct Reference<'a> {
    name: &'a str,
    line: u64,
    is_quoted: bool,
}

impl Envsubst {
    pub fn read(&self, source: &SourceFile) -> Result<Vec<Document>, Problem> {
        self.read_with(source, &TEXT_FIELDS)
    }

    /// A chart's keys mean what the chart makes of them.
    pub fn read_values(&self, source: &SourceFile) -> Result<Vec<Document>, Problem> {
        self.read_with(source, &[])
    }

    fn read_with(
        &self,
        source: &SourceFile,
        text_fields: &'static [&'static str],
    ) -> Result<Vec<Document>, Problem> {
        if self.0.is_empty() {
            return documents::read(source);
        }
        let (text, references) = self.with_placeholders(&source.text);
        let mut documents = documents::read(&SourceFile {
            file: source.file.clone(),
            text,
        })?;
        let filler = Filler {
            values: self,
            references,
            source,
            text_fields,
        };
        for document in &mut documents {
            filler.fill(&mut document.value, false)?;
        }
        Ok(documents)
    }

    fn with_placeholders<'a>(&self, text: &'a str) -> (String, Vec<Reference<'a>>) {
        let (mut marked, mut references) = (String::new(), Vec::new());
        let (mut rest, mut line) = (text, 1);
        while let Some((before, after)) = rest.split_once('$') {
            marked += before;
            line += before.matches('\n').count() as u64;
            match name_at(after).filter(|(name, _)| self.0.contains_key(*name)) {
                Some((name, after)) => {
                    let is_quoted = marked.ends_with(['"', '\'']);
                    marked += &format!("{MARK}{}{MARK}", references.len());
                    references.push(Reference {
                        name,
                        line,
                        is_quoted,
                    });
                    rest = after;
                }
                None => {
                    marked.push('$');
                    rest = after;
                }
            }
        }
        (marked + rest, references)
    }
}

/// The name that follows a `$`, and the text after it.
fn name_at(text: &str) -> Option<(&str, &str)> {
    let inner = text.strip_prefix('{');
    let start = inner.unwrap_or(text);
    let end = start
        .find(|c: char| !c.is_ascii_alphanumeric() && c != '_')
        .unwrap_or(start.len());
    let (name, rest) = start.split_at(end);
    Some((
        name,
        if inner.is_some() {
            rest.strip_prefix('}')?
        } else {
            rest
        },
    ))
}

struct Filler<'a> {
    values: &'a Envsubst,
    references: Vec<Reference<'a>>,
    source: &'a SourceFile,
    text_fields: &'static [&'static str],
}

impl Filler<'_> {
    fn fill(&self, value: &mut Value, is_text: bool) -> Result<(), Problem> {
        match value {
            Value::String(text) if text.contains(MARK) => {
                let is_bare = self
                    .reference(text.trim_matches(MARK))
                    .is_some_and(|only| !only.is_quoted);
                let filled = self.text(text)?;
                *value = match Scalar::plain(&filled).into_value() {
                    Some(typed @ (Value::Bool(_) | Value::Number(_))) if is_bare && !is_text => {
                        typed
                    }
                    _ => filled.into(),
                };
            }
            Value::Array(items) => {
                for item in items {
                    self.fill(item, is_text)?;
                }
            }
            Value::Object(entries) => {
                for (key, mut entry) in std::mem::take(entries) {
                    self.fill(
                        &mut entry,
                        is_text || self.text_fields.contains(&key.as_str()),
                    )?;
                    entries.insert(self.text(&key)?, entry);
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn reference(&self, number: &str) -> Option<&Reference<'_>> {
        self.references.get(number.parse::<usize>().ok()?)
    }

    fn text(&self, marked: &str) -> Result<String, Problem> {
        let mut text = String::new();
        for (index, part) in marked.split(MARK).enumerate() {
            let Some(Reference { name, line, .. }) =
                self.reference(part).filter(|_| index % 2 == 1)
            else {
                text += part;
                continue;
            };
            text += self.values.0[*name].as_ref().ok_or_else(|| {
                Problem::invalid(
                    format!("${name} is not set, or is empty"),
                    format!("set it in the environment, or pass --var {name}=VALUE"),
                )
                .at(Some(&self.source.at(*line)))
            })?;
        }
        Ok(text)
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(text: &str) -> Result<Value, Problem> {
        let values = [
            ("N", Some("80")),
            ("ODD", Some("a: \"b\" #c\n$N")),
            ("UNSET", None),
        ];
        let values = Envsubst(
            values
                .map(|(name, value)| (name.to_owned(), value.map(str::to_owned)))
                .into(),
        );
        Ok(values
            .read(&SourceFile {
                file: "web.yaml".into(),
                text: text.into(),
            })?
            .remove(0)
            .value)
    }

    #[test]
    fn only_listed_names_are_filled_in_and_values_stay_whole() {
        for (text, expected) in [
            ("a: $N", json!({"a": 80})),
            ("a: '${N}'", json!({"a": "80"})),
            (
                "{value: ${N}, k$N: [x$N]}",
                json!({"value": "80", "k80": ["x80"]}),
            ),
            ("a: \"$ODD\" # $UNSET", json!({"a": "a: \"b\" #c\n$N"})),
            (
                "a: $HOME ${HOME} $NN $(N) ${N:-1} $$ $",
                json!({"a": "$HOME ${HOME} $NN $(N) ${N:-1} $$ $"}),
            ),
        ] {
            assert_eq!(read(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn an_unset_variable_is_named_with_its_line() {
        assert_eq!(
            read("a: $N\nb: x${UNSET}").unwrap_err().to_string(),
            "web.yaml:2: $UNSET is not set, or is empty"
        );
    }
}
