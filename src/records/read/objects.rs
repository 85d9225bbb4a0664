//! JSON objects as rows: one a line, or the items of an array of any size. Each is parsed on its own, so that a bad one
//! spoils no other.

use std::io::{BufRead, BufReader};
use std::path::Path;

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value};

use super::lines::{Line, Lines};
use super::rows::{MOST_COLUMNS, NOT_UTF8, Row, over_limit, too_wide};
use crate::records::json::parse_strict;
use crate::records::text::{MAX_BYTES, excerpt, open_text};

/// Parsed, a value takes some 70 bytes, however few it was written in.
const MOST_VALUES: usize = 1 << 20;

pub fn json_lines(reader: impl BufRead) -> impl Iterator<Item = Result<Row>> {
    Lines::new(reader).not_blank().map(|line| Ok(row_of(line?, false)))
}

/// The items of an array, or objects that follow each other with no array around them.
pub fn json_items(reader: impl BufRead) -> impl Iterator<Item = Result<Row>> {
    let mut items = Items { reader, line: 1, in_array: false };
    std::iter::from_fn(move || items.read().transpose()).map(|item| Ok(row_of(item?, true)))
}

fn row_of(Line { number, bytes }: Line, may_be_text: bool) -> Row {
    let parse = || -> Result<_, String> {
        if bytes.len() > MAX_BYTES {
            return Err(over_limit());
        }
        if memchr::memchr_iter(b',', &bytes).count() >= MOST_VALUES {
            return Err(format!("over the limit of {MOST_VALUES} values a row; leave the large keys out"));
        }
        let json = String::from_utf8(bytes).map_err(|_| NOT_UTF8)?;
        match parse_strict(&json).map_err(|error| not_json(&error, number))? {
            Value::Object(object) if object.len() > MOST_COLUMNS => Err(too_wide()),
            Value::Object(object) => Ok((object, json)),
            text @ Value::String(_) if may_be_text => Ok((Map::from_iter([("text".into(), text)]), json)),
            _ => Err(format!("found `{}`, not an object; write one JSON object for each row", excerpt(&json, 30))),
        }
    };
    parse().map_or_else(|fault| Row::bad(number, fault), |(object, json)| Row::of_object(number, object, json))
}

/// The parser counts lines from the row's first.
fn not_json(error: &serde_json::Error, first_line: usize) -> String {
    let place = if error.line() > 1 { format!(" at line {} ", first_line + error.line() - 1) } else { " at ".into() };
    let cause = error.to_string().replace(&format!(" at line {} ", error.line()), &place);
    format!("not JSON ({cause}); write one JSON object for each row")
}

/// Finds where each item ends by its brackets and quotes alone.
struct Items<R> {
    reader: R,
    line: usize,
    in_array: bool,
}

impl<R: BufRead> Items<R> {
    fn read(&mut self) -> Result<Option<Line>> {
        let (mut item, mut nesting) = (Line { number: self.line, bytes: Vec::new() }, Nesting::default());
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                let place = item.number;
                ensure!(
                    !self.in_array && item.bytes.is_empty(),
                    "line {place}: a bracket is never closed; was the file cut off?"
                );
                return Ok(None);
            }
            let (mut used, mut is_whole) = (0, false);
            for &byte in buffer {
                let is_between = nesting.is_outside() && (byte.is_ascii_whitespace() || b",]".contains(&byte));
                if is_between && !item.bytes.is_empty() {
                    // A number or a bare word ends at what follows it.
                    is_whole = true;
                    break;
                }
                used += 1;
                self.line += usize::from(byte == b'\n');
                if is_between || (byte == b'[' && !self.in_array && item.bytes.is_empty()) {
                    self.in_array = byte == b'[' || (self.in_array && byte != b']');
                    item.number = self.line;
                    continue;
                }
                if item.bytes.len() <= MAX_BYTES {
                    item.bytes.push(byte);
                }
                if nesting.closes_with(byte) || (byte == b'\n' && nesting.closes_at_line_end(&item.bytes)) {
                    is_whole = true;
                    break;
                }
            }
            self.reader.consume(used);
            if is_whole {
                return Ok(Some(item));
            }
        }
    }
}

#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    is_escaped: bool,
}

impl Nesting {
    fn is_outside(&self) -> bool {
        self.depth == 0 && !self.in_string
    }

    /// No string runs over a line's end, so one that is open there had a stray quote, and may have hidden a brace.
    fn closes_at_line_end(&mut self, item: &[u8]) -> bool {
        let line = || item.trim_ascii_end().strip_suffix(b",").unwrap_or(item.trim_ascii_end());
        self.in_string && (self.closes_with(b'"') || (line().ends_with(b"}") && self.closes_with(b'}')))
    }

    /// Takes a byte, and says whether it ends the outermost string or bracket.
    fn closes_with(&mut self, byte: u8) -> bool {
        let was_inside = !self.is_outside();
        match (self.in_string, byte) {
            _ if self.is_escaped => self.is_escaped = false,
            (true, b'\\') => self.is_escaped = true,
            (_, b'"') => self.in_string = !self.in_string,
            (false, b'{' | b'[') => self.depth += 1,
            (false, b'}' | b']') => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        was_inside && self.is_outside()
    }
}

/// Streams the texts of a file, or of standard input for `-`, that holds one JSON string a line.
pub fn read_strings(path: &Path) -> Result<impl Iterator<Item = Result<String>>> {
    Ok(Lines::new(BufReader::new(open_text(path, None)?)).not_blank().map(move |line| {
        let Line { number, bytes } = line.with_context(|| format!("cannot read {}", path.display()))?;
        parse_string(&bytes).with_context(|| format!("{}: line {number}", path.display()))
    }))
}

fn parse_string(bytes: &[u8]) -> Result<String> {
    ensure!(bytes.len() <= MAX_BYTES, "over the limit of {} MiB a line; write one text a line", MAX_BYTES >> 20);
    serde_json::from_slice(bytes).ok().with_context(|| {
        let found = excerpt(&String::from_utf8_lossy(bytes.trim_ascii()), 30);
        format!(r#"found `{found}`, not a JSON string in UTF-8; quote each text, as in "{{\"urgent\":true}}""#)
    })
}
