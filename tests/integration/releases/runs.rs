//! Several runs, and several clusters.

use std::sync::Mutex;
use std::sync::mpsc::channel;

use super::*;
use crate::support::api_proxy::{ApiProxy, Fault};
use crate::support::lab::{admin_token, kubeconfig};
use crate::support::{Mfd, PATIENCE};

/// Holds a run up after its first write to a path that ends so, while something else happens.
fn interrupted(run: Mfd, path: &'static str, meanwhile: impl FnOnce()) -> Run {
    let proxy = ApiProxy::start();
    let ((arrive, arrived), (go_on, goes_on)) = (channel(), channel::<()>());
    let goes_on = Mutex::new(goes_on);
    proxy.after_each_write(move |line| {
        if line.ends_with(path) {
            _ = arrive.send(());
            _ = goes_on.lock().unwrap().recv();
        }
    });
    let running = run.env("KUBECONFIG", proxy.kubeconfig()).spawn();
    arrived.recv_timeout(PATIENCE).unwrap();
    meanwhile();
    drop(go_on);
    running.finish()
}

#[test]
#[ignore = "needs the lab"]
fn a_superseded_run_starts_no_migration() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let hook = |name| annotated(job(name, true), &[("helm.sh/hook", "pre-install")]);
    ship(
        &project,
        &[hook("backup"), hook("migrate"), config("settings", "red")],
    );
    let mark_another = || {
        project.commit();
        project
            .mfd("deploy --apply none --wait-for-deployment=false")
            .run()
            .ends(0, "marked");
    };
    interrupted(project.mfd("deploy"), "jobs/backup", mark_another).ends(1, "superseded/replaced");
    assert_eq!(
        [space.has("job/migrate"), space.has("cm/settings")],
        [false, false]
    );
}

#[test]
#[ignore = "needs the lab"]
fn of_two_runs_without_marks_only_one_is_deployed() {
    let space = Space::new();
    let project = settings_project(&space, "mark: false");
    ship(&project, &[config("settings", "red")]);
    let overtake = || drop(deploy(&project, &[config("settings", "green")]).ends(0, "deployed"));
    interrupted(project.mfd("deploy"), "configmaps/settings", overtake)
        .ends(1, "superseded/replaced");

    // A record from the future gives both runs the same time.
    let mut future = space.get("secrets -l mfd/good")["items"][0].take();
    let heading = json!({"format": 2, "time": "20991225T100000", "version": null, "image": null});
    future["metadata"] = json!({
        "name": "future",
        "labels": future["metadata"]["labels"],
        "annotations": {"mfd/release": heading.to_string()},
    });
    space.apply(&future);
    ship(&project, &[config("settings", "red")]);
    let proxy = ApiProxy::start();
    let (first, second) = (
        project.mfd("deploy"),
        project
            .mfd("deploy --manifests -")
            .stdin(config("settings", "blue").to_string()),
    );
    let runs = [first, second].map(|run| run.env("KUBECONFIG", proxy.kubeconfig()));
    // Neither stores its record before both have read the others.
    proxy.spoil(|request, earlier| {
        let rehearsals = earlier
            .iter()
            .filter(|other| other.verb == "rehearse" && other.line.starts_with("PATCH"));
        (request.verb == "write" && rehearsals.count() < 2).then_some(Fault::Status(503))
    });
    let mut verdicts = runs
        .map(Mfd::spawn)
        .map(|running| running.finish().verdict());
    verdicts.sort();
    assert_eq!(verdicts, ["deployed", "superseded/replaced"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_rollback_that_is_killed_while_it_prunes_is_finished_and_not_repeated() {
    let (space, proxy) = (Space::new(), ApiProxy::start());
    let project = settings_project(&space, "");
    deploy(&project, &[config("settings", "green")]).ends(0, "deployed");
    deploy(&project, &[config("settings", "blue")]).ends(0, "deployed");
    deploy(
        &project,
        &[config("settings", "red"), config("added", "red")],
    )
    .ends(0, "deployed");
    proxy.spoil(|request, _| request.line.starts_with("DELETE").then_some(Fault::Silence));
    let line = "rollback -l prod --previous";
    let running = project
        .mfd(line)
        .env("KUBECONFIG", proxy.kubeconfig())
        .spawn();
    crate::support::until("it prunes", || {
        proxy
            .requests()
            .iter()
            .any(|request| request.fault.is_some())
    });
    running.signal("KILL").finish();
    project.mfd(line).run().ends(0, "deployed");
    assert_eq!(
        (colour(&space, "settings"), space.has("cm/added")),
        ("blue".to_owned(), false)
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_new_target_or_a_dead_one_does_not_stop_the_rollback_of_the_others() {
    let (near, far, proxy) = (Space::new(), Space::new(), ApiProxy::start());
    let project = settings_project(&near, "auto_rollback: true, blind_timeout: 8");
    let access = proxy.reroute(&kubeconfig(
        &[("near", 6443), ("far", proxy.port)],
        &json!({"token": admin_token()}),
    ));
    let run = |line: &str| project.mfd(line).env("KUBECONFIG", &access).run();
    let bad = [config("settings", "red"), job("fails", false)];
    ship(&project, &[config("settings", "green")]);
    run("deploy").ends(0, "deployed");

    let pipeline = std::fs::read_to_string(project.folder.join("deploy.yaml")).unwrap();
    project.write(
        "deploy.yaml",
        pipeline.replace(
            "}]",
            &format!("}}, {{context: far, namespace: {}}}]", far.name),
        ),
    );
    ship(&project, &bad);
    run("deploy").ends(1, "rolled-back/job-failed");
    assert_eq!(
        (colour(&near, "settings"), far.has("cm/settings")),
        ("green".to_owned(), false)
    );

    ship(&project, &[config("settings", "blue")]);
    run("deploy").ends(0, "deployed");
    proxy.spoil(|request, earlier| {
        (request.verb == "write" || earlier.iter().any(|other| other.fault.is_some()))
            .then_some(Fault::Reset)
    });
    ship(&project, &bad);
    run("deploy")
        .ends(1, "rollback-failed/job-failed")
        .says("far");
    assert_eq!(colour(&near, "settings"), "blue");

    let first = project.marks("prod").remove(0);
    run(&format!("rollback -l prod -k {first}")).ends(2, "unknown/cluster-unreachable");
    assert_eq!(colour(&near, "settings"), "green");
}
