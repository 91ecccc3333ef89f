use std::rc::Rc;
use std::sync::Arc;

use crate::adapters::git::{Branch, Remote};
use crate::adapters::github::{Credential, GitHub};
use crate::adapters::http::is_loopback;
use crate::config::Step;
use crate::config::git::GitSettings;
use crate::domain::Problem;
use crate::engine::session::{Session, repository_in};
use crate::engine::targets::Targets;

/// The repositories of a step that a controller deploys. Nothing is asked of them yet.
#[derive(Clone, Default)]
pub struct Repositories {
    /// The one that has the step's commit.
    pub(super) source: Option<Rc<dyn Remote>>,
    /// Its page on the web.
    pub(super) source_url: Option<String>,
    pub(super) run_url: Option<String>,
    /// The one that has the step's values.
    pub(super) fleet: Option<Result<Rc<Fleet>, Problem>>,
}

pub(super) struct Fleet {
    pub branch: Branch,
    /// With `owner/name`, if it is on GitHub and there are credentials for it.
    pub github: Option<(Arc<GitHub>, String)>,
}

impl Repositories {
    pub async fn for_step(
        session: &Session,
        mut source: Option<Rc<dyn Remote>>,
        step: &Step,
        targets: &Targets,
    ) -> Self {
        if step.git.is_none() && targets.all.iter().all(|target| target.controller.is_none()) {
            return Self::default();
        }
        if source.is_none() {
            source = session.remote(None).await.ok();
        }
        let on_github = source.as_ref().filter(|remote| remote.is_metered());
        let source_url =
            on_github.map(|remote| format!("{}/{}", session.runner.server_url, remote.name()));
        let mut fleet = None;
        if let Some(git) = &step.git {
            let own = source_url
                .clone()
                .or(source.as_ref().map(|remote| remote.name()));
            fleet = Some(
                Fleet::open(session, git, own)
                    .map(Rc::new)
                    .map_err(|problem| problem.at(step.place.as_ref())),
            );
        }
        Self {
            source,
            source_url,
            run_url: session.runner.run_url.clone(),
            fleet,
        }
    }
}

impl Fleet {
    fn open(session: &Session, git: &GitSettings, own: Option<String>) -> Result<Self, Problem> {
        let url = git.repo.clone().or(own).ok_or_else(|| {
            Problem::invalid(
                "there is no repository to set the values in",
                "set `git.repo`",
            )
        })?;
        let name = repository_in(&url, &session.runner.server_url);
        let mut github = session.github.clone().filter(|_| name.is_some());
        if let (Some(token), Some(name)) = (&session.git_token, &name) {
            github = Some(GitHub::new(
                &session.runner.api_url,
                Credential::Token(token.clone()),
                name,
                session.http.clone(),
                session.console.clone(),
            ));
        }
        let mut token = session
            .git_token
            .as_ref()
            .or(github.as_ref().and_then(|github| github.token()));
        match url::Url::parse(&url) {
            Ok(url) if url.scheme() == "https" || (url.scheme() == "http" && is_loopback(&url)) => {
            }
            Ok(url) if url.scheme() == "http" && token.is_some() => {
                return Err(Problem::invalid(
                    "`git.repo` is plain HTTP, which would show the token to the network",
                    "use https",
                ));
            }
            _ => token = None,
        }
        let branch = Branch::new(&url, &git.branch, token, &session.console);
        if git.opens_pull_request && github.is_none() {
            return Err(Problem::invalid(
                format!("no pull request can be opened for {}", branch.describe()),
                "`pull_request` needs a repository on GitHub, and git-token or github-token",
            ));
        }
        Ok(Self {
            branch,
            github: github.zip(name),
        })
    }
}
