//! `/v1/decisions` and `/v1/systemone`.

use anyhow::{Context, Result};
use serde_json::{Value, json};

use super::rig::{Server, saying, with};
use crate::support::devices::{On, cpu_and_cuda};
use crate::support::models::fixture;
use crate::support::scripted;

tests![
    both_routes_turn_chosen_logits_into_the_documented_numbers,
    questions_share_one_pass_and_do_not_see_each_other,
    four_hundred_questions_read_the_input_once,
    options_that_read_alike_are_still_told_apart,
    a_bad_question_is_named;
    on_devices![cpu_and_cuda(); a_branch_gives_what_the_same_text_gives_as_a_chat],
];

const DECISIONS: &str = "/v1/decisions";
const SYSTEMONE: &str = "/v1/systemone";

fn choice(instructions: &str, values: impl IntoIterator<Item = Value>) -> Value {
    let choices: Value = values.into_iter().map(|value| json!({"value": value})).collect();
    json!({"type": "choice", "instructions": instructions, "choices": choices})
}

/// Every fraction to two places, and keys in their order.
fn rounded(value: &Value) -> Value {
    match value {
        Value::Number(number) if number.is_f64() => {
            json!(number.as_f64().map(|number| (number * 100.0).round() / 100.0))
        }
        Value::Array(items) => items.iter().map(rounded).collect(),
        Value::Object(members) => members.iter().map(|(key, value)| (key, rounded(value))).collect(),
        other => other.clone(),
    }
}

fn both_routes_turn_chosen_logits_into_the_documented_numbers() -> Result<()> {
    let yes = scripted::tokenizer()?.encode("yes")?[0];
    let mut scores = vec![(yes, 3f32.ln())];
    for (letter, weight) in [("X", 1f32), ("Y", 5.0), ("Z", 14.0)] {
        scores.push((scripted::token(letter)?, weight.ln()));
    }
    let model = scripted::model(&scores, &[])?;
    let server = Server::start(model.model(), &[])?;

    let reply = server.ask(DECISIONS, &json!({"input": "Exports fail.", "questions": [
        {"type": "predicate", "name": "blocked", "instructions": "Blocked?"},
        choice("Pick.", ["Y", "Z", "X"].map(Value::from)),
        {"type": "score", "instructions": "Rate.", "levels": [{"label": "X"}, {"label": "Y"}, {"label": "Z", "description": "Worst"}]},
    ]}))?;
    let value = |value, probability| json!({"value": value, "probability": probability});
    let level = |value, label, probability| json!({"value": value, "label": label, "probability": probability});
    let mut answers = rounded(&reply["answers"]);
    let confidence = answers[2]["confidence"].take();
    assert!(confidence == 0.47 || confidence == 0.48, "1 - 0.35 / (2 / 3) is 0.475, not {confidence}");
    assert_eq!(
        answers,
        json!([
            {"type": "predicate", "name": "blocked", "probability": 0.75},
            {"type": "choice", "name": null, "choice": "Z", "confidence": 0.55, "probabilities": [value("Y", 0.25), value("Z", 0.7), value("X", 0.05)]},
            {"type": "score", "name": null, "score": 1.65, "confidence": null, "probabilities": [level(0, "X", 0.05), level(1, "Y", 0.25), level(2, "Z", 0.7)]},
        ])
    );

    let reply = server.ask(
        SYSTEMONE,
        &json!({"state": {"subject": "Exports fail"}, "unknown": 1, "questions": {
            "tie": {"type": "choice", "criteria": {"W": {"a": 1}, "V": null}},
            "blocked": {"type": "noul", "criteria": {"true": "No workaround"}},
            "only": {"type": "choice", "instructions": ["Pick."], "criteria": {"one": null}},
            "impact": {"type": "score", "instructions": "Rate.", "criteria": ["Y", "X"]},
        }}),
    )?;
    let wanted = json!({
        "tie": {"type": "choice", "choice": "W", "probabilities": {"W": 0.5, "V": 0.5}, "confidence": 0.0},
        "blocked": {"type": "noul", "noul": 0.75},
        "only": {"type": "choice", "choice": "one", "probabilities": {"one": 1.0}, "confidence": 1.0},
        "impact": {"type": "score", "score": 0.17, "legend": {"0": "Y", "1": "X"}, "probabilities": {"0": 0.83, "1": 0.17}, "confidence": 0.67},
    });
    assert_eq!(rounded(&reply["answers"]).to_string(), wanted.to_string());
    Ok(())
}

/// A chat reaches the same fork by a plain chain of tokens, with no tree.
fn a_branch_gives_what_the_same_text_gives_as_a_chat(device: On) -> Result<()> {
    let server = Server::start_on(device, &fixture("tiny-llama"), &[], |command| command)?;
    let questions =
        json!([choice("Other?", ["up", "down"].map(Value::from)), choice("Which?", ["X", "Y"].map(Value::from))]);
    let decided = server.ask(DECISIONS, &json!({"input": "It is late.", "questions": questions}))?;
    let text = "It is late.\n\nQuestion: Which?\nReply with one of these:\n{\"answer\":\"X\"}\n{\"answer\":\"Y\"}";
    let schema = json!({"type": "object", "properties": {"answer": {"enum": ["X", "Y"]}}, "required": ["answer"]});
    let reply = server.chat(&saying(text, json!({"json_schema": schema, "logprobs": true, "top_logprobs": 2})))?;
    let steps = reply["choices"][0]["logprobs"]["content"].as_array().context("logprobs")?;
    let seen =
        steps.iter().filter_map(|step| step["top_logprobs"].as_array()).flatten().find(|top| top["token"] == "X");
    let in_chat = seen.and_then(|top| top["logprob"].as_f64()).context("no fork")?;
    let in_branch = decided["answers"][1]["probabilities"][0]["probability"].as_f64().context("a probability")?.ln();
    // On CUDA the two differ by rounding, as passes of different sizes do.
    let tolerance = if device == On::Cuda { 0.15 } else { 1e-5 };
    assert!((in_branch - in_chat).abs() < tolerance, "{in_branch} and {in_chat}");
    Ok(())
}

