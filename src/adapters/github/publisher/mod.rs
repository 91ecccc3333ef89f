//! A step's check run and Deployment, kept up to date in the background. A failure here is only
//! ever a warning.

mod check_run;
mod deployment;
mod page;

use std::collections::BTreeSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use page::Page;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;
use tokio::task::JoinHandle;
use tokio::time::{Instant, timeout_at};

use super::GitHub;
use super::left_open::{self, LeftOpen};
use crate::adapters::runner::{Journal, lock};
use crate::domain::{Commit, Outcome};
use crate::report::annotation::Annotation;

/// How long the end of a run waits for a GitHub that has stopped taking reports.
const FLUSH_IDLE_TIMEOUT: Duration = Duration::from_secs(6);

/// What stays the same for a step.
#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Publication {
    pub step: String,
    pub name: String,
    pub commit: Commit,
    pub environment: Option<String>,
    pub environment_url: Option<String>,
    pub is_production: bool,
    pub is_transient: bool,
    /// Tells the Deployments of one preview from those of others.
    pub place: String,
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Status {
    pub title: String,
    /// Markdown.
    pub summary: String,
    /// Present once the step has ended.
    pub outcome: Option<Outcome>,
    pub is_ignored: bool,
    /// Only in the last status: GitHub appends them.
    pub annotations: Vec<Annotation>,
}

pub struct Publisher {
    shared: Arc<Shared>,
    /// The steps that this process reports on.
    opened: Mutex<BTreeSet<String>>,
    tasks: Mutex<Vec<JoinHandle<()>>>,
}

struct Shared {
    github: Arc<GitHub>,
    repository: String,
    run_url: Option<String>,
    run: String,
    journal: Journal,
    last_success: Mutex<Instant>,
    /// The permissions that have turned out to be missing.
    denied: Mutex<Vec<&'static str>>,
}

impl Publisher {
    pub fn new(
        github: Arc<GitHub>,
        repository: &str,
        run_url: Option<String>,
        run: &str,
        journal: Journal,
    ) -> Self {
        let repository = repository.to_owned();
        let run = run.to_owned();
        let shared = Shared {
            github,
            repository,
            run_url,
            run,
            journal,
            last_success: Mutex::new(Instant::now()),
            denied: Mutex::default(),
        };
        Self {
            shared: Arc::new(shared),
            opened: Mutex::default(),
            tasks: Mutex::default(),
        }
    }

    pub fn open(&self, publication: Publication, first: Status) -> watch::Sender<Status> {
        self.note(&publication, &first);
        lock(&self.opened).insert(publication.step.clone());
        let (sender, receiver) = watch::channel(first);
        let ids = self
            .shared
            .journal
            .read("github", &publication.step)
            .unwrap_or_default();
        lock(&self.tasks).push(tokio::spawn(
            Page {
                shared: self.shared.clone(),
                publication,
                ids,
            }
            .follow(receiver),
        ));
        sender
    }

    /// For the first status and the last, before either is sent.
    pub fn note(&self, publication: &Publication, status: &Status) {
        let title = self.shared.github.console.hide(&status.title);
        left_open::note(
            self.shared.journal,
            publication,
            &Status {
                title,
                ..status.clone()
            },
        );
    }

    /// For the post step, once it has taken up the steps that it can.
    pub async fn complete_left_open(&self) {
        for left in LeftOpen::all(self.shared.journal) {
            if !lock(&self.opened).contains(&left.publication.step) {
                self.open(left.publication.clone(), left.last_status());
            }
        }
        self.flush().await;
    }

    /// Lets the last updates go out, for as long as GitHub keeps taking them.
    pub async fn flush(&self) {
        *lock(&self.shared.last_success) = Instant::now();
        let deadline = || *lock(&self.shared.last_success) + FLUSH_IDLE_TIMEOUT;
        let tasks = std::mem::take(&mut *lock(&self.tasks));
        for mut task in tasks {
            while timeout_at(deadline(), &mut task).await.is_err() {
                if deadline() <= Instant::now() {
                    return self.shared.github.console.warn(
                        "GitHub is not taking reports, so a check run or a Deployment may be \
                             left in progress",
                    );
                }
            }
        }
    }
}
