//! The ways to decode, on models whose logits the tests choose.

use anyhow::{Result, bail};
use serde_json::{Value, json};
use trieage::backend::cpu::Isa;
use trieage::backend::{DeviceChoice, DeviceKind};
use trieage::engine::Engine;
use trieage::model::Checkpoint;
use trieage::task::{Classified, Classifier, Decode, Options, Task};

use crate::support::binary::{Folder, Run};
use crate::support::devices::{On, cpu_and_cuda};
use crate::support::harness::Skipped;
use crate::support::models::fixture;
use crate::support::scripted::{self, HEAD_ROWS, token};

tests![
    a_tree_too_large_for_exact_is_refused_naming_greedy,
    a_schema_of_constants_needs_no_pass,
    looking_ahead_saves_passes_and_changes_no_answer,
    generate_keeps_a_character_whole_across_tokens,
    generate_follows_a_schema;
    on_devices![cpu_and_cuda();
        a_padded_id_is_never_picked,
        either_stop_token_ends_free_text,
        a_stop_token_is_masked_until_the_answer_is_complete,
        a_nan_counts_only_where_the_mask_allows_it,
        the_token_limit_counts_forced_tokens_but_not_the_stop,
        a_free_answer_is_retried_under_the_constraint_only_where_the_gate_says,
        exact_finds_the_answer_that_greedy_misses,
        stepwise_takes_more_passes_to_the_same_answers,
        a_tree_larger_than_a_pass_gives_probabilities_that_sum_to_one,
    ],
];

fn object_of(properties: Value) -> Value {
    json!({"type": "object", "properties": properties})
}

fn classify(on: On, model: &str, schema: &Value, options: &[&str]) -> Result<Run> {
    let folder = Folder::new()?;
    folder.write("schema.json", schema.to_string())?;
    folder.write("prompt.txt", "Choose.")?;
    let args = ["classify", "--text", "a ticket", "--schema", "schema.json", "--prompt", "prompt.txt"];
    Run::of(on.command(&folder, model, &args).args(options))
}

fn digits() -> Value {
    object_of(json!({"k": {"enum": [1, 2]}}))
}

fn a_padded_id_is_never_picked(on: On) -> Result<()> {
    let model = scripted::model(&[(HEAD_ROWS as u32 - 1, 50.0), (token("2")?, 1.0)], &[])?;
    let free = on.run(model.model(), &["generate", "--text", "hello", "--max-tokens", "3"])?.exits_with(0);
    assert_eq!(free.stdout, "222\n");
    assert!(free.stderr.contains("cut off after 3 tokens"));
    assert_eq!(classify(on, model.model(), &digits(), &[])?.exits_with(0).json()?["output"], json!({"k": 2}));
    Ok(())
}

fn either_stop_token_ends_free_text(on: On) -> Result<()> {
    for stop in ["<|im_end|>", "<|endoftext|>"] {
        let model = scripted::model(&[(token("x")?, 9.0)], &[(token("x")?, &[(token(stop)?, 9.0)])])?;
        let run = on.run(model.model(), &["generate", "--text", "hello"])?.exits_with(0);
        assert_eq!((run.stdout.as_str(), run.stderr.as_str()), ("x\n", ""), "{stop}");
    }
    Ok(())
}

