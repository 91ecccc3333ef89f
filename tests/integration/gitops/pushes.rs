//! What reaches the fleet's branch, whatever syncs it.

use std::sync::{Arc, Mutex};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::*;
use crate::support::server::{Response, Server};

const NO_WAIT: &str = "wait_for_deployment: false";

fn unsynced() -> Fleet {
    let fleet = Fleet::new(Space::new(), Project::new(), "old", 0);
    apply(&fleet.application(json!({})));
    fleet
}

#[test]
#[ignore = "needs the lab"]
fn ten_services_all_land_and_of_five_runs_the_newest_mark_is_last() {
    let fleet = unsynced();
    fleet.push(
        "tags.yaml",
        &String::from_iter((0..10).map(|number| format!("s{number}: old\n"))),
    );
    let service = |number: usize| {
        let pipeline = fleet
            .argo_pipeline(NO_WAIT)
            .replace("service: shop", &format!("service: s{number}"));
        let project = Project::with(
            &pipeline
                .replace(FILE, "tags.yaml")
                .replace("images[0].newTag", "{service}"),
        );
        let commit = project.commit();
        (project, commit)
    };
    let services: Vec<_> = (0..10).map(service).collect();
    for running in Vec::from_iter(
        services
            .iter()
            .map(|(project, _)| project.mfd("deploy").spawn()),
    ) {
        running.finish().ends(0, "marked").says("auto-sync is off");
    }
    let tags = || fleet.repo.on_remote("show main:tags.yaml").replace('"', "");
    let expected = services
        .iter()
        .enumerate()
        .map(|(number, (_, commit))| format!("s{number}: {commit}"));
    assert_eq!(tags(), Vec::from_iter(expected).join("\n"));

    let project = &services[0].0;
    let commits: Vec<String> = (0..5).map(|_| project.commit()).collect();
    for running in Vec::from_iter(commits.iter().map(|commit| {
        project
            .mfd(&format!("deploy --force --commit {commit}"))
            .spawn()
    })) {
        let verdict = running.finish().verdict();
        assert!(
            ["marked", "superseded/replaced"].contains(&verdict.as_str()),
            "{verdict}"
        );
    }
    assert!(
        tags().starts_with(&format!("s0: {}", project.marks("prod").last().unwrap())),
        "{}",
        tags()
    );
}

#[test]
#[ignore = "needs the lab"]
fn a_wrong_path_a_hold_and_a_protected_branch_each_end_with_their_remedy() {
    let fleet = unsynced();
    let project = Project::with(&fleet.argo_pipeline(NO_WAIT).replace("newTag", "tag"));
    project.commit();
    project
        .mfd("deploy")
        .run()
        .ends(2, "invalid")
        .says("it matches nothing");
    assert_eq!(project.marks("prod"), [""; 0]);

    project.write("deploy.yaml", fleet.argo_pipeline(NO_WAIT));
    fleet.repo.refuse("refs/heads/main");
    project
        .mfd("deploy")
        .run()
        .ends(1, "failed/apply-rejected")
        .says("not allowed here")
        .says("`pull_request: true`");
    project.mfd("hold -l prod --reason freeze").run().exits(0);
    project.mfd("deploy").run().ends(1, "refused/on-hold");
    fleet.assert_has("old");
}

#[test]
#[ignore = "needs the lab"]
fn the_token_goes_to_the_fleets_server_alone() {
    const TOKEN: &str = "a-token-for-the-fleet";
    let fleet = unsynced();
    let seen = Arc::new(Mutex::new(Vec::new()));
    let server = |name: &'static str, next: String| {
        let seen = seen.clone();
        Server::start(move |request| {
            seen.lock()
                .unwrap()
                .push((name, request.header("authorization").to_owned()));
            Response::text(302, "").header(
                "location",
                format!("{next}/fleet/info/refs?service=git-upload-pack"),
            )
        })
    };
    let other = server("other", String::new());
    let own = server("own", other.url.clone());
    let project = Project::with(&fleet.argo_pipeline(NO_WAIT).replace(
        fleet.repo.remote.to_str().unwrap(),
        &format!("{}/fleet", own.url),
    ));
    project.commit();
    let login = BASE64_STANDARD.encode(format!("x-access-token:{TOKEN}"));
    project
        .mfd("deploy -v")
        .env("MFD_GIT_TOKEN", TOKEN)
        .run()
        .ends(1, "refused")
        .never_says(TOKEN)
        .never_says(&login);
    seen.lock().unwrap().dedup();
    assert_eq!(*seen.lock().unwrap(), [("own", format!("Basic {login}"))]);
}

#[test]
#[ignore = "needs the lab"]
fn a_pull_request_is_found_again_closed_by_a_newer_run_and_waited_for() {
    let fleet = unsynced();
    let (project, github) = (&fleet.repo, fleet.repo.github());
    let repo = format!("repo: '{}'", project.remote.display());
    project.write(
        "deploy.yaml",
        fleet
            .argo_pipeline(NO_WAIT)
            .replace(&repo, "pull_request: true"),
    );
    let start = |commit: &str| {
        let mfd = project
            .action("action", &github, commit)
            .env("GIT_CONFIG_COUNT", "1");
        let mfd = mfd
            .env(
                "GIT_CONFIG_KEY_0",
                format!("url.{}.insteadOf", project.remote.display()),
            )
            .env("GIT_CONFIG_VALUE_0", "https://github.example/acme/shop");
        mfd.spawn().until_it_says("waiting for the merge")
    };
    let states = || {
        Vec::from_iter(
            github
                .pull_requests()
                .iter()
                .map(|pull| pull["state"].clone()),
        )
    };
    let first = project.commit();
    start(&first).signal("KILL").finish();
    let again = start(&first);
    assert_eq!(states(), ["open"]);
    let body = github.pull_requests()[0]["body"].to_string();
    assert!(
        body.contains(&format!("https://github.example/acme/shop/commit/{first}"))
            && body.contains("/actions/runs/42"),
        "{body}"
    );

    let newer = start(&project.commit());
    again.finish().ends(1, "superseded/replaced");
    assert_eq!(states(), ["closed", "open"]);
    github.close_pull_request(1, None);
    newer
        .finish()
        .ends(1, "failed/never-arrived")
        .says("closed without a merge");
    fleet.assert_has("old");

    for (index, method) in [
        (2, "merge --no-ff --no-commit"),
        (3, "merge --squash"),
        (4, "cherry-pick --no-commit"),
    ] {
        let commit = project.commit();
        let running = start(&commit);
        project.git(&format!(
            "fetch -q origin {}",
            github.pull_requests()[index]["head"]["ref"]
                .as_str()
                .unwrap()
        ));
        project.git(&format!("{method} FETCH_HEAD"));
        github.close_pull_request(index, Some(&project.commit()));
        running.finish().ends(0, "marked");
        fleet.assert_has(&commit);
    }
}
