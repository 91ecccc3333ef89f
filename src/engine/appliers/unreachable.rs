use async_trait::async_trait;

use super::{Applied, Applier, ApplyFailure, Preview, Write};
use crate::domain::{Desired, Problem};

/// Stands in where the post step cannot resolve a step's targets. A rollback's mark needs no
/// cluster, so that is still made, and the apply then says what is wrong.
pub struct Unreachable(pub Problem);

#[async_trait(?Send)]
impl Applier for Unreachable {
    async fn preview(&self, _: &Desired) -> Result<Preview, Problem> {
        Err(self.0.clone())
    }

    async fn apply(&self, _: &Write) -> Result<Applied, ApplyFailure> {
        Err(self.0.clone().into())
    }

    async fn abort(&self) {}
}
