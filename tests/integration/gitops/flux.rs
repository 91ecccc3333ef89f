//! The tests play Flux's controllers, by the types of their APIs.

use super::*;

use crate::support::until;

const KUSTOMIZE: &str = "kustomize.toolkit.fluxcd.io";
const HELM: &str = "helm.toolkit.fluxcd.io";

fn define(space: &Space, group: &str, version: &str, kind: &str, plural: &str) {
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let versions = json!([{"name": version, "served": true, "storage": true, "schema": schema, "subresources": {"status": {}}}]);
    apply(&json!({
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {"group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural}, "versions": versions},
    }));
    until("the kind", || {
        Command::new("kubectl")
            .args(["-n", &space.name, "get", plural])
            .output()
            .unwrap()
            .status
            .success()
    });
}

fn set_status(space: &Space, what: &str, (ready, reason): (&str, &str), mut status: Value) {
    let generation = &space.get(what)["metadata"]["generation"];
    status["conditions"] = json!([{"type": "Ready", "status": ready, "reason": reason, "message": "as-flux-says", "observedGeneration": generation}]);
    space.kubectl(&format!(
        "patch {what} --subresource=status --type=merge -p {}",
        json!({"status": status})
    ));
}

#[test]
#[ignore = "needs the lab"]
fn a_kustomization_and_its_helm_release_are_followed_to_their_pods() {
    let (space, project) = (Space::new(), Project::new());
    let old = space.release_of(&project, "healthy");
    let fleet = Fleet::new(space, Project::new(), &old, 1);
    let (space, namespace) = (&fleet.space, &fleet.space.name);
    define(space, KUSTOMIZE, "v1", "Kustomization", "kustomizations");
    define(space, HELM, "v2", "HelmRelease", "helmreleases");
    define(
        space,
        "source.toolkit.fluxcd.io",
        "v1",
        "GitRepository",
        "gitrepositories",
    );
    let object = |version: &str, kind: &str, spec: Value| json!({"apiVersion": version, "kind": kind, "metadata": {"name": "shop"}, "spec": spec});
    let owned_by = |group: &str| json!({format!("{group}/name"): "shop", format!("{group}/namespace"): namespace});
    space.apply(&object(
        "source.toolkit.fluxcd.io/v1",
        "GitRepository",
        json!({}),
    ));
    space.apply(&object(
        &format!("{KUSTOMIZE}/v1"),
        "Kustomization",
        json!({"sourceRef": {"kind": "GitRepository", "name": "shop"}}),
    ));
    let web = |tag: &str| with(space.web(tag), &[("/metadata/labels", owned_by(HELM))]);
    space.serve(&web(&old));
    let kustomization = |ready, applied: &str, attempted: &str| {
        let inventory =
            json!({"entries": [{"id": format!("{namespace}_web_apps_Deployment"), "v": "v1"}]});
        let status = json!({
            "lastAppliedRevision": format!("main@sha1:{applied}"),
            "lastAttemptedRevision": format!("main@sha1:{attempted}"),
            "inventory": inventory,
        });
        set_status(space, "kustomization/shop", ready, status);
    };
    let (ready, first) = (("True", "ReconciliationSucceeded"), fleet.head());
    kustomization(ready, &first, &first);
    let start = |kind: &str, behaviour| {
        project.write(
            "deploy.yaml",
            fleet.pipeline(
                &format!("{{namespace: {namespace}, workloads: [{kind}/shop]}}"),
                "",
            ),
        );
        let commit = space.release_of(&project, behaviour);
        (
            project.mfd("deploy").spawn().until_it_says("which lacks"),
            commit,
        )
    };

    // With health checks, the applied revision never moves to one that crashes.
    let (running, bad) = start("kustomization", "crash");
    assert!(space.get("gitrepository/shop")["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"].is_string());
    space.apply(&web(&bad));
    kustomization(("Unknown", "Progressing"), &first, &fleet.head());
    running
        .finish()
        .ends(1, "failed/crash-loop")
        .says("DATABASE_URL is not set");

    let (running, _) = start("kustomization", "healthy");
    kustomization(("False", "BuildFailed"), &first, &fleet.head());
    running
        .finish()
        .ends(1, "failed/sync-failed")
        .says("BuildFailed: as-flux-says");

    let (running, good) = start("kustomization", "healthy");
    space.apply(&web(&good));
    kustomization(ready, &fleet.head(), &fleet.head());
    running.finish().ends(0, "deployed");
    assert_eq!(space.serving(), [good]);

    let release = |tag: &str| {
        with(
            object(
                &format!("{HELM}/v2"),
                "HelmRelease",
                json!({"values": {"tag": tag}}),
            ),
            &[("/metadata/labels", owned_by(KUSTOMIZE))],
        )
    };
    space.apply(&release("old"));
    set_status(
        space,
        "helmrelease/shop",
        ("True", "UpgradeSucceeded"),
        json!({}),
    );
    let (running, good) = start("helmrelease", "healthy");
    space.apply(&release(&good));
    kustomization(ready, &fleet.head(), &fleet.head());
    let mut running = running.until_it_says("has not looked at its latest spec");
    space.apply(&web(&good));
    until("the run's end", || {
        let asked = &space.get("helmrelease/shop")["metadata"]["annotations"]["reconcile.fluxcd.io/requestedAt"];
        set_status(
            space,
            "helmrelease/shop",
            ("True", "UpgradeSucceeded"),
            json!({"lastHandledReconcileAt": asked}),
        );
        running.has_ended()
    });
    running.finish().ends(0, "deployed");
    assert_eq!(space.serving(), [good]);

    space.kubectl(r#"patch kustomization/shop --type=merge -p {"spec":{"suspend":true}}"#);
    let commits = fleet.commits();
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(1, "refused/sync-failed")
        .says("is suspended");
    assert_eq!(fleet.commits(), commits);
}
