//! Carries out the machine's effects for one step, and tells it what came of them.

mod bookkeeper;
mod ending;
mod herald;
mod narrator;
mod operators;
mod record;
mod writes;

use std::collections::VecDeque;
use std::time::Duration;

use bookkeeper::Bookkeeper;
use futures::future::{LocalBoxFuture, OptionFuture};
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};
use herald::Herald;
pub use herald::announce_ending;
use narrator::Narrator;
pub use narrator::publish_ending;
pub use operators::Operators;
pub use record::{Record, Recorder};
use writes::Marked;

use crate::adapters::kubernetes::{Watches, evidence};
use crate::adapters::runner::clock;
use crate::decide::machine::{
    Direction, Effect, Ending, Event, Failure, Machine, Notification, Rules,
};
use crate::domain::{
    Changes, Desired, Evidence, Mark, Moment, OperatorCommand, Outcome, Problem, Stamp, TargetView,
};
use crate::engine::appliers::{self, Applied, ApplyFailure, Write};
use crate::engine::checks::alarms::Alarms;
use crate::engine::guards::{LastGood, Preflight};
use crate::engine::job::{Job, Purpose};
use crate::report::StepReport;

/// The answer of a background task.
enum Done {
    Marked(Result<Marked, Problem>),
    Applied(Result<Applied, ApplyFailure>),
    Gathered(Vec<Evidence>, Option<String>),
    Finalized(Result<(), Problem>),
    Diagnosed(Vec<Evidence>),
    /// With the message about a newer mark, if there is one.
    Polled(Option<String>),
    Compared(Changes),
}

struct Driver<'a> {
    job: &'a Job<'a>,
    recorder: &'a Recorder<'a>,
    machine: Machine,
    narrator: Narrator<'a>,
    bookkeeper: Bookkeeper<'a>,
    herald: Herald<'a>,
    operators: Operators<'a>,
    report: StepReport,
    last_good: Option<LastGood>,
    direction: Direction,
    /// What the present leg waits for.
    desired: Desired,
    applied: Applied,
    /// The newest mark that is this step's own.
    mark: Option<Mark>,
    stamp: Stamp,
    /// The forward leg's write, which a rollback undoes.
    written: (Stamp, Desired),
    /// The effect that the machine waits for.
    task: Option<LocalBoxFuture<'a, Done>>,
    /// Reads beside it. They end with their leg.
    errands: FuturesUnordered<LocalBoxFuture<'a, Done>>,
    comparison: Option<LocalBoxFuture<'a, Done>>,
    watches: Option<Watches>,
    views: Vec<TargetView>,
    alarms: Alarms,
    next_diagnosis: Option<Moment>,
    began: Moment,
}

pub async fn run(job: &Job<'_>, preflight: Preflight) -> StepReport {
    let stamp = preflight.unmarked_stamp();
    let recorder = Recorder::new(
        job,
        Record::new(job, preflight.last_good.clone(), stamp.clone()),
    );
    let rules = Rules {
        has_alarms: !preflight.alarms.is_empty(),
        ..rules(job, preflight.last_good.is_some())
    };
    let (machine, effects) = Machine::start(rules, clock::now());
    let mut driver = Driver::new(
        job,
        &recorder,
        machine,
        preflight.awaited_mark.clone(),
        stamp,
    );
    (driver.applied, driver.alarms) = (preflight.recorded, preflight.alarms);
    driver.comparison = Some(
        writes::changes(job, preflight.history)
            .map(Done::Compared)
            .boxed_local(),
    );
    driver.run(effects).await
}

