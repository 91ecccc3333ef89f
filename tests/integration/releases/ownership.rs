use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;

#[test]
#[ignore = "needs the lab"]
fn a_first_release_and_a_later_one_give_back_what_they_took_over() {
    let space = Space::new();
    let project = project_for(&space, "auto_rollback: true");
    space.apply(&idle_web(&space, "theirs"));
    space.apply(&config("by-hand", "theirs"));
    let web = idle_web(&space, "latest");
    let labels = json!({"app": "other"});
    let changes = [
        ("/spec/selector/matchLabels", labels.clone()),
        ("/spec/template/metadata/labels", labels),
    ];
    let replaced = annotated(with(web.clone(), &changes), &[("mfd/replace", "true")]);
    let bad = [
        replaced,
        config("by-hand", "ours"),
        config("new", "red"),
        job("fails", false),
    ];
    deploy(&project, &bad).ends(1, "rolled-back/job-failed");
    assert_eq!(
        [tag_of_web(&space), colour(&space, "by-hand")],
        ["theirs", "theirs"]
    );
    assert!(!space.has("cm/new"));
    assert!(
        !space
            .get("cm/by-hand --show-managed-fields")
            .to_string()
            .contains("mfd")
    );

    deploy(&project, std::slice::from_ref(&web)).ends(0, "deployed");
    deploy(&project, &bad).ends(1, "rolled-back/job-failed");
    deploy(&project, &[web]).ends(0, "deployed");
    assert_eq!(colour(&space, "by-hand"), "theirs");
}

#[test]
#[ignore = "needs the lab"]
fn a_shared_object_goes_when_its_last_owner_drops_it() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let release = |service: &str, names: &[&str]| {
        ship(
            &project,
            &Vec::from_iter(names.iter().map(|name| config(name, "green"))),
        );
        project
            .mfd(&format!("deploy -s {service}"))
            .run()
            .ends(0, "deployed");
        space.has("cm/shared")
    };
    release("billing", &["billing", "shared"]);
    release("shop", &["shop", "shared"]);
    assert_eq!(
        [release("billing", &["billing"]), release("shop", &["shop"])],
        [true, false]
    );
}

#[test]
#[ignore = "needs the lab"]
fn values_that_another_owner_left_behind_are_drift() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let release = |service: &str, objects: &[Value]| {
        ship(&project, objects);
        project
            .mfd(&format!("deploy -s {service}"))
            .run()
            .ends(0, "deployed");
    };
    release("billing", &[config("shared", "green")]);
    release("shop", &[config("shared", "red")]);
    release("shop", &[config("shop", "red")]);
    let status = || project.mfd("status -s billing").run();
    status()
        .never_says("in-sync")
        .says("configmap/shared (it has been changed since)");

    release("billing", &[config("shared", "green")]);
    assert_eq!(colour(&space, "shared"), "green");
    status().exits(0).says("in-sync");
}

#[test]
#[ignore = "needs the lab"]
fn a_release_that_lost_its_label_is_still_the_way_back() {
    let space = Space::new();
    let project = settings_project(&space, "auto_rollback: true");
    deploy(&project, &[config("settings", "green")]).ends(0, "deployed");
    deploy(&project, &[config("settings", "blue")]).ends(0, "deployed");
    let records = space.kubectl("get secrets -l mfd/good -o name");
    space.kubectl(&format!(
        "label {} mfd/good-",
        records.lines().last().unwrap()
    ));
    deploy(&project, &[config("settings", "red"), job("fails", false)])
        .ends(1, "rolled-back/job-failed");
    assert_eq!(colour(&space, "settings"), "blue");
}

#[test]
#[ignore = "needs the lab"]
fn a_release_too_large_for_one_secret_rolls_back() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let noise = || String::from_iter(std::iter::repeat_with(fastrand::alphanumeric).take(800_000));
    let first = noise();
    deploy(&project, &[config("a", &first), config("b", &noise())]).ends(0, "deployed");
    assert!(space.has("secrets -l mfd/release-part-of"));
    deploy(&project, &[config("a", "red")]).ends(0, "deployed");
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert!(colour(&space, "a") == first && space.has("cm/b"));
}

#[test]
#[ignore = "needs the lab"]
fn a_record_in_format_1_rolls_back_and_prunes() {
    let space = Space::new();
    let project = settings_project(&space, "auto_rollback: true");
    let stored: Value =
        serde_json::from_str(include_str!("../../fixtures/release-format-1.json")).unwrap();
    crate::support::output_of(
        std::process::Command::new("kubectl").args([
            "-n",
            &space.name,
            "apply",
            "--server-side",
            "--field-manager=mfd",
            "-f",
            "-",
        ]),
        &stored.to_string(),
    );
    // The record's commit is not this repository's.
    let deploy = |objects: &[Value]| {
        ship(&project, objects);
        project.mfd("deploy --mark=false").run()
    };
    deploy(&[config("settings", "red"), job("fails", false)]).ends(1, "rolled-back/job-failed");
    assert_eq!(colour(&space, "settings"), "green");
    space.kubectl("delete secrets -l mfd/release-of,!mfd/good");
    deploy(&[config("settings", "blue")])
        .ends(0, "deployed")
        .says("pruned configmap/dropped");
}

#[test]
#[ignore = "needs the lab"]
fn an_apps_rollback_keeps_the_present_registry_login() {
    let space = Space::new();
    let pipeline = space
        .pipeline("port: 80, healthcheck: {}, replicas: 0, processes: {worker: sleep}")
        .replace("apply: image", "apply: app");
    let project = Project::with(&pipeline.replace(", workloads: [deployment/web]", ""));
    let login = |password: &str| BASE64_STANDARD.encode(format!("ci:{password}"));
    for password in ["revoked-password", "present-password"] {
        let logins = json!({"auths": {"127.0.0.1:5000": {"auth": login(password)}}});
        let file = project.write("../docker/config.json", logins.to_string());
        project.commit();
        project
            .mfd("deploy")
            .env("DOCKER_CONFIG", file.parent().unwrap())
            .run()
            .ends(0, "deployed");
    }
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    let stored = space.get("secret/shop-registry")["data"][".dockerconfigjson"].take();
    let stored =
        String::from_utf8(BASE64_STANDARD.decode(stored.as_str().unwrap()).unwrap()).unwrap();
    assert!(stored.contains(&login("present-password")));
}

#[test]
#[ignore = "needs the lab"]
fn an_object_goes_to_another_namespace_only_if_the_step_lists_it() {
    let (space, other) = (Space::new(), Space::new());
    let there = |object| with(object, &[("/metadata/namespace", json!(other.name))]);
    let both = |colour| {
        vec![
            config("settings", "green"),
            there(config("settings", colour)),
        ]
    };
    deploy(&settings_project(&space, ""), &both("blue"))
        .ends(2, "invalid")
        .says("`namespaces`");

    let project = settings_project(
        &space,
        &format!("auto_rollback: true, namespaces: [{}]", other.name),
    );
    deploy(&project, &[there(job("a", true))]).ends(0, "deployed");
    assert_eq!([space.has("job/a"), other.has("job/a")], [false, true]);
    deploy(&project, &both("blue")).ends(0, "deployed");
    deploy(&project, &[both("red"), vec![job("fails", false)]].concat())
        .ends(1, "rolled-back/job-failed");
    assert_eq!(
        [colour(&space, "settings"), colour(&other, "settings")],
        ["green", "blue"]
    );
    deploy(&project, &[config("settings", "green")]).ends(0, "deployed");
    assert_eq!(
        [space.has("cm/settings"), other.has("cm/settings")],
        [true, false]
    );
}
