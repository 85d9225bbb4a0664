//! Each command on a quantised model, and the check of memory before it loads.

use anyhow::{Context, Result};
use gguf_rs_lib::format::MetadataValue;
use serde_json::{Value, json};

use super::edit::Parts;
use super::{MIXED, QWEN2, SHARDS, file, open};
use crate::support::backends;
use crate::support::binary::{Folder, Run};
use crate::support::cuda::{Settings, on_emulator};
use crate::support::devices::{On, cpu_and_cuda, reference_task};

tests![
    results_do_not_depend_on_batch_or_threads,
    the_other_commands_run,
    profile_counts_the_bytes_of_the_file,
    a_shape_can_be_quantised,
    a_context_that_does_not_fit_is_refused_with_one_that_does;
    on_devices![cpu_and_cuda(); a_head_is_fitted_and_tied_to_its_file],
];

fn results_do_not_depend_on_batch_or_threads() -> Result<()> {
    let texts: Vec<_> = (0..9).map(|number| format!("Order {number} {}", "is late. ".repeat(number))).collect();
    let run = |options: &[&str]| On::best_cpu().classify(&file(MIXED), &texts, options);
    for decode in ["greedy", "exact"] {
        let alone = run(&["--decode", decode, "--probabilities", "--batch", "1", "--threads", "1"])?.exits_with(0);
        let together = run(&["--decode", decode, "--probabilities", "--threads", "3"])?.exits_with(0);
        assert_eq!((alone.rows()?.len(), &alone.stdout), (texts.len(), &together.stdout));
    }
    Ok(())
}

fn a_head_is_fitted_and_tied_to_its_file(on: On) -> Result<()> {
    let ticket = |id: usize| {
        let (team, words) = [("accounts", "invoice billed twice"), ("post", "parcel LOST??")][id % 2];
        json!({"text": format!("{words} {id}"), "label": {"team": team}})
    };
    let (folder, rows) = (Folder::new()?, (0..12).map(ticket).collect::<Vec<_>>());
    folder.write_rows("labelled.jsonl", &rows[..8])?;
    folder.write_rows("new.jsonl", &rows[8..])?;
    let run = |model: &str, args: &[&str]| Run::of(&mut on.command(&folder, &file(model), args));
    run(SHARDS[0], &["fit", "labelled.jsonl", "-o", "head"])?.exits_with(0);
    let answers = run(SHARDS[0], &["classify", "new.jsonl", "--head", "head"])?.exits_with(0).rows()?;
    assert!(answers.iter().map(|row| &row["output"]).eq(rows[8..].iter().map(|row| &row["label"])), "{answers:?}");
    run(QWEN2, &["classify", "new.jsonl", "--head", "head"])?.fails_saying(&[SHARDS[0], QWEN2, "fit again"]);
    Ok(())
}

fn the_other_commands_run() -> Result<()> {
    let (folder, model, task) = (Folder::new()?, file(MIXED), reference_task());
    let run = |args: &[&str]| Run::of(&mut On::best_cpu().command(&folder, &model, args)).map(|run| run.exits_with(0));
    let answer = run(&["generate", "--text", "Hi", "--schema", &task[1]])?.stdout;
    assert!(serde_json::from_str::<Value>(&answer)?["priority"].is_string(), "{answer}");
    folder.write("texts", format!("{}\n", json!(answer.trim())))?;
    assert_eq!(run(&["check", "--schema", &task[1], "texts"])?.stdout, "accept\n");
    assert!(run(&["inspect"])?.stdout.contains("priority"));
    assert_eq!(run(&["fetch"])?.stdout.trim(), model);
    Ok(())
}

fn kernel_bytes(profile: &Value, kernel: &str) -> Option<u64> {
    profile["kernels"].as_array()?.iter().find(|entry| entry["kernel"] == kernel)?["bytes"].as_u64()
}

fn profile_counts_the_bytes_of_the_file() -> Result<()> {
    let profile = On::best_cpu().run(&file(MIXED), &["profile", "--repeats", "2", "--json"])?.exits_with(0).json()?;
    // Each row is 256 wide. The head is Q6_K; gate and up are Q4_K and Q5_K in one layer, Q5_0 and Q4_K in the other.
    assert_eq!(kernel_bytes(&profile, "pick_whole_head"), Some(613 * 210));
    assert_eq!(kernel_bytes(&profile, "swiglu"), Some(256 * (144 + 176 + 8 * 22 + 144)));
    Ok(())
}

/// The binary on an emulated card of this size.
fn on_card(megabytes: usize, args: &[&str]) -> Result<Run> {
    backends::cuda()?;
    let settings = Settings { memory_bytes: Some(megabytes * 1_000_000), ..Settings::default() };
    Run::of(Folder::new()?.command(args).args(["--device", "cuda"]).envs(on_emulator(&settings)))
}

fn a_shape_can_be_quantised() -> Result<()> {
    Folder::new()?.run(["profile", "--quant", "Q8_0"])?.exits_with(2);
    // Qwen's own files of this shape and recipe have 4.68 GB, and a card's layout is a little larger.
    let run = on_card(4000, &["profile", "--shape", "qwen2.5-7b", "--quant", "q4_k_m"])?;
    let weights = run.stderr.split_once(" GB of weights").and_then(|(before, _)| before.rsplit_once('('));
    assert!((4.68..4.85).contains(&weights.context("no size")?.1.parse::<f64>()?), "{}", run.stderr);
    run.fails_saying(&["the card has 4.00 GB free", "smaller model or quantisation, or --device cpu"]);
    Ok(())
}

fn a_context_that_does_not_fit_is_refused_with_one_that_does() -> Result<()> {
    let (mut parts, folder) = (Parts::of(MIXED)?, Folder::new()?);
    parts.set("llama.context_length", MetadataValue::U32(1 << 20));
    let model = parts.write(&folder, "long.gguf")?;
    assert_eq!(open(&model)?.config.max_positions, 1 << 20);
    let generate = ["generate", "--text", "Hi", "--max-tokens", "2", "--model", &model];
    let refusal = on_card(220, &generate)?.exits_with(1).stderr;
    assert!(refusal.contains("cache for a context of 1048576 tokens"), "{refusal}");
    let (_, shorter) = refusal.trim().rsplit_once("add --context ").context("no advice")?;
    on_card(220, &[&generate[..], &["--context", shorter]].concat())?.exits_with(0);
    Ok(())
}
