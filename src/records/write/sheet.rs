//! Results for a spreadsheet: each input row again, with its answer beside it.

use std::borrow::Cow;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::records::read::Row;
use crate::records::result::{ResultRow, Shortened};
use crate::records::text::{folded, plain};

const ANSWER: &str = "predicted_";
const VERDICT: &str = "trieage_";
const VERDICTS: [&str; 6] = ["confidence", "action", "problem", "message", "shortened", "raw"];

pub struct Sheet {
    /// The input's.
    columns: Arc<[String]>,
    fields: Vec<String>,
    delimiter: u8,
}

impl Sheet {
    pub fn new(columns: Arc<[String]>, fields: Vec<String>, delimiter: u8) -> Self {
        Self { columns, fields, delimiter }
    }

    pub fn delimiter(&self) -> u8 {
        self.delimiter
    }

    /// Where the input has one of the added names already, as earlier results do, all of them get a number.
    pub fn names(&self) -> Vec<String> {
        let taken: HashSet<_> = self.columns.iter().map(|name| folded(name)).collect();
        let added = |round: usize| -> Vec<String> {
            let suffix = if round == 1 { String::new() } else { format!("_{round}") };
            let answers = self.fields.iter().map(|field| format!("{ANSWER}{field}{suffix}"));
            answers.chain(VERDICTS.map(|name| format!("{VERDICT}{name}{suffix}"))).collect()
        };
        let free = (1..).map(added).find(|names| names.iter().all(|name| !taken.contains(&folded(name))));
        self.columns.iter().cloned().chain(free.into_iter().flatten()).collect()
    }

    /// Without the byte-order mark, Excel reads a legacy encoding.
    pub fn header(&self) -> Result<Vec<u8>> {
        Ok(["\u{feff}".as_bytes(), &self.encode(&self.names())?].concat())
    }

    pub fn line(&self, row: &Row, result: &ResultRow) -> Result<Vec<u8>> {
        let (mut cells, homeless) = self.input_cells(row);
        let answer = |field| result.output.as_ref().and_then(|output| output.get(field)).map(cell_text);
        cells.extend(self.fields.iter().map(|field| answer(field).unwrap_or_default()));
        // Spreadsheets part cells by semicolons just where they write a decimal comma, and read 0.934 as 934.
        let point = if self.delimiter == b';' { "," } else { "." };
        let homeless = (!homeless.is_empty()).then(|| format!("the row also has {}", homeless.join(", ")));
        cells.extend([
            result.confidence.map(|confidence| format!("{confidence:.4}").replace('.', point)).unwrap_or_default(),
            result.action.to_string(),
            result.problem.map(|problem| problem.to_string()).unwrap_or_default(),
            result.message.iter().cloned().chain(homeless).collect::<Vec<_>>().join("; "),
            result.shortened.map(|Shortened { from, to }| format!("from {from} to {to} tokens")).unwrap_or_default(),
            result.raw.clone(),
        ]);
        self.encode(&cells)
    }

    /// A cell for each of the input's columns, and whatever else the row holds.
    pub fn input_cells(&self, row: &Row) -> (Vec<String>, Vec<String>) {
        let mut cells = vec![String::new(); self.columns.len()];
        let is_in_order = Arc::ptr_eq(&row.columns, &self.columns) || row.columns == self.columns;
        let places: HashMap<_, _> = self.columns.iter().zip(0..).take_while(|_| !is_in_order).collect();
        let mut homeless = Vec::new();
        for (index, cell) in row.cells.iter().enumerate() {
            let name = row.columns.get(index);
            match (name.and_then(|name| if is_in_order { Some(index) } else { places.get(name).copied() }), name) {
                (Some(place), _) => cells[place] = cell_text(cell),
                (None, Some(name)) => homeless.push(format!("{name}: {cell}")),
                (None, None) => homeless.extend((*cell != "").then(|| cell.to_string())),
            }
        }
        (cells, homeless)
    }

    /// Text is always quoted, so that a spreadsheet that expects another delimiter finds no cell to start inside it.
    pub fn encode(&self, cells: &[String]) -> Result<Vec<u8>> {
        let mut format = csv::WriterBuilder::new();
        format.delimiter(self.delimiter).terminator(csv::Terminator::CRLF).quote_style(csv::QuoteStyle::NonNumeric);
        let mut writer = format.buffer_capacity(1024).from_writer(Vec::new());
        for cell in cells {
            writer.write_field(guarded(cell).as_bytes())?;
        }
        writer.write_record(None::<&[u8]>)?;
        Ok(writer.into_inner()?)
    }
}

fn cell_text(value: &Value) -> String {
    if value.is_null() { String::new() } else { plain(value) }
}

fn is_formula(cell: &str) -> bool {
    let is_negative_number = cell.strip_prefix('-').is_some_and(|digits| {
        digits.starts_with(|c: char| c.is_ascii_digit())
            && digits.chars().all(|c| c.is_ascii_digit() || ".,".contains(c))
    });
    let start = cell.trim_start_matches(|c: char| c.is_whitespace() || c.is_control());
    !is_negative_number
        && (start.starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) || cell.starts_with(['\t', '\r']))
}

/// An apostrophe in front keeps a cell text.
pub fn guarded(cell: &str) -> Cow<'_, str> {
    if is_formula(cell) { Cow::Owned(format!("'{cell}")) } else { Cow::Borrowed(cell) }
}

pub fn unguarded(cell: &str) -> &str {
    cell.strip_prefix('\'').filter(|rest| is_formula(rest)).unwrap_or(cell)
}

/// The verdict and raw answer in a row that [`Sheet::line`] wrote; the latest, if the sheet has been answered twice.
pub fn result_in(columns: &[String], cells: &[String], id: Value) -> Result<ResultRow> {
    let cell = |name: &str| {
        let is_named = |column: &String| column.strip_prefix(VERDICT).is_some_and(|rest| rest.starts_with(name));
        let cell = columns.iter().rposition(is_named).and_then(|place| cells.get(place));
        let absent = || format!("there is no column {VERDICT}{name}; give the results of `trieage classify`");
        cell.map(|cell| Some(unguarded(cell)).filter(|cell| !cell.is_empty())).with_context(absent)
    };
    let (raw, problem) = (cell("raw")?.unwrap_or_default(), cell("problem")?);
    let finish_reason = match problem {
        Some("error") => "error",
        Some("truncated") => "length",
        _ => "stop",
    };
    let lengths: Vec<usize> = cell("shortened")?.unwrap_or_default().split(' ').flat_map(str::parse).collect();
    let confidence = cell("confidence")?.and_then(|cell| cell.replace(',', ".").parse::<f64>().ok());
    Ok(serde_json::from_value(json!({
        "id": id, "raw": raw, "finish_reason": finish_reason, "problem": problem, "action": cell("action")?,
        "message": cell("message")?, "shortened": (lengths.len() == 2).then_some(lengths), "confidence": confidence,
    }))?)
}
