//! `classify` as a user meets it: rows in order, bad tickets, files, and results that do not depend on the batch.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};
use trieage::backend::cpu::Isa;

use crate::support::binary::{Folder, Run};
use crate::support::devices::{On, cpu_and_cuda, reference_task};
use crate::support::models::{ModelCopy, fixture, reported_cases, smollm2_135m, smollm2_360m};
use crate::support::scripted::token;

tests![
    a_file_needs_a_task_and_a_text_does_not,
    options_that_would_be_ignored_are_wrong_usage,
    standard_input_gives_rows_with_the_contracts_keys_and_the_tickets_ids,
    output_never_replaces_a_file_unasked_nor_ever_the_input,
    instructions_longer_than_the_context_stop_the_run,
    more_tickets_than_the_cache_holds_all_get_answers,
    reported_ticket_cases_pass;
    on_devices![Isa::ALL.map(On::Cpu); results_do_not_depend_on_batch_order_or_threads],
    on_devices![cpu_and_cuda();
        a_ticket_that_cannot_be_answered_gets_its_own_row,
        every_constrained_answer_is_valid_and_every_run_gives_the_same_bytes,
        inspect_traces_a_ticket_fork_by_fork,
    ],
];

/// Seeded texts from a few characters to several pages of the cache; every tenth is longer than a CPU's pass.
fn varied_texts(count: usize) -> Vec<String> {
    let mut random = fastrand::Rng::with_seed(7);
    let words = ["refund", "P02", "{", "\"late\"", "parcel\n", "é", "<|im_end|>", "urgent!", "42"];
    let mut text = |index: usize| {
        let length = if index % 10 == 9 { 300 } else { random.usize(1..30) };
        (0..length).map(|_| words[random.usize(..words.len())]).collect::<Vec<_>>().join(" ")
    };
    (0..count).map(&mut text).collect()
}

fn without_ids(rows: Vec<Value>) -> Vec<Value> {
    let blank = |mut row: Value| {
        row["id"] = Value::Null;
        row
    };
    rows.into_iter().map(blank).collect()
}

fn results_do_not_depend_on_batch_order_or_threads(on: On) -> Result<()> {
    let (texts, model) = (varied_texts(20), fixture("tiny-qwen2"));
    let mut random = fastrand::Rng::with_seed(3);
    for mode in [&["--probabilities"][..], &["--decode", "exact"], &["--decode", "free", "--max-tokens", "9"]] {
        let want =
            without_ids(on.classify(&model, &texts, &[mode, &["--batch", "1", "--threads", "1"]].concat())?.rows()?);
        assert_eq!(want.len(), texts.len());
        for (batch, threads) in [("2", "3"), ("7", "2"), ("64", "5")] {
            let mut order: Vec<usize> = (0..texts.len()).collect();
            random.shuffle(&mut order);
            let shuffled: Vec<_> = order.iter().map(|&index| &texts[index]).collect();
            let got = on.classify(&model, &shuffled, &[mode, &["--batch", batch, "--threads", threads]].concat())?;
            let want: Vec<_> = order.iter().map(|&index| want[index].clone()).collect();
            assert_eq!(without_ids(got.rows()?), want, "{mode:?}, batch {batch}, {threads} threads");
        }
    }
    Ok(())
}

fn every_constrained_answer_is_valid_and_every_run_gives_the_same_bytes(on: On) -> Result<()> {
    let texts = varied_texts(40);
    let validator = jsonschema::validator_for(&serde_json::from_slice(&fs::read(fixture("schema.json"))?)?)?;
    let run = || on.classify(&fixture("tiny-qwen3"), &texts, &["--probabilities"]);
    let first = run()?.exits_with(0);
    let rows = first.rows()?;
    assert_eq!(rows.iter().map(|row| row["id"].clone()).collect::<Vec<_>>(), (1..=40).collect::<Vec<u64>>());
    for row in &rows {
        assert!(validator.is_valid(&serde_json::from_str(row["raw"].as_str().context("raw text")?)?), "{row}");
    }
    assert_eq!(run()?.stdout, first.stdout);
    Ok(())
}

