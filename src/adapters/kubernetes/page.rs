//! Reads one page of a list item by item. A page of pods is megabytes, of which a verdict keeps little.

use std::fmt;
use std::io::Read;

use serde::de::{DeserializeSeed, Error, IgnoredAny, MapAccess, SeqAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

#[derive(Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub(super) struct PageMeta {
    pub resource_version: String,
    pub r#continue: String,
}

/// Gives the JSON of each item to `take`.
pub(super) fn read(
    json: impl Read,
    mut take: impl FnMut(&str) -> serde_json::Result<()>,
) -> serde_json::Result<PageMeta> {
    let mut deserializer = serde_json::Deserializer::from_reader(json);
    let metadata = deserializer.deserialize_map(Page(Items(&mut take)))?;
    deserializer.end()?;
    Ok(metadata)
}

struct Page<'a>(Items<'a>);

impl<'de> Visitor<'de> for Page<'_> {
    type Value = PageMeta;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a page of a list")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut fields: A) -> Result<PageMeta, A::Error> {
        let mut metadata = None;
        while let Some(key) = fields.next_key::<String>()? {
            match key.as_str() {
                "metadata" => metadata = Some(fields.next_value()?),
                "items" => fields.next_value_seed(&mut self.0)?,
                _ => drop(fields.next_value::<IgnoredAny>()?),
            }
        }
        // Or any JSON, such as a proxy's, would pass for a list with nothing in it.
        metadata.ok_or_else(|| Error::missing_field("metadata"))
    }
}

struct Items<'a>(&'a mut dyn FnMut(&str) -> serde_json::Result<()>);

impl<'de> DeserializeSeed<'de> for &mut Items<'_> {
    type Value = ();

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<(), D::Error> {
        deserializer.deserialize_any(self)
    }
}

impl<'de> Visitor<'de> for &mut Items<'_> {
    type Value = ();

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list of objects")
    }

    /// Go writes an empty list as `null`.
    fn visit_unit<E: Error>(self) -> Result<(), E> {
        Ok(())
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<(), A::Error> {
        while let Some(item) = items.next_element::<Box<RawValue>>()? {
            self.0(item.get()).map_err(Error::custom)?;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn items_and_token(json: &str) -> Option<String> {
        let mut items = String::new();
        let page = read(json.as_bytes(), |item| {
            items += item;
            Ok(())
        });
        Some(items + &page.ok()?.r#continue)
    }

    #[test]
    fn a_page_is_read_in_any_order_of_its_fields_and_only_if_it_is_whole() {
        for (json, expected) in [
            (
                r#"{"kind":"PodList","metadata":{"continue":"x"},"items":[{"a":1},{}]}"#,
                Some(r#"{"a":1}{}x"#),
            ),
            (r#"{"items":[{}],"metadata":{"continue":"x"}}"#, Some("{}x")),
            (r#"{"metadata":{},"items":null}"#, Some("")),
            (r#"{"metadata":{},"items":[{}"#, None),
            (r#"{"message":"please sign in"}"#, None),
        ] {
            assert_eq!(items_and_token(json).as_deref(), expected, "{json}");
        }
    }
}
