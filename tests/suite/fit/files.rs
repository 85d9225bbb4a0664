//! The head file, and the cache of heads for tasks with examples.

use std::fs;

use anyhow::Result;
use safetensors::SafeTensors;
use serde_json::{Value, json};

use super::{classify, fit, fitted, run, schema, tickets};
use crate::support::binary::{Folder, Run};
use crate::support::models::{ModelCopy, fixture};

tests!(
    a_head_is_the_same_safetensors_every_time_and_holds_no_text,
    a_damaged_head_is_refused,
    a_head_is_refused_by_any_other_model,
    only_a_head_is_replaced_and_only_by_a_whole_one,
    evaluate_leaves_out_the_rows_that_were_fitted_on,
    examples_are_fitted_once_until_something_changes,
    a_cache_that_cannot_be_used_costs_only_time,
);

fn find(bytes: &[u8], text: &str) -> Option<usize> {
    bytes.windows(text.len()).position(|window| window == text.as_bytes())
}

fn a_head_is_the_same_safetensors_every_time_and_holds_no_text() -> Result<()> {
    let folder = fitted()?;
    let bytes = fs::read(folder.path("head"))?;
    assert_eq!(SafeTensors::deserialize(&bytes)?.tensor("matrix")?.shape(), [3 + 2 + 1, 64]);
    assert!(find(&bytes, "accounts").is_some());
    assert_eq!(["invoice", "parcel", "NOW!"].map(|word| find(&bytes, word)), [None; 3]);
    fit(&folder, &tickets(0..36), &["--threads", "3"])?.exits_with(0);
    assert!(fs::read(folder.path("head"))? == bytes);
    Ok(())
}

fn a_damaged_head_is_refused() -> Result<()> {
    let folder = fitted()?;
    let whole = fs::read(folder.path("head"))?;
    let flipped = |at: usize| [&whole[..at], &[whole[at] ^ 3], &whole[at + 1..]].concat();
    let place = |text| find(&whole, text).expect("the description has it");
    let model = fs::read(fixture("tiny-qwen2/model.safetensors"))?;
    let cut = whole[..whole.len() - 1].to_vec();
    for bytes in [vec![], cut, flipped(whole.len() / 2), flipped(place("accounts")), flipped(place("F16")), model] {
        folder.write("head", bytes)?;
        classify(&folder, &tickets(0..1), &[])?.fails_saying(&["head: ", "damaged or not a head", "trieage fit"]);
    }
    folder.write("head", flipped(place(r#"version\":1"#) + r#"version\":"#.len()))?;
    classify(&folder, &tickets(0..1), &[])?.fails_saying(&["format version 2", "reads 1"]);
    Ok(())
}

fn a_head_is_refused_by_any_other_model() -> Result<()> {
    let folder = fitted()?;
    let with = |model: &str| classify(&folder, &tickets(0..1), &["--model", model]);
    let [moved, retrained, retuned] = [(); 3].map(|()| ModelCopy::of("tiny-qwen2"));
    let (retrained, retuned) = (retrained?, retuned?);
    with(moved?.model())?.exits_with(0);
    retrained.edit_tensors(|tensors| tensors[0].bytes[0] ^= 1)?;
    retuned.edit_json("config.json", |config| config["rms_norm_eps"] = json!(0.01))?;
    for model in [&fixture("tiny-llama"), retrained.model(), retuned.model()] {
        with(model)?.fails_saying(&["was fitted with the model", "tiny-qwen2", "fit again"]);
    }
    Ok(())
}

fn only_a_head_is_replaced_and_only_by_a_whole_one() -> Result<()> {
    let folder = fitted()?;
    let before = fs::read(folder.path("head"))?;
    run(&folder, &["fit", "labelled.jsonl", "-o", "labelled.jsonl"])?.fails_saying(&["exists and is not a head"]);
    run(&folder, &["fit", "labelled.jsonl", "-o", "no/head"])?.fails_saying(&["cannot write no/head"]);

    let mut rows = tickets(0..12);
    rows[7]["text"] = json!("zq ".repeat(3000));
    fit(&folder, &rows, &[])?.fails_saying(&["line 8", "too long"]);
    assert!(fs::read(folder.path("head"))? == before);
    assert_eq!(fs::read_dir(folder.path(""))?.count(), 2);
    Ok(())
}

fn evaluate_leaves_out_the_rows_that_were_fitted_on() -> Result<()> {
    let folder = fitted()?;
    folder.write("results.jsonl", classify(&folder, &tickets(30..40), &[])?.exits_with(0).stdout)?;
    let evaluate = |labels| folder.run(["evaluate", "results.jsonl", "--labels", labels, "--head", "head", "--json"]);
    let scores = evaluate("new.jsonl")?.exits_with(0).json()?;
    assert_eq!(json!([scores["left_out"], scores["labelled"], scores["unlabelled"]]), json!([6, 4, 0]));
    evaluate("labelled.jsonl")?.fails_saying(&["fitted on every one"]);
    Ok(())
}

fn task() -> Value {
    json!({"version": 1, "schema": schema(&["accounts", "post", "repairs"]), "examples": tickets(0..12)})
}

const CLASSIFY: [&str; 7] = ["classify", "--task", "task.json", "--text", "parcel packet", "--device", "cpu"];

fn examples_are_fitted_once_until_something_changes() -> Result<()> {
    let folder = Folder::new()?;
    let classify = |task: &Value, more: &[&str]| -> Result<(bool, String)> {
        folder.write("task.json", task.to_string())?;
        let run = run(&folder, &[&CLASSIFY, more].concat())?.exits_with(0);
        Ok((run.stderr.contains("Fitted the task's"), run.stdout))
    };
    assert!(!classify(&task(), &["--decode", "greedy"])?.0);
    let (was_fitted, answer) = classify(&task(), &[])?;
    assert!(was_fitted && answer.contains("confidence"));
    assert_eq!(classify(&task(), &[])?, (false, answer));

    let changes: [fn(&mut Value); 4] = [
        |task| task["examples"][0]["text"] = json!("a bill"),
        |task| task["examples"][0]["label"]["urgent"] = json!(false),
        |task| task["prompt"] = json!("Sort it."),
        |task| task["schema"] = schema(&["repairs", "post", "accounts"]),
    ];
    for change in changes {
        let mut task = task();
        change(&mut task);
        assert!(classify(&task, &[])?.0, "{task}");
    }
    assert!(classify(&task(), &["--model", &fixture("tiny-llama")])?.0);
    Ok(())
}

fn a_cache_that_cannot_be_used_costs_only_time() -> Result<()> {
    let folder = Folder::new()?;
    folder.write("task.json", task().to_string())?;
    let answer = run(&folder, &CLASSIFY)?.exits_with(0).stdout;
    for entry in fs::read_dir(folder.path(".cache/heads"))? {
        fs::write(entry?.path(), "rubbish")?;
    }
    let refitted = run(&folder, &CLASSIFY)?.exits_with(0);
    assert!(refitted.stderr.contains("Fitted") && refitted.stdout == answer);

    let settings = [("TRIEAGE_CACHE", "task.json".to_owned()), ("TRIEAGE_MODEL", fixture("tiny-qwen2"))];
    let uncached = Run::of(folder.command(CLASSIFY).envs(settings))?.exits_with(0);
    assert!(uncached.stderr.contains("TRIEAGE_CACHE") && uncached.stdout == answer);
    Ok(())
}
