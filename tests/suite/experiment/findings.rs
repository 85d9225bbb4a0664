//! What a run measures, and what it shows of it.

use std::cell::Cell;
use std::fs;

use anyhow::Result;
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::engine::Engine;
use trieage::eval::Calibration;
use trieage::eval::experiment::{Event, Experiment};
use trieage::model::Checkpoint;
use trieage::task::Task;

use super::{EXAMPLES, PROMPT, TESTS, column, folder_with, modes, on_cpu, read, rows, task};
use crate::support::models::{fixture, smollm2_135m};

tests!(
    the_table_is_what_evaluate_makes_of_the_saved_rows,
    rows_are_what_classify_gives_and_are_never_retried,
    the_manifest_holds_the_hashes,
    the_prompt_is_locked_before_any_test_ticket_is_answered,
    forks_are_counted_as_the_whole_heads_logits_say,
    every_negative_case_is_refused_whatever_the_schema,
    a_mode_that_the_task_cannot_have_is_left_out_with_a_note,
    tickets_that_cannot_be_measured_on_are_refused,
    the_report_escapes_ticket_text_and_lists_every_wrong_answer,
    calibration_matches_a_worked_example,
);

const CPU: DeviceChoice = DeviceChoice { kind: DeviceKind::Cpu, threads: Some(1), isa: None };

fn the_table_is_what_evaluate_makes_of_the_saved_rows() -> Result<()> {
    let folder = folder_with(&task())?;
    let table = on_cpu(&folder, &["--out", "run"])?.exits_with(0).stdout;
    let cell = |name: &str, mode: usize| {
        let mut lines = table.lines().filter_map(|line| line.trim().strip_prefix(name));
        lines.next().and_then(|cells| cells.split_whitespace().nth(mode)).map(str::to_owned)
    };
    for (index, mode) in modes().iter().enumerate() {
        let results = format!("run/{mode}.jsonl");
        let args = ["evaluate", &results, "--labels", "run/test-tickets.jsonl", "--task", "task.json", "--json"];
        let scores = folder.run(args)?.exits_with(0).json()?;
        assert_eq!((&scores["labelled"], &scores["missing"]), (&json!(TESTS), &json!(0)));
        assert_eq!(scores["schema_valid"], if mode == "free" { 0.0 } else { 1.0 }, "{mode}");
        for (name, share) in [
            ("valid JSON", &scores["json_valid"]),
            ("valid against the schema", &scores["schema_valid"]),
            ("finished", &scores["completed"]),
            ("exact", &scores["exact"]),
            ("team", &scores["fields"]["team"]),
            ("urgent", &scores["fields"]["urgent"]),
        ] {
            assert_eq!(
                cell(name, index),
                share.as_f64().map(|share| format!("{:.1}%", 100.0 * share)),
                "{mode} {name}"
            );
        }
        assert_eq!(rows(&folder, &format!("run/development-{mode}.jsonl"))?.len(), EXAMPLES);
    }
    assert!(table.contains("time a ticket, in bulk") && table.contains("time a ticket, alone"), "{table}");

    // Two forks: a pass for the ticket and one after the first choice, against a pass for every token.
    let summary = read(&folder, "run/summary.json")?;
    let [stepwise, greedy, exact] = [1, 2, 3].map(|index| &summary["modes"][index]);
    assert_eq!((&stepwise["passes"], &greedy["passes"]), (&greedy["tokens"], &json!(2.0)));
    assert!(greedy["calibration"].is_null() && exact["calibration"]["error"].is_number());
    Ok(())
}

fn rows_are_what_classify_gives_and_are_never_retried() -> Result<()> {
    let folder = folder_with(&task())?;
    on_cpu(&folder, &["--out", "run"])?.exits_with(0);
    let model = fixture("tiny-qwen2");
    for mode in modes() {
        let saved = rows(&folder, &format!("run/{mode}.jsonl"))?;
        let args = ["classify", "run/test-tickets.jsonl", "--task", "task.json", "--model", &model, "--device", "cpu"];
        let classified = folder.run(args.into_iter().chain(["--decode", &mode]))?.rows()?;
        let first_attempts: Vec<_> =
            classified.iter().map(|row| row.get("first_attempt").unwrap_or(row).clone()).collect();
        for key in ["raw", "finish_reason"] {
            assert_eq!(column(&saved, key), column(&first_attempts, key), "{mode}");
        }
        assert!(saved.iter().all(|row| row["duration_ms"].is_number() && row.get("first_attempt").is_none()));
    }
    Ok(())
}

