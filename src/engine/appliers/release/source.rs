//! A new release's objects, from its files.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::Arc;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::api::Api;
use super::app::AppSource;
use super::records::RecordStore;
use crate::adapters::registry::Registries;
use crate::adapters::runner::{env, off_thread};
use crate::config::{Step, limits};
use crate::domain::{Cause, Desired, Fences, Outcome, Problem, Secret, some_of};
use crate::engine::appliers::{Inputs, Setup};
use crate::engine::step_log::StepLog;
use crate::render::manifests::Budget;
use crate::render::manifests::{
    Ejson, Envsubst, Manifest, check_images, name_generated, set_image,
};
use crate::report::diff::Differ;

pub struct Source {
    step: Rc<Step>,
    inputs: Rc<Inputs>,
    registries: Rc<Registries>,
    log: StepLog,
    has_read_environment: Cell<bool>,
    reads_files: bool,
}

impl Source {
    pub fn new(setup: &Setup) -> Self {
        Self {
            step: setup.step.clone(),
            inputs: setup.inputs.clone(),
            registries: setup.registries.clone(),
            log: setup.log.clone(),
            has_read_environment: Cell::new(false),
            reads_files: setup.operation.is_deploy(),
        }
    }

    pub async fn render(
        &self,
        store: &RecordStore,
        desired: &Desired,
    ) -> Result<Vec<Arc<Manifest>>, Problem> {
        let (step, api) = (&self.step, &store.api);
        let variables = Arc::new(self.variables(api, desired));
        let envsubst = Arc::new(self.envsubst(store, desired));
        let target = format!("{} in {}", step.name(), api.target.place());
        let (mut manifests, mut budget) = (Vec::new(), Budget::default());
        for source in self
            .inputs
            .manifests
            .get(step.name())
            .into_iter()
            .flat_map(|files| files.iter())
        {
            let read = manifests.len();
            if source.is_ejson() {
                let file = Ejson::parse(source)?;
                manifests.extend(file.secrets(&self.private_key(api, &file).await?)?);
            } else {
                let (source, variables, envsubst) =
                    (source.clone(), variables.clone(), envsubst.clone());
                manifests
                    .extend(off_thread(move || source.manifests(&variables, &envsubst)).await?);
            }
            for manifest in &manifests[read..] {
                budget
                    .spend(&manifest.object)
                    .map_err(|problem| problem.at(manifest.place.as_ref()))?;
            }
            limits::OBJECTS
                .check(manifests.len())
                .and_then(|()| self.inputs.budget.borrow_mut().note(&target, budget))
                .map_err(|problem| problem.at(step.place.as_ref()))?;
        }
        let left_out: Vec<String> = manifests
            .extract_if(.., |manifest| manifest.is_left_out())
            .map(|hook| hook.label())
            .collect();
        if !left_out.is_empty() {
            self.log.warn(format!(
                "hooks for tests, rollbacks, failures and uninstalls are left out: {}",
                some_of(left_out, 5)
            ));
        }
        name_generated(&mut manifests);
        if let Some(settings) = &step.app {
            let app = AppSource {
                settings,
                inputs: &self.inputs,
                registries: &self.registries,
                log: &self.log,
            };
            let mut own = app.objects(&step.variables, desired).await?;
            own.retain(|made| manifests.iter().all(|written| written.key() != made.key()));
            manifests.append(&mut own);
        }
        // An empty release would prune everything, and is most often a generator that failed.
        if manifests.is_empty() {
            let message = format!("the manifests of step {} hold no object", step.name());
            return Err(
                Problem::invalid(message, "check `manifests`, or what was piped in")
                    .at(step.place.as_ref()),
            );
        }
        for image in desired.images() {
            let warnings = set_image(&mut manifests, image)
                .map_err(|problem| problem.at(step.place.as_ref()))?;
            for warning in warnings {
                self.log.warn(warning);
            }
        }
        manifests.iter_mut().try_for_each(check_images)?;
        if let Some(namespace) = self.own_namespace(store).await?
            && manifests
                .iter()
                .all(|written| written.key() != namespace.key())
        {
            manifests.push(namespace);
        }
        Ok(manifests.into_iter().map(Arc::new).collect())
    }

