//! Where a step is told in Slack, who is mentioned, and who may steer it.

use std::collections::BTreeSet;
use std::time::Duration;

use super::settings::Settings;
use super::yaml::Node;
use crate::domain::{Problem, is_email, is_member_id};

const DEFAULT_CHANNEL: &str = "#deploy";

#[derive(Debug, Clone)]
pub struct SlackSettings {
    /// It gets the live message.
    pub channel: String,
    /// They get the result.
    pub more_channels: Vec<String>,
    pub notify: Notify,
    pub pings_for_unhealthy_pods: bool,
    /// The workloads that are left out of that, by their keys.
    pub quiet_workloads: BTreeSet<String>,
    /// In place of the commits' authors.
    pub authors: Vec<String>,
    /// Member IDs and e-mail addresses. Without a list, everyone in the channel.
    pub operators: Option<Vec<String>>,
    /// How long the gate after this step waits for `proceed`.
    pub approval_timeout: Option<Duration>,
}

/// After which events the authors are mentioned.
#[derive(Debug, Clone, Copy)]
pub struct Notify {
    pub mark: bool,
    pub good_deploy: bool,
    pub auto_rollback: bool,
    pub abort: bool,
    pub wait: bool,
}

pub fn read(
    settings: &Settings<'_>,
    root: &Node,
    authors: &[String],
) -> Result<SlackSettings, Problem> {
    // At the top of the file PaaSTA gives the key another meaning: false keeps the service's own channels quiet.
    let uses_own_channels = root
        .get("slack_notify")
        .map(Node::boolean)
        .transpose()?
        .unwrap_or(true);
    let channels = settings
        .node("slack_channels")
        .or(root.get("slack_channels").filter(|_| uses_own_channels));
    let mut channels = channels
        .map(Node::words)
        .transpose()?
        .unwrap_or_default()
        .into_iter()
        .map(str::to_owned);
    let usual = settings.is_on("slack_notify", false)?;
    Ok(SlackSettings {
        channel: channels
            .next()
            .unwrap_or_else(|| DEFAULT_CHANNEL.to_owned()),
        more_channels: channels.collect(),
        notify: Notify {
            mark: settings.is_on("notify_after_mark", usual)?,
            good_deploy: settings.is_on("notify_after_good_deploy", usual)?,
            auto_rollback: settings.is_on("notify_after_auto_rollback", usual)?,
            abort: settings.is_on("notify_after_abort", usual)?,
            wait: settings.is_on("notify_after_wait", usual)?,
        },
        pings_for_unhealthy_pods: settings.is_on("should_ping_for_unhealthy_pods", true)?,
        quiet_workloads: BTreeSet::new(),
        authors: authors
            .iter()
            .flat_map(|text| people(text))
            .map(str::to_owned)
            .collect(),
        operators: settings
            .node("operators")
            .or(root.get("operators"))
            .map(operators)
            .transpose()?,
        approval_timeout: settings
            .get("approval_timeout", Node::duration)?
            .filter(|span| !span.is_zero()),
    })
}

/// A name may hold spaces, so they part only addresses and member IDs.
fn people(text: &str) -> impl Iterator<Item = &str> {
    text.split([',', '\n']).map(str::trim).flat_map(|part| {
        let is_list = part
            .split_whitespace()
            .all(|word| is_member_id(word) || is_email(word));
        if is_list {
            part.split_whitespace().collect()
        } else {
            vec![part]
        }
    })
}

fn operators(node: &Node) -> Result<Vec<String>, Problem> {
    let help =
        "give a member ID, such as U024BE7LH, or an e-mail address: anyone can take a display name";
    let checked = |word: &str| match is_member_id(word) || is_email(word) {
        true => Ok(word.to_owned()),
        false => Err(node.problem(format!("`{word}` cannot be one of the operators"), help)),
    };
    node.words()?.into_iter().map(checked).collect()
}