fn the_manifest_holds_the_hashes() -> Result<()> {
    let folder = folder_with(&task())?;
    on_cpu(&folder, &["--out", "run"])?.exits_with(0);
    let manifest = read(&folder, "run/manifest.json")?;
    for (key, bytes) in [
        ("prompt", PROMPT.into()),
        ("schema", task()["schema"].to_string().into()),
        ("test_tickets", fs::read(folder.path("run/test-tickets.jsonl"))?),
        ("weights", fs::read(fixture("tiny-qwen2/model.safetensors"))?),
    ] {
        assert_eq!(manifest["sha256"][key], hex::encode(Sha256::digest(bytes)), "{key}");
    }
    assert_ne!(manifest["sha256"]["development_tickets"], manifest["sha256"]["test_tickets"]);
    assert_eq!((&manifest["version"], &manifest["device"]["kind"]), (&json!(env!("CARGO_PKG_VERSION")), &json!("cpu")));
    Ok(())
}

fn the_prompt_is_locked_before_any_test_ticket_is_answered() -> Result<()> {
    let folder = folder_with(&task())?;
    let (task, out) = (Task::load(&folder.path("task.json").to_string_lossy())?, folder.path("run"));
    let checkpoint = Checkpoint::open(&fixture("tiny-qwen2"), &|_| {})?;
    let (planned, answered, development) = (Cell::new(0), Cell::new(0_usize), modes().len() * EXAMPLES);
    let watch = |event| match event {
        Event::Planned(answers) => planned.set(answers),
        Event::Answered => {
            answered.set(answered.get() + 1);
            let tested = answered.get().saturating_sub(development);
            assert_eq!(out.join("manifest.json").exists(), tested > 0);
            let on_disk = rows(&folder, "run/free.jsonl").map_or(0, |rows| rows.len());
            assert_eq!(on_disk, tested.min(TESTS), "each row is saved as it finishes");
        }
        Event::Stage(_) | Event::Note(_) => {}
    };
    let engine = Engine::load(CPU.open()?, &checkpoint, None)?;
    Experiment::new(&task, Some(&out), false)?.run(engine, &checkpoint, CPU, &watch)?;
    assert_eq!(answered.get(), planned.get(), "the progress bar ends full");
    Ok(())
}

fn forks_are_counted_as_the_whole_heads_logits_say() -> Result<()> {
    let (model, mut task) = (smollm2_135m()?, task());
    task["examples"].take();
    task["tests"].as_array_mut().expect("a list").truncate(2);
    let folder = folder_with(&task)?;
    folder
        .run(["experiment", "--task", "task.json", "--model", model, "--device", "cpu", "--out", "run"])?
        .exits_with(0);

    let checkpoint = Checkpoint::open(model, &|_| {})?;
    let (tokenizer, mut engine) = (&checkpoint.tokenizer, Engine::load(CPU.open()?, &checkpoint, Some(256))?);
    let frame = checkpoint.chat.frame(tokenizer, Some(PROMPT))?;
    let spell = |(team, urgent)| tokenizer.encode(&json!({"team": team, "urgent": urgent}).to_string());
    let answers = [("sales", true), ("sales", false), ("repairs", true), ("repairs", false)].map(spell);
    let answers = answers.into_iter().collect::<Result<Vec<_>>>()?;
    let (mut total, mut changed) = (0, 0);
    for (index, row) in rows(&folder, "run/greedy.jsonl")?.iter().enumerate() {
        let text = |value: &Value| value.as_str().unwrap_or_default().to_owned();
        let prompt = [frame.prefix(), &frame.rest(&text(&task["tests"][index]["text"]))?.tokens].concat();
        let answer = tokenizer.encode(&text(&row["raw"]))?;
        let logits = &engine.logits(&[&prompt[..], &answer].concat())?[prompt.len() - 1..];
        for (at, &taken) in answer.iter().enumerate() {
            if answers.iter().any(|other| other.starts_with(&answer[..at]) && other[at] != taken) {
                total += 1;
                changed += usize::from(logits[at].iter().any(|&logit| logit > logits[at][taken as usize]));
            }
        }
    }
    let forks = &read(&folder, "run/summary.json")?["forks"];
    assert_eq!((&forks["total"], &forks["changed"]), (&json!(total), &json!(changed)));
    assert_eq!(total, 4);
    Ok(())
}

/// A task with these properties and one test ticket, labelled with each field's first value.
fn bare_task(properties: &Value) -> Value {
    let fields = properties.as_object().into_iter().flatten();
    let label: serde_json::Map<_, _> = fields.map(|(name, field)| (name.clone(), field["enum"][0].clone())).collect();
    let schema = json!({"type": "object", "properties": properties});
    json!({"version": 1, "schema": schema, "prompt": "Sort it.", "tests": [{"text": "Hello.", "label": label}]})
}

