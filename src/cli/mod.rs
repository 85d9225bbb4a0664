//! The command line. Only this module prints.

mod answering;
mod check;
mod classify;
mod constraint_args;
mod doctor;
mod evaluate;
mod experiment;
mod fetch;
mod file_args;
mod fit;
mod fit_tables;
mod generate;
mod help;
mod inspect;
mod profile;
mod profile_tables;
mod progress;
mod results;
mod score_tables;
mod serve;
mod shared;
mod summary;
mod table;
mod task;
mod task_args;
mod trie_drawing;
mod walk_drawing;

use std::io::{ErrorKind, Write, stderr, stdout};
use std::process::ExitCode;

use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use clap_complete::Shell;
use trieage::records::printable;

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
    /// Answers tickets, one result for each
    Classify(classify::Args),
    /// Fits a head on labelled tickets, and says what to expect of it
    Fit(fit::Args),
    /// Scores saved results against labels, with no model
    Evaluate(evaluate::Args),
    /// Compares every way to decode on a task's test tickets, and writes a report
    Experiment(experiment::Args),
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
    /// Writes a built-in task into a new folder, to edit
    Task(task::Args),
    /// Downloads the model ahead of its first use, and prints its folder
    Fetch,
    /// Names the device, and checks its kernels against the CPU
    Doctor,
    /// Prints the script that completes commands and options in a shell
    Completions { shell: Shell },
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
        Command::Task(args) => task::run(args),
        Command::Doctor => doctor::run(&cli.shared),
        Command::Fetch => fetch::run(&cli.shared),
        Command::Completions { shell } => completions(shell),
    }
}

fn completions(shell: Shell) -> Result<Done> {
    // The generator panics if it cannot write, as at a closed pipe.
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut Cli::command(), env!("CARGO_BIN_NAME"), &mut script);
    stdout().write_all(&script)?;
    Ok(Done::Fine)
}

pub fn main() -> ExitCode {
    let matches = help::with_examples(Cli::command()).get_matches();
    match run(Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit())) {
        Ok(Done::Fine) => ExitCode::SUCCESS,
        Ok(Done::WithFailures) => ExitCode::from(3),
        Err(error) if is_closed_pipe(&error) => ExitCode::SUCCESS,
        Err(error) => {
            say(format_args!("error: {error:#}"));
            ExitCode::FAILURE
        }
    }
}

/// Writes one line to standard error, with control characters spelled out. The work goes on if nobody is listening.
fn say(line: impl std::fmt::Display) {
    writeln!(stderr(), "{}", printable(&line.to_string())).ok();
}

/// Exits as the parser does, for a mistake that it cannot see.
fn wrong_usage(message: impl std::fmt::Display) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ArgumentConflict, format!("{message}\n")).exit()
}

fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<std::io::Error>().is_some_and(|error| error.kind() == ErrorKind::BrokenPipe)
}
