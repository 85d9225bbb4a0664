//! Tickets, and the reader that streams them.

use std::io::{self, BufRead};
use std::path::Path;

use anyhow::{Context, Result};
use serde_json::{Map, Value};

use super::json::rows;
use super::text::{excerpt, open_text, plain};

#[derive(Clone, Debug, PartialEq)]
pub struct Ticket {
    /// The row's `id` as it was written, or else the row's number, from 1.
    pub id: Value,
    pub line: usize,
    /// The text, or why the row cannot be answered.
    pub text: Result<String, String>,
    /// The right value for each field.
    pub label: Option<Map<String, Value>>,
    /// The kind of ticket, by which scores are broken down.
    pub family: Option<String>,
}

impl Ticket {
    /// A ticket that comes from no file.
    pub fn from_text(text: &str) -> Ticket {
        Ticket { id: 1.into(), line: 1, text: not_blank(text.to_owned()), label: None, family: None }
    }

    /// The ticket in an object such as `{"id": …, "text": …, "label": {…}}`. Other keys are ignored.
    pub fn from_object(mut object: Map<String, Value>, number: usize, line: usize) -> Ticket {
        let mut take = |key| object.shift_remove(key).filter(|value| !value.is_null());
        let id = take("id").unwrap_or(number.into());
        let text = match take("text") {
            Some(Value::String(text)) => not_blank(text),
            Some(other) => Err(format!("\"text\" is {}, not a string", excerpt(&other.to_string(), 30))),
            None => Err("the row has no \"text\"; write {\"id\": …, \"text\": \"…\"}".into()),
        };
        let label = take("label").map(|label| match label {
            Value::Object(fields) => fields,
            // A bare value is a column: it labels the field of the column's name.
            value => Map::from_iter([("label".into(), value)]),
        });
        let family = take("family").map(|family| plain(&family));
        Ticket { id, line, text: at_line(text, line), label, family }
    }
}

fn not_blank(text: String) -> Result<String, String> {
    if text.trim().is_empty() { Err("the ticket's text is empty".into()) } else { Ok(text) }
}

fn at_line(text: Result<String, String>, line: usize) -> Result<String, String> {
    text.map_err(|cause| format!("line {line}: {cause}"))
}

/// Streams the tickets of a JSON Lines file, or of standard input for `-`. A bad row is a ticket whose `text` says
/// what is wrong, and the rest go on; only a failure to read is an `Err`.
pub fn read_tickets(path: &Path) -> Result<impl Iterator<Item = Result<Ticket>> + Send + use<>> {
    let name = path.display().to_string();
    Ok(tickets_in(open_text(path)?).map(move |ticket| ticket.with_context(|| format!("cannot read {name}"))))
}

/// Like [`read_tickets`], for JSON Lines that are not in a file.
pub fn tickets_in(reader: impl BufRead) -> impl Iterator<Item = io::Result<Ticket>> {
    rows(reader).map(|row| {
        let row = row?;
        Ok(match row.object {
            Ok(object) => Ticket::from_object(object, row.number, row.line),
            Err(cause) => {
                let text = at_line(Err(cause), row.line);
                Ticket { id: row.number.into(), line: row.line, text, label: None, family: None }
            }
        })
    })
}
