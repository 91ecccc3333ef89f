//! Runs a [`Tracker`] for each target: keeps its list-watches going, and passes on its views.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::{mpsc, watch};
use tokio::task::{AbortHandle, JoinSet};

use super::list_watch::{ListWatch, Message};
use super::{ApiError, Call, Cluster};
use crate::adapters::runner::clock;
use crate::decide::verdict::{Change, Clock, Source, Tracker, WatchSpec};
use crate::domain::time::format_duration;
use crate::domain::{Moment, TargetView, Verdict, some_of};

const CHANNEL_CAPACITY: usize = 256;
/// The least time between fresh reads that timers ask for.
const CONFIRM_GAP: Duration = Duration::from_secs(1);
/// The lookup only explains, so it must not hold a verdict up for long.
const NAMESPACE_DEADLINE: Duration = Duration::from_secs(2);

#[derive(Debug, Clone, Copy)]
pub struct WatchTiming {
    /// How long a cluster that has been seen may stay out of reach.
    pub blind: Duration,
    pub polling_interval: Duration,
}

impl WatchTiming {
    /// A cluster that has never answered is more likely misnamed than busy.
    pub fn at_first(self) -> Duration {
        self.blind.min(Duration::from_secs(30))
    }
}

/// The watches of a step's targets. Dropping it ends them.
pub struct Watches {
    views: mpsc::UnboundedReceiver<(usize, TargetView)>,
    sender: mpsc::UnboundedSender<(usize, TargetView)>,
    confirm: watch::Sender<()>,
    tasks: JoinSet<()>,
    timing: WatchTiming,
}

impl Watches {
    pub fn new(timing: WatchTiming) -> Self {
        let (sender, views) = mpsc::unbounded_channel();
        Self {
            views,
            sender,
            confirm: watch::Sender::default(),
            tasks: JoinSet::new(),
            timing,
        }
    }

    /// The target's views come with this index.
    pub fn add(&mut self, index: usize, cluster: Arc<Cluster>, watch_spec: WatchSpec) {
        let (messages, inbox) = mpsc::channel(CHANNEL_CAPACITY);
        let view = TargetView {
            context: watch_spec.context.clone(),
            namespace: watch_spec.namespace.clone(),
            ..TargetView::default()
        };
        let tracker = Tracker::new(watch_spec, clock::now());
        let watcher = Watcher {
            cluster,
            tracker,
            patience: self.timing,
            view,
            list_watches: BTreeMap::new(),
            tasks: JoinSet::new(),
            messages,
            last_id: 0,
            last_confirm: None,
            has_namespace: None,
        };
        let sender = self.sender.clone();
        self.tasks
            .spawn(watcher.run(inbox, self.confirm.subscribe(), move |view| {
                drop(sender.send((index, view)))
            }));
    }

    pub async fn next(&mut self) -> (usize, TargetView) {
        match self.views.recv().await {
            Some(view) => view,
            None => std::future::pending().await,
        }
    }

    /// Has every target read afresh.
    pub fn confirm(&self) {
        self.confirm.send_replace(());
    }
}

#[derive(Default)]
struct ListWatchState {
    id: u64,
    task: Option<AbortHandle>,
    listed_at: Option<Moment>,
    failure: Option<Failure>,
    is_denied: bool,
}

struct Failure {
    since: Moment,
    error: ApiError,
    verb: &'static str,
}

struct Watcher {
    cluster: Arc<Cluster>,
    tracker: Tracker,
    patience: WatchTiming,
    /// The last view that was not blind.
    view: TargetView,
    list_watches: BTreeMap<Source, ListWatchState>,
    tasks: JoinSet<()>,
    messages: mpsc::Sender<(u64, Message)>,
    last_id: u64,
    last_confirm: Option<Moment>,
    /// `None` until it is in doubt. A namespace that cannot be looked up is taken to exist.
    has_namespace: Option<bool>,
}

/// Changes that come within this time of a judgement are judged together. Judging on every change
/// of every pod would cost the square of a rollout's size, and the more pods are still awaited, the
/// less a moment's delay matters.
fn batch_time(view: &TargetView) -> Duration {
    let awaited: u32 = view
        .awaited()
        .map(|workload| workload.desired.saturating_sub(workload.ready).min(200))
        .sum();
    // A few pods cost little to judge, however often they change.
    let size: u32 = view
        .workloads
        .iter()
        .map(|workload| workload.desired.clamp(1, 100))
        .sum();
    let least = (size / 10).clamp(1, 10);
    Duration::from_millis(u64::from(least + awaited.min(200)))
}

