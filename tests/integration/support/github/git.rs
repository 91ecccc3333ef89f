//! The bare repository, through the git program.

use std::io::Write;
use std::path::PathBuf;
use std::process::{Command, Stdio};

pub struct Git(pub PathBuf);

impl Git {
    /// The output as it is, or nothing if git failed.
    pub fn feed(&self, arguments: &[&str], input: &str) -> Option<String> {
        let mut command = Command::new("git");
        command.arg("--git-dir").arg(&self.0).args(arguments);
        // The developer's settings and language must not matter.
        command
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)))
            .env("GIT_CONFIG_NOSYSTEM", "1")
            .env("TZ", "UTC");
        let mut child = command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::null())
            .spawn()
            .expect("git is installed");
        child
            .stdin
            .take()
            .expect("a pipe")
            .write_all(input.as_bytes())
            .ok();
        let output = child.wait_with_output().expect("git ends");
        output
            .status
            .success()
            .then(|| String::from_utf8_lossy(&output.stdout).into_owned())
    }

    pub fn run(&self, arguments: &[&str]) -> Option<String> {
        Some(self.feed(arguments, "")?.trim_end().to_owned())
    }

    pub fn resolve(&self, revision: &str) -> Option<String> {
        self.run(&[
            "rev-parse",
            "--verify",
            "--quiet",
            "--end-of-options",
            revision,
        ])
    }

    pub fn commit(&self, revision: &str) -> Option<String> {
        self.resolve(&format!("{revision}^{{commit}}"))
    }

    pub fn kind(&self, id: &str) -> Option<String> {
        self.run(&["cat-file", "-t", "--end-of-options", id])
    }

    pub fn is_ancestor(&self, ancestor: &str, descendant: &str) -> bool {
        self.run(&["merge-base", "--is-ancestor", ancestor, descendant])
            .is_some()
    }
}
