//! `trieage check`, through the real binary.

use std::fs;

use anyhow::{Context, Result};
use serde_json::{Value, json};

use crate::support::binary::{Folder, Run};
use crate::support::models::{ModelCopy, fixture, qwen_vocabulary, reported_cases, smollm2_135m};

tests![
    only_whole_compact_answers_are_accepted,
    a_text_that_tokenises_like_an_answer_is_rejected,
    reads_a_file_and_needs_no_weights,
    a_line_that_is_no_json_string_is_an_error,
    an_unsupported_schema_is_refused_before_the_model_is_opened,
    takes_exactly_one_constraint_and_the_ticket_of_a_grounded_one,
    reported_cases_pass_with_smollm2,
    reported_cases_pass_with_qwen,
];

fn check(model: &str, schema: &Value, input: &str) -> Result<Run> {
    let folder = Folder::new()?;
    folder.write("schema.json", schema.to_string())?;
    Run::of(folder.command(["check", "--schema", "schema.json", "--model", model]).write_stdin(input))
}

fn verdicts_are(model: &str, schema: &Value, accept: &[Value], reject: &[Value]) -> Result<()> {
    let input: String = reject.iter().chain(accept).map(|text| format!("{text}\n")).collect();
    let run = check(model, schema, &input)?.exits_with(if reject.is_empty() { 0 } else { 3 });
    assert_eq!(run.stdout, "reject\n".repeat(reject.len()) + &"accept\n".repeat(accept.len()), "{input}");
    Ok(())
}

fn flag_schema() -> Value {
    json!({"properties": {"urgent": {"type": "boolean"}}})
}

fn only_whole_compact_answers_are_accepted() -> Result<()> {
    let schema = json!({"properties": {"team": {"enum": ["op", "ops", "", "a\"b", -1, null]}, "?": {"const": [1]}}});
    let accept = [r#""op""#, r#""ops""#, r#""""#, r#""a\"b""#, "-1", "null"];
    let reject = [
        "",
        r#"{"team":"o","?":[1]}"#,
        r#"{"team":"-1","?":[1]}"#,
        r#"{"team":"op"}"#,
        r#"{"team":"op","?":[1]"#,
        r#"{"team": "op","?":[1]}"#,
        r#"{"?":[1],"team":"op"}"#,
        r#"{"team":"op","?":[1]} "#,
        r#"{"team":"op","?":[1]}<|im_end|>"#,
    ];
    let accept = accept.map(|team| json!(format!(r#"{{"team":{team},"?":[1]}}"#)));
    verdicts_are(&fixture("tiny-qwen2"), &schema, &accept, &reject.map(Value::from))
}

fn a_text_that_tokenises_like_an_answer_is_rejected() -> Result<()> {
    let schema = json!({"properties": {"a": {"const": "é"}}});
    verdicts_are(&fixture("tiny-qwen2"), &schema, &[json!("{\"a\":\"é\"}")], &[json!("{\"a\":\"e\u{301}\"}")])
}

fn reads_a_file_and_needs_no_weights() -> Result<()> {
    let (folder, model) = (Folder::new()?, ModelCopy::of("tiny-qwen2")?);
    fs::remove_file(model.file("model.safetensors"))?;
    folder.write("schema.json", flag_schema().to_string())?;
    folder.write("texts", format!("\u{feff}{0}\r\n\r\n{0}", json!(r#"{"urgent":true}"#)))?;
    let run = folder.run(["check", "--schema", "schema.json", "texts", "--model", model.model()])?;
    assert_eq!(run.exits_with(0).stdout, "accept\naccept\n");
    Ok(())
}

fn a_line_that_is_no_json_string_is_an_error() -> Result<()> {
    let run = check(&fixture("tiny-llama"), &flag_schema(), "\"no\"\n\n{\"urgent\":true}\n")?;
    assert_eq!(run.stdout, "reject\n");
    run.fails_saying(&["line 3", "not a JSON string", r#""{\"urgent\":true}""#]);
    Ok(())
}

fn an_unsupported_schema_is_refused_before_the_model_is_opened() -> Result<()> {
    let schema = json!({"properties": {"order": {"type": "string", "not": {"const": "A"}}}});
    check("./no-such-model", &schema, "")?.fails_saying(&["schema.json", "`not` at #/properties/order"]);
    Ok(())
}

fn reported_cases_pass_with_smollm2() -> Result<()> {
    reported_cases_pass(smollm2_135m()?)
}

fn reported_cases_pass_with_qwen() -> Result<()> {
    reported_cases_pass(qwen_vocabulary()?)
}

/// Every case that has a schema, a regex or a grammar.
fn reported_cases_pass(model: &str) -> Result<()> {
    let mut passed = 0;
    for case in reported_cases()? {
        let (folder, input) = (Folder::new()?, &case["input"]);
        let schema = input.get("schema").or(input.pointer("/request/response_format/json_schema/schema"));
        let constraint = match (schema, input["regex"].as_str(), input["grammar"].as_str()) {
            (Some(schema), ..) => folder.write("source", schema.to_string()).map(|_| ["--schema", "source"])?,
            (_, Some(regex), _) => ["--regex", regex],
            (.., Some(grammar)) => folder.write("source", grammar).map(|_| ["--grammar", "source"])?,
            _ => continue,
        };
        let texts = |list: &str| case[list].as_array().context("a list of texts");
        folder.write_rows("texts", &[&texts("reject")?[..], texts("accept")?].concat())?;
        let run = folder.run(["check", "texts", "--model", model].iter().chain(&constraint))?;
        let wanted = "reject\n".repeat(texts("reject")?.len()) + &"accept\n".repeat(texts("accept")?.len());
        // That case's pattern is broken on purpose.
        let is_refused = run.status == Some(1) && run.stderr.contains("`pattern` at #/properties/order");
        let is_right = if case["id"] == "r19" { is_refused } else { run.stdout == wanted && run.status != Some(1) };
        assert!(is_right, "{}: {run:?}", case["id"]);
        passed += 1;
    }
    assert!(passed >= 25, "only {passed} cases had a constraint");
    Ok(())
}

fn takes_exactly_one_constraint_and_the_ticket_of_a_grounded_one() -> Result<()> {
    let (folder, model) = (Folder::new()?, fixture("tiny-qwen2"));
    folder.write("schema.json", json!({"type": "integer", "x-from-ticket": true}).to_string())?;
    folder.write("texts", "\"12\"\n\"1\"\n")?;
    let check = |options: &[&str]| folder.run(["check", "texts", "--model", &model].iter().chain(options));
    check(&[])?.exits_with(2);
    check(&["--schema", "schema.json", "--regex", "a"])?.exits_with(2);
    assert!(check(&["--schema", "schema.json"])?.exits_with(2).stderr.contains("--text"));
    assert_eq!(check(&["--schema", "schema.json", "--text", "12 boxes"])?.exits_with(3).stdout, "accept\nreject\n");
    assert_eq!(check(&["--schema", "schema.json", "--text", "boxes"])?.exits_with(3).stdout, "reject\nreject\n");
    Ok(())
}
