//! A pipeline over weeks: promotions, freezes, migrations, rollbacks by hand and renamed steps.

mod by_hand;
mod changes;
mod holds;
mod promotion;
mod tasks;

use serde_json::json;

use crate::support::Project;
use crate::support::lab::Space;

/// Each step has a Deployment of its own name. `steps` is YAML for `pipeline`.
fn pipeline(space: &Space, workloads: &[&str], steps: &str) -> Project {
    for name in workloads {
        space.apply(&space.workload("Deployment", name, "none"));
    }
    let target = json!({"namespace": space.name, "workloads": ["deployment/{step}"]});
    Project::with(&format!(
        "service: shop\nimage: {}:{{sha}}\npipeline: {steps}\n\
         defaults: {{apply: image, fail_after: 1, targets: [{target}]}}",
        space.repository()
    ))
}

fn image_of(space: &Space, name: &str) -> String {
    space.kubectl(&format!(
        "get deploy/{name} -o jsonpath={{.spec.template.spec.containers[0].image}}"
    ))
}

fn tag_of(space: &Space, name: &str) -> String {
    image_of(space, name).rsplit(':').next().unwrap().to_owned()
}

/// A pipeline whose steps only mark.
fn marking(steps: &str) -> Project {
    Project::with(&format!(
        "service: shop\ndefaults: {{wait_for_deployment: false}}\npipeline: {steps}"
    ))
}

fn marked(project: &Project, line: &str) -> String {
    let commit = project.commit();
    project.mfd(line).run().ends(0, "marked");
    commit
}
