//! `trieage classify`: one result for each ticket, in input order.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Result, ensure};
use trieage::records::{Action, Ticket, read_tickets};
use trieage::task::{Classifier, Decode, Options};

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

    /// How to answer
    #[arg(long, value_enum, value_name = "MODE", default_value_t)]
    decode: Decode,

    /// With `greedy`, adds the probabilities that its path saw; `exact` always gives each field's
    #[arg(long)]
    probabilities: bool,

    /// Sends an answer whose confidence is lower to review [default: 0.5]
    #[arg(long, value_name = "P", value_parser = probability)]
    review_below: Option<f64>,

    /// Cuts an answer off after this many tokens [default: no limit under a constraint]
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

fn probability(text: &str) -> Result<f64> {
    let value = text.parse()?;
    ensure!((0.0..=1.0).contains(&value), "a probability lies between 0 and 1");
    Ok(value)
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let options = Options {
        decode: args.decode,
        max_tokens: args.max_tokens.map(usize::from),
        batch: args.batch.map(usize::from),
        probabilities: args.probabilities,
        review_below: args.review_below,
        retry: true,
        ..Options::default()
    };
    options.check().unwrap_or_else(|error| wrong_usage(error));
    let (task, tickets): (_, Box<dyn Iterator<Item = Result<Ticket>>>) = match (&args.file, &args.text) {
        (Some(file), _) => (args.task.required()?, Box::new(read_tickets(file)?)),
        (None, text) => (args.task.or_built_in()?, Box::new(text.iter().map(|text| Ok(Ticket::from_text(text))))),
    };
    let mut results = Results::new(args.output, args.overwrite, args.file.as_deref(), &task)?;

    let (checkpoint, engine) = shared.load()?;
    let mut classifier = Classifier::new(engine, &checkpoint, task)?;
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
