//! A real Prometheus that scrapes one gauge of the test's, and a real Alertmanager that gets its
//! alerts.

use std::fs::File;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Child, Command};
use std::sync::{Arc, Mutex};

use serde_json::json;
use tempfile::TempDir;

use super::server::{Response, Server};
use super::until;

struct Daemon {
    child: Child,
    address: String,
    _folder: TempDir,
}

impl Daemon {
    /// It chooses a free port itself, and names it in its log.
    fn start(program: &str, flags: &[&str], files: &[(&str, serde_json::Value)]) -> Self {
        let folder = TempDir::new().unwrap();
        files.iter().for_each(|(name, content)| {
            std::fs::write(folder.path().join(name), content.to_string()).unwrap()
        });
        let log = folder.path().join("log");
        let mut command = Command::new(program);
        command
            .args([
                "--config.file=config.yml",
                "--web.listen-address=127.0.0.1:0",
            ])
            .args(flags)
            .current_dir(&folder);
        let child = command
            .stderr(File::create(&log).unwrap())
            .spawn()
            .unwrap_or_else(|error| panic!("{program}: {error}"));
        let mut daemon = Self {
            child,
            address: String::new(),
            _folder: folder,
        };
        until("a listening server", || {
            let said = std::fs::read_to_string(&log).unwrap();
            assert!(daemon.child.try_wait().unwrap().is_none(), "{said}");
            let address = said
                .split_once(r#""Listening on" address="#)
                .and_then(|(_, rest)| rest.split_once('\n'));
            address
                .map(|(address, _)| address.clone_into(&mut daemon.address))
                .is_some()
        });
        daemon
    }

    fn get(&self, path: &str) -> String {
        let (mut stream, mut reply) = (TcpStream::connect(&self.address).unwrap(), String::new());
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        stream.read_to_string(&mut reply).unwrap();
        reply
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

/// A real Prometheus that scrapes the pods which a file lists.
pub struct PodMonitoring(Daemon);

impl PodMonitoring {
    pub fn start(targets: &std::path::Path) -> Self {
        let job = json!({
            "job_name": "pods",
            "metrics_path": "/cgi-bin/metrics",
            "file_sd_configs": [{"files": [targets], "refresh_interval": "1s"}],
        });
        let config = json!({"global": {"scrape_interval": "2s"}, "scrape_configs": [job]});
        let daemon = Daemon::start(
            "prometheus",
            &["--storage.tsdb.path=data"],
            &[("config.yml", config)],
        );
        until("a scrape", || {
            daemon
                .get("/api/v1/query?query=http_requests_total")
                .contains("\"pod\"")
        });
        Self(daemon)
    }

    pub fn url(&self) -> String {
        format!("http://{}", self.0.address)
    }
}

pub struct Monitoring {
    prometheus: Daemon,
    alertmanager: Daemon,
    ratio: Arc<Mutex<f64>>,
    _exporter: Server,
}

impl Monitoring {
    /// The gauge is `error_ratio{job="shop"}`. Above 0.1, the alert HighErrors fires with PaaSTA's
    /// labels.
    pub fn start() -> Self {
        let ratio = Arc::new(Mutex::new(0.0));
        let shown = ratio.clone();
        let exporter = Server::start(move |_| {
            Response::text(200, &format!("error_ratio {}\n", shown.lock().unwrap()))
                .header("content-type", "text/plain; version=0.0.4")
        });
        let routes = json!({"route": {"receiver": "nobody"}, "receivers": [{"name": "nobody"}]});
        let alertmanager = Daemon::start(
            "prometheus-alertmanager",
            &["--storage.path=data", "--cluster.listen-address="],
            &[("config.yml", routes)],
        );
        let config = json!({
            "global": {"scrape_interval": "1s", "evaluation_interval": "1s"},
            "rule_files": ["rules.yml"],
            "scrape_configs": [{
                "job_name": "shop",
                "static_configs": [{"targets": [exporter.url.trim_start_matches("http://")]}],
            }],
            "alerting": {
                "alertmanagers": [{"static_configs": [{"targets": [alertmanager.address]}]}]
            },
        });
        let rule = json!({
            "alert": "HighErrors",
            "expr": "error_ratio > 0.1",
            "labels": {"paasta_service": "shop"},
        });
        let files = [
            ("config.yml", config),
            (
                "rules.yml",
                json!({"groups": [{"name": "shop", "rules": [rule]}]}),
            ),
        ];
        let prometheus = Daemon::start(
            "prometheus",
            &["--storage.tsdb.path=data", "--rules.alert.resend-delay=1s"],
            &files,
        );
        Self {
            prometheus,
            alertmanager,
            ratio,
            _exporter: exporter,
        }
    }

    pub fn prometheus(&self) -> String {
        format!("http://{}", self.prometheus.address)
    }

    pub fn alertmanager(&self) -> String {
        format!("http://{}", self.alertmanager.address)
    }

    /// Returns once Prometheus has it.
    pub fn set_ratio(&self, ratio: f64) {
        *self.ratio.lock().unwrap() = ratio;
        until("a scrape", || {
            self.prometheus
                .get("/api/v1/query?query=error_ratio")
                .contains(&format!(r#","{ratio}"]"#))
        });
    }

    pub fn until_it_alerts(&self) {
        until("an alert", || {
            self.alertmanager
                .get("/api/v2/alerts")
                .contains("HighErrors")
        });
    }
}
