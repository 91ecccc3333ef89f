//! Kinds whose verdicts need more of a real API server than recorded objects can give.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::lab::{Space, with};
use crate::waiting::{NEW, OLD, rolling_out, wait};

fn define(space: &Space, group: &str, version: &str, kind: &str) {
    let plural = format!("{}s", kind.to_lowercase());
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}
    });
    space.apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
                 "versions": [{
                     "name": version,
                     "served": true,
                     "storage": true,
                     "schema": schema,
                     "subresources": {"status": {}},
                 }]},
    }));
    wait(space, &format!("crd/{plural}.{group}"))
        .run()
        .ends(0, "deployed");
    crate::support::until("discovery", || {
        space.kubectl("get --raw /apis").contains(group)
    });
}

fn set_status(space: &Space, name: &str, status: Value) {
    space.kubectl(&format!(
        "patch {name} --subresource=status --type=merge -p {}",
        json!({"status": status})
    ));
}

#[test]
#[ignore = "needs the lab"]
fn a_custom_resource_is_judged_by_its_conditions_or_by_rules_and_never_assumed_fine() {
    let space = Space::new();
    let group = format!("{}.example.com", space.name);
    define(&space, &group, "v1", "Widget");
    space.apply(
        &json!({"apiVersion": format!("{group}/v1"), "kind": "Widget", "metadata": {"name": "w"}}),
    );
    let name = format!("widgets.{group}/w");
    wait(&space, "widgit/w")
        .run()
        .ends(2, "invalid")
        .says("did you mean `widget`?");
    wait(&space, &format!("{name} --timeout 3"))
        .run()
        .ends(2, "unknown/cannot-judge");

    let run = wait(&space, &name)
        .spawn()
        .until_it_says("cannot be judged");
    set_status(
        &space,
        &name,
        json!({
            "observedGeneration": 1,
            "revision": OLD,
            "conditions": [{"type": "Ready", "status": "True"}],
        }),
    );
    run.finish().ends(0, "deployed").says("names no version");

    let target = format!(
        "{{namespace: {}, workloads: {name}, ready_when: {{path: '{{.status.revision}}', contains: '{{short_sha}}'}}}}",
        space.name
    );
    let project = Project::with(&format!(
        "pipeline:\n  - {{step: prod, mark: false, targets: {target}}}\n"
    ));
    let run = project
        .mfd(&format!("deploy -c {NEW}"))
        .spawn()
        .until_it_says(&format!("is {OLD}"));
    set_status(&space, &name, json!({"revision": NEW}));
    run.finish().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn an_argo_rollout_is_found_by_a_selector_and_follows_its_phase() {
    let space = Space::new();
    define(&space, "argoproj.io", "v1alpha1", "Rollout");
    space.image(NEW, "healthy");
    space.apply(&with(
        space.workload("Rollout", "web", NEW),
        &[("/apiVersion", json!("argoproj.io/v1alpha1"))],
    ));
    let owner = json!([{
        "apiVersion": "argoproj.io/v1alpha1",
        "kind": "Rollout",
        "name": "web",
        "uid": space.get("rollout/web")["metadata"]["uid"],
        "controller": true,
    }]);
    let labels = json!({"app": "web", "rollouts-pod-template-hash": "h2"});
    space.apply(&with(
        space.workload("ReplicaSet", "web", NEW),
        &[
            ("/metadata/ownerReferences", owner),
            ("/metadata/labels", labels),
        ],
    ));
    set_status(
        &space,
        "rollout/web",
        json!({
            "observedGeneration": "1",
            "phase": "Paused",
            "message": "CanaryPauseStep",
            "currentPodHash": "h2",
            "stableRS": "h1",
        }),
    );

    let run = wait(&space, "--selector team=shop")
        .spawn()
        .until_it_says("CanaryPauseStep");
    set_status(
        &space,
        "rollout/web",
        json!({"phase": "Degraded", "message": "RolloutAborted"}),
    );
    run.finish()
        .ends(1, "failed/resource-failed")
        .says("RolloutAborted");
    set_status(
        &space,
        "rollout/web",
        json!({"phase": "Healthy", "stableRS": "h2"}),
    );
    wait(&space, "ro/web rs/web").run().ends(0, "deployed");
}

#[test]
#[ignore = "needs the lab"]
fn a_volume_of_a_missing_secret_fails_early_although_only_events_tell() {
    let space = Space::new();
    let volume = [
        (
            "POD/volumes",
            json!([{"name": "v", "secret": {"secretName": "tls-keys"}}]),
        ),
        (
            "APP/volumeMounts",
            json!([{"name": "v", "mountPath": "/v"}]),
        ),
    ];
    space.apply(&with(space.web(NEW), &volume));
    wait(&space, "deploy/web")
        .run()
        .ends(1, "failed/config-error")
        .says("tls-keys");
}

#[test]
#[ignore = "needs the lab"]
fn many_kinds_are_waited_for_together() {
    let space = rolling_out("healthy");
    space.apply(&space.workload("DaemonSet", "agent", NEW));
    space.kubectl("expose deployment web --port 80");
    space.kubectl(&format!(
        "create job migrate --image {}:{NEW} -- true",
        space.repository()
    ));
    space.kubectl(&format!(
        "create cronjob nightly --schedule @yearly --image {}:{NEW}",
        space.repository()
    ));
    let run = wait(
        &space,
        "deployments.apps/web ds/agent svc/web job/migrate cj/nightly",
    )
    .run()
    .ends(0, "deployed");
    assert_eq!(
        run.result["steps"][0]["targets"][0]["workloads"]
            .as_array()
            .unwrap()
            .len(),
        5
    );
}
