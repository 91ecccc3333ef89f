use jiff::Timestamp;

use super::{Sim, observation, rules, seconds};
use crate::decide::machine::Direction::{Back, Forward};
use crate::decide::machine::{Effect, Event, Failure, Machine, Notification, Observation, Rules};
use crate::decide::marking::{claim_deadline, extended_deadline};
use crate::domain::Verdict::{Blind, Failed, Ready, Unknown, Waiting};
use crate::domain::{Alarm, Cause, Control, Moment, Outcome};

fn certifying(has_operator: bool) -> Sim {
    let mut rules = Rules {
        has_operator,
        ..rules()
    };
    rules.recovery.certify_delay = seconds(100);
    let mut sim = Sim::new(rules);
    sim.see(Ready);
    sim
}

fn steered() -> Sim {
    Sim::new(Rules {
        has_operator: true,
        ..rules()
    })
}

fn alarm(failing: bool) -> Event {
    Event::Alarm(Alarm {
        name: "errors".into(),
        failing,
    })
}

#[test]
fn a_stalled_rollout_warns_once_gathers_evidence_and_restores_the_old_version() {
    let mut sim = Sim::new(rules());
    assert_eq!(
        sim.pass(599)
            .effects
            .iter()
            .filter(|effect| **effect == Effect::Notify(Notification::Stuck))
            .count(),
        1
    );
    assert_eq!(sim.pass(1).see(Ready).state(), "rolled-back/not-ready");
    let deeds: Vec<_> = sim
        .effects
        .iter()
        .filter(|effect| !matches!(effect, Effect::Notify(_) | Effect::Finish(_)))
        .skip(3)
        .cloned()
        .collect();
    assert_eq!(
        deeds,
        [
            Effect::Confirm,
            Effect::GatherEvidence,
            Effect::Mark(Back),
            Effect::Apply(Back),
            Effect::Watch(Back),
            Effect::Finalize(Back)
        ]
    );
}

#[test]
fn the_fresh_read_at_the_timeout_decides() {
    for (verdict, state) in [
        (Ready, "deployed"),
        (Waiting, "timed-out/not-ready"),
        (Blind, "unknown/cluster-unreachable"),
    ] {
        let mut sim = Sim::new(Rules {
            has_last_good: false,
            ..rules()
        });
        sim.see(Waiting).targets = vec![verdict];
        assert_eq!(sim.pass(700).state(), state);
    }
}

#[test]
fn all_targets_must_be_ready_at_once() {
    let mut sim = Sim::new(Rules {
        targets: 2,
        ..rules()
    });
    assert_eq!(
        sim.see_one(0, Ready)
            .see_one(0, Waiting)
            .see_one(1, Ready)
            .state(),
        "running"
    );
    assert_eq!(sim.see_one(0, Ready).state(), "deployed");
}

#[test]
fn a_crash_of_every_pod_restarts_the_certify_delay() {
    assert_eq!(certifying(false).pass(100).state(), "deployed");
    let mut sim = certifying(false);
    let crashed = Observation {
        crashes: 1,
        ..observation(Ready, sim.now)
    };
    assert_eq!(
        sim.pass(90).send(Event::Seen(0, crashed)).pass(99).state(),
        "running"
    );
    assert_eq!(sim.pass(1).state(), "deployed");
    assert_eq!(
        certifying(false).see(Waiting).pass(700).marks(),
        [Forward, Back]
    );
}

#[test]
fn a_cancel_rolls_back_only_before_the_version_serves_and_never_cuts_a_mark_off() {
    assert_eq!(
        Sim::new(rules()).send(Event::Cancelled).see(Ready).state(),
        "rolled-back/cancelled"
    );
    assert_eq!(
        certifying(false).send(Event::Cancelled).state(),
        "cancelled/cancelled"
    );
    let (mut machine, _) = Machine::start(rules(), Moment::default());
    assert_eq!(machine.handle(Event::Cancelled, Moment::default()), []);
    assert_eq!(
        machine.handle(Event::Marked, Moment::default()).last(),
        Some(&Effect::GatherEvidence)
    );
}

#[test]
fn an_alarm_starts_a_countdown_that_its_recovery_cancels() {
    assert_eq!(
        certifying(false)
            .send(alarm(true))
            .pass(29)
            .send(alarm(false))
            .pass(71)
            .state(),
        "deployed"
    );
    assert_eq!(
        certifying(false)
            .send(alarm(true))
            .pass(30)
            .see(Ready)
            .state(),
        "rolled-back/alarm"
    );
    assert_eq!(
        certifying(false)
            .pass(90)
            .send(alarm(true))
            .pass(20)
            .state(),
        "running"
    );
    assert_eq!(
        Sim::new(Rules {
            has_last_good: false,
            ..rules()
        })
        .send(alarm(true))
        .pass(30)
        .state(),
        "failed/alarm"
    );
}

