//! Alarms on a real cluster: with real Prometheus and Alertmanager, and with fakes of Splunk and
//! SignalFx.

use serde_json::{Value, json};

use crate::support::lab::{HELD, Space};
use crate::support::monitoring::Monitoring;
use crate::support::server::{Response, Server};
use crate::support::signalfx::{self, FakeSignalFx};
use crate::support::splunk::{self, FakeSplunk};
use crate::support::{Mfd, Project};

struct Shop {
    space: Space,
    project: Project,
    good: String,
}

impl Shop {
    fn serving() -> Self {
        let (space, project) = (Space::new(), Project::new());
        let good = space.release_of(&project, "healthy");
        space.serve(&space.web(&good));
        Self {
            space,
            project,
            good,
        }
    }

    fn release(&self, behaviour: &str) -> String {
        self.space.release_of(&self.project, behaviour)
    }

    fn deploy(&self, alarms: &[Value], flags: &str) -> Mfd {
        self.project.write(
            "deploy.yaml",
            self.space
                .pipeline(&format!("check_interval_s: 1, alarms: {}", json!(alarms))),
        );
        let mfd = self
            .project
            .mfd(&format!("deploy {flags}"))
            .env("SFX_TOKEN", signalfx::TOKEN);
        mfd.env("SPLUNK_USER", "ci")
            .env("SPLUNK_PASSWORD", splunk::PASSWORD)
    }
}

fn and(mut alarm: Value, more: Value) -> Value {
    alarm
        .as_object_mut()
        .unwrap()
        .extend(more.as_object().unwrap().clone());
    alarm
}

fn errors(monitoring: &Monitoring) -> Value {
    json!({
        "name": "errors",
        "prometheus": monitoring.prometheus(),
        "query": r#"error_ratio{job="{service}"}"#,
        "upper_bound": 0.1,
    })
}

