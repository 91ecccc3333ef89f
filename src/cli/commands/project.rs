//! The file and the remote that a command works on.

use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::Problems;
use super::flags::{ForceFlags, ProjectFlags, RunFlags, VersionFlags};
use crate::adapters::git::{MarkStore, OtherCheckout, Remote, head_of_checkout};
use crate::adapters::ldap::Directory;
use crate::adapters::runner::{Runner, read_file};
use crate::config::Audience;
use crate::config::{DeployFile, Plan, Request, Step, Steps, Variables};
use crate::domain::Outcome;
use crate::domain::{Commit, Desired, Operation, Problem};
use crate::engine::appliers::Inputs;
use crate::engine::guards::PushGroups;
use crate::engine::request::RunRequest;
use crate::engine::session::Session;
use crate::paasta::{Paasta, soa_dir};
use crate::report::annotation::{Annotation, Level};

const DEFAULT_NAMES: [&str; 2] = ["deploy.yaml", "deploy.yml"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum File {
    Required,
    Optional,
    /// Only if `--config` names one.
    Unwanted,
}

/// Where deploy.yaml comes from.
pub(super) enum Origin {
    Nowhere,
    Disk(PathBuf),
    /// The marked commit has it at this path, or else the claims have stood in for it.
    Remote(Option<String>),
}

pub struct Project<'a> {
    pub(super) session: &'a Session,
    pub file: DeployFile,
    pub request: Request,
    /// The file's.
    folder: PathBuf,
    pub paasta: Rc<Paasta>,
    git_url: Option<String>,
    /// It deploys nothing, so its commit need not be pushed.
    pub only_looks: bool,
    /// It notes what is in its way, and goes on.
    pub is_dry_run: bool,
    pub(super) origin: Origin,
}

impl<'a> Project<'a> {
    pub fn open(
        session: &'a Session,
        flags: &ProjectFlags,
        file: File,
        operation: Operation,
        steps: Steps,
    ) -> Result<Self, Problems> {
        let service = flags
            .service
            .as_deref()
            .map(|name| name.strip_prefix("services-").unwrap_or(name).to_owned());
        let wants_soa =
            file != File::Unwanted && (flags.soa_dir.is_some() || flags.config.is_none());
        let soa_folder = wants_soa
            .then(|| soa_dir::locate(flags.soa_dir.as_deref(), service.as_deref()))
            .transpose()?
            .flatten();
        let system = soa_folder
            .as_ref()
            .map(|_| soa_dir::system_config())
            .transpose()?
            .unwrap_or_default();
        let soa = soa_folder
            .as_ref()
            .map(|(service, folder)| soa_dir::read(service, folder, &system))
            .transpose()?;
        let file = if soa.is_some() && operation != Operation::Deploy {
            File::Optional
        } else {
            file
        };

        let usual_folder = soa_folder
            .as_ref()
            .map_or(Path::new(""), |(_, folder)| folder);
        let folder = flags
            .config
            .as_deref()
            .map_or(Some(usual_folder), |path| path.is_dir().then_some(path));
        let found = folder.and_then(|folder| {
            DEFAULT_NAMES
                .into_iter()
                .map(|name| folder.join(name))
                .find(|path| path.exists())
        });
        let is_wanted = file != File::Unwanted || flags.config.is_some();
        let path = if is_wanted {
            found.or(flags.config.clone())
        } else {
            None
        };
        let folder = path
            .as_deref()
            .and_then(Path::parent)
            .map(Path::to_owned)
            .unwrap_or_default();
        let help = if Runner::is_own_step() {
            "run actions/checkout first, or set `config`; without a file, set `apply` or `chart`, or \
             `command: wait` to only wait"
        } else {
            "pass --config, write one with mfd init, or deploy without a file by --apply or --chart"
        };
        let origin = path.clone().map_or(Origin::Nowhere, Origin::Disk);
        let file = match path {
            Some(path) => {
                let bytes = read_file(&path).map_err(|error| {
                    Problem::invalid(format!("cannot read {}: {error}", path.display()), help)
                })?;
                DeployFile::parse(&Runner::relative(&path), &bytes).map_err(Problems)?
            }
            None if file == File::Required => {
                return Err(Problem::invalid("there is no deploy.yaml here", help).into());
            }
            None => DeployFile::default(),
        };
        let service = soa.as_ref().map(|soa| soa.service.clone()).or(service);
        let paasta = Rc::new(Paasta::new(soa, system, &file, operation));
        let request = Request {
            operation,
            steps,
            service,
            tag_prefix: flags.tag_prefix.clone(),
            variables: Variables::parse(&flags.var)?,
            frontend: Some(paasta.clone()),
            audience: Audience {
                is_at_terminal: session.console.is_terminal(),
                is_in_slack: session.slack.is_on(),
            },
            ..Request::default()
        };
        Ok(Self {
            session,
            file,
            request,
            folder,
            paasta,
            git_url: flags.git_url.clone(),
            only_looks: false,
            is_dry_run: false,
            origin,
        })
    }

