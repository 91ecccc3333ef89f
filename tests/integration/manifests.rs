//! `apply: manifests`, on a real cluster.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde_json::{Value, json};

use crate::support::Project;
use crate::support::lab::{HELD, Space, kubeconfig_as, with};
use crate::support::release::{
    config, drop_file, object, project_for, put, records, settings_project, templated,
};

const EJSON: &str = include_str!("../fixtures/secrets.ejson");
const API_KEY: &str = "sk-live-0123456789";

fn private_key() -> String {
    (0..32).map(|byte| format!("{byte:02x}")).collect()
}

fn migration(script: &str) -> Value {
    let container = json!({
        "name": "app",
        "image": "{{ image }}",
        "command": ["sh", "-c", script],
        "envFrom": [{"secretRef": {"name": "payments", "optional": true}}],
    });
    json!({"apiVersion": "batch/v1", "kind": "Job",
    "metadata": {"name": "migrate", "annotations": {"mfd/pre-deploy": "true"}},
       "spec": {
           "backoffLimit": 0,
           "template": {"spec": {"restartPolicy": "Never", "containers": [container]}},
       }})
}

#[test]
#[ignore = "needs the lab"]
fn a_whole_release_deploys_and_an_autoscaler_keeps_its_count() {
    let space = Space::new();
    let (project, group) = (
        project_for(&space, ""),
        format!("{}.example.com", space.name),
    );
    let schema = json!({
        "openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}
    });
    put(
        &project,
        "z-definition",
        &json!({"apiVersion": "apiextensions.k8s.io/v1", "kind": "CustomResourceDefinition",
            "metadata": {"name": format!("gadgets.{group}")},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": "Gadget", "plural": "gadgets"},
            "versions": [{"name": "v1", "served": true, "storage": true, "schema": schema}],
        }}),
    );
    put(
        &project,
        "gadget",
        &json!({"apiVersion": format!("{group}/v1"), "kind": "Gadget", "metadata": {"name": "g"}}),
    );
    put(&project, "settings", &config("settings", "{{ step }}"));
    put(
        &project,
        "account",
        &object(
            "ServiceAccount",
            "tasks",
            "automountServiceAccountToken",
            json!(false),
        ),
    );
    put(
        &project,
        "migrate",
        &migration("strings /proc/1/environ | grep -q key=sk-live"),
    );
    let check = json!({
        "restartPolicy": "Never",
        "serviceAccountName": "tasks",
        "containers": [{"name": "app", "image": "{{ image }}", "command": ["true"]}],
    });
    put(
        &project,
        "check",
        &with(
            object("Pod", "", "spec", check),
            &[("/metadata", json!({"generateName": "check-"}))],
        ),
    );
    put(
        &project,
        "web",
        &with(
            templated(&space, "Deployment", "web"),
            &[("/spec/replicas", json!(1))],
        ),
    );
    put(
        &project,
        "queue",
        &templated(&space, "StatefulSet", "queue"),
    );
    put(
        &project,
        "service",
        &object(
            "Service",
            "web",
            "spec",
            json!({"selector": {"app": "web"}, "ports": [{"port": 80}]}),
        ),
    );
    put(
        &project,
        "scaler",
        &json!({"apiVersion": "autoscaling/v2", "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "web"},
        "spec": {
            "minReplicas": 1,
            "maxReplicas": 3,
            "scaleTargetRef": {"apiVersion": "apps/v1", "kind": "Deployment", "name": "web"},
        }}),
    );
    project.write("k8s/secrets.ejson", EJSON);
    let first = space.release_of(&project, "healthy");
    project
        .mfd("deploy")
        .run()
        .ends(2, "invalid")
        .says("there is no private key");
    let public_key = serde_json::from_str::<Value>(EJSON).unwrap()["_public_key"]
        .as_str()
        .unwrap()
        .to_owned();
    space.kubectl(&format!(
        "create secret generic ejson-keys --from-literal={public_key}={}",
        private_key()
    ));

    project
        .mfd("deploy -v")
        .env("GITHUB_ACTIONS", "true")
        .run()
        .ends(0, "deployed")
        .says("a Gadget has no status")
        .never_says(API_KEY)
        .never_says(&private_key());
    assert_eq!(
        (space.serving(), &space.get("cm/settings")["data"]["colour"]),
        (vec![first], &json!("prod"))
    );
    assert_eq!(
        space.get("secret/payments")["data"]["api-key"],
        BASE64_STANDARD.encode(API_KEY)
    );
    let first_task = space.get("job/migrate")["metadata"]["uid"].clone();

    space.kubectl("scale deploy/web --replicas 2");
    let second = space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(0, "deployed");
    assert_eq!(
        (
            space.serving(),
            &space.get("deploy/web")["spec"]["replicas"],
            records(&space)
        ),
        (vec![second], &json!(2), 2)
    );
    assert_ne!(space.get("job/migrate")["metadata"]["uid"], first_task);
    project
        .mfd("wait -l prod")
        .run()
        .ends(0, "deployed")
        .says("statefulset/queue");
    project.mfd("status").run().exits(0).says("in-sync");
}

