//! Seeded properties of the masks.

use std::collections::BTreeSet;

use anyhow::Result;
use fastrand::Rng;
use regex_automata::hybrid::dfa::DFA;
use regex_automata::{Anchored, MatchKind};
use serde_json::{Value, json};
use trieage::constraint::{Compiled, Cursor, Source};

use super::schemas::written_by;
use super::{Rig, TINY, validator};
use crate::support::models::{qwen_vocabulary, smollm2_135m};

tests![
    walks_through_random_schemas_end_and_are_valid,
    walks_through_real_schemas_end_and_are_valid_with_qwen,
    a_mask_holds_only_tokens_whose_bytes_fit_with_smollm2,
    a_mask_holds_only_tokens_whose_bytes_fit_with_qwen,
    the_trie_and_the_general_path_give_the_same_answers,
];

const FORMATS: [&str; 10] =
    ["date", "time", "date-time", "duration", "email", "hostname", "ipv4", "ipv6", "uri", "uuid"];

fn pick<T: Clone>(rng: &mut Rng, options: &[T]) -> T {
    options[rng.usize(..options.len())].clone()
}

fn random_values(rng: &mut Rng) -> Value {
    let pool = json!(["", "a", "ab", "a\"b", "é", "?", "1", 1, 12, -1, 2.5, true, null, [], [1], {"a": 1}]);
    json!(rng.choose_multiple(pool.as_array().into_iter().flatten(), 3))
}

fn random_schema(rng: &mut Rng, depth: usize) -> Value {
    let bounds = [-1e19, -1000.5, -1.0, -0.001, 0.0, 0.1, 1.0, 99.99, 123456789.123, 9007199254740991.0];
    let mut parts = || [(); 3].map(|()| if depth == 0 { json!({}) } else { random_schema(rng, depth - 1) });
    let [a, b, c] = parts();
    let (some, more) = (rng.usize(..3), rng.usize(1..6));
    let tagged =
        |tag: &str, body: &Value| json!({"properties": {"tag": {"const": tag}, "body": body}, "required": ["tag"]});
    // Only the top is recursive: with a few such branches a walk at random would tend to grow for ever.
    match rng.usize(..[8, 17, 18][depth]) {
        0 => json!({"enum": random_values(rng)}),
        1 => json!({"type": rng.choose_multiple(["string", "integer", "number", "boolean", "null"], 2)}),
        2 => {
            json!({"type": pick(rng, &["integer", "number"]), "exclusiveMinimum": pick(rng, &bounds[..6]), "exclusiveMaximum": pick(rng, &bounds[4..])})
        }
        3 => json!({"minimum": pick(rng, &bounds), "multipleOf": pick(rng, &[0.01, 0.25, 7.0, 3600.0])}),
        4 => json!({"type": "string", "minLength": some, "maxLength": more}),
        5 => {
            json!({"pattern": pick(rng, &[r"^\w+-\d{2}$", "^[^\"]*$", r"^\S\s", "é", r"^(?!a)[a-c\\]+$"]), "maxLength": 4 + more})
        }
        6 => json!({"format": pick(rng, &FORMATS)}),
        7 => json!({"items": {"enum": random_values(rng)}, "uniqueItems": true, "minItems": some, "maxItems": more}),
        8 => json!({"items": a, "minItems": some, "maxItems": more}),
        9 => json!({"prefixItems": [a, b], "items": rng.bool()}),
        10 | 11 => {
            json!({"properties": {"z": a, "é\"": b, "": c}, "required": rng.choose_multiple(["z", "é\"", ""], some)})
        }
        12 => json!({"additionalProperties": a, "propertyNames": {"maxLength": 3}, "maxProperties": more}),
        13 => json!({"anyOf": [a, b, c]}),
        14 => json!({"allOf": [a, b]}),
        15 => json!({"oneOf": [a, b]}),
        16 => json!({"oneOf": [tagged("a", &a), tagged("ab", &b)]}),
        _ => json!({"properties": {"value": a, "next": {"$ref": "#"}}}),
    }
}

fn assert_walks_are_valid(rig: &Rig, schema: &Value, compiled: &Compiled, walks: u64) -> Result<()> {
    let validator = validator(schema)?;
    for seed in 0..walks {
        let text = rig.wander(rig.walker(compiled)?, seed)?;
        assert!(validator.is_valid(&text.parse()?), "{text}\nis not valid under {schema}");
    }
    Ok(())
}

fn walks_through_random_schemas_end_and_are_valid() -> Result<()> {
    let mut compiled_count = 0;
    for seed in 0..500 {
        let schema = random_schema(&mut Rng::with_seed(seed), 2);
        match TINY.schema(&schema) {
            Ok(compiled) => assert_walks_are_valid(&TINY, &schema, &compiled, 6).map(|()| compiled_count += 1)?,
            Err(error) => {
                let causes = ["no text can", "`oneOf`", "`propertyNames`", "`uniqueItems`"];
                assert!(causes.iter().any(|cause| error.to_string().starts_with(cause)), "{schema}: {error:#}");
            }
        }
    }
    assert!(compiled_count > 350, "only {compiled_count} schemas compiled");
    for schema in FORMATS.map(|format| json!({"format": format})) {
        assert_walks_are_valid(&TINY, &schema, &TINY.schema(&schema)?, 50)?;
    }
    Ok(())
}

fn walks_through_real_schemas_end_and_are_valid_with_qwen() -> Result<()> {
    let qwen = Rig::of(qwen_vocabulary()?)?;
    for schema in [written_by("pydantic")?, written_by("zod")?] {
        assert_walks_are_valid(&qwen, &schema, &qwen.schema(&schema)?, 4)?;
    }
    Ok(())
}

