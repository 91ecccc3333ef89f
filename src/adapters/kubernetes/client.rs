use std::io::{BufReader, Read};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use bytes::{Buf, Bytes};
use flate2::bufread::GzDecoder;

use futures::future::OptionFuture;
use http::{HeaderMap, Method, Request, Response, StatusCode, header};
use http_body_util::BodyExt;
use jiff::{SignedDuration, Timestamp};
use kube::client::{Body, Connection, UpgradeConnectionError};
use serde_json::Value;
use tokio::time::{Instant, sleep, sleep_until, timeout};

use super::health::Health;
use super::identity::Identity;
use super::{Access, ApiError, Call, masked_client};
use crate::adapters::runner::{Console, lock};
use crate::domain::clip;
use crate::domain::time::format_duration;

/// A pooled connection can be dead without a sign, so the first try is given up quickly.
pub(super) const FIRST_DEADLINE: Duration = Duration::from_secs(8);
/// A write may wait 10 s for an admission webhook.
const FIRST_WRITE_DEADLINE: Duration = Duration::from_secs(15);
pub(super) const LATER_DEADLINE: Duration = Duration::from_secs(30);

pub struct Cluster {
    pub context: String,
    pub default_namespace: String,
    pub(super) config: Mutex<kube::Config>,
    pub(super) identity: Option<Identity>,
    access: Arc<Access>,
    pub(super) console: Console,
    /// Dropped after a failure: a new one has new connections, and runs its credential plugin
    /// again.
    client: tokio::sync::Mutex<Option<kube::Client>>,
    /// The API server's clock less ours.
    skew: Mutex<SignedDuration>,
    health: Mutex<Health>,
}

impl Cluster {
    pub(super) fn new(
        context: String,
        config: kube::Config,
        identity: Option<Identity>,
        access: Arc<Access>,
        console: Console,
    ) -> Self {
        let default_namespace = config.default_namespace.clone();
        Self {
            context,
            default_namespace,
            config: Mutex::new(config),
            identity,
            access,
            console,
            client: tokio::sync::Mutex::default(),
            skew: Mutex::default(),
            health: Mutex::default(),
        }
    }

    /// It has not answered for some seconds.
    pub fn is_down(&self) -> bool {
        lock(&self.health).is_down(Instant::now())
    }

    /// Up to a second behind, since HTTP dates have whole seconds.
    pub fn time(&self) -> Timestamp {
        Timestamp::now()
            .saturating_add(*lock(&self.skew))
            .unwrap_or_else(|_| Timestamp::now())
    }

    async fn client(&self) -> Result<kube::Client, ApiError> {
        let mut slot = self.client.lock().await;
        if let Some(client) = &*slot {
            return Ok(client.clone());
        }
        let mut config = lock(&self.config).clone();
        // kube's own retries can take minutes, unseen.
        config.default_retry = false;
        // A task may leave its input unread for any time. Every other write has mfd's own deadline.
        config.write_timeout = None;
        config.headers.push((
            header::USER_AGENT,
            header::HeaderValue::from_static(crate::adapters::http::USER_AGENT),
        ));
        let console = self.console.clone();
        let build = || masked_client::build(config, console).map_err(ApiError::from);
        let built = timeout(2 * LATER_DEADLINE, tokio::task::spawn_blocking(build)).await;
        let client = built.ok().and_then(Result::ok).ok_or_else(|| {
            ApiError::Credentials("the credential plugin did not finish".to_owned())
        })??;
        Ok(slot.insert(client).clone())
    }

    pub(super) async fn reconnect(&self) {
        *self.client.lock().await = None;
    }

    async fn renew_credentials(&self) {
        match &self.identity {
            Some(identity) => identity.forget().await,
            // Something else may have written a new token to the file.
            None => {
                if let Ok((_, config)) = self.access.load(Some(&self.context), &self.console) {
                    lock(&self.config).auth_info = config.auth_info;
                }
            }
        }
        self.reconnect().await;
    }

