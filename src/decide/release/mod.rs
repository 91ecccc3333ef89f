//! The release planner: from wanted objects, live objects and records to phases of actions.
//!
//! The diff, the dry run, the apply, pruning, rollbacks and `status` all read its one [`Plan`].

mod adopt;
mod body;
mod kinds;
mod live;
mod order;
mod plan;
mod record;
mod removal;
#[cfg(test)]
mod tests;

pub use adopt::adoption_patch;
pub use kinds::{KindInfo, Kinds};
pub use live::{Live, LiveObject};
pub use order::Stage;
pub use plan::{Action, Intent, Phase, Plan, Planner, Rules, Verb};
pub use record::{Heading, KEPT_RECORDS, Record, expired_records, record_of};

/// Nothing in them is ever deleted.
pub const PROTECTED_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];
