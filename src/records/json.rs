//! Strict JSON in, and JSON that is safe on a terminal out.

use std::collections::HashSet;
use std::fmt;
use std::path::Path;

use anyhow::{Context, Result};
use serde::Serialize;
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::Value;

use super::text::{escaped, excerpt, read_text};

/// Parses one JSON value with nothing but white space around it, and no key twice in any object.
pub fn parse_strict(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str::<UniqueKeys>(text)?;
    serde_json::from_str(text)
}

/// Reads a file that holds one strict JSON value.
pub fn read_json(path: &Path) -> Result<Value> {
    parse_strict(&read_text(path)?).with_context(|| format!("{} is not valid JSON", path.display()))
}

/// A line of JSON Lines. Beyond what JSON demands, it escapes every character that a terminal would obey.
pub fn json_line(value: &impl Serialize) -> Result<String> {
    let json = serde_json::to_string(value)?;
    Ok(escaped(&json, |c| format!("\\u{:04x}", u32::from(c))).into_owned() + "\n")
}

/// Walks a document and fails at a doubled key, of which `Value` would silently keep the last.
struct UniqueKeys;

impl<'de> Deserialize<'de> for UniqueKeys {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(UniqueKeys)
    }
}

macro_rules! accept {
    ($($visit:ident($($scalar:ty)?)),*) => {
        $(fn $visit<E>(self $(, _: $scalar)?) -> Result<Self, E> { Ok(self) })*
    };
}

impl<'de> Visitor<'de> for UniqueKeys {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    accept!(visit_unit(), visit_bool(bool), visit_i64(i64), visit_u64(u64), visit_f64(f64), visit_str(&str));

    fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self, A::Error> {
        while items.next_element::<Self>()?.is_some() {}
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Self, A::Error> {
        let mut seen = HashSet::new();
        while let Some(key) = entries.next_key::<String>()? {
            if let Some(key) = seen.replace(key) {
                return Err(A::Error::custom(format!("duplicate key \"{}\"", excerpt(&key, 60))));
            }
            entries.next_value::<Self>()?;
        }
        Ok(self)
    }
}
