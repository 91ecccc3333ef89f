//! A container's standard input, over Kubernetes' WebSocket protocol. Each message starts with its channel's number.

use std::time::Duration;

use futures::stream::{SplitSink, SplitStream};
use futures::{SinkExt, StreamExt};
use hyper::upgrade::Upgraded;
use hyper_util::rt::TokioIo;
use serde_json::Value;
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::{ApiError, Call, Cluster};
use crate::adapters::http::explain;

/// The first version that can close one channel, and so end the input. Kubernetes has served it since 1.30.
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

type Socket = WebSocketStream<TokioIo<Upgraded>>;

pub struct Inlet(SplitSink<Socket, Message>);
pub struct Receipt(SplitStream<Socket>);

#[derive(Debug)]
pub enum Closing {
    /// The runtime has passed on all of the input, or all that the container would take.
    Orderly,
    /// The container got neither bytes nor an end of file.
    NeverAttached(String),
    /// The container has seen an end of file, perhaps too early.
    Broken(String),
}

/// Only the input is attached. The output comes from the log, which also has what was written before this.
pub async fn open(
    cluster: &Cluster,
    pod_path: &str,
    container: &str,
) -> Result<(Inlet, Receipt), ApiError> {
    let (path, key) = (
        format!("{pod_path}/attach?container={container}&stdin=true"),
        generate_key(),
    );
    let headers = [
        ("connection", "Upgrade"),
        ("upgrade", "websocket"),
        ("sec-websocket-version", "13"),
        ("sec-websocket-key", &key),
        ("sec-websocket-protocol", PROTOCOL),
    ];
    let response = cluster
        .respond(
            &Call {
                headers: &headers,
                ..Call::get(&path)
            },
            DEADLINE,
        )
        .await?;
    if response
        .headers()
        .get("sec-websocket-protocol")
        .is_none_or(|chosen| chosen != PROTOCOL)
    {
        let message = format!("the API server, or a proxy before it, does not speak {PROTOCOL}");
        return Err(ApiError::Status {
            code: response.status().as_u16(),
            message,
        });
    }
    let upgraded = cluster
        .within(DEADLINE, async {
            hyper::upgrade::on(response)
                .await
                .map_err(kube::Error::HyperError)
        })
        .await?;
    let (sink, stream) =
        WebSocketStream::from_raw_socket(TokioIo::new(upgraded), Role::Client, None)
            .await
            .split();
    Ok((Inlet(sink), Receipt(stream)))
}

/// Each waits while the container does not read. A failure shows in the [`Receipt`], with its reason.
impl Inlet {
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

impl Receipt {
    pub async fn closing(mut self) -> Closing {
        loop {
            let message = match self.0.next().await {
                Some(Ok(Message::Binary(message))) => message,
                Some(Ok(Message::Close(_))) | None => {
                    return Closing::Broken("the connection was closed".to_owned());
                }
                Some(Err(error)) => return Closing::Broken(explain(&error)),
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
                Some("Success") => Closing::Orderly,
                _ if NEVER_ATTACHED.iter().any(|phrase| said.contains(phrase)) => {
                    Closing::NeverAttached(said)
                }
                _ => Closing::Broken(said),
            };
        }
    }
}
