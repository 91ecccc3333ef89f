//! Marks, check runs and Deployments, against the fake GitHub.

use std::process::Command;
use std::time::Duration;

use serde_json::json;

use crate::support::github::{Fault, TOKEN};
use crate::support::lab::{HELD, Space};
use crate::support::{Project, output_of, until};

const PIPELINE: &str = "service: shop\nproduction_deploy_group: prod\npipeline:\n  - step: \
    prod\n    wait_for_deployment: false\n    environment_url: https://shop.example\n";

#[test]
fn a_step_needs_no_git_and_leaves_a_mark_a_check_run_and_a_deployment() {
    let project = Project::with(PIPELINE);
    project.on_remote(&format!(
        "tag deploy/shop/prod-20250101T000000-deploy {}",
        project.commit()
    ));
    let (commit, github) = (project.commit(), project.github());
    github.expect_spaced_writes();
    let run = project
        .action("action", &github, &commit)
        .env("PATH", "/nowhere")
        .input("verbose", "true")
        .run()
        .ends(0, "marked")
        .never_says(TOKEN);
    assert_eq!(
        (project.marks("prod").pop(), project.refs("refs/mfd/").len()),
        (Some(commit.clone()), 1)
    );
    assert!(
        run.summary.contains("1 commit by Test Author")
            && run.summary.contains("mfd rollback -l prod"),
        "{}",
        run.summary
    );

    let check = &github.check_runs()[0];
    assert_eq!(
        (&check["name"], &check["conclusion"], &check["head_sha"]),
        (&json!("mfd: shop prod"), &json!("success"), &json!(commit))
    );
    assert_eq!(
        (
            &check["annotations"][0]["path"],
            &check["annotations"][0]["start_line"]
        ),
        (&json!("deploy.yaml"), &json!(4))
    );
    let deployment = &github.deployments()[0];
    assert_eq!(
        (
            &deployment["environment"],
            &deployment["production_environment"]
        ),
        (&json!("prod"), &json!(true))
    );
    let status = deployment["statuses"]
        .as_array()
        .unwrap()
        .iter()
        .find(|status| status["state"] == "success")
        .unwrap();
    assert_eq!(
        (&status["environment_url"], &status["log_url"]),
        (
            &json!("https://shop.example"),
            &json!("https://github.example/acme/shop/actions/runs/42")
        )
    );
}

