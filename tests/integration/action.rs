//! The action's inputs, outputs and post step.

use crate::support::Project;

const PIPELINE: &str = "service: shop\ndefaults: {wait_for_deployment: false}\npipeline:\n  - \
    step: staging\n  - step: 'pr-{pr}'\n  - step: prod\n";

#[test]
fn inputs_may_be_empty_padded_or_lists() {
    let project = Project::with(PIPELINE);
    let commit = project.commit();
    let action = project
        .mfd("action")
        .input("commit", &format!(" {commit}\n"))
        .input("step", "staging,\n pr-7 ")
        .input("timeout", "");
    let run = action
        .input("var", "pr=7\nnote=a, b")
        .input("force", "False")
        .input("current", "false")
        .run()
        .ends(0, "marked");
    assert_eq!(
        (run.step_outcomes(), project.marks("pr-7")),
        (vec!["marked", "marked"], vec![commit])
    );
    assert_eq!(
        run.outputs.keys().collect::<Vec<_>>(),
        [
            "cause",
            "exit-code",
            "next-step",
            "outcome",
            "previous-commit",
            "previous-image",
            "result",
            "tag"
        ]
    );
    assert!(
        run.outputs["tag"].starts_with("deploy/shop/pr-7-") && run.summary.contains("Marked: shop")
    );
}

#[test]
fn a_wrong_input_is_explained_in_the_outputs_and_the_summary() {
    let project = Project::with(PIPELINE);
    for (name, value, says) in [
        ("command", "wiat", "did you mean `wait"),
        ("auto-rolback", "true", "did you mean `auto-rollback`?"),
        ("previous", "true", "set `command` to rollback"),
        ("force", "maybe", "must be true or false"),
        ("command", "hold", "--deploy-group"),
    ] {
        let run = project
            .mfd("action")
            .env("GITHUB_ACTIONS", "true")
            .input(name, value)
            .run()
            .ends(2, "invalid")
            .says(says)
            .says("::error ");
        assert!(run.summary.contains("Invalid"));
    }
}

#[test]
fn the_post_step_of_a_finished_run_does_and_says_nothing() {
    let project = Project::with(PIPELINE);
    let (commit, github) = (project.commit(), project.github());
    let main = project
        .action("action", &github, &commit)
        .input("step", "prod")
        .run()
        .ends(0, "marked");
    let requests = github.requests().len();
    let post = project
        .action("action post", &github, &commit)
        .input("step", "prod")
        .after(&main)
        .run()
        .exits(0);
    assert_eq!(
        (github.requests().len(), post.summary.as_str()),
        (requests, "")
    );
}

#[test]
fn a_command_that_answers_sets_the_result_output() {
    let project = Project::with(PIPELINE);
    let run = project
        .mfd("action")
        .input("command", "plan")
        .input("var", "pr=1")
        .run()
        .exits(0);
    assert_eq!(
        run.result["stages"][2]["matrix"]["include"][0]["step"],
        "prod"
    );
}