impl Watcher {
    async fn run(
        mut self,
        mut inbox: mpsc::Receiver<(u64, Message)>,
        mut confirms: watch::Receiver<()>,
        publish: impl Fn(TargetView),
    ) {
        let mut published = self.view.clone();
        loop {
            self.sync_list_watches();
            // A release of ConfigMaps alone has nothing to watch, and is as it should be.
            if self.list_watches.is_empty() {
                publish(TargetView {
                    verdict: Verdict::Ready,
                    confirmed: clock::now(),
                    ..self.view.clone()
                });
                match confirms.changed().await {
                    Ok(()) => continue,
                    Err(_) => return,
                }
            }
            let blind_until = self
                .worst_failure()
                .map(|(_, _, until)| until)
                .filter(|until| *until > clock::now());
            let wake_at = self
                .tracker
                .events_needed_at()
                .into_iter()
                .chain(blind_until)
                .min();
            let is_behind = inbox.len() == CHANNEL_CAPACITY;
            tokio::select! {
                Some(first) = inbox.recv() => {
                    self.receive(first);
                    while let Ok(message) = inbox.try_recv() {
                        self.receive(message);
                    }
                }
                Ok(()) = confirms.changed() => self.read_afresh(),
                () = clock::sleep_until(self.confirm_at()) => self.read_afresh(),
                () = clock::sleep_until(wake_at) => {}
            }
            self.sync_list_watches();
            let mut view = self.judge();
            if view.is_some() && self.look_up_namespace().await {
                view = self.judge();
            }
            if let Some(view) = view.filter(|view| *view != published) {
                self.warn_of_weak_passes(&view);
                published = view.clone();
                publish(view);
            }
            if !is_behind {
                tokio::time::sleep(batch_time(&published)).await;
            }
        }
    }

    /// A list in a namespace that does not exist is merely empty, or forbidden. Returns whether
    /// there is news.
    async fn look_up_namespace(&mut self) -> bool {
        let is_in_doubt = match self.worst_failure() {
            Some((_, failure, _)) => failure.error.is(403),
            None => self.tracker.finds_nothing(),
        };
        let was_lacking = self.has_namespace == Some(false);
        if !was_lacking && (self.has_namespace.is_some() || !is_in_doubt) {
            return false;
        }
        let path = format!("/api/v1/namespaces/{}", self.view.namespace);
        let answer = self
            .cluster
            .send(&Call::get(&path), NAMESPACE_DEADLINE)
            .await;
        let is_lacking = answer.is_err_and(|error| error.is(404));
        self.has_namespace = Some(!is_lacking);
        self.tracker.set_lacks_namespace(is_lacking);
        is_lacking != was_lacking
    }

    /// One warning for each reason, since a release may hold dozens of such resources.
    fn warn_of_weak_passes(&self, view: &TargetView) {
        if view.verdict != Verdict::Ready {
            return;
        }
        let mut names = BTreeMap::<&str, Vec<&str>>::new();
        for workload in &view.workloads {
            if let Some(warning) = &workload.warning {
                names.entry(warning).or_default().push(&workload.name);
            }
        }
        for (warning, names) in names {
            let (names, place) = (some_of(names, 3), view.place());
            self.cluster
                .console
                .warn(format!("{names} in {place}: {warning}"));
        }
    }

    fn confirm_at(&self) -> Option<Moment> {
        let is_reading = self
            .last_confirm
            .is_some_and(|asked| self.confirmed() < asked)
            || self.worst_failure().is_some();
        if is_reading || self.view.workloads.is_empty() {
            return None;
        }
        let at = self.tracker.confirm_at()?;
        Some(
            self.last_confirm
                .map_or(at, |last| at.max(last + CONFIRM_GAP)),
        )
    }

    fn confirmed(&self) -> Moment {
        self.list_watches
            .values()
            .filter(|list_watch| !list_watch.is_denied)
            .filter_map(|list_watch| list_watch.listed_at)
            .min()
            .unwrap_or_default()
    }

    fn read_afresh(&mut self) {
        self.last_confirm = Some(clock::now());
        for task in self
            .list_watches
            .values_mut()
            .filter_map(|list_watch| list_watch.task.take())
        {
            task.abort();
        }
    }

