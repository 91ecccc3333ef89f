use std::fmt;

use serde::Serialize;

use super::{Cause, Outcome};

#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Place {
    pub file: String,
    pub line: u64,
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}", self.file, self.line)
    }
}

/// An error for people: what went wrong, where, and the remedy.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
pub struct Problem {
    #[serde(skip)]
    pub outcome: Outcome,
    #[serde(skip)]
    pub cause: Option<Cause>,
    pub message: String,
    pub help: String,
    #[serde(flatten)]
    pub place: Option<Place>,
}

impl Problem {
    pub fn new(outcome: Outcome, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self {
            outcome,
            cause: None,
            message: message.into(),
            help: help.into(),
            place: None,
        }
    }

    pub fn invalid(message: impl Into<String>, help: impl Into<String>) -> Self {
        Self::new(Outcome::Invalid, message, help)
    }

    /// A problem whose remedy is its cause's tip.
    pub fn caused(outcome: Outcome, cause: Cause, message: impl Into<String>) -> Self {
        Self {
            cause: Some(cause),
            ..Self::new(outcome, message, cause.tip())
        }
    }

    /// Keeps a place that is already known, as the more exact one.
    pub fn at(self, place: Option<&Place>) -> Self {
        Self {
            place: self.place.or_else(|| place.cloned()),
            ..self
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.place {
            Some(place) => write!(f, "{place}: {}", self.message),
            None => f.write_str(&self.message),
        }
    }
}

impl std::error::Error for Problem {}

/// The remedy for a misspelt name: the nearest known one, else the list of them.
pub fn did_you_mean<'a>(given: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    let known: Vec<&str> = known.into_iter().collect();
    let given = super::clip(&given.to_lowercase(), 100);
    let likeness = |name: &str| strsim::jaro_winkler(&given, &name.to_lowercase());
    match known
        .iter()
        .max_by(|a, b| likeness(a).total_cmp(&likeness(b)))
    {
        Some(nearest) if likeness(nearest) > 0.8 => format!("did you mean `{nearest}`?"),
        Some(_) => format!("use one of: {}", super::some_of(&known, 40)),
        None => "there are none to choose from".to_owned(),
    }
}
