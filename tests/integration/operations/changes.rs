use super::*;
use crate::support::release::*;

fn rewrite(project: &Project, from: &str, to: &str) {
    let pipeline = std::fs::read_to_string(project.folder.join("deploy.yaml")).unwrap();
    assert!(pipeline.contains(from));
    project.write("deploy.yaml", pipeline.replace(from, to));
}

#[test]
fn a_renamed_step_keeps_its_marks_and_its_holds() {
    for refuses_own_refs in [false, true] {
        let project = marking("[{step: eu}]");
        if refuses_own_refs {
            project.refuse("refs/mfd/*");
        }
        let (first, second) = (marked(&project, "deploy"), marked(&project, "deploy"));
        project.mfd("hold -l eu --reason freeze").run().exits(0);
        rewrite(&project, "step: eu", "step: prod, was: eu");
        project.mfd("hold -l prod --reason incident").run().exits(0);
        project
            .mfd("unhold -l prod --reason incident")
            .run()
            .says("still on hold");
        project.commit();
        project
            .mfd("deploy")
            .run()
            .ends(1, "refused/on-hold")
            .says("freeze");
        project
            .mfd("unhold -l prod")
            .run()
            .says("no longer on hold");
        project
            .mfd(&format!("deploy -c {first}"))
            .run()
            .ends(1, "refused/older-commit");
        project.mfd("deploy").run().ends(0, "marked");
        project
            .mfd("rollback -l prod --previous")
            .run()
            .ends(0, "marked");
        assert_eq!(project.marks("prod").last(), Some(&second));
        let history = project.mfd("history --json").run().json();
        let marks = history["marks"].as_array().unwrap();
        assert_eq!(
            marks.iter().map(|mark| &mark["actor"]).collect::<Vec<_>>(),
            ["tester"; 4]
        );
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_renamed_step_prunes_and_restores_what_it_released_before() {
    let space = Space::new();
    let project = settings_project(&space, "");
    put(&project, "old", &config("old", "red"));
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    rewrite(&project, "step: prod", "step: live\n    was: prod");
    drop_file(&project, "old");
    put(&project, "new", &config("new", "red"));
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    assert_eq!((space.has("cm/old"), space.has("cm/new")), (false, true));
    project
        .mfd("rollback -l live --previous")
        .run()
        .ends(0, "deployed");
    assert_eq!((space.has("cm/old"), space.has("cm/new")), (true, false));
    project
        .mfd("remove --step prod")
        .run()
        .ends(2, "invalid")
        .says("former name");
    project.mfd("remove --step live").run().exits(0);
    assert_eq!((space.has("cm/old"), records(&space)), (false, 0));
}

#[test]
#[ignore = "needs the lab"]
fn a_step_that_moves_says_what_it_leaves_and_a_retired_one_can_be_removed() {
    let (old, new) = (Space::new(), Space::new());
    let project = settings_project(&old, "");
    let mut kept = config("kept", "red");
    kept["metadata"]["annotations"] = json!({"mfd/keep": "true"});
    put(&project, "kept", &kept);
    put(&project, "settings", &config("settings", "red"));
    project.commit();
    project.mfd("deploy").run().ends(0, "deployed");
    old.apply(&config("foreign", "red"));

    rewrite(
        &project,
        &format!("namespace: {}", old.name),
        &format!("namespace: {}", new.name),
    );
    project.commit();
    let remove = format!("remove --step prod --context lab --namespace {}", old.name);
    project
        .mfd("deploy")
        .run()
        .ends(0, "deployed")
        .says("is left behind")
        .says(&remove);
    project
        .mfd("deploy")
        .run()
        .ends(0, "deployed")
        .never_says("is left behind");
    project
        .mfd(&format!("{remove} --dry-run"))
        .run()
        .exits(0)
        .says("would be deleted")
        .says("marked to be kept");
    assert!(old.has("cm/settings"));
    project.mfd(&remove).run().exits(0);
    assert_eq!(
        ["settings", "kept", "foreign"].map(|name| old.has(&format!("cm/{name}"))),
        [false, true, true]
    );

    project.mfd("hold -l prod").run().exits(0);
    rewrite(&project, "step: prod", "step: other");
    project
        .mfd("remove --step prod")
        .run()
        .ends(1, "refused/on-hold");
    project.mfd("remove --step prd").run().ends(2, "invalid");
    assert!(new.has("cm/settings"));
    project.mfd("remove --step prod --force").run().exits(0);
    assert_eq!((new.has("cm/settings"), records(&new)), (false, 0));
}
