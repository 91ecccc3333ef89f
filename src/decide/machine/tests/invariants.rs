//! What must hold for any settings and any order of events. docs/architecture.md lists the
//! invariants.

use std::time::Duration;

use proptest::prelude::*;
use proptest::sample::select;

use super::{answer, observation, seconds};
use crate::decide::deadline::CONFIRM_BOUND;
use crate::decide::machine::watching::{MAX_CERTIFY_RESTARTS, RECOVERY_BOUND};
use crate::decide::machine::{
    Direction, Effect, Event, Failure, Machine, Notification, Observation, Rules,
};
use crate::domain::{Alarm, Cause, Control, Limit, Moment, Outcome, Recovery, Verdict};

#[derive(Debug, Clone)]
enum Move {
    /// The driver answers the effect that is open.
    Answer,
    Fail(Outcome),
    See {
        target: usize,
        verdict: Verdict,
        is_fresh: bool,
        crashes: u32,
    },
    Pass(u64),
    /// Every check gives a result that began so many seconds ago.
    Check(u64),
    /// The process dies, and the post step takes up its checkpoint.
    Resume,
    Send(Event),
}

fn any_rules() -> impl Strategy<Value = Rules> {
    let often = || prop::bool::weighted(0.8);
    (
        any::<bool>(),
        often(),
        1..3_usize,
        often(),
        often(),
        any::<bool>(),
        select(&[0, 40, 500][..]),
        any::<bool>(),
    )
        .prop_map(
            |(
                applies,
                waits,
                targets,
                auto_rollback,
                has_last_good,
                has_operator,
                certify,
                has_checks,
            )| {
                let recovery = Recovery {
                    auto_rollback: auto_rollback && waits,
                    on_crash_loop: applies && waits,
                    on_alarm: applies && waits,
                    certify_delay: seconds(certify),
                    rollback_delay: seconds(30),
                    abandon_delay: seconds(60),
                };
                Rules {
                    is_all_or_none: false,
                    applies,
                    waits,
                    targets,
                    timeout: seconds(200),
                    warn_percent: 17.0,
                    recovery,
                    has_last_good,
                    has_checks,
                    has_canary: false,
                    has_post_hooks: false,
                    has_operator,
                }
            },
        )
}

fn any_moves() -> impl Strategy<Value = Vec<Move>> {
    use Control::{
        Abandon, Complete, DisableAutoRollback, EnableAutoRollback, Forward, Rollback, Snooze,
    };
    let verdict = prop_oneof![
        12 => Just(Verdict::Ready),
        6 => select(&[Verdict::Waiting, Verdict::Blind][..]),
        3 => select(vec![Verdict::Failed, Verdict::TimedOut(Limit::Arrival(seconds(1)))]),
        1 => select(&[Verdict::Unknown, Verdict::Superseded][..]),
    ];
    let one = prop_oneof![
        40 => Just(Move::Answer),
        2 => select(&[
            Outcome::Failed,
            Outcome::MarkFailed,
            Outcome::Unknown,
            Outcome::Superseded,
        ][..]).prop_map(Move::Fail),
        30 => (0..2_usize, verdict, any::<bool>(), 0..4_u32)
            .prop_map(|(target, verdict, is_fresh, crashes)| Move::See {
                target,
                verdict,
                is_fresh,
                crashes,
            }),
        12 => (1..120_u64).prop_map(Move::Pass),
        10 => select(&[0, 0, 100][..]).prop_map(Move::Check),
        2 => Just(Move::Resume),
        6 => any::<bool>().prop_map(|failing| Move::Send(Event::Alarm(Alarm {
            name: "errors".into(),
            failing,
        }))),
        8 => select(&[
            Rollback,
            Forward,
            Complete,
            Abandon,
            Snooze,
            EnableAutoRollback,
            DisableAutoRollback,
        ][..]).prop_map(|control| Move::Send(Event::Control(control))),
        2 => select(vec![Event::Cancelled, Event::Superseded(String::new())]).prop_map(Move::Send),
    ];
    prop::collection::vec(one, 0..60)
}

/// One effect, with what was known when the machine asked for it.
#[derive(Debug, Clone)]
struct Entry {
    at: Moment,
    effect: Effect,
    /// Each target's latest verdict since the last `Watch`.
    seen: Vec<Option<Verdict>>,
    is_superseded: bool,
    alarm_is_failing: bool,
    checked_at: Moment,
}

struct Trial {
    rules: Rules,
    alarm_is_failing: bool,
    checked_at: Moment,
    machine: Machine,
    now: Moment,
    open: Option<Effect>,
    seen: Vec<Option<Verdict>>,
    is_watching: bool,
    is_superseded: bool,
    entries: Vec<Entry>,
    last_move: Moment,
}

