//! The command line. Only this module prints.

mod answering;
mod check;
mod classify;
mod constraint_args;
mod doctor;
mod evaluate;
mod experiment;
mod fetch;
mod fit;
mod fit_tables;
mod generate;
mod inspect;
mod profile;
mod profile_tables;
mod progress;
mod results;
mod score_tables;
mod serve;
mod shared;
mod table;
mod task_args;
mod trie_drawing;
mod walk_drawing;

use std::io::ErrorKind;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use shared::Shared;

/// Turns support tickets into JSON that a program can trust, on one local model.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(flatten)]
    shared: Shared,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Scores saved results against labels, with no model
    Evaluate(evaluate::Args),
    /// Answers tickets, one result for each
    Classify(classify::Args),
    /// Compares every way to decode on a task's test tickets, and writes a report
    Experiment(experiment::Args),
    /// Fits a head on labelled tickets, and says what to expect of it
    Fit(fit::Args),
    /// Times one step with and without the mask
    Profile(profile::Args),
    /// Streams the reply to one message
    Generate(generate::Args),
    /// Answers over HTTP: chat completions, decisions and tickets
    Serve(serve::Args),
    /// Shows and measures the masks of a task, regex or grammar
    Inspect(inspect::Args),
    /// Says of each text whether the masks of a schema, regex or grammar let it through to its end
    Check(check::Args),
    /// Downloads the model ahead of its first use, and prints its folder
    Fetch,
    /// Names the device, and checks its kernels against the CPU
    Doctor,
}

/// How a command that ran to its end went.
enum Done {
    Fine,
    /// Some row's action is `fail`, or some text was rejected.
    WithFailures,
}

fn run(cli: Cli) -> Result<Done> {
    match cli.command {
        Command::Evaluate(args) => evaluate::run(args),
        Command::Classify(args) => classify::run(args, &cli.shared),
        Command::Experiment(args) => experiment::run(args, &cli.shared),
        Command::Fit(args) => fit::run(args, &cli.shared),
        Command::Profile(args) => profile::run(args, &cli.shared),
        Command::Generate(args) => generate::run(args, &cli.shared),
        Command::Serve(args) => serve::run(args, &cli.shared),
        Command::Inspect(args) => inspect::run(args, &cli.shared),
        Command::Check(args) => check::run(args, &cli.shared),
        Command::Doctor => doctor::run(&cli.shared),
        Command::Fetch => fetch::run(&cli.shared),
    }
}

pub fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(Done::Fine) => ExitCode::SUCCESS,
        Ok(Done::WithFailures) => ExitCode::from(3),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {}", trieage::records::printable(&format!("{error:#}")));
            ExitCode::FAILURE
        }
    }
}

/// Exits as the parser does, for a mistake that it cannot see.
fn wrong_usage(message: impl std::fmt::Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
