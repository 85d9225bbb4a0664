//! Keeps the start and end of a ticket that is over its task's token budget.

use std::borrow::Cow;

use anyhow::{Context, Result, ensure};

use super::fitted::message_of;
use super::{Decode, Prepared};
use crate::records::{Shortened, Ticket};

/// Stands where the middle was.
const GAP: &str = "\n[...]\n";

/// Room for the gap and a few words on either side of it.
const SMALLEST_BUDGET: usize = 32;

/// The budget, unless it is too small to leave anything of a ticket.
pub fn checked_budget(tokens: usize) -> Result<usize> {
    ensure!(tokens >= SMALLEST_BUDGET, "a budget of {tokens} tokens leaves too little; give {SMALLEST_BUDGET} or more");
    Ok(tokens)
}

impl Prepared {
    /// What the model reads in place of `text`, if that is over the budget.
    pub fn shortened(&self, text: &str, decode: Decode) -> Result<Option<(String, Shortened)>> {
        let Some(budget) = self.task.shorten_to.map(checked_budget).transpose()? else { return Ok(None) };
        // A head never reads quoted history, so none of its budget is spent there.
        let read = if decode == Decode::Fitted { Cow::Owned(message_of(text)) } else { Cow::Borrowed(text) };
        let tokens = self.tokenizer.encode(&read)?;
        if tokens.len() <= budget {
            return Ok(None);
        }
        // Joined again, the parts can take a few more tokens than they did apart.
        let mut kept = budget;
        loop {
            // People say what they want early, so the start gets two thirds.
            let (start, end) = (&tokens[..kept - kept / 3], &tokens[tokens.len() - kept / 3..]);
            let short = [self.whole_characters(start), self.whole_characters(end)].join(GAP);
            let length = self.tokenizer.encode(&short)?.len();
            if length <= budget {
                return Ok(Some((short, Shortened { from: tokens.len(), to: length })));
            }
            kept = kept.saturating_sub(length - budget);
        }
    }

    /// The tickets as a head reads them, and how many were shortened.
    pub(super) fn shortened_examples<'a>(&self, tickets: &[&'a Ticket]) -> Result<(Vec<Cow<'a, Ticket>>, usize)> {
        let shorten = |&ticket: &&'a Ticket| {
            let short = self.shortened(ticket.text.as_deref().unwrap_or_default(), Decode::Fitted);
            Ok(match short.with_context(|| format!("line {}", ticket.line))? {
                Some((text, _)) => Cow::Owned(Ticket { text: Ok(text), ..ticket.clone() }),
                None => Cow::Borrowed(ticket),
            })
        };
        let read = tickets.iter().map(shorten).collect::<Result<Vec<_>>>()?;
        let count = read.iter().filter(|ticket| matches!(ticket, Cow::Owned(_))).count();
        Ok((read, count))
    }

    /// The tokens' text, less a character that either cut has split.
    fn whole_characters(&self, tokens: &[u32]) -> String {
        self.tokenizer.decode(tokens).utf8_chunks().map(|chunk| chunk.valid()).collect()
    }
}
