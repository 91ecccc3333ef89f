//! The objects of one release for one namespace, each with where the API server keeps it and when it is applied.

use std::collections::{BTreeMap, HashMap};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::Value;

use super::writer::Writer;
use super::{PROTECTED_NAMESPACES, app, is_restoring, record};
use crate::adapters::kubernetes::ResolvedTarget;
use crate::adapters::runner::env;
use crate::config::Apply;
use crate::decide::verdict::objects::Template;
use crate::domain::{Cause, Desired, Kind, Outcome, Problem, Resource, Secret, Snapshot, some_of};
use crate::engine::appliers::Applied;
use crate::render::manifests::{Ejson, Hook, Manifest};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Phase {
    Namespaces,
    /// The record needs its namespace, and comes before all else.
    Record,
    Definitions,
    Quotas,
    Policies,
    Config,
    Claims,
    Accounts,
    Roles,
    Bindings,
    Secrets,
    Tasks,
    Rest,
}

impl Phase {
    pub const ALL: [Self; 13] = [
        Self::Namespaces,
        Self::Record,
        Self::Definitions,
        Self::Quotas,
        Self::Policies,
        Self::Config,
        Self::Claims,
        Self::Accounts,
        Self::Roles,
        Self::Bindings,
        Self::Secrets,
        Self::Tasks,
        Self::Rest,
    ];

    fn of(manifest: &Manifest) -> Self {
        match manifest.kind() {
            _ if manifest.is_task() => Self::Tasks,
            kind if !manifest.is(kind) => Self::Rest,
            "Namespace" => Self::Namespaces,
            "CustomResourceDefinition" => Self::Definitions,
            "ResourceQuota" | "LimitRange" | "PriorityClass" => Self::Quotas,
            "NetworkPolicy" => Self::Policies,
            "ConfigMap" => Self::Config,
            "PersistentVolumeClaim" => Self::Claims,
            "ServiceAccount" => Self::Accounts,
            "Role" | "ClusterRole" => Self::Roles,
            "RoleBinding" | "ClusterRoleBinding" => Self::Bindings,
            "Secret" => Self::Secrets,
            _ => Self::Rest,
        }
    }
}

#[derive(Debug)]
pub(super) struct Item {
    pub manifest: Manifest,
    pub resource: Resource,
    pub phase: Phase,
    /// Its definition is part of the release, and may be new or newer than the cluster's.
    pub is_defined_here: bool,
    pub is_served: bool,
    /// A controller can report on it.
    pub has_status: bool,
}

impl Item {
    pub fn path(&self, namespace: &str) -> String {
        format!("{}/{}", self.resource.path(namespace), self.manifest.name())
    }

    fn is_custom(&self) -> bool {
        self.resource.kind == Kind::Custom && !self.manifest.is(self.manifest.kind())
    }

    /// Kubernetes' other kinds, such as a ConfigMap, are in effect once they are stored.
    pub fn is_awaited(&self) -> bool {
        self.manifest.annotation("mfd/wait") != Some("false")
            && (self.resource.kind != Kind::Custom || (self.is_custom() && self.has_status))
    }

    pub fn cannot_be_judged(&self) -> bool {
        self.is_custom() && !self.has_status && self.manifest.annotation("mfd/wait").is_none()
    }
}

impl Applied {
    fn add(&mut self, site: &ResolvedTarget, item: &Item, snapshot: Option<Snapshot>) {
        self.objects += 1;
        if item.is_awaited() {
            self.wait_for(site, &item.resource, item.manifest.name(), snapshot);
        }
    }

    /// What is waited for is the very template that the server stored.
    pub(super) fn note(&mut self, site: &ResolvedTarget, item: &Item, stored: &Value) {
        self.add(
            site,
            item,
            template_of(item, stored).map(|template| template.exact_snapshot()),
        );
    }

    pub(super) fn note_unwritten(&mut self, site: &ResolvedTarget, item: &Item) {
        self.add(
            site,
            item,
            template_of(item, &item.manifest.object).map(|template| template.snapshot()),
        );
    }
}

fn template_of(item: &Item, object: &Value) -> Option<Template> {
    let template = object
        .pointer("/spec/jobTemplate/spec/template")
        .or(object.pointer("/spec/template"))?;
    Template::from_value(template)
        .ok()
        .filter(|template| item.resource.kind != Kind::Custom && !template.images.is_empty())
}

pub(super) struct Release {
    pub items: Vec<Item>,
    /// It comes from a record.
    pub is_restored: bool,
}

