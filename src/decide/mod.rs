//! Every decision, as a function of what has been read. Time is an argument.

pub mod alarms;
pub mod history;
pub mod machine;
pub mod verdict;
