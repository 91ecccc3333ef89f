//! Many steps on a real git remote: what they share, and what they must not.

use crate::support::{Mfd, Project, Run};

fn steps(count: usize) -> String {
    let steps = (0..count).map(|number| format!("{{step: s{number}x}}"));
    Vec::from_iter(steps).join(", ")
}

fn never_deployed(pipeline: &str) -> Project {
    let project = Project::with(&format!(
        "service: shop\ndefaults: {{wait_for_deployment: false}}\npipeline: [{pipeline}]"
    ));
    project.commit();
    project.write_program(
        "../shop.git/hooks/post-receive",
        "grep -c ' refs/tags/' >>pushes; true",
    );
    project
}

/// Its remote has no mark, but one log entry, which shows that it takes refs under `refs/mfd/`.
fn marking(pipeline: &str) -> Project {
    let project = never_deployed(pipeline);
    project.on_remote("update-ref refs/mfd/deploy/shop/s0x/log/20260101T000000-0 main");
    project
}

fn claims(project: &Project) -> usize {
    let refs = project.refs("refs/mfd/");
    refs.iter().filter(|name| name.contains("/after/")).count()
}

/// The remote notes how many tags each push brings.
fn tags_by_push(project: &Project) -> Vec<usize> {
    let noted = std::fs::read_to_string(project.remote.join("pushes")).unwrap();
    noted.lines().map(|line| line.parse().unwrap()).collect()
}

/// Reaches the remote through an ssh, which is this script. `$last` is the remote's command.
fn at_a_host(project: &Project, script: &str) -> Mfd {
    let ssh = project.write_program("../ssh", &format!("for last; do :; done\n{script}"));
    project
        .mfd(&format!(
            "deploy --git-url git@127.0.0.1:{}",
            project.remote.display()
        ))
        .env("GIT_SSH", ssh)
        .env("GIT_SSH_VARIANT", "simple")
}

const SERVE: &str = r#"exec sh -c "$last""#;

/// By the file in which a script of [`at_a_host`] notes each `$last`.
fn reads(project: &Project) -> usize {
    let calls = std::fs::read_to_string(project.remote.join("../ssh.calls")).unwrap();
    calls.matches("git-upload-pack").count()
}

fn tags_reported(run: &Run) -> Vec<String> {
    let steps = run.result["steps"].as_array().unwrap().iter();
    steps
        .map(|step| format!("refs/tags/{}", step["tag"].as_str().unwrap()))
        .collect()
}

#[test]
fn a_single_mark_and_its_claim_are_one_push() {
    let project = marking(&steps(1));
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(tags_by_push(&project), [1]);
    assert_eq!(claims(&project), 1);
}

#[test]
fn the_first_claim_on_a_remote_is_pushed_alone() {
    let project = never_deployed(&steps(4));
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(tags_by_push(&project), [0, 1, 3]);
}

/// It takes the other refs of an atomic push all the same.
#[test]
fn a_remote_that_hides_the_claims_gets_each_mark_once() {
    let project = never_deployed(&steps(3));
    project.on_remote("config receive.hideRefs refs/mfd");
    let first = project.git("rev-parse HEAD");
    project.mfd("deploy").run().ends(0, "marked");
    let second = project.commit();
    project.mfd("deploy").run().ends(0, "marked");
    for group in ["s0x", "s1x", "s2x"] {
        assert_eq!(project.marks(group), [first.clone(), second.clone()]);
    }
}

#[test]
fn a_branch_that_moves_before_the_push_costs_no_download_for_each_commit() {
    let reads_behind = |commits| {
        let project = never_deployed(&steps(1));
        project.on_remote("config uploadpack.allowFilter true");
        for number in 0..commits {
            project.write("version", format!("{number}"));
            project.commit_all();
        }
        let deployed = project.git("rev-parse HEAD");
        let later = project.commit();
        project.on_remote(&format!("update-ref refs/heads/main {deployed}"));
        let script = format!(
            r#"echo "$last" >>"$0.calls"
            case $last in git-receive-pack*) git --git-dir {} update-ref refs/heads/main {later};; esac
            {SERVE}"#,
            project.remote.display()
        );
        let run = at_a_host(&project, &script).env("GIT_SSH_VARIANT", "ssh");
        run.arg("--commit").arg(&deployed).run().ends(0, "marked");
        reads(&project)
    };
    assert_eq!(reads_behind(8), reads_behind(1));
}

#[test]
fn a_shallow_remote_is_refused_after_one_fetch() {
    let project = marking(&steps(1));
    let oldest = project.commit();
    std::fs::write(project.remote.join("shallow"), format!("{oldest}\n")).unwrap();
    // The script ends what would otherwise go on until the machine is full.
    let script = format!(
        r#"echo "$last" >>"$0.calls"; [ $(wc -l <"$0.calls") -le 40 ] || exit 255
        {SERVE}"#
    );
    project.commit();
    let run = at_a_host(&project, &script).run();
    run.ends(1, "mark-failed").says("git fetch --unshallow");
    assert_eq!((project.refs("refs/tags/").len(), reads(&project)), (0, 1));
}

