//! A file of any format as a stream of rows, each of cells under named columns.

use std::collections::HashSet;
use std::path::Path;
use std::sync::Arc;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::UTF_8;
use serde_json::{Map, Value};

use super::delimited::Delimited;
use super::lines::{Line, Lines};
use super::objects::{json_items, json_lines};
use super::reading::{Format, Reading};
use super::start::{Start, is_pipe};
use super::table::under_header;
use super::workbook::Workbook;
use crate::records::text::{MAX_BYTES, open_text};

/// As many as a spreadsheet has.
pub const MOST_COLUMNS: usize = 16_384;

/// The JSON rows whose keys stand for the whole file's.
const ROWS_FOR_KEYS: usize = 100;

pub const NOT_UTF8: &str = "not UTF-8; name the file's encoding, as in --encoding windows-1252, or save it as UTF-8";

pub fn over_limit() -> String {
    format!("over the limit of {} MiB a row; shorten it", MAX_BYTES >> 20)
}

pub fn too_wide() -> String {
    format!("over the limit of {MOST_COLUMNS} columns; leave some out")
}

/// A row as it was read, so that it can be written again beside its answer.
#[derive(Clone, Debug, Default)]
pub struct Row {
    /// Where it starts; in a workbook, the sheet's row.
    pub(in crate::records) line: usize,
    pub(in crate::records) columns: Arc<[String]>,
    /// Strings, in a table.
    pub(in crate::records) cells: Vec<Value>,
    /// Why it cannot be answered.
    pub(super) fault: Option<String>,
    /// Whether the fault is that its bytes are not text, which is seldom so of one row alone.
    pub(super) is_misencoded: bool,
    /// Whether its cells may stand under the wrong columns.
    pub(super) has_slipped: bool,
    /// For JSON, its own text, which still has every digit.
    pub(super) json: String,
}

impl Row {
    pub(super) fn bad(line: usize, fault: String) -> Self {
        Self { line, is_misencoded: fault == NOT_UTF8, fault: Some(fault), has_slipped: true, ..Self::default() }
    }

    pub(super) fn of_object(line: usize, object: Map<String, Value>, json: String) -> Self {
        let (columns, cells): (Vec<_>, _) = object.into_iter().unzip();
        Self { line, columns: columns.into(), cells, json, ..Self::default() }
    }

    /// Bytes that are not UTF-8 make the row bad, and are spelled out as `\xe9`.
    pub(super) fn of_bytes(line: usize, cells: Vec<Vec<u8>>) -> Self {
        let mut fault = None;
        let mut spell_out = |bytes: &[u8]| {
            fault = Some(NOT_UTF8.to_owned());
            bytes.utf8_chunks().map(|chunk| format!("{}{}", chunk.valid(), chunk.invalid().escape_ascii())).collect()
        };
        let cell = |bytes| String::from_utf8(bytes).unwrap_or_else(|error| spell_out(error.as_bytes())).into();
        let cells = cells.into_iter().map(cell).collect();
        Self { line, cells, is_misencoded: fault.is_some(), fault, ..Self::default() }
    }

    pub(in crate::records) fn check(&self) -> Result<()> {
        self.fault.as_ref().map_or(Ok(()), |fault| Err(anyhow!("{fault}")))
    }

    fn texts(&self) -> impl Iterator<Item = &str> {
        self.cells.iter().flat_map(Value::as_str)
    }
}

impl AsRef<[Value]> for Row {
    fn as_ref(&self) -> &[Value] {
        &self.cells
    }
}

pub fn is_blank(cell: &Value) -> bool {
    cell.is_null() || cell.as_str().is_some_and(|text| text.trim().is_empty())
}

pub type RowStream = Box<dyn Iterator<Item = Result<Row>> + Send>;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Form {
    Table,
    Json,
    Text,
}

pub struct Rows {
    pub form: Form,
    /// A table's header, or the keys of the first JSON rows. Empty only if there is no row that can be read.
    pub columns: Arc<[String]>,
    pub delimiter: Option<u8>,
    /// The sheet that is read, and the workbook's others.
    pub sheets: Option<(String, Vec<String>)>,
    stream: RowStream,
}