    pub fn for_run(
        session: &'a Session,
        flags: &RunFlags,
        file: File,
        operation: Operation,
        steps: Steps,
    ) -> Result<Self, Problems> {
        let mut project = Self::open(session, &flags.project, file, operation, steps)?;
        (project.request.overrides, project.request.target) =
            (flags.settings.0.clone(), flags.target.clone().into());
        project.request.authors.clone_from(&flags.author);
        project.request.helm = flags.helm.read()?;
        Ok(project)
    }

    /// Flags that say what to apply stand in for deploy.yaml. Their one step is named after where it goes.
    pub fn for_deploy(
        session: &'a Session,
        flags: &RunFlags,
        steps: Steps,
    ) -> Result<Self, Problems> {
        let needs_file = !flags.settings.0.has("apply") && !flags.helm.read()?.are_given();
        let file = if needs_file {
            File::Required
        } else {
            File::Optional
        };
        let mut project = Self::for_run(session, flags, file, Operation::Deploy, steps)?;
        let request = &mut project.request;
        if !project.file.exists() && request.steps.only.is_empty() {
            let words = request
                .target
                .contexts
                .iter()
                .chain(&request.target.namespace);
            // EKS names a context by the cluster's ARN.
            let last_parts: Vec<&str> = words
                .filter_map(|word| word.rsplit(['/', ':', '@']).next())
                .collect();
            request.steps.only = vec![if last_parts.is_empty() {
                "deploy".to_owned()
            } else {
                last_parts.join(".").replace([',', ' '], ".")
            }];
        }
        Ok(project)
    }

    /// For a command that only reads or writes the refs of one service's groups.
    pub async fn for_marks(
        session: &'a Session,
        flags: &ProjectFlags,
        groups: Steps,
    ) -> Result<Self, Problems> {
        Self::open(session, flags, File::Optional, Operation::Inspect, groups)?
            .or_from_remote(flags)
            .await
    }

    pub async fn stores(&self) -> Result<Vec<MarkStore>, Problem> {
        let (plan, remote) = (self.lenient_plan()?, self.remote().await?);
        Ok(plan
            .steps()
            .filter(|step| !step.is_build)
            .map(|step| self.store(&remote, step))
            .collect())
    }

    /// With stand-ins for the variables that are not given.
    pub fn lenient_plan(&self) -> Result<Plan, Problem> {
        // A stand-in in the prefix would name refs that no deploy reads.
        self.file.naming(&self.request)?;
        self.file.plan(&Request {
            variables: self.request.variables.clone().lenient(),
            ..self.request.clone()
        })
    }

    pub fn store(&self, remote: &Rc<dyn Remote>, step: &Step) -> MarkStore {
        MarkStore::new(
            remote.clone(),
            step.group.clone(),
            self.session.console.clone(),
        )
    }

    pub fn tell_notices(&self) {
        for notice in self
            .file
            .notices
            .iter()
            .chain(self.paasta.soa.iter().flat_map(|soa| &soa.notices))
        {
            if !self
                .session
                .console
                .annotate(&Annotation::of_problem(Level::Notice, notice))
            {
                self.session.console.say(format!("notice: {notice}"));
            }
        }
    }

    pub fn plan(&self) -> Result<Plan, Problem> {
        self.file.plan(&self.request)
    }

    pub async fn remote(&self) -> Result<Rc<dyn Remote>, Problem> {
        let url = match &self.git_url {
            Some(url) => Some(url.as_str()),
            None => self.paasta.git_url()?,
        };
        self.session.remote(url).await
    }

    /// Gives a request its guards, its observers and its files.
    pub async fn complete(&self, mut request: RunRequest) -> Result<RunRequest, Problem> {
        let session = self.session;
        self.paasta.extend(&mut request, session).await;
        if !request.operation.is_read_only() && request.remote.is_some() {
            request.recipe = self.recipe(&request.plan).await;
        }
        if let Some(groups) = &request.plan.push_groups
            && !request.operation.is_read_only()
        {
            request.guards.push(Box::new(PushGroups {
                groups: groups.clone(),
                directory: self.directory(),
                http: session.http.clone(),
                github: session.github.clone(),
                actor: session.account.clone(),
                github_actor: session.runner.actor.clone(),
            }));
        }
        if request.operation.is_deploy() && !session.resumes {
            let checkout = self.other_checkout(&request).await;
            request.inputs = Rc::new(
                Inputs::read(
                    &request.plan,
                    &self.folder,
                    checkout,
                    &session.registries,
                    &session.console,
                )
                .await?,
            );
        } else if request.operation == Operation::Wait && !session.resumes {
            request.inputs = Rc::new(Inputs::for_a_wait(&request.plan, &self.folder).await?);
        }
        self.tell_notices();
        Ok(request)
    }

