//! `trieage classify`: one result for each ticket, in input order.

use std::num::NonZeroUsize;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use trieage::model::Checkpoint;
use trieage::records::{Action, Ticket, read_tickets};
use trieage::task::fitted::{Head, Source};
use trieage::task::{Classifier, Decode, Options};

use super::results::Results;
use super::task_args::TaskArgs;
use super::{Done, Shared, progress, wrong_usage};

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

fn probability(text: &str) -> Result<f64> {
    let value = text.parse()?;
    ensure!((0.0..=1.0).contains(&value), "a probability lies between 0 and 1");
    Ok(value)
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let head = args.head.as_deref().map(Head::read).transpose()?;
    let task = match (&head, &args.file) {
        (Some(head), _) => args.task.given()?.unwrap_or_else(|| head.task.clone()),
        (None, Some(_)) => args.task.required()?,
        (None, None) => args.task.or_built_in()?,
    };
    let can_fit = head.is_some() || task.can_be_fitted();
    let decode = args.decode.unwrap_or(if can_fit { Decode::Fitted } else { Decode::Greedy });
    if decode == Decode::Fitted && !can_fit {
        wrong_usage("--decode fitted needs a --head from `trieage fit`, or a task with \"examples\" and an enum");
    }
    let options = Options {
        decode,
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

    let (checkpoint, engine) = shared.load()?;
    let mut classifier = Classifier::new(engine, &checkpoint, task)?;
    match (decode, head.zip(args.head)) {
        (Decode::Fitted, Some((head, path))) => {
            classifier.use_head(&checkpoint, head).with_context(|| path.display().to_string())?;
        }
        (Decode::Fitted, None) => use_examples(&mut classifier, &checkpoint)?,
        _ => {}
    }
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

fn use_examples(classifier: &mut Classifier, checkpoint: &Checkpoint) -> Result<()> {
    let count = classifier.prepared.task.examples.len();
    let source = classifier.use_examples(checkpoint, &progress::stages());
    match source.context("cannot fit the task's examples, which --decode greedy does without")? {
        Source::Cache => {}
        Source::Fit(Ok(path)) => {
            eprintln!("Fitted the task's {count} examples, and kept the head in {}.", path.display())
        }
        Source::Fit(Err(cause)) => {
            eprintln!("warning: the head is fitted anew each time ({cause:#}); set TRIEAGE_CACHE to a writable folder");
        }
    }
    Ok(())
}
