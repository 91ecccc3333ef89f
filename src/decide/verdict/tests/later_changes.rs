//! Something else changes a template after mfd has written it, or first seen it.

use serde_json::{Value, json};

use super::{NEW, Scene, is, runs};
use crate::domain::Desired;

const APP: &str = "/spec/template/spec/containers/0";
const RESTARTED: &str = "/spec/template/metadata/annotations/kubectl.kubernetes.io~1restartedAt";

fn has_our_template(object: &Value) -> bool {
    object["kind"] != "Pod" && runs(object, NEW)
}

#[test]
fn a_change_that_keeps_the_version_is_followed_to_its_own_verdict() {
    for (name, verdict) in [
        ("healthy", "ready"),
        ("secret-missing", "failed/config-error"),
    ] {
        for (pointer, value) in [
            (RESTARTED, json!("now")),
            (
                "/spec/template/spec/initContainers",
                json!([{"name": "mesh", "image": "mesh:1"}]),
            ),
        ] {
            let mut scene = Scene::web(name).written_over(None).seen_throughout();
            assert_eq!(
                scene.set(is("Deployment"), pointer, value.clone()).at(0),
                "waiting/not-ready"
            );
            scene.set(has_our_template, pointer, value).at(1);
            assert_eq!(scene.at(100), verdict, "{pointer}");
        }
    }
}

#[test]
fn a_template_that_lacks_an_image_or_a_version_label_is_another_version() {
    let label = "/spec/template/metadata/labels/app.kubernetes.io~1version";
    for (pointer, value) in [
        (APP, json!({"name": "renamed", "image": "shop:2"})),
        (label, json!("2")),
        ("/spec/template/metadata/labels", json!({"app": "web"})),
    ] {
        let mut scene = Scene::web("healthy");
        let proxy = json!([{"name": "proxy", "image": "proxy:1"}]);
        scene.set(
            has_our_template,
            "/spec/template/spec/initContainers",
            proxy,
        );
        scene.set(has_our_template, label, json!("1"));
        let mut scene = scene.written_over(None);
        assert_eq!(
            scene.set(is("Deployment"), pointer, value).at(0),
            "superseded/replaced"
        );
    }
}

#[test]
fn undoing_the_write_supersedes_it_even_under_a_restart() {
    let env = format!("{APP}/env");
    for (pointer, value) in [
        (env.as_str(), json!([{"name": "A"}])),
        (RESTARTED, json!("ours")),
    ] {
        let mut scene = Scene::web("healthy");
        let before = scene.find(is("Deployment"));
        scene.set(has_our_template, pointer, value);
        let mut scene = scene.written_over(Some(&before));
        assert_eq!(scene.at(0), "ready");
        scene.set(
            is("Deployment"),
            "/spec/template",
            before["spec"]["template"].clone(),
        );
        if pointer != RESTARTED {
            scene.set(is("Deployment"), RESTARTED, json!("theirs"));
        }
        assert_eq!(scene.at(1), "superseded/replaced");
    }
}

#[test]
fn a_pinned_template_is_superseded_by_an_earlier_revision_with_the_same_images() {
    let mut scene = Scene::web("healthy");
    scene.watch_spec.desired = Desired::default();
    let mut earlier = scene.find(|object| object["kind"] == "ReplicaSet" && runs(object, NEW));
    earlier["metadata"]["name"] = json!("earlier");
    earlier["metadata"]["uid"] = json!("earlier");
    earlier["spec"]["replicas"] = json!(0);
    earlier["spec"]["template"]["spec"]["hostname"] = json!("x");
    scene.objects.push(earlier);
    assert_eq!(scene.at(0), "ready");
    scene.set(is("Deployment"), "/spec/template/spec/hostname", json!("x"));
    assert_eq!(scene.at(1), "superseded/replaced");
}

#[test]
fn another_spelling_is_the_same_revision() {
    let mut scene = Scene::web("healthy");
    let memory = format!("{APP}/resources/limits/memory");
    scene.set(has_our_template, &memory, json!("1Gi"));
    let before = scene.find(is("Deployment"));
    scene.set(is("Deployment"), &memory, json!("1073741824"));
    let mut scene = scene.written_over(Some(&before));
    assert_eq!(scene.at(0), "ready");
    assert_eq!(
        scene.set(is("Deployment"), &memory, json!("1Gi")).at(1),
        "ready"
    );
}
