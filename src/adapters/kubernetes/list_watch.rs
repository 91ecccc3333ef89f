//! Keeps one collection flowing: list, then watch, and list again after any break.
//!
//! kube's own watcher notices a silent connection only after five minutes, and cannot fall back to
//! polling.

use std::sync::Arc;
use std::time::Duration;

use http_body_util::BodyExt;
use serde::Deserialize;
use serde_json::value::RawValue;
use tokio::sync::mpsc;
use tokio::time::{Instant, sleep, sleep_until};

use super::client::{FIRST_DEADLINE, LATER_DEADLINE};
use super::{ApiError, Call, Cluster, page};
use crate::adapters::http::{encode, pauses};
use crate::adapters::runner::clock;
use crate::decide::verdict::objects::Meta;
use crate::decide::verdict::{Change, Object, Source};
use crate::domain::{Kind, Moment};

/// The server ends each watch after this long. One that outlasts it by `GRACE` has gone silent.
const WATCH_SECONDS: u64 = 12;
const GRACE: Duration = Duration::from_secs(4);
const PAGE_SIZE: usize = 500;

pub(super) enum Message {
    /// With the time that the read began.
    Listed(Vec<Object>, Moment),
    Changed(Change),
    /// With the verb that failed.
    Failed(ApiError, &'static str),
}

pub(super) struct ListWatch {
    pub id: u64,
    pub cluster: Arc<Cluster>,
    pub namespace: String,
    pub source: Source,
    pub polling_interval: Duration,
    pub messages: mpsc::Sender<(u64, Message)>,
}

#[derive(Deserialize)]
struct WatchEvent<'a> {
    r#type: &'a str,
    #[serde(borrow)]
    object: &'a RawValue,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct PartialObject {
    metadata: Meta,
    code: u16,
}

fn unreadable(error: serde_json::Error) -> ApiError {
    ApiError::Unreachable(format!("the API server's answer cannot be read: {error}"))
}

impl ListWatch {
    pub async fn run(self) {
        let (mut may_list, mut may_watch) = (true, true);
        let mut deadline = FIRST_DEADLINE;
        let mut backoff = pauses(usize::MAX);
        loop {
            let (began, at) = (Instant::now(), clock::now());
            let listed = if may_list {
                self.list(deadline).await
            } else {
                self.get(deadline).await
            };
            let version = match listed {
                Ok((objects, version)) => {
                    if !self.send(Message::Listed(objects, at)).await {
                        return;
                    }
                    version
                }
                Err(error) if !error.is_transient() && self.is_of_absent_rollouts().await => {
                    self.send(Message::Listed(Vec::new(), at)).await;
                    return;
                }
                Err(error) if error.is(403) && may_list && self.source.name().is_some() => {
                    may_list = false;
                    may_watch = false;
                    continue;
                }
                Err(error) => {
                    self.send(Message::Failed(
                        error,
                        if may_list { "list" } else { "get" },
                    ))
                    .await;
                    may_list = true;
                    may_watch = true;
                    deadline = if deadline == FIRST_DEADLINE {
                        LATER_DEADLINE
                    } else {
                        FIRST_DEADLINE
                    };
                    sleep(backoff.next().unwrap_or(GRACE).min(GRACE)).await;
                    continue;
                }
            };
            deadline = FIRST_DEADLINE;
            if may_watch {
                let error = self.watch(version).await;
                tracing::debug!("the watch of {} broke: {error}", self.path());
                may_watch = !error.is(403) && !error.is(405);
            }
            if !may_watch {
                self.cluster.console.warn(format!(
                    "the role in context {} may not watch, so mfd polls; grant it `watch` for a \
                     quicker verdict",
                    self.cluster.context
                ));
            }
            // Watches that keep breaking must not turn into a storm of lists, which cost the server
            // far more.
            if !may_watch || began.elapsed().as_secs() >= WATCH_SECONDS {
                backoff = pauses(usize::MAX);
            }
            let pause = backoff
                .next()
                .unwrap_or(GRACE)
                .clamp(Duration::from_secs(1), GRACE);
            sleep_until(
                began
                    + if may_watch {
                        pause
                    } else {
                        self.polling_interval
                    },
            )
            .await;
        }
    }

    /// A selector covers Argo Rollouts unless the cluster was seen to lack them.
    async fn is_of_absent_rollouts(&self) -> bool {
        let is_selected = matches!(
            &self.source,
            Source::Workloads { resource, labels: Some(_), .. }
                if resource.kind == Kind::ArgoRollout
        );
        is_selected
            && self
                .cluster
                .serves(&self.source.resource(), FIRST_DEADLINE)
                .await
                == Ok(false)
    }

    async fn send(&self, message: Message) -> bool {
        self.messages.send((self.id, message)).await.is_ok()
    }

    fn path(&self) -> String {
        self.source.resource().path(&self.namespace)
    }

