//! The texts of JSON strings. Each string has one spelling, the one that `serde_json` gives it.

use std::collections::BTreeMap;

use anyhow::Result;
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};
use serde_json::Value;

use super::logic::Alternative;
use crate::constraint::Mentions;
use crate::constraint::rules::{Expr, Regexes};

/// With its quotes. Given `spans`, it must be one of them.
pub fn lexeme(alternative: &Alternative, spans: Option<&Expr>, regexes: &mut Regexes) -> Result<Expr> {
    let patterns = || alternative.nodes.iter().flat_map(|node| &node.patterns);
    let mut required: Vec<Expr> = patterns().flat_map(|pattern| &pattern.required).chain(spans).cloned().collect();
    let forbidden: Vec<Expr> = patterns().flat_map(|pattern| &pattern.forbidden).map(quoted).collect();
    let length = alternative.bounds(|node| node.length);
    if required.is_empty() || length != Default::default() {
        required.push(Expr::any_character().repeated(length.min.unwrap_or(0), length.max));
    }
    required.extend(spans.map(|_| trimmed()));
    regexes.lexeme(&required.iter().map(quoted).collect::<Vec<_>>(), &forbidden)
}

/// Every run of a ticket's words and other characters, escaped.
pub fn spans(mentions: &Mentions, regexes: &mut Regexes) -> Result<Expr> {
    let pieces: Vec<String> = mentions.pieces().map(escaped_text).collect();
    regexes.runs_of(pieces.iter().map(String::as_str).collect())
}

/// Not empty, and with no white space at either end.
fn trimmed() -> Expr {
    let mut visible = class_of(('\0'..='\u{3000}').filter(|character| character.is_whitespace()));
    visible.negate();
    let more = Expr::Sequence(vec![Expr::any_character().repeated(0, None), Expr::Class(visible.clone())]);
    Expr::Sequence(vec![Expr::Class(visible), more.optional()])
}

fn quoted(expr: &Expr) -> Expr {
    Expr::Sequence(vec![Expr::text("\""), escaped(expr), Expr::text("\"")])
}

fn escaped(expr: &Expr) -> Expr {
    match expr {
        Expr::Text(text) => Expr::Text(escaped_text(text)),
        Expr::Class(class) => escaped_class(class),
        Expr::Sequence(parts) => Expr::Sequence(parts.iter().map(escaped).collect()),
        Expr::Choice(options) => Expr::Choice(options.iter().map(escaped).collect()),
        Expr::Repeat(inner, min, max) => escaped(inner).repeated(*min, *max),
        Expr::Rule(_) | Expr::Lexeme { .. } => expr.clone(),
    }
}

fn escaped_text(text: &str) -> String {
    let quoted = Value::from(text).to_string();
    quoted[1..quoted.len() - 1].to_owned()
}

fn escaped_class(class: &ClassUnicode) -> Expr {
    let (mut special, mut plain) = (class_of(('\0'..' ').chain(['"', '\\'])), class.clone());
    special.intersect(class);
    plain.difference(&special);
    // Escapes that differ only in their last character share an option.
    let mut endings: BTreeMap<String, Vec<char>> = BTreeMap::new();
    for character in special.iter().flat_map(|range| range.start()..=range.end()) {
        let mut escape = escaped_text(&character.to_string());
        let last = escape.pop();
        endings.entry(escape).or_default().extend(last);
    }
    let escapes =
        endings.into_iter().map(|(start, last)| Expr::Sequence(vec![Expr::Text(start), Expr::Class(class_of(last))]));
    Expr::Choice([Expr::Class(plain)].into_iter().chain(escapes).collect())
}

fn class_of(characters: impl IntoIterator<Item = char>) -> ClassUnicode {
    ClassUnicode::new(characters.into_iter().map(|character| ClassUnicodeRange::new(character, character)))
}
