//! Regexes as JavaScript reads them, which is what JSON Schema asks for: `\d` and `\w` are ASCII.

use anyhow::{Result, anyhow, bail, ensure};
use regex_syntax::ParserBuilder;
use regex_syntax::hir::{Class, Hir, HirKind, Look};

use crate::constraint::budget::Budget;
use crate::constraint::rules::Expr;

const MAX_BYTES: usize = 100_000;
const MAX_DEPTH: u32 = 100;
const SPACES: &str = r"\t-\r \xA0\u1680\u2000-\u200A\u2028\u2029\u202F\u205F\u3000\uFEFF";

/// The texts that match all of one list and none of the other. Only look-aheads make that more than one expression.
pub struct Pattern {
    pub required: Vec<Expr>,
    pub forbidden: Vec<Expr>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Anchoring {
    Whole,
    /// Any text may stand before and after the match, unless `^` or `$` forbids it.
    Search,
}

impl Pattern {
    /// Look-aheads are read only right after a leading `^`, which is where Zod and Pydantic put them.
    pub fn read(text: &str, anchoring: Anchoring, budget: &Budget) -> Result<Pattern> {
        ensure!(
            text.len() <= MAX_BYTES,
            "the regex has {} bytes, and the limit is {MAX_BYTES}; shorten it",
            text.len()
        );
        let (mut pattern, mut rest) = (Pattern { required: Vec::new(), forbidden: Vec::new() }, text);
        let edge = if anchoring == Anchoring::Whole { Edge::Anchored } else { Edge::Open };
        let mut start = edge;
        if text.starts_with("^(?=") || text.starts_with("^(?!") {
            (rest, start) = (&text[1..], Edge::Anchored);
            let mut depth = 0;
            for (at, character) in outside_classes(text) {
                depth += i32::from(character == '(') - i32::from(character == ')');
                ensure!(
                    depth > 0 || character != '|',
                    "the regex has a look-ahead in one of its alternatives; remove it"
                );
                if depth == 0 && character == ')' && (rest.starts_with("(?=") || rest.starts_with("(?!")) {
                    let ahead = parse(&text[text.len() - rest.len() + "(?=".len()..at], budget)?;
                    let list = if rest.starts_with("(?=") { &mut pattern.required } else { &mut pattern.forbidden };
                    list.push(expr(&ahead, Edge::Anchored, Edge::Open)?);
                    rest = &text[at + 1..];
                }
            }
        }
        pattern.required.push(expr(&parse(rest, budget)?, start, edge)?);
        Ok(pattern)
    }
}

/// A regex that is part of a grammar, where nothing could make a lazy repeat stop early.
pub fn terminal(text: &str, budget: &Budget) -> Result<Expr> {
    fn is_lazy(hir: &Hir) -> bool {
        matches!(hir.kind(), HirKind::Repetition(repeat) if !repeat.greedy) || hir.kind().subs().iter().any(is_lazy)
    }
    let hir = parse(text, budget)?;
    ensure!(!is_lazy(&hir), "the regex has a lazy repeat such as `.*?`; name what it may hold, as in `[^\"]*`");
    expr(&hir, Edge::Inner, Edge::Inner)
}

/// Each character with its offset, and whether it is escaped and whether it is inside `[…]`.
fn scan(text: &str) -> impl Iterator<Item = (usize, char, bool, bool)> {
    let (mut after_backslash, mut in_class) = (false, false);
    text.char_indices().map(move |(at, character)| {
        let (is_escaped, was_in_class) = (after_backslash, in_class);
        after_backslash = character == '\\' && !is_escaped;
        if !is_escaped && matches!(character, '[' | ']') {
            in_class = character == '[';
        }
        (at, character, is_escaped, was_in_class)
    })
}

fn outside_classes(text: &str) -> impl Iterator<Item = (usize, char)> {
    scan(text)
        .filter(|&(_, _, is_escaped, in_class)| !is_escaped && !in_class)
        .map(|(at, character, ..)| (at, character))
}

fn parse(text: &str, budget: &Budget) -> Result<Hir> {
    let mut rewritten = String::new();
    for (at, character, is_escaped, in_class) in scan(text) {
        let members = match character.to_ascii_lowercase() {
            'd' if is_escaped => "0-9",
            'w' if is_escaped => "0-9A-Za-z_",
            's' if is_escaped => SPACES,
            _ => {
                if in_class && !is_escaped {
                    if let Some(pair) = ["[:", "&&", "~~", "--"].iter().find(|pair| text[at..].starts_with(*pair)) {
                        bail!("the regex has `{pair}` in a class, which dialects read differently; escape both");
                    }
                    rewritten.extend((character == '[').then_some('\\'));
                }
                rewritten.push(character);
                continue;
            }
        };
        rewritten.pop();
        rewritten += &format!("[{}{members}]", if character.is_uppercase() { "^" } else { "" });
    }
    // A Unicode class has hundreds of ranges, and ignoring case visits every character of a wide class.
    let unicode_classes = text.matches(r"\p").count() + text.matches(r"\P").count();
    let flags = |group: &str| group.chars().take_while(char::is_ascii_alphabetic).any(|flag| flag == 'i');
    let is_wide =
        |class: &&str| class.split(']').next().is_some_and(|c| !c.is_ascii() || c.contains(['^', 'x', 'u', 'U']));
    let ignores_case = text.split("(?").skip(1).any(flags);
    let folded = if ignores_case { unicode_classes + rewritten.split('[').filter(is_wide).count() } else { 0 };
    budget.spend(10 * rewritten.len() + 2_000 * unicode_classes + 50_000 * folded)?;

    ParserBuilder::new().nest_limit(MAX_DEPTH).crlf(true).build().parse(&rewritten).map_err(|error| {
        let cause = match &error {
            regex_syntax::Error::Parse(error) => error.kind().to_string(),
            regex_syntax::Error::Translate(error) => error.kind().to_string(),
            _ => error.to_string(),
        };
        anyhow!("the regex cannot be read: {cause}; correct it, or write it without that feature")
    })
}

/// What lies beyond one side of a part of a regex.
#[derive(Clone, Copy, PartialEq)]
enum Edge {
    /// More of the regex.
    Inner,
    /// The end of the text.
    Anchored,
    /// Any text.
    Open,
}

fn expr(hir: &Hir, start: Edge, end: Edge) -> Result<Expr> {
    let padded = |expr: Expr, start: Edge, end: Edge| {
        let padding = |edge| (edge == Edge::Open).then(|| Expr::any_character().repeated(0, None));
        match (padding(start), padding(end)) {
            (None, None) => expr,
            (before, after) => Expr::Sequence(before.into_iter().chain([expr]).chain(after).collect()),
        }
    };
    let plain = match hir.kind() {
        HirKind::Capture(capture) => return expr(&capture.sub, start, end),
        HirKind::Alternation(options) => {
            return Ok(Expr::Choice(options.iter().map(|option| expr(option, start, end)).collect::<Result<_>>()?));
        }
        HirKind::Concat(parts) => {
            let side = |is_outermost: bool, edge| if is_outermost { edge } else { Edge::Inner };
            let part = |(index, part)| expr(part, side(index == 0, start), side(index + 1 == parts.len(), end));
            return Ok(Expr::Sequence(parts.iter().enumerate().map(part).collect::<Result<_>>()?));
        }
        HirKind::Look(Look::Start) if start != Edge::Inner => return Ok(padded(Expr::EMPTY, Edge::Anchored, end)),
        HirKind::Look(Look::End) if end != Edge::Inner => return Ok(padded(Expr::EMPTY, start, Edge::Anchored)),
        HirKind::Look(_) => bail!("the regex has `\\b`, or `^` or `$` away from its ends; write it without that"),
        HirKind::Empty => Expr::EMPTY,
        HirKind::Literal(literal) => Expr::text(str::from_utf8(&literal.0)?),
        HirKind::Class(Class::Unicode(class)) => Expr::Class(class.clone()),
        HirKind::Class(Class::Bytes(class)) => class.to_unicode_class().map_or(Expr::NOTHING, Expr::Class),
        HirKind::Repetition(repeat) => expr(&repeat.sub, Edge::Inner, Edge::Inner)?.repeated(repeat.min, repeat.max),
    };
    Ok(padded(plain, start, end))
}
