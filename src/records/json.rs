//! Strict JSON, as a whole text and as JSON Lines.

use std::collections::HashSet;
use std::fmt;
use std::io::{self, BufRead, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde::de::{Deserialize, Deserializer, Error, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value};

use super::text::{MAX_BYTES, excerpt, open_text, read_text};

/// Parses one JSON value with nothing but white space around it, and no key twice in any object.
pub fn parse_strict(text: &str) -> serde_json::Result<Value> {
    serde_json::from_str::<UniqueKeys>(text)?;
    serde_json::from_str(text)
}

/// Reads a file that holds one strict JSON value.
pub fn read_json(path: &Path) -> Result<Value> {
    parse_strict(&read_text(path)?).with_context(|| format!("{} is not valid JSON", path.display()))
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

/// A line of JSON Lines that is not blank.
pub(super) struct Row {
    /// Counts rows from 1, and so skips blank lines.
    pub number: usize,
    pub line: usize,
    /// The row's object, or why it has none.
    pub object: Result<Map<String, Value>, String>,
}

/// Streams rows, holding one line at a time. Only a failure to read is an `Err`, and it ends the stream.
pub(super) fn rows(reader: impl BufRead) -> impl Iterator<Item = io::Result<Row>> {
    let objects = parsed_lines(reader, parse_row).zip(1..);
    objects.map(|(parsed, number)| parsed.map(|(line, object)| Row { number, line, object }))
}

/// Streams the texts of a file, or of standard input for `-`, that holds one JSON string a line.
pub fn read_strings(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    Ok(parsed_lines(open_text(path)?, parse_string).map(move |parsed| {
        let (line, text) = parsed.with_context(|| format!("cannot read {}", path.display()))?;
        text.with_context(|| format!("{}: line {line}", path.display()))
    }))
}

/// Parses each line that is not blank, and gives its number beside it.
fn parsed_lines<T>(mut reader: impl BufRead, parse: fn(&[u8]) -> T) -> impl Iterator<Item = io::Result<(usize, T)>> {
    let (mut line, mut broken, mut bytes) = (0, false, Vec::new());
    std::iter::from_fn(move || {
        while !broken {
            line += 1;
            if let Err(error) = read_line(&mut reader, &mut bytes) {
                broken = true;
                return Some(Err(error));
            }
            if bytes.is_empty() {
                break;
            }
            if bytes.len() > MAX_BYTES || !bytes.trim_ascii().is_empty() {
                return Some(Ok((line, parse(&bytes))));
            }
        }
        None
    })
}

/// Reads a line, keeping at most one byte more than the limit.
fn read_line(reader: &mut impl BufRead, bytes: &mut Vec<u8>) -> io::Result<()> {
    bytes.clear();
    reader.take(MAX_BYTES as u64 + 1).read_until(b'\n', bytes)?;
    if bytes.len() > MAX_BYTES && !bytes.ends_with(b"\n") {
        reader.skip_until(b'\n')?;
    }
    Ok(())
}

fn parse_string(bytes: &[u8]) -> Result<String> {
    ensure!(bytes.len() <= MAX_BYTES, "over the limit of {} MiB a line; write one text a line", MAX_BYTES >> 20);
    serde_json::from_slice(bytes).ok().with_context(|| {
        let found = excerpt(&String::from_utf8_lossy(bytes.trim_ascii()), 30);
        format!(r#"found `{found}`, not a JSON string in UTF-8; quote each text, as in "{{\"urgent\":true}}""#)
    })
}

fn parse_row(bytes: &[u8]) -> Result<Map<String, Value>, String> {
    const HINT: &str = "write one JSON object a line";
    if bytes.len() > MAX_BYTES {
        return Err(format!("over the limit of {} MiB a line; {HINT}", MAX_BYTES >> 20));
    }
    let text = str::from_utf8(bytes.trim_ascii_end()).map_err(|_| "not UTF-8; save the file as UTF-8")?;
    match parse_strict(text) {
        Ok(Value::Object(object)) if object.get("id").is_none_or(|id| keeps_digits(id, text)) => Ok(object),
        Ok(Value::Object(_)) => Err("the id is a number whose digits cannot be kept exactly; put it in quotes".into()),
        Ok(_) => Err(format!("found `{}`, not an object; {HINT}", excerpt(text, 30))),
        Err(error) => Err(format!("not JSON ({}); {HINT}", error.to_string().replace(" at line 1 ", " at "))),
    }
}

/// A number that is no 64-bit integer is held as a float, which may be written back with other digits.
fn keeps_digits(id: &Value, row: &str) -> bool {
    let ends_a_value = |rest: &str| rest.trim_start().starts_with([',', '}']);
    !id.is_f64() || row.split(&id.to_string()).skip(1).any(ends_a_value)
}
