//! Lark and GBNF: the readers under fuzzing, and the languages against brute force.

use std::collections::BTreeSet;

use anyhow::Result;
use fastrand::Rng;
use trieage::constraint::Source;

use super::{TINY, all_texts};

tests![
    a_random_grammar_lets_through_exactly_its_language,
    reads_gbnf,
    reads_lark,
    a_faulty_grammar_is_refused_with_its_place,
    a_mangled_grammar_is_refused_or_works,
];

const LONGEST: usize = 5;
const RULES: usize = 3;

enum Part {
    Text(&'static str),
    AorB,
    Rule(usize),
    Both(Box<[Part; 2]>),
    Either(Box<[Part; 2]>),
    Repeat(Box<Part>, usize, Option<usize>),
}

type Language = BTreeSet<String>;

impl Part {
    fn random(rng: &mut Rng, depth: usize) -> Part {
        match rng.usize(..if depth == 0 { 5 } else { 12 }) {
            0..3 => Part::Text(["a", "b", "ab", "aba", "bb", ""][rng.usize(..6)]),
            3 => Part::AorB,
            4 => Part::Rule(rng.usize(..RULES)),
            5..8 => Part::Both([Part::random(rng, depth - 1), Part::random(rng, depth - 1)].into()),
            8..10 => Part::Either([Part::random(rng, depth - 1), Part::random(rng, depth - 1)].into()),
            _ => {
                let min = rng.usize(..3);
                Part::Repeat(Part::random(rng, depth - 1).into(), min, rng.bool().then(|| min + rng.usize(..4)))
            }
        }
    }

    fn written(&self, is_lark: bool) -> String {
        match self {
            Part::Text(text) => format!("{text:?}"),
            Part::AorB => if is_lark { "/[ab]/" } else { "[ab]" }.into(),
            Part::Rule(rule) => format!("r{rule}"),
            Part::Both(parts) => format!("({} {})", parts[0].written(is_lark), parts[1].written(is_lark)),
            Part::Either(parts) => format!("({} | {})", parts[0].written(is_lark), parts[1].written(is_lark)),
            Part::Repeat(part, min, Some(max)) if is_lark => format!("({} ~ {min}..{max})", part.written(true)),
            Part::Repeat(part, min, max) => {
                format!("({}{{{min},{}}})", part.written(is_lark), max.map(|max| max.to_string()).unwrap_or_default())
            }
        }
    }

