//! Overlays, `envsubst`, several images and several namespaces.

use serde_json::json;

use crate::support::lab::{Space, with};
use crate::support::release::*;
use crate::support::{Project, until};

fn generated(space: &Space) -> Vec<String> {
    let all = space.get("cm -l made=yes");
    all["items"]
        .as_array()
        .unwrap()
        .iter()
        .map(|map| map["data"]["colour"].as_str().unwrap().to_owned())
        .collect()
}

#[test]
#[ignore = "needs the lab"]
fn an_overlay_with_a_generator_is_deployed_pruned_and_rolled_back() {
    let space = Space::new();
    let project = project_for(&space, "");
    let web = with(
        space.web("latest"),
        &[
            ("/spec/replicas", json!(0)),
            (
                "APP/envFrom",
                json!([{"configMapRef": {"name": "settings"}}]),
            ),
        ],
    );
    project.write("base/web.yaml", web.to_string());
    project.write("base/kustomization.yaml", "resources: [web.yaml]");
    project.write(
        "label/kustomization.yaml",
        "{apiVersion: kustomize.config.k8s.io/v1alpha1, kind: Component, labels: [{pairs: \
        {made: 'yes'}}]}",
    );
    let overlay = |colour: &str| {
        project.write(
            "k8s/kustomization.yaml",
            format!(
                "resources: [../base]\nconfigMapGenerator: [{{name: settings, literals: \
            [colour={colour}]}}]\ncomponents: [../label]"
            ),
        );
        project.git("add base k8s label");
        project.commit()
    };
    let first = overlay("red");
    // The checkout has moved on, and the commit's own files are built.
    let second = overlay("blue");
    project
        .mfd(&format!("deploy -c {first}"))
        .run()
        .ends(0, "deployed");
    assert_eq!(generated(&space), ["red"]);
    project
        .mfd("diff --exit-code")
        .run()
        .exits(1)
        .says("(delete: the release no longer holds it)");
    project.mfd("deploy").run().ends(0, "deployed");
    assert_eq!(generated(&space), ["blue"]);
    assert!(
        space
            .get("deploy/web")
            .to_string()
            .contains(&format!(":{second}"))
    );
    project.mfd("diff --exit-code").run().exits(0);
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert_eq!(generated(&space), ["red"]);

    project.write("k8s/kustomization.yaml", "resources: [broken.yaml]");
    project.write("k8s/broken.yaml", "a: 1\nb: 2\n c: [\n");
    project
        .mfd("deploy --force")
        .run()
        .ends(2, "invalid")
        .says("k8s/broken.yaml:3");
    project.write(
        "k8s/kustomization.yaml",
        "secretGenerator: [{name: a, literals: [hunter2hunter2]}]",
    );
    project
        .mfd("deploy --force")
        .run()
        .ends(2, "invalid")
        .never_says("hunter2");
}

#[test]
#[ignore = "needs the lab"]
fn envsubst_fills_in_only_its_own_names_and_shows_none_from_the_environment() {
    let space = Space::new();
    let project = settings_project(&space, "envsubst: [DOMAIN, TOKEN]");
    let script = "cd $HOME && echo ${PATH} $1 $$";
    project.write("k8s/a.yaml", format!("apiVersion: v1\nkind: ConfigMap\nmetadata: {{name: a}}\ndata:\n  script: |-\n    {script}\n  url: https://$DOMAIN/\n  token: ${{TOKEN}}\n"));
    project.commit();
    let mfd = |line: &str, token: &str| {
        project
            .mfd(&format!("{line} --var DOMAIN=shop.example"))
            .env("TOKEN", token)
            .env("PATH", std::env::var_os("PATH").unwrap())
            .run()
    };
    mfd("deploy", "")
        .ends(2, "invalid")
        .says("k8s/a.yaml:8: $TOKEN is not set");
    mfd("deploy", "first: #token").ends(0, "deployed");
    assert_eq!(
        space.get("cm/a")["data"],
        json!({"script": script, "url": "https://shop.example/", "token": "first: #token"})
    );
    mfd("diff --exit-code", "first: #token").exits(0);
    for line in ["diff", "deploy --dry-run"] {
        mfd(line, "second-token")
            .exits(0)
            .says("shop.example")
            .says("token:")
            .never_says("first:")
            .never_says("second-token");
    }
}

