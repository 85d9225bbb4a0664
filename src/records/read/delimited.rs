//! CSV and TSV. The parser accepts any bytes, so a quote that is never closed would swallow the rows after it without a
//! word. It is therefore fed line by line, and the lines that a broken row took are read again.

use std::collections::VecDeque;
use std::io::BufRead;

use anyhow::{Result, ensure};
use csv_core::ReadFieldResult;
use serde_json::Value;

use super::lines::{Line, Lines};
use super::rows::{MOST_COLUMNS, Row, over_limit, too_wide};
use super::table::MOST_ROWS_ABOVE;
use crate::records::text::MAX_BYTES;

pub const DELIMITERS: [u8; 4] = *b",;\t|";

pub struct Delimited<R> {
    lines: Lines<R>,
    again: VecDeque<Line>,
    /// No line is read again twice, which keeps the time linear.
    last_read_again: usize,
    splitter: Splitter,
}

impl<R: BufRead> Delimited<R> {
    pub fn new(reader: R, delimiter: u8) -> Self {
        let splitter = Splitter::new(delimiter);
        Self { lines: Lines::new(reader), again: VecDeque::new(), last_read_again: 0, splitter }
    }

    fn line(&mut self) -> Result<Option<Line>> {
        Ok(self.again.pop_front().map(Ok).or_else(|| self.lines.next()).transpose()?)
    }

    fn read(&mut self) -> Result<Option<Row>> {
        let first = loop {
            match self.line()? {
                Some(line) if line.is_blank() => {}
                Some(line) => break line,
                None => return Ok(None),
            }
        };
        if first.bytes.len() > MAX_BYTES {
            return Ok(Some(Row::bad(first.number, over_limit())));
        }
        let (mut split, mut later, mut bytes) = (self.splitter.start(&first.bytes), Vec::new(), first.bytes.len());
        while split == Split::InQuotes
            && let Some(line) = self.line()?
        {
            // Counting what it takes to hold a line bounds a cell of nothing but line breaks too.
            bytes += line.bytes.len() + size_of::<Line>();
            ensure!(
                bytes <= MAX_BYTES,
                "line {}: a cell in quotes is {}, or close its quote",
                first.number,
                over_limit()
            );
            split = self.splitter.feed(&line.bytes);
            later.push(line);
        }
        Ok(Some(match split {
            Split::Whole => Row::of_bytes(first.number, std::mem::take(&mut self.splitter.cells)),
            Split::TooWide => Row::bad(first.number, too_wide()),
            Split::StrayQuote => match self.read_to_end_of_cell(&first, &mut later)? {
                true => self.broken(&first, &later),
                false => self.broken_in_first_line(&first, later),
            },
            Split::InQuotes => self.broken_in_first_line(&first, later),
        }))
    }

    /// The lines of a cell with a stray quote inside must not become tickets. Adds them to `later`, and says whether
    /// the cell was seen to end before any other began.
    fn read_to_end_of_cell(&mut self, first: &Line, later: &mut Vec<Line>) -> Result<bool> {
        let delimiter = self.splitter.delimiter;
        let mut ended = match later.last() {
            _ if delimiter == b'\t' || first.number <= self.last_read_again => return Ok(false),
            Some(last) => first_edge_closes(&last.bytes, delimiter),
            None if memchr::memchr_iter(b'"', &first.bytes).count() % 2 == 1 => None,
            None => return Ok(false),
        };
        let mut bytes = 0;
        while ended.is_none()
            && bytes <= MAX_BYTES
            && let Some(line) = self.line()?
        {
            (ended, bytes) = (first_edge_closes(&line.bytes, delimiter), bytes + line.bytes.len() + size_of::<Line>());
            later.push(line);
        }
        Ok(ended == Some(true))
    }

    fn broken_in_first_line(&mut self, first: &Line, mut later: Vec<Line>) -> Row {
        let fresh = later.split_off(later.partition_point(|line| line.number <= self.last_read_again));
        self.last_read_again = fresh.last().map_or(self.last_read_again, |line| line.number);
        self.again.extend(fresh);
        self.broken(first, &later)
    }

