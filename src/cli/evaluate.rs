//! `trieage evaluate`: scores saved results against labels.

use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::json;
use trieage::eval::{AnswerKey, Comparison, Scores, assumed_task};
use trieage::records::{Ticket, printable, read_results, read_tickets};
use trieage::task::fitted::Head;
use trieage::task::{BUILT_IN, Task};

use super::task_args::TaskArgs;
use super::{Done, score_tables};

#[derive(clap::Args)]
pub struct Args {
    /// JSON Lines from `classify`, or rows of `id` and `response` (a chat completion); `-` is standard input
    results: PathBuf,

    /// More results, to compare with the first ticket by ticket
    #[arg(value_name = "RESULTS2")]
    other: Option<PathBuf>,

    /// The labelled tickets
    #[arg(long, value_name = "LABELLED")]
    labels: PathBuf,

    /// The head that gave the results. Its task is used, and the tickets that it was fitted on are left out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "schema"])]
    head: Option<PathBuf>,

    /// Print one JSON object, with shares as fractions
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args) -> Result<Done> {
    let files: Vec<&PathBuf> = [&args.results].into_iter().chain(&args.other).collect();
    let piped = files.iter().chain([&&args.labels]).filter(|path| path.as_os_str() == "-").count();
    ensure!(piped <= 1, "`-` is given {piped} times, but standard input can be read only once; name a file");

    let tickets: Vec<Ticket> = read_tickets(&args.labels)?.collect::<Result<_>>()?;
    let head = args.head.as_deref().map(Head::read).transpose()?;
    let given = args.task.given()?.or_else(|| Some(head.as_ref()?.task.clone()));
    let assumed = given.is_none();
    let task = given.map_or_else(|| assumed_task(&tickets), Ok)?;
    let mut key = AnswerKey::new(&task, &tickets).with_context(|| args.labels.display().to_string())?;
    if let Some(head) = &head {
        key.leave_out(head.text_hashes()).with_context(|| args.labels.display().to_string())?;
    }
    if assumed {
        eprintln!("{}", assumption(&task));
    }
    let scores: Vec<Scores> = files.iter().map(|path| score(&key, path)).collect::<Result<_>>()?;

    let comparison = scores.get(1).map(|second| Comparison::of(&scores[0], second));
    let report = match (args.json, comparison) {
        (true, None) => serde_json::to_string(&scores[0])?,
        (true, Some(comparison)) => {
            json!({"first": scores[0], "second": scores[1], "comparison": comparison}).to_string()
        }
        (false, comparison) => {
            let runs: Vec<_> = files.iter().map(|path| path.display().to_string()).zip(&scores).collect();
            score_tables::report(&scores[0].fields, &runs, comparison.as_ref())
        }
    };
    writeln!(stdout(), "{report}")?;
    Ok(Done::Fine)
}

fn score(key: &AnswerKey, path: &Path) -> Result<Scores> {
    let scores = key.score(&read_results(path)?).with_context(|| path.display().to_string())?;
    if scores.counts.missing == scores.counts.labelled {
        eprintln!("warning: no result in {} has a labelled ticket's id (1 and \"1\" differ)", path.display());
    }
    Ok(scores)
}

fn assumption(task: &Task) -> String {
    if task.name == BUILT_IN {
        return format!("No task given: the labels fit the built-in task `{BUILT_IN}`, so its schema is used.");
    }
    let names: Vec<_> = task.fields.iter().map(|field| printable(&field.name)).collect();
    format!(
        "No task given: any JSON object with the labels' fields ({}) counts as valid. To check values too, add \
         --task or --schema.",
        names.join(", ")
    )
}
