//! `trieage classify`: one result for each ticket, in input order.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::Result;
use trieage::records::{Action, Ticket, read_tickets};
use trieage::task::fitted::Head;
use trieage::task::{Decode, Options};

use super::answering::{choose_decode, load_classifier, probability};
use super::results::Results;
use super::task_args::TaskArgs;
use super::{Done, Shared, wrong_usage};

#[derive(clap::Args)]
pub struct Args {
    /// Tickets as JSON Lines, each `{"id": …, "text": …}`; `-` is standard input
    #[arg(required_unless_present = "text", conflicts_with = "text")]
    file: Option<PathBuf>,

    /// One ticket, in place of a file
    #[arg(long, allow_hyphen_values = true)]
    text: Option<String>,

    /// How to answer [default: fitted with a head or a task that has examples, else greedy]
    #[arg(long, value_enum, value_name = "MODE")]
    decode: Option<Decode>,

    /// A head from `trieage fit`, which brings its own task
    #[arg(long, value_name = "FILE")]
    head: Option<PathBuf>,

    /// With `greedy`, adds the probabilities that its path saw; `exact` and `fitted` always give each field's
    #[arg(long)]
    probabilities: bool,

    /// Sends an answer whose confidence is lower to review [default: 0.5]
    #[arg(long, value_name = "P", value_parser = probability)]
    review_below: Option<f64>,

    /// Cuts an answer off after this many tokens [default: the task's; else none for a finite schema, 512 for another]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,

    /// Tickets that share passes [default: 64 on the CPU, 256 on CUDA]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,

    /// Writes JSON Lines to a new file, in place of standard output
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Lets --output replace a file
    #[arg(long, requires = "output")]
    overwrite: bool,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let head = args.head.as_deref().map(Head::read).transpose()?;
    let task = match (&head, &args.file) {
        (Some(head), _) => args.task.given()?.unwrap_or_else(|| head.task.clone()),
        (None, Some(_)) => args.task.required()?,
        (None, None) => args.task.or_built_in()?,
    };
    let options = Options {
        decode: choose_decode(args.decode, &task, head.is_some()),
        max_tokens: args.max_tokens.map(usize::from),
        batch: args.batch.map(usize::from),
        probabilities: args.probabilities,
        review_below: args.review_below,
        retry: true,
        ..Options::default()
    };
    options.check().unwrap_or_else(|error| wrong_usage(error));
    let tickets: Box<dyn Iterator<Item = Result<Ticket>>> = match &args.file {
        Some(file) => Box::new(read_tickets(file)?),
        None => Box::new(args.text.iter().map(|text| Ok(Ticket::from_text(text)))),
    };
    let mut results = Results::new(args.output, args.overwrite, args.file.as_deref(), &task)?;

    let (_, mut classifier) = load_classifier(shared, task, head.zip(args.head), options.decode)?;
    let mut done = Done::Fine;
    classifier.classify_each(tickets, &options, |result| {
        if result.row.action == Action::Fail {
            done = Done::WithFailures;
        }
        results.write(&result.row)
    })?;
    results.finish()?;
    Ok(done)
}
