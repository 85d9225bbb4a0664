//! A ticket, whatever kind of file it came from.

use serde_json::{Map, Value};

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
}

pub(super) fn not_blank(text: String) -> Result<String, String> {
    if text.trim().is_empty() { Err("the ticket's text is empty".into()) } else { Ok(text) }
}
