use super::*;
use crate::decide::release::{expired_records, record_of};
use crate::domain::{Release, Version};

fn pruning(dropped: &Arc<Manifest>) -> Planner {
    planner(
        Intent::Deploy,
        &[],
        vec![record(1, true, std::slice::from_ref(dropped))],
    )
}

#[test]
fn only_what_is_this_steps_alone_is_pruned() {
    let secret = manifest("Secret/a");
    let controller = json!([{"controller": true}]);
    for (object, verb) in [
        (Some(ours(&secret)), "Delete"),
        (Some(live(&secret, &[("shop", 1)], None)), "Delete"),
        (None, ""),
        (Some(live(&secret, &[], None)), "Keep"),
        (
            Some(live(&secret, &[("shop", 1), ("billing", 2)], Some(1))),
            "Keep",
        ),
        (
            Some(live(&secret, &[("billing", 0), ("shop", 1)], None)),
            "Keep",
        ),
        (Some(live(&secret, &[("shop", 6)], Some(1))), "Keep"),
        (
            Some(managed(ours(&secret), &[("helm", json!({"f:data": {}}))])),
            "Keep",
        ),
        (
            Some(set(ours(&secret), "metadata.ownerReferences", controller)),
            "Keep",
        ),
    ] {
        assert_eq!(verbs(&pruning(&secret), object.clone()), verb, "{object:?}");
    }
}

#[test]
fn a_keep_mark_counts_in_the_manifest_or_on_the_object_and_in_a_rollback() {
    let plain = manifest("Secret/a");
    for mark in [
        "mfd/keep=true",
        "helm/resource-policy=keep",
        "argo/sync-options=Validate=false,Prune=false",
        "argo/sync-options=Delete=false",
        "kustomize.toolkit.fluxcd.io/prune=disabled",
    ] {
        let marked = manifest(&format!("Secret/a {mark}"));
        for (recorded, found) in [(&marked, &plain), (&plain, &marked)] {
            assert_eq!(
                verbs(&pruning(recorded), Some(ours(found))),
                "Keep",
                "{mark}"
            );
            let undoing = planner(
                undo(),
                &[],
                vec![record(4, false, std::slice::from_ref(recorded))],
            );
            assert_eq!(
                verbs(&undoing, Some(live(found, &[("shop", 4)], Some(4)))),
                "Keep",
                "{mark}"
            );
        }
    }
}

#[test]
fn data_the_steps_rules_and_newer_runs_limit_pruning() {
    let verb = |dropped: Arc<Manifest>, change: fn(&mut Planner)| {
        let mut planner = pruning(&dropped);
        change(&mut planner);
        verbs(&planner, Some(ours(&dropped)))
    };
    let secret = || manifest("Secret/a");
    assert_eq!(verb(manifest("PersistentVolumeClaim/a"), |_| ()), "Keep");
    assert_eq!(verb(manifest("CustomResourceDefinition/a"), |_| ()), "Keep");
    let policy = "spec.persistentVolumeClaimRetentionPolicy.whenDeleted";
    assert_eq!(
        verb(with("StatefulSet/a", policy, json!("Delete")), |_| ()),
        "Keep"
    );
    assert_eq!(verb(secret(), |planner| planner.rules.prunes = false), "");
    assert_eq!(
        verb(secret(), |planner| planner
            .records
            .insert(0, record(6, false, &[]))),
        ""
    );
    assert_eq!(
        verb(secret(), |planner| planner.rules.namespace =
            "default".into()),
        "Keep"
    );
    let also_namespaces = |planner: &mut Planner| planner.rules.prune_also.push("namespace".into());
    assert_eq!(verb(manifest("Namespace/other"), also_namespaces), "Delete");
    assert_eq!(verb(manifest("Namespace/shop"), also_namespaces), "Keep");
}

#[test]
fn what_only_a_failed_release_took_over_is_not_pruned() {
    let secret = [manifest("Secret/a")];
    let planner = planner(Intent::Deploy, &[], vec![record(1, false, &secret)]);
    assert_eq!(
        verbs(&planner, Some(live(&secret[0], &[("shop", 1)], None))),
        "Keep"
    );
    assert_eq!(verbs(&planner, Some(ours(&secret[0]))), "Delete");
}

#[test]
fn an_undo_deletes_what_the_releases_since_the_good_one_created() {
    for (text, written, created, verb) in [
        ("Secret/a", 4, Some(4), "Delete"),
        ("Secret/a", 4, Some(3), "Delete"),
        ("Secret/a", 4, Some(1), "Keep"),
        ("Secret/a", 4, None, "Keep"),
        ("Secret/a", 6, Some(4), "Keep"),
        ("Job/a mfd/pre-deploy=true", 4, Some(4), "Keep"),
    ] {
        let records = vec![
            record(4, false, &[manifest(text)]),
            record(3, false, &[]),
            record(2, true, &[]),
        ];
        let object = live(&manifest(text), &[("shop", written)], created);
        assert_eq!(
            verbs(&planner(undo(), &[], records), Some(object)),
            verb,
            "{text} {written} {created:?}"
        );
    }
}

#[test]
fn a_target_that_missed_the_good_release_goes_back_to_its_own() {
    let records = [
        record(4, false, &[]),
        record(2, false, &[]),
        record(1, true, &[]),
    ];
    let base = |minute| {
        let desired = Desired {
            release: Some(Release::Recorded(time(minute))),
            ..Desired::default()
        };
        record_of(&records, &desired, true).map(|record| record.heading.time.clone())
    };
    assert_eq!(
        [base(3), base(2), base(0)],
        [Some(time(1)), Some(time(2)), None]
    );
}

#[test]
fn re_runs_do_not_push_the_version_before_out_of_the_records() {
    let mut records: Vec<Record> = (1..=12)
        .rev()
        .map(|minute| record(minute, true, &[]))
        .collect();
    records[11].heading.version = Some(Version::placeholder());
    let expired: Vec<_> = expired_records(&records)
        .iter()
        .map(|record| record.heading.time.clone())
        .collect();
    assert_eq!(expired, [time(3), time(2)]);
}