    /// The first line alone, with its quotes as plain characters, which is what they are in many a TSV.
    fn broken(&self, first: &Line, later: &[Line]) -> Row {
        let mut row = Row::of_bytes(first.number, self.splitter.ignoring_quotes(&first.bytes));
        if self.splitter.delimiter != b'\t' || !later.is_empty() {
            let extent = later.last().map(|line| format!(" in a row that runs to line {}", line.number));
            let extent = extent.unwrap_or_default();
            row.fault = Some(format!("a quote is not closed{extent}; close it, and double any quote inside a cell"));
            row.has_slipped = true;
        }
        row
    }
}

/// Whether the first quote that stands beside a delimiter or a line's end closes a cell, or opens one.
fn first_edge_closes(line: &[u8], delimiter: u8) -> Option<bool> {
    let is_edge = |side: Option<&u8>| side.is_none_or(|&byte| byte == delimiter);
    memchr::memchr_iter(b'"', line).find_map(|at| match (is_edge(line[..at].last()), is_edge(line.get(at + 1))) {
        (false, false) => None,
        (opens, closes) => Some(closes && !(opens && at > 0)),
    })
}

impl<R: BufRead> Iterator for Delimited<R> {
    type Item = Result<Row>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}

/// The cells of each of the first lines that are not blank, for a look at the header.
pub fn cells_by_line(bytes: &[u8], delimiter: u8) -> Vec<Vec<Value>> {
    let mut splitter = Splitter::new(delimiter);
    let cells = |line: Line| {
        splitter.start(&line.bytes);
        Row::of_bytes(line.number, std::mem::take(&mut splitter.cells)).cells
    };
    Lines::new(bytes).not_blank().flatten().take(MOST_ROWS_ABOVE + 1).map(cells).collect()
}

#[derive(PartialEq)]
enum Split {
    Whole,
    InQuotes,
    StrayQuote,
    TooWide,
}

struct Splitter {
    parser: csv_core::Reader,
    delimiter: u8,
    cells: Vec<Vec<u8>>,
    cell: Vec<u8>,
    /// The quotes that the current cell was written with so far; 0 unless it starts with one.
    quotes: usize,
    input: Vec<u8>,
    output: Vec<u8>,
}

impl Splitter {
    fn new(delimiter: u8) -> Self {
        let parser = csv_core::ReaderBuilder::new().delimiter(delimiter).build();
        Self { parser, delimiter, cells: vec![], cell: vec![], quotes: 0, input: vec![], output: vec![] }
    }

    fn start(&mut self, line: &[u8]) -> Split {
        self.parser.reset();
        self.cells.clear();
        self.cell.clear();
        self.quotes = 0;
        self.feed(line)
    }

    fn feed(&mut self, line: &[u8]) -> Split {
        let count = |bytes: &[u8]| memchr::memchr_iter(b'"', bytes).count();
        self.input.clear();
        self.input.extend(line.iter().chain(b"\n"));
        self.output.resize(self.input.len() + 1, 0);
        let mut rest = self.input.as_slice();
        while self.cells.len() <= MOST_COLUMNS {
            // A space may stand between a delimiter and a quote.
            let spaces = rest.iter().take_while(|&&byte| byte == b' ').count();
            let opens_quote = self.quotes == 0 && rest[spaces] == b'"';
            rest = &rest[if opens_quote { spaces } else { 0 }..];
            let (result, read, written) = self.parser.read_field(rest, &mut self.output);
            let as_written = rest.split_off(..read).unwrap_or_default();
            self.cell.extend(&self.output[..written]);
            if opens_quote || self.quotes > 0 {
                self.quotes += count(as_written);
            }
            let ReadFieldResult::Field { record_end } = result else { return Split::InQuotes };

            // A proper cell has a quote at each end, and two for each that it holds.
            let is_closed = || as_written[..read - 1].trim_ascii_end().ends_with(b"\"");
            if self.quotes > 0 && !(is_closed() && self.quotes == 2 + 2 * count(&self.cell)) {
                return Split::StrayQuote;
            }
            self.cells.push(std::mem::take(&mut self.cell));
            self.quotes = 0;
            if record_end {
                return Split::Whole;
            }
        }
        Split::TooWide
    }

    fn ignoring_quotes(&self, line: &[u8]) -> Vec<Vec<u8>> {
        line.splitn(MOST_COLUMNS, |&byte| byte == self.delimiter).map(<[u8]>::to_vec).collect()
    }
}
