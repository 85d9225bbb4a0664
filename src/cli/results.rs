//! Where `classify` writes: JSON Lines to a file or a pipe, and a table on a terminal.

use std::fs::File;
use std::io::{IsTerminal, Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use trieage::records::{ResultRow, excerpt, plain, printable};
use trieage::task::Task;

const ID_WIDTH: usize = 10;
const WIDEST_VALUE: usize = 30;

pub enum Results {
    Pipe,
    /// Opened at the first row, so that a run that cannot start leaves no file and spoils none.
    File {
        path: PathBuf,
        file: Option<File>,
    },
    /// Rows appear as they are ready, so each field's column is as wide as the schema says that it can get.
    Terminal {
        columns: Vec<(String, usize)>,
        started: bool,
    },
}

impl Results {
    pub fn new(output: Option<PathBuf>, overwrite: bool, input: Option<&Path>, task: &Task) -> Result<Self> {
        if let Some(path) = output {
            let name = path.display();
            let is_input = input.is_some_and(|input| is_same_file(input, &path));
            ensure!(!is_input, "{name} is the input; write the results to another file");
            ensure!(overwrite || !path.is_file(), "{name} exists; name another file, or add --overwrite");
            return Ok(Self::File { path, file: None });
        }
        if !stdout().is_terminal() {
            return Ok(Self::Pipe);
        }
        let columns = task.fields.iter().map(|field| {
            let texts = field.values.iter().map(plain).chain([field.name.clone()]);
            let width = texts.map(|text| excerpt(&text, WIDEST_VALUE).chars().count()).max();
            (field.name.clone(), width.unwrap_or_default())
        });
        Ok(Self::Terminal { columns: columns.collect(), started: false })
    }

    /// Each row is written whole and at once, so whatever stops the run, finished rows survive.
    pub fn write(&mut self, row: &ResultRow) -> Result<()> {
        let json_line = || serde_json::to_string(row).map(|json| json + "\n");
        match self {
            Self::Pipe => Ok(stdout().write_all(json_line()?.as_bytes())?),
            Self::File { path, file } => append(path, file, &json_line()?),
            Self::Terminal { columns, started } => {
                if !std::mem::replace(started, true) {
                    table_line(columns, "id", str::to_owned, "action")?;
                }
                let value = |field: &str| row.output.as_ref().map_or("-".into(), |output| plain(&output[field]));
                let confidence = row.confidence.map(|confidence| format!("{:.0}% confident", 100.0 * confidence));
                let note = row.message.clone().or(confidence).map(|note| format!("  {note}")).unwrap_or_default();
                table_line(columns, &plain(&row.id), value, &format!("{}{note}", row.action))
            }
        }
    }

    /// An input with no tickets still gives its file, empty.
    pub fn finish(mut self) -> Result<()> {
        match &mut self {
            Self::File { path, file } => append(path, file, ""),
            Self::Pipe | Self::Terminal { .. } => Ok(()),
        }
    }
}

fn is_same_file(input: &Path, output: &Path) -> bool {
    let input = if input == "-" { same_file::Handle::stdin() } else { same_file::Handle::from_path(input) };
    output.is_file() && input.is_ok_and(|input| same_file::Handle::from_path(output).is_ok_and(|file| file == input))
}

fn append(path: &Path, file: &mut Option<File>, text: &str) -> Result<()> {
    let opened = file.take().map_or_else(|| File::create(path), Ok);
    let written = opened.and_then(|opened| file.insert(opened).write_all(text.as_bytes()));
    written.with_context(|| format!("cannot write {}", path.display()))
}

fn table_line(columns: &[(String, usize)], id: &str, cell: impl Fn(&str) -> String, last: &str) -> Result<()> {
    let cells = columns.iter().map(|(field, width)| format!("{:width$}  ", excerpt(&cell(field), WIDEST_VALUE)));
    Ok(writeln!(stdout(), "{:ID_WIDTH$}  {}{}", printable(id), cells.collect::<String>(), printable(last))?)
}
