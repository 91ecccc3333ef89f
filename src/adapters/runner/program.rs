//! Another program, which ends when mfd does.

use std::ffi::OsStr;
use std::fs::File;
use std::path::Path;
use std::process::Stdio;

use tokio::process::Command;
use tokio::sync::Semaphore;

use crate::domain::Problem;

/// Runs its arguments until its own input closes, which it also does if mfd is killed. The program
/// and all that it has started then get SIGTERM, and three seconds to obey.
const TETHER: &str = r#"
exec 3<&0
"$@" </dev/null 3<&- &
child=$!
trap '' TERM
{ read -r _ <&3; kill 0; sleep 3; kill -9 0; } >/dev/null 2>&1 &
wait "$child"
"#;
const NOT_FOUND: i32 = 127;

/// `command` is a path, or a name on PATH.
pub fn is_installed(command: &str) -> bool {
    if command.contains('/') {
        return Path::new(command).is_file();
    }
    std::env::split_paths(&super::env("PATH").unwrap_or_default())
        .any(|folder| folder.join(command).is_file())
}

pub struct Program {
    command: Command,
    name: &'static str,
    home_page: Option<&'static str>,
}

pub struct Output {
    pub has_succeeded: bool,
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Program {
    /// `home_page` says how to install it.
    pub fn new(name: &'static str, home_page: &'static str) -> Self {
        let mut command = Command::new("/bin/sh");
        // In a group of its own, it is not cut off by a Ctrl-C that is meant for mfd.
        command.args(["-c", TETHER, "sh", name]).process_group(0);
        command
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .stderr(Stdio::piped());
        Self {
            command,
            name,
            home_page: Some(home_page),
        }
    }

    /// A user's command. Its output goes to a file, since what it leaves running could hold a pipe
    /// open.
    pub fn shell(line: &str, folder: &Path, output: File) -> Self {
        let mut program =
            Self::new("/bin/sh", "").args(["-c", &format!("exec 2>&1; set -e; {line}")]);
        program.home_page = None;
        program
            .command
            .current_dir(folder)
            .stdout(output)
            .stderr(Stdio::null());
        program
    }

    pub fn variable(mut self, name: &str, value: &str) -> Self {
        self.command.env(name, value);
        self
    }

    pub fn args(mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.command.args(args);
        self
    }

    pub fn option(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.command.arg(name).arg(value);
        self
    }

    /// Without the variables whose names start with this.
    pub fn without_variables(mut self, start: &str) -> Self {
        for (name, _) in std::env::vars_os()
            .filter(|(name, _)| name.as_encoded_bytes().starts_with(start.as_bytes()))
        {
            self.command.env_remove(name);
        }
        self
    }

    /// A program that writes to a pipe after mfd has died is killed at once, and cannot tidy up.
    pub fn without_output(mut self) -> Self {
        self.command.stdout(Stdio::null());
        self
    }

    pub async fn run(self) -> Result<Output, Problem> {
        // A Helm for each of hundreds of targets would not fit in a runner's memory.
        static TURNS: Semaphore = Semaphore::const_new(16);
        let _turn = TURNS.acquire().await;
        self.run_until(std::future::pending()).await
    }

    /// Once `stop` has ended, the program is told to end, and is still waited for.
    pub async fn run_until(mut self, stop: impl Future<Output = ()>) -> Result<Output, Problem> {
        let name = self.name;
        let broken = |error| Problem::invalid(format!("cannot run {name}: {error}"), "run again");
        let mut child = self.command.spawn().map_err(broken)?;
        let tether = child.stdin.take();
        let stopping = async {
            stop.await;
            drop(tether);
            std::future::pending().await
        };
        let output = tokio::select! {
            output = child.wait_with_output() => output.map_err(broken)?,
            never = stopping => never,
        };
        if let Some(home_page) = self.home_page
            && output.status.code() == Some(NOT_FOUND)
        {
            return Err(Problem::invalid(
                format!("{name} is not installed, or is not on PATH"),
                format!("install it: {home_page}"),
            ));
        }
        Ok(Output {
            has_succeeded: output.status.success(),
            code: output.status.code(),
            stdout: String::from_utf8_lossy(&output.stdout).into_owned(),
            stderr: String::from_utf8_lossy(&output.stderr).into_owned(),
        })
    }
}

impl Output {
    /// What a Go program says from `Error:` on. Its warnings come before that.
    pub fn error(&self) -> &str {
        let said = self.stderr.trim();
        said.strip_prefix("Error: ")
            .or_else(|| Some(said.split_once("\nError: ")?.1))
            .unwrap_or(said)
    }
}
