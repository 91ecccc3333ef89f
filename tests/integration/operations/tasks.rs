use serde_json::Value;

use super::*;
use crate::support::lab::with;
use crate::support::release::*;

#[test]
#[ignore = "needs the lab"]
fn a_migration_that_outlasts_its_run_is_named_and_waited_for_under_any_name() {
    let space = Space::new();
    let project = project_for(&space, "");
    let job = |name: &str| -> Value {
        let pod = json!({
            "restartPolicy": "Never",
            "containers": [{"name": "app", "image": "{{ image }}"}],
        });
        let job = object(
            "Job",
            name,
            "spec",
            json!({"backoffLimit": 0, "template": {"spec": pod}}),
        );
        with(
            job,
            &[
                ("/apiVersion", json!("batch/v1")),
                ("/metadata/annotations", json!({"mfd/pre-deploy": "true"})),
            ],
        )
    };
    put(&project, "migrate", &job("migrate-1"));
    let first = space.release_of(
        &project,
        "until [ -f /tmp/ready ]; do sleep 0.2; done; sleep 3",
    );
    project
        .mfd("deploy --timeout 45")
        .run()
        .exits(1)
        .says("job/migrate-1 is still running, and is left to finish");
    project
        .mfd("remove --step prod")
        .run()
        .ends(1, "refused")
        .says("job/migrate-1 is still running");

    put(&project, "migrate", &job("migrate-2"));
    space.release_of(&project, "true");
    let second = project
        .mfd("deploy")
        .spawn()
        .until_it_says("waiting for the earlier job/migrate-1");
    assert!(!space.has("job/migrate-2"));
    space.in_pod(&first, "touch /tmp/ready");
    second.finish().ends(0, "deployed");
}
