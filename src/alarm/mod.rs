//! Alarms: a [`Source`] answers, `judge` reads the answer, the `board` decides what counts, and [`Alarms`] keeps time.

mod alertmanager;
mod board;
mod judge;
mod prometheus;
mod server;
mod signalfx;
mod splunk;
mod watch;

use std::rc::Rc;

use async_trait::async_trait;
pub use watch::Alarms;

use self::server::Server;
use crate::config::{AlarmSpec, SourceKind};

#[async_trait(?Send)]
trait Source: std::fmt::Debug {
    async fn ask(&self, alarm: &AlarmSpec) -> Result<Answer, Fault>;
}

fn source(kind: SourceKind, server: Server) -> Rc<dyn Source> {
    match kind {
        SourceKind::Prometheus => Rc::new(prometheus::Prometheus(server)),
        SourceKind::Alertmanager => Rc::new(alertmanager::Alertmanager(server)),
        SourceKind::Splunk => Rc::new(splunk::Splunk(server)),
        SourceKind::SignalFx => Rc::new(signalfx::SignalFx(server)),
    }
}

#[derive(Debug, Clone, PartialEq)]
enum Answer {
    Series(Vec<Series>),
    Alerts(Vec<Alert>),
}

#[derive(Debug, Clone, Default, PartialEq)]
struct Series {
    label: String,
    /// Oldest first.
    points: Vec<f64>,
}

#[derive(Debug, Clone, PartialEq)]
struct Alert {
    fingerprint: String,
    name: String,
    /// Neither silenced nor inhibited.
    is_active: bool,
    is_dry_run: bool,
}

#[derive(Debug, Clone, PartialEq)]
struct Fault {
    kind: FaultKind,
    message: String,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum FaultKind {
    Query,
    Credentials,
    /// Nothing of this kind answers there.
    Address,
    /// Asking again may help.
    Unavailable,
}

impl FaultKind {
    fn because(self, message: impl Into<String>) -> Fault {
        Fault {
            kind: self,
            message: message.into(),
        }
    }
}

/// `job=shop, zone=a`
fn label_of<'a>(labels: impl IntoIterator<Item = (&'a String, &'a serde_json::Value)>) -> String {
    let pairs = labels
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?)));
    crate::model::clip(&pairs.collect::<Vec<_>>().join(", "), 120)
}

fn number(value: &serde_json::Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
