//! Few label selectors that together cover many workloads' pods, and little else.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use crate::domain::Selector;

/// Keeps a request's URL well inside what proxies accept.
const MAX_VALUE_BYTES: usize = 3000;

/// A label selector for each workload, by name. Workloads that are told apart by the same label
/// share one.
pub(super) fn cover(selectors: &BTreeMap<String, Selector>) -> BTreeMap<String, Arc<str>> {
    let mut covers = BTreeMap::new();
    let mut left: Vec<(&String, &Selector)> = selectors.iter().collect();
    while let Some(key) = commonest_key(&left) {
        let mut bytes = 0;
        let (group, rest): (Vec<_>, Vec<_>) = left.into_iter().partition(|(_, selector)| {
            selector.match_labels.get(&key).is_some_and(|value| {
                bytes += value.len() + 1;
                bytes <= MAX_VALUE_BYTES
            })
        });
        let shared: Arc<str> = shared_selector(&group).into();
        covers.extend(
            group
                .into_iter()
                .map(|(name, _)| (name.clone(), shared.clone())),
        );
        left = rest;
    }
    covers.extend(
        left.into_iter()
            .map(|(name, selector)| (name.clone(), expressions(selector).into())),
    );
    covers
}

fn commonest_key(workloads: &[(&String, &Selector)]) -> Option<String> {
    let mut uses = BTreeMap::<&String, usize>::new();
    for key in workloads
        .iter()
        .flat_map(|(_, selector)| selector.match_labels.keys())
    {
        *uses.entry(key).or_default() += 1;
    }
    uses.into_iter()
        .max_by_key(|(_, uses)| *uses)
        .map(|(key, _)| key.clone())
}

fn shared_selector(group: &[(&String, &Selector)]) -> String {
    let keys = group
        .iter()
        .take(1)
        .flat_map(|(_, selector)| selector.match_labels.keys());
    let terms = keys.filter_map(|key| {
        let values: BTreeSet<&str> = group
            .iter()
            .map(|(_, selector)| selector.match_labels.get(key).map(String::as_str))
            .collect::<Option<_>>()?;
        let values = Vec::from_iter(values).join(",");
        if !values.contains(',') {
            Some(format!("{key}={values}"))
        } else if values.len() <= MAX_VALUE_BYTES {
            Some(format!("{key} in ({values})"))
        } else {
            None
        }
    });
    terms.collect::<Vec<_>>().join(",")
}

fn expressions(selector: &Selector) -> String {
    let terms = selector
        .match_expressions
        .iter()
        .map(|term| match term.operator.as_str() {
            "In" => format!("{} in ({})", term.key, term.values.join(",")),
            "NotIn" => format!("{} notin ({})", term.key, term.values.join(",")),
            "DoesNotExist" => format!("!{}", term.key),
            _ => term.key.clone(),
        });
    terms.collect::<Vec<_>>().join(",")
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn workloads_with_a_label_in_common_share_a_selector() {
        let selectors = json!({
            "web": {"matchLabels": {"app": "web", "team": "shop"}},
            "worker": {"matchLabels": {"app": "worker", "team": "shop", "tier": "back"}},
            "redis": {"matchLabels": {"name": "redis"}},
            "odd": {
                "matchExpressions": [
                    {"key": "zone", "operator": "NotIn", "values": ["a", "b"]},
                    {"key": "x", "operator": "Exists"},
                ],
            },
        });
        let covers = cover(&serde_json::from_value(selectors).unwrap());
        assert_eq!(&*covers["web"], "app in (web,worker),team=shop");
        assert_eq!(covers["worker"], covers["web"]);
        assert_eq!(&*covers["redis"], "name=redis");
        assert_eq!(&*covers["odd"], "zone notin (a,b),x");
    }

    #[test]
    fn a_large_fleet_is_split_into_selectors_that_fit_a_url() {
        let selector =
            |name: &str| serde_json::from_value(json!({"matchLabels": {"app": name}})).unwrap();
        let selectors = (0..1000)
            .map(|n| format!("web-{n:04}"))
            .map(|name| (name.clone(), selector(&name)))
            .collect();
        let covers = cover(&selectors);
        assert!(
            covers
                .iter()
                .all(|(name, cover)| cover.contains(name.as_str()) && cover.len() < 3100)
        );
        assert_eq!(covers.values().collect::<BTreeSet<_>>().len(), 4);
    }
}
