//! Routes and checks requests by GitHub's own description, which scripts/extract-github-openapi
//! regenerates.

use std::collections::BTreeMap;
use std::sync::{LazyLock, OnceLock};

use jsonschema::Validator;
use serde::Deserialize;
use serde_json::{Value, json};

use super::BASE_PATH;
use super::answer::Refusal;
use crate::support::server::Request;

static DESCRIPTION: LazyLock<Description> = LazyLock::new(|| {
    serde_json::from_str(include_str!("../../../fixtures/github-openapi.json"))
        .expect("a readable description")
});

#[derive(Deserialize)]
struct Description {
    operations: Vec<Operation>,
}

#[derive(Deserialize)]
struct Operation {
    id: String,
    method: String,
    path: String,
    parameters: Vec<Parameter>,
    body_required: bool,
    body: Option<Schema>,
}

#[derive(Deserialize)]
struct Parameter {
    name: String,
    #[serde(rename = "in")]
    place: String,
    multi_segment: bool,
    schema: Schema,
}

#[derive(Deserialize)]
#[serde(transparent)]
struct Schema {
    source: Value,
    #[serde(skip)]
    validator: OnceLock<Validator>,
}

/// A request that agrees with the description.
pub struct Call<'a> {
    pub operation: &'static str,
    pub body: Value,
    request: &'a Request,
    arguments: BTreeMap<&'static str, &'a str>,
}

impl<'a> Call<'a> {
    pub fn parse(request: &'a Request) -> Result<Self, Refusal> {
        let unknown = || Refusal::not_found().breach("no such operation");
        let path = request.path.strip_prefix(BASE_PATH).ok_or_else(unknown)?;
        let candidates = DESCRIPTION
            .operations
            .iter()
            .filter(|operation| operation.method == request.method);
        let matches = candidates
            .filter_map(|operation| Some((operation, operation.capture(&operation.path, path)?)));
        // `commits/{ref}` also matches `commits/{ref}/check-runs`.
        let (operation, arguments) = matches
            .max_by_key(|(operation, _)| operation.path.len())
            .ok_or_else(unknown)?;
        for (name, value) in &arguments {
            operation.check_parameter("path", name, value)?;
        }
        for (name, value) in &request.query {
            operation.check_parameter("query", name, value)?;
        }
        Ok(Self {
            operation: &operation.id,
            body: operation.read_body(&request.body)?,
            request,
            arguments,
        })
    }

    /// A parameter in the path; empty if the operation has no such one.
    pub fn argument(&self, name: &str) -> &str {
        self.arguments.get(name).copied().unwrap_or_default()
    }

    pub fn query(&self, name: &str) -> Option<String> {
        self.request.param(name)
    }

    /// Finds what the parameter `name` identifies.
    pub fn find<'v>(&self, name: &str, items: &'v mut [Value]) -> Result<&'v mut Value, Refusal> {
        items
            .iter_mut()
            .find(|item| item["id"].as_u64() == self.argument(name).parse().ok())
            .ok_or_else(Refusal::not_found)
    }

    /// Whether `field` passes the query's filter `name`, if there is one.
    pub fn selects(&self, name: &str, field: &Value) -> bool {
        self.query(name).is_none_or(|wanted| *field == wanted)
    }

    pub fn page(&self, items: Vec<Value>) -> Vec<Value> {
        let number = |name, default: usize| {
            self.query(name)
                .and_then(|value| value.parse().ok())
                .unwrap_or(default)
                .max(1)
        };
        let size = number("per_page", 30).min(100);
        items
            .into_iter()
            .skip((number("page", 1) - 1) * size)
            .take(size)
            .collect()
    }
}

impl Operation {
    fn parameter(&self, place: &str, name: &str) -> Option<&Parameter> {
        self.parameters
            .iter()
            .find(|parameter| parameter.place == place && parameter.name == name)
    }

    fn capture<'t, 'p>(
        &self,
        template: &'t str,
        path: &'p str,
    ) -> Option<BTreeMap<&'t str, &'p str>> {
        let Some((literal, rest)) = template.split_once('{') else {
            return (template == path).then(BTreeMap::new);
        };
        let ((name, template), path) = (rest.split_once('}')?, path.strip_prefix(literal)?);
        let longest = if self.parameter("path", name)?.multi_segment {
            path.len()
        } else {
            path.find('/').unwrap_or(path.len())
        };
        (0..=longest).find_map(|length| {
            let (value, path) = path.split_at_checked(length)?;
            let mut arguments = self.capture(template, path)?;
            arguments.insert(name, value);
            Some(arguments)
        })
    }

    fn check_parameter(&self, place: &str, name: &str, value: &str) -> Result<(), Refusal> {
        let Parameter { schema, .. } = self
            .parameter(place, name)
            .ok_or_else(|| Refusal::invalid(&format!("{name} is no parameter.")))?;
        let number = value
            .parse::<u64>()
            .ok()
            .filter(|_| schema.source["type"] == "integer");
        schema.check(name, &number.map_or_else(|| json!(value), Value::from))
    }

    fn read_body(&self, bytes: &[u8]) -> Result<Value, Refusal> {
        if bytes.is_empty() && !self.body_required {
            return Ok(Value::Null);
        }
        let schema = self
            .body
            .as_ref()
            .ok_or_else(|| Refusal::invalid("This operation takes no body."))?;
        let body = serde_json::from_slice(bytes).map_err(|_| {
            Refusal::new(400, "Problems parsing JSON").breach("the body is not JSON")
        })?;
        schema.check("body", &body)?;
        Ok(body)
    }
}

impl Schema {
    fn check(&self, name: &str, value: &Value) -> Result<(), Refusal> {
        let compile = || {
            jsonschema::draft4::new(&to_json_schema(self.source.clone())).expect("a valid schema")
        };
        let checked = self.validator.get_or_init(compile).validate(value);
        checked.map_err(|error| {
            Refusal::invalid(&format!(
                "For '{name}{}', {}.",
                error.instance_path(),
                error.masked()
            ))
        })
    }
}

/// OpenAPI 3.0 has `nullable` for the type null. Objects are closed: GitHub ignores an unknown
/// field, which would hide a misspelling.
fn to_json_schema(mut schema: Value) -> Value {
    if schema["type"] == "object"
        && schema["properties"].is_object()
        && schema["additionalProperties"].is_null()
    {
        schema["additionalProperties"] = json!(false);
    }
    let is_nullable = schema["nullable"] == true;
    let convert = |child: &mut Value| *child = to_json_schema(child.take());
    for (keyword, value) in schema.as_object_mut().into_iter().flatten() {
        match (keyword.as_str(), value) {
            ("properties", Value::Object(children)) => children.values_mut().for_each(convert),
            ("oneOf" | "anyOf" | "allOf", Value::Array(children)) => {
                children.iter_mut().for_each(convert)
            }
            ("items" | "additionalProperties", child) => convert(child),
            _ => {}
        }
    }
    if is_nullable {
        json!({"anyOf": [schema, {"type": "null"}]})
    } else {
        schema
    }
}
