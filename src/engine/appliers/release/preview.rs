//! A server-side dry run of a whole plan, before anything is marked or written.

use futures::{StreamExt, stream};
use http::Method;
use serde_json::{Value, json};

use super::api::{JSON, all_or_faults};
use super::namespace::Namespace;
use crate::decide::release::{Action, Plan, Stage, Verb};
use crate::domain::{Outcome, Problem};
use crate::engine::appliers::MAX_CONCURRENT;
use crate::report::diff;

impl Namespace<'_> {
    /// The release makes the namespace that it goes to.
    pub fn is_new(&self, plan: &Plan) -> bool {
        plan.actions().any(|action| {
            action.verb == Verb::Create
                && action.manifest.is("Namespace")
                && action.manifest.name() == self.api.target.namespace
        })
    }

    /// Returns the lines of the diff. All faults are reported together.
    pub async fn dry_run(&self, plan: &Plan) -> Result<Vec<String>, Problem> {
        let is_new = self.is_new(plan);
        let writes = plan.actions().filter(|action| action.verb != Verb::Leave);
        let tries = stream::iter(writes).map(async |action| {
            let after = match self.try_out(action, is_new).await {
                Err(problem) if self.waits_for_the_release(&problem, action) => None,
                other => other?,
            };
            Ok(diff_lines(action, after.as_ref()))
        });
        let mut lines = all_or_faults(tries.buffered(MAX_CONCURRENT).collect().await)?.concat();
        for action in plan
            .cleanup
            .iter()
            .filter(|action| action.verb == Verb::Delete)
        {
            lines.push(format!("- {}", action.manifest.label()));
        }
        Ok(lines)
    }

    /// `None` for an object that cannot be tried until its definition or its namespace exists.
    async fn try_out(
        &self,
        action: &Action,
        is_new_namespace: bool,
    ) -> Result<Option<Value>, Problem> {
        let manifest = &action.manifest;
        let kind = self.kind(manifest)?;
        if !kind.is_served || (is_new_namespace && kind.resource.namespaced) {
            return Ok(None);
        }
        if action.verb != Verb::Run {
            return self.write(action).await.map(Some);
        }
        // A task is deleted and made again, so it is tried as a new one, beside the last.
        let mut object = manifest.object.clone();
        object["metadata"]["name"] = Value::Null;
        object["metadata"]["generateName"] = json!(format!("{:.50}x", manifest.name()));
        let path = kind.resource.path(&self.api.target.namespace);
        match self.api.write(Method::POST, &path, JSON, &object).await {
            Ok(stored) => Ok(Some(stored)),
            Err(error) => Err(self.api.refusal(manifest, &error)),
        }
    }

    /// Admission refuses a pod whose account, or a binding whose role, is still to be made. A
    /// definition may gain fields.
    fn waits_for_the_release(&self, problem: &Problem, action: &Action) -> bool {
        if problem.outcome != Outcome::Invalid {
            return false;
        }
        let wanted = &self.planner.wanted;
        let names_a_missing_sibling = wanted.iter().any(|other| {
            Stage::of(other) != Stage::Namespaces
                && other.key() != action.manifest.key()
                && problem
                    .message
                    .contains(&format!("\"{}\" not found", other.name()))
        });
        if names_a_missing_sibling {
            return true;
        }
        let Some((path, _)) = problem.message.split_once(": field not declared in schema") else {
            return false;
        };
        let field = format!("\"{}\":", path.rsplit('.').next().unwrap_or_default());
        self.kind(&action.manifest)
            .is_ok_and(|kind| kind.is_defined_here)
            && wanted.iter().any(|other| {
                Stage::of(other) == Stage::Definitions && other.object.to_string().contains(&field)
            })
    }
}

fn diff_lines(action: &Action, after: Option<&Value>) -> Vec<String> {
    let label = action.manifest.label();
    match after {
        _ if action.verb == Verb::Run => vec![format!("> {label} runs first")],
        Some(after) => {
            let before = action.live.as_ref().map(|live| &live.value);
            diff::lines(&label, before, after, action.manifest.is("Secret"))
        }
        None => vec![format!(
            "+ {label} (checked only once what it needs exists)"
        )],
    }
}
