use super::*;
use crate::decide::release::adoption_patch;

#[test]
fn a_wanted_object_is_written_by_what_is_there() {
    let (secret, job) = (manifest("Secret/a"), manifest("Job/a"));
    let complete = json!([{"type": "Complete", "status": "True"}]);
    let finished = set(ours(&job), "status.conditions", complete);
    let claim = manifest("PersistentVolumeClaim/a mfd/replace=true");
    for (intent, text, object, verb) in [
        (Intent::Deploy, "Secret/a", None, "Create"),
        (Intent::Deploy, "Secret/a", Some(ours(&secret)), "Update"),
        (
            Intent::Deploy,
            "Secret/a",
            Some(live(&secret, &[], None)),
            "Adopt",
        ),
        (
            Intent::Deploy,
            "Secret/a",
            Some(live(&secret, &[("billing", 9)], None)),
            "Adopt",
        ),
        (
            Intent::Deploy,
            "Secret/a mfd/replace=true",
            Some(ours(&secret)),
            "Replace",
        ),
        (
            Intent::Deploy,
            "Secret/a argo/sync-options=Replace=true",
            Some(ours(&secret)),
            "Replace",
        ),
        (Intent::Deploy, "Job/a", Some(ours(&job)), "Update"),
        (Intent::Deploy, "Job/a", Some(finished.clone()), "Replace"),
        (
            Intent::Deploy,
            "Job/a mfd/pre-deploy=true",
            Some(ours(&job)),
            "Run",
        ),
        (
            Intent::Deploy,
            "PersistentVolumeClaim/a argo/sync-options=Replace=true",
            Some(ours(&claim)),
            "Update",
        ),
        (
            Intent::Deploy,
            "Database/a argo/hook=PreSync",
            None,
            "Create",
        ),
        (
            Intent::Deploy,
            "Database/a argo/hook=PreSync argo/hook-delete-policy=BeforeHookCreation",
            None,
            "Run",
        ),
        (Intent::Restore, "Secret/a", None, "Create"),
        (undo(), "Job/a", Some(finished), "Leave"),
        (
            undo(),
            "PersistentVolumeClaim/a",
            Some(ours(&claim)),
            "Update",
        ),
    ] {
        assert_eq!(
            verbs(&planner(intent, &[manifest(text)], Vec::new()), object),
            verb,
            "{text}"
        );
    }
}

#[test]
fn a_workload_keeps_its_count_unless_the_manifest_alone_decides_it() {
    let scaler = with(
        "HorizontalPodAutoscaler/web",
        "spec.scaleTargetRef.name",
        json!("web"),
    );
    for (stated, scaler, sent) in [
        (None, None, 7),
        (Some(2), None, 2),
        (Some(2), Some(live(&scaler, &[], None)), 7),
        // The release has dropped its own autoscaler.
        (Some(2), Some(ours(&scaler)), 2),
    ] {
        let web = |replicas| with("Deployment/web", "spec.replicas", json!(replicas));
        let mut planner = planner(Intent::Deploy, &[web(stated)], Vec::new());
        planner.autoscalers = Some(Vec::from_iter(scaler.map(|scaler| (*read(scaler)).clone())));
        assert_eq!(
            body(&planner, ours(&web(Some(7))))["spec"]["replicas"],
            sent
        );
    }
}

#[test]
fn a_selector_keeps_a_controllers_key_and_loses_one_that_was_stated() {
    let service = |selector| with("Service/a", "spec.selector", selector);
    let earlier = record(1, true, &[service(json!({"app": "a", "tier": "old"}))]);
    let planner = planner(
        Intent::Deploy,
        &[service(json!({"app": "a"}))],
        vec![earlier],
    );
    let found = ours(&service(json!({"app": "a", "tier": "old", "hash": "abc"})));
    let selector_under = |manager| {
        let found = managed(
            found.clone(),
            &[(manager, json!({"f:spec": {"f:selector": {}}}))],
        );
        body(&planner, found)["spec"]["selector"].take()
    };
    assert_eq!(
        selector_under("rollouts-controller"),
        json!({"app": "a", "hash": "abc"})
    );
    assert_eq!(selector_under("helm"), json!({"app": "a"}));
    let helms = managed(
        found.clone(),
        &[("helm", json!({"f:spec": {"f:selector": {}}}))],
    );
    let first_write = adoption_patch(&helms, &body(&planner, helms.clone())).unwrap();
    assert_eq!(first_write[0]["value"], json!({"app": "a"}));
}

