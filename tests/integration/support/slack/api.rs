//! The Web API's methods, and the incoming webhook.

use serde_json::{Value, json};

use super::{
    ALICE, APP_TOKEN, AUTHOR, BOT, BOT_TOKEN, CHANNELS, Health, State, WEBHOOK_PATH, limits,
};
use crate::support::server::{Request, Response};

/// Slack may return fewer than were asked for.
const PAGE: usize = 3;

pub(super) fn channel_id(name_or_id: &str) -> Option<&'static str> {
    CHANNELS.into_iter().find_map(|(name, id)| {
        [name, id]
            .contains(&name_or_id.trim_start_matches('#'))
            .then_some(id)
    })
}

pub(super) fn answer(state: &mut State, request: &Request, socket_url: &str) -> Response {
    let Some(method) = request.path.strip_prefix("/api/") else {
        return hook(state, request);
    };
    if let Some(seconds) = limits::retry_after(state, method) {
        return Response::json(429, json!({"ok": false, "error": "ratelimited"}))
            .header("retry-after", seconds);
    }
    let result = match (
        request.header("authorization").strip_prefix("Bearer "),
        method,
    ) {
        (None, _) => Err("not_authed"),
        (Some(APP_TOKEN), "apps.connections.open") => Ok(json!({"url": socket_url})),
        (Some(APP_TOKEN), _) | (Some(BOT_TOKEN), "apps.connections.open") => {
            Err("not_allowed_token_type")
        }
        (Some(BOT_TOKEN), _) => call(state, method, request),
        _ => Err("invalid_auth"),
    };
    let is_ok = result.is_ok();
    let mut body = result.unwrap_or_else(|error| json!({"error": error}));
    body["ok"] = json!(is_ok);
    Response::json(200, body)
}

fn call(state: &mut State, method: &str, request: &Request) -> Result<Value, &'static str> {
    let param = |name| request.param(name).unwrap_or_default();
    let channel = channel_id(&param("channel")).ok_or("channel_not_found");
    let blocks = request
        .param("blocks")
        .map(|blocks| serde_json::from_str::<Value>(&blocks).unwrap_or(json!("not JSON")));
    // Only a new message can be addressed by its channel's name.
    let position = |state: &State, ts| {
        state
            .messages
            .iter()
            .position(|found| found["channel"] == param("channel") && found["ts"] == param(ts))
    };
    if method.starts_with("chat.") {
        limits::check(&param("text"), blocks.as_ref())
            .inspect_err(|error| state.faults.push(format!("{method}: {error}")))?;
    }
    match method {
        "auth.test" => Ok(json!({"user_id": BOT.0, "bot_id": BOT.1})),
        "users.lookupByEmail" => match param("email").as_str() {
            "author@example.com" => Ok(json!({"user": {"id": AUTHOR}})),
            "alice@example.com" => Ok(json!({"user": {"id": ALICE}})),
            _ => Err("users_not_found"),
        },
        "chat.postMessage" => {
            let thread = request.param("thread_ts");
            let message = json!({
                "channel": channel?,
                "thread_ts": thread,
                "user": BOT.0,
                "bot_id": BOT.1,
                "text": param("text"),
                "blocks": blocks,
            });
            Ok(json!({"channel": channel?, "ts": state.add(message)["ts"]}))
        }
        "chat.update" => {
            let position = position(state, "ts").ok_or("message_not_found")?;
            let message = &mut state.messages[position];
            (message["text"], message["blocks"]) = (
                json!(param("text")),
                blocks.unwrap_or(message["blocks"].clone()),
            );
            Ok(json!({"channel": channel?, "ts": param("ts")}))
        }
        "conversations.replies" if state.health == Health::WriteOnly => Err("missing_scope"),
        "conversations.replies" => {
            let parent = &state.messages[position(state, "ts").ok_or("thread_not_found")?];
            let is_wanted = |reply: &&Value| {
                reply["thread_ts"] == parent["ts"]
                    && reply["ts"].as_str().unwrap() > param("oldest").as_str()
            };
            let replies: Vec<&Value> = state.messages.iter().filter(is_wanted).collect();
            let start = param("cursor").parse().unwrap_or(0);
            let page: Vec<&Value> = [parent]
                .into_iter()
                .chain(replies.iter().copied().skip(start).take(PAGE))
                .collect();
            let next = if start + PAGE < replies.len() {
                (start + PAGE).to_string()
            } else {
                String::new()
            };
            Ok(json!({
                "messages": page,
                "has_more": !next.is_empty(),
                "response_metadata": {"next_cursor": next},
            }))
        }
        _ => Err("unknown_method"),
    }
}

fn hook(state: &mut State, request: &Request) -> Response {
    let message = request.json();
    match limits::check(
        message["text"].as_str().unwrap_or_default(),
        message.get("blocks"),
    ) {
        _ if request.path != WEBHOOK_PATH => Response::text(404, "no_service"),
        Err(error) => Response::text(400, error),
        Ok(()) => {
            state.hooked.push(message);
            Response::text(200, "ok")
        }
    }
}
