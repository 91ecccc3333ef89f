//! Pull requests. The tests merge them, with real git.

use serde_json::{Value, json};

use super::answer::{Answer, Refusal, text};
use super::git::Git;
use super::openapi::Call;
use crate::support::server::Response;

#[derive(Default)]
pub struct Pulls {
    pub all: Vec<Value>,
}

impl Pulls {
    pub fn create(&mut self, git: &Git, call: &Call) -> Answer {
        let head = text(&call.body["head"]);
        let is_open = self
            .all
            .iter()
            .any(|pull| pull["state"] == "open" && pull["head"]["ref"] == head);
        let Some(commit) = git
            .commit(&format!("refs/heads/{head}"))
            .filter(|_| !is_open)
        else {
            return Err(Refusal::new(422, "Validation Failed"));
        };
        let number = self.all.len() + 1;
        let pull = json!({
            "id": number,
            "number": number,
            "html_url": format!("https://github.example/acme/shop/pull/{number}"),
            "state": "open",
            "title": call.body["title"],
            "body": call.body["body"],
            "base": {"ref": call.body["base"]},
            "head": {"ref": head, "sha": commit, "repo": {"full_name": "acme/shop"}},
            "merged_at": null,
            // Until the merge, GitHub has its trial merge here.
            "merge_commit_sha": commit,
        });
        self.all.push(pull.clone());
        Ok(Response::json(201, pull))
    }

    pub fn list(&self, call: &Call) -> Answer {
        let listed = self.all.iter().filter(|pull| {
            call.selects("state", &pull["state"]) && call.selects("base", &pull["base"]["ref"])
        });
        Ok(Response::json(
            200,
            json!(call.page(listed.cloned().collect())),
        ))
    }

    pub fn get(&mut self, call: &Call) -> Answer {
        Ok(Response::json(
            200,
            call.find("pull_number", &mut self.all)?.clone(),
        ))
    }

    pub fn update(&mut self, call: &Call) -> Answer {
        let pull = call.find("pull_number", &mut self.all)?;
        pull["state"] = call.body["state"].clone();
        Ok(Response::json(200, pull.clone()))
    }

    pub fn close(&mut self, index: usize, merged_as: Option<&str>) {
        let pull = &mut self.all[index];
        pull["state"] = json!("closed");
        if let Some(commit) = merged_as {
            pull["merged_at"] = json!("2026-01-01T00:00:00Z");
            pull["merge_commit_sha"] = json!(commit);
        }
    }
}
