//! Asks any OCI registry whether it has an image.

mod docker_config;

use std::collections::HashMap;

use anyhow::{Context, bail};
use backon::Retryable;
use reqwest::{Method, Response, StatusCode, header};

use crate::host::Console;
use crate::model::{Image, Outcome, Problem, Secret};
use crate::net::{Http, explain, pauses};

const MANIFESTS: &str = "application/vnd.oci.image.manifest.v1+json, application/vnd.oci.image.index.v1+json, \
                         application/vnd.docker.distribution.manifest.v2+json, application/vnd.docker.distribution.manifest.list.v2+json";

#[derive(Debug, Clone)]
pub struct Login {
    pub username: String,
    pub password: Secret,
}

pub struct Registries {
    pub http: Http,
    pub console: Console,
    /// In place of the Docker config's.
    pub login: Option<Login>,
    /// ghcr.io takes the workflow's token.
    pub github_token: Option<Secret>,
}

impl Registries {
    pub async fn has(&self, image: &Image) -> Result<bool, Problem> {
        let (host, _) = image.registry_and_path();
        let login = self.login_for(host).await;
        let client = self.http.client()?;
        let attempt = || async {
            match self.head(&client, image, login.as_ref()).await?.status() {
                status if status.is_server_error() || status == StatusCode::TOO_MANY_REQUESTS => bail!("it answered {status}"),
                status => Ok(status),
            }
        };
        let unknown = |why: String, help| Problem::new(Outcome::Refused, format!("cannot tell whether {image} exists: {why}"), help);
        match attempt.retry(pauses(3)).await {
            Ok(StatusCode::OK) => Ok(true),
            Ok(StatusCode::NOT_FOUND) => Ok(false),
            Ok(status) => Err(unknown(
                format!("{host} answered {status}"),
                "set registry-username and registry-password, or log in with Docker; a private repository that does not exist answers the same",
            )),
            Err(error) => Err(unknown(explain(&*error), "check the way to the registry, or turn verify_image_exists off")),
        }
    }

    async fn login_for(&self, host: &str) -> Option<Login> {
        let of_workflow = || Some(Login { username: "mfd".to_owned(), password: self.github_token.clone().filter(|_| host == "ghcr.io")? });
        let login = match &self.login {
            Some(login) => login.clone(),
            None => docker_config::login_for(host).await.or_else(of_workflow)?,
        };
        self.console.mask(&login.password);
        Some(login)
    }

    async fn head(&self, client: &reqwest::Client, image: &Image, login: Option<&Login>) -> anyhow::Result<Response> {
        let (host, path) = image.registry_and_path();
        let host = if host == "docker.io" { "registry-1.docker.io" } else { host };
        let request = |scheme: &str| {
            client
                .request(Method::HEAD, format!("{scheme}://{host}/v2/{path}/manifests/{}", image.reference()))
                .header(header::ACCEPT, MANIFESTS)
        };
        // Credentials go without TLS only to this machine.
        let may_be_plain =
            login.is_none() || ["localhost", "127.0.0.1", "[::1]"].contains(&host.rsplit_once(':').map_or(host, |(name, _)| name));
        let (scheme, first) = match request("https").send().await {
            Err(error) if may_be_plain && explain(&error).contains("InvalidContentType") => ("http", request("http").send().await?),
            other => ("https", other?),
        };
        let challenge = first.headers().get(header::WWW_AUTHENTICATE).and_then(|value| value.to_str().ok()).unwrap_or_default();
        let with_login = |request: reqwest::RequestBuilder| match login {
            Some(login) => request.basic_auth(&login.username, Some(login.password.expose())),
            None => request,
        };
        if first.status() != StatusCode::UNAUTHORIZED {
            return Ok(first);
        }
        if !challenge.to_ascii_lowercase().starts_with("bearer") {
            return Ok(with_login(request(scheme)).send().await?);
        }
        let parameters = parameters(challenge);
        let realm = parameters.get("realm").context("its challenge names no token service")?;
        if scheme == "https" && !realm.starts_with("https:") {
            bail!("its token service does not use TLS");
        }
        let scope = format!("repository:{path}:pull");
        let query: Vec<_> =
            parameters.get("service").map(|service| ("service", *service)).into_iter().chain([("scope", scope.as_str())]).collect();
        let answer = with_login(client.get(*realm).query(&query)).send().await?;
        if answer.status() == StatusCode::NOT_FOUND {
            bail!("its token service answered {}", answer.status());
        } else if !answer.status().is_success() {
            return Ok(answer);
        }
        let answer: serde_json::Value = answer.json().await?;
        let token = answer["token"].as_str().or(answer["access_token"].as_str()).context("its token service gave no token")?;
        self.console.mask(&token.into());
        Ok(request(scheme).bearer_auth(token).send().await?)
    }
}

/// The `key="value"` pairs of a challenge.
fn parameters(challenge: &str) -> HashMap<&str, &str> {
    let parts: Vec<&str> = challenge.split('"').collect();
    parts.chunks_exact(2).filter_map(|pair| Some((pair[0].trim_end_matches('=').rsplit([' ', ',']).next()?, pair[1]))).collect()
}
