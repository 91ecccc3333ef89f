use serde::Deserialize;
use serde_json::Value;

use super::Rules;
use crate::decide::verdict::object_index::SERVICE_NAME;
use crate::decide::verdict::objects::{Meta, Shape};
use crate::decide::verdict::reading::{Context, Reading};
use crate::domain::{Selector, count};

pub type Service = Shape<Spec, Value>;

#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Spec {
    #[serde(rename = "type")]
    kind: String,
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

    fn read<'a>(&'a self, Context { around, .. }: Context<'a, '_>) -> Reading<'a> {
        if self.spec.kind == "ExternalName" {
            return Reading::condition("it is an alias in DNS", None);
        }
        let endpoints = around
            .slices_of(&self.metadata.name)
            .flat_map(|slice| slice.endpoints.iter().flatten());
        let ready = endpoints
            .filter(|endpoint| endpoint.conditions.ready != Some(false))
            .count();
        let mut reading = Reading::condition(
            count(ready, "ready endpoint"),
            (ready == 0).then(|| "it has no ready endpoint".to_owned()),
        );
        reading.related.push(&self.metadata.name);
        if self.spec.kind == "LoadBalancer" && self.status["loadBalancer"]["ingress"][0].is_null() {
            reading.wait_for("its load balancer has no address");
        }
        reading
    }
}