#[test]
#[ignore = "needs the lab"]
fn a_failing_migration_stops_the_release_and_a_bad_release_rolls_back_whole() {
    let space = Space::new();
    let project = project_for(&space, "auto_rollback: true");
    put(&project, "web", &templated(&space, "Deployment", "web"));
    put(&project, "settings", &config("settings", "green"));
    put(&project, "migrate", &migration("true"));
    project.write("k8s/secrets.ejson", EJSON);
    let deploy = |flags: &str| {
        project
            .mfd(&format!("deploy {flags}"))
            .env("EJSON_PRIVATE_KEY", private_key())
            .run()
    };
    let good = space.release_of(&project, "healthy");
    deploy("").ends(0, "deployed");

    put(
        &project,
        "migrate",
        &migration("strings /proc/1/environ; echo column exists; exit 1"),
    );
    space.release_of(&project, "healthy");
    deploy("--auto-rollback=false")
        .ends(1, "failed/job-failed")
        .says("> column exists")
        .says("api-key=***")
        .never_says(API_KEY);
    assert_eq!(
        space.get("deploy/web")["spec"]["template"]["spec"]["containers"][0]["image"],
        format!("{}:{good}", space.repository())
    );

    space.apply(&config("adopted", "old"));
    put(&project, "migrate", &migration("true"));
    ["settings", "added", "adopted"]
        .into_iter()
        .for_each(|name| put(&project, name, &config(name, "red")));
    let bad = space.release_of(&project, "crash");
    deploy("")
        .ends(1, "rolled-back/crash-loop")
        .says("pruned configmap/added");
    assert_eq!(
        (space.serving(), &space.get("cm/settings")["data"]["colour"]),
        (vec![good.clone()], &json!("green"))
    );
    assert_eq!(
        (
            space.has("cm/added"),
            &space.get("cm/adopted")["data"]["colour"],
            project.marks("prod").pop()
        ),
        (false, &json!("old"), Some(good))
    );
    assert!(
        space.get("job/migrate").to_string().contains(&bad),
        "a rollback runs no task"
    );
}

