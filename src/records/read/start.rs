//! The start of a file, looked at to tell its format and then put back.

use std::io::{self, BufRead, BufReader, Cursor, Read};
use std::path::Path;

use anyhow::{Result, ensure};

use super::delimited::{DELIMITERS, cells_by_line};
use super::reading::{Format, Reading};
use super::table::{MOST_ROWS_ABOVE, find_header};

const MOST_BYTES: usize = 256 << 10;
const CHUNK_BYTES: usize = 64 << 10;

/// Whether the next row may be long in coming, and the file cannot be read twice.
pub fn is_pipe(path: &Path) -> bool {
    let path = if path == "-" { Path::new("/dev/stdin") } else { path };
    path.metadata().is_ok_and(|file| !file.is_file() && !file.is_dir())
}

pub struct Start {
    bytes: Vec<u8>,
    /// `None` once it has ended.
    rest: Option<Box<dyn Read + Send>>,
}

impl Start {
    /// Waits for no more of a pipe than its first ticket needs.
    pub fn read(text: Box<dyn Read + Send>, is_pipe: bool) -> io::Result<Self> {
        let mut start = Self { bytes: Vec::new(), rest: Some(text) };
        let shows_format = |start: &Self| start.opens_array() || !matches!(start.lines().trim_ascii(), b"" | b"[");
        while !(is_pipe && shows_format(&start)) && start.read_more()? {}
        Ok(start)
    }

    fn read_more(&mut self) -> io::Result<bool> {
        let Some(rest) = self.rest.as_mut().filter(|_| self.bytes.len() < MOST_BYTES) else { return Ok(false) };
        let mut chunk = vec![0; CHUNK_BYTES];
        match rest.read(&mut chunk)? {
            0 => self.rest = None,
            length => self.bytes.extend(&chunk[..length]),
        }
        Ok(true)
    }

    /// As far as the end of the last whole line.
    fn lines(&self) -> &[u8] {
        let last_end = || memchr::memrchr2(b'\n', b'\r', &self.bytes).unwrap_or(0);
        if self.rest.is_none() { &self.bytes } else { &self.bytes[..last_end()] }
    }

    pub fn into_reader(self) -> impl BufRead + Send + use<> {
        let rest = self.rest.unwrap_or_else(|| Box::new(io::empty()));
        BufReader::with_capacity(CHUNK_BYTES, Cursor::new(self.bytes).chain(rest))
    }

    /// By the file's name where that tells, and otherwise by its start.
    pub fn format(&self, path: &Path, reading: &Reading) -> Result<Format> {
        let extension = path.extension().unwrap_or_default().to_string_lossy().to_lowercase();
        let is_zip = self.bytes.starts_with(b"PK\x03\x04");
        if reading.format == Some(Format::Xlsx) || is_zip || matches!(&*extension, "xlsx" | "xlsm" | "xls") {
            return Ok(reading.format.unwrap_or(Format::Xlsx));
        }
        ensure!(
            self.bytes.iter().take(10).filter(|&&byte| byte == 0).count() < 2,
            "this is not text; unpack it, or save it as CSV or xlsx; for UTF-16 with no byte-order mark, add \
             --encoding utf-16le"
        );
        Ok(reading.format.unwrap_or_else(|| match &*extension {
            "csv" => Format::Csv,
            "tsv" | "tab" => Format::Tsv,
            "json" | "jsonl" | "ndjson" => Format::Json,
            _ if self.looks_like_json() => Format::Json,
            _ if reading.named_columns().next().is_some() || self.looks_like_a_table(reading) => Format::Csv,
            _ => Format::Text,
        }))
    }

    /// The second line counts too, so that JSON Lines can start with a bad row.
    fn looks_like_json(&self) -> bool {
        let mut lines = self.bytes.trim_ascii_start().split(|&byte| byte == b'\n').take(2);
        self.opens_array() || self.is_indented() || lines.any(|line| opens(line, b"{", b"\"}"))
    }

    pub fn opens_array(&self) -> bool {
        opens(&self.bytes, b"[", b"{\"]")
    }

    /// Whether objects are spread over lines.
    pub fn is_indented(&self) -> bool {
        self.lines().trim_ascii_start().split(|byte| b"\r\n".contains(byte)).next() == Some(b"{")
    }

    /// Prose puts a space after its commas. A header does not, unless it has several names that are known.
    fn looks_like_a_table(&self, reading: &Reading) -> bool {
        DELIMITERS.into_iter().any(|delimiter| {
            let rows = cells_by_line(self.lines(), delimiter);
            let is_tight =
                |line: &&[u8]| line.contains(&delimiter) && !line.windows(2).any(|two| two == [delimiter, b' ']);
            let lines = self.lines().split(|byte| b"\r\n".contains(byte)).filter(|line| !line.trim_ascii().is_empty());
            let tight: Vec<bool> = lines.take(rows.len()).map(|line| is_tight(&line)).collect();
            match find_header(&rows, reading) {
                Some(header) => header.known > 1 || tight[header.row] || (header.row, header.width) == (0, 1),
                None => rows.len() > 1 && tight[0] && rows.iter().all(|row| row.len() == rows[0].len()),
            }
        })
    }

    /// The delimiter under which a line is most like a header; of equals, `usual`. Beside it, that line's known names.
    pub fn delimiter(&mut self, usual: u8, reading: &Reading) -> io::Result<(u8, usize)> {
        loop {
            let merit = |delimiter: &u8| {
                let rows = cells_by_line(self.lines(), *delimiter);
                let header = find_header(&rows, reading);
                let is_settled = header.map_or(rows.len() > MOST_ROWS_ABOVE, |header| header.row + 1 < rows.len());
                let width = header.map_or_else(|| rows.iter().map(Vec::len).sum(), |header| header.width);
                (header.map(|header| header.known), width, *delimiter == usual, is_settled)
            };
            let best = DELIMITERS.into_iter().max_by_key(merit).unwrap_or(usual);
            let (known, .., is_settled) = merit(&best);
            if is_settled || !self.read_more()? {
                return Ok((best, known.unwrap_or(0)));
            }
        }
    }
}

/// Whether the first thing after white space is `bracket`, and the second one of `next`.
fn opens(bytes: &[u8], bracket: &[u8], next: &[u8]) -> bool {
    let inside = bytes.trim_ascii_start().strip_prefix(bracket).and_then(|rest| rest.trim_ascii_start().first());
    inside.is_some_and(|byte| next.contains(byte))
}
