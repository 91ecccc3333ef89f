//! Check runs.

use std::collections::BTreeSet;

use serde_json::{Value, json};

use super::answer::{Answer, Refusal, at_most, merge, now, push, text, without};
use super::commits;
use super::git::Git;
use super::openapi::Call;
use crate::support::server::Response;

/// Beyond 32 bits, as GitHub's are.
const FIRST_ID: u64 = 50_000_000_001;
const TEXT_BYTES: usize = 65_535;
const TITLE_CHARACTERS: usize = 255;

#[derive(Default)]
pub struct Checks {
    pub runs: Vec<Value>,
}

impl Checks {
    pub fn create(&mut self, git: &Git, call: &Call) -> Answer {
        check_limits(&call.body)?;
        commits::require(git, commits::whole_id(&call.body["head_sha"])?)?;
        let id = FIRST_ID + self.runs.len() as u64;
        let mut run = json!({
            "id": id, "html_url": format!("https://github.example/acme/shop/runs/{id}"),
            "external_id": "", "status": "queued",
            "conclusion": null, "started_at": now(), "completed_at": null, "annotations": [],
            "updates": [],
            "output": {"title": null, "summary": null, "text": null, "annotations_count": 0},
        });
        apply(&mut run, &call.body);
        let response = Response::json(201, public(&run));
        self.runs.push(run);
        Ok(response)
    }

    pub fn update(&mut self, call: &Call) -> Answer {
        check_limits(&call.body)?;
        let run = call.find("check_run_id", &mut self.runs)?;
        apply(run, &call.body);
        Ok(Response::json(200, public(run)))
    }

    pub fn get(&mut self, call: &Call) -> Answer {
        Ok(Response::json(
            200,
            public(call.find("check_run_id", &mut self.runs)?),
        ))
    }

    pub fn list(&self, git: &Git, call: &Call) -> Answer {
        let commit = commits::require(git, call.argument("ref"))?;
        // By default GitHub shows only the latest run of each name.
        let (shows_all, mut names) = (
            call.query("filter").as_deref() == Some("all"),
            BTreeSet::new(),
        );
        let runs = self.runs.iter().rev().filter(|run| {
            run["head_sha"] == commit && (shows_all || names.insert(text(&run["name"])))
        });
        let runs: Vec<_> = runs
            .filter(|run| {
                call.selects("check_name", &run["name"]) && call.selects("status", &run["status"])
            })
            .collect();
        Ok(Response::json(
            200,
            json!({
                "total_count": runs.len(),
                "check_runs": call.page(runs.into_iter().map(public).collect()),
            }),
        ))
    }
}

fn public(run: &Value) -> Value {
    without(&["annotations", "updates"], run)
}

fn annotations(output: &Value) -> impl Iterator<Item = &Value> {
    output["annotations"].as_array().into_iter().flatten()
}

fn apply(run: &mut Value, changes: &Value) {
    merge(run, &without(&["output"], changes));
    if changes["conclusion"].is_string() {
        merge(
            run,
            &json!({
                "status": "completed",
                "completed_at": changes["completed_at"].as_str().map_or_else(now, str::to_owned),
            }),
        );
    }
    if let Some(output) = changes.get("output") {
        merge(&mut run["output"], &without(&["annotations"], output));
        push(&mut run["annotations"], annotations(output).cloned());
        push(&mut run["updates"], [output.clone()]);
        run["output"]["annotations_count"] = json!(annotations(run).count());
    }
}

/// What the description's schemas leave out, or count in characters where GitHub counts bytes.
fn check_limits(body: &Value) -> Result<(), Refusal> {
    if (body["status"] == "completed" || body["completed_at"].is_string())
        && body["conclusion"].is_null()
    {
        return Err(Refusal::invalid("\"conclusion\" wasn't supplied."));
    }
    let Some(output) = body.get("output") else {
        return Ok(());
    };
    if output["title"].is_null() {
        return Err(Refusal::invalid("\"title\" wasn't supplied."));
    }
    at_most(
        TITLE_CHARACTERS,
        text(&output["title"]).chars().count(),
        "title",
    )?;
    for field in ["summary", "text"] {
        at_most(TEXT_BYTES, text(&output[field]).len(), field)?;
    }
    for annotation in annotations(output) {
        at_most(
            TITLE_CHARACTERS,
            text(&annotation["title"]).chars().count(),
            "An annotation's title",
        )?;
        for field in ["message", "raw_details"] {
            at_most(
                TEXT_BYTES,
                text(&annotation[field]).len(),
                &format!("An annotation's {field}"),
            )?;
        }
        let has_columns =
            annotation["start_column"].is_number() || annotation["end_column"].is_number();
        if has_columns && annotation["start_line"] != annotation["end_line"] {
            return Err(Refusal::invalid(
                "An annotation may have columns only within one line.",
            ));
        }
    }
    Ok(())
}
