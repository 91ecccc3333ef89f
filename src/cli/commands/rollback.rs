use clap::Args;
use futures::future::try_join_all;
use jiff::Timestamp;
use serde_json::json;

use super::flags::RunFlags;
use super::project::{File, Project};
use super::{Problems, Work, history};
use crate::adapters::git::MarkStore;
use crate::config::Steps;
use crate::decide::history::History;
use crate::decide::previous::{Previous, previous};
use crate::domain::{Desired, Group, Operation, Outcome, Problem, Version};
use crate::engine::request::RunRequest;
use crate::engine::session::Session;
use crate::paasta::names::TAG_PREFIX;

const MAX_CANDIDATES: usize = 10;

#[derive(Debug, Args)]
pub struct Rollback {
    /// The deploy groups, with commas between them
    #[arg(
        short = 'l',
        long,
        visible_alias = "deploy-groups",
        alias = "step",
        value_name = "NAME",
        conflicts_with = "all_deploy_groups"
    )]
    deploy_group: Vec<String>,
    /// Every deploy group
    #[arg(short, long)]
    all_deploy_groups: bool,
    /// Go back to the last good version before the marked one
    #[arg(long, conflicts_with_all = ["commit", "image"])]
    previous: bool,
    /// Also put the groups on hold
    #[arg(long)]
    hold: bool,
    /// Allow a commit that was never marked for the group
    #[arg(short, long)]
    force: bool,
    /// Why; the history keeps it, and so does the hold
    #[arg(long, value_name = "TEXT")]
    reason: Option<String>,
    /// Also restore Secrets that have changed since, and workloads that were stopped
    #[arg(long)]
    exact: bool,
    /// Run every check and say what would happen, but change nothing
    #[arg(long)]
    dry_run: bool,
    #[command(flatten)]
    run: RunFlags,
}

impl Rollback {
    pub async fn prepare(self, session: &Session) -> Result<Work, Problems> {
        let groups = Steps::named(&self.deploy_group);
        let asked = self.run.version.desired(self.run.version.commit()?)?;
        let has_version = self.previous || !asked.is_current();
        if groups.only.is_empty() && has_version && !self.all_deploy_groups {
            return Err(Problem::invalid(
                "no deploy group is given",
                "pass --deploy-group, or --all-deploy-groups",
            )
            .into());
        }
        let file = if groups.only.is_empty() {
            File::Required
        } else {
            File::Optional
        };
        let mut project = Project::for_run(session, &self.run, file, Operation::Rollback, groups)?;
        let is_paasta = project.paasta.soa.is_some();
        let has_file = project.file.exists();
        let has_targets = has_file
            || project.request.target.names_workloads()
            || project.request.target.namespace.is_some();
        let overrides = &mut project.request.overrides;
        overrides.require("auto_rollback", "false", "a rollback does not undo itself")?;
        overrides.forbid(&["approval_timeout"], "a rollback passes every gate")?;
        overrides.forbid(&["on_diverged"], "a rollback goes back on purpose")?;
        overrides.forbid(
            &["create_namespace", "envsubst"],
            "a rollback reads no file",
        )?;
        overrides.set_default("auto_certify_delay", "0");
        if is_paasta || !has_targets {
            overrides.set_default("wait_for_deployment", "false");
        }
        let is_image_alone = has_version && !self.previous && asked.version.is_none();
        if is_image_alone && !has_file {
            overrides.require("mark", "false", "an image alone names no commit to mark")?;
        }
        project.request.version.clone_from(&asked.version);

        let mut plan = project.plan()?;
        // Going back is urgent, and was asked for by a person.
        for stage in &mut plan.stages {
            stage.gated = false;
        }
        let unused: Vec<Problem> = plan
            .steps()
            .filter_map(|step| project.paasta.unused(step))
            .collect();
        for stage in &mut plan.stages {
            stage
                .steps
                .retain(|step| project.paasta.unused(step).is_none());
        }
        if plan.steps().next().is_none() && !unused.is_empty() {
            return Err(Problems(unused));
        }
        for problem in &unused {
            session
                .console
                .warn(format!("{}, so it is skipped", problem.message));
        }
        let remote = if plan.steps().any(|step| step.marks) {
            Some(project.remote().await?)
        } else {
            None
        };
        let steps = || plan.steps().filter(|step| !step.is_skipped());
        let stores: Vec<MarkStore> = remote
            .iter()
            .flat_map(|remote| {
                steps()
                    .filter(|step| step.marks)
                    .map(|step| project.store(remote, step))
            })
            .collect();
        if !has_version {
            return Ok(list_candidates(session, &stores).await?);
        } else if let Some(step) = steps().find(|step| self.hold && !step.marks) {
            return Err(Problem::invalid(
                format!(
                    "step {} makes no marks, so no hold could stop it",
                    step.name()
                ),
                "leave --hold out",
            )
            .into());
        } else if let Some(step) = steps().find(|step| self.previous && !step.marks) {
            return Err(Problem::invalid(
                format!(
                    "step {} makes no marks, so it has no previous version",
                    step.name()
                ),
                "pass --commit or --image",
            )
            .into());
        }

        let mut request = RunRequest {
            force: self.force,
            holds: self.hold,
            reason: self.reason.clone(),
            is_exact: self.exact,
            dry_run: self.dry_run,
            ..RunRequest::new(plan.clone(), asked.clone(), remote, Operation::Rollback)
        };
        let mut histories = Vec::new();
        if self.previous && !session.resumes {
            histories = try_join_all(stores.iter().map(with_claims)).await?;
        } else if !session.resumes && !is_image_alone {
            histories = try_join_all(stores.iter().map(with_legacy_marks)).await?;
        }
        let previous = previous(&histories, Timestamp::now());
        for ((store, history), previous) in stores.iter().zip(&histories).zip(previous) {
            let group = &store.group.name;
            let version = match (&asked.version, previous) {
                (Some(asked), _) => {
                    // In PaaSTA, a version will do that was marked for any of the groups.
                    let others = histories.iter().filter(|_| is_paasta);
                    self.choose(store, [history].into_iter().chain(others), asked)
                        .await?
                }
                (None, Previous::To(version)) => version.clone(),
                (None, Previous::Unaffected(undone)) => {
                    request.left_alone.insert(
                        group.clone(),
                        format!("it does not have {undone}, which is undone"),
                    );
                    if let Some(newest) = history.newest() {
                        request
                            .desired_by_step
                            .insert(group.clone(), Desired::of(newest.version.clone()));
                    }
                    continue;
                }
                (None, Previous::NoWayBack) => {
                    return Err(Problem::new(
                        Outcome::Refused,
                        format!("{group} has no good version before its marked one"),
                        format!("choose a commit from mfd history -l {group}"),
                    )
                    .into());
                }
            };
            if is_paasta
                && history
                    .newest()
                    .is_some_and(|newest| newest.version == version)
            {
                let message = format!(
                    "{version} is already the marked version of {group}, so nothing is rolled \
                     back there"
                );
                request.objections.push(Problem::new(
                    Outcome::Refused,
                    message,
                    format!("choose another from mfd rollback -l {group}"),
                ));
            }
            let image = if asked.image.is_some() {
                asked.image.clone()
            } else {
                store.image_of(&version).await?
            };
            request.desired_by_step.insert(
                group.clone(),
                Desired {
                    version: Some(version),
                    exact: image.is_some(),
                    image,
                    ..asked.clone()
                },
            );
        }
        Ok(project.complete(request).await?.into())
    }

