//! `apply: none`: something else follows the marks.

use std::rc::Rc;
use std::time::Duration;

use async_trait::async_trait;

use super::applier::Released;
use super::{Applied, Applier, ApplyFailure, Preview, Setup, Write};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::decide::machine::Failure;
use crate::domain::{Desired, Problem, Stamp};
use crate::engine::targets::{Awaited, Targets};

pub struct NoApplier {
    /// A wait applies nothing, and may still be for a release.
    release: Box<dyn Released>,
    targets: Rc<Targets>,
    /// What is wrong with a target that names no workloads, if there is one.
    nothing_to_await: Option<Problem>,
}

impl NoApplier {
    pub fn new(setup: &Setup) -> Self {
        let mut nothing_to_await = None;
        if setup
            .targets
            .all
            .iter()
            .any(|target| target.resources.is_empty())
        {
            let message = format!("step {} has no workloads to wait for", setup.step.name());
            let problem = Problem::invalid(message, "name some, or set `apply: manifests`");
            nothing_to_await = Some(problem.at(setup.step.place.as_ref()));
        }
        Self {
            release: super::released(setup),
            targets: setup.targets.clone(),
            nothing_to_await,
        }
    }
}

#[async_trait(?Send)]
impl Applier for NoApplier {
    fn intent(&self) -> Option<&'static str> {
        None
    }

    async fn preview(&self, _: &Desired) -> Result<Preview, Problem> {
        match &self.nothing_to_await {
            Some(problem) => Err(problem.clone()),
            None => Ok(Preview::default()),
        }
    }

    async fn apply(&self, _: &Write, _: &ResolvedTarget) -> Result<Applied, ApplyFailure> {
        Ok(Applied::default())
    }

    async fn run_tests(
        &self,
        desired: &Desired,
        target: &ResolvedTarget,
        timeout: Duration,
    ) -> Result<(), ApplyFailure> {
        self.release.test_release(desired, target, timeout).await
    }

    async fn abort(&self) {}

    async fn verify(&self, desired: &Desired, _: &Stamp, timeout: Duration) -> Result<(), Failure> {
        self.release.wait_until_applied(desired, timeout).await
    }

    async fn recorded(&self, desired: &Desired) -> Result<Awaited, Problem> {
        self.release.recorded_in_all(&self.targets, desired).await
    }
}