#[test]
fn only_alarms_that_were_read_after_the_certify_delay_can_certify() {
    let mut sim = Sim::new(Rules {
        has_checks: true,
        ..rules()
    });
    assert_eq!(
        sim.pass(10)
            .see(Ready)
            .send(Event::Checked(Moment(seconds(9))))
            .pass(5)
            .state(),
        "running"
    );
    assert_eq!(
        sim.send(Event::Checked(Moment(seconds(10)))).state(),
        "deployed"
    );
}

#[test]
fn a_version_that_no_alarm_has_seen_ends_unknown_and_is_not_rolled_back() {
    let mut sim = Sim::new(Rules {
        has_checks: true,
        ..rules()
    });
    sim.pass(10).see(Ready);
    for _ in 0..3600 {
        sim.pass(1).see(Ready);
    }
    assert_eq!(sim.state(), "unknown/alarm-unreadable");
}

#[test]
fn an_alarm_that_an_operator_overrules_holds_certification_up_for_a_bounded_time() {
    let mut sim = certifying(true);
    assert_eq!(
        sim.send(alarm(true))
            .send(Event::Control(Control::DisableAutoRollback))
            .pass(599)
            .state(),
        "running"
    );
    assert_eq!(
        (sim.pass(1).state().as_str(), sim.marks()),
        ("failed/alarm", vec![Forward])
    );
}

#[test]
fn delays_hold_the_job_only_for_an_operator() {
    assert_eq!(
        Sim::new(rules()).see(Failed).see(Ready).state(),
        "rolled-back/crash-loop"
    );
    let mut sim = steered();
    assert_eq!(
        sim.see(Failed)
            .pass(29)
            .send(Event::Control(Control::Snooze))
            .pass(29)
            .marks(),
        [Forward]
    );
    assert_eq!(sim.pass(1).see(Ready).pass(599).state(), "running");
    assert_eq!(sim.pass(1).state(), "rolled-back/crash-loop");
}

#[test]
fn each_control_acts_where_paastas_does_and_nowhere_else() {
    let control = Event::Control;
    assert_eq!(
        certifying(true).send(control(Control::Complete)).state(),
        "deployed"
    );
    assert_eq!(
        steered().send(control(Control::Complete)).effects.last(),
        Some(&Effect::Notify(Notification::Ignored(Control::Complete)))
    );
    assert_eq!(
        steered()
            .send(control(Control::Rollback))
            .send(control(Control::Rollback))
            .marks(),
        [Forward, Back]
    );
    assert_eq!(
        steered()
            .send(control(Control::Rollback))
            .see(Ready)
            .send(control(Control::Abandon))
            .state(),
        "rolled-back/operator"
    );
    assert_eq!(
        steered()
            .send(control(Control::Rollback))
            .send(control(Control::Abandon))
            .state(),
        "rollback-failed/operator"
    );
    assert_eq!(
        steered()
            .send(control(Control::Rollback))
            .see(Ready)
            .send(control(Control::Forward))
            .see(Ready)
            .state(),
        "deployed"
    );
    assert_eq!(
        steered()
            .see(Failed)
            .send(control(Control::DisableAutoRollback))
            .pass(600)
            .state(),
        "failed/crash-loop"
    );
    assert_eq!(
        steered()
            .send(control(Control::DisableAutoRollback))
            .send(control(Control::EnableAutoRollback))
            .see(Failed)
            .pass(30)
            .marks(),
        [Forward, Back]
    );
    assert_eq!(
        Sim::new(Rules {
            has_last_good: false,
            ..rules()
        })
        .machine
        .controls(),
        []
    );
}

#[test]
fn crashloop_rollback_is_for_crash_loops_alone() {
    let mut rules = rules();
    (rules.recovery.auto_rollback, rules.recovery.on_crash_loop) = (false, true);
    assert_eq!(
        Sim::new(rules.clone()).see(Failed).see(Ready).state(),
        "rolled-back/crash-loop"
    );
    assert_eq!(Sim::new(rules).pass(600).state(), "timed-out/not-ready");
}

#[test]
fn a_cancel_ends_an_alarms_countdown_with_the_rollback() {
    assert_eq!(
        certifying(false)
            .send(alarm(true))
            .send(Event::Cancelled)
            .see(Ready)
            .state(),
        "rolled-back/alarm"
    );
    assert_eq!(
        certifying(false)
            .send(alarm(true))
            .resume()
            .see(Ready)
            .state(),
        "rolled-back/alarm"
    );
    assert_eq!(
        certifying(false)
            .send(alarm(true))
            .send(alarm(false))
            .resume()
            .state(),
        "cancelled/cancelled"
    );
}

