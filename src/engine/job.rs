//! A step with everything that it needs resolved.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use futures::future::try_join_all;

use crate::adapters::git::{MarkStore, Remote};
use crate::adapters::kubernetes::{ResolvedTarget, WatchTiming, Watches};
use crate::config::{Apply, Plan, SourceFile, Step};
use crate::domain::{Criteria, Desired, Group, Problem, Stamp};
use crate::engine::appliers::{Applied, Fence, ImageReads};
use crate::engine::session::Session;
use crate::paasta::stops::Stops;
use crate::report::advice::CommandBuilder;
use crate::report::{Report, StepReport, Suggestion};

/// What is left of the post step's time, after its mark and its apply.
const WAIT_AFTER_CANCEL: Duration = Duration::from_secs(180);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Purpose {
    Deploy,
    /// Something else has made the mark, if there is one.
    Wait,
    /// To an older version, on purpose.
    Rollback,
    Restart,
}

/// What a command asks the pipeline to do.
pub struct RunRequest {
    pub plan: Plan,
    pub desired: Desired,
    /// In place of `desired`, by step.
    pub desired_by_step: BTreeMap<String, Desired>,
    pub remote: Option<Rc<dyn Remote>>,
    /// The manifest files, by step.
    pub sources: BTreeMap<String, Vec<SourceFile>>,
    /// The checkout's Procfile and tsuru.yaml, by name.
    pub app_files: Vec<(&'static str, SourceFile)>,
    pub image_reads: ImageReads,
    pub stops: Stops,
    /// What keeps the run from passing, although its steps are taken.
    pub objections: Vec<Problem>,
    pub purpose: Purpose,
    /// The steps come from a file or a flag, so another run can name them.
    pub steps_are_named: bool,
    pub force: bool,
    /// Put the groups on hold, once the checks have passed.
    pub holds: bool,
    pub dry_run: bool,
}

impl RunRequest {
    pub fn new(
        plan: Plan,
        desired: Desired,
        remote: Option<Rc<dyn Remote>>,
        purpose: Purpose,
    ) -> Self {
        let (desired_by_step, sources, app_files, image_reads, stops, objections) =
            Default::default();
        Self {
            plan,
            desired,
            desired_by_step,
            remote,
            sources,
            app_files,
            image_reads,
            stops,
            objections,
            purpose,
            steps_are_named: true,
            force: false,
            holds: false,
            dry_run: false,
        }
    }

    pub fn desired_for(&self, step: &Step) -> &Desired {
        self.desired_by_step
            .get(step.name())
            .unwrap_or(&self.desired)
    }

    pub fn store(&self, session: &Session, step: &Step) -> Option<MarkStore> {
        Some(MarkStore::new(
            self.remote.clone().filter(|_| step.marks)?,
            step.group.clone(),
            session.console.clone(),
        ))
    }

    pub fn again<'a>(&self, session: &'a Session, step: &'a Step) -> CommandBuilder<'a> {
        CommandBuilder {
            step: self.steps_are_named.then(|| step.name()),
            flags: &session.repeated,
            has_image_template: step.image.is_some(),
        }
    }

    /// The command that takes the run up again at a step.
    pub fn go_on(&self, session: &Session, next: &Step) -> Option<Suggestion> {
        let left = self
            .plan
            .steps()
            .skip_while(|step| step.name() != next.name())
            .map(Step::name)
            .collect::<Vec<_>>()
            .join(",");
        self.again(session, next)
            .proceed(&self.desired, self.plan.is_a_selection.then_some(&left))
    }

    pub fn report(&self, session: &Session, steps: Vec<StepReport>) -> Report {
        let on_github = self.remote.as_ref().filter(|remote| remote.is_metered());
        Report {
            service: self.plan.service.clone(),
            commit: self
                .plan
                .steps()
                .find_map(|step| self.desired_for(step).commit())
                .cloned(),
            repository_url: on_github
                .map(|remote| format!("{}/{}", session.runner.server_url, remote.name())),
            dry_run: self.dry_run,
            problems: self.objections.clone(),
            steps,
            ..Report::default()
        }
    }
}

pub struct Job<'a> {
    pub session: &'a Session,
    pub order: &'a RunRequest,
    pub step: &'a Step,
    pub desired: Desired,
    pub store: Option<MarkStore>,
    pub sites: Vec<ResolvedTarget>,
    /// In the post step: why there are no sites.
    pub blocked: Option<Problem>,
}

