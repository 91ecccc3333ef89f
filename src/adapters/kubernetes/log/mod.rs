//! A container's whole log, once, over as many connections as it takes.

mod bookmark;

use std::time::Duration;

use bookmark::LogCursor;
use http_body_util::BodyExt;
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::client::LATER_DEADLINE;
use super::{ApiError, Call, Cluster};
use crate::adapters::http::encode;

/// A dead connection looks like a quiet task, so a quiet one is replaced.
const MAX_IDLE_TIMEOUT: Duration = Duration::from_secs(45);
/// Once the container has ended. The open stream is not just dropped: it may hold a file that has
/// since been rotated.
const LAST_IDLE_TIMEOUT: Duration = Duration::from_secs(2);
const PAUSE: Duration = Duration::from_secs(1);
/// How long the last reading is tried, after a passing failure and after any other.
const LAST_READ_TIMEOUT: Duration = Duration::from_secs(60);
const SHORT_LAST_READ_TIMEOUT: Duration = Duration::from_secs(3);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Writer {
    Running,
    Ended,
    /// It still runs, and only what it has written so far is wanted.
    GivenUp,
}

pub struct Log<'a> {
    cluster: &'a Cluster,
    path: String,
    bookmark: LogCursor,
}

impl<'a> Log<'a> {
    pub fn new(cluster: &'a Cluster, pod_path: &str, container: &str) -> Self {
        Self {
            cluster,
            path: format!("{pod_path}/log?container={container}&timestamps=true"),
            bookmark: LogCursor::default(),
        }
    }

    /// The error says why some of the log may be missing.
    pub async fn pass_on(
        mut self,
        writer: watch::Receiver<Writer>,
        mut sink: impl AsyncFnMut(Vec<u8>),
    ) -> Result<(), String> {
        let reach = async |wanted: fn(&Writer) -> bool| drop(writer.clone().wait_for(wanted).await);
        let stop = async || reach(|writer| *writer != Writer::Running).await;
        let silence = async || {
            tokio::select! {
                () = sleep(MAX_IDLE_TIMEOUT) => {}
                () = async { stop().await; sleep(LAST_IDLE_TIMEOUT).await } => {}
            }
        };
        while *writer.borrow() == Writer::Running {
            let is_wanted = || *writer.borrow() != Writer::GivenUp;
            if let Err(error) = self.read(true, &silence, is_wanted, &mut sink).await {
                tracing::debug!("the log broke off: {error}");
            }
            drop(tokio::time::timeout(PAUSE, stop()).await);
        }
        // A stream can end cleanly and early, so only a reading that began after the container's
        // end is known to be whole.
        let mut failing_since = None;
        while let Err(error) = self
            .read(
                false,
                &async || sleep(LATER_DEADLINE).await,
                || true,
                &mut sink,
            )
            .await
        {
            let is_worth_waiting = error.is_transient() && *writer.borrow() == Writer::Ended;
            if failing_since.get_or_insert_with(Instant::now).elapsed()
                >= if is_worth_waiting {
                    LAST_READ_TIMEOUT
                } else {
                    SHORT_LAST_READ_TIMEOUT
                }
            {
                return Err(format!("its end could not be read: {error}"));
            }
            sleep(PAUSE).await;
        }
        if self.bookmark.has_gap {
            Err("the node rotated it between two readings".to_owned())
        } else {
            Ok(())
        }
    }

    async fn read(
        &mut self,
        follow: bool,
        silence: &impl AsyncFn(),
        is_wanted: impl Fn() -> bool,
        sink: &mut impl AsyncFnMut(Vec<u8>),
    ) -> Result<(), ApiError> {
        let since = self
            .bookmark
            .since()
            .map(|since| format!("&sinceTime={}", encode(&format!("{since:.0}"))));
        let path = format!("{}&follow={follow}{}", self.path, since.unwrap_or_default());
        let call = Call::get(&path);
        let silent = || ApiError::Unreachable("the stream is silent".to_owned());
        let mut body = tokio::select! {
            response = self.cluster.open(&call, LATER_DEADLINE) => response?.into_body(),
            () = silence() => return Err(silent()),
        };
        let mut reading = self.bookmark.reading();
        while is_wanted() {
            let frame = tokio::select! {
                frame = body.frame() => frame.transpose()?,
                () = silence() => return Err(silent()),
            };
            let Some(frame) = frame else { break };
            let new = reading.take(frame.data_ref().map_or(&[][..], |data| data));
            if !new.is_empty() {
                sink(new).await;
            }
        }
        reading.complaint().map_or(Ok(()), |message| {
            Err(ApiError::Status { code: 200, message })
        })
    }
}
