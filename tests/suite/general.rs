//! Schemas, patterns and grammars beyond the trie, through the real binary: grounded fields, mixed tasks and scores.

use std::fs;

use anyhow::{Context, Result};
use regex::Regex;
use serde_json::{Value, json};
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::constraint::{Compiler, Source};
use trieage::engine::Engine;
use trieage::engine::decode::{Finish, Sampling, Writing};
use trieage::model::Checkpoint;
use trieage::task::{Classifier, Decode, Options, Task, generate};

use crate::support::binary::{Folder, Run};
use crate::support::devices::{On, cpu_and_cuda};
use crate::support::models::fixture;
use crate::support::scripted::{self, token};

tests![
    results_do_not_depend_on_the_batch,
    no_sampled_answer_holds_a_value_that_is_not_in_its_ticket,
    what_needs_a_finite_schema_says_so,
    an_open_field_is_scored_by_its_value_and_an_unlabelled_one_is_not,
    the_built_in_tasks_have_their_tickets,
    an_experiment_runs_on_a_general_schema;
    on_devices![cpu_and_cuda();
        generate_follows_a_pattern_and_a_grammar,
        forced_text_takes_no_step_and_the_masks_effect_is_recorded,
        a_reply_at_the_limit_is_truncated_and_never_closed,
        a_grounded_field_is_in_its_ticket_or_the_row_goes_to_review,
        a_head_picks_the_finite_fields_and_the_rest_is_written_around_them,
    ],
];

fn object_of(properties: Value) -> Value {
    let required: Vec<_> = properties.as_object().into_iter().flatten().map(|(name, _)| name).collect();
    json!({"type": "object", "properties": properties, "required": required, "additionalProperties": false})
}

fn order_id() -> Value {
    json!({"type": "string", "pattern": "^LK-[0-9]{6}$", "x-from-ticket": true})
}

fn classify(on: On, model: &str, schema: &Value, texts: &[&str], options: &[&str]) -> Result<(Folder, Run)> {
    let folder = Folder::new()?;
    folder.write("schema.json", schema.to_string())?;
    folder.write("prompt.txt", "Answer.")?;
    folder.write_rows("tickets.jsonl", &texts.iter().map(|text| json!({"text": text})).collect::<Vec<_>>())?;
    let args = ["classify", "tickets.jsonl", "--schema", "schema.json", "--prompt", "prompt.txt"];
    let run = Run::of(on.command(&folder, model, &args).args(options))?;
    Ok((folder, run))
}

fn load(on: On, model: &str) -> Result<(Checkpoint, Engine)> {
    let kind = if on == On::Cuda { DeviceKind::Cuda } else { DeviceKind::Cpu };
    let checkpoint = Checkpoint::open(model, &|_| {})?;
    let engine = Engine::load(DeviceChoice { kind, ..DeviceChoice::default() }.open()?, &checkpoint, None)?;
    Ok((checkpoint, engine))
}

fn generate_follows_a_pattern_and_a_grammar(on: On) -> Result<()> {
    let model = scripted::model(&[(token("x")?, 9.0), (token("<|im_end|>")?, 3.0), (token("7")?, 1.0)], &[])?;
    let folder = Folder::new()?;
    folder.write("sum.gbnf", "root ::= digit \"+\" digit\ndigit ::= [0-9]\n")?;
    let run =
        |options: &[&str]| Run::of(on.command(&folder, model.model(), &["generate", "--text", "a"]).args(options));
    assert_eq!(run(&["--grammar", "sum.gbnf"])?.exits_with(0).stdout, "7+7\n");
    assert_eq!(run(&["--regex", "[0-9]{2,9}"])?.exits_with(0).stdout, "77\n", "it may stop as soon as it is complete");
    assert_eq!(run(&["--regex", "x+y", "--max-tokens", "3"])?.exits_with(3).stdout, "xxx\n");

    let sampled = |seed| anyhow::Ok(run(&["--regex", "[a-f]{2}-[0-9]{4}", "--seed", seed])?.exits_with(0).stdout);
    let (first, again, other) = (sampled("1")?, sampled("1")?, sampled("2")?);
    assert!(
        first == again && first != other && Regex::new("^[a-f]{2}-[0-9]{4}\n$")?.is_match(&other),
        "{first}{other}"
    );
    Ok(())
}

