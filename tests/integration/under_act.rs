//! The action in its real container, under act. scripts/test-action prepares the images and runs
//! this.

use std::process::Command;

use serde_json::json;

use crate::support::chart::Charted;
use crate::support::github::{FakeGitHub, TOKEN};
use crate::support::lab::{HELD, Space, lab_file};
use crate::support::{Project, output_of};

const WORKFLOW: &str = r#"on: push
jobs:
  deploy:
    runs-on: ubuntu-latest
    steps:
      - id: mfd
        uses: ./
        with:
          kubeconfig: ${{ secrets.KUBECONFIG }}
          timeout: ${{ vars.TIMEOUT }}
          warn: 50
      - run: touch next-step-ran
      - if: always()
        env:
          OUTPUTS: ${{ toJSON(steps.mfd.outputs) }}
        run: echo "$OUTPUTS" >outputs.json
"#;

const CHART_WORKFLOW: &str = r#"on: push
jobs:
  # act names a container by its job, and the tests run side by side.
  chart:
    runs-on: ubuntu-latest
    steps:
      - id: mfd
        uses: ./
        with:
          kubeconfig: ${{ secrets.KUBECONFIG }}
          chart: ./chart
          release: shop
          namespace: NAMESPACE
          set: |
            image.tag={sha}
            replicas=1
      - env:
          OUTPUTS: ${{ toJSON(steps.mfd.outputs) }}
        run: echo "$OUTPUTS" >outputs.json
"#;

/// Makes the project the action too, with one workflow.
fn add_action(project: &Project, workflow: &str) {
    let files = [
        "action.yml",
        "Dockerfile",
        ".dockerignore",
        ".cargo",
        "build",
        "Cargo.toml",
        "Cargo.lock",
        "src",
        "scripts",
    ];
    output_of(
        Command::new("cp")
            .arg("-a")
            .args(files)
            .arg(&project.folder)
            .current_dir(env!("CARGO_MANIFEST_DIR")),
        "",
    );
    project.write(".github/workflows/deploy.yml", workflow);
}

/// Whether it passed, whether the step after mfd ran, mfd's outputs, and the log.
fn act(
    project: &Project,
    github: &FakeGitHub,
    commit: &str,
    timeout: &str,
) -> (bool, bool, serde_json::Value, String) {
    let event = project.write(
        "../event.json",
        json!({"after": commit, "ref": "refs/heads/main"}).to_string(),
    );
    let mut act = Command::new("act");
    act.args(
        "push -P ubuntu-latest=mfd-runner:test --pull=false --network host --bind \
             --no-cache-server --container-daemon-socket -"
            .split(' '),
    );
    act.args([
        "--var",
        &format!("TIMEOUT={timeout}"),
        "-s",
        &format!("GITHUB_TOKEN={TOKEN}"),
        "-s",
        "KUBECONFIG",
        "-e",
    ])
    .arg(event);
    act.args([
        "--env",
        &format!("GITHUB_API_URL={}", github.api_url()),
        "--env",
        "GITHUB_REPOSITORY=acme/shop",
    ]);
    let output = act
        .env(
            "KUBECONFIG",
            std::fs::read_to_string(lab_file("kubeconfig")).unwrap(),
        )
        .current_dir(&project.folder)
        .output()
        .unwrap();
    let log = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{log}");
    let outputs: serde_json::Value =
        serde_json::from_slice(&std::fs::read(project.folder.join("outputs.json")).unwrap())
            .unwrap();
    let next_step_ran = std::fs::remove_file(project.folder.join("next-step-ran")).is_ok();
    (output.status.success(), next_step_ran, outputs, log)
}

#[test]
#[ignore = "needs scripts/test-action"]
fn a_chart_is_deployed_by_the_images_own_helm_with_no_file() {
    let shop = Charted::idle("helm", "");
    std::fs::remove_file(shop.project.folder.join("deploy.yaml")).unwrap();
    add_action(
        &shop.project,
        &CHART_WORKFLOW.replace("NAMESPACE", &shop.space.name),
    );
    let commit = shop.space.release_of(&shop.project, "healthy");
    let (passed, _, outputs, _) = act(&shop.project, &shop.project.github(), &commit, "");
    assert_eq!((passed, &outputs["outcome"]), (true, &json!("deployed")));
    assert_eq!(
        (shop.space.serving(), shop.statuses()),
        (vec![commit], vec!["deployed".to_owned()])
    );
}

#[test]
#[ignore = "needs scripts/test-action"]
fn a_good_commit_lets_the_next_step_run_and_a_stuck_one_does_not() {
    let (space, project) = (Space::new(), Project::new());
    add_action(&project, WORKFLOW);
    project.write("deploy.yaml", space.pipeline(""));
    space.apply(&space.web("none"));
    let github = project.github();
    let act = |commit: &str, timeout: &str| act(&project, &github, commit, timeout);

    let good = space.release_of(&project, "healthy");
    let (passed, next_step_ran, outputs, log) = act(&good, "3m");
    assert_eq!(
        (passed, next_step_ran, &outputs["outcome"]),
        (true, true, &json!("deployed"))
    );
    assert!(
        log.contains("## ✅ Deployed: shop") && log.contains("Post ./"),
        "the summary and the post step"
    );
    assert_eq!(
        (space.serving(), project.marks("prod")),
        (vec![good.clone()], vec![good.clone()])
    );

    let (passed, next_step_ran, outputs, log) = act(&space.release_of(&project, HELD), "16s");
    assert_eq!(
        (
            passed,
            next_step_ran,
            &outputs["outcome"],
            &outputs["previous-commit"]
        ),
        (false, false, &json!("timed-out"), &json!(good))
    );
    assert!(
        log.contains("50% of the 16s timeout has passed")
            && log.contains("## ❌ Timed out: shop")
            && log.contains("exit with `FAILURE`: 1")
    );
    let checks: Vec<_> = github
        .check_runs()
        .iter()
        .map(|check| (check["status"].clone(), check["conclusion"].clone()))
        .collect();
    assert_eq!(
        checks,
        [
            (json!("completed"), json!("success")),
            (json!("completed"), json!("timed_out"))
        ]
    );
}
