//! serde's view of a [`Node`] tree.
//!
//! serde stops at the first error, and a file's faults are reported together. So a value that is
//! wrong is noted, with its line, and the visitor gets a stand-in for it.
//!
//! - A key with no value is absent, and one item may stand for a list of one.
//! - A field renamed to `*` gets the keys that its struct lacks. serde's `flatten` would read
//!   them without their lines.
//! - The types of `values.rs` are known here by their names.

use std::cell::RefCell;

use serde::de::value::{MapAccessDeserializer, MapDeserializer, SeqDeserializer};
use serde::de::{
    DeserializeOwned, DeserializeSeed, Deserializer, Error, IntoDeserializer, SeqAccess, Visitor,
};

use super::values::Origin;
use super::yaml::{Node, Value};
use crate::domain::{Problem, clip, did_you_mean};

/// More would only bury the first, and each unknown key costs a search.
const MAX_ERRORS: usize = 200;
const OTHER_KEYS: &str = "*";

/// What a kind of file takes beside its structs' fields.
pub struct Dialect {
    /// A struct's name, one of its keys, and the other spellings of that key.
    pub aliases: &'static [(&'static str, &'static str, &'static [&'static str])],
    /// A struct's name, and keys that it takes with a notice and without effect.
    pub inert: &'static [(&'static str, &'static [&'static str])],
    /// Those inert keys that read as a safeguard, each with its remedy. They may only be off.
    pub safeguards: &'static [(&'static str, &'static str)],
    /// The remedy for a key that belongs elsewhere in the file.
    pub misplaced: fn(&str) -> Option<&'static str>,
}

impl Dialect {
    pub fn aliases_of(&self, owner: &str, key: &str) -> &'static [&'static str] {
        self.aliases
            .iter()
            .find(|(of, usual, _)| *of == owner && *usual == key)
            .map_or(&[], |(.., aliases)| aliases)
    }

    /// The usual spelling of a key.
    pub fn key<'a>(&self, owner: &str, written: &'a str) -> &'a str {
        self.aliases
            .iter()
            .find(|(of, _, aliases)| *of == owner && aliases.contains(&written))
            .map_or(written, |(_, usual, _)| usual)
    }

    pub fn remedy_for_safeguard(&self, key: &str) -> Option<&'static str> {
        let (_, remedy) = self.safeguards.iter().find(|(name, _)| *name == key)?;
        Some(remedy)
    }

    fn is_inert(&self, owner: &str, key: &str) -> bool {
        self.inert
            .iter()
            .any(|(of, keys)| *of == owner && keys.contains(&key))
    }
}

/// Reads nodes into types, and keeps what was wrong with them.
pub struct Reader {
    dialect: &'static Dialect,
    errors: RefCell<Vec<Problem>>,
    notices: RefCell<Vec<Problem>>,
}

impl Reader {
    pub fn new(dialect: &'static Dialect) -> Self {
        Self {
            dialect,
            errors: RefCell::default(),
            notices: RefCell::default(),
        }
    }

    /// The result may hold stand-ins until [`Self::finish`] has said that there is no error.
    pub fn read<T: DeserializeOwned + Default>(&self, node: &Node) -> T {
        self.or_default(T::deserialize(self.at(node)))
    }

    /// Reads keys and values that come from several places as one mapping.
    pub fn read_entries<T: DeserializeOwned + Default>(&self, entries: Vec<(&str, &Node)>) -> T {
        let nowhere = Node::default();
        self.or_default(T::deserialize(Cursor {
            entries: Some(entries),
            ..self.at(&nowhere)
        }))
    }

    pub fn refuse(&self, problem: Problem) {
        if !self.is_full() {
            self.errors.borrow_mut().push(problem);
        }
    }

    pub fn error_count(&self) -> usize {
        self.errors.borrow().len()
    }

    pub fn is_full(&self) -> bool {
        self.error_count() >= MAX_ERRORS
    }

    /// The notices, or else the errors, by their lines.
    pub fn finish(self) -> Result<Vec<Problem>, Vec<Problem>> {
        let by_line = |mut problems: Vec<Problem>| {
            problems.sort_by_key(|problem| problem.place.as_ref().map(|place| place.line));
            problems
        };
        if self.error_count() > 0 {
            return Err(by_line(self.errors.into_inner()));
        }
        Ok(by_line(self.notices.into_inner()))
    }

    /// The notices, or else the first error.
    pub fn finish_with_first(self) -> Result<Vec<Problem>, Problem> {
        self.finish().map_err(|mut errors| errors.remove(0))
    }

