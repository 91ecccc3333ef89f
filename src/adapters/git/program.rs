//! Any remote, through the git program and a scratch repository. The user's checkout is never
//! written to.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use async_trait::async_trait;
use tokio::sync::{Mutex, OnceCell};

use super::Files;
use super::child::run;
use super::child::run_in_foreground;
use super::coalescer::Coalescer;
use super::pushes::Transaction;
use super::relisting::Relistings;
use super::scratch::Scratch;
use super::{AtomicRemote, Entry, Fault, NewRef, Relation, Remote};
use crate::adapters::http::split_credentials;
use crate::adapters::runner::Console;
use crate::adapters::runner::keyboard;
use crate::domain::{Change, Changes, Commit};
use tokio::sync::Semaphore;

pub(super) const RETRIES: usize = 4;
const DEADLINE: Duration = Duration::from_secs(30);
/// A remote that cannot filter sends its whole history.
const FETCH_DEADLINE: Duration = Duration::from_secs(600);
/// Hundreds of steps side by side would otherwise starve each other's git past its deadline.
const MAX_PROCESSES: usize = 8;
/// Rounds of pushes that may be under way at once, so that a slow one holds no later step up.
const MAX_SEPARATE_PUSHES: usize = 4;

pub struct GitProgram {
    url: String,
    console: Console,
    /// They outrank those of the checkout.
    pub(super) settings: Vec<(String, String)>,
    scratch: OnceCell<Scratch>,
    /// Somebody at the terminal can answer ssh's questions.
    may_ask: bool,
    processes: Semaphore,
    /// Two fetches into one repository would fight over its locks.
    pub(super) fetching: Mutex<()>,
    /// All steps ask for the same commit at the same time, and one fetch serves them.
    resolving: Mutex<()>,
    pub(super) has_branches: Cell<bool>,
    /// It has shown or taken a ref under `refs/mfd/`.
    takes_records: Cell<bool>,
    pub(super) listings: Coalescer<Vec<String>, Result<BTreeMap<String, Commit>, Fault>>,
    pub(super) relistings: Relistings,
    pub(super) readings: Coalescer<Vec<String>, Result<BTreeMap<String, Entry>, Fault>>,
    pub(super) creations: Coalescer<Transaction, BTreeMap<Transaction, Result<(), Fault>>>,
    /// By base and head. Most steps of a pipeline compare the same two commits.
    comparisons: Mutex<BTreeMap<(Commit, Commit), (Relation, Changes)>>,
    /// Commits that have come from the remote.
    present: RefCell<BTreeSet<Commit>>,
}

impl GitProgram {
    pub fn new(url: &str, console: Console) -> Self {
        for secret in split_credentials(url).1 {
            console.mask(&secret);
        }
        let is_ssh = url.starts_with("ssh://") || (!url.contains("://") && url.contains(':'));
        let may_ask = is_ssh && keyboard::is_attended();
        Self {
            url: url.to_owned(),
            may_ask,
            processes: Semaphore::new(if may_ask { 1 } else { MAX_PROCESSES }),
            console,
            settings: Vec::new(),
            scratch: OnceCell::new(),
            fetching: Mutex::default(),
            resolving: Mutex::default(),
            has_branches: Cell::new(false),
            takes_records: Cell::new(false),
            listings: Coalescer::new(1),
            relistings: Relistings::new(),
            readings: Coalescer::new(1),
            creations: Coalescer::new(MAX_SEPARATE_PUSHES),
            comparisons: Mutex::default(),
            present: RefCell::default(),
        }
    }

    pub(super) async fn scratch(&self) -> Result<&Scratch, Fault> {
        let make = || async {
            let mut scratch = Scratch::new(&self.url, &self.settings, &self.console).await?;
            if self.may_ask {
                scratch.share_ssh_connection().await;
            }
            Ok(scratch)
        };
        self.scratch.get_or_try_init(make).await
    }

    pub(super) async fn git(&self, args: &[&str], input: &str) -> Result<String, Fault> {
        self.git_with(&[], args, input).await
    }

