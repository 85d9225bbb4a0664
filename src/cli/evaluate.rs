//! `trieage evaluate`: scores saved results against labels.

use std::collections::{BTreeSet, HashMap, HashSet};
use std::io::{Write, stdout};
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use serde_json::{Map, Value, json};
use trieage::eval::{AnswerKey, Comparison, Scores, assumed_task};
use trieage::records::{Reading, SavedResult, Ticket, Tickets, excerpt, json_line, plain, printable, read_results};
use trieage::task::fitted::Head;
use trieage::task::{BUILT_IN, Task, add_unseen_values, spell_alike};

use super::file_args::{FileArgs, leave_out_bad_rows};
use super::task_args::TaskArgs;
use super::{Done, say, score_tables};

/// Of the keys in the answers, those that are looked for among the columns.
const MOST_FIELDS: usize = 1000;

#[derive(clap::Args)]
pub struct Args {
    /// JSON Lines or CSV from `classify`, or rows of `id` and `response` (a chat completion); `-` is standard input
    results: PathBuf,

    /// More results, to compare with the first ticket by ticket
    #[arg(value_name = "RESULTS2")]
    other: Option<PathBuf>,

    /// The labelled tickets, in any form that `classify` reads
    #[arg(long, value_name = "LABELLED")]
    labels: PathBuf,

    /// A column of labels; give it once for each field [default: the columns named like the fields]
    #[arg(long, value_name = "[FIELD=]COLUMN")]
    label_column: Vec<String>,

    /// The head that gave the results. Its task is used, and the tickets that it was fitted on are left out
    #[arg(long, value_name = "FILE", conflicts_with_all = ["task", "schema"])]
    head: Option<PathBuf>,

    /// Print one JSON object, with shares as fractions
    #[arg(long)]
    json: bool,

    #[command(flatten)]
    reading: FileArgs,

    #[command(flatten)]
    task: TaskArgs,
}

pub fn run(args: Args) -> Result<Done> {
    let files: Vec<&PathBuf> = [&args.results].into_iter().chain(&args.other).collect();
    let piped = files.iter().chain([&&args.labels]).filter(|path| path.as_os_str() == "-").count();
    ensure!(piped <= 1, "`-` is given {piped} times, but standard input can be read only once; name a file");

    let head = args.head.as_deref().map(Head::read).transpose()?;
    let given = args.task.given()?.or_else(|| Some(head.as_ref()?.task.clone()));
    let reading = Reading { text_is_optional: true, ..args.reading.into() };
    let mut runs: Vec<_> = files.iter().map(|path| read_results(path, &reading)).collect::<Result<_>>()?;
    let tickets = read_labels(&args.labels, reading, &args.label_column, given.as_ref(), &mut runs)?;
    let assumed = given.is_none();
    let mut task = given.map_or_else(|| assumed_task(&tickets), Ok)?;
    let unseen = if head.is_some() { add_unseen_values(&mut task, &tickets) } else { Vec::new() };
    if !unseen.is_empty() {
        let values = excerpt(&Value::from(unseen).to_string(), 200);
        say(format_args!("warning: the head cannot give the labels {values}, so those tickets count as wrong"));
    }
    let mut key = AnswerKey::new(&task, &tickets).with_context(|| args.labels.display().to_string())?;
    let fitted_on = match &head {
        Some(head) => head.text_hashes().clone(),
        None if runs.iter().flatten().any(|result| result.has_confidence) => task.example_hashes(),
        None => BTreeSet::new(),
    };
    key.leave_out(&fitted_on).with_context(|| args.labels.display().to_string())?;
    if assumed {
        say(assumption(&task));
    }
    let scores: Vec<Scores> =
        files.iter().zip(&runs).map(|(path, run)| score(&key, path, run)).collect::<Result<_>>()?;

    let comparison = scores.get(1).map(|second| Comparison::of(&scores[0], second));
    let report = match (args.json, comparison) {
        (true, None) => json_line(&scores[0])?,
        (true, Some(comparison)) => {
            json_line(&json!({"first": scores[0], "second": scores[1], "comparison": comparison}))?
        }
        (false, comparison) => {
            let runs: Vec<_> = files.iter().map(|path| path.display().to_string()).zip(&scores).collect();
            score_tables::report(&scores[0].fields, &runs, comparison.as_ref()) + "\n"
        }
    };
    write!(stdout(), "{report}")?;
    Ok(Done::Fine)
}

/// A table's cells are only text, so its ids are paired by their text, and with no task its labels take their fields,
/// types and spelling from the answers.
fn read_labels(
    path: &Path,
    reading: Reading,
    columns: &[String],
    task: Option<&Task>,
    runs: &mut [Vec<SavedResult>],
) -> Result<Vec<Ticket>> {
    let mut seen = HashSet::new();
    let texts =
        runs.iter().flatten().map(|result| &result.reply.text).filter(|&text| task.is_none() && seen.insert(text));
    let answers: Vec<Map<String, Value>> = texts.flat_map(|text| serde_json::from_str(text)).collect();
    let mut seen = HashSet::new();
    let answered = answers.iter().flat_map(Map::keys).filter(|&key| seen.insert(key)).take(MOST_FIELDS);
    let fields = task.iter().flat_map(|task| &task.fields).map(|field| &field.name).chain(answered);

    let file = Tickets::open(path, &reading.with_labels(fields, columns)?)?;
    file.note().into_iter().for_each(say);
    let (is_table, columns, mut tickets) = (file.is_table(), file.columns(), file.into_all()?);
    ensure!(
        !is_table || tickets.iter().any(|ticket| ticket.label.is_some()),
        "{}: no ticket has a label; name their column with --label-column FIELD=COLUMN, among {columns}",
        path.display()
    );
    leave_out_bad_rows(&mut tickets, false);
    if task.is_none() {
        spell_alike(&mut tickets, if is_table { &answers } else { &[] });
    }
    let mut results = runs.iter_mut().flatten().filter(|result| is_table || result.is_from_table).peekable();
    if results.peek().is_some() {
        let ids: HashSet<_> = tickets.iter().map(|ticket| &ticket.id).collect();
        let by_text: HashMap<_, _> = ids.iter().map(|&id| (plain(id), id)).collect();
        for result in results.filter(|result| !ids.contains(&result.id)) {
            by_text.get(&plain(&result.id)).into_iter().for_each(|&id| result.id = id.clone());
        }
    }
    Ok(tickets)
}

fn score(key: &AnswerKey, path: &Path, results: &[SavedResult]) -> Result<Scores> {
    let scores = key.score(results).with_context(|| path.display().to_string())?;
    if scores.counts.missing == scores.counts.labelled {
        say(format_args!(
            "warning: no result in {} has a labelled ticket's id (1, \"1\" and \"001\" differ)",
            path.display()
        ));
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
