use std::path::{Path, PathBuf};
use std::time::Duration;

use clap::Args;
use serde_json::Value;

use super::flags::VersionFlags;
use super::{Problems, Work, deliver};
use crate::adapters::kubernetes::{Call, Cluster};
use crate::adapters::runner::random_token;
use crate::config::check_namespace;
use crate::domain::time::parse_duration;
use crate::domain::{Criteria, Kind, Problem, Resource, WorkloadRef};
use crate::engine::session::Session;
use crate::engine::task::{self, Input, PATIENCE, PodRef, Task};
use crate::render::task::TaskSpec;
use crate::report::Report;

#[derive(Debug, Args)]
pub struct RunTask {
    /// The PodTemplate or the workload to take the pod from, such as podtemplate/build or
    /// deployment/web
    #[arg(value_name = "KIND/NAME", conflicts_with = "template")]
    origin: Option<String>,
    /// The command and its arguments [default: the container's own]
    #[arg(last = true, value_name = "COMMAND", conflicts_with_all = ["script", "argv"])]
    words: Vec<String>,
    /// The same as KIND/NAME
    #[arg(long, value_name = "KIND/NAME")]
    template: Option<String>,
    /// The image to run: alone, or in place of the template's
    #[arg(long, value_name = "REF")]
    image: Option<String>,
    /// The container that runs the task [default: the one that runs the image's repository, else as
    /// kubectl]
    #[arg(long, value_name = "NAME")]
    container: Option<String>,
    /// The command as a script, for the image's sh -e
    #[arg(
        long,
        value_name = "TEXT",
        allow_hyphen_values = true,
        conflicts_with = "argv"
    )]
    script: Option<String>,
    /// One word of the command; repeat it for each
    #[arg(long, value_name = "WORD", allow_hyphen_values = true)]
    argv: Vec<String>,
    /// Pass the command to the container's entrypoint, and not in place of it
    #[arg(long)]
    keep_entrypoint: bool,
    /// A variable for the task; NAME alone passes mfd's own
    #[arg(long, value_name = "NAME=VALUE")]
    env: Vec<String>,
    /// A label for the pod
    #[arg(long, value_name = "KEY=VALUE")]
    label: Vec<String>,
    /// Send this file to the task's standard input; - is mfd's own
    #[arg(long, value_name = "FILE")]
    stdin: Option<PathBuf>,
    /// How long the task may take, with its start
    #[arg(short, long, value_name = "DURATION", default_value = "30m")]
    timeout: String,
    /// How long a fatal-looking cause must keep the pod from starting [default: 30s]
    #[arg(long, value_name = "DURATION")]
    fail_after: Option<String>,
    /// Put the last log lines of a failed task in the reports [default: only in a workflow]
    #[arg(
        long,
        value_name = "BOOL",
        num_args = 0..=1,
        require_equals = true,
        default_missing_value = "true",
        ignore_case = true
    )]
    pod_logs: Option<bool>,
    /// The kube context [default: the current one]
    #[arg(long, value_name = "NAME")]
    context: Option<String>,
    /// The namespace [default: the context's]
    #[arg(short, long, value_name = "NAME")]
    namespace: Option<String>,
}

impl RunTask {
    pub async fn prepare(self, session: &Session) -> Result<Work, Problems> {
        let task_spec = self.task_spec()?;
        let origin = self
            .origin
            .as_ref()
            .or(self.template.as_ref())
            .map(|text| parse_origin(text))
            .transpose()?;
        if origin.is_none() && task_spec.image.is_none() {
            let help =
                "name a template, such as deployment/web or podtemplate/build, or pass --image";
            return Err(Problem::invalid("there is nothing to run", help).into());
        } else if session.journal.is_kept && self.stdin.as_deref() == Some(Path::new("-")) {
            return Err(Problem::invalid(
                "an action has no standard input",
                "give `stdin` a file in the workspace",
            )
            .into());
        }
        let fail_after = self
            .fail_after
            .as_deref()
            .map_or(Ok(Criteria::default().fail_after), |text| {
                duration("fail-after", text)
            })?;
        self.namespace.as_deref().map_or(Ok(()), check_namespace)?;
        let input = match &self.stdin {
            Some(path) => Some(Input::open(path).await?),
            None => None,
        };

        let cluster = session.clusters.get(self.context.as_deref()).await?;
        let namespace = self
            .namespace
            .unwrap_or_else(|| cluster.default_namespace.clone());
        let object = match &origin {
            Some(origin) => Some(fetch(&cluster, &namespace, origin).await?),
            None => None,
        };
        let pod = task_spec.pod(origin.as_ref().zip(object.as_ref()), &random_token()[..10])?;
        let pod_ref = PodRef {
            cluster,
            namespace,
            name: pod.name.clone(),
        };
        pod_ref.check_access(task_spec.has_input).await?;
        let pod_logs = self.pod_logs.unwrap_or(session.console.in_workflow());
        Ok(Work::Task(Box::new(Task {
            pod_ref,
            pod,
            input,
            timeout: task_spec.timeout,
            fail_after,
            pod_logs,
        })))
    }

