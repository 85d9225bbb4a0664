//! What a user can say about a file of tickets. Whatever is left unsaid is found from the file.

use anyhow::{Result, bail, ensure};
use encoding_rs::Encoding;

use super::names::{key, listed};

#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Format {
    /// A table with commas, semicolons, tabs or bars between its cells
    Csv,
    /// The same, with tabs first
    Tsv,
    /// An Excel workbook
    Xlsx,
    /// JSON Lines, or one JSON array
    #[value(alias = "jsonl")]
    Json,
    /// One ticket a line
    Text,
}

#[derive(Clone, Debug, Default)]
pub struct Reading {
    pub format: Option<Format>,
    /// For a file that is not UTF-8 and has no byte-order mark.
    pub encoding: Option<&'static Encoding>,
    pub sheet: Option<String>,
    /// Joined in this order.
    pub text_columns: Vec<String>,
    pub id_column: Option<String>,
    /// Fields whose labels are wanted, each with its column unless that has the field's name.
    pub labels: Vec<(String, Option<String>)>,
    /// Labels can be scored without their texts.
    pub text_is_optional: bool,
}

impl Reading {
    /// Reads labels too, for a task's `fields`. Each of `columns` is `COLUMN` or `FIELD=COLUMN`; with no `fields`,
    /// they name the fields.
    pub fn with_labels<'a>(self, fields: impl IntoIterator<Item = &'a String>, columns: &[String]) -> Result<Self> {
        let fields: Vec<String> = fields.into_iter().cloned().collect();
        let mut labels: Vec<_> = fields.iter().map(|field| (field.clone(), None)).collect();
        for given in columns {
            let (name, column) = given.split_once('=').unwrap_or((given, given));
            let exact = labels.iter().position(|(field, _)| field == name);
            let place = match exact.or_else(|| labels.iter().position(|(field, _)| key(field) == key(name))) {
                Some(place) => place,
                None if fields.len() == 1 && name == given => 0,
                None if fields.is_empty() => {
                    labels.push((name.trim().to_owned(), None));
                    labels.len() - 1
                }
                None => {
                    bail!("--label-column {given:?} names none of the fields {}; use FIELD=COLUMN", listed(&fields))
                }
            };
            let (field, chosen) = &mut labels[place];
            ensure!(chosen.replace(column.to_owned()).is_none(), "--label-column gives {field:?} twice; keep one");
        }
        Ok(Self { labels, ..self })
    }

    /// Every column that was asked for by name, beside the option that did so.
    pub(super) fn named_columns(&self) -> impl Iterator<Item = (&'static str, &String)> {
        let texts = self.text_columns.iter().map(|name| ("--text-column", name));
        let labels = self.labels.iter().flat_map(|(_, column)| column).map(|name| ("--label-column", name));
        texts.chain(self.id_column.iter().map(|name| ("--id-column", name))).chain(labels)
    }
}