impl Release {
    pub async fn assemble(writer: &Writer<'_>, desired: &Desired) -> Result<Self, Problem> {
        let (job, namespace) = (writer.job, &writer.site.namespace);
        let is_restored = is_restoring(job, desired);
        if job.step.applies()
            && PROTECTED_NAMESPACES.contains(&namespace.as_str())
            && !job.step.manifests.allow_protected_namespace
        {
            let help = "give the target another namespace, or set allow_protected_namespace";
            return Err(
                Problem::invalid(format!("{namespace} is a protected namespace"), help)
                    .at(job.step.place.as_ref()),
            );
        }
        if job.owner().is_none() {
            let message = format!(
                "step {} has no service to keep its release records under",
                job.step.name()
            );
            return Err(Problem::invalid(
                message,
                "set `service` in deploy.yaml, or pass --service",
            )
            .at(job.step.place.as_ref()));
        }
        let mut manifests = if is_restored {
            record::objects_of(writer, desired).await?
        } else {
            from_files(writer, desired).await?
        };
        if job.step.apply == Apply::App {
            app::leave_budgets_alone(writer, &mut manifests).await?;
        }
        conceal_secrets(writer, desired, &manifests);

        let (mut items, mut served) = (Vec::<Item>::new(), HashMap::new());
        for manifest in &manifests {
            if let Some(twin) = items
                .iter()
                .find(|item| item.manifest.id() == manifest.id())
            {
                let first = twin
                    .manifest
                    .place
                    .as_ref()
                    .map(ToString::to_string)
                    .unwrap_or_default();
                return Err(manifest.problem(
                    format!("it is also defined at {first}"),
                    "keep one of the two",
                ));
            }
            let item = locate(writer, manifest, &manifests, &mut served)
                .await?
                .ok_or_else(|| {
                    manifest.problem(
                        format!(
                            "context {} has no kind {} in {}",
                            writer.site.cluster.context,
                            manifest.kind(),
                            manifest.api_version()
                        ),
                        "check `apiVersion` and `kind`, or add its CustomResourceDefinition",
                    )
                })?;
            if let Some(other) = manifest.object["metadata"]["namespace"]
                .as_str()
                .filter(|other| item.resource.namespaced && !other.is_empty() && other != namespace)
            {
                return Err(manifest.problem(
                    format!("it is for namespace {other}, and the target is {namespace}"),
                    "remove its `namespace`, or deploy it in a step of its own",
                ));
            }
            items.push(item);
        }
        Ok(Self { items, is_restored })
    }

    pub fn holds(&self, manifest: &Manifest) -> bool {
        self.items
            .iter()
            .any(|item| item.manifest.id() == manifest.id())
    }
}

/// `served` keeps each API version's list of resources.
pub(super) async fn locate(
    writer: &Writer<'_>,
    manifest: &Manifest,
    release: &[Manifest],
    served: &mut HashMap<String, Value>,
) -> Result<Option<Item>, Problem> {
    let (group, kind) = (manifest.api_group(), manifest.kind());
    let version = manifest
        .api_version()
        .rsplit('/')
        .next()
        .unwrap_or_default();
    let singular = if group.is_empty() {
        kind.to_lowercase()
    } else {
        format!("{}.{group}", kind.to_lowercase())
    };
    let known = Resource::known(&singular).filter(|known| known.group == group);
    let resource = known.map_or_else(
        || Resource::new(Kind::Custom, group, version, &singular),
        |known| Resource {
            version: version.to_owned(),
            ..known
        },
    );
    if !served.contains_key(manifest.api_version()) {
        served.insert(
            manifest.api_version().to_owned(),
            writer
                .get(&resource.root(), "the kinds")
                .await?
                .unwrap_or_default(),
        );
    }
    let listed = served[manifest.api_version()]["resources"]
        .as_array()
        .map(Vec::as_slice)
        .unwrap_or_default();
    let found = listed.iter().find(|found| {
        found["kind"] == kind
            && found["name"]
                .as_str()
                .is_some_and(|name| !name.contains('/'))
    });

    let definitions = release
        .iter()
        .filter(|other| other.is("CustomResourceDefinition"))
        .map(|definition| &definition.object["spec"]);
    let mut definitions =
        definitions.filter(|spec| spec["group"] == group && spec["names"]["kind"] == kind);
    let defined = definitions.find_map(|spec| {
        Some((
            spec,
            spec["versions"]
                .as_array()?
                .iter()
                .find(|listed| listed["name"] == version)?,
        ))
    });
    let (plural, namespaced, has_status) = match (defined, found) {
        (Some((spec, version)), _) => (
            &spec["names"]["plural"],
            spec["scope"] == "Namespaced",
            version["subresources"]["status"].is_object(),
        ),
        (None, Some(found)) => (
            &found["name"],
            found["namespaced"] == true,
            listed.iter().any(|other| {
                other["kind"] == kind
                    && other["name"]
                        .as_str()
                        .is_some_and(|name| name.ends_with("/status"))
            }),
        ),
        (None, None) => return Ok(None),
    };
    let resource = Resource {
        plural: plural.as_str().unwrap_or_default().to_owned(),
        namespaced,
        ..resource
    };
    Ok(Some(Item {
        manifest: manifest.clone(),
        resource,
        phase: Phase::of(manifest),
        is_defined_here: defined.is_some(),
        is_served: found.is_some(),
        has_status,
    }))
}

