//! `trieage fit`: fits a head, writes it, and says what to expect of it.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use trieage::eval::Expectation;
use trieage::records::{Reading, Repeats, Ticket, Tickets, json_line};
use trieage::task::fitted::{Examples, HeadFile, task_from_labels};
use trieage::task::{Classifier, tidy_labels};

use super::answering::budget;
use super::file_args::{FileArgs, leave_out_bad_rows};
use super::task_args::TaskArgs;
use super::{Done, Shared, fit_tables, progress, say};

#[derive(clap::Args)]
pub struct Args {
    /// Tickets in any form that `classify` reads, with a column or a "label" for each field; `-` is standard input.
    /// With a task, they may all be unlabelled
    #[arg(value_name = "LABELLED")]
    file: PathBuf,

    /// A column of labels; give it once for each field [default: the columns named like the task's fields]
    #[arg(long, value_name = "[FIELD=]COLUMN")]
    label_column: Vec<String>,

    /// Keeps the start and end of a longer ticket, this many tokens in all. The head remembers it
    #[arg(long, value_name = "N", value_parser = budget)]
    shorten_to: Option<usize>,

    /// The head to write
    #[arg(short, long, value_name = "HEAD")]
    output: PathBuf,

    /// Lets --output replace an earlier head, though never any other file
    #[arg(long)]
    overwrite: bool,

    /// Print one JSON object, with shares as fractions and no list cut short
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let (in_file, given) = (|| args.file.display().to_string(), args.task.given()?);
    let fields = given.iter().flat_map(|task| &task.fields).map(|field| &field.name);
    let reading = Reading::from(args.reading).with_labels(fields, &args.label_column)?;
    let tickets = read(&args.file, &reading, given.is_some())?;
    let mut task = given.map_or_else(|| task_from_labels("labels", &tickets).with_context(in_file), Ok)?;
    task.shorten_to = args.shorten_to.or(task.shorten_to);
    let examples = Examples::new(&task, &tickets).with_context(in_file)?;
    let file = HeadFile::at(&args.output, args.overwrite)?;

    let (checkpoint, engine) = shared.load()?;
    let (started, progress) = (Instant::now(), progress::stages());
    let mut classifier = Classifier::new(engine, &checkpoint, task)?;
    let fit = classifier.fit(&checkpoint, &examples, &progress).with_context(in_file)?;
    file.write(&fit.head)?;
    let fitted_in = started.elapsed().as_secs_f64();
    let has_labels = !examples.labels.is_empty();
    let expectation = has_labels.then(|| Expectation::of(&mut classifier, &examples, &fit, &progress)).transpose()?;
    drop(progress);

    let (head, depth, layers) = (args.output.display(), fit.head.depth(), checkpoint.config.layers);
    let time = if classifier.engine.describe().keeps_time { format!(" in {fitted_in:.1} s") } else { String::new() };
    say(format_args!(
        "Fitted {head}{time}. Its pass runs {depth} of the model's {layers} layers; use it with `classify --head`."
    ));
    if let Some(budget) = fit.head.task.shorten_to {
        say(format_args!("It shortens tickets to {budget} tokens, as it did {} of these.", fit.shortened));
    }
    let count = fit.head.text_hashes().len();
    let report = match (args.json, expectation) {
        (true, Some(expectation)) => json_line(&expectation)?.trim_end().to_owned(),
        (false, Some(expectation)) => fit_tables::report(&expectation),
        (true, None) => json!({"tickets": count, "held_out": 0}).to_string(),
        (false, None) => format!(
            "No row has a \"label\", so the head follows the model's own opinion of {count} tickets, less its liking \
             for each value.\nIts accuracy is unknown and its answers have no confidence. A few dozen labels do far \
             better; if the file has some, name their column with --label-column."
        ),
    };
    writeln!(stdout(), "{report}")?;
    Ok(Done::Fine)
}

/// The tickets that can be fitted on. With no task, their labels will make one, so each value gets one spelling.
fn read(path: &Path, reading: &Reading, has_task: bool) -> Result<Vec<Ticket>> {
    let file = Tickets::open(path, reading)?;
    let is_table = file.is_table();
    ensure!(
        !is_table || has_task || !reading.labels.is_empty(),
        "{}: with no task, name each column of labels with --label-column; the columns are {}",
        path.display(),
        file.columns()
    );
    file.note().into_iter().for_each(say);
    let (mut tickets, mut repeats) = (file.into_all()?, Repeats::default());
    leave_out_bad_rows(&mut tickets, true);
    tickets.iter().for_each(|ticket| repeats.see(ticket));
    repeats.warning().into_iter().for_each(|warning| say(format_args!("warning: {warning}")));
    if !has_task {
        tidy_labels(&mut tickets, is_table);
    }
    Ok(tickets)
}