#[test]
#[ignore = "needs the lab"]
fn only_what_this_step_dropped_is_pruned_and_a_dry_run_shows_it_first() {
    let space = Space::new();
    let project = settings_project(&space, "");
    ["settings", "dropped", "taken-over"]
        .into_iter()
        .for_each(|name| put(&project, name, &config(name, "green")));
    put(
        &project,
        "secret",
        &object(
            "Secret",
            "token",
            "stringData",
            json!({"value": "first-secret-value"}),
        ),
    );
    let claim = object(
        "PersistentVolumeClaim",
        "data",
        "spec",
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}}),
    );
    put(
        &project,
        "claim",
        &with(
            claim,
            &[("/metadata/annotations", json!({"mfd/wait": "false"}))],
        ),
    );
    let first = project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    space.apply(&config("neighbour", "blue"));
    let other_step = format!(
        "mark -l other --config ../other.yaml --apply manifests --manifests - -n {}",
        space.name
    );
    project.write("../other.yaml", "pipeline: [{step: other}]");
    project
        .mfd(&other_step)
        .stdin(config("taken-over", "blue").to_string())
        .run()
        .ends(0, "marked");
    project
        .mfd(&other_step)
        .stdin("")
        .run()
        .ends(2, "invalid")
        .says("hold no object");

    ["dropped", "taken-over", "claim"]
        .into_iter()
        .for_each(|name| drop_file(&project, name));
    put(&project, "settings", &config("settings", "red"));
    put(
        &project,
        "secret",
        &object(
            "Secret",
            "token",
            "stringData",
            json!({"value": "second-secret-value"}),
        ),
    );
    project.commit();
    let dry = project
        .mfd("deploy --dry-run")
        .run()
        .ends(0, "skipped")
        .says("-  colour: green")
        .says("+  colour: red")
        .says("+  value:")
        .never_says("secret-value");
    assert!(
        dry.summary.contains("--- configmap/dropped")
            && !dry.summary.contains("--- configmap/taken-over")
            && records(&space) == 2
    );
    dry.never_says(&BASE64_STANDARD.encode("first-secret-value"));

    project
        .mfd("deploy --prune=false")
        .run()
        .ends(0, "deployed");
    assert!(space.has("cm/dropped"));
    project
        .mfd("deploy")
        .run()
        .ends(0, "deployed")
        .says("pruned configmap/dropped");
    assert_eq!(
        ["cm/dropped", "cm/neighbour", "cm/taken-over", "pvc/data"].map(|name| space.has(name)),
        [false, true, true, true]
    );
    project
        .mfd("deploy --prune-also pvc")
        .run()
        .ends(0, "deployed")
        .says("pruned persistentvolumeclaim/data");

    std::fs::remove_dir_all(project.folder.join("k8s")).unwrap();
    project
        .mfd(&format!("rollback -l prod -k {first}"))
        .run()
        .ends(0, "deployed");
    assert_eq!(
        (
            &space.get("cm/settings")["data"]["colour"],
            space.has("cm/dropped")
        ),
        (&json!("green"), true)
    );
}

#[test]
#[ignore = "needs the lab"]
fn invalid_objects_are_named_together_nothing_is_applied_and_no_secret_is_quoted() {
    let space = Space::new();
    let project = project_for(&space, "");
    project.commit();
    put(&project, "fine", &config("fine", "green"));
    project.write(
        "k8s/web.yaml.j2",
        format!(
            "# The storefront\n\n{:#}",
            with(
                templated(&space, "Deployment", "web"),
                &[("/spec/replikas", json!(2))]
            )
        ),
    );
    put(
        &project,
        "x-secret",
        &object(
            "Secret",
            "token",
            "stringData",
            json!({"pin": 987654321, "bad key!": "s3cret-value"}),
        ),
    );
    put(
        &project,
        "y-secret",
        &object("Secret", "raw", "data", json!({"key": "not base64 s3cret"})),
    );
    let run = project
        .mfd("deploy -v")
        .env("GITHUB_ACTIONS", "true")
        .run()
        .ends(2, "invalid/apply-rejected");
    run.says("::error file=k8s/web.yaml.j2,line=3,")
        .says("replikas")
        .says("secret/token")
        .says("secret/raw")
        .never_says("s3cret")
        .never_says("987654321");
    assert_eq!(
        (
            space.has("cm/fine"),
            records(&space),
            project.refs("refs/").len()
        ),
        (false, 0, 1)
    );
    project
        .mfd("deploy -n kube-system")
        .run()
        .ends(2, "invalid")
        .says("protected namespace");
}

