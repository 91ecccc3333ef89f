//! YAML as a tree of texts with their lines. A scalar gets its type from the key that reads it,
//! so `1.10`, `no` and `0123456` stay as they were written, and `"600"` can be a number.

use std::fmt;
use std::time::Duration;

use serde::de::{Deserialize, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_saphyr::budget::BudgetBreach;
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

use super::limits;
use crate::domain::time::parse_duration;
use crate::domain::{Place, Problem, clip};

/// What a web page or a word processor puts in place of a space, or between words.
const NO_BREAK_SPACES: [char; 3] = ['\u{a0}', '\u{2007}', '\u{202f}'];
const INVISIBLE: [char; 4] = ['\u{ad}', '\u{200b}', '\u{2060}', '\u{feff}'];
const CURLY_QUOTES: [char; 5] = ['‘', '’', '“', '”', '„'];

#[derive(Debug, Clone, Default)]
pub struct Node {
    /// The key or flag that holds it.
    pub name: String,
    pub place: Option<Place>,
    pub value: Value,
    /// Its text is a number or a boolean that was written without quotes.
    pub is_typed: bool,
}

#[derive(Debug, Clone, Default)]
pub enum Value {
    #[default]
    Null,
    Text(String),
    List(Vec<Node>),
    Map(Vec<Node>),
}

/// [`to_text`], for a file within the usual limit on size.
pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Problem> {
    to_text(file, bytes, limits::FILE_BYTES)
}

/// Reads UTF-8, or UTF-16 with a byte order mark. Every line then ends in `\n`.
pub fn to_text(file: &str, bytes: &[u8], size: limits::Limit) -> Result<String, Problem> {
    let at_line = |line: usize| Place {
        file: file.to_owned(),
        line: line as u64,
    };
    size.check(bytes.len())
        .map_err(|problem| problem.at(Some(&at_line(1))))?;
    let (text, _, is_malformed) = encoding_rs::UTF_8.decode(bytes);
    let text = text
        .trim_start_matches('\u{feff}')
        .replace("\r\n", "\n")
        .replace('\r', "\n");
    let (mark, message) = if text.contains('\0') {
        (
            '\0',
            "the file holds NUL bytes, as UTF-16 without a byte order mark does",
        )
    } else if is_malformed {
        (
            char::REPLACEMENT_CHARACTER,
            "the file is neither UTF-8 nor UTF-16",
        )
    } else {
        return Ok(text);
    };
    let line = text
        .lines()
        .position(|line| line.contains(mark))
        .unwrap_or(0)
        + 1;
    Err(Problem::invalid(message, "save it as UTF-8").at(Some(&at_line(line))))
}

pub fn options() -> serde_saphyr::Options {
    serde_saphyr::options! {
        strict_booleans: true,
        with_snippet: false,
        non_finite_float_policy: NonFiniteFloatPolicy::PassThrough,
        // The parser holds back only 32 comments in a row, and a commented-out block has more.
        emit_comments: false,
        budget: serde_saphyr::budget! {
            max_depth: limits::DEPTH.max,
            max_documents: limits::DOCUMENTS.max,
            max_nodes: limits::NODES.max,
            max_total_scalar_bytes: limits::TEXT_BYTES.max,
            max_anchors: limits::ALIASES.max,
            max_aliases: limits::ALIASES.max,
            max_merge_keys: limits::ALIASES.max,
            // Many instances may merge one template. The other budgets still stop an alias bomb.
            enforce_alias_anchor_ratio: false,
        },
    }
}

pub fn parse(file: &str, bytes: &[u8]) -> Result<Node, Problem> {
    let text = decode(file, bytes)?;
    let mut options = options();
    // Otherwise `selector: !canary` would be an empty value with a tag, and `null` could not be a
    // key.
    options.reject_unsupported_tags = true;
    options.null_as_string = true;
    let documents: Vec<Spanned<Raw>> = serde_saphyr::from_multiple_with_options(&text, options)
        .map_err(|error| syntax_problem(file, &text, &error))?;
    let mut roots = documents
        .into_iter()
        .map(|raw| build("the file", raw, None, &SourceFile { file, text: &text }));
    let root = roots.next().unwrap_or_else(|| Node {
        name: "the file".to_owned(),
        place: Some(Place {
            file: file.to_owned(),
            line: 1,
        }),
        value: Value::Null,
        is_typed: false,
    });
    // Where unknown keys are allowed, as in soa-configs, such a key would be passed over in
    // silence.
    let is_pasted = |node: &Node| node.name.contains(NO_BREAK_SPACES) || is_disguised(&node.name);
    if let Some((key, what)) = root
        .find(&is_pasted)
        .and_then(|key| Some((key, pasted(&key.name)?)))
    {
        return Err(key.problem(
            format!("the key `{}` holds {what}", clip(&key.name, 80)),
            RETYPE,
        ));
    }
    match roots.next() {
        Some(second) => Err(second.problem(
            "the file holds a second YAML document",
            "remove the `---` above it, or the document",
        )),
        None => Ok(root),
    }
}

const RETYPE: &str = "type this line again, with plain spaces and straight quotes";

/// Names what looks like YAML's spaces and quotes, and is not.
fn pasted(text: &str) -> Option<&'static str> {
    [
        (&NO_BREAK_SPACES[..], "a no-break space"),
        (&INVISIBLE, "an invisible character"),
        (&CURLY_QUOTES, "curly quotes"),
    ]
    .into_iter()
    .find_map(|(marks, what)| text.contains(marks).then_some(what))
}

