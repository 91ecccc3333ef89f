//! Requests to Slack, each with a deadline, and within its rate limits.

use std::collections::HashMap;
use std::sync::Mutex;
use std::time::Duration;

use http::StatusCode;
use reqwest::RequestBuilder;
use serde_json::{Value, json};
use tokio::time::{Instant, sleep, sleep_until};

use super::Credentials;
use crate::adapters::http::{Http, explain, pauses};
use crate::adapters::runner::{Console, env, lock};
use crate::domain::time::format_duration;
use crate::domain::{Secret, clip};

const DEADLINE: Duration = Duration::from_secs(8);
/// Slack takes about one message a second in a channel.
const POST_GAP: Duration = Duration::from_secs(1);
/// Slack takes 50 calls of a method in a minute from all of an app's runs. One run takes up to 30,
/// however many steps it has.
const ROUTINE_GAP: Duration = Duration::from_secs(2);
/// A read that has to wait longer leaves the controls unheard, which the step must know.
const MAX_READ_PAUSE: Duration = Duration::from_secs(10);
pub(super) const MAX_RETRY_AFTER: Duration = Duration::from_secs(60);
const POST: &str = "chat.postMessage";
const WEBHOOK: &str = "the webhook";
/// Errors that come with status 200, and may pass.
const TRANSIENT: [&str; 5] = [
    "internal_error",
    "fatal_error",
    "service_unavailable",
    "request_timeout",
    "ratelimited",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub(super) enum Fault {
    /// Slack said no, and would again.
    Refused {
        method: &'static str,
        code: String,
    },
    Down(String),
    /// It will take no read for some time.
    Limited,
}

impl Fault {
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Refused { .. })
    }
}

pub(super) struct Client {
    pub credentials: Credentials,
    pub console: Console,
    http: Http,
    api_url: String,
    /// When each method, and each channel, may next be used.
    turns: Mutex<HashMap<String, Instant>>,
    /// Or when the next may be made, under a rate limit.
    last_write: Mutex<Instant>,
}

impl Client {
    pub fn new(credentials: Credentials, http: Http, console: Console) -> Self {
        let api_url = env("SLACK_API_URL")
            .unwrap_or_else(|| "https://slack.com/api".to_owned())
            .trim_end_matches('/')
            .to_owned();
        Self {
            credentials,
            console,
            http,
            api_url,
            turns: Mutex::default(),
            last_write: Mutex::new(Instant::now()),
        }
    }

    pub fn last_write(&self) -> Instant {
        *lock(&self.last_write)
    }

    pub fn http(&self) -> Result<reqwest::Client, Fault> {
        self.http
            .client()
            .map_err(|problem| Fault::Down(problem.message))
    }

    pub async fn call(&self, method: &'static str, arguments: Value) -> Result<Value, Fault> {
        self.call_as(self.credentials.bot_token.as_ref(), method, arguments)
            .await
    }

    /// As a form, which every method takes. Only some take JSON.
    pub async fn call_as(
        &self,
        token: Option<&Secret>,
        method: &'static str,
        arguments: Value,
    ) -> Result<Value, Fault> {
        let token = token.ok_or_else(|| Fault::Refused {
            method,
            code: "not_authed".to_owned(),
        })?;
        let arguments = self.console.hide_in(arguments);
        let field = |value: &Value| {
            value
                .as_str()
                .map_or_else(|| value.to_string(), str::to_owned)
        };
        let form: Vec<_> = arguments
            .as_object()
            .into_iter()
            .flatten()
            .map(|(name, value)| (name, field(value)))
            .collect();
        let http = self.http()?;
        let (_, body) = self
            .send(method, || {
                http.post(format!("{}/{method}", self.api_url))
                    .bearer_auth(token.expose())
                    .form(&form)
            })
            .await?;
        let reply: Value = serde_json::from_str(&body).unwrap_or_default();
        match (reply["ok"] == true, reply["error"].as_str()) {
            (true, _) => Ok(reply),
            (false, Some(code)) if !TRANSIENT.contains(&code) => Err(Fault::Refused {
                method,
                code: clip(code, 100),
            }),
            (false, code) => Err(Fault::Down(format!(
                "{method}: {}",
                code.unwrap_or("the answer is not Slack's")
            ))),
        }
    }

    pub async fn post(&self, channel: &str, mut message: Value) -> Result<Value, Fault> {
        message["channel"] = json!(channel);
        message["unfurl_links"] = json!(false);
        self.take_turn(channel, POST_GAP).await;
        self.call(POST, message).await
    }

    pub async fn hook(&self, message: Value) -> Result<(), Fault> {
        let Some(url) = &self.credentials.webhook else {
            return Ok(());
        };
        let http = self.http()?;
        let message = self.console.hide_in(message);
        match self
            .send(WEBHOOK, || http.post(url.expose()).json(&message))
            .await?
        {
            (StatusCode::OK, _) => Ok(()),
            (_, body) => Err(Fault::Refused {
                method: WEBHOOK,
                code: clip(body.trim(), 100),
            }),
        }
    }

