use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;

use serde_json::{Value, json};

use crate::adapters::runner::{Console, env};
use crate::domain::Problem;

pub struct Audit {
    file: Option<File>,
    user: String,
    console: Console,
}

impl Audit {
    /// Opens the log now, so that a deploy that could not be audited does not begin.
    pub fn open(path: Option<&Path>, user: &str, console: Console) -> Result<Self, Problem> {
        let open = |path: &Path| {
            let file = OpenOptions::new().create(true).append(true).open(path);
            file.map_err(|error| {
                Problem::invalid(
                    format!("cannot write {}: {error}", path.display()),
                    "give --audit-log a path that can be written",
                )
            })
        };
        Ok(Self {
            file: path.map(open).transpose()?,
            user: user.to_owned(),
            console,
        })
    }

    /// One line of JSON with sorted keys, in one write, so that runs can share a log.
    pub fn record(&self, action: &str, service: Option<&str>, details: Value) {
        let Some(mut file) = self.file.as_ref() else {
            return;
        };
        let host = std::fs::read_to_string("/proc/sys/kernel/hostname")
            .ok()
            .or_else(|| env("HOSTNAME"))
            .unwrap_or_default();
        let record = json!({
            "action": action, "action_details": details, "cluster": "N/A", "host": host.trim(), "instance": "N/A", "service": service,
            "timestamp": jiff::Timestamp::now().strftime("%Y-%m-%dT%H:%M:%S%.6f").to_string(), "user": self.user,
        });
        if let Err(error) = file.write_all(format!("{}\n", self.console.hide_in(record)).as_bytes())
        {
            self.console
                .warn(format!("cannot write the audit log: {error}"));
        }
    }
}
