//! Real requests, spread over the ready endpoints of service/web as kube-proxy would.

use std::io::{BufReader, Read, Write};
use std::net::TcpStream;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, Weak};
use std::time::Duration;

use serde_json::{Value, json};
use tempfile::TempDir;

use super::lab::Space;
use super::{PATIENCE, until};

const CLIENTS: usize = 2;
const PAUSE: Duration = Duration::from_millis(30);

#[derive(Default)]
struct State {
    /// Each with its pod and its address.
    endpoints: Vec<(String, String)>,
    /// Each with its pod, and whether it has succeeded.
    requests: Vec<(String, bool)>,
}

pub struct Load {
    state: Arc<Mutex<State>>,
    watch: Child,
    folder: TempDir,
}

impl Load {
    pub fn start(space: &Space) -> Self {
        let mut watch = Command::new("kubectl")
            .args([
                "-n",
                &space.name,
                "get",
                "endpointslices",
                "--watch",
                "-o",
                "json",
            ])
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let slices =
            serde_json::Deserializer::from_reader(BufReader::new(watch.stdout.take().unwrap()))
                .into_iter::<Value>();
        let load = Self {
            state: Arc::default(),
            watch,
            folder: TempDir::new().unwrap(),
        };
        let (state, file) = (Arc::downgrade(&load.state), load.targets_file());
        std::thread::spawn(move || {
            for slice in slices.map_while(Result::ok) {
                let ready = slice["endpoints"]
                    .as_array()
                    .into_iter()
                    .flatten()
                    .filter(|endpoint| endpoint["conditions"]["ready"] == true);
                let text = |value: &Value| value.as_str().unwrap().to_owned();
                let endpoints: Vec<_> = ready
                    .map(|endpoint| {
                        (
                            text(&endpoint["targetRef"]["name"]),
                            text(&endpoint["addresses"][0]) + ":8080",
                        )
                    })
                    .collect();
                let targets = endpoints
                    .iter()
                    .map(|(pod, address)| json!({"targets": [address], "labels": {"pod": pod}}));
                drop(std::fs::write(
                    &file,
                    json!(Vec::from_iter(targets)).to_string(),
                ));
                if let Some(state) = state.upgrade() {
                    state.lock().unwrap().endpoints = endpoints;
                }
            }
        });
        until("an endpoint", || {
            !load.state.lock().unwrap().endpoints.is_empty()
        });
        for _ in 0..CLIENTS {
            let state = Arc::downgrade(&load.state);
            std::thread::spawn(move || send_requests(&state));
        }
        load
    }

    /// For Prometheus's file_sd_configs.
    pub fn targets_file(&self) -> PathBuf {
        self.folder.path().join("targets.json")
    }

    /// How many have gone to pods with this in their name, and how many of them have failed.
    pub fn requests_to(&self, part: &str) -> (usize, usize) {
        let state = self.state.lock().unwrap();
        let sent = state.requests.iter().filter(|(pod, _)| pod.contains(part));
        (
            sent.clone().count(),
            sent.filter(|(_, has_succeeded)| !has_succeeded).count(),
        )
    }

    pub fn forget(&self) {
        self.state.lock().unwrap().requests.clear();
    }
}

fn send_requests(state: &Weak<Mutex<State>>) {
    while let Some(state) = state.upgrade() {
        let endpoint = fastrand::choice(&state.lock().unwrap().endpoints).cloned();
        let (pod, address) = endpoint.unwrap_or_default();
        let has_succeeded = get(&address).is_ok_and(|reply| reply.starts_with("HTTP/1.0 200"));
        state.lock().unwrap().requests.push((pod, has_succeeded));
        drop(state);
        std::thread::sleep(PAUSE);
    }
}

fn get(address: &str) -> std::io::Result<String> {
    let (mut stream, mut reply) = (TcpStream::connect(address)?, String::new());
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.write_all(b"GET /cgi-bin/work HTTP/1.0\r\n\r\n")?;
    stream.read_to_string(&mut reply)?;
    Ok(reply)
}

impl Drop for Load {
    fn drop(&mut self) {
        drop((self.watch.kill(), self.watch.wait()));
    }
}