#[test]
fn the_fields_of_a_deploy_tool_are_taken_over_and_a_controllers_are_not() {
    let secret = manifest("Secret/a");
    let taken_from = |manager| {
        let found = managed(
            ours(&secret),
            &[(manager, json!({"f:data": {"f:debug": {}}}))],
        );
        adoption_patch(&found, &secret.object).map(|mut patch| patch[0]["value"].take())
    };
    for tool in [
        "helm",
        "kubectl-client-side-apply",
        "argocd-controller",
        "kustomize-controller",
        "Terraform",
    ] {
        let managers = taken_from(tool).unwrap();
        assert_eq!(
            (&managers[0]["manager"], &managers[1]),
            (&json!("mfd"), &Value::Null)
        );
        assert_eq!(managers[0]["fieldsV1"], json!({"f:data": {"f:debug": {}}}));
    }
    for other in [
        "rollouts-controller",
        "kube-controller-manager",
        "cainjector",
        "kubectl-edit",
    ] {
        assert_eq!(taken_from(other), None, "{other}");
    }
}

#[test]
fn a_rollback_narrows_nothing_that_holds_data() {
    let version = |name: &str, properties: Value| {
        let schema = json!({"openAPIV3Schema": {"type": "object", "properties": properties}});
        json!({"name": name, "served": true, "schema": schema})
    };
    let definition = |versions| with("CustomResourceDefinition/a", "spec.versions", versions);
    let old = definition(json!([version("v1", json!({"size": {}, "gone": {}}))]));
    let new = definition(json!([
        version("v1", json!({"size": {"maximum": 1}, "backups": {}})),
        version("v2", json!({}))
    ]));
    let both = json!([
        version("v1", json!({"size": {}, "gone": {}, "backups": {}})),
        version("v2", json!({}))
    ]);
    let claim = |size| {
        with(
            "PersistentVolumeClaim/a",
            "spec.resources.requests.storage",
            json!(size),
        )
    };
    for intent in [undo(), Intent::Restore] {
        let sent = |old, new: &Manifest| {
            body(&planner(intent.clone(), &[old], Vec::new()), ours(new))["spec"].take()
        };
        assert_eq!(sent(old.clone(), &new)["versions"], both);
        assert_eq!(
            sent(claim("1Gi"), &claim("2Gi")),
            claim("2Gi").object["spec"]
        );
    }
}

#[test]
fn a_comparison_tells_what_was_never_applied_changed_or_deleted() {
    let settings = |value| with("ConfigMap/a", "data.v", json!(value));
    let found = |value, minute, manager| {
        let object = live(&settings(value), &[("shop", minute)], None);
        Some(managed(
            object,
            &[(manager, json!({"f:data": {"f:v": {}}}))],
        ))
    };
    for (wanted, is_good, object, verb) in [
        (settings("1"), true, found("1", 5, "mfd"), "Leave"),
        // The server has respelt it.
        (
            settings("1073741824"),
            true,
            found("1Gi", 5, "mfd"),
            "Leave",
        ),
        (settings("1"), true, found("2", 5, "kubectl-edit"), "Update"),
        (settings("1"), true, None, "Create"),
        (settings("1"), false, found("0", 1, "mfd"), "Update"),
        (settings("1"), true, found("2", 6, "mfd"), "Update"),
        (
            with("Role/a", "verbs", json!(["get"])),
            true,
            Some(live(
                &with("Role/a", "verbs", json!(["get", "delete"])),
                &[("shop", 5)],
                None,
            )),
            "Update",
        ),
        // Its TTL has removed it.
        (manifest("Job/a"), true, None, "Leave"),
        (manifest("Job/a"), false, None, "Create"),
    ] {
        let planner = planner(Intent::Compare, &[wanted], vec![record(5, is_good, &[])]);
        assert_eq!(verbs(&planner, object.clone()), verb, "{object:?}");
    }
}

#[test]
fn an_autoscaler_that_cannot_be_listed_is_known_by_its_writes() {
    let web = |replicas| with("Deployment/web", "spec.replicas", json!(replicas));
    let mut planner = planner(Intent::Deploy, &[web(2)], Vec::new());
    planner.autoscalers = None;
    for (manager, sent) in [("kube-controller-manager", 7), ("kubectl", 2)] {
        let managers = json!([{"manager": manager, "subresource": "scale"}]);
        let found = set(ours(&web(7)), "metadata.managedFields", managers);
        assert_eq!(body(&planner, found)["spec"]["replicas"], sent);
    }
}
