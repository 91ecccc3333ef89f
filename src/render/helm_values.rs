//! A step's `values` and `set`, as the one document that Helm is given.

use serde_json::{Map, Value, json};

use super::manifests::Budget;
use super::manifests::Envsubst;
use super::manifests::scalar::Scalar;
use crate::config::helm::Chart;
use crate::config::yaml::{self, Node};
use crate::config::{SourceFile, Variables, limits};
use crate::domain::{Problem, Secret};

/// What the indexes of all paths may add to lists. Helm allows as many for one, and it keeps a
/// typo from filling the memory.
const MAX_NEW_ITEMS: usize = 65_537;
const SECRET_WORDS: [&str; 6] = [
    "password",
    "passwd",
    "token",
    "secret",
    "apikey",
    "privatekey",
];

pub fn merged(
    chart: &Chart,
    files: &[SourceFile],
    variables: &Variables,
    envsubst: &Envsubst,
) -> Result<Value, Problem> {
    let mut values = json!({});
    let mut budget = Budget::default();
    for file in files {
        for document in envsubst.read_values(file)? {
            budget
                .spend(&document.value)
                .map_err(|problem| problem.at(Some(&file.at(document.line))))?;
            match document.value {
                Value::Null => {}
                more @ Value::Object(_) => merge(&mut values, more),
                _ => {
                    return Err(Problem::invalid(
                        "a file of values must be a mapping",
                        "write `key: value` lines",
                    )
                    .at(Some(&file.at(document.line))));
                }
            }
        }
    }
    let mut items_left = MAX_NEW_ITEMS;
    for entry in &chart.set {
        entry.within(limits::DEPTH, entry.name.matches(['.', '[']).count())?;
        let slot = slot_at(&mut values, &entry.name, &mut items_left).ok_or_else(|| {
            entry.problem(
                format!("`{}` is not a path to a value", entry.name),
                r"write it as image.tag or hosts[0].name, with \. for a dot inside a key, and small indexes",
            )
        })?;
        merge(slot, value_of(entry, variables)?);
    }
    Ok(values)
}

/// Mappings are merged, and all else is replaced. A null stays: it tells Helm to drop a default.
fn merge(base: &mut Value, more: Value) {
    match (base, more) {
        (Value::Object(base), Value::Object(more)) => {
            for (key, value) in more {
                merge(base.entry(key).or_insert(Value::Null), value);
            }
        }
        (base, more) => *base = more,
    }
}

fn slot_at<'a>(
    mut slot: &'a mut Value,
    path: &str,
    items_left: &mut usize,
) -> Option<&'a mut Value> {
    for part in path.replace(r"\.", "\0").split('.') {
        let mut pieces = part.split('[');
        let key = pieces
            .next()
            .filter(|key| !key.is_empty())?
            .replace('\0', ".");
        if !slot.is_object() {
            *slot = json!({});
        }
        slot = &mut slot[key];
        for index in pieces {
            let index: usize = index.strip_suffix(']')?.parse().ok()?;
            if !slot.is_array() {
                *slot = json!([]);
            }
            let items = slot.as_array_mut()?;
            let added = index.checked_add(1)?.saturating_sub(items.len());
            *items_left = items_left.checked_sub(added)?;
            items.resize(items.len() + added, Value::Null);
            slot = &mut items[index];
        }
    }
    Some(slot)
}

fn value_of(node: &Node, variables: &Variables) -> Result<Value, Problem> {
    Ok(match &node.value {
        yaml::Value::Null => Value::Null,
        yaml::Value::Text(text) if node.is_typed => Scalar::plain(text)
            .into_value()
            .unwrap_or_else(|| json!(text)),
        yaml::Value::Text(text) if node.place.is_none() => value_of_flag(text, variables),
        yaml::Value::Text(text) => json!(
            variables
                .fill(text)
                .map_err(|problem| problem.at(node.place.as_ref()))?
        ),
        yaml::Value::List(items) => items
            .iter()
            .map(|item| value_of(item, variables))
            .collect::<Result<_, _>>()?,
        yaml::Value::Map(entries) => {
            let mut map = Map::new();
            for entry in entries {
                map.insert(entry.name.clone(), value_of(entry, variables)?);
            }
            map.into()
        }
    })
}

