//! The guards together, over random histories of a pipeline with three steps. What each step runs
//! and has verified is tracked beside the marks, and does not come from them.

use std::collections::BTreeSet;

use jiff::{SignedDuration, Timestamp};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::guards::{Attempt, Objection};
use super::history::History;
use super::previous::{Previous, previous};
use super::promotion::Earlier;
use crate::config::Required;
use crate::domain::{Commit, Group, Record, Relation, Stamp, StandingHold, Version};

const STEPS: usize = 3;

#[derive(Debug, Clone, Copy, PartialEq)]
enum Fate {
    Serves,
    RanNoPod,
    FailsAndStays,
    RollsBack,
}

#[derive(Debug, Clone)]
enum Move {
    /// `goes_on` is `--from`, or a `requires` that is written out.
    Deploy {
        step: usize,
        commit: u8,
        settings: u8,
        goes_on: bool,
        force: bool,
        fate: Fate,
    },
    Hold(usize),
    Unhold(usize),
    /// `rollback --previous`, over the steps from this one on.
    RollBack(usize),
}

fn any_move() -> impl Strategy<Value = Move> {
    let fate = prop_oneof![5 => Just(Fate::Serves), 1 => Just(Fate::RanNoPod), 1 => Just(Fate::FailsAndStays), 2 => Just(Fate::RollsBack)];
    let deploy = (
        0..STEPS,
        1..5_u8,
        0..2_u8,
        any::<bool>(),
        prop::bool::weighted(0.1),
        fate,
    )
        .prop_map(
            |(step, commit, settings, goes_on, force, fate)| Move::Deploy {
                step,
                commit,
                settings,
                goes_on,
                force,
                fate,
            },
        );
    prop_oneof![
        12 => deploy,
        1 => (0..STEPS).prop_map(Move::Hold),
        2 => (0..STEPS).prop_map(Move::Unhold),
        2 => (0..STEPS).prop_map(Move::RollBack),
    ]
}

fn version(commit: u8) -> Version {
    Version::of(Commit::parse(&format!("{commit:07}")).unwrap())
}

fn number(version: &Version) -> u8 {
    version.commit.as_str().parse().unwrap()
}

#[derive(Default)]
struct Step {
    history: History,
    holds: Vec<StandingHold>,
    /// Its commit, and its settings.
    live: Option<(u8, u8)>,
    verified: BTreeSet<u8>,
    rolled_back: BTreeSet<u8>,
}

#[derive(Default)]
struct Pipeline {
    steps: [Step; STEPS],
    seconds: i64,
}

impl Pipeline {
    fn now(&self) -> Timestamp {
        Timestamp::UNIX_EPOCH + SignedDuration::from_secs(self.seconds)
    }

    fn mark(&mut self, step: usize, commit: u8, record: Option<Record>) -> Stamp {
        self.seconds += 1;
        let stamp = Stamp::at(self.now());
        let step = &mut self.steps[step];
        step.history
            .marks
            .insert(0, group().deploy_tag(&version(commit), stamp.clone()));
        step.history
            .records
            .extend(record.map(|record| (record, stamp.clone())));
        if record == Some(Record::Verified) {
            step.verified.insert(commit);
            step.rolled_back.remove(&commit);
        }
        stamp
    }

    fn go_back(&mut self, step: usize, bad: u8, good: u8) {
        let stamp = self.mark(step, good, Some(Record::Verified));
        let step = &mut self.steps[step];
        step.history
            .rollbacks
            .push(group().rollback_tag(&version(bad), stamp));
        step.live = Some((good, 0));
        step.verified.remove(&bad);
        step.rolled_back.insert(bad);
    }

