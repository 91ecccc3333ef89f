//! `mfd restart`, on a real cluster.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::lab::{IDLE, Space, with};

fn settings(mode: &str) -> Value {
    json!({
        "apiVersion": "v1",
        "kind": "ConfigMap",
        "metadata": {"name": "settings"},
        "data": {"MODE": mode},
    })
}

fn pod_names(space: &Space, app: &str) -> String {
    space.kubectl(&format!("get pods -l app={app} -o name"))
}

#[test]
#[ignore = "needs the lab"]
fn a_restart_replaces_the_services_pods_and_fails_onto_a_broken_config() {
    let space = Space::new();
    let project = Project::with(
        &space
            .pipeline("auto_rollback: true")
            .replace("workloads: [deployment/web]", "selector: team=shop"),
    );
    space.image(
        "v1",
        &format!(
            "[ $MODE = fine ] || {{ echo unknown mode $MODE; exit 1; }}; touch /tmp/ready; {IDLE}"
        ),
    );
    space.apply(&settings("fine"));
    space.serve(&with(
        space.web("v1"),
        &[(
            "APP/envFrom",
            json!([{"configMapRef": {"name": "settings"}}]),
        )],
    ));
    let other_software = [
        ("APP/image", json!("127.0.0.1:5000/pause:1")),
        ("APP/readinessProbe", Value::Null),
    ];
    space.serve(&with(
        space.workload("Deployment", "cache", ""),
        &other_software,
    ));
    let (web, cache) = (pod_names(&space, "web"), pod_names(&space, "cache"));

    project
        .mfd("restart -l prod --dry-run")
        .run()
        .ends(0, "skipped")
        .says("deployment/web restarts");
    assert_eq!(pod_names(&space, "web"), web);
    project
        .mfd("restart -l prod")
        .run()
        .ends(0, "deployed")
        .says("restarting 1 workload");
    assert_eq!(
        (
            space.get("deploy/web")["metadata"]["generation"].clone(),
            pod_names(&space, "cache")
        ),
        (json!(2), cache)
    );
    assert_ne!(pod_names(&space, "web"), web);

    space.apply(&settings("broken"));
    let restart = |what: &str| {
        project
            .mfd(&format!("restart -n {} --fail-after 1 {what}", space.name))
            .run()
    };
    restart("deploy/web")
        .ends(1, "failed/crash-loop")
        .says("> unknown mode broken");
    assert!(project.refs("refs/").is_empty());

    space.kubectl("rollout pause deploy/web");
    restart("deploy/cache deploy/web").ends(1, "refused/workload-paused");
    assert_eq!(space.get("deploy/cache")["metadata"]["generation"], 1);
    restart("deploy/nope")
        .ends(2, "invalid")
        .says("deployment/nope does not exist");
    restart("svc/web")
        .ends(2, "invalid")
        .says("a service cannot be restarted");
    restart("--selector team=none")
        .ends(2, "invalid")
        .says("no workload to restart");
}