#[test]
fn lost_replies_server_errors_and_rate_limits_make_nothing_twice() {
    let project = Project::with(PIPELINE);
    let (commit, github) = (project.commit(), project.github());
    github.inject("GET", "matching-refs", 2, Fault::Status(502));
    github.inject("POST", "git/tags", 1, Fault::RateLimit { retry_after: 2 });
    for (method, path, times) in [
        ("POST", "git/refs", 2),
        ("POST", "check-runs", 1),
        ("PATCH", "check-runs", 1),
        ("POST", "deployments", 1),
    ] {
        github.inject(method, path, times, Fault::LoseReply);
    }
    project
        .action("action", &github, &commit)
        .run()
        .ends(0, "marked");
    assert_eq!(
        (
            project.marks("prod"),
            github.deployments().len(),
            github.check_runs().len()
        ),
        (vec![commit], 1, 1)
    );
    assert_eq!(
        github.check_runs()[0]["annotations"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
fn a_missing_optional_permission_is_one_warning_that_names_it() {
    let project = Project::with(
        "defaults: {wait_for_deployment: false}\npipeline: [{step: staging}, {step: prod}]\n",
    );
    let (commit, github) = (project.commit(), project.github());
    ["checks", "deployments"]
        .iter()
        .for_each(|permission| github.deny(permission));
    let run = project
        .action("action", &github, &commit)
        .run()
        .ends(0, "marked");
    assert_eq!(
        ["`checks: write`", "`deployments: write`"]
            .map(|permission| run.log.matches(permission).count()),
        [1, 1]
    );

    github.deny("contents");
    project
        .action("action", &github, &commit)
        .run()
        .ends(1, "mark-failed")
        .says("grant this job `contents: write`");
}

#[test]
fn a_ruleset_against_claims_has_them_kept_as_tags() {
    let project = Project::with(PIPELINE);
    let (commit, github) = (project.commit(), project.github());
    github.refuse_refs("refs/mfd/");
    project
        .action("action", &github, &commit)
        .run()
        .ends(0, "marked")
        .never_says("warning:");
    assert_eq!(
        project
            .refs("refs/tags/")
            .iter()
            .filter(|name| name.contains("prod.mfd/after/"))
            .count(),
        1
    );
    assert_eq!(project.marks("prod"), [commit]);
}

#[test]
fn reports_that_hang_change_no_verdict() {
    let project = Project::with(PIPELINE);
    let (commit, github) = (project.commit(), project.github());
    github.inject(
        "POST",
        "check-runs",
        1,
        Fault::Delay(Duration::from_secs(25)),
    );
    project
        .action("action", &github, &commit)
        .run()
        .ends(0, "marked")
        .says("GitHub is not taking reports");
}

#[test]
fn a_broken_file_is_annotated_on_its_lines_in_batches() {
    let project = Project::with(&format!(
        "pipeline:\n  - step: prod\n{}",
        (0..60)
            .map(|n| format!("    key{n}: 1\n"))
            .collect::<String>()
    ));
    let (commit, github) = (project.commit(), project.github());
    project
        .action("action", &github, &commit)
        .run()
        .ends(2, "invalid")
        .says("::error file=deploy.yaml,line=3,");
    let check = &github.check_runs()[0];
    assert_eq!(
        (
            &check["conclusion"],
            &check["annotations"][59]["start_line"],
            github.deployments().len()
        ),
        (&json!("failure"), &json!(62), 0)
    );
}

#[test]
fn the_guards_and_a_rollback_work_through_the_api() {
    let project = Project::with(PIPELINE);
    let (old, new, github) = (project.commit(), project.commit(), project.github());
    let action = |commit: &str| {
        project
            .action("action", &github, commit)
            .input("github-deployment", "false")
            .input("follow-ref", "refs/heads/live")
    };
    action(&"f".repeat(40))
        .input("dry-run", "true")
        .env("GITHUB_SHA", &old)
        .input("commit", &"f".repeat(40))
        .run()
        .ends(2, "invalid")
        .says("acme/shop has no commit");
    [&old, &new]
        .iter()
        .for_each(|commit| _ = action(commit).run().ends(0, "marked"));
    action(&old).run().ends(1, "refused/older-commit");
    action(&new)
        .input("command", "rollback")
        .input("step", "prod")
        .input("previous", "true")
        .input("hold", "true")
        .run()
        .ends(0, "marked");
    action(&new)
        .run()
        .ends(1, "refused/on-hold")
        .says("octocat");
    project
        .action("action", &github, &new)
        .input("command", "unhold")
        .input("deploy-group", "prod")
        .run()
        .exits(0);
    assert_eq!(
        (
            project.on_remote("rev-parse live"),
            project.tagged("prod", "-rollback"),
            github.deployments().len()
        ),
        (old, vec![new], 0)
    );
}

#[test]
fn an_app_replaces_the_token_and_renews_its_own() {
    let project = Project::with(PIPELINE);
    let old = project.commit();
    project.write(".github/workflows/ci.yml", "on: push");
    project.git("add .github");
    let (_, github) = (project.commit(), project.github());
    project
        .action("action", &github, &old)
        .run()
        .ends(1, "mark-failed")
        .says("workflows: write");

    let key = output_of(Command::new("openssl").args(["genrsa", "2048"]), "");
    github.install_app(
        7,
        &output_of(Command::new("openssl").args(["rsa", "-pubout"]), &key),
        Duration::from_secs(20),
    );
    let as_app = |id| {
        project
            .action("action", &github, &old)
            .input("app-id", id)
            .input("app-key", &key)
            .input("verbose", "true")
            .run()
    };
    as_app("8").ends(1, "mark-failed").says("check app-id");
    as_app("7")
        .ends(0, "marked")
        .never_says(key.lines().nth(3).unwrap());
    assert!(github.tokens_minted() > 1);
}

#[test]
fn requests_go_through_the_proxy_of_the_environment() {
    let project = Project::with(PIPELINE);
    let (commit, github) = (project.commit(), project.github());
    let proxy = github.api_url().replace("/api/v3", "");
    project
        .action("action", &github, &commit)
        .env("GITHUB_API_URL", "http://ghes.invalid/api/v3")
        .env("HTTP_PROXY", proxy)
        .run()
        .ends(0, "marked");
}

#[test]
#[ignore = "needs the lab"]
fn the_check_run_shows_progress_the_warning_and_the_diagnosis_while_the_step_waits() {
    let (space, project) = (Space::new(), Project::new());
    project.write(
        "deploy.yaml",
        space.pipeline(
            "auto_rollback: true, timeout: 10m, warn: 1, time_before_first_diagnosis: \
            1, diagnosis_interval: 2",
        ),
    );
    project.on_remote(&format!(
        "tag deploy/shop/prod-20250101T000000-deploy {}",
        project.commit()
    ));
    project.write(".github/workflows/ci.yml", "on: push");
    project.git("add .github");
    space.apply(&space.web("none"));
    let (commit, github) = (space.release_of(&project, HELD), project.github());
    let run = project
        .action("action", &github, &commit)
        .spawn()
        .until_it_says("may not get its mark");
    let shows = |text: &&str| {
        github.check_runs().first().is_some_and(|check| {
            check["status"] == "in_progress" && check["output"].to_string().contains(text)
        })
    };
    until("the live report", || {
        ["0/1 ready", "timeout has passed", "waiting for database"]
            .iter()
            .all(shows)
    });
    until("a poll of the marks that costs nothing", || {
        github.requests().len() > github.quota_used() + 2
    });
    space.release(&commit);
    run.finish().ends(0, "deployed");
    assert_eq!(github.check_runs()[0]["conclusion"], "success");
}
