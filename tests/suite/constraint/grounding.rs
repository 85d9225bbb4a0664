//! `x-from-ticket`, in the mask and in the gate.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use trieage::constraint::{Compiled, StartError, Walker};
use trieage::records::{Action, FinishReason, Problem, Reply};
use trieage::task::Gate;

use super::{TINY, validator};

tests![
    a_span_is_whole_words_that_fit_the_pattern,
    a_number_is_a_whole_one_as_people_write_it,
    with_nothing_to_take_a_field_is_null_or_the_ticket_is_ungrounded,
    the_gate_checks_after_the_schema_and_only_the_branch_taken,
    no_walk_gives_a_value_that_is_not_in_its_ticket,
];

fn problem(schema: &Value, answer: &str, ticket: &str) -> Result<Option<Problem>> {
    Ok(Gate::new(schema)?.judge(&Reply::new(answer, FinishReason::Stop), ticket).problem)
}

fn mask_accepts(compiled: &Compiled, answer: &str, ticket: &str) -> Result<bool> {
    match Walker::new(compiled, ticket, &TINY.tokenizer) {
        Err(StartError::Ungrounded(_)) => Ok(false),
        walker => Ok(walker?.follow(answer)?.is_complete),
    }
}

/// The mask and the gate must agree.
fn assert_grounded(mut schema: Value, ticket: &str, good: Value, bad: Value) -> Result<()> {
    schema["x-from-ticket"] = true.into();
    let compiled = TINY.schema(&schema)?;
    for (values, wanted) in [(good, true), (bad, false)] {
        for answer in values.as_array().into_iter().flatten().map(Value::to_string) {
            assert_eq!(mask_accepts(&compiled, &answer, ticket)?, wanted, "the mask on {answer} in {ticket}");
            assert_eq!(problem(&schema, &answer, ticket)?.is_none(), wanted, "the gate on {answer} in {ticket}");
        }
    }
    Ok(())
}

fn a_span_is_whole_words_that_fit_the_pattern() -> Result<()> {
    let ticket = "(LK-111111), LK-2222223, XLK-333333, LK-444444é, LK-555555.5, lk-666666 订单LK-777777已 LK-888888.";
    let bad = (2..=6).map(|digit| format!("LK-{}", digit * 111_111)).chain(["LK-999999".into()]).collect();
    assert_grounded(json!({"pattern": "^LK-[0-9]{6}$"}), ticket, json!(["LK-111111", "LK-777777", "LK-888888"]), bad)?;

    let ticket = "LK-111111-7 AB-LK-222222 LK-333333\u{ad}7 LK-444444을";
    let bad = json!(["LK-111111", "LK-222222", "LK-333333"]);
    assert_grounded(json!({"pattern": "^LK-[0-9]{6}$"}), ticket, json!(["LK-444444"]), bad)?;
    let (address, url) = ("customer.support.escalations.europe.team@b.co.uk", "https://app.example.com:30080/login");
    let ticket = format!("Write to {address}, or see {url}.");
    assert_grounded(json!({"format": "email"}), &ticket, json!([address]), json!(["team@b.co.uk", &address[..45]]))?;
    assert_grounded(json!({"format": "uri"}), &ticket, json!([url]), json!(["https://app.example"]))?;
    let counts = json!({"type": "object", "additionalProperties": {"type": "integer"}});
    assert_grounded(counts, "2 of LK-1", json!([{"LK-1": 2}]), json!([{"LK-9": 2}]))?;

    let ticket = "The 27\" screen\nof Rene\u{301}e cost 1 250,50 €";
    let good = json!(["The", "27\" screen\nof", "Rene\u{301}e", "1 250,50 €", ticket]);
    let bad = json!(["", " ", "The ", "he", "Rene", "250,50", "1 250", "The screen", "the"]);
    assert_grounded(json!({"type": "string"}), ticket, good, bad)?;
    assert_grounded(json!({"enum": ["Paris", "Par", "Lyon"]}), "to Paris", json!(["Paris"]), json!(["Par", "Lyon"]))
}

fn a_number_is_a_whole_one_as_people_write_it() -> Result<()> {
    for (ticket, good, bad) in [
        ("paid 49,90€, not 120.", json!([49.9, 120]), json!([49, 90, 4990, 12, 20])),
        ("1\u{202f}250,00 € and $3,400.5", json!([1250, 3400.5]), json!([1, 250, 0, 3, 400, 3400, 3.4])),
        ("1,250 or 7.000.000", json!([1250, 1.25, 7_000_000]), json!([250, 7, 7000])),
        ("P02 on the 3rd, v1.2, 15.03.2024, 50k, 8EUR", json!([8]), json!([2, 3, 1.2, 15, 15.03, 2024, 50])),
        ("from -20 to .5, LK-77, 007, 4-6", json!([-20, 0.5, 77, 7, 4, 6]), json!([20, 5, -77, -6])),
        ("LK-77 120, 2024-03-15 121.50, 10:30 250", json!([120, 121.5, 250]), json!([77120, 15121.5, 30250])),
        ("500-1 000, sum:2 400, call 555 123 4567", json!([1000, 2400]), json!([1, 400, 555_123])),
        ("10€-30€, –20, -¥40, 49€90, EUR7.50, 1.5e-3", json!([30, -20, -40, 49.9, 7.5]), json!([-30, 20, 40, 90, 3])),
        ("5000원 to al99@x7.com", json!([5000]), json!([99, 7])),
    ] {
        assert_grounded(json!({"type": "number"}), ticket, good, bad)?;
    }
    assert_grounded(json!({"type": "integer", "maximum": 50}), "49.00, 12.5 or 60", json!([49]), json!([12, 12.5, 60]))
}

