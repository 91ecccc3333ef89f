//! `apply: helm`, on the real Helm 3 and 4.

mod charts;
mod runs;

use serde_json::{Value, json};

use crate::support::chart::Charted;
use crate::support::lab::with;
use crate::support::release::{config, object};

/// The same test for both versions.
macro_rules! for_both {
    ($($test:ident),*) => {
        $(mod $test {
            #[test]
            #[ignore = "needs the lab"]
            fn helm3() {
                super::$test("helm3");
            }

            #[test]
            #[ignore = "needs the lab"]
            fn helm4() {
                super::$test("helm");
            }
        })*
    };
}
use for_both;

for_both!(
    a_release_is_taken_over_rolled_back_and_given_back,
    data_survives_a_chart_that_drops_it_and_a_rollback
);

#[test]
#[ignore = "needs the lab"]
fn a_selector_that_a_person_has_narrowed_is_drift_until_the_next_deploy() {
    let shop = Charted::idle("helm", "");
    let spec = json!({"selector": {"app": "web"}, "ports": [{"port": 80}]});
    shop.template("front", &object("Service", "front", "spec", spec));
    shop.project.commit();
    shop.mfd("deploy").run().exits(0);
    shop.mfd("status").run().says("in-sync");
    shop.space
        .kubectl(r#"patch service/front -p {"spec":{"selector":{"colour":"blue"}}}"#);
    shop.mfd("status")
        .run()
        .says("service/front (it has been changed since)");
    shop.project.commit();
    shop.mfd("deploy").run().exits(0);
    shop.mfd("status").run().says("in-sync");
}

fn claim() -> Value {
    let spec =
        json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Mi"}}});
    with(
        object("PersistentVolumeClaim", "data", "spec", spec),
        &[("/metadata/annotations", json!({"mfd/wait": "false"}))],
    )
}

fn a_release_is_taken_over_rolled_back_and_given_back(program: &str) {
    let shop = Charted::new(program, "auto_rollback: true");
    let (space, project) = (&shop.space, &shop.project);
    let first = space.release_of(project, "healthy");
    shop.helm(&format!(
        "install shop chart --wait --set-string image.tag={first}"
    ));
    let password = space.get("secret/db")["data"].clone();

    // Helm's own revision is the way back.
    space.release_of(project, "crash");
    shop.mfd("deploy")
        .run()
        .ends(1, "rolled-back/crash-loop")
        .says("DATABASE_URL is not set");
    assert_eq!(
        (space.serving(), shop.statuses()),
        (
            vec![first.clone()],
            ["superseded", "failed", "deployed"]
                .map(String::from)
                .to_vec()
        )
    );

    let good = space.release_of(project, "healthy");
    shop.mfd("diff --exit-code").run().exits(1).says(&good);
    // What somebody has edited is Helm's again afterwards.
    space.kubectl(&format!(
        "set image deploy/web app={}",
        space.image("by-hand", "healthy")
    ));
    shop.mfd("deploy")
        .run()
        .ends(0, "deployed")
        .never_says(password["password"].as_str().unwrap());
    assert_eq!(
        (space.serving(), shop.statuses().len()),
        (vec![good.clone()], 4)
    );
    shop.mfd("diff --exit-code").run().exits(0);
    shop.mfd("status").run().says("in-sync");
    shop.mfd("wait -l prod").run().ends(0, "deployed");

    shop.helm(&format!(
        "upgrade shop chart --set-string image.tag={first}"
    ));
    assert_eq!(
        (shop.tag(), &space.get("secret/db")["data"]),
        (first, &password)
    );
    shop.mfd("status").run().says("out-of-sync");
}

fn data_survives_a_chart_that_drops_it_and_a_rollback(program: &str) {
    let shop = Charted::idle(program, "wait_for_deployment: false");
    let (space, project) = (&shop.space, &shop.project);
    let key = |value: &str| object("Secret", "key", "stringData", json!({"key": value}));
    shop.template("data", &claim());
    shop.template("old", &config("old", "red"));
    shop.template("key", &key("leaked"));
    let first = project.commit();
    shop.mfd("deploy").run().ends(0, "marked");
    let uid = space.get("pvc/data")["metadata"]["uid"].clone();

    shop.drop_template("data");
    shop.drop_template("old");
    shop.template("key", &key("rotated"));
    project.commit();
    shop.mfd("diff")
        .run()
        .exits(0)
        .says("persistentvolumeclaim/data stays")
        .says("(delete: the chart")
        .says("(hidden, changed)")
        .never_says("cm90YXRlZA");
    shop.mfd("deploy").run().ends(0, "marked");
    assert_eq!((space.has("pvc/data"), space.has("cm/old")), (true, false));

    let stored =
        [1, 2].map(|revision| shop.helm(&format!("get manifest shop --revision {revision}")));
    shop.mfd("rollback -l prod --previous")
        .run()
        .ends(0, "marked")
        .says("secret/key keeps its newer value");
    assert_eq!((shop.tag(), space.has("cm/old")), (first, true));
    assert_eq!(space.get("secret/key")["data"]["key"], "cm90YXRlZA==");
    assert_eq!(
        [1, 2].map(|revision| shop.helm(&format!("get manifest shop --revision {revision}"))),
        stored
    );

    shop.mfd("remove --step prod")
        .run()
        .exits(0)
        .says("stays: it");
    assert_eq!(space.get("pvc/data")["metadata"]["uid"], uid);
    assert_eq!(
        (
            space.has("deploy/web"),
            shop.helm("list -q"),
            space.kubectl("get leases -o name")
        ),
        (false, String::new(), String::new())
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_hook_that_fails_shows_its_log_although_helm_deletes_it() {
    let shop = Charted::idle("helm", "auto_rollback: true");
    let first = shop.project.commit();
    shop.mfd("deploy").run().ends(0, "deployed");

    let image = shop
        .space
        .image("migrate", "echo column exists; sleep 1; exit 1");
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "app", "image": image}]});
    let job = object(
        "Job",
        "migrate",
        "spec",
        json!({"backoffLimit": 0, "template": {"spec": pod}}),
    );
    for event in ["pre-upgrade", "post-upgrade"] {
        let annotations = json!({
            "helm.sh/hook": event,
            "helm.sh/hook-delete-policy": "before-hook-creation,hook-failed",
        });
        shop.template(
            "migrate",
            &with(
                job.clone(),
                &[
                    ("/apiVersion", json!("batch/v1")),
                    ("/metadata/annotations", annotations),
                ],
            ),
        );
        shop.project.commit();
        shop.mfd("deploy")
            .run()
            .ends(1, "rolled-back/job-failed")
            .says("column exists");
        assert_eq!(shop.tag(), first);
    }
}
