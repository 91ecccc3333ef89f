//! What is said in Slack, within its limits. Foreign text cannot mention anyone, or hide a link.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{Report, StepReport, log, progress, text};
use crate::domain::time::format_duration;
use crate::domain::{Cause, Control, Moment, OperatorCommand, Outcome, TargetView, clip, some_of};

/// A section takes 3,000 characters and a message's text 4,000. The rest is room for markup and
/// mentions.
pub const MAX_BYTES: usize = 2800;
const MAX_HEADLINE_BYTES: usize = 600;
const BAR_CELLS: u32 = 10;
/// Tells mfd's buttons from any others of the same app.
pub const BUTTONS: &str = "mfd_controls";

/// The state of a live message. Its texts are not yet escaped.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Card {
    pub headline: String,
    pub lines: Vec<String>,
    /// Ready and desired.
    pub pods: Option<(u32, u32)>,
    /// What happens when, unless somebody steps in.
    pub countdown: Option<(&'static str, Moment)>,
    pub offers: Vec<OperatorCommand>,
    /// Present once the message is final.
    pub outcome: Option<Outcome>,
    pub run_url: Option<String>,
}

/// How the controls of a message can be reached.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Reach {
    Nowhere,
    Replies,
    Buttons,
}

impl Card {
    pub fn of_result(report: &Report, step: &StepReport) -> Self {
        Self {
            headline: log::headline(report, step),
            lines: log::brief(step),
            outcome: Some(step.outcome),
            ..Self::default()
        }
    }

    /// A message's `text` and `blocks`.
    pub fn render(&self, reach: Reach, now: Moment) -> Value {
        let headline = escape(&text::one_line(&self.headline), MAX_HEADLINE_BYTES);
        let mut head = format!("{} *{headline}*", emoji(self.outcome));
        if let Some((ready, desired)) = self.pods.filter(|(_, desired)| *desired > 0) {
            let full = (u64::from(ready.min(desired)) * u64::from(BAR_CELLS) / u64::from(desired))
                as usize;
            head += &format!(
                "\n{}{} {ready}/{desired} ready",
                "▰".repeat(full),
                "▱".repeat(BAR_CELLS as usize - full)
            );
        }
        if let Some((what, at)) = self.countdown {
            head += &format!(
                "\n:timer_clock: {what} in {}",
                format_duration(at.since(now))
            );
        }
        let mut blocks = vec![json!({"type": "section", "text": mrkdwn(head)})];
        if !self.lines.is_empty() {
            let text = mrkdwn(code(&self.lines, MAX_BYTES));
            blocks.push(json!({"type": "section", "text": text}));
        }
        let offers = if reach == Reach::Nowhere {
            &[][..]
        } else {
            &self.offers
        };
        if reach == Reach::Buttons && !offers.is_empty() {
            let buttons: Vec<Value> = offers.iter().map(|ask| self.button(*ask)).collect();
            blocks.push(json!({"type": "actions", "block_id": BUTTONS, "elements": buttons}));
        }
        let mut footer = Vec::new();
        if !offers.is_empty() {
            let words = some_of(offers.iter().map(|ask| format!("`{ask}`")), usize::MAX);
            footer.push(mrkdwn(format!("Reply in the thread: {words}")));
        }
        if let Some(url) = &self.run_url {
            let url = escape(url, MAX_HEADLINE_BYTES);
            footer.push(mrkdwn(format!("<{url}|The run>")));
        }
        if !footer.is_empty() {
            blocks.push(json!({"type": "context", "elements": footer}));
        }
        json!({"text": headline, "blocks": blocks})
    }

    fn button(&self, ask: OperatorCommand) -> Value {
        let plain = |text: &str| json!({"type": "plain_text", "text": text});
        let words = ask.to_string();
        let label = words[..1].to_uppercase() + &words[1..];
        let mut button =
            json!({"type": "button", "action_id": words, "value": words, "text": plain(&label)});
        // A snooze only buys time, and is pressed when there is little left.
        if ask != OperatorCommand::Steer(Control::Snooze) {
            let about = escape(&text::one_line(&self.headline), 300);
            button["confirm"] = json!({
                "title": plain(&format!("{label}?")),
                "text": plain(&about),
                "confirm": plain(&label),
                "deny": plain("Leave it"),
            });
        }
        button
    }
}

fn emoji(outcome: Option<Outcome>) -> &'static str {
    match outcome {
        None => ":hourglass_flowing_sand:",
        Some(Outcome::Succeeded | Outcome::Deployed | Outcome::Marked | Outcome::Skipped) => {
            ":white_check_mark:"
        }
        Some(Outcome::Paused) => ":double_vertical_bar:",
        Some(Outcome::RolledBack) => ":rewind:",
        Some(Outcome::Superseded | Outcome::Cancelled) => ":black_square_for_stop:",
        Some(_) => ":x:",
    }
}

