//! The options that say how to read a file of tickets.

use anyhow::{Context, Result};
use encoding_rs::Encoding;
use trieage::records::{Format, Reading, Ticket};

use super::say;

/// Bad rows that are named one by one.
const MOST_SHOWN: usize = 10;

#[derive(clap::Args)]
#[command(next_help_heading = "Reading the tickets")]
pub struct FileArgs {
    /// The text's column or key; give it again to join several [default: a subject and a description, by their usual
    /// names]
    #[arg(long, value_name = "NAME")]
    text_column: Vec<String>,

    /// The id's column or key [default: by its usual names, else the row's number]
    #[arg(long, value_name = "NAME")]
    id_column: Option<String>,

    /// The workbook's sheet [default: the only one with tickets]
    #[arg(long, value_name = "NAME")]
    sheet: Option<String>,

    /// Such as windows-1252 or shift_jis [default: UTF-8, or what a byte-order mark says]
    #[arg(long, value_name = "NAME", value_parser = encoding)]
    encoding: Option<&'static Encoding>,

    /// The kind of file [default: by its name, else by its start]
    #[arg(long, value_enum)]
    format: Option<Format>,
}

fn encoding(name: &str) -> Result<&'static Encoding> {
    Encoding::for_label_no_replacement(name.as_bytes())
        .context("try windows-1252, iso-8859-2, shift_jis, gbk or utf-16le")
}

impl From<FileArgs> for Reading {
    fn from(FileArgs { text_column, id_column, sheet, encoding, format }: FileArgs) -> Self {
        Self { text_columns: text_column, id_column, sheet, encoding, format, ..Self::default() }
    }
}

/// Takes the rows that cannot be used out of `tickets`, and says why for each.
pub fn leave_out_bad_rows(tickets: &mut Vec<Ticket>, needs_text: bool) {
    let is_bad = |ticket: &mut Ticket| ticket.text.is_err() && (needs_text || ticket.label.is_none());
    let causes: Vec<String> = tickets.extract_if(.., is_bad).filter_map(|ticket| ticket.text.err()).collect();
    for cause in causes.iter().take(MOST_SHOWN) {
        say(format_args!("warning: left out {cause}"));
    }
    if causes.len() > MOST_SHOWN {
        say(format_args!("warning: left out {} more bad rows", causes.len() - MOST_SHOWN));
    }
}
