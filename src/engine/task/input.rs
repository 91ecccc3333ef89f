//! Sends a file, or mfd's own standard input, to the task.
//!
//! A broken connection looks to the task like the end of its input, and it may well exit 0 on half
//! of it. So the input counts as delivered only when the container's runtime says so.

use std::io::{ErrorKind, Read};
use std::path::Path;
use std::pin::pin;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::time::{sleep, timeout};

use super::follow::Progress;
use super::pod::PodRef;
use crate::adapters::http::pauses;
use crate::adapters::kubernetes::attach::{self, AttachEnd, AttachStatus, StdinWriter};
use crate::decide::verdict::task::Ending;
use crate::domain::{Cause, Outcome, Problem};

const CHUNK: usize = 32 << 10;
/// Load balancers drop a connection that is idle for a minute or so.
const KEEP_ALIVE: Duration = Duration::from_secs(15);
/// How long the news of a container's end may lag behind the end of its input, or the other way
/// round.
const LAG: Duration = Duration::from_secs(20);

pub struct Input(Box<dyn Read + Send>);

impl Input {
    /// `-` is standard input.
    pub async fn open(path: &Path) -> Result<Self, Problem> {
        if path == Path::new("-") {
            return Ok(Self(Box::new(std::io::stdin())));
        }
        // Opening a named pipe waits for its writer.
        let file = path.to_owned();
        let open = move || {
            if file.is_dir() {
                Err(ErrorKind::IsADirectory.into())
            } else {
                std::fs::File::open(file)
            }
        };
        let opened = tokio::task::spawn_blocking(open)
            .await
            .unwrap_or_else(|error| Err(error.into()));
        let help = "give --stdin a file, or - for mfd's own standard input";
        opened.map(|file| Self(Box::new(file))).map_err(|error| {
            Problem::invalid(format!("cannot read {}: {error}", path.display()), help)
        })
    }

    /// By a thread of its own, since a read of a terminal or a pipe cannot be cancelled.
    fn chunks(mut self) -> mpsc::Receiver<std::io::Result<Vec<u8>>> {
        let (sender, chunks) = mpsc::channel(4);
        std::thread::spawn(move || {
            let mut buffer = vec![0; CHUNK];
            loop {
                let chunk = match self.0.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                    read => read.map(|length| buffer[..length].to_vec()),
                };
                if sender.blocking_send(chunk).is_err() {
                    return;
                }
            }
        });
        chunks
    }
}

/// Why the task cannot be trusted to have had its input.
pub struct Undelivered {
    pub ending: Ending,
    /// Closing it would give the task an end of file, so it stays open until the pod is deleted.
    pub connection: Option<StdinWriter>,
}

impl From<Ending> for Undelivered {
    fn from(ending: Ending) -> Self {
        Self {
            ending,
            connection: None,
        }
    }
}

/// Returns whether the task was there for all of the input.
pub async fn deliver(
    input: Input,
    pod_ref: &PodRef,
    task: &str,
    progress: watch::Receiver<Progress>,
) -> Result<bool, Undelivered> {
    let reach =
        async |wanted: &dyn Fn(&Progress) -> bool| drop(progress.clone().wait_for(wanted).await);
    let over = async || reach(&|seen| seen.is_over).await;
    reach(&|seen| seen.is_over || seen.begun.iter().any(|begun| begun.container == task)).await;
    // A task that ends before the attach has not waited for its input, so it has not misread it
    // either.
    let (mut stdin, receipt) = tokio::select! {
        biased;
        () = over() => return Ok(false),
        attached = connect(pod_ref, task) => attached?,
    };
    let (mut closing, mut is_all_sent) = (pin!(receipt.closing()), false);
    let sent = tokio::select! {
        closing = &mut closing => Ok(Some(closing)),
        sent = send(input, &mut stdin, over()) => {
            sent.map(|is_all| is_all_sent = is_all).map(|()| None)
        }
        () = async { over().await; sleep(LAG).await } => {
            Ok(Some(AttachEnd::Broken("the connection is silent".to_owned())))
        }
    };
    let closing = match sent {
        Ok(Some(closing)) => closing,
        Ok(None) => tokio::select! {
            closing = closing => closing,
            () = async { over().await; sleep(LAG).await } => {
                AttachEnd::Broken("the connection is silent".to_owned())
            }
        },
        Err(error) => {
            let ending = Ending::new(
                Outcome::Failed,
                None,
                format!("cannot read the task's input: {error}"),
            )
            .help("Check the --stdin file.");
            return Err(Undelivered {
                ending,
                connection: Some(stdin),
            });
        }
    };
    match closing {
        AttachEnd::Orderly => Ok(is_all_sent),
        AttachEnd::NeverAttached(why) => timeout(LAG, over())
            .await
            .map(|()| false)
            .map_err(|_| unattached(Cause::ClusterUnreachable, why).into()),
        AttachEnd::Broken(why) => {
            let ending = Ending::new(
                Outcome::Unknown,
                Some(Cause::ClusterUnreachable),
                format!("the task's input broke off: {why}"),
            );
            Err(ending
                .help(
                    "The task may have acted on part of its input: check that, then run it again.",
                )
                .into())
        }
    }
}

fn unattached(cause: Cause, why: impl std::fmt::Display) -> Ending {
    Ending::new(
        Outcome::Unknown,
        Some(cause),
        format!("cannot attach to the task: {why}"),
    )
    .help(
        "The role needs get and create on pods/attach, and the way to Kubernetes (1.30 or \
            later) must pass WebSockets.",
    )
}

/// The tries also span the time that it takes to learn that the container has ended.
async fn connect(pod_ref: &PodRef, task: &str) -> Result<(StdinWriter, AttachStatus), Ending> {
    let mut pauses = pauses(7);
    loop {
        match (
            attach::open(&pod_ref.cluster, &pod_ref.path(), task).await,
            pauses.next(),
        ) {
            (Ok(attached), _) => return Ok(attached),
            (Err(error), Some(pause)) if !error.is_about_access() => sleep(pause).await,
            (Err(error), _) => return Err(unattached(error.cause(), error)),
        }
    }
}

/// Returns whether all was sent. The input is also ended when the task is over, which makes the
/// runtime give its receipt.
async fn send(
    input: Input,
    stdin: &mut StdinWriter,
    over: impl Future<Output = ()>,
) -> std::io::Result<bool> {
    let (mut chunks, mut over) = (input.chunks(), pin!(over));
    loop {
        let is_open = tokio::select! {
            biased;
            () = &mut over => {
                stdin.end().await;
                false
            }
            chunk = timeout(KEEP_ALIVE, chunks.recv()) => match chunk {
                Ok(Some(chunk)) => stdin.write(&chunk?).await,
                Ok(None) => return Ok(stdin.end().await),
                Err(_) => stdin.keep_alive().await,
            },
        };
        if !is_open {
            return Ok(false);
        }
    }
}
