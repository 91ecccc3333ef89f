//! Alarms: `judge` reads one answer, and [`AlarmState`] decides what counts against the step.

mod answer;
mod judge;
mod state;

pub use answer::{Alert, Answer, Fault, FaultKind, Series};
pub use state::AlarmState;
