//! Excel workbooks, read cell by cell. Only their table of shared texts is held whole.

use std::fs::File;
use std::io::{self, BufReader, Read, Seek};
use std::path::Path;

use anyhow::{Context, Result, anyhow, bail, ensure};
use calamine::{Data, DataRef, ExcelDateTime, Reader, SheetType, SheetVisible, Style, Xlsx};
use serde_json::Value;

use super::arrivals::Ahead;
use super::columns::Layout;
use super::names::listed;
use super::reading::Reading;
use super::rows::{Form, MOST_COLUMNS, Row, RowStream, look_ahead, over_limit, too_wide};
use super::table::{MOST_ROWS_ABOVE, under_header};
use crate::records::text::{MAX_BYTES, folded};

/// Unpacked. A full sheet of a million tickets is about half of this.
const MOST_BYTES: u64 = 1 << 30;

/// Spreadsheets keep 15 digits of a number.
const ROUNDED_FROM: f64 = 1e15;

pub struct Workbook(Xlsx<BufReader<File>>);

impl Workbook {
    /// A zip file is read from its end, so a pipe's `bytes` go to a temporary file first.
    pub fn open(path: &Path, mut bytes: impl Read) -> Result<Self> {
        let mut file = if path != "-" && path.is_file() {
            File::open(path)?
        } else {
            let mut copy = tempfile::tempfile().context("cannot make a temporary file")?;
            check_size(io::copy(&mut bytes.by_ref().take(MOST_BYTES + 1), &mut copy)?)?;
            copy
        };
        let unreadable = |cause: &dyn std::fmt::Display| {
            anyhow!("not a readable xlsx workbook ({cause}); save it as xlsx with no password, or as CSV")
        };
        // The zip reader stops a part that is larger than it declares.
        let archive = zip::ZipArchive::new(BufReader::new(&file)).map_err(|error| unreadable(&error))?;
        let sizes = (0..archive.len()).flat_map(|part| archive.by_index_data(part)).map(|part| part.size());
        check_size(sizes.fold(0, u64::saturating_add))?;
        file.rewind()?;
        Ok(Self(Xlsx::new(BufReader::new(file)).map_err(|error| unreadable(&error))?))
    }

    /// The sheet that was asked for, or the only one that holds tickets; and the names of the others.
    pub fn choose_sheet(&mut self, reading: &Reading) -> Result<(String, Vec<String>)> {
        let sheets = self.0.sheets_metadata().iter().filter(|sheet| sheet.typ == SheetType::WorkSheet);
        let shown = sheets.filter(|sheet| reading.sheet.is_some() || sheet.visible == SheetVisible::Visible);
        let mut names: Vec<String> = shown.map(|sheet| sheet.name.clone()).collect();
        let place = if let Some(wanted) = &reading.sheet {
            let place = names.iter().position(|name| folded(name) == folded(wanted));
            place.with_context(|| format!("--sheet {wanted:?} is none of the sheets {}", listed(&names)))?
        } else {
            let mut filled = Vec::new();
            for (place, name) in names.iter().enumerate() {
                let first = look_ahead(&mut self.rows(name)?, |first| first.len() > MOST_ROWS_ABOVE)?;
                let (columns, _) = under_header(first.into_iter().map(Ok), reading, None, true)?;
                // A sheet whose columns leave a choice open holds tickets too.
                let has_text = Layout::of(&columns, reading, Form::Table).map_or(true, |found| !found.text.is_empty());
                filled.extend((!columns.is_empty()).then_some((place, has_text)));
            }
            if filled.iter().any(|&(_, has_text)| has_text) {
                filled.retain(|&(_, has_text)| has_text);
            }
            match filled[..] {
                [] if !names.is_empty() => 0,
                [(only, _)] => only,
                _ => bail!("the tickets could be on several sheets; choose with --sheet among {}", listed(&names)),
            }
        };
        Ok((names.remove(place), names))
    }

    /// A sheet's rows borrow their workbook, so both go to a thread that hands the rows over.
    pub fn into_rows(mut self, sheet: String) -> RowStream {
        Box::new(Ahead::new(move |send| {
            self.rows(&sheet)?.all(send);
            Ok(())
        }))
    }

    fn rows<'a>(&'a mut self, sheet: &str) -> Result<impl Iterator<Item = Result<Row>> + use<'a>> {
        let mut cells = self.0.worksheet_cells_reader(sheet)?;
        let (mut row, mut bytes, mut has_ended) = (None::<Row>, 0, false);
        let mut read = move || -> Result<Option<Row>> {
            if has_ended {
                return Ok(None);
            }
            while let Some((cell, style)) =
                cells.next_cell_with_style_id().context("the sheet is damaged; save it again")?
            {
                let (line, column) = (cell.get_position().0 as usize + 1, cell.get_position().1 as usize);
                if *cell.get_value() == DataRef::Empty {
                    continue;
                }
                let finished = row.take_if(|row| row.line != line);
                let current = row.get_or_insert_with(|| {
                    bytes = 0;
                    Row::of_bytes(line, Vec::new())
                });
                bytes += length(cell.get_value());
                if bytes > MAX_BYTES || column >= MOST_COLUMNS {
                    current.fault = Some(if bytes > MAX_BYTES { over_limit() } else { too_wide() });
                } else {
                    current.cells.resize(current.cells.len().max(column + 1), "".into());
                    current.cells[column] = shown(cell.get_value(), cells.styles().get(style));
                }
                if finished.is_some() {
                    return Ok(finished);
                }
            }
            has_ended = true;
            Ok(row.take())
        };
        Ok(std::iter::from_fn(move || read().transpose()))
    }
}

fn check_size(bytes: u64) -> Result<()> {
    ensure!(
        bytes <= MOST_BYTES,
        "unpacked, the workbook is over the limit of {} GiB; save it as CSV, which has no limit",
        MOST_BYTES >> 30
    );
    Ok(())
}

fn length(cell: &DataRef) -> usize {
    match cell {
        DataRef::String(text) => text.len(),
        DataRef::SharedString(text) => text.len(),
        _ => 0,
    }
}

/// The text that a CSV would have. A number that has lost digits stays a number, and so cannot serve as an id.
fn shown(cell: &DataRef, style: Option<&Style>) -> Value {
    let format = style.and_then(|style| style.number_format.as_ref()).map_or("", |format| &format.format_code);
    match cell {
        DataRef::Float(number) if number.abs() >= ROUNDED_FROM => (*number).into(),
        // The format `00000` is how a spreadsheet keeps leading zeros.
        DataRef::Float(number)
            if number.fract() == 0.0 && format.len() < 256 && format.bytes().all(|digit| digit == b'0') =>
        {
            format!("{number:0width$}", width = format.len()).into()
        }
        DataRef::DateTime(time) if time.is_datetime() => date(time).into(),
        DataRef::String(text) => text.replace("\r\n", "\n").into(),
        DataRef::SharedString(text) => text.replace("\r\n", "\n").into(),
        other => Data::from(other.clone()).to_string().into(),
    }
}

fn date(time: &ExcelDateTime) -> String {
    let (year, month, day, hour, minute, second, _) = time.to_ymd_hms_milli();
    let (date, clock) = (format!("{year}-{month:02}-{day:02}"), format!("{hour:02}:{minute:02}:{second:02}"));
    match time.as_f64() {
        days if days < 1.0 => clock,
        days if days.fract() == 0.0 => date,
        _ => format!("{date} {clock}"),
    }
}
