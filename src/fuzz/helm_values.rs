//! The paths of Helm's `set`.

use serde_json::Value;

use super::{fuzz, source};
use crate::config::{DeployFile, Request, Variables};
use crate::render::helm_values::merged;
use crate::render::manifests::Envsubst;

const PIPELINE: &str =
    "{service: a, pipeline: [{step: b, apply: helm, targets: [{}], helm: {chart: c}}]}";
const PATHS: [&str; 4] = [
    "image.tag",
    "hosts[1].paths[0][2]",
    r"labels.app\.io/name",
    "image",
];

#[test]
fn a_path_sets_one_value_and_leaves_the_other_keys_alone() {
    fuzz(&PATHS, |path, _| {
        let mut request = Request::default();
        request.helm.set_texts = vec![(path.to_owned(), "SET-VALUE".to_owned())];
        let file = DeployFile::parse("deploy.yaml", PIPELINE.as_bytes()).unwrap();
        let Ok(plan) = file.plan(&request) else {
            return false;
        };
        let chart = plan.stages[0].steps[0].helm.clone().unwrap().chart.unwrap();
        let files = [source(
            "values.yaml",
            "{image: {tag: a}, hosts: [b], untouched: {key: [1]}}",
        )];
        match merged(&chart, &files, &Variables::default(), &Envsubst::default()) {
            Ok(values) => {
                assert_eq!(
                    values.to_string().matches("SET-VALUE").count(),
                    1,
                    "{values}"
                );
                assert_eq!(values["untouched"]["key"][0], Value::from(1));
                true
            }
            Err(problem) => {
                super::assert_is_helpful(&problem, path);
                false
            }
        }
    });
}
