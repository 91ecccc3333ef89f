//! The alarms of soa-configs. Those files name no servers, so the environment does.

use crate::config::alarms::{self, AlarmSpec, Bounds, SourceKind};
use crate::config::check::Checked;
use crate::config::keys::{Key, Type, inert, key};
use crate::config::limits;
use crate::config::settings::Settings;
use crate::config::yaml::Node;
use crate::domain::Problem;

const CONDITION: &[Key] = &[
    alarms::QUERY,
    alarms::LOWER_BOUND,
    alarms::UPPER_BOUND,
    alarms::DRY_RUN,
];
const SPLUNK_CONDITION: &[Key] = &[
    alarms::QUERY,
    alarms::QUERY_TYPE,
    alarms::LOWER_BOUND,
    alarms::UPPER_BOUND,
    alarms::DRY_RUN,
    inert("label"),
];
const CONDITIONS: &[Key] = &[
    key("prometheus", Type::Mappings(CONDITION), "PromQL queries."),
    key(
        "signalfx",
        Type::Mappings(CONDITION),
        "SignalFlow programs.",
    ),
    key(
        "splunk",
        Type::Mappings(SPLUNK_CONDITION),
        "Splunk searches.",
    ),
];
const ROLLBACK_FILE: &[Key] = &[
    key(
        "conditions",
        Type::Mapping(CONDITIONS),
        "The queries, by source.",
    ),
    alarms::ALLOWED_FAILING_QUERIES,
    alarms::CHECK_INTERVAL_S,
    alarms::ROLLBACK_WINDOW_S,
    inert("enable_slo_rollback"),
];

/// The alarms of `rollback-<cluster>.yaml`, and notices. PaaSTA has no variables, so queries stay as they are.
pub fn from_rollback_file(
    cluster: &str,
    root: &Node,
) -> Result<(Vec<AlarmSpec>, Vec<Problem>), Problem> {
    let mut checked = Checked::default();
    checked.mapping(root, &[ROLLBACK_FILE]);
    if let Some(problem) = checked.errors.into_iter().next() {
        return Err(problem);
    }
    let mut found = Vec::new();
    for kind in [
        SourceKind::Prometheus,
        SourceKind::SignalFx,
        SourceKind::Splunk,
    ] {
        let conditions = root
            .get("conditions")
            .and_then(|conditions| conditions.get(kind.key()))
            .map(Node::items)
            .unwrap_or_default();
        for (number, node) in (1..).zip(conditions) {
            node.within(limits::ALARMS, found.len() + 1)?;
            let query = node.get("query").ok_or_else(|| {
                node.problem(
                    "this condition has no `query`",
                    "add one that gives a number",
                )
            })?;
            let alarm = AlarmSpec::new(format!("{cluster}/{}-{number}", kind.key()), kind)
                .read(node, |key| root.get(key))?;
            if alarm.bounds == Bounds::default() {
                checked.notices.push(node.problem(
                    "this condition has no bound, so it is not watched",
                    "add `upper_bound` or `lower_bound`",
                ));
            } else {
                found.push(AlarmSpec {
                    query: query.text()?.to_owned(),
                    pool: format!("rollback-{cluster}"),
                    ..alarm
                });
            }
        }
    }
    Ok((found, checked.notices))
}

/// The alarm of `alertmanager_rollback`.
pub fn from_alertmanager_keys(
    settings: &Settings<'_>,
    service: &str,
    clusters: &[&str],
    instances: &[&str],
) -> Result<Option<AlarmSpec>, Problem> {
    if !settings.is_on("alertmanager_rollback", false)?
        || clusters.is_empty()
        || instances.is_empty()
    {
        return Ok(None);
    }
    let opted_in = r#"paasta_rollback_metric="true""#.to_owned();
    let of_service = format!("paasta_service={}", quoted(service));
    let filters = vec![vec![
        opted_in,
        of_service,
        one_of("paasta_cluster", clusters),
        one_of("paasta_instance", instances),
    ]];
    let usual = AlarmSpec::new("alertmanager", SourceKind::Alertmanager);
    Ok(Some(AlarmSpec {
        place: settings
            .node("alertmanager_rollback")
            .and_then(|node| node.place.clone()),
        filters,
        dry_run: settings.is_on("alertmanager_rollback_dry_run", false)?,
        pool: "alertmanager_rollback".to_owned(),
        check_interval: settings
            .get("alertmanager_poll_interval_s", alarms::whole_span)?
            .unwrap_or(usual.check_interval),
        ..usual
    }))
}