    /// Before a poll or an update of progress.
    pub async fn pace(&self, method: &str) {
        self.take_turn(&format!("routine {method}"), ROUTINE_GAP)
            .await;
    }

    async fn take_turn(&self, of: &str, gap: Duration) {
        let turn = self.turn(of);
        lock(&self.turns).insert(of.to_owned(), turn + gap);
        sleep_until(turn).await;
    }

    fn note_write(&self, at: Instant) {
        let mut last = lock(&self.last_write);
        *last = at.max(*last);
    }

    fn turn(&self, of: &str) -> Instant {
        lock(&self.turns)
            .get(of)
            .map_or_else(Instant::now, |turn| Instant::now().max(*turn))
    }

    async fn send(
        &self,
        method: &'static str,
        request: impl Fn() -> RequestBuilder,
    ) -> Result<(StatusCode, String), Fault> {
        let (mut pauses, mut waits) = (pauses(2), 0..5);
        let is_write = method == WEBHOOK || method.starts_with("chat.");
        loop {
            let turn = self.turn(method);
            let pause = turn.saturating_duration_since(Instant::now());
            if pause > MAX_READ_PAUSE && !is_write {
                return Err(Fault::Limited);
            } else if pause > MAX_READ_PAUSE {
                self.console.say(format!(
                    "waiting {} for Slack's rate limit",
                    format_duration(pause)
                ));
            }
            if is_write {
                self.note_write(turn);
            }
            sleep_until(turn).await;
            tracing::debug!("Slack {method}");
            let exchange = async {
                let response = request().timeout(DEADLINE).send().await?;
                let retry_after = response
                    .headers()
                    .get("retry-after")
                    .and_then(|value| value.to_str().ok()?.parse().ok());
                Ok::<_, reqwest::Error>((response.status(), retry_after, response.text().await?))
            };
            let (why, may_repeat) = match exchange.await {
                Ok((StatusCode::TOO_MANY_REQUESTS, seconds, _)) => {
                    let pause = Duration::from_secs(seconds.unwrap_or(5)).min(MAX_RETRY_AFTER);
                    lock(&self.turns).insert(method.to_owned(), Instant::now() + pause);
                    if waits.next().is_some() {
                        continue;
                    }
                    ("it stays over its rate limit".to_owned(), false)
                }
                Ok((status, ..)) if status.is_server_error() => {
                    (format!("it answered {status}"), true)
                }
                Ok((status, _, body)) => {
                    if is_write {
                        self.note_write(Instant::now());
                    }
                    return Ok((status, body));
                }
                // A message whose answer is late may well have arrived. A webhook's URL is its
                // secret.
                Err(error) => {
                    let may_repeat = error.is_connect() || ![POST, WEBHOOK].contains(&method);
                    (explain(&error.without_url()), may_repeat)
                }
            };
            match pauses.next() {
                Some(pause) if may_repeat => sleep(pause).await,
                _ => return Err(Fault::Down(format!("{method}: {why}"))),
            }
        }
    }

    pub fn or_warn<T>(&self, result: Result<T, Fault>) -> Option<T> {
        result.inspect_err(|fault| self.warn(fault)).ok()
    }

    /// The console says a first line once, so an outage is one warning.
    pub fn warn(&self, fault: &Fault) {
        self.console.warn(match fault {
            Fault::Limited => {
                "Slack's rate limit is used up, so its controls are not read for now\nother \
                 runs of the same app share that limit"
                    .to_owned()
            }
            Fault::Down(why) => format!(
                "Slack is not answering, so its messages and controls may be missing\n{why}"
            ),
            Fault::Refused { method, code } => {
                format!("Slack refused {method}: {code}\n{}", remedy(method, code))
            }
        });
    }
}

fn remedy(method: &str, code: &str) -> &'static str {
    match (method, code) {
        (WEBHOOK, _) => "check slack-webhook, and that its channel still exists",
        ("apps.connections.open", _) => {
            "for buttons, give slack-app-token an app-level token (xapp-…) with connections:write"
        }
        (_, "channel_not_found" | "not_in_channel" | "is_archived") => {
            "check slack_channels, and invite the app to the channel"
        }
        (_, "missing_scope") => {
            "give the app the scopes in examples/slack-app-manifest.yaml, and install it again"
        }
        _ => "check that slack-token is the bot token (xoxb-…) of an app that is installed",
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Slack's documentation puts conversations.replies in tier 3, which is 50 calls a minute.
    #[tokio::test(start_paused = true)]
    async fn three_steps_that_poll_share_one_budget_evenly() {
        let credentials = Credentials {
            bot_token: None,
            app_token: None,
            webhook: None,
        };
        let client = Client::new(credentials, Http::default(), Console::new(false, true));
        let end = Instant::now() + Duration::from_secs(60);
        let poll = async || {
            let mut calls = 0;
            while Instant::now() < end {
                client.pace("conversations.replies").await;
                calls += 1;
            }
            calls
        };
        let calls = futures::future::join_all([poll(), poll(), poll()]).await;
        assert!(
            calls.iter().all(|calls| (10..=50 / 3).contains(calls)),
            "{calls:?}"
        );
    }
}
