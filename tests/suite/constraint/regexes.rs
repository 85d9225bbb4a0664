//! Regexes, against the `regex` crate.

use anyhow::Result;
use fastrand::Rng;
use regex::Regex;
use serde_json::json;
use trieage::constraint::Source;

use super::{TINY, all_texts};

tests![
    a_random_regex_lets_through_what_the_regex_crate_matches,
    a_random_pattern_is_searched_for_in_the_unescaped_string,
    classes_are_those_of_javascript,
    a_regex_that_cannot_be_enforced_is_refused,
];

fn random_regex(rng: &mut Rng, depth: usize) -> String {
    let atoms = ["a", "é", "\"", "aé", "[a\"]", "[^a]", "[^\"]", ".", r"\\"];
    let kind = rng.usize(..if depth == 0 { 1 } else { 5 });
    let (atom, repeat) = (atoms[rng.usize(..atoms.len())], ["*", "+", "?", "{2}", "{1,2}"][rng.usize(..5)]);
    let mut part = || random_regex(rng, depth - 1);
    match kind {
        0 => atom.into(),
        1 | 2 => part() + &part(),
        3 => format!("({}|{})", part(), part()),
        _ => format!("({}){repeat}", part()),
    }
}

fn a_random_regex_lets_through_what_the_regex_crate_matches() -> Result<()> {
    for seed in 0..60 {
        let text = random_regex(&mut Rng::with_seed(seed), 3);
        let (compiled, reference) =
            (TINY.general(&Source::Regex(text.clone()))?, Regex::new(&format!("^(?:{text})$"))?);
        for candidate in all_texts("aé\"\\", 3) {
            assert_eq!(TINY.accepts(&compiled, &candidate)?, reference.is_match(&candidate), "{candidate} by {text}");
        }
        let walked = TINY.wander(TINY.walker(&compiled)?, seed)?;
        assert!(reference.is_match(&walked), "{walked} by {text}");
    }
    Ok(())
}

fn a_random_pattern_is_searched_for_in_the_unescaped_string() -> Result<()> {
    for seed in 0..60 {
        let rng = &mut Rng::with_seed(seed);
        let mut branch =
            || format!("{}{}{}", ["", "^"][rng.usize(..2)], random_regex(rng, 2), ["", "$"][rng.usize(..2)]);
        let pattern = if seed % 2 == 0 { branch() } else { format!("{}|{}", branch(), branch()) };
        let (compiled, reference) = (TINY.schema(&json!({"pattern": pattern}))?, Regex::new(&pattern)?);
        for candidate in all_texts("aé\"\\", 3) {
            let accepted = TINY.accepts(&compiled, &json!(candidate).to_string())?;
            assert_eq!(accepted, reference.is_match(&candidate), "{candidate} by {pattern}");
        }
    }
    Ok(())
}

fn classes_are_those_of_javascript() -> Result<()> {
    let regex = |text: &str| Source::Regex(text.into());
    TINY.assert_verdicts(&regex(r"\d[\w-]\S\s"), &["1-é\u{a0}", "0_x "], &["٢-é ", "1éé ", "1-\u{a0} "])?;
    TINY.assert_verdicts(&regex(r"\\d[[]\p{Lu}(?i:é)."), &["\\d[ÉÉx"], &["\\1[ÉÉx", "\\d[éÉx", "\\d[ÉÉ\n"])?;
    TINY.assert_verdicts(&regex(r"^(?=.*\d)(?!0)\w{2}$"), &["a1", "10"], &["ab", "01"])?;
    TINY.assert_verdicts(&regex(""), &[""], &["a"])?;
    // Qwen's tokenizer would compose the accent, and an added token's text stays text.
    TINY.assert_verdicts(&regex("e\u{301}<\\|im_end\\|>"), &["e\u{301}<|im_end|>"], &["é<|im_end|>", "e\u{301}"])
}

fn a_regex_that_cannot_be_enforced_is_refused() -> Result<()> {
    for (text, expected) in [
        ("(a".into(), "unclosed group"),
        (r"a\b".into(), r"has `\b`"),
        ("a(?=b)".into(), "look-around"),
        ("[[:alpha:]]".into(), "dialects"),
        (r"[^\s\S]".into(), "no text can satisfy the regex"),
        ("^(?!a)a".into(), "no text can satisfy the regex"),
        ("(a{1000}){1000}".into(), "the limit is 100000"),
        ("a".repeat(100_001), "the limit is 100000"),
        ("(".repeat(200) + &")".repeat(200), "nested"),
        (r"\pL".repeat(10_000), "limit of 4000000 steps"),
    ] {
        let refusal = Source::Regex(text).check().map_or_else(|error| format!("{error:#}"), |()| "none".into());
        assert!(refusal.contains(expected), "expected {expected} in: {refusal}");
    }
    Ok(())
}