    /// Under `create_namespace`, the target's namespace is part of the release, unless something
    /// else has made it.
    pub async fn own_namespace(&self, store: &RecordStore) -> Result<Option<Manifest>, Problem> {
        if !self.step.manifests.create_namespace {
            return Ok(None);
        }
        let (api, name) = (&store.api, &store.api.target.namespace);
        let is_own = match api.try_get(&format!("/api/v1/namespaces/{name}")).await {
            Ok(None) => true,
            Ok(Some(live)) => Fences::on(&live, name)?
                .renamed(&store.former_owners, &store.owner)
                .created_by(&store.owner)
                .is_some(),
            // A role within the namespace shows that it is there.
            Err(error) if error.is_role_denial() => false,
            Err(error) => return Err(api.problem(&error, "read the namespace")),
        };
        Ok(is_own.then(|| Manifest::namespace_named(name)))
    }

    /// What comes from the environment may be a secret. What comes from `--var` is on the command
    /// line.
    pub fn envsubst(&self, store: &RecordStore, desired: &Desired) -> Envsubst {
        let variables = self.variables(&store.api, desired);
        let mut values = BTreeMap::new();
        for name in &self.step.manifests.envsubst {
            let mut value = variables.get(name).cloned();
            if value.is_none() {
                // A secret that a workflow lacks is empty.
                value = std::env::var(name).ok().filter(|value| !value.is_empty());
                self.conceal(value.iter().map(Secret::from), &[], store, desired);
                self.has_read_environment.set(true);
            }
            values.insert(name.clone(), value);
        }
        Envsubst(values)
    }

    pub fn differ(&self) -> Differ {
        Differ {
            masks: self.log.console.masks(),
            hides_old_values: self.has_read_environment.get(),
            hides_content: !self.reads_files && !self.step.manifests.envsubst.is_empty(),
        }
    }

    fn variables(&self, api: &Api, desired: &Desired) -> BTreeMap<String, String> {
        self.step
            .variables_for(desired, &api.target.cluster.context, &api.target.namespace)
            .into()
    }

    async fn private_key(&self, api: &Api, file: &Ejson) -> Result<Secret, Problem> {
        let mut key = env("EJSON_PRIVATE_KEY");
        if key.is_none() {
            let path = format!(
                "/api/v1/namespaces/{}/secrets/ejson-keys",
                api.target.namespace
            );
            let keys = api
                .get(&path, "secret/ejson-keys")
                .await?
                .unwrap_or_default();
            let encoded = keys["data"][&file.public_key].as_str();
            key = encoded
                .and_then(|encoded| String::from_utf8(BASE64_STANDARD.decode(encoded).ok()?).ok());
        }
        let Some(key) = key.map(Secret::from) else {
            return Err(file.problem(
                format!("there is no private key for {}", file.public_key),
                "store it in the Secret ejson-keys, under that public key, or set \
                 EJSON_PRIVATE_KEY",
            ));
        };
        self.log.console.conceal(&key);
        Ok(key)
    }

    pub fn conceal_secrets(
        &self,
        manifests: &[Arc<Manifest>],
        store: &RecordStore,
        desired: &Desired,
    ) {
        self.conceal(
            manifests
                .iter()
                .flat_map(|manifest| manifest.secret_values()),
            manifests,
            store,
            desired,
        );
    }

    /// A value that is also in a name which every report shows, such as the service's, is no
    /// secret, and hiding it would garble the result.
    pub fn conceal(
        &self,
        values: impl Iterator<Item = Secret>,
        manifests: &[Arc<Manifest>],
        store: &RecordStore,
        desired: &Desired,
    ) {
        let mut names = vec![store.owner.clone(), store.api.target.key("")];
        names.extend(desired.images().map(ToString::to_string));
        names.extend(desired.commit().map(ToString::to_string));
        names.extend(Outcome::ALL.map(|outcome| outcome.code().to_owned()));
        names.extend(Cause::ALL.iter().map(|cause| cause.code().to_owned()));
        names.extend(self.inputs.step_names.iter().cloned());
        names.extend(manifests.iter().map(|manifest| manifest.label()));
        let shown = names.join("\0");
        for value in values {
            if !shown.contains(value.expose().trim()) {
                self.log.console.conceal(&value);
            }
        }
    }
}