    fn or_default<T: Default>(&self, read: Result<T, Problem>) -> T {
        read.unwrap_or_else(|problem| {
            self.refuse(problem);
            T::default()
        })
    }

    fn at<'a>(&'a self, node: &'a Node) -> Cursor<'a> {
        Cursor {
            reader: self,
            node,
            entries: None,
            outer_keys: Vec::new(),
        }
    }
}

impl Error for Problem {
    fn custom<T: std::fmt::Display>(message: T) -> Self {
        Self::invalid(message.to_string(), "compare it with `mfd schema`")
    }
}

struct Cursor<'a> {
    reader: &'a Reader,
    node: &'a Node,
    /// In place of the node's own.
    entries: Option<Vec<(&'a str, &'a Node)>>,
    /// Under a `*` field: the keys of the structs around it.
    outer_keys: Vec<&'static str>,
}

impl<'a> Cursor<'a> {
    fn read<T: Default>(&self, read: impl FnOnce(&'a Node) -> Result<T, Problem>) -> T {
        self.reader.or_default(read(self.node))
    }

    /// Each of a struct's fields that has a value.
    fn fields(mut self, owner: &str, names: &'static [&'static str]) -> Vec<(&'a str, Self)> {
        let reader = self.reader;
        let dialect = reader.dialect;
        let entries = match self.entries.take() {
            Some(entries) => entries,
            None => self
                .read(Node::entries)
                .iter()
                .map(|entry| (entry.name.as_str(), entry))
                .collect(),
        };
        let mut fields: Vec<(&str, Self)> = Vec::new();
        let mut others = Vec::new();
        for (written, entry) in entries {
            let key = dialect.key(owner, written);
            if dialect.is_inert(owner, key) {
                let is_off = entry.is_null() || matches!(entry.boolean(), Ok(false));
                if !is_off && let Some(remedy) = dialect.remedy_for_safeguard(key) {
                    let message = format!("mfd cannot obey PaaSTA's key `{key}`");
                    reader.refuse(entry.problem(message, remedy));
                } else if !entry.is_null() {
                    let message = format!("mfd does not act on PaaSTA's key `{key}`");
                    reader
                        .notices
                        .borrow_mut()
                        .push(entry.problem(message, "it can stay"));
                }
            } else if key == OTHER_KEYS || !names.contains(&key) {
                others.push((written, entry));
            } else if entry.is_null() {
                continue;
            } else if let Some((_, first)) = fields.iter().find(|(name, _)| *name == key) {
                let alias = if written == key { first.node } else { entry };
                reader.refuse(alias.problem(
                    format!(
                        "`{}` is another name for `{key}`, and both are given",
                        alias.name
                    ),
                    "keep one of the two",
                ));
            } else {
                fields.push((key, reader.at(entry)));
            }
        }

        for name in names.iter().filter(|name| **name != OTHER_KEYS) {
            self.outer_keys.push(name);
            self.outer_keys.extend(dialect.aliases_of(owner, name));
        }
        if names.contains(&OTHER_KEYS) {
            self.entries = Some(others);
            fields.push((OTHER_KEYS, self));
        } else {
            self.refuse_unknown(&others);
        }
        fields
    }

    fn refuse_unknown(&self, entries: &[(&str, &Node)]) {
        for (_, entry) in entries {
            if entry.holds_anchors() || self.reader.is_full() {
                continue;
            }
            let help = match (self.reader.dialect.misplaced)(&entry.name) {
                Some(help) => help.to_owned(),
                None => did_you_mean(&entry.name, self.outer_keys.iter().copied()),
            };
            let message = format!("unknown key `{}`", clip(&entry.name, 80));
            self.reader.refuse(entry.problem(message, help));
        }
    }

    fn choice(&self, choices: &'static [&'static str]) -> &'static str {
        let text = self.node.text().unwrap_or_default();
        if let Some(choice) = choices.iter().find(|choice| **choice == text) {
            return choice;
        }
        let help = did_you_mean(text, choices.iter().copied());
        self.reader
            .refuse(self.node.is_not(&choices.join(" or "), help));
        choices[0]
    }
}

