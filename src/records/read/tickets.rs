//! Rows to tickets. A bad row is a ticket whose `text` says what is wrong, and the rest go on; only a failure to read
//! is an `Err`.

use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use serde_json::{Map, Value};

use super::columns::{Layout, no_text};
use super::lines::Line;
use super::names::{SUBJECTS, is_among, key, listed};
use super::objects::json_lines;
use super::reading::Reading;
use super::rows::{Form, Row, Rows, is_blank, name_of};
use super::start::is_pipe;
use crate::records::text::{excerpt, plain};
use crate::records::ticket::{Ticket, not_blank};

/// For the commands that hold a whole file: as many rows as a sheet has, and their text.
const MOST_HELD: usize = 1 << 20;
const MOST_BYTES_HELD: usize = 1 << 30;

/// A ticket, and the row that it was found in.
pub struct Entry {
    pub ticket: Ticket,
    pub row: Row,
}

/// The tickets of a file, streamed.
pub struct Tickets {
    pub(in crate::records) rows: Rows,
    pub(super) is_pipe: bool,
    name: String,
    reading: Reading,
    /// For the latest row's columns, which are nearly always the next one's too.
    layout: Option<(Arc<[String]>, Result<Layout>)>,
    count: usize,
}

impl Tickets {
    /// Opens a file, or standard input for `-`, and refuses it if its columns leave the tickets in doubt.
    pub fn open(path: &Path, reading: &Reading) -> Result<Self> {
        let (rows, name, is_pipe) = (Rows::open(path, reading)?, name_of(path), is_pipe(path));
        // One odd row at the start of a pipe says nothing about those to come.
        if !(rows.columns.is_empty() || is_pipe && rows.form == Form::Json) {
            Layout::complete(&rows.columns, reading, rows.form).with_context(|| name.clone())?;
        }
        Ok(Self { is_pipe, name, reading: reading.clone(), ..Self::new(rows) })
    }

    /// One ticket that comes from no file.
    pub fn of_text(text: &str) -> Self {
        let line = Line { number: 1, bytes: text.into() };
        let mut rows = Rows::of_lines(std::iter::once(Ok(line)));
        // As in JSON, the text is taken exactly as it is.
        rows.form = Form::Json;
        Self::new(rows)
    }

    fn new(rows: Rows) -> Self {
        Self { rows, is_pipe: false, name: String::new(), reading: Reading::default(), layout: None, count: 0 }
    }

    /// Whether its cells are all text, whatever they stand for.
    pub fn is_table(&self) -> bool {
        self.rows.form == Form::Table
    }

    /// The columns' names, for a message.
    pub fn columns(&self) -> String {
        listed(self.rows.columns.iter())
    }

    /// Says what was found where, unless the file is JSON with the documented keys.
    pub fn note(&self) -> Option<String> {
        let Self { rows: Rows { form, columns, sheets, .. }, name, reading, .. } = self;
        if *form == Form::Text {
            let is_sure = reading.format.is_some() || name.to_lowercase().ends_with(".txt");
            return (!is_sure).then(|| format!("Reading {name} as one ticket a line; --format reads it another way."));
        }
        let layout = Layout::of(columns, reading, *form).ok()?;
        let is_documented = |&place: &usize| ["text", "id"].contains(&&*columns[place]);
        if columns.is_empty() || (*form == Form::Json && layout.text.iter().chain(&layout.id).all(is_documented)) {
            return None;
        }
        let sheet = sheets.as_ref().filter(|(_, others)| !others.is_empty()).map(|(sheet, others)| {
            format!(", sheet {} (not {}; --sheet picks another)", listed([sheet]), listed(others))
        });
        let is_subject = |&place: &usize| is_among(&key(&columns[place]), SUBJECTS);
        let lacks_body =
            reading.text_columns.is_empty() && layout.text.as_array().is_some_and(|[only]| is_subject(only));
        let doubt =
            lacks_body.then(|| format!(" That is only the subject; add --text-column for any of {}.", self.columns()));
        let (sheet, parts) = (sheet.unwrap_or_default(), layout.describe(columns));
        Some(format!("Reading {name}{sheet}: {parts}.{}", doubt.unwrap_or_default()))
    }

    /// Every ticket, within the limits on what is held at once.
    /// A wrong encoding is an error here, since going on would leave out just the tickets with accents.
    pub fn into_all(mut self) -> Result<Vec<Ticket>> {
        let name = self.name.clone();
        let bytes = |ticket: &Ticket| {
            let values = ticket.label.iter().flat_map(Map::values).chain([&ticket.id]);
            values.map(|value| plain(value).len()).sum::<usize>() + ticket.text.as_ref().map_or(0, String::len)
        };
        let checked = |entry: Result<Entry>| match entry? {
            Entry { ticket: Ticket { text: Err(cause), .. }, row } if row.is_misencoded => Err(anyhow!(cause)),
            Entry { ticket, .. } => Ok(ticket),
        };
        hold(std::iter::from_fn(|| self.read()).map(checked), bytes).context(name)
    }

    fn read(&mut self) -> Option<Result<Entry>> {
        Some(self.rows.next()?.map(|row| {
            self.count += 1;
            self.layout.take_if(|(columns, _)| !Arc::ptr_eq(columns, &row.columns) && *columns != row.columns);
            let find = || (row.columns.clone(), Layout::of(&row.columns, &self.reading, self.rows.form));
            let (_, layout) = self.layout.get_or_insert_with(find);
            Entry { ticket: ticket_in(&row, layout, self.rows.form, self.count), row }
        }))
    }
}