#[test]
#[ignore = "needs the lab"]
fn several_images_are_set_and_all_must_be_there() {
    let space = Space::new();
    let repository = space.repository();
    let project = Project::with(&format!(
        "service: shop\nimage: ['{repository}:{{sha}}', '{repository}-worker:v-{{sha}}']\npipeline:\n  \
         - {{step: prod, apply: image, targets: [{{namespace: {}, selector: team=shop}}]}}",
        space.name
    ));
    let idle = |name: &str, image: String| {
        with(
            space.workload("Deployment", name, ""),
            &[("/spec/replicas", json!(0)), ("APP/image", json!(image))],
        )
    };
    let workloads = [
        idle("web", format!("{repository}:1")),
        idle("worker", format!("{repository}-worker:1")),
    ];
    let images = || space.kubectl("get deploy -o jsonpath={..image}");
    let at = |commit: &str| format!("{repository}:{commit} {repository}-worker:v-{commit}");
    space.apply(&workloads[0]);
    let first = project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(2, "invalid")
        .says("-worker");
    space.apply(&workloads[1]);
    project.mfd("deploy").run().ends(0, "deployed");
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert_eq!(images(), at(&first));
    space.kubectl(&format!(
        "set image deploy/worker app={repository}-worker:other"
    ));
    project.mfd("status").run().says("out-of-sync");

    let pipeline = std::fs::read_to_string(project.folder.join("deploy.yaml")).unwrap();
    project.write(
        "deploy.yaml",
        pipeline
            .replace("apply: image", "apply: manifests, manifests: k8s")
            .replace(", selector: team=shop", ""),
    );
    put(
        &project,
        "all",
        &json!({"apiVersion": "v1", "kind": "List", "items": workloads}),
    );
    let last = project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    assert_eq!(images(), at(&last));

    project.write(
        "deploy.yaml",
        pipeline.replace(&format!("{repository}-worker"), "127.0.0.1:5001/worker"),
    );
    project
        .mfd("deploy --registry-username ci --registry-password hunter2")
        .run()
        .ends(2, "invalid")
        .says("registry-host");
}

#[test]
#[ignore = "needs the lab"]
fn a_workload_in_another_namespace_is_waited_for_and_a_preview_goes_with_its_own() {
    let (space, other) = (Space::new(), Space::new());
    let project = project_for(
        &space,
        &format!(
            "create_namespace: true, mark: false, namespaces: [{}]",
            other.name
        ),
    );
    put(
        &project,
        "agent",
        &with(
            templated(&space, "Deployment", "agent"),
            &[("/metadata/namespace", json!(other.name))],
        ),
    );
    put(&project, "settings", &config("settings", "red"));
    let preview = format!("{}-pr-7", space.name);
    space.release_of(&project, "crash");
    project
        .mfd(&format!("deploy -n {preview}"))
        .run()
        .ends(1, "failed/crash-loop")
        .says("DATABASE_URL is not set");
    let good = space.release_of(&project, "healthy");
    project
        .mfd(&format!("deploy -n {preview}"))
        .run()
        .ends(0, "deployed");
    assert_eq!(other.serving(), [good]);
    project
        .mfd(&format!("diff --exit-code -n {preview}"))
        .run()
        .exits(0);

    project
        .mfd(&format!(
            "remove --step prod -n {preview} --prune-also namespace"
        ))
        .run()
        .exits(0);
    assert!(!other.has("deploy/agent"));
    until("the namespace's end", || {
        !space.has(&format!("ns/{preview}"))
    });
}
