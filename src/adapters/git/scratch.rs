//! A bare repository of mfd's own, which reaches a remote in the way that the user's checkout would.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tempfile::TempDir;
use tokio::process::Command;

use super::Fault;
use super::checkout::in_checkout;
use super::child::run;
use super::housekeeping::FolderRemote;
use crate::adapters::http::split_credentials;
use crate::adapters::runner::{Console, env};

const DEADLINE: Duration = Duration::from_secs(30);
const INIT: [&str; 4] = ["init", "--quiet", "--bare", "--template="];
/// Lists the settings that say how to reach a remote, each as its scope, its key and its value.
const ACCESS_SETTINGS: [&str; 6] = [
    "config",
    "--includes",
    "--show-scope",
    "--null",
    "--get-regexp",
    r"^(http\.|credential\.|url\.|core\.sshcommand$)",
];

pub(super) struct Scratch {
    folder: TempDir,
    settings: Vec<(String, String)>,
    /// Where pushes go, if that is on this machine and not at a host.
    pub folder_remote: Option<FolderRemote>,
    is_sha256: Cell<bool>,
}

fn entries(listing: &str) -> Vec<(&str, &str)> {
    let fields: Vec<&str> = listing.split('\0').collect();
    fields
        .chunks_exact(2)
        .map(|pair| (pair[0], pair[1]))
        .collect()
}

/// Where the checkout pushes what it fetches from this URL, if that is elsewhere.
async fn push_url(url: &str) -> Option<String> {
    let listing = in_checkout(&["remote", "--verbose"]).await?;
    let remotes = || listing.lines().filter_map(|line| line.split_once('\t'));
    let (name, _) = remotes().find(|(_, rest)| rest.starts_with(&format!("{url} (fetch)")))?;
    let found = remotes()
        .find_map(|(other, rest)| rest.strip_suffix(" (push)").filter(|_| other == name))?;
    (found != url).then(|| found.to_owned())
}

fn unwritable(error: std::io::Error) -> Fault {
    Fault::Refused {
        message: error.to_string(),
        help: "point TMPDIR at a writable folder".to_owned(),
    }
}

/// git in this repository alone, even if mfd was started by a hook of another.
pub(super) fn git_at(git_dir: &Path, args: &[&str]) -> Command {
    let mut command = Command::new("git");
    command.args(args).env("GIT_DIR", git_dir);
    for inherited in [
        "GIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_OBJECT_DIRECTORY",
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
    ] {
        command.env_remove(inherited);
    }
    command
}

impl Scratch {
    /// `own` settings outrank all others.
    pub async fn new(
        url: &str,
        own: &[(String, String)],
        console: &Console,
    ) -> Result<Self, Fault> {
        let folder = TempDir::with_prefix("mfd-git-").map_err(unwritable)?;
        let push_url = push_url(url).await;
        let destination = push_url.as_deref().unwrap_or(url);
        let mut scratch = Self {
            folder,
            settings: Vec::new(),
            is_sha256: Cell::new(false),
            folder_remote: FolderRemote::at(destination),
        };
        scratch.run(&INIT).await?;
        // An `includeIf` gives the checkout global settings that no other repository has.
        let of_checkout = in_checkout(&ACCESS_SETTINGS).await.unwrap_or_default();
        let of_all = scratch.run(&ACCESS_SETTINGS).await.unwrap_or_default();
        let of_all = entries(&of_all);
        for (_, setting) in entries(&of_checkout)
            .into_iter()
            .filter(|entry| !of_all.contains(entry))
        {
            let (key, value) = setting.split_once('\n').unwrap_or((setting, "true"));
            scratch.set(key, value);
        }
        if let Some(url) = push_url {
            split_credentials(&url)
                .1
                .iter()
                .for_each(|secret| console.mask(secret));
            scratch.set("remote.origin.pushurl", &url);
        }
        for (key, value) in [
            ("remote.origin.url", url),
            ("remote.origin.promisor", "true"),
            ("remote.origin.partialclonefilter", "tree:0"),
            ("gc.auto", "0"),
            ("maintenance.auto", "false"),
            ("core.hooksPath", "/dev/null"),
            ("push.followTags", "false"),
            ("push.gpgSign", "false"),
        ] {
            scratch.set(key, value);
        }
        scratch.settings.extend_from_slice(own);
        Ok(scratch)
    }

    fn set(&mut self, key: &str, value: &str) {
        self.settings.push((key.to_owned(), value.to_owned()));
    }

    async fn run(&self, args: &[&str]) -> Result<String, Fault> {
        run(self.command(args), "", DEADLINE).await
    }

    /// A run calls git many times, and ssh would ask for the passphrase each time.
    pub async fn share_ssh_connection(&mut self) {
        if env("GIT_SSH").is_some() {
            return;
        }
        let ssh = self
            .run(&["config", "core.sshCommand"])
            .await
            .unwrap_or_else(|_| "ssh".to_owned());
        let socket = format!("{}/ssh", self.folder.path().display());
        let socket = shlex::try_quote(&socket).unwrap_or_default();
        self.set(
            "core.sshCommand",
            &format!(
                "{} -o ControlMaster=auto -o ControlPersist=60 -o ControlPath={socket}",
                ssh.trim()
            ),
        );
    }

    /// An empty repository that borrows this one's objects.
    pub async fn outbox(&self) -> Result<TempDir, Fault> {
        let outbox = TempDir::new_in(&self.folder).map_err(unwritable)?;
        let format = if self.is_sha256.get() {
            "sha256"
        } else {
            "sha1"
        };
        let mut init = self.command(&INIT);
        init.env("GIT_DIR", outbox.path())
            .env("GIT_DEFAULT_HASH", format);
        run(init, "", DEADLINE).await?;
        let alternates = outbox.path().join("objects/info/alternates");
        std::fs::write(alternates, "../../objects\n").map_err(unwritable)?;
        Ok(outbox)
    }

    /// Where a fetch notes the refs that it has matched, a line each.
    pub fn fetch_head(&self) -> PathBuf {
        self.folder.path().join("FETCH_HEAD")
    }

    pub fn is_shallow(&self) -> bool {
        self.folder.path().join("shallow").exists()
    }

    /// Only while it holds no object.
    pub async fn switch_to_sha256(&self) -> Result<(), Fault> {
        self.is_sha256.set(true);
        self.run(&["config", "core.repositoryFormatVersion", "1"])
            .await?;
        self.run(&["config", "extensions.objectFormat", "sha256"])
            .await
            .map(drop)
    }

    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = git_at(self.folder.path(), args);

        // Whatever the user's default is: the remote says if it has to be the other.
        command.env("GIT_DEFAULT_HASH", "sha1");
        // Through the environment, a credential in a URL stays off the command line and off the disk.
        let given = env("GIT_CONFIG_COUNT")
            .and_then(|count| count.parse::<u16>().ok())
            .map_or(0, usize::from);
        for (index, (key, value)) in (given..).zip(&self.settings) {
            command
                .env(format!("GIT_CONFIG_KEY_{index}"), key)
                .env(format!("GIT_CONFIG_VALUE_{index}"), value);
        }
        command.env(
            "GIT_CONFIG_COUNT",
            (given + self.settings.len()).to_string(),
        );
        command
    }
}