    pub(super) async fn git_with(
        &self,
        env: &[(&str, &str)],
        args: &[&str],
        input: &str,
    ) -> Result<String, Fault> {
        self.console.debug(format!("git {}", args.join(" ")));
        let mut command = self.scratch().await?.command(args);
        command.envs(env.iter().copied());
        let deadline = if args[0] == "fetch" {
            // A shallow remote names its oldest commits first. git would start another fetch for
            // each that it lacks, which is told the same, without end.
            command.env("GIT_NO_LAZY_FETCH", "1");
            FETCH_DEADLINE
        } else {
            DEADLINE
        };
        let _turn = self.processes.acquire().await;
        if self.may_ask {
            run_in_foreground(command, input, deadline).await
        } else {
            run(command, input, deadline).await
        }
    }

    pub(super) async fn local(&self, revision: &str) -> Option<Commit> {
        Commit::parse(
            self.git(
                &[
                    "rev-parse",
                    "--verify",
                    "--quiet",
                    &format!("{revision}^{{commit}}"),
                ],
                "",
            )
            .await
            .ok()?
            .trim(),
        )
    }

    pub async fn default_branch(&self) -> Option<String> {
        let listing = self
            .git(&["ls-remote", "--symref", "origin", "HEAD"], "")
            .await
            .ok()?;
        Some(
            listing
                .strip_prefix("ref: refs/heads/")?
                .split_once('\t')?
                .0
                .to_owned(),
        )
    }

    pub(super) async fn require(&self, commit: &Commit) -> Result<(), Fault> {
        let missing = || Fault::Refused {
            message: format!("it has no commit {commit}"),
            help: "push the commit first".to_owned(),
        };
        self.resolve(commit).await?.map(drop).ok_or_else(missing)
    }

    async fn compare_fetched(
        &self,
        base: &Commit,
        head: &Commit,
    ) -> Result<(Relation, Changes), Fault> {
        let counts = self
            .git(
                &[
                    "rev-list",
                    "--count",
                    "--left-right",
                    &format!("{base}...{head}"),
                ],
                "",
            )
            .await?;
        let counts: Vec<usize> = counts
            .split_whitespace()
            .filter_map(|count| count.parse().ok())
            .collect();
        let (relation, total) = match counts[..] {
            [0, 0] => (Relation::Same, 0),
            [0, ahead] => (Relation::Ahead, ahead),
            [_, 0] => (Relation::Behind, 0),
            [_, ahead] => (Relation::Diverged, ahead),
            _ => return Err(Fault::Unclear("git did not count the commits".to_owned())),
        };
        let log = self
            .git(
                &[
                    "rev-list",
                    "--max-count=100",
                    "--format=%H%x00%an%x00%ae%x00%s",
                    &format!("{base}..{head}"),
                ],
                "",
            )
            .await?;
        let change = |line: &str| match line.split('\0').collect::<Vec<_>>()[..] {
            [id, author, email, subject] => Some(Change {
                commit: Commit::parse(id)?,
                subject: subject.into(),
                author: author.into(),
                email: email.into(),
            }),
            _ => None,
        };
        Ok((
            relation,
            Changes {
                commits: log.lines().filter_map(change).collect(),
                total,
            },
        ))
    }

    /// The remote has this ref.
    fn note_ref(&self, name: &str) {
        if name.starts_with("refs/mfd/") {
            self.takes_records.set(true);
        }
    }

    pub(super) async fn push(&self, options: &[&str]) -> Result<(), Fault> {
        self.git(
            &[&["push", "--porcelain", "--no-verify", "origin"], options].concat(),
            "",
        )
        .await
        .map(drop)
    }
}

#[async_trait(?Send)]
impl Remote for GitProgram {
    fn name(&self) -> String {
        split_credentials(&self.url).0
    }

    async fn list(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        let refs = self.list_with_others(prefixes).await?;
        refs.keys().for_each(|name| self.note_ref(name));
        Ok(refs)
    }

    async fn relist(&self, prefixes: &[String]) -> Result<BTreeMap<String, Commit>, Fault> {
        self.relist_with_others(prefixes).await
    }