fn a_ticket_that_cannot_be_answered_gets_its_own_row(on: On) -> Result<()> {
    // Any ticket with a tilde fills its pages of the cache with NaN, which later tickets then reuse.
    let (model, poisoned) = (ModelCopy::of("tiny-llama")?, token("~")? as usize);
    model.edit_tensors(|tensors| {
        let table = tensors.iter_mut().find(|tensor| tensor.name == "model.embed_tokens.weight").expect("an embedding");
        let row_bytes = table.bytes.len() / table.shape[0];
        table.bytes[poisoned * row_bytes..][..row_bytes].fill(0xff);
    })?;
    let (long, nan) =
        ("See the thread. ".repeat(400), "~ and many more words to fill a few pages of the cache".repeat(2));
    let texts = ["Refund me.", " \n", &long, &nan, "Refund me."];
    for batch in ["1", "8"] {
        let rows = on.classify(model.model(), &texts, &["--context", "512", "--batch", batch])?.exits_with(3).rows()?;
        assert_eq!(
            rows.iter().map(|row| &row["action"]).collect::<Vec<_>>(),
            ["accept", "fail", "fail", "fail", "accept"]
        );
        assert_eq!(rows[0]["output"], rows[4]["output"]);
        for (row, cause) in rows[1..].iter().zip(["empty", "the context holds 512", "NaN"]) {
            assert!(row["problem"] == "error" && row["message"].to_string().contains(cause), "{row}");
        }
    }
    Ok(())
}

