//! Schemas on the general path: what their masks let through.

use anyhow::Result;
use fastrand::Rng;
use serde_json::{Value, json};
use trieage::constraint::{Compiled, Source};

use super::{Rig, TINY, validator};
use crate::support::models::{fixture, qwen_vocabulary};

tests![
    takes_what_pydantic_writes,
    takes_what_zod_writes,
    takes_their_rarer_forms,
    numbers_are_plain_and_capped,
    a_random_range_has_exactly_its_numbers,
    a_date_is_a_day_of_the_calendar,
    counts_of_items_and_properties_are_exact,
    fixed_fields_are_forced_text,
    forced_text_keeps_the_spelling_of_the_tokenizer,
];

/// `tests/fixtures/schemas/write.sh` made these with Pydantic and Zod themselves.
pub fn written_by(tool: &str) -> Result<Value> {
    Ok(serde_json::from_slice(&std::fs::read(fixture(&format!("schemas/{tool}.json")))?)?)
}

/// The answer passes, and so does each of the `good` edits to it, and none of the `bad`.
fn assert_edits(schema: Value, answer: &str, good: &[(&str, &str)], bad: &[(&str, &str)]) -> Result<()> {
    let compiled = TINY.compiler.compile(&Source::Schema(schema))?;
    assert!(TINY.accepts(&compiled, answer)?, "{answer}");
    for (edits, wanted) in [(good, true), (bad, false)] {
        for (from, to) in edits {
            assert!(answer.contains(from), "no {from}");
            assert_eq!(TINY.accepts(&compiled, &answer.replacen(from, to, 1))?, wanted, "{from} as {to}");
        }
    }
    Ok(())
}