impl Rows {
    pub fn open(path: &Path, reading: &Reading) -> Result<Self> {
        // Decoded, bad bytes of UTF-8 would turn into U+FFFD. Left alone, they are refused.
        let encoding = reading.encoding.filter(|&encoding| encoding != UTF_8);
        let (text, name) = (open_text(path, encoding)?, name_of(path));
        let start = Start::read(text, is_pipe(path)).with_context(|| format!("cannot read {name}"))?;
        let mut rows = Self::from_start(start, path, reading).context(name)?;
        if let Some(encoding) = encoding {
            let check = move |mut row: Row| {
                if row.texts().any(|text| text.contains(char::REPLACEMENT_CHARACTER)) {
                    row.fault = Some(format!("not {}; name another --encoding", encoding.name()));
                    row.is_misencoded = true;
                }
                row
            };
            rows.stream = Box::new(rows.stream.map(move |row| row.map(check)));
        }
        Ok(rows)
    }

    fn from_start(mut start: Start, path: &Path, reading: &Reading) -> Result<Self> {
        let (format, is_pipe) = (start.format(path, reading)?, is_pipe(path));
        ensure!(reading.sheet.is_none() || format == Format::Xlsx, "only a workbook has sheets; leave --sheet out");
        Ok(match format {
            Format::Csv | Format::Tsv => {
                let (delimiter, known) = start.delimiter(if format == Format::Tsv { b'\t' } else { b',' }, reading)?;
                let rows = Delimited::new(start.into_reader(), delimiter);
                Self {
                    delimiter: Some(delimiter),
                    ..Self::new(Form::Table, under_header(rows, reading, is_pipe.then_some(known), false)?)
                }
            }
            Format::Xlsx => {
                let mut workbook = Workbook::open(path, start.into_reader())?;
                let sheets = workbook.choose_sheet(reading)?;
                let rows = workbook.into_rows(sheets.0.clone());
                Self { sheets: Some(sheets), ..Self::new(Form::Table, under_header(rows, reading, None, true)?) }
            }
            Format::Json if start.opens_array() || start.is_indented() => {
                Self::of_json(json_items(start.into_reader()), is_pipe)?
            }
            Format::Json => Self::of_json(json_lines(start.into_reader()), is_pipe)?,
            Format::Text => Self::of_lines(Lines::new(start.into_reader()).not_blank().map(|line| Ok(line?))),
        })
    }

    fn new(form: Form, (columns, stream): (Arc<[String]>, RowStream)) -> Self {
        Self { form, columns, delimiter: None, sheets: None, stream }
    }

    pub(super) fn of_json(mut rows: impl Iterator<Item = Result<Row>> + Send + 'static, is_pipe: bool) -> Result<Self> {
        // A failure to read comes in its turn, after the rows before it have had their answers.
        let mut failure = None;
        let mut readable = rows.by_ref().map_while(|row| row.map_err(|error| failure = Some(error)).ok()).map(Ok);
        let first = look_ahead(&mut readable, |first| first.len() == if is_pipe { 1 } else { ROWS_FOR_KEYS })?;
        let mut seen = HashSet::new();
        let keys = first.iter().flat_map(|row| row.columns.iter()).filter(|&key| seen.insert(key)).cloned().collect();
        Ok(Self::new(Form::Json, (keys, Box::new(first.into_iter().map(Ok).chain(failure.map(Err)).chain(rows)))))
    }

    pub(super) fn of_lines(lines: impl Iterator<Item = Result<Line>> + Send + 'static) -> Self {
        let columns: Arc<[String]> = Arc::new(["text".into()]);
        let names = columns.clone();
        let row = move |Line { number, bytes }| match bytes.len() > MAX_BYTES {
            true => Row::bad(number, over_limit()),
            false => Row { columns: names.clone(), ..Row::of_bytes(number, vec![bytes]) },
        };
        Self::new(Form::Text, (columns, Box::new(lines.map(move |line| line.map(&row)))))
    }
}

impl Iterator for Rows {
    type Item = Result<Row>;

    /// A failure to read is the last item.
    fn next(&mut self) -> Option<Result<Row>> {
        let row = self.stream.next();
        if !matches!(row, Some(Ok(_))) {
            self.stream = Box::new(std::iter::empty());
        }
        row
    }
}

pub fn name_of(path: &Path) -> String {
    if path == "-" { "standard input".into() } else { path.display().to_string() }
}

/// Takes rows until they are enough, or as large as one row may be.
pub fn look_ahead(
    rows: &mut impl Iterator<Item = Result<Row>>,
    is_enough: impl Fn(&[Row]) -> bool,
) -> Result<Vec<Row>> {
    let (mut first, mut bytes) = (Vec::new(), 0);
    while bytes < MAX_BYTES
        && !is_enough(&first)
        && let Some(row) = rows.next().transpose()?
    {
        bytes += row.json.len() + row.texts().map(str::len).sum::<usize>();
        first.push(row);
    }
    Ok(first)
}