/// Whether it only looks like a name or a value that something could match.
fn is_disguised(text: &str) -> bool {
    text.trim_start().starts_with(CURLY_QUOTES) || text.contains(INVISIBLE)
}

/// The limit that stopped the parser, if one did.
fn limit_passed(error: &serde_saphyr::Error) -> Option<limits::Limit> {
    if error.to_string().contains("recursion limit exceeded") {
        return Some(limits::DEPTH);
    }
    Some(match error.budget_breach()? {
        BudgetBreach::Depth { .. } => limits::DEPTH,
        BudgetBreach::Documents { .. } => limits::DOCUMENTS,
        BudgetBreach::Aliases { .. }
        | BudgetBreach::Anchors { .. }
        | BudgetBreach::MergeKeys { .. } => limits::ALIASES,
        BudgetBreach::ScalarBytes { .. } | BudgetBreach::RecordedAnchorBytes { .. } => {
            limits::TEXT_BYTES
        }
        _ => limits::NODES,
    })
}

fn syntax_problem(file: &str, text: &str, error: &serde_saphyr::Error) -> Problem {
    let place = Place {
        file: file.to_owned(),
        line: error
            .location()
            .map_or(1, |location| location.line().max(1)),
    };
    if let Some(limit) = limit_passed(error) {
        return limit.passed().at(Some(&place));
    }
    let said = error
        .without_snippet()
        .render_with_formatter(&serde_saphyr::UserMessageFormatter);
    let help = if said.contains("duplicate") {
        "keep one of the two".to_owned()
    } else {
        syntax_help(text, place.line)
    };
    let said = said.split(" at line ").next().unwrap_or_default();
    Problem::invalid(format!("this is not valid YAML: {}", clip(said, 200)), help).at(Some(&place))
}

/// The likely remedy for a line that the parser refused. It quotes nothing.
pub fn syntax_help(text: &str, line: u64) -> String {
    let line_at = |back: usize| {
        (line as usize)
            .checked_sub(back)
            .and_then(|index| text.lines().nth(index))
            .unwrap_or_default()
    };
    let written = line_at(1);
    let above = line_at(2);
    if written.trim_start_matches(' ').starts_with('\t') {
        "indent with spaces: YAML does not allow tabs there".to_owned()
    } else if let Some(what) = pasted(written) {
        format!("it holds {what}: {RETYPE}")
    } else if let Some(what) = pasted(above) {
        format!("the line above holds {what}: type it again")
    } else if [": !", ": *", ": @", "- !", "- *", "- @"]
        .iter()
        .any(|start| written.contains(start))
    {
        "put quotes around a value that starts with ! or @, or with a * that is no alias".to_owned()
    } else if written.contains(['[', '{']) {
        "close every bracket, and put quotes around a value that holds a {variable}".to_owned()
    } else {
        "check the indentation and the quotes on this line and the one above".to_owned()
    }
}