async fn from_files(writer: &Writer<'_>, desired: &Desired) -> Result<Vec<Manifest>, Problem> {
    let (step, site) = (writer.job.step, writer.site);
    let mut variables: BTreeMap<String, String> = desired
        .version
        .as_ref()
        .map_or(step.variables.clone(), |version| {
            step.variables.with_version(version)
        })
        .into();
    variables.extend(
        desired
            .image
            .as_ref()
            .map(|image| ("image".to_owned(), image.to_string())),
    );
    for (name, value) in [
        ("namespace", &site.namespace),
        ("context", &site.cluster.context),
    ] {
        variables
            .entry(name.to_owned())
            .or_insert_with(|| value.clone());
    }
    let mut manifests = Vec::new();
    for source in writer
        .job
        .order
        .sources
        .get(step.name())
        .into_iter()
        .flatten()
    {
        if source.is_ejson() {
            let file = Ejson::parse(source)?;
            manifests.extend(file.secrets(&private_key(writer, &file).await?)?);
        } else {
            manifests.extend(source.manifests(&variables)?);
        }
        crate::config::limits::OBJECTS
            .check(manifests.len())
            .map_err(|problem| problem.at(step.place.as_ref()))?;
    }
    let left_out: Vec<String> = manifests
        .extract_if(.., |manifest| manifest.hook() == Some(Hook::Never))
        .map(|hook| hook.label())
        .collect();
    if !left_out.is_empty() {
        writer.job.warn(format!(
            "Helm's hooks for tests, rollbacks and uninstalls are left out: {}",
            some_of(left_out, 5)
        ));
    }
    if let Some(settings) = &step.app {
        let mut own = app::objects(writer.job, settings, desired).await?;
        own.retain(|made| manifests.iter().all(|written| written.id() != made.id()));
        manifests.append(&mut own);
    }
    // An empty release would prune everything, and is most often a generator that failed.
    if manifests.is_empty() {
        return Err(Problem::invalid(
            format!("the manifests of step {} hold no object", step.name()),
            "check `manifests`, or what was piped in",
        )
        .at(step.place.as_ref()));
    }
    Ok(manifests)
}

async fn private_key(writer: &Writer<'_>, file: &Ejson) -> Result<Secret, Problem> {
    let key = match env("EJSON_PRIVATE_KEY") {
        Some(key) => Some(key),
        None => {
            let keys = writer
                .get(
                    &format!(
                        "/api/v1/namespaces/{}/secrets/ejson-keys",
                        writer.site.namespace
                    ),
                    "secret/ejson-keys",
                )
                .await?;
            keys.and_then(|keys| {
                String::from_utf8(
                    BASE64_STANDARD
                        .decode(keys["data"][&file.public_key].as_str()?)
                        .ok()?,
                )
                .ok()
            })
        }
    };
    let missing = || {
        file.problem(
            format!("there is no private key for {}", file.public_key),
            "store it in the Secret ejson-keys, under that public key, or set EJSON_PRIVATE_KEY",
        )
    };
    key.map(Secret::from)
        .inspect(|key| writer.job.session.console.conceal(key))
        .ok_or_else(missing)
}

/// A value that is also in a name which every report shows, such as the service's, is no secret, and hiding it would garble the result.
fn conceal_secrets(writer: &Writer<'_>, desired: &Desired, manifests: &[Manifest]) {
    let (job, site) = (writer.job, writer.site);
    let names = [
        writer.fence.group.clone(),
        site.key(""),
        desired
            .image
            .as_ref()
            .map(ToString::to_string)
            .unwrap_or_default(),
    ];
    let codes = Outcome::ALL
        .map(Outcome::code)
        .into_iter()
        .chain(Cause::ALL.iter().map(|cause| cause.code()))
        .map(str::to_owned);
    let steps = job.order.plan.steps().map(|step| step.name().to_owned());
    let shown = names
        .into_iter()
        .chain(codes)
        .chain(steps)
        .chain(manifests.iter().map(Manifest::label))
        .collect::<Vec<_>>()
        .join("\0");
    let values = manifests.iter().flat_map(Manifest::secret_values);
    values
        .filter(|value| !shown.contains(value.expose().trim()))
        .for_each(|value| job.session.console.conceal(&value));
}