fn alerts(monitoring: &Monitoring) -> Value {
    json!({
        "name": "alerts",
        "alertmanager": monitoring.alertmanager(),
        "filters": [r#"paasta_service="{service}""#, r#"job=~"shop|a\\.b""#],
    })
}

fn logs(splunk: &FakeSplunk) -> Value {
    json!({
        "name": "logs", "splunk": splunk.server.url, "query": "index=shop ERROR",
        "upper_bound": 120,
        "username_env": "SPLUNK_USER", "password_env": "SPLUNK_PASSWORD",
    })
}

fn signal(signalfx: &FakeSignalFx) -> Value {
    json!({
        "name": "signal",
        "signalfx": signalfx.server.url,
        "query": "data('errors').publish()",
        "upper_bound": 1,
        "token_env": "SFX_TOKEN",
    })
}

fn monitored(ratio: f64) -> (Shop, Monitoring) {
    let (monitoring, shop) = (Monitoring::start(), Shop::serving());
    monitoring.set_ratio(ratio);
    (shop, monitoring)
}

#[test]
#[ignore = "needs the lab"]
fn an_error_rate_that_rises_after_a_healthy_rollout_rolls_it_back() {
    let (shop, monitoring) = monitored(0.01);
    let bad = shop.release("healthy");
    let slo = and(
        errors(&monitoring),
        json!({"name": "slo", "window": 10, "allowed_bad_percent": 20}),
    );
    // With this allowance, it takes all three.
    let alarms = [errors(&monitoring), slo, alerts(&monitoring)]
        .map(|alarm| and(alarm, json!({"allowed_failing_queries": 2})));
    let run = shop
        .deploy(&alarms, "--auto-rollback --auto-rollback-delay 1")
        .spawn()
        .until_it_says("certifying in 10m");
    monitoring.set_ratio(0.5);
    let run = run
        .finish()
        .ends(1, "rolled-back/alarm")
        .says("Alarm errors: 0.01 before, 0.5 (failing) after; healthy is at most 0.1");
    let run = run
        .says("Alarm slo: 0% bad before")
        .says("1 new alert: HighErrors");
    assert!(
        run.summary
            .contains("| errors | 0.01 | 0.5 (failing) | at most 0.1 |")
    );
    let alarm = &run.result["steps"][0]["alarms"][0];
    assert_eq!(
        [&alarm["before"]["value"], &alarm["after"]["value"]],
        [0.01, 0.5]
    );
    assert_eq!(
        (
            shop.space.serving(),
            shop.project.tagged("prod", "-rollback")
        ),
        (vec![shop.good.clone()], vec![bad])
    );
}

#[test]
#[ignore = "needs the lab"]
fn an_error_rate_that_was_already_high_does_not() {
    let (shop, monitoring) = monitored(0.5);
    monitoring.until_it_alerts();
    let new = shop.release("healthy");
    let blank = |name, query| {
        let keys = json!({"name": name, "query": query, "on_no_data": "warn"});
        and(errors(&monitoring), keys)
    };
    let alarms = [
        errors(&monitoring),
        alerts(&monitoring),
        blank("typo", "eror_ratio"),
        blank("idle", "0/0"),
    ];
    let run = shop
        .deploy(
            &alarms,
            "--auto-rollback --auto-rollback-delay 0 --auto-certify-delay 2",
        )
        .run()
        .ends(0, "deployed");
    let run = run
        .says("warning: [prod] alarm errors is already failing, at 0.5")
        .says("does not count HighErrors: already firing");
    run.says("warning: [prod] alarm typo has no data (the query matches nothing)")
        .says("warning: [prod] alarm idle has no data (NaN)");
    assert_eq!(shop.space.serving(), [new]);
}

#[test]
#[ignore = "needs the lab"]
fn an_error_rate_that_recovers_inside_the_countdown_does_not() {
    let (shop, monitoring) = monitored(0.01);
    let new = shop.release(HELD);
    let run = shop.deploy(
        &[errors(&monitoring), alerts(&monitoring)],
        "--auto-rollback --auto-rollback-delay 10m --auto-certify-delay 1",
    );
    let run = run.spawn().until_it_says("waiting up to");
    monitoring.set_ratio(0.5);
    let run = run
        .until_it_says("alarm errors is failing")
        .until_it_says("alarm alerts is failing");
    shop.space.release(&new);
    let run = run.until_it_says("certifying in");
    monitoring.set_ratio(0.02);
    run.finish()
        .ends(0, "deployed")
        .says("the rollback is called off")
        .says("Alarm errors: 0.01 before, 0.02 after");
    assert_eq!(shop.project.marks("prod"), [new]);
}

#[test]
#[ignore = "needs the lab"]
fn a_bad_query_or_bad_credentials_mark_nothing() {
    let ((shop, monitoring), splunk, signalfx) =
        (monitored(0.01), FakeSplunk::start(), FakeSignalFx::start());
    shop.release("healthy");
    for (alarm, change, said) in [
        (
            errors(&monitoring),
            json!({"query": "rate(error_ratio"}),
            "parse error",
        ),
        (
            errors(&monitoring),
            json!({"prometheus": monitoring.alertmanager()}),
            "give the URL of the server itself",
        ),
        (
            errors(&monitoring),
            json!({"token_env": "UNSET"}),
            "needs the environment variable UNSET",
        ),
        (
            alerts(&monitoring),
            json!({"filters": r#"job=~"(""#}),
            "alertmanager answered 400",
        ),
        (
            logs(&splunk),
            json!({"query": "ERROR | stast"}),
            "Unknown search command 'stast'",
        ),
        (
            logs(&splunk),
            json!({"query": "ERROR | lookup x"}),
            "The lookup table does not exist",
        ),
        (
            logs(&splunk),
            json!({"query": "ERROR | stats count by status", "query_type": "number"}),
            "several numbers",
        ),
        (
            logs(&splunk),
            json!({"password_env": "SFX_TOKEN"}),
            "splunk answered 401",
        ),
        (
            signal(&signalfx),
            json!({"query": "data('errors'"}),
            "Syntax error",
        ),
        (
            signal(&signalfx),
            json!({"query": "data('errors')"}),
            "NO_PUBLISH",
        ),
        (
            signal(&signalfx),
            json!({"token_env": "SPLUNK_PASSWORD"}),
            "Invalid token ***",
        ),
    ] {
        shop.deploy(&[and(alarm, change)], "")
            .run()
            .ends(2, "invalid")
            .says("deploy.yaml:3")
            .says(said)
            .never_says(splunk::PASSWORD);
    }
    let strict = [and(signal(&signalfx), json!({"on_no_data": "fail"}))];
    signalfx.change(|state| state.aborts = true);
    shop.deploy(&strict, "")
        .run()
        .ends(1, "refused/alarm")
        .says("signalfx gave up");
    signalfx.change(|state| state.cuts_stream = true);
    shop.deploy(&strict, "")
        .run()
        .ends(1, "refused/alarm")
        .says("cut short");
    assert_eq!(
        (shop.project.refs("refs/tags"), shop.space.serving()),
        (vec![], vec![shop.good.clone()])
    );
}

#[test]
#[ignore = "needs the lab"]
fn splunk_and_signalfx_are_read_afresh_before_a_step_is_certified() {
    let (shop, splunk, signalfx) = (Shop::serving(), FakeSplunk::start(), FakeSignalFx::start());
    let new = shop.release(HELD);
    let number = |name, query| {
        and(
            logs(&splunk),
            json!({"name": name, "query": query, "query_type": "number"}),
        )
    };
    let slo = and(
        signal(&signalfx),
        json!({"name": "slo", "allowed_bad_percent": 25}),
    );
    let alarms = [
        logs(&splunk),
        number("count", "ERROR | stats count by host"),
        number("chart", "ERROR | timechart count"),
        signal(&signalfx),
        slo,
    ];
    let alarms = alarms.map(|alarm| {
        and(
            alarm,
            json!({"check_interval_s": "1h", "allowed_failing_queries": 4}),
        )
    });
    let run = shop
        .deploy(&alarms, "--auto-certify-delay 0 --auto-rollback-delay 0")
        .spawn()
        .until_it_says("waiting up to");
    splunk.change(|state| (state.errors, state.lacks_v2) = (150, true));
    signalfx.change(|state| state.points = vec![Some(0.0), Some(7.0), None]);
    shop.space.release(&new);
    let run = run
        .finish()
        .ends(1, "failed/alarm")
        .never_says(splunk::PASSWORD)
        .never_says(signalfx::TOKEN);
    let after: Vec<_> = run.result["steps"][0]["alarms"]
        .as_array()
        .unwrap()
        .iter()
        .map(|alarm| alarm["after"]["value"].clone())
        .collect();
    assert_eq!(after, [150.0, 150.0, 150.0, 7.0, 50.0]);
    assert_eq!(shop.space.serving(), [new]);
}

#[test]
#[ignore = "needs the lab"]
fn a_source_that_goes_down_warns_or_fails_and_a_dry_run_only_reports() {
    let (shop, splunk, signalfx) = (Shop::serving(), FakeSplunk::start(), FakeSignalFx::start());
    let new = shop.release(HELD);
    let alarms = [
        and(logs(&splunk), json!({"on_no_data": "warn"})),
        and(signal(&signalfx), json!({"dry_run": true})),
    ];
    let run = shop
        .deploy(&alarms, "--auto-certify-delay 0 --auto-rollback-delay 0")
        .spawn()
        .until_it_says("waiting up to");
    splunk.change(|state| state.is_down = true);
    signalfx.change(|state| state.points.push(Some(7.0)));
    shop.space.release(&new);
    run.finish()
        .ends(0, "deployed")
        .says("warning: [prod] alarm logs has no data (splunk answered 503")
        .says("not counted: a dry run");

    splunk.change(|state| state.is_down = false);
    shop.release("healthy");
    let run = shop
        .deploy(
            &[and(logs(&splunk), json!({"on_no_data": "fail"}))],
            "--auto-rollback-delay 0",
        )
        .spawn();
    let run = run.until_it_says("certifying in");
    splunk.change(|state| state.is_down = true);
    run.finish().ends(1, "failed/alarm");
}

#[test]
#[ignore = "needs the lab"]
fn a_token_does_not_follow_a_redirect_to_another_server() {
    let (shop, other) = (
        Shop::serving(),
        Server::start(|request| panic!("another server got {request:?}")),
    );
    let elsewhere = format!("{}/v2/signalflow/execute", other.url);
    let signalfx = Server::start(move |request| {
        Response::text(if request.path == "/moved" { 307 } else { 308 }, "").header(
            "location",
            if request.path == "/moved" {
                &elsewhere
            } else {
                "/moved"
            },
        )
    });
    let alarm = json!({
        "name": "signal",
        "signalfx": signalfx.url,
        "query": "q",
        "upper_bound": 1,
        "token_env": "SFX_TOKEN",
    });
    shop.release("healthy");
    shop.deploy(&[alarm], "")
        .run()
        .ends(2, "invalid")
        .says("signalfx answered 307")
        .says("give the URL of the server itself");
}

#[test]
#[ignore = "needs the lab"]
fn a_source_that_is_away_for_some_readings_and_then_answers_lets_a_good_version_pass() {
    let (shop, splunk) = (Shop::serving(), FakeSplunk::start());
    let new = shop.release(HELD);
    let run = shop
        .deploy(&[logs(&splunk)], "--auto-rollback --auto-certify-delay 0")
        .spawn()
        .until_it_says("waiting up to");
    splunk.change(|state| state.is_down = true);
    let run = run.until_it_says("alarm logs has no data");
    shop.space.release(&new);
    let run = run.until_it_says("certifying");
    splunk.change(|state| state.is_down = false);
    run.finish().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn a_version_that_its_alarm_never_saw_is_neither_certified_nor_rolled_back() {
    let shop = Shop::serving();
    let nothing = json!({"status": "success", "data": {"resultType": "vector", "result": []}});
    let server = Server::start(move |_| Response::json(200, nothing.clone()));
    let alarm = json!({"name": "typo", "prometheus": server.url, "query": "q", "upper_bound": 1});
    let new = shop.release("healthy");
    shop.deploy(
        &[alarm],
        "--auto-rollback --auto-certify-delay 0 --timeout 90",
    )
    .run()
    .ends(2, "unknown/alarm-unreadable")
    .says("no data (the query matches nothing) after");
    assert_eq!(shop.space.serving(), [new]);
}
