//! From a kind as people spell it to where the API server keeps it.

use std::time::Duration;

use serde_json::Value;

use super::{ApiError, Call, Cluster};
use crate::domain::{Kind, Problem, Resource, did_you_mean};

/// Every group in one answer.
const AGGREGATED: &str = "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,\
    application/json";

struct Served {
    resource: Resource,
    names: Vec<String>,
}

impl Cluster {
    pub async fn resolve(&self, spelling: &str, retry_for: Duration) -> Result<Resource, Problem> {
        if let Some(known) =
            Resource::known(spelling).filter(|known| known.kind != Kind::ArgoRollout)
        {
            return Ok(known);
        }
        let served = self
            .served(retry_for)
            .await
            .map_err(|error| error.problem(self, "list the kinds"))?;
        let (name, qualifier) = spelling.split_once('.').unwrap_or((spelling, ""));
        let mut fitting = served.iter().filter(|Served { resource, names }| {
            names.iter().any(|known| known == name)
                && [
                    "",
                    &resource.group,
                    &format!("{}.{}", resource.version, resource.group),
                ]
                .contains(&qualifier)
        });
        let Some(Served { resource, .. }) = fitting.next() else {
            let nearest = Some(did_you_mean(
                name,
                served.iter().map(|served| served.names[0].as_str()),
            ))
            .filter(|help| help.ends_with('?'));
            let help = nearest.unwrap_or_else(|| {
                "install its CustomResourceDefinition first; kubectl api-resources lists the \
                     kinds"
                    .to_owned()
            });
            return Err(Problem::invalid(
                format!("context {} has no kind `{spelling}`", self.context),
                help,
            ));
        };
        if let Some(other) = fitting
            .find(|other| other.resource.group != resource.group && !resource.group.is_empty())
        {
            return Err(Problem::invalid(
                format!("more than one kind is called `{spelling}`"),
                format!("write {} or {}", resource.singular, other.resource.singular),
            ));
        }
        Ok(Resource::known(&resource.singular).unwrap_or_else(|| resource.clone()))
    }

    pub(super) async fn serves(
        &self,
        resource: &Resource,
        retry_for: Duration,
    ) -> Result<bool, ApiError> {
        match self.json(&Call::get(&resource.root()), retry_for).await {
            Ok(list) => {
                Ok(items(&list["resources"]).any(|served| served["name"] == resource.plural))
            }
            Err(error) if error.is(404) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Each group's preferred version comes first.
    async fn served(&self, retry_for: Duration) -> Result<Vec<Served>, ApiError> {
        let mut served = Vec::new();
        for root in ["/api", "/apis"] {
            let list = self
                .json(
                    &Call {
                        accept: AGGREGATED,
                        ..Call::get(root)
                    },
                    retry_for,
                )
                .await?;
            for group in items(&list["items"]) {
                for version in items(&group["versions"]) {
                    served.extend(items(&version["resources"]).map(|found| {
                        read(
                            text(&group["metadata"]["name"]),
                            text(&version["version"]),
                            found,
                        )
                    }));
                }
            }
        }
        Ok(served)
    }
}

fn read(group: &str, version: &str, found: &Value) -> Served {
    let kind = text(&found["responseKind"]["kind"]).to_lowercase();
    let singular = if group.is_empty() {
        kind.clone()
    } else {
        format!("{kind}.{group}")
    };
    let plural = text(&found["resource"]).to_owned();
    let names = [kind, plural.clone()]
        .into_iter()
        .chain(items(&found["shortNames"]).map(|name| text(name).to_owned()))
        .collect();
    Served {
        resource: Resource {
            plural,
            namespaced: found["scope"] == "Namespaced",
            ..Resource::new(Kind::Custom, group, version, &singular)
        },
        names,
    }
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_default()
}
