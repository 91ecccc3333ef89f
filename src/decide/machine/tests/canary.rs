use super::*;
use crate::decide::machine::Failure;
use crate::domain::{Alarm, Control, Outcome};

fn with_canary() -> Rules {
    Rules {
        has_canary: true,
        is_all_or_none: true,
        ..rules()
    }
}

#[test]
fn a_canary_that_does_not_pass_is_removed_and_nothing_is_marked() {
    let worse = Failure::new(Outcome::Failed, Some(Cause::CanaryWorse), "");
    for (event, state) in [
        (Event::Stopped(worse), "failed/canary-worse"),
        (
            Event::Stopped(Failure::superseded("")),
            "superseded/replaced",
        ),
        (
            Event::Alarm(Alarm {
                name: "errors".to_owned(),
                failing: true,
            }),
            "failed/alarm",
        ),
        (Event::Control(Control::Abort), "failed/operator"),
        (Event::Control(Control::Rollback), "failed/operator"),
        (Event::BlockFailed("eu".to_owned()), "failed/block-failed"),
        (Event::Cancelled, "cancelled/cancelled"),
    ] {
        let mut sim = Sim::new(with_canary());
        assert_eq!(sim.pass(9999).send(event).state(), state);
        assert!(
            sim.effects.contains(&Effect::RemoveCanary) && sim.marks().is_empty(),
            "{state}"
        );
    }
    let mut sim = Sim::new(with_canary());
    assert_eq!(sim.resume().state(), "cancelled/cancelled");
    assert!(sim.effects.contains(&Effect::RemoveCanary) && sim.marks().is_empty());
}

#[test]
fn the_mark_comes_once_the_canary_is_gone_unless_the_run_is_cancelled_meanwhile() {
    for event in [Event::CanaryPassed, Event::Control(Control::Promote)] {
        let mut sim = Sim::new(with_canary());
        assert_eq!(sim.send(event.clone()).marks(), [Direction::Forward]);

        let mut sim = Sim::new(with_canary());
        assert_eq!(
            sim.machine.handle(event, sim.now).last(),
            Some(&Effect::RemoveCanary)
        );
        assert_eq!(
            sim.send(Event::Cancelled)
                .send(Event::CanaryRemoved)
                .state(),
            "cancelled/cancelled"
        );
        assert_eq!(sim.marks(), []);
    }
}

#[test]
fn alarms_are_read_once_more_before_a_canary_passes() {
    let passed = || {
        let mut sim = Sim::new(Rules {
            has_checks: true,
            ..with_canary()
        });
        assert_eq!(
            sim.pass(5)
                .send(Event::CanaryPassed)
                .send(Event::Checked(Moment::default()))
                .marks(),
            []
        );
        sim
    };
    assert_eq!(
        passed().send(Event::Checked(Moment(seconds(5)))).marks(),
        [Direction::Forward]
    );
    assert_eq!(passed().pass(60).marks(), [Direction::Forward]);
}