impl Trial {
    fn start(rules: &Rules) -> Self {
        let (machine, effects) = Machine::start(rules.clone(), Moment::default());
        let (now, seen) = (Moment::default(), vec![None; rules.targets]);
        let mut trial = Self {
            rules: rules.clone(),
            alarm_is_failing: false,
            checked_at: now,
            machine,
            now,
            open: None,
            seen,
            is_watching: false,
            is_superseded: false,
            entries: Vec::new(),
            last_move: now,
        };
        trial.note(effects);
        trial
    }

    /// `noise` wakes the machine between moves.
    fn run(rules: &Rules, moves: &[Move], noise: bool) -> Self {
        let mut trial = Self::start(rules);
        for next in moves {
            trial.make(next, noise);
        }
        // Then the world falls silent, but for the driver's answers.
        trial.last_move = trial.now;
        for _ in 0..100 {
            let wait = trial
                .machine
                .next_deadline()
                .map_or(0, |deadline| deadline.since(trial.now).as_secs() + 1);
            trial.make(
                &if trial.open.is_some() {
                    Move::Answer
                } else {
                    Move::Pass(wait)
                },
                noise,
            );
        }
        trial
    }

    fn make(&mut self, next: &Move, noise: bool) {
        match next.clone() {
            Move::Answer => self
                .open
                .take()
                .as_ref()
                .and_then(answer)
                .into_iter()
                .for_each(|event| self.send(event)),
            Move::Fail(outcome)
                if self
                    .open
                    .take_if(|open| *open != Effect::GatherEvidence)
                    .is_some() =>
            {
                self.is_superseded |= outcome == Outcome::Superseded;
                self.send(Event::Stopped(Failure::new(outcome, None, "")));
            }
            Move::See {
                target,
                verdict,
                is_fresh,
                crashes,
            } if self.is_watching && target < self.seen.len() => {
                // Once it is finalizing, the machine has stopped listening.
                if !matches!(self.open, Some(Effect::Finalize(_))) {
                    self.seen[target] = Some(verdict);
                }
                self.is_superseded |= verdict == Verdict::Superseded && self.is_listening();
                self.send(Event::Seen(
                    target,
                    Observation {
                        crashes,
                        ..observation(
                            verdict,
                            if is_fresh {
                                self.now
                            } else {
                                Moment::default()
                            },
                        )
                    },
                ));
            }
            Move::Pass(span) => {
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
            }
            Move::Send(Event::Superseded(_)) if matches!(self.open, Some(Effect::Mark(_))) => {}
            Move::Check(age) => {
                self.checked_at = Moment(self.now.0.saturating_sub(seconds(age)));
                self.send(Event::Checked(self.checked_at));
            }
            Move::Resume => {
                let stored = serde_json::to_string(&self.machine.checkpoint()).unwrap();
                let rules = Rules {
                    has_operator: false,
                    ..self.rules.clone()
                };
                let (machine, effects) = Machine::resume(
                    rules,
                    serde_json::from_str(&stored).unwrap(),
                    true,
                    self.now,
                );
                self.machine = machine;
                self.open = None;
                self.is_watching = false;
                self.seen.fill(None);
                self.note(effects);
            }
            Move::Send(event) => {
                if let Event::Alarm(alarm) = &event {
                    self.alarm_is_failing = alarm.failing;
                }
                self.is_superseded |= matches!(event, Event::Superseded(_));
                self.send(event);
            }
            Move::Fail(_) | Move::See { .. } => {}
        }
        if noise {
            self.send(Event::Tick);
        }
    }

    fn is_listening(&self) -> bool {
        let mut since_watch = self
            .entries
            .iter()
            .rev()
            .take_while(|entry| !matches!(entry.effect, Effect::Watch(_)));
        !since_watch.any(|entry| matches!(entry.effect, Effect::Finalize(_)))
    }

    fn send(&mut self, event: Event) {
        let effects = self.machine.handle(event, self.now);
        self.note(effects);
    }

    fn note(&mut self, effects: Vec<Effect>) {
        for effect in effects {
            self.entries.push(Entry {
                at: self.now,
                effect: effect.clone(),
                seen: self.seen.clone(),
                is_superseded: self.is_superseded,
                alarm_is_failing: self.alarm_is_failing,
                checked_at: self.checked_at,
            });
            match effect {
                Effect::Watch(_) | Effect::Mark(_) => {
                    (self.is_watching, self.seen) = (
                        matches!(effect, Effect::Watch(_)),
                        vec![None; self.seen.len()],
                    )
                }
                Effect::Finish(_) => self.open = None,
                _ => {}
            }
            self.open = answer(&effect).map(|_| effect).or(self.open.take());
        }
    }

    fn outcome(&self) -> Option<Outcome> {
        self.entries.last().and_then(|entry| {
            if let Effect::Finish(ending) = &entry.effect {
                Some(ending.outcome)
            } else {
                None
            }
        })
    }