fn forced_text_takes_no_step_and_the_masks_effect_is_recorded(on: On) -> Result<()> {
    let model = scripted::model(&[(token("x")?, 9.0), (token("7")?, 1.0)], &[])?;
    let (checkpoint, engine) = load(on, model.model())?;
    let schema = object_of(json!({"the reference": {"type": "string", "pattern": "^[0-9][x-z]$"}}));
    let mut classifier = Classifier::new(engine, &checkpoint, Task::from_schema("t", schema, Some("Go.".into()))?)?;
    let mut answer =
        |decode| classifier.classify("a", &Options { decode, unmasked_choices: true, ..Options::default() });

    let (greedy, stepwise) = (answer(Decode::Greedy)?, answer(Decode::Stepwise)?);
    assert_eq!([greedy.row.raw, stepwise.row.raw], [r#"{"the reference":"7x"}"#; 2]);
    assert_eq!(stepwise.answer.passes, stepwise.answer.tokens.len());
    // The quotes around the value may be choices too, since a token can join one to its neighbour.
    let (greedy, wanted) = (greedy.answer, token("x")?);
    assert!(greedy.passes == greedy.forks.len() && (2..=4).contains(&greedy.passes), "{greedy:?}");
    assert!(greedy.forks.iter().all(|fork| fork.unmasked == Some(wanted)));
    assert_eq!(greedy.forks.iter().filter(|fork| greedy.tokens[fork.at] == wanted).count(), 1);
    Ok(())
}

fn a_reply_at_the_limit_is_truncated_and_never_closed(on: On) -> Result<()> {
    let (model, schema) = (scripted::model(&[(token("x")?, 9.0)], &[])?, object_of(json!({"r": {"type": "string"}})));
    let row = classify(on, model.model(), &schema, &["a"], &["--max-tokens", "9"])?.1.exits_with(3).json()?;
    assert_eq!((&row["problem"], &row["finish_reason"]), (&json!("truncated"), &json!("length")));
    assert!(row["output"].is_null() && Regex::new(r#"^\{"r":"x+$"#)?.is_match(row["raw"].as_str().unwrap_or_default()));
    Ok(())
}

fn a_grounded_field_is_in_its_ticket_or_the_row_goes_to_review(on: On) -> Result<()> {
    // Left to the pattern alone, this model would write LK-777777.
    let model = scripted::model(&[(token("7")?, 9.0), (token("2")?, 5.0)], &[])?;
    let (schema, texts) = (object_of(json!({"id": order_id()})), ["Not LK-111111 but LK-200001.", "LK-7777777?"]);
    let (folder, run) = classify(on, model.model(), &schema, &texts, &[])?;
    let rows = run.rows()?;
    assert_eq!(rows[0]["output"], json!({"id": "LK-200001"}));
    let verdict = ["output", "problem", "action"].map(|key| rows[1][key].clone());
    assert_eq!(verdict, [Value::Null, json!("ungrounded"), json!("review")]);

    folder.write("results.jsonl", run.exits_with(0).stdout)?;
    folder.write_rows("labels.jsonl", &texts.map(|text| json!({"text": text, "label": {"id": "LK-200001"}})))?;
    let args = ["evaluate", "results.jsonl", "--labels", "labels.jsonl", "--schema", "schema.json", "--json"];
    assert_eq!(folder.run(args)?.exits_with(0).json()?["problems"], json!({"ungrounded": 1}));
    Ok(())
}

/// The reference is a plain search of the ticket, apart from both the masks and the gate.
fn no_sampled_answer_holds_a_value_that_is_not_in_its_ticket() -> Result<()> {
    let (checkpoint, mut engine) = load(On::best_cpu(), &fixture("tiny-qwen2"))?;
    let sum = json!({"type": ["integer", "null"], "x-from-ticket": true});
    let schema = object_of(json!({"id": {"anyOf": [order_id(), {"type": "null"}]}, "sum": sum}));
    let compiled =
        Compiler::new(checkpoint.tokenizer.clone(), checkpoint.config.vocabulary).compile(&Source::Schema(schema))?;
    let (tickets, mut filled) = ([Task::load("analysis")?.tests, Task::load("tickets-fr")?.tests].concat(), [0, 0]);
    for (seed, ticket) in (0..).zip(tickets.iter().chain(&tickets)) {
        let text = ticket.text.as_deref().ok().context("a built-in ticket has text")?;
        let writing =
            Writing { sampling: Sampling { temperature: 50.0, seed, ..Sampling::default() }, ..Writing::default() };
        let answer = generate(&mut engine, &checkpoint, text, Some(&compiled), writing, |_| Ok(()))?;
        assert_eq!(answer.finish, Finish::Stop);
        let output: Value = serde_json::from_slice(&checkpoint.tokenizer.decode(&answer.tokens))?;
        if let Some(id) = output["id"].as_str() {
            assert!(Regex::new(&format!(r"\b{id}\b"))?.is_match(text), "{id} is not in {text:?}");
            filled[0] += 1;
        }
        if let Some(sum) = output["sum"].as_i64() {
            let digits: Vec<_> = sum.abs().to_string().chars().map(String::from).collect();
            assert!(Regex::new(&format!(r"(^|\D)0*{}(\D|$)", digits.join(" ?")))?.is_match(text), "{sum} in {text:?}");
            filled[1] += 1;
        }
    }
    assert!(filled.iter().all(|&count| count >= 10), "too few values to show anything: {filled:?}");
    Ok(())
}

fn results_do_not_depend_on_the_batch() -> Result<()> {
    let texts: Vec<_> = (0..40).map(|index| format!("Order LK-{:06} or LK-{:06}?", index * 7919, index * 31)).collect();
    let texts: Vec<_> = texts.iter().map(String::as_str).collect();
    let schema = object_of(json!({"id": order_id(), "day": {"type": "string", "format": "date"}}));
    let run = |batch| classify(On::best_cpu(), &fixture("tiny-qwen2"), &schema, &texts, &["--batch", batch]);
    assert_eq!(run("1")?.1.exits_with(0).stdout, run("64")?.1.exits_with(0).stdout);
    Ok(())
}

fn what_needs_a_finite_schema_says_so() -> Result<()> {
    let (model, schema) = (fixture("tiny-qwen2"), object_of(json!({"sum": {"type": "integer"}})));
    for option in ["--decode=exact", "--probabilities"] {
        classify(On::best_cpu(), &model, &schema, &["a"], &[option])?.1.fails_saying(&["finite"]);
    }
    let (folder, _) = classify(On::best_cpu(), &model, &schema, &["a"], &[])?;
    let fit = ["fit", "tickets.jsonl", "--schema", "schema.json", "-o", "head"];
    Run::of(&mut On::best_cpu().command(&folder, &model, &fit))?.fails_saying(&["no enum or boolean field"]);
    Ok(())
}

/// Tickets on two subjects, each with its own order.
fn mixed_task(folder: &Folder) -> Result<Vec<Value>> {
    let schema = object_of(json!({"id": order_id(), "team": {"enum": ["money", "post"]}, "late": {"type": "boolean"}}));
    let ticket = |index: usize| {
        let (id, team) = (format!("LK-{:06}", 1234 * index), ["money", "post"][index % 2]);
        let text = format!("{} {id}", ["refund refund invoice", "parcel parcel courier"][index % 2]);
        json!({"text": text, "label": {"id": id, "team": team, "late": index % 2 == 1}})
    };
    let tickets: Vec<_> = (0..12).map(ticket).collect();
    let task =
        json!({"version": 1, "schema": schema, "prompt": "Go.", "examples": tickets[..8], "tests": tickets[8..]});
    folder.write("task.json", task.to_string())?;
    folder.write_rows("examples.jsonl", &tickets[..8])?;
    folder.write_rows("tests.jsonl", &tickets[8..])?;
    Ok(tickets[8..].to_vec())
}

fn a_head_picks_the_finite_fields_and_the_rest_is_written_around_them(on: On) -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    let tests = mixed_task(&folder)?;
    let run = |args: &[&str]| Run::of(&mut on.command(&folder, &model, args));
    run(&["fit", "examples.jsonl", "--task", "task.json", "-o", "head"])?.exits_with(0);
    let rows = run(&["classify", "tests.jsonl", "--head", "head"])?.exits_with(0).rows()?;
    assert!(rows.iter().map(|row| &row["output"]).eq(tests.iter().map(|ticket| &ticket["label"])), "{rows:?}");
    let with_probabilities = rows[0]["probabilities"].as_object().context("a head gives probabilities")?;
    assert!(with_probabilities.keys().eq(["team", "late"]));

    let row = run(&["classify", "--text", "refund, but no order", "--head", "head"])?.exits_with(0).json()?;
    assert_eq!(row["problem"], "ungrounded");
    Ok(())
}

fn an_experiment_runs_on_a_general_schema() -> Result<()> {
    let folder = Folder::new()?;
    mixed_task(&folder)?;
    let args = ["experiment", "--task", "task.json", "--out", "run"];
    let run = Run::of(&mut On::best_cpu().command(&folder, &fixture("tiny-qwen2"), &args))?.exits_with(0);
    assert!(run.stdout.contains("`exact` is left out") && run.stdout.contains("11 of 11 refused"), "{}", run.stdout);
    let summary: Value = serde_json::from_slice(&fs::read(folder.path("run/summary.json"))?)?;
    let fitted = &summary["modes"][3];
    assert_eq!((&fitted["mode"], &fitted["scores"]["exact"]), (&json!("fitted"), &json!(1.0)));
    assert!(summary["forks"]["changed"].as_u64() > Some(0));
    Ok(())
}

fn an_open_field_is_scored_by_its_value_and_an_unlabelled_one_is_not() -> Result<()> {
    let folder = Folder::new()?;
    let schema = object_of(json!({"sum": {"type": ["number", "null"]}, "reply": {"type": "string"}}));
    folder.write("schema.json", schema.to_string())?;
    let score = |labels: [Value; 4]| {
        folder.write_rows("labels.jsonl", &labels.map(|sum| json!({"text": "a", "label": {"sum": sum}})))?;
        folder.run(["evaluate", "results.jsonl", "--labels", "labels.jsonl", "--schema", "schema.json", "--json"])
    };
    let result = |sum| json!({"raw": format!(r#"{{"sum":{sum},"reply":"Hello"}}"#), "finish_reason": "stop"});
    folder.write_rows("results.jsonl", &["49.0", "null", "94", "12"].map(result))?;

    let scores = score([json!(49), Value::Null, json!(49), Value::Null])?.exits_with(0).json()?;
    assert_eq!((&scores["exact"], &scores["fields"]), (&json!(0.5), &json!({"sum": 0.5})));
    let cells = scores["confusion"]["sum"].as_array().context("a field has cells")?;
    assert!(cells.contains(&json!({"label": 49, "answer": 94, "count": 1})), "{cells:?}");
    score([json!(49), json!("a lot"), Value::Null, Value::Null])?.fails_saying(&[
        "line 2",
        "\"sum\"",
        "does not allow",
    ]);
    Ok(())
}

fn the_built_in_tasks_have_their_tickets() -> Result<()> {
    for (name, counts, fitted) in [("tickets-fr", [25, 100], 2), ("analysis", [12, 30], 3)] {
        let task = Task::load(name)?;
        assert_eq!(([task.examples.len(), task.tests.len()], task.fields.len()), (counts, fitted), "{name}");
        trieage::eval::AnswerKey::new(&task, &[&task.examples[..], &task.tests].concat())?;
    }
    Ok(())
}
