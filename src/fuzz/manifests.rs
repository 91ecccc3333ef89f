//! Manifest files, and `$VAR` in them.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use super::{assert_is_helpful, fuzz, mutate, source};
use crate::domain::Problem;
use crate::render::manifests::{Ejson, Envsubst, Manifest};

const FILES: [&str; 4] = [
    "apiVersion: apps/v1
kind: Deployment
metadata:
  name: web
  labels: &a {app: web, on: 0644}
  annotations: {note: \"$V\"}
spec:
  replicas: 2.0
  template:
    metadata: {labels: {<<: *a, b: !!str 1}}
    spec:
      containers:
      - image: shop:${V}
        args:
        - |
          echo $V $HOME
        env:
        - {name: A, value: $V}
        - {name: A, value: '$(A)-x'}
",
    "---\napiVersion: v1\nkind: Secret\nmetadata: {name: db}\ndata: {a: YQ==}\nstringData: {b: $V}\n\
     ---\napiVersion: v1\nkind: ConfigMapList\nitems:\n- metadata: {name: a, uid: x}\n",
    r#"{"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "a"}, "spec": {"n": 1e3}}
{"kind": "List", "items": []}"#,
    "apiVersion: batch/v1\nkind: Job\nmetadata:\n  generateName: migrate-\n  annotations:\n    \
     helm.sh/hook: pre-upgrade\n",
];

fn objects(text: &str, value: &str) -> Result<Vec<Value>, Problem> {
    let envsubst = Envsubst([("V".to_owned(), Some(value.to_owned()))].into());
    let manifests = source("a.yaml", text).manifests(&BTreeMap::new(), &envsubst)?;
    Ok(manifests.into_iter().map(|read| read.object).collect())
}

#[test]
fn objects_are_read_back_from_their_json() {
    fuzz(&FILES, |text, _| {
        let read = objects(text, "plain").inspect_err(|problem| assert_is_helpful(problem, text));
        for object in read.iter().flatten() {
            let again = source("a.json", &object.to_string()).documents().unwrap();
            assert_eq!(again, std::slice::from_ref(object));
        }
        read.is_ok()
    });
}

#[test]
fn no_value_of_a_variable_changes_the_yaml_around_it() {
    fuzz(&FILES, |text, rng| {
        let read = |value: &str| {
            let envsubst = Envsubst([("V".to_owned(), Some(value.to_owned()))].into());
            let documents = envsubst.read(&source("a.yaml", text)).ok()?;
            Some(Value::from_iter(
                documents.into_iter().map(|read| read.value),
            ))
        };
        // The first letters keep it from being a number.
        let value = format!("qq{}", mutate::one_of(&["a: 'b'\n- \"c\" # $V"], rng));
        let escaped = json!(value).to_string();
        let expected = read("STAND-IN").map(|plain| {
            let filled = plain
                .to_string()
                .replace("STAND-IN", &escaped[1..escaped.len() - 1]);
            serde_json::from_str::<Value>(&filled).unwrap()
        });
        assert_eq!(read(&value), expected, "{value:?}");
        expected.is_some()
    });
}

#[test]
fn damage_to_an_ejson_file_changes_no_other_entry_and_shows_none() {
    const SEALED: &str = include_str!("../../tests/fixtures/secrets.ejson");
    fuzz(&[SEALED], |text, _| {
        let key = hex::encode(Vec::from_iter(0..32_u8)).into();
        let open = |text| Ejson::parse(&source("secrets.ejson", text))?.secrets(&key);
        let api_key =
            |secrets: &[Manifest]| Some(secrets.first()?.object["data"].get("api-key")?.clone());
        match open(text) {
            Ok(secrets) => {
                let entry = SEALED
                    .lines()
                    .find(|line| line.contains("api-key"))
                    .unwrap();
                if text.contains(entry) && api_key(&secrets).is_some() {
                    assert_eq!(api_key(&secrets), api_key(&open(SEALED).unwrap()));
                }
                true
            }
            Err(problem) => {
                assert_is_helpful(&problem, text);
                assert!(!format!("{problem:?}").contains("sk-live"));
                false
            }
        }
    });
}
