//! The list-watches of one pod and of its events.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::task::{AbortHandle, JoinSet};

use super::list_watch::{ListWatch, Message};
use super::{ApiError, Cluster};
use crate::decide::verdict::{Change, Source};
use crate::domain::Moment;

const EVENTS: u64 = 0;
const POLLING_INTERVAL: Duration = Duration::from_secs(2);

pub enum PodUpdate {
    /// With the time that the read began, if it is a fresh one.
    Pod(Change, Option<Moment>),
    Events(Change),
    /// The pod cannot be read just now.
    Blind(ApiError),
}

/// Dropping it ends the list-watches.
pub struct PodWatch {
    cluster: Arc<Cluster>,
    namespace: String,
    name: String,
    messages: mpsc::Sender<(u64, Message)>,
    inbox: mpsc::Receiver<(u64, Message)>,
    tasks: JoinSet<()>,
    events: Option<AbortHandle>,
    pod: Option<AbortHandle>,
    pod_watch_id: u64,
}

impl PodWatch {
    pub fn start(cluster: Arc<Cluster>, namespace: &str, name: &str, uid: &str) -> Self {
        let ((messages, inbox), namespace, name) =
            (mpsc::channel(64), namespace.to_owned(), name.to_owned());
        let mut watch = Self {
            cluster,
            namespace,
            name,
            messages,
            inbox,
            tasks: JoinSet::new(),
            events: None,
            pod: None,
            pod_watch_id: EVENTS,
        };
        watch.events = Some(watch.spawn(EVENTS, Source::EventsOf(uid.to_owned())));
        watch.read_afresh();
        watch
    }

    pub fn read_afresh(&mut self) {
        self.pod_watch_id += 1;
        let list_watch = self.spawn(self.pod_watch_id, Source::Pod(self.name.clone()));
        if let Some(earlier) = self.pod.replace(list_watch) {
            earlier.abort();
        }
    }

    fn spawn(&mut self, id: u64, source: Source) -> AbortHandle {
        let cluster = self.cluster.clone();
        let namespace = self.namespace.clone();
        let messages = self.messages.clone();
        self.tasks.spawn(
            ListWatch {
                id,
                cluster,
                namespace,
                source,
                polling_interval: POLLING_INTERVAL,
                messages,
            }
            .run(),
        )
    }

    pub async fn next(&mut self) -> PodUpdate {
        while let Some((id, message)) = self.inbox.recv().await {
            match (id, message) {
                (EVENTS, Message::Listed(events, _)) => {
                    return PodUpdate::Events(Change::Listed(events));
                }
                (EVENTS, Message::Changed(change)) => return PodUpdate::Events(change),
                (EVENTS, Message::Failed(error, _)) if error.is_role_denial() => {
                    if let Some(events) = self.events.take() {
                        events.abort();
                    }
                    let context = &self.cluster.context;
                    self.cluster.console.warn(format!(
                        "the role in context {context} may not list events, so some causes are \
                         not seen"
                    ));
                }
                _ if id != self.pod_watch_id => {}
                (_, Message::Listed(pods, at)) => {
                    return PodUpdate::Pod(Change::Listed(pods), Some(at));
                }
                (_, Message::Changed(change)) => return PodUpdate::Pod(change, None),
                (_, Message::Failed(error, _)) => return PodUpdate::Blind(error),
            }
        }
        std::future::pending().await
    }
}
