//! What must hold for a whole run, before any of its steps is looked at.

mod push_groups;

use async_trait::async_trait;
pub use push_groups::PushGroups;

use crate::domain::Problem;

#[async_trait(?Send)]
pub trait Guard {
    /// An error refuses the run, and `--force` does not override it.
    async fn check(&self) -> Result<(), Problem>;
}
