//! What mfd packs on a remote that is a folder, and what it leaves alone.

use std::fs::Permissions;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use crate::support::{Mfd, Project, until};

/// As many loose refs as mfd puts up with.
const CLUTTER: usize = 40;

fn with_loose_refs(count: usize) -> Project {
    let project =
        Project::with("service: shop\npipeline: [{step: prod, wait_for_deployment: false}]");
    project.commit();
    add_loose_refs(&project, &project.remote, count);
    project
}

fn add_loose_refs(project: &Project, git_dir: &Path, count: usize) {
    let commit = project.git("rev-parse HEAD");
    let folder = git_dir.join("refs/mfd/deploy/other/prod/verified");
    std::fs::create_dir_all(&folder).unwrap();
    for second in 0..count {
        let name = format!("20260101T0000{second:02}");
        std::fs::write(folder.join(name), format!("{commit}\n")).unwrap();
    }
}

fn is_packed(project: &Project) -> bool {
    project.remote.join("packed-refs").exists()
}

/// A git before 2.42 can only pack all refs, and must pack none.
fn is_packed_if_git_can(project: &Project) -> bool {
    let can = project
        .git("pack-refs --git-completion-helper")
        .contains("--include");
    assert_eq!(is_packed(project), can);
    can
}

#[test]
fn a_cluttered_remote_is_packed_and_loses_nothing() {
    let project = with_loose_refs(CLUTTER - 1);
    let first = project.git("rev-parse HEAD");
    project.mfd("deploy").run().ends(0, "marked");
    assert!(!is_packed(&project));

    let second = project.commit();
    let unreachable = project.on_remote("hash-object -w deploy.yaml");
    let before = project.on_remote("show-ref --dereference");
    project.mfd("deploy").run().ends(0, "marked");
    if !is_packed_if_git_can(&project) {
        return;
    }
    let objects = project.on_remote("count-objects -v");
    assert!(
        objects.contains("in-pack: 3\n"),
        "two claims and the clutter's commit: {objects}"
    );

    let after = project.on_remote("show-ref --dereference");
    assert!(before.lines().all(|line| after.contains(line)), "{after}");
    project.on_remote(&format!("cat-file -e {unreachable}"));
    project.on_remote("fsck --strict");
    assert_eq!(project.marks("prod"), [first, second]);
    let history = project.mfd("history -l prod").run().exits(0).stdout;
    assert_eq!(history.matches("not waited for").count(), 2, "{history}");
}

#[test]
fn branches_holds_and_other_tags_stay_as_they_are_and_no_hook_hears_of_a_deletion() {
    let project = with_loose_refs(CLUTTER);
    let others = [
        "refs/heads/main",
        "refs/tags/v1",
        "refs/mfd/deploy/other/prod/hold",
    ];
    for name in others {
        project.on_remote(&format!("update-ref {name} main"));
    }
    project.write_program(
        "../shop.git/hooks/reference-transaction",
        r#"cat >>"$0.heard""#,
    );
    project.mfd("deploy").run().ends(0, "marked");

    if !is_packed_if_git_can(&project) {
        return;
    }
    let read = |file| std::fs::read_to_string(project.remote.join(file)).unwrap();
    let packed = read("packed-refs");
    assert!(packed.contains("refs/tags/deploy/shop/prod-"), "{packed}");
    assert!(others.iter().all(|name| !packed.contains(name)), "{packed}");
    let heard = read("hooks/reference-transaction.heard");
    assert!(
        heard.contains("-deploy") && !heard.contains("/other/"),
        "{heard}"
    );
}

#[test]
fn a_strict_umask_hides_no_packed_ref_from_those_who_could_read_it() {
    let project = with_loose_refs(CLUTTER);
    let mode_of = |file| project.remote.join(file).metadata().unwrap().mode();
    std::fs::set_permissions(project.remote.join("HEAD"), Permissions::from_mode(0o644)).unwrap();
    Mfd::in_shell(&project.folder, "umask 077; mfd deploy", false)
        .run()
        .ends(0, "marked");
    if is_packed_if_git_can(&project) {
        assert_eq!(mode_of("packed-refs"), mode_of("HEAD"));
    }
}

#[test]
fn a_remote_that_has_turned_housekeeping_off_is_not_packed() {
    for setting in [
        "gc.auto 0",
        "gc.auto -1",
        "gc.packRefs false",
        "gc.packRefs notbare",
        "maintenance.auto no",
        "maintenance.pack-refs.enabled false",
        "receive.autogc off",
    ] {
        let project = with_loose_refs(CLUTTER);
        project.on_remote(&format!("config -- {setting}"));
        // This variable would have `git config` read no other file.
        let other = project.write("../gitconfig", "[gc]\nauto = 1");
        project
            .mfd("deploy")
            .env("GIT_CONFIG", other)
            .run()
            .ends(0, "marked");
        assert!(!is_packed(&project), "{setting}");
    }
}

#[test]
fn a_checkout_that_is_the_remote_is_not_packed() {
    for url in [".", ".git"] {
        let project = with_loose_refs(0);
        let git_dir = project.folder.join(".git");
        add_loose_refs(&project, &git_dir, CLUTTER);
        let deploy = project.mfd(&format!("deploy --git-url {url}"));
        deploy.run().ends(0, "marked");
        assert!(!git_dir.join("packed-refs").exists(), "{url}");
    }
}

#[test]
fn only_a_deploy_that_has_pushed_and_passed_packs() {
    let project = with_loose_refs(0);
    project.mfd("deploy").run().ends(0, "marked");
    project.commit();
    project.mfd("deploy").run().ends(0, "marked");
    add_loose_refs(&project, &project.remote, CLUTTER + 1);
    project.mfd("rollback --previous").run().exits(0);
    project.commit();
    project.mfd("deploy --dry-run").run().exits(0);
    project.refuse("refs/tags/*");
    project.mfd("deploy").run().ends(1, "mark-failed");
    assert!(!is_packed(&project));
}

#[test]
fn a_remote_that_cannot_be_packed_is_marked_all_the_same() {
    let project = with_loose_refs(CLUTTER);
    let lock = project.write("../shop.git/packed-refs.lock", "");
    project.mfd("deploy").run().ends(0, "marked");
    assert!(!is_packed(&project) && lock.exists());
    assert_eq!(project.marks("prod").len(), 1);
}

/// A git that is signalled while it packs may leave a ref locked for good.
#[test]
fn a_signal_ends_mfd_and_lets_git_finish_packing() {
    let project = with_loose_refs(CLUTTER);
    let slow_git = r#"case $* in *pack-refs\ --include*)
            touch "$0.began"
            while [ -e "$0.began" ] && [ ! -e "$0.go" ]; do sleep 0.1; done
            touch "$0.ended";;
        esac
        PATH=${PATH#*:} exec git "$@""#;
    let git = project.write_program("../slow/git", slow_git);
    let path = format!(
        "{}:{}",
        git.parent().unwrap().display(),
        std::env::var("PATH").unwrap()
    );
    let running = project.mfd("deploy").env("PATH", path).spawn();
    until("the packing", || git.with_extension("began").exists());
    running.signal("TERM").finish().ends(0, "marked");
    project.write("../slow/git.go", "");
    until("git's going on", || git.with_extension("ended").exists());
}
