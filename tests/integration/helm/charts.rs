use super::*;
use crate::support::server::{Response, Server};

for_both!(
    a_chart_may_come_from_anywhere,
    faults_are_found_before_the_mark_with_their_place
);

fn a_chart_may_come_from_anywhere(program: &str) {
    let shop = Charted::idle(program, "");
    let (space, project) = (&shop.space, &shop.project);
    project.write(
        "common/Chart.yaml",
        "{apiVersion: v2, name: common, version: 1.0.0}",
    );
    project.write(
        "common/templates/a.yaml",
        format!("# common\n{:#}", config("common", "{{ .Values.colour }}")),
    );
    shop.helm("package chart -d repo");
    shop.helm("repo index repo");
    shop.helm(&format!(
        "push repo/shop-1.0.0.tgz oci://{}-charts --plain-http",
        space.repository()
    ));
    let folder = project.folder.join("repo");
    let server = Server::start(move |request| {
        match std::fs::read(folder.join(request.path.trim_start_matches('/'))) {
            Ok(body) => Response {
                status: 200,
                headers: Vec::new(),
                body,
            },
            Err(_) => Response::text(404, ""),
        }
    });
    let dependencies = json!([{"name": "common", "version": "1.0.0", "repository": "file://../common"}, {"name": "shop", "version": "1.0.0", "repository": server.url}]);
    project.write("umbrella/Chart.yaml", json!({"apiVersion": "v2", "name": "all", "version": "1.0.0", "dependencies": dependencies}).to_string());

    // One line of `helm upgrade` is one step, with no file.
    std::fs::remove_file(project.folder.join("deploy.yaml")).unwrap();
    for chart in [
        "repo/shop-1.0.0.tgz".to_owned(),
        format!("shop --chart-repo {} --chart-version 1.0.0", server.url),
        format!(
            "oci://{}-charts/shop --chart-version 1.0.0",
            space.repository()
        ),
        "umbrella --set shop.image.tag={sha} --set common.colour=red,green".to_owned(),
    ] {
        let commit = project.commit();
        let line = format!(
            "deploy --release shop -n {} --image {}:{commit} --set image.tag={{sha}} \
                --chart {chart}",
            space.name,
            space.repository()
        );
        shop.mfd(&line).run().ends(0, "deployed");
        assert_eq!(shop.tag(), commit);
    }
    assert_eq!(space.get("cm/common")["data"]["colour"], "red,green");
    assert!(!project.folder.join("umbrella/charts").exists());
    assert_eq!(project.marks(&space.name).len(), 4);
}

fn faults_are_found_before_the_mark_with_their_place(program: &str) {
    let shop = Charted::idle(program, "");
    let project = &shop.project;
    project.commit();
    let refused = |line: &str| shop.mfd(line).run().ends(2, "invalid");
    refused("deploy --values missing.yaml").says("cannot read missing.yaml");
    refused("deploy --set image.tag=other").says("and not 127.0.0.1");
    project.write("bad.yaml", "a: 1\nb: [hunter2hunter2\n");
    refused("deploy --values bad.yaml")
        .says("bad.yaml:")
        .never_says("hunter2");
    project.write("unset.yaml", "a: 1\nb: $DOMAIN\n");
    refused("deploy --values unset.yaml --envsubst DOMAIN")
        .says("unset.yaml:2: $DOMAIN is not set");
    refused("deploy -n no-such-namespace").says("has no namespace");
    project.write(
        "chart/templates/x.yaml",
        "# x\n{{ fail .Values.db.password }}\n",
    );
    refused("deploy --set db.password=hunter2hunter2")
        .says("chart/templates/x.yaml:2")
        .never_says("hunter2");
    shop.template(
        "x",
        &with(
            config("x", "red"),
            &[("/metadata/namespace", json!("kube-public"))],
        ),
    );
    refused("deploy").says("list that one under `namespaces`");
    project.write(
        "chart/templates/x.yaml",
        "kind: ConfigMap\nmetadata: {name: x}\n",
    );
    refused("deploy").says("apiVersion");
    project.write("chart/Chart.yaml", "name: [shop\n");
    refused("deploy").says("Chart.yaml");
    assert!(project.marks("prod").is_empty() && shop.helm("list -q").is_empty());
}

#[test]
fn a_missing_tool_is_named_with_how_to_get_it() {
    let project = crate::support::Project::new();
    project.write("chart/Chart.yaml", "{}");
    project.write("overlay/kustomization.yaml", "{}");
    let git = crate::support::output_of(
        std::process::Command::new("sh").args(["-c", "command -v git"]),
        "",
    );
    project.write_program("bin/git", &format!(r#"exec {git} "$@""#));
    project.commit();
    for (flags, said) in [
        ("--chart chart --release shop", "https://helm.sh"),
        (
            "--apply manifests --manifests overlay",
            "kustomize is not installed",
        ),
    ] {
        let run = project
            .mfd(&format!("deploy -n shop --mark=false {flags}"))
            .env("PATH", project.folder.join("bin"));
        run.run().ends(2, "invalid").says(said);
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_preview_gets_a_namespace_and_goes_with_it() {
    let shop = Charted::idle("helm", "mark: false, create_namespace: true");
    shop.project.commit();
    let namespace = format!("{}-pr-7", shop.space.name);
    shop.mfd(&format!("diff -n {namespace}"))
        .run()
        .exits(0)
        .says(&format!("namespace/{namespace} (create)"));
    assert!(!shop.space.has(&format!("ns/{namespace}")));
    shop.mfd(&format!("deploy -n {namespace}"))
        .run()
        .ends(0, "deployed");
    shop.mfd(&format!(
        "remove --step prod -n {namespace} --prune-also namespace"
    ))
    .run()
    .exits(0);
    crate::support::until("the namespace's end", || {
        !shop.space.has(&format!("ns/{namespace}"))
    });
}
