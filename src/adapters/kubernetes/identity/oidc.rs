//! The job's own OpenID Connect token, from the runner.

use std::time::Duration;

use base64::Engine;
use base64::prelude::BASE64_URL_SAFE_NO_PAD;
use serde_json::Value;

use super::{ApiError, Exchange, Token};
use crate::adapters::runner::env;
use crate::domain::Problem;

const SERVICE: &str = "GitHub's OIDC provider";
const URL: &str = "ACTIONS_ID_TOKEN_REQUEST_URL";
const REQUEST_TOKEN: &str = "ACTIONS_ID_TOKEN_REQUEST_TOKEN";

pub(super) fn check_available() -> Result<(), Problem> {
    let missing = || {
        Problem::invalid(
            "this job cannot get an OIDC token from GitHub",
            "grant it `id-token: write`",
        )
    };
    env(URL)
        .and(env(REQUEST_TOKEN))
        .map(drop)
        .ok_or_else(missing)
}

pub(super) async fn token(exchange: &Exchange, audience: &str) -> Result<Token, ApiError> {
    let bearer = exchange.secret(SERVICE, env(REQUEST_TOKEN).as_deref())?;
    let request = exchange
        .client()?
        .get(env(URL).unwrap_or_default())
        .query(&[("audience", audience)])
        .bearer_auth(bearer.expose());
    let value = exchange.secret(
        SERVICE,
        exchange.json(SERVICE, request).await?["value"].as_str(),
    )?;
    Ok(Token {
        lifetime: lifetime(value.expose()).unwrap_or(Duration::from_secs(60)),
        value,
    })
}

/// From the token's own times, so that this machine's clock does not matter.
fn lifetime(jwt: &str) -> Option<Duration> {
    let claims: Value =
        serde_json::from_slice(&BASE64_URL_SAFE_NO_PAD.decode(jwt.split('.').nth(1)?).ok()?)
            .ok()?;
    Some(Duration::from_secs(
        claims["exp"]
            .as_u64()?
            .checked_sub(claims["iat"].as_u64()?)?,
    ))
}
