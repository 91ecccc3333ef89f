//! One HTTP request to a pod, through the API server's port-forwarding.
//!
//! Unlike the API server's proxy, that passes network policies, and no error of the server's can be
//! taken for the pod's answer.

use std::time::Duration;

use bytes::Bytes;
use futures::{SinkExt, StreamExt};
use http::{HeaderMap, HeaderValue, Request, header};
use http_body_util::Empty;
use hyper_util::rt::TokioIo;
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream};
use tokio_tungstenite::tungstenite::Message;

use super::{ApiError, Call, ResolvedTarget};
use crate::adapters::http::{Answer, USER_AGENT, explain};

pub const NOT_LISTENING: &str = "nothing listens on that port";
const DATA: u8 = 0;
const ERROR: u8 = 1;
const DEADLINE: Duration = Duration::from_secs(15);
const BUFFER: usize = 64 << 10;

pub enum PodError {
    /// It says nothing about the pod.
    Api(ApiError),
    /// Nothing listens there, or it speaks no HTTP.
    NoAnswer(String),
}

pub struct PodRequest<'a> {
    pub pod: &'a str,
    pub port: u16,
    pub path: &'a str,
    pub headers: HeaderMap,
    /// How long the pod may take, once it is reached.
    pub timeout: Duration,
}

pub async fn get(target: &ResolvedTarget, request: PodRequest<'_>) -> Result<Answer, PodError> {
    let PodRequest {
        pod, port, timeout, ..
    } = request;
    let path = format!(
        "/api/v1/namespaces/{}/pods/{pod}/portforward?ports={port}",
        target.namespace
    );
    let connection = target
        .cluster
        .upgrade(&Call::get(&path), DEADLINE)
        .await
        .map_err(PodError::Api)?;
    let (ours, theirs) = tokio::io::duplex(BUFFER);
    let relaying = async {
        match relay(connection, theirs).await {
            Some(error) => Err(error),
            None => std::future::pending().await,
        }
    };
    let answer = tokio::select! {
        biased;
        failed = relaying => failed,
        answer = exchange(ours, request) => answer,
        () = tokio::time::sleep(timeout) => Err("it took too long".to_owned()),
    };
    answer.map_err(PodError::NoAnswer)
}

/// Each message starts with its channel's number, and the first of each channel names the port.
/// Returns what the node says has gone wrong, unless the pod has begun to answer.
async fn relay(connection: kube::client::Connection, mut pipe: DuplexStream) -> Option<String> {
    let mut socket = connection.into_stream();
    let (mut is_greeted, mut has_answered) = (false, false);
    let mut buffer = vec![0; BUFFER];
    loop {
        let message = tokio::select! {
            message = socket.next() => message?.ok()?,
            Ok(length @ 1..) = pipe.read(&mut buffer) => {
                // If this fails, the node's reason is still to be read.
                drop(socket.send(Message::binary([&[DATA], &buffer[..length]].concat())).await);
                continue;
            }
        };
        let Message::Binary(message) = message else {
            continue;
        };
        match &message[..] {
            [DATA, ..] if !is_greeted => is_greeted = true,
            [DATA, data @ ..] => {
                has_answered = true;
                pipe.write_all(data).await.ok()?;
            }
            [ERROR, said @ ..] if said.len() > 2 && !has_answered => {
                let said = String::from_utf8_lossy(said);
                let is_refused = said.to_lowercase().contains("connection refused");
                return Some(if is_refused {
                    NOT_LISTENING.to_owned()
                } else {
                    said.into_owned()
                });
            }
            _ => {}
        }
    }
}

async fn exchange(pipe: DuplexStream, asked: PodRequest<'_>) -> Result<Answer, String> {
    let mut request = Request::get(asked.path)
        .header(header::HOST, format!("localhost:{}", asked.port))
        .header(header::USER_AGENT, HeaderValue::from_static(USER_AGENT))
        .body(Empty::<Bytes>::new())
        .map_err(|error| explain(&error))?;
    request.headers_mut().extend(asked.headers);
    let (mut sender, connection) = hyper::client::conn::http1::handshake(TokioIo::new(pipe))
        .await
        .map_err(|error| explain(&error))?;
    let asking = async move {
        Answer::read(
            sender
                .send_request(request)
                .await
                .map_err(|error| explain(&error))?,
        )
        .await
    };
    // The connection only has to be driven: its faults reach the request.
    let driving = async {
        drop(connection.await);
        std::future::pending().await
    };
    tokio::select! {
        answer = asking => answer,
        never = driving => never,
    }
}
