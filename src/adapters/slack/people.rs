//! From e-mail addresses to members.

use std::collections::HashMap;
use std::sync::Mutex;

use serde_json::json;

use super::Slack;
use super::client::Fault;
use crate::adapters::runner::lock;
use crate::domain::{is_email, is_member_id, some_of};
use crate::report::slack::{escape, mention};
use crate::report::text::one_line;

/// A long list of commits must not page half the company.
const MAX_MENTIONS: usize = 10;

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Author {
    /// A member ID or an e-mail address, if it is to find anyone.
    pub address: String,
    /// Shown if it does not.
    pub name: String,
}

#[derive(Default)]
pub(super) struct Directory(Mutex<HashMap<String, Option<String>>>);

impl Slack {
    pub(super) async fn member(&self, address: &str) -> Result<Option<String>, Fault> {
        if !is_email(address) {
            return Ok(is_member_id(address).then(|| address.to_owned()));
        } else if let Some(known) = lock(&self.0.people.0).get(address) {
            return Ok(known.clone());
        }
        let member = match self
            .0
            .client
            .call("users.lookupByEmail", json!({"email": address}))
            .await
        {
            Ok(reply) => reply["user"]["id"]
                .as_str()
                .filter(|id| is_member_id(id))
                .map(str::to_owned),
            Err(Fault::Refused { code, .. }) if code == "users_not_found" => None,
            Err(fault @ Fault::Refused { .. }) => self.0.client.or_warn(Err(fault)),
            Err(fault) => return Err(fault),
        };
        lock(&self.0.people.0).insert(address.to_owned(), member.clone());
        Ok(member)
    }

    pub(super) async fn mentions(&self, authors: &[Author]) -> String {
        let mut names: Vec<String> = Vec::new();
        for (number, author) in authors.iter().enumerate() {
            let member = if number < MAX_MENTIONS {
                self.0
                    .client
                    .or_warn(self.member(&author.address).await)
                    .flatten()
            } else {
                None
            };
            let name = member.map_or_else(
                || escape(&one_line(&author.name), 60),
                |member| mention(&member),
            );
            if !names.contains(&name) {
                names.push(name);
            }
        }
        some_of(names, MAX_MENTIONS)
    }
}
