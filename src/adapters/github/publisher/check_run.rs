//! A step's status as a check run.

use http::Method;
use serde_json::{Value, json};

use super::page::Page;
use super::{Publication, Status};
use crate::adapters::git::Fault;
use crate::adapters::http::encode;
use crate::adapters::runner::lock;
use crate::domain::{Outcome, clip};
use crate::report::annotation::Annotation;
use crate::report::text::one_line;

pub(super) const PERMISSION: &str = "checks: write";
const ANNOTATIONS_PER_REQUEST: usize = 50;

impl Page {
    pub(super) fn check_runs_path(&self) -> String {
        let Publication { name, commit, .. } = &self.publication;
        format!(
            "/commits/{commit}/check-runs?filter=all&per_page=100&check_name={}",
            encode(name)
        )
    }

    pub(super) async fn publish_check_run(&mut self, status: &Status) -> Result<(), Fault> {
        if lock(&self.shared.denied).contains(&PERMISSION) {
            return Ok(());
        }
        let annotations: Vec<Value> = status
            .annotations
            .iter()
            .filter_map(Annotation::for_check_run)
            .collect();
        let mut batches = annotations.chunks(ANNOTATIONS_PER_REQUEST);
        // GitHub ignores `details_url` from a workflow's own token.
        let link = self
            .shared
            .run_url
            .iter()
            .map(|url| format!("[The workflow run]({url})\n\n"));
        let summary: String = link.chain([status.summary.clone()]).collect();
        let output = |batch: Option<&[Value]>| {
            json!({
                "title": clip(&one_line(&status.title), 255),
                "summary": summary,
                "annotations": batch.unwrap_or_default(),
            })
        };
        let mut body = json!({"status": "in_progress", "output": output(batches.next())});
        if let Some(outcome) = status.outcome {
            body["status"] = json!("completed");
            body["conclusion"] = json!(conclusion(outcome, status.is_ignored));
        }
        if let Some(id) = self.ids.check_run {
            self.update(
                Method::PATCH,
                &format!("/check-runs/{id}"),
                body,
                0,
                PERMISSION,
            )
            .await?;
        } else {
            let Publication { name, commit, .. } = &self.publication;
            body["name"] = json!(name);
            body["head_sha"] = json!(commit);
            body["external_id"] = json!(self.key());
            if let Some(url) = &self.shared.run_url {
                body["details_url"] = json!(url);
            }
            self.ids.check_run = self
                .create("/check-runs", &body, &self.check_runs_path(), PERMISSION)
                .await?;
            self.remember();
        }
        let Some(id) = self.ids.check_run else {
            return Ok(());
        };
        for (annotated, batch) in (ANNOTATIONS_PER_REQUEST as u64..)
            .step_by(ANNOTATIONS_PER_REQUEST)
            .zip(batches)
        {
            self.update(
                Method::PATCH,
                &format!("/check-runs/{id}"),
                json!({"output": output(Some(batch))}),
                annotated,
                PERMISSION,
            )
            .await?;
        }
        Ok(())
    }
}

/// `neutral` and `skipped` satisfy a required check, so only what the run also passes gets them.
fn conclusion(outcome: Outcome, is_ignored: bool) -> &'static str {
    match outcome {
        Outcome::Succeeded | Outcome::Deployed | Outcome::Marked => "success",
        Outcome::Skipped => "skipped",
        _ if is_ignored => "neutral",
        Outcome::Superseded | Outcome::Cancelled | Outcome::Paused => "cancelled",
        Outcome::TimedOut => "timed_out",
        _ => "failure",
    }
}