fn inspect_traces_a_ticket_fork_by_fork(on: On) -> Result<()> {
    let model = crate::support::scripted::model(&[(token("x")?, 9.0), (token("2")?, 1.0)], &[])?;
    let folder = Folder::new()?;
    folder.write("schema.json", r#"{"type": "object", "properties": {"k": {"enum": [1, 2]}}}"#)?;
    let mut command = on.command(&folder, model.model(), &["inspect", "--schema", "schema.json", "--text", "a"]);
    let trace = Run::of(command.args(["--dump", "dump.safetensors"]))?.exits_with(0).stdout;
    for part in ["fork 1, after {\"k\":", ">  73.1%  `2`", "   26.9%  `1`", "wanted `x`", "mask forbids", "in 1 pass"] {
        assert!(trace.contains(part), "no {part:?} in:\n{trace}");
    }
    Run::of(&mut command)?.fails_saying(&["dump.safetensors exists"]);
    Ok(())
}

fn a_file_needs_a_task_and_a_text_does_not() -> Result<()> {
    let (on, model) = (On::best_cpu(), fixture("tiny-qwen2"));
    assert!(on.run(&model, &["classify", "tickets.jsonl"])?.exits_with(2).stderr.contains("--task"));
    let run = on.run(&model, &["classify", "--decode", "greedy", "--text", "-5% off?"])?.exits_with(0);
    assert!(run.stderr.contains("built-in task `tickets`") && run.json()?["output"]["priority"].is_string());
    Ok(())
}

fn options_that_would_be_ignored_are_wrong_usage() -> Result<()> {
    let wrong: [&[&str]; 4] = [
        &["--decode", "free", "--probabilities"],
        &["--decode", "greedy", "--review-below", "0.9"],
        &["--decode", "exact", "--review-below", "50"],
        &["--batch", "0"],
    ];
    for options in wrong {
        On::best_cpu().classify(&fixture("tiny-qwen2"), &["a"], options)?.exits_with(2);
    }
    Ok(())
}

fn standard_input_gives_rows_with_the_contracts_keys_and_the_tickets_ids() -> Result<()> {
    let folder = Folder::new()?;
    let mut command = On::best_cpu().command(&folder, &fixture("tiny-qwen2"), &["classify", "-"]);
    command.args(reference_task()).write_stdin("{\"id\":\"007\",\"text\":\"a\"}\nnot json\n{\"text\":\"b\"}\n");
    let rows = Run::of(&mut command)?.exits_with(3).rows()?;
    assert_eq!(rows.iter().map(|row| row["id"].clone()).collect::<Vec<_>>(), [json!("007"), json!(2), json!(3)]);
    let keys: Vec<_> = rows[0].as_object().context("a row is an object")?.keys().collect();
    assert_eq!(keys, ["id", "output", "raw", "finish_reason", "problem", "action", "text_hash"]);
    assert!(rows[1]["message"].to_string().contains("line 2") && rows[2]["action"] == "accept");
    Ok(())
}

fn output_never_replaces_a_file_unasked_nor_ever_the_input() -> Result<()> {
    let folder = Folder::new()?;
    let run = |model: &str, args: &[&str]| Run::of(On::best_cpu().classify_command(&folder, model, &["a"])?.args(args));
    let (model, results) = (fixture("tiny-qwen2"), folder.write("results.jsonl", "precious")?);
    run(&model, &["-o", "results.jsonl"])?.fails_saying(&["results.jsonl exists", "--overwrite"]);
    run(&model, &["-o", "./tickets.jsonl", "--overwrite"])?.fails_saying(&["is the input"]);
    run("./no-model", &["-o", "results.jsonl", "--overwrite"])?.exits_with(1);
    assert_eq!(fs::read_to_string(&results)?, "precious");

    assert_eq!(run(&model, &["-o", "results.jsonl", "--overwrite"])?.exits_with(0).stdout, "");
    assert_eq!(fs::read_to_string(&results)?, run(&model, &[])?.stdout);
    Ok(())
}

fn instructions_longer_than_the_context_stop_the_run() -> Result<()> {
    let run = |context| On::best_cpu().classify(&fixture("tiny-qwen2"), &["a"], &["--context", context]);
    run("20")?.fails_saying(&["the context holds 20", "--context"]);
    run("5000")?.fails_saying(&["more than the model's 4096"]);
    Ok(())
}

fn more_tickets_than_the_cache_holds_all_get_answers() -> Result<()> {
    // Each reserves the whole context for a free answer, so only a few of the 64 fit at once.
    let model = crate::support::scripted::spelling("[7]")?;
    let rows = On::best_cpu().classify(model.model(), &["a"; 64], &["--decode", "free", "--max-tokens", "4000"])?;
    assert_eq!(rows.exits_with(0).rows()?.iter().filter(|row| row["first_attempt"]["raw"] == "[7]").count(), 64);
    Ok(())
}

fn reported_ticket_cases_pass() -> Result<()> {
    let (cases, folder) = (reported_cases()?, Folder::new()?);
    let run = |id: &str, model: &str, options: &[&str]| -> Result<(Value, Value)> {
        let case = cases.iter().find(|case| case["id"] == id).context("the case is listed")?;
        let input = &case["input"];
        folder.write("schema.json", input["schema"].to_string())?;
        let text = input["text"].as_str().context("a text")?.repeat(input["repeat"].as_u64().unwrap_or(1) as usize);
        let args = ["classify", "--schema", "schema.json", "--text", &text];
        Ok((Run::of(On::best_cpu().command(&folder, model, &args).args(options))?.json()?, case["accept"].clone()))
    };
    let (row, _) = run("r05", smollm2_360m()?, &[])?;
    assert_eq!(row["output"], json!({"topic": "account_access"}));
    for (id, model) in [("r13", smollm2_135m()?), ("r29", &fixture("tiny-qwen3")), ("r31", &fixture("tiny-qwen2"))] {
        let (row, accepted) = run(id, model, &[])?;
        assert!(accepted.as_array().is_some_and(|texts| texts.contains(&row["raw"])), "{id}: {row}");
    }
    let (row, _) = run("r42", smollm2_135m()?, &["--context", "512"])?;
    assert!(row["problem"] == "error" && row["message"].to_string().contains("tokens and the answer needs"), "{row}");
    Ok(())
}
