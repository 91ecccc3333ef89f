use std::rc::Rc;
use std::time::Duration;

use super::Paasta;
use super::soa::SystemConfig;
use crate::config::{DeployFile, Plan, Request};
use crate::domain::Operation;

fn plan(text: &str, operation: Operation) -> Plan {
    let file = DeployFile::parse("deploy.yaml", text.as_bytes()).unwrap();
    let paasta = Paasta::new(None, SystemConfig::default(), &file, operation);
    let request = Request {
        operation,
        frontend: Some(Rc::new(paasta)),
        ..Request::default()
    };
    file.plan(&request).unwrap()
}

#[test]
fn paastas_command_has_paastas_defaults() {
    let text = "pipeline: [{step: a, auto_rollback: true, targets: {selector: a}}]";
    let defaults = |operation| {
        let step = plan(text, operation).stages[0].steps[0].clone();
        (
            step.timeout.as_secs(),
            step.criteria.arrival_timeout,
            step.recovery.certify_delay.as_secs(),
        )
    };
    assert_eq!(defaults(Operation::Mark), (10_800, None, 600));
    assert_eq!(
        defaults(Operation::Deploy),
        (1800, Some(Duration::from_secs(600)), 0)
    );
}

#[test]
fn a_paasta_file_is_valid_and_keeps_its_prefix() {
    let text = "allow_no_verify_deploy: false
pipeline:
  - step: itest
  - step: command-x
    command: make
  - step: dev.all
    confirmation_required: false
";
    let file = DeployFile::parse("deploy.yaml", text.as_bytes()).unwrap();
    assert_eq!(file.notices.len(), 3);
    let steps: Vec<_> = plan(text, Operation::Inspect)
        .steps()
        .map(|step| (step.group.to_string(), step.is_build))
        .collect();
    assert_eq!(
        steps,
        [
            ("paasta-itest".into(), true),
            ("paasta-command-x".into(), true),
            ("paasta-dev.all".into(), false)
        ]
    );
}

#[test]
fn a_name_alone_does_not_make_a_build_step_outside_paasta() {
    for text in [
        "pipeline: [{step: command-center, wait_for_deployment: false}]",
        "{service: shop, pipeline: [{step: command-center, wait_for_deployment: false}]}",
        "{service: shop, pipeline: [{step: security-check, wait_for_deployment: false}]}",
    ] {
        let plan = plan(text, Operation::Deploy);
        assert!(!plan.stages[0].steps[0].is_skipped(), "{text}");
    }
}

#[test]
fn paastas_system_files_are_merged_and_a_fault_has_its_line_and_no_value() {
    let read = |texts: &[&str]| {
        let files = texts
            .iter()
            .enumerate()
            .map(|(number, text)| (format!("{number}.json"), text.as_bytes().to_vec()));
        SystemConfig::parse(files)
            .map(|system| system.docker_registry)
            .map_err(|problem| problem.to_string())
    };
    let later =
        "\u{feff}{\"docker_registry\": \"b\",\r\n\"auto_config_instance_types_enabled\": null}";
    assert_eq!(
        read(&[r#"{"docker_registry": 1}"#, later]),
        Ok(Some("b".into()))
    );
    assert_eq!(
        read(&["{}", "{\n\"ldap_reader_password\": 1234}"]),
        Err("1.json:2: `ldap_reader_password` has a value of the wrong type".into())
    );
    assert_eq!(
        read(&["{\n\"a\": 1,\n}"]),
        Err("0.json:3: this is not a valid JSON object".into())
    );
}

#[test]
fn a_safeguard_that_mfd_cannot_obey_is_refused_wherever_it_stands() {
    for key in [
        "confirmation_required: true",
        "confirm_complete: true",
        "abandon_above_breakage_pct: 0",
        "complete_below_breakage_pct: 1",
        "deployment_steps: [{deploy_group: a, progress: 5}]",
    ] {
        for text in [
            format!("pipeline: [{{step: a, {key}}}]"),
            format!("pipeline: [{{parallel: [{{step: a, {key}}}]}}]"),
            format!("{{defaults: {{{key}}}, pipeline: [step: a]}}"),
        ] {
            let refusal = DeployFile::parse("deploy.yaml", text.as_bytes()).err();
            assert!(format!("{refusal:?}").contains("cannot obey"), "{text}");
        }
    }
}
