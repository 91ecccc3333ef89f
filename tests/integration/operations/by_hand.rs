use serde_json::Value;

use super::*;
use crate::support::lab::{IDLE, with};
use crate::support::release::*;

#[test]
#[ignore = "needs the lab"]
fn a_rollback_undoes_the_version_and_not_what_people_did_since() {
    let space = Space::new();
    let project = settings_project(&space, "wait_for_deployment: false");
    let worker = with(
        space.workload("Deployment", "worker", "none"),
        &[("/spec/replicas", json!(1))],
    );
    let pod = with(
        worker["spec"]["template"].clone(),
        &[("/spec/restartPolicy", json!("Never"))],
    );
    let spec = json!({
        "schedule": "0 0 1 1 *",
        "suspend": false,
        "jobTemplate": {"spec": {"template": pod}},
    });
    put(&project, "worker", &worker);
    put(
        &project,
        "report",
        &with(
            object("CronJob", "report", "spec", spec),
            &[("/apiVersion", json!("batch/v1"))],
        ),
    );
    let release = |colour, password| {
        put(&project, "settings", &config("settings", colour));
        put(
            &project,
            "db",
            &object("Secret", "db", "stringData", json!({"password": password})),
        );
        marked(&project, "deploy")
    };
    let first = release("red", "leaked");
    release("blue", "rotated");
    space.kubectl("scale deploy/worker --replicas=0");
    space.kubectl(r#"patch cronjob/report -p {"spec":{"suspend":true}}"#);
    let state = || -> Value {
        let fields = [
            ("cm/settings", "/data/colour"),
            ("secret/db", "/data/password"),
            ("deploy/worker", "/spec/replicas"),
            ("cronjob/report", "/spec/suspend"),
        ];
        fields
            .iter()
            .map(|(name, field)| space.get(name).pointer(field).unwrap().clone())
            .collect()
    };

    let refs = project.refs("refs/");
    project
        .mfd("rollback -l prod --previous --hold --dry-run")
        .run()
        .exits(0)
        .says("red")
        .says("deployment/worker stays scaled to zero");
    assert_eq!(
        (project.refs("refs/"), state()),
        (refs, json!(["blue", "cm90YXRlZA==", 0, true]))
    );

    let run = project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "marked")
        .says("secret/db keeps its newer value of password")
        .never_says("rotated");
    assert_eq!(run.result["steps"][0]["kept"].as_array().unwrap().len(), 3);
    assert_eq!(state(), json!(["red", "cm90YXRlZA==", 0, true]));
    project.mfd("status").run().says("in-sync");

    project
        .mfd(&format!("rollback -l prod -c {first} --exact"))
        .run()
        .ends(0, "marked");
    assert_eq!(state(), json!(["red", "bGVha2Vk", 1, false]));
}

#[test]
fn previous_undoes_one_version_and_only_where_it_is_live() {
    let project = marking("[{step: prod, parallel: [{step: eu}, {step: us}]}]");
    let commits = [(); 3].map(|()| marked(&project, "deploy"));
    project
        .mfd("rollback -l eu --previous")
        .run()
        .ends(0, "marked");
    let run = project
        .mfd("rollback -l prod --previous --hold")
        .run()
        .ends(0, "marked");
    assert_eq!(run.step_outcomes(), ["skipped", "marked"]);
    for group in ["eu", "us"] {
        assert_eq!(project.marks(group)[3..], commits[1..2]);
        project
            .mfd(&format!("status -l {group}"))
            .run()
            .says("on hold");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_block_that_asks_for_it_keeps_a_version_everywhere_or_nowhere() {
    let space = Space::new();
    let project = pipeline(
        &space,
        &["eu", "us"],
        "[{on_failure: roll-back-all, parallel: [{step: eu}, {step: us}]}]",
    );
    let good = space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(0, "deployed");

    let script = format!("case $(hostname) in eu-*) exit 3;; esac; touch /tmp/ready; {IDLE}");
    let bad = space.release_of(&project, &script);
    let run = project
        .mfd("deploy")
        .run()
        .ends(1, "rolled-back/crash-loop");
    assert_eq!(run.result["steps"][1]["cause"], "block-failed");
    assert_eq!(run.step_outcomes(), ["rolled-back"; 2]);
    assert_eq!(
        (tag_of(&space, "eu"), tag_of(&space, "us")),
        (good.clone(), good)
    );
    assert_eq!(project.tagged("us", "-rollback"), [bad]);
}

#[test]
fn a_rollback_does_not_take_a_group_to_a_version_that_only_another_has_had() {
    let project = marking("[{step: staging}, {step: prod}]");
    marked(&project, "deploy");
    let staged = marked(&project, "deploy --step staging");
    project
        .mfd(&format!("rollback -a -c {staged}"))
        .run()
        .ends(1, "refused")
        .says("never marked for prod");
}
