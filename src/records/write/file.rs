//! A file of results. Each row is written whole and at once, so whatever stops the run, finished rows survive.

use std::fs::{File, OpenOptions, TryLockError};
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};

use super::job::Job;
use super::kept::{kept_lines, kept_rows};
use super::sheet::Sheet;
use crate::records::json::json_line;
use crate::records::read::{Entry, Row, Tickets};
use crate::records::result::ResultRow;

#[derive(Clone, Copy, PartialEq)]
pub enum IfExists {
    Refuse,
    Overwrite,
    Resume,
}

pub struct ResultsFile {
    path: PathBuf,
    if_exists: IfExists,
    /// `None` for JSON Lines.
    sheet: Option<Sheet>,
    job: Job,
    /// Opened at the first row, so that a run that cannot start leaves no file and spoils none.
    file: Option<File>,
}

impl ResultsFile {
    /// Checks the place, and touches nothing. None of `inputs` is ever replaced.
    pub fn at(path: PathBuf, inputs: &[&Path], if_exists: IfExists) -> Result<Self> {
        let name = path.display();
        ensure!(
            !inputs.iter().any(|input| is_same_file(input, &path)),
            "{name} is the input; write the results to another file"
        );
        ensure!(
            if_exists != IfExists::Refuse || !path.is_file(),
            "{name} exists; name another file, or add --overwrite to replace it or --resume to finish it"
        );
        ensure!(
            !matches!(&*extension(&path), "xlsx" | "xls" | "ods"),
            "{name}: workbooks are not written; name a .csv file, which opens in a spreadsheet"
        );
        let has_folder = path.parent().is_some_and(|folder| folder.is_empty() || folder.is_dir());
        ensure!(has_folder && !path.is_dir(), "cannot write {name}; name a file in a folder that exists");
        Ok(Self { path, if_exists, sheet: None, job: Job::default(), file: None })
    }

    /// Sets what will be written. `fields` are the answer's, each of which gets a column in a sheet. When resuming, it
    /// takes the tickets that have been answered off `tickets`, and shows each to `keep` with its result.
    pub fn begin(
        &mut self,
        job: Job,
        tickets: &mut Tickets,
        fields: Vec<String>,
        keep: impl FnMut(&Entry, &ResultRow),
    ) -> Result<()> {
        let delimiter = match &*extension(&self.path) {
            "csv" => Some(tickets.rows.delimiter.filter(|&delimiter| delimiter == b';').unwrap_or(b',')),
            "tsv" => Some(b'\t'),
            _ => None,
        };
        self.sheet = delimiter.map(|delimiter| Sheet::new(tickets.rows.columns.clone(), fields, delimiter));
        self.job = job;
        if self.if_exists != IfExists::Resume
            || !self.path.metadata().is_ok_and(|file| file.is_file() && file.len() > 0)
        {
            return Ok(());
        }
        let file = self.locked()?;
        let length = self.job.check_beside(&self.path).and_then(|()| match &self.sheet {
            Some(sheet) => kept_rows(&self.path, sheet, &mut || tickets.next(), keep),
            None => kept_lines(&self.path, &mut || tickets.next(), keep),
        });
        match length {
            // Not even the header is whole.
            Ok(0) => {}
            Ok(length) => self.file.insert(file).set_len(length)?,
            Err(cause) => bail!("cannot resume {}: {cause:#}; use --overwrite to start again", self.path.display()),
        }
        Ok(())
    }

    pub fn write(&mut self, row: &Row, result: &ResultRow) -> Result<()> {
        let line = match &self.sheet {
            Some(sheet) => sheet.line(row, result)?,
            None => json_line(result)?.into_bytes(),
        };
        self.opened()?.write_all(&line).map_err(|error| self.stopped(error))
    }

    /// An input with no tickets still gives its file. Some disks report that they are full only now.
    pub fn finish(mut self) -> Result<()> {
        let file = self.opened()?;
        let synced = if file.metadata()?.is_file() { file.sync_all() } else { Ok(()) };
        synced.map_err(|error| self.stopped(error))
    }

    fn opened(&mut self) -> Result<&mut File> {
        let file = self.file.take().map_or_else(|| self.start(), Ok)?;
        Ok(self.file.insert(file))
    }

    /// The old rows go before the new job is noted, so that no stop leaves the one beside the other.
    fn start(&self) -> Result<File> {
        let mut file = self.locked()?;
        if file.metadata()?.is_file() {
            file.set_len(0)?;
            self.job.save_beside(&self.path)?;
        }
        let header = self.sheet.as_ref().map(Sheet::header).transpose()?.unwrap_or_default();
        file.write_all(&header).map_err(|error| self.stopped(error))?;
        Ok(file)
    }

    /// Two runs on one file would double its rows.
    fn locked(&self) -> Result<File> {
        let (name, is_device) = (self.path.display(), self.path.exists() && !self.path.is_file());
        let must_be_new = self.if_exists == IfExists::Refuse && !is_device;
        let file = OpenOptions::new().append(true).create(true).create_new(must_be_new).open(&self.path);
        let file = file.with_context(|| format!("cannot write {name}"))?;
        let is_taken = !is_device && matches!(file.try_lock(), Err(TryLockError::WouldBlock));
        ensure!(!is_taken, "another run is writing {name}; wait for it, or stop it");
        Ok(file)
    }

    fn stopped(&self, cause: std::io::Error) -> anyhow::Error {
        let name = self.path.display();
        anyhow::Error::new(cause).context(format!(
            "cannot write {name}; its whole rows are kept, and --resume finishes it once this is mended"
        ))
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn is_same_file(input: &Path, output: &Path) -> bool {
    // Opening a named pipe would wait for its other end.
    let input = || {
        if input == "-" {
            same_file::Handle::stdin().ok()
        } else {
            input.is_file().then(|| same_file::Handle::from_path(input).ok())?
        }
    };
    output.is_file()
        && input().is_some_and(|input| same_file::Handle::from_path(output).is_ok_and(|file| file == input))
}
