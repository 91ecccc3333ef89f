//! One-off tasks.

use std::io::Write;
use std::process::Command;

use serde_json::{Value, json};

use crate::support::lab::{IDLE, Space, admin_token, kubeconfig, kubeconfig_as, with};
use crate::support::proxy::Proxy;
use crate::support::{Mfd, Project, output_of, until};

/// Busybox, under the name that the lab's own sandboxes use.
const BUSYBOX: &str = "127.0.0.1:5000/pause:1";

fn run(space: &Space, line: &str) -> Mfd {
    Mfd::new(
        &std::env::temp_dir(),
        &format!("run -n {} {line}", space.name),
    )
}

fn script(space: &Space, flags: &str, script: &str) -> Mfd {
    run(space, &format!("--image {BUSYBOX} {flags} --script")).arg(script)
}

fn action(space: &Space, line: &str, script: &str) -> Mfd {
    let inputs = [
        ("command", "run"),
        ("namespace", &space.name),
        ("image", BUSYBOX),
        ("script", script),
    ];
    inputs.iter().fold(
        Mfd::new(&std::env::temp_dir(), line).env("GITHUB_ACTIONS", "true"),
        |mfd, (name, value)| mfd.input(name, value),
    )
}

fn template(space: &Space, name: &str, changes: &[(&str, Value)]) {
    let spec = json!({
        "terminationGracePeriodSeconds": 1,
        "containers": [{"name": "app", "image": BUSYBOX}],
    });
    let template =
        with(json!({"spec": {"template": {"spec": spec}}}), changes)["spec"]["template"].take();
    space.apply(&json!({
        "apiVersion": "v1",
        "kind": "PodTemplate",
        "metadata": {"name": name},
        "template": template,
    }));
}

fn task_pods(space: &Space) -> Vec<Value> {
    space.get("pods -l mfd/task")["items"]
        .as_array()
        .unwrap()
        .clone()
}

fn noise(length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(1).fill(&mut bytes);
    bytes
}

fn through(proxy: &Proxy, mfd: Mfd) -> Mfd {
    mfd.env(
        "KUBECONFIG",
        kubeconfig(&[("lab", proxy.port)], &json!({"token": admin_token()})),
    )
}

#[test]
fn bad_input_is_refused_before_the_cluster_is_asked() {
    let project = Project::new();
    for (line, says) in [
        ("run -- true", "nothing to run"),
        ("run migrate", "a command goes after --"),
        ("run --image Shop", "not an image reference"),
        ("run --image shop --timeout 0", "above 0"),
        ("run --image shop --timeout soon", "not a duration"),
        (
            "run --image shop --stdin nowhere.tar",
            "cannot read nowhere.tar",
        ),
        ("run --image shop --label team", "KEY=VALUE"),
        ("run --image shop -n Shop", "not a namespace"),
        (
            "run --image shop --env A=1 --env hunter2",
            "entry 2 of --env",
        ),
    ] {
        assert_eq!(
            project
                .mfd(line)
                .run()
                .ends(2, "invalid")
                .says(says)
                .never_says("hunter2")
                .stdout,
            ""
        );
    }
    let action = project
        .mfd("action")
        .input("command", "run")
        .input("image", "shop");
    action
        .input("stdin", "-")
        .run()
        .ends(2, "invalid")
        .says("no standard input");
}

