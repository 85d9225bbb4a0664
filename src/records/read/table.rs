//! Finds a table's header, under whatever title stands above it, and holds the rows below to it.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;
use serde_json::Value;

use super::names::{BODIES, IDS, SUBJECTS, is_among, key};
use super::reading::Reading;
use super::rows::{Row, RowStream, is_blank, look_ahead};
use crate::records::text::plain;

pub const MOST_ROWS_ABOVE: usize = 50;

/// No column's name is longer, and a ticket's text is not worth folding to find that out.
const LONGEST_NAME: usize = 1000;

#[derive(Clone, Copy)]
pub struct Header {
    pub row: usize,
    /// Its different names that are usual, or were asked for.
    pub known: usize,
    /// Cells that are not blank.
    pub width: usize,
}

/// A ticket can hold known names too, such as the type `Question` and the channel `Text`, and to take it for the header
/// would drop the tickets above it. So a later row needs two of three signs: it is wider than all above, it has no
/// numbers, or it names several parts where no text has been named yet.
pub fn find_header(rows: &[impl AsRef<[Value]>], reading: &Reading) -> Option<Header> {
    let fields = reading.labels.iter().map(|(field, _)| field);
    let asked: Vec<_> = reading.named_columns().map(|(_, name)| name).chain(fields).map(|name| key(name)).collect();
    let part_of = |key: &String| {
        [is_among(key, BODIES), is_among(key, SUBJECTS), asked.contains(key), is_among(key, IDS)]
            .into_iter()
            .position(|is| is)
    };
    let (mut best, mut widest, mut has_text) = (None::<Header>, 0, false);
    for (row, cells) in rows.iter().enumerate() {
        let names: Vec<&str> = cells.as_ref().iter().filter(|cell| !is_blank(cell)).flat_map(Value::as_str).collect();
        let keys = names.iter().filter(|name| name.len() <= LONGEST_NAME).map(|name| key(name));
        let known: HashSet<_> = keys.filter(|key| part_of(key).is_some()).collect();
        let parts: HashSet<_> = known.iter().map(part_of).collect();
        let has_no_numbers = names.iter().all(|name| name.trim().parse::<f64>().is_err());
        let signs = [names.len() > widest, has_no_numbers, parts.len() > 1 && !has_text];
        let stands_out = row == 0 || signs.into_iter().filter(|&sign| sign).count() > 1;
        if stands_out && known.len() >= best.map_or(1, |best| best.known) {
            best = Some(Header { row, known: known.len(), width: names.len() });
            has_text = known.iter().any(|key| is_among(key, BODIES) || asked.contains(key));
        }
        widest = widest.max(names.len());
    }
    best
}

/// The names of the columns, and the rows under them. A spreadsheet's rows may end anywhere; in text, a row of another
/// length than the header has slipped, so that none of its cells can be trusted.
///
/// A pipe is read no further than the row under a header with as many known names as its start was seen to have.
pub fn under_header(
    rows: impl Iterator<Item = Result<Row>> + Send + 'static,
    reading: &Reading,
    known_in_pipe: Option<usize>,
    is_spreadsheet: bool,
) -> Result<(Arc<[String]>, RowStream)> {
    let mut rows =
        rows.filter(|row| !row.as_ref().is_ok_and(|row| row.fault.is_none() && row.cells.iter().all(is_blank)));
    let is_settled = |first: &[Row]| {
        let found = known_in_pipe.and_then(|known| find_header(first, reading).filter(|header| header.known >= known));
        found.is_some_and(|header| header.row + 1 < first.len())
    };
    let mut first = look_ahead(&mut rows, |first| first.len() > MOST_ROWS_ABOVE || is_settled(first))?;
    // With no known name, the columns that a message lists are those of the first row that is more than a title.
    let under_title = || first.iter().position(|row| row.cells.iter().filter(|cell| !is_blank(cell)).count() > 1);
    let place = find_header(&first, reading).map(|header| header.row).or_else(under_title).unwrap_or(0);
    let Some(header) = first.drain(..first.len().min(place + 1)).next_back() else {
        return Ok((Arc::default(), Box::new(std::iter::empty())));
    };
    header.check().map_err(|error| error.context(format!("line {}", header.line)))?;

    let named = header.cells.iter().rposition(|cell| !is_blank(cell)).map_or(0, |last| last + 1);
    let columns: Arc<[String]> = header.cells[..named].iter().map(|name| plain(name).trim().to_owned()).collect();
    // Some exports end the header with a delimiter, or every row, or both.
    let is_padded = |row: &&Row| row.cells.len() == named + 1 && is_blank(&row.cells[named]);
    let lengths = [named, header.cells.len(), first.first().filter(is_padded).map_or(named, |row| row.cells.len())];
    let names = columns.clone();
    let fit = move |mut row: Row| {
        if is_spreadsheet {
            row.cells.resize(row.cells.len().max(named), "".into());
        } else if !lengths.contains(&row.cells.len()) || !row.cells.iter().skip(lengths[1]).all(is_blank) {
            let cells = row.cells.len();
            row.has_slipped = true;
            row.fault.get_or_insert_with(|| {
                format!("the header has {named} cells, but the row has {cells}; quote a cell that holds a delimiter or a line break")
            });
        }
        Row { columns: names.clone(), ..row }
    };
    // Exports that were joined end to end repeat their header.
    let is_data = move |row: &Result<Row>| !row.as_ref().is_ok_and(|row| named > 1 && row.cells == header.cells);
    Ok((columns, Box::new(first.into_iter().map(Ok).chain(rows).filter(is_data).map(move |row| row.map(&fit)))))
}
