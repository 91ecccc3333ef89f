use crate::config::{DeployFile, Request, Step};
use crate::domain::{Commit, Operation, Problem, Version};

const ERRORS: &str = "name: errors, prometheus: 'http://prom.example', query: up, upper_bound: 1";

fn step(operation: Operation, defaults: &str, alarm: &str) -> Result<Step, String> {
    let text = format!(
        "service: shop\ndefaults: {{{defaults}}}\npipeline:\n- step: prod\n  targets: \
         {{selector: a}}\n  alarms:\n  - {{{alarm}}}\n"
    );
    let said = |problem: &Problem| format!("{problem} | {}", problem.help);
    let version = Commit::parse(&"a".repeat(40)).map(|commit| Version {
        commit,
        image_version: None,
        digest: None,
    });
    let file =
        DeployFile::parse("deploy.yaml", text.as_bytes()).map_err(|problems| said(&problems[0]))?;
    let plan = file
        .plan(&Request {
            operation,
            version,
            ..Request::default()
        })
        .map_err(|problem| said(&problem))?;
    Ok(plan.stages[0].steps[0].clone())
}

#[test]
fn variables_are_filled_in_and_promql_keeps_its_braces() {
    let written = ERRORS.replace(
        "up,",
        r#"'sum(e{job="{service}",v="{short_sha}",c=~"5.{2}"}) / sum(all{})',"#,
    );
    let alarm = step(Operation::Deploy, "", &written)
        .unwrap()
        .alarms
        .remove(0);
    assert_eq!(
        (alarm.query.as_str(), alarm.names_version),
        (
            r#"sum(e{job="shop",v="aaaaaaa",c=~"5.{2}"}) / sum(all{})"#,
            true
        )
    );
    assert_eq!(
        [&written, ERRORS].map(|alarm| step(Operation::Restart, "", alarm).unwrap().alarms.len()),
        [0, 1]
    );
    let alerts = step(
        Operation::Deploy,
        "",
        r#"name: a, alertmanager: 'http://am.example', filters: 'team="a, {step}"'"#,
    )
    .unwrap();
    assert_eq!(alerts.alarms[0].filters, [[r#"team="a, prod""#]]);
}

#[test]
fn alarms_set_the_certify_delay_except_where_they_are_off() {
    for (operation, defaults, alarms, seconds) in [
        (Operation::Deploy, "", 1, 600),
        (Operation::Mark, "rollback_window_s: 90", 1, 90),
        (
            Operation::Deploy,
            "rollback_window_s: 90, auto_certify_delay: 5",
            1,
            5,
        ),
        (Operation::Deploy, "wait_for_deployment: false", 0, 0),
        (Operation::Rollback, "", 0, 0),
        (Operation::Wait, "", 0, 0),
    ] {
        let step = step(operation, defaults, ERRORS).unwrap();
        assert_eq!(
            (step.alarms.len(), step.recovery.certify_delay.as_secs()),
            (alarms, seconds),
            "{operation:?} {defaults}"
        );
    }
}

#[test]
fn an_alarms_own_key_beats_the_steps() {
    let step = step(
        Operation::Deploy,
        "check_interval_s: 5, allowed_failing_queries: 2",
        &format!("{ERRORS}, check_interval_s: 1m"),
    );
    let alarm = step.unwrap().alarms.remove(0);
    assert_eq!(
        (alarm.check_interval.as_secs(), alarm.allowed_failing),
        (60, 2)
    );
}

#[test]
fn each_fault_has_its_line_and_a_remedy_and_shows_no_secret() {
    for (from, to, said) in [
        ("name: errors,", "", "has no `name`"),
        (
            "query: up",
            "query: up, splunk: 'http://s.example'",
            "exactly one source",
        ),
        ("query: up,", "", "has no `query`"),
        (", upper_bound: 1", "", "add `upper_bound` or `lower_bound`"),
        ("upper_bound", "uper_bound", "did you mean `upper_bound`?"),
        ("query: up", "query: up, lower_bound: 2", "swap them"),
        (
            "query: up",
            "query: up, window: 5m",
            "add `allowed_bad_percent`",
        ),
        (
            "query: up",
            "query: up, check_interval_s: 0",
            "at least a second",
        ),
        (
            "query: up",
            "query: up, username_env: U",
            "both `username_env` and `password_env`",
        ),
        (
            "query: up",
            "query: up, token_env: hunter2-x",
            "give the name alone",
        ),
        ("http://", "http://me:hunter2@", "holds credentials"),
        ("http://", "", "not a server's URL"),
        (
            "prometheus",
            "alertmanager",
            "`query` does not go with `alertmanager`",
        ),
        ("prometheus", "signalfx", "has no `token_env`"),
        (
            "prometheus",
            "allowed_bad_percent: 5, splunk",
            "add `query_type: number`",
        ),
    ] {
        let error = step(Operation::Deploy, "", &ERRORS.replace(from, to)).unwrap_err();
        assert!(
            error.starts_with("deploy.yaml:7: ")
                && error.contains(said)
                && !error.contains("hunter2"),
            "{error}"
        );
    }
}
