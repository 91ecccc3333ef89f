//! Follows one step's status, and sends each change to GitHub in a way that is safe to repeat.

use std::sync::Arc;
use std::time::Duration;

use http::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use super::check_run::PERMISSION as CHECKS;
use super::{Publication, Shared, Status};
use crate::adapters::git::Fault;
use crate::adapters::github::deployments::PERMISSION as DEPLOYMENTS;
use crate::adapters::github::{Urgency, left_open};
use crate::adapters::http::pauses;
use crate::adapters::runner::lock;

/// A burst of changes becomes one update.
const DEBOUNCE: Duration = Duration::from_secs(3);

/// Kept in the journal, so that the post step can finish what a cancelled step began.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(super) struct Ids {
    /// In the check run and the Deployment, to find them by if an answer is lost.
    key: Option<String>,
    pub check_run: Option<u64>,
    pub deployment: Option<u64>,
}

pub(super) struct Page {
    pub shared: Arc<Shared>,
    pub publication: Publication,
    pub ids: Ids,
}

impl Page {
    pub(super) async fn follow(mut self, mut updates: watch::Receiver<Status>) {
        let mut status = updates.borrow_and_update().clone();
        let has_begun = status.outcome.is_none();
        let mut may_exist = self.ids.key.is_some();
        self.ids.key = Some(self.key());
        self.remember();
        loop {
            if may_exist {
                drop(self.find_lost().await);
            }
            let check_run = self.publish_check_run(&status).await;
            let mut deployment = Ok(());
            if has_begun || self.ids.deployment.is_some() {
                deployment = self.publish_deployment(&status).await;
            }
            may_exist = [&check_run, &deployment]
                .iter()
                .any(|result| matches!(result, Err(Fault::Unclear(_))));
            self.warn_of(check_run, "the check run", CHECKS);
            self.warn_of(deployment, "the Deployment", DEPLOYMENTS);
            if status.outcome.is_some() && !may_exist {
                left_open::forget(self.shared.journal, &self.publication.step);
            }
            if status.outcome.is_some() || updates.changed().await.is_err() {
                return;
            }
            let turn = async {
                sleep(DEBOUNCE).await;
                self.shared.github.pace.update_turn().await;
            };
            tokio::select! {
                () = turn => {}
                _ = updates.wait_for(|status| status.outcome.is_some()) => {}
            }
            status = updates.borrow_and_update().clone();
        }
    }

    fn warn_of(&self, result: Result<(), Fault>, what: &str, permission: &'static str) {
        let console = &self.shared.github.console;
        match result {
            Ok(()) => {}
            Err(Fault::Refused { message, help }) if help.contains(permission) => {
                lock(&self.shared.denied).push(permission);
                console.warn(format!("{what} is left out: {help}\n{message}"));
            }
            Err(Fault::Refused { message, .. } | Fault::Unclear(message)) => {
                console.warn(format!("{what} could not be updated\n{message}"))
            }
        }
    }

    async fn send(
        &self,
        method: Method,
        path: &str,
        body: Option<&Value>,
        permission: &str,
    ) -> Result<Value, Fault> {
        let Shared {
            github, repository, ..
        } = &*self.shared;
        let body = body.map(|body| github.console.hide_in(body.clone()));
        let reply = github
            .call(
                method,
                &format!("/repos/{repository}{path}"),
                body,
                Urgency::Report,
            )
            .await?;
        *lock(&self.shared.last_success) = Instant::now();
        reply.success(permission)?.json()
    }

    /// Creates something once: after an unclear answer it is looked for at `listing` before it is
    /// sent again.
    pub(super) async fn create(
        &self,
        path: &str,
        body: &Value,
        listing: &str,
        permission: &str,
    ) -> Result<Option<u64>, Fault> {
        let mut pauses = pauses(2);
        loop {
            match (
                self.send(Method::POST, path, Some(body), permission).await,
                pauses.next(),
            ) {
                (Err(Fault::Unclear(_)), Some(pause)) => sleep(pause).await,
                (created, _) => return Ok(created?["id"].as_u64()),
            }
            if let Some(id) = self.find(listing, permission).await? {
                return Ok(Some(id));
            }
        }
    }

    async fn find(&self, listing: &str, permission: &str) -> Result<Option<u64>, Fault> {
        let listed = self.send(Method::GET, listing, None, permission).await?;
        let mut all = listed
            .get("check_runs")
            .unwrap_or(&listed)
            .as_array()
            .into_iter()
            .flatten();
        let key = self.key();
        Ok(all
            .find(|found| found["external_id"] == key || found["payload"]["mfd"] == key)
            .and_then(|found| found["id"].as_u64()))
    }

    /// What was created without its id coming back would stay in progress.
    async fn find_lost(&mut self) -> Result<(), Fault> {
        if self.ids.check_run.is_none() {
            self.ids.check_run = self.find(&self.check_runs_path(), CHECKS).await?;
        }
        if self.ids.deployment.is_none()
            && let Some(environment) = &self.publication.environment
        {
            self.ids.deployment = self
                .find(&self.deployments_path(environment), DEPLOYMENTS)
                .await?;
        }
        Ok(())
    }

    /// Repeats a write that does no harm twice. Annotations are appended, so a repeat goes without
    /// those that arrived.
    pub(super) async fn update(
        &self,
        method: Method,
        path: &str,
        mut body: Value,
        annotated: u64,
        permission: &str,
    ) -> Result<(), Fault> {
        let mut pauses = pauses(2);
        loop {
            match (
                self.send(method.clone(), path, Some(&body), permission)
                    .await,
                pauses.next(),
            ) {
                (Err(Fault::Unclear(_)), Some(pause)) => sleep(pause).await,
                (result, _) => return result.map(drop),
            }
            if body["output"]["annotations"][0].is_object() {
                let check_run = self.send(Method::GET, path, None, permission).await?;
                if check_run["output"]["annotations_count"].as_u64() > Some(annotated) {
                    body["output"]["annotations"] = json!([]);
                }
            }
        }
    }

    pub(super) fn key(&self) -> String {
        self.ids
            .key
            .clone()
            .unwrap_or_else(|| format!("{}/{}", self.shared.run, self.publication.step))
    }

    pub(super) fn remember(&self) {
        drop(
            self.shared
                .journal
                .write("github", &self.publication.step, &self.ids),
        );
    }
}