    async fn read(&self, name: &str) -> Result<Option<Entry>, Fault> {
        Ok(self.read_with_others(&[name.to_owned()]).await?.remove(0))
    }

    async fn read_many(&self, names: &[String]) -> Result<Vec<Option<Entry>>, Fault> {
        self.read_with_others(names).await
    }

    async fn files(&self, commit: &Commit, _: &[&str]) -> Result<Files, Fault> {
        self.require(commit).await?;
        let listing = self
            .git(&["ls-tree", "-r", "-z", commit.as_str()], "")
            .await?;
        let entries = listing
            .split_terminator('\0')
            .filter_map(|entry| entry.split_once('\t'));
        Ok(entries
            .map(|(content, path)| (path.to_owned(), content.to_owned()))
            .collect())
    }

    async fn read_file(&self, commit: &Commit, path: &str) -> Result<Option<String>, Fault> {
        self.require(commit).await?;
        let entry = self
            .git(
                &[
                    "--literal-pathspecs",
                    "ls-tree",
                    commit.as_str(),
                    "--",
                    path,
                ],
                "",
            )
            .await?;
        if !entry.starts_with("100") {
            return Ok(None);
        }
        self.git(&["cat-file", "blob", &format!("{commit}:{path}")], "")
            .await
            .map(Some)
    }

    async fn subject(&self, commit: &Commit) -> Result<String, Fault> {
        let said = self
            .git(
                &["rev-list", "--max-count=1", "--format=%s", commit.as_str()],
                "",
            )
            .await?;
        Ok(said.lines().nth(1).unwrap_or_default().to_owned())
    }

    async fn check_may_push(&self) -> Result<(), Fault> {
        self.push(&["--dry-run", ":refs/mfd/none"]).await
    }

    async fn create(&self, name: &str, entry: &Entry) -> Result<(), Fault> {
        self.create_all(&[NewRef {
            name: name.to_owned(),
            entry: entry.clone(),
        }])
        .await?;
        self.note_ref(name);
        Ok(())
    }

    async fn force(&self, name: &str, commit: &Commit) -> Result<(), Fault> {
        self.require(commit).await?;
        self.push(&[&format!("+{commit}:{name}")]).await
    }

    async fn delete(&self, name: &str) -> Result<(), Fault> {
        self.push(&[&format!(":{name}")]).await
    }

    async fn resolve(&self, commit: &Commit) -> Result<Option<Commit>, Fault> {
        let is_present = || self.present.borrow().contains(commit);
        if is_present() {
            return Ok(Some(commit.clone()));
        }
        let _alone = self.resolving.lock().await;
        if is_present() {
            return Ok(Some(commit.clone()));
        }
        if !self.has_branches.get() {
            self.fetch_branches().await?;
        }
        if commit.is_whole()
            && !self
                .fetch(&format!("+{commit}:refs/fetched/{commit}"))
                .await?
        {
            return Ok(None);
        }
        let whole = self
            .local(commit.as_str())
            .await
            .filter(|whole| whole.agrees_with(commit));
        self.present.borrow_mut().extend(whole.clone());
        Ok(whole)
    }

    async fn compare(&self, base: &Commit, head: &Commit) -> Result<(Relation, Changes), Fault> {
        self.require(base).await?;
        self.require(head).await?;
        let pair = (base.clone(), head.clone());
        let mut known = self.comparisons.lock().await;
        if let Some(comparison) = known.get(&pair) {
            return Ok(comparison.clone());
        }
        let comparison = self.compare_fetched(base, head).await?;
        known.insert(pair, comparison.clone());
        Ok(comparison)
    }

    async fn do_housekeeping(&self) {
        if let Some(scratch) = self.scratch.get()
            && let Some(folder) = &scratch.folder_remote
            && let Err(error) = folder.pack_if_due().await
        {
            self.console
                .debug(format!("{} is not packed: {error}", self.name()));
        }
    }

    /// A remote that hides `refs/mfd/` refuses the claim of an atomic push, and still makes its mark.
    fn as_atomic(&self) -> Option<&dyn AtomicRemote> {
        self.takes_records.get().then_some(self)
    }
}