#[test]
#[ignore = "needs the lab"]
fn an_object_from_kubectl_apply_is_adopted_so_that_dropped_fields_go() {
    let space = Space::new();
    let project = project_for(&space, "");
    let old = [
        ("APP/readinessProbe", json!({"tcpSocket": {"port": 80}})),
        ("APP/env", json!([{"name": "OLD", "value": "1"}])),
    ];
    space.apply(&with(space.web("none"), &old));
    put(&project, "web", &templated(&space, "Deployment", "web"));
    space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(0, "deployed");
    let web = space.get("deploy/web").to_string();
    assert!(
        !web.contains("OLD") && !web.contains("tcpSocket") && !web.contains("last-applied"),
        "{web}"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_new_namespace_comes_first_and_ten_records_and_the_last_good_are_kept() {
    let space = Space::new();
    let fresh = Space {
        name: format!("{}-new", space.name),
    };
    let project = settings_project(&fresh, "mark: false");
    project.commit();
    put(
        &project,
        "namespace",
        &object("Namespace", "{{ namespace }}", "spec", json!({})),
    );
    put(&project, "settings", &config("settings", "green"));
    project.mfd("deploy").run().ends(0, "deployed");
    put(
        &project,
        "web",
        &with(fresh.web("1"), &[("/spec/replicas", json!(0))]),
    );
    (0..11).for_each(|_| {
        _ = project
            .mfd("deploy --require-pods")
            .run()
            .ends(1, "failed/no-pods")
    });
    assert_eq!(
        (
            records(&fresh),
            fresh.get("secrets -l mfd/good")["items"]
                .as_array()
                .unwrap()
                .len()
        ),
        (11, 1)
    );
    project
        .mfd("deploy --require-pods --auto-rollback")
        .run()
        .ends(1, "rolled-back/no-pods");
    assert_eq!(
        fresh.get("secrets -l mfd/good")["items"]
            .as_array()
            .unwrap()
            .len(),
        1
    );
}

#[test]
#[ignore = "needs the lab"]
fn the_post_step_restores_a_release_with_the_example_role() {
    let space = Space::new();
    let project = project_for(&space, "auto_rollback: true");
    space.kubectl(&format!(
        "apply -f {}/examples/roles.yaml",
        env!("CARGO_MANIFEST_DIR")
    ));
    let access = kubeconfig_as(&space.token_of_role("mfd-apply-manifests"));
    put(&project, "web", &templated(&space, "Deployment", "web"));
    put(&project, "settings", &config("settings", "{{ sha }}"));
    let good = space.release_of(&project, "healthy");
    let action = |line: &str| project.mfd(line).input("kubeconfig", &access);
    action("action").run().ends(0, "deployed");
    space.release_of(&project, HELD);
    let main = action("action")
        .spawn()
        .until_it_says("waiting up to")
        .signal("INT")
        .finish()
        .ends(1, "cancelled/cancelled");
    action("action post")
        .after(&main)
        .run()
        .ends(1, "rolled-back/cancelled");
    assert_eq!(
        (space.serving(), &space.get("cm/settings")["data"]["colour"]),
        (vec![good.clone()], &json!(good))
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_release_can_change_only_its_config_drop_a_key_or_an_autoscaler_and_change_its_strategy() {
    let space = Space::new();
    let project = settings_project(&space, "auto_rollback: true");
    let (image, scaler) = (
        space.image("fixed", "healthy"),
        json!({"kind": "Deployment", "name": "web", "apiVersion": "apps/v1"}),
    );
    let web = |changes: &[(&str, Value)]| {
        with(
            with(space.web("fixed"), &[("/spec/replicas", json!(1))]),
            changes,
        )
    };
    let deploy = || {
        project.commit();
        project.mfd("deploy").run()
    };
    put(&project, "web", &web(&[]));
    put(&project, "settings", &config("settings", "green"));
    put(
        &project,
        "token",
        &object(
            "Secret",
            "token",
            "stringData",
            json!({"user": "shop", "old": "revoked-token"}),
        ),
    );
    let scaler = object(
        "HorizontalPodAutoscaler",
        "web",
        "spec",
        json!({"maxReplicas": 3, "scaleTargetRef": scaler}),
    );
    put(
        &project,
        "scaler",
        &with(scaler, &[("/apiVersion", json!("autoscaling/v2"))]),
    );
    assert_eq!(deploy().ends(0, "deployed").result["service"], "shop");

    let pods = space.kubectl("get pods -o name");
    put(&project, "settings", &config("settings", "red"));
    put(
        &project,
        "token",
        &object("Secret", "token", "stringData", json!({"user": "shop"})),
    );
    deploy().ends(0, "deployed");
    assert_eq!(
        (
            space.kubectl("get pods -o name"),
            &space.get("cm/settings")["data"]["colour"]
        ),
        (pods, &json!("red"))
    );
    assert_eq!(
        space.get("secret/token")["data"],
        json!({"user": BASE64_STANDARD.encode("shop")})
    );

    drop_file(&project, "scaler");
    put(
        &project,
        "web",
        &web(&[
            ("/spec/replicas", json!(2)),
            ("/spec/strategy/type", json!("Recreate")),
        ]),
    );
    deploy().ends(0, "deployed").says("2/2 ready");

    put(
        &project,
        "web",
        &web(&[(
            "APP/image",
            json!(format!("{}:missing", space.repository())),
        )]),
    );
    put(
        &project,
        "settings",
        &with(config("settings", "blue"), &[("/immutable", json!(true))]),
    );
    deploy()
        .ends(1, "rollback-failed/image-pull")
        .says("immutable");
    let spec = &space.get("deploy/web")["spec"];
    assert_eq!(
        (
            &spec["template"]["spec"]["containers"][0]["image"],
            &spec["strategy"]
        ),
        (&json!(image), &json!({"type": "Recreate"}))
    );
}

#[test]
#[ignore = "needs the lab"]
fn services_keep_their_releases_apart_and_helms_hooks_run_only_at_their_time() {
    let (space, project) = (Space::new(), Project::new());
    project.commit();
    let release = |service: &str, objects: &[Value]| {
        let stream: String = objects
            .iter()
            .map(|object| format!("---\n{object}\n"))
            .collect();
        let line = format!(
            "mark -l prod -s {service} --wait-for-deployment --apply manifests --manifests - -n {}",
            space.name
        );
        project.mfd(&line).stdin(&stream).run()
    };
    let image = space.image("task", "true");
    let hook = |name: &str, event: &str| {
        let metadata =
            json!({"name": name, "namespace": "", "annotations": {"helm.sh/hook": event}});
        with(
            migration("true"),
            &[("/metadata", metadata), ("APP/image", json!(image))],
        )
    };
    release("billing", &[config("billing", "green")]).ends(0, "deployed");
    let hooks = [
        hook("migrate", "pre-install, pre-upgrade"),
        hook("drop-all", "pre-delete"),
    ];
    release("shop", &hooks)
        .ends(0, "deployed")
        .says("running job/migrate")
        .says("left out: job/drop-all");
    assert_eq!(
        [space.has("cm/billing"), space.has("job/drop-all")],
        [true, false]
    );
    release("shop", &[hook("seed", "post-install")]).ends(0, "deployed");
    assert!(!space.has("job/seed"));
}

#[test]
#[ignore = "needs the lab"]
fn a_claims_deadline_leaves_time_for_the_tasks() {
    let space = Space::new();
    let project = project_for(&space, "timeout: 1h");
    put(&project, "migrate", &migration("true"));
    space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(0, "deployed");
    let claim =
        project.on_remote("for-each-ref --format=%(contents) refs/mfd/deploy/shop/prod/after");
    let claim: Value = serde_json::from_str(&claim).unwrap();
    let until: jiff::Timestamp = claim["waits_until"].as_str().unwrap().parse().unwrap();
    // An hour for the task, and one for the rollout.
    assert!(
        until.duration_since(jiff::Timestamp::now()).as_hours() >= 2,
        "{claim}"
    );
}