    /// Waits for as long as the API server has asked to be left alone.
    async fn prepare(&self, call: &Call<'_>) -> Result<Request<Vec<u8>>, ApiError> {
        let backoff_until = lock(&self.health).backoff_until();
        OptionFuture::from(backoff_until.map(sleep_until)).await;
        let mut request = Request::builder()
            .method(&call.method)
            .uri(call.path)
            .header(header::ACCEPT, call.accept);
        if let Some(identity) = &self.identity {
            request = request.header(
                header::AUTHORIZATION,
                format!("Bearer {}", identity.token().await?.expose()),
            );
        }

        if call.accepts_gzip {
            request = request.header(header::ACCEPT_ENCODING, "gzip");
        }
        if call.body.is_some() {
            request = request.header(header::CONTENT_TYPE, call.content_type);
        }
        let body = call
            .body
            .map(Value::to_string)
            .unwrap_or_default()
            .into_bytes();
        request.body(body).map_err(|error| ApiError::Status {
            code: 400,
            message: error.to_string(),
        })
    }

    async fn send_once(
        &self,
        call: &Call<'_>,
        deadline: Duration,
    ) -> Result<Response<Body>, ApiError> {
        let request = self.prepare(call).await?.map(Body::from);
        let client = self.client().await?;
        let (parts, body) = self
            .within(deadline, client.send(request))
            .await?
            .into_parts();
        tracing::debug!(
            "{} {} {}: {}",
            self.context,
            call.method,
            clip(call.path, 300),
            parts.status
        );
        if let Some(date) = parts.headers.get(header::DATE).and_then(|date| {
            jiff::fmt::rfc2822::DateTimeParser::new()
                .parse_timestamp(date.as_bytes())
                .ok()
        }) {
            *lock(&self.skew) = date.duration_since(Timestamp::now());
        }
        if parts.status.is_success() {
            lock(&self.health).allow(call.permission());
            return Ok(Response::from_parts(parts, body));
        }
        let body = self.within(deadline, body.collect()).await?.to_bytes();
        let mut text = Vec::new();
        // The status says enough if the text is damaged.
        drop(decoded(&parts.headers, body).read_to_end(&mut text));
        Err(self.read_failure(call, &parts, &text))
    }

    fn read_failure(&self, call: &Call<'_>, head: &http::response::Parts, body: &[u8]) -> ApiError {
        let mut health = lock(&self.health);
        let now = Instant::now();
        if let Some(seconds) = head
            .headers
            .get(header::RETRY_AFTER)
            .and_then(|seconds| seconds.to_str().ok()?.parse().ok())
        {
            health.back_off(Duration::from_secs(seconds), now);
        }
        if matches!(
            head.status,
            StatusCode::BAD_GATEWAY | StatusCode::SERVICE_UNAVAILABLE
        ) {
            health.went_down(now);
        }
        let error = ApiError::from_status(head.status.as_u16(), body);
        let is_own =
            serde_json::from_slice::<Value>(body).is_ok_and(|status| status["kind"] == "Status");
        if is_own {
            error
        } else {
            health.weigh_foreign(error, &call.permission())
        }
    }

    /// Returns once the headers have come.
    pub(super) async fn open(
        &self,
        call: &Call<'_>,
        deadline: Duration,
    ) -> Result<Response<Body>, ApiError> {
        self.with_fresh_credentials(call, || self.send_once(call, deadline))
            .await
    }

    /// Opens a WebSocket.
    pub(super) async fn upgrade(
        &self,
        call: &Call<'_>,
        deadline: Duration,
    ) -> Result<Connection, ApiError> {
        self.with_fresh_credentials(call, || self.upgrade_once(call, deadline))
            .await
    }

    async fn upgrade_once(
        &self,
        call: &Call<'_>,
        deadline: Duration,
    ) -> Result<Connection, ApiError> {
        let request = self.prepare(call).await?;
        let client = self.client().await?;
        // A refusal is an answer, and must not count as an outage.
        let exchange = async {
            let (code, message) = match client.connect(request).await {
                Ok(connection) => return Ok(Ok(connection)),
                Err(kube::Error::Api(status)) => (status.code, clip(&status.message, 2000)),
                Err(kube::Error::UpgradeConnection(UpgradeConnectionError::ProtocolSwitch(
                    status,
                ))) => (
                    status.as_u16(),
                    "the API server, or a proxy before it, opened no WebSocket".to_owned(),
                ),
                Err(error) => return Err(error),
            };
            Ok(Err(ApiError::Status { code, message }))
        };
        let answer = self.within(deadline, exchange).await?;
        match &answer {
            Ok(_) => {
                tracing::debug!("{} WebSocket {}: open", self.context, call.path);
                lock(&self.health).allow(call.permission());
            }
            Err(error) => tracing::debug!("{} WebSocket {}: {error}", self.context, call.path),
        }
        answer
    }

