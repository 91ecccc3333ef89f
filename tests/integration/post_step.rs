//! The post step goes on from where the main step stood, and a claim lasts as long as its run.

use serde_json::json;

use crate::support::lab::{HELD, Space};
use crate::support::server::{Response, Server};
use crate::support::slack::{ALICE, FakeSlack};
use crate::support::{Project, until};

/// A first version that is serving. `defaults` hold for the deploys after it.
fn serving(defaults: &str) -> (Space, Project, String) {
    let (space, project) = (Space::new(), Project::new());
    let good = space.release_of(&project, "healthy");
    space.serve(&space.web(&good));
    project.write("deploy.yaml", space.pipeline(defaults));
    (space, project, good)
}

#[test]
#[ignore = "needs the lab"]
fn the_post_step_obeys_an_operator_who_disabled_auto_rollback() {
    let (space, project, _) = serving("auto_rollback: true");
    let (next, slack) = (space.release_of(&project, HELD), FakeSlack::start());
    let main = slack
        .given_to(project.mfd("action").input("author", ALICE))
        .spawn();
    let message = slack.showing("`disable auto rollback`");
    slack.reply(&message, ALICE, "disable auto rollback");
    let main = main
        .until_it_says("disable auto rollback, as asked")
        .until_it_says("waiting up to");
    let main = main.signal("INT").finish();
    project
        .mfd("action post")
        .after(&main)
        .run()
        .ends(1, "cancelled/cancelled");
    assert_eq!(project.marks("prod"), [next.as_str()]);
    assert!(space.get("deploy/web")["spec"].to_string().contains(&next));
}

#[test]
#[ignore = "needs the lab"]
fn a_cancel_during_an_alarms_countdown_rolls_back_in_place_and_in_the_post_step() {
    let value = std::sync::Arc::new(std::sync::Mutex::new("0"));
    let shown = value.clone();
    let prometheus = Server::start(move |_| {
        let data = json!({"resultType": "scalar", "result": [0, *shown.lock().unwrap()]});
        Response::json(200, json!({"data": data}))
    });
    let alarm =
        json!({"name": "errors", "prometheus": prometheus.url, "query": "e", "upper_bound": 1});
    let (space, project, good) = serving(&format!(
        "auto_rollback: true, auto_rollback_delay: 1h, check_interval_s: 1, alarms: [{alarm}]"
    ));
    let extensions = || project.refs("refs/mfd/deploy/shop/prod/until").len();
    let cancel_in_countdown = |line: &str| {
        let before = extensions();
        *value.lock().unwrap() = "0";
        space.release_of(&project, "healthy");
        let run = project.mfd(line).spawn().until_it_says("certifying in");
        *value.lock().unwrap() = "5";

        let run = run.until_it_says("rolling back in 1h");
        // The countdown outlasts the deadline in the claim.
        until("an extension", || extensions() > before);
        run.signal("INT").finish()
    };
    cancel_in_countdown("deploy").ends(1, "rolled-back/alarm");
    assert_eq!(space.serving(), [good.as_str()]);

    let main = cancel_in_countdown("action");
    let post = project
        .mfd("action post")
        .after(&main)
        .run()
        .ends(1, "rolled-back/alarm");
    assert_eq!(post.result["steps"][0]["alarms"][0]["after"]["value"], 5.0);
    assert_eq!(space.serving(), [good]);
}
