//! Remotes that git itself can push to from the checkout, by git-config(1).

use super::marking;
use crate::support::{Mfd, Project};

/// Puts an ssh in the project's `bin` that runs `first`, and then the remote command on this machine.
fn with_ssh(mfd: Mfd, project: &Project, first: &str) -> Mfd {
    project.write_program(
        "bin/ssh",
        &format!("for last; do :; done\n{first}\nexec sh -c \"$last\""),
    );
    project.git(&format!(
        "config remote.origin.url git@127.0.0.1:{}",
        project.remote.display()
    ));
    mfd.env(
        "PATH",
        format!("{}/bin:{}", project.folder.display(), env!("PATH")),
    )
}

/// OpenSSH's read_passphrase reads /dev/tty, which stops a process of a background group.
#[test]
#[cfg(target_os = "linux")]
fn ssh_can_ask_at_the_terminal() {
    let project = marking();
    let commit = project.commit();
    let in_terminal = Mfd::through("script", &project.folder, "/dev/null -qec")
        .arg(concat!(env!("CARGO_BIN_EXE_mfd"), " deploy"));
    let ask_once = r#"[ -s "$0.answer" ] || { read -r answer </dev/tty && echo "$answer" >"$0.answer"; } || exit 255"#;
    with_ssh(in_terminal, &project, ask_once)
        .stdin("open sesame\n")
        .run()
        .ends(0, "marked");
    let answer = std::fs::read_to_string(project.folder.join("bin/ssh.answer")).unwrap();
    assert_eq!(
        (answer.as_str(), project.marks("prod")),
        ("open sesame\n", vec![commit])
    );
}

#[test]
fn marks_go_to_the_pushurl() {
    let project = marking();
    let commit = project.commit();
    let read_only = "case $last in git-receive-pack*) echo Permission denied >&2; exit 1;; esac";
    let deploy = || with_ssh(project.mfd("deploy"), &project, read_only).run();
    deploy().ends(1, "mark-failed");
    project.git(&format!(
        "config remote.origin.pushurl {}",
        project.remote.display()
    ));
    deploy().ends(0, "marked");
    assert_eq!(project.marks("prod"), [commit]);
}

#[test]
fn settings_that_an_include_if_gives_the_checkout_apply() {
    let project = marking();
    let commit = project.commit();
    project.write(
        "../home/work",
        format!(
            "[url \"{}\"]\ninsteadOf = /nowhere/shop.git",
            project.remote.display()
        ),
    );
    project.write(
        "../home/.gitconfig",
        "[includeIf \"gitdir:**/shop/.git\"]\npath = work",
    );
    project
        .mfd("deploy --git-url /nowhere/shop.git")
        .env("HOME", project.folder.join("../home"))
        .run()
        .ends(0, "marked");
    assert_eq!(project.marks("prod"), [commit]);
}

#[test]
fn a_sha256_remote_takes_marks_and_a_rollback() {
    let project = marking();
    std::fs::remove_dir_all(project.folder.join(".git")).unwrap();
    std::fs::remove_dir_all(&project.remote).unwrap();
    let remote = project.remote.display();
    project.git(&format!(
        "init -q -b main --object-format=sha256 --bare {remote}"
    ));
    project.git("init -q -b main --object-format=sha256");
    project.git(&format!("remote add origin {remote}"));
    let [old, new] = ["sha1", "sha256"].map(|default| {
        let commit = project.commit();
        let config = project.write(
            "../gitconfig",
            format!("[init]\ndefaultObjectFormat = {default}\n"),
        );
        project
            .mfd("deploy")
            .env("GIT_CONFIG_GLOBAL", config)
            .run()
            .ends(0, "marked");
        commit
    });
    project
        .mfd("rollback -l prod --previous")
        .run()
        .ends(0, "marked");
    assert_eq!(
        (old.len(), project.marks("prod")),
        (64, vec![old.clone(), new, old])
    );
}

#[test]
fn a_rollback_whose_hold_is_refused_goes_back_and_fails() {
    let project = marking();
    let [old, _] = [(); 2].map(|()| {
        let commit = project.commit();
        project.mfd("deploy").run().ends(0, "marked");
        commit
    });
    project.refuse("*hold*");
    project
        .mfd("rollback -l prod --previous --hold")
        .run()
        .exits(1)
        .says("prod is not on hold");
    assert_eq!(project.marks("prod").pop(), Some(old));
}
