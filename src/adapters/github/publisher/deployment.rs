//! A step's status as a GitHub Deployment.

use http::Method;
use serde_json::json;

use super::page::Page;
use super::{Publication, Shared, Status};
use crate::adapters::git::Fault;
use crate::adapters::github::deployments::PERMISSION;
use crate::adapters::http::encode;
use crate::adapters::runner::lock;
use crate::domain::{Outcome, clip};
use crate::report::text::one_line;

impl Page {
    pub(super) fn deployments_path(&self, environment: &str) -> String {
        format!(
            "/deployments?sha={}&environment={}",
            self.publication.commit,
            encode(environment)
        )
    }

    pub(super) async fn publish_deployment(&mut self, status: &Status) -> Result<(), Fault> {
        let Publication {
            name,
            commit,
            environment,
            environment_url,
            is_production,
            is_transient,
            place,
            ..
        } = &self.publication;
        let Some(environment) = environment else {
            return Ok(());
        };
        if lock(&self.shared.denied).contains(&PERMISSION) {
            return Ok(());
        }
        let is_new = self.ids.deployment.is_none();
        if is_new {
            // GitHub's defaults would merge the default branch into the ref, and wait for every
            // check, this one included.
            let body = json!({
                "ref": commit,
                "environment": environment,
                "description": clip(name, 140),
                "payload": {"mfd": self.key(), "mfd_place": place},
                "auto_merge": false,
                "required_contexts": [],
                "production_environment": is_production,
                "transient_environment": is_transient,
            });
            let listing = self.deployments_path(environment);
            self.ids.deployment = self
                .create("/deployments", &body, &listing, PERMISSION)
                .await?;
            self.remember();
        }
        if !is_new && status.outcome.is_none() {
            return Ok(());
        }
        let Some(id) = self.ids.deployment else {
            return Ok(());
        };
        let mut body = json!({
            "state": status.outcome.map_or("in_progress", state),
            "description": clip(&one_line(&status.title), 140),
        });
        for (key, url) in [
            ("log_url", &self.shared.run_url),
            ("environment_url", environment_url),
        ] {
            if let Some(url) = url {
                body[key] = json!(url);
            }
        }
        self.update(
            Method::POST,
            &format!("/deployments/{id}/statuses"),
            body,
            0,
            PERMISSION,
        )
        .await?;
        if *is_transient && status.outcome.map(state) == Some("success") {
            let Shared {
                github, repository, ..
            } = &*self.shared;
            github
                .retire_deployments(repository, environment, place, Some(id))
                .await?;
        }
        Ok(())
    }
}

fn state(outcome: Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded | Outcome::Deployed | Outcome::Marked => "success",
        Outcome::Superseded => "inactive",
        Outcome::Failed | Outcome::TimedOut | Outcome::RolledBack | Outcome::RollbackFailed => {
            "failure"
        }
        _ => "error",
    }
}
