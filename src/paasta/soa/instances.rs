//! The instances in `<type>-<cluster>.yaml`.

use std::collections::BTreeMap;

use serde::Serialize;

use super::InstanceFile;
use crate::config::yaml::Node;
use crate::config::{Variables, limits};
use crate::domain::{Place, Problem, Target, WorkloadRef};

const KUBERNETES: [&str; 2] = ["kubernetes", "eks"];
const CASSANDRA: [&str; 2] = ["cassandracluster", "cassandraclustereks"];
/// These use deploy groups too, but have nothing to wait for.
const OTHERS: [&str; 9] = [
    "paasta_native",
    "adhoc",
    "tron",
    "flink",
    "flinkeks",
    "kafkacluster",
    "monkrelays",
    "nrtsearchservice",
    "nrtsearchserviceeks",
];

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct FileName {
    pub kind: String,
    pub cluster: String,
}

impl FileName {
    /// A cluster's name has no capitals, so `kubernetes-SHARED.yaml` is only there to be linked to.
    pub fn parse(name: &str) -> Option<Self> {
        let (kind, cluster) = name.strip_suffix(".yaml")?.split_once('-')?;
        let is_cluster = !cluster.is_empty()
            && cluster
                .chars()
                .all(|c| matches!(c, 'a'..='z' | '0'..='9' | '-' | '_'));
        let is_kind = KUBERNETES
            .iter()
            .chain(&CASSANDRA)
            .chain(&OTHERS)
            .any(|known| *known == kind);
        (is_kind && is_cluster).then(|| Self {
            kind: kind.to_owned(),
            cluster: cluster.to_owned(),
        })
    }
}

#[derive(Debug, Clone, Serialize)]
pub struct Instance {
    pub cluster: String,
    pub name: String,
    pub namespace: String,
    /// Absent for an instance that keeps no pods running.
    pub workload: Option<WorkloadRef>,
    #[serde(skip)]
    pub group: String,
    #[serde(skip)]
    pub context: String,
    #[serde(skip)]
    pub is_cassandra: bool,
    #[serde(skip)]
    pub margin: Option<f64>,
    #[serde(skip)]
    pub pings_for_unhealthy_pods: bool,
    #[serde(skip)]
    pub place: Option<Place>,
}

impl Instance {
    /// Its name in start and stop tags.
    pub fn branch(&self) -> String {
        format!("{}.{}", self.cluster, self.name)
    }

    /// As [`Target::key`] names it.
    pub fn key(&self) -> Option<String> {
        Some(Target::key(
            &self.context,
            &self.namespace,
            &self.workload.as_ref()?.to_string(),
        ))
    }
}

fn sanitise(name: &str) -> String {
    let name = name.replace('_', "--");
    name.strip_prefix("--")
        .map_or_else(|| name.clone(), |rest| format!("underscore-{rest}"))
        .to_lowercase()
}

pub fn read(
    service: &str,
    file: &InstanceFile,
    service_yaml: &Node,
    instances: &mut Vec<Instance>,
) -> Result<(), Problem> {
    let autotuned: BTreeMap<&str, &Node> = file
        .autotuned
        .entries()?
        .iter()
        .map(|entry| (entry.name.as_str(), entry))
        .collect();
    for entry in file
        .content
        .entries()?
        .iter()
        .filter(|entry| !entry.name.starts_with('_'))
    {
        entry.entries()?;
        // Each action of a Tron job is an instance, and inherits from its job.
        let named = match entry.get("actions").map(Node::entries) {
            Some(Ok(actions)) if file.name.kind == "tron" => actions
                .iter()
                .map(|action| (format!("{}.{}", entry.name, action.name), action))
                .collect(),
            _ => vec![(entry.name.clone(), entry)],
        };
        for (name, own) in named {
            own.within(limits::INSTANCES, instances.len() + 1)?;
            let layers: Vec<&Node> = [own, entry]
                .into_iter()
                .chain(autotuned.get(name.as_str()).copied())
                .chain([service_yaml])
                .collect();
            instances.push(instance(service, &file.name, name, &layers)?);
        }
    }
    Ok(())
}

fn instance(
    service: &str,
    file: &FileName,
    name: String,
    layers: &[&Node],
) -> Result<Instance, Problem> {
    // An explicit `null` hides what a lower layer says.
    let setting = |key| {
        layers
            .iter()
            .find_map(|layer| layer.entry(key))
            .filter(|node| !node.is_null())
    };
    let mut facts = Variables::default();
    facts.set("cluster", &file.cluster);
    facts.set("instance", &name);
    facts.set("service", service);
    let interpolate = |node: &Node| {
        node.text()?;
        facts.render(node).map_err(|problem| Problem {
            help: "use {cluster}, {instance} or {service}".to_owned(),
            ..problem
        })
    };
    let group = setting("deploy_group")
        .map(interpolate)
        .transpose()?
        .unwrap_or_else(|| format!("{}.{name}", file.cluster));

    let is_kubernetes = KUBERNETES.contains(&file.kind.as_str());
    let is_cassandra = CASSANDRA.contains(&file.kind.as_str());
    let size = if is_cassandra {
        setting("replicas")
    } else {
        setting("max_instances").or(setting("instances"))
    };
    let has_pods = (is_kubernetes || is_cassandra) && size.map(Node::count).transpose()? != Some(0);
    let has_volumes = is_cassandra
        || setting("persistent_volumes").is_some_and(|volumes| !volumes.items().is_empty());
    let place = layers[0].place.clone();
    let workload = || {
        WorkloadRef::parse(&format!(
            "{}/{}-{}",
            if has_volumes {
                "statefulset"
            } else {
                "deployment"
            },
            sanitise(service),
            sanitise(&name)
        ))
    };
    let usual_namespace = || {
        if is_cassandra {
            "paasta-cassandraclusters".to_owned()
        } else {
            format!("paastasvc-{}", sanitise(service))
        }
    };
    let pod_setting = |key| if has_pods { setting(key) } else { None };
    let namespace = pod_setting("namespace");
    if let Some(node) = namespace
        && !node.text().is_ok_and(Target::is_object_name)
    {
        return Err(node.is_not(
            "a namespace's name",
            "use lower-case letters, digits and `-`",
        ));
    }
    Ok(Instance {
        cluster: file.cluster.clone(),
        context: file.cluster.clone(),
        namespace: namespace
            .map(Node::text)
            .transpose()?
            .map_or_else(usual_namespace, str::to_owned),
        workload: has_pods
            .then(workload)
            .transpose()
            .map_err(|problem| problem.at(place.as_ref()))?,
        margin: pod_setting("bounce_margin_factor")
            .map(Node::share)
            .transpose()?,
        pings_for_unhealthy_pods: setting("should_ping_for_unhealthy_pods")
            .map(Node::boolean)
            .transpose()?
            .unwrap_or(true),
        name,
        group,
        is_cassandra,
        place,
    })
}
