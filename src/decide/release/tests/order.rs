use super::*;
use crate::decide::release::{Part, Verb, may_heal};

/// Phases with spaces between them, `|` before the post hooks, `-` for a deletion, and what is
/// waited for in brackets.
fn shown(planner: &Planner) -> String {
    let mut words: Vec<String> = Vec::new();
    for phase in planner.plan(&Live::new()).phases {
        if phase.part == Part::PostHooks && !words.iter().any(|word| word == "|") {
            words.push("|".to_owned());
        }
        let mut word = String::new();
        for action in phase
            .actions
            .iter()
            .filter(|action| action.verb != Verb::Leave)
        {
            word += if action.verb == Verb::Delete { "-" } else { "" };
            word += action.manifest.name();
        }
        if !phase.awaits.is_empty() {
            word += &format!(
                "[{}]",
                String::from_iter(phase.awaits.iter().map(|key| key.name.as_str()))
            );
        }
        words.push(word);
    }
    words.retain(|word| !word.is_empty());
    words.join(" ")
}

fn deploy(texts: &[&str]) -> Planner {
    planner(
        Intent::Deploy,
        &Vec::from_iter(texts.iter().map(|text| manifest(text))),
        Vec::new(),
    )
}

#[test]
fn hooks_waves_and_kinds_decide_the_order() {
    let table: [(&[&str], &str); 8] = [
        (
            &[
                "Deployment/a",
                "Job/b mfd/pre-deploy=true",
                "Secret/c",
                "ConfigMap/d",
                "Service/e",
                "Namespace/f",
            ],
            "f d c[fdc] b[b] ae",
        ),
        (
            &[
                "Job/a helm/hook=pre-upgrade helm/hook-weight=5",
                "Job/b helm/hook=pre-upgrade helm/hook-weight=-5",
                "Deployment/c",
            ],
            "b[b] a[a] c",
        ),
        // Helm runs hooks of one weight by name, and Argo CD side by side.
        (
            &["Job/b helm/hook=pre-upgrade", "Job/a helm/hook=pre-upgrade"],
            "a[a] b[b]",
        ),
        (
            &["Job/b argo/hook=PreSync", "Job/a argo/hook=PreSync"],
            "ba[ba]",
        ),
        (
            &[
                "Deployment/a argo/sync-wave=2",
                "Job/b argo/hook=Sync argo/sync-wave=1",
                "Deployment/c",
                "Service/d",
            ],
            "cd[c] b[b] a",
        ),
        (
            &[
                "Job/a helm/hook=post-upgrade",
                "Job/b argo/hook=PostSync argo/sync-wave=1",
                "Deployment/c",
            ],
            "c | a[a] b[b]",
        ),
        (
            &[
                "Job/a helm/hook=pre-upgrade helm/hook-delete-policy=hook-succeeded",
                "Role/b helm/hook=pre-upgrade helm/hook-delete-policy=hook-succeeded",
                "Deployment/c",
            ],
            "b a[ba] -a-b c",
        ),
        // The old pods keep their settings until the migration has passed.
        (
            &["Job/a helm/hook=pre-upgrade,post-upgrade", "ConfigMap/b"],
            "a[a] b | a[a]",
        ),
    ];
    for (texts, order) in table {
        assert_eq!(shown(&deploy(texts)), order, "{texts:?}");
    }
}

#[test]
fn an_install_hook_runs_only_where_there_is_no_sign_of_a_release() {
    let mut planner = deploy(&[
        "Job/a helm/hook=pre-install",
        "Job/b helm/hook=pre-upgrade",
        "Deployment/c",
        "Secret/d",
    ]);
    assert_eq!(shown(&planner), "b[b] d c");
    planner.is_install = true;
    assert_eq!(shown(&planner), "a[a] d c");

    let finds_none = |planner: &Planner, text| {
        planner.finds_no_release(&cluster([manifest(text).object.clone()]))
    };
    assert!(finds_none(&planner, "Secret/d") && finds_none(&planner, "Job/a"));
    assert!(!finds_none(&planner, "Deployment/c"));
    planner.records.push(record(1, true, &[]));
    assert!(!finds_none(&planner, "Secret/d"));
}

#[test]
fn a_migration_waits_for_the_resource_that_makes_its_secret() {
    let container = json!({"envFrom": [{"secretRef": {"name": "login"}}]});
    let mut planner = deploy(&["Deployment/c", "ExternalSecret/d"]);
    planner.wanted.extend([
        with(
            "Job/a helm/hook=pre-upgrade",
            "spec.template.spec.containers",
            json!([container]),
        ),
        with("ExternalSecret/b", "spec.target.name", json!("login")),
    ]);
    assert_eq!(shown(&planner), "b[b] a[a] cd");
}

#[test]
fn what_a_webhook_admits_waits_for_its_pods() {
    let rule = json!({"apiGroups": ["example.com"], "resources": ["databases"]});
    let webhook = json!({"rules": [rule], "clientConfig": {"service": {"name": "s"}}});
    let mut planner = deploy(&["Database/a", "Deployment/b"]);
    planner.wanted.extend([
        with(
            "ValidatingWebhookConfiguration/w",
            "webhooks",
            json!([webhook]),
        ),
        with("Service/s", "spec.selector.app", json!("hook")),
        with(
            "Deployment/h",
            "spec.template.metadata.labels.app",
            json!("hook"),
        ),
    ]);
    assert_eq!(shown(&planner), "bsh w[h] a");
}

#[test]
fn a_rollback_runs_no_job_and_waits_for_no_wave() {
    let mut planner = deploy(&[
        "Job/a helm/hook=post-upgrade",
        "Job/b",
        "Deployment/c argo/sync-wave=1",
        "Deployment/d",
    ]);
    planner.intent = undo();
    assert_eq!(shown(&planner), "d c");
}

#[test]
fn a_refusal_is_put_off_only_for_a_change_that_could_end_it() {
    let spec = json!({"group": "example.com", "names": {"kind": "Database"}});
    let definition = with("CustomResourceDefinition/d", "spec", spec);
    for (refused, message, is_malformed, changed, heals) in [
        (
            "Database/a",
            "Unsupported value",
            true,
            definition.clone(),
            true,
        ),
        ("Pod/a", "Unsupported value", true, definition, false),
        (
            "Pod/a",
            "serviceaccount \"b\" not found",
            false,
            manifest("ServiceAccount/b"),
            true,
        ),
        (
            "Pod/a",
            "exceeded quota: b, requested",
            false,
            manifest("ResourceQuota/b"),
            true,
        ),
        (
            "Pod/a",
            "exceeded quota: c, requested",
            false,
            manifest("ResourceQuota/b"),
            false,
        ),
        (
            "Pod/b",
            "pods \"b\" is forbidden: no",
            false,
            manifest("Service/b"),
            false,
        ),
        (
            "Pod/a",
            "Invalid value: \"b\"",
            true,
            manifest("Service/b"),
            false,
        ),
    ] {
        assert_eq!(
            may_heal(&manifest(refused), message, is_malformed, &changed),
            heals,
            "{message}"
        );
    }
}