enum Raw {
    Null,
    Text(String),
    /// A number or a boolean. Its spelling is taken from the source.
    Typed(String),
    List(Vec<Spanned<Raw>>),
    Map(Vec<(Spanned<String>, Spanned<Raw>)>),
}

struct SourceFile<'a> {
    file: &'a str,
    text: &'a str,
}

fn build(name: &str, raw: Spanned<Raw>, key_line: Option<u64>, source: &SourceFile<'_>) -> Node {
    let span = raw.defined.span();
    let is_typed = matches!(raw.value, Raw::Typed(_));
    let value = match raw.value {
        Raw::Null => Value::Null,
        Raw::Text(text) => Value::Text(text),
        Raw::Typed(parsed) => {
            let written = span
                .byte_offset()
                .zip(span.byte_len())
                .and_then(|(start, length)| {
                    source.text.get(start as usize..(start + length) as usize)
                });
            Value::Text(
                written
                    .filter(|written| {
                        !written.is_empty() && !written.contains(['"', '\'', '\n', ' '])
                    })
                    .map_or(parsed, str::to_owned),
            )
        }
        Raw::List(items) => Value::List(
            items
                .into_iter()
                .map(|item| build(&clip(name, 100), item, None, source))
                .collect(),
        ),
        Raw::Map(entries) => Value::Map(
            entries
                .into_iter()
                .map(|(key, value)| build(&key.value, value, Some(key.defined.line()), source))
                .collect(),
        ),
    };
    let line = key_line.unwrap_or(raw.referenced.line()).max(1);
    Node {
        name: name.to_owned(),
        place: Some(Place {
            file: source.file.to_owned(),
            line,
        }),
        value,
        is_typed,
    }
}

impl<'de> Deserialize<'de> for Raw {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(RawVisitor)
    }
}

struct RawVisitor;

macro_rules! typed {
    ($($method:ident $type:ty),*) => {
        $(fn $method<E>(self, value: $type) -> Result<Raw, E> {
            Ok(Raw::Typed(value.to_string()))
        })*
    };
}

impl<'de> Visitor<'de> for RawVisitor {
    type Value = Raw;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a text, a list or a mapping")
    }

    typed!(visit_bool bool, visit_f64 f64);
    typed!(visit_i64 i64, visit_u64 u64, visit_i128 i128, visit_u128 u128);

    fn visit_unit<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_none<E>(self) -> Result<Raw, E> {
        Ok(Raw::Null)
    }

    fn visit_str<E>(self, text: &str) -> Result<Raw, E> {
        Ok(Raw::Text(text.to_owned()))
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| items.next_element().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::List)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Raw, A::Error> {
        std::iter::from_fn(|| entries.next_entry().transpose())
            .collect::<Result<_, _>>()
            .map(Raw::Map)
    }
}

/// Splits a list that was written on one or more lines, with commas or spaces.
pub fn split_words(text: &str) -> impl Iterator<Item = &str> {
    text.split(|c: char| c == ',' || c.is_whitespace())
        .filter(|word| !word.is_empty())
}

impl Node {
    pub fn text_named(name: impl Into<String>, text: impl Into<String>) -> Self {
        Self {
            name: name.into(),
            place: None,
            value: Value::Text(text.into()),
            is_typed: false,
        }
    }

    pub fn problem(&self, message: impl Into<String>, help: impl Into<String>) -> Problem {
        Problem::invalid(message, help).at(self.place.as_ref())
    }

    pub fn is_not(&self, what: &str, help: impl Into<String>) -> Problem {
        let found = match &self.value {
            Value::Null => "empty".to_owned(),
            Value::Text(text) => format!("`{}`", clip(text, 80)),
            Value::List(_) => "a list".to_owned(),
            Value::Map(_) => "a mapping".to_owned(),
        };
        let help = match &self.value {
            Value::Text(text) if let Some(what) = pasted(text) => {
                format!("it holds {what}: {RETYPE}")
            }
            _ => help.into(),
        };
        self.problem(
            format!("{} is {found}, and must be {what}", self.name),
            help,
        )
    }

    pub fn is_null(&self) -> bool {
        matches!(self.value, Value::Null)
    }

    /// A key with no value counts as absent.
    pub fn get(&self, key: &str) -> Option<&Self> {
        self.entry(key).filter(|node| !node.is_null())
    }