fn takes_what_pydantic_writes() -> Result<()> {
    let answer = concat!(
        r#"{"level":"low","action":{"kind":"refund","amount":"19.99"},"score":0.5,"tags":["low","high"],"#,
        r#""at":"2024-02-29T23:59:59Z","place":[1,"a"],"counts":{"any key":3},"#,
        r#""thread":{"text":"a\n\"é\"","replies":[{"text":"b"}]},"previous":null}"#
    );
    let good = [
        (r#","previous":null"#, ""),
        ("\"19.99\"", "19.99"),
        (r#"refund","amount":"19.99""#, r#"escalate","team":"ab""#),
    ];
    let bad = [
        ("refund", "escalate"),
        (r#""kind":"refund","#, ""),
        ("\"19.99\"", "null"),
        ("0.5", "1"),
        (r#""low","high""#, r#""high","low""#),
        (r#""low","high""#, r#""low","low""#),
        ("2024", "2023"),
        ("59Z", "60Z"),
        (r#"[1,"a"]"#, "[1]"),
        (":3", ":\"3\""),
        ("\"b\"", "\"\""),
        ("null}", "null,\"other\":1}"),
        (":0.5", ": 0.5"),
    ];
    assert_edits(written_by("pydantic")?, answer, &good, &bad)
}

fn takes_their_rarer_forms() -> Result<()> {
    let flags: Value = (0..13).map(|index| (format!("f{index}"), json!({"type": "boolean"}))).collect();
    let branch = |tags: Value| json!({"type": "object", "properties": {"k": {"enum": tags}}});
    let schema = json!({"properties": {
        "code": {"type": "string", "format": "uppercase", "pattern": "^[^a-z]*$"},
        "union": {"oneOf": [branch(json!(["a"])), branch(json!(["b", "c"]))]},
        "never": false,
        "one": {"properties": flags},
        "two": {"properties": flags},
    }});
    let bad = [("EUR", "eur"), (r#""k":"c""#, ""), (r#""one""#, r#""never":1,"one""#)];
    assert_edits(schema, r#"{"code":"EUR","union":{"k":"c"},"one":{"f12":true}}"#, &[], &bad)
}

fn takes_what_zod_writes() -> Result<()> {
    let answer = concat!(
        r#"{"email":"a.b@example.com","id":"123e4567-e89b-42d3-a456-426614174000","day":"2000-02-29","#,
        r#""link":"https://example.com/a?b=1","count":45,"action":{"kind":"close"},"note":null,"lines":[true],"#,
        r#""limits":{"low":1,"high":2}}"#
    );
    let good = [(r#""note":null,"#, ""), (":45", ":-15"), ("[true]", "[true,false,true]")];
    let bad =
        [("a.b", "a..b"), ("2000", "1900"), (":45", ":46"), ("close", "open"), ("[true]", "[]"), (r#","high":2"#, "")];
    for tool in ["zod", "zod-draft-7"] {
        assert_edits(written_by(tool)?, answer, &good, &bad)?;
    }
    Ok(())
}

fn numbers_are_plain_and_capped() -> Result<()> {
    let accept = ["0", "-0.5", "999999999999999999", "0.12345678901234", "-12345678901234.5", "1.50"];
    let reject =
        ["-0", "-0.0", "01", "1.", ".5", "1e3", "1000000000000000000", "0.123456789012345", "123456789012345.6"];
    TINY.assert_verdicts(&Source::Schema(json!({"type": "number"})), &accept, &reject)
}

/// Every number from -12 to 12 in twentieths, in its shortest spelling.
fn a_random_range_has_exactly_its_numbers() -> Result<()> {
    let texts: Vec<String> = (-240..=240).map(|twentieths| (f64::from(twentieths) / 20.0).to_string()).collect();
    for seed in 0..40 {
        let rng = &mut Rng::with_seed(seed);
        let mut schema = json!({"type": if rng.bool() { "integer" } else { "number" }});
        let (low, high) = (rng.i32(-130..60), rng.i32(-60..130));
        schema[if rng.bool() { "minimum" } else { "exclusiveMinimum" }] = json!(f64::from(low) / 10.0);
        schema[if rng.bool() { "maximum" } else { "exclusiveMaximum" }] = json!(f64::from(high) / 10.0);
        if let Some(step) = [0.25, 0.1, 3.0, 1.5].get(rng.usize(..7)) {
            schema["multipleOf"] = json!(step);
        }
        let (compiled, validator) = (TINY.schema(&schema), validator(&schema)?);
        for text in &texts {
            let accepted = compiled.as_ref().map_or(Ok(false), |compiled| TINY.accepts(compiled, text))?;
            assert_eq!(accepted, validator.is_valid(&text.parse()?), "{text} under {schema}");
        }
    }
    Ok(())
}

fn a_date_is_a_day_of_the_calendar() -> Result<()> {
    let schema = json!({"format": "date"});
    let (compiled, validator) = (TINY.schema(&schema)?, validator(&schema)?);
    let days = (0..=13).flat_map(|month| (0..=32).map(move |day| format!("2023-{month:02}-{day:02}")));
    for date in days.chain((1..=2400).step_by(3).map(|year| format!("{year:04}-02-29"))).map(Value::from) {
        assert_eq!(TINY.accepts(&compiled, &date.to_string())?, validator.is_valid(&date), "{date}");
    }
    Ok(())
}

fn counts_of_items_and_properties_are_exact() -> Result<()> {
    for (min, max) in [(0, 0), (0, 1), (1, 2), (2, 2), (0, 7), (5, 18), (13, 14)] {
        let list =
            TINY.schema(&json!({"prefixItems": [{}, {}], "items": {"const": 1}, "minItems": min, "maxItems": max}))?;
        for count in 0..20 {
            assert_eq!(TINY.accepts(&list, &json!(vec![1; count]).to_string())?, (min..=max).contains(&count));
        }
        let properties = json!({"a": {}, "b": {}, "c": {}});
        let object = TINY.schema(&json!({"properties": properties, "minProperties": min, "maxProperties": max}));
        for keys in ["", "a", "c", "ac", "bc", "abc"] {
            let text = keys.chars().map(|key| (key.to_string(), 1)).collect::<Value>().to_string();
            let accepted = object.as_ref().map_or(Ok(false), |object| TINY.accepts(object, &text))?;
            assert_eq!(accepted, (min..=max).contains(&keys.len()), "{text} from {min} to {max}");
        }
    }
    Ok(())
}

fn fixed_fields_are_forced_text() -> Result<()> {
    let schema =
        json!({"properties": {"team": {"enum": ["ops", "law"]}, "count": {"type": "integer"}}, "required": ["count"]});
    let grammar = TINY.compiler.grammar(&Source::Schema(schema))?;
    let forced = grammar.start("", &[("team".into(), json!("law"))])?.take_forced()?;
    assert!(TINY.tokenizer.decode(&forced).starts_with(br#"{"team":"law","count"#));
    assert!(grammar.start("", &[("team".into(), json!("sales"))]).is_err());
    Ok(())
}

fn forced_text_keeps_the_spelling_of_the_tokenizer() -> Result<()> {
    let qwen = Rig::of(qwen_vocabulary()?)?;
    let schema = json!({"required": ["catégorie", "needs_human", "amount", "reply"], "properties": {
        "catégorie": {"enum": ["facturation", "technique", null]},
        "needs_human": {"type": "boolean"},
        "amount": {"type": "integer"},
        "reply": {"type": "string"},
    }});
    let compiled = qwen.compiler.compile(&Source::Schema(schema))?;
    assert!(matches!(compiled, Compiled::Grammar(_)));
    let answer = r#"{"catégorie":"facturation","needs_human":true,"amount":-12,"reply":"Sorry!"}"#;
    let walk = qwen.walker(&compiled)?.follow(answer)?;
    assert_eq!(walk.tokens, qwen.tokenizer.encode(answer)?);
    let chosen: Vec<u32> = walk.choices.iter().map(|choice| walk.tokens[choice.at]).collect();
    let chosen = String::from_utf8(qwen.tokenizer.decode(&chosen))?;
    assert!(
        walk.is_complete && !["cat", "human", "amount", "reply", "uration"].iter().any(|key| chosen.contains(key)),
        "{chosen}"
    );
    Ok(())
}