    /// Starts and stops list-watches, so that they are the ones that the tracker needs.
    fn sync_list_watches(&mut self) {
        let sources = self.tracker.sources(clock::now());
        for (_, unneeded) in self
            .list_watches
            .extract_if(.., |source, _| !sources.contains(source))
        {
            if let Some(task) = unneeded.task {
                task.abort();
            }
        }
        for source in sources {
            if self
                .list_watches
                .get(source)
                .is_some_and(|list_watch| list_watch.task.is_some() || list_watch.is_denied)
            {
                continue;
            }
            self.last_id += 1;
            let cluster = self.cluster.clone();
            let namespace = self.view.namespace.clone();
            let messages = self.messages.clone();
            let list_watch = ListWatch {
                id: self.last_id,
                cluster,
                namespace,
                source: source.clone(),
                polling_interval: self.patience.polling_interval,
                messages,
            };
            let state = self.list_watches.entry(source.clone()).or_default();
            state.id = self.last_id;
            state.task = Some(self.tasks.spawn(list_watch.run()));
        }
        while self.tasks.try_join_next().is_some() {}
    }

    fn receive(&mut self, (id, message): (u64, Message)) {
        let Some((source, list_watch)) = self
            .list_watches
            .iter_mut()
            .find(|(_, list_watch)| list_watch.id == id)
        else {
            return;
        };
        match message {
            Message::Listed(objects, at) => {
                list_watch.listed_at = Some(at);
                list_watch.failure = None;
                self.tracker.absorb(source, Change::Listed(objects));
            }
            Message::Changed(change) => self.tracker.absorb(source, change),
            Message::Failed(error, _)
                if source.is_optional() && error.is(403) && list_watch.listed_at.is_none() =>
            {
                if let Some(task) = list_watch.task.take() {
                    task.abort();
                }
                list_watch.is_denied = true;
                list_watch.failure = None;
                self.tracker.absorb(source, Change::Denied);
                let loss = match source {
                    Source::Nodes => {
                        "a DaemonSet is waited for on every node, even one that joins late or \
                         goes down"
                    }
                    Source::Events => "some causes are not seen",
                    Source::Referent(..) => "a Rollout may pass before it has seen a change to one",
                    _ => return,
                };
                self.cluster.console.warn(format!(
                    "the role in context {} may not list {}, so {loss}",
                    self.cluster.context,
                    source.resource().plural
                ));
            }
            Message::Failed(error, verb) => {
                list_watch.failure = Some(Failure {
                    since: list_watch
                        .failure
                        .as_ref()
                        .map_or_else(clock::now, |failure| failure.since),
                    error,
                    verb,
                })
            }
        }
    }

    /// The failing list-watch that will be given up on first, and when.
    fn worst_failure(&self) -> Option<(&Source, &Failure, Moment)> {
        let has_seen = self
            .list_watches
            .values()
            .any(|list_watch| list_watch.listed_at.is_some());
        let failures = self.list_watches.iter().filter_map(|(source, list_watch)| {
            let failure = list_watch.failure.as_ref()?;
            let patience = match (list_watch.listed_at.is_some(), failure.error.is_transient()) {
                (false, false) => Duration::ZERO,
                (false, true) if !has_seen => self.patience.at_first(),
                _ => self.patience.blind,
            };
            Some((source, failure, failure.since + patience))
        });
        failures.min_by_key(|(.., until)| *until)
    }

    fn judge(&mut self) -> Option<TargetView> {
        let now = clock::now();
        if let Some((source, Failure { since, error, verb }, until)) = self.worst_failure() {
            let is_over = until <= now;
            let lasted = if is_over && until > *since {
                format!(" for {}", format_duration(now.since(*since)))
            } else {
                String::new()
            };
            let narrow = if error.is(403)
                && matches!(
                    source,
                    Source::Workloads {
                        labels: Some(_),
                        ..
                    }
                ) {
                "; `kinds` can limit the selector"
            } else {
                ""
            };
            let mut message = format!(
                "cannot {verb} {} in {}{lasted}: {error}{narrow}",
                source.resource().plural,
                self.view.place()
            );
            if self.has_namespace == Some(false) {
                message = format!("{}; {message}", self.tracker.no_namespace());
            }
            let verdict = if is_over {
                Verdict::Unknown
            } else {
                Verdict::Blind
            };
            return Some(TargetView {
                verdict,
                cause: Some(error.cause()),
                message,
                ..self.view.clone()
            });
        }
        self.view = self.tracker.judge(Clock {
            now,
            confirmed: self.confirmed(),
            cluster: self.cluster.time(),
        })?;
        Some(self.view.clone())
    }
}
