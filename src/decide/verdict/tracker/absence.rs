//! The verdict on a workload that is not there.

use super::{Clock, Entry, Tracker};
use crate::decide::verdict::judge::Timers;
use crate::decide::verdict::kinds::job;
use crate::domain::{Cause, Limit, Moment, Verdict, WorkloadView};

impl Tracker {
    /// Nothing that is asked for is in the namespace, so its name may be wrong.
    pub fn finds_nothing(&self) -> bool {
        let mut kinds = self.watch_spec.resources.iter();
        kinds.any(|(resource, _)| resource.namespaced)
            && self.entries.values().all(|entry| entry.workload.is_none())
    }

    pub fn set_lacks_namespace(&mut self, lacks_namespace: bool) {
        self.lacks_namespace = lacks_namespace;
        self.stale.extend(self.entries.keys().cloned());
    }

    pub fn no_namespace(&self) -> String {
        format!(
            "the namespace {} does not exist in context {}",
            self.watch_spec.namespace, self.watch_spec.context
        )
    }

    pub(super) fn absent(
        &self,
        view: &mut WorkloadView,
        entry: &mut Entry,
        clock: Clock,
    ) -> Timers {
        let namespace = &self.watch_spec.namespace;
        let write = self
            .snapshot(&view.name)
            .and_then(|snapshot| snapshot.write.as_ref());
        let was_there = entry.memory.arrived || write.is_some();
        let Some(since) = entry.memory.gone.since(was_there.then_some(()), clock.now) else {
            let message = match entry.workload.as_ref().map(|workload| workload.meta()) {
                Some(meta) => match meta.held_by() {
                    Some(holder) => {
                        format!("it is being deleted in namespace {namespace}, {holder}")
                    }
                    None => format!("it is being deleted in namespace {namespace}"),
                },
                None if self.lacks_namespace => self.no_namespace(),
                None => format!("it does not exist in namespace {namespace}"),
            };
            return self.not_arrived(view, message, self.started, clock);
        };
        if view.name.starts_with("job/") {
            let uid = entry.memory.uid.as_ref().or(write.map(|write| &write.uid));
            return self.vanished_job(view, uid.map_or("", String::as_str), since, clock);
        }
        let message = match entry
            .workload
            .as_ref()
            .and_then(|workload| workload.meta().held_by())
        {
            Some(holder) => format!("it was deleted from namespace {namespace}, and is {holder}"),
            None => format!("it was deleted from namespace {namespace}, and has not come back"),
        };
        self.not_arrived(view, message, since, clock)
    }

    /// It went between two reads, so only its events can tell how it ended.
    fn vanished_job(
        &self,
        view: &mut WorkloadView,
        uid: &str,
        since: Moment,
        clock: Clock,
    ) -> Timers {
        view.uids.push(uid.to_owned());
        let mut timers = Timers::default();
        match self
            .surroundings(&view.name, None)
            .last_event(uid, &job::LAST_EVENTS)
        {
            Some(event) if event.reason == job::COMPLETED => {
                view.verdict = Verdict::Ready;
                view.message = "completed, and removed since".to_owned();
                timers.passes = Some(Moment::default());
            }
            Some(event) => {
                view.verdict = Verdict::Failed;
                view.cause = Some(Cause::JobFailed);
                view.message = format!(
                    "it failed, and was removed with its pods: {}: {}",
                    event.reason, event.message
                );
            }
            None => {
                let ends = since + self.watch_spec.criteria.fail_after;
                view.verdict = if ends <= clock.confirmed {
                    Verdict::Unknown
                } else {
                    Verdict::Waiting
                };
                view.cause = Some(Cause::CannotJudge);
                view.message = "it was deleted before its result was seen; a longer \
                                ttlSecondsAfterFinished would keep it"
                    .to_owned();
                timers.fails = Some(ends);
                timers.needs_events = Some(since);
            }
        }
        timers
    }

    pub(super) fn not_arrived(
        &self,
        view: &mut WorkloadView,
        message: String,
        since: Moment,
        clock: Clock,
    ) -> Timers {
        let limit = if self.has_been_ready {
            None
        } else {
            self.watch_spec.criteria.arrival_timeout
        };
        view.cause = Some(Cause::NeverArrived);
        view.message = message;
        if let Some(span) = limit.filter(|span| since + *span <= clock.confirmed) {
            view.verdict = Verdict::TimedOut(Limit::Arrival(span));
        }
        Timers {
            fails: limit.map(|span| since + span),
            ..Timers::default()
        }
    }
}
