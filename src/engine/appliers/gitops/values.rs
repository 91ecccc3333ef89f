//! Sets a version's values on the fleet's branch: by a push, or by a pull request.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::GitOps;
use super::repositories::Fleet;
use crate::adapters::git::Fault;
use crate::config::git::{Edit, GitSettings};
use crate::domain::{Cause, Commit, Desired, Fence, Operation, Outcome, Problem, Stamp, clip};
use crate::engine::appliers::Write;
use crate::render::edit;

/// In a commit's message: the time of its mark, and whose it is.
const TRAILER: &str = "Mfd-Fence";
/// For pushes that fail although nobody else has pushed.
const MAX_FAULTS: usize = 5;

/// By file: its text as it is, and with the values set.
pub(super) type Files = BTreeMap<String, (String, String)>;

pub(super) struct Writer<'a> {
    pub step: &'a GitOps,
    pub fleet: &'a Fleet,
    pub git: &'a GitSettings,
}

impl Writer<'_> {
    pub fn problem(&self, doing: &str, fault: Fault) -> Problem {
        let doing = format!("{doing} {}", self.fleet.branch.describe());
        let mut problem = Problem {
            outcome: Outcome::Refused,
            ..fault.problem(doing)
        };
        let said = problem.message.to_lowercase();
        if said.contains("[remote rejected]") {
            problem.help =
                "if the branch is protected, set `pull_request: true`, or let this token \
                bypass its rules"
                    .to_owned();
        } else if problem.help.contains("--git-url") {
            problem.help =
                "check `git.repo`, and give git-token a token that may write to it".to_owned();
        }
        problem
    }

    pub async fn head(&self) -> Result<Commit, Problem> {
        self.fleet
            .branch
            .head()
            .await
            .map_err(|fault| self.problem("read", fault))
    }

    /// One for each entry of `set`.
    pub fn values(&self, desired: &Desired) -> Result<Vec<String>, Problem> {
        let variables = self.step.step.version_variables(desired);
        let is_undo = self.step.restored.borrow().as_ref() == Some(desired);
        let found = self
            .step
            .found
            .borrow()
            .clone()
            .filter(|_| is_undo)
            .unwrap_or_default();
        let mut values = Vec::new();
        for (index, edit) in self.git.edits.iter().enumerate() {
            // What the run found in git may itself be a version that has failed.
            let is_good = |found: &&String| {
                !edit.names_the_version()
                    || desired.version.is_none()
                    || Commit::tokens(found).any(|commit| desired.is_commit(&commit))
            };
            values.push(match found.get(index).filter(is_good) {
                Some(found) => found.clone(),
                None => variables.render(&edit.value)?,
            });
        }
        Ok(values)
    }

    fn refusal(&self, edit: &Edit, why: &str) -> Problem {
        let message = format!(
            "cannot set {} in {} on {}: {why}",
            edit.written_path,
            edit.file,
            self.fleet.branch.describe()
        );
        Problem::invalid(
            message,
            "correct `file` and `path`, or write the value there first, on one line",
        )
        .at(edit.place.as_ref())
    }

    async fn read(&self, commit: &Commit, edit: &Edit) -> Result<String, Problem> {
        match self
            .fleet
            .branch
            .read(commit, &edit.file)
            .await
            .map_err(|fault| self.problem("read", fault))?
        {
            None => Err(self.refusal(edit, "there is no such file")),
            Some(text) if text.contains(char::REPLACEMENT_CHARACTER) => {
                Err(self.refusal(edit, "the file is not in UTF-8"))
            }
            Some(text) => Ok(text),
        }
    }

    /// For each entry of `set`: the texts that it matches at a commit.
    pub async fn found_at(&self, commit: &Commit) -> Result<Vec<Vec<String>>, Problem> {
        let mut found = Vec::new();
        for edit in &self.git.edits {
            found.push(
                edit::get(&self.read(commit, edit).await?, &edit.path)
                    .map_err(|why| self.refusal(edit, &why))?,
            );
        }
        Ok(found)
    }

    /// The first value that is another at this commit, in words.
    pub async fn difference_at(
        &self,
        commit: &Commit,
        values: &[String],
    ) -> Result<Option<String>, Problem> {
        let found = match self.found_at(commit).await {
            Err(problem) if problem.outcome == Outcome::Invalid => {
                return Ok(Some(problem.message));
            }
            found => found?,
        };
        for ((edit, value), texts) in self.git.edits.iter().zip(values).zip(found) {
            if let Some(other) = texts.iter().find(|text| *text != value) {
                return Ok(Some(format!(
                    "at {}, {} of {} is {}",
                    commit.short(),
                    edit.written_path,
                    edit.file,
                    clip(other, 200)
                )));
            }
        }
        Ok(None)
    }

    /// Only those that change.
    pub async fn edited(&self, head: &Commit, values: &[String]) -> Result<Files, Problem> {
        let mut files = Files::new();
        for (edit, value) in self.git.edits.iter().zip(values) {
            let (old, new) = match files.remove(&edit.file) {
                Some(texts) => texts,
                None => self
                    .read(head, edit)
                    .await
                    .map(|text| (text.clone(), text))?,
            };
            let may_be_typed = edit.variables().next().is_none();
            let new = edit::set(&new, &edit.path, value, may_be_typed)
                .map_err(|why| self.refusal(edit, &why))?;
            files.insert(edit.file.clone(), (old, new));
        }
        files.retain(|_, (old, new)| old != new);
        Ok(files)
    }

    /// The time of the newest mark that has written for this step.
    pub async fn fence(&self, head: &Commit) -> Result<Option<Stamp>, Problem> {
        let start = format!("{TRAILER}: {} ", self.step.owner);
        let messages = self
            .fleet
            .branch
            .messages_with(head, &start)
            .await
            .map_err(|fault| self.problem("read", fault))?;
        Ok(messages
            .lines()
            .filter_map(|line| Stamp::parse(line.trim().strip_prefix(&start)?))
            .max())
    }

    pub fn message(&self, write: &Write) -> String {
        let (step, links) = (self.step, &self.step.repositories);
        let verb = if write.undoes.is_none() && step.operation.is_deploy() {
            "Deploy"
        } else {
            "Restore"
        };
        let mut message = format!(
            "{verb} {} {} to {}\n\n",
            step.service,
            write.desired,
            step.step.name()
        );
        if let Some(commit) = write.desired.commit() {
            let page = links
                .source_url
                .as_ref()
                .map(|url| format!("{url}/commit/"))
                .unwrap_or_default();
            message += &format!("Source: {page}{commit}\n");
        }
        if let Some(url) = &links.run_url {
            message += &format!("Run: {url}\n");
        }
        message + &format!("{TRAILER}: {} {}\n", step.owner, write.time)
    }

    /// Returns a commit of the branch that has the values.
    pub async fn write(&self, write: &Write) -> Result<Commit, Problem> {
        let (values, branch) = (self.values(&write.desired)?, &self.fleet.branch);
        let give_up = Instant::now() + self.step.step.timeout;
        let (mut head, mut faults) = (self.head().await?, 0);
        loop {
            self.step.abort.check()?;
            let files = self.edited(&head, &values).await?;
            // After the head is read: a newer run that writes later than this makes the push fail.
            if let Some(superseded) = (write.look_for_newer_mark)().await {
                return Err(superseded);
            }
            if !files.is_empty() {
                self.check_may_replace(&head, write, &values).await?;
            }
            let files = files
                .into_iter()
                .map(|(name, (_, new))| (name, new))
                .collect::<BTreeMap<_, _>>();
            // With nothing to change, a rollback by hand still stops a push of the deploy that it
            // undoes.
            let is_only_a_fence = files.is_empty()
                && self.step.operation == Operation::Rollback
                && !self.git.opens_pull_request
                && self.fence(&head).await?.as_ref() < Some(&write.time);
            let mut commit = None;
            if !files.is_empty() || is_only_a_fence {
                commit = Some(
                    branch
                        .commit(&head, &files, &self.message(write))
                        .await
                        .map_err(|fault| self.problem("commit to", fault))?,
                );
            }
            if let Some((github, repository)) = self
                .fleet
                .github
                .as_ref()
                .filter(|_| self.git.opens_pull_request)
            {
                return Ok(self
                    .merge(github, repository, commit, write)
                    .await?
                    .unwrap_or(head));
            }
            let Some(commit) = commit else {
                self.step
                    .log
                    .say(format!("{} has the values already", branch.describe()));
                return Ok(head);
            };
            let Err(fault) = branch.push(&commit).await else {
                self.step.log.say(format!(
                    "pushed {} to {}",
                    commit.short(),
                    branch.describe()
                ));
                return Ok(commit);
            };
            sleep(Duration::from_millis(fastrand::u64(100..1000))).await;
            let parent = std::mem::replace(&mut head, self.head().await?);
            faults += usize::from(parent == head);
            // Servers word a lost race in many ways, so only the head can tell.
            if (parent == head && !fault.is_unclear())
                || faults > MAX_FAULTS
                || Instant::now() > give_up
            {
                return Err(self.problem("push to", fault));
            }
        }
    }

    async fn check_may_replace(
        &self,
        head: &Commit,
        write: &Write,
        values: &[String],
    ) -> Result<(), Problem> {
        let fence = Fence {
            owner: self.step.owner.clone(),
            time: write.time.clone(),
        };
        fence.check(
            self.fence(head).await?.as_ref(),
            &self.fleet.branch.describe(),
        )?;
        let found = self.step.found.borrow().clone();
        // A rollback undoes this run's own values, and none that a person has set since.
        if let Some((_, ours)) = &write.undoes
            && let Some(found) = found
            && let Some(other) = self.difference_at(head, &self.values(ours)?).await?
            && self.difference_at(head, &found).await?.is_some()
            && self.difference_at(head, values).await?.is_some()
        {
            return Err(Problem::caused(
                Outcome::Superseded,
                Cause::Replaced,
                format!("something else has set the values: {other}"),
            ));
        }
        Ok(())
    }
}
