//! Numbered lines, whether they end as on Unix, Windows or an old Mac, in bounded memory.

use std::io::{self, BufRead};

use crate::records::text::MAX_BYTES;

pub struct Line {
    pub number: usize,
    /// Without the line's end, and cut one byte past the limit.
    pub bytes: Vec<u8>,
}

impl Line {
    pub fn is_blank(&self) -> bool {
        self.bytes.len() <= MAX_BYTES && self.bytes.trim_ascii().is_empty()
    }
}

pub struct Lines<R> {
    reader: R,
    number: usize,
    /// A line is handed on at its CR, since a pipe may be slow to say whether an LF follows.
    after_return: bool,
}

impl<R: BufRead> Lines<R> {
    pub fn new(reader: R) -> Self {
        Self { reader, number: 0, after_return: false }
    }

    pub fn not_blank(self) -> impl Iterator<Item = io::Result<Line>> {
        self.filter(|line| !line.as_ref().is_ok_and(Line::is_blank))
    }

    fn read(&mut self) -> io::Result<Option<Line>> {
        if std::mem::take(&mut self.after_return) && self.reader.fill_buf()?.starts_with(b"\n") {
            self.reader.consume(1);
        }
        self.number += 1;
        let mut line = Line { number: self.number, bytes: Vec::new() };
        loop {
            let buffer = self.reader.fill_buf()?;
            if buffer.is_empty() {
                return Ok((!line.bytes.is_empty()).then_some(line));
            }
            let end = memchr::memchr2(b'\n', b'\r', buffer);
            let length = end.unwrap_or(buffer.len());
            line.bytes.extend(&buffer[..length.min(MAX_BYTES + 1 - line.bytes.len())]);
            self.after_return = buffer.get(length) == Some(&b'\r');
            self.reader.consume(length + usize::from(end.is_some()));
            if end.is_some() {
                return Ok(Some(line));
            }
        }
    }
}

impl<R: BufRead> Iterator for Lines<R> {
    type Item = io::Result<Line>;

    fn next(&mut self) -> Option<Self::Item> {
        self.read().transpose()
    }
}
