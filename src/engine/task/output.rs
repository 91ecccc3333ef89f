//! The task's log goes to standard output, and those of its init containers to standard error.

use std::io::ErrorKind;
use std::sync::Arc;

use tokio::sync::watch;

use super::follow::Progress;
use super::pod::PodRef;
use crate::adapters::kubernetes::PodSecrets;
use crate::adapters::kubernetes::log::{Log, Writer};
use crate::adapters::runner::Console;

/// A longer line is broken, so that output with no line ends cannot fill the memory.
const MAX_LINE: usize = 1 << 20;

#[derive(Debug, Default)]
pub struct Relayed {
    pub is_whole: bool,
    /// Standard output failed, and not just because its reader has left.
    pub write_error: Option<String>,
}

pub async fn relay(
    console: &Console,
    pod_ref: &PodRef,
    task: &str,
    secrets: &Arc<PodSecrets>,
    mut progress: watch::Receiver<Progress>,
) -> Relayed {
    let mut relayed = Relayed {
        is_whole: true,
        write_error: None,
    };
    for index in 0.. {
        let next = progress
            .wait_for(|seen| seen.begun.len() > index || seen.is_over)
            .await
            .ok()
            .and_then(|seen| seen.begun.get(index).cloned());
        let Some(container) = next.map(|begun| begun.container) else {
            break;
        };
        let form = if container != task {
            Form::Aside(container.clone())
        } else if console.output_may_reach_runner() {
            Form::Text
        } else {
            Form::Bytes
        };
        if let Some(why) = &secrets.withheld
            && !matches!(form, Form::Bytes)
        {
            console.warn(format!(
                "the log of container {container} is not shown, since {why}\n\
                 grant the role `get` on secrets, or redirect the output to a file"
            ));
            relayed.is_whole &= container != task;
            continue;
        }
        let mut sink = OutputSink {
            secrets: secrets.clone(),
            console: console.clone(),
            form,
            pending: Vec::new(),
            error: None,
        };
        let (writer, seen) = watch::channel(progress.borrow().writer(index));
        let path = pod_ref.path();
        let read = tokio::select! {
            read = Log::new(&pod_ref.cluster, &path, &container)
                .pass_on(seen, async |bytes| sink.write(bytes).await) => read,
            never = mirror(&mut progress, index, &writer) => match never {},
        };
        sink.emit(sink.pending.len()).await;
        if let Err(why) = &read {
            console.warn(format!(
                "part of the log of container {container} may be missing: {why}"
            ));
        }
        if container == task {
            relayed.is_whole = read.is_ok() && sink.error.is_none();
            relayed.write_error = sink
                .error
                .filter(|error| error.kind() != ErrorKind::BrokenPipe)
                .map(|error| error.to_string());
        }
    }
    relayed
}

async fn mirror(
    progress: &mut watch::Receiver<Progress>,
    index: usize,
    writer: &watch::Sender<Writer>,
) -> std::convert::Infallible {
    while progress.changed().await.is_ok() {
        writer.send_replace(progress.borrow().writer(index));
    }
    std::future::pending().await
}

#[derive(Clone)]
enum Form {
    Bytes,
    /// Whole lines, masked, that no runner takes for commands.
    Text,
    /// The same on standard error, under a container's name.
    Aside(String),
}

struct OutputSink {
    console: Console,
    secrets: Arc<PodSecrets>,
    form: Form,
    pending: Vec<u8>,
    error: Option<std::io::Error>,
}

impl OutputSink {
    async fn write(&mut self, bytes: Vec<u8>) {
        let last_line_end = bytes
            .iter()
            .rposition(|byte| *byte == b'\n')
            .map(|end| self.pending.len() + end + 1);
        self.pending.extend(bytes);
        let takes_all = matches!(self.form, Form::Bytes)
            || (last_line_end.is_none() && self.pending.len() > MAX_LINE);
        self.emit(if takes_all {
            self.pending.len()
        } else {
            last_line_end.unwrap_or(0)
        })
        .await;
    }

    async fn emit(&mut self, length: usize) {
        let bytes: Vec<u8> = self.pending.drain(..length).collect();
        if bytes.is_empty() || self.error.is_some() {
            return;
        }
        let (console, form) = (self.console.clone(), self.form.clone());
        let secrets = self.secrets.clone();
        let write = move || {
            let lines = bytes.strip_suffix(b"\n").unwrap_or(&bytes);
            let text = || secrets.hide(&String::from_utf8_lossy(lines));
            match form {
                Form::Bytes => return console.pass_through(&bytes),
                Form::Text => console.data(text().trim_end_matches('\r')),
                Form::Aside(name) => {
                    for line in text().split('\n') {
                        console.say(format!("[{name}] {line}"));
                    }
                }
            }
            Ok(())
        };
        // A slow reader must not hold up signals, the watch or the input.
        self.error = tokio::task::spawn_blocking(write)
            .await
            .unwrap_or_else(|error| Err(error.into()))
            .err();
    }
}