/// Unless it is verbatim, Slack turns a bare @channel into a mention.
fn mrkdwn(text: String) -> Value {
    json!({"type": "mrkdwn", "text": text, "verbatim": true})
}

/// Every mention and labelled link starts with `<`. The cut never falls inside an entity.
pub fn escape(foreign: &str, most_bytes: usize) -> String {
    let mut escaped = clip(&text::html(foreign), most_bytes);
    if let Some(start) = escaped
        .rfind('&')
        .filter(|start| !escaped[*start..].contains(';'))
    {
        escaped.replace_range(start.., "…");
    }
    escaped
}

/// A block that its lines cannot close.
pub fn code(lines: &[String], most_bytes: usize) -> String {
    format!(
        "```\n{}\n```",
        escape(
            &lines.join("\n").replace("``", "`\u{200b}`\u{200b}"),
            most_bytes
        )
    )
}

pub fn mention(member: &str) -> String {
    format!("<@{member}>")
}

/// What ails the new pods, a reason at a time, each with its tip.
pub fn unhealthy_pods(targets: &[TargetView]) -> Option<String> {
    let mut reasons = BTreeMap::<Cause, (&str, Vec<&str>)>::new();
    for finding in targets
        .iter()
        .flat_map(|target| &target.workloads)
        .flat_map(|workload| &workload.findings)
    {
        if matches!(
            finding.cause,
            Cause::OutOfMemory | Cause::CrashLoop | Cause::ImagePull | Cause::ConfigError
        ) {
            reasons
                .entry(finding.cause)
                .or_insert((&finding.detail, Vec::new()))
                .1
                .extend(finding.pods.iter().map(String::as_str));
        }
    }
    let reason = |(cause, (detail, pods)): (Cause, (&str, Vec<&str>))| {
        [
            format!("{cause}: {} ({})", clip(detail, 300), some_of(pods, 3)),
            format!("  {}", cause.tip()),
        ]
    };
    let lines: Vec<String> = reasons.into_iter().flat_map(reason).collect();
    if lines.is_empty() {
        return None;
    }
    Some(format!(
        ":warning: Some of the new pods are unhealthy.\n{}",
        code(&lines, MAX_BYTES)
    ))
}

pub fn states(targets: &[TargetView]) -> Vec<String> {
    let lines = progress::lines(targets)
        .into_iter()
        .map(|(subject, state)| format!("{subject}: {state}"));
    lines.chain(progress::fleet(targets)).collect()
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    fn under_way(foreign: &str) -> Card {
        Card {
            headline: format!("Deploying shop bbbbbbb to prod{foreign}"),
            lines: vec![format!("deployment/web: 2/3 ready{foreign}")],
            pods: Some((2, 3)),
            countdown: Some(("rolling back", Moment(Duration::from_secs(90)))),
            offers: vec![
                OperatorCommand::Steer(Control::DisableAutoRollback),
                OperatorCommand::Steer(Control::Snooze),
            ],
            outcome: None,
            run_url: Some("https://github.com/acme/shop/actions/runs/42".to_owned()),
        }
    }

    #[test]
    fn a_message_under_way_and_at_its_end() {
        let step = StepReport {
            cause: Some(Cause::CrashLoop),
            version: "bbbbbbb".to_owned(),
            ..StepReport::new(
                "prod",
                None,
                Outcome::RolledBack,
                "container app exits with code 3",
            )
        };
        let cards = [under_way(""), Card::of_result(&Report::default(), &step)];
        insta::assert_snapshot!(
            "slack",
            format!(
                "{:#}",
                json!(cards.map(|card| card.render(Reach::Buttons, Moment::default())))
            )
        );
    }

    #[test]
    fn foreign_text_stays_text_and_within_the_limits() {
        for padding in 0..5 {
            let foreign = "x".repeat(padding)
                + &" <!channel> <@U024BE7LH> ``` <https://example.com|here> é&".repeat(200);
            let message = Card {
                run_url: None,
                ..under_way(&foreign)
            }
            .render(Reach::Buttons, Moment::default());
            let body = message["blocks"][1]["text"]["text"].as_str().unwrap();
            assert!(!message.to_string().contains(['<', '>']));
            assert!(body.chars().count() <= 3000 && body.matches("```").count() == 2);
            assert_eq!(body.matches('&').count(), body.matches(';').count());
        }
    }
}
