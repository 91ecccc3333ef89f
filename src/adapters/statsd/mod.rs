use std::net::{Ipv4Addr, Ipv6Addr, ToSocketAddrs, UdpSocket};
use std::sync::Mutex;
use std::time::Duration;

use anyhow::Context;
use cadence::{Counted, MetricBuilder, StatsdClient, Timed, UdpMetricSink};
use tokio::task::JoinHandle;

use crate::adapters::runner::{Console, env, lock};

/// Only the look-up of the server's name can take any time.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(2);

/// A timer, or with no duration a count of one.
#[derive(Debug, Clone)]
pub struct Metric {
    pub name: String,
    pub duration: Option<Duration>,
    pub tags: Vec<(&'static str, String)>,
}

/// StatsD with tags, sent in the background to STATSD_ADDR.
pub struct Metrics {
    address: Option<String>,
    console: Console,
    sending: Mutex<Vec<JoinHandle<()>>>,
}

impl Metrics {
    pub fn from_env(console: Console) -> Self {
        Self {
            address: env("STATSD_ADDR"),
            console,
            sending: Mutex::default(),
        }
    }

    pub fn is_on(&self) -> bool {
        self.address.is_some()
    }

    pub fn send(&self, metrics: Vec<Metric>) {
        let Some(address) = self.address.clone() else {
            return;
        };
        let console = self.console.clone();
        lock(&self.sending).push(tokio::task::spawn_blocking(move || {
            if let Err(error) = send(&address, &metrics) {
                console.warn(format!("cannot send metrics to {address}: {error}"));
            }
        }));
    }

    pub async fn flush(&self) {
        let sending = std::mem::take(&mut *lock(&self.sending));
        if tokio::time::timeout(FLUSH_TIMEOUT, futures::future::join_all(sending))
            .await
            .is_err()
        {
            self.console
                .warn("the metrics were not sent: STATSD_ADDR does not resolve");
        }
    }
}

fn send(address: &str, metrics: &[Metric]) -> anyhow::Result<()> {
    let server = address
        .trim_start_matches("udp://")
        .to_socket_addrs()?
        .min_by_key(|found| found.is_ipv6())
        .context("it has no address")?;
    let socket = if server.is_ipv6() {
        UdpSocket::bind((Ipv6Addr::UNSPECIFIED, 0))
    } else {
        UdpSocket::bind((Ipv4Addr::UNSPECIFIED, 0))
    }?;
    let client = StatsdClient::from_sink("", UdpMetricSink::from(server, socket)?);
    for metric in metrics {
        // These characters would end the tag, or the metric.
        let tags: Vec<_> = metric
            .tags
            .iter()
            .map(|(key, value)| (*key, value.replace([',', '|', '#', '\n', ' '], "_")))
            .collect();
        match metric.duration {
            Some(duration) => send_tagged(client.time_with_tags(&metric.name, duration), &tags)?,
            None => send_tagged(client.count_with_tags(&metric.name, 1), &tags)?,
        }
    }
    Ok(())
}

fn send_tagged<'a, T: cadence::Metric + From<String>>(
    metric: MetricBuilder<'a, '_, T>,
    tags: &'a [(&str, String)],
) -> cadence::MetricResult<()> {
    tags.iter()
        .fold(metric, |metric, (key, value)| metric.with_tag(key, value))
        .try_send()
        .map(drop)
}
