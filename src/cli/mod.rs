//! The command line. Only this module prints.

mod evaluate;
mod fetch;
mod progress;
mod score_tables;
mod table;
mod task_args;

use std::io::ErrorKind;
use std::num::NonZeroUsize;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

/// Turns support tickets into JSON that a program can trust, on one local model.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    shared: Shared,
    #[command(subcommand)]
    command: Command,
}

/// The options that every command takes.
#[derive(clap::Args)]
#[command(next_help_heading = "Model and device")]
struct Shared {
    /// A hub name, NAME@REVISION, or a folder [default: Qwen/Qwen2.5-0.5B-Instruct]
    #[arg(long, global = true, env = "TRIEAGE_MODEL")]
    model: Option<String>,

    /// CPU threads [default: one a core]
    #[arg(long, global = true, value_name = "N")]
    threads: Option<NonZeroUsize>,
}

impl Shared {
    fn model(&self) -> &str {
        self.model.as_deref().unwrap_or(trieage::model::DEFAULT_MODEL)
    }
}

#[derive(Subcommand)]
enum Command {
    /// Scores saved results against labels, with no model
    Evaluate(evaluate::Args),
    /// Downloads the model ahead of its first use, and prints its folder
    Fetch,
}

/// How a command that ran to its end went.
enum Done {
    Fine,
    /// Some row's action is `fail`.
    WithFailures,
}

fn run(cli: Cli) -> Result<Done> {
    match cli.command {
        Command::Evaluate(args) => evaluate::run(args),
        Command::Fetch => fetch::run(&cli.shared),
    }
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(Done::Fine) => ExitCode::SUCCESS,
        Ok(Done::WithFailures) => ExitCode::from(3),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
