use std::process::Command;

use super::*;
use crate::support::lab::HELD;
use crate::support::until;

for_both!(the_next_run_mends_what_a_signal_has_left);

fn the_next_run_mends_what_a_signal_has_left(program: &str) {
    let shop = Charted::new(program, "");
    let (space, project) = (&shop.space, &shop.project);
    let pid = project.folder.join("helm.pid");
    let wrapper = std::fs::read_to_string(project.folder.join("../bin/helm")).unwrap();
    project.write_program(
        "../bin/helm",
        &format!(
            "case \"$*\" in *--wait*) echo $$ >{};; esac\n{wrapper}",
            pid.display()
        ),
    );
    let kill_helm = |signal: &str| {
        Command::new("sh")
            .args(["-c", &format!("kill -s {signal} $(cat \"$0\")")])
            .arg(&pid)
            .output()
            .unwrap()
            .status
            .success()
    };
    for signal in ["TERM", "KILL"] {
        space.release_of(project, HELD);
        let run = shop.mfd("deploy").spawn().until_it_says("Helm has applied");
        assert_ne!(run.signal(signal).finish().code, Some(0));
        until("Helm's end", || !kill_helm("0"));
    }

    // A runner that is lost takes Helm with it.
    space.release_of(project, HELD);
    let run = shop
        .mfd("deploy")
        .spawn()
        .until_it_says("Helm has applied")
        .signal("STOP");
    assert!(kill_helm("KILL"));
    run.signal("KILL").finish();
    assert_eq!(shop.statuses().last().unwrap(), "pending-upgrade");

    let good = space.release_of(project, "healthy");
    shop.mfd("deploy")
        .run()
        .ends(0, "deployed")
        .says("was left pending");
    assert_eq!(space.serving(), [good]);
}

#[test]
#[ignore = "needs the lab"]
fn somebody_elses_pending_revision_is_refused_before_the_mark() {
    let shop = Charted::idle("helm", "");
    shop.project.commit();
    shop.mfd("deploy").run().ends(0, "deployed");
    shop.helm("upgrade shop chart");
    shop.space
        .kubectl("label secret sh.helm.release.v1.shop.v2 status=pending-upgrade --overwrite");
    shop.project.commit();
    shop.mfd("deploy")
        .run()
        .ends(1, "refused")
        .says("mfd did not start it");
    assert_eq!(shop.project.marks("prod").len(), 1);
}

#[test]
#[ignore = "needs the lab"]
fn of_overlapping_runs_the_newest_mark_is_live_at_the_end() {
    let shop = Charted::idle("helm", "auto_rollback: true");
    let commits = [(); 5].map(|()| shop.project.commit());
    let runs = commits.map(|commit| shop.mfd(&format!("deploy -c {commit} --force")).spawn());
    let verdicts = runs.map(|run| run.finish().verdict());
    assert!(
        verdicts
            .iter()
            .all(|verdict| ["deployed", "superseded/replaced"].contains(&verdict.as_str())),
        "{verdicts:?}"
    );
    assert_eq!(&shop.tag(), shop.project.marks("prod").last().unwrap());
    assert_eq!(shop.statuses().last().unwrap(), "deployed");
}
