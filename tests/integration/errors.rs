//! Bad input gets its cause and its remedy, and changes nothing.

use crate::support::Project;

const KUBECONFIG: &str = "clusters: \
    [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\ncontexts: \
    [{name: prod-eu, context: {cluster: c}}]\n";
const PIPELINE: &str = "pipeline:\n  - {step: staging, wait_for_deployment: false}\n  - step: \
    prod\n    targets:\n      - {context: prod-ue, workloads: deploy/web}\n";

#[track_caller]
fn assert_refuses(project: &Project, line: &str, says: &[&str]) {
    let run = project
        .mfd(line)
        .env("KUBECONFIG", KUBECONFIG)
        .run()
        .ends(2, "invalid");
    says.iter().fold(run, |run, text| run.says(text));
    assert_eq!(project.refs("refs/"), ["refs/heads/main"]);
}

#[test]
fn a_broken_file_names_its_line() {
    let project = Project::with("pipeline:\n  - step: prod\n    timout: 5m\n    warn: lots\n");
    project.commit();
    assert_refuses(
        &project,
        "deploy",
        &[
            "deploy.yaml:3: unknown key `timout`",
            "did you mean `timeout`?",
            "deploy.yaml:4: warn is `lots`",
        ],
    );
    project.write("deploy.yaml", "pipeline:\n\t- step: prod\n");
    assert_refuses(
        &project,
        "deploy",
        &[
            "deploy.yaml:2: this is not valid YAML",
            "indent with spaces",
        ],
    );
}

#[test]
fn an_unknown_step_names_the_nearest() {
    let project = Project::with(PIPELINE);
    project.commit();
    for line in [
        "deploy --step stagin",
        "deploy --from stagin",
        "mark -l stagin",
    ] {
        assert_refuses(
            &project,
            line,
            &[
                "the pipeline has no step `stagin`",
                "did you mean `staging`?",
            ],
        );
    }
}

#[test]
fn a_commit_that_the_remote_lacks_is_not_pushed_for_the_user() {
    let project = Project::with(PIPELINE);
    project.commit();
    let local = project.commit_locally();
    assert_refuses(
        &project,
        "deploy --step staging",
        &[&format!("has no commit {local}"), "push it first"],
    );
    assert_refuses(
        &project,
        "deploy --commit main",
        &["`main` is not a commit", "git rev-parse"],
    );
}

#[test]
fn an_unknown_context_in_a_later_step_stops_the_first() {
    let project = Project::with(PIPELINE);
    project.commit();
    assert_refuses(
        &project,
        "deploy",
        &[
            "deploy.yaml:5: the kubeconfig has no context `prod-ue`",
            "did you mean `prod-eu`?",
            "Nothing was changed.",
        ],
    );
}

#[test]
fn a_step_with_nothing_to_wait_for_is_never_green() {
    let project = Project::with("pipeline:\n  - step: prod\n");
    project.commit();
    assert_refuses(
        &project,
        "deploy",
        &["deploy.yaml:2: step prod has no target to wait for"],
    );
    assert_refuses(&project, "wait --current", &["nothing to wait for"]);
    assert_refuses(
        &project,
        "wait --current web",
        &["write KIND/NAME, such as deployment/web"],
    );
    assert_refuses(
        &project,
        "wait --current configmap/web",
        &["cannot be judged"],
    );
    assert_refuses(
        &project,
        "wait --current deploy/web --timeout soon",
        &["--timeout is `soon`", "90s, 10m"],
    );
}

#[test]
fn a_result_file_that_cannot_be_written_is_found_out_first() {
    let project = Project::with(PIPELINE);
    project.commit();
    assert_refuses(
        &project,
        "deploy --step staging --result-file deploy.yaml/result.json",
        &["cannot write"],
    );
}

#[test]
fn a_cluster_that_never_answers_is_unknown_and_nothing_is_marked() {
    let project = Project::with(&PIPELINE.replace("prod-ue", "prod-eu"));
    project.commit();
    project
        .mfd("deploy --blind-timeout 1")
        .env("KUBECONFIG", KUBECONFIG)
        .run()
        .ends(2, "unknown/cluster-unreachable")
        .says("cannot list deployments");
    assert_eq!(project.refs("refs/"), ["refs/heads/main"]);
}

#[test]
fn a_flag_that_a_command_cannot_obey_is_refused() {
    let project = Project::with("service: shop\npipeline: [{step: prod, targets: {selector: a}}]");
    project.commit();
    for (line, flag) in [
        ("wait deploy/web", "--auto-rollback"),
        ("wait deploy/web", "--apply=image"),
        ("wait deploy/web", "--mark"),
        ("wait -l prod", "--wait-for-deployment=false"),
        ("wait -l prod", "--verify-image-exists"),
        ("wait -l prod", "--keep-marks=3"),
        ("restart deploy/web", "--auto-rollback"),
        ("restart deploy/web", "--apply=image"),
        ("rollback -l prod --previous", "--auto-rollback"),
    ] {
        let run = project
            .mfd(&format!("{line} {flag}"))
            .run()
            .ends(2, "invalid");
        run.says(flag.split('=').next().unwrap())
            .says("cannot be obeyed");
    }
}