    /// Its texts of up to [`LONGEST`] letters.
    fn language(&self, rules: &[Language]) -> Language {
        let joined = |left: &Language, right: &Language| -> Language {
            let pairs = left.iter().flat_map(|a| right.iter().map(move |b| (a, b)));
            pairs.filter(|(a, b)| a.len() + b.len() <= LONGEST).map(|(a, b)| format!("{a}{b}")).collect()
        };
        match self {
            Part::Text(text) => [text.to_string()].into(),
            Part::AorB => ["a".into(), "b".into()].into(),
            Part::Rule(rule) => rules[*rule].clone(),
            Part::Both(parts) => joined(&parts[0].language(rules), &parts[1].language(rules)),
            Part::Either(parts) => &parts[0].language(rules) | &parts[1].language(rules),
            Part::Repeat(part, min, max) => {
                let once = part.language(rules);
                let powers = std::iter::successors(Some([String::new()].into()), |power| Some(joined(power, &once)));
                powers.take(max.unwrap_or(LONGEST) + 1).skip(*min).flatten().collect()
            }
        }
    }
}

/// With two letters and recursion, most of these grammars would trip a lexer that never goes back.
fn a_random_grammar_lets_through_exactly_its_language() -> Result<()> {
    let mut compared = 0;
    for seed in 0..400 {
        let (rng, is_lark) = (&mut Rng::with_seed(seed), seed % 2 == 0);
        let rules: Vec<Part> = (0..RULES).map(|_| Part::random(rng, 3)).collect();
        let mut languages = vec![Language::new(); RULES];
        loop {
            let grown: Vec<Language> = rules.iter().map(|rule| rule.language(&languages)).collect();
            if std::mem::replace(&mut languages, grown) == languages {
                break;
            }
        }
        let (start, mark) = if is_lark { ("start", ":") } else { ("root", " ::=") };
        let lines = rules.iter().enumerate().map(|(index, rule)| format!("r{index}{mark} {}\n", rule.written(is_lark)));
        let text = format!("{start}{mark} r0\n{}", lines.collect::<String>());
        match TINY.general(&Source::Grammar(text.clone())) {
            Ok(compiled) => {
                for candidate in all_texts("ab", LONGEST) {
                    let wanted = languages[0].contains(&candidate);
                    assert_eq!(TINY.accepts(&compiled, &candidate)?, wanted, "{candidate:?} by\n{text}");
                }
                compared += 1;
            }
            Err(error) => {
                assert!(error.to_string().starts_with("no text") && languages[0].is_empty(), "{error}\n{text}")
            }
        }
    }
    assert!(compared > 300, "only {compared} grammars could be satisfied");
    Ok(())
}

const GBNF: &str = r##"# A list of notes.
root ::= list
list ::=
  "[" blank ( note-1 ("," blank note-1){0,2} )? "]"   # at most three
note-1 ::= list | word |
  "\"" ( [^"\\\n] | "\\" ["\\n] )* "\"" | "\x23" . | [\u03b1-\u03c9+-]+
word ::= ("pay" | "payout") "off"?
blank ::= | " "
"##;

fn reads_gbnf() -> Result<()> {
    let accept = ["[]", "[ payoff,payout, [[]]]", r#"["é \" [",#😀]"#, "[α-ω]"];
    let reject = ["", "[", "[  ]", "[payo]", "[pay,pay,pay,pay]", r#"["\t"]"#, "[#]", "[a]"];
    TINY.assert_verdicts(&Source::Grammar(GBNF.into()), &accept, &reject)
}

const LARK: &str = r#"// Sums.
?start: sum
?sum: item
    | sum "+" item -> add
!item.2: NUMBER | CODE | "(" [sum] ")" | "null"i? "!"
CODE: "A".."C" ~ 2 /x\/y/i DIGIT ~ 1..2
%import common.SIGNED_INT -> NUMBER
%import common (DIGIT, WS_INLINE)
%ignore WS_INLINE
"#;

fn reads_lark() -> Result<()> {
    let accept = ["1", " -1 + ( +2+() ) ", "ACX/y12+NuLL !", "!"];
    let reject = ["", "1 2", "1+", "A Cx/y1", "ADx/y1", "ACx/y123", "(1"];
    TINY.assert_verdicts(&Source::Grammar(LARK.into()), &accept, &reject)
}

fn a_faulty_grammar_is_refused_with_its_place() -> Result<()> {
    let doubling: String = (0..40).map(|n| format!("r{n} ::= r{0} r{0}\n", n + 1)).collect();
    for (text, expected) in [
        ("".into(), "there is no rule `start`"),
        ("a ::= \"x\"".into(), "there is no rule `root`"),
        ("root ::= \"x\"\n  | item".into(), "line 2, column 9: there is no rule `item`"),
        ("root ::= \"x\"\nroot ::= \"y\"".into(), "line 2, column 9: `root` is defined twice"),
        ("root ::= \"x".into(), "write a closing `\"`"),
        ("root ::= (\"x\"".into(), "write `)`"),
        ("root ::= [z-a]".into(), "runs backwards"),
        (r#"root ::= "\q""#.into(), "write an escape"),
        ("root ::= \"x\"{3,2}".into(), "wrong way round"),
        ("root ::= <think>".into(), "not tokens"),
        ("root ::= item\nitem ::= \"x\" item".into(), "no text can satisfy the rule `item`"),
        ("start: %json {}".into(), "directive is not supported"),
        ("start: X\n%import other.X".into(), "no file is read"),
        ("start: /a.*?b/".into(), "lazy repeat"),
        (format!("root ::= {}", "(".repeat(100_000)), "limit of 64"),
        (format!("root ::= \"x\"{}", "*".repeat(100_000)), "limit of 2"),
        (format!("root ::= r0\n{doubling}r40 ::= \"x\""), "the limit is 100000"),
        (format!("root ::= \"x\" #{}", " ".repeat(1 << 20)), "the limit is 1048576"),
    ] {
        let refusal = Source::Grammar(text).check().map_or_else(|error| format!("{error:#}"), |()| "none".into());
        assert!(refusal.contains(expected), "expected {expected} in: {refusal}");
    }
    Ok(())
}

/// The fuzzer: a few random edits to a good grammar give a one-line error, or masks that never lead to a dead end.
fn a_mangled_grammar_is_refused_or_works() -> Result<()> {
    let scraps = "::= : | ( ) [ ] [^ { } , {2} {0} {99999999999} \" \\ \\x \\u12 \\ud800 * + ? . .. ~ - -> / # % \n é \0 root start list";
    let scraps: Vec<&str> = scraps.split(' ').collect();
    let (mut refused, mut walked) = (0, 0);
    for seed in 0..8000 {
        let rng = &mut Rng::with_seed(seed);
        let mut characters: Vec<char> = if seed % 4 == 0 { LARK } else { GBNF }.chars().collect();
        for _ in 0..rng.usize(1..=4) {
            let at = rng.usize(..=characters.len());
            let end = characters.len().min(at + [0, 0, 1, 3, 500][rng.usize(..5)]);
            characters.splice(at..end, if rng.bool() { scraps[rng.usize(..scraps.len())] } else { "" }.chars());
        }
        let text = String::from_iter(characters);
        match TINY.general(&Source::Grammar(text.clone())) {
            Err(error) => {
                let message = format!("{error:#}");
                let is_clear = ["line ", "the rule ", "no text can"].iter().any(|start| message.starts_with(start));
                assert!(is_clear && !message.contains('\n'), "{message}\n{text}");
                refused += 1;
            }
            Ok(compiled) => {
                TINY.walker(&compiled)?.walk(|mask, tokens| {
                    assert!(mask.count() > 0, "a dead end in\n{text}");
                    mask.ids().nth(rng.usize(..mask.count())).filter(|_| tokens.len() < 12)
                })?;
                walked += 1;
            }
        }
    }
    assert!(refused > 1000 && walked > 1000, "{refused} refused and {walked} walked");
    Ok(())
}
