//! The servers that alarms are read from, each behind [`Source`].

mod alertmanager;
pub mod exposition;
mod prometheus;
mod server;
mod signalfx;
mod splunk;

use std::rc::Rc;

use async_trait::async_trait;

pub use self::prometheus::samples;
pub use self::server::Server;
use crate::config::{AlarmSpec, SourceKind};
use crate::decide::alarms::{Alert, Answer, Fault, FaultKind, Series};

#[async_trait(?Send)]
pub trait Source: std::fmt::Debug {
    async fn ask(&self, alarm: &AlarmSpec) -> Result<Answer, Fault>;
}

pub fn source(kind: SourceKind, server: Server) -> Rc<dyn Source> {
    match kind {
        SourceKind::Prometheus => Rc::new(prometheus::Prometheus(server)),
        SourceKind::Alertmanager => Rc::new(alertmanager::Alertmanager(server)),
        SourceKind::Splunk => Rc::new(splunk::Splunk(server)),
        SourceKind::SignalFx => Rc::new(signalfx::SignalFx(server)),
    }
}

/// `job=shop, zone=a`
fn label_of<'a>(labels: impl IntoIterator<Item = (&'a String, &'a serde_json::Value)>) -> String {
    let pairs = labels
        .into_iter()
        .filter_map(|(name, value)| Some(format!("{name}={}", value.as_str()?)));
    crate::domain::clip(&pairs.collect::<Vec<_>>().join(", "), 120)
}

fn number(value: &serde_json::Value) -> Option<f64> {
    value.as_f64().or_else(|| value.as_str()?.parse().ok())
}
