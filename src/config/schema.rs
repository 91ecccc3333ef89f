//! What the structs of keys say about themselves: the JSON Schema for editors, and the flags.

use std::sync::LazyLock;

use schemars::Schema;
use schemars::generate::SchemaSettings;
use schemars::transform::transform_subschemas;
use serde_json::{Value, json};

use super::de::keys_of;
use super::keys::{DEPLOY_YAML, FileKeys, StepKeys};

const FLAG_MARK: &str = "x-flag";

/// A step key that is also a flag and an action input.
#[derive(Debug)]
pub struct Flag {
    pub key: &'static str,
    pub aliases: &'static [&'static str],
    pub help: String,
    pub kind: FlagKind,
}

#[derive(Debug, PartialEq, Eq)]
pub enum FlagKind {
    Switch,
    List,
    Duration,
    Number,
    Choice(Vec<String>),
    Text,
}

/// In the order of [`StepKeys`].
pub fn flags() -> &'static [Flag] {
    static FLAGS: LazyLock<Vec<Flag>> = LazyLock::new(|| {
        let generator = SchemaSettings::draft2020_12().into_generator();
        let schema = generator.into_root_schema_for::<StepKeys>().to_value();
        let mut flags = Vec::new();
        for key in keys_of::<StepKeys>() {
            let property = &schema["properties"][key];
            if property[FLAG_MARK] == true {
                let help = property["description"].as_str().unwrap_or_default();
                flags.push(Flag {
                    key,
                    aliases: DEPLOY_YAML.aliases_of("StepKeys", key),
                    help: help.replace('\n', " "),
                    kind: flag_kind(property, &schema),
                });
            }
        }
        flags
    });
    &FLAGS
}

fn flag_kind(property: &Value, root: &Value) -> FlagKind {
    // An `Option` adds null as the last choice, or as the last type.
    let property = property.pointer("/anyOf/0").unwrap_or(property);
    if let Some(target) = property["$ref"].as_str() {
        return match target.trim_start_matches("#/$defs/") {
            "Duration" => FlagKind::Duration,
            name => flag_kind(&root["$defs"][name], root),
        };
    }
    if let Ok(choices) = serde_json::from_value(property["enum"].clone()) {
        return FlagKind::Choice(choices);
    }
    match property
        .pointer("/type/0")
        .unwrap_or(&property["type"])
        .as_str()
    {
        Some("boolean") => FlagKind::Switch,
        Some("array") => FlagKind::List,
        Some("integer" | "number") => FlagKind::Number,
        _ => FlagKind::Text,
    }
}

pub fn json_schema() -> Value {
    let generator = SchemaSettings::draft07().into_generator();
    let mut schema = generator.into_root_schema_for::<FileKeys>();
    follow_the_reader(&mut schema);
    let mut schema = schema.to_value();
    schema["title"] = json!("mfd's deploy.yaml");
    schema["required"] = json!(["pipeline"]);
    schema["definitions"]["Duration"] = json!({
        "type": ["number", "string"],
        "minimum": 0,
        "pattern": "^([0-9.]+|([0-9.]+[dhms] ?)+|P[0-9.WDTHMS]+)$",
    });
    for (owner, key, aliases) in DEPLOY_YAML.aliases {
        let properties = properties_of(&mut schema, owner);
        for alias in *aliases {
            properties[alias] = properties[key].clone();
        }
    }
    for (owner, keys) in DEPLOY_YAML.inert {
        for key in *keys {
            let mut property = json!({"description": "A PaaSTA key that mfd does not act on."});
            if DEPLOY_YAML.remedy_for_safeguard(key).is_some() {
                property["enum"] = json!([false, null]);
            }
            properties_of(&mut schema, owner)[key] = property;
        }
    }

    let step_keys = properties_of(&mut schema, "StepKeys").clone();
    let entry = &mut schema["definitions"]["EntryKeys"];
    for key in step_keys
        .as_object()
        .into_iter()
        .flat_map(|keys| keys.keys())
    {
        let target = format!("#/definitions/StepKeys/properties/{key}");
        entry["properties"][key] = json!({"$ref": target});
    }
    entry["required"] = json!([]);
    entry["anyOf"] = json!([{"required": ["step"]}, {"required": ["parallel"]}]);
    schema
}

fn properties_of<'a>(schema: &'a mut Value, owner: &str) -> &'a mut Value {
    match owner {
        "FileKeys" => &mut schema["properties"],
        _ => &mut schema["definitions"][owner]["properties"],
    }
}

/// Adds the rules of `de.rs` that no type shows, and drops what is of no use to an editor.
fn follow_the_reader(schema: &mut Schema) {
    transform_subschemas(&mut follow_the_reader, schema);
    let Some(schema) = schema.as_object_mut() else {
        return;
    };
    schema.remove(FLAG_MARK);
    schema.remove("format");
    if schema.contains_key("properties") {
        schema.insert("patternProperties".into(), json!({"^(_|x-)": {}}));
        schema.insert("additionalProperties".into(), json!(false));
    }
    // One item may stand for a list, but an editor should hold `pipeline` to its usual form.
    if !schema.contains_key("minItems")
        && let Some(item) = schema.remove("items")
    {
        let list = json!({"type": schema.remove("type"), "items": item});
        schema.insert("anyOf".into(), json!([list, item]));
    }
}
