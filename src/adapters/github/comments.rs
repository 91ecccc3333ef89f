//! One comment on a pull request, kept up to date.

use http::Method;
use serde_json::{Value, json};

use super::{GitHub, Urgency};
use crate::adapters::git::Fault;

const PERMISSION: &str = "pull-requests: write";
const PAGE: usize = 100;

impl GitHub {
    /// `marker` is an HTML comment that tells this comment from mfd's others.
    pub async fn keep_comment(
        &self,
        repository: &str,
        pull_request: u64,
        marker: &str,
        text: &str,
    ) -> Result<(), Fault> {
        let all = format!("/repos/{repository}/issues/{pull_request}/comments");
        let (method, path) = match self.find_comment(&all, marker).await? {
            Some(id) => (
                Method::PATCH,
                format!("/repos/{repository}/issues/comments/{id}"),
            ),
            None => (Method::POST, all),
        };
        let body = json!({"body": format!("{marker}\n{text}")});
        self.call(method, &path, Some(body), Urgency::Deploy)
            .await?
            .success(PERMISSION)
            .map(drop)
    }

    async fn find_comment(&self, path: &str, marker: &str) -> Result<Option<u64>, Fault> {
        for page in 1.. {
            let comments: Vec<Value> = self
                .get(&format!("{path}?per_page={PAGE}&page={page}"))
                .await?
                .success(PERMISSION)?
                .json()?;
            for comment in &comments {
                if comment["body"]
                    .as_str()
                    .is_some_and(|body| body.starts_with(marker))
                    && self.is_author(&comment["user"]).await?
                {
                    return Ok(comment["id"].as_u64());
                }
            }
            if comments.len() < PAGE {
                break;
            }
        }
        Ok(None)
    }

    /// Anybody can write the marker, and could then edit what mfd has put under it.
    async fn is_author(&self, user: &Value) -> Result<bool, Fault> {
        if self.has_workflow_token() || matches!(self.credential, super::Credential::App { .. }) {
            return Ok(user["type"] == "Bot");
        }
        Ok(self.get("/user").await?.json::<Value>()?["login"] == user["login"])
    }
}
