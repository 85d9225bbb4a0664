//! Readers of regexes and grammars.

mod gbnf;
mod lark;
mod reader;
mod regex;

use anyhow::{Result, ensure};

use super::budget::Budget;
use super::rules::{Productions, Rules};
pub use regex::{Anchoring, Pattern};

const MAX_GRAMMAR_BYTES: usize = 1 << 20;

pub fn read_regex(text: &str) -> Result<Productions> {
    let mut rules = Rules::new(Budget::default());
    let Pattern { required, forbidden } = Pattern::read(text, Anchoring::Whole, &rules.budget)?;
    let (start, body) = (rules.declare("the regex".into())?, rules.regexes.lexeme(&required, &forbidden)?);
    rules.define(start, body);
    rules.into_productions()
}

pub fn read_grammar(text: &str) -> Result<Productions> {
    ensure!(
        text.len() <= MAX_GRAMMAR_BYTES,
        "the grammar has {} bytes, and the limit is {MAX_GRAMMAR_BYTES}; make it smaller",
        text.len()
    );
    if gbnf::is_gbnf(text) { gbnf::read(text) } else { lark::read(text) }?.cut_into_productions()
}