    fn task_spec(&self) -> Result<TaskSpec, Problem> {
        let timeout = duration("timeout", &self.timeout)?;
        if timeout.is_zero() {
            return Err(Problem::invalid(
                "a task needs a timeout above 0",
                "give --timeout up to 30d",
            ));
        }
        let command = match &self.script {
            Some(script) => ["sh", "-e", "-c", "--", script].map(str::to_owned).to_vec(),
            None => [&self.words[..], &self.argv].concat(),
        };
        let label = |text: &String| {
            let (key, value) = text.split_once('=').ok_or_else(|| {
                Problem::invalid(format!("`{text}` is not a label"), "write KEY=VALUE")
            })?;
            Ok((key.to_owned(), value.to_owned()))
        };
        Ok(TaskSpec {
            image: VersionFlags {
                image: self.image.clone(),
                ..VersionFlags::default()
            }
            .desired(None)?
            .image,
            container: self.container.clone(),
            command,
            keeps_entrypoint: self.keep_entrypoint,
            env: self
                .env
                .iter()
                .enumerate()
                .map(|(index, text)| variable(index + 1, text))
                .collect::<Result<_, _>>()?,
            labels: self
                .label
                .iter()
                .map(label)
                .collect::<Result<_, Problem>>()?,
            has_input: self.stdin.is_some(),
            timeout,
        })
    }
}

fn duration(flag: &str, text: &str) -> Result<Duration, Problem> {
    let help = "write seconds, or 90s, 10m, 1h30m, up to 30d";
    parse_duration(text)
        .ok_or_else(|| Problem::invalid(format!("--{flag}: `{text}` is not a duration"), help))
}

/// A faulty entry is named by its number, since its text may be a line of a secret.
fn variable(number: usize, text: &str) -> Result<(String, String), Problem> {
    let (name, value) = text.split_once('=').map_or_else(
        || (text, std::env::var(text).ok()),
        |(name, value)| (name, Some(value.to_owned())),
    );
    let is_name = !name.is_empty()
        && name
            .chars()
            .all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if let Some(value) = value
        && is_name
    {
        return Ok((name.to_owned(), value));
    }
    Err(Problem::invalid(
        format!("entry {number} of --env is neither NAME=VALUE nor a variable that is set"),
        "write NAME=VALUE, or the NAME of a variable that mfd has; a value of several lines needs \
         that second form",
    ))
}

fn parse_origin(text: &str) -> Result<WorkloadRef, Problem> {
    WorkloadRef::parse(text).map_err(|mut problem| {
        if !text.contains('/') {
            problem.help += "; a command goes after --";
        }
        problem
    })
}

async fn fetch(cluster: &Cluster, namespace: &str, origin: &WorkloadRef) -> Result<Value, Problem> {
    let resource = match origin.kind.as_str() {
        "podtemplate" | "podtemplates" => Resource::new(Kind::Custom, "", "v1", "podtemplate"),
        kind => cluster.resolve(kind, PATIENCE).await?,
    };
    cluster
        .json(
            &Call::get(&format!("{}/{}", resource.path(namespace), origin.name)),
            PATIENCE,
        )
        .await
        .map_err(|error| {
            if error.is(404) {
                Problem::invalid(
                    format!("there is no {origin} in {}/{namespace}", cluster.context),
                    "check its name, and --namespace",
                )
            } else {
                error.problem(cluster, format!("read {origin}"))
            }
        })
}

/// Returns the container's exit code, unless that would hide a failure.
pub async fn carry_out(session: &Session, task: Task, result_file: Option<&Path>) -> u8 {
    let report = Report {
        steps: vec![task.run(session).await],
        ..Report::default()
    };
    let own = report
        .task_exit_code()
        .and_then(|code| u8::try_from(code).ok())
        .filter(|code| *code != 0);
    let outcome = deliver::report(session, report, result_file).await;
    own.unwrap_or(outcome.exit_code())
}

pub async fn clean_up(session: &Session) -> u8 {
    task::clean_up(session).await.map_or_else(
        |problem| deliver::deliver_problem(&session.console, problem),
        |()| 0,
    )
}