/// Ends a step that the main step left without an outcome.
pub async fn resume(job: &Job<'_>, record: Record) -> StepReport {
    let own = writes::recover(job, &record).await;
    let has_written =
        job.order.purpose == Purpose::Deploy && (job.store.is_none() || matches!(own, Ok(Some(_))));
    let can_roll_back = has_written
        && record.last_good.is_some()
        && (!record.is_serving || record.failure.is_some());
    let mut rules = rules(job, can_roll_back);
    rules.recovery.auto_rollback |= record.failure.is_some();
    let (machine, effects) = Machine::resume_cancelled(rules, record.failure.clone(), clock::now());
    let own = job.or_warn(own).flatten();
    let stamp = own
        .as_ref()
        .map_or(record.stamp.clone(), |mark| mark.stamp.clone());
    // The newest mark is the rollback's, if the main step got that far.
    let claimed = record
        .claims
        .iter()
        .rev()
        .map(|(_, mark)| mark)
        .find(|mark| Some(&mark.version) == job.desired.version.as_ref() && mark.stamp <= stamp);
    let forward = claimed.map_or(stamp.clone(), |mark| mark.stamp.clone());
    let recorder = Recorder::new(job, record);
    let mut driver = Driver::new(job, &recorder, machine, own, stamp);
    driver.written.0 = forward;
    driver.run(effects).await
}

fn rules(job: &Job<'_>, has_last_good: bool) -> Rules {
    let step = job.step;
    let (waits, warn_percent, recovery) = (step.waits, step.warn_percent, step.recovery);
    Rules {
        // The apply is where a job that is blocked says so.
        applies: step.applies() || job.blocked.is_some(),
        waits,
        targets: job.sites.len(),
        timeout: job.timeout(),
        warn_percent,
        recovery,
        has_last_good,
        has_alarms: false,
        has_operator: false,
    }
}

impl<'a> Driver<'a> {
    fn new(
        job: &'a Job<'a>,
        recorder: &'a Recorder<'a>,
        machine: Machine,
        mark: Option<Mark>,
        stamp: Stamp,
    ) -> Self {
        let last_good = recorder.last_good();
        let mut report = StepReport::new(
            job.step.name(),
            job.step.place.as_ref(),
            Outcome::Cancelled,
            "",
        );
        report.version = job.desired.to_string();
        report.previous = last_good.as_ref().map(|good| (&good.desired).into());
        report.tag = mark.as_ref().map(|mark| mark.tag.clone());
        let (herald, operators) = Herald::open(job, &report);
        Self {
            job,
            recorder,
            machine,
            narrator: Narrator::new(job),
            bookkeeper: Bookkeeper::new(job),
            herald,
            operators,
            report,
            last_good,
            direction: Direction::Forward,
            desired: job.desired.clone(),
            applied: Applied::default(),
            mark,
            written: (stamp.clone(), job.desired.clone()),
            stamp,
            task: None,
            errands: FuturesUnordered::new(),
            comparison: None,
            watches: None,
            views: Vec::new(),
            alarms: Alarms::default(),
            next_diagnosis: None,
            began: clock::now(),
        }
    }

    async fn run(mut self, effects: Vec<Effect>) -> StepReport {
        let mut effects = VecDeque::from(effects);
        // In an action, a signal ends the process, and the post step takes over.
        let mut hears_signals = !self.job.session.journal.is_kept;
        loop {
            while let Some(effect) = effects.pop_front() {
                if let Some(ending) = self.carry_out(effect) {
                    return self.finish(ending).await;
                }
            }
            self.herald.show(&self.views, &self.machine);
            self.operators.offer(
                self.machine
                    .controls()
                    .into_iter()
                    .map(OperatorCommand::Steer),
            );
            let events = tokio::select! {
                heard = self.operators.next() => Vec::from_iter(self.operators.event_of(heard)),
                Some(done) = OptionFuture::from(self.task.as_mut()) => {
                    self.task = None;
                    self.on_done(done)
                }
                Some(done) = OptionFuture::from(self.comparison.as_mut()) => self.on_done(done),
                Some(done) = self.errands.next() => self.on_done(done),
                Some((target, view)) = OptionFuture::from(self.watches.as_mut().map(Watches::next)) => self.on_view(target, view),
                Some(heard) = self.alarms.next() => {
                    heard.warnings.iter().for_each(|warning| self.job.warn(warning));
                    heard.notes.into_iter().for_each(|note| self.narrator.note(note));
                    heard.events
                }
                () = clock::sleep_until(self.machine.next_deadline()) => vec![Event::Tick],
                () = clock::sleep_until(self.next_diagnosis) => self.diagnose(),
                () = clock::sleep_until(self.narrator.next_heartbeat()) => {
                    self.narrator.heartbeat(&self.views, self.machine.countdown());
                    Vec::new()
                }
                () = self.job.session.signals.reach(1), if hears_signals => {
                    hears_signals = false;
                    self.narrator.note("cancelled; a second signal leaves at once");
                    vec![Event::Cancelled]
                }
            };
            effects.extend(
                events
                    .into_iter()
                    .flat_map(|event| self.machine.handle(event, clock::now())),
            );
        }
    }