impl Iterator for Tickets {
    type Item = Result<Entry>;

    fn next(&mut self) -> Option<Result<Entry>> {
        Some(self.read()?.with_context(|| self.name.clone()))
    }
}

/// Streams a file's tickets, with everything about it found from the file itself.
pub fn read_tickets(path: &Path) -> Result<impl Iterator<Item = Result<Ticket>> + Send + use<>> {
    Ok(Tickets::open(path, &Reading::default())?.map(|entry| Ok(entry?.ticket)))
}

/// The tickets of JSON Lines that are part of the program.
pub fn tickets_in(lines: &'static str) -> Result<Vec<Ticket>> {
    Tickets::new(Rows::of_json(json_lines(lines.as_bytes()), false)?).into_all()
}

/// Collects rows, and stops as soon as they are too many or too large.
pub fn hold<T>(rows: impl Iterator<Item = Result<T>>, bytes_of: impl Fn(&T) -> usize) -> Result<Vec<T>> {
    let (mut held, mut bytes) = (Vec::new(), 0);
    for row in rows {
        let row = row?;
        bytes += bytes_of(&row);
        ensure!(
            held.len() < MOST_HELD && bytes <= MOST_BYTES_HELD,
            "over the limit of {MOST_HELD} rows or {} GiB of text that can be held at once; use a sample",
            MOST_BYTES_HELD >> 30
        );
        held.push(row);
    }
    Ok(held)
}

impl Ticket {
    /// The ticket in an object such as `{"id": …, "text": …, "label": {…}}`.
    pub fn from_object(object: Map<String, Value>, number: usize, line: usize) -> Ticket {
        // Its text is gone, so an id that was parsed as a float cannot be shown to have kept its digits.
        let row = Row::of_object(line, object, String::new());
        ticket_in(&row, &Layout::of(&row.columns, &Reading::default(), Form::Json), Form::Json, number)
    }
}

fn ticket_in(row: &Row, layout: &Result<Layout>, form: Form, number: usize) -> Ticket {
    let at_line = |cause: String| format!("line {}: {cause}", row.line);
    let bad =
        |cause| Ticket { id: number.into(), line: row.line, text: Err(at_line(cause)), label: None, family: None };
    let layout = match layout {
        Ok(layout) => layout,
        Err(doubt) => return bad(doubt.to_string()),
    };
    let filled = |place: usize| row.cells.get(place).filter(|cell| !is_blank(cell));
    // Cells slip at the text, where the delimiters and quotes are, so an id before it is still in place.
    let id = layout.id.filter(|id| !row.has_slipped || layout.text.iter().all(|text| id < text)).and_then(filled);
    let id = match id {
        Some(id) if !keeps_digits(id, &row.json) => {
            return bad(
                "the id is a number whose digits cannot be kept exactly; put it in quotes, or store it as text".into(),
            );
        }
        Some(id) if form == Form::Table => plain(id).trim().into(),
        Some(id) => id.clone(),
        None => number.into(),
    };
    let text = row.fault.clone().map_or_else(|| text_in(row, layout, form), Err).map_err(at_line);
    let label = if row.has_slipped { None } else { label_in(row, layout) };
    Ticket { id, line: row.line, text, label, family: layout.family.and_then(filled).map(plain) }
}

/// A number that is no 64-bit integer is held as a float, which may be written back with other digits.
fn keeps_digits(id: &Value, json: &str) -> bool {
    let ends_a_value = |rest: &str| rest.trim_start().starts_with([',', '}']);
    !id.is_f64() || json.split(&id.to_string()).skip(1).any(ends_a_value)
}

/// A subject and a description are joined by a blank line.
fn text_in(row: &Row, layout: &Layout, form: Form) -> Result<String, String> {
    if layout.text.is_empty() {
        return Err(no_text(&row.columns, form));
    }
    let is_exact = form == Form::Json && layout.text.len() == 1;
    let part = |&place: &usize| match &row.cells[place] {
        cell if is_blank(cell) => None,
        Value::String(text) => Some(Ok(if is_exact { text.clone() } else { text.trim().to_owned() })),
        number if form == Form::Table => Some(Ok(number.to_string())),
        other => {
            Some(Err(format!("{} is {}, not a string", listed([&row.columns[place]]), excerpt(&other.to_string(), 30))))
        }
    };
    not_blank(layout.text.iter().filter_map(part).collect::<Result<Vec<_>, _>>()?.join("\n\n"))
}

fn label_in(row: &Row, layout: &Layout) -> Option<Map<String, Value>> {
    let in_columns = layout.labels.iter().map(|(field, place)| (field.clone(), row.cells[*place].clone()));
    match layout.label_key.map(|place| &row.cells[place]) {
        Some(Value::Object(fields)) => Some(fields.clone()),
        Some(Value::Null) | None if layout.labels.is_empty() => None,
        // A bare value is a column: it labels the field of the column's name.
        Some(value) if layout.labels.is_empty() => Some(Map::from_iter([("label".into(), value.clone())])),
        _ => Some(in_columns.collect()),
    }
}
