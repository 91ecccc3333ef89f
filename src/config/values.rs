//! The types that a key can have, beside `bool`, `u32`, `f64`, `Duration`, `Vec`, plain enums and
//! structs of keys. `de.rs` says how each is read.

use std::borrow::Cow;
use std::collections::BTreeMap;

use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Deserializer, Serialize};

use super::yaml::{Node, Value};
use crate::domain::Place;

/// Any scalar, as it was written, with its line.
pub type Text = Node;

impl<'de> Deserialize<'de> for Text {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(Located::<String>::deserialize(deserializer)?.node)
    }
}

impl JsonSchema for Text {
    fn schema_name() -> Cow<'static, str> {
        "Text".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({"type": ["string", "number", "boolean"]})
    }
}

/// From 0 to 100.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[schemars(extend("type" = ["number", "string"], "pattern" = "^[0-9.]+ ?%?$"))]
pub struct Percent(#[schemars(range(min = 0, max = 100))] pub f64);

/// Above 0, and at most 1.
#[derive(Debug, Clone, Copy, Deserialize, JsonSchema)]
#[schemars(extend("exclusiveMinimum" = 0, "maximum" = 1))]
pub struct Share(pub f64);

/// A list of texts, or one text with commas or spaces.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
pub struct Words(#[schemars(with = "Vec<Text>")] pub Vec<String>);

/// Entries with names of the user's choice, in the order of the file.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(inline, description = "", bound = "T: JsonSchema")]
pub struct Named<T>(#[schemars(with = "BTreeMap<String, Option<T>>")] pub Vec<Located<Option<T>>>);

impl<T> Named<T> {
    pub fn nodes(&self) -> impl Iterator<Item = &Node> {
        self.0.iter().map(|entry| &entry.node)
    }
}

#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(untagged, inline)]
pub enum MappingOr<M, T> {
    Mapping(M),
    Other(T),
}

/// One text or a list of them, for a key where the two differ in meaning.
#[derive(Debug, Clone, Deserialize, JsonSchema)]
#[schemars(untagged)]
pub enum Texts {
    List(Vec<Text>),
    Other(Text),
}

/// A value with its key and its line, for the faults that are found after it has been read.
#[derive(Debug, Clone)]
pub struct Located<T> {
    pub value: T,
    /// It has a scalar's text, and nothing of a list or a mapping.
    pub node: Node,
    /// It was written as `{}`.
    pub is_empty_mapping: bool,
}

/// A node without its children, in a form that can pass through serde.
#[derive(Serialize, Deserialize)]
pub(super) struct Origin {
    name: String,
    place: Option<(String, u64)>,
    text: Option<String>,
    is_empty_mapping: bool,
}

impl Origin {
    pub fn of(node: &Node) -> Self {
        Self {
            name: node.name.clone(),
            place: node.place.clone().map(|place| (place.file, place.line)),
            text: match &node.value {
                Value::Text(text) => Some(text.clone()),
                _ => None,
            },
            is_empty_mapping: node.entries().is_ok_and(<[Node]>::is_empty),
        }
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for Located<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        struct Pair<T>(Origin, T);

        let Pair(origin, value) = Pair::deserialize(deserializer)?;
        Ok(Self {
            value,
            node: Node {
                name: origin.name,
                place: origin.place.map(|(file, line)| Place { file, line }),
                value: origin.text.map_or(Value::Null, Value::Text),
                is_typed: false,
            },
            is_empty_mapping: origin.is_empty_mapping,
        })
    }
}

impl<T: JsonSchema> JsonSchema for Located<T> {
    fn inline_schema() -> bool {
        true
    }

    fn schema_name() -> Cow<'static, str> {
        format!("Located{}", T::schema_name()).into()
    }

    fn json_schema(generator: &mut SchemaGenerator) -> Schema {
        generator.subschema_for::<T>()
    }
}

/// The value of a key that may be absent, without its line.
pub fn value_of<T: Copy>(key: &Option<Located<T>>) -> Option<T> {
    key.as_ref().map(|located| located.value)
}

/// The node of a key that may be absent.
pub fn node_of<T>(key: &Option<Located<T>>) -> Option<&Node> {
    key.as_ref().map(|located| &located.node)
}