fn a_mask_holds_only_tokens_whose_bytes_fit_with_smollm2() -> Result<()> {
    masks_hold_only_tokens_whose_bytes_fit(&Rig::of(smollm2_135m()?)?)
}

fn a_mask_holds_only_tokens_whose_bytes_fit_with_qwen() -> Result<()> {
    masks_hold_only_tokens_whose_bytes_fit(&Rig::of(qwen_vocabulary()?)?)
}

/// Replays the bytes of every allowed token through the `regex` crate's own automaton for the same language.
fn masks_hold_only_tokens_whose_bytes_fit(rig: &Rig) -> Result<()> {
    let (rule, text) = (r"[0-9]{2}-[a-z]{1,3}-\.?", r#"([^"\\\x00-\x1f]|\\["\\bfnrt]|\\u00(0[0-7bef]|1[0-9a-f]))"#);
    let object = json!({"properties": {"a": {"maxLength": 12}, "b": {"minimum": -20, "maximum": 9, "type": "integer"}}, "required": ["a", "b"]});
    let cases = [
        (Source::Regex(rule.into()), rule.to_owned()),
        (
            Source::Grammar("root ::= \"-\" | \"(\" root \")\"".into()),
            (0..40).map(|n| format!(r"\({{{n}}}-\){{{n}}}|")).collect::<String>() + r"\({40}.*",
        ),
        (Source::Schema(object), format!(r#"\{{"a":"{text}{{0,12}}","b":([0-9]|-[1-9]|-1[0-9]|-20)\}}"#)),
    ];
    for (source, language) in cases {
        let config = DFA::config().match_kind(MatchKind::All);
        let (compiled, dfa) =
            (rig.general(&source)?, DFA::builder().configure(config).build(&format!("^(?:{language})$"))?);
        let mut cache = dfa.create_cache();
        // Whether the text begins some text of the language, and whether it is one.
        let mut read = |text: &[u8]| -> Result<(bool, bool)> {
            let start =
                dfa.start_state(&mut cache, &regex_automata::util::start::Config::new().anchored(Anchored::Yes))?;
            let state = text.iter().try_fold(start, |state, &byte| dfa.next_state(&mut cache, state, byte))?;
            Ok((!state.is_dead(), dfa.next_eoi_state(&mut cache, state)?.is_match()))
        };
        for seed in 0..3 {
            let rng = &mut Rng::with_seed(seed);
            let walk = rig.walker(&compiled)?.walk(|mask, tokens| {
                let text = rig.tokenizer.decode(tokens);
                for token in mask.ids() {
                    let fits = match rig.tokenizer.bytes(token) {
                        _ if rig.tokenizer.stop_ids().contains(&token) => matches!(read(&text), Ok((_, true))),
                        Some(bytes) => {
                            !rig.tokenizer.is_added(token) && matches!(read(&[&text, bytes].concat()), Ok((true, _)))
                        }
                        None => false,
                    };
                    assert!(fits, "token {token} after {tokens:?} under {source:?}");
                }
                mask.ids().nth(rng.usize(..mask.count()))
            })?;
            assert!(read(&rig.tokenizer.decode(&walk.tokens))?.1, "{walk:?}");
        }
    }
    Ok(())
}

/// Every text that the masks lead to. One way to spell a beginning is enough, since they all go on alike.
fn all_answers(
    mut cursor: Cursor,
    mut text: Vec<u8>,
    seen: &mut BTreeSet<Vec<u8>>,
    answers: &mut BTreeSet<Vec<u8>>,
) -> Result<()> {
    text.extend(TINY.tokenizer.decode(&cursor.take_forced()?));
    if cursor.is_complete() {
        answers.insert(text);
    } else if seen.insert(text.clone()) {
        for token in cursor.mask()?.ids() {
            let mut next = cursor.clone();
            next.consume(token)?;
            all_answers(next, [&text[..], &TINY.tokenizer.decode(&[token])].concat(), seen, answers)?;
        }
    }
    Ok(())
}

fn the_trie_and_the_general_path_give_the_same_answers() -> Result<()> {
    for seed in 0..100 {
        let rng = &mut Rng::with_seed(seed);
        let mut field = || match rng.usize(..5) {
            0 => json!({"type": ["boolean", "null"]}),
            1 => json!({"anyOf": [{"$ref": "#/$defs/Level"}, {"enum": random_values(rng)}]}),
            2 => json!({"oneOf": [{"enum": random_values(rng)}, {"$ref": "#/$defs/Level"}]}),
            3 => json!({"properties": {"in": {"enum": random_values(rng)}}, "required": ["in"]}),
            _ => json!({"enum": random_values(rng)}),
        };
        let properties = json!({"b": field(), "a?": field()});
        let source = Source::Schema(
            json!({"properties": properties, "required": ["b", "a?"], "$defs": {"Level": {"enum": ["a", "low"]}}}),
        );
        let Compiled::Trie(trie) = TINY.compiler.compile(&source)? else { panic!("no trie for {source:?}") };
        let (mut of_trie, mut open) = (BTreeSet::new(), vec![(trie.root(), Vec::new())]);
        while let Some((node, tokens)) = open.pop() {
            of_trie.extend(trie.edges(node).is_empty().then(|| TINY.tokenizer.decode(&tokens)));
            open.extend(trie.edges(node).iter().map(|edge| (edge.to, [&tokens[..], &[edge.token]].concat())));
        }
        let mut of_grammar = BTreeSet::new();
        all_answers(
            TINY.compiler.grammar(&source)?.start("", &[])?,
            Vec::new(),
            &mut BTreeSet::new(),
            &mut of_grammar,
        )?;
        assert!(of_trie == of_grammar && !of_trie.is_empty(), "{source:?}");
    }
    Ok(())
}
