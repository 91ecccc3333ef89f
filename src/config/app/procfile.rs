//! An app's processes, from a Procfile or from the key `processes`.

use crate::config::SourceFile;
use crate::config::values::{Located, Named, Texts};
use crate::domain::{Place, Problem, clip};

const MAX_PROCESSES: usize = 100;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Process {
    pub name: String,
    pub command: Command,
    pub place: Option<Place>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Command {
    Shell(String),
    /// For an image that has no shell.
    Words(Vec<String>),
    OfImage,
}

/// A Procfile allows more in a name than Kubernetes does.
pub fn normal_name(name: &str) -> String {
    name.to_lowercase().replace('_', "-")
}

pub fn read_procfile(source: &SourceFile) -> Result<Vec<Process>, Problem> {
    let lines = source
        .text
        .lines()
        .map(str::trim)
        .zip(1..)
        .filter(|(line, _)| !line.is_empty() && !line.starts_with('#'));
    let processes = lines.map(|(line, number)| {
        let place = Some(source.at(number));
        match line
            .split_once(':')
            .map(|(name, command)| (name.trim(), command.trim()))
        {
            Some((name, command)) if !command.is_empty() => Ok(Process {
                name: normal_name(name),
                command: Command::Shell(command.to_owned()),
                place,
            }),
            _ => Err(Problem::invalid(
                "this line is not a process",
                "write NAME: COMMAND on one line",
            )
            .at(place.as_ref())),
        }
    });
    checked(processes.collect::<Result<_, _>>()?, Some(&source.at(1)))
}

/// Commands get no variables of mfd's: `${PORT}` is the shell's.
pub fn read_key(written: &Located<Named<Texts>>) -> Result<Vec<Process>, Problem> {
    let mut processes = Vec::new();
    for Located { value, node, .. } in &written.value.0 {
        let command = match value {
            Some(Texts::List(words)) if !words.is_empty() => {
                let words = words
                    .iter()
                    .map(|word| word.exact_text().map(str::to_owned));
                Command::Words(words.collect::<Result<_, _>>()?)
            }
            Some(Texts::Other(line)) if !line.text()?.is_empty() => {
                Command::Shell(line.text()?.to_owned())
            }
            _ => Command::OfImage,
        };
        processes.push(Process {
            name: normal_name(&node.name),
            command,
            place: node.place.clone(),
        });
    }
    checked(processes, written.node.place.as_ref())
}

fn checked(processes: Vec<Process>, place: Option<&Place>) -> Result<Vec<Process>, Problem> {
    // An app with no process would prune every Deployment that it has.
    if processes.iter().all(Process::is_release) {
        return Err(Problem::invalid(
            "the app has no long-running process",
            "add one, such as `web: ./server`",
        )
        .at(place));
    } else if processes.len() > MAX_PROCESSES {
        return Err(Problem::invalid(
            format!("the app has more than {MAX_PROCESSES} processes"),
            "split it into several apps",
        )
        .at(place));
    }
    for (index, Process { name, place, .. }) in processes.iter().enumerate() {
        let problem = |what: &str, help| {
            Err(Problem::invalid(format!("`{}` {what}", clip(name, 80)), help).at(place.as_ref()))
        };
        if name.is_empty()
            || name.starts_with('-')
            || name.ends_with('-')
            || !name.chars().all(|c| c.is_ascii_alphanumeric() || c == '-')
        {
            return problem("cannot be a process's name", "use letters, digits, - and _");
        } else if processes[..index]
            .iter()
            .any(|earlier| earlier.name == *name)
        {
            return problem("is listed twice", "keep one of the two");
        }
    }
    Ok(processes)
}

impl Process {
    /// By the Procfile's convention, this one runs once before each release.
    pub fn is_release(&self) -> bool {
        self.name == "release"
    }
}
