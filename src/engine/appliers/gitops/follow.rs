//! Waits until a controller has synced a revision with the version, and the workloads have it.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::FutureExt;
use futures::future::LocalBoxFuture;
use serde_json::Value;
use tokio::time::{Instant, sleep};

use super::GitOps;
use super::controller::{Sight, label};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::decide::gitops::{Managed, Progress};
use crate::decide::verdict::runs;
use crate::decide::verdict::written::snapshot_of_write;
use crate::domain::time::format_duration;
use crate::domain::{
    Cause, Commit, Desired, Image, Outcome, Problem, Snapshot, VersionLabels, clip, some_of,
};
use crate::engine::appliers::{Applied, ApplyFailure};
use crate::engine::targets::Awaited;

const POLL: Duration = Duration::from_secs(1);
/// Longer than the controllers' usual polls of git. A fault from before the commit counts only
/// after this.
const POLL_OF_GIT: Duration = Duration::from_secs(240);
/// How long after a sync the workloads may still lack the version.
const APPLY_LAG: Duration = Duration::from_secs(10);

/// What a revision is to the version.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Standing {
    Holds,
    Lacks,
    /// It came after the commit, and has other values.
    Reverts(String),
    /// It is of a repository that mfd knows nothing of, so only the workloads can tell.
    Unknown,
}

/// `None` for other software. A controller may manage several services, each with a commit of its
/// own.
pub(super) fn runs_own(
    template: &Snapshot,
    desired: &Desired,
    labels: VersionLabels,
) -> Option<bool> {
    let is_own = desired.image.is_none()
        || template
            .images
            .values()
            .any(|image| desired.has_repository_of(image));
    runs(template, desired, labels).filter(|runs| is_own || *runs)
}

/// What one look has shown.
enum Finding {
    Arrived,
    Waiting(String),
    /// It ends the wait if it lasts.
    Fault(Cause, String, Duration),
}

pub(super) struct Follower<'a> {
    pub step: &'a GitOps,
    pub target: &'a ResolvedTarget,
    pub desired: &'a Desired,
    /// The commit that has set the values, if this run knows it.
    pub base: Option<&'a Commit>,
    pub revisions: BTreeMap<Commit, Standing>,
}

impl<'a> Follower<'a> {
    pub fn new(
        step: &'a GitOps,
        target: &'a ResolvedTarget,
        desired: &'a Desired,
        base: Option<&'a Commit>,
    ) -> Self {
        Self {
            step,
            target,
            desired,
            base,
            revisions: BTreeMap::new(),
        }
    }

    fn name(&self) -> String {
        self.target
            .controller
            .as_ref()
            .map_or_else(|| self.target.place(), label)
    }

