//! `deployed` names a commit, so the release must hold it.

use super::*;

#[test]
#[ignore = "needs the lab"]
fn the_release_gets_the_commits_image_and_wait_and_status_look_at_its_objects() {
    let space = Space::new();
    let project = project_for(&space, "");
    deploy(&project, &[config("settings", "green")])
        .ends(2, "invalid")
        .says("image: false");
    let placeholder = with(
        idle_web(&space, "latest"),
        &[(
            "POD/initContainers",
            json!([{"name": "a", "image": "${IMAGE}"}]),
        )],
    );
    deploy(&project, &[placeholder])
        .ends(2, "invalid")
        .says("placeholder");

    let passing = with(
        job("passing", true),
        &[("/spec/ttlSecondsAfterFinished", json!(3600))],
    );
    let commit = ship(
        &project,
        &[
            idle_web(&space, "latest"),
            config("settings", "green"),
            passing,
        ],
    );
    project.mfd("deploy").run().ends(0, "deployed");
    assert_eq!(tag_of_web(&space), commit);
    space.kubectl("delete job/passing");
    project.mfd("status").run().says("in-sync");
    project.mfd("wait -l prod").run().ends(0, "deployed");

    for (change, said) in [
        (
            r#"patch cm/settings -p {"data":{"colour":"red"}}"#,
            "changed since",
        ),
        ("delete cm/settings", "does not exist"),
    ] {
        space.kubectl(change);
        project.mfd("status").run().says("out-of-sync").says(said);
        project
            .mfd("wait -l prod")
            .run()
            .ends(1, "failed/never-arrived")
            .says("configmap/settings");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_release_that_stopped_halfway_is_not_vouched_for() {
    let space = Space::new();
    let project = settings_project(&space, "");
    deploy(&project, &[config("settings", "green")]).ends(0, "deployed");
    let migration = annotated(
        job("migrate", false),
        &[
            ("helm.sh/hook", "pre-upgrade"),
            ("helm.sh/hook-delete-policy", "hook-failed"),
        ],
    );
    deploy(&project, &[config("settings", "red"), migration]).ends(1, "failed/job-failed");
    crate::support::until("the failed hook goes", || !space.has("job/migrate"));
    project
        .mfd("status")
        .run()
        .says("out-of-sync")
        .says("never applied");
    project
        .mfd("wait -l prod --timeout 1")
        .run()
        .ends(1, "timed-out/never-arrived");
}

#[test]
#[ignore = "needs the lab"]
fn tracked_files_come_from_the_commit_and_untracked_ones_from_the_checkout() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let commit = |colour: &str, only_here: &str| {
        put(&project, "settings", &config("settings", colour));
        put(&project, only_here, &config(only_here, colour));
        project.git("add -A k8s");
        project.commit()
    };
    let earlier = commit("green", "removed");
    drop_file(&project, "removed");
    commit("red", "added");
    put(&project, "generated", &config("generated", "blue"));
    let line = format!("deploy --commit {earlier}");
    project.mfd(&line).run().ends(0, "deployed");
    assert_eq!(colour(&space, "settings"), "green");
    assert_eq!(
        ["cm/removed", "cm/added", "cm/generated"].map(|name| space.has(name)),
        [true, false, true]
    );
    assert_eq!(
        project.git("status --short k8s"),
        "?? k8s/generated.yaml.j2"
    );

    put(&project, "settings", &config("settings", "edited"));
    project
        .mfd(&line)
        .run()
        .ends(2, "invalid")
        .says("has edits to k8s/settings");
    project.git(&format!(
        "clone -q --depth 1 file://{} ../shallow",
        project.remote.display()
    ));
    std::fs::copy(
        project.folder.join("deploy.yaml"),
        project.folder.join("../shallow/deploy.yaml"),
    )
    .unwrap();
    project
        .mfd(&format!("{line} --config ../shallow"))
        .run()
        .ends(2, "invalid")
        .says("does not have");
}

#[test]
fn a_template_of_another_tool_is_refused_with_the_remedy() {
    let project = Project::with(
        "pipeline: [{step: prod, apply: manifests, manifests: [k8s/], targets: [{namespace: a}]}]",
    );
    project.write("k8s/web.yml.erb", "kind: <%= kind %>");
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(2, "invalid")
        .says("does not render ERB")
        .says("krane render");
}

#[test]
fn a_build_needs_its_commit() {
    let project = Project::new();
    for flag in [
        "-i 7".to_owned(),
        format!("--digest sha256:{}", "0".repeat(64)),
    ] {
        project
            .mfd(&format!("wait deployment/web {flag}"))
            .run()
            .ends(2, "invalid")
            .says("no commit is given");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_moving_tag_vouches_for_no_commit() {
    let space = Space::new();
    let project = Project::with(&space.pipeline(""));
    space.apply(&idle_web(&space, "latest"));
    let flags = format!(
        "--commit {} --image {}:latest",
        project.commit(),
        space.repository()
    );
    for command in ["wait -l prod --mark=false", "deploy"] {
        project
            .mfd(&format!("{command} {flags}"))
            .run()
            .ends(2, "invalid")
            .says("--digest");
    }
}

#[test]
#[cfg(target_os = "linux")]
fn an_answer_that_cannot_be_written_is_no_success() {
    let full = std::fs::File::create("/dev/full").unwrap();
    let run = std::process::Command::new(env!("CARGO_BIN_EXE_mfd"))
        .arg("schema")
        .env_clear()
        .stdout(full)
        .output()
        .unwrap();
    assert_eq!(run.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&run.stderr).contains("cannot write standard output"));
}

#[test]
#[ignore = "needs the lab"]
fn new_settings_roll_their_readers_and_so_does_their_rollback() {
    let space = Space::new();
    let project = settings_project(&space, "auto_rollback: true, settle: 1");
    space.image(
        "fixed",
        &format!(
            "test $colour = red && exit 1; touch /tmp/ready /tmp/$colour; {}",
            crate::support::lab::IDLE
        ),
    );
    let web = with(
        space.web("fixed"),
        &[(
            "APP/envFrom",
            json!([{"configMapRef": {"name": "settings"}}]),
        )],
    );
    for colour in ["green", "blue"] {
        deploy(&project, &[web.clone(), config("settings", colour)]).ends(0, "deployed");
    }
    space.in_pod("fixed", "test -f /tmp/blue");
    deploy(&project, &[web, config("settings", "red")]).ends(1, "rolled-back/crash-loop");
    space.in_pod("fixed", "test -f /tmp/blue");
}

#[test]
#[ignore = "needs the lab"]
fn a_version_that_ran_no_pod_or_failed_is_not_gone_back_to_even_if_the_remote_takes_only_tags() {
    let space = Space::new();
    let project = Project::with(&space.pipeline("settle: 1"));
    project.refuse("refs/mfd/*");
    let good = space.release_of(&project, "healthy");
    space.apply(&space.web(&good));
    project.mfd("deploy").run().ends(0, "deployed");
    space.kubectl("scale deploy/web --replicas 0");
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    project.mfd("history").run().says("applied");
    for _ in 0..2 {
        project.commit();
        project
            .mfd("deploy --require-pods")
            .run()
            .ends(1, "failed/no-pods");
    }
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert_eq!(tag_of_web(&space), good);
}
