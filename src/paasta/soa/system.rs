//! The keys of PaaSTA's system configuration (`/etc/paasta/*.json`) that deploys use.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::Deserialize;
use serde_json::json;

use super::FileName;
use crate::adapters::ldap::Directory;
use crate::config::{StepDefaults, yaml};
use crate::domain::time::parse_duration;
use crate::domain::{Place, Problem};

const HELP: &str = "mend it, or set PAASTA_SYSTEM_CONFIG_DIR";

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct SystemConfig {
    clusters: Option<Vec<String>>,
    pub docker_registry: Option<String>,
    pub default_push_groups: Option<Vec<String>>,
    auto_config_instance_types_enabled: BTreeMap<String, bool>,
    auto_config_instance_type_aliases: BTreeMap<String, String>,
    mark_for_deployment_default_polling_interval: Option<Seconds>,
    mark_for_deployment_default_diagnosis_interval: Option<Seconds>,
    mark_for_deployment_default_default_time_before_first_diagnosis: Option<Seconds>,
    ldap_host: Option<String>,
    ldap_search_base: Option<String>,
    ldap_search_ou: Option<String>,
    ldap_reader_username: Option<String>,
    ldap_reader_password: Option<crate::domain::Secret>,
}

#[derive(Debug, Clone, Copy, Deserialize)]
#[serde(try_from = "f64")]
struct Seconds(Duration);

impl TryFrom<f64> for Seconds {
    type Error = &'static str;

    fn try_from(seconds: f64) -> Result<Self, Self::Error> {
        parse_duration(&seconds.to_string())
            .map(Self)
            .ok_or("not a duration")
    }
}

impl SystemConfig {
    /// From each file's name and bytes. Later files replace the keys of earlier ones.
    pub fn parse(files: impl IntoIterator<Item = (String, Vec<u8>)>) -> Result<Self, Problem> {
        // The parser's own message could quote a password.
        let broken =
            |message: String, place: &Place| Problem::invalid(message, HELP).at(Some(place));
        let mut merged = serde_json::Map::new();
        let mut faults = BTreeMap::new();
        for (file, bytes) in files {
            let text = yaml::decode(&file, &bytes)?;
            let at = |line: usize| Place {
                file: file.clone(),
                line: line.max(1) as u64,
            };
            let keys: serde_json::Map<_, _> = serde_json::from_str(&text).map_err(|error| {
                broken(
                    "this is not a valid JSON object".to_owned(),
                    &at(error.line()),
                )
            })?;
            for (key, value) in keys {
                let line = || {
                    text.lines()
                        .position(|line| line.contains(&format!("\"{key}\"")))
                        .map_or(1, |index| index + 1)
                };
                let is_wrong = !value.is_null() && Self::deserialize(json!({&key: value})).is_err();
                faults.insert(
                    key.clone(),
                    is_wrong.then(|| {
                        broken(
                            format!("`{key}` has a value of the wrong type"),
                            &at(line()),
                        )
                    }),
                );
                merged.insert(key, value);
            }
        }
        merged.retain(|_, value| !value.is_null());
        match faults.into_values().flatten().next() {
            Some(problem) => Err(problem),
            None => Self::deserialize(serde_json::Value::Object(merged))
                .map_err(|_| Problem::invalid("PaaSTA's system configuration is not valid", HELP)),
        }
    }

    /// With no list of clusters, every file names one.
    pub fn knows(&self, cluster: &str) -> bool {
        self.clusters
            .as_ref()
            .is_none_or(|clusters| clusters.iter().any(|known| known == cluster))
    }

    /// The file of autotuned defaults for an instance file, if they are turned on.
    pub fn autotuned_file(&self, file: &FileName) -> Option<String> {
        let kind = self
            .auto_config_instance_type_aliases
            .get(&file.kind)
            .unwrap_or(&file.kind);
        (self.auto_config_instance_types_enabled.get(kind) == Some(&true))
            .then(|| format!("autotuned_defaults/{kind}-{}.yaml", file.cluster))
    }

    pub fn set_intervals(&self, defaults: &mut StepDefaults) {
        let intervals = [
            (
                &mut defaults.polling_interval,
                self.mark_for_deployment_default_polling_interval,
            ),
            (
                &mut defaults.diagnosis_interval,
                self.mark_for_deployment_default_diagnosis_interval,
            ),
            (
                &mut defaults.first_diagnosis,
                self.mark_for_deployment_default_default_time_before_first_diagnosis,
            ),
        ];
        for (default, given) in intervals {
            if let Some(Seconds(interval)) = given {
                *default = interval;
            }
        }
    }

    /// The directory that PaaSTA checks push groups against.
    pub fn directory(&self) -> Option<Directory> {
        let host = self.ldap_host.as_ref()?;
        Some(Directory {
            url: Some(if host.contains("://") {
                host.clone()
            } else {
                format!("ldaps://{host}")
            }),
            bind_dn: self.ldap_reader_username.clone(),
            password: self.ldap_reader_password.clone(),
            search_base: self.ldap_search_base.clone(),
            group_base: self.ldap_search_ou.clone(),
        })
    }
}
