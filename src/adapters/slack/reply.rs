//! Which replies in a thread are controls, and whose.

use serde_json::Value;

use crate::domain::{OperatorCommand, is_member_id};
use crate::report::slack::{BUTTONS, mention};

/// This app, as `auth.test` names it.
#[derive(Debug, Clone)]
pub(super) struct Identity {
    pub member: String,
    pub bot: String,
}

/// The control in a message, and the member who sent it.
pub(super) fn control_in(message: &Value, app: &Identity) -> Option<(OperatorCommand, String)> {
    let text = message["text"].as_str()?.trim();
    let (member, words) = match (message["bot_id"].as_str(), message["subtype"].as_str()) {
        // Nothing else that mfd posts starts with a mention, and foreign text cannot hold one.
        (Some(bot), _) if bot == app.bot => text.strip_prefix("<@")?.split_once("> clicked ")?,
        (None, None | Some("thread_broadcast")) => {
            (message["user"].as_str()?, without_address(text, app))
        }
        _ => return None,
    };
    if !is_member_id(member) {
        return None;
    }
    Some((OperatorCommand::from_words(words)?, member.to_owned()))
}

/// The message shows the words as code, and a copy keeps the backticks.
fn without_address<'a>(text: &'a str, app: &Identity) -> &'a str {
    let is_address = |word: &str| word.eq_ignore_ascii_case("mfd") || word == mention(&app.member);
    let addressed = text
        .split_once(char::is_whitespace)
        .filter(|(first, _)| is_address(first.trim_end_matches([':', ','])));
    addressed
        .map_or(text, |(_, rest)| rest)
        .trim()
        .trim_matches('`')
}

/// A click on one of mfd's buttons, as a reply for the thread of its message.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Relay {
    pub channel: String,
    pub thread: String,
    pub text: String,
}

pub(super) fn relay_of(payload: &Value) -> Option<Relay> {
    let action = Some(&payload["actions"][0])
        .filter(|action| payload["type"] == "block_actions" && action["block_id"] == BUTTONS)?;
    let ask = OperatorCommand::from_words(action["value"].as_str()?)?;
    let member = payload["user"]["id"]
        .as_str()
        .filter(|id| is_member_id(id))?;
    Some(Relay {
        channel: payload["container"]["channel_id"].as_str()?.to_owned(),
        thread: payload["container"]["message_ts"].as_str()?.to_owned(),
        text: format!("{} clicked {ask}", mention(member)),
    })
}

/// A message's place in time. It has more digits than a float keeps.
pub(super) fn order_of(ts: &str) -> Option<(u64, u64)> {
    let (seconds, fraction) = ts.split_once('.')?;
    Some((seconds.parse().ok()?, fraction.parse().ok()?))
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn read(message: Value) -> Option<String> {
        let app = Identity {
            member: "U0000MFD0".to_owned(),
            bot: "B0000MFD0".to_owned(),
        };
        control_in(&message, &app).map(|(ask, member)| format!("{member} {ask}"))
    }

    #[test]
    fn a_control_is_its_words_alone() {
        let said = |text| read(json!({"user": "U000ALICE", "text": text}));
        for text in [
            "rollback",
            " Rollback\n",
            "mfd rollback",
            "MFD: rollback",
            "<@U0000MFD0> rollback",
            "`rollback`",
        ] {
            assert_eq!(said(text).as_deref(), Some("U000ALICE rollback"), "{text}");
        }
        assert_eq!(
            said("disable  auto-rollback").as_deref(),
            Some("U000ALICE disable auto rollback")
        );
        let talk = [
            "rollback?",
            "no rollback",
            "rollback later",
            "&gt; rollback",
            "~rollback~",
            "<@U00000BOB> rollback",
            "r",
            "mfd",
            "",
        ];
        for text in talk.into_iter().chain(["<@U00000BOB> clicked rollback"]) {
            assert_eq!(said(text), None, "{text}");
        }
    }

    #[test]
    fn a_bot_counts_only_when_this_app_relays_a_click() {
        let posted = |bot, text| read(json!({"user": "U0000MFD0", "bot_id": bot, "text": text}));
        assert_eq!(
            posted("B0000MFD0", "<@U00000BOB> clicked proceed").as_deref(),
            Some("U00000BOB proceed")
        );
        assert_eq!(posted("B000OTHER", "<@U00000BOB> clicked proceed"), None);
        assert_eq!(
            posted("B0000MFD0", "&lt;@U00000BOB&gt; clicked proceed"),
            None
        );
        assert_eq!(
            posted("B0000MFD0", "proceed").or(posted("B000OTHER", "proceed")),
            None
        );
    }
}
