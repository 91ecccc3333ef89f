//! Fetches what the guards on a group's marks need, and acts on their answers.

use std::rc::Rc;

use crate::adapters::git::MarkStore;
use crate::decide::guards::{self, Objection};
use crate::decide::history::History;
use crate::domain::{Problem, Version};
use crate::engine::step_log::StepLog;

/// The guards of one deploy.
pub struct MarkGuards {
    pub store: Rc<MarkStore>,
    pub version: Version,
    pub log: StepLog,
    pub refuses_rolled_back: bool,
    pub is_rerun: bool,
    pub force: bool,
}

impl MarkGuards {
    /// Runs before the first write, and again on each listing that a mark is about to follow.
    pub async fn check(&self, history: &History) -> Result<(), Problem> {
        if guards::is_repeat(history, &self.version) {
            self.log.warn(format!(
                "{} is already marked, and is marked again",
                self.version
            ));
            return Ok(());
        }
        match self.first_refusal(history).await? {
            Some(refusal) if self.force => self
                .log
                .warn(format!("--force overrides a guard: {}", refusal.message)),
            Some(refusal) => return Err(refusal),
            None => {}
        }
        Ok(())
    }

    async fn first_refusal(&self, history: &History) -> Result<Option<Problem>, Problem> {
        let (group, commit) = (&self.store.group.name, &self.version.commit);
        if history.on_hold {
            let hold = self.store.hold().await?;
            return Ok(self.refusal(Some(guards::on_hold(group, hold.as_ref()))));
        }
        let rolled_back =
            guards::rolled_back_before(group, history, &self.version, self.refuses_rolled_back);
        if let Some(refusal) = self.refusal(rolled_back) {
            return Ok(Some(refusal));
        }
        let Some(marked) = guards::other_marked_commit(history, &self.version) else {
            return Ok(None);
        };
        let compared = self.store.remote.compare(marked, commit).await;
        let (relation, _) = compared.map_err(|fault| {
            fault.problem(format!("compare {} with the marked commit", commit.short()))
        })?;
        Ok(self.refusal(guards::out_of_order(
            group,
            commit,
            marked,
            relation,
            self.is_rerun,
        )))
    }

    /// A warning is given on the way.
    fn refusal(&self, objection: Option<Objection>) -> Option<Problem> {
        match objection? {
            Objection::Refusal(refusal) => Some(refusal),
            Objection::Warning(warning) => {
                self.log.warn(warning);
                None
            }
        }
    }
}
