//! SIGKILL at every write, to the remote or to the cluster, and then a re-run.

use serde_json::json;

use super::trap::kill_at_writes;
use super::{Shop, idle_web, put, settings, task};
use crate::support::lab::with;
use crate::support::{Mfd, Run};

fn next_commit(shop: &Shop, line: &str) -> (Mfd, String) {
    let commit = shop.project.commit();
    (shop.mfd(line).input("commit", &commit), commit)
}

#[test]
#[ignore = "needs the lab"]
fn a_deploy_is_finished_by_a_rerun() {
    assert_eq!(kill_and_rerun(true), "claim+mark follow workload verified");
}

#[test]
#[ignore = "needs the lab"]
fn a_claim_that_was_pushed_alone_is_completed_by_a_rerun() {
    assert_eq!(kill_and_rerun(false), "claim mark follow workload verified");
}

/// Returns the kinds of the writes.
fn kill_and_rerun(takes_atomic_pushes: bool) -> String {
    let shop = Shop::with_image(0, "follow_ref: refs/heads/live");
    shop.project.on_remote(&format!(
        "config receive.advertiseAtomic {takes_atomic_pushes}"
    ));
    let rerun = |_: &Run, commit: &str, _: &str| {
        shop.mfd("deploy")
            .env("GITHUB_RUN_ATTEMPT", "2")
            .run()
            .ends(0, "deployed");
        assert_eq!(
            [shop.applied(), shop.project.on_remote("rev-parse live")],
            [commit, commit]
        );
        assert_eq!(
            shop.marks()
                .iter()
                .filter(|marked| *marked == commit)
                .count(),
            2,
            "one mark for each run"
        );
    };
    let kinds = kill_at_writes(&shop, 1.., || next_commit(&shop, "deploy"), rerun);
    assert!(shop.rolled_back().is_empty());
    kinds
}

#[test]
#[ignore = "needs the lab"]
fn the_post_step_undoes_a_deploy_unless_it_was_serving() {
    let shop = Shop::with_image(0, "follow_ref: refs/heads/live");
    // As on GitHub's API, so that the run is also killed between its claim and its mark.
    shop.project
        .on_remote("config receive.advertiseAtomic false");
    let post = |main: &Run, commit: &str, kind: &str| {
        let (verdict, live) = if kind == "verified" {
            ("cancelled/cancelled", commit)
        } else {
            ("rolled-back/cancelled", &*shop.first)
        };
        shop.mfd("action post")
            .input("commit", commit)
            .after(main)
            .run()
            .ends(1, verdict);
        assert_eq!(
            [shop.applied(), shop.project.on_remote("rev-parse live")],
            [live, live]
        );
        assert_eq!(
            shop.marks()
                .iter()
                .filter(|marked| *marked == commit)
                .count(),
            1
        );
    };
    assert_eq!(
        kill_at_writes(&shop, 1.., || next_commit(&shop, "action"), post),
        "claim mark follow workload verified"
    );
}

/// A re-run tries the bad commit again, or is refused once the rollback is applied. It never leaves
/// that commit in place.
fn rerun_of_bad(shop: &Shop, bad: &str, cause: &str) {
    let is_tagged = shop.rolled_back().iter().any(|tagged| tagged == bad);
    shop.mfd("deploy").run().ends(
        1,
        &if is_tagged {
            "refused/rolled-back-before".to_owned()
        } else {
            format!("rolled-back/{cause}")
        },
    );
    assert_eq!(
        (&shop.applied(), shop.rolled_back().pop().as_deref()),
        (&shop.first, Some(bad))
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_rerun_restores_the_good_image_wherever_a_rollback_was_cut_off() {
    let shop = Shop::with_image(1, "");
    let kinds = kill_at_writes(
        &shop,
        3..,
        || next_commit(&shop, "deploy"),
        |_, bad, _| rerun_of_bad(&shop, bad, "image-pull"),
    );
    assert_eq!(
        (kinds.as_str(), shop.space.serving()),
        ("claim+mark workload tag verified", vec![shop.first])
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_rerun_of_rollback_previous_goes_no_further_back_and_not_to_the_bad_version() {
    let shop = Shop::with_image(0, "");
    let start = || {
        let bad = shop.project.commit();
        shop.mfd("deploy").run().ends(0, "deployed");
        (shop.mfd("rollback -l prod --previous"), bad)
    };
    let rerun = |_: &Run, bad: &str, kind: &str| {
        // With its last write the rollback is complete, and another would rightly go further.
        if kind != "verified" {
            shop.mfd("rollback -l prod --previous")
                .run()
                .ends(0, "deployed");
        }
        assert_eq!(
            (
                &shop.applied(),
                shop.rolled_back()
                    .iter()
                    .filter(|tagged| *tagged == bad)
                    .count()
            ),
            (&shop.first, 1)
        );
    };
    assert_eq!(
        kill_at_writes(&shop, 1.., start, rerun),
        "claim+mark tag workload verified"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_release_is_finished_and_pruned_by_a_rerun() {
    let shop = Shop::with_manifests();
    // Each release drops the ConfigMap of the one before.
    put(
        &shop.project,
        "settings",
        &settings("settings-{{ short_sha }}"),
    );
    let rerun = |_: &Run, commit: &str, _: &str| {
        shop.mfd("deploy").run().ends(0, "deployed");
        let configs = shop
            .space
            .kubectl("get configmaps -o jsonpath={.items[*].data.commit}");
        assert_eq!([shop.applied(), configs], [commit, commit]);
    };
    let kinds = kill_at_writes(&shop, 2.., || next_commit(&shop, "deploy"), rerun);
    assert_eq!(
        kinds,
        "record config task task workload label config verified"
    );
    assert!(shop.rolled_back().is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_rerun_restores_the_good_release_wherever_a_rollback_was_cut_off() {
    let shop = Shop::with_manifests();
    std::fs::remove_file(shop.project.folder.join("k8s/migrate.yaml.j2")).unwrap();
    put(
        &shop.project,
        "web",
        &with(
            idle_web(&shop.space),
            &[
                ("/spec/replicas", json!(1)),
                ("POD/serviceAccountName", json!("absent")),
            ],
        ),
    );
    let rerun = |_: &Run, bad: &str, _: &str| {
        rerun_of_bad(&shop, bad, "pods-rejected");
        assert_eq!(
            shop.space.get("configmap/settings")["data"]["commit"],
            shop.first
        );
    };
    let kinds = kill_at_writes(&shop, 5.., || next_commit(&shop, "deploy"), rerun);
    assert_eq!(
        kinds,
        "claim+mark record config workload tag label verified"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_reruns_task_starts_only_when_that_of_the_killed_run_has_stopped() {
    let shop = Shop::with_manifests();
    let commit = shop.space.release_of(&shop.project, "healthy");
    put(
        &shop.project,
        "migrate",
        &task(1, "until test -f /tmp/ready; do sleep 1; done"),
    );
    let run = shop.mfd("deploy").spawn();
    shop.space.in_pod(&commit, "true");
    run.signal("KILL").finish();
    let earlier = shop.space.kubectl("get pods -o name");

    put(&shop.project, "migrate", &task(0, "true"));
    shop.mfd("deploy --timeout 2 --auto-rollback=false")
        .run()
        .ends(1, "timed-out/needs-pod-deletion")
        .says("job/migrate is still running");
    let rerun = shop.mfd("deploy").spawn().until_it_says("still running");
    shop.space.release(&commit);
    rerun.finish().ends(0, "deployed");
    assert!(!shop.space.has(&earlier));
}
