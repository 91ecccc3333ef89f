//! How the steps of a block with `on_failure: roll-back-all` hear of each other.

use std::collections::BTreeSet;

use tokio::sync::watch;

use crate::config::Step;
use crate::decide::machine::Event;

#[derive(Default)]
struct State {
    /// The steps that are neither ready nor at an end.
    pending: BTreeSet<String>,
    /// The first that has failed.
    failed: Option<String>,
}

#[derive(Clone)]
pub struct Block(watch::Sender<State>);

impl Block {
    pub fn of<'a>(steps: impl Iterator<Item = &'a Step>) -> Self {
        let pending = steps
            .filter(|step| step.is_all_or_none)
            .map(|step| step.name().to_owned());
        Self(watch::Sender::new(State {
            pending: pending.collect(),
            failed: None,
        }))
    }

    /// The others need not wait for the step any longer.
    pub(super) fn settle(&self, step: &Step, has_failed: bool) {
        self.0.send_modify(|state| {
            state.pending.remove(step.name());
            if has_failed && step.is_all_or_none && !step.ignore_failure {
                state.failed.get_or_insert_with(|| step.name().to_owned());
            }
        });
    }

    pub(super) fn unsettle(&self, step: &Step) {
        self.0.send_modify(|state| {
            state.pending.insert(step.name().to_owned());
        });
    }

    pub(super) async fn verdict(&self) -> Event {
        let mut states = self.0.subscribe();
        drop(
            states
                .wait_for(|state| state.failed.is_some() || state.pending.is_empty())
                .await,
        );
        match &self.0.borrow().failed {
            Some(step) => Event::BlockFailed(step.clone()),
            None => Event::BlockPassed,
        }
    }
}
