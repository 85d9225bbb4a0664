//! Where `classify` writes: a file, JSON Lines to a pipe, or a table on a terminal.

use std::io::{IsTerminal, Write, stdout};

use anyhow::Result;
use trieage::records::{ResultRow, ResultsFile, Row, excerpt, json_line, plain, printable};
use trieage::task::Task;

const ID_WIDTH: usize = 10;
const WIDEST_VALUE: usize = 30;

pub enum Results {
    Pipe,
    File(ResultsFile),
    /// Rows appear as they are ready, so each field's column is as wide as the schema says that it can get.
    Terminal {
        columns: Vec<(String, usize)>,
        started: bool,
    },
}

/// The answer's top-level keys, each of which gets a column.
pub fn answer_keys(task: &Task) -> Vec<String> {
    task.properties.iter().map(|property| property.name.clone()).collect()
}

impl Results {
    pub fn standard_output(task: &Task) -> Self {
        if !stdout().is_terminal() || task.properties.is_empty() {
            return Self::Pipe;
        }
        let columns = answer_keys(task).into_iter().map(|key| {
            let width = task.fields.iter().find(|field| field.name == key).map_or(WIDEST_VALUE + 1, |field| {
                let texts = field.values.iter().map(plain).chain([key.clone()]);
                texts.map(|text| excerpt(&text, WIDEST_VALUE).chars().count()).fold(0, usize::max)
            });
            (key, width)
        });
        Self::Terminal { columns: columns.collect(), started: false }
    }

    pub fn write(&mut self, input: &Row, row: &ResultRow) -> Result<()> {
        match self {
            Self::Pipe => Ok(stdout().write_all(json_line(row)?.as_bytes())?),
            Self::File(file) => file.write(input, row),
            Self::Terminal { columns, started } => {
                if !std::mem::replace(started, true) {
                    table_line(columns, "id", str::to_owned, "action")?;
                }
                let value = |field: &str| row.output.as_ref().map_or("-".into(), |output| plain(&output[field]));
                let confidence = row.confidence.map(|confidence| format!("{:.0}% confident", 100.0 * confidence));
                let shortened = row.shortened.map(|tokens| format!("shortened from {} tokens", tokens.from));
                let notes = row.message.clone().or(confidence).into_iter().chain(shortened);
                let notes: String = notes.map(|note| format!("  {note}")).collect();
                table_line(columns, &plain(&row.id), value, &format!("{}{notes}", row.action))
            }
        }
    }

    pub fn finish(self) -> Result<()> {
        match self {
            Self::File(file) => file.finish(),
            Self::Pipe | Self::Terminal { .. } => Ok(()),
        }
    }
}

fn table_line(columns: &[(String, usize)], id: &str, cell: impl Fn(&str) -> String, last: &str) -> Result<()> {
    let cells = columns.iter().map(|(field, width)| format!("{:width$}  ", excerpt(&cell(field), WIDEST_VALUE)));
    Ok(writeln!(stdout(), "{:ID_WIDTH$}  {}{}", printable(id), cells.collect::<String>(), printable(last))?)
}
