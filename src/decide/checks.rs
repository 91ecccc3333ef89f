//! Which pods an http check asks, and what it makes of an answer.

use serde_json::Value;

use crate::domain::{Desired, Image};

/// A workload's name in reports, and the spec of its pods.
pub type PodsOf<'a> = (&'a str, &'a Value);

fn containers(pod: &Value) -> impl Iterator<Item = &Value> {
    ["containers", "initContainers"]
        .into_iter()
        .filter_map(|list| pod[list].as_array())
        .flatten()
}

fn declared_port(pod: &Value, port: &str) -> Option<u16> {
    let mut declared = containers(pod)
        .filter_map(|container| container["ports"].as_array())
        .flatten();
    let found = declared.find(|found| {
        found["name"] == port
            || port
                .parse::<u16>()
                .is_ok_and(|number| found["containerPort"] == number)
    })?;
    found["containerPort"].as_u64()?.try_into().ok()
}

/// A number need not be declared.
pub fn port_number(pod: &Value, port: &str) -> Option<u16> {
    port.parse().ok().or_else(|| declared_port(pod, port))
}

/// The one that is named. Else those that declare the port, and of them those that run the step's
/// image; a rule that would leave none is passed over.
pub fn asked_workloads<'a>(
    mut all: Vec<PodsOf<'a>>,
    named: Option<&str>,
    port: &str,
    desired: &Desired,
) -> Vec<PodsOf<'a>> {
    if let Some(named) = named {
        all.retain(|(name, _)| *name == named);
        return all;
    }
    let declares_it = |(_, pod): &PodsOf<'_>| declared_port(pod, port).is_some();
    if all.iter().any(declares_it) {
        all.retain(declares_it);
    }
    let is_own = |(_, pod): &PodsOf<'_>| {
        let mut images = containers(pod).filter_map(|container| container["image"].as_str());
        images.any(|image| desired.has_repository_of(&Image::new(image)))
    };
    if all.iter().any(is_own) {
        all.retain(is_own);
    }
    all
}

/// What is wrong with an answer, to follow the request in a sentence.
pub fn fault_of(
    status: u16,
    body: &str,
    wanted: Option<u16>,
    contains: Option<&str>,
) -> Option<String> {
    match (wanted, contains) {
        (Some(wanted), _) if status != wanted => Some(format!("answered {status}, not {wanted}")),
        (None, _) if !(200..300).contains(&status) => Some(format!("answered {status}")),
        (_, Some(text)) if !body.contains(text) => {
            Some(format!("answered {status} without `{text}`"))
        }
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_check_asks_the_workloads_that_can_answer_it() {
        let pod = |image: &str, port: u16| json!({"containers": [{"image": image, "ports": [{"containerPort": port, "name": format!("p{port}")}]}]});
        let pods = [
            pod("shop:1", 80),
            pod("shop:1", 81),
            pod("proxy:1", 80),
            pod("redis:7", 6379),
        ];
        let all: Vec<_> = ["web", "worker", "proxy", "redis"]
            .into_iter()
            .zip(&pods)
            .collect();
        let desired = Desired {
            image: Some(Image::new("shop:2")),
            ..Desired::default()
        };
        let asked = |named, port| {
            Vec::from_iter(
                asked_workloads(all.clone(), named, port, &desired)
                    .into_iter()
                    .map(|(name, _)| name),
            )
        };
        assert_eq!(asked(None, "80"), ["web"]);
        assert_eq!(asked(None, "p6379"), ["redis"]);
        assert_eq!(asked(None, "9000"), ["web", "worker"]);
        assert_eq!(asked(Some("proxy"), "80"), ["proxy"]);
        assert_eq!(port_number(&pods[0], "p80"), Some(80));
        assert_eq!(port_number(&pods[0], "p81"), None);
    }

    #[test]
    fn a_redirect_to_a_login_page_is_no_pass() {
        assert_eq!(fault_of(302, "", None, None).unwrap(), "answered 302");
        assert_eq!(fault_of(302, "", Some(302), None), None);
        assert_eq!(
            fault_of(200, "ok", Some(204), None).unwrap(),
            "answered 200, not 204"
        );
        assert_eq!(
            fault_of(200, "down", None, Some("ok")).unwrap(),
            "answered 200 without `ok`"
        );
        assert_eq!(fault_of(204, "ok", None, Some("ok")), None);
    }
}
