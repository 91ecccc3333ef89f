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
