//! What `docker login` has stored.

use std::path::PathBuf;
use std::process::Stdio;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;
use tokio::io::AsyncWriteExt;

use super::Login;
use crate::adapters::runner::env;

const DOCKER_HUB: &str = "https://index.docker.io/v1/";

pub(super) async fn login_for(host: &str) -> Option<Login> {
    let home = PathBuf::from(env("HOME").unwrap_or_default());
    let read = |path: PathBuf| serde_json::from_slice::<Value>(&std::fs::read(path).ok()?).ok();
    let config = read(
        env("DOCKER_CONFIG")
            .map_or_else(|| home.join(".docker"), PathBuf::from)
            .join("config.json"),
    )
    .unwrap_or_default();
    let server = if host == "docker.io" {
        DOCKER_HUB
    } else {
        host
    };
    if let Some(helper) = config["credHelpers"][server]
        .as_str()
        .or(config["credsStore"].as_str())
        && let Ok(Some(login)) =
            tokio::time::timeout(crate::adapters::http::DEADLINE, ask_helper(helper, server)).await
    {
        return Some(login);
    }
    // PaaSTA still reads the older file.
    stored(&config["auths"], server).or_else(|| stored(&read(home.join(".dockercfg"))?, server))
}

fn stored(entries: &Value, server: &str) -> Option<Login> {
    let host_of = |address: &str| {
        address
            .rsplit("://")
            .next()
            .and_then(|rest| rest.split('/').next())
            .map(str::to_owned)
    };
    let (_, entry) = entries
        .as_object()?
        .iter()
        .find(|(address, _)| host_of(address) == host_of(server))?;
    let decoded = entry["auth"]
        .as_str()
        .and_then(|auth| String::from_utf8(BASE64_STANDARD.decode(auth).ok()?).ok());
    let (username, password) = decoded
        .as_deref()
        .and_then(|pair| pair.split_once(':'))
        .or(entry["username"].as_str().zip(entry["password"].as_str()))?;
    Some(Login {
        username: username.to_owned(),
        password: password.into(),
    })
}

async fn ask_helper(helper: &str, server: &str) -> Option<Login> {
    let mut command = tokio::process::Command::new(format!("docker-credential-{helper}"));
    let mut child = command
        .arg("get")
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::null())
        .kill_on_drop(true)
        .spawn()
        .ok()?;
    child
        .stdin
        .take()?
        .write_all(server.as_bytes())
        .await
        .ok()?;
    let answer: Value =
        serde_json::from_slice(&child.wait_with_output().await.ok()?.stdout).ok()?;
    Some(Login {
        username: answer["Username"].as_str()?.to_owned(),
        password: answer["Secret"].as_str()?.into(),
    })
}
