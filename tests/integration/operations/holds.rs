use serde_json::Value;

use super::*;
use crate::support::release::*;

#[test]
fn holds_stack_and_stay_on_record_with_what_was_forced_through_them() {
    for refuses_own_refs in [false, true] {
        let project = marking("[{step: prod, keep_marks: 1}]");
        if refuses_own_refs {
            project.refuse("refs/mfd/*");
        }
        let run = |line: &str| {
            project
                .mfd(&format!("{line} --audit-log audit.jsonl"))
                .run()
        };
        marked(&project, "deploy");
        run("hold -l prod --reason year-end").exits(0);
        let incident = run("hold -l prod --reason incident")
            .exits(0)
            .says("It also has hold");
        project.commit();
        run("unhold -l prod")
            .ends(2, "invalid")
            .says("year-end")
            .says("incident");
        let lifted = run(&format!(
            "unhold -l prod --reason resolved --id {}",
            incident.result["ids"][0].as_str().unwrap()
        ))
        .exits(0);
        assert_eq!(lifted.result["on_hold"], true);
        run("deploy")
            .ends(1, "refused/on-hold")
            .says("year-end")
            .never_says("incident");
        run("unhold -l prod --reason incident")
            .exits(0)
            .says("still on hold");
        run("deploy --force --reason hotfix").ends(0, "marked");
        run("unhold -l prod").exits(0).says("no longer on hold");
        for _ in 0..3 {
            marked(&project, "deploy");
        }

        let expected = [
            ("hold", json!("year-end")),
            ("hold", json!("incident")),
            ("unhold", json!("resolved")),
            ("force", json!("hotfix")),
            ("unhold", Value::Null),
        ];
        let history = run("history --json").exits(0).json();
        let events = history["events"].as_array().unwrap().iter().rev();
        let events: Vec<_> = events
            .map(|event| (event["action"].as_str().unwrap(), event["reason"].clone()))
            .collect();
        assert_eq!(events, expected);
        run("history").says("tester: hotfix, although prod is on hold");

        let audit = std::fs::read_to_string(project.folder.join("audit.jsonl")).unwrap();
        let lines: Vec<Value> = audit
            .lines()
            .map(|line| serde_json::from_str(line).unwrap())
            .collect();
        let lines = lines
            .iter()
            .filter(|line| line["action"] != "mark-for-deployment" && line["user"] == "tester");
        let lines: Vec<_> = lines
            .map(|line| {
                (
                    line["action"].as_str().unwrap(),
                    line["action_details"]["reason"].clone(),
                )
            })
            .collect();
        assert_eq!(lines, expected);
    }
}

#[test]
fn a_hold_refuses_the_marked_commit_with_another_image() {
    let project = marking("[{step: prod}]");
    marked(&project, "deploy --image shop:1");
    project.mfd("hold -l prod").run().exits(0);
    project.mfd("deploy --image shop:1").run().ends(0, "marked");
    project
        .mfd("deploy --image shop:2")
        .run()
        .ends(1, "refused/on-hold");
}

#[test]
#[ignore = "needs the lab"]
fn a_hold_refuses_any_change_to_a_release_and_lets_a_rerun_pass() {
    let space = Space::new();
    let project = settings_project(&space, "");
    put(&project, "a", &config("a", "red"));
    put(&project, "b", &config("b", "red"));
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    project.mfd("hold -l prod").run().exits(0);
    project.mfd("deploy").run().ends(0, "deployed");
    let is_refused = || project.mfd("deploy").run().ends(1, "refused/on-hold");
    put(&project, "b", &config("b", "blue"));
    is_refused();
    drop_file(&project, "b");
    is_refused();
    put(&project, "b", &config("b", "red"));
    space.kubectl(r#"patch cm/a -p {"data":{"colour":"by-hand"}}"#);
    is_refused();
}

#[test]
#[ignore = "needs the lab"]
fn a_hold_refuses_another_image_also_from_a_step_of_another_name() {
    let space = Space::new();
    let project = Project::with(&space.pipeline("wait_for_deployment: false"));
    space.apply(&space.web("none"));
    let commit = marked(&project, "deploy");
    project.mfd("hold -l prod --reason freeze").run().exits(0);
    project.mfd("deploy").run().ends(0, "marked");
    project
        .mfd(&format!("deploy --image {}:2", space.repository()))
        .run()
        .ends(1, "refused/on-hold");

    project.write(
        "deploy.yaml",
        space
            .pipeline("wait_for_deployment: false")
            .replace("prod", "live"),
    );
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(1, "refused/on-hold")
        .says("workloads of deploy/shop/prod")
        .says("freeze");
    assert_eq!(tag_of(&space, "web"), commit);
}
