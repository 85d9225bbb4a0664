//! A valid answer to put faults into. It comes from the masks, not the model, so every run of a task has the same.

use anyhow::{Context, Result};
use serde_json::Value;

use crate::constraint::{Compiled, Walker, answer_text};
use crate::records::{FinishReason, Problem, Reply};
use crate::task::{Gate, Prepared};

/// Random walks, over the test tickets in turn, in search of one with a grounded value.
const MOST_WALKS: u64 = 200;

pub struct Specimen<'a> {
    prepared: &'a Prepared,
    pub ticket: &'a str,
    pub text: String,
    pub output: Value,
    /// Whether it holds a value from its ticket.
    pub is_grounded: bool,
}

impl<'a> Specimen<'a> {
    pub fn of(prepared: &'a Prepared, gate: &Gate) -> Result<Self> {
        let Prepared { task, tokenizer, compiled, .. } = prepared;
        let new = |ticket, text: String| {
            let without_ticket = gate.judge(&Reply::new(&text, FinishReason::Stop), "");
            let is_grounded = without_ticket.problem == Some(Problem::Ungrounded);
            Some(Self { prepared, ticket, output: serde_json::from_str(&text).ok()?, text, is_grounded })
        };
        let found = match compiled {
            Compiled::Trie(_) => new("", answer_text(&task.fields, &vec![0; task.fields.len()])),
            Compiled::Grammar(grammar) => {
                let tickets = task.tests.iter().flat_map(|ticket| ticket.text.as_deref()).cycle();
                let mut walks = (0..MOST_WALKS).zip(tickets).filter_map(|(seed, ticket)| {
                    let walk = Walker::new(compiled, ticket, tokenizer).ok()?.wander(seed).ok()?;
                    new(ticket, String::from_utf8(tokenizer.decode(&walk.tokens)).ok()?)
                });
                let first = walks.next();
                match &first {
                    Some(walk) if grammar.is_grounded() && !walk.is_grounded => {
                        walks.find(|walk| walk.is_grounded).or(first)
                    }
                    _ => first,
                }
            }
        };
        found.context("no test ticket has an answer under this schema; check its x-from-ticket fields")
    }

    pub fn walker(&self) -> Result<Walker<'a>> {
        Ok(Walker::new(&self.prepared.compiled, self.ticket, &self.prepared.tokenizer)?)
    }

    /// Whether the masks let `text` through as a whole answer to the ticket.
    pub fn masks_accept(&self, text: &str) -> Result<bool> {
        Ok(self.walker()?.follow(text)?.is_complete)
    }
}
