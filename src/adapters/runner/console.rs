//! The one writer of standard output and standard error. Every line passes the masks, and stays
//! text.

use std::io::IsTerminal;
use std::os::fd::AsFd;
use std::sync::{Arc, Mutex};

use anstyle::{AnsiColor, Style};
use indicatif::{MultiProgress, ProgressBar, ProgressStyle};

use super::{debug_log, env, lock, output};
use crate::domain::{Outcome, Place, Secret};
use crate::report::annotation::{Annotation, Level};
use crate::report::{Masks, text};

#[derive(Debug, Clone)]
pub struct Console(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    /// A runner reads the output, and acts on workflow commands in it.
    in_workflow: bool,
    /// Standard output is for a program, so talk goes to standard error.
    is_quiet: bool,
    bars: Option<MultiProgress>,
    masks: Mutex<Masks>,
    warnings: Mutex<Vec<String>>,
    lost_output: Mutex<Option<String>>,
}

impl Console {
    /// The first verbose console of a process also gets its `tracing` events.
    pub fn new(is_verbose: bool, output_is_data: bool) -> Self {
        let in_workflow = env("GITHUB_ACTIONS").as_deref() == Some("true");
        let on_terminal = std::io::stdout().is_terminal()
            && std::io::stderr().is_terminal()
            && env("TERM").as_deref() != Some("dumb");
        let bars = (on_terminal && !in_workflow).then(MultiProgress::new);
        let console = Self(Arc::new(Inner {
            in_workflow,
            is_quiet: output_is_data,
            bars,
            masks: Mutex::default(),
            warnings: Mutex::default(),
            lost_output: Mutex::default(),
        }));
        if is_verbose {
            let console = console.clone();
            debug_log::install(move |line| {
                console.write(&console.clean(&format!("debug: {line}")), true)
            });
        }
        console
    }

    pub fn mask(&self, secret: &Secret) {
        let new = lock(&self.0.masks).add(secret);
        // Output that a script captures never reaches the runner, and would then hold the secret.
        if !self.0.in_workflow || !super::Runner::is_own_step() {
            return;
        }
        for line in new {
            self.write(
                &format!("::add-mask::{}", text::command_data(line)),
                self.0.is_quiet,
            );
        }
    }

    /// Hides a value in all that mfd writes, without passing it to the runner.
    pub fn conceal(&self, secret: &Secret) {
        lock(&self.0.masks).add(secret);
    }

    pub fn masks(&self) -> Masks {
        lock(&self.0.masks).clone()
    }

    pub fn hide(&self, text: &str) -> String {
        lock(&self.0.masks).hide(text)
    }

    pub fn hide_in(&self, mut value: serde_json::Value) -> serde_json::Value {
        lock(&self.0.masks).hide_in(&mut value);
        value
    }

    fn clean(&self, message: &str) -> String {
        // An escape can split a secret, and stripping one can take a secret's first letter with it.
        let hidden = self.hide(&text::plain(&self.hide(message)));
        text::log_lines(&hidden).join("\n")
    }

    /// No error ends a deploy. Whoever closes a pipe has read enough.
    fn write(&self, lines: &str, to_stderr: bool) {
        let lines = format!("{lines}\n");
        let write = || {
            if to_stderr {
                drop(output::to_stderr(lines.as_bytes()));
            } else if let Err(error) = output::to_stdout(lines.as_bytes())
                && error.kind() != std::io::ErrorKind::BrokenPipe
            {
                self.note_lost_output("standard output", &error);
            }
        };
        match &self.0.bars {
            Some(bars) => bars.suspend(write),
            None => write(),
        }
    }

    pub fn note_lost_output(&self, what: &str, error: &std::io::Error) {
        lock(&self.0.lost_output).get_or_insert_with(|| format!("cannot write {what}: {error}"));
    }

    /// A script that has not got its answer must not take the run for a success.
    pub fn exit_code(&self, code: u8) -> u8 {
        let Some(lost) = lock(&self.0.lost_output).take() else {
            return code;
        };
        self.write(&self.clean(&format!("error: {lost}")), true);
        if code == 0 {
            Outcome::Unknown.exit_code()
        } else {
            code
        }
    }

    pub fn say(&self, message: impl AsRef<str>) {
        self.write(&self.clean(message.as_ref()), self.0.is_quiet);
    }

    pub fn debug(&self, message: impl AsRef<str>) {
        tracing::debug!("{}", message.as_ref());
    }

    /// What the command was asked for, always on standard output.
    pub fn data(&self, data: impl AsRef<str>) {
        self.write(&self.clean(data.as_ref()), false);
    }

    /// mfd's own text, to the letter.
    pub fn verbatim(&self, data: &str) {
        self.write(data.trim_end(), false);
    }

