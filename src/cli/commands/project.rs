//! The file and the remote that a command works on.

use std::cell::OnceCell;
use std::collections::BTreeSet;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::rc::Rc;

use super::flags::{ProjectFlags, RunFlags, VersionFlags};
use super::{Problems, manifest_files, soa_dir};
use crate::adapters::git::{MarkStore, Remote, head_of_checkout};
use crate::adapters::runner::Runner;
use crate::config::{Apply, DeployFile, Manner, Plan, Request, Step, Steps, Variables, limits};
use crate::domain::{Desired, Outcome, Problem, some_of};
use crate::engine::guards;
use crate::engine::job::{Purpose, RunRequest};
use crate::engine::session::Session;
use crate::paasta::soa::SystemConfig;
use crate::paasta::stops::Stops;
use crate::report::annotation::{Annotation, Level};

const DEFAULT_NAMES: [&str; 2] = ["deploy.yaml", "deploy.yml"];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum File {
    Required,
    Optional,
    /// Only if `--config` names one.
    Unwanted,
}

pub struct Project<'a> {
    session: &'a Session,
    pub file: DeployFile,
    pub request: Request,
    /// The file's.
    folder: PathBuf,
    system: SystemConfig,
    git_url: Option<String>,
}

pub fn read_file(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    std::fs::File::open(path)?
        .take(limits::FILE_BYTES.most as u64 + 1)
        .read_to_end(&mut bytes)?;
    Ok(bytes)
}