#[test]
fn a_row_reads_the_remote_once_for_each_push() {
    let reads_of_a_second_deploy = |count| {
        let project = marking(&steps(count));
        project.mfd("deploy").run().ends(0, "marked");
        project.commit();
        let note = r#"echo "$last" >>"$0.calls""#;
        at_a_host(&project, &format!("{note}\n{SERVE}"))
            .run()
            .ends(0, "marked");
        reads(&project)
    };
    assert_eq!(
        reads_of_a_second_deploy(18) - reads_of_a_second_deploy(6),
        4
    );
}

#[test]
fn a_longer_row_lists_all_refs_no_more_often() {
    let listings_of_a_second_deploy = |count| {
        let project = marking(&steps(count));
        project.mfd("deploy").run().ends(0, "marked");
        project.commit();
        let run = at_a_host(&project, SERVE).arg("--verbose").run();
        let run = run.ends(0, "marked").says("git ls-remote");
        run.log.matches("git ls-remote").count()
    };
    assert_eq!(
        listings_of_a_second_deploy(18),
        listings_of_a_second_deploy(6)
    );
}

#[test]
fn steps_that_replace_the_same_commit_fetch_it_once() {
    let fetches_of_a_second_deploy = |count| {
        let project = marking(&steps(count));
        project.mfd("deploy").run().ends(0, "marked");
        project.commit();
        let run = project.mfd("deploy --verbose").run().ends(0, "marked");
        run.says("git fetch").log.matches("git fetch").count()
    };
    assert_eq!(
        fetches_of_a_second_deploy(12),
        fetches_of_a_second_deploy(3)
    );
}

#[test]
fn steps_in_a_row_that_only_mark_share_a_push_and_each_has_its_claim() {
    let project = marking(&steps(8));
    let run = project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(tags_by_push(&project), [8]);
    assert_eq!(tags_reported(&run), project.refs("refs/tags/"));

    let commit = project.commit();
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(project.marks("s7x")[1..], [commit]);
    let history = project.mfd("history -l s7x").run().exits(0).stdout;
    assert_eq!(history.matches("not waited for").count(), 2, "{history}");
    assert_eq!(project.refs("refs/mfd/deploy/shop/s7x/after/").len(), 2);
}

#[test]
fn steps_in_parallel_share_their_pushes() {
    let project = marking(&format!("{{parallel: [{}]}}", steps(40)));
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(project.refs("refs/tags/").len(), 40);
    let pushes = tags_by_push(&project);
    assert!(pushes.len() < 40, "{pushes:?}");
}

/// docs.github.com, "Events that trigger workflows": no event for more than three tags at once.
/// GitLab's `push_event_hooks_limit` is three as well.
#[test]
fn a_host_never_gets_more_tags_in_a_push_than_it_sends_events_for() {
    for pipeline in [steps(14), format!("{{parallel: [{}]}}", steps(14))] {
        let project = marking(&pipeline);
        at_a_host(&project, SERVE).run().ends(0, "marked");
        let pushes = tags_by_push(&project);
        assert_eq!(
            (pushes.iter().sum(), pushes.iter().max()),
            (14_usize, Some(&3))
        );
    }
}

#[test]
fn a_refused_mark_stops_a_row_at_its_step_and_fails_no_other_in_a_block() {
    let row = marking(&steps(4));
    row.refuse("refs/tags/*s2x*");
    let run = row.mfd("deploy").run().ends(1, "mark-failed");
    assert_eq!(
        run.step_outcomes(),
        ["marked", "marked", "mark-failed", "skipped"]
    );
    assert_eq!((row.refs("refs/tags/").len(), claims(&row)), (2, 2));

    let block = marking(&format!("{{parallel: [{}]}}", steps(20)));
    block.refuse("refs/tags/*s12x*");
    let run = block.mfd("deploy").run().ends(1, "mark-failed");
    let mut expected = ["marked"; 20];
    expected[12] = "mark-failed";
    assert_eq!(run.step_outcomes(), expected);
}

#[test]
fn a_remote_without_atomic_pushes_gets_the_marks_one_by_one() {
    let project = marking(&steps(3));
    project.on_remote("config receive.advertiseAtomic false");
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(tags_by_push(&project), [0, 1, 0, 1, 0, 1]);
}

#[test]
fn a_step_that_requires_an_earlier_one_is_marked_after_it() {
    let project = marking("{step: s0x}, {step: b}, {step: c, requires: [b]}, {step: d}");
    project.mfd("deploy").run().ends(0, "marked");
    assert_eq!(tags_by_push(&project), [2, 2]);
}

