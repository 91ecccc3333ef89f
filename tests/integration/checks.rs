//! A step's `checks`.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::chart::Charted;
use crate::support::lab::{Space, kubeconfig_as, with};
use crate::support::release::object;
use crate::support::server::{Response, Server};
use crate::support::shop::{HEALTH, server, serving, web};
use crate::support::{Project, until};

/// Its workload needs no pods.
fn idle(keys: &str) -> (Space, Project) {
    let space = Space::new();
    space.apply(&with(space.web("none"), &[("/spec/replicas", json!(0))]));
    let project = Project::with(&space.pipeline(keys));
    project.commit();
    (space, project)
}

fn task(kind: &str, image: &str, script: &str) -> Value {
    let pod = json!({
        "restartPolicy": "Never",
        "containers": [{"name": "test", "image": image, "command": ["sh", "-c", script]}],
    });
    match kind {
        "Pod" => object("Pod", "probe", "spec", pod),
        _ => with(
            object("Job", "probe", "spec", json!({"template": {"spec": pod}})),
            &[("/apiVersion", json!("batch/v1"))],
        ),
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_version_that_is_ready_and_fails_on_its_pods_is_rolled_back_with_its_answer() {
    let (space, project, first) = serving(&format!(
        "auto_rollback: true, auto_certify_delay: 0, checks: [{HEALTH}]"
    ));
    space.apply(&object(
        "Secret",
        "db",
        "stringData",
        json!({"PASSWORD": "hunter2-hunter2"}),
    ));
    space.serve(&with(
        web(&space, &first),
        &[
            ("/spec/replicas", json!(2)),
            ("APP/envFrom", json!([{"secretRef": {"name": "db"}}])),
        ],
    ));
    let good = space.release_of(&project, &server(""));
    project
        .mfd("deploy")
        .run()
        .ends(0, "deployed")
        .says("2 pods answered");

    space.release_of(&project, &server("SICK=1"));
    let token = space.token_for("get,list,watch,patch", "deployments,replicasets,pods");
    let limited = project.write("../limited", kubeconfig_as(&token));
    project
        .mfd("deploy")
        .env("KUBECONFIG", limited)
        .run()
        .ends(1, "refused/access-denied")
        .says("pods/portforward");

    let run = project
        .mfd("action")
        .run()
        .ends(1, "rolled-back/check-failed")
        .says("GET /cgi-bin/health on port 8080 of pod web-")
        .says("answered 500")
        .never_says("hunter2");
    assert_eq!(
        run.result["steps"][0]["checks"][0]["output"],
        json!(["<b>no database</b> at ***"])
    );
    assert!(
        run.summary
            .contains("&lt;b&gt;no database&lt;/b&gt; at ***")
            && run.summary.contains("listening"),
        "{}",
        run.summary
    );
    assert_eq!(space.serving(), [good]);
}

#[test]
#[ignore = "needs the lab"]
fn a_version_that_has_failed_a_check_and_stays_is_never_gone_back_to() {
    let (space, project, good) = serving(&format!("auto_certify_delay: 0, checks: [{HEALTH}]"));
    project.mfd("deploy").run().ends(0, "deployed");
    space.release_of(&project, &server("SICK=1"));
    project.mfd("deploy").run().ends(1, "failed/check-failed");
    let waited = space.release_of(&project, &server("SICK=2"));
    project
        .mfd("deploy --wait-for-deployment=false")
        .run()
        .ends(0, "marked")
        .says("only in a later mfd wait");
    project
        .mfd("wait -l prod")
        .run()
        .ends(1, "failed/check-failed");
    assert_eq!(space.serving(), [waited]);

    space.release_of(&project, "healthy");
    project
        .mfd("deploy --auto-rollback")
        .run()
        .ends(1, "rolled-back/check-failed")
        .says("nothing listens on that port");
    assert_eq!(space.serving(), [good]);
}

#[test]
#[ignore = "needs the lab"]
fn a_url_is_asked_until_it_shows_the_commit() {
    let shown = std::sync::Arc::new(std::sync::Mutex::new("an old version".to_owned()));
    let page = shown.clone();
    let front = Server::start(move |_| Response::text(200, &page.lock().unwrap()));
    let check = |timeout| {
        format!(
            "checks: [{{name: front, timeout: {timeout}, http: {{url: '{}/{{namespace}}', \
                contains: '{{sha}}'}}}}]",
            front.url
        )
    };
    let (space, project) = idle(&check(2));
    project
        .mfd("deploy")
        .run()
        .ends(1, "failed/check-failed")
        .says(&format!("/{} answered 200 without", space.name))
        .says("> an old version");

    project.write("deploy.yaml", space.pipeline(&check(200)));
    let commit = project.commit();
    let running = project
        .mfd("deploy")
        .spawn()
        .until_it_says("running check front");
    *shown.lock().unwrap() = commit;
    running.finish().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn a_command_that_hangs_is_ended_with_its_children() {
    let (space, project) = idle("checks: [{name: e2e, run: ./smoke.sh, timeout: 5}]");
    project
        .mfd("deploy")
        .run()
        .ends(2, "invalid")
        .says("cannot run ./smoke.sh");
    assert_eq!(project.marks("prod"), [""; 0]);

    project.write_program(
        "smoke.sh",
        "echo \"$MFD_STEP $MFD_NAMESPACE $MFD_COMMIT [$INPUT_COMMAND]\" >&2; exit 3",
    );
    let commit = project.commit();
    project
        .mfd("action")
        .input("command", "deploy")
        .run()
        .ends(1, "failed/check-failed")
        .says("exited with code 3")
        .says(&format!("> prod {} {commit} []", space.name));

    for (script, code, verdict) in [
        ("false\n  echo done", 1, "failed/check-failed"),
        ("no-such-program", 2, "unknown"),
    ] {
        let (_space, project) = idle(&format!("checks: [{{name: e2e, run: {script:?}}}]"));
        project.mfd("deploy").run().ends(code, verdict);
    }

    let script = "trap 'exit 0' TERM; sleep 999 & echo $! >../pids; (trap '' TERM; sleep 999) & echo \
        $! >>../pids; wait";
    project.write_program("smoke.sh", script);
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(1, "failed/check-failed")
        .says("was ended after 5s");
    let pids = std::fs::read_to_string(project.folder.join("../pids")).unwrap();
    assert_eq!(pids.lines().count(), 2);
    for pid in pids.lines() {
        until("the child's end", || {
            let state = Command::new("ps")
                .args(["-o", "stat=", "-p", pid])
                .output()
                .unwrap()
                .stdout;
            state.is_empty() || state.starts_with(b"Z")
        });
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_job_or_a_pod_runs_the_new_image_and_is_deleted() {
    let (space, project) = idle("checks: [{name: db, job: db.yaml, timeout: 200}]");
    for (kind, script, passes) in [
        ("Job", "true", true),
        ("Job", "echo no such table; exit 1", false),
        ("Pod", "sleep 2; echo no such table; exit 1", false),
    ] {
        project.write(
            "db.yaml",
            task(kind, &space.repository(), script).to_string(),
        );
        space.release_of(&project, "healthy");
        let run = project.mfd("deploy").run();
        if passes {
            run.ends(0, "deployed");
        } else {
            run.ends(1, "failed/check-failed").says("> no such table");
        }
        until("the task is gone", || {
            space.kubectl("get jobs,pods -o name").is_empty()
        });
    }
    project.write("db.yaml", space.web("none").to_string());
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(2, "invalid")
        .says("one Job or one Pod");
}

#[test]
#[ignore = "needs the lab"]
fn a_charts_tests_are_run_and_a_chart_with_none_does_not_pass() {
    for program in ["helm", "helm3"] {
        let shop = Charted::idle(
            program,
            "checks: [{name: chart, helm_test: true, timeout: 200}]",
        );
        shop.project.commit();
        shop.mfd("deploy")
            .run()
            .ends(2, "unknown")
            .says("no test to run");

        let image = shop.space.image("tests", "healthy");
        let test = |script| {
            with(
                task("Pod", &image, script),
                &[("/metadata/annotations", json!({"helm.sh/hook": "test"}))],
            )
        };
        shop.template("test", &test("true"));
        let good = shop.project.commit();
        shop.mfd("deploy").run().ends(0, "deployed");
        shop.mfd("wait -l prod")
            .run()
            .ends(0, "deployed")
            .says("tests have passed");

        shop.template("test", &test("echo no such table; exit 1"));
        shop.project.commit();
        shop.mfd("deploy --auto-rollback")
            .run()
            .ends(1, "rolled-back/check-failed")
            .says("> no such table");
        assert_eq!(shop.tag(), good);
    }
}

#[test]
fn a_check_or_a_canary_that_cannot_work_is_refused_with_its_remedy() {
    for (keys, says) in [
        ("checks: [{run: ./a}]", "no `name`"),
        ("checks: [{name: a}]", "exactly one thing"),
        (
            "checks: [{name: a, run: ./a, job: a.yaml}]",
            "exactly one thing",
        ),
        (
            "checks: [{name: a, run: ./a}, {name: a, run: ./b}]",
            "listed twice",
        ),
        ("checks: [{name: a, run: './a {sha}'}]", "$MFD_COMMIT"),
        ("checks: [{name: a, helm_test: true}]", "has no chart"),
        (
            "checks: [{name: a, http: {path: /}}]",
            "either the pods or a URL",
        ),
        (
            "checks: [{name: a, http: {port: 99999}}]",
            "its name in the pod",
        ),
        (
            "checks: [{name: a, http: {port: 80, contains: ''}}]",
            "`contains` is empty",
        ),
        (
            "checks: [{name: a, http: {url: 'https://a:b@127.0.0.1'}}]",
            "`token_env`",
        ),
        (
            "checks: [{name: a, http: {port: 80, paht: /}}]",
            "did you mean `path`",
        ),
        ("canary: {steps: [0.1]}", "percentages"),
        ("canary: {steps: [50, 10]}", "must rise"),
        ("canary: {durration: 5m}", "did you mean `duration`"),
        ("canary: {errors: a}", "does nothing without"),
        (
            "canary: {scrape: {port: 80}, requests: a}",
            "nothing to compare",
        ),
        (
            "canary: {scrape: {port: 80}, requests: a, errors: 'rate(a[1m])'}",
            "takes the rates",
        ),
        (
            "canary: {scrape: {port: 80}, latency: a, duration: 1m, interval: 30s}",
            "8 times",
        ),
        ("canary: {workloads: [sts/db]}", "no Deployment"),
        ("canary: true, wait_for_deployment: false", "does not wait"),
        ("canary: {}, apply: none", "something else changes"),
    ] {
        let step = "step: prod, targets: [{namespace: shop, workloads: [deployment/web]}]";
        let project = Project::with(&format!(
            "service: shop\nimage: shop:{{sha}}\ndefaults: {{apply: image}}\npipeline: \
                [{{{step}, {keys}}}]"
        ));
        project.commit();
        project.mfd("deploy").run().exits(2).says(says);
    }
}