fn with_nothing_to_take_a_field_is_null_or_the_ticket_is_ungrounded() -> Result<()> {
    let order = json!({"properties": {"id": {"pattern": "^LK-[0-9]{6}$", "x-from-ticket": true}}, "required": ["id"]});
    let nullable =
        TINY.schema(&json!({"properties": {"order": {"anyOf": [order, {"type": "null"}]}}, "required": ["order"]}))?;
    for ticket in ["", "LK-12345"] {
        let walk = Walker::new(&nullable, ticket, &TINY.tokenizer)?.wander(0)?;
        assert_eq!((TINY.tokenizer.decode(&walk.tokens), walk.choices.len()), (br#"{"order":null}"#.to_vec(), 0));
        match Walker::new(&TINY.schema(&order)?, ticket, &TINY.tokenizer) {
            Err(StartError::Ungrounded(message)) => assert!(message.ends_with("#/properties/id"), "{message}"),
            _ => panic!("{ticket} is not ungrounded"),
        }
    }
    Ok(())
}

fn the_gate_checks_after_the_schema_and_only_the_branch_taken() -> Result<()> {
    let branch = |kind: &str, is_grounded: bool| json!({"properties": {"kind": {"const": kind}, "id": {"type": "integer", "x-from-ticket": is_grounded}}});
    let schema = json!({"anyOf": [branch("old", true), branch("new", false)]});
    assert_eq!(problem(&schema, r#"{"kind":"old","id":"8"}"#, "7")?, Some(Problem::Schema));
    assert_eq!(problem(&schema, r#"{"kind":"old","id":8}"#, "7")?, Some(Problem::Ungrounded));
    assert_eq!(problem(&schema, r#"{"kind":"old","id":7.0}"#, "7")?, None);
    assert_eq!(problem(&schema, r#"{"kind":"new","id":8}"#, "7")?, None);

    let schema = json!({"$schema": "http://json-schema.org/draft-07/schema#", "definitions": {"Id": {"type": "string"}},
        "properties": {"id": {"$ref": "#/definitions/Id", "x-from-ticket": true}}});
    let verdict = Gate::new(&schema)?.judge(&Reply::new(r#"{"id":"A1"}"#, FinishReason::Stop), "A12");
    assert_eq!((verdict.action, verdict.output), (Action::Review, None));
    assert_eq!(verdict.message.as_deref(), Some(r#"id: "A1" is not written in the ticket"#));
    Ok(())
}

/// The tickets are made of words whose values are known, so the check owes nothing to the code that finds them.
fn no_walk_gives_a_value_that_is_not_in_its_ticket() -> Result<()> {
    let schema = json!({"required": ["ids", "amount", "quote"], "properties": {
        "ids": {"items": {"pattern": "^LK-[0-9]{3}$"}, "maxItems": 2, "x-from-ticket": true},
        "amount": {"anyOf": [{"type": "number", "minimum": 1000}, {"type": "null"}], "x-from-ticket": true},
        "quote": {"type": "string", "maxLength": 20, "x-from-ticket": true},
    }});
    let (compiled, validator, mut taken) = (TINY.schema(&schema)?, validator(&schema)?, 0);
    for seed in 0..300 {
        let rng = &mut Rng::with_seed(seed);
        let (mut words, mut values) = (vec!["né".to_owned()], vec![Value::Null]);
        for _ in 0..rng.usize(..8) {
            let (id, amount) = (rng.u32(100..1000), rng.u32(1000..10_000));
            let (word, value) = match rng.usize(..6) {
                0 => (format!("LK-{id}"), json!(format!("LK-{id}"))),
                1 => (format!("LK-{id}x"), Value::Null),
                2 => (format!("ALK-{id}"), Value::Null),
                3 => (format!("{amount}"), json!(amount)),
                4 => (format!("{amount},25"), json!(f64::from(amount) + 0.25)),
                _ => (format!("\"B{amount}\\"), Value::Null),
            };
            words.push(word);
            values.push(value);
        }
        let ticket = words.join("; ");
        let text = TINY.wander(Walker::new(&compiled, &ticket, &TINY.tokenizer)?, seed)?;
        let answer: Value = text.parse()?;
        let picked: Vec<&Value> = answer["ids"].as_array().into_iter().flatten().chain([&answer["amount"]]).collect();
        let quote = answer["quote"].as_str().unwrap_or_default();
        let is_edge = |at: usize| {
            !(ticket[..at].ends_with(char::is_alphanumeric) && ticket[at..].starts_with(char::is_alphanumeric))
        };
        let is_quoted = ticket.match_indices(quote).any(|(at, _)| is_edge(at) && is_edge(at + quote.len()));
        assert!(is_quoted && picked.iter().all(|value| values.contains(value)), "{text} from {ticket}");
        assert!(validator.is_valid(&answer) && problem(&schema, &text, &ticket)?.is_none(), "{text} from {ticket}");
        taken += picked.iter().filter(|value| !value.is_null()).count();
    }
    assert!(taken > 150, "only {taken} values were taken");
    Ok(())
}
