use super::*;

fn web() -> Value {
    let probe = json!({"httpGet": {"port": 80}});
    let apart_from = |app| {
        json!({
            "topologyKey": "kubernetes.io/hostname",
            "labelSelector": {"matchLabels": {"app": app}},
        })
    };
    let terms = [apart_from("web"), apart_from("vault")];
    let labels = json!({"app": "web", "tier": "front", "azure.workload.identity/use": "true"});
    json!({"kind": "StatefulSet", "spec": {
        "selector": {"matchLabels": {"app": "web"}},
        "volumeClaimTemplates": [{"metadata": {"name": "data"}}],
        "template": {"metadata": {"labels": labels}, "spec": {
            "restartPolicy": "Always",
            "affinity": {"podAntiAffinity": {
                "requiredDuringSchedulingIgnoredDuringExecution": terms,
            }},
            "initContainers": [
                {"name": "assets", "image": "r.io/shop:old"},
                {"name": "sql", "image": "r.io/sql:1", "restartPolicy": "Always",
                 "startupProbe": probe, "livenessProbe": probe},
            ],
            "containers": [
                {"name": "proxy", "image": "r.io/proxy:1", "readinessProbe": probe},
                {"name": "app", "image": "r.io/shop:old", "command": ["tini"], "args": ["serve"],
                 "startupProbe": probe, "tty": true,
                 "ports": [{"hostPort": 80}], "env": [{"name": "MODE",
                 "valueFrom": {}}, {"name": "URL", "value": "$(MODE)"}]},
            ],
        }},
    }})
}

fn pod(task_spec: TaskSpec, object: &Value) -> Result<Value, Problem> {
    task_spec
        .pod(
            Some((&WorkloadRef::parse("sts/web").unwrap(), object)),
            "abc",
        )
        .map(|pod| pod.manifest)
}

#[test]
fn a_workloads_pod_becomes_a_task_that_is_no_replica() {
    let task_spec = TaskSpec {
        image: Some(Image::new("r.io/shop:new")),
        command: vec!["echo".into(), "$(MODE) $$".into()],
        env: [("MODE".into(), "a$b".into())].into(),
        timeout: Duration::from_secs(60),
        ..TaskSpec::default()
    };
    let pod = pod(task_spec, &web()).unwrap();
    let spec = &pod["spec"];
    assert_eq!(
        pod["metadata"]["labels"],
        json!({"mfd/task": "abc", "azure.workload.identity/use": "true"})
    );
    assert_eq!(
        (&spec["restartPolicy"], &spec["activeDeadlineSeconds"]),
        (&json!("Never"), &json!(90))
    );
    assert_eq!(
        spec["containers"],
        json!([
            {"name": "proxy", "image": "r.io/proxy:1"},
            {"name": "app", "image": "r.io/shop:new", "command": ["echo", "$$(MODE) $$$"],
             "stdin": false, "stdinOnce": false, "tty": false,
             "env": [{"name": "MODE", "value": "a$b"}, {"name": "URL", "value": "$(MODE)"}]},
        ])
    );
    assert_eq!(
        spec["initContainers"],
        json!([
            {"name": "assets", "image": "r.io/shop:new"},
            {"name": "sql", "image": "r.io/sql:1", "restartPolicy": "Always",
             "startupProbe": {"httpGet": {"port": 80}}},
        ])
    );
    assert_eq!(spec["volumes"], json!([{"name": "data", "emptyDir": {}}]));
    let terms =
        &spec["affinity"]["podAntiAffinity"]["requiredDuringSchedulingIgnoredDuringExecution"];
    assert_eq!(
        items(terms)
            .map(|term| text(&term["labelSelector"]["matchLabels"]["app"]))
            .collect::<Vec<_>>(),
        ["vault"]
    );
}

#[test]
fn labels_that_the_controller_selects_are_refused() {
    let labelled = |key: &str, value: &str| TaskSpec {
        labels: [(key.into(), value.into())].into(),
        ..TaskSpec::default()
    };
    assert!(
        pod(labelled("app", "web"), &web())
            .unwrap_err()
            .message
            .contains("adopt")
    );
    assert!(pod(labelled("tier", "front"), &web()).is_ok());
    let mut negative = web();
    negative["spec"]["selector"] =
        json!({"matchExpressions": [{"key": "canary", "operator": "DoesNotExist"}]});
    assert!(
        pod(TaskSpec::default(), &negative).is_err()
            && pod(labelled("canary", "no"), &negative).is_ok()
    );
}

#[test]
fn a_pod_template_keeps_its_labels_and_a_cron_job_has_its_template_deeper() {
    let template = web()["spec"]["template"].take();
    assert_eq!(
        pod(
            TaskSpec::default(),
            &json!({"kind": "PodTemplate", "template": template})
        )
        .unwrap()["metadata"]["labels"]["app"],
        "web"
    );
    let cron =
        json!({"kind": "CronJob", "spec": {"jobTemplate": {"spec": {"template": template}}}});
    let task_spec = TaskSpec {
        container: Some("app".into()),
        command: vec!["once".into()],
        keeps_entrypoint: true,
        ..TaskSpec::default()
    };
    let app = pod(task_spec, &cron).unwrap()["spec"]["containers"][1].take();
    assert_eq!(
        (&app["command"], &app["args"]),
        (&json!(["tini"]), &json!(["once"]))
    );
}

#[test]
fn what_is_not_there_is_named() {
    assert_eq!(
        pod(
            TaskSpec {
                container: Some("ap".into()),
                ..TaskSpec::default()
            },
            &web()
        )
        .unwrap_err()
        .help,
        "did you mean `app`?"
    );
    for object in [
        json!({"spec": {}}),
        json!({"spec": {"template": {"spec": {"containers": ["app"]}}}}),
    ] {
        assert_eq!(
            pod(TaskSpec::default(), &object).unwrap_err().message,
            "statefulset/web has no pod template"
        );
    }
}
