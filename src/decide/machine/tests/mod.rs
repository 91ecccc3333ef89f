//! The machine in virtual time.

mod canary;
mod invariants;
mod stories;

use std::time::Duration;

use super::{Direction, Effect, Ending, Event, Machine, Observation, Rules};
use crate::domain::{Cause, Moment, Recovery, Verdict};

const fn seconds(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

fn rules() -> Rules {
    let recovery = Recovery {
        auto_rollback: true,
        on_crash_loop: false,
        on_alarm: false,
        certify_delay: seconds(0),
        rollback_delay: seconds(30),
        abandon_delay: seconds(600),
    };
    Rules {
        applies: true,
        waits: true,
        targets: 1,
        timeout: seconds(600),
        warn_percent: 50.0,
        recovery,
        has_last_good: true,
        has_checks: false,
        has_canary: false,
        has_post_hooks: false,
        has_operator: false,
        is_all_or_none: false,
    }
}

fn observation(verdict: Verdict, confirmed: Moment) -> Observation {
    let cause = match verdict {
        Verdict::Ready => None,
        Verdict::Failed => Some(Cause::CrashLoop),
        Verdict::Blind | Verdict::Unknown => Some(Cause::ClusterUnreachable),
        _ => Some(Cause::NotReady),
    };
    Observation {
        verdict,
        cause,
        message: String::new(),
        confirmed,
        crashes: 0,
    }
}

/// The answer of a driver for which everything works.
fn answer(effect: &Effect) -> Option<Event> {
    match effect {
        Effect::RemoveCanary => Some(Event::CanaryRemoved),
        Effect::Mark(_) => Some(Event::Marked),
        Effect::Apply(_) => Some(Event::Applied),
        Effect::GatherEvidence => Some(Event::EvidenceGathered),
        Effect::Finalize(_) => Some(Event::Finalized),
        _ => None,
    }
}

/// A machine whose driver answers at once, and whose targets stay as they were last seen.
struct Sim {
    machine: Machine,
    now: Moment,
    effects: Vec<Effect>,
    targets: Vec<Verdict>,
}

impl Sim {
    fn new(rules: Rules) -> Self {
        let (machine, effects) = Machine::start(rules.clone(), Moment::default());
        let mut sim = Self {
            machine,
            now: Moment::default(),
            effects: Vec::new(),
            targets: vec![Verdict::Waiting; rules.targets],
        };
        sim.carry_out(effects);
        sim
    }

    fn carry_out(&mut self, effects: Vec<Effect>) {
        self.effects.extend(effects.clone());
        for effect in effects {
            match answer(&effect) {
                Some(event) => _ = self.send(event),
                None if effect == Effect::Confirm => self
                    .targets
                    .clone()
                    .into_iter()
                    .enumerate()
                    .for_each(|(target, verdict)| _ = self.see_one(target, verdict)),
                None => {}
            }
        }
    }

    fn send(&mut self, event: Event) -> &mut Self {
        let effects = self.machine.handle(event, self.now);
        self.carry_out(effects);
        self
    }

    /// The process dies, and the post step takes up its checkpoint.
    fn resume(&mut self) -> &mut Self {
        let (machine, effects) =
            Machine::resume(rules(), self.machine.checkpoint(), true, self.now);
        self.machine = machine;
        self.carry_out(effects);
        self
    }

    fn see_one(&mut self, target: usize, verdict: Verdict) -> &mut Self {
        self.targets[target] = if verdict == Verdict::Failed {
            Verdict::Waiting
        } else {
            verdict
        };
        self.send(Event::Seen(target, observation(verdict, self.now)))
    }

    fn see(&mut self, verdict: Verdict) -> &mut Self {
        self.see_one(0, verdict)
    }

    fn pass(&mut self, span: u64) -> &mut Self {
        let end = self.now + seconds(span);
        while let Some(deadline) = self
            .machine
            .next_deadline()
            .filter(|deadline| *deadline <= end)
        {
            self.now = deadline;
            self.send(Event::Tick);
        }
        self.now = end;
        self
    }

    fn marks(&self) -> Vec<Direction> {
        self.effects
            .iter()
            .filter_map(|effect| {
                if let Effect::Mark(direction) = effect {
                    Some(*direction)
                } else {
                    None
                }
            })
            .collect()
    }

    /// The outcome and the cause, or `running`.
    fn state(&self) -> String {
        match self.effects.last() {
            Some(Effect::Finish(Ending {
                outcome, failure, ..
            })) => failure
                .as_ref()
                .and_then(|failure| failure.cause)
                .map_or(outcome.to_string(), |cause| format!("{outcome}/{cause}")),
            _ => "running".to_owned(),
        }
    }
}