fn questions_share_one_pass_and_do_not_see_each_other() -> Result<()> {
    let server = Server::tiny(&[])?;
    let input = json!([
        {"role": "developer", "content": "Sort tickets."},
        {"role": "user", "content": [{"type": "input_text", "text": "Late"}, {"type": "input_json", "data": {"plan": "team"}}]},
    ]);
    let questions = [
        json!({"type": "predicate", "instructions": [{"type": "input_text", "text": "Blocked?"}]}),
        choice("Queue?", ["bill", "billing", "sales"].map(Value::from)),
        json!({"type": "score", "instructions": "Impact?", "levels": [{"label": "minor"}, {"label": "major"}]}),
    ];
    let together = server.ask(DECISIONS, &json!({"input": input, "questions": questions}))?;
    assert_eq!(server.metric("passes_total")?, 1.0);
    for (index, question) in questions.iter().enumerate() {
        let alone = server.ask(DECISIONS, &json!({"input": input, "questions": [question]}))?;
        assert_eq!(alone["answers"][0], together["answers"][index]);
        assert!(alone["usage"]["input_tokens_details"]["cached_tokens"].as_u64() > Some(0));
    }
    Ok(())
}

fn four_hundred_questions_read_the_input_once() -> Result<()> {
    let (server, input) = (Server::tiny(&[])?, "The parcel is late. ".repeat(9));
    let question = |index| json!({"type": "predicate", "instructions": format!("Is it number {index}?")});
    let ask = |questions: Vec<Value>| server.ask(DECISIONS, &json!({"input": input, "questions": questions}));
    let all = ask((0..400).map(question).collect())?;
    let (tokens, passes) = (all["usage"]["input_tokens"].as_f64().context("a count")?, server.metric("passes_total")?);
    assert!(server.metric("prompt_tokens_total")? < 200.0 && passes < tokens / 300.0, "{tokens} in {passes} passes");
    assert_eq!(ask(vec![question(399)])?["answers"][0], all["answers"][399]);
    server.refuses(
        DECISIONS,
        &json!({"input": "", "questions": (0..401).map(question).collect::<Value>()}),
        "questions",
        "400",
    )
}

fn options_that_read_alike_are_still_told_apart() -> Result<()> {
    let server = Server::tiny(&[])?;
    for values in
        [vec![json!(true), json!("true"), json!("")], (0..255).map(|index| json!(format!("q{index}"))).collect()]
    {
        let reply = server.ask(DECISIONS, &json!({"input": "Hi", "questions": [choice("Pick.", values.clone())]}))?;
        let entries = reply["answers"][0]["probabilities"].as_array().context("probabilities")?;
        assert!(entries.iter().map(|entry| &entry["value"]).eq(&values));
        let probabilities = entries.iter().filter_map(|entry| entry["probability"].as_f64());
        assert!(probabilities.clone().all(|p| p > 0.0) && (probabilities.sum::<f64>() - 1.0).abs() < 1e-9);
    }
    Ok(())
}

fn a_bad_question_is_named() -> Result<()> {
    let server = Server::tiny(&["--context", "300"])?;
    let good = json!({"input": "Hi", "questions": [{"type": "predicate", "instructions": "Late?"}]});
    let one = |question| json!({"questions": [question]});
    let part = |part| json!({"input": [{"role": "user", "content": [part]}]});
    let deep = (0..33).fold(json!(1), |inner, _| json!({"a": inner}));
    for (fields, param, words) in [
        (json!({"questions": []}), "questions", "from 1 to 400"),
        (json!({"temperature": 0}), "temperature", "not supported"),
        (json!({"input": "word ".repeat(400)}), "input", "context holds 300"),
        (json!({"input": [{"type": "function_call", "name": "f"}]}), "input[0].type", "message"),
        (part(json!({"type": "input_image", "image_url": "data:,"})), "input[0].content[0].type", "input_image"),
        (part(json!({"type": "input_json", "data": deep})), "input[0].content[0].data", "33 levels"),
        (one(json!({"type": "predicate"})), "questions[0].instructions", "missing"),
        (one(json!({"type": "predicate", "instructions": "? ".repeat(5000)})), "questions", "4096"),
        (one(choice("Pick.", [json!("a")])), "questions[0].choices", "from 2 to 255"),
        (one(choice("Pick.", [json!("a"), json!("a")])), "questions[0].choices[1].value", "no other"),
    ] {
        server.refuses(DECISIONS, &with(&good, fields), param, words)?;
    }
    for (question, param, words) in [
        (json!({"type": "box", "instructions": "Where?"}), "questions.q.type", "box"),
        (json!({"type": "noul"}), "questions.q.instructions", "criteria"),
        (json!({"type": "noul", "instructions": "Late?", "extra": 1}), "questions.q.extra", "not supported"),
        (json!({"type": "noul", "criteria": {"maybe": "a"}}), "questions.q.criteria.maybe", "not supported"),
        (json!({"type": "score", "criteria": ["one"]}), "questions.q.criteria", "from 2 to 10"),
    ] {
        server.refuses(SYSTEMONE, &json!({"state": "Hi", "questions": {"q": question}}), param, words)?;
    }
    assert_eq!(server.metric("passes_total")?, 0.0);
    Ok(())
}
