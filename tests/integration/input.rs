//! Files, inputs and repositories as they come.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::process::Command;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use crate::support::{Mfd, Project};

const PIPELINE: &str =
    "defaults: {wait_for_deployment: false}\npipeline: [{step: a}, {step: b}, {step: c}]\n";

fn utf16(text: &str) -> Vec<u8> {
    format!("\u{feff}{text}")
        .encode_utf16()
        .flat_map(u16::to_le_bytes)
        .collect()
}

#[test]
fn list_inputs_take_lines_commas_and_spaces_and_an_empty_input_is_unset() {
    let project = Project::new();
    project.write("deploy.yml", PIPELINE);
    let plan = |gap: &str| {
        let lists = [
            ("step", "a c"),
            ("context", "eu us"),
            ("workloads", "deploy/web sts/queue"),
            ("operators", "U024BE7LH a@example.com"),
        ];
        let mfd = project
            .mfd("action")
            .input("command", " plan\n")
            .input("commit", "\u{feff}ABCDEF1 ")
            .input("from", " ")
            .input("previous", "");
        lists
            .iter()
            .fold(mfd, |mfd, (name, list)| {
                mfd.input(name, &format!("{gap}{}{gap}", list.replace(' ', gap)))
            })
            .run()
            .exits(0)
            .json()
    };
    let flags = "plan --step a --step c --context eu --context us --workloads deploy/web \
         --workloads sts/queue --commit abcdef1";
    let expected = project.mfd(flags).run().exits(0).json();
    for gap in [" ", ",", "\n", "\r\n", ",\n\n  ", "\t", "\u{a0}"] {
        assert_eq!(plan(gap), expected, "{gap:?}");
    }
}

#[test]
fn a_list_with_nothing_in_it_never_means_every_step_or_the_current_cluster() {
    let project = Project::with(PIPELINE);
    project.commit();
    for line in [
        "deploy --step=",
        "hold --deploy-group=",
        "rollback --previous --deploy-group=,",
    ] {
        project
            .mfd(line)
            .run()
            .ends(2, "invalid")
            .says("the pipeline has no step ``");
    }
    project
        .mfd("action")
        .input("step", ",")
        .run()
        .ends(2, "invalid")
        .says("the pipeline has no step ``");
    project
        .mfd("wait --current deploy/web --context=")
        .run()
        .ends(2, "invalid")
        .says("the context is empty");
    assert_eq!(project.refs("refs/"), ["refs/heads/main"]);
}

#[test]
fn every_manifests_flag_counts() {
    let project =
        Project::with("pipeline: [{step: a, apply: manifests, targets: {namespace: shop}}]");
    project.commit();
    project.write("second.yaml", "");
    project
        .mfd("deploy --manifests first.yaml --manifests second.yaml")
        .run()
        .ends(2, "invalid")
        .says("cannot read first.yaml");
}

#[test]
fn a_file_of_manifests_is_read_to_its_end_up_to_64_mib() {
    let project =
        Project::with("pipeline: [{step: a, apply: manifests, targets: {namespace: shop}}]");
    project.commit();
    let deploy = |file: &str| {
        project
            .mfd("deploy --manifests")
            .arg(file)
            .run()
            .ends(2, "invalid")
    };
    // The fault in its last line shows that all of it was read, with no need for a cluster.
    project.write(
        "large.yaml",
        ["#".repeat(6 << 20).as_bytes(), b"\n\xff"].concat(),
    );
    deploy("large.yaml").says("large.yaml:2: the file is neither UTF-8 nor UTF-16");
    project.write("huge.yaml", vec![b'#'; 65 << 20]);
    deploy("huge.yaml").says("past the limit of 64 MiB");
}

#[test]
fn files_that_are_each_within_the_limits_are_refused_once_they_pass_them_together() {
    let project =
        Project::with("pipeline: [{step: a, apply: manifests, targets: {namespace: shop}}]");
    project.commit();
    let (long, aliases) = ("x".repeat(100_000), ["*a"; 150].join(", "));
    for index in 0..150 {
        project.write(
            &format!("k8s/{index}.yaml"),
            format!("{{apiVersion: a.example/v1, kind: A, metadata: {{name: a{index}}}, long: &a {long}, copies: [{aliases}]}}"),
        );
    }
    project
        .mfd("deploy --manifests k8s")
        .run()
        .ends(2, "invalid")
        .says("in a step's files together");
}

