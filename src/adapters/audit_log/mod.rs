//! A file of JSON lines that several runs can share.

use std::fs::{File, OpenOptions};
use std::io::Write;
use std::path::Path;

use serde_json::Value;

use crate::adapters::runner::Console;
use crate::domain::Problem;

pub struct AuditLog {
    file: Option<File>,
    console: Console,
}

impl AuditLog {
    /// Opens the log now, so that a deploy that could not be audited does not begin.
    pub fn open(path: Option<&Path>, console: Console) -> Result<Self, Problem> {
        let Some(path) = path else {
            return Ok(Self {
                file: None,
                console,
            });
        };
        match OpenOptions::new().create(true).append(true).open(path) {
            Ok(file) => Ok(Self {
                file: Some(file),
                console,
            }),
            Err(error) => Err(Problem::invalid(
                format!("cannot write {}: {error}", path.display()),
                "give --audit-log a path that can be written",
            )),
        }
    }

    /// One line with sorted keys, in one write.
    pub fn append(&self, record: Value) {
        let Some(mut file) = self.file.as_ref() else {
            return;
        };
        let line = format!("{}\n", self.console.hide_in(record));
        if let Err(error) = file.write_all(line.as_bytes()) {
            self.console
                .warn(format!("cannot write the audit log: {error}"));
        }
    }
}
