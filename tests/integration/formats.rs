//! Stored data in a format that this mfd does not know is refused by name.

use serde_json::json;

use crate::support::Project;
use crate::support::lab::{Space, with};

const LATER: &str = r#"{"format":99}"#;

fn marked() -> Project {
    let project =
        Project::with("service: shop\npipeline: [{step: prod, wait_for_deployment: false}]");
    project.commit();
    project.mfd("deploy").run().ends(0, "marked");
    project.commit();
    project
}

fn put_note(project: &Project, name: &str, note: &str) {
    project.git(&format!("tag -f -a note -m {note}"));
    project.git(&format!("push -q -f origin refs/tags/note:{name}"));
}

#[test]
fn a_claim_in_a_later_format_does_not_make_its_mark_a_good_one() {
    let project = marked();
    let claim = project.refs("refs/mfd/deploy/shop/prod/after").remove(0);
    put_note(&project, &claim, LATER);
    for line in ["deploy", "history", "rollback -l prod --previous"] {
        let run = project.mfd(line).run().ends(1, "refused");
        run.says(&format!("{claim} is a claim in format 99"))
            .says("upgrade mfd");
    }
    assert_eq!(project.marks("prod").len(), 1);
}

#[test]
fn a_hold_in_a_later_format_is_neither_forced_nor_lifted() {
    let (project, hold) = (marked(), "refs/mfd/deploy/shop/prod/hold");
    put_note(&project, hold, LATER);
    for line in ["deploy --force", "unhold -l prod"] {
        project
            .mfd(line)
            .run()
            .ends(1, "refused")
            .says("is a hold in format 99");
    }
    put_note(&project, hold, "made-by-hand");
    project.mfd("deploy").run().ends(1, "refused/on-hold");
    project.mfd("unhold -l prod").run().exits(0);
}

#[test]
#[ignore = "needs the lab"]
fn a_fence_in_a_later_format_is_not_written_over() {
    let (space, project) = (Space::new(), Project::new());
    project.write("deploy.yaml", space.pipeline(""));
    space.apply(&with(
        space.web("old"),
        &[("/metadata/annotations", json!({"mfd/fence": LATER}))],
    ));
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(1, "refused")
        .says("mfd/fence of deployment/web is a fence in format 99");
    assert!(project.marks("prod").is_empty());
}
