//! The trie against brute force: every answer written out and tokenised whole.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, ensure};
use fastrand::Rng;
use libtest_mimic::Trial;
use serde_json::{Value, json};
use trieage::constraint::{Field, Trie, answer_text};
use trieage::model::{Tokenizer, open_tokenizer};

use crate::support::harness::trial;
use crate::support::models::{ModelCopy, TINY_MODELS, fixture, qwen_vocabulary, smollm2_135m};

tests![
    an_answer_is_compact_json_in_field_order,
    a_walk_names_what_went_wrong,
    a_value_that_the_tokenizer_would_change_is_refused,
    a_tokenizer_with_other_word_ends_is_refused,
    a_head_narrower_than_the_tokenizer_is_refused,
    masks_stop_at_a_limit,
    answers_without_any_cut_stop_at_a_limit;
    on_every_vocabulary("accepts_exactly_the_enumerated_answers", accepts_exactly_the_enumerated_answers),
    on_every_vocabulary("grows_with_the_sum_of_its_fields", grows_with_the_sum_of_its_fields),
];

/// What keys and values are made of: whatever might join, split or change at the edge of a field.
#[rustfmt::skip]
const FRAGMENTS: [&str; 62] = [
    "", "", " ", "  ", "\n", "\t", "\u{a0}", "\u{3000}", "\u{2028}", "\u{4}", "\u{7f}",
    "?", "!", ".", "...", ",", ":", "-", "_", "'", "\"", "\\", "/", "{", "}", "]", ")", "%", "\",\"", "\":\"",
    "a", "s", "'s", "'LL", "bill", "ing", "Billing", "true", "0", "7", "12", "1234", "²", "Ⅳ", "٢",
    "é", "e", "\u{301}", "\u{338}", "=", "退款", "。", "ी", "श्रेणी", "ที่", "ⓐ", "😀", "👍🏽", "\u{50000}",
    "<|im_end|>", "<|endoftext|>", "<tool_call>",
];

struct Vocabulary {
    tokenizer: Tokenizer,
    width: usize,
}

impl Vocabulary {
    fn of(model: &str) -> Result<Self> {
        let (config, tokenizer) = open_tokenizer(model, &|_| {})?;
        Ok(Self { tokenizer, width: config.vocabulary })
    }

    fn trie(&self, fields: &[Field]) -> Result<Trie> {
        Trie::build(fields, &self.tokenizer, self.width)
    }

    fn refusal(&self, fields: &[Field]) -> Result<String> {
        Ok(self.trie(fields).err().context("the trie was built")?.to_string())
    }
}

fn on_every_vocabulary(name: &str, test: fn(&Vocabulary) -> Result<()>) -> Vec<Trial> {
    let run = move |model: &str| match model {
        "smollm2" => test(&Vocabulary::of(smollm2_135m()?)?),
        "qwen" => test(&Vocabulary::of(qwen_vocabulary()?)?),
        tiny => test(&Vocabulary::of(&fixture(tiny))?),
    };
    let models = TINY_MODELS.into_iter().chain(["smollm2", "qwen"]);
    models.map(|model| trial(&format!("trie::{name}::{model}"), move || run(model))).collect()
}

fn field(name: &str, values: impl IntoIterator<Item = impl Into<Value>>) -> Field {
    Field { name: name.to_owned(), description: None, values: values.into_iter().map(Into::into).collect() }
}

fn random_text(rng: &mut Rng, fragments: &[&str]) -> String {
    (0..rng.usize(..4)).map(|_| fragments[rng.usize(..fragments.len())]).collect()
}

fn random_value(rng: &mut Rng, fragments: &[&str]) -> Value {
    match rng.u8(..16) {
        0 => json!(rng.i32(-1200..1200)),
        1 => [json!(true), json!(false), json!(null), json!(-0.5), json!(1e-9)][rng.usize(..5)].clone(),
        2 => (0..rng.usize(..3)).map(|_| random_value(rng, fragments)).collect(),
        3 => (0..rng.usize(..2)).map(|_| (random_text(rng, fragments), random_value(rng, fragments))).collect(),
        _ => json!(random_text(rng, fragments)),
    }
}

fn random_fields(rng: &mut Rng) -> Vec<Field> {
    // Few fragments make values begin and end alike. Without letters, one word spans several fields.
    let has_letters = rng.u8(..3) > 0;
    let usable = FRAGMENTS.into_iter().filter(|text| has_letters || !text.contains(char::is_alphanumeric));
    let fragments = rng.choose_multiple(usable, 6);
    let names: BTreeSet<String> = (0..rng.usize(1..=4)).map(|_| random_text(rng, &fragments)).collect();
    let random_field = |name: &String| {
        let mut values: Vec<Value> = (0..rng.usize(1..=4)).map(|_| random_value(rng, &fragments)).collect();
        let mut seen = HashSet::new();
        values.retain(|value| seen.insert(value.to_string()));
        field(name, values)
    };
    names.iter().map(random_field).collect()
}

