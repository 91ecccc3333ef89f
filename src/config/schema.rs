//! The JSON Schema of deploy.yaml, for editors.

use serde_json::{Map, Value, json};

use super::keys::{self, Key, Type};

pub fn json_schema() -> Value {
    let mut schema = mapping(&[keys::TOP]);
    schema["$schema"] = json!("http://json-schema.org/draft-07/schema#");
    schema["title"] = json!("mfd's deploy.yaml");
    schema["required"] = json!(["pipeline"]);
    let mut entry = mapping(&[keys::ENTRY]);
    let mut definitions = Map::new();
    let mut defaults = mapping(&[]);
    for key in keys::STEP {
        definitions.insert(key.name.to_owned(), property(key));
        for name in key.names() {
            entry["properties"][name] = json!({"$ref": format!("#/definitions/{}", key.name)});
            defaults["properties"][name] = entry["properties"][name].clone();
        }
    }
    entry["anyOf"] = json!([{"required": ["step"]}, {"required": ["parallel"]}]);
    definitions.extend([
        ("entry".to_owned(), entry),
        ("defaults".to_owned(), defaults),
    ]);
    schema["definitions"] = definitions.into();
    schema
}

fn mapping(tables: &[&[Key]]) -> Value {
    let properties: Map<_, _> = tables
        .iter()
        .copied()
        .flatten()
        .flat_map(|key| key.names().map(|name| (name.to_owned(), property(key))))
        .collect();
    json!({"type": "object", "properties": properties, "patternProperties": {"^(_|x-)": {}}, "additionalProperties": false})
}

fn property(key: &Key) -> Value {
    let mut schema = of_type(key.kind);
    schema["description"] = json!(key.help);
    schema
}

fn of_type(kind: Type) -> Value {
    let scalar = json!({"type": ["string", "number", "boolean"]});
    let one_or_more = |item: Value| json!({"anyOf": [{"type": "array", "items": item}, item]});
    match kind {
        Type::Boolean => json!({"type": "boolean"}),
        Type::Duration => {
            json!({"type": ["number", "string"], "minimum": 0, "pattern": "^([0-9.]+|([0-9.]+[dhms] ?)+)$"})
        }
        Type::Percent => {
            json!({"type": ["number", "string"], "minimum": 0, "maximum": 100, "pattern": "^[0-9.]+ ?%?$"})
        }
        Type::Share => json!({"type": "number", "exclusiveMinimum": 0, "maximum": 1}),
        Type::Count => json!({"type": "integer", "minimum": 0}),
        Type::Number => json!({"type": "number"}),
        Type::Text => scalar,
        Type::Words | Type::Texts => one_or_more(scalar),
        Type::Choice(choices) => json!({"enum": choices}),
        Type::Mapping(keys) => mapping(&[keys]),
        Type::Mappings(keys) => one_or_more(mapping(&[keys])),
        Type::Named(kind) => {
            json!({"type": "object", "additionalProperties": {"anyOf": [of_type(*kind), {"type": "null"}]}})
        }
        Type::PerProcess(kind) => json!({"anyOf": [of_type(*kind), of_type(Type::Named(kind))]}),
        Type::Defaults => json!({"allOf": [{"$ref": "#/definitions/defaults"}]}),
        Type::Steps => {
            json!({"type": "array", "minItems": 1, "items": {"$ref": "#/definitions/entry"}})
        }
        Type::Inert => json!({}),
    }
}
