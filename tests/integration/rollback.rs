//! Rollbacks on a real cluster, under races and signals.

use serde_json::json;

use crate::support::lab::{HELD, IDLE, Space, admin_token, kubeconfig, with};
use crate::support::proxy::Proxy;
use crate::support::{Project, until};

/// A first version that mfd has deployed and verified.
fn serving(defaults: &str, shape: &[(&str, serde_json::Value)]) -> (Space, Project, String) {
    let (space, project) = (Space::new(), Project::new());
    let mut pipeline = space.pipeline(&format!("auto_rollback: true, {defaults}"));
    let good = space.release_of(&project, "healthy");
    let workload = with(space.web(&good), shape);
    pipeline = pipeline.replace(
        "deployment/",
        &format!("{}/", workload["kind"].as_str().unwrap()),
    );
    project.write("deploy.yaml", pipeline);
    space.apply(&workload);
    project
        .mfd("deploy --auto-certify-delay 0")
        .run()
        .ends(0, "deployed");
    (space, project, good)
}

#[test]
#[ignore = "needs the lab"]
fn a_crashing_commit_is_rolled_back_with_its_log_in_the_report() {
    let (space, project, good) = serving("", &[]);
    let bad = space.release_of(&project, "crash");
    let run = project
        .mfd("deploy")
        .run()
        .ends(1, "rolled-back/crash-loop")
        .says(&format!("Live now: {} (1/1 ready)", &good[..7]));
    assert!(run.summary.contains("DATABASE_URL is not set"));
    assert_eq!(space.serving(), [good.as_str()]);
    assert_eq!(project.marks("prod"), [good.clone(), bad.clone(), good]);
    assert_eq!(
        (
            project.tagged("prod", "-rollback"),
            project.refs("refs/mfd/deploy/shop/prod/verified").len()
        ),
        (vec![bad], 2)
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_cancelled_action_stops_at_once_and_its_post_step_rolls_back() {
    let (space, project, good) = serving("", &[]);
    let (bad, github) = (space.release_of(&project, HELD), project.github());
    let main = project
        .action("action", &github, &bad)
        .spawn()
        .until_it_says("waiting up to");
    until("a Deployment", || {
        github
            .deployments()
            .first()
            .is_some_and(|deployment| deployment["statuses"][0].is_object())
    });
    let main = main.signal("INT").finish().ends(1, "cancelled/cancelled");
    assert_eq!(project.marks("prod").last(), Some(&bad));

    let post = project
        .action("action post", &github, &bad)
        .after(&main)
        .run()
        .ends(1, "rolled-back/cancelled");
    assert!(post.summary.contains("Rolled back"));
    assert_eq!(
        (space.serving(), project.marks("prod")),
        (vec![good.clone()], vec![good.clone(), bad, good])
    );
    let (checks, deployments) = (github.check_runs(), github.deployments());
    assert_eq!(
        (checks.len(), &checks[0]["status"], deployments.len()),
        (1, &json!("completed"), 1)
    );
    assert_eq!(
        deployments[0]["statuses"]
            .as_array()
            .unwrap()
            .iter()
            .filter(|status| status["state"] == "failure")
            .count(),
        1
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_post_step_leaves_a_newer_runs_work_alone() {
    let (space, project, _) = serving("", &[]);
    let bad = space.release_of(&project, HELD);
    let main = project
        .mfd("action")
        .input("commit", &bad)
        .spawn()
        .until_it_says("waiting up to")
        .signal("KILL")
        .finish();
    let newer = space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(0, "deployed");
    project
        .mfd("action post")
        .input("commit", &bad)
        .after(&main)
        .run()
        .ends(1, "superseded/cancelled");
    assert_eq!(
        (space.serving(), project.marks("prod").pop()),
        (vec![newer.clone()], Some(newer))
    );
}

#[test]
#[ignore = "needs the lab"]
fn ctrl_c_rolls_back_in_place_and_a_second_one_leaves_at_once() {
    let (space, project, good) = serving("", &[("/spec/strategy/type", json!("Recreate"))]);
    space.release_of(&project, HELD);
    project
        .mfd("deploy")
        .spawn()
        .until_it_says("waiting up to")
        .signal("INT")
        .finish()
        .ends(1, "rolled-back/cancelled");
    assert_eq!(space.serving(), [good.as_str()]);

    space.release_of(&project, HELD);
    space.kubectl("create quota none --hard=pods=0");
    let run = project
        .mfd("deploy --fail-after 10m")
        .spawn()
        .until_it_says("new pods are refused")
        .signal("INT");
    run.until_it_says(&format!("waiting up to 30m for {}", &good[..7]))
        .signal("INT")
        .finish()
        .ends(1, "cancelled/cancelled");
}

#[test]
#[ignore = "needs the lab"]
fn after_a_kill_a_rerun_converges_and_still_knows_the_last_good() {
    let (space, project, good) = serving("", &[]);
    let next = space.release_of(&project, HELD);
    project
        .mfd("deploy")
        .spawn()
        .until_it_says("waiting up to")
        .signal("KILL")
        .finish();
    let rerun = project
        .mfd("deploy")
        .env("GITHUB_RUN_ATTEMPT", "2")
        .spawn()
        .until_it_says("waiting up to");
    space.release(&next);
    assert_eq!(
        rerun.finish().ends(0, "deployed").outputs["previous-commit"],
        good
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_first_run_restores_the_image_that_it_found() {
    let (space, project) = (Space::new(), Project::new());
    project.write(
        "deploy.yaml",
        space.pipeline("auto_rollback: true, settle: 3"),
    );
    let found = space.image("by-hand", "healthy");
    let label = "/spec/template/metadata/labels/app.kubernetes.io~1version";
    space.serve(&with(
        space.web("by-hand"),
        &[("APP/readinessProbe", json!(null)), (label, json!("1.4.2"))],
    ));
    let bad = space.release_of(&project, "crash");
    let run = project
        .mfd("deploy --settle 10")
        .run()
        .ends(1, "rolled-back/crash-loop");
    assert_eq!(
        (
            &run.outputs["previous-image"],
            &*run.outputs["previous-commit"]
        ),
        (&found, "")
    );
    assert_eq!(
        (space.serving(), project.marks("prod")),
        (vec!["by-hand".to_owned()], vec![bad])
    );
    assert_eq!(space.get("deploy/web").pointer(label).unwrap(), "1.4.2");
    assert!(
        project
            .refs("refs/mfd/deploy/shop/prod/verified")
            .is_empty()
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_rollback_that_fails_says_what_is_live() {
    let (space, project, good) = serving(
        "",
        &[
            ("/spec/strategy/type", json!("Recreate")),
            ("APP/imagePullPolicy", json!("Always")),
        ],
    );
    space.image(&good, "echo the schema has moved on; exit 1");
    space.release_of(&project, "crash");
    let run = project
        .mfd("deploy")
        .run()
        .ends(1, "rollback-failed/crash-loop")
        .says("DATABASE_URL")
        .says("the schema has moved on");
    run.says(&format!("Live now: {} (0/1 ready)", &good[..7]))
        .says("did not complete");
}

#[test]
#[ignore = "needs the lab"]
fn of_two_overlapping_bad_runs_the_later_restores_the_good_version() {
    std::thread::scope(|scope| {
        for strategy in ["RollingUpdate", "Recreate"] {
            scope.spawn(move || {
                let (space, project, v1) = serving("", &[("/spec/strategy/type", json!(strategy))]);
                let v2 = space.release_of(&project, HELD);
                let second = project
                    .mfd("deploy")
                    .spawn()
                    .until_it_says("readiness probe");
                let v3 = space.release_of(&project, "crash");
                project
                    .mfd("deploy")
                    .run()
                    .ends(1, "rolled-back/crash-loop");
                second.finish().ends(1, "superseded/replaced");
                assert_eq!(
                    (space.serving(), project.marks("prod")),
                    (vec![v1.clone()], vec![v1.clone(), v2, v3, v1])
                );
            });
        }
    });
}

#[test]
#[ignore = "needs the lab"]
fn a_version_that_is_still_on_trial_is_not_the_last_good() {
    let (space, project, v1) = serving("", &[]);
    space.release_of(&project, "healthy");
    let second = project
        .mfd("deploy --auto-certify-delay 10m")
        .spawn()
        .until_it_says("certifying in");
    space.release_of(&project, "crash");
    project
        .mfd("deploy")
        .run()
        .ends(1, "rolled-back/crash-loop");
    second.finish().ends(1, "superseded/replaced");
    assert_eq!(space.serving(), [v1]);
}

#[test]
#[ignore = "needs the lab"]
fn after_twenty_racing_runs_the_cluster_runs_the_newest_mark() {
    let (space, project, _) = serving("", &[]);
    let commits: Vec<String> = (0..20)
        .map(|_| space.release_of(&project, "healthy"))
        .collect();
    let runs: Vec<_> = commits
        .iter()
        .map(|commit| project.mfd(&format!("deploy --force -c {commit}")).spawn())
        .collect();
    let verdicts: Vec<String> = runs.into_iter().map(|run| run.finish().verdict()).collect();
    let marks = project.marks("prod");
    let newest = marks.last().unwrap();
    assert_eq!((marks.len(), space.serving()), (21, vec![newest.clone()]));
    assert_eq!(
        verdicts[commits.iter().position(|commit| commit == newest).unwrap()],
        "deployed"
    );
    assert!(
        verdicts
            .iter()
            .all(|verdict| ["deployed", "superseded/replaced"].contains(&verdict.as_str())),
        "{verdicts:?}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn crashes_during_the_certify_delay_count() {
    let (space, project, good) = serving(
        "auto_certify_delay: 10m",
        &[
            ("POD/volumes", json!([{"name": "v", "emptyDir": {}}])),
            (
                "APP/volumeMounts",
                json!([{"name": "v", "mountPath": "/v"}]),
            ),
        ],
    );
    let bad = space.release_of(
        &project,
        "touch /tmp/ready; until [ -f /v/poison ]; do sleep 1; done; sleep 2; echo leaked; exit 1",
    );
    let run = project
        .mfd("deploy")
        .spawn()
        .until_it_says("certifying in 10m");
    space.in_pod(&bad, "touch /v/poison");
    run.finish()
        .ends(1, "rolled-back/crash-loop")
        .says("leaked");
    assert_eq!(space.serving(), [good]);
}

#[test]
#[ignore = "needs the lab"]
fn a_statefulset_stuck_on_its_broken_pod_is_named_with_the_command_that_frees_it() {
    let (space, project, good) = serving("", &[("/kind", json!("StatefulSet"))]);
    space.release_of(&project, "crash");
    let command = format!("kubectl --context lab -n {} delete pod web-0", space.name);
    let run = project
        .mfd("deploy")
        .spawn()
        .until_it_says("stuck on the old pod web-0")
        .until_it_says(&command);
    space.kubectl("delete pod web-0");
    run.finish().ends(1, "rolled-back/crash-loop");
    assert_eq!(space.serving(), [good]);
}

#[test]
#[ignore = "needs the lab"]
fn a_refused_rollback_mark_still_restores_the_workload() {
    let (space, project, good) = serving("", &[]);
    space.release_of(&project, HELD);
    let run = project.mfd("deploy").spawn().until_it_says("waiting up to");
    project.refuse("*");
    run.signal("TERM")
        .finish()
        .ends(1, "rolled-back/cancelled")
        .says("the rollback has no mark");
    assert_eq!(space.serving(), [good]);
}

#[test]
#[ignore = "needs the lab"]
fn a_run_that_goes_blind_never_rolls_back() {
    let (space, project, _) = serving("", &[]);
    let (next, proxy) = (space.release_of(&project, HELD), Proxy::start());
    let run = project.mfd("deploy --blind-timeout 2").env(
        "KUBECONFIG",
        kubeconfig(&[("lab", proxy.port)], &json!({"token": admin_token()})),
    );
    let run = run.spawn().until_it_says("readiness probe");
    proxy.go_down();
    run.finish()
        .ends(2, "unknown/cluster-unreachable")
        .says("Not rolled back");
    assert_eq!(project.marks("prod").pop(), Some(next));
}

#[test]
#[ignore = "needs the lab"]
fn a_digest_comes_back_from_the_tags_alone() {
    let (space, project) = (Space::new(), Project::new());
    project.write(
        "deploy.yaml",
        space.pipeline("").replace(":{sha}", "@{digest}"),
    );
    space.apply(&space.web("none"));
    let mut digests = Vec::new();
    for build in ["one", "two"] {
        space.image(build, &format!("echo {build}; touch /tmp/ready; {IDLE}"));
        let url = format!("http://127.0.0.1:5000/v2/{}/manifests/{build}", space.name);
        let header = [
            "-sI",
            "-o/dev/null",
            "-w%header{docker-content-digest}",
            "-HAccept: application/vnd.oci.image.manifest.v1+json",
            &url,
        ];
        digests.push(crate::support::output_of(
            std::process::Command::new("curl").args(header),
            "",
        ));
        project.commit();
        project
            .mfd(&format!(
                "deploy --verify-image-exists --digest {}",
                digests.last().unwrap()
            ))
            .run()
            .ends(0, "deployed");
    }
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert_eq!(space.serving(), [digests[0].trim_start_matches("sha256:")]);
}

#[test]
#[ignore = "needs the lab"]
fn without_an_apply_a_rollback_moves_the_mark_and_waits_for_whatever_follows_it() {
    let (space, project, good) = serving("", &[]);
    let bad = space.release_of(&project, "crash");
    let run = project
        .mfd("deploy --apply none")
        .spawn()
        .until_it_says("a rollback only moves the tag")
        .until_it_says("expected");
    space.apply(&space.web(&bad));
    until("the rollback's mark", || project.marks("prod").len() == 3);
    space.apply(&space.web(&good));
    run.finish().ends(1, "rolled-back/crash-loop");
}

#[test]
#[ignore = "needs the lab"]
fn claims_tell_images_that_name_no_commit_and_a_rollback_by_hand_outlasts_a_refused_mark() {
    let (space, project, first) = serving("", &[]);
    let deploy = |tag: &str, behaviour: &str| {
        let commit = project.commit();
        (
            project
                .mfd(&format!("deploy --image {}", space.image(tag, behaviour)))
                .run(),
            commit,
        )
    };
    let ((_, second), (_, third)) = (deploy("build-2", "healthy"), deploy("build-3", "healthy"));
    let again = format!(
        "deploy -c {third} --image {}",
        space.image("rebuilt", "crash")
    );
    project.mfd(&again).run().ends(1, "rolled-back/crash-loop");
    deploy("build-4", "crash")
        .0
        .ends(1, "rolled-back/crash-loop");
    assert_eq!(
        (space.serving(), project.marks("prod").pop()),
        (vec!["build-3".to_owned()], Some(third.clone()))
    );

    project
        .mfd("rollback -l prod --previous --hold --context nope")
        .run()
        .ends(2, "invalid");
    assert!(project.refs("refs/mfd/deploy/shop/prod/hold").is_empty());
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert_eq!(
        (space.serving(), project.marks("prod").pop()),
        (vec!["build-2".to_owned()], Some(second.clone()))
    );

    project
        .mfd(&format!(
            "rollback -l prod --image {}:build-2",
            space.repository()
        ))
        .run()
        .ends(0, "deployed");
    assert!(!project.tagged("prod", "-rollback").contains(&second));
    project
        .mfd(&format!(
            "rollback -l prod --hold --image {}:build-3",
            space.repository()
        ))
        .run()
        .ends(0, "deployed");
    project
        .mfd(&format!("deploy -c {second}"))
        .run()
        .ends(1, "refused/on-hold");
    project.refuse("*-deploy");
    project
        .mfd(&format!("rollback -l prod -c {first}"))
        .run()
        .ends(0, "deployed")
        .says("the rollback has no mark");
    assert_eq!(space.serving(), [first]);
}

#[test]
#[ignore = "needs the lab"]
fn a_post_step_with_no_credentials_still_marks_and_a_cancel_is_never_ignored() {
    let (space, project, good) = serving("ignore_failure: true", &[]);
    space.release_of(&project, HELD);
    let main = project
        .mfd("action")
        .spawn()
        .until_it_says("waiting up to")
        .signal("INT")
        .finish()
        .ends(1, "cancelled/cancelled");
    let post = project
        .mfd("action post")
        .env("KUBECONFIG", "gone")
        .after(&main)
        .run()
        .ends(1, "rollback-failed/cancelled");
    assert_eq!(
        (
            project.marks("prod").pop(),
            post.suggestion("Undo").contains(&good)
        ),
        (Some(good), true)
    );
}