    /// The last leg's writes and waits, if it ended with every target seen ready.
    fn verified_leg(&self) -> Option<Vec<Effect>> {
        let start = self
            .entries
            .iter()
            .rposition(|entry| matches!(entry.effect, Effect::Mark(_)))?;
        let direction = self.entries[start..].iter().filter(|entry| {
            answer(&entry.effect).is_some() || matches!(entry.effect, Effect::Watch(_))
        });
        let last = direction.clone().next_back()?;
        last.seen
            .iter()
            .all(|seen| *seen == Some(Verdict::Ready))
            .then(|| direction.map(|entry| entry.effect.clone()).collect())
    }
}

fn whole_leg(rules: &Rules, direction: Direction) -> Option<Vec<Effect>> {
    Some(
        [
            Some(Effect::Mark(direction)),
            rules.applies.then_some(Effect::Apply(direction)),
            Some(Effect::Watch(direction)),
            Some(Effect::Finalize(direction)),
        ]
        .into_iter()
        .flatten()
        .collect(),
    )
}

proptest! {
    #![proptest_config(crate::seeded(3000))]

    #[test]
    fn deployed_means_that_every_target_was_seen_ready(rules in any_rules(), moves in any_moves()) {
        let trial = Trial::run(&rules, &moves, false);
        if trial.outcome() == Some(Outcome::Deployed) {
            prop_assert_eq!(trial.verified_leg(), whole_leg(&rules, Direction::Forward));
        }
    }

    #[test]
    fn a_superseded_or_blind_run_never_rolls_back(rules in any_rules(), moves in any_moves()) {
        let trial = Trial::run(&rules, &moves, false);
        let order = Effect::Notify(Notification::Obeyed(Control::Rollback));
        let was_ordered = trial.entries.iter().any(|entry| entry.effect == order);
        for (index, entry) in trial.entries.iter().enumerate() {
            prop_assert!(!entry.is_superseded || !matches!(
                entry.effect,
                Effect::Mark(_) | Effect::Apply(_) | Effect::Finalize(_)
            ));
            if let Effect::Notify(Notification::RollingBack(failure)) =
                &entry.effect && !was_ordered {
                let decided =
                    trial.entries[..index].iter()
                        .rfind(|entry| entry.effect == Effect::GatherEvidence).unwrap();
                prop_assert!(failure.outcome != Outcome::Unknown
                    && decided.seen.iter().any(|seen| !matches!(
                        seen,
                        Some(Verdict::Blind | Verdict::Unknown)
                    )));
            }
        }
    }

    #[test]
    fn a_rollback_is_waited_for_and_verified_like_any_rollout(
        rules in any_rules(),
        moves in any_moves()
    ) {
        let trial = Trial::run(&rules, &moves, false);
        if trial.outcome() == Some(Outcome::RolledBack) {
            prop_assert!(rules.has_last_good);
            prop_assert_eq!(trial.verified_leg(), whole_leg(&rules, Direction::Back));
        }
    }

    /// The guards run inside the mark, so nothing else may be written until it has succeeded.
    #[test]
    fn nothing_is_written_unless_the_first_mark_passes(
        rules in any_rules(),
        moves in any_moves(),
        split in 0..60_usize
    ) {
        let (before, after) = moves.split_at(split.min(moves.len()));
        let before = before.iter().filter(|next| !matches!(
            next,
            Move::Answer | Move::Fail(_) | Move::Resume
        ));
        let moves: Vec<Move> =
            before.chain([&Move::Fail(Outcome::Refused)]).chain(after).cloned().collect();
        let trial = Trial::run(&rules, &moves, false);
        prop_assert_eq!((trial.entries.len(), trial.outcome()), (2, Some(Outcome::Refused)));
    }


    /// The machine is woken by whatever else the driver attends to.
    #[test]
    fn a_tick_with_nothing_due_changes_nothing(rules in any_rules(), moves in any_moves()) {
        let effects = |noise| {
            let entries = Trial::run(&rules, &moves, noise).entries;
            entries.into_iter().map(|entry| (entry.at, entry.effect)).collect::<Vec<_>>()
        };
        prop_assert_eq!(effects(true), effects(false));
    }

    #[test]
    fn only_an_operator_certifies_past_a_failing_alarm_or_without_a_fresh_check(
        rules in any_rules(),
        moves in any_moves(),
    ) {
        let entries = Trial::run(&rules, &moves, false).entries;
        let completed = Effect::Notify(Notification::Obeyed(Control::Complete));
        let is_certified = |entry: &Entry| entry.effect == Effect::Finalize(Direction::Forward);
        if let Some(index) = entries.iter().position(is_certified)
            && rules.waits
            && entries[index - 1].effect != completed
        {
            prop_assert!(!entries[index].alarm_is_failing);
            let serving = Effect::Notify(Notification::Serving);
            let since = entries[..index].iter().rfind(|entry| entry.effect == serving).unwrap().at;
            let is_fresh = entries[index].checked_at >= since + rules.recovery.certify_delay;
            prop_assert!(is_fresh || !rules.has_checks);
        }
    }

    #[test]
    fn a_resumed_step_turns_back_when_a_cancel_would_have(
        rules in any_rules(),
        moves in any_moves(),
        split in 0..20_usize,
    ) {
        let turns_back = |last: Move| {
            let mut trial = Trial::start(&rules);
            for next in moves.iter().take(split).filter(|next| !matches!(next, Move::Resume)) {
                trial.make(next, false);
            }
            // What was seen goes stale, and a mark that is under way may be lost.
            if trial.machine.is_blind()
                || matches!(trial.open, Some(Effect::Mark(_)))
                || trial.machine.checkpoint().direction == Direction::Back
            {
                return None;
            }
            let before = trial.entries.len();
            for next in [last, Move::Answer] {
                trial.make(&next, false);
            }
            let back = Effect::Mark(Direction::Back);
            Some(trial.entries[before..].iter().any(|entry| entry.effect == back))
        };
        prop_assert_eq!(turns_back(Move::Resume), turns_back(Move::Send(Event::Cancelled)));
    }

    #[test]
    fn a_verdict_comes_within_the_time_that_was_left(rules in any_rules(), moves in any_moves()) {
        let mut trial = Trial::start(&rules);
        for next in &moves {
            trial.make(next, false);
        }
        if let Some(left) = trial.machine.time_left(trial.now) {
            trial.make(&Move::Pass((left + CONFIRM_BOUND).as_secs()), false);
            let is_decided = trial.machine.time_left(trial.now).is_none();
            prop_assert!(is_decided, "{:?}", trial.machine);
        }
    }

    #[test]
    fn every_run_ends_once_within_a_bound(rules in any_rules(), moves in any_moves()) {
        let trial = Trial::run(&rules, &moves, false);
        let Recovery { certify_delay, rollback_delay, abandon_delay, .. } = rules.recovery;
        let one_leg = rules.timeout + CONFIRM_BOUND;
        let certifying = certify_delay * (1 + MAX_CERTIFY_RESTARTS) + RECOVERY_BOUND;
        let bound: Duration = 2 * one_leg + certifying + rollback_delay + abandon_delay;
        prop_assert_eq!(
            trial.entries.iter().filter(|entry| matches!(entry.effect, Effect::Finish(_))).count(),
            1
        );
        prop_assert!(trial.outcome().is_some()
            && trial.entries.last().unwrap().at <= trial.last_move + bound);
    }
}

