//! `mfd diff`. Helm's and Kustomize's are tested with those.

use serde_json::json;

use crate::support::Project;
use crate::support::lab::{Space, with};
use crate::support::release::*;

#[test]
#[ignore = "needs the lab"]
fn it_finds_nothing_after_a_deploy_and_something_after_a_change() {
    let space = Space::new();
    space.apply(&with(space.web("none"), &[("/spec/replicas", json!(0))]));
    let as_image = space.pipeline("");
    let as_app = space
        .pipeline("processes: {worker: run}, replicas: 0, port: 80, healthcheck: {}")
        .replace("apply: image", "apply: app")
        .replace(", workloads: [deployment/web]", "");
    for pipeline in [as_image, as_app] {
        let project = Project::with(&pipeline);
        project.commit();
        project.mfd("deploy").run().ends(0, "deployed");
        project
            .mfd("diff --exit-code")
            .run()
            .exits(0)
            .says("Step prod: no change");
        // It need not be pushed, and no guard stands in its way.
        project.mfd("hold -l prod").run().exits(0);
        let (next, refs) = (project.commit_locally(), project.refs("refs/"));
        let run = project.mfd("diff --exit-code").run().exits(1);
        assert!(
            run.stdout
                .lines()
                .any(|line| line.starts_with("+ ") && line.contains(&next))
        );
        assert!(run.summary.contains("```diff"));
        project.mfd("diff").run().exits(0);
        assert_eq!(project.refs("refs/"), refs);
        project
            .mfd("diff --exit-code -n no-such-namespace")
            .run()
            .exits(2);
    }
}

#[test]
#[ignore = "needs the lab"]
fn it_names_what_is_adopted_or_replaced_and_keeps_one_comment() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let frozen = |colour| {
        with(
            config("frozen", colour),
            &[
                ("/immutable", json!(true)),
                ("/metadata/annotations", json!({"mfd/replace": "true"})),
            ],
        )
    };
    put(&project, "frozen", &frozen("red"));
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    put(&project, "frozen", &frozen("blue"));
    space.apply(&config("theirs", "red"));

    let (commit, github) = (project.commit(), project.github());
    let event = project.write(
        "../event.json",
        json!({"pull_request": {"number": 7, "head": {"sha": commit}}}).to_string(),
    );
    let diff = |colour: &str| {
        put(&project, "theirs", &config("theirs", colour));
        let action = project
            .action("action", &github, &commit)
            .env("GITHUB_EVENT_NAME", "pull_request")
            .env("GITHUB_EVENT_PATH", &event);
        action
            .input("command", "diff")
            .input("comment", "true")
            .run()
            .exits(0)
    };
    diff("green")
        .says("configmap/frozen (replace)")
        .says("configmap/theirs (adopt)")
        .says("\u{1b}[32m+");
    let marker = github.comments()[0]["body"]
        .as_str()
        .unwrap()
        .lines()
        .next()
        .unwrap()
        .to_owned();
    github.comment_as_a_person("7", &marker);
    let long = "x".repeat(100_000);
    diff(&long).says(&long);
    let comments = github.comments();
    assert_eq!((comments.len(), &comments[1]["body"]), (2, &json!(marker)));
    assert!(
        comments[0]["body"]
            .as_str()
            .unwrap()
            .contains("cut for size")
    );
    assert_eq!(space.get("cm/theirs")["data"]["colour"], "red");
    project
        .mfd("diff --comment")
        .run()
        .ends(2, "invalid")
        .says("no pull request");
}
