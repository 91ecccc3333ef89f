//! Tokens that mfd gets and renews itself, because a container has no cloud CLI and a wait outlives
//! any one token.

mod aws;
mod azure;
mod google;
mod oidc;

use std::path::Path;
use std::time::Duration;

use jiff::Timestamp;
use kube::config::{AuthInfo, ExecConfig};
use secrecy::ExposeSecret;
use serde_json::Value;
use tokio::sync::Mutex;

use super::ApiError;
use crate::adapters::http::{Http, explain};
use crate::adapters::http::{TRUST_IT, is_untrusted};
use crate::adapters::runner::{self, Console, Runner};
use crate::domain::{Problem, Secret, clip};

#[derive(Debug, Clone, Default)]
pub struct IdentityFlags {
    pub oidc_audience: Option<String>,
    pub aws_role_arn: Option<String>,
    pub gcp_provider: Option<String>,
    pub gcp_service_account: Option<String>,
    pub azure_client_id: Option<String>,
    pub azure_tenant_id: Option<String>,
}

enum Issuer {
    /// Something else renews it. The kubeconfig's own token stands in while it cannot be read.
    File {
        path: String,
        fallback: Option<Secret>,
    },
    GitHub {
        audience: String,
    },
    Aws(aws::Eks),
    Google(google::Federation),
    Azure(azure::Federation),
}

struct Token {
    value: Secret,
    lifetime: Duration,
}

pub(super) struct Identity {
    issuer: Issuer,
    exchange: Exchange,
    /// With the time to renew it. By the wall clock, which also runs while a machine sleeps.
    current: Mutex<Option<(Secret, Timestamp)>>,
}

impl Identity {
    pub async fn token(&self) -> Result<Secret, ApiError> {
        let mut current = self.current.lock().await;
        if let Some((token, _)) = current
            .as_ref()
            .filter(|(_, renew_at)| Timestamp::now() < *renew_at)
        {
            return Ok(token.clone());
        }
        let asked = Timestamp::now();
        let Token { value, lifetime } = match &self.issuer {
            Issuer::GitHub { audience } => oidc::token(&self.exchange, audience).await,
            Issuer::Aws(eks) => eks.token(&self.exchange).await,
            Issuer::File { path, fallback } => token_in(path, fallback.as_ref()),
            Issuer::Google(federation) => federation.token(&self.exchange).await,
            Issuer::Azure(federation) => federation.token(&self.exchange).await,
        }?;
        self.exchange.console.mask(&value);
        *current = Some((
            value.clone(),
            asked.saturating_add(lifetime.mul_f64(0.8)).unwrap_or(asked),
        ));
        Ok(value)
    }

    pub async fn forget(&self) {
        *self.current.lock().await = None;
    }
}

/// As client-go does, it is trimmed, and read again within a minute.
fn token_in(path: &str, fallback: Option<&Secret>) -> Result<Token, ApiError> {
    let value = match (std::fs::read_to_string(path), fallback) {
        (Ok(text), _) if !text.trim().is_empty() => text.trim().into(),
        (_, Some(token)) => token.clone(),
        (Ok(_), None) => return Err(ApiError::Credentials(format!("{path} holds no token"))),
        (Err(error), None) => {
            return Err(ApiError::Credentials(format!(
                "cannot read {path}: {error}"
            )));
        }
    };
    Ok(Token {
        value,
        lifetime: Duration::from_secs(60),
    })
}

/// The way to the token services.
struct Exchange {
    http: Http,
    console: Console,
}

impl Exchange {
    fn client(&self) -> Result<reqwest::Client, ApiError> {
        self.http
            .client()
            .map_err(|problem| ApiError::Credentials(problem.message))
    }

    async fn text(
        &self,
        service: &str,
        request: reqwest::RequestBuilder,
    ) -> Result<String, ApiError> {
        let unreachable = |error: reqwest::Error| {
            let error = error.without_url();
            let message = format!("cannot reach {service}: {}", explain(&error));
            if is_untrusted(&error) {
                ApiError::Credentials(format!("{message}; {TRUST_IT}"))
            } else {
                ApiError::Unreachable(message)
            }
        };
        let response = request.send().await.map_err(unreachable)?;
        let status = response.status();
        let text = response.text().await.map_err(unreachable)?;
        let message = || {
            format!(
                "{service} answered {}: {}",
                status.as_u16(),
                clip(
                    &self
                        .console
                        .hide(&text)
                        .split_whitespace()
                        .collect::<Vec<_>>()
                        .join(" "),
                    400
                )
            )
        };
        match status.as_u16() {
            200..300 => Ok(text),
            429 | 500.. => Err(ApiError::Unreachable(message())),
            // STS answers these with 400, and AWS's own libraries try again.
            _ if ["IDPCommunicationError", "Throttling"]
                .iter()
                .any(|code| text.contains(&format!("<Code>{code}"))) =>
            {
                Err(ApiError::Unreachable(message()))
            }
            _ => Err(ApiError::Credentials(message())),
        }
    }

    async fn json(
        &self,
        service: &str,
        request: reqwest::RequestBuilder,
    ) -> Result<Value, ApiError> {
        Ok(serde_json::from_str(&self.text(service, request).await?).unwrap_or_default())
    }

