//! Marks on a real git remote.

use crate::support::Project;

const TWO_STEPS: &str = "service: shop\ndefaults: {wait_for_deployment: false}\n\
     pipeline:\n  - step: staging\n  - step: prod\n";

#[test]
fn a_mark_is_paastas_lightweight_tag_behind_a_claim() {
    let project = Project::new();
    let commit = project.commit();
    let run = project
        .mfd(&format!(
            "mark -l prod.main -i build-7 -c {}",
            commit[..8].to_uppercase()
        ))
        .run()
        .ends(0, "marked");
    let tag = &run.outputs["tag"];
    assert!(
        tag.starts_with("paasta-prod.main+build-7-20") && tag.ends_with("-deploy"),
        "{tag}"
    );
    assert_eq!(project.on_remote(&format!("rev-parse {tag}")), commit);
    assert!(
        project
            .on_remote("cat-file tag refs/mfd/paasta-prod.main/after/00000000T000000")
            .contains(tag)
    );
    assert_eq!(project.git("tag"), "", "the checkout is left alone");
}

#[test]
fn the_latest_deployment_is_printed_as_paasta_prints_it() {
    let project = Project::new();
    let (old, new) = (project.commit(), project.commit());
    project
        .mfd("get-latest-deployment -l prod")
        .run()
        .exits(1)
        .says("nothing is marked for prod");
    project.on_remote(&format!("tag paasta-prod-20250101T000000-deploy {old}"));
    project.on_remote(&format!("tag paasta-prod-eu-20270101T000000-deploy {new}"));
    assert_eq!(
        project
            .mfd("get-latest-deployment -i prod")
            .run()
            .exits(0)
            .stdout,
        format!("{old}\n")
    );

    project.on_remote(&format!(
        "tag -a -m annotated paasta-prod+7-20250102T000000-deploy {new}"
    ));
    let printed = |flags: &str| {
        project
            .mfd(&format!("get-latest-deployment -l prod {flags}"))
            .run()
            .exits(0)
            .stdout
    };
    assert_eq!(
        printed(""),
        format!("DeploymentVersion(sha={new}, image_version=7)\n")
    );
    assert_eq!(printed("--sha-only"), format!("{new}\n"));
    assert_eq!(
        printed("-j"),
        format!("{{\"sha\": \"{new}\", \"image_version\": \"7\"}}\n")
    );
}

#[test]
fn a_mark_from_a_fast_clock_is_followed_one_second_later() {
    let project = Project::new();
    project.on_remote(&format!(
        "tag paasta-prod-20991231T235959-deploy {}",
        project.commit()
    ));
    project.commit();
    assert_eq!(
        project.mfd("mark -l prod").run().ends(0, "marked").outputs["tag"],
        "paasta-prod-21000101T000000-deploy"
    );
}

#[test]
fn racing_runs_each_get_a_mark_of_their_own() {
    let project = Project::new();
    let commit = project.commit();
    let runs: Vec<_> = (0..8)
        .map(|build| {
            project
                .mfd(&format!("mark -l prod -c {commit} -i {build}"))
                .spawn()
        })
        .collect();
    let mut stamps: Vec<String> = runs
        .into_iter()
        .map(|run| {
            run.finish().ends(0, "marked").outputs["tag"]
                .rsplit('-')
                .nth(1)
                .unwrap()
                .to_owned()
        })
        .collect();
    stamps.sort();
    stamps.dedup();
    assert_eq!(
        (
            stamps.len(),
            project.marks("prod").len(),
            project.refs("refs/mfd/").len()
        ),
        (8, 8, 8)
    );
}

#[test]
fn the_mark_of_a_run_that_died_after_its_claim_is_made_by_the_next() {
    let project = Project::new();
    let first = project.commit();
    let tag = project.mfd("mark -l prod").run().ends(0, "marked").outputs["tag"].clone();
    project.on_remote(&format!("tag -d {tag}"));
    let second = project.commit();
    project.mfd("mark -l prod").run().ends(0, "marked");
    assert_eq!(project.marks("prod"), [first, second]);
}

#[test]
fn a_remote_that_takes_only_heads_and_tags_keeps_claims_and_holds_as_tags() {
    let project = Project::with(TWO_STEPS);
    let first = project.commit();
    project.refuse("refs/mfd/*");
    project
        .mfd("deploy")
        .run()
        .ends(0, "marked")
        .never_says("warning:");
    project.mfd("hold -l prod --reason freeze").run().exits(0);
    let second = project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(1, "refused/on-hold")
        .says("freeze");
    project.mfd("unhold -l prod").run().exits(0);
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(project.marks("shop/prod"), [first, second]);
}

#[test]
fn a_remote_that_takes_only_the_marks_gets_them_and_one_warning() {
    let project = Project::with(TWO_STEPS);
    let commit = project.commit();
    project.refuse("*mfd/*");
    let run = project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(run.log.matches("takes no ref but the marks").count(), 1);
    assert_eq!(
        [project.marks("shop/staging"), project.marks("shop/prod")],
        [[commit.clone()], [commit]]
    );
}

#[test]
fn a_refused_mark_stops_the_pipeline_and_leaves_no_claim() {
    let project = Project::with(TWO_STEPS);
    project.commit();
    project.refuse("refs/tags/*");
    let run = project
        .mfd("deploy")
        .run()
        .ends(1, "mark-failed")
        .says("not allowed here");
    assert_eq!(run.step_outcomes(), ["mark-failed", "skipped"]);
    assert_eq!(project.refs("refs/"), ["refs/heads/main"]);
}

#[test]
fn a_commit_that_only_a_pull_requests_ref_holds_can_be_marked() {
    let project = Project::new();
    project.commit();
    project.on_remote("config uploadpack.allowFilter true");
    project.write("file", "content");
    project.git("add file");
    let commit = project.commit_locally();
    project.git("push -q origin HEAD:refs/pull/1/head");
    project.mfd("mark -l preview").run().ends(0, "marked");
    assert_eq!(project.marks("preview"), [commit]);
}

#[test]
fn follow_ref_moves_forward_and_back_with_the_marks() {
    let project = Project::with(
        "pipeline:\n  - {step: prod, wait_for_deployment: false, follow_ref: \
         'refs/heads/deploy/{step}'}\n",
    );
    let old = project.commit();
    project.mfd("deploy").run().ends(0, "marked");
    let new = project.commit();
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(project.on_remote("rev-parse deploy/prod"), new);
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "marked");
    assert_eq!(project.on_remote("rev-parse deploy/prod"), old);
}

#[test]
fn keep_marks_prunes_old_tags_and_claims_but_not_the_way_back() {
    let project = Project::new();
    let commits: Vec<String> = (0..4).map(|_| project.commit()).collect();
    for commit in &commits {
        project
            .mfd(&format!("mark -l prod -c {commit} --keep-marks 1"))
            .run()
            .ends(0, "marked");
    }
    assert_eq!(project.marks("prod"), commits[2..]);
    assert_eq!(project.refs("refs/mfd/").len(), 2);
}

#[test]
fn a_credential_in_the_url_is_never_shown() {
    let project = Project::new();
    project.commit();
    let server = crate::support::server::Server::start(|_| {
        crate::support::server::Response::text(403, "no")
    });
    let url = server.url.replace("//", "//deployer:hunter2hunter2@");
    project
        .mfd(&format!("mark -v -l prod -u {url}/shop.git"))
        .run()
        .ends(1, "mark-failed")
        .says("credentials")
        .never_says("hunter2");
}