/// It may be a secret, so braces around an unknown name are no error. `{a,b}` is a list, as in
/// Helm.
fn value_of_flag(text: &str, variables: &Variables) -> Value {
    let text = variables.fill(text).unwrap_or_else(|_| text.to_owned());
    match text
        .strip_prefix('{')
        .and_then(|rest| rest.strip_suffix('}'))
    {
        Some(items) if !items.contains(['{', '"', ':']) => items
            .split(',')
            .filter(|item| !item.is_empty())
            .map(str::trim)
            .collect(),
        _ => text.into(),
    }
}

/// The values whose keys say that they are secrets. A chart may put one outside a Secret, or quote
/// it in an error.
pub fn secrets_in(values: &Value) -> Vec<Secret> {
    let mut found = Vec::new();
    for item in values.as_array().into_iter().flatten() {
        found.extend(secrets_in(item));
    }
    for (key, value) in values.as_object().into_iter().flatten() {
        let key = key.to_lowercase().replace(['_', '-'], "");
        let is_a_reference = key.contains("existing") || key.contains("pull");
        match value.as_str() {
            Some(text)
                if !is_a_reference && SECRET_WORDS.iter().any(|word| key.ends_with(word)) =>
            {
                found.push(text.into())
            }
            _ => found.extend(secrets_in(value)),
        }
    }
    found
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::config::{DeployFile, Request};

    #[test]
    fn set_outranks_the_files_and_keeps_its_types() {
        let text = r#"{service: shop, defaults: {apply: helm, targets: [{}], helm: {chart: c, set: {a.n: 1, b: 1}}},
            pipeline: [{step: prod, helm: {set: {a.n: 2, a.s: "2", a.v: "{n}", 'k\.io': "x,y.z", "l[1].x": true, d: null}}}]}"#;
        let mut request = Request::default();
        request.helm.set = ["f=3", "g=1234567", "h=a=b,c", "i=007", "j={a,b}", "m=p{w}d"]
            .map(str::to_owned)
            .into();
        let plan = DeployFile::parse("deploy.yaml", text.as_bytes())
            .unwrap()
            .plan(&request)
            .unwrap();
        let chart = plan.stages[0].steps[0].helm.clone().unwrap().chart.unwrap();
        let file = |text: &str| SourceFile {
            file: "values.yaml".into(),
            text: text.into(),
        };
        let files = [
            file("a: {'n': 0, kept: 0}\nl: [one]"),
            file("# nothing"),
            file("a: {kept: 1}"),
        ];
        let variables = Variables::parse(&["n=7".to_owned()]).unwrap();
        assert_eq!(
            merged(&chart, &files, &variables, &Envsubst::default()).unwrap(),
            json!({
                "a": {"n": 2, "s": "2", "v": "7", "kept": 1}, "b": 1, "k.io": "x,y.z", "d": null,
                "l": ["one", {"x": true}], "f": 3, "g": "1234567", "h": "a=b,c", "i": "007",
            "j": ["a", "b"], "m": "p{w}d",
            })
        );
    }

    #[test]
    fn paths_cannot_fill_the_stack_or_the_memory() {
        let with = |set: &[String]| {
            let mut request = Request::default();
            request.helm.set = set.to_vec();
            let text =
                "{service: a, pipeline: [{step: b, apply: helm, targets: [{}], helm: {chart: c}}]}";
            let plan = DeployFile::parse("deploy.yaml", text.as_bytes())
                .unwrap()
                .plan(&request)
                .unwrap();
            let chart = plan.stages[0].steps[0].helm.clone().unwrap().chart.unwrap();
            merged(&chart, &[], &Variables::default(), &Envsubst::default())
                .map(drop)
                .map_err(|problem| problem.message)
        };
        let long = |name: &str| format!("{name}[65536]=1");
        assert_eq!(with(&[long("a")]), Ok(()));
        assert_eq!(
            with(&[long("a"), long("b")]),
            Err("`b[65536]` is not a path to a value".into())
        );
        let deep = with(&[format!("{}a=1", "a.".repeat(100_000))]).unwrap_err();
        assert!(deep.contains("levels of nesting"), "{deep}");
    }
}
