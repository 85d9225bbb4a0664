//! `trieage experiment`, on a small task.

mod cuda;
mod findings;
mod folder;

use std::fs;

use anyhow::Result;
use clap::ValueEnum;
use serde_json::{Value, json};
use trieage::task::Decode;

use crate::support::binary::{Folder, Run};
use crate::support::models::fixture;

tests!(; findings::trials(), folder::trials(), cuda::trials());

const PROMPT: &str = "Reply with JSON: team is sales or repairs, urgent is true or false.";
const HOSTILE: &str = "</blockquote><script>alert(1)</script><img src=x onerror=alert(2)> & {{ 7 * 7 }}";
const EXAMPLES: usize = 4;
const TESTS: usize = 5;

fn task() -> Value {
    let ticket = |id, text, team, urgent| json!({"id": id, "text": text, "label": {"team": team, "urgent": urgent}});
    json!({
        "version": 1,
        "name": "desk",
        "schema": {
            "type": "object",
            "properties": {"team": {"enum": ["sales", "repairs"]}, "urgent": {"type": "boolean"}},
            "required": ["team", "urgent"],
            "additionalProperties": false,
        },
        "prompt": PROMPT,
        "examples": [
            ticket("d1", "A quote, please.", "sales", false),
            ticket("d2", "It is on fire!", "repairs", true),
            ticket("d3", "Ship ten today.", "sales", true),
            ticket("d4", "The lid squeaks.", "repairs", false),
        ],
        "tests": [
            ticket("t1", "What does it cost?", "sales", false),
            ticket("t2", "Smoke, help now!", "repairs", true),
            ticket("t3", "I must buy one now.", "sales", true),
            ticket("t4", "A small scratch.", "repairs", false),
            ticket("t5", HOSTILE, "repairs", true),
        ],
    })
}

fn folder_with(task: &Value) -> Result<Folder> {
    let folder = Folder::new()?;
    folder.write("task.json", task.to_string())?;
    Ok(folder)
}

fn command(folder: &Folder, device: &str) -> assert_cmd::Command {
    folder.command(["experiment", "--task", "task.json", "--model", &fixture("tiny-qwen2"), "--device", device])
}

fn on_cpu(folder: &Folder, args: &[&str]) -> Result<Run> {
    Run::of(command(folder, "cpu").args(args))
}

fn modes() -> Vec<String> {
    Decode::value_variants().iter().filter_map(|mode| Some(mode.to_possible_value()?.get_name().into())).collect()
}

fn read(folder: &Folder, name: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&fs::read(folder.path(name))?)?)
}

fn rows(folder: &Folder, name: &str) -> Result<Vec<Value>> {
    fs::read_to_string(folder.path(name))?.lines().map(|line| Ok(serde_json::from_str(line)?)).collect()
}

fn column(rows: &[Value], key: &str) -> Vec<Value> {
    rows.iter().map(|row| row[key].clone()).collect()
}