    fn query(&self) -> String {
        let labels = self
            .source
            .labels()
            .map(|labels| format!("labelSelector={}&", encode(labels)));
        let fields = self
            .source
            .fields()
            .map(|fields| format!("fieldSelector={}&", encode(&fields)));
        format!(
            "{}?{}{}",
            self.path(),
            labels.unwrap_or_default(),
            fields.unwrap_or_default()
        )
    }

    async fn list(&self, deadline: Duration) -> Result<(Vec<Object>, String), ApiError> {
        let mut objects = Vec::new();
        let mut next = String::new();
        loop {
            let path = format!(
                "{}limit={PAGE_SIZE}&continue={}",
                self.query(),
                encode(&next)
            );
            let json = self.cluster.get_compressed(&path, deadline).await?;
            let page = page::read(json, |item| {
                objects.push(self.source.parse(item)?);
                Ok(())
            })
            .map_err(unreadable)?;
            next = page.r#continue;
            if next.is_empty() {
                return Ok((objects, page.resource_version));
            }
        }
    }

    async fn get(&self, deadline: Duration) -> Result<(Vec<Object>, String), ApiError> {
        match self
            .cluster
            .send(
                &Call::get(&format!(
                    "{}/{}",
                    self.path(),
                    self.source.name().unwrap_or_default()
                )),
                deadline,
            )
            .await
        {
            Ok(bytes) => Ok((
                vec![
                    self.source
                        .parse(&String::from_utf8_lossy(&bytes))
                        .map_err(unreadable)?,
                ],
                String::new(),
            )),
            Err(error) if error.is(404) => Ok(Default::default()),
            Err(error) => Err(error),
        }
    }

    /// Runs until something breaks.
    async fn watch(&self, mut version: String) -> ApiError {
        loop {
            let began = Instant::now();
            if let Err(error) = self
                .watch_once(
                    &mut version,
                    began + Duration::from_secs(WATCH_SECONDS) + GRACE,
                )
                .await
            {
                return error;
            }
            // A proxy that ends every watch at once must not cause a storm of requests.
            sleep_until(began + Duration::from_secs(1)).await;
        }
    }

    async fn watch_once(&self, version: &mut String, silent_at: Instant) -> Result<(), ApiError> {
        let path = format!(
            "{}watch=1&allowWatchBookmarks=true&timeoutSeconds={WATCH_SECONDS}&resourceVersion={}",
            self.query(),
            encode(version)
        );
        let response = self.cluster.open(&Call::get(&path), FIRST_DEADLINE).await?;
        let mut body = response.into_body();
        let mut pending = Vec::new();
        let next_frame = async |body: &mut kube::client::Body| {
            let left = silent_at
                .saturating_duration_since(Instant::now())
                .max(Duration::from_secs(1));
            self.cluster
                .within(left, async { body.frame().await.transpose() })
                .await
        };
        while let Some(frame) = next_frame(&mut body).await? {
            pending.extend_from_slice(frame.data_ref().map_or(&[][..], |data| data));
            let whole = pending
                .iter()
                .rposition(|byte| *byte == b'\n')
                .map_or(0, |end| end + 1);
            for line in pending[..whole]
                .split(|byte| *byte == b'\n')
                .filter(|line| !line.is_empty())
            {
                if let Some(change) = self.read_notice(line, version)? {
                    self.send(Message::Changed(change)).await;
                }
            }
            pending.drain(..whole);
        }
        Ok(())
    }

    fn read_notice(&self, line: &[u8], version: &mut String) -> Result<Option<Change>, ApiError> {
        // Most notices are changes, spelt as the API server always does. Taking those apart by hand
        // spares a pass over the object.
        let change = str::from_utf8(line).ok().and_then(|line| {
            line.strip_prefix(r#"{"type":"MODIFIED","object":"#)?
                .strip_suffix('}')
        });
        if let Some(object) = change.and_then(|json| self.source.parse(json).ok()) {
            version.clone_from(&object.meta().resource_version);
            return Ok(Some(Change::Put(object)));
        }
        let notice: WatchEvent<'_> = serde_json::from_slice(line).map_err(unreadable)?;
        let json = notice.object.get();
        if matches!(notice.r#type, "ERROR" | "BOOKMARK") {
            let bare: PartialObject = serde_json::from_str(json).map_err(unreadable)?;
            *version = bare.metadata.resource_version;
            return if notice.r#type == "ERROR" {
                Err(ApiError::from_status(bare.code, json.as_bytes()))
            } else {
                Ok(None)
            };
        }
        let object = self.source.parse(json).map_err(unreadable)?;
        version.clone_from(&object.meta().resource_version);
        Ok(Some(if notice.r#type == "DELETED" {
            Change::Deleted(object)
        } else {
            Change::Put(object)
        }))
    }
}
