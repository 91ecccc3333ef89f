use serde_json::{Value, json};

use super::*;
use crate::config::app::{TsuruYaml, read_procfile};
use crate::config::{DeployFile, Request, SourceFile};
use crate::domain::{Commit, Image, Secret, Version};
use crate::render::manifests::Manifest;

fn source(file: &str, text: &str) -> SourceFile {
    SourceFile {
        file: file.to_owned(),
        text: text.to_owned(),
    }
}

/// `keys` are the step's, in flow style.
fn objects(keys: &str, exposed_ports: &[u16]) -> Result<Vec<Manifest>, String> {
    let file = format!(
        "service: shop\ndefaults: {{apply: app, env: {{LEVEL: info, REGION: eu}}}}\n\
         pipeline:\n  - {{step: prod, targets: [{{namespace: shop}}], {keys}}}"
    );
    let file = DeployFile::parse("deploy.yaml", file.as_bytes())
        .map_err(|problems| problems[0].to_string())?;
    let plan = file
        .plan(&Request::default())
        .map_err(|problem| problem.to_string())?;
    let step = plan.steps().next().unwrap();
    let (settings, password) = (step.app.as_ref().unwrap(), Secret::from("pull-password"));
    let app = App {
        settings,
        variables: &step.variables,
        version: &Version::of(Commit::parse(&"abc1234".repeat(6)[..40]).unwrap()),
        image: &Image::new("ghcr.io/acme/shop:abc1234"),
        processes: settings.processes.as_ref().unwrap(),
        healthcheck: settings.healthcheck.as_ref().and_then(Option::as_ref),
        exposed_ports,
        login: Some(("robot", &password)),
    };
    app.objects().map_err(|problem| problem.to_string())
}

fn find(objects: &[Manifest], label: &str) -> Value {
    objects
        .iter()
        .find(|object| object.label() == label)
        .unwrap()
        .object
        .clone()
}

fn container(objects: &[Manifest], name: &str) -> Value {
    find(objects, &format!("deployment/{name}"))["spec"]["template"]["spec"]["containers"][0]
        .clone()
}

#[test]
fn an_app_with_every_key() {
    let keys = "processes: {web: 'serve -p ${PORT} --id $$ $(hostname)', Mail_Worker: [/work, \
         $(PORT)], release: migrate}, healthcheck: {path: health, scheme: https, \
         allowed_failures: 5, headers: {Host: shop.example}}, replicas: {web: 3}, memory: 1Gi, \
         memory_overcommit: 4, env: {LEVEL: debug, RELEASE: '{short_sha} {{time}}', EMPTY: }, \
         env_from: [secret/db, cm/flags], volumes: [{path: /data, claim: data}, {path: /tmp}, \
         {path: /etc/tls, secret: tls, read_only: true}], run_as_user: 1000, node_selector: \
         {pool: general}, bounce_margin_factor: 0.9, unhealthy_pod_eviction_policy: AlwaysAllow";
    let lines: Vec<String> = objects(keys, &[8080])
        .unwrap()
        .iter()
        .map(|manifest| manifest.object.to_string())
        .collect();
    insta::assert_snapshot!(lines.join("\n"));
}

#[test]
fn the_port_is_the_keys_else_the_images_else_the_usual_one() {
    let port = |keys: &str, exposed: &[u16]| {
        objects(&format!("processes: {{web: }}, {keys}"), exposed)
            .map(|objects| container(&objects, "shop-web")["env"][0]["value"].clone())
    };
    assert_eq!(
        [port("port: 81", &[80, 443]), port("", &[80]), port("", &[])],
        [Ok(json!("81")), Ok(json!("80")), Ok(json!("8888"))]
    );
    assert!(
        port("", &[80, 443])
            .unwrap_err()
            .contains("exposes several ports: 80, 443")
    );
}

#[test]
fn a_lone_worker_gets_no_probe_and_no_service_unless_it_has_a_health_check() {
    let labels = |keys| {
        objects(keys, &[])
            .unwrap()
            .iter()
            .map(Manifest::label)
            .collect::<Vec<_>>()
            .join(" ")
    };
    assert_eq!(
        labels("processes: {work: w}, pull_secret: false"),
        "serviceaccount/shop deployment/shop-work poddisruptionbudget/shop-work"
    );
    assert!(
        labels("processes: {api: a}, healthcheck: {path: /}")
            .ends_with("service/shop-api service/shop-api-units")
    );
    let plain = objects("processes: {web: w}, pull_secret: shared", &[]).unwrap();
    assert_eq!(
        container(&plain, "shop-web")["readinessProbe"]["tcpSocket"],
        json!({"port": 8888})
    );
    assert_eq!(
        find(&plain, "deployment/shop-web")["spec"]["template"]["spec"]["imagePullSecrets"],
        json!([{"name": "shared"}])
    );
    let budget = &find(&plain, "poddisruptionbudget/shop-web")["spec"];
    assert_eq!(
        (
            &budget["maxUnavailable"],
            &budget["unhealthyPodEvictionPolicy"]
        ),
        (&json!(1), &json!("IfHealthyBudget"))
    );
}