    /// `None` if the files are to be used as they are.
    async fn other_checkout(&self, request: &RunRequest) -> Option<OtherCheckout> {
        if !request.plan.steps().any(Step::reads_files) {
            return None;
        }
        let commit = request.desired.commit()?;
        let checkout = OtherCheckout::find(&Path::new(".").join(&self.folder), commit).await?;
        // A pull request's workflow has the merge of its commit checked out.
        let runner = &self.session.runner;
        if runner.merge_commit.as_ref() == Some(&checkout.head)
            && runner.commit.as_ref() == Some(commit)
        {
            return None;
        }
        if checkout.has_commit {
            return Some(checkout);
        }
        // Manifests may have a repository of their own, which knows nothing of the commit.
        let remote = match &request.remote {
            Some(remote) => remote.clone(),
            None => self.remote().await.ok()?,
        };
        let has = async |commit| remote.resolve(commit).await != Ok(None);
        let is_same_repository = has(&checkout.head).await && has(commit).await;
        is_same_repository.then_some(checkout)
    }

    /// The flags' directory, else PaaSTA's. The two are never mixed: a password goes only to its
    /// own server.
    fn directory(&self) -> Option<Directory> {
        if self.session.directory.url.is_some() {
            return Some(self.session.directory.clone());
        }
        let directory = self.paasta.system.directory()?;
        if let Some(password) = &directory.password {
            self.session.console.mask(password);
        }
        Some(directory)
    }

    /// The version that the flags name, else the workflow's, else the checkout's.
    pub async fn desired(&self, flags: &VersionFlags) -> Result<Desired, Problem> {
        if flags.commit.is_none()
            && self.session.runner.is_from_fork
            && self.request.operation.is_deploy()
        {
            return Err(Problem::new(
                Outcome::Refused,
                "the workflow's event is about a fork's commit, which would run with this job's credentials",
                "skip this job for forks with `if`, or, once somebody has reviewed the \
                 commit, give it as `commit`",
            ));
        }
        match flags
            .commit()?
            .or_else(|| self.session.runner.commit.clone())
        {
            Some(commit) => flags.desired(Some(commit)),
            None => flags.desired(head_of_checkout().await),
        }
    }

    /// The file's faults are found before the remote is asked for anything.
    pub async fn run_request(
        &mut self,
        mut desired: Desired,
        flags: ForceFlags,
    ) -> Result<RunRequest, Problem> {
        let operation = self.request.operation;
        let only_looks = self.only_looks || operation.is_read_only();
        if operation.is_deploy() && desired.version.is_none() {
            return Err(Problem::invalid(
                "there is no commit to deploy",
                "pass --commit, or run in a checkout",
            ));
        }
        self.request.version.clone_from(&desired.version);
        let mut plan = self.plan()?;
        let is_abbreviated = desired.commit().is_some_and(|commit| !commit.is_whole());
        let names_the_commit = |step: &Step| step.applies() && desired.image.is_none();
        let needs_remote = plan.steps().any(|step| {
            !step.is_skipped()
                && (step.marks
                    || !step.requires.is_empty()
                    || plan.version_of.is_some()
                    || (is_abbreviated && names_the_commit(step)))
        });
        let mut obstacles = Vec::new();
        let mut note = |problem| {
            if self.is_dry_run {
                obstacles.push(problem);
                Ok(())
            } else {
                Err(problem)
            }
        };
        let mut remote = None;
        if needs_remote {
            match self.remote().await {
                Ok(found) => remote = Some(found),
                Err(_) if only_looks => {}
                Err(problem) => note(problem)?,
            }
        }
        if let (Some(remote), Some(version)) = (&remote, &mut desired.version)
            && (is_abbreviated || !only_looks)
        {
            match whole_commit(remote.as_ref(), &version.commit).await {
                Ok(whole) => version.commit = whole,
                Err(problem) => note(problem)?,
            }
            self.request.version = Some(version.clone());
            plan = self.plan()?;
        }
        if let Some(commit) = desired.commit().filter(|commit| commit.as_str().len() < 7) {
            return Err(Problem::invalid(
                format!("`{commit}` is too short to tell a commit by"),
                "give 7 or more digits",
            ));
        }
        self.complete(RunRequest {
            force: flags.force,
            reason: flags.reason,
            dry_run: self.is_dry_run,
            is_pushed: obstacles.is_empty(),
            objections: obstacles,
            ..RunRequest::new(plan, desired, remote, operation)
        })
        .await
    }
}

pub(super) async fn whole_commit(remote: &dyn Remote, commit: &Commit) -> Result<Commit, Problem> {
    let name = remote.name();
    let whole = remote
        .resolve(commit)
        .await
        .map_err(|fault| fault.problem(format!("look for commit {commit} on {name}")))?;
    let help = if commit.is_whole() {
        "push it first, or check --git-url"
    } else {
        "push it first, or give more of its digits"
    };
    whole.ok_or_else(|| Problem::invalid(format!("{name} has no commit {commit}"), help))
}
