//! Who may say what in a thread that has no `operators`.

use crate::domain::{Control, OperatorCommand};

/// Anyone may ask for the way back. What lets a version go on, or stay, is for its authors.
pub fn is_open_to_all(command: OperatorCommand, at_gate: bool) -> bool {
    match command {
        OperatorCommand::Proceed => false,
        OperatorCommand::Steer(control) => match control {
            Control::Rollback | Control::Abort | Control::EnableAutoRollback => true,
            // It leaves a gate shut, but ends a step without its rollback.
            Control::Abandon => at_gate,
            Control::Forward
            | Control::Complete
            | Control::Promote
            | Control::Snooze
            | Control::DisableAutoRollback => false,
        },
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bystander_can_only_turn_a_version_back_or_leave_a_gate_shut() {
        let open = |at_gate| -> String {
            let is_open = |key: &char| {
                is_open_to_all(
                    OperatorCommand::from_key(&key.to_string()).unwrap(),
                    at_gate,
                )
            };
            "rfcasedpmx".chars().filter(is_open).collect()
        };
        assert_eq!([open(false), open(true)], ["rex", "raex"]);
    }
}
