//! Runs the real `trieage` binary in a fresh folder, as a user would.

use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result};
use assert_cmd::Command;
use serde_json::Value;
use tempfile::TempDir;

/// A working folder that lasts as long as this value.
pub struct Folder(TempDir);

impl Folder {
    pub fn new() -> Result<Folder> {
        Ok(Folder(TempDir::new()?))
    }

    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.0.path().join(name)
    }

    /// Writes a file, and the folders above it.
    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> Result<PathBuf> {
        let path = self.path(name);
        fs::create_dir_all(path.parent().context("a file has a folder")?)?;
        fs::write(&path, contents)?;
        Ok(path)
    }

    /// Writes JSON Lines.
    pub fn write_rows(&self, name: &str, rows: &[Value]) -> Result<PathBuf> {
        self.write(name, rows.iter().map(|row| format!("{row}\n")).collect::<String>())
    }

    /// The binary, ready for more arguments, an environment or standard input; then give it to [`Run::of`].
    pub fn command(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_trieage"));
        command
            .current_dir(self.0.path())
            .env_remove("TRIEAGE_MODEL")
            .env("TRIEAGE_CACHE", self.path(".cache"))
            .args(args);
        command
    }

    pub fn run(&self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Result<Run> {
        Run::of(&mut self.command(args))
    }
}

/// What a finished command left behind.
#[derive(Debug)]
pub struct Run {
    /// `None` if a signal ended it.
    pub status: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Run {
    pub fn of(command: &mut Command) -> Result<Run> {
        let output = command.output()?;
        let (stdout, stderr) = (String::from_utf8(output.stdout)?, String::from_utf8(output.stderr)?);
        Ok(Run { status: output.status.code(), stdout, stderr })
    }

    #[track_caller]
    pub fn exits_with(self, status: i32) -> Run {
        assert_eq!(self.status, Some(status), "exit status; standard error was:\n{}", self.stderr);
        self
    }

    /// Asserts exit status 1 and a last line of standard error that is an error with all these words.
    #[track_caller]
    pub fn fails_saying(self, words: &[&str]) {
        let stderr = self.exits_with(1).stderr;
        let line = stderr.lines().last().unwrap_or_default();
        assert!(line.starts_with("error: "), "want a one-line error, got:\n{stderr}");
        assert!(words.iter().all(|word| line.contains(word)), "want {words:?} in: {line}");
    }

    /// Standard output as one JSON document.
    pub fn json(&self) -> Result<Value> {
        serde_json::from_str(&self.stdout).with_context(|| format!("not JSON: {}", self.stdout))
    }

    /// Standard output as JSON Lines.
    pub fn rows(&self) -> Result<Vec<Value>> {
        let parse = |line| serde_json::from_str(line).with_context(|| format!("not JSON: {line}"));
        self.stdout.lines().map(parse).collect()
    }
}