    async fn choose(
        &self,
        store: &MarkStore,
        mut histories: impl Iterator<Item = &History>,
        asked: &Version,
    ) -> Result<Version, Problem> {
        let group = &store.group.name;
        if let Some(marked) = histories.find_map(|history| marked_as(history, asked)) {
            return Ok(marked.clone());
        } else if !self.force {
            return Err(Problem::new(
                Outcome::Refused,
                format!("{asked} was never marked for {group}"),
                format!("choose one from mfd rollback -l {group}, or pass --force"),
            ));
        }
        let whole = store
            .remote
            .resolve(&asked.commit)
            .await
            .map_err(|fault| fault.problem(format!("look for commit {}", asked.commit)))?;
        let commit = whole.ok_or_else(|| {
            Problem::invalid(
                format!("{} has no commit {}", store.remote.name(), asked.commit),
                "check the commit, and --git-url",
            )
        })?;
        Ok(Version {
            commit,
            ..asked.clone()
        })
    }
}

async fn with_claims(store: &MarkStore) -> Result<History, Problem> {
    let mut history = store.history().await?;
    store
        .read_claims(&mut history, MarkStore::CLAIM_DEPTH, false)
        .await?;
    Ok(history)
}

/// PaaSTA once doubled its prefix. Such tags count as history, and never as the newest mark.
async fn with_legacy_marks(store: &MarkStore) -> Result<History, Problem> {
    let mut history = store.tags().await?;
    if store.group.prefix == TAG_PREFIX && !history.marks.is_empty() {
        history.marks.extend(
            store
                .for_group(Group {
                    prefix: TAG_PREFIX.repeat(2),
                    ..store.group.clone()
                })
                .tags()
                .await?
                .marks,
        );
    }
    Ok(history)
}

/// The tags supply whatever part of the version was left out. A build that was rolled back is the
/// last choice.
fn marked_as<'a>(history: &'a History, asked: &Version) -> Option<&'a Version> {
    let fits = |version: &&Version| {
        version.commit.agrees_with(&asked.commit)
            && [
                (&asked.image_version, &version.image_version),
                (&asked.digest, &version.digest),
            ]
            .iter()
            .all(|(asked, marked)| asked.is_none() || asked == marked)
    };
    let fitting: Vec<&Version> = history
        .marks
        .iter()
        .map(|mark| &mark.version)
        .filter(fits)
        .collect();
    let is_current = |version: &Version| {
        history
            .newest()
            .is_some_and(|newest| newest.version == *version)
    };
    let is_ambiguous = fitting
        .iter()
        .any(|version| version.commit != fitting[0].commit);
    if is_ambiguous {
        return None;
    }
    fitting
        .into_iter()
        .min_by_key(|version| (history.is_rolled_back(version), is_current(version)))
}

async fn list_candidates(session: &Session, stores: &[MarkStore]) -> Result<Work, Problem> {
    let mut candidates = Vec::new();
    for store in stores {
        let mut rows =
            history::rows(store, store.history().await?, 3 * MAX_CANDIDATES, false).await?;
        let mut seen = Vec::new();
        rows.retain(|row| {
            !seen.contains(&row.version) && {
                seen.push(row.version.clone());
                true
            }
        });
        candidates.extend(rows.into_iter().take(MAX_CANDIDATES));
    }
    session.console.data(history::table(&candidates));
    session
        .console
        .say("\nNothing was changed. To roll back, pass --commit SHA or --previous.");
    Ok(Work::Declined(json!({"schema": 1, "marks": candidates})))
}
