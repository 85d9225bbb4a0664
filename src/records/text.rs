//! Bytes to text, and text to something safe to show.

use std::borrow::Cow;
use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use anyhow::{Context, Result, anyhow, ensure};
use encoding_rs::Encoding;
use encoding_rs_io::DecodeReaderBytesBuilder;
use icu_normalizer::ComposingNormalizerBorrowed;
use serde_json::Value;
use sha2::{Digest, Sha256};

/// The most that is held at once: one row of a stream, or a whole schema, prompt or task file.
pub(super) const MAX_BYTES: usize = 16 << 20;

/// Opens a file, or standard input for `-`.
pub(super) fn open_bytes(path: &Path) -> Result<Box<dyn Read + Send>> {
    if path == "-" {
        return Ok(Box::new(io::stdin()));
    }
    Ok(Box::new(File::open(path).with_context(|| format!("cannot open {}", path.display()))?))
}

/// Turns `encoding`, or the one that a byte-order mark names, into UTF-8. With neither, bytes pass unchanged, so that
/// the reader can refuse what is not UTF-8.
pub(super) fn open_text(path: &Path, encoding: Option<&'static Encoding>) -> Result<Box<dyn Read + Send>> {
    let mut decoder = DecodeReaderBytesBuilder::new();
    decoder.encoding(encoding).utf8_passthru(encoding.is_none()).bom_override(true).strip_bom(true);
    Ok(Box::new(decoder.build(open_bytes(path)?)))
}

/// Reads a whole schema, prompt or task file. Its line ends become `\n`, since a model tells them apart.
pub fn read_text(path: &Path) -> Result<String> {
    let (name, mut bytes) = (path.display(), Vec::new());
    let mut reader = open_text(path, None)?.take(MAX_BYTES as u64 + 1);
    reader.read_to_end(&mut bytes).with_context(|| format!("cannot read {name}"))?;
    ensure!(bytes.len() <= MAX_BYTES, "{name} is over the limit of {} MiB; is it the right file?", MAX_BYTES >> 20);
    String::from_utf8(bytes).map(|text| text.replace("\r\n", "\n").replace('\r', "\n")).map_err(|error| {
        let valid = &error.as_bytes()[..error.utf8_error().valid_up_to()];
        anyhow!("{name}: line {}: not UTF-8; save the file as UTF-8", valid.split(|&byte| byte == b'\n').count())
    })
}

/// Names a ticket's text without revealing it: the first 16 hex digits of its SHA-256.
pub fn text_hash(text: &str) -> String {
    hex::encode(&Sha256::digest(text)[..8])
}

/// The text on one line, with everything that a terminal would obey spelled out as an escape.
pub fn printable(text: &str) -> Cow<'_, str> {
    escaped(text, |c| c.escape_default().to_string())
}

pub(super) fn escaped(text: &str, escape: fn(char) -> String) -> Cow<'_, str> {
    // The ranges are the line and paragraph separators and the marks that reorder text.
    let obeyed = |c: char| c.is_control() || matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
    if !text.contains(obeyed) {
        return Cow::Borrowed(text);
    }
    let mut shown = String::with_capacity(text.len());
    for c in text.chars() {
        if obeyed(c) { shown.push_str(&escape(c)) } else { shown.push(c) }
    }
    Cow::Owned(shown)
}

/// The printable start of a text, `…` marking a cut after `chars` characters.
pub fn excerpt(text: &str, chars: usize) -> String {
    match text.char_indices().nth(chars) {
        Some((end, _)) => format!("{}…", printable(&text[..end])),
        None => printable(text).into_owned(),
    }
}

/// A string without its quotes, and any other value as JSON.
pub fn plain(value: &Value) -> String {
    value.as_str().map_or_else(|| value.to_string(), str::to_owned)
}

/// What is left of a name or a label when letter case, spacing and the ways to write one character do not count.
pub fn folded(text: &str) -> String {
    let text = ComposingNormalizerBorrowed::new_nfkc().normalize(text).to_lowercase();
    text.split_whitespace().collect::<Vec<_>>().join(" ")
}
