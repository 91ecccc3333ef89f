//! Gets a chart onto the disk, whole. The user's own folder is never written to.

use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::json;

use super::program;
use crate::adapters::http::split_credentials;
use crate::adapters::registry::Login;
use crate::adapters::runner::{Output, Program, Scratch, is_installed};
use crate::domain::{Image, Place, Problem, clip};

pub struct LocalChart {
    /// A folder or an archive.
    pub path: PathBuf,
    /// A folder, as people know it.
    shown: Option<String>,
    _scratch: Scratch,
}

/// A chart that must be downloaded.
pub struct Remote<'a> {
    pub name: &'a str,
    pub repo: Option<&'a str>,
    pub version: Option<&'a str>,
}

/// For a chart in a registry: the login, and whether there is no TLS.
pub type Access = (Option<Login>, bool);

impl LocalChart {
    /// Once for a run, so that every step and target gets the same version.
    pub async fn pull(
        remote: &Remote<'_>,
        access_to: impl AsyncFn(&Image) -> Result<Access, Problem>,
    ) -> Result<Self, Problem> {
        let scratch = Scratch::new()?;
        let folder = scratch.path().join("chart");
        std::fs::create_dir(&folder).map_err(Scratch::problem)?;
        let mut pull = program().args(["pull"]).option("--destination", &folder);
        if let Some(version) = remote.version {
            pull = pull.option("--version", version);
        }
        pull = with_logins(pull, &[remote.name.to_owned()], &scratch, &access_to).await?;
        let mut name = remote.name.to_owned();
        if let Some(repo) = remote.repo {
            pull = with_repositories(pull, &[repo], &scratch).await?;
            name = format!("mfd0/{name}");
        }
        succeeded(
            pull.args(["--", &name]).run().await?,
            "cannot get the chart",
        )?;
        let archive = std::fs::read_dir(&folder).and_then(|mut entries| {
            entries
                .next()
                .unwrap_or(Err(io::ErrorKind::NotFound.into()))
        });
        Ok(Self {
            path: archive.map_err(Scratch::problem)?.path(),
            shown: None,
            _scratch: scratch,
        })
    }

    /// Dependencies that a folder lacks are fetched into a copy of it.
    pub async fn at(
        path: &Path,
        shown: String,
        access_to: impl AsyncFn(&Image) -> Result<Access, Problem>,
    ) -> Result<Self, Problem> {
        let scratch = Scratch::new()?;
        let mut path = path.canonicalize().map_err(|error| {
            Problem::invalid(format!("cannot read {shown}: {error}"), "check `chart`")
        })?;
        if !path.is_dir() {
            return Ok(Self {
                path,
                shown: None,
                _scratch: scratch,
            });
        }
        let list = dependencies_of(&path).await?;
        // Name, version, repository, status.
        let rows: Vec<Vec<&str>> = list
            .lines()
            .map(|line| line.split('\t').map(str::trim).collect())
            .filter(|row: &Vec<_>| row.len() == 4)
            .skip(1)
            .collect();
        if rows.iter().any(|row| !["ok", "unpacked"].contains(&row[3])) {
            path = copy_in_place(&path, &scratch.path().join("root")).map_err(Scratch::problem)?;
            let addresses: Vec<String> = rows
                .iter()
                .map(|row| format!("{}/{}", row[2].trim_end_matches('/'), row[0]))
                .collect();
            let build = async || {
                with_logins(
                    program().args(["dependency", "build"]).args([&path]),
                    &addresses,
                    &scratch,
                    &access_to,
                )
                .await
            };
            let mut built = build().await?.run().await?;
            if built.error().contains("no repository definition") {
                let urls: Vec<&str> = rows
                    .iter()
                    .map(|row| row[2])
                    .filter(|url| url.starts_with("http"))
                    .collect();
                built = with_repositories(build().await?, &urls, &scratch)
                    .await?
                    .run()
                    .await?;
            }
            succeeded(built, "cannot get the chart's dependencies")?;
        }
        Ok(Self {
            path,
            shown: Some(shown),
            _scratch: scratch,
        })
    }

    /// The template that an error of Helm's names, as in `shop/templates/web.yaml:12:3`.
    pub fn place_in(&self, error: &str) -> Option<Place> {
        let word = error
            .split([' ', '\n', '(', ')', '"'])
            .rfind(|word| word.contains("/templates/"))?;
        let mut parts = word.split(':');
        let (chart, file) = parts.next()?.split_once('/')?;
        let in_yaml = || {
            error
                .rsplit_once("yaml: line ")?
                .1
                .split(':')
                .next()?
                .parse()
                .ok()
        };
        let line = parts
            .next()
            .and_then(|line| line.parse().ok())
            .or_else(in_yaml)
            .unwrap_or(1);
        Some(Place {
            file: self.file(chart, file),
            line,
        })
    }

    /// `name` is that of the chart, which its folder need not have.
    fn file(&self, name: &str, file: &str) -> String {
        format!(
            "{}/{file}",
            self.shown
                .as_deref()
                .unwrap_or(name)
                .trim_start_matches("./")
                .trim_end_matches('/')
        )
    }
}

