pub mod api_proxy;
pub mod chart;
pub mod github;
pub mod issuer;
pub mod lab;
pub mod load;
pub mod monitoring;
mod process;
mod project;
pub mod proxy;
pub mod registry;
pub mod release;
pub mod server;
pub mod shop;
pub mod signalfx;
pub mod slack;
pub mod splunk;

use std::time::{Duration, Instant};

pub use process::{Mfd, Run, Running};
pub use project::Project;

/// Only a hang reaches this. No test asserts how long something takes.
pub const PATIENCE: Duration = Duration::from_secs(240);

#[track_caller]
pub fn until(what: &str, mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    loop {
        let asked = Instant::now();
        if holds() {
            return;
        }
        assert!(start.elapsed() < PATIENCE, "never happened: {what}");
        // A look that runs kubectl is costly, and would starve the cluster that it waits for.
        std::thread::sleep(
            (asked.elapsed() * 4).clamp(Duration::from_millis(50), Duration::from_secs(2)),
        );
    }
}

#[track_caller]
pub fn output_of(command: &mut std::process::Command, input: &str) -> String {
    use std::io::Write;
    use std::process::Stdio;
    let mut child = command
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    child
        .stdin
        .take()
        .unwrap()
        .write_all(input.as_bytes())
        .unwrap();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.success(),
        "{command:?}: {}",
        String::from_utf8_lossy(&output.stderr)
    );
    String::from_utf8_lossy(&output.stdout).trim().to_owned()
}
