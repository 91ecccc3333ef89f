use super::*;

const GATED: &str = "[{step: staging, trigger_next_step_manually: true}, {step: prod}]";

#[test]
#[ignore = "needs the lab"]
fn a_gate_passes_only_what_was_staged_and_not_rolled_back() {
    let space = Space::new();
    let project = pipeline(&space, &["staging", "prod"], GATED);
    let first = space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(3, "paused");
    let second = space.release_of(&project, "healthy");
    project
        .mfd("deploy --from prod")
        .run()
        .ends(1, "refused/not-promoted")
        .says(&format!("it has {}", &first[..7]));
    project
        .mfd(&format!("deploy --from prod -c {first}"))
        .run()
        .ends(0, "deployed");
    assert_eq!(tag_of(&space, "prod"), first);

    project.mfd("deploy").run().ends(3, "paused");
    project
        .mfd("rollback -l staging --previous")
        .run()
        .ends(0, "deployed");
    for line in ["deploy --from prod", "deploy --step prod"] {
        project
            .mfd(line)
            .run()
            .ends(1, "refused/not-promoted")
            .says("was rolled back from staging");
    }
    assert_eq!(project.marks("prod"), [first]);
    project
        .mfd("deploy --from prod --force")
        .run()
        .ends(0, "deployed");
    assert_eq!(tag_of(&space, "prod"), second);
}

#[test]
#[ignore = "needs the lab"]
fn a_tag_that_was_pushed_again_does_not_change_what_is_promoted() {
    let space = Space::new();
    let project = pipeline(
        &space,
        &["staging", "prod", "other"],
        "[{step: staging, trigger_next_step_manually: true}, {step: prod}, {step: other}]",
    );
    let staged = space.release_of(&project, "healthy");
    project.mfd("deploy").run().ends(3, "paused");
    let elsewhere = space.image("other-build", "healthy");
    project
        .mfd(&format!("deploy --from prod --image {elsewhere}"))
        .run()
        .ends(1, "refused/not-promoted")
        .says("and not as");

    let tagged = space.image(&staged, "crash");
    project
        .mfd("deploy --step prod")
        .run()
        .ends(0, "deployed")
        .says("was pushed again after staging ran it");
    assert!(image_of(&space, "prod").starts_with(&format!("{tagged}@sha256:")));

    space.release_of(&project, "crash");
    let run = project
        .mfd("deploy --step other --version-of staging")
        .run()
        .ends(0, "deployed");
    assert_eq!(run.result["commit"], staged);
    assert_eq!(image_of(&space, "other"), image_of(&space, "prod"));
}

#[test]
fn requires_that_is_written_out_holds_for_every_way_to_deploy() {
    let project = marking("[{step: staging}, {step: prod, requires: [staging]}, {step: free}]");
    project.commit();
    for line in [
        "deploy --step prod",
        "deploy --from prod",
        "mark -l prod",
        "deploy --step prod --dry-run",
    ] {
        project
            .mfd(line)
            .run()
            .ends(1, "refused/not-promoted")
            .says("never deployed there");
    }
    project
        .mfd("deploy --step prod --version-of staging")
        .run()
        .ends(1, "refused/not-promoted");
    project.mfd("deploy --step free").run().ends(0, "marked");
    project.mfd("deploy --dry-run").run().exits(0);
    let staged = marked(&project, "deploy");
    project.commit();
    project
        .mfd("deploy --step prod --version-of staging")
        .run()
        .ends(0, "marked");
    assert_eq!(project.marks("prod"), [staged.clone(), staged]);
}

#[test]
fn a_mark_that_was_not_waited_for_is_no_promotion_where_the_step_waits() {
    let project = Project::with(
        "service: shop\npipeline: [{step: staging}, {step: prod, requires: staging}]",
    );
    marked(&project, "mark -l staging");
    project
        .mfd("mark -l prod")
        .run()
        .ends(1, "refused/not-promoted")
        .says("not waited for");
}

#[test]
fn keys_that_cannot_be_obeyed_are_refused() {
    for (steps, said) in [
        (
            "[{step: a}, {step: b, requires: [aa]}]",
            "no step `aa` before b",
        ),
        (
            "[{step: a, requires: [b]}, {step: b}]",
            "no step `b` before a",
        ),
        (
            "[{parallel: [{step: a}, {step: b, requires: [a]}]}]",
            "no step `a` before b",
        ),
        (
            "[{step: a, mark: false}, {step: b, requires: [a]}]",
            "step a",
        ),
        (
            "[{step: a, on_failure: roll-back-all}]",
            "for a parallel block",
        ),
        (
            "[{on_failure: roll-back-all, parallel: [{step: a}]}]",
            "would not roll back",
        ),
        ("[{step: a}, {step: b, was: a}]", "already a step's name"),
        ("[{step: a, was: x/y}]", "cannot be a step's name"),
    ] {
        marking(steps)
            .mfd("validate")
            .run()
            .ends(2, "invalid")
            .says(said);
    }
    let project = marking("[{step: a}, {step: b}]");
    project.commit();
    project
        .mfd("deploy --version-of a")
        .run()
        .ends(2, "invalid")
        .says("its own version");
}

#[test]
fn a_branch_that_lacks_the_hotfix_is_refused_until_it_is_merged() {
    let project = marking("[{step: prod, on_diverged: refuse}]");
    marked(&project, "deploy");
    project.git("checkout -q -b hotfix");
    marked(&project, "deploy");
    project.git("checkout -q main");
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(1, "refused/diverged-commit");
    project.git("merge -q --no-edit hotfix");
    marked(&project, "deploy");
}