#[test]
fn the_random_runs_reach_every_ending() {
    use proptest::strategy::ValueTree;
    let mut runner = proptest::test_runner::TestRunner::new(crate::seeded(1));
    let outcome = |_| {
        let (rules, moves) = (any_rules(), any_moves())
            .new_tree(&mut runner)
            .unwrap()
            .current();
        Trial::run(&rules, &moves, false).outcome()
    };
    let reached: std::collections::BTreeSet<_> = (0..2000).filter_map(outcome).collect();
    let never: Vec<_> = Outcome::ALL
        .into_iter()
        .filter(|outcome| !reached.contains(outcome))
        .collect();
    assert_eq!(
        never,
        [
            Outcome::Skipped,
            Outcome::Succeeded,
            Outcome::Paused,
            Outcome::Invalid,
            Outcome::Refused
        ],
        "only the pipeline, the guards and tasks give these"
    );
}

#[test]
fn the_random_runs_reach_checks_alarms_and_resumed_rollbacks() {
    use proptest::strategy::ValueTree;
    let mut runner = proptest::test_runner::TestRunner::new(crate::seeded(1));
    let (mut certified_by_checks, mut alarmed, mut resumed) = (0, 0, 0);
    for _ in 0..2000 {
        let (rules, moves) = (any_rules(), any_moves())
            .new_tree(&mut runner)
            .unwrap()
            .current();
        let trial = Trial::run(&rules, &moves, false);
        certified_by_checks +=
            usize::from(rules.has_checks && trial.outcome() == Some(Outcome::Deployed));
        for entry in &trial.entries {
            match &entry.effect {
                Effect::Notify(Notification::RollingBack(failure)) => {
                    alarmed += usize::from(failure.cause == Some(Cause::Alarm))
                }
                Effect::Notify(Notification::ResumingRollback(_)) => resumed += 1,
                _ => {}
            }
        }
    }
    let reached = [certified_by_checks, alarmed, resumed];
    assert!(reached.iter().all(|count| *count >= 10), "{reached:?}");
}
