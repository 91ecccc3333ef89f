//! Annotations, as workflow commands and for check runs.

use super::{Report, StepReport, log, text};
use crate::domain::{Outcome, Place, Problem, clip};

/// The runner cuts a message at this length.
const MAX_MESSAGE_BYTES: usize = 4096;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Level {
    Notice,
    Warning,
    Error,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Annotation {
    pub level: Level,
    pub place: Option<Place>,
    pub title: String,
    pub message: String,
}

impl Annotation {
    pub fn of_problem(level: Level, problem: &Problem) -> Self {
        Self {
            level,
            place: problem.place.clone(),
            title: "mfd".to_owned(),
            message: format!("{}\n{}", problem.message, problem.help),
        }
    }

    pub fn of_step(report: &Report, step: &StepReport) -> Self {
        let level = match (step.outcome.is_failure(), step.ignored) {
            (true, false) => Level::Error,
            (true, true) => Level::Warning,
            (false, _) => Level::Notice,
        };
        let message = Some(log::brief(step).join("\n"))
            .filter(|brief| !brief.is_empty())
            .unwrap_or_else(|| step.message.clone());
        Self {
            level,
            place: step.place.clone(),
            title: log::headline(report, step),
            message,
        }
    }

    pub fn command(&self) -> String {
        let name = match self.level {
            Level::Notice => "notice",
            Level::Warning => "warning",
            Level::Error => "error",
        };
        let place = self.place.as_ref().map(|place| {
            format!(
                "file={},line={},",
                text::command_property(&place.file),
                place.line
            )
        });
        let message = text::command_data(&clip(
            &text::log_lines(&self.message).join("\n"),
            MAX_MESSAGE_BYTES,
        ));
        format!(
            "::{name} {}title={}::{message}",
            place.unwrap_or_default(),
            text::command_property(&clip(&self.title, 255))
        )
    }

    /// A check run's annotation needs a file.
    pub fn for_check_run(&self) -> Option<serde_json::Value> {
        let place = self.place.as_ref()?;
        let level = match self.level {
            Level::Notice => "notice",
            Level::Warning => "warning",
            Level::Error => "failure",
        };
        Some(serde_json::json!({
            "path": place.file,
            "start_line": place.line,
            "end_line": place.line,
            "annotation_level": level,
            "title": clip(&text::one_line(&self.title), 255),
            "message": clip(&text::plain(&self.message), 60_000),
        }))
    }
}

/// For what went wrong and what waits for a person. The runner keeps only ten of each level, so
/// success gets none.
pub fn of_report(report: &Report) -> Vec<Annotation> {
    let is_notable = |step: &&StepReport| {
        step.outcome.is_failure() || (step.outcome == Outcome::Paused && !step.next.is_empty())
    };
    let of_steps = report
        .steps
        .iter()
        .filter(is_notable)
        .map(|step| Annotation::of_step(report, step));
    report
        .problems
        .iter()
        .map(|problem| Annotation::of_problem(Level::Error, problem))
        .chain(of_steps)
        .collect()
}
