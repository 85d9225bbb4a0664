//! `trieage fit`, and answers from its heads. Even a model with random weights can tell these tickets apart by
//! their words.

mod answers;
mod files;
mod labels;
mod real;
mod ridge;

use anyhow::Result;
use serde_json::{Value, json};

use crate::support::binary::{Folder, Run};
use crate::support::models::fixture;

tests!(; answers::trials(), files::trials(), labels::trials(), real::trials(), ridge::trials());

const TEAMS: [(&str, [&str; 6]); 3] = [
    ("accounts", ["invoice", "invoices", "invoiced", "bill", "billing", "billed"]),
    ("post", ["parcel", "parcels", "packet", "package", "packaged", "pallet"]),
    ("repairs", ["crash", "crashes", "crashed", "smash", "smashed", "scratch"]),
];

/// Rows `ids`, each a few of its team's words and perhaps a cry for help.
fn tickets(ids: std::ops::Range<u64>) -> Vec<Value> {
    let ticket = |id| {
        let (mut random, (team, words), urgent) = (fastrand::Rng::with_seed(id), TEAMS[id as usize % 3], id % 2 == 0);
        let words: Vec<_> = (0..5).map(|_| words[random.usize(..6)]).collect();
        let text = format!("{} {id}{}", words.join(" "), if urgent { " NOW!!! NOW!!!" } else { "" });
        json!({"id": id, "text": text, "label": {"team": team, "urgent": urgent}})
    };
    ids.map(ticket).collect()
}

fn schema(teams: &[&str]) -> Value {
    json!({
        "type": "object",
        "properties": {"team": {"enum": teams}, "urgent": {"type": "boolean"}},
        "required": ["team", "urgent"],
        "additionalProperties": false,
    })
}

/// Runs a command with the tiny model, on the CPU unless `args` name a device.
fn run(folder: &Folder, args: &[&str]) -> Result<Run> {
    let mut command = folder.command(args);
    if !args.contains(&"--device") {
        command.args(["--device", "cpu"]);
    }
    Run::of(command.env("TRIEAGE_MODEL", fixture("tiny-qwen2")))
}

/// Fits `head` on the rows.
fn fit(folder: &Folder, rows: &[Value], more: &[&str]) -> Result<Run> {
    folder.write_rows("labelled.jsonl", rows)?;
    run(folder, &[&["fit", "labelled.jsonl", "-o", "head", "--overwrite"], more].concat())
}

/// A folder with a head fitted on 36 tickets.
fn fitted() -> Result<Folder> {
    let folder = Folder::new()?;
    fit(&folder, &tickets(0..36), &[])?.exits_with(0);
    Ok(folder)
}

fn classify(folder: &Folder, rows: &[Value], more: &[&str]) -> Result<Run> {
    folder.write_rows("new.jsonl", rows)?;
    run(folder, &[&["classify", "new.jsonl", "--head", "head"], more].concat())
}

fn number(value: &Value) -> f64 {
    value.as_f64().unwrap_or_else(|| panic!("{value} is not a number"))
}

fn exact(results: &[Value], rows: &[Value]) -> usize {
    assert_eq!(results.len(), rows.len());
    results.iter().zip(rows).filter(|(result, row)| result["output"] == row["label"]).count()
}
