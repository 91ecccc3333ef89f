//! A release costs what changed in it.

use std::sync::mpsc::{Receiver, Sender, channel};

use super::*;
use crate::support::api_proxy::{ApiProxy, Request};
use crate::support::{PATIENCE, Running};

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

/// Deploys the objects, lets somebody meddle, and deploys them again. A third deploy must find
/// nothing left to write.
fn redeployed_after(space: &Space, objects: &[Value], meddle: impl Fn()) {
    let project = settings_project(space, "");
    deploy(&project, objects).ends(0, "deployed");
    meddle();
    deploy(&project, objects).ends(0, "deployed");
    assert_eq!(touched_by_deploy(&project), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn a_field_that_no_manifest_states_goes_once_it_is_mfds() {
    let space = Space::new();
    let selector = "/spec/template/spec/nodeSelector";
    let objects = ["applied", "restored"].map(|name| space.idle(name, "127.0.0.1:5000/none:1"));
    redeployed_after(&space, &objects, || {
        let more = [(selector, json!({"disk": "ssd"}))];
        space.apply(&with(objects[0].clone(), &more));
        // As from a backup, or after a run that was killed between taking over and applying.
        let mut backup = with(space.get("deploy/restored --show-managed-fields"), &more);
        let managers = backup["metadata"]["managedFields"].as_array_mut().unwrap();
        managers.retain(|entry| entry["manager"] == "mfd");
        managers[0]["fieldsV1"]["f:spec"]["f:template"]["f:spec"]["f:nodeSelector"] = json!({});
        let patch = |path: &str| {
            let patch = json!([{"op": "add", "path": path, "value": backup.pointer(path)}]);
            space.kubectl(&format!("patch deploy/restored --type json -p {patch}"))
        };
        patch(selector);
        patch("/metadata/managedFields");
    });
    for name in ["deploy/applied", "deploy/restored"] {
        assert_eq!(space.get(name).pointer(selector), None, "{name}");
    }
}

fn policy(name: &str, ingress: Value) -> Value {
    let spec = json!({"podSelector": {}, "policyTypes": ["Ingress"], "ingress": ingress});
    with(
        object("NetworkPolicy", name, "spec", spec),
        &[("/apiVersion", json!("networking.k8s.io/v1"))],
    )
}

#[test]
#[ignore = "needs the lab"]
fn what_a_person_adds_to_a_list_or_a_selector_is_drift() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let neighbours = json!([{"from": [{"podSelector": {}}], "ports": [{"port": 80}]}]);
    let sources = json!([{"configMapRef": {"name": "settings"}}]);
    let service = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    let objects = [
        policy("near", neighbours),
        policy("empty", json!([])),
        policy("null", Value::Null),
        object("Service", "web", "spec", service),
        with(
            space.idle("web", "127.0.0.1:5000/none:1"),
            &[("APP/envFrom", sources)],
        ),
    ];
    deploy(&project, &objects).ends(0, "deployed");
    let patch = |name: &str, op: &str, path: &str, value: Value| {
        let patch = json!([{"op": op, "path": path, "value": value}]);
        space.kubectl(&format!("patch {name} --type json -p {patch}"));
    };
    let prefix = "/spec/template/spec/containers/0/envFrom/0/prefix";
    for (name, path, value) in [
        (
            "networkpolicy/near",
            "/spec/ingress/0/from/0/namespaceSelector",
            json!({}),
        ),
        (
            "networkpolicy/near",
            "/spec/podSelector/matchLabels",
            json!({"app": "other"}),
        ),
        ("networkpolicy/empty", "/spec/ingress", json!([{}])),
        ("networkpolicy/null", "/spec/ingress", json!([{}])),
        ("service/web", "/spec/selector/colour", json!("blue")),
        ("deployment/web", prefix, json!("OLD_")),
    ] {
        patch(name, "add", path, value);
        let said = format!("{name} (it has been changed since)");
        project.mfd("status").run().says("out-of-sync").says(&said);
        // The list is still the person's, and the server has added the port's protocol.
        patch(name, "remove", path, Value::Null);
        project.mfd("status").run().exits(0).says("in-sync");
    }
}

#[test]
#[ignore = "needs the lab"]
fn an_edit_that_changes_no_stated_value_is_undone_too() {
    let space = Space::new();
    let neighbours = json!([{"from": [{"podSelector": {}}]}]);
    let env = json!([{"name": "HOST", "value": "db"}, {"name": "URL", "value": "//$(HOST)"}]);
    let web = with(
        space.idle("web", "127.0.0.1:5000/none:1"),
        &[
            ("APP/env", env.clone()),
            ("APP/resources", json!({})),
            ("/metadata/creationTimestamp", Value::Null),
            ("/metadata/annotations", Value::Null),
            ("/spec/template/metadata/creationTimestamp", Value::Null),
            ("/spec/template/metadata/annotations", Value::Null),
        ],
    );
    let objects = [
        policy("near", neighbours.clone()),
        policy("closed", Value::Null),
        web,
    ];
    let at = "/spec/template/spec/containers/0/env";
    redeployed_after(&space, &objects, || {
        let peer = "/spec/ingress/0/from/0/namespaceSelector";
        for (name, patch) in [
            (
                "netpol/near",
                json!({"op": "add", "path": peer, "value": {}}),
            ),
            (
                "netpol/closed",
                json!({"op": "add", "path": "/spec/ingress", "value": [{}]}),
            ),
            (
                "deploy/web",
                json!({"op": "move", "from": format!("{at}/1"), "path": format!("{at}/0")}),
            ),
        ] {
            space.kubectl(&format!("patch {name} --type json -p [{patch}]"));
        }
    });
    assert_eq!(space.get("netpol/near")["spec"]["ingress"], neighbours);
    assert_eq!(space.get("netpol/closed")["spec"]["ingress"], Value::Null);
    assert_eq!(space.get("deploy/web").pointer(at), Some(&env));
}

/// A run's time has whole seconds, and may be one ahead of the clock.
fn let_the_clock_move_on() {
    std::thread::sleep(std::time::Duration::from_secs(2));
}

/// A run that is held before its first write to each of some paths, one after the other.
struct Held {
    run: Running,
    arrived: Receiver<()>,
    go_on: Sender<()>,
}

impl Held {
    /// Returns once the run has come to the first.
    fn start(project: &Project, command: &str, paths: &[&'static str]) -> Self {
        let (proxy, mut paths) = (ApiProxy::start(), paths.to_vec());
        let ((arrive, arrived), (go_on, goes_on)) = (channel(), channel());
        proxy.spoil(move |request, _| {
            if request.verb == "write"
                && paths
                    .first()
                    .is_some_and(|path| request.line.contains(path))
            {
                paths.remove(0);
                arrive.send(()).unwrap();
                goes_on.recv().unwrap();
            }
            None
        });
        let run = project
            .mfd(command)
            .env("KUBECONFIG", proxy.kubeconfig())
            .spawn();
        arrived.recv_timeout(PATIENCE).unwrap();
        Self {
            run,
            arrived,
            go_on,
        }
    }

    fn go_to_the_next(&self) {
        self.go_on.send(()).unwrap();
        self.arrived.recv_timeout(PATIENCE).unwrap();
    }

    fn finish(self) -> Run {
        self.go_on.send(()).unwrap();
        self.run.finish()
    }
}

#[test]
#[ignore = "needs the lab"]
fn an_older_run_cannot_change_what_a_newer_one_found_unchanged() {
    // The older run is held before it has stored its record, and after.
    for path in ["/secrets", "/configmaps/c0"] {
        let space = Space::new();
        let project = deployed(&space);
        paint(&project, 0, "blue");
        project.commit();
        let older = Held::start(&project, "deploy", &[path]);

        paint(&project, 0, "red");
        project.commit();
        project.mfd("deploy").run().ends(0, "deployed");
        assert!(older.finish().verdict().starts_with("superseded"), "{path}");
        assert_eq!(colour(&space, 0), "red", "{path}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_removal_and_a_deploy_that_overlap_leave_the_release_whole() {
    // The removal is held before it has said that it begins, and after. Or the deploy is held, with
    // its plan made, until the removal is over.
    for (first, path) in [
        ("remove", "/secrets"),
        ("remove", "/configmaps/c0"),
        ("deploy", "/secrets"),
    ] {
        let space = Space::new();
        let project = settings_project(&space, "");
        deploy(&project, &[config("c0", "red")]).ends(0, "deployed");
        project.commit();
        if first == "remove" {
            let removal = Held::start(&project, "remove --step prod", &[path]);
            project.mfd("deploy").run().ends(0, "deployed");
            removal.finish();
        } else {
            let deploy = Held::start(&project, "deploy", &[path]);
            project.mfd("remove --step prod").run().exits(0);
            deploy.finish().ends(0, "deployed");
        }
        assert!(space.has("configmap/c0"), "{first} {path}");
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_removal_spares_what_a_deploy_with_an_earlier_time_writes_under_it() {
    let space = Space::new();
    let project = settings_project(&space, "");
    deploy(&project, &[config("c0", "red")]).ends(0, "deployed");
    project.commit();
    let deploy = Held::start(&project, "deploy", &["/secrets"]);
    let_the_clock_move_on();
    let removal = Held::start(&project, "remove --step prod", &["/configmaps/c0"]);
    deploy.finish().ends(0, "deployed");
    removal.finish().says("a newer run has written it");
    assert!(space.has("configmap/c0"));
}

#[test]
#[ignore = "needs the lab"]
fn only_the_first_deploy_after_a_killed_removal_writes_everything() {
    let space = Space::new();
    let project = settings_project(&space, "");
    deploy(&project, &[config("c0", "red")]).ends(0, "deployed");
    space.kubectl("label secrets -l mfd/release-of mfd/removing=true");
    assert_eq!(touched_by_deploy(&project), ["configmaps/c0"]);
    assert_eq!(touched_by_deploy(&project), [""; 0]);
}

#[test]
#[ignore = "needs the lab"]
fn a_write_that_shuts_an_older_run_out_is_repeated_after_a_conflict() {
    let space = Space::new();
    // A mark would tell the older run of the newer one, sooner or later.
    let project = settings_project(&space, "mark: false");
    let release = |colour| ship(&project, &[config("c0", colour)]);
    release("red");
    project.mfd("deploy").run().ends(0, "deployed");
    release("blue");
    let older = Held::start(&project, "deploy", &["/secrets", "/configmaps/c0"]);
    release("red");
    let_the_clock_move_on();
    let newer = Held::start(&project, "deploy", &["/secrets"]);
    older.go_to_the_next();
    space.kubectl("annotate configmap/c0 team=shop");

    newer.finish().ends(0, "deployed");
    assert!(older.finish().verdict().starts_with("superseded"));
    assert_eq!(colour(&space, 0), "red");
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
