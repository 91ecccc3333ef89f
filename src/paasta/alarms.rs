//! The alarms of soa-configs. Those files name no servers, so the environment does.

use serde::Deserialize;

use crate::config::alarms::{self, AlarmSpec, Bounds, SourceKind};
use crate::config::de::{Dialect, Reader};
use crate::config::keys::{PacingKeys, QueryType, StepKeys};
use crate::config::limits;
use crate::config::values::{Located, Text};
use crate::config::yaml::Node;
use crate::domain::Problem;

const ROLLBACK_YAML: Dialect = Dialect {
    aliases: &[],
    inert: &[
        ("RollbackFile", &["enable_slo_rollback"]),
        ("SplunkCondition", &["label"]),
    ],
    safeguards: &[(
        "enable_slo_rollback",
        "replace it with an alarm in deploy.yaml that has `allowed_bad_percent`",
    )],
    misplaced: |_| None,
};

#[derive(Default, Deserialize)]
struct RollbackFile {
    #[serde(default)]
    conditions: Conditions,
    #[serde(rename = "*")]
    pacing: PacingKeys,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Conditions {
    prometheus: Vec<Located<Condition>>,
    signalfx: Vec<Located<Condition>>,
    splunk: Vec<Located<SplunkCondition>>,
}

#[derive(Deserialize)]
struct Condition {
    query: Option<Text>,
    lower_bound: Option<f64>,
    upper_bound: Option<f64>,
    dry_run: Option<bool>,
}

#[derive(Deserialize)]
struct SplunkCondition {
    query_type: Option<QueryType>,
    #[serde(rename = "*")]
    condition: Condition,
}

/// The alarms of `rollback-<cluster>.yaml`, and notices. PaaSTA has no variables, so queries stay
/// as they are.
pub fn from_rollback_file(
    cluster: &str,
    root: &Node,
) -> Result<(Vec<AlarmSpec>, Vec<Problem>), Problem> {
    let reader = Reader::new(&ROLLBACK_YAML);
    let RollbackFile { conditions, pacing } = reader.read(root);
    let mut notices = reader.finish_with_first()?;
    let mut found = Vec::new();
    let mut add =
        |kind: SourceKind, number: usize, condition: &Condition, query_type, node: &Node| {
            node.within(limits::ALARMS, found.len() + 1)?;
            let Some(query) = &condition.query else {
                return Err(node.problem(
                    "this condition has no `query`",
                    "add one that gives a number",
                ));
            };
            let bounds = Bounds {
                lower: condition.lower_bound,
                upper: condition.upper_bound,
            };
            let alarm = AlarmSpec::new(format!("{cluster}/{}-{number}", kind.key()), kind)
                .bounded(bounds, query_type, node)?
                .paced(&PacingKeys::default(), &pacing)?;
            if bounds == Bounds::default() {
                notices.push(node.problem(
                    "this condition has no bound, so it is not watched",
                    "add `upper_bound` or `lower_bound`",
                ));
            } else {
                found.push(AlarmSpec {
                    query: query.text()?.to_owned(),
                    dry_run: condition.dry_run.unwrap_or(false),
                    pool: format!("rollback-{cluster}"),
                    ..alarm
                });
            }
            Ok(())
        };
    for (kind, list) in [
        (SourceKind::Prometheus, &conditions.prometheus),
        (SourceKind::SignalFx, &conditions.signalfx),
    ] {
        for (number, Located { value, node, .. }) in (1..).zip(list) {
            add(kind, number, value, None, node)?;
        }
    }
    for (number, Located { value, node, .. }) in (1..).zip(&conditions.splunk) {
        add(
            SourceKind::Splunk,
            number,
            &value.condition,
            value.query_type,
            node,
        )?;
    }
    Ok((found, notices))
}

/// The alarm of `alertmanager_rollback`.
pub fn from_alertmanager_keys(
    settings: &StepKeys,
    service: &str,
    clusters: &[&str],
    instances: &[&str],
) -> Result<Option<AlarmSpec>, Problem> {
    let Some(switch) = &settings.alertmanager_rollback else {
        return Ok(None);
    };
    if !switch.value || clusters.is_empty() || instances.is_empty() {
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
        place: switch.node.place.clone(),
        filters,
        dry_run: settings.alertmanager_rollback_dry_run.unwrap_or(false),
        pool: "alertmanager_rollback".to_owned(),
        check_interval: settings
            .alertmanager_poll_interval_s
            .as_ref()
            .map_or(Ok(usual.check_interval), alarms::whole_span)?,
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
    use crate::config::settings::Settings;
    use crate::config::{Overrides, yaml};

    fn parsed(text: &str) -> Node {
        yaml::parse("rollback-eu.yaml", text.as_bytes()).unwrap()
    }

    #[test]
    fn a_rollback_file_gives_an_alarm_for_each_bounded_condition() {
        let file = "allowed_failing_queries: 1
rollback_window_s: 120
check_interval_s: 10
enable_slo_rollback: false
conditions:
  prometheus: [{query: 'e{a}', upper_bound: 0.5, lower_bound: null}, {query: up}]
  signalfx: [{query: data('x').publish(), lower_bound: 1, dry_run: true}]
  splunk: [{query: error, upper_bound: 0},
    {query: '| stats count', query_type: number, upper_bound: 9}]";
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
            let settings = Settings::read(&Overrides::default(), &[&parsed(keys)]).unwrap();
            from_alertmanager_keys(&settings, "shop", &["us", "eu", "us"], &["main", "a.b"])
                .unwrap()
        };
        assert_eq!(alarm("alertmanager_rollback_dry_run: true"), None);
        let on = alarm(
            "{alertmanager_rollback: true, alertmanager_rollback_dry_run: true, \
             alertmanager_poll_interval_s: 45}",
        )
        .unwrap();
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