/// Helm's table of them. It is slow to start, so it is not asked about a chart that names none.
/// If it is missing, the attempt says so before any step has begun.
async fn dependencies_of(folder: &Path) -> Result<String, Problem> {
    let names_none = std::fs::read_to_string(folder.join("Chart.yaml"))
        .is_ok_and(|chart| !chart.contains("dependencies"));
    if names_none && !folder.join("requirements.yaml").exists() && is_installed("helm") {
        return Ok(String::new());
    }
    let list = program()
        .args(["dependency", "list", "--max-col-width", "2000"])
        .args([folder]);
    succeeded(list.run().await?, "cannot read the chart")
}

fn succeeded(output: Output, doing: &str) -> Result<String, Problem> {
    if !output.has_succeeded {
        return Err(Problem::invalid(
            format!("{doing}: {}", clip(output.error(), 2000)),
            "check `chart`, `repo` and `version`, and Helm's login for them",
        ));
    }
    Ok(output.stdout)
}

/// For those of the addresses that are in a registry. Without a login of mfd's, Helm's own apply.
async fn with_logins(
    mut command: Program,
    addresses: &[String],
    scratch: &Scratch,
    access_to: &impl AsyncFn(&Image) -> Result<Access, Problem>,
) -> Result<Program, Problem> {
    let (mut auths, mut are_all_plain) = (serde_json::Map::new(), None);
    for image in addresses
        .iter()
        .filter_map(|address| address.strip_prefix("oci://"))
        .map(Image::new)
    {
        let (login, is_plain) = access_to(&image).await?;
        // Helm's flag is for all registries, and must not cost one its TLS.
        are_all_plain = Some(is_plain && are_all_plain != Some(false));
        if let Some(login) = login {
            let auth =
                BASE64_STANDARD.encode(format!("{}:{}", login.username, login.password.expose()));
            let host = image.as_str().split('/').next().unwrap_or_default();
            let entry = if login.is_identity_token() {
                json!({"identitytoken": login.password.expose()})
            } else {
                json!({"auth": auth})
            };
            auths.insert(host.to_owned(), entry);
        }
    }
    if !auths.is_empty() {
        command = command.option(
            "--registry-config",
            scratch.write("registry.json", json!({"auths": auths}).to_string())?,
        );
    }
    Ok(command.args((are_all_plain == Some(true)).then_some("--plain-http")))
}

/// Makes a command know these repositories, as `mfd0` and so on, in place of the user's. A login in
/// a URL goes through a file, and so stays off the command line.
async fn with_repositories(
    command: Program,
    urls: &[&str],
    scratch: &Scratch,
) -> Result<Program, Problem> {
    let mut repositories = Vec::new();
    for (index, url) in urls.iter().enumerate() {
        let mut repository =
            json!({"name": format!("mfd{index}"), "url": split_credentials(url).0});
        if let Ok(parsed) = url::Url::parse(url)
            && let Some(password) = parsed.password()
        {
            let decoded = |text| percent_encoding::percent_decode_str(text).decode_utf8_lossy();
            repository["username"] = json!(decoded(parsed.username()));
            repository["password"] = json!(decoded(password));
        }
        repositories.push(repository);
    }
    let config = scratch.write(
        "repositories.yaml",
        json!({"repositories": repositories}).to_string(),
    )?;
    let with_them = |command: Program| {
        command
            .option("--repository-config", &config)
            .option("--repository-cache", scratch.path().join("cache"))
    };
    let mut updated = with_them(program().args(["repo", "update"])).run().await?;
    // Helm 3 says so on standard output, and may still exit with 0.
    if let Some((_, why)) = updated.stdout.split_once("Unable to get an update") {
        updated.stderr = why.lines().take(2).collect();
        updated.has_succeeded = false;
    }
    succeeded(updated, "cannot read the chart's repository")?;
    Ok(with_them(command))
}

/// Copies a folder to the same path below `root`, with links to all that is around it, so that a
/// dependency at `file://../common` is still found.
fn copy_in_place(folder: &Path, root: &Path) -> io::Result<PathBuf> {
    let below_root = |path: &Path| root.join(path.strip_prefix("/").unwrap_or(path));
    copy(folder, &below_root(folder))?;
    for ancestor in folder.ancestors().skip(1) {
        for entry in std::fs::read_dir(ancestor).into_iter().flatten().flatten() {
            if !folder.starts_with(entry.path()) {
                symlink(entry.path(), below_root(&entry.path()))?;
            }
        }
    }
    Ok(below_root(folder))
}

fn copy(from: &Path, to: &Path) -> io::Result<()> {
    std::fs::create_dir_all(to)?;
    for entry in std::fs::read_dir(from)? {
        let entry = entry?;
        let (source, target) = (entry.path(), to.join(entry.file_name()));
        if entry.file_name() == ".git" {
            continue;
        } else if source.is_dir() {
            copy(&source, &target)?;
        } else {
            std::fs::copy(source, target)?;
        }
    }
    Ok(())
}
