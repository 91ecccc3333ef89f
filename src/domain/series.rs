//! Metrics as Prometheus has them, and the selectors that choose among them.

use std::fmt;

use regex::Regex;

use super::Labels;

const NAME: &str = r"^\s*([a-zA-Z_:][a-zA-Z0-9_:]*)\s*(?s:\{(.*)\})?\s*$";
const MATCHER: &str = r#"^\s*([a-zA-Z_][a-zA-Z0-9_]*)\s*(=~|!~|!=|=)\s*("(?:[^"\\]|\\.)*"|'[^']*'|`[^`]*`)\s*(?:,|$)"#;

/// One series at one time.
#[derive(Debug, Clone, PartialEq)]
pub struct Sample {
    pub name: String,
    pub labels: Labels,
    pub value: f64,
}

/// `http_requests_total{code=~"5.."}`
#[derive(Debug, Clone)]
pub struct SeriesSelector {
    pub name: String,
    /// As they were written, with their braces.
    written_matchers: String,
    matchers: Vec<Matcher>,
}

#[derive(Debug, Clone)]
struct Matcher {
    label: String,
    pattern: Regex,
    is_negated: bool,
}

impl SeriesSelector {
    /// `None` for anything else that PromQL allows, such as a function.
    pub fn parse(text: &str) -> Option<Self> {
        let parts = Regex::new(NAME).ok()?.captures(text)?;
        let mut rest = parts.get(2).map_or("", |inside| inside.as_str());
        let mut selector = Self {
            name: parts[1].to_owned(),
            written_matchers: if rest.is_empty() {
                String::new()
            } else {
                format!("{{{rest}}}")
            },
            matchers: Vec::new(),
        };
        let matcher = Regex::new(MATCHER).ok()?;
        while !rest.trim().is_empty() {
            let (whole, [label, operator, quoted]) = matcher.captures(rest)?.extract();
            let mut value = quoted[1..quoted.len() - 1].to_owned();
            if quoted.starts_with('"') {
                value = serde_json::from_str(quoted).ok()?;
            }
            if !operator.ends_with('~') {
                value = regex::escape(&value);
            }
            selector.matchers.push(Matcher {
                label: label.to_owned(),
                pattern: Regex::new(&format!("^(?s:{value})$")).ok()?,
                is_negated: operator.starts_with('!'),
            });
            rest = &rest[whole.len()..];
        }
        Some(selector)
    }

    pub fn renamed(&self, name: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            ..self.clone()
        }
    }

    /// As in Prometheus, a label that is absent is empty.
    pub fn matches(&self, sample: &Sample) -> bool {
        sample.name == self.name
            && self.matchers.iter().all(|matcher| {
                let value = sample.labels.get(&matcher.label).map_or("", String::as_str);
                matcher.pattern.is_match(value) != matcher.is_negated
            })
    }

    /// The labels that a series cannot match without.
    pub fn needed_labels(&self) -> impl Iterator<Item = &str> {
        let needed = self
            .matchers
            .iter()
            .filter(|matcher| matcher.pattern.is_match("") == matcher.is_negated);
        needed.map(|matcher| matcher.label.as_str())
    }
}

impl fmt::Display for SeriesSelector {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.name, self.written_matchers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_selector_matches_as_in_prometheus() {
        let labels = [("code", "503"), ("path", "/a,b}")]
            .map(|(key, value)| (key.to_owned(), value.to_owned()));
        let sample = Sample {
            name: "hits".to_owned(),
            labels: labels.into(),
            value: 1.0,
        };
        for (text, matches) in [
            ("hits", true),
            ("hit", false),
            (" hits { } ", true),
            (r#"hits{code=~"5.."}"#, true),
            (r#"hits{code=~"5|4.."}"#, false),
            (r#"hits{code="5.."}"#, false),
            (r#"hits{code=~"5\\d+", path='/a,b}',}"#, true),
            (r#"hits{code!~"2..|3..",zone=""}"#, true),
            (r#"hits{code!="503"}"#, false),
        ] {
            assert_eq!(
                SeriesSelector::parse(text).unwrap().matches(&sample),
                matches,
                "{text}"
            );
        }
    }

    #[test]
    fn a_query_is_no_selector() {
        for text in [
            "rate(hits[5m])",
            "a + b",
            "hits{code=500}",
            r#"hits{code=~"("}"#,
            r#"a{x="1"} / b{x="1"}"#,
            "",
        ] {
            assert!(SeriesSelector::parse(text).is_none(), "{text}");
        }
    }
}