/// Another run of mfd comes between the reads and the first push.
fn with_a_rival(project: &Project, args: &str) -> Mfd {
    let rival = format!(
        "cd {} && env -i PATH=\"$PATH\" {} {args}",
        project.folder.display(),
        env!("CARGO_BIN_EXE_mfd")
    );
    let once =
        format!(r#"case $last in git-receive-pack*) mkdir "$0.raced" && ({rival}) >&2;; esac"#);
    at_a_host(project, &format!("{once}\n{SERVE}"))
}

#[test]
fn a_hold_that_comes_after_the_checks_stops_a_later_batch() {
    let project = marking(&steps(6));
    let run = with_a_rival(&project, "hold -l s4x --reason freeze").run();
    assert_eq!(
        run.says("freeze").step_outcomes()[3..],
        ["marked", "refused", "skipped"]
    );
    assert_eq!(project.refs("refs/tags/").len(), 4);
}

/// PaaSTA makes no claim, so only the read before the push can see its mark.
#[test]
fn a_bare_tag_that_comes_after_the_checks_stops_a_later_batch() {
    for protocol in ["version=0", "version=2"] {
        let project = marking(&steps(6));
        project.mfd("deploy").run().ends(0, "marked");
        let (older, newer) = (project.commit(), project.commit());
        let tag = format!(
            "git -C {} tag --force deploy/shop/s4x-20990101T000000-deploy {newer} >&2",
            project.remote.display()
        );
        let script = format!("case $last in git-receive-pack*) {tag};; esac\n{SERVE}");
        let run = at_a_host(
            &project,
            &format!("export GIT_PROTOCOL={protocol}\n{script}"),
        )
        .env("GIT_SSH_VARIANT", "ssh")
        .arg("--commit")
        .arg(&older)
        .run();
        assert_eq!(run.step_outcomes()[3..], ["marked", "refused", "skipped"]);
        assert_eq!(project.marks("s4x")[1..], [newer]);
    }
}

#[test]
fn a_hold_is_seen_though_the_first_read_after_it_fails() {
    let project = marking(&steps(9));
    let hold = format!(
        "cd {} && env -i PATH=\"$PATH\" {} hold -l s7x --reason freeze",
        project.folder.display(),
        env!("CARGO_BIN_EXE_mfd")
    );
    // The hold comes with the second push, after a fetch that has found nothing new.
    let script = format!(
        r#"case $last in
        git-receive-pack*) mkdir "$0.first" || {{ mkdir "$0.held" && ({hold}) >&2; }};;
        *) [ -d "$0.held" ] && mkdir "$0.failed" && exit 255;;
        esac
        {SERVE}"#
    );
    let run = at_a_host(&project, &script).run().says("freeze");
    assert_eq!(run.step_outcomes()[6..], ["marked", "refused", "skipped"]);
    assert!(project.remote.join("../ssh.failed").exists());
}

/// git compares with a remote-tracking ref if it has one, and people's settings can give it one.
#[test]
fn a_claim_is_never_replaced_whatever_the_user_has_git_track() {
    let project = marking(&steps(1));
    project.git("config --file ../gitconfig remote.origin.fetch +refs/*:refs/*");
    let older = project.git("rev-parse HEAD");
    let newer = project.commit();
    with_a_rival(&project, &format!("deploy --commit {older}"))
        .env("GIT_CONFIG_GLOBAL", project.folder.join("../gitconfig"))
        .run()
        .ends(0, "marked");
    assert_eq!(project.marks("s0x"), [older.clone(), newer]);
    let first = "rev-parse refs/mfd/deploy/shop/s0x/after/00000000T000000^{}";
    assert_eq!(project.on_remote(first), older);
}

#[test]
fn a_run_that_marks_first_is_not_overtaken_by_a_batch() {
    let project = marking(&steps(3));
    let (older, newer) = (project.git("rev-parse HEAD"), project.commit());
    let run = with_a_rival(&project, "deploy --step s1x")
        .arg("--commit")
        .arg(&older)
        .run();
    assert_eq!(run.step_outcomes(), ["marked", "refused", "skipped"]);
    assert_eq!(
        ["s0x", "s1x", "s2x"].map(|group| project.marks(group)),
        [vec![older], vec![newer], vec![]]
    );
}

#[test]
fn a_batch_whose_reply_is_lost_is_read_back() {
    let dying_after_its_write = || {
        let project = marking(&steps(3));
        let die_once = r#"[ "$1" = committed ] && mkdir ../lost && kill -KILL $PPID; true"#;
        project.write_program("../shop.git/hooks/reference-transaction", die_once);
        project
    };
    let project = dying_after_its_write();
    let run = project.mfd("deploy").run().ends(0, "marked");
    assert!(project.remote.join("../lost").exists());
    assert_eq!(tags_reported(&run), project.refs("refs/tags/"));

    let stay_down = r#"[ -d "${0%/*}/lost" ] && { echo Permission denied >&2; exit 255; }"#;
    let project = dying_after_its_write();
    let run = at_a_host(&project, &format!("{stay_down}\n{SERVE}"));
    let run = run.run().ends(1, "mark-failed").says("may have arrived");
    assert_eq!(
        run.step_outcomes(),
        ["mark-failed"; 3],
        "none is reported as not run"
    );
}

#[test]
fn a_batch_that_gets_no_answer_is_sent_again_as_it_was() {
    let project = marking(&steps(3));
    let drop_once = r#"case $last in git-receive-pack*) mkdir "$0.dropped" && exit 255;; esac"#;
    let run = at_a_host(&project, &format!("{drop_once}\n{SERVE}"));
    run.run().ends(0, "marked");
    assert_eq!(tags_by_push(&project), [3]);
}
