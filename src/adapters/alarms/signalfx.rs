//! SignalFlow programs, run over a window that has passed so that their stream ends.

use std::collections::BTreeMap;

use async_trait::async_trait;
use jiff::Timestamp;
use reqwest::Method;
use serde_json::Value;

use super::{Answer, Fault, FaultKind, Series, Server, Source, label_of, number};
use crate::config::AlarmSpec;

#[derive(Debug)]
pub(super) struct SignalFx(pub Server);

#[async_trait(?Send)]
impl Source for SignalFx {
    async fn ask(&self, alarm: &AlarmSpec) -> Result<Answer, Fault> {
        let stop = Timestamp::now().as_millisecond();
        let span = [
            ("start", stop - alarm.window.as_millis() as i64),
            ("stop", stop),
        ];
        let request = self
            .0
            .request(Method::POST, "/v2/signalflow/execute")
            .query(&span)
            .query(&[("immediate", true)]);
        let stream = self
            .0
            .text(
                request
                    .header("content-type", "text/plain")
                    .body(alarm.query.clone()),
            )
            .await?;
        series(&stream)
            .map(Answer::Series)
            .map_err(|fault| fault.kind.because(self.0.quote(&fault.message)))
    }
}

/// The name and the data of a server-sent event.
fn event(block: &str) -> (&str, Value) {
    let field = |name: &'static str| {
        block
            .lines()
            .filter_map(move |line| line.strip_prefix(name))
            .map(str::trim)
    };
    (
        field("event:").next().unwrap_or_default(),
        serde_json::from_str(&field("data:").collect::<Vec<_>>().join("\n")).unwrap_or_default(),
    )
}

fn series(stream: &str) -> Result<Vec<Series>, Fault> {
    let id_of = |item: &Value| item["tsId"].as_str().unwrap_or_default().to_owned();
    let mut labels = BTreeMap::new();
    let mut points = BTreeMap::<String, BTreeMap<Option<i64>, f64>>::new();
    for (name, data) in stream.replace("\r\n", "\n").split("\n\n").map(event) {
        match (name, data["event"].as_str()) {
            ("metadata", _) => {
                let dimensions = data["properties"]
                    .as_object()
                    .into_iter()
                    .flatten()
                    .filter(|(name, _)| !name.starts_with("sf_"));
                labels.insert(id_of(&data), label_of(dimensions));
            }
            ("data", _) => {
                // A null is an interval whose data has not come.
                for (item, value) in data["data"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter_map(|item| Some((item, number(&item["value"])?)))
                {
                    points
                        .entry(id_of(item))
                        .or_default()
                        .insert(data["logicalTimestampMs"].as_i64(), value);
                }
            }
            ("error", _) => return Err(FaultKind::Query.because(format!("signalfx says: {data}"))),
            ("control-message", Some("CHANNEL_ABORT")) => {
                return Err(FaultKind::Unavailable
                    .because(format!("signalfx gave up: {}", data["abortInfo"])));
            }
            ("control-message", Some("END_OF_CHANNEL")) => {
                let whole = points.into_iter().map(|(id, points)| Series {
                    label: labels.remove(&id).unwrap_or_default(),
                    points: points.into_values().collect(),
                });
                return Ok(whole.collect());
            }
            _ => {}
        }
    }
    Err(FaultKind::Unavailable.because("signalfx's stream was cut short"))
}
