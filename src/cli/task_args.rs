//! The options that name a task.

use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::error::ErrorKind;
use trieage::records::read_text;
use trieage::task::{BUILT_IN, Task};

use super::constraint_args::read_schema;

use super::say;

#[derive(clap::Args)]
#[command(next_help_heading = "Task")]
pub struct TaskArgs {
    /// A built-in task (tickets, tickets-fr or analysis), or a task file
    #[arg(long, value_name = "NAME|FILE", conflicts_with_all = ["schema", "prompt"])]
    task: Option<String>,

    /// A JSON Schema for the answer, in place of a task
    #[arg(long, value_name = "FILE")]
    schema: Option<PathBuf>,

    /// The system prompt [default: written from the schema]
    #[arg(long, value_name = "FILE", requires = "schema")]
    prompt: Option<PathBuf>,
}

impl TaskArgs {
    /// The task, if one was named.
    pub fn given(&self) -> Result<Option<Task>> {
        let Some(path) = &self.schema else { return self.task.as_deref().map(Task::load).transpose() };
        let (schema, prompt) = (read_schema(path)?, self.prompt.as_deref().map(read_text).transpose()?);
        let name = path.file_stem().unwrap_or_default().to_string_lossy();
        let files: Vec<_> = self.schema.iter().chain(&self.prompt).cloned().collect();
        let names: Vec<_> = files.iter().map(|file| file.display().to_string()).collect();
        Ok(Some(Task { files, ..Task::from_schema(name, schema, prompt).context(names.join(" with "))? }))
    }

    /// The task that was named. Naming none is wrong usage, and exits as such.
    pub fn required(&self) -> Result<Task> {
        let usage = format!("a file needs a task; add --task {BUILT_IN}, --task FILE, --schema FILE or --head FILE\n");
        Ok(self.given()?.unwrap_or_else(|| clap::Error::raw(ErrorKind::MissingRequiredArgument, usage).exit()))
    }

    /// The task that was named, or else the built-in one, with a note that says so.
    pub fn or_built_in(&self) -> Result<Task> {
        self.given()?.map(Ok).unwrap_or_else(|| {
            say(format_args!("Using the built-in task `{BUILT_IN}`; name your own with --task or --schema."));
            Task::load(BUILT_IN)
        })
    }
}