    fn carry_out(&mut self, effect: Effect) -> Option<Ending> {
        let job = self.job;
        self.alarms.follow(&effect);
        let task = match effect {
            Effect::Mark(direction) => self.begin(direction),
            Effect::Apply(direction) => {
                let fence = |stamp: &Stamp| job.fence(stamp.clone());
                let (desired, ours, (earlier, written)) = (
                    self.desired.clone(),
                    fence(&self.stamp),
                    self.written.clone(),
                );
                let undone = (direction == Direction::Back).then(|| fence(&earlier));
                let stamp = self.mark.as_ref().map(|mark| mark.stamp.clone());
                let apply = async move {
                    let applied = appliers::apply(
                        job,
                        &Write {
                            desired: &desired,
                            fence: ours,
                            undoes: undone.zip(Some(&written)),
                        },
                    )
                    .await;
                    if direction == Direction::Back {
                        writes::tag_own_version(job, &desired, stamp).await;
                    }
                    applied
                };
                apply.map(Done::Applied).boxed_local()
            }
            Effect::Gather => {
                self.next_diagnosis = None;
                let (evidence, overtaken) =
                    (self.gather(), writes::overtaken(job, self.mark_to_defend()));
                futures::future::join(evidence, overtaken)
                    .map(|(evidence, overtaken)| Done::Gathered(evidence, overtaken))
                    .boxed_local()
            }
            Effect::Finalize(direction) => {
                // A rollback that got no mark of its own must not vouch for the bad one.
                let has_own_time = direction == Direction::Forward || self.stamp != self.written.0;
                let own = self.mark.clone().filter(|mark| {
                    job.order.purpose == Purpose::Wait
                        || (has_own_time && Some(&mark.version) == self.desired.version.as_ref())
                });
                let fence = Some(job.fence(self.stamp.clone())).filter(|_| has_own_time);
                let finalize = async move {
                    writes::finalize(job, own).await?;
                    OptionFuture::from(fence.as_ref().map(|fence| {
                        appliers::finalize(job, fence, direction == Direction::Forward)
                    }))
                    .await;
                    Ok(())
                };
                finalize.map(Done::Finalized).boxed_local()
            }
            Effect::Watch(_) => return self.watch(),
            Effect::Confirm => return self.watches.as_ref().map(Watches::confirm).and(None),
            Effect::Notify(notification) => return self.tell(notification),
            Effect::Finish(ending) => return Some(ending),
        };
        self.task = Some(task);
        None
    }

