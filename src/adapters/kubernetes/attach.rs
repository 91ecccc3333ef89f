//! A container's standard input, over Kubernetes' WebSocket protocol. Each message starts with its
//! channel's number.
//!
//! kube makes the connection. Its `AttachedProcess` is not used: on a server that cannot close one
//! channel, it ends the input by closing the socket, and nothing confirms that all of it arrived.

use std::pin::Pin;
use std::time::Duration;

use futures::stream::BoxStream;
use futures::{Sink, SinkExt, StreamExt};
use serde_json::Value;
use tokio_tungstenite::tungstenite::{Error, Message};

use super::{ApiError, Call, Cluster};
use crate::adapters::http::explain;

/// The first version that can close one channel, and so end the input.
const PROTOCOL: &str = "v5.channel.k8s.io";
const STDIN: u8 = 0;
const STATUS: u8 = 3;
const CLOSE: u8 = 255;
const DEADLINE: Duration = Duration::from_secs(20);
/// The API server accepts the socket before it asks the node. These say that it got no further.
const NEVER_ATTACHED: [&str; 5] = [
    "unable to upgrade connection",
    "error dialing backend",
    "not running",
    "not found",
    "CONTAINER_EXITED",
];

pub struct StdinWriter(Pin<Box<dyn Sink<Message, Error = Error> + Send>>);
pub struct AttachStatus(BoxStream<'static, Result<Message, Error>>);

#[derive(Debug)]
pub enum AttachEnd {
    /// The runtime has passed on all of the input, or all that the container would take.
    Orderly,
    /// The container got neither bytes nor an end of file.
    NeverAttached(String),
    /// The container has seen an end of file, perhaps too early.
    Broken(String),
}

/// Only the input is attached. The output comes from the log, which also has what was written
/// before this.
pub async fn open(
    cluster: &Cluster,
    pod_path: &str,
    container: &str,
) -> Result<(StdinWriter, AttachStatus), ApiError> {
    let path = format!("{pod_path}/attach?container={container}&stdin=true");
    let connection = cluster.upgrade(&Call::get(&path), DEADLINE).await?;
    if !connection.supports_stream_close() {
        return Err(ApiError::Status {
            code: http::StatusCode::SWITCHING_PROTOCOLS.as_u16(),
            message: format!("the API server, or a proxy before it, does not speak {PROTOCOL}"),
        });
    }
    let (sink, stream) = connection.into_stream().split();
    Ok((StdinWriter(Box::pin(sink)), AttachStatus(stream.boxed())))
}

/// Each waits while the container does not read. A failure shows in the [`AttachStatus`], with its
/// reason.
impl StdinWriter {
    pub async fn write(&mut self, bytes: &[u8]) -> bool {
        self.0
            .send(Message::binary([&[STDIN], bytes].concat()))
            .await
            .is_ok()
    }

    pub async fn keep_alive(&mut self) -> bool {
        self.0.send(Message::Ping(Default::default())).await.is_ok()
    }

    pub async fn end(&mut self) -> bool {
        self.0
            .send(Message::binary(vec![CLOSE, STDIN]))
            .await
            .is_ok()
    }
}

impl AttachStatus {
    pub async fn closing(mut self) -> AttachEnd {
        loop {
            let message = match self.0.next().await {
                Some(Ok(Message::Binary(message))) => message,
                Some(Ok(Message::Close(_))) | None => {
                    return AttachEnd::Broken("the connection was closed".to_owned());
                }
                Some(Err(error)) => return AttachEnd::Broken(explain(&error)),
                Some(Ok(_)) => continue,
            };
            // A channel is greeted with an empty message.
            let [STATUS, status @ ..] = &message[..] else {
                continue;
            };
            let Ok(status) = serde_json::from_slice::<Value>(status) else {
                continue;
            };
            let said = status["message"].as_str().unwrap_or_default().to_owned();
            return match status["status"].as_str() {
                Some("Success") => AttachEnd::Orderly,
                _ if NEVER_ATTACHED.iter().any(|phrase| said.contains(phrase)) => {
                    AttachEnd::NeverAttached(said)
                }
                _ => AttachEnd::Broken(said),
            };
        }
    }
}
