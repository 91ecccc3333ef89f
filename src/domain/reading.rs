//! What an alarm showed, for reports.

use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Health {
    Healthy,
    Failing,
    NoData,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Reading {
    pub health: Health,
    /// The worst series' value, an SLO's percentage of bad points, or the number of alerts.
    pub value: Option<f64>,
    /// It may hold the source's own words.
    pub text: String,
}

impl Reading {
    pub fn of(value: f64, is_failing: bool, text: String) -> Self {
        Self {
            health: if is_failing {
                Health::Failing
            } else {
                Health::Healthy
            },
            value: Some(value),
            text,
        }
    }

    pub fn no_data(why: impl std::fmt::Display) -> Self {
        Self {
            health: Health::NoData,
            value: None,
            text: format!("no data ({why})"),
        }
    }
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct AlarmView {
    pub name: String,
    /// What healthy means, in words.
    pub limit: String,
    /// Why it cannot fail the step.
    pub ignored: Option<String>,
    pub before: Reading,
    /// The last one before the step ended or turned back.
    pub after: Option<Reading>,
}