    fn begin(&mut self, direction: Direction) -> LocalBoxFuture<'a, Done> {
        (self.direction, self.watches, self.next_diagnosis) = (direction, None, None);
        self.errands.clear();
        self.desired = self
            .last_good
            .as_ref()
            .filter(|_| direction == Direction::Back)
            .map_or(&self.job.desired, |good| &good.desired)
            .clone();
        writes::mark(
            self.job,
            self.recorder,
            direction,
            self.desired.clone(),
            self.mark.clone(),
        )
        .map(Done::Marked)
        .boxed_local()
    }

    fn watch(&mut self) -> Option<Ending> {
        let job = self.job;
        let unseen = |site: &crate::adapters::kubernetes::ResolvedTarget| TargetView {
            context: site.cluster.context.clone(),
            namespace: site.namespace.clone(),
            ..TargetView::default()
        };
        self.views = job.sites.iter().map(unseen).collect();
        self.watches = Some(job.watch(
            &self.desired,
            &self.applied,
            job.step.applies(),
            &job.step.criteria,
        ));
        self.next_diagnosis = Some(clock::now() + job.step.first_diagnosis);
        self.narrator.begin_waiting(&self.desired, &self.views);
        self.poll_marks();
        None
    }

    /// A rollback's mark that was given up on may arrive after all, and does not overtake its own run.
    fn mark_to_defend(&self) -> Option<Mark> {
        let mark = self.mark.clone()?;
        Some(Mark {
            version: self
                .desired
                .version
                .clone()
                .filter(|_| self.direction == Direction::Back)
                .unwrap_or(mark.version),
            ..mark
        })
    }

    /// Often at first, when a newer run is likeliest, and then within a metered remote's budget.
    fn poll_marks(&mut self) {
        let (job, mark) = (self.job, self.mark_to_defend());
        let Some(store) = job.store.as_ref().filter(|_| mark.is_some()) else {
            return;
        };
        let (least, most) = if store.remote.is_metered() {
            (10, 60)
        } else {
            (3, 30)
        };
        let pause = (clock::now().since(self.began) / 10)
            .clamp(Duration::from_secs(least), Duration::from_secs(most));
        self.errands.push(
            tokio::time::sleep(pause)
                .then(move |()| writes::overtaken(job, mark))
                .map(Done::Polled)
                .boxed_local(),
        );
    }

    fn gather(&self) -> impl Future<Output = Vec<Evidence>> + use<> {
        let cluster_of = |view: &TargetView| {
            self.job
                .sites
                .iter()
                .map(|site| site.cluster.clone())
                .find(|cluster| cluster.context == view.context)
        };
        let targets: Vec<_> = self
            .views
            .iter()
            .filter_map(|view| Some((cluster_of(view)?, view.clone())))
            .collect();
        let scope = evidence::Scope {
            age: clock::now().since(self.began),
            pod_logs: self.job.step.pod_logs,
        };
        async move { evidence::gather(&targets, scope).await }
    }

    fn diagnose(&mut self) -> Vec<Event> {
        self.next_diagnosis = Some(clock::now() + self.job.step.diagnosis_interval);
        self.errands
            .push(self.gather().map(Done::Diagnosed).boxed_local());
        Vec::new()
    }

    fn tell(&mut self, notification: Notification) -> Option<Ending> {
        match &notification {
            Notification::Serving => self.recorder.update(|record| record.is_serving = true),
            Notification::RollingBack(failure) => {
                // A rollback that the main step began is in the books already.
                if let Some(good) = self
                    .last_good
                    .as_ref()
                    .filter(|_| !self.recorder.is_rolling_back())
                {
                    self.bookkeeper
                        .rolling_back(failure, &self.alarms.views(), &good.desired);
                }
                self.recorder
                    .update(|record| record.failure = Some(failure.clone()));
            }
            _ => {}
        }
        self.operators.tell(&notification);
        self.narrator
            .tell(&notification, &self.views, self.last_good.as_ref());
        self.herald.tell(
            &notification,
            self.narrator.stuck.as_ref(),
            self.last_good.as_ref(),
        );
        None
    }

    fn on_view(&mut self, target: usize, view: TargetView) -> Vec<Event> {
        let event = Event::Seen(target, (&view).into());
        if self.direction == Direction::Forward {
            self.bookkeeper.saw(&view, clock::now().since(self.began));
        }
        self.views[target] = view;
        self.narrator.progress(&self.views);
        vec![event]
    }

    fn on_done(&mut self, done: Done) -> Vec<Event> {
        let stopped = |problem: Problem| vec![Event::Stopped(Failure::from(problem))];
        match done {
            Done::Marked(Ok(Marked {
                mark,
                bad,
                follower,
            })) => {
                if let Some(mark) = mark.filter(|mark| Some(mark) != self.mark.as_ref()) {
                    self.bookkeeper.marked(&mark.version);
                    self.narrator
                        .note(format!("marked {} as {}", mark.version, mark.tag));
                    self.herald.marked(&mark.tag);
                    (self.stamp, self.report.tag, self.mark) =
                        (mark.stamp.clone(), Some(mark.tag.clone()), Some(mark));
                }
                if self.direction == Direction::Forward {
                    self.written.0 = self.stamp.clone();
                    bad.inspect(|bad| self.bookkeeper.replaced(bad));
                }
                follower.map_or_else(stopped, |()| vec![Event::Marked])
            }
            Done::Applied(Ok(applied)) => {
                self.narrator.applied(&self.desired, applied.objects);
                if self.direction == Direction::Forward {
                    self.written.1.snapshots.clone_from(&applied.snapshots);
                }
                self.applied = applied;
                vec![Event::Applied]
            }
            Done::Applied(Err(ApplyFailure { problem, view })) => {
                self.views = Vec::from_iter(view.map(|view| *view));
                stopped(problem)
            }
            Done::Finalized(Ok(())) => vec![Event::Finalized],
            Done::Marked(Err(problem)) | Done::Finalized(Err(problem)) => stopped(problem),
            Done::Gathered(evidence, overtaken) => {
                self.report.evidence.extend(evidence);
                overtaken
                    .map(Event::Superseded)
                    .into_iter()
                    .chain([Event::Gathered])
                    .collect()
            }
            Done::Polled(overtaken) => {
                self.poll_marks();
                Vec::from_iter(overtaken.map(Event::Superseded))
            }
            Done::Diagnosed(evidence) => {
                self.narrator.diagnosis(evidence, &self.views);
                Vec::new()
            }
            Done::Compared(changes) => {
                self.herald.compared(&changes);
                (self.comparison, self.report.changes) = (None, changes);
                Vec::new()
            }
        }
    }

    async fn finish(mut self, ending: Ending) -> StepReport {
        (self.watches, self.task) = (None, None);
        self.report.seconds =
            (clock::now().since(self.began).as_secs_f64() * 1000.0).round() / 1000.0;
        self.report.alarms = self.alarms.views();
        self.report.targets = std::mem::take(&mut self.views);
        self.recorder
            .update(|record| record.outcome = Some(ending.outcome));
        self.bookkeeper.ended(
            ending.outcome,
            clock::now().since(self.began),
            self.last_good.as_ref().map(|good| &good.desired),
        );
        let context = ending::Context {
            job: self.job,
            last_good: self.last_good.as_ref(),
            is_marked: self.mark.is_some(),
            was_serving: self.recorder.is_serving(),
        };
        ending::describe(&mut self.report, &ending, &context);

        // A rollback that reached no verdict stays open, for `mfd rollback --previous` to finish.
        let is_rollback =
            self.direction == Direction::Back || self.job.order.purpose == Purpose::Rollback;
        let gave_up = match ending
            .rollback_failure
            .as_ref()
            .map_or(ending.outcome, |rollback_failure| rollback_failure.outcome)
        {
            Outcome::Superseded => false,
            // The way back had no mark of its own, so the mark is still that of the attempt.
            Outcome::RolledBack => self.stamp == self.written.0,
            Outcome::Unknown | Outcome::Cancelled | Outcome::MarkFailed => !is_rollback,
            outcome => outcome.is_failure(),
        };
        OptionFuture::from(
            self.mark
                .as_ref()
                .filter(|_| gave_up)
                .map(|mark| writes::record_ended(self.job, mark)),
        )
        .await;
        if let Some(comparison) = self.comparison.take()
            && let Ok(done) = tokio::time::timeout(Duration::from_secs(2), comparison).await
        {
            self.on_done(done);
        }
        self.narrator.end(&mut self.report);
        self.herald.end(&self.report);
        self.report
    }
}
