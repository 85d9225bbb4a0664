//! Reads back what a stopped job wrote, and holds each row against the ticket that it should answer.

use std::fs::File;
use std::io::{BufRead, BufReader, Read};
use std::path::Path;

use anyhow::{Context, Result, ensure};

use super::sheet::{Sheet, guarded, result_in};
use crate::records::read::Entry;
use crate::records::result::ResultRow;
use crate::records::text::text_hash;

/// Gives the next ticket.
type Next<'a> = &'a mut dyn FnMut() -> Option<Result<Entry>>;

/// Hands on each whole row of JSON Lines, and returns their length in bytes.
pub fn kept_lines(path: &Path, next: Next, mut keep: impl FnMut(&Entry, &ResultRow)) -> Result<u64> {
    let (mut file, mut line, mut length) = (BufReader::new(File::open(path)?), Vec::new(), 0);
    for number in 1.. {
        line.clear();
        file.read_until(b'\n', &mut line)?;
        if !line.ends_with(b"\n") {
            break;
        }
        let result: ResultRow = serde_json::from_slice(&line).ok().with_context(|| edited(number))?;
        let entry = next().with_context(|| edited(number))??;
        let hash = entry.ticket.text.as_deref().ok().map(text_hash);
        ensure!(result.id == entry.ticket.id && result.text_hash == hash, edited(number));
        keep(&entry, &result);
        length += line.len() as u64;
    }
    Ok(length)
}

/// The same for a sheet. A cell can hold a line break, so a row is whole only if writing it again gives the same bytes.
pub fn kept_rows(path: &Path, sheet: &Sheet, next: Next, mut keep: impl FnMut(&Entry, &ResultRow)) -> Result<u64> {
    let (header, names, mut bytes) = (sheet.header()?, sheet.names(), BufReader::new(File::open(path)?));
    let mut read = |length: usize| -> Result<Vec<u8>> {
        let mut found = Vec::new();
        bytes.by_ref().take(length as u64).read_to_end(&mut found)?;
        Ok(found)
    };
    let found = read(header.len())?;
    ensure!(header.starts_with(&found), "its header is not this job's");
    if found != header {
        return Ok(0);
    }

    let mut length = header.len() as u64;
    let rows = csv::ReaderBuilder::new().delimiter(sheet.delimiter()).flexible(true).from_path(path)?;
    let mut rows = rows.into_byte_records().zip(1..).peekable();
    while let Some((row, number)) = rows.next() {
        let cells: Vec<String> = row?.iter().map(|cell| String::from_utf8_lossy(cell).into_owned()).collect();
        let whole = sheet.encode(&cells)?;
        if cells.len() != names.len() || read(whole.len())? != whole {
            ensure!(rows.peek().is_none(), edited(number));
            break;
        }
        let entry = next().with_context(|| edited(number))??;
        let (input, _) = sheet.input_cells(&entry.row);
        ensure!(input.iter().zip(&cells).all(|(input, cell)| guarded(input) == *cell), edited(number));
        keep(&entry, &result_in(&names, &cells, entry.ticket.id.clone()).with_context(|| edited(number))?);
        length += whole.len() as u64;
    }
    Ok(length)
}

fn edited(number: usize) -> String {
    format!("its result {number} is not that of the input's ticket {number}, so one of the two has changed")
}
