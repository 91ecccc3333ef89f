//! `mfd wait` on a real cluster: its reports, its limits, and its ways into the API server.

use serde_json::json;

use crate::support::lab::{HELD, Space, admin_token, kubeconfig, kubeconfig_as, with};
use crate::support::proxy::Proxy;
use crate::support::{Mfd, Project};

pub const OLD: &str = "aaaaaaa1";
pub const NEW: &str = "bbbbbbb2";

pub fn wait(space: &Space, line: &str) -> Mfd {
    Mfd::new(
        &std::env::temp_dir(),
        &format!(
            "wait -n {} --commit {NEW} --fail-after 1 {line}",
            space.name
        ),
    )
}

pub fn rolling_out(behaviour: &str) -> Space {
    let space = Space::new();
    space.image(NEW, behaviour);
    space.apply(&space.web(NEW));
    space
}

#[test]
#[ignore = "needs the lab"]
fn a_stuck_rollout_warns_once_is_diagnosed_and_times_out_with_the_command_that_waits_longer() {
    let space = rolling_out(HELD);
    space.in_pod(NEW, "true");
    // A busy kubelet's own events can be a minute late.
    let pod = json!({
        "kind": "Pod",
        "namespace": space.name,
        "uid": space.get("pods")["items"][0]["metadata"]["uid"],
    });
    for (name, time) in [
        ("earlier", "2020-01-01T00:00:00Z"),
        ("meanwhile", "2099-01-01T00:00:00Z"),
    ] {
        space.apply(
            &json!({"apiVersion": "v1", "kind": "Event", "metadata": {"name": name},
            "involvedObject": pod, "type": "Warning",
                            "reason": "Noted", "message": format!("{name} in the pod"),
                            "lastTimestamp": time}),
        );
    }
    let line = "deploy/web --timeout 8 --warn 50% --runbook https://wiki.example/stuck \
        --time-before-first-diagnosis 1";
    let run = wait(&space, line)
        .run()
        .ends(1, "timed-out/not-ready")
        .says("the step's timeout (8s) ran out")
        .says("Runbook: https://wiki.example/stuck");
    let run = run
        .says("diagnosis:")
        .says("Noted: meanwhile")
        .never_says("earlier in the pod")
        .says("> waiting for database");
    assert_eq!(
        run.log.matches("50% of the 8s timeout has passed").count(),
        1
    );
    assert!(run.suggestion("Wait longer").contains("--timeout 16s"));
    space.release(NEW);
    Mfd::new(
        &std::env::temp_dir(),
        &run.suggestion("Wait longer").replace("16s", "3m"),
    )
    .run()
    .ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn each_timeout_names_its_limit() {
    let space = rolling_out(HELD);
    wait(&space, "deploy/web --healthcheck-timeout 1")
        .run()
        .ends(1, "timed-out/not-ready")
        .says("healthcheck_timeout (1s) ran out");
    wait(&space, "deploy/absent --arrival-timeout 1")
        .run()
        .ends(1, "timed-out/never-arrived")
        .says("arrival_timeout (1s) ran out");
    space.kubectl("annotate deploy/web krane.shopify.io/timeout-override=PT1S");
    wait(&space, "deploy/web")
        .run()
        .ends(1, "timed-out/not-ready")
        .says("timeout-override annotation (1s)");
}

#[test]
#[ignore = "needs the lab"]
fn the_wait_is_for_the_commit_and_not_for_whatever_is_healthy() {
    let space = Space::new();
    space.image(OLD, "healthy");
    space.image(NEW, "healthy");
    space.serve(&space.web(OLD));
    Mfd::new(
        &std::env::temp_dir(),
        &format!("wait -n {} --current deploy/web", space.name),
    )
    .run()
    .ends(0, "deployed");
    let run = wait(&space, "deploy/web").spawn().until_it_says(&format!(
        "expected bbbbbbb, found {}:{OLD}",
        space.repository()
    ));
    space.apply(&space.web(NEW));
    run.finish().ends(0, "deployed");
    assert_eq!(space.serving(), [NEW]);
}

#[test]
#[ignore = "needs the lab"]
fn a_pull_request_waits_for_its_head_or_its_merge_commit() {
    let (space, project) = (rolling_out("healthy"), Project::new());
    for (head, merge) in [(NEW, OLD), (OLD, NEW)] {
        let event = project.write(
            "event.json",
            json!({"pull_request": {"head": {"sha": head}}}).to_string(),
        );
        let action = project
            .mfd("action")
            .input("command", "wait")
            .input("namespace", &space.name)
            .input("workloads", " deploy/web,\n");
        action
            .env("GITHUB_EVENT_NAME", "pull_request")
            .env("GITHUB_EVENT_PATH", event)
            .env("GITHUB_SHA", merge)
            .run()
            .ends(0, "deployed");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_hostile_log_stays_text_and_can_be_left_out() {
    let script = r"printf '::error::owned\n  ::add-mask::x\r::stop-commands::t\nx ##[error]owned\n\033[31m<img src=x>@everyone</pre>\n'; exit 1";
    let space = rolling_out(script);
    let run = wait(&space, "deploy/web")
        .env("GITHUB_ACTIONS", "true")
        .run()
        .ends(1, "failed/crash-loop")
        .says("owned");
    let commands: Vec<&str> = run
        .log
        .split(['\n', '\r'])
        .filter(|line| line.trim_start().starts_with("::"))
        .collect();
    assert!(
        commands.len() == 1 && commands[0].starts_with("::error title=FAILED"),
        "{commands:?}"
    );
    assert!(!run.log.contains("##[") && !run.log.contains('\x1b') && !run.summary.contains("<img"));
    space.kubectl("rollout restart deploy/web");
    wait(&space, "deploy/web --pod-logs=false")
        .run()
        .ends(1, "failed/crash-loop")
        .never_says("owned");
}

#[test]
#[ignore = "needs the lab"]
fn a_role_with_less_access_polls_or_is_told_what_it_lacks() {
    let space = rolling_out("crash");
    let as_role = |verbs, resources| {
        wait(&space, "deploy/web")
            .env(
                "KUBECONFIG",
                kubeconfig_as(&space.token_for(verbs, resources)),
            )
            .run()
    };
    as_role("get,list", "deployments,replicasets,pods")
        .ends(1, "failed/crash-loop")
        .says("mfd polls")
        .says("may not get pods/log")
        .says("may not list events");
    as_role("get,list,watch", "pods")
        .ends(2, "unknown/access-denied")
        .says("cannot get deployments");
    as_role("get", "deployments,replicasets,pods")
        .ends(2, "unknown/access-denied")
        .says("cannot list");
}

#[test]
#[ignore = "needs the lab"]
fn the_example_roles_are_enough() {
    let (space, project) = (Space::new(), Project::new());
    space.kubectl(&format!(
        "apply -f {}/examples/roles.yaml",
        env!("CARGO_MANIFEST_DIR")
    ));
    space.apply(&space.web(OLD));
    project.write("deploy.yaml", space.pipeline(""));
    let commit = space.release_of(&project, "crash");
    let deployer = kubeconfig_as(&space.token_of_role("mfd-apply-image"));
    project
        .mfd("deploy")
        .env("KUBECONFIG", deployer)
        .run()
        .ends(1, "failed/crash-loop")
        .says("DATABASE_URL")
        .never_says("Not shown");
    space.image(NEW, "healthy");
    space.apply(&space.web(NEW));
    wait(&space, "--selector team=shop")
        .env(
            "KUBECONFIG",
            kubeconfig_as(&space.token_of_role("mfd-wait")),
        )
        .run()
        .ends(0, "deployed")
        .never_says(&commit);
}

fn through(proxy: &Proxy, mfd: Mfd) -> Mfd {
    mfd.env(
        "KUBECONFIG",
        kubeconfig(&[("lab", proxy.port)], &json!({"token": admin_token()})),
    )
}

#[test]
#[ignore = "needs the lab"]
fn an_outage_is_waited_out() {
    let (space, proxy) = (rolling_out(HELD), Proxy::start());
    let run = through(&proxy, wait(&space, "deploy/web"))
        .spawn()
        .until_it_says("readiness probe");
    proxy.go_down();
    let run = run.until_it_says("cannot list");
    space.release(NEW);
    proxy.come_back();
    run.finish().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn a_silent_watch_is_noticed_and_a_timeout_is_confirmed_by_a_fresh_read() {
    let (space, proxy) = (rolling_out(HELD), Proxy::start());
    let run = through(&proxy, wait(&space, "deploy/web"))
        .spawn()
        .until_it_says("readiness probe");
    proxy.go_silent();
    space.release(NEW);
    run.finish().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn under_a_selector_other_software_need_only_be_healthy() {
    let space = rolling_out("healthy");
    let other = Space::new();
    space.apply(&with(
        space.workload("StatefulSet", "cache", "7"),
        &[("APP/image", json!(other.image("7", HELD)))],
    ));
    wait(&space, "--selector team=nobody --arrival-timeout 1")
        .run()
        .ends(1, "timed-out/never-arrived")
        .says("matches no workload");
    let run = wait(&space, "--selector team=shop")
        .spawn()
        .until_it_says("deployment/web: 1/1 ready");
    space.release(":7");
    assert_eq!(
        run.finish().ends(0, "deployed").result["steps"][0]["targets"][0]["workloads"][1]["ready"],
        1
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_wait_for_a_group_is_a_wait_for_its_newest_mark() {
    let (space, project) = (Space::new(), Project::new());
    project.write("deploy.yaml", space.pipeline(""));
    let (old, new) = (project.commit(), space.release_of(&project, "healthy"));
    project
        .mfd(&format!("wait -l prod -c {old}"))
        .run()
        .ends(1, "refused")
        .says("is not marked");
    [&old, &new].iter().for_each(|commit| {
        _ = project
            .mfd(&format!("mark -l prod --apply none -c {commit}"))
            .run()
            .ends(0, "marked")
    });
    project
        .mfd(&format!("wait -l prod -c {old}"))
        .run()
        .ends(1, "superseded/replaced");
    space.apply(&space.web(&new));
    project.mfd("wait -l prod").run().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn a_list_that_the_server_compresses_gives_the_same_verdict() {
    let space = Space::new();
    // It compresses from 128 KiB on, and kubectl stores a second copy of each annotation.
    let long = [("/metadata/annotations/notes", json!("x".repeat(100_000)))];
    space.apply(&with(
        space.idle("web", &format!("127.0.0.1:5000/none:{NEW}")),
        &long,
    ));
    wait(&space, "--workloads deploy/web")
        .run()
        .ends(0, "deployed");
}