fn every_answer(fields: &[Field]) -> Vec<String> {
    let mut beginnings = vec![String::from("{")];
    for Field { name, values, .. } in fields {
        let extend =
            |before: &String| values.iter().map(|v| format!("{before}{}:{v},", json!(name))).collect::<Vec<_>>();
        beginnings = beginnings.iter().flat_map(extend).collect();
    }
    beginnings.iter().map(|text| format!("{}}}", &text[..text.len() - 1])).collect()
}

/// Follows the masks, not the edges, since the masks are what a decoder obeys.
fn every_path(trie: &Trie) -> Result<BTreeSet<Vec<u32>>> {
    let allowed: Vec<Vec<u32>> = trie.masks().iter().map(|mask| mask.ids().collect()).collect();
    let (mut paths, mut unfinished) = (BTreeSet::new(), vec![(trie.root(), Vec::new())]);
    while let Some((node, tokens)) = unfinished.pop() {
        let Some(mask) = trie.mask_at(node) else {
            paths.insert(tokens);
            continue;
        };
        ensure!(trie.edges(node).iter().map(|edge| &edge.token).eq(&allowed[mask]), "a mask differs from its edges");
        ensure!((mask < trie.fork_masks().len()) == (allowed[mask].len() > 1), "the forks' masks are not first");
        for &token in &allowed[mask] {
            unfinished.push((trie.next(node, token).context("no edge")?, [&tokens[..], &[token]].concat()));
        }
    }
    Ok(paths)
}

/// Returns whether the tokenizer can spell all the answers. If it cannot, the trie must be refused.
fn matches_brute_force(fields: &[Field], vocabulary: &Vocabulary) -> Result<bool> {
    let (tokenizer, texts) = (&vocabulary.tokenizer, every_answer(fields));
    let expected = texts.iter().map(|text| tokenizer.encode(text)).collect::<Result<Vec<_>>>()?;
    if texts.iter().zip(&expected).any(|(text, tokens)| tokenizer.decode(tokens) != text.as_bytes()) {
        ensure!(vocabulary.refusal(fields)?.contains("cannot write"), "refused for another reason");
        return Ok(false);
    }
    let trie = vocabulary.trie(fields)?;
    ensure!(trie.answer_count() == texts.len() as u64, "it counts {} answers", trie.answer_count());
    ensure!(Some(trie.longest()) == expected.iter().map(Vec::len).max(), "its longest is {}", trie.longest());
    ensure!(every_path(&trie)? == expected.into_iter().collect(), "its paths are not the answers' tokens");
    ensure!(trie.masks().iter().collect::<HashSet<_>>().len() == trie.masks().len(), "a mask is stored twice");
    let is_text = |id| tokenizer.bytes(id).is_some() && !tokenizer.is_added(id) && !tokenizer.stop_ids().contains(&id);
    for mask in trie.masks() {
        ensure!(mask.width() == vocabulary.width && mask.ids().all(is_text), "a mask allows more than plain text");
    }
    Ok(true)
}

fn accepts_exactly_the_enumerated_answers(vocabulary: &Vocabulary) -> Result<()> {
    const SCHEMAS: u64 = 1000;
    let mut spellable = 0;
    for seed in 0..SCHEMAS {
        let fields = random_fields(&mut Rng::with_seed(seed));
        spellable +=
            u64::from(matches_brute_force(&fields, vocabulary).with_context(|| format!("{seed}: {fields:?}"))?);
    }
    assert!(spellable > SCHEMAS / 2, "only {spellable} schemas had a trie to compare");
    Ok(())
}

fn grows_with_the_sum_of_its_fields(vocabulary: &Vocabulary) -> Result<()> {
    let products = [
        field("category", ["billing", "delivery", "technical", "unknown"]),
        field("priority", ["low", "normal", "high"]),
        field("product", (0..10_000).map(|number| format!("P{number:04}"))),
    ];
    let trie = vocabulary.trie(&products)?;
    assert_eq!((trie.answer_count(), trie.round_trip().pieces), (120_000, 3 + 4 + 3 + 10_000));
    assert!(trie.node_count() < 1000 && trie.mask_bytes() < 1 << 20, "{} nodes", trie.node_count());

    // Keys that end in a letter, in a vowel sign, and that have no letter at all.
    for (stem, ending) in [("field", "x"), ("श्रेणी", "ी"), ("?", "!")] {
        let values = || (0..10).map(|length| format!("{}{}", "क".repeat(length + 1), ["", "ी", "?"][length % 3]));
        let fields: Vec<_> = (0..20).map(|index| field(&format!("{stem}{}", ending.repeat(index)), values())).collect();
        let trie = vocabulary.trie(&fields)?;
        assert_eq!(trie.answer_count(), u64::MAX);
        assert!(trie.round_trip().pieces < 1000, "{stem}: {:?}", trie.round_trip());
        let mut rng = Rng::with_seed(1);
        for _ in 0..100 {
            let choice: Vec<usize> = fields.iter().map(|_| rng.usize(..10)).collect();
            trie.walk(&vocabulary.tokenizer.encode(&answer_text(&fields, &choice))?)?;
        }
    }
    Ok(())
}

