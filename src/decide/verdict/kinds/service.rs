use serde::Deserialize;
use serde_json::Value;

use super::Rules;
use crate::decide::verdict::object_index::SERVICE_NAME;
use crate::decide::verdict::objects::{Meta, Shape};
use crate::decide::verdict::reading::{Context, Neighbour, Reading};
use crate::decide::verdict::template::HASH_LABELS;
use crate::domain::{Labels, Selector, count, some_of};

pub type Service = Shape<Spec, Value>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "type")]
    kind: String,
    selector: Labels,
}

impl Service {
    /// Why it is right for it to have no endpoint.
    fn excuse(&self, neighbours: &[Neighbour<'_>]) -> Option<String> {
        if self.spec.selector.is_empty() {
            return Some("it selects no pods".to_owned());
        }
        let is_selected = |neighbour: &&Neighbour<'_>| {
            self.spec.selector.iter().all(|(key, value)| {
                HASH_LABELS.contains(&key.as_str()) || neighbour.pod_labels.get(key) == Some(value)
            })
        };
        let selected: Vec<_> = neighbours.iter().filter(is_selected).collect();
        if selected.is_empty() || selected.iter().any(|workload| workload.replicas > 0) {
            return None;
        }
        let names = some_of(selected.iter().map(|workload| workload.name), 3);
        Some(format!("there are no replicas of {names}"))
    }
}

impl Rules for Service {
    fn meta(&self) -> &Meta {
        &self.metadata
    }

    fn selector(&self) -> Option<Selector> {
        Some(Selector {
            match_labels: [(SERVICE_NAME.to_owned(), self.metadata.name.clone())].into(),
            ..Selector::default()
        })
    }

    fn read<'a>(
        &'a self,
        Context {
            around, neighbours, ..
        }: Context<'a, '_>,
    ) -> Reading<'a> {
        if self.spec.kind == "ExternalName" {
            return Reading::condition("it is an alias in DNS", None);
        }
        let endpoints = around
            .slices_of(&self.metadata.name)
            .flat_map(|slice| slice.endpoints.iter().flatten());
        let ready = endpoints
            .filter(|endpoint| endpoint.conditions.ready != Some(false))
            .count();
        let mut reading = Reading::condition(count(ready, "ready endpoint"), None);
        if ready == 0 {
            if let Some(excuse) = self.excuse(neighbours) {
                reading
                    .notes
                    .push(format!("{excuse}, so no endpoint was verified"));
            } else {
                let terms = self
                    .spec
                    .selector
                    .iter()
                    .map(|(key, value)| format!("{key}={value}"));
                let selector = some_of(terms, 8);
                reading.wait_for(format!(
                    "it has no ready endpoint among pods with {selector}"
                ));
            }
        }
        reading.related.push(&self.metadata.name);
        if self.spec.kind == "LoadBalancer" && self.status["loadBalancer"]["ingress"][0].is_null() {
            reading.wait_for("its load balancer has no address");
        }
        reading
    }
}