    pub fn is_terminal(&self) -> bool {
        self.0.bars.is_some()
    }

    pub fn in_workflow(&self) -> bool {
        self.0.in_workflow
    }

    /// Whether a runner could be reading standard output. It reads a pipe, so a script's `>file` is
    /// safe from it.
    pub fn output_may_reach_runner(&self) -> bool {
        let output = std::io::stdout()
            .as_fd()
            .try_clone_to_owned()
            .and_then(|output| std::fs::File::from(output).metadata());
        self.0.in_workflow
            && (super::Runner::is_own_step() || !output.is_ok_and(|output| output.is_file()))
    }

    /// A task's own bytes, past the masks. Only for an output that no runner reads.
    pub fn pass_through(&self, bytes: &[u8]) -> std::io::Result<()> {
        output::to_stdout(bytes)
    }

    /// The lines of a unified diff, on standard output. A workflow's log shows colours too.
    pub fn diff(&self, lines: &[String]) {
        let has_colour = (self.0.in_workflow || std::io::stdout().is_terminal())
            && env("NO_COLOR").is_none()
            && env("TERM").as_deref() != Some("dumb");
        for line in lines {
            let style = match line.as_bytes() {
                _ if !has_colour => Style::new(),
                [b'-', b'-', b'-', ..] | [b'+', b'+', b'+', ..] | [b'#', ..] => Style::new().bold(),
                [b'-', ..] => AnsiColor::Red.on_default(),
                [b'+', ..] => AnsiColor::Green.on_default(),
                [b'@', ..] => AnsiColor::Cyan.on_default(),
                _ => Style::new(),
            };
            self.write(&format!("{style}{}{style:#}", self.clean(line)), false);
        }
    }

    pub fn block(&self, outcome: Outcome, block: &str) {
        let block = self.clean(block);
        let has_colour = self.0.bars.is_some() && env("NO_COLOR").is_none();
        let style = if has_colour {
            style_of(outcome)
        } else {
            Style::new()
        };
        let (first, rest) = block.split_at(block.find('\n').unwrap_or(block.len()));
        self.write(
            &format!("\n{style}{first}{style:#}{rest}"),
            self.0.is_quiet || block.starts_with("error:"),
        );
    }

    /// Says it once, and keeps it for the report.
    pub fn warn(&self, message: impl Into<String>) {
        self.warn_at(None, message);
    }

    pub fn warn_at(&self, place: Option<&Place>, message: impl Into<String>) {
        let message = message.into();
        let headline = message.lines().next().unwrap_or_default().to_owned();
        if lock(&self.0.warnings).contains(&headline) {
            return;
        }
        lock(&self.0.warnings).push(headline);
        if !self.annotate(&Annotation {
            level: Level::Warning,
            place: place.cloned(),
            title: "mfd".to_owned(),
            message: message.clone(),
        }) {
            self.write(&self.clean(&format!("warning: {message}")), true);
        }
    }

    pub fn warnings(&self) -> Vec<String> {
        lock(&self.0.warnings).clone()
    }

    /// Whether there is a runner to take it.
    pub fn annotate(&self, annotation: &Annotation) -> bool {
        if self.0.in_workflow {
            let hidden = Annotation {
                title: self.hide(&annotation.title),
                message: self.hide(&annotation.message),
                ..annotation.clone()
            };
            self.write(&hidden.command(), self.0.is_quiet);
        }
        self.0.in_workflow
    }

    /// Hidden unless there is a terminal.
    pub fn progress_bar(&self, name: &str) -> ProgressBar {
        let Some(bars) = &self.0.bars else {
            return ProgressBar::hidden();
        };
        let style =
            ProgressStyle::with_template("{prefix} [{bar:24}] {pos}/{len} ready  {elapsed}")
                .map(|style| style.progress_chars("=> "));
        let bar = bars.add(
            ProgressBar::new(0)
                .with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
                .with_prefix(text::one_line(name)),
        );
        bar.enable_steady_tick(std::time::Duration::from_secs(1));
        bar.with_finish(indicatif::ProgressFinish::AndClear)
    }
}

fn style_of(outcome: Outcome) -> Style {
    let colour = match outcome {
        Outcome::Skipped => return Style::new(),
        Outcome::Succeeded | Outcome::Deployed | Outcome::Marked => AnsiColor::Green,
        Outcome::Paused => AnsiColor::Yellow,
        _ => AnsiColor::Red,
    };
    colour.on_default().bold()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_escape_in_or_before_a_secret_does_not_get_it_past_the_masks() {
        let console = Console::new(false, false);
        console.conceal(&"hunter22".into());
        assert_eq!(console.clean("a hunt\x1b[1mer22"), "a ***");
        assert!(!console.clean("a \x1bhunter22").contains("unter22"));
    }
}