    fn secret(&self, service: &str, value: Option<&str>) -> Result<Secret, ApiError> {
        let secret =
            Secret::from(value.ok_or_else(|| {
                ApiError::Credentials(format!("{service} answered with no token"))
            })?);
        self.console.mask(&secret);
        Ok(secret)
    }

    /// Reads the answer to an OAuth token request.
    async fn oauth(
        &self,
        service: &str,
        request: reqwest::RequestBuilder,
    ) -> Result<Token, ApiError> {
        let answer = self.json(service, request).await?;
        Ok(Token {
            value: self.secret(service, answer["access_token"].as_str())?,
            lifetime: Duration::from_secs(answer["expires_in"].as_u64().unwrap_or(300)),
        })
    }
}

fn program(plugin: &ExecConfig) -> &str {
    plugin
        .command
        .as_deref()
        .and_then(|command| Path::new(command).file_name()?.to_str())
        .unwrap_or_default()
}

/// The value of a plugin's option, by any of its names.
fn option(plugin: &ExecConfig, names: &[&str]) -> Option<String> {
    let words: Vec<&str> = plugin
        .args
        .iter()
        .flatten()
        .flat_map(|arg| arg.splitn(if arg.starts_with('-') { 2 } else { 1 }, '='))
        .collect();
    words
        .windows(2)
        .find(|pair| names.contains(&pair[0]))
        .map(|pair| pair[1].to_owned())
}

fn is_installed(plugin: &ExecConfig) -> bool {
    plugin.command.as_deref().is_some_and(runner::is_installed)
}

/// Decides whether mfd gets this user's tokens itself, and if so takes the kubeconfig's own
/// credentials away.
/// A cloud's flags apply to the users that are that cloud's, and to those that have no credentials.
pub(super) fn choose(
    context: &str,
    user: &mut AuthInfo,
    flags: &IdentityFlags,
    http: &Http,
    console: &Console,
) -> Result<Option<Identity>, Problem> {
    let identity = |issuer| Identity {
        issuer,
        exchange: Exchange {
            http: http.clone(),
            console: console.clone(),
        },
        current: Mutex::default(),
    };
    if let Some(path) = user.token_file.take() {
        let fallback = user.token.take().map(|token| token.expose_secret().into());
        return Ok(Some(identity(Issuer::File { path, fallback })));
    }
    let plugin = user.exec.as_ref();
    let runs = |name: &str| plugin.is_some_and(|plugin| program(plugin) == name);
    let others = [
        &user.username,
        &user.client_certificate,
        &user.client_certificate_data,
    ];
    let is_bare = plugin.is_none()
        && user.token.is_none()
        && user.auth_provider.is_none()
        && others.iter().all(|credential| credential.is_none());
    let is_google = runs("gke-gcloud-auth-plugin")
        || user
            .auth_provider
            .as_ref()
            .is_some_and(|provider| provider.name == "gcp")
        || user
            .token
            .as_ref()
            .is_some_and(|token| token.expose_secret().starts_with("ya29."));

    let issuer = if let Some(eks) = plugin
        .map(|plugin| aws::Eks::in_place_of(plugin, flags, console))
        .transpose()?
        .flatten()
    {
        Issuer::Aws(eks)
    } else if is_bare && let Some(audience) = flags.oidc_audience.clone() {
        Issuer::GitHub { audience }
    } else if (is_google || is_bare)
        && let Some(federation) = google::Federation::new(flags)
    {
        Issuer::Google(federation)
    } else if let Some(federation) = azure::Federation::new(flags, plugin)?
        && (runs("kubelogin") || is_bare)
    {
        Issuer::Azure(federation)
    } else {
        return plugin
            .filter(|plugin| !is_installed(plugin))
            .map_or(Ok(None), |plugin| Err(missing_plugin(context, plugin)));
    };
    if !matches!(&issuer, Issuer::Aws(eks) if !eks.needs_oidc()) {
        oidc::check_available()?;
    }
    let AuthInfo {
        impersonate,
        impersonate_groups,
        ..
    } = std::mem::take(user);
    *user = AuthInfo {
        impersonate,
        impersonate_groups,
        ..AuthInfo::default()
    };
    Ok(Some(identity(issuer)))
}

fn missing_plugin(context: &str, plugin: &ExecConfig) -> Problem {
    let way_out = match program(plugin) {
        "aws" | "aws-iam-authenticator" => {
            "set aws-role-arn, or AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY"
        }
        "gke-gcloud-auth-plugin" => "set gcp-workload-identity-provider",
        "kubelogin" => "set azure-client-id and azure-tenant-id",
        _ => "use a kubeconfig with a token, or oidc-audience",
    };
    let help = if Runner::is_in_container() {
        format!("use org/mfd-action/host@v1, which sees the runner's programs, or {way_out}")
    } else {
        format!("install it, or {way_out}")
    };
    Problem::invalid(
        format!(
            "context `{context}` needs the credential plugin `{}`, which is not installed",
            program(plugin)
        ),
        help,
    )
}
