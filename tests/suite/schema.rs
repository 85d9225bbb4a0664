//! Schemas as fields, against an independent validator.

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use serde_json::{Value, json};
use trieage::constraint::{Outline, fields_of};

tests![
    values_keep_their_order_and_are_narrowed_by_their_siblings,
    fields_keep_their_order_and_descriptions,
    a_field_has_exactly_the_values_that_a_validator_accepts,
    any_other_keyword_is_refused_with_its_path,
    an_object_that_cannot_be_written_is_refused,
    limits_are_stated,
    a_mixed_schema_keeps_its_listed_fields_and_describes_the_others,
];

fn with_field(field: Value) -> Value {
    json!({"type": "object", "properties": {"a": field}, "$defs": {"Level": {"enum": ["low", "high"]}}})
}

fn assert_refused(schema: &Value, expected: &str) -> Result<()> {
    let refusal = format!("{:#}", Outline::of(schema).err().with_context(|| format!("no refusal with {expected}"))?);
    ensure!(refusal.contains(expected) && !refusal.contains('\n'), "expected {expected} in: {refusal}");
    Ok(())
}

fn values_keep_their_order_and_are_narrowed_by_their_siblings() -> Result<()> {
    let flag = json!({"type": "boolean"});
    for (field, values) in [
        (
            json!({"enum": [1, "1", 1.0, null, {"a": 1, "b": 2}, {"b": 2, "a": 1}]}),
            json!([1, "1", null, {"a": 1, "b": 2}]),
        ),
        (json!({"type": ["null", "integer"], "enum": ["x", 2, 2.5, null]}), json!([2, null])),
        (json!({"type": ["boolean", "null"]}), json!([true, false, null])),
        (json!({"enum": ["ab", "abc", "b", 7, 9], "pattern": "^a", "maxLength": 2, "maximum": 8}), json!(["ab", 7])),
        (json!({"enum": ["x", "y"], "const": "y"}), json!(["y"])),
        (
            json!({"anyOf": [{"$ref": "#/$defs/Level"}, {"type": "null"}], "default": null}),
            json!(["low", "high", null]),
        ),
        (json!({"oneOf": [{"enum": [1, 2]}, {"enum": [2, 3]}]}), json!([1, 3])),
        (json!({"type": ["object", "null"], "properties": {"x": flag}}), json!([{"x": true}, {"x": false}, null])),
    ] {
        assert_eq!(json!(fields_of(&with_field(field.clone()))?[0].values), values, "{field}");
    }
    Ok(())
}