#[test]
#[ignore = "needs the lab"]
fn output_input_and_exit_code_arrive_whole_with_the_example_role() {
    let (space, project) = (Space::new(), Project::new());
    space.kubectl(&format!(
        "apply -f {}/examples/roles.yaml",
        env!("CARGO_MANIFEST_DIR")
    ));
    let access = kubeconfig_as(&space.token_of_role("mfd-run"));
    let start = |mfd: Mfd| mfd.env("KUBECONFIG", &access).spawn();
    let large = noise(24 << 20);
    let sum = output_of(
        Command::new("sha256sum").arg(project.write("large", &large)),
        "",
    );
    // The runtime's log would turn CRLF into LF.
    let binary: Vec<u8> = noise(200_000)
        .into_iter()
        .filter(|byte| *byte != b'\r')
        .chain([b'x'; 50_000])
        .collect();

    let brief = run(
        &space,
        &format!("--image {BUSYBOX} --env PRICE=$$5 --env PASSED --result-file"),
    );
    let brief = brief
        .arg(project.folder.join("result.json"))
        .env("PASSED", "a\nb")
        .arg("--")
        .arg("sh")
        .arg("-c");
    let brief = start(
        brief
            .arg(r#"printf '%s|' "$PRICE" "$PASSED" "$0"; exit 42"#)
            .arg("$(PRICE)"),
    );
    let summed = start(script(&space, "--stdin -", "sha256sum").stdin(&large));
    let echoed = start(script(&space, "--stdin -", "cat").stdin(&binary));
    let empty = start(script(&space, "--stdin -", "wc -c"));
    let unread = start(script(&space, "--stdin -", "echo early").stdin(&large));
    let half_read = start(script(&space, "--stdin -", "head -c 1000 | wc -c").stdin(&large));

    let brief = brief
        .finish()
        .ends(42, "failed/job-failed")
        .says("exited with code 42")
        .never_says("warning:");
    assert_eq!(
        (brief.stdout.as_str(), brief.outputs["exit-code"].as_str()),
        ("$$5|a\nb|$(PRICE)|", "42")
    );
    assert_eq!(
        serde_json::from_slice::<Value>(
            &std::fs::read(project.folder.join("result.json")).unwrap()
        )
        .unwrap(),
        brief.result
    );
    assert_eq!(
        summed
            .finish()
            .ends(0, "succeeded")
            .says("Scheduled: ")
            .stdout[..64],
        sum[..64]
    );
    assert!(echoed.finish().ends(0, "succeeded").stdout_bytes == binary);
    assert_eq!(empty.finish().ends(0, "succeeded").stdout, "0\n");
    assert_eq!(unread.finish().ends(0, "succeeded").stdout, "early\n");
    assert_eq!(
        half_read
            .finish()
            .ends(0, "succeeded")
            .says("did not take all")
            .stdout,
        "1000\n"
    );
    until("the pods are gone", || task_pods(&space).is_empty());

    let cannot_delete = kubeconfig_as(&space.token_for("get,create", "pods,pods/log"));
    script(&space, "", "true")
        .env("KUBECONFIG", cannot_delete)
        .run()
        .ends(2, "unknown/access-denied")
        .says("cannot delete a pod");
    assert!(task_pods(&space).is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_workloads_task_is_no_replica_and_its_sidecar_does_not_hold_it() {
    let space = Space::new();
    space.image("old", "healthy");
    let new = space.image("new", "crash");
    let changes = [
        ("APP/env", json!([{"name": "DATABASE", "value": "shop"}])),
        (
            "APP/livenessProbe",
            json!({
                "exec": {"command": ["test", "-f", "/tmp/ready"]},
                "periodSeconds": 1,
                "initialDelaySeconds": 60,
            }),
        ),
        (
            "POD/initContainers",
            json!([{"name": "prepare", "image": BUSYBOX, "command": ["echo", "prepared"]}]),
        ),
    ];
    let mut web = with(space.web("old"), &changes);
    web["spec"]["template"]["spec"]["containers"]
        .as_array_mut()
        .unwrap()
        .insert(0, json!({"name": "proxy", "image": BUSYBOX}));
    space.apply(&web);
    let task = run(&space, &format!("deploy/web --image {new} --script"))
        .arg("echo migrating $DATABASE; until [ -f /tmp/ready ]; do sleep 1; done");
    let task = task.spawn().until_it_says("migrating shop");

    let pod = task_pods(&space).remove(0);
    let metadata = &pod["metadata"];
    let app = &pod["spec"]["containers"][1];
    assert_eq!(
        [
            &metadata["ownerReferences"],
            &metadata["labels"]["app"],
            &app["livenessProbe"],
            &app["readinessProbe"]
        ],
        [&Value::Null; 4]
    );
    assert_eq!(
        (&app["image"], &pod["spec"]["activeDeadlineSeconds"]),
        (&json!(new), &json!(1830))
    );
    assert!(
        pod["status"]["conditions"]
            .as_array()
            .unwrap()
            .iter()
            .any(|found| found["type"] == "Ready" && found["status"] == "False")
    );
    space.kubectl(&format!(
        "exec {} -c app -- touch /tmp/ready",
        metadata["name"].as_str().unwrap()
    ));
    assert_eq!(
        task.finish()
            .ends(0, "succeeded")
            .says("[prepare] prepared")
            .stdout,
        "migrating shop\n"
    );
    until("the pod is gone", || task_pods(&space).is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_cancel_deletes_the_pod_and_so_does_the_post_step_of_a_killed_action() {
    let (space, other) = (Space::new(), Space::new());
    let waits = format!(
        "echo '::add-mask::x'; printf 'a\\r ::error::b ##[error]c\\n'; echo at work; {IDLE}"
    );
    let on_terminal = script(&space, "", &waits).spawn();
    let in_action = action(&other, "action", &waits).spawn();
    let cancelled = on_terminal
        .until_it_says("at work")
        .signal("INT")
        .finish()
        .ends(1, "cancelled/cancelled");
    assert!(
        cancelled.stdout.starts_with("::add-mask::x\na\r ::error") && task_pods(&space).is_empty()
    );

    let killed = in_action.until_it_says("at work").signal("KILL").finish();
    assert_eq!(
        (killed.stdout.as_str(), task_pods(&other).len()),
        (
            "| ::add-mask::x\na\n|  ::error::b ## [error]c\nat work\n",
            1
        )
    );
    action(&other, "action post", &waits)
        .after(&killed)
        .run()
        .exits(0)
        .says("deleted pod/");
    assert!(task_pods(&other).is_empty());

    let failed = action(&other, "action", "echo $A $B; exit 3")
        .input("env", "A=no, such\nB=table")
        .run()
        .ends(3, "failed/job-failed");
    assert!(failed.summary.contains("no, such table"));
    action(&other, "action post", "")
        .after(&failed)
        .run()
        .exits(0)
        .never_says("pod/");
}

#[test]
#[ignore = "needs the lab"]
fn a_task_that_cannot_start_or_is_stopped_is_explained() {
    let (space, full) = (Space::new(), Space::new());
    template(
        &space,
        "secret",
        &[("APP/envFrom", json!([{"secretRef": {"name": "absent"}}]))],
    );
    template(
        &space,
        "mount",
        &[
            (
                "POD/volumes",
                json!([{"name": "v", "configMap": {"name": "absent"}}]),
            ),
            (
                "APP/volumeMounts",
                json!([{"name": "v", "mountPath": "/v"}]),
            ),
        ],
    );
    template(
        &space,
        "huge",
        &[("APP/resources", json!({"requests": {"cpu": "900"}}))],
    );
    template(
        &space,
        "small",
        &[("APP/resources", json!({"limits": {"memory": "32Mi"}}))],
    );
    template(
        &space,
        "init",
        &[(
            "POD/initContainers",
            json!([{"name": "prepare", "image": BUSYBOX, "command": ["sh", "-c", "exit 5"]}]),
        )],
    );
    template(&space, "plain", &[]);
    full.kubectl("create quota none --hard=pods=0");
    let cases = [
        (
            run(
                &space,
                &format!("--image {}:absent --fail-after 1", space.repository()),
            ),
            1,
            "failed/image-pull",
            "not found",
        ),
        (
            run(&space, "podtemplate/secret --fail-after 1"),
            1,
            "failed/config-error",
            "secret \"absent\" not found",
        ),
        (
            run(&space, "podtemplate/mount --fail-after 1"),
            1,
            "failed/config-error",
            "configmap \"absent\" not found",
        ),
        (
            run(&space, "podtemplate/huge --timeout 15"),
            1,
            "timed-out/unschedulable",
            "Insufficient cpu",
        ),
        (
            run(&space, "podtemplate/init"),
            1,
            "failed/job-failed",
            "init container prepare exited with code 5",
        ),
        (
            run(&space, "podtemplate/plain -- no-such-program"),
            128,
            "failed/config-error",
            "no-such-program",
        ),
        (
            run(&space, "podtemplate/absent"),
            2,
            "invalid",
            "there is no podtemplate/absent",
        ),
        (
            script(&full, "", "true"),
            1,
            "failed/pods-rejected",
            "quota",
        ),
    ]
    .map(|(mfd, code, verdict, says)| (mfd.spawn(), code, verdict, says));

    let evicted = script(
        &space,
        "--label role=evicted",
        "trap 'echo stopping; exit 0' TERM; echo at work; sleep 999 & wait",
    );
    let evicted = evicted.spawn().until_it_says("at work");
    let name = space.kubectl("get pods -l role=evicted -o jsonpath={.items[0].metadata.name}");
    let eviction =
        json!({"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": name}});
    let path = format!("/api/v1/namespaces/{}/pods/{name}/eviction", space.name);
    output_of(
        Command::new("kubectl").args(["create", "--raw", &path, "-f", "-"]),
        &eviction.to_string(),
    );
    evicted
        .finish()
        .ends(1, "failed/job-failed")
        .says("was evicted");

    // Whether the cause is out-of-memory depends on a race within the runtime.
    run(&space, "podtemplate/small -- tail /dev/zero")
        .run()
        .exits(137)
        .says("its memory limit is 32Mi");
    for (mfd, code, verdict, says) in cases {
        assert_eq!(mfd.finish().ends(code, verdict).says(says).stdout, "");
    }
    until("the pods are gone", || task_pods(&space).is_empty());
}

#[test]
#[ignore = "needs the lab"]
fn a_dropped_log_resumes_and_a_dropped_input_is_never_a_success() {
    let space = Space::new();
    let project = Project::new();
    let proxy = Proxy::start();
    let pipe = project.folder.join("pipe");
    output_of(Command::new("mkfifo").arg(&pipe), "");
    let mut input = std::fs::OpenOptions::new()
        .read(true)
        .write(true)
        .open(&pipe)
        .unwrap();
    input.write_all(b"first half\n").unwrap();
    let counts = "seq 5000; printf 'half a '; until [ -f /tmp/ready ]; do sleep 1; done; \
        echo line; seq 5001 9000";
    let counting = through(&proxy, script(&space, "--label role=counts", counts)).spawn();
    let reading = through(
        &proxy,
        script(&space, &format!("--stdin {}", pipe.display()), "cat"),
    )
    .spawn();
    let counting = counting.until_it_says("\n5000\n");
    let reading = reading.until_it_says("first half");

    proxy.go_down();
    let name = space.kubectl("get pods -l role=counts -o name");
    space.kubectl(&format!("exec {name} -- touch /tmp/ready"));
    let counting = counting.until_it_says("cannot see the pod");
    proxy.come_back();
    let numbers = |range: std::ops::RangeInclusive<u32>| {
        range
            .map(|number| format!("{number}\n"))
            .collect::<String>()
    };
    assert!(
        counting.finish().ends(0, "succeeded").stdout
            == numbers(1..=5000) + "half a line\n" + &numbers(5001..=9000)
    );
    reading
        .finish()
        .ends(2, "unknown/cluster-unreachable")
        .says("input broke off");
}

/// The example's own template and script, with a stand-in for BuildKit that comes in the archive.
#[test]
#[ignore = "needs the lab"]
fn the_example_builder_unpacks_its_source() {
    let (space, project) = (Space::new(), Project::new());
    space.kubectl(&format!(
        "apply -f {}/examples/build-in-cluster/builder.yaml",
        env!("CARGO_MANIFEST_DIR")
    ));
    space.kubectl(
        "create secret docker-registry registry --docker-server=registry.example \
         --docker-username=ci --docker-password=none",
    );
    let patch = json!([{"op": "remove", "path": "/template/spec/containers/0/resources"}]);
    space.kubectl(&format!("patch podtemplate builder --type=json -p {patch}"));
    project.write("asset", noise(2 << 20));
    project.write(
        "SUMS",
        output_of(
            Command::new("sha256sum")
                .arg("asset")
                .current_dir(&project.folder),
            "",
        ) + "\n",
    );
    project.write_program(
        "bin/buildctl-daemonless.sh",
        "cd /workspace/source && sha256sum -c SUMS \
         && test -s \"$DOCKER_CONFIG/config.json\" && echo \"$@\"",
    );
    project.git("add .");
    project.commit_locally();
    project.git("archive --output source.tar.gz HEAD");
    let inputs = [
        ("command", "run"),
        ("namespace", &space.name),
        ("template", "podtemplate/builder"),
        ("image", BUSYBOX),
        ("stdin", "source.tar.gz"),
        (
            "env",
            "IMAGE=registry.example/shop:1\nPATH=/bin:/workspace/source/bin",
        ),
    ];
    let built = inputs
        .iter()
        .fold(project.mfd("action"), |mfd, (name, value)| {
            mfd.input(name, value)
        })
        .run()
        .ends(0, "succeeded");
    built
        .says("asset: OK")
        .says("name=registry.example/shop:1,push=true");
}
