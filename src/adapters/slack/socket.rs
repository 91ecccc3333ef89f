//! Socket Mode. Slack hands a click to any one connected run, so that run relays it to the thread
//! where the owner reads it.

use std::time::Duration;

use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use tokio::time::{sleep, timeout};
use tokio_tungstenite::WebSocketStream;
use tokio_tungstenite::tungstenite::handshake::client::generate_key;
use tokio_tungstenite::tungstenite::protocol::{Message, Role};

use super::Slack;
use super::client::Fault;
use super::message::Address;
use super::reply::relay_of;
use crate::adapters::http::explain;

/// Slack pings far more often than this.
const IDLE_TIMEOUT: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_secs(1);
const MAX_PAUSE: Duration = Duration::from_secs(60);

type Socket = WebSocketStream<reqwest::Upgraded>;

impl Slack {
    /// One socket serves all of a run's steps: an app may have ten.
    pub(super) fn take_clicks(&self) {
        if self.0.client.credentials.app_token.is_some() {
            self.0
                .socket
                .get_or_init(|| tokio::spawn(self.clone().stay_connected()));
        }
    }

    pub(super) fn has_buttons(&self) -> bool {
        self.0
            .socket
            .get()
            .is_some_and(|socket| !socket.is_finished())
    }

    async fn stay_connected(self) {
        let mut pause = PAUSE;
        loop {
            let has_served = match self
                .connect()
                .await
                .inspect_err(|fault| self.0.client.warn(fault))
            {
                Ok(socket) => self.serve(socket).await,
                Err(fault) if fault.is_final() => return,
                Err(_) => false,
            };
            pause = if has_served {
                PAUSE
            } else {
                (pause * 2).min(MAX_PAUSE)
            };
            sleep(pause).await;
        }
    }

    /// Through the HTTP client, so that its proxy and its certificates hold here too.
    async fn connect(&self) -> Result<Socket, Fault> {
        let client = &self.0.client;
        let opened = client
            .call_as(
                client.credentials.app_token.as_ref(),
                "apps.connections.open",
                json!({}),
            )
            .await?;
        let url = opened["url"]
            .as_str()
            .unwrap_or_default()
            .replacen("ws", "http", 1);
        // The URL holds a ticket.
        let down = |error: reqwest::Error| {
            Fault::Down(format!("Socket Mode: {}", explain(&error.without_url())))
        };
        let request = client
            .http()?
            .get(url)
            .header("connection", "upgrade")
            .header("upgrade", "websocket");
        let response = request
            .header("sec-websocket-version", "13")
            .header("sec-websocket-key", generate_key())
            .send()
            .await
            .map_err(down)?;
        Ok(WebSocketStream::from_raw_socket(
            response.upgrade().await.map_err(down)?,
            Role::Client,
            None,
        )
        .await)
    }

    /// Whether Slack greeted the connection before it ended.
    async fn serve(&self, mut socket: Socket) -> bool {
        let mut is_greeted = false;
        while let Ok(Some(Ok(frame))) = timeout(IDLE_TIMEOUT, socket.next()).await {
            let Message::Text(text) = frame else { continue };
            let envelope: Value = serde_json::from_str(&text).unwrap_or_default();
            is_greeted |= envelope["type"] == "hello";
            if let Some(relay) = relay_of(&envelope["payload"]) {
                self.reply_later(
                    Address {
                        channel: relay.channel,
                        ts: relay.thread,
                    },
                    relay.text,
                );
            }
            let receipt = envelope
                .get("envelope_id")
                .map(|id| Message::text(json!({"envelope_id": id}).to_string()));
            let is_broken = match receipt {
                Some(receipt) => socket.send(receipt).await.is_err(),
                None => false,
            };
            if is_broken || envelope["type"] == "disconnect" {
                break;
            }
        }
        is_greeted
    }
}