fn fields_keep_their_order_and_descriptions() -> Result<()> {
    let options = json!([{"const": "low", "description": "can wait"}, {"const": "high"}]);
    let schema = json!({"$id": "urn:ticket", "$ref": "#/definitions/Ticket", "definitions": {
        "Ticket": {"required": ["z"], "properties": {"z": {"$ref": "#/definitions/Level"}, "a": {"const": 1}}},
        "Level": {"description": "How urgent", "oneOf": options},
    }});
    let fields: Vec<_> = fields_of(&schema)?.into_iter().map(|field| (field.name, field.description)).collect();
    assert_eq!(fields, [("z".into(), Some(r#"How urgent; "low": can wait"#.into())), ("a".into(), None)]);
    Ok(())
}

fn random_schema(rng: &mut Rng, pool: &[Value], depth: usize) -> Value {
    let types = ["string", "integer", "number", "boolean", "null", "array", "object"];
    let keyword = |rng: &mut Rng| match rng.usize(..if depth == 0 { 5 } else { 8 }) {
        0 | 1 => ("enum", json!(rng.choose_multiple(pool, 6))),
        2 => ("const", json!(rng.choice(pool))),
        3 => ("type", json!(rng.choose_multiple(types, 3))),
        4 => ("$ref", json!("#/$defs/Level")),
        n => (["anyOf", "oneOf", "allOf"][n - 5], (0..2).map(|_| random_schema(rng, pool, depth - 1)).collect()),
    };
    (0..rng.usize(1..=2)).map(|_| keyword(rng)).collect()
}

fn a_field_has_exactly_the_values_that_a_validator_accepts() -> Result<()> {
    let pool = json!(["low", "high", "1", 1, 2.0, 2.5, true, false, null, [], [1], {"a": 1}]);
    let pool = pool.as_array().context("a list")?;
    let mut compared = 0;
    for seed in 0..1000 {
        let schema = with_field(random_schema(&mut Rng::with_seed(seed), pool, 2));
        let validator = jsonschema::validator_for(&schema)?;
        let valid: Vec<_> = pool.iter().filter(|value| validator.is_valid(&json!({"a": value}))).collect();
        match fields_of(&schema) {
            Ok(fields) => {
                let values = &fields[0].values;
                assert!(
                    values.len() == valid.len() && values.iter().all(|v| valid.contains(&v)),
                    "{schema}: {values:?}"
                );
                compared += 1;
            }
            Err(error) if error.to_string().starts_with("no text") => assert!(valid.is_empty(), "{schema}"),
            Err(error) => assert!(
                error.to_string().starts_with("`oneOf`") || error.to_string().contains("give each an `enum`"),
                "{schema}: {error}"
            ),
        }
    }
    assert!(compared > 400, "only {compared} schemas had fields");
    Ok(())
}

fn any_other_keyword_is_refused_with_its_path() -> Result<()> {
    let unsupported =
        ["not", "if", "contains", "patternProperties", "dependentRequired", "unevaluatedItems", "$anchor"];
    let malformed = ["pattern", "format", "required", "uniqueItems", "x-from-ticket", "additionalItems", "$schema"];
    for keyword in [unsupported, malformed].concat().into_iter().chain(["nullable", "$id", "enmu", "x-guidance"]) {
        for field in [json!({"enum": ["x"], keyword: 1}), json!({"type": "string", keyword: 1})] {
            assert_refused(&with_field(json!({"anyOf": [field]})), &format!("`{keyword}` at #/properties/a/anyOf/0 "))?;
        }
    }
    assert_refused(&json!({"x-guidance": {"lenient": true}}), "`x-guidance` at # ")?;
    for (field, expected) in [
        (json!({"type": "bool"}), "`type` at #/properties/a has \"bool\""),
        (json!({"enum": "x"}), "`enum` at #/properties/a is not a list"),
        (json!({"enum": [1e30]}), "write it as a string"),
        (json!({"format": "colour"}), "`format` at #/properties/a is \"colour\""),
        (json!({"pattern": "(a)\\1"}), "`pattern` at #/properties/a cannot be enforced"),
        (json!({"pattern": "^(?!a)b|c"}), "look-ahead"),
        (json!({"multipleOf": 0}), "`multipleOf` at #/properties/a"),
        (json!({"items": {"type": "string"}, "uniqueItems": true}), "`uniqueItems` at #/properties/a"),
        (json!({"type": "object", "minProperties": 2}), "`minProperties` at #/properties/a"),
        (json!({"type": "boolean", "x-from-ticket": true}), "`x-from-ticket` at #/properties/a"),
        (json!({"$ref": "levels.json#/$defs/Level"}), "not in this schema"),
        (json!({"oneOf": [{"properties": {"x": {"const": 1}}}, {"properties": {"y": {"const": 1}}}]}), "may overlap"),
        (json!({"oneOf": [{"type": "integer"}, {"minimum": 2}]}), "`oneOf` at #/properties/a"),
    ] {
        assert_refused(&with_field(field), expected)?;
    }
    Ok(())
}

fn an_object_that_cannot_be_written_is_refused() -> Result<()> {
    for field in [
        json!({"enum": []}),
        json!({"type": "integer", "enum": ["1"]}),
        json!(false),
        json!({"type": "integer", "exclusiveMinimum": 1, "exclusiveMaximum": 2}),
        json!({"type": "integer", "minimum": 1, "maximum": 6, "multipleOf": 7}),
        json!({"pattern": "^a{3}$", "maxLength": 2}),
        json!({"format": "date", "pattern": "^2023-02-29"}),
        json!({"items": {"enum": [1, 2]}, "uniqueItems": true, "minItems": 3}),
        json!({"minItems": 2, "maxItems": 1}),
        json!({"items": {"$ref": "#"}, "minItems": 1}),
    ] {
        let schema = json!({"properties": {"a": field}, "required": ["a"]});
        assert_refused(&schema, "no text can satisfy the schema at #/properties/a")?;
    }
    assert_refused(&json!({"properties": {"a": {"const": 1}}, "required": ["b"]}), "`required` at # names \"b\"")?;
    assert_refused(&json!({"properties": {"a/\n": 3}}), "#/properties/a~1\\n is not a JSON object")
}

fn limits_are_stated() -> Result<()> {
    let flags = |count: usize| (0..count).map(|n| (n.to_string(), json!({"type": "boolean"}))).collect::<Value>();
    assert_refused(&json!({"properties": flags(1001)}), "has 1001 fields, and the limit is 1000")?;
    assert_refused(&with_field(json!({"enum": vec![0; 200_001]})), "has 200001 values")?;
    assert_refused(&json!({"$ref": "#"}), "lead back to itself")?;
    assert_refused(&json!({"minLength": 100_001}), "the limit is 100000")?;
    assert!(!Outline::of(&with_field(json!({"properties": flags(100)})))?.is_finite);

    let level = |n: usize| json!({"$ref": format!("#/$defs/{n}")});
    let mut schema = with_field(level(12));
    schema["$defs"] = (1..=12).map(|n| (n.to_string(), json!({"anyOf": vec![level(n - 1); 10]}))).collect();
    schema["$defs"]["0"] = json!({"const": "x".repeat(1000)});
    assert_refused(&schema, "limit of 4000000 steps")
}

fn a_mixed_schema_keeps_its_listed_fields_and_describes_the_others() -> Result<()> {
    let outline = Outline::of(&json!({"$defs": {"Level": {"enum": ["low", "high"]}}, "properties": {
        "level": {"anyOf": [{"$ref": "#/$defs/Level"}, {"type": "null"}]},
        "amount": {"type": ["integer", "null"], "exclusiveMinimum": 0, "x-from-ticket": true},
        "city": {"enum": ["Paris"], "x-from-ticket": true},
        "due": {"items": {"format": "date", "description": "When"}},
    }}))?;
    assert!(!outline.is_finite);
    assert_eq!(
        outline.fields.iter().map(|field| json!(field.values)).collect::<Value>(),
        json!([["low", "high", null]])
    );
    let told =
        outline.properties.iter().map(|property| json!([property.kind, property.from_ticket, property.description]));
    let wanted = json!([
        [r#""low" or "high" or null"#, false, null],
        ["an integer from 1 or null", true, null],
        [r#""Paris""#, true, null],
        ["a list of (a date (YYYY-MM-DD))", false, "When"],
    ]);
    assert_eq!(told.collect::<Value>(), wanted);
    Ok(())
}