    pub fn entry(&self, key: &str) -> Option<&Self> {
        self.entries().ok()?.iter().find(|entry| entry.name == key)
    }

    pub fn entries(&self) -> Result<&[Self], Problem> {
        match &self.value {
            Value::Map(entries) => Ok(entries),
            Value::Null => Ok(&[]),
            _ => Err(self.is_not("a mapping", "write `key: value` lines, indented below it")),
        }
    }

    /// Whether its key is one of those that are only a place to keep anchors.
    pub fn holds_anchors(&self) -> bool {
        self.name.starts_with('_') || self.name.starts_with("x-")
    }

    /// Itself, or the first node below it, that passes the test.
    pub fn find(&self, test: &dyn Fn(&Self) -> bool) -> Option<&Self> {
        match &self.value {
            _ if test(self) => Some(self),
            Value::List(nodes) | Value::Map(nodes) => nodes.iter().find_map(|node| node.find(test)),
            _ => None,
        }
    }

    pub fn any(&self, test: &dyn Fn(&Self) -> bool) -> bool {
        self.find(test).is_some()
    }

    /// One item may stand for a list of one.
    pub fn items(&self) -> &[Self] {
        match &self.value {
            Value::List(items) => items,
            Value::Null => &[],
            _ => std::slice::from_ref(self),
        }
    }

    pub fn text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) if is_disguised(text) => Err(self.is_not("a plain text", RETYPE)),
            Value::Text(text) => Ok(text.trim()),
            Value::Map(_) => Err(self.is_not(
                "a text",
                "put quotes around a value that starts with a {variable}",
            )),
            _ => Err(self.is_not("a text", "give one value")),
        }
    }

    /// With its white space. No value is an empty text.
    pub fn exact_text(&self) -> Result<&str, Problem> {
        match &self.value {
            Value::Text(text) => Ok(text),
            Value::Null => Ok(""),
            _ => self.text(),
        }
    }

    pub fn words(&self) -> Result<Vec<&str>, Problem> {
        let texts = self
            .items()
            .iter()
            .map(Self::text)
            .collect::<Result<Vec<_>, _>>()?;
        Ok(texts.into_iter().flat_map(split_words).collect())
    }

    pub fn within(&self, limit: limits::Limit, count: usize) -> Result<(), Problem> {
        limit
            .check(count)
            .map_err(|problem| problem.at(self.place.as_ref()))
    }

    fn read<T>(
        &self,
        what: &str,
        help: &str,
        read: impl Fn(&str) -> Option<T>,
    ) -> Result<T, Problem> {
        self.text()
            .ok()
            .and_then(read)
            .ok_or_else(|| self.is_not(what, help))
    }

    pub fn boolean(&self) -> Result<bool, Problem> {
        self.read("true or false", "write true or false", |text| {
            match text.to_ascii_lowercase().as_str() {
                "true" | "yes" | "on" | "y" => Some(true),
                "false" | "no" | "off" | "n" => Some(false),
                _ => None,
            }
        })
    }

    pub fn duration(&self) -> Result<Duration, Problem> {
        self.read(
            "a duration of at most 30 days",
            "give seconds, or write it as 90s, 10m or 1h30m",
            parse_duration,
        )
    }

    pub fn number(&self) -> Result<f64, Problem> {
        self.read("a number", "write it as 5 or 0.25", |text| {
            text.parse().ok().filter(|number: &f64| number.is_finite())
        })
    }

    pub fn percent(&self) -> Result<f64, Problem> {
        self.read(
            "a percentage from 0 to 100",
            "write it as 50 or 50%",
            |text| {
                text.trim_end_matches(['%', ' '])
                    .parse()
                    .ok()
                    .filter(|percent| (0.0..=100.0).contains(percent))
            },
        )
    }

    pub fn share(&self) -> Result<f64, Problem> {
        self.read("above 0 and at most 1", "write 95% as 0.95", |text| {
            text.parse()
                .ok()
                .filter(|share| *share > 0.0 && *share <= 1.0)
        })
    }

    pub fn count(&self) -> Result<u32, Problem> {
        self.read("a whole number", "write it in digits", |text| {
            text.parse().ok()
        })
    }
}