    fn is_refused(&self, step: usize, commit: u8, settings: u8, goes_on: bool) -> bool {
        let (own, version) = (&self.steps[step], version(commit));
        let required = Required {
            group: group(),
            waits: true,
        };
        let mut of_other_groups = Vec::new();
        for earlier in &self.steps[..step] {
            let earlier = Earlier {
                step: &required,
                history: &earlier.history,
                now: self.now(),
            };
            of_other_groups.extend(earlier.objection(&version, goes_on, true));
        }
        let relation = own.history.newest().map(|newest| {
            if number(&newest.version) > commit {
                Relation::Behind
            } else {
                Relation::Ahead
            }
        });
        let attempt = Attempt {
            group: "step",
            version: &version,
            history: &own.history,
            holds: &own.holds,
            relation,
            changes: own.live != Some((commit, settings)),
            refuses_rolled_back: true,
            refuses_diverged: false,
            of_other_groups: &of_other_groups,
        };
        attempt
            .objections()
            .iter()
            .any(|objection| matches!(objection, Objection::Refusal(_)))
    }

    fn check_deploy(&self, step: usize, commit: u8, settings: u8, goes_on: bool, is_refused: bool) {
        let (own, earlier) = (&self.steps[step], &self.steps[..step]);
        if own.live == Some((commit, settings)) {
            return assert!(!is_refused, "a re-run that changes nothing was refused");
        }
        let is_promoted = earlier
            .iter()
            .all(|earlier| earlier.verified.contains(&commit));
        if !is_refused {
            assert!(own.holds.is_empty(), "a step on hold was changed");
            assert!(is_promoted || !goes_on, "a version was not verified");
            assert!(
                earlier
                    .iter()
                    .all(|earlier| !earlier.rolled_back.contains(&commit)),
                "a version was rolled back"
            );
        }
        let is_new = own
            .history
            .marks
            .iter()
            .all(|mark| number(&mark.version) < commit);
        assert!(
            !(is_refused && is_promoted && is_new && own.holds.is_empty()),
            "a good deploy was refused"
        );
    }

    fn deploy(&mut self, step: usize, commit: u8, settings: u8, fate: Fate) {
        let good = self.steps[step]
            .history
            .last_good(Some(&version(commit)), self.now())
            .map(|good| number(&good.version));
        self.steps[step].live = Some((commit, settings));
        self.mark(
            step,
            commit,
            Some(match fate {
                Fate::Serves => Record::Verified,
                Fate::RanNoPod => Record::Applied,
                _ => Record::Ended,
            }),
        );
        if let (Fate::RollsBack, Some(good)) = (fate, good) {
            self.go_back(step, commit, good);
        }
    }

    fn roll_back(&mut self, first: usize) {
        let histories: Vec<History> = self.steps[first..]
            .iter()
            .map(|step| step.history.clone())
            .collect();
        let mut undone = BTreeSet::new();
        for (step, previous) in (first..).zip(previous(&histories, self.now())) {
            if let (Previous::To(good), Some((bad, _))) = (previous, self.steps[step].live) {
                assert!(number(good) != bad);
                undone.insert(bad);
                self.go_back(step, bad, number(good));
            }
        }
        assert!(undone.len() <= 1, "more than one version was undone");
    }
}

fn group() -> Group {
    Group::new("deploy/", "step")
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_history_gets_a_version_past_a_required_step_or_a_hold(
        moves in prop::collection::vec(any_move(), 1..60),
    ) {
        play(moves);
    }
}

fn play(moves: Vec<Move>) {
    let mut pipeline = Pipeline::default();
    for next in moves {
        match next {
            Move::Deploy {
                step,
                commit,
                settings,
                goes_on,
                force,
                fate,
            } => {
                let is_refused = pipeline.is_refused(step, commit, settings, goes_on);
                pipeline.check_deploy(step, commit, settings, goes_on, is_refused);
                if force || !is_refused {
                    pipeline.deploy(step, commit, settings, fate);
                }
            }
            Move::Hold(step) => pipeline.steps[step].holds.push(StandingHold::new(
                String::new(),
                version(1).commit,
                None,
            )),
            Move::Unhold(step) => drop(pipeline.steps[step].holds.pop()),
            Move::RollBack(first) => pipeline.roll_back(first),
        }
    }
}