impl<'a> Job<'a> {
    pub async fn new(
        session: &'a Session,
        order: &'a RunRequest,
        step: &'a Step,
        desired: Desired,
    ) -> Result<Self, Problem> {
        let mut job = Self::without_sites(session, order, step, desired);
        let (targets, patience) = (
            step.targets.iter().filter(|_| step.waits || step.applies()),
            job.patience().at_first(),
        );
        let resolve = async |target| {
            ResolvedTarget::resolve(
                &session.clusters,
                target,
                patience,
                order.purpose == Purpose::Wait,
            )
            .await
            .map_err(|problem| problem.at(target.place.as_ref()))
        };
        job.sites = try_join_all(targets.map(resolve)).await?;
        Ok(job)
    }

    /// A rollback's mark needs no cluster, and is made even if the credentials are gone.
    pub async fn to_resume(
        session: &'a Session,
        order: &'a RunRequest,
        step: &'a Step,
        desired: Desired,
    ) -> Self {
        let job = Self::new(session, order, step, desired.clone()).await;
        job.unwrap_or_else(|problem| Self {
            blocked: Some(problem),
            ..Self::without_sites(session, order, step, desired)
        })
    }

    fn without_sites(
        session: &'a Session,
        order: &'a RunRequest,
        step: &'a Step,
        desired: Desired,
    ) -> Self {
        Self {
            session,
            order,
            step,
            desired,
            store: order.store(session, step),
            sites: Vec::new(),
            blocked: None,
        }
    }

    pub fn timeout(&self) -> Duration {
        if self.session.resumes {
            self.step.timeout.min(WAIT_AFTER_CANCEL)
        } else {
            self.step.timeout
        }
    }

    /// Whose fences and release records are this step's. Services that share a namespace must not take each other's.
    pub fn owner(&self) -> Option<String> {
        let Group { prefix, name } = &self.step.group;
        let of_remote = || {
            Some(
                self.store
                    .as_ref()?
                    .remote
                    .name()
                    .trim_end_matches('/')
                    .rsplit(['/', ':'])
                    .next()?
                    .replace(".git", ""),
            )
        };
        let service = self.order.plan.service.clone().or_else(of_remote)?;
        Some(if prefix.split('/').any(|part| part == service) {
            format!("{prefix}{name}")
        } else {
            format!("{service}:{prefix}{name}")
        })
    }

    pub fn fence(&self, time: Stamp) -> Fence {
        Fence::new(
            self.owner()
                .filter(|_| self.step.apply != Apply::Image)
                .unwrap_or_else(|| self.step.group.to_string()),
            time,
        )
    }

    pub fn patience(&self) -> WatchTiming {
        WatchTiming {
            blind: self.step.blind_timeout.min(self.timeout()),
            polling_interval: self.step.polling_interval,
        }
    }

    /// A dry run may be the first request to a cluster.
    pub fn write_patience(&self, is_dry: bool) -> Duration {
        if is_dry {
            self.patience().at_first()
        } else {
            self.patience().blind
        }
    }

    pub fn watch(
        &self,
        desired: &Desired,
        applied: &Applied,
        written: bool,
        criteria: &Criteria,
    ) -> Watches {
        let (stopped, desired) = (
            self.step.stopped(&self.order.stops, desired),
            applied.desired(desired),
        );
        let assign = |site: &ResolvedTarget| {
            (
                site.cluster.clone(),
                applied
                    .site(site)
                    .watch_spec(&desired, written, criteria, stopped.clone()),
            )
        };
        Watches::start(self.sites.iter().map(assign), self.patience())
    }

    pub fn again(&self) -> CommandBuilder<'_> {
        self.order.again(self.session, self.step)
    }

    pub fn label(&self) -> String {
        if self.order.steps_are_named {
            format!("[{}] ", self.step.name())
        } else {
            String::new()
        }
    }

    pub fn say(&self, message: impl AsRef<str>) {
        self.session
            .console
            .say(format!("{}{}", self.label(), message.as_ref()));
    }

    pub fn warn(&self, message: impl AsRef<str>) {
        self.session.console.warn_at(
            self.step.place.as_ref(),
            format!("{}{}", self.label(), message.as_ref()),
        );
    }

    /// For what the verdict does not depend on.
    pub fn or_warn<T>(&self, result: Result<T, Problem>) -> Option<T> {
        result
            .map_err(|problem| self.warn(format!("{}\n{}", problem.message, problem.help)))
            .ok()
    }
}