#[test]
fn each_fault_of_a_description_is_named() {
    for (keys, says) in [
        (
            "processes: {web: w}, healthcheck: {path: /, method: POST}",
            "method is `POST`, and must be GET",
        ),
        (
            "processes: {web: w}, healthcheck: {scheme: https}",
            "no `path`",
        ),
        (
            "processes: {a: a, b: b}, healthcheck: {path: /}",
            "no process named web",
        ),
        (
            "processes: {web: w}, replicas: {wbe: 2}",
            "no process `wbe`",
        ),
        ("processes: {web: w}, memory: 512m", "an amount of memory"),
        ("processes: {web: w}, memory: 512", "an amount of memory"),
        ("processes: {web: w}, memory_overcommit: 0.5", "1 or more"),
        ("processes: {web: w}, port: 70000", "from 1 to 65535"),
        ("processes: {web: w}, env: {PORT: 80}", "PORT is set by mfd"),
        (
            "processes: {web: w}, env: {A: '{nope}'}",
            "{nope} has no value",
        ),
        (
            "processes: {web: w}, env_from: db",
            "no source of variables",
        ),
        (
            "processes: {web: w}, volumes: [{path: data}]",
            "no absolute `path`",
        ),
        (
            "processes: {web: w}, volumes: [{path: /a, claim: a, secret: b}]",
            "more than one source",
        ),
        ("processes: {a_b: w, a-b: w}", "listed twice"),
        ("processes: {release: w}", "no long-running process"),
        (
            &format!("processes: {{{}: w}}", "x".repeat(60)),
            "cannot name the objects",
        ),
    ] {
        let error = objects(keys, &[]).unwrap_err();
        assert!(
            error.starts_with("deploy.yaml:4: ") && error.contains(says),
            "{keys}: {error}"
        );
    }
}

#[test]
fn a_procfile_has_comments_and_blank_lines_and_each_fault_has_its_line() {
    let read =
        |text| read_procfile(&source("Procfile", text)).map_err(|problem| problem.to_string());
    let processes =
        read("# the shop\n\nweb:serve --url http://a:1\n  mail_worker :  work  \n").unwrap();
    let commands: Vec<_> = processes
        .iter()
        .map(|process| (process.name.as_str(), process.command.clone()))
        .collect();
    assert_eq!(
        commands,
        [
            ("web", Command::Shell("serve --url http://a:1".into())),
            ("mail-worker", Command::Shell("work".into()))
        ]
    );
    assert_eq!(
        read("web: a\n  --more").unwrap_err(),
        "Procfile:2: this line is not a process"
    );
    assert_eq!(
        read("web: a\nbundle exec: b").unwrap_err(),
        "Procfile:2: `bundle exec` cannot be a process's name"
    );
    assert_eq!(
        read("# nothing").unwrap_err(),
        "Procfile:1: the app has no long-running process"
    );
}

#[test]
fn tsuru_yaml_gives_its_health_check_and_what_mfd_leaves_undone() {
    let read =
        |text| TsuruYaml::parse(&source("tsuru.yaml", text)).map_err(|problem| problem.to_string());
    let file = read(
        "hooks: {build: []}\nhealthcheck: {path: /up, method: get, status: 200, \
         force_restart: true, allowed_failures: 0}",
    )
    .unwrap();
    assert_eq!(
        file.ignored
            .iter()
            .map(|key| key.name.as_str())
            .collect::<Vec<_>>(),
        ["hooks", "force_restart"]
    );
    for (text, refusal) in [
        (
            "hooks: {restart: {before: [migrate]}}",
            "cannot run the hooks",
        ),
        ("hooks: {build: [make]}", "cannot run the hooks"),
        ("healthcheck: {path: /, match: OK}", "cannot obey"),
    ] {
        assert!(read(text).err().unwrap().contains(refusal), "{text}");
    }
    let probe = file.healthcheck.unwrap().probe(80);
    assert_eq!(
        (&probe["httpGet"]["path"], &probe["failureThreshold"]),
        (&json!("/up"), &json!(3))
    );
    assert_eq!(
        read("healthcheck:\n  path: /\n  method: HEAD")
            .err()
            .unwrap(),
        "tsuru.yaml:3: method is `HEAD`, and must be GET"
    );
    assert_eq!(
        read("healthcheck: {command: [true]}").err().unwrap(),
        "tsuru.yaml:1: the health check has no `path`"
    );
}

#[test]
fn a_budget_gives_way_to_one_with_min_available_and_to_any_other_for_its_pods() {
    let made = objects("processes: {web: w}", &[]).unwrap();
    let own = made
        .iter()
        .find(|object| object.is("PodDisruptionBudget"))
        .unwrap();
    let to = |name: &str, spec: Value| {
        gives_way(
            own,
            &[
                &own.object,
                &json!({"metadata": {"name": name}, "spec": spec}),
            ],
        )
    };
    let of = |component: &str| {
        let key = "app.kubernetes.io/component";
        let requirement = json!({"key": key, "operator": "In", "values": [component]});
        json!({"selector": {"matchExpressions": [requirement]}})
    };
    assert!(
        to("shop-web", json!({"minAvailable": 2}))
            && to("other", of("web"))
            && to("all", json!({"selector": {}}))
    );
    assert!(
        !to("shop-web", json!({"maxUnavailable": 2}))
            && !to("other", of("worker"))
            && !to("none", json!({"minAvailable": 1}))
    );
}