fn an_answer_is_compact_json_in_field_order() -> Result<()> {
    let fields = [field("z", ["a", "退 \"款\"\n"]), field("a", [json!([1, null]), json!(true)])];
    assert_eq!(answer_text(&fields, &[1, 0]), r#"{"z":"退 \"款\"\n","a":[1,null]}"#);
    Ok(())
}

fn a_walk_names_what_went_wrong() -> Result<()> {
    let vocabulary = Vocabulary::of(&fixture("tiny-qwen2"))?;
    let trie = vocabulary.trie(&[field("queue", ["billing", "login"])])?;
    let answer = vocabulary.tokenizer.encode(r#"{"queue":"login"}"#)?;
    let refusal = |parts: &[&[u32]]| trie.walk(&parts.concat()).unwrap_err().to_string();
    trie.walk(&answer)?;
    for &stop in vocabulary.tokenizer.stop_ids() {
        trie.walk(&[&answer[..], &[stop]].concat())?;
        assert_eq!(refusal(&[&[stop]]), format!("stop token {stop} at position 0 comes before the answer is complete"));
        assert!(refusal(&[&answer[..2], &[stop], &answer[2..]]).contains("at position 2 comes before"));
    }
    assert_eq!(refusal(&[&answer[..2]]), "the tokens end at position 2 before the answer is complete");
    assert!(refusal(&[&answer[..1], &[u32::MAX]]).contains("at position 1 is forbidden"));
    assert!(refusal(&[&answer, &answer[..1]]).contains("after the answer is complete"));
    Ok(())
}

fn a_value_that_the_tokenizer_would_change_is_refused() -> Result<()> {
    let composing = Vocabulary::of(&fixture("tiny-qwen2"))?;
    let refusal = composing.refusal(&[field("drink", ["tea", "cafe\u{301}"])])?;
    assert!(refusal.starts_with(r#"field "drink": this model's tokenizer cannot write "cafe\u{301}" "#), "{refusal}");
    let refusal = Vocabulary::of(smollm2_135m()?)?.refusal(&[field("a\u{50000}", [true])])?;
    assert!(refusal.contains(r#"cannot write "a\u{50000}" unchanged"#), "{refusal}");
    Ok(())
}

fn a_tokenizer_with_other_word_ends_is_refused() -> Result<()> {
    let model = ModelCopy::of("tiny-qwen2")?;
    model.edit_json("tokenizer.json", |file| {
        file["pre_tokenizer"] = json!({"type": "ByteLevel", "add_prefix_space": false, "use_regex": false});
        // The only merges make the token `1,"`, which spans a cut. Their results take the ids of two longer tokens.
        let vocab = file["model"]["vocab"].as_object_mut().expect("a vocabulary");
        let words: Vec<_> = vocab.keys().filter(|token| token.starts_with("Ġt")).cloned().collect();
        for (word, token) in words.iter().zip([",\"", "1,\""]) {
            let id = vocab.remove(word).expect("it is there");
            vocab.insert(token.into(), id);
        }
        file["model"]["merges"] = json!([[",", "\""], ["1", ",\""]]);
    })?;
    let refusal = Vocabulary::of(model.model())?.refusal(&[field("a", [1, 2]), field("b", [1, 2])])?;
    assert!(refusal.contains("cannot be tokenised in pieces"), "{refusal}");
    Ok(())
}

fn a_head_narrower_than_the_tokenizer_is_refused() -> Result<()> {
    let vocabulary = Vocabulary { width: 10, ..Vocabulary::of(&fixture("tiny-llama"))? };
    assert!(vocabulary.refusal(&[field("a", [true])])?.contains("the model scores only 10"));
    Ok(())
}

fn masks_stop_at_a_limit() -> Result<()> {
    let vocabulary = Vocabulary { width: 1 << 34, ..Vocabulary::of(&fixture("tiny-llama"))? };
    assert!(vocabulary.refusal(&[field("a", [1, 2])])?.contains("need 2048 MiB, and the limit is 1024 MiB"));
    Ok(())
}

fn answers_without_any_cut_stop_at_a_limit() -> Result<()> {
    let fields: Vec<_> = (0..20).map(|length| field(&"?".repeat(length), (0..300).map(|n| "!".repeat(n)))).collect();
    let refusal = Vocabulary::of(&fixture("tiny-llama"))?.refusal(&fields)?;
    assert!(refusal.contains("limit of 4 MiB") && refusal.contains("letter or digit"), "{refusal}");
    Ok(())
}
