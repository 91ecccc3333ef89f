use super::*;
use crate::support::api_proxy::{ApiProxy, Fault};

#[test]
#[ignore = "needs the lab"]
fn a_refusal_names_its_true_cause() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let misspelt = with(
        idle_web(&space, "1"),
        &[("APP/resources/limits/memory", json!("512mb"))],
    );
    deploy(&project, &[misspelt])
        .ends(2, "invalid/apply-rejected")
        .says("quantities must match");

    // The server quotes the whole template before its reason.
    let waiting = |word: &str| {
        let changes = [
            ("/spec/completions", json!(1)),
            ("/spec/suspend", json!(true)),
            ("APP/args", json!([word.repeat(9000)])),
        ];
        annotated(with(job("long", true), &changes), &[("mfd/wait", "false")])
    };
    deploy(&project, &[waiting("a")]).ends(0, "deployed");
    deploy(&project, &[waiting("b")])
        .ends(2, "invalid/apply-rejected")
        .says("spec.template")
        .says("field is immutable (422)");

    project
        .mfd("deploy -n misspelt")
        .run()
        .ends(2, "invalid")
        .says("has no namespace misspelt");
    project.write("deploy.yaml", space.pipeline(""));
    project
        .mfd("deploy -n misspelt")
        .run()
        .ends(2, "invalid")
        .says("has no namespace misspelt");
}

#[test]
#[ignore = "needs the lab"]
fn a_definition_and_its_resource_change_together_and_a_rollback_does_not_narrow_it() {
    let space = Space::new();
    let project = settings_project(&space, "");
    let group = format!("{}.example.com", space.name);
    let release = |field: &str| {
        let schema = json!({"type": "object", "properties": {field: {"type": "string"}}});
        let version = json!({
            "name": "v1",
            "served": true,
            "storage": true,
            "schema": {"openAPIV3Schema": schema},
        });
        let names = json!({"kind": "Gadget", "plural": "gadgets"});
        let spec =
            json!({"group": group, "scope": "Namespaced", "names": names, "versions": [version]});
        let definition = object(
            "CustomResourceDefinition",
            &format!("gadgets.{group}"),
            "spec",
            spec,
        );
        [
            with(
                definition,
                &[("/apiVersion", json!("apiextensions.k8s.io/v1"))],
            ),
            with(
                object("Gadget", "g", field, json!("x")),
                &[("/apiVersion", json!(format!("{group}/v1")))],
            ),
        ]
    };
    deploy(&project, &release("size")).ends(0, "deployed");
    let [old_definition, _] = release("size");
    let [_, new_gadget] = release("backups");
    deploy(&project, &[old_definition, new_gadget.clone()]).ends(2, "invalid/apply-rejected");

    let mut wider = release("backups");
    wider[0]["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]["size"] =
        json!({"type": "string"});
    deploy(&project, &wider).ends(0, "deployed");
    space.apply(&with(new_gadget, &[("/metadata/name", json!("theirs"))]));
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "deployed");
    assert!(
        space.get(&format!("crd/gadgets.{group}"))["spec"]
            .to_string()
            .contains("backups")
    );
    assert_eq!(
        space.get(&format!("gadgets.{group}/theirs"))["backups"],
        "x"
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_webhook_that_restarts_is_waited_out_and_one_that_stays_down_is_named() {
    let (space, proxy) = (Space::new(), ApiProxy::start());
    let project = settings_project(&space, "");
    ship(&project, &[config("settings", "green")]);
    let deploy = |line: &str| {
        project
            .mfd(line)
            .env("KUBECONFIG", proxy.kubeconfig())
            .run()
    };
    proxy.spoil(|request, _| {
        (request.verb == "rehearse" && request.line.contains("configmaps"))
            .then_some(Fault::WebhookDown)
    });
    deploy("deploy --blind-timeout 2")
        .ends(1, "refused/apply-rejected")
        .says("failed calling webhook");
    proxy.spoil(|request, earlier| {
        let tries = earlier
            .iter()
            .filter(|other| other.line == request.line && other.verb == request.verb);
        (request.line.starts_with("PATCH") && tries.count() < 2).then_some(Fault::WebhookDown)
    });
    deploy("deploy").ends(0, "deployed");
}
