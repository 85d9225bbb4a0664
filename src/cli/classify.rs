//! `trieage classify`: one result for each ticket, in input order.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::Result;
use serde_json::json;
use trieage::model::Checkpoint;
use trieage::records::{Arrivals, IfExists, Job, Reading, ResultsFile, Tickets, is_pipe};
use trieage::task::fitted::{Head, fingerprint};
use trieage::task::{Classifier, Decode, Options, Prepared};

use super::answering::{budget, choose_decode, load_classifier, probability};
use super::file_args::FileArgs;
use super::progress::Answered;
use super::results::{Results, answer_keys};
use super::summary::Summary;
use super::task_args::TaskArgs;
use super::{Done, Shared, say, wrong_usage};

#[derive(clap::Args)]
pub struct Args {
    /// Tickets as CSV, TSV, xlsx, JSON Lines, a JSON array or one a line; `-` is standard input
    #[arg(required_unless_present = "text", conflicts_with = "text")]
    file: Option<PathBuf>,

    /// One ticket, in place of a file
    #[arg(long, allow_hyphen_values = true, conflicts_with = "FileArgs")]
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

    /// Cuts an answer off after this many tokens [default: no limit under a constraint]
    #[arg(long, value_name = "N")]
    max_tokens: Option<NonZeroUsize>,

    /// Tickets that share passes [default: 64 on the CPU, 256 on CUDA]
    #[arg(long, value_name = "N")]
    batch: Option<NonZeroUsize>,

    /// Keeps the start and end of a longer ticket, this many tokens in all [default: the head's or task's]
    #[arg(long, value_name = "N", value_parser = budget)]
    shorten_to: Option<usize>,

    /// A new file for the results: for .csv or .tsv, the input's columns and the answers; otherwise JSON Lines
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,

    /// Lets --output replace a file
    #[arg(long, requires = "output")]
    overwrite: bool,

    /// Finishes the --output of a run that was stopped
    #[arg(long, requires = "output", conflicts_with = "overwrite")]
    resume: bool,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let head = args.head.as_deref().map(Head::read).transpose()?;
    let mut task = match (&head, &args.file) {
        (Some(head), _) => args.task.given()?.unwrap_or_else(|| head.task.clone()),
        (None, Some(_)) => args.task.required()?,
        (None, None) => args.task.or_built_in()?,
    };
    task.shorten_to = args.shorten_to.or(task.shorten_to);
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
    let if_exists = match (args.overwrite, args.resume) {
        (true, _) => IfExists::Overwrite,
        (_, true) => IfExists::Resume,
        _ => IfExists::Refuse,
    };
    let inputs: Vec<_> = args.file.iter().chain(&args.head).chain(&task.files).map(PathBuf::as_path).collect();
    let output = args.output.filter(|path| path != "-");
    let output = output.map(|path| ResultsFile::at(path, &inputs, if_exists)).transpose()?;

    // A file's faults are found before the model is loaded, and a pipe's first ticket finds the model ready.
    let input = Input { file: args.file, text: args.text.unwrap_or_default(), reading: args.reading.into() };
    let opened = (!input.file.as_deref().is_some_and(is_pipe)).then(|| input.open()).transpose()?;
    let (checkpoint, mut classifier) = load_classifier(shared, task, head.zip(args.head.clone()), options.decode)?;
    let mut tickets = opened.map_or_else(|| input.open(), Ok)?;

    let (task, mut summary) = (&classifier.prepared.task, Summary::default());
    let mut results = match output {
        Some(mut file) => {
            let job = job(&input, args.head.as_deref(), &classifier.prepared, &checkpoint, &options)?;
            file.begin(job, &mut tickets, answer_keys(task), |entry, result| summary.add_kept(&entry.ticket, result))?;
            Results::File(file)
        }
        None => Results::standard_output(task),
    };
    if summary.count > 0 {
        say(format_args!("Resuming after the {} results that are there.", summary.count));
    }
    let (started, progress) = (Instant::now(), Answered::new(summary.count, input.counter()));
    answer(&mut classifier, tickets, &options, &mut results, &mut summary, progress)?;
    results.finish()?;
    if input.file.is_some() {
        summary.print(classifier.engine.describe().keeps_time.then(|| started.elapsed()));
    }
    Ok(summary.done())
}

fn answer(
    classifier: &mut Classifier,
    tickets: Tickets,
    options: &Options,
    results: &mut Results,
    summary: &mut Summary,
    mut progress: Answered,
) -> Result<()> {
    // Results come in input order, so each belongs to the row that has waited longest.
    let (mut arrivals, waiting) = (Arrivals::of(tickets), RefCell::new(VecDeque::new()));
    let next = |may_wait| {
        Some(arrivals.next(may_wait)?.map(|entry| {
            let ticket = entry.ticket.clone();
            waiting.borrow_mut().push_back(entry);
            ticket
        }))
    };
    classifier.classify_arriving(next, options, |result| {
        let entry = waiting.borrow_mut().pop_front().expect("a result has its ticket");
        summary.add(&entry.ticket, &result.row);
        let is_on_screen = matches!(results, Results::Terminal { .. });
        progress.one_more(is_on_screen, || results.write(&entry.row, &result.row))
    })
}

struct Input {
    file: Option<PathBuf>,
    text: String,
    reading: Reading,
}

impl Input {
    fn open(&self) -> Result<Tickets> {
        let Some(file) = &self.file else { return Ok(Tickets::of_text(&self.text)) };
        let tickets = Tickets::open(file, &self.reading)?;
        tickets.note().into_iter().for_each(say);
        Ok(tickets)
    }

    fn file_that_can_be_read_again(&self) -> Option<&Path> {
        self.file.as_deref().filter(|&file| file != "-" && !is_pipe(file))
    }

    fn counter(&self) -> impl FnOnce() -> Option<usize> + Send + use<> {
        let (file, reading) = (self.file_that_can_be_read_again().map(Path::to_owned), self.reading.clone());
        move || Some(Tickets::open(&file?, &reading).ok()?.count())
    }
}

/// All that decides the results. The device and the batch do not, beyond rounding, so a job can move to another machine.
fn job(
    input: &Input,
    head: Option<&Path>,
    prepared: &Prepared,
    checkpoint: &Checkpoint,
    options: &Options,
) -> Result<Job> {
    let (mut job, task) = (Job::default(), &prepared.task);
    input.file_that_can_be_read_again().map(|file| job.add_file("input", file)).transpose()?;
    job.add("input", &input.text);
    let examples: Vec<_> = task.examples.iter().map(|ticket| (&ticket.text, &ticket.label)).collect();
    job.add("task", json!([task.schema, task.prompt, task.review_below, examples]).to_string());
    head.map(|file| job.add_file("task", file)).transpose()?;
    job.add("model", fingerprint(prepared, checkpoint)?);
    job.add("options", format!("{:?}", (Options { batch: None, ..options.clone() }, task.shorten_to, &input.reading)));
    Ok(job)
}
