//! Pull requests that mfd opens.

use http::Method;
use serde::Deserialize;
use serde_json::json;

use super::{GitHub, Urgency};
use crate::adapters::git::Fault;

const PERMISSION: &str = "pull-requests: write";
const PAGE: usize = 100;

#[derive(Debug, Clone, Deserialize)]
pub struct PullRequest {
    pub number: u64,
    pub html_url: String,
    pub state: String,
    pub merged_at: Option<String>,
    /// Once it is merged: its last commit on the base, whatever the method.
    pub merge_commit_sha: Option<String>,
    pub head: Head,
}

#[derive(Debug, Clone, Deserialize)]
pub struct Head {
    #[serde(rename = "ref")]
    pub branch: String,
    repo: serde_json::Value,
}

impl GitHub {
    /// Those from branches of the repository itself: anybody can name a fork's branch.
    pub async fn open_pull_requests(
        &self,
        repository: &str,
        base: &str,
    ) -> Result<Vec<PullRequest>, Fault> {
        let mut all = Vec::new();
        for page in 1.. {
            let path = format!(
                "/repos/{repository}/pulls?state=open&base={}&per_page={PAGE}&page={page}",
                crate::adapters::http::encode(base)
            );
            let listed: Vec<PullRequest> = self.get(&path).await?.success(PERMISSION)?.json()?;
            let is_last = listed.len() < PAGE;
            all.extend(listed.into_iter().filter(|found| {
                found.head.repo["full_name"]
                    .as_str()
                    .is_some_and(|name| name.eq_ignore_ascii_case(repository))
            }));
            if is_last {
                break;
            }
        }
        Ok(all)
    }

    /// `message` is a commit's: its first line is the title.
    pub async fn create_pull_request(
        &self,
        repository: &str,
        base: &str,
        head: &str,
        message: &str,
    ) -> Result<PullRequest, Fault> {
        let (title, body) = message.split_once("\n\n").unwrap_or((message, ""));
        let request = json!({"base": base, "head": head, "title": title, "body": body});
        self.call(
            Method::POST,
            &format!("/repos/{repository}/pulls"),
            Some(request),
            Urgency::Deploy,
        )
        .await?
        .success(PERMISSION)?
        .json()
    }

    pub async fn pull_request(&self, repository: &str, number: u64) -> Result<PullRequest, Fault> {
        self.get(&format!("/repos/{repository}/pulls/{number}"))
            .await?
            .success(PERMISSION)?
            .json()
    }

    pub async fn close_pull_request(&self, repository: &str, number: u64) -> Result<(), Fault> {
        let path = format!("/repos/{repository}/pulls/{number}");
        self.call(
            Method::PATCH,
            &path,
            Some(json!({"state": "closed"})),
            Urgency::Deploy,
        )
        .await?
        .success(PERMISSION)
        .map(drop)
    }
}