fn every_negative_case_is_refused_whatever_the_schema() -> Result<()> {
    let tasks = [
        (task(), "gate"),
        (bare_task(&json!({"extra": {"enum": [1, 3, 7, "0", true, null]}})), "trie"),
        (bare_task(&json!({"only": {"enum": [true]}})), "trie"),
    ];
    for (task, guard_of_keys) in tasks {
        let folder = folder_with(&task)?;
        assert!(on_cpu(&folder, &["--out", "run"])?.exits_with(0).stdout.contains("Negative cases: 10 of 10 refused"));
        let cases = &read(&folder, "run/summary.json")?["negative_cases"];
        let by_gate = guard_of_keys == "gate";
        let want = [
            ("an empty allowed set", "device", "allows no token"),
            ("a NaN score", "device", "NaN or +inf"),
            ("a +inf score", "device", "NaN or +inf"),
            ("a forbidden token", "trie", "is forbidden"),
            ("end-of-sequence before the end", "trie", "before the answer is complete"),
            ("an extra key", guard_of_keys, if by_gate { "extra" } else { "no path" }),
            ("a missing key", guard_of_keys, if by_gate { "team" } else { "no path" }),
            ("a doubled key", "gate", "not strict JSON"),
            ("a wrong type", "gate", "is not one of"),
            ("a forbidden value", "gate", "is not one of"),
        ];
        for (index, (name, guard, reason)) in want.into_iter().enumerate() {
            let case = &cases[index];
            assert!(case["name"] == name && case["guard"] == guard && case["control_accepted"] == true, "{case}");
            assert!(case["refusal"].as_str().is_some_and(|refusal| refusal.contains(reason)), "{case}");
        }
    }
    Ok(())
}

fn a_mode_that_the_task_cannot_have_is_left_out_with_a_note() -> Result<()> {
    let many = json!({"enum": (0..60).collect::<Vec<_>>()});
    let folder = folder_with(&bare_task(&json!({"a": many, "b": many, "c": many})))?;
    let run = on_cpu(&folder, &["--out", "run"])?.exits_with(0);
    assert!(run.stdout.contains("`exact` is left out: this schema's tree of answers is too large"), "{}", run.stdout);
    assert!(folder.path("run/greedy.jsonl").exists() && !folder.path("run/exact.jsonl").exists());
    let report = fs::read_to_string(folder.path("run/report.html"))?;
    assert!(report.contains("exact is left out") && report.contains("most often mistaken for"));
    Ok(())
}

fn tickets_that_cannot_be_measured_on_are_refused() -> Result<()> {
    for (pointer, value, words) in [
        ("/tests/1/text", json!("It is on fire!"), ["t2", "also an example"]),
        ("/tests/1/id", json!("t1"), ["tests", "duplicate id"]),
        ("/tests", json!([]), ["no test tickets", "task file"]),
    ] {
        let mut task = task();
        *task.pointer_mut(pointer).expect("the task has it") = value;
        let folder = folder_with(&task)?;
        on_cpu(&folder, &[])?.fails_saying(&words);
        assert!(!folder.path("runs").exists());
    }
    Ok(())
}

fn the_report_escapes_ticket_text_and_lists_every_wrong_answer() -> Result<()> {
    let mut task = task();
    (task["name"], task["tests"][4]["id"], task["tests"][4]["family"]) = (json!("<u>"), json!("<u>"), json!("<u>"));
    let folder = folder_with(&task)?;
    on_cpu(&folder, &["--out", "run"])?.exits_with(0);
    let report = fs::read_to_string(folder.path("run/report.html"))?;
    assert!(report.contains("&lt;img src=x onerror=alert(2)&gt; &amp; {{ 7 * 7 }}"));
    assert!(!report.contains("<img") && !report.contains("<u>") && report.matches("<script").count() == 1);
    assert!(!report.contains("href=") && !report.contains("url("), "the report asks for nothing outside itself");

    let mut wrong = 0;
    for mode in modes() {
        let outputs = column(&rows(&folder, &format!("run/{mode}.jsonl"))?, "output");
        wrong += outputs.iter().enumerate().filter(|(index, output)| task["tests"][index]["label"] != **output).count();
    }
    assert_eq!(report.matches("class=\"line answer\"").count(), wrong);
    Ok(())
}

fn calibration_matches_a_worked_example() -> Result<()> {
    let outcomes = [(Some(0.25), false), (Some(1.0), true), (None, false), (Some(0.25), true), (Some(0.9), false)];
    let calibration = Calibration::of(outcomes.into_iter()).expect("some have confidences");
    let bins: Vec<_> = calibration.bins.iter().map(|bin| (bin.answers, bin.confidence, bin.accuracy)).collect();
    assert_eq!(bins, [(2, 0.25, 0.5), (2, 0.95, 0.5)]);
    assert!((calibration.error - (0.25 + 0.45) / 2.0).abs() < 1e-12);
    let curve: Vec<_> = calibration.thresholds.iter().map(|at| (at.confidence, at.answered, at.accuracy)).collect();
    assert_eq!(curve, [(1.0, 0.2, 1.0), (0.9, 0.4, 0.5), (0.25, 0.8, 0.5)]);
    assert!(Calibration::of([(None, true)].into_iter()).is_none());
    Ok(())
}
