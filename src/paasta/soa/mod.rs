//! A service's soa-configs, as PaaSTA reads them. They resolve to the same targets as `targets:`
//! does.

mod instances;
mod system;

use std::collections::{BTreeMap, BTreeSet};

pub use instances::{FileName, Instance};
pub use system::SystemConfig;

use crate::config::AlarmSpec;
use crate::config::yaml::Node;
use crate::domain::{Problem, Selection, StatusRules, Target, WorkloadRef};

const MARGIN: f64 = 0.95;

#[derive(Debug, Clone)]
pub struct Soa {
    pub service: String,
    /// `Some(None)` where it is `null`, which says that the service is never deployed.
    pub git_url: Option<Option<String>>,
    /// The template of a version's image, if a registry is known.
    pub image: Option<Node>,

    pub instances: Vec<Instance>,
    /// By cluster.
    pub alarms: BTreeMap<String, Vec<AlarmSpec>>,
    pub notices: Vec<Problem>,
}

/// An instance file, with its autotuned defaults.
pub struct InstanceFile {
    pub name: FileName,
    pub content: Node,
    pub autotuned: Node,
}

impl Soa {
    pub fn read(
        service: &str,
        service_yaml: &Node,
        files: &[InstanceFile],
        system: &SystemConfig,
    ) -> Result<Self, Problem> {
        service_yaml.entries()?;
        let git_url = match service_yaml.entry("git_url") {
            None => None,
            Some(url) if url.is_null() => Some(None),
            Some(url) => Some(Some(url.text()?.to_owned())),
        };
        let registry = service_yaml
            .get("docker_registry")
            .map(Node::text)
            .transpose()?
            .or(system.docker_registry.as_deref());
        let image = registry.map(|registry| {
            Node::text_named(
                "docker_registry",
                format!("{registry}/services-{service}:paasta-{{sha}}{{_image_version_suffix}}"),
            )
        });
        let mut instances = Vec::new();
        for file in files {
            instances::read(service, file, service_yaml, &mut instances)?;
        }
        Ok(Self {
            service: service.to_owned(),
            git_url,
            image,

            instances,
            alarms: BTreeMap::new(),
            notices: Vec::new(),
        })
    }

    pub fn add_rollback_file(&mut self, cluster: &str, file: &Node) -> Result<(), Problem> {
        let (alarms, notices) = super::alarms::from_rollback_file(cluster, file)?;
        self.alarms.insert(cluster.to_owned(), alarms);
        self.notices.extend(notices);
        Ok(())
    }

    /// The groups that some instance uses.
    pub fn groups(&self) -> BTreeSet<&str> {
        self.instances
            .iter()
            .map(|instance| instance.group.as_str())
            .collect()
    }

    /// The instances of a group that should have pods.
    pub fn long_running(&self, group: &str) -> Vec<&Instance> {
        self.instances
            .iter()
            .filter(|instance| instance.group == group && instance.workload.is_some())
            .collect()
    }

    /// Instances that share a namespace and a margin share their watches.
    pub fn targets(
        &self,
        instances: &[&Instance],
        margin: Option<f64>,
        default_margin: Option<f64>,
    ) -> Vec<Target> {
        let mut targets = BTreeMap::<_, Target>::new();
        for instance in instances {
            let margin = margin
                .or(instance.margin)
                .or(default_margin)
                .unwrap_or(MARGIN);
            // An operator names a Cassandra cluster's StatefulSets, one for each rack, so they are
            // found by label.
            let selector = instance.is_cassandra.then(|| {
                format!(
                    "paasta.yelp.com/service={},paasta.yelp.com/instance={}",
                    self.service, instance.name
                )
            });
            let target = targets
                .entry((
                    &instance.context,
                    &instance.namespace,
                    margin.to_bits(),
                    selector.clone(),
                ))
                .or_insert_with(|| Target {
                    context: Some(instance.context.clone()),
                    namespace: Some(instance.namespace.clone()),
                    selection: selector.map_or(
                        Selection::Named {
                            workloads: Vec::new(),
                        },
                        |selector| Selection::Labelled {
                            selector,
                            kinds: vec!["statefulset".to_owned()],
                        },
                    ),
                    rules: StatusRules::default(),
                    margin: Some(margin),
                    place: instance.place.clone(),
                });
            if let Selection::Named { workloads } = &mut target.selection {
                workloads.extend(instance.workload.clone());
            }
        }
        for target in targets.values_mut() {
            if let Selection::Named { workloads } = &mut target.selection {
                workloads.sort_by(WorkloadRef::cmp);
                workloads.dedup();
            }
        }
        targets.into_values().collect()
    }
}
