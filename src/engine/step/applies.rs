//! One apply for each target, side by side.
//!
//! The step goes on once only clusters that are down have not answered. Otherwise a bad version
//! would be left unwatched on the others.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use futures::future::LocalBoxFuture;
use futures::stream::FuturesUnordered;
use futures::{FutureExt, StreamExt};

use crate::adapters::kubernetes::Cluster;
use crate::domain::Outcome;
use crate::engine::appliers::{Applied, Applier, ApplyFailure, Write};
use crate::engine::targets::Targets;

const RECHECK: Duration = Duration::from_millis(500);

/// With the index of its target.
pub type Answer = (usize, Result<Applied, ApplyFailure>);

pub enum Progress {
    /// The step can go on.
    Settled(Vec<Answer>),
    /// From a cluster that was down then.
    Late(Answer),
}

#[derive(Default)]
pub struct Applies {
    running: FuturesUnordered<LocalBoxFuture<'static, Answer>>,
    pending: BTreeMap<usize, Arc<Cluster>>,
    /// `None` once they have been handed over.
    answers: Option<Vec<Answer>>,
    waits_for_all: bool,
}

impl Applies {
    /// A step that does not wait has nothing to go on to, so `waits_for_all`.
    pub fn start(
        applier: &Rc<dyn Applier>,
        targets: &Targets,
        write: Write,
        waits_for_all: bool,
    ) -> Self {
        let write = Rc::new(write);
        let mut applies = Self {
            answers: Some(Vec::new()),
            waits_for_all,
            ..Self::default()
        };
        for (index, target) in targets.all.iter().enumerate() {
            applies.pending.insert(index, target.cluster.clone());
            let (applier, write, target) = (applier.clone(), write.clone(), target.clone());
            applies
                .running
                .push(async move { (index, applier.apply(&write, &target).await) }.boxed_local());
        }
        applies
    }

    pub fn is_pending(&self, index: usize) -> bool {
        self.pending.contains_key(&index)
    }

    pub async fn next(&mut self) -> Progress {
        loop {
            let are_down =
                !self.waits_for_all && self.pending.values().all(|cluster| cluster.is_down());
            let is_settled = |answers: &mut Vec<Answer>| {
                self.pending.is_empty() || (are_down && !answers.iter().all(is_lost))
            };
            if let Some(answers) = self.answers.take_if(is_settled) {
                return Progress::Settled(answers);
            }
            let answer = tokio::select! {
                Some(answer) = self.running.next() => answer,
                () = tokio::time::sleep(RECHECK), if self.answers.is_some() => continue,
                else => return std::future::pending().await,
            };
            self.pending.remove(&answer.0);
            match &mut self.answers {
                Some(answers) => answers.push(answer),
                None => return Progress::Late(answer),
            }
        }
    }

    pub async fn drain(mut self) {
        while self.running.next().await.is_some() {}
    }
}

/// Its cluster has been given up on.
pub fn is_lost((_, result): &Answer) -> bool {
    result
        .as_ref()
        .is_err_and(|failed| failed.failure.outcome == Outcome::Unknown)
}