fn a_stop_token_is_masked_until_the_answer_is_complete(on: On) -> Result<()> {
    let model = scripted::model(&[(token("<|im_end|>")?, 50.0), (token("2")?, 1.0)], &[])?;
    for decode in ["greedy", "stepwise", "exact"] {
        let row = classify(on, model.model(), &digits(), &["--decode", decode])?.exits_with(0).json()?;
        assert_eq!((&row["raw"], &row["finish_reason"]), (&json!(r#"{"k":2}"#), &json!("stop")), "{decode}");
    }
    Ok(())
}

fn a_nan_counts_only_where_the_mask_allows_it(on: On) -> Result<()> {
    let hidden = scripted::model(&[(token("x")?, f32::NAN)], &[])?;
    let tie = classify(on, hidden.model(), &digits(), &[])?.exits_with(0).json()?;
    assert_eq!(tie["output"], json!({"k": 1}), "a tie goes to the lowest id");

    let allowed = scripted::model(&[(token("2")?, f32::NAN)], &[])?;
    for (model, decode) in [(&hidden, "free"), (&allowed, "greedy"), (&allowed, "exact")] {
        let row = classify(on, model.model(), &digits(), &["--decode", decode])?.exits_with(3).json()?;
        assert_eq!((&row["problem"], &row["output"]), (&json!("error"), &Value::Null), "{decode}");
        assert!(row["message"].to_string().contains("NaN"), "{row}");
    }
    Ok(())
}

fn the_token_limit_counts_forced_tokens_but_not_the_stop(on: On) -> Result<()> {
    let tokens = scripted::tokenizer()?.encode(r#"{"k":1}"#)?;
    let model = scripted::writing(&tokens)?;
    let cut = String::from_utf8(scripted::tokenizer()?.decode(&tokens[..tokens.len() - 1]))?;
    for decode in ["free", "greedy", "stepwise", "exact"] {
        let limited = |limit: usize| {
            classify(on, model.model(), &digits(), &["--decode", decode, "--max-tokens", &limit.to_string()])
        };
        assert_eq!(limited(tokens.len())?.exits_with(0).json()?["output"], json!({"k": 1}), "{decode}");
        let row = limited(tokens.len() - 1)?.exits_with(3).json()?;
        let got = ["raw", "finish_reason", "problem", "output"].map(|key| row[key].clone());
        assert_eq!(got, [json!(cut), json!("length"), json!("truncated"), Value::Null], "{decode}");
    }
    Ok(())
}

fn a_free_answer_is_retried_under_the_constraint_only_where_the_gate_says(on: On) -> Result<()> {
    let free = |text| classify(on, scripted::spelling(text)?.model(), &digits(), &["--decode", "free"]);
    for (text, problem) in [("", "empty"), ("[7]", "schema")] {
        let row = free(text)?.exits_with(0).json()?;
        assert_eq!((&row["output"], &row["action"]), (&json!({"k": 1}), &json!("accept")));
        assert_eq!((&row["first_attempt"]["raw"], &row["first_attempt"]["problem"]), (&json!(text), &json!(problem)));
    }
    let row = free("Sure!")?.exits_with(3).json()?;
    assert_eq!((&row["raw"], &row["problem"]), (&json!("Sure!"), &json!("malformed_json")));
    assert!(row.get("first_attempt").is_none());
    Ok(())
}

/// 1 beats 2 at the first fork, but then splits its share between 13 and 14.
fn exact_finds_the_answer_that_greedy_misses(on: On) -> Result<()> {
    let model = scripted::model(&[(token("1")?, 0.25)], &[])?;
    let schema = object_of(json!({"k": {"enum": [13, 14, 2]}}));
    let one = 0.25f64.exp() / (0.25f64.exp() + 1.0);
    let assert_near = |entries: &Value, want: &[f64]| {
        let got: Vec<_> = (0..want.len()).filter_map(|index| entries[index]["probability"].as_f64()).collect();
        assert!(got.len() == want.len() && got.iter().zip(want).all(|(a, b)| (a - b).abs() < 1e-3), "{entries}");
    };

    let greedy = classify(on, model.model(), &schema, &["--probabilities"])?.exits_with(0).json()?;
    assert_eq!(greedy["output"], json!({"k": 13}));
    assert_near(&greedy["path_probabilities"]["k"], &[one / 2.0, one / 2.0, 1.0 - one]);
    assert!(greedy.get("probabilities").is_none() && greedy.get("confidence").is_none());

    let exact = classify(on, model.model(), &schema, &["--decode", "exact"])?.exits_with(0).json()?;
    assert_eq!((&exact["output"], &exact["problem"]), (&json!({"k": 2}), &json!("uncertain")));
    assert_near(&exact["probabilities"]["k"], &[one / 2.0, one / 2.0, 1.0 - one]);
    let lenient = classify(on, model.model(), &schema, &["--decode", "exact", "--review-below", "0.4"])?;
    assert_eq!(lenient.json()?["action"], "accept");

    let unvisited = scripted::model(&[(token("2")?, 0.25)], &[])?;
    let seen = classify(on, unvisited.model(), &schema, &["--probabilities"])?.json()?;
    assert_eq!(seen["path_probabilities"]["k"][0]["values"], json!([13, 14]));
    assert_near(&seen["path_probabilities"]["k"], &[1.0 - one, one]);
    Ok(())
}

fn classifier(device: DeviceChoice) -> Result<Classifier> {
    let checkpoint = Checkpoint::open(&fixture("tiny-qwen2"), &|_| {})?;
    Classifier::new(Engine::load(device.open()?, &checkpoint, None)?, &checkpoint, Task::load("tickets")?)
}

fn looking_ahead_saves_passes_and_changes_no_answer() -> Result<()> {
    if Isa::best() == Isa::Portable {
        bail!(Skipped("the portable path has no rows to spare"));
    }
    // More threads leave more rows to spare, and a token limit turns looking ahead off.
    let mut classifier = classifier(DeviceChoice { kind: DeviceKind::Cpu, threads: Some(16), isa: None })?;
    let tickets = classifier.prepared.task.examples[..8].to_vec();
    let options = Options { batch: Some(1), probabilities: true, ..Options::default() };
    let ahead = classifier.classify_all(&tickets, &options)?;
    let plain = classifier.classify_all(&tickets, &Options { max_tokens: Some(1000), ..options })?;

    assert!(ahead.iter().map(|result| &result.row).eq(plain.iter().map(|result| &result.row)));
    let passes = |results: &[Classified]| results.iter().map(|result| result.answer.passes).sum::<usize>();
    assert!(passes(&ahead) < passes(&plain), "{} passes against {}", passes(&ahead), passes(&plain));
    Ok(())
}

fn stepwise_takes_more_passes_to_the_same_answers(on: On) -> Result<()> {
    let kind = if on == On::Cuda { DeviceKind::Cuda } else { DeviceKind::Cpu };
    let mut classifier = classifier(DeviceChoice { kind, ..DeviceChoice::default() })?;
    let mut answer = |decode| classifier.classify("My parcel is late.", &Options { decode, ..Options::default() });

    let (greedy, stepwise) = (answer(Decode::Greedy)?.answer, answer(Decode::Stepwise)?.answer);
    assert_eq!(greedy.tokens, stepwise.tokens);
    assert!(greedy.passes <= greedy.forks.len() && greedy.forks.len() < greedy.tokens.len());
    assert_eq!(stepwise.passes, stepwise.tokens.len());
    assert_eq!(answer(Decode::Exact)?.answer.passes, 1);
    Ok(())
}

fn a_tree_larger_than_a_pass_gives_probabilities_that_sum_to_one(on: On) -> Result<()> {
    let values: Vec<u32> = (100..400).collect();
    let schema = object_of(json!({"first": {"enum": values}, "zqzqz": {"type": "boolean"}}));
    let row = classify(on, &fixture("tiny-qwen2"), &schema, &["--decode", "exact"])?.exits_with(0).json()?;
    for (field, count) in [("first", 300), ("zqzqz", 2)] {
        let total: f64 =
            (0..count).filter_map(|index| row["probabilities"][field][index]["probability"].as_f64()).sum();
        assert!((total - 1.0).abs() < 1e-9, "{field} sums to {total}");
    }
    Ok(())
}

fn a_tree_too_large_for_exact_is_refused_naming_greedy() -> Result<()> {
    let schema = object_of((0..20).map(|index| (format!("flag{index}"), json!({"type": "boolean"}))).collect());
    let model = fixture("tiny-qwen2");
    classify(On::best_cpu(), &model, &schema, &["--decode", "exact"])?.fails_saying(&["4096 rows", "--decode greedy"]);
    assert_eq!(classify(On::best_cpu(), &model, &schema, &[])?.exits_with(0).json()?["action"], "accept");
    Ok(())
}

fn a_schema_of_constants_needs_no_pass() -> Result<()> {
    let (model, schema) = (scripted::model(&[(token("7")?, f32::NAN)], &[])?, object_of(json!({"k": {"const": 7}})));
    for decode in ["greedy", "exact"] {
        let row = classify(On::best_cpu(), model.model(), &schema, &["--decode", decode])?.exits_with(0).json()?;
        assert_eq!(row["output"], json!({"k": 7}));
    }
    Ok(())
}

fn generate_keeps_a_character_whole_across_tokens() -> Result<()> {
    let run = On::best_cpu().run(scripted::spelling("é€x")?.model(), &["generate", "--text", "hello"])?;
    assert_eq!(run.exits_with(0).stdout, "é€x\n");
    Ok(())
}

fn generate_follows_a_schema() -> Result<()> {
    let (folder, model) = (Folder::new()?, scripted::spelling("2")?);
    folder.write("schema.json", digits().to_string())?;
    let mut command =
        On::best_cpu().command(&folder, model.model(), &["generate", "--text", "a", "--schema", "schema.json"]);
    assert_eq!(Run::of(&mut command)?.exits_with(0).stdout, "{\"k\":2}\n");
    Run::of(command.args(["--max-tokens", "2"]))?.exits_with(3);
    Ok(())
}
