//! Operators come and go: a thread becomes readable, Slack goes down, a terminal closes.

use super::{Machine, Phase};

impl Machine {
    pub(super) fn on_attendance(&mut self, has_operator: bool) {
        self.rules.has_operator = has_operator;
        // A countdown to a rollback runs on, since somebody may have snoozed it. This hold has no
        // other purpose.
        if !has_operator && self.phase == Phase::Holding {
            self.abandon();
        }
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use crate::decide::machine::{Effect, Event, Machine, Observation, Rules};
    use crate::domain::{Control, Moment, Outcome, Recovery, Verdict};

    #[test]
    fn a_hold_that_is_cut_short_still_ends_rolled_back() {
        for last in [
            Event::OperatorPresent(false),
            Event::Superseded("a newer mark".to_owned()),
        ] {
            let (now, long) = (Moment::default(), Duration::from_secs(600));
            let recovery = Recovery {
                abandon_delay: long,
                ..Recovery::default()
            };
            let rules = Rules {
                waits: true,
                targets: 1,
                timeout: long,
                recovery,
                has_last_good: true,
                ..Rules::default()
            };
            let ready = Observation {
                verdict: Verdict::Ready,
                cause: None,
                message: String::new(),
                confirmed: now,
                crashes: 0,
            };
            let (mut machine, _) = Machine::start(rules, now);
            let asked = [
                Event::OperatorPresent(true),
                Event::Marked,
                Event::Control(Control::Rollback),
            ];
            for event in asked.into_iter().chain([
                Event::EvidenceGathered,
                Event::Marked,
                Event::Seen(0, ready),
                Event::Finalized,
            ]) {
                machine.handle(event, now);
            }
            assert_eq!(machine.countdown(), Some((Control::Abandon, now + long)));
            assert!(matches!(
                &machine.handle(last, now)[..],
                [Effect::Finish(ending)] if ending.outcome == Outcome::RolledBack
            ));
        }
    }
}