#[test]
fn a_resumed_step_keeps_what_operators_decided() {
    let after = |controls: &[Control]| {
        let mut sim = steered();
        for control in controls {
            sim.send(Event::Control(*control));
        }
        sim.resume().see(Ready).state()
    };
    assert_eq!(after(&[]), "rolled-back/cancelled");
    assert_eq!(
        after(&[Control::DisableAutoRollback]),
        "cancelled/cancelled"
    );
    assert_eq!(
        after(&[Control::DisableAutoRollback, Control::Rollback]),
        "rolled-back/operator"
    );
    assert_eq!(
        after(&[Control::Rollback, Control::Forward]),
        "cancelled/cancelled"
    );
}

#[test]
fn a_step_whose_mark_never_arrived_has_nothing_to_undo() {
    let (machine, _) = Machine::start(rules(), Moment::default());
    let (_, effects) = Machine::resume(rules(), machine.checkpoint(), false, Moment::default());
    assert!(matches!(effects[..], [Effect::Finish(_)]), "{effects:?}");
}

#[test]
fn a_version_stays_on_trial_for_as_long_as_somebody_snoozes() {
    let mut sim = certifying(true);
    let time = |sim: &Sim| Timestamp::UNIX_EPOCH + sim.now.0;
    let first = claim_deadline(time(&sim), seconds(600 + 100)).unwrap();
    let mut claimed = first;
    for _ in 0..30 {
        sim.pass(90).send(Event::Control(Control::Snooze));
        assert!(time(&sim) < claimed);
        let left = sim.machine.time_left(sim.now).unwrap();
        claimed = extended_deadline(claimed, time(&sim), left).unwrap_or(claimed);
    }
    assert_eq!(sim.pass(100).state(), "deployed");
    assert!(first < time(&sim) && time(&sim) < claimed);
}

#[test]
fn a_target_that_is_given_up_on_leaves_the_others_watched() {
    let one_lost = || {
        let mut sim = Sim::new(Rules {
            targets: 2,
            ..rules()
        });
        assert_eq!(
            sim.see_one(0, Unknown).see_one(1, Waiting).state(),
            "running"
        );
        sim
    };
    assert_eq!(
        one_lost().see_one(1, Ready).state(),
        "unknown/cluster-unreachable"
    );
    assert_eq!(one_lost().pass(700).marks(), [Forward, Back]);
    let mut sim = one_lost();
    assert_eq!(
        sim.see_one(1, Failed).see_one(0, Unknown).state(),
        "running"
    );
    assert_eq!(sim.see_one(1, Ready).state(), "rollback-failed/crash-loop");
}

#[test]
fn post_hooks_run_once_the_version_serves_and_decide_with_it() {
    let hooked = || {
        let mut sim = Sim::new(Rules {
            has_post_hooks: true,
            ..rules()
        });
        assert!(!sim.see(Waiting).effects.contains(&Effect::RunPostHooks));
        assert_eq!(
            sim.see(Ready).pass(1000).effects.last(),
            Some(&Effect::RunPostHooks)
        );
        sim
    };
    assert_eq!(hooked().send(Event::Applied).state(), "deployed");
    assert_eq!(
        hooked().see(Waiting).send(Event::Applied).state(),
        "running"
    );
    let failure = Failure::new(Outcome::Failed, Some(Cause::JobFailed), "");
    assert_eq!(
        hooked().send(Event::Stopped(failure)).see(Ready).state(),
        "rolled-back/job-failed"
    );
}

fn in_a_block() -> Sim {
    Sim::new(Rules {
        is_all_or_none: true,
        ..rules()
    })
}

#[test]
fn a_step_of_a_block_is_certified_only_once_all_have_passed() {
    let mut sim = in_a_block();
    assert_eq!(sim.see(Ready).pass(10_000).state(), "running");
    assert!(!sim.effects.contains(&Effect::Finalize(Forward)));
    assert!(sim.see(Waiting).effects.contains(&Effect::TellBlock(false)));
    assert_eq!(sim.send(Event::BlockPassed).state(), "running");
    assert_eq!(sim.see(Ready).send(Event::BlockPassed).state(), "deployed");
}

#[test]
fn a_step_of_a_block_goes_back_when_another_fails_or_the_run_ends_first() {
    for is_ready in [false, true] {
        let start = || {
            let mut sim = in_a_block();
            sim.see(if is_ready { Ready } else { Waiting });
            sim
        };
        let failed = Event::BlockFailed("eu".into());
        assert_eq!(
            start().send(failed).see(Ready).state(),
            "rolled-back/block-failed"
        );
        assert_eq!(
            start().send(Event::Cancelled).see(Ready).state(),
            "rolled-back/cancelled"
        );
        assert_eq!(
            start().see(Failed).see(Ready).state(),
            "rolled-back/crash-loop"
        );
        let (checkpoint, rules) = (
            start().machine.checkpoint(),
            Rules {
                is_all_or_none: true,
                ..rules()
            },
        );
        let (mut resumed, _) = Machine::resume(rules, checkpoint, true, Moment::default());
        assert!(
            resumed
                .handle(Event::EvidenceGathered, Moment::default())
                .contains(&Effect::Mark(Back))
        );
    }
}
