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
    let schema = json!({"properties": {"order": {"type": "string", "pattern": "^A"}}});
    check("./no-such-model", &schema, "")?.fails_saying(&["schema.json", "`pattern` at #/properties/order"]);
    Ok(())
}

fn reported_cases_pass_with_smollm2() -> Result<()> {
    reported_cases_pass(smollm2_135m()?)
}

fn reported_cases_pass_with_qwen() -> Result<()> {
    reported_cases_pass(qwen_vocabulary()?)
}

/// Every case with a schema: a finite one gives the case's verdicts, and any other is refused by keyword.
fn reported_cases_pass(model: &str) -> Result<()> {
    const REFUSED: [(&str, &str); 7] = [
        ("r14", "`type` at #/properties/count"),
        ("r16", "`type` at #/properties/summary"),
        ("r17", "`items` at #/properties/tags"),
        ("r19", "`pattern` at #/properties/order"),
        ("r22", "`pattern` at #/properties/ref"),
        ("r23", "`type` at #/properties/why"),
        ("r25", "`format` at #/properties/due"),
    ];
    let mut finite = 0;
    for case in reported_cases()? {
        let in_request = case.pointer("/input/request/response_format/json_schema/schema");
        let Some(schema) = case.pointer("/input/schema").or(in_request) else { continue };
        if let Some((_, keyword)) = REFUSED.iter().find(|(id, _)| case["id"] == *id) {
            check(model, schema, "")?.fails_saying(&[keyword]);
        } else {
            let texts = |list: &str| case[list].as_array().context("a list of texts");
            verdicts_are(model, schema, texts("accept")?, texts("reject")?)?;
            finite += 1;
        }
    }
    assert!(finite >= 16, "only {finite} cases had a finite schema");
    Ok(())
}