#[test]
fn a_signal_ends_a_run_that_waits_for_its_standard_input() {
    let project =
        Project::with("pipeline: [{step: a, apply: manifests, targets: {namespace: shop}}]");
    project.commit();
    // More than a pipe holds, so mfd is reading by the time that this has been written.
    let line = "mkfifo .git/in; mfd deploy --manifests - <.git/in & exec 3>.git/in; \
                yes '#' | head -c 200000 >&3; kill -TERM $!; wait $!";
    Mfd::in_shell(&project.folder, line, false)
        .run()
        .ends(1, "cancelled/cancelled");
    assert_eq!(project.on_remote("tag"), "");
}

#[test]
fn a_signal_ends_a_run_whose_output_nobody_reads() {
    let steps = Vec::from_iter((0..1000).map(|index| format!("{{step: {index:a>100}}}")));
    let project = Project::with(&format!(
        "defaults: {{wait_for_deployment: false}}\npipeline: [{}]",
        steps.join(", ")
    ));
    project.commit();
    // The plan is more than a pipe holds.
    let line = "mkfifo .git/out; mfd plan >.git/out & exec 3<.git/out; read -rn 1 <&3; kill -TERM $!; wait $!";
    Mfd::in_shell(&project.folder, line, false)
        .run()
        .exits(2)
        .says("cannot write standard output: nothing reads it");
}

#[test]
fn bytes_that_are_not_utf8_are_refused_and_never_count_as_unset() {
    let (project, latin) = (Project::with(PIPELINE), OsStr::from_bytes(b"/caf\xe9"));
    project
        .mfd("action")
        .env("INPUT_STEP", latin)
        .run()
        .ends(2, "invalid")
        .says("the input `step` is not UTF-8");
    project
        .mfd("plan --step")
        .arg(latin)
        .run()
        .exits(2)
        .says("invalid UTF-8");
    project
        .mfd("wait --current deploy/web")
        .env("KUBECONFIG", latin)
        .run()
        .ends(2, "invalid")
        .says("does not exist");
    project.mfd("plan").env("UNRELATED", latin).run().exits(0);
}

#[test]
fn a_kubeconfig_from_windows_is_read_and_a_damaged_one_is_named() {
    let project = Project::new();
    let saved = utf16(
        "clusters: [{name: c, cluster: {server: 'https://127.0.0.1:1'}}]\r\ncontexts: [{name: \
         prod-eu, context: {cluster: c}}]\r\n",
    );
    let wait = |kubeconfig: &OsStr| {
        project
            .mfd("wait --current deploy/web --context prod")
            .env("KUBECONFIG", kubeconfig)
            .run()
            .ends(2, "invalid")
    };
    wait(project.write("config", &saved).as_ref()).says("did you mean `prod-eu`?");
    wait(BASE64_STANDARD.encode(&saved).as_ref()).says("did you mean `prod-eu`?");
    wait(
        project
            .write("config", [&saved[..], b"\n"].concat())
            .as_ref(),
    )
    .says("neither UTF-8 nor UTF-16");
}

#[test]
fn soa_configs_never_lose_an_instance_in_silence() {
    let project = Project::new();
    project.write("soa/shop/deploy.yaml", "pipeline: [{step: 1.10}]");
    let plan = |instances: &[u8]| {
        project.write("soa/shop/kubernetes-eu.yaml", instances);
        project
            .mfd("plan -d soa -s shop")
            .env("PAASTA_SYSTEM_CONFIG_DIR", "none")
            .run()
    };
    let found = plan(&utf16(
        "no: &a\r\n  deploy_group: 1.10\r\nnull: {<<: *a, instances: '2'}\r\n",
    ))
    .exits(0)
    .json();
    assert_eq!(
        found["stages"][0]["steps"][0]["targets"][0]["workloads"],
        serde_json::json!(["deployment/shop-no", "deployment/shop-null"])
    );
    plan("main:\n  deploy_group: “1.10”\n".as_bytes())
        .exits(2)
        .says("kubernetes-eu.yaml:2: ")
        .says("curly quotes");
    plan("main:\n \u{a0}deploy_group: 1.10\n".as_bytes())
        .exits(2)
        .says("kubernetes-eu.yaml:2: ")
        .says("no-break space");
    let many: String = (0..10_001)
        .map(|n| format!("i{n}: {{instances: 0}}\n"))
        .collect();
    plan(many.as_bytes())
        .exits(2)
        .says("kubernetes-eu.yaml:10001: this is past the limit of 10,000 instances");
    project.write("soa/shop/kubernetes-us.yml", "main: {}");
    plan(b"")
        .exits(0)
        .says("kubernetes-us.yml:1: PaaSTA reads no .yml file");
}