fn quoted(value: &str) -> String {
    format!("\"{}\"", value.replace('\\', r"\\").replace('"', "\\\""))
}

/// Alertmanager anchors a regular expression at both ends.
fn one_of(label: &str, names: &[&str]) -> String {
    let escape = |c: char| {
        if r"\.+*?()|[]{}^$".contains(c) {
            format!("\\{c}")
        } else {
            c.to_string()
        }
    };
    let mut literals: Vec<String> = names
        .iter()
        .map(|name| name.chars().map(escape).collect())
        .collect();
    literals.sort();
    literals.dedup();
    format!("{label}=~{}", quoted(&literals.join("|")))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{Overrides, yaml};

    fn parsed(text: &str) -> Node {
        yaml::parse("rollback-eu.yaml", text.as_bytes()).unwrap()
    }

    #[test]
    fn a_rollback_file_gives_an_alarm_for_each_bounded_condition() {
        let file = "allowed_failing_queries: 1\nrollback_window_s: 120\ncheck_interval_s: 10\nenable_slo_rollback: true\nconditions:
  prometheus: [{query: 'e{a}', upper_bound: 0.5, lower_bound: null}, {query: up}]
  signalfx: [{query: data('x').publish(), lower_bound: 1, dry_run: true}]
  splunk: [{query: error, upper_bound: 0}, {query: '| stats count', query_type: number, upper_bound: 9}]";
        let (found, notices) = from_rollback_file("eu", &parsed(file)).unwrap();
        let essence: Vec<_> = found
            .iter()
            .map(|alarm| (alarm.name.as_str(), alarm.dry_run, alarm.counts_rows))
            .collect();
        let expected = [
            ("eu/prometheus-1", false, false),
            ("eu/signalfx-1", true, false),
            ("eu/splunk-1", false, true),
            ("eu/splunk-2", false, false),
        ];
        assert_eq!(essence, expected);
        let first = &found[0];
        assert_eq!(
            (first.query.as_str(), first.bounds, &first.server),
            (
                "e{a}",
                Bounds {
                    lower: None,
                    upper: Some(0.5)
                },
                &None
            )
        );
        assert_eq!(
            (
                first.allowed_failing,
                first.rollback_window.as_secs(),
                first.check_interval.as_secs()
            ),
            (1, 120, 10)
        );
        assert_eq!(
            notices
                .iter()
                .map(|notice| notice.place.as_ref().unwrap().line)
                .collect::<Vec<_>>(),
            [4, 6]
        );
    }

    #[test]
    fn a_fault_in_a_rollback_file_has_its_line() {
        let error = |text| {
            from_rollback_file("eu", &parsed(text))
                .unwrap_err()
                .to_string()
        };
        assert_eq!(
            error("conditions:\n  promethus: []"),
            "rollback-eu.yaml:2: unknown key `promethus`"
        );
        assert_eq!(
            error("conditions:\n  splunk:\n  - upper_bound: 1"),
            "rollback-eu.yaml:3: this condition has no `query`"
        );
        assert_eq!(from_rollback_file("eu", &parsed("")), Ok((vec![], vec![])));
    }

    #[test]
    fn the_alertmanager_keys_match_the_services_instances_to_the_letter() {
        let alarm = |keys| {
            let (overrides, step) = (Overrides::default(), parsed(keys));
            let settings = Settings {
                overrides: &overrides,
                layers: vec![&step],
            };
            from_alertmanager_keys(&settings, "shop", &["us", "eu", "us"], &["main", "a.b"])
                .unwrap()
        };
        assert_eq!(alarm("alertmanager_rollback_dry_run: true"), None);
        let on = alarm("{alertmanager_rollback: true, alertmanager_rollback_dry_run: true, alertmanager_poll_interval_s: 45}").unwrap();
        assert_eq!(
            (on.dry_run, on.check_interval.as_secs(), on.server),
            (true, 45, None)
        );
        let opted_in = r#"paasta_rollback_metric="true""#;
        assert_eq!(
            on.filters[0],
            [
                opted_in,
                r#"paasta_service="shop""#,
                r#"paasta_cluster=~"eu|us""#,
                r#"paasta_instance=~"a\\.b|main""#
            ]
        );
    }
}
