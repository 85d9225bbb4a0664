//! GBNF, the grammars of llama.cpp: `root ::= "yes" | "no"`.

use anyhow::Result;
use regex_syntax::hir::{ClassUnicode, ClassUnicodeRange};

use super::reader::{Dialect, Reader};
use crate::constraint::rules::{Expr, Rules};

struct Gbnf;

pub fn is_gbnf(text: &str) -> bool {
    Gbnf.ends_rule(&mut Reader::new::<Gbnf>(text))
}

pub fn read(text: &str) -> Result<Rules> {
    let mut reader = Reader::new::<Gbnf>(text);
    reader.rule("root")?;
    while reader.peek().is_some() {
        let name = reader.name().ok_or_else(|| reader.unexpected("a rule, such as `root ::= \"yes\" | \"no\"`"))?;
        reader.expect("::=")?;
        reader.define(name, |reader| reader.choice(&mut Gbnf))?;
    }
    reader.finish()
}

impl Dialect for Gbnf {
    const COMMENTS: &[&str] = &["#"];

    fn ends_rule(&mut self, reader: &mut Reader) -> bool {
        reader.sees(|reader| reader.name().is_some() && reader.take("::="))
    }

    fn item(&mut self, reader: &mut Reader) -> Result<Expr> {
        if reader.take("\"") {
            reader.quoted().map(Expr::Text)
        } else if reader.take("[") {
            class(reader)
        } else if reader.take(".") {
            Ok(Expr::any_character())
        } else if let Some(name) = reader.name() {
            reader.rule(name).map(Expr::Rule)
        } else if matches!(reader.peek(), Some('<' | '!')) {
            Err(reader.error("a grammar here matches text, not tokens such as <think>; put the text in quotes"))
        } else {
            Err(reader.unexpected("a \"text\", a [class], a rule's name or a (group)"))
        }
    }
}

/// What follows a `[`.
fn class(reader: &mut Reader) -> Result<Expr> {
    let (is_negated, mut ranges) = (reader.take_here("^"), Vec::new());
    while !reader.take_here("]") {
        let first = reader.character("a closing `]`")?;
        let is_range = !reader.rest.starts_with("-]") && reader.take_here("-");
        let last = if is_range { reader.character("a closing `]`")? } else { first };
        if last < first {
            return Err(reader.error(format!("the range {first:?}-{last:?} runs backwards; swap its ends")));
        }
        ranges.push(ClassUnicodeRange::new(first, last));
    }
    let mut class = ClassUnicode::new(ranges);
    if is_negated {
        class.negate();
    }
    Ok(Expr::Class(class))
}
