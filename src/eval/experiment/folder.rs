//! A run's folder. Only files that a run wrote are ever replaced, and those of a finished run only when asked.

use std::fs::{self, File, TryLockError};
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail, ensure};
use clap::ValueEnum;

use super::manifest::PROGRAM;
use super::{Event, name_of};
use crate::records::read_json;
use crate::task::Decode;

pub const MANIFEST: &str = "manifest.json";
pub const TEST_TICKETS: &str = "test-tickets.jsonl";
pub const SUMMARY: &str = "summary.json";
pub const REPORT: &str = "report.html";

/// There from a run's start to its end, and locked while the run is alive.
const UNFINISHED: &str = "trieage-unfinished";
const DEFAULT_PARENT: &str = "runs";

pub fn test_rows(mode: Decode) -> String {
    format!("{}.jsonl", name_of(mode))
}

pub fn development_rows(mode: Decode) -> String {
    format!("development-{}", test_rows(mode))
}

/// The files in `folder` that have a name that a run writes.
fn run_files(folder: &Path) -> Vec<PathBuf> {
    let rows = Decode::value_variants().iter().flat_map(|&mode| [development_rows(mode), test_rows(mode)]);
    let names = rows.chain([REPORT, SUMMARY, TEST_TICKETS, MANIFEST].map(String::from));
    names.map(|name| folder.join(name)).filter(|path| path.symlink_metadata().is_ok()).collect()
}

/// Refuses a folder in which a run would destroy something.
pub fn check(folder: &Path, overwrite: bool) -> Result<()> {
    let name = folder.display();
    ensure!(folder.is_dir() || !folder.exists(), "{name} is a file; give --out a folder");
    if let Some(file) = run_files(folder).first()
        && !folder.join(UNFINISHED).exists()
    {
        let is_run = read_json(&folder.join(MANIFEST)).is_ok_and(|manifest| manifest["program"] == PROGRAM);
        ensure!(
            is_run,
            "{} is no part of a run, and a run would replace it; give --out another folder",
            file.display()
        );
        ensure!(overwrite, "{name} holds a finished run; give --out another folder, or add --overwrite");
    }
    Ok(())
}

pub struct RunFolder {
    path: PathBuf,
    lock: File,
}

/// A file that is written as its rows arrive, with no buffer that a crash could lose.
pub struct OpenFile {
    path: PathBuf,
    file: File,
}

impl RunFolder {
    /// Takes `out`, or a new folder, for a run that starts now. An earlier run's files are removed, so that two never mix.
    pub fn claim(out: Option<&Path>, overwrite: bool, tell: &dyn Fn(Event)) -> Result<Self> {
        let path = out.map_or_else(new_folder, |out| check(out, overwrite).map(|()| out.to_owned()))?;
        let (name, marker) = (path.display(), path.join(UNFINISHED));
        let was_unfinished = marker.exists();
        let lock = fs::create_dir_all(&path).and_then(|()| File::create(&marker));
        let lock = lock.with_context(|| format!("cannot write in {name}; give --out another folder"))?;
        // Any other error is a file system with no locks, which is no reason to refuse a run.
        if let Err(TryLockError::WouldBlock) = lock.try_lock() {
            bail!("another experiment is running in {name}; give --out another folder");
        }
        if was_unfinished {
            tell(Event::Note(format!("{name} holds an unfinished run, which starts again from the beginning")));
        }
        for file in run_files(&path) {
            fs::remove_file(&file).with_context(|| format!("cannot replace {}", file.display()))?;
        }
        Ok(Self { path, lock })
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    pub fn create(&self, name: &str) -> Result<OpenFile> {
        let path = self.path.join(name);
        Ok(OpenFile { file: File::create_new(&path).with_context(|| cannot_write(&path))?, path })
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        self.create(name)?.append(text)
    }

    pub fn finish(self) -> Result<()> {
        let marker = self.path.join(UNFINISHED);
        fs::remove_file(&marker).with_context(|| format!("cannot remove {}", marker.display()))?;
        drop(self.lock);
        Ok(())
    }
}

impl OpenFile {
    pub fn append(&mut self, text: &str) -> Result<()> {
        self.file.write_all(text.as_bytes()).with_context(|| cannot_write(&self.path))
    }
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// The first of `runs/001`, `runs/002`, … that this process gets to create.
fn new_folder() -> Result<PathBuf> {
    let failed = || format!("cannot make a folder under {DEFAULT_PARENT}/; name one with --out");
    fs::create_dir_all(DEFAULT_PARENT).with_context(failed)?;
    let mut number = 1;
    loop {
        let path = Path::new(DEFAULT_PARENT).join(format!("{number:03}"));
        match fs::create_dir(&path) {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => number += 1,
            created => return created.map(|()| path).with_context(failed),
        }
    }
}