#[test]
fn a_reader_that_has_gone_does_not_stop_a_deploy() {
    let project = Project::with(PIPELINE);
    let commit = project.commit();
    for line in [
        "--help",
        "schema",
        "completions bash",
        "plan",
        "deploy --step a -v",
    ] {
        let (reader, writer) = std::io::pipe().unwrap();
        drop(reader);
        let mut mfd = Command::new(env!("CARGO_BIN_EXE_mfd"));
        mfd.args(line.split(' '))
            .current_dir(&project.folder)
            .env_clear()
            .envs(std::env::var_os("PATH").map(|path| ("PATH", path)));
        assert_eq!(
            mfd.stdout(writer.try_clone().unwrap())
                .stderr(writer)
                .status()
                .unwrap()
                .code(),
            Some(0),
            "{line}"
        );
    }
    assert_eq!(project.marks("a"), [commit]);
}

/// 50,000 packed tags and 100 loose ones of other groups. Returns the commit of the group's newest
/// mark, which is loose and annotated.
fn crowd(project: &Project) -> String {
    let (old, new) = (project.commit(), project.commit());
    let others =
        (0..50_000).map(|n| format!("{old} refs/tags/paasta-other{n}-20250101T000000-deploy\n"));
    let packed: String = others
        .chain([format!("{old} refs/tags/paasta-a-20250101T000000-deploy\n")])
        .collect();
    project.write("../shop.git/packed-refs", packed);
    for n in 0..100 {
        project.write(
            &format!("../shop.git/refs/tags/other{n}"),
            format!("{old}\n"),
        );
    }
    project.on_remote(&format!(
        "tag -m note paasta-a-20250102T000000-deploy {new}"
    ));
    new
}

#[test]
fn a_git_remote_sends_no_objects_for_a_read_and_no_branches_if_it_can() {
    let project = Project::with(PIPELINE);
    let newest = crowd(&project);
    let sent = project.folder.join("sent");
    let server = project.write_program(
        "upload-pack",
        &format!("git upload-pack \"$@\" | tee {}", sent.display()),
    );
    let sends_branches = |protocol: &str| {
        let settings = [
            ("KEY_0", "remote.origin.uploadpack"),
            ("VALUE_0", server.to_str().unwrap()),
            ("KEY_1", "protocol.version"),
            ("VALUE_1", protocol),
            ("COUNT", "2"),
        ];
        let mfd = project.mfd("get-latest-deployment -l a");
        let run = settings
            .iter()
            .fold(mfd, |mfd, (name, value)| {
                mfd.env(&format!("GIT_CONFIG_{name}"), value)
            })
            .run()
            .exits(0);
        assert_eq!(run.stdout.trim(), newest);
        let sent = String::from_utf8_lossy(&std::fs::read(&sent).unwrap()).into_owned();
        assert!(!sent.contains("packfile"));
        sent.contains(" refs/heads/")
    };
    assert!(!sends_branches("2"));
    assert!(sends_branches("0"));
}

#[test]
fn github_is_asked_only_for_the_groups_tags() {
    let project = Project::with(PIPELINE);
    let (newest, github) = (crowd(&project), project.github());
    project
        .action("action", &github, &newest)
        .input("command", "get-latest-deployment")
        .input("deploy-group", "a")
        .run()
        .exits(0)
        .says(&newest);
    let requests = github.requests();
    // The second reads the annotated tag.
    assert!(
        requests.len() == 2 && requests[0].0.ends_with("/git/matching-refs/tags/paasta-a"),
        "{requests:?}"
    );
}