impl<'de> Deserializer<'de> for Cursor<'_> {
    type Error = Problem;

    fn deserialize_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_str(self.read(Node::text))
    }

    serde::forward_to_deserialize_any! {
        i8 i16 i32 i64 u8 u16 u64 f32 char str string bytes byte_buf unit unit_struct tuple map
        identifier
    }

    fn deserialize_bool<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_bool(self.read(Node::boolean))
    }

    fn deserialize_u32<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_u32(self.read(Node::count))
    }

    fn deserialize_f64<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_f64(self.read(Node::number))
    }

    fn deserialize_option<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        if self.node.is_null() {
            visitor.visit_none()
        } else {
            visitor.visit_some(self)
        }
    }

    fn deserialize_ignored_any<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        visitor.visit_unit()
    }

    fn deserialize_seq<V: Visitor<'de>>(self, visitor: V) -> Result<V::Value, Problem> {
        let items = self.node.items().iter();
        visitor.visit_seq(SeqDeserializer::new(items.map(|item| self.reader.at(item))))
    }

    fn deserialize_newtype_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        match name {
            "Percent" => visitor.visit_newtype_struct(self.read(Node::percent).into_deserializer()),
            "Share" => visitor.visit_newtype_struct(self.read(Node::share).into_deserializer()),
            "Words" => visitor.visit_newtype_struct(self.read(Node::words).into_deserializer()),
            "Named" => {
                let entries = self.read(Node::entries).iter();
                let cursors = entries.map(|entry| self.reader.at(entry));
                visitor.visit_newtype_struct(SeqDeserializer::new(cursors))
            }
            _ => visitor.visit_newtype_struct(self),
        }
    }

    /// Only `Located` asks for one.
    fn deserialize_tuple_struct<V: Visitor<'de>>(
        self,
        _: &'static str,
        _: usize,
        visitor: V,
    ) -> Result<V::Value, Problem> {
        visitor.visit_seq(OriginThenValue {
            origin: Some(Origin::of(self.node)),
            value: Some(self),
        })
    }

    fn deserialize_struct<V: Visitor<'de>>(
        self,
        name: &'static str,
        fields: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        if name == "Duration" {
            let span = self.read(Node::duration);
            let parts = [span.as_secs(), span.subsec_nanos().into()];
            return visitor.visit_seq(SeqDeserializer::new(parts.into_iter()));
        }
        visitor.visit_map(MapDeserializer::new(self.fields(name, fields).into_iter()))
    }

    fn deserialize_enum<V: Visitor<'de>>(
        self,
        name: &'static str,
        variants: &'static [&'static str],
        visitor: V,
    ) -> Result<V::Value, Problem> {
        let variant = match (name, &self.node.value) {
            ("MappingOr", Value::Map(_)) => "Mapping",
            ("Texts", Value::List(_)) => "List",
            ("MappingOr" | "Texts", _) => "Other",
            _ => return visitor.visit_enum(self.choice(variants).into_deserializer()),
        };
        let tagged = MapDeserializer::new(std::iter::once((variant, self)));
        visitor.visit_enum(MapAccessDeserializer::new(tagged))
    }
}

impl IntoDeserializer<'_, Problem> for Cursor<'_> {
    type Deserializer = Self;

    fn into_deserializer(self) -> Self {
        self
    }
}

struct OriginThenValue<'a> {
    origin: Option<Origin>,
    value: Option<Cursor<'a>>,
}

impl<'de> SeqAccess<'de> for OriginThenValue<'_> {
    type Error = Problem;

    fn next_element_seed<T: DeserializeSeed<'de>>(
        &mut self,
        seed: T,
    ) -> Result<Option<T::Value>, Problem> {
        if let Some(origin) = self.origin.take() {
            let origin = serde_json::json!(origin);
            return seed.deserialize(origin).map(Some).map_err(Problem::custom);
        }
        self.value
            .take()
            .map(|value| seed.deserialize(value))
            .transpose()
    }
}

/// A struct's keys, in the order of its fields.
pub fn keys_of<T: DeserializeOwned>() -> impl Iterator<Item = &'static str> {
    struct Probe<'a>(&'a mut &'static [&'static str]);

    impl<'de> Deserializer<'de> for Probe<'_> {
        type Error = Problem;

        fn deserialize_any<V: Visitor<'de>>(self, _: V) -> Result<V::Value, Problem> {
            Err(Problem::custom("only the keys are asked for"))
        }

        fn deserialize_struct<V: Visitor<'de>>(
            self,
            _: &'static str,
            fields: &'static [&'static str],
            visitor: V,
        ) -> Result<V::Value, Problem> {
            *self.0 = fields;
            self.deserialize_any(visitor)
        }

        serde::forward_to_deserialize_any! {
            bool i8 i16 i32 i64 u8 u16 u32 u64 f32 f64 char str string bytes byte_buf option unit
            unit_struct newtype_struct seq tuple tuple_struct map enum identifier ignored_any
        }
    }

    let mut fields: &[&str] = &[];
    drop(T::deserialize(Probe(&mut fields)));
    fields.iter().copied().filter(|key| *key != OTHER_KEYS)
}