    /// `had_error`: the controller had a fault before the commit.
    pub async fn run(&mut self, had_error: bool) -> Result<Applied, ApplyFailure> {
        let (step, api) = (self.step, self.step.api(self.target));
        let began = Instant::now();
        let is_asked = Sight::take(&api).await?.refresh(self.target).await;
        let mut has_asked_again = false;
        let (mut said, mut faulty_since, mut arrived_since) = (String::new(), None, None);
        let (mut early, mut watched): (LocalBoxFuture<'_, ApplyFailure>, _) =
            (std::future::pending().boxed_local(), Vec::new());
        loop {
            let mut sight = Sight::take(&api).await?;
            let may_be_stale = if is_asked {
                sight.is_refreshing
            } else {
                had_error && began.elapsed() < POLL_OF_GIT
            };
            if may_be_stale {
                sight.status.error = None;
            }
            if sight.is_partial {
                step.log.warn(format!(
                    "mfd cannot read all the workloads of {}, and judges only the others",
                    self.name()
                ));
            }
            let standing = self.standing(&sight).await?;
            self.own_earlier_failure(&mut sight).await?;
            // Its values may have reached a ConfigMap only now, which no HelmRelease notices by
            // itself.
            if standing == Standing::Holds
                && sight.has_helm_release()
                && sight.is_applied
                && !std::mem::replace(&mut has_asked_again, true)
            {
                sight.refresh(self.target).await;
                continue;
            }
            if let Standing::Reverts(difference) = &standing
                && self.base.is_some()
            {
                return Err(Problem::caused(
                    Outcome::Superseded,
                    Cause::Replaced,
                    format!(
                        "{} has a later commit with other values: {difference}",
                        self.name()
                    ),
                )
                .into());
            }
            let finding = self.judge(&sight, &standing).await;
            if !matches!(finding, Finding::Arrived) {
                arrived_since = None;
            }
            let line = match finding {
                // A controller's health lags its sync.
                Finding::Arrived
                    if sight.is_unseen
                        && arrived_since.get_or_insert_with(Instant::now).elapsed()
                            < step.step.criteria.settle =>
                {
                    "it is healthy, and must stay so".to_owned()
                }
                Finding::Arrived => {
                    return Ok(Applied {
                        awaited: self.awaited(&sight, |_| true),
                        written: 0,
                        is_unseen: sight.is_unseen,
                    });
                }
                Finding::Waiting(line) => {
                    faulty_since = None;
                    line
                }
                Finding::Fault(cause, line, patience)
                    if faulty_since.get_or_insert_with(Instant::now).elapsed() >= patience =>
                {
                    return Err(Problem::caused(
                        Outcome::Failed,
                        cause,
                        format!("{}: {line}", self.name()),
                    )
                    .into());
                }
                Finding::Fault(_, line, _) => line,
            };
            if line != said {
                step.log.say(format!("{}: {line}", self.name()));
            }
            said = line;
            if began.elapsed() > step.step.timeout {
                let message = format!(
                    "{}: {said}; the step's timeout ({}) ran out",
                    self.name(),
                    format_duration(step.step.timeout)
                );
                return Err(
                    Problem::caused(Outcome::TimedOut, Cause::NeverArrived, message).into(),
                );
            }
            // A sync that waits for health would hide a crash until its own timeout.
            let ours = self.awaited(&sight, |template| self.runs(template) == Some(true));
            if !self.desired.is_current() && ours.labels() != watched {
                watched = ours.labels();
                early = step.failure_of(self.target, ours).boxed_local();
            }
            tokio::select! {
                () = sleep(POLL) => {}
                failed = &mut early => return Err(failed),
                aborted = step.abort.wait() => return Err(aborted.into()),
            }
        }
    }

    async fn judge(&self, sight: &Sight, standing: &Standing) -> Finding {
        let (status, criteria) = (&sight.status, &self.step.step.criteria);
        let fault =
            |cause, said: &str| Finding::Fault(cause, clip(said, 3000), criteria.fail_after);
        let waiting = |line: String| {
            Finding::Waiting(
                line + &status
                    .notice
                    .as_ref()
                    .map(|notice| format!("; {notice}"))
                    .unwrap_or_default(),
            )
        };
        let at = some_of(status.revisions.iter().map(Commit::short), 3);
        let lack = self.lack(sight, standing).await;
        // With no revision to go by, a failure is ours once the workloads have the version.
        let is_ours =
            *standing == Standing::Holds || (*standing == Standing::Unknown && lack.is_none());
        match (&status.error, &status.progress, standing) {
            (Some(error), ..) => return fault(Cause::SyncFailed, error),
            (_, Progress::Failed(said), _) if is_ours => return fault(Cause::SyncFailed, said),
            _ if status.is_suspended && (!is_ours || lack.is_some()) => {
                return fault(Cause::SyncFailed, "it is suspended");
            }
            (.., Standing::Reverts(difference))
                if self.step.step.git.is_some() || lack.is_some() =>
            {
                return waiting(difference.clone());
            }
            (.., Standing::Lacks) if !at.is_empty() => {
                return waiting(format!("it is at {at}, which lacks {}", self.desired));
            }
            (_, Progress::Pending(said) | Progress::Failed(said), _) => {
                return waiting(said.clone());
            }
            (.., Standing::Lacks) => return waiting("it names no commit".to_owned()),
            _ => {}
        }
        match (lack, &status.health) {
            (Some(lack), _) if is_ours && !sight.has_helm_release() => Finding::Fault(
                Cause::NeverArrived,
                format!("it has synced {at}, and {lack}"),
                criteria.fail_after.max(APPLY_LAG),
            ),
            (Some(lack), _) => waiting(lack),
            (None, Progress::Failed(said)) if sight.is_unseen => fault(Cause::ResourceFailed, said),
            (None, Progress::Pending(said)) if sight.is_unseen => waiting(said.clone()),
            (None, _) => Finding::Arrived,
        }
    }

    fn runs(&self, template: &Snapshot) -> Option<bool> {
        runs_own(
            template,
            self.desired,
            self.step.step.criteria.version_labels,
        )
    }

    fn template(&self, workload: &Managed, object: &Value) -> Option<Snapshot> {
        snapshot_of_write(
            workload.resource.kind,
            Some(object),
            object,
            self.step.step.criteria.version_labels,
        )
    }

    /// Another target shows the version, so this one may run other software.
    fn is_beside_a_controller(&self) -> bool {
        self.target.controller.is_none()
            && self
                .step
                .targets
                .all
                .iter()
                .any(|other| other.controller.is_some())
    }

    /// Why the workloads do not show the version. A revision alone is no proof: an override can
    /// outrank its value.
    async fn lack(&self, sight: &Sight, standing: &Standing) -> Option<String> {
        let is_proven = *standing == Standing::Holds;
        if self.desired.is_current()
            || (is_proven && (sight.is_unseen || self.step.step.is_other_software))
        {
            return None;
        } else if sight.is_unseen {
            return Some(
                "mfd can neither read its workloads nor find the commit in its revision".to_owned(),
            );
        }
        let (mut arrived, mut others) = (Vec::new(), Vec::new());
        for (workload, object) in &sight.workloads {
            let template = self.template(workload, object).unwrap_or_default();
            match self.runs(&template) {
                None => {}
                Some(false) if !self.runs_a_later_commit(&template).await => {
                    others.push((workload, template))
                }
                Some(_) => arrived.push(template),
            }
        }
        // With no image to go by, another commit in another repository is a neighbour's.
        let is_of_ours = |image: &Image| {
            arrived
                .iter()
                .flat_map(|ours| ours.images.values())
                .any(|ours| ours.repository() == image.repository() && ours != image)
        };
        let may_lack_it =
            (is_proven && self.desired.image.is_none()) || self.is_beside_a_controller();
        for (workload, template) in others {
            if self.desired.image.is_some()
                || arrived.is_empty()
                || template.images.values().any(is_of_ours)
            {
                return Some(format!(
                    "{} runs {}",
                    label(workload),
                    some_of(template.images.values().map(Image::as_str), 3)
                ));
            }
        }
        (arrived.is_empty() && !may_lack_it)
            .then(|| format!("none of its workloads runs {}", self.desired))
    }

    /// For a run that sets no values: the next commit's deploy may have come first. A revert is no
    /// later commit in that sense.
    async fn runs_a_later_commit(&self, template: &Snapshot) -> bool {
        if self.step.step.git.is_some() || self.desired.exact {
            return false;
        }
        let own = template
            .images
            .values()
            .filter(|image| self.desired.image.is_none() || self.desired.has_repository_of(image));
        for commit in own.flat_map(Image::commits) {
            if self.in_source(&commit).await == Standing::Holds {
                return true;
            }
        }
        false
    }

    /// Each workload is held to the template that it has now.
    pub fn awaited(&self, sight: &Sight, is_wanted: impl Fn(&Snapshot) -> bool) -> Awaited {
        let mut awaited = Awaited::in_place_of(self.target);
        for (workload, object) in sight.workloads.iter().filter(|_| !sight.is_unseen) {
            let snapshot = self.template(workload, object);
            if is_wanted(snapshot.as_ref().unwrap_or(&Snapshot::default())) {
                awaited.add(
                    &self.target.in_namespace(&workload.namespace),
                    &workload.resource,
                    &workload.name,
                    snapshot,
                );
            }
        }
        awaited
    }
}
