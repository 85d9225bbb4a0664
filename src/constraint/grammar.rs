//! The general path: a compiled grammar, and one answer's place in it.

use std::fmt;
use std::sync::Arc;

use anyhow::{Error, Result, anyhow};
use llguidance::Matcher;
use serde_json::Value;

use super::Mentions;
use super::rules::{Productions, Unsatisfiable};
use super::schema::Schema;
use super::vocabulary::Vocabulary;
use crate::backend::Bitmask;

pub struct Grammar {
    /// At the start of an answer, with no field grounded or fixed.
    start: Cursor,
    /// Compiled again for an answer that has such fields.
    schema: Option<Schema>,
}

/// Why an answer cannot begin.
#[derive(Debug)]
pub enum StartError {
    /// Nothing in the ticket fits a field that must come from it.
    Ungrounded(String),
    Failed(String),
}

impl fmt::Display for StartError {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let (StartError::Ungrounded(message) | StartError::Failed(message)) = self;
        f.write_str(message)
    }
}

impl std::error::Error for StartError {}

impl Grammar {
    pub(super) fn new(productions: Productions, schema: Option<Schema>, vocabulary: Arc<Vocabulary>) -> Result<Self> {
        let start = Cursor::new(productions, vocabulary)?;
        // What is too much work from its first mask on is refused now, not for every ticket.
        let mut probe = start.clone();
        probe.take_forced()?;
        probe.mask()?;
        Ok(Self { start, schema })
    }

    /// Begins an answer whose `x-from-ticket` fields come from `ticket`, and whose `fixed` fields are forced text.
    pub fn start(&self, ticket: &str, fixed: &[(String, Value)]) -> Result<Cursor, StartError> {
        let Some(schema) = self.schema.as_ref().filter(|schema| schema.is_grounded() || !fixed.is_empty()) else {
            // With a lexer of its own, an answer that passes a limit takes no other with it.
            return Ok(Cursor { matcher: self.start.matcher.deep_clone(), ..self.start.clone() });
        };
        let mentions = schema.is_grounded().then(|| Mentions::of(ticket));
        let productions = schema.productions(mentions.as_ref(), fixed);
        productions.and_then(|productions| Cursor::new(productions, self.start.vocabulary.clone())).map_err(|error| {
            match error.downcast_ref() {
                Some(Unsatisfiable(place)) => StartError::Ungrounded(format!("nothing in the ticket fits {place}")),
                None => StartError::Failed(format!("the schema cannot be fitted to this ticket: {error:#}")),
            }
        })
    }

    /// Whether some field must come from the ticket.
    pub fn is_grounded(&self) -> bool {
        self.schema.as_ref().is_some_and(Schema::is_grounded)
    }
}

#[derive(Clone)]
pub struct Cursor {
    matcher: Matcher,
    vocabulary: Arc<Vocabulary>,
    /// The next mask, where it was needed to tell whether the answer is complete.
    early_mask: Option<Bitmask>,
    only_stop_follows: bool,
}

impl Cursor {
    fn new(productions: Productions, vocabulary: Arc<Vocabulary>) -> Result<Self> {
        let matcher = vocabulary.matcher(productions)?;
        let cursor = Self { matcher, vocabulary, early_mask: None, only_stop_follows: false };
        cursor.matcher.get_error().map_or(Ok(cursor), |cause| Err(gave_up(cause)))
    }

    /// Consumes and returns the tokens that are forced now. The end of a forced text is left to the next mask if a
    /// token could join it with what follows, as the tokenizer would.
    pub fn take_forced(&mut self) -> Result<Vec<u32>> {
        let mut forced = Vec::new();
        while !self.is_complete() {
            let tokens = self.matcher.compute_ff_tokens();
            if tokens.is_empty() {
                break;
            }
            self.early_mask = None;
            self.matcher.consume_tokens(&tokens).map_err(gave_up)?;
            forced.extend(tokens);
        }
        if self.matcher.is_accepting().map_err(gave_up)? && !self.is_complete() {
            let mask = self.mask()?;
            self.only_stop_follows = mask.ids().all(|id| self.vocabulary.tokenizer.stop_ids().contains(&id));
            self.early_mask = Some(mask);
        }
        Ok(forced)
    }

    /// The tokens that may come next. The stop tokens are among them exactly when the text may end here.
    pub fn mask(&mut self) -> Result<Bitmask> {
        if let Some(mask) = self.early_mask.take() {
            return Ok(mask);
        }
        let allowed = self.matcher.compute_mask_or_eos().map_err(gave_up)?;
        Ok(Bitmask::from_words(self.vocabulary.mask_width, allowed.as_slice().to_vec()))
    }

    /// Takes a token that the last mask allowed.
    pub fn consume(&mut self, token: u32) -> Result<()> {
        if self.is_complete() && self.vocabulary.tokenizer.stop_ids().contains(&token) {
            return Ok(());
        }
        self.early_mask = None;
        self.matcher.consume_token(token).map_err(gave_up)
    }

    /// Whether nothing but a stop token can follow.
    pub fn is_complete(&self) -> bool {
        self.only_stop_follows || (self.matcher.is_stopped() && !self.matcher.is_error())
    }
}

fn gave_up(cause: impl fmt::Display) -> Error {
    let cause = cause.to_string();
    match cause.split([';', '\n']).next().unwrap_or_default() {
        "NoExtensionBias" => anyhow!("this model has no token for the text that must come next; leave that text out"),
        cause => anyhow!("the masks pass a limit of work ({cause}); make the constraint simpler or less ambiguous"),
    }
}