impl<'a> Project<'a> {
    pub fn open(
        session: &'a Session,
        flags: &ProjectFlags,
        file: File,
        manner: Manner,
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
        let file = if soa.is_some() && manner != Manner::Pipeline {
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
        let path = found
            .filter(|_| file != File::Unwanted || flags.config.is_some())
            .or(flags.config.clone());
        let folder = path
            .as_deref()
            .and_then(Path::parent)
            .map(Path::to_owned)
            .unwrap_or_default();
        let help = if Runner::is_own_step() {
            "run actions/checkout first, or set `config`; to only wait, set `command: wait`"
        } else {
            "pass --config, or write one with mfd init"
        };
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
        let request = Request {
            manner,
            steps,
            service,
            tag_prefix: flags.tag_prefix.clone(),
            variables: Variables::parse(&flags.var)?,
            soa,
            ..Request::default()
        };
        Ok(Self {
            session,
            file,
            request,
            folder,
            system,
            git_url: flags.git_url.clone(),
        })
    }

    pub fn for_run(
        session: &'a Session,
        flags: &RunFlags,
        file: File,
        manner: Manner,
        steps: Steps,
    ) -> Result<Self, Problems> {
        let mut project = Self::open(session, &flags.project, file, manner, steps)?;
        (project.request.overrides, project.request.target) =
            (flags.settings.0.clone(), flags.target.clone().into());
        project.request.authors.clone_from(&flags.author);
        Ok(project)
    }

    /// For a command that only reads or writes the groups' refs.
    pub async fn stores(
        session: &'a Session,
        flags: &ProjectFlags,
        groups: Steps,
    ) -> Result<Vec<MarkStore>, Problems> {
        let mut project = Self::open(
            session,
            flags,
            if groups.only.is_empty() {
                File::Required
            } else {
                File::Optional
            },
            Manner::Inspect,
            groups,
        )?;
        // A stand-in in the prefix would name refs that no deploy reads.
        project.file.naming(&project.request)?;
        project.request.variables = project.request.variables.lenient();
        let (plan, remote) = (project.plan()?, project.remote().await?);
        Ok(plan
            .steps()
            .filter(|step| !step.is_build)
            .map(|step| project.store(&remote, step))
            .collect())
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
            .chain(self.request.soa.iter().flat_map(|soa| &soa.notices))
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
        let of_service = match self
            .request
            .soa
            .as_ref()
            .filter(|_| self.git_url.is_none())
            .and_then(|soa| soa.git_url.as_ref())
        {
            Some(None) => {
                return Err(Problem::new(
                    Outcome::Refused,
                    "the service's git_url is null, so it has no deployments",
                    "set git_url in service.yaml, or pass --git-url",
                ));
            }
            url => url.and_then(Option::as_ref),
        };
        self.session
            .remote(self.git_url.as_ref().or(of_service).map(String::as_str))
            .await
    }

    /// With soa-configs: what is wrong with a group that no instance uses.
    pub fn unused(&self, step: &Step) -> Option<Problem> {
        let soa = self
            .request
            .soa
            .as_ref()
            .filter(|soa| step.targets.is_empty() && !soa.groups().contains(step.name()))?;
        let help = format!("the groups in use are: {}", some_of(soa.groups(), 30));
        Some(Problem::new(
            Outcome::Refused,
            format!(
                "no instance of {} uses the deploy group {}",
                soa.service,
                step.name()
            ),
            help,
        ))
    }

    /// What every run settles before its steps: who may mark, and which instances are stopped.
    pub async fn admit(&self, mut order: RunRequest) -> Result<RunRequest, Problem> {
        if let Some(groups) = order
            .plan
            .push_groups
            .as_ref()
            .filter(|_| order.purpose != Purpose::Wait && !self.session.resumes)
        {
            guards::check_push_groups(self.session, groups, &self.system).await?;
        }
        let clusters: BTreeSet<&str> = order
            .plan
            .steps()
            .filter(|step| step.waits)
            .flat_map(|step| &step.instances)
            .map(|instance| instance.cluster.as_str())
            .collect();
        if let Some(remote) = order.remote.as_ref().filter(|_| !clusters.is_empty()) {
            match remote
                .list(
                    &clusters
                        .into_iter()
                        .flat_map(Stops::prefixes)
                        .collect::<Vec<_>>(),
                )
                .await
            {
                Ok(refs) => order.stops = Stops::read(&refs),
                Err(fault) => self.session.console.warn(
                    fault
                        .problem("read the stop tags, so stopped instances are waited for too")
                        .message,
                ),
            }
        }
        for step in order
            .plan
            .stages
            .iter_mut()
            .flat_map(|stage| &mut stage.steps)
            .filter(|step| !step.instances.is_empty())
        {
            step.waits &= step
                .stopped(
                    &order.stops,
                    order
                        .desired_by_step
                        .get(step.name())
                        .unwrap_or(&order.desired),
                )
                .len()
                < step.instances.len();
        }
        let stdin = OnceCell::new();
        let reads_files = |step: &&Step| {
            step.apply.is_release()
                && !step.is_skipped()
                && order.purpose == Purpose::Deploy
                && !self.session.resumes
        };
        for step in order.plan.steps().filter(reads_files) {
            order.sources.insert(
                step.name().to_owned(),
                manifest_files::read(&step.manifests.paths, &self.folder, &stdin)?,
            );
        }
        if order
            .plan
            .steps()
            .filter(reads_files)
            .any(|step| step.apply == Apply::App)
        {
            order.app_files = manifest_files::read_app_files(&self.folder)?;
        }
        self.tell_notices();
        Ok(order)
    }

    /// The version that the flags name, else the workflow's, else the checkout's.
    pub async fn desired(&self, flags: &VersionFlags) -> Result<Desired, Problem> {
        match flags
            .commit()?
            .or_else(|| self.session.runner.commit.clone())
        {
            Some(commit) => flags.desired(Some(commit)),
            None => flags.desired(head_of_checkout().await),
        }
    }

    /// The file's faults are found before the remote is asked for anything.
    pub async fn order(
        mut self,
        mut desired: Desired,
        purpose: Purpose,
        force: bool,
    ) -> Result<RunRequest, Problem> {
        if purpose == Purpose::Deploy && desired.version.is_none() {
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
            !step.is_skipped() && (step.marks || (is_abbreviated && names_the_commit(step)))
        });
        let remote = match (needs_remote, purpose) {
            (false, _) => None,
            (true, Purpose::Wait) => self.remote().await.ok(),
            (true, _) => Some(self.remote().await?),
        };
        if let Some((remote, version)) = remote
            .as_ref()
            .zip(desired.version.as_mut())
            .filter(|_| purpose != Purpose::Wait || is_abbreviated)
        {
            let (name, commit) = (remote.name(), &version.commit);
            let whole = remote
                .resolve(commit)
                .await
                .map_err(|fault| fault.problem(format!("look for commit {commit} on {name}")))?;
            let help = if is_abbreviated {
                "push it first, or give more of its digits"
            } else {
                "push it first, or check --git-url"
            };
            version.commit = whole
                .ok_or_else(|| Problem::invalid(format!("{name} has no commit {commit}"), help))?;
            self.request.version = Some(version.clone());
            plan = self.plan()?;
        }
        if let Some(commit) = desired.commit().filter(|commit| commit.as_str().len() < 7) {
            return Err(Problem::invalid(
                format!("`{commit}` is too short to tell a commit by"),
                "give 7 or more digits",
            ));
        }
        for unused in plan
            .steps()
            .filter(|step| !step.is_skipped() && self.request.manner != Manner::Inspect)
            .filter_map(|step| self.unused(step))
        {
            if purpose == Purpose::Wait {
                return Err(unused);
            }
            self.session.console.warn(format!(
                "{}; it is marked all the same\n{}",
                unused.message, unused.help
            ));
        }
        self.admit(RunRequest {
            force,
            ..RunRequest::new(plan, desired, remote, purpose)
        })
        .await
    }
}
