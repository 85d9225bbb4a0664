//! Files in and out, as a support team has them. `tests/fixtures/exports.py` writes the samples.

mod bad_rows;
mod columns;
mod forms;
mod limits;
mod pipes;
mod resume;
mod sheets;

use std::path::Path;

use anyhow::Result;
use assert_cmd::Command;
use serde_json::{Value, json};
use trieage::records::{Ticket, read_tickets};

use crate::support::binary::{Folder, Run};
use crate::support::models::fixture;

tests!(;
    bad_rows::trials(), columns::trials(), forms::trials(), limits::trials(), pipes::trials(), resume::trials(),
    sheets::trials(),
);

const SCHEMA: [&str; 2] = ["--schema", "schema.json"];

fn sample(name: &str) -> String {
    fixture(&format!("exports/{name}"))
}

/// A folder with the samples' schema.
fn folder() -> Result<Folder> {
    let fields = json!({"category": {"enum": ["billing", "café", "delivery"]}, "urgent": {"type": "boolean"}});
    let folder = Folder::new()?;
    folder.write(
        "schema.json",
        json!({"type": "object", "properties": fields, "required": ["category", "urgent"]}).to_string(),
    )?;
    Ok(folder)
}

/// The binary on the CPU with the tiny model, for a test that talks to it while it runs.
fn process(folder: &Folder, args: &[&str]) -> std::process::Command {
    let mut command = std::process::Command::new(env!("CARGO_BIN_EXE_trieage"));
    command.current_dir(folder.path("")).env("TRIEAGE_MODEL", fixture("tiny-qwen2"));
    command.env("TRIEAGE_CACHE", folder.path(".cache")).args(args).args(["--device", "cpu"]);
    command
}

fn run(folder: &Folder, args: &[&str]) -> Result<Run> {
    Run::of(&mut Command::from_std(process(folder, args)))
}

fn classify(folder: &Folder, file: &str, more: &[&str]) -> Result<Run> {
    run(folder, &[&["classify", file], &SCHEMA[..], more].concat())
}

fn classify_piped(folder: &Folder, bytes: impl Into<Vec<u8>>, more: &[&str]) -> Result<Run> {
    Run::of(Command::from_std(process(folder, &["classify", "-"])).args(SCHEMA).args(more).write_stdin(bytes))
}

/// Runs the binary after a line of shell, such as one that sets a limit.
fn run_after(folder: &Folder, shell: &str, args: &[&str]) -> Result<Run> {
    let inner = process(folder, args);
    let mut command = Command::new("bash");
    command.args(["-c", &format!("{shell}; exec \"$@\""), "bash"]).arg(inner.get_program()).args(inner.get_args());
    Run::of(
        command.current_dir(folder.path("")).envs(inner.get_envs().filter_map(|(name, value)| Some((name, value?)))),
    )
}

fn tickets(name: &str, contents: impl AsRef<[u8]>) -> Result<Vec<Ticket>> {
    read_tickets(&Folder::new()?.write(name, contents)?)?.collect()
}

fn column(rows: &[Value], key: &str) -> Value {
    rows.iter().map(|row| row[key].clone()).collect()
}

/// A written sheet with its header, as the `csv` crate reads it.
fn cells(path: &Path, delimiter: u8) -> Result<Vec<Vec<String>>> {
    let rows = csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).from_path(path)?;
    Ok(rows.into_deserialize().collect::<Result<_, _>>()?)
}
