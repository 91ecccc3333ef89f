//! `apply: app`, on a real cluster.

use std::process::Command;

use serde_json::{Value, json};

use crate::support::lab::{IDLE, Space, kubeconfig_as};
use crate::support::registry::{PASSWORD, Registry};
use crate::support::{Project, output_of};

const WEB: &str = "web: echo \"$GREETING on $PORT\" >/tmp/health; trap exit TERM; httpd -f -p \
    $PORT -h /tmp & wait";

fn project_for(space: &Space, defaults: &str) -> Project {
    let pipeline = space
        .pipeline(&format!("settle: 1, {defaults}"))
        .replace("apply: image", "apply: app");
    Project::with(&pipeline.replace(", workloads: [deployment/web]", ""))
}

fn answer_of_web(space: &Space, commit: &str, port: u16) -> String {
    let pods = space.get(&format!(
        "pods -l app.kubernetes.io/component=web,app.kubernetes.io/version={commit:.7}"
    ));
    let address = pods["items"][0]["status"]["podIP"].as_str().unwrap();
    output_of(
        Command::new("curl").args(["-sSf", &format!("http://{address}:{port}/health")]),
        "",
    )
}

#[test]
#[ignore = "needs the lab"]
fn a_procfile_app_answers_a_failing_health_check_rolls_it_back_and_a_removed_process_goes() {
    let space = Space::new();
    let project = project_for(
        &space,
        "auto_rollback: true, memory: 64Mi, env: {GREETING: 'hello $(PORT) {short_sha}'}",
    );
    space.kubectl(&format!(
        "apply -f {}/examples/roles.yaml",
        env!("CARGO_MANIFEST_DIR")
    ));
    let access = project.write(
        "../kubeconfig",
        kubeconfig_as(&space.token_of_role("mfd-apply-manifests")),
    );
    let mfd = |line: &str| project.mfd(line).env("KUBECONFIG", &access).run();
    project.write(
        "Procfile",
        format!("{WEB}\r\nworker: {IDLE}\r\nrelease: echo migrated\r\n"),
    );
    project.write(
        "tsuru.yaml",
        "kubernetes: {groups: {}}\nhealthcheck: {path: /health, interval_seconds: 1}",
    );
    let good = space.release_of(&project, "crash");
    mfd("deploy")
        .ends(0, "deployed")
        .says("running job/shop-release")
        .says("does not act on `kubernetes`");
    assert_eq!(
        answer_of_web(&space, &good, 8888),
        format!("hello $(PORT) {good:.7} on 8888")
    );
    assert_eq!(
        [
            "deploy/shop-worker",
            "pdb/shop-worker",
            "svc/shop-web",
            "svc/shop-web-units",
            "sa/shop",
            "svc/shop-worker"
        ]
        .map(|name| space.has(name)),
        [true, true, true, true, true, false]
    );

    project.write("Procfile", format!("{WEB}\nextra: {IDLE}"));
    project.write(
        "tsuru.yaml",
        "healthcheck: {path: /missing, interval_seconds: 1}",
    );
    space.release_of(&project, "crash");
    mfd("deploy --healthcheck-timeout 4")
        .ends(1, "rolled-back/not-ready")
        .says("/missing");
    assert_eq!(
        answer_of_web(&space, &good, 8888),
        format!("hello $(PORT) {good:.7} on 8888")
    );
    assert_eq!(
        ["deploy/shop-worker", "deploy/shop-extra"].map(|name| space.has(name)),
        [true, false]
    );

    space.kubectl("scale deploy/shop-web --replicas 2");
    space.kubectl(
        r#"patch pdb/shop-web --type merge -p {"spec":{"maxUnavailable":null,"minAvailable":1}}"#,
    );
    project.write("Procfile", WEB);
    project.write(
        "tsuru.yaml",
        "healthcheck: {path: /health, interval_seconds: 1}",
    );
    space.release_of(&project, "crash");
    mfd("deploy")
        .ends(0, "deployed")
        .says("pruned deployment/shop-worker");
    assert_eq!(
        ["deploy/shop-worker", "pdb/shop-worker"].map(|name| space.has(name)),
        [false, false]
    );
    assert_eq!(
        (
            &space.get("deploy/shop-web")["spec"]["replicas"],
            &space.get("pdb/shop-web")["spec"]["minAvailable"]
        ),
        (&json!(2), &json!(1))
    );
    mfd("wait -l prod")
        .ends(0, "deployed")
        .says("deployment/shop-web");
    mfd("restart -l prod")
        .ends(0, "deployed")
        .says("restarting 1 workload");
    mfd("status").exits(0).says("in-sync");
}

