//! The keys of PaaSTA's system configuration (`/etc/paasta/*.json`) that deploys use.

use std::collections::BTreeMap;

use serde::Deserialize;

use super::FileName;
use crate::config::yaml::{Node, Value};

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SystemConfig {
    clusters: Option<Vec<String>>,
    pub docker_registry: Option<String>,
    pub default_push_groups: Option<Vec<String>>,
    auto_config_instance_types_enabled: BTreeMap<String, bool>,
    auto_config_instance_type_aliases: BTreeMap<String, String>,
    mark_for_deployment_default_polling_interval: Option<f64>,
    mark_for_deployment_default_diagnosis_interval: Option<f64>,
    mark_for_deployment_default_default_time_before_first_diagnosis: Option<f64>,
    pub ldap_host: Option<String>,
    pub ldap_search_base: Option<String>,
    pub ldap_search_ou: Option<String>,
    pub ldap_reader_username: Option<String>,
    pub ldap_reader_password: Option<crate::model::Secret>,
}

impl SystemConfig {
    /// With no list of clusters, every file names one.
    pub fn knows(&self, cluster: &str) -> bool {
        self.clusters.as_ref().is_none_or(|clusters| clusters.iter().any(|known| known == cluster))
    }

    /// The file of autotuned defaults for an instance file, if they are turned on.
    pub fn autotuned_file(&self, file: &FileName) -> Option<String> {
        let kind = self.auto_config_instance_type_aliases.get(&file.kind).unwrap_or(&file.kind);
        (self.auto_config_instance_types_enabled.get(kind) == Some(&true))
            .then(|| format!("autotuned_defaults/{kind}-{}.yaml", file.cluster))
    }

    pub(super) fn step_defaults(&self) -> Node {
        let keys = [
            ("polling_interval", self.mark_for_deployment_default_polling_interval),
            ("diagnosis_interval", self.mark_for_deployment_default_diagnosis_interval),
            ("time_before_first_diagnosis", self.mark_for_deployment_default_default_time_before_first_diagnosis),
        ];
        let entries = keys.into_iter().filter_map(|(key, seconds)| Some(Node::text_named(key, seconds?.to_string())));
        Node { value: Value::Map(entries.collect()), ..Node::default() }
    }
}
