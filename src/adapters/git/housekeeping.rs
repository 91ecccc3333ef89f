//! Packs mfd's refs on a remote that is a folder. git opens a file for every loose ref and tag object
//! in each read and each push. A host packs them by itself, but in a folder `git gc --auto` waits for
//! thousands.

use std::cell::Cell;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::process::Command;
use tokio::time::timeout;

use super::Fault;
use super::child::run;
use super::scratch::git_at;

/// Each round adds a pack, and git repacks the whole repository at 50 of those.
const MAX_LOOSE_REFS: usize = 40;
const DEADLINE: Duration = Duration::from_secs(30);
/// Any of these that is turned off forbids packing.
const SETTINGS: &str = concat!(
    r"^(core\.bare|gc\.auto|gc\.packrefs|receive\.autogc",
    r"|maintenance\.auto|maintenance\.pack-refs\.enabled)$"
);
/// Those with a time in their names. git locks each for a moment, and a lock that a crash leaves
/// must not be on a branch or a hold.
const OWN_REFS: [&str; 2] = [
    "--include=refs/tags/*-????????T??????-deploy",
    "--include=refs/mfd/*/????????T??????*",
];

pub(super) struct FolderRemote {
    path: PathBuf,
    pub has_taken_a_push: Cell<bool>,
    /// Until it turns out to be forbidden, to fail, or not to help.
    may_pack: Cell<bool>,
}

fn count_files(folder: &Path) -> usize {
    let mut count = 0;
    for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
        if entry.file_type().is_ok_and(|kind| kind.is_dir()) {
            count += count_files(&entry.path());
        } else {
            count += 1;
        }
    }
    count
}

fn is_off(setting: &str) -> bool {
    let value = setting.rsplit(' ').next().unwrap_or_default();
    value == "false" || value.parse().is_ok_and(|number: i64| number <= 0)
}

impl FolderRemote {
    /// `None` if the remote is at a host.
    pub fn at(url: &str) -> Option<Self> {
        let path = PathBuf::from(url.trim_start_matches("file://"));
        path.is_dir().then(|| Self {
            path,
            has_taken_a_push: Cell::new(false),
            may_pack: Cell::new(true),
        })
    }

    pub async fn pack_if_due(&self) -> Result<()> {
        if self.has_taken_a_push.get() && self.may_pack.get() && self.is_cluttered() {
            self.may_pack.set(false);
            self.pack().await?;
            self.may_pack.set(!self.is_cluttered());
        }
        Ok(())
    }

    fn is_cluttered(&self) -> bool {
        count_files(&self.path.join("refs/mfd")) > MAX_LOOSE_REFS
    }

    /// Deletes no object, and changes no ref's value.
    async fn pack(&self) -> Result<()> {
        let list = ["config", "--type=bool-or-int", "--get-regexp", SETTINGS];
        let settings = output_of(git_at(&self.path, &list), "").await?;
        if let Some(setting) = settings.lines().find(|setting| is_off(setting)) {
            bail!("it has the setting {setting}");
        }
        // Everybody's refs are in the one file that is replaced, so its readers must stay the same.
        let head = self.path.join("HEAD").metadata()?;
        let user = rustix::process::geteuid().as_raw();
        ensure!(head.uid() == user, "it belongs to another user");
        let mode = format!("core.sharedRepository=0{:o}", head.mode() & 0o666);
        let git = |args: &[&str]| {
            let mut command = git_at(&self.path, &["-c", &mode]);
            // A hook would be told that each packed ref is deleted.
            command.args(["-c", "core.hooksPath=/dev/null"]);
            // The new file must be on the disk before those of the loose refs go.
            command.args(["-c", "core.fsync=reference"]).args(args);
            command
        };

        run_uninterrupted(git(&["pack-refs"]).args(OWN_REFS)).await?;
        let list = git(&["for-each-ref", "--format=%(objectname)", "refs/mfd/"]);
        let objects = output_of(list, "").await?;
        let mut pack = git(&["pack-objects", "--quiet", "--incremental", "--non-empty"]);
        pack.arg(self.path.join("objects/pack/pack"));
        output_of(pack, &objects).await.map(drop)
    }
}

async fn output_of(git: Command, input: &str) -> Result<String> {
    match run(git, input, DEADLINE).await {
        Ok(output) => Ok(output),
        Err(Fault::Refused { message, .. } | Fault::Unclear(message)) => bail!(message),
    }
}

/// A signal can make git leave a ref locked, so it goes on even if mfd stops waiting for it.
async fn run_uninterrupted(git: &mut Command) -> Result<()> {
    git.process_group(0)
        .stdin(Stdio::null())
        .stdout(Stdio::null())
        .stderr(Stdio::null());
    let status = timeout(DEADLINE, git.status())
        .await
        .context("git pack-refs is still running")??;
    ensure!(
        status.success(),
        "git pack-refs ended with {status}: it needs git 2.42, and no packed-refs.lock"
    );
    Ok(())
}