/// Puts a layer with these files on top of the repository's `base`, and exposes a port.
fn bake(registry: &Registry, tag: &str, files: &[(&str, &str)]) {
    let mut archive = tar::Builder::new(Vec::new());
    for (name, content) in files {
        let mut header = tar::Header::new_ustar();
        header.set_size(content.len() as u64);
        header.set_mode(0o644);
        header.set_uid(0);
        header.set_gid(0);
        archive
            .append_data(&mut header, name, content.as_bytes())
            .unwrap();
    }
    let layer = String::from_utf8(archive.into_inner().unwrap()).unwrap();
    let layer = registry.put_blob("shop", "application/vnd.oci.image.layer.v1.tar", &layer);
    let read =
        |path: &str| serde_json::from_str::<Value>(&registry.get("shop", path).unwrap()).unwrap();
    let base = read("manifests/base");
    let mut config = read(&format!(
        "blobs/{}",
        base["config"]["digest"].as_str().unwrap()
    ));
    (
        config["config"]["WorkingDir"],
        config["config"]["ExposedPorts"],
    ) = (json!("/srv"), json!({"8080/tcp": {}, "53/udp": {}}));
    config["rootfs"]["diff_ids"]
        .as_array_mut()
        .unwrap()
        .push(layer["digest"].clone());
    let config = registry.put_blob(
        "shop",
        "application/vnd.oci.image.config.v1+json",
        &config.to_string(),
    );
    registry.put_manifest(
        "shop",
        tag,
        json!({"config": config, "layers": [base["layers"][0], layer]}),
    );
}

#[test]
#[ignore = "needs the lab"]
fn an_image_in_a_private_registry_brings_its_procfile_health_check_and_port() {
    let (space, registry, login) = (
        Space::new(),
        Registry::with_tokens(),
        Registry::login("registry"),
    );
    let project = project_for(&space, "env: {GREETING: baked}");
    let (commit, repository) = (project.commit(), format!("{}/shop", registry.host));
    project
        .mfd(&format!(
            "promote --image {} --to {repository}:base {login}",
            space.image("base", "crash")
        ))
        .run()
        .exits(0);
    let deploy = |tag: &str| {
        project
            .mfd(&format!("deploy -v --image {repository}:{tag} {login}"))
            .run()
    };
    deploy("base")
        .ends(2, "invalid")
        .says("no Procfile beside deploy.yaml or in the image");

    bake(
        &registry,
        "app",
        &[
            ("srv/Procfile", WEB),
            (
                "home/application/current/tsuru.yml",
                "healthcheck: {path: /health, interval_seconds: 1}",
            ),
        ],
    );
    deploy("app").ends(0, "deployed").never_says(PASSWORD);
    assert_eq!(answer_of_web(&space, &commit, 8080), "baked on 8080");
    let pod = &space.get("deploy/shop-web")["spec"]["template"]["spec"];
    assert_eq!(
        (
            &pod["imagePullSecrets"][0]["name"],
            &pod["containers"][0]["livenessProbe"]["httpGet"]["path"]
        ),
        (&json!("shop-registry"), &json!("/health"))
    );
}
