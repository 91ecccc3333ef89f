//! Faults between mfd and the remote that holds the marks.

use super::Shop;
use crate::support::github::Fault;
use crate::support::lab::HELD;
use crate::support::{Mfd, Project, until};

const PIPELINE: &str = "service: shop\npipeline:\n  - \
    {step: prod, wait_for_deployment: false, follow_ref: refs/heads/live}\n";

/// Stands in for ssh. `fault` runs first, with the connection's number in `$n`.
fn over_ssh(project: &Project, line: &str, fault: &str) -> Mfd {
    let script = format!(
        "cd \"${{0%/*}}\"; echo >>connections; n=$(wc -l <connections)\n{fault}\nexec sh -c \"$2\""
    );
    let mfd = project.mfd(&format!(
        "{line} -u remote.invalid:{}",
        project.remote.display()
    ));
    mfd.env("GIT_SSH", project.write_program("ssh", &script))
        .env("GIT_SSH_VARIANT", "simple")
}

#[test]
fn dropped_connections_and_lost_replies_of_git_make_one_mark() {
    let project = Project::with(PIPELINE);
    let commit = project.commit();
    // The remote's process ends after each write, before it can answer.
    project.write_program(
        "../shop.git/hooks/reference-transaction",
        "[ $1 != committed ] || kill $PPID",
    );
    let flaky = "[ $((n % 4)) != 1 ] || { echo Connection reset by peer >&2; exit 255; }";
    over_ssh(&project, "deploy", flaky)
        .run()
        .ends(0, "marked")
        .never_says("refuses");
    assert_eq!(
        (project.marks("prod"), project.refs("refs/mfd/").len()),
        (vec![commit.clone()], 1)
    );
    assert_eq!(project.on_remote("rev-parse live"), commit);
}

#[test]
fn a_git_that_hangs_is_ended_with_its_helper_and_tried_again() {
    let project = Project::with(PIPELINE);
    let commit = project.commit();
    let hang = "[ $n != 1 ] || { trap 'touch ended; exit' TERM; sleep 300 & wait; }";
    over_ssh(&project, "deploy", hang).run().ends(0, "marked");
    until("the helper's end", || project.folder.join("ended").exists());
    assert_eq!(project.marks("prod"), [commit]);
}

#[test]
fn a_mark_that_github_never_confirms_fails_and_is_completed_by_the_next_run() {
    let project = Project::with(PIPELINE);
    let (first, github) = (project.commit(), project.github());
    let action = |commit: &str| {
        project
            .action("action", &github, commit)
            .input("github-deployment", "false")
    };
    github.inject("POST", "git/refs", 1, Fault::LoseReply);
    github.inject("POST", "git/refs", 5, Fault::Status(503));
    action(&first)
        .run()
        .ends(1, "mark-failed")
        .says("503")
        .says("may have arrived all the same");
    assert_eq!(
        (
            project.marks("prod").len(),
            project.refs("refs/heads/live").len()
        ),
        (0, 0)
    );

    let second = project.commit();
    github.inject("GET", "matching-refs", 4, Fault::Status(500));
    github.inject("POST", "git/refs", 1, Fault::RateLimit { retry_after: 1 });
    action(&second)
        .run()
        .ends(0, "marked")
        .says("for GitHub's rate limit");
    assert_eq!(
        (project.marks("prod"), project.on_remote("rev-parse live")),
        (vec![first, second.clone()], second)
    );
}

#[test]
fn a_long_rate_limit_ends_the_run_with_nothing_marked() {
    let project = Project::with(PIPELINE);
    let (commit, github) = (project.commit(), project.github());
    github.inject(
        "GET",
        "matching-refs",
        1,
        Fault::RateLimit { retry_after: 3000 },
    );
    project
        .action("action", &github, &commit)
        .run()
        .ends(1, "mark-failed")
        .says("rate limit is used up for another 50m");
    assert_eq!(project.refs("refs/"), ["refs/heads/main"]);
}

#[test]
#[ignore = "needs the lab"]
fn a_hanging_remote_does_not_keep_a_bad_version_live_and_its_late_mark_does_not_overtake_the_run() {
    let shop = Shop::with_image(1, "");
    shop.space.kubectl(
        r#"patch deploy/web -p {"spec":{"strategy":{"type":"Recreate","rollingUpdate":null}}}"#,
    );
    let bad = shop.space.release_of(&shop.project, HELD);
    let trace = shop.project.write("trace", "");
    let is_listing = |line: &&str| {
        line.contains("built-in: git") && line.contains("refs/tags/deploy") && line.contains('*')
    };
    let listings = || {
        std::fs::read_to_string(&trace)
            .unwrap()
            .lines()
            .filter(is_listing)
            .count()
    };
    let run = shop
        .mfd("deploy --fail-after 10m")
        .env("GIT_TRACE", &trace)
        .spawn()
        .until_it_says("readiness probe");
    let hook = shop.project.write_program(
        "../shop.git/hooks/pre-receive",
        "while [ -e hooks/pre-receive ]; do sleep 1; done",
    );
    shop.space.kubectl("create quota none --hard=pods=0");
    let run = run.signal("INT").until_it_says("the rollback has no mark");
    until("the good version", || shop.applied() == shop.first);

    std::fs::remove_file(hook).unwrap();
    shop.project.on_remote(&format!(
        "tag deploy/shop/prod-20990101T000000-deploy {}",
        shop.first
    ));
    let before = listings();
    until("a whole poll of the marks", || listings() >= before + 2);
    shop.space.kubectl("delete quota none");
    run.finish().ends(1, "rolled-back/cancelled");
    assert_eq!(
        (shop.space.serving(), shop.rolled_back()),
        (vec![shop.first], vec![bad])
    );
}