    /// After a 401, renews the credentials and tries once more.
    async fn with_fresh_credentials<T, F: Future<Output = Result<T, ApiError>>>(
        &self,
        call: &Call<'_>,
        attempt: impl Fn() -> F,
    ) -> Result<T, ApiError> {
        let result = match attempt().await {
            Err(error) if error.is(401) => {
                self.renew_credentials().await;
                attempt().await
            }
            other => other,
        };
        result.map_err(|error| lock(&self.health).weigh(error, call.permission(), Instant::now()))
    }

    pub(super) async fn within<T>(
        &self,
        deadline: Duration,
        exchange: impl Future<Output = kube::Result<T>>,
    ) -> Result<T, ApiError> {
        let silent = || {
            ApiError::Unreachable(format!(
                "the API server did not answer within {} s",
                deadline.as_secs()
            ))
        };
        let result = timeout(deadline, exchange)
            .await
            .map_or_else(|_| Err(silent()), |result| Ok(result?));
        if let Err(error) = &result {
            if error.is_transient() {
                lock(&self.health).went_down(Instant::now());
            }
            self.reconnect().await;
        }
        result
    }

    pub async fn send(&self, call: &Call<'_>, deadline: Duration) -> Result<Bytes, ApiError> {
        Ok(self.exchange(call, deadline).await?.into_body())
    }

    async fn exchange(
        &self,
        call: &Call<'_>,
        deadline: Duration,
    ) -> Result<Response<Bytes>, ApiError> {
        let (head, body) = self.open(call, deadline).await?.into_parts();
        let body = self.within(deadline, body.collect()).await?;
        Ok(Response::from_parts(head, body.to_bytes()))
    }

    /// The API server compresses a long answer. It is unpacked only as it is read, and so never
    /// lies in memory whole.
    pub(super) async fn get_compressed(
        &self,
        path: &str,
        deadline: Duration,
    ) -> Result<impl Read + use<>, ApiError> {
        let call = Call {
            accepts_gzip: !lock(&self.config).disable_compression,
            ..Call::get(path)
        };
        let (head, body) = self.exchange(&call, deadline).await?.into_parts();
        Ok(BufReader::new(decoded(&head.headers, body)))
    }

    /// Repeats the call while the failure looks passing, until the cluster has failed for
    /// `retry_for`. The call must be safe to repeat.
    pub async fn json(&self, call: &Call<'_>, retry_for: Duration) -> Result<Value, ApiError> {
        let is_write = call.method != Method::GET;
        let mut pauses = crate::adapters::http::pauses(usize::MAX);
        if let Some(error) = lock(&self.health).given_up(is_write, retry_for, Instant::now()) {
            return Err(error);
        }
        let start = Instant::now();
        let first_deadline = if is_write {
            FIRST_WRITE_DEADLINE
        } else {
            FIRST_DEADLINE
        };
        let mut deadline = first_deadline;
        loop {
            let began = Instant::now();
            let result = self.send(call, deadline).await.and_then(|bytes| {
                serde_json::from_slice(&bytes).map_err(|error| {
                    ApiError::Unreachable(format!("the answer is not JSON: {error}"))
                })
            });
            let failing_since =
                lock(&self.health).note(is_write, result.as_ref().err(), began, Instant::now());
            let (Err(error), Some(since), Some(pause)) = (&result, failing_since, pauses.next())
            else {
                return result;
            };
            let Some(left) =
                (since.min(start) + retry_for).checked_duration_since(Instant::now() + pause)
            else {
                return result;
            };
            if left > FIRST_DEADLINE {
                self.announce_retry(error, left);
            }
            sleep(pause).await;
            deadline = left.clamp(first_deadline, LATER_DEADLINE);
        }
    }

    fn announce_retry(&self, error: &ApiError, left: Duration) {
        if lock(&self.health).is_time_to_tell(Instant::now()) {
            // A webhook's message may quote a Secret.
            let said = if let ApiError::Status { code, .. } = error {
                format!("the API server answered {code}")
            } else {
                error.to_string()
            };
            self.console.say(format!(
                "context {}: {said}; trying again for up to {}",
                self.context,
                format_duration(left)
            ));
        }
    }
}

fn decoded(headers: &HeaderMap, body: Bytes) -> Box<dyn Read + Send> {
    match headers.get(header::CONTENT_ENCODING) {
        Some(encoding) if encoding == "gzip" => Box::new(GzDecoder::new(body.reader())),
        _ => Box::new(body.reader()),
    }
}
