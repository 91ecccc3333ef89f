//! The comments of pull requests.

use serde_json::{Value, json};

use super::answer::{Answer, Refusal, at_most, text};
use super::openapi::Call;
use crate::support::server::Response;

const BODY_CHARACTERS: usize = 65_536;

#[derive(Default)]
pub struct Comments {
    pub all: Vec<Value>,
}

impl Comments {
    pub fn add(&mut self, number: &str, author_type: &str, body: &str) -> Value {
        let comment = json!({
            "id": 4_000_000_001 + self.all.len() as u64,
            "issue": number,
            "body": body,
            "user": {"type": author_type},
        });
        self.all.push(comment.clone());
        comment
    }

    pub fn create(&mut self, call: &Call) -> Answer {
        Ok(Response::json(
            201,
            self.add(call.argument("issue_number"), "Bot", body_of(call)?),
        ))
    }

    pub fn list(&self, call: &Call) -> Answer {
        let own = self
            .all
            .iter()
            .filter(|comment| comment["issue"] == call.argument("issue_number"));
        Ok(Response::json(
            200,
            json!(call.page(own.cloned().collect())),
        ))
    }

    pub fn update(&mut self, call: &Call) -> Answer {
        let comment = call.find("comment_id", &mut self.all)?;
        comment["body"] = json!(body_of(call)?);
        Ok(Response::json(200, comment.clone()))
    }
}

fn body_of<'a>(call: &'a Call) -> Result<&'a str, Refusal> {
    let body = text(&call.body["body"]);
    at_most(BODY_CHARACTERS, body.chars().count(), "body").map(|()| body)
}
