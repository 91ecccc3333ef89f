//! No secret that mfd meets reaches anything that it writes.

use serde_json::{Value, json};

use crate::support::Project;
use crate::support::github::TOKEN;
use crate::support::lab::{Space, admin_token, kubeconfig, kubeconfig_as, with};
use crate::support::slack::{BOT_TOKEN, FakeSlack, WEBHOOK_PATH};

const EJSON: &str = include_str!("../fixtures/secrets.ejson");
const IN_EJSON: &str = "sk-live-0123456789";
const IN_MANIFEST: &str = "manifest-walnut-17";
const IN_CLUSTER: &str = "tulip-anchor-93";
const OF_REGISTRY: &str = "registry-pebble-58";

/// The user has the service's name, which must stay whole outside the pod's log.
fn make_database_secret(space: &Space) {
    space.kubectl(&format!(
        "create secret generic database --from-literal=USER=shop \
         --from-literal=URL=postgres://shop:{IN_CLUSTER}@db/shop"
    ));
}

fn from_secrets(names: &[&str]) -> Value {
    names
        .iter()
        .map(|name| json!({"secretRef": {"name": name}}))
        .collect()
}

#[test]
#[ignore = "needs the lab"]
fn a_failed_deploy_tells_none_of_the_secrets_that_it_met() {
    let (space, slack) = (Space::new(), FakeSlack::start());
    let pipeline = space
        .pipeline("manifests: [k8s/]")
        .replace("apply: image", "apply: manifests")
        .replace(", workloads: [deployment/web]", "");
    let project = Project::with(&pipeline);
    let github = project.github();
    let ejson_key: String = (0..32).map(|byte| format!("{byte:02x}")).collect();
    let cluster_token = admin_token();
    let planted = [
        TOKEN,
        BOT_TOKEN,
        WEBHOOK_PATH,
        OF_REGISTRY,
        &cluster_token,
        IN_MANIFEST,
        IN_EJSON,
        &ejson_key,
        IN_CLUSTER,
    ];
    make_database_secret(&space);
    let secret = json!({
        "apiVersion": "v1", "kind": "Secret", "metadata": {"name": "own"},
        "stringData": {"KEY": IN_MANIFEST},
    });
    let changes = [
        ("APP/image", json!("{{ image }}")),
        (
            "APP/envFrom",
            from_secrets(&["own", "payments", "database"]),
        ),
    ];
    project.write("k8s/secret.yaml", secret.to_string());
    project.write("k8s/secrets.ejson", EJSON);
    project.write(
        "k8s/web.yaml.j2",
        format!("{:#}", with(space.web(""), &changes)),
    );
    let said = planted
        .join(" ")
        .replace(WEBHOOK_PATH, &slack.webhook_url());
    let commit = space.release_of(&project, &format!("echo fatal: {said} the end; exit 3"));

    let token_file = project.write("../token", &cluster_token);
    let credential = json!({"kind": "ExecCredential", "status": {"token": cluster_token}});
    let plugin = project.write_program("../plugin", &format!("echo '{credential}'"));
    let exec = json!({"apiVersion": "client.authentication.k8s.io/v1beta1", "command": plugin});
    let users = [
        json!({"token": cluster_token}),
        json!({"tokenFile": token_file}),
        json!({"exec": exec}),
    ];
    for user in users {
        let run = slack
            .given_to(project.action("action", &github, &commit))
            .input("verbose", "true")
            .env("EJSON_PRIVATE_KEY", &ejson_key)
            .input("kubeconfig", &kubeconfig(&[("lab", 6443)], &user))
            .input("slack-webhook", &slack.webhook_url())
            .input("registry-username", "ci")
            .input("registry-password", OF_REGISTRY)
            .run();
        let mut run = run.ends(1, "failed/crash-loop").says("*** the end");
        assert_eq!(run.result["service"], "shop");
        let messages = slack.messages("deploy");
        let threads: Vec<_> = messages
            .iter()
            .map(|message| slack.thread(message))
            .collect();
        let sent = json!([
            messages,
            threads,
            slack.hooked(),
            github.check_runs(),
            github.deployments()
        ])
        .to_string();
        assert!(sent.contains("the end"));
        for secret in planted {
            assert!(!sent.contains(secret), "`{secret}` was sent");
            run = run.never_says(secret);
        }
    }
}

#[test]
#[ignore = "needs the lab"]
fn a_public_repository_gets_a_command_in_place_of_a_log_that_cannot_be_masked() {
    let (space, project) = (Space::new(), Project::new());
    make_database_secret(&space);
    space.image("bad", "echo cannot reach $URL; exit 3");
    space.apply(&with(
        space.web("bad"),
        &[("APP/envFrom", from_secrets(&["database"]))],
    ));
    let token = space.token_for(
        "get,list,watch",
        "deployments,replicasets,pods,pods/log,events",
    );
    let wait = |is_private: bool| {
        let event = json!({"repository": {"private": is_private}});
        project
            .mfd(&format!(
                "wait --current --fail-after 1 -n {} deployment/web",
                space.name
            ))
            .env("KUBECONFIG", kubeconfig_as(&token))
            .env("GITHUB_ACTIONS", "true")
            .env(
                "GITHUB_EVENT_PATH",
                project.write("event.json", event.to_string()),
            )
            .run()
            .ends(1, "failed/crash-loop")
    };
    wait(false)
        .says("the role may not get secret/database")
        .says(&format!(
            "kubectl --context lab -n {} logs web-",
            space.name
        ))
        .never_says(IN_CLUSTER);
    wait(true).says("cannot reach");
}

#[test]
#[ignore = "needs the lab"]
fn a_tasks_output_in_a_workflow_has_its_secrets_masked() {
    let space = Space::new();
    make_database_secret(&space);
    space.image("task", "healthy");
    space.apply(&with(
        space.web("task"),
        &[("APP/envFrom", from_secrets(&["database"]))],
    ));
    // The input's WebSocket must pass the client that masks a file's token.
    let project = Project::new();
    let user = json!({"tokenFile": project.write("token", admin_token())});
    project.write("input", "using\n");
    project
        .mfd("action")
        .env("KUBECONFIG", kubeconfig(&[("lab", 6443)], &user))
        .input("stdin", "input")
        .env("GITHUB_ACTIONS", "true")
        .input("command", "run")
        .input("namespace", &space.name)
        .input("template", "deployment/web")
        .input("script", "read word; echo $word $URL")
        .run()
        .exits(0)
        .says("using ***")
        .never_says(IN_CLUSTER);
}
