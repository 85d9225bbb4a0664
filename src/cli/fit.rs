//! `trieage fit`: fits a head, writes it, and says what to expect of it.

use std::io::{Write, stdout};
use std::path::PathBuf;
use std::time::Instant;

use anyhow::{Context, Result};
use serde_json::json;
use trieage::eval::Expectation;
use trieage::task::Classifier;
use trieage::task::fitted::{Examples, HeadFile, read_examples, task_from_labels};

use super::task_args::TaskArgs;
use super::{Done, Shared, fit_tables, progress};

#[derive(clap::Args)]
pub struct Args {
    /// Tickets as JSON Lines, each `{"text": …, "label": {field: value}}`; `-` is standard input. With a task, they
    /// may all be unlabelled
    #[arg(value_name = "LABELLED")]
    file: PathBuf,

    /// The head to write. It replaces an earlier head, but no other file
    #[arg(short, long, value_name = "HEAD")]
    output: PathBuf,

    /// Print one JSON object, with shares as fractions and no list cut short
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args, shared: &Shared) -> Result<Done> {
    let in_file = || args.file.display().to_string();
    let tickets = read_examples(&args.file)?;
    let from_labels = || task_from_labels("labels", &tickets).with_context(in_file);
    let task = args.task.given()?.map_or_else(from_labels, Ok)?;
    let examples = Examples::new(&task, &tickets).with_context(in_file)?;
    let file = HeadFile::at(&args.output)?;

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
    eprintln!(
        "Fitted {head}{time}. Its pass runs {depth} of the model's {layers} layers; use it with `classify --head`."
    );
    let count = fit.head.text_hashes().len();
    let report = match (args.json, expectation) {
        (true, Some(expectation)) => serde_json::to_string(&expectation)?,
        (false, Some(expectation)) => fit_tables::report(&expectation),
        (true, None) => json!({"tickets": count, "held_out": 0}).to_string(),
        (false, None) => format!(
            "No row has a \"label\", so the head follows the model's own opinion of {count} tickets, less its liking \
             for each value.\nIts accuracy is unknown and its answers have no confidence. A few dozen labels do far better."
        ),
    };
    writeln!(stdout(), "{report}")?;
    Ok(Done::Fine)
}
