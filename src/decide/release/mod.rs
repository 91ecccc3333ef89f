//! The release planner: from wanted objects, live objects and records to phases of actions.
//!
//! The diff, the dry run, the apply, pruning, rollbacks and `status` all read its one [`Plan`].

mod body;
mod canary;
mod dependencies;
mod drift;
mod index;
mod kinds;
mod live;
mod managers;
mod order;
mod plan;
mod record;
mod removal;
mod restore;
mod settings;
mod since;
mod stored_data;
#[cfg(test)]
mod tests;
mod unchanged;

pub use dependencies::{may_heal, pod_template};
pub use drift::differs_from_helms;
pub use kinds::{KindInfo, Kinds};
pub use live::{Live, LiveObject, has_running_container};
pub use managers::adoption_patch;
pub use order::{Part, Stage};
pub use plan::{Action, Intent, Phase, Plan, Planner, Rules, Verb};
pub use record::{
    Head, Heading, KEPT_RECORDS, Record, digest, expired_records, has_rival, outline, record_of,
};
pub use removal::{HOLDS_DATA, TAKES_CLAIMS};
use serde_json::Value;
pub use settings::CHANGE_MARK;
pub use since::LaterReleases;
pub use stored_data::spare_data;

/// Nothing in them is ever deleted.
pub const PROTECTED_NAMESPACES: [&str; 3] = ["default", "kube-system", "kube-public"];

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn fields(map: &Value) -> impl Iterator<Item = (&String, &Value)> {
    map.as_object().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
