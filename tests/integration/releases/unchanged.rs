//! A release costs what changed in it.

use std::sync::mpsc::channel;

use super::*;
use crate::support::PATIENCE;
use crate::support::api_proxy::{ApiProxy, Request};

/// With enough ConfigMaps that they are read by a list. All are red.
fn deployed(space: &Space) -> Project {
    let project = settings_project(space, "");
    for index in 0..20 {
        paint(&project, index, "red");
    }
    let ports = json!({"selector": {"app": "web"}, "ports": [{"port": 80}, {"port": 81}]});
    let ports = with(
        ports,
        &[("/ports/0/name", json!("a")), ("/ports/1/name", json!("b"))],
    );
    put(
        &project,
        "service",
        &object("Service", "web", "spec", ports),
    );
    put(&project, "web", &space.idle("web", "127.0.0.1:5000/none:1"));
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    project
}

fn paint(project: &Project, index: usize, colour: &str) {
    let name = format!("c{index}");
    put(project, &name, &config(&name, colour));
}

fn colour(space: &Space, index: usize) -> Value {
    space.get(&format!("configmap/c{index}"))["data"]["colour"].take()
}

/// The objects that a deploy of a new commit writes or rehearses, apart from its record.
fn touched_by_deploy(project: &Project) -> Vec<String> {
    let proxy = ApiProxy::start();
    project.commit();
    let run = project.mfd("deploy").env("KUBECONFIG", proxy.kubeconfig());
    run.run().ends(0, "deployed");
    let mut touched = Vec::new();
    for Request { verb, line, .. } in proxy.requests() {
        if let Some((_, path)) = line.split_once("/namespaces/")
            && let Some((_, object)) = path.split_once('/')
            && !object.starts_with("secrets")
            && (["write", "rehearse"].contains(&verb) || object.starts_with("configmaps/c1"))
        {
            touched.push(object.to_owned());
        }
    }
    touched.sort();
    touched.dedup();
    touched
}

#[test]
#[ignore = "needs the lab"]
fn only_what_changed_or_drifted_is_written() {
    let space = Space::new();
    let project = deployed(&space);
    paint(&project, 0, "blue");
    assert_eq!(touched_by_deploy(&project), ["configmaps/c0"]);

    space.kubectl(r#"patch configmap/c2 -p {"data":{"colour":"green"}}"#);
    space.kubectl(r#"patch configmap/c3 -p {"data":{"colour":null}}"#);
    space.kubectl("delete configmap/c4");
    space.kubectl(r#"patch service/web --type json -p [{"op":"remove","path":"/spec/ports/1"}]"#);
    space.kubectl("set image deployment/web app=127.0.0.1:5000/none:2");
    // What the manifests do not state is not theirs.
    space.kubectl("annotate configmap/c5 team=shop");
    assert_eq!(
        touched_by_deploy(&project),
        [
            "configmaps/c2",
            "configmaps/c3",
            "configmaps/c4",
            "deployments/web",
            "services/web"
        ]
    );
    assert_eq!([2, 3, 4].map(|index| colour(&space, index)), ["red"; 3]);
    assert_eq!(space.get("service/web")["spec"]["ports"][1]["port"], 81);
    assert_eq!(space.image_of("web"), "127.0.0.1:5000/none:1");

    assert_eq!(touched_by_deploy(&project), [""; 0]);
    project.mfd("rollback --previous").run().ends(0, "deployed");
    assert_eq!(colour(&space, 0), "blue");
}

#[test]
#[ignore = "needs the lab"]
fn an_older_run_cannot_change_what_a_newer_one_found_unchanged() {
    // The older run is held before it has stored its record, and after.
    for (verb, path) in [("write", "/secrets"), ("write", "/configmaps/c0")] {
        let (space, proxy) = (Space::new(), ApiProxy::start());
        let project = deployed(&space);
        let ((arrive, arrived), (go_on, goes_on)) = (channel(), channel::<()>());
        proxy.spoil(move |request, _| {
            if request.verb == verb && request.line.contains(path) && arrive.send(()).is_ok() {
                let _ = goes_on.recv();
            }
            None
        });
        paint(&project, 0, "blue");
        project.commit();
        let older = project.mfd("deploy").env("KUBECONFIG", proxy.kubeconfig());
        let older = older.spawn();
        arrived.recv_timeout(PATIENCE).unwrap();

        paint(&project, 0, "red");
        project.commit();
        project.mfd("deploy").run().ends(0, "deployed");
        drop((arrived, go_on));
        assert!(older.finish().verdict().starts_with("superseded"), "{path}");
        assert_eq!(colour(&space, 0), "red", "{path}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_secret_of_helms_type_is_found_among_many() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let secret = |index| object("Secret", &format!("s{index}"), "data", json!({"a": "YQ=="}));
    let mut secrets = Vec::from_iter((0..20).map(secret));
    secrets[3]["type"] = json!("helm.sh/release.v1");
    for _ in 0..2 {
        deploy(&project, &secrets).ends(0, "deployed");
    }
    project.mfd("status").run().exits(0).says("in-sync");
}
